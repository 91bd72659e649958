"""With a GPU and pixels, the trainer acts for all envs and the workers only step them. Here the CPU stands in."""

from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick import RollickWarning, RunError
from rollick.placement.driver import central_acting
from rollick.placement.ipc.job import Job
from rollick.training.policy_trainer import PolicyTrainer
from support.run_tools import TINY, assert_same_results, resume, train
from support.worker_pixel_envs import Counting, Pictured

pytestmark = [pytest.mark.process, pytest.mark.slow]

PIXELS = {"net.backend": "compiled", "net.encoder.conv": [{"channels": 4, "kernel": 4, "stride": 4}]}
TWO = PIXELS | {"workers.count": 2}


@pytest.fixture(autouse=True)
def _gpu(monkeypatch):
    monkeypatch.setattr(central_acting, "is_gpu", lambda device: True)
    monkeypatch.setattr("rollick.training.parts.Job", lambda *fields: Job(*fields)._replace(device="cuda"))


class Keeping(rollick.Callback):
    def __init__(self):
        self.episodes = []

    def on_episode_end(self, episode):
        self.episodes.append(episode)


def test_it_gives_the_results_of_a_run_without_workers_and_resumes_on_any_count():
    settings = PIXELS | {"env.count": 5, "env.frame_stack": 2, "net.recurrent": "gru"}
    settings |= {"eval": {"every_steps": 40, "episodes": 3}}
    inline, central = Keeping(), Keeping()
    reference = train(6, settings, Pictured, callbacks=[inline])
    with rollick.Trainer(Pictured, TINY | settings | TWO, callbacks=[central]) as trainer:
        assert "2 or 3 envs each; the GPU acts for all envs in one batch" in trainer.parts.describe()["workers"]
        trainer.step()
        trainer.step()
    assert central.episodes == inline.episodes[: len(central.episodes)]
    assert {episode.env_index for episode in central.episodes if episode.info["x"]} == set(range(5))
    for iterations, workers in [(4, 0), (6, 1)]:
        run = resume(trainer.path, iterations, {"workers.count": workers}, env=Pictured, callbacks=[Keeping()])
        assert run.resume == "exact"
    assert_same_results(run, reference)


def test_after_a_signal_workers_that_act_by_themselves_go_on_exactly_with_each_ones_global_generators(monkeypatch):
    settings = TWO | {"env.kwargs": {"noise": 1.0, "signal_at": 42}}
    with pytest.raises(SystemExit) as raised:
        train(4, settings, Pictured, out="run")
    assert raised.value.run.metrics["iteration"] == 1
    assert resume("run", 2, env=Pictured).resume == "exact"
    monkeypatch.setattr(central_acting, "is_gpu", lambda device: False)
    run = resume("run", 4, env=Pictured)
    assert run.resume == "exact"
    assert_same_results(run, train(4, settings, Pictured))


def test_a_dead_workers_episodes_leave_no_transition_and_no_score_and_an_error_names_its_env(monkeypatch):
    lengths, learn = [], PolicyTrainer.learn

    def checked(self, segments, steps):
        (segment,) = segments
        lengths.append(segment.length.tolist())
        for column, length in enumerate(segment.length):
            shown, last = segment.rows.pixels[:length, column, 0], segment.rows.last[:length, column]
            assert (shown[1:] == np.where(last[:-1], 0, shown[:-1] + 1)).all() and (last == (shown == 25)).all()
        return learn(self, segments, steps)

    monkeypatch.setattr(PolicyTrainer, "learn", checked)
    settings = TINY | TWO | {"algo.normalize_values": False, "algo.normalize_observations": False}
    kept = Keeping()
    with rollick.Trainer(Counting, settings, callbacks=[kept]) as trainer:
        with pytest.warns(RollickWarning, match=r"Worker 1 \(envs 2 to 3\) exited with status 7"):
            while not any(episode.env_index == 3 for episode in kept.episodes):
                metrics = trainer.step()
        assert lengths[:2] == [[17] * 4, [17, 17, 0, 0]] and lengths[-1] == [17] * 4
        assert {(episode.reward, episode.length) for episode in kept.episodes} == {(25.0, 25)}
        assert (metrics["workers/running"], metrics["workers/restarts"]) == (2, 1)
        Path("told").touch()
        with pytest.raises(RunError, match=r"(?s)the gearbox.*env 2"):
            trainer.step()
