"""Several learners: they learn as one on the joined batch, stay identical, and survive the loss of one."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import rollick
from rollick.base.errors import InputError, RollickWarning, RunError
from rollick.base.group import ALONE
from rollick.config.resolve import plan_new_run
from rollick.data.device.rollout import Readout, Rollout
from rollick.data.segment import join_segments
from rollick.runs import trees
from rollick.training.learners.starting import local_group
from rollick.training.parts import Parts
from support import run_tools
from support import tensor_envs as envs
from support.cluster import Network, Process, free_port
from support.combinations import ALGORITHMS, OFFLINE, SUPPORTED
from support.command import call_command
from support.devices import Trace, as_on_a_gpu
from support.run_tools import bits, logged
from support.worker_processes import assert_all_end

HOMING = "support.tensor_envs:homing"
ADAPTIVE = {"schedule": "adaptive", "start": 3e-3, "kl": 1e-6, "per": "epoch"}
OFF_POLICY = {"rollout": 8, "minibatch": 8, "warmup": 0, "lr": 0.01, "normalize_observations": True}


@pytest.fixture
def learners(tmp_path):
    """Builds two learners with 3 and 5 envs, and one with 8. `both(work)` runs `work(rank)` in a thread for each."""
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(2))
        groups = [local_group(str(tmp_path), rank, 2) for rank in range(2)]

        def both(work):
            return list(pool.map(work, range(2), timeout=120))

        def build(env, algo, settings):
            built = []
            for seed, (group, count) in enumerate(zip([*groups, ALONE], (3, 5, 8), strict=True)):
                values = {"preset": "none", "net.hidden": [8], "threads": 1, "seed": seed, "env.count": count}
                values |= {"algo": algo | {"minibatch": algo["minibatch"] * 2 // group.size}}
                values |= {"env.kwargs.count": count} if env == HOMING else {}
                config = plan_new_run(env, values | settings, False).config
                built.append(stack.enter_context(closing(Parts(config, None, keep_infos=False, group=group))))
                built[-1].start(None)
                built[-1].learner.policy.load_weights(built[0].learner.policy.weights())
            return built

        both(lambda rank: groups[rank].connect("cpu"))
        stack.callback(both, lambda rank: groups[rank].leave())
        yield build, both


def collect(parts):
    parts.placement.submit(parts.learners.policy_map.policies)
    return parts.placement.wait(lambda: False)[0].segments["default"]


def joined(one, other, axis=0):
    if isinstance(one, Rollout):
        readouts = one.read(), other.read()
        readout = Readout(*map(joined, *(each[:2] for each in readouts)), *joined(*(each[2:] for each in readouts), 1))
        return Rollout(*joined(one[:-2], other[:-2], 1), one.is_finite, lambda: readout)
    if isinstance(one, tuple):
        return getattr(one, "_make", tuple)([joined(*pair, axis) for pair in zip(one, other, strict=True)])
    if hasattr(one, "rows"):
        return join_segments([one, other])
    return (torch if isinstance(one, torch.Tensor) else np).concatenate([one, other], axis)


def assert_learned_alike(parts, metrics, expected):
    first, second, single = (each.learner.policy for each in parts)
    assert bits(first) == bits(second) and metrics[0] == metrics[1]
    assert metrics[0] == pytest.approx(expected, rel=2e-3, abs=1e-5)
    for name, array in single.weights().items():
        np.testing.assert_allclose(first.weights()[name], array, rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("env", "backend", "recurrent"),
    [
        ("CartPole-v1", "compiled", "none"),
        ("CartPole-v1", "torch", "gru"),
        (HOMING, "compiled", "gru"),
        (HOMING, "torch", "none"),
    ],
)
def test_two_learners_give_ppos_update_on_the_joined_batch(env, backend, recurrent, learners, monkeypatch):
    as_on_a_gpu(monkeypatch)
    build, both = learners
    algo = {"rollout": 24, "minibatch": 100, "epochs": 3, "lr": ADAPTIVE, "kl_penalty": {"coef": 0.1}}
    parts = build(env, algo, {"net.backend": backend, "net.recurrent": recurrent})
    trainers = [each.policy_trainer for each in parts]
    segments = [collect(each) for each in parts[:2]]
    assert both(lambda rank: trainers[rank].fit_normalisers([segments[rank]])) == [True, True]
    trainers[2].fit_normalisers([joined(*segments)])
    for _ in range(2):
        segments = [collect(each) for each in parts[:2]]
        results = both(lambda rank, segments=segments: trainers[rank].learn([segments[rank]], 0))
        expected, steps = trainers[2].learn([joined(*segments)], 0)
        assert results[0][1] == steps == 3
        assert_learned_alike(parts, [metrics for metrics, _ in results], expected)
    assert expected["lr"] != ADAPTIVE["start"]


@pytest.mark.learning
@pytest.mark.parametrize("algo", ["sac", "simba", "td3", "dqn"])
def test_two_learners_give_an_off_policy_update_on_the_joined_batch(algo, backend, learners, monkeypatch):
    as_on_a_gpu(monkeypatch)
    build, both = learners
    parts = build(
        "CartPole-v1" if algo == "dqn" else "Pendulum-v1", {"name": algo} | OFF_POLICY, {"net.backend": backend}
    )
    learner = [each.learner for each in parts]
    buffers = [each.policy_trainer.buffer for each in parts]
    for each in learner:
        each.load_state_dict(learner[0].state_dict() | {"streams": each.state_dict().get("streams")})
    segments = [collect(each) for each in parts[:2]]
    both(lambda rank: (learner[rank].observe(segments[rank]), buffers[rank].add(segments[rank])))
    learner[2].observe(joined(*segments))
    steps = sum(segment.steps() for segment in segments)
    assert [buffer.state_dict()["owed"] for buffer in buffers[:2]] == [
        parts[0].config.algo.updates_per_step * steps / 2
    ] * 2

    def update(index, batch):
        return learner[index].read_metrics([learner[index].update(batch, 0)])[0].metrics

    for _ in range(6):
        batches = [buffer.sample() for buffer in buffers[:2]]
        if algo != "dqn":
            noise = [type(each._noise).draw(each._noise) for each in learner[:2]]
            for each, drawn in zip(learner, [*noise, joined(*noise, -2)], strict=True):
                each._noise.draw = lambda drawn=drawn: drawn
        metrics = both(lambda rank, batches=batches: update(rank, batches[rank]))
        assert_learned_alike(parts, metrics, update(2, joined(*batches)))


@pytest.mark.learning
@pytest.mark.parametrize(
    "algo", [{"rollout": 4, "minibatch": 8}, {"name": "sac", "updates_per_step": 0.1} | OFF_POLICY]
)
def test_on_a_device_each_learners_host_still_waits_once_an_iteration(algo, learners, monkeypatch):
    as_on_a_gpu(monkeypatch)
    build, both = learners
    parts = build(HOMING, algo, {"net.backend": "torch", "net.cuda_graphs": False})

    def waits(rank, rollout):
        with Trace() as trace:
            assert parts[rank].policy_trainer.learn([rollout], 0)[1] > 0
        return trace.waits

    for _ in range(2):
        rollouts = [collect(each) for each in parts[:2]]
        counted = both(lambda rank, rollouts=rollouts: waits(rank, rollouts[rank]))
    assert counted == [1, 1]


@pytest.mark.learning
def test_learners_with_unequal_rollouts_take_the_same_steps_and_stop_early_together(learners, monkeypatch):
    monkeypatch.setattr("rollick.algos.statistics._MOST_SHARED_OBSERVATIONS", 50)
    build, both = learners
    algo = {"rollout": 32, "minibatch": 16, "epochs": 50, "lr": 0.01, "target_kl": 0.02}
    parts = build("CartPole-v1", algo | {"normalize_values": False}, {})[:2]
    for fits in (True, False):
        segments = [collect(each) for each in parts]
        trainers = [each.policy_trainer for each in parts]
        work = [
            trainer.fit_normalisers if fits else lambda *given, t=trainer: t.learn(*given, 0) for trainer in trainers
        ]
        results = both(lambda rank, work=work, segments=segments: work[rank]([segments[rank]]))
    assert results[0] == results[1] and 0 < results[0][1] < 400
    assert bits(parts[0].learner.policy) == bits(parts[1].learner.policy)
    assert parts[0].learner.policy.observation_normaliser.count == 2 * 2 * 50


def listening_addresses(processes):
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return found


def followers():
    return [child for child in psutil.Process().children() if "learners.starting" in " ".join(child.cmdline())]


def replay_rows(checkpoint, rank):
    state = trees.unpack((checkpoint / f"learner{rank}.state.safetensors").read_bytes())
    return state["buffer"]["total"]


@pytest.mark.process
@pytest.mark.slow
def test_a_run_resumes_exactly_outlives_a_learner_and_goes_on_with_another_count():
    settings = {"algo": {"name": "sac", "updates_per_step": 0.05} | OFF_POLICY, "preset": "none", "learners.count": 2}
    settings |= {"net.hidden": [8], "net.backend": "torch", "eval": {"every_steps": 200, "episodes": 4}}
    settings |= run_tools.EVERY_CHECKPOINT | {"stop.iterations": 4}

    def factory():
        Path(f"built-{os.environ.get('LOCAL_RANK')}").touch()
        return envs.homing(count=4)

    run = rollick.train(factory, settings, quiet=True)
    assert {path.name for path in Path().glob("built-*")} == {"built-0", "built-1"} and "LOCAL_RANK" not in os.environ
    assert run.metrics["steps"] == 4 * 2 * 4 * 8 and run.metrics["updates"] == 6 and not followers()
    assert run.metrics["episodes"] >= 2 * 4 * 3 - 4 and run.metrics["env/level"] == 3
    own, theirs = (
        trees.unpack_arrays(next(run.checkpoint.glob(f"{name}replay*")).read_bytes()) for name in ("", "*1.")
    )
    assert not np.isin(own["observation"][:, 0], theirs["observation"][:, 0]).any()
    history, weights = logged(run), bits(run)

    with pytest.warns(RollickWarning, match="were moved"):
        trainer = rollick.Trainer.restore(run.checkpoints[-3], env=factory)
    with pytest.raises(RunError, match="Learner 1 was lost"), trainer:
        trainer.step()
        trainer.step()
        assert trainer.resume == "exact" and logged(run) == history and bits(trainer.policy) == weights
        [follower] = followers()
        assert listening_addresses([follower]) == {"127.0.0.1"}
        trainer.policy.networks[0].arrays["actor.head.bias"] += 1
        with pytest.warns(RollickWarning, match="had come to differ"):
            trainer.save()
        trainer.save()
        trainer.step()
        follower.kill()
        trainer.step()
    assert run_tools.saved_iterations(run)[-1] == 5

    grown = rollick.resume(run, {"learners.count": 3, "stop.iterations": 6}, env=factory, quiet=True)
    assert grown.resume == "fresh" and grown.metrics["steps"] == (5 * 2 + 3) * 4 * 8
    assert replay_rows(grown.checkpoint, 2) > 6 * 4 * 8
    alone = rollick.resume(run, {"learners.count": 1, "stop.iterations": 7}, env=factory, quiet=True)
    assert alone.metrics["steps"] == grown.metrics["steps"] + 4 * 8 and not list(alone.checkpoint.glob("learner1*"))


@pytest.mark.process
@pytest.mark.slow
def test_a_fault_in_a_followers_env_is_named_and_what_was_learned_is_saved():
    class Faulty(envs.Homing):
        calls = 0

        def advance(self, action):
            super().advance(action)
            self.calls += 1
            if self.calls > 12 and os.environ["LOCAL_RANK"] == "1":
                self.reward[2] = torch.nan

    settings = {"learners.count": 2, "algo.rollout": 4, "net.backend": "torch"}
    with pytest.raises(RunError, match=r"(?s)Learner 1 failed: .* env 2: its reward is nan.*All that was learned"):
        run_tools.train(9, settings, lambda: envs.IsaacLab(Faulty(4)), out="run")
    assert run_tools.saved_iterations("run") == [2]


SCRIPT = """
import os, pathlib, time
import gymnasium, rollick

