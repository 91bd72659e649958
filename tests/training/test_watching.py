"""What a user sees of a run: the numbers in its infos, a slow env's progress, and a notebook's output."""

import re
import time

import gymnasium
import numpy as np
import pytest

import rollick
from support.curriculum_envs import Levels
from support.run_tools import TINY, assert_same_results, resume, train


def test_the_last_infos_of_the_latest_hundred_episodes_are_logged():
    class Noting(rollick.Callback):
        def on_episode_end(self, episode):
            successes.append(episode.info["is_success"])

    successes = []
    settings = {"algo.rollout": 128, "env.kwargs.level": 2}
    heard = train(4, settings, Levels, callbacks=[Noting()])
    assert len(successes) > 100 and 0 < heard.metrics["success_rate"] == pytest.approx(np.mean(successes[-100:]))
    assert {name for name in heard.metrics if name.startswith("info/")} == {
        "info/is_success/last",
        "info/stats.level/last",
    }
    assert heard.metrics["info/stats.level/last"] == 2
    assert_same_results(resume(train(2, settings, Levels), 4), heard)
    stopped = train(99, settings | {"stop.metric": {"success_rate": 0.1}}, Levels)
    assert stopped.stopped_by == "metric" and stopped.history[0]["success_rate"] > 0.1
    assert stopped.history[-2]["episodes"] < 100 <= stopped.metrics["episodes"]


def test_a_run_is_evaluated_on_the_env_that_its_factory_made_then():
    runs = []
    for level in (0, 5):
        runs.append(train(1, {}, lambda: Levels(level)))  # noqa: B023 (as users write it)
    assert rollick.evaluate(runs[0].path, episodes=2).reward_mean == 0


class Slowing(gymnasium.Wrapper):
    """From some step on, each takes ten seconds by the run's clock."""

    late = 0.0

    def __init__(self, fast_steps):
        super().__init__(Levels())
        self.fast_steps = fast_steps

    def step(self, action):
        self.fast_steps -= 1
        Slowing.late += 10.0 * (self.fast_steps < 0)
        return self.env.step(action)


@pytest.fixture
def _slow_clock(monkeypatch):
    real = time.perf_counter
    monkeypatch.setattr(Slowing, "late", 0.0)
    monkeypatch.setattr(time, "perf_counter", lambda: real() + Slowing.late)


@pytest.mark.usefixtures("_slow_clock")
def test_stop_seconds_ends_a_slow_rollout_whose_progress_is_shown(capsys):
    settings = TINY | {"env.count": 1, "algo.rollout": 500, "stop.seconds": 1000}
    with pytest.warns(rollick.RollickWarning, match="within its first iteration"):
        run = rollick.train(lambda: Slowing(0), settings)
    assert run.stopped_by == "seconds" and 1000 < run.metrics["seconds"] < 1020
    shown = [int(steps) for steps in re.findall(r"^step (\d+)", capsys.readouterr().err, re.MULTILINE)]
    assert len(shown) > 10 and shown == sorted(set(shown))
    later = rollick.resume(run, {"stop.iterations": 1}, env=Levels, quiet=True)
    unbroken = rollick.train(Levels, settings | {"stop.iterations": 1}, quiet=True)
    assert_same_results(later, unbroken)


@pytest.mark.usefixtures("_slow_clock")
def test_the_last_weights_are_still_evaluated_and_callbacks_hear_of_everything_once():
    class Noting(rollick.Callback):
        def on_iteration(self, metrics):
            iterations.append(metrics["iteration"])

        def on_episode_end(self, episode):
            successes.append(episode.info["is_success"])

    iterations = []
    successes = []
    evaluation = {"eval": {"every_steps": 10**6, "episodes": 2, "env": "support.curriculum_envs:Levels"}}
    settings = {"env.count": 1, "algo.rollout": 200, "stop.seconds": 500} | evaluation
    run = train(99, settings, lambda: Slowing(600), callbacks=[Noting()])
    assert run.stopped_by == "seconds" and run.metrics["iteration"] == 2 and "eval/reward_mean" in run.history[-1]
    more = {"stop.seconds": None, "stop.iterations": 3}
    later = rollick.resume(run, more, env=lambda: Slowing(10**6), callbacks=[Noting()], quiet=True)
    assert iterations == [1, 2, 3] and len(successes) == later.metrics["episodes"]


@pytest.mark.service
def test_in_a_notebook(tmp_path):
    from jupyter_client.manager import KernelManager

    def outputs(code):
        messages = []
        client.execute_interactive(code, output_hook=messages.append, timeout=300)
        return {kind: [each["content"] for each in messages if each["msg_type"] == kind] for kind in kinds}

    kinds = "update_display_data", "error", "execute_result"
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.start_kernel()
    client = manager.blocking_client()
    try:
        client.wait_for_ready(120)
        outputs("import gymnasium, rollick")
        trained = outputs(f"run = rollick.train(lambda: gymnasium.make('CartPole-v1'), {TINY | {'stop.steps': 900}})")
        assert not trained["error"] and re.search(
            "(?s)steps.*━.*reward.*█", trained["update_display_data"][-1]["data"]["text/plain"]
        )
        assert (
            outputs("rollick.evaluate(run.path, episodes=2).episodes")["execute_result"][0]["data"]["text/plain"] == "2"
        )
        [error] = outputs("x = 1\nrollick.train('CartPole-v1', {'algo.gama': 1})")["error"]
        assert error["traceback"] == [
            "line 2: rollick.train('CartPole-v1', {'algo.gama': 1})",
            "InputError: unknown key algo.gama. Did you mean gamma?",
        ]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
