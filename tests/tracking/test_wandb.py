"""Weights & Biases, with its real client in offline mode, and where nothing can leave the machine."""

import json
import struct
import sys
import textwrap
from pathlib import Path

import pytest

import rollick
from rollick.runs.trackers.tracker import RunInfo
from support.cluster import Network, Process
from support.run_tools import TINY, logged, record

_FILE_HEADER, _BLOCK, _CHUNK_HEADER = 7, 32768, 7
_WHOLE, _LAST = 1, 4
SCRIPT = f"""
    import time
    import rollick

    class Filming(rollick.Callback):
        def on_iteration(self, metrics):
            if metrics["iteration"] == 2:
                time.sleep(0.5)
                file = self.trainer.path / "videos" / "second.gif"
                rollick.evaluate(self.trainer.policy, episodes=1, video=file, quiet=True)
                time.sleep(0.5)

    settings = {TINY | {"env": "CartPole-v1", "track.wandb": {"project": "robots", "mode": "offline", "tags": ["a"]}}}
    rollick.train(settings, {{"stop.iterations": 3}}, out="run", callbacks=[Filming()])
    rollick.resume("run", {{"stop.iterations": 5, "algo.lr": 0.01}}, callbacks=[])
    sweep = {{"tune.parallel": 0, "tune.fresh_seeds": 0, "tune.fresh_episodes": 0, "stop.iterations": 1}}
    rollick.tune(settings, sweep | {{"algo.lr": {{"grid": [0.1]}}}}, out="rates")
"""


def records_in(file):
    """A .wandb file is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, parts = file.read_bytes(), _FILE_HEADER, b""
    while place + _CHUNK_HEADER <= len(data):
        if (left := -place % _BLOCK) and left < _CHUNK_HEADER:
            place += left
            continue
        _, size, kind = struct.unpack_from("<IHB", data, place)
        place += _CHUNK_HEADER + size
        parts += data[place - size : place]
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(parts)
            parts = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_run(folder):
    found = {"history": [], "config": {}, "summary": {}, "kinds": set(), "folder": folder}
    for entry in records_in(next(folder.glob("*.wandb"))):
        found["kinds"].add(kind := entry.WhichOneof("record_type"))
        if kind == "history":
            found["history"].append(values_of(entry.history.item))
        elif kind in ("config", "summary"):
            found[kind] |= values_of(getattr(entry, kind).update)
        elif kind in ("run", "exit"):
            found[kind] = getattr(entry, kind)
    return found


@pytest.mark.service
def test_config_metrics_videos_a_resume_and_a_sweep(tmp_path):
    Path("script.py").write_text(textwrap.dedent(SCRIPT))
    folders = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CONFIG", "CACHE", "DATA")}
    with Network() as network, Process(sys.executable, "script.py", network=network, **folders) as process:
        process.wait_until(lambda: not process.is_running())
        assert (
            "offline in" in process.stderr and "Cannot log" not in process.stderr and "Traceback" not in process.stderr
        )
        assert not network.outside_addresses()
    first, resumed, trial = map(offline_run, sorted(Path("wandb").glob("offline-run-*")))

    assert (first["run"].run_id, first["run"].project, list(first["run"].tags)) == (
        record("run")["id"],
        "robots",
        ["a"],
    )
    assert first["summary"]["rollick/status"] == "finished: iterations" and first["exit"].exit_code == 0
    assert not first["kinds"] & {"stats", "output_raw"}
    assert len(list(first["folder"].glob("files/media/videos/*.gif"))) == 1
    filmed = [[line["steps"] for line in run["history"] if "video._type" in line] for run in (first, resumed)]
    assert filmed == [[logged("run")[1]["steps"]], []]
    assert [run["config"]["algo"]["lr"] for run in (first, resumed, trial)] == [3e-3, 0.01, 0.1]
    for run, iterations in (first, 3), (resumed, 5):
        points = [(line["steps"], line["reward_mean"]) for line in run["history"] if "reward_mean" in line]
        assert points == [(line["steps"], line["reward_mean"]) for line in logged("run")[:iterations]]
    assert (first["run"].run_group, trial["run"].run_group) == ("", "rates")


@pytest.mark.service
def test_a_video_from_before_the_first_line_has_step_0(monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    from rollick.runs.trackers.to_wandb import WandB

    assert WandB(RunInfo(".", {}, {"track": {"wandb": {}}}, 0, 0.0, None))._steps_at(1.0) == 0


def test_someone_elses_run_does_not_log_to_their_project_unasked(monkeypatch):
    run = rollick.train("CartPole-v1", TINY | {"stop.iterations": 1}, quiet=True)
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("track: null", "track: {wandb: {project: theirs, mode: offline}}"))
    with pytest.raises(rollick.InputError, match=r"(?s)track\.wandb\.project.*--trust-code"):
        rollick.resume(run.path, {"stop.iterations": 2})