def make():
    if os.environ["LOCAL_RANK"] == "1" and pathlib.Path("hang").exists():
        pathlib.Path("hanging").touch()
        time.sleep(1000)
    return gymnasium.make("CartPole-v1")

settings = {"preset": "none", "env.count": 2, "algo.rollout": 16, "algo.epochs": 1, "stop.iterations": 3, "threads": 1}
run = rollick.train(make, settings | {"learners.count": 2} if "RANK" not in os.environ else settings, out="run")
print("learners:", run.config.learners.count)
"""


@pytest.mark.process
@pytest.mark.slow
def test_no_learner_outlives_a_killed_trainer(tmp_path):
    Path("script.py").write_text(SCRIPT)
    Path("hang").touch()
    with Process(sys.executable, "script.py", TMPDIR=tmp_path) as job:
        processes = job.wait_until(Path("hanging").exists)
        psutil.Process(job.pid).kill()
        assert_all_end([process.pid for process in processes])


@pytest.mark.service
def test_under_torchrun_the_count_follows_and_only_the_first_learner_goes_on():
    Path("script.py").write_text(SCRIPT)
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    words = [sys.executable, "-m", "torch.distributed.run", *options, "script.py"]
    with Network() as network, Process(*words, network=network) as job:
        assert job.finish().stdout == "learners: 2\n"
    assert logged("run")[-1]["steps"] > 3 * 2 * 2 * 16


class Episodes(rollick.Callback):
    def on_episode_end(self, episode):
        self.stop()


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("algo.rnd=true", "algo.rnd"),
        ("data=episodes.parquet", "data"),
        ("selfplay=true", "selfplay"),
        ("policies.agent.net.hidden=[8]", "policies"),
        ("learner.url=http://127.0.0.1:1", "learner.url"),
        ("workers.backend=ray", "workers.backend=ray"),
        ("workers.count=auto", "workers.count=auto"),
        ("device=cuda:1", "device=cuda:1"),
        (f"callbacks=[{__file__}:Episodes]", "a callback's on_episode_end"),
    ],
    ids=lambda text: text.partition("=")[0],
)
def test_what_several_learners_cannot_do_is_refused_by_name(setting, name):
    done = call_command("train", "CartPole-v1", "learners.count=2", setting, status=2)
    assert f"learners.count above 1 does not work with {name}" in done.stderr and not Path("runs").exists()


def test_the_table_of_support_names_the_algorithms_that_take_several_learners():
    for name in ALGORITHMS:
        values = {"env": "CartPole-v1", "algo": name, "learners": {"count": 2}}
        is_supported = SUPPORTED["Several learners"][name] == "yes"
        with nullcontext() if is_supported else pytest.raises(InputError, match=f"not work with algo={name}"):
            rollick.Config(**values, data="episodes.parquet" if name in OFFLINE else None)


def test_a_sweep_and_a_count_against_torchruns_are_refused(monkeypatch):
    with pytest.raises(InputError, match="does not work in a sweep"):
        rollick.tune({"env": "CartPole-v1", "learners.count": 2, "seed": {"grid": [1, 2]}}, quiet=True)
    for name, value in {"TORCHELASTIC_RUN_ID": "job", "WORLD_SIZE": "4", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="is 2, but torchrun has started 4"):
        rollick.train("CartPole-v1", {"learners.count": 2})
