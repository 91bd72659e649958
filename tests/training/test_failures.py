"""What is saved when a run fails."""

import itertools
import sys
from pathlib import Path

import pytest

import rollick
from support.run_envs import Saving
from support.run_tools import assert_same_results, bits, logged, record, resume, saved_iterations, snapshot, train

pytestmark = pytest.mark.learning

IN_THE_FOURTH_ITERATION = 4 * 60 + 25


def failing(at_step, fail):
    steps = itertools.count(1)

    class Failing(Saving):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, fail() if next(steps) == at_step else reward, *rest

    return lambda: Failing()


def message_of(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


@pytest.mark.parametrize(
    ("fail", "kind"),
    [(lambda: float("nan"), rollick.RunError), (lambda: 1 / 0, ZeroDivisionError), (sys.exit, rollick.RunError)],
    ids=["NaN", "an exception", "an exit"],
)
def test_a_failing_env_costs_no_whole_iteration(fail, kind):
    with pytest.raises(kind) as failure:
        train(9, env=failing(IN_THE_FOURTH_ITERATION, fail), out="run")
    reference = train(3, env=Saving)
    hint = f"rollick.resume({str(Path('run').absolute())!r}, env=your_factory)"
    assert f"at step {reference.metrics['steps']}. Once the fault is fixed: {hint}" in message_of(failure.value)
    assert record("run")["status"] == "failed"
    assert_same_results("run", reference)
    run = resume("run", 5, env=lambda: Saving())
    assert (run.resume, len(logged(run))) == ("fresh", 5)


@pytest.mark.parametrize(("every", "saved"), [(1, [3]), (2, [2, 3])])
@pytest.mark.filterwarnings("ignore:The checkpoints after")
def test_an_exact_checkpoint_is_neither_replaced_nor_pruned_for_it(every, saved, tmp_path):
    settings = {"checkpoint.every_iterations": every, "checkpoint.keep": 1}
    with pytest.raises(ZeroDivisionError):
        train(9, settings, failing(IN_THE_FOURTH_ITERATION, lambda: 1 / 0), out="run")
    assert saved_iterations("run")[-len(saved) :] == saved
    exact = train(saved[0], env=Saving).metrics["steps"]
    run = resume(f"run@{exact}", 5, env=lambda: Saving())
    assert run.resume == "exact"
    assert_same_results(run, train(5, env=Saving))


def test_a_callback_that_fails_at_an_episodes_end_leaves_the_counts_of_the_whole_iteration():
    class Failing(rollick.Callback):
        def on_episode_end(self, episode):
            assert self.trainer.metrics["iteration"] < 2

    with pytest.raises(AssertionError):
        train(9, env=Saving, callbacks=[Failing()], out="run")
    reference = train(2, env=Saving)
    with rollick.Trainer.restore("run", callbacks=[]) as trainer:
        assert trainer.checkpoint.name == reference.checkpoint.name and bits(trainer.policy) == bits(reference)
        assert trainer.scores.episodes == reference.metrics["episodes"]


@pytest.mark.process
@pytest.mark.slow
def test_an_env_that_fails_in_a_worker_costs_no_whole_iteration_either():
    settings = {"workers.count": 2, "env.kwargs.event": "nan"}
    with pytest.raises(rollick.RunError, match="All that was learned is saved"):
        train(9, settings, "support.config_envs:Eventful", out="run")
    assert saved_iterations("run") == [len(logged("run"))] == [1]


def test_nothing_is_saved_before_the_first_iteration(tmp_path):
    with pytest.raises(ZeroDivisionError) as failure:
        train(9, env=failing(70, lambda: 1 / 0), out="run")
    assert "saved" not in message_of(failure.value) and not snapshot(tmp_path / "run" / "checkpoints")


@pytest.mark.parametrize("where", ["update", "weights"])
def test_nothing_is_saved_after_learning_itself_went_wrong(where, tmp_path):
    class Breaking(rollick.Callback):
        def on_iteration(self, metrics):
            if where == "update":
                self.trainer.parts.learner.updaters["policy"].apply_gradients = lambda *_: 1 / 0
            else:
                self.trainer.policy.observation_normaliser.arrays("x")["x.mean"][:] = float("nan")
                self.trainer.parts.placement.wait = lambda _: 1 / 0

    with pytest.raises(ZeroDivisionError):
        train(9, callbacks=[Breaking()], out="run")
    assert not snapshot(tmp_path / "run" / "checkpoints")
