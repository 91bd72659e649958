"""Workers change how fast a run goes, and nothing else."""

import shutil

import pytest

import rollick
from rollick import RollickWarning
from support.run_envs import Saving, Unstorable
from support.run_tools import assert_same_results, bits, record, resume, train
from support.worker_envs import Traced

pytestmark = pytest.mark.process


class Keeping(rollick.Callback):
    def __init__(self):
        self.episodes = []

    def on_episode_end(self, episode):
        self.episodes.append(episode)


@pytest.mark.parametrize(("env", "workers"), [("Pendulum-v1", 1), (Saving, 2)])
def test_any_count_gives_the_weights_metrics_and_episodes_of_an_inline_run(env, workers):
    settings, inline, spread = {"env.count": 7, "env.max_episode_steps": 30}, Keeping(), Keeping()
    reference = train(6, settings, env, callbacks=[inline])
    run = train(6, {**settings, "workers.count": workers}, env, callbacks=[spread])
    assert_same_results(run, reference)
    assert spread.episodes == inline.episodes and {episode.env_index for episode in spread.episodes} == set(range(7))
    assert record(run)["chosen"]["workers.count"] == workers
    assert bits(run) != bits(train(6, {**settings, "seed": 1}, env))


@pytest.mark.slow
def test_a_run_resumes_exactly_as_its_count_goes_from_none_to_two_and_back():
    settings = {"env.count": 5, "env.frame_stack": 2}
    run = train(2, settings)
    for iterations, workers in [(4, 2), (6, 0)]:
        run = resume(run, iterations, {"workers.count": workers})
        assert run.resume == "exact"
    assert_same_results(run, train(6, settings))


@pytest.mark.slow
def test_recurrent_state_goes_to_a_worker_and_comes_back_exactly():
    settings = {"net.recurrent": "lstm"}
    run = train(1, settings, Saving)
    for iterations, workers in [(2, 1), (3, 0)]:
        run = resume(run, iterations, {"workers.count": workers}, env=Saving)
        assert run.resume == "exact"
    assert_same_results(run, train(3, settings, Saving))


@pytest.mark.slow
def test_a_signal_while_one_worker_has_finished_and_another_has_not_loses_no_row():
    with pytest.raises(SystemExit) as raised:
        train(4, {"workers.count": 2}, lambda: Traced("interrupt", at=36), out="run")
    assert raised.value.run.metrics["iteration"] == 1
    shutil.copytree("run", "copy")
    resumed = resume("run", 4, env=Traced)
    assert resumed.resume == "exact"
    assert_same_results(resumed, train(4, env=Saving))
    with pytest.warns(RollickWarning, match="interrupted at different steps"):
        assert resume("copy", 4, {"workers.count": 0}, env=Saving).resume == "fresh"


def test_a_state_that_cannot_be_saved_costs_only_the_episodes():
    with pytest.warns(RollickWarning, match="world is a object"):
        run = train(2, {"workers.count": 1}, Unstorable)
    assert resume(run, 3, {"workers.count": 0}, env=Saving).resume == "fresh"
