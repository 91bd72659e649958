"""Files from the tools' own repositories, unedited."""

import collections
import runpy

import pytest

import rollick
from support.command import TESTS
from support.foreign_files import real_files

pytestmark = pytest.mark.service  # they need files that the repository does not hold

CENSUS = runpy.run_path(str(TESTS.parent / "benchmarks/converted_files.py"))


def test_most_convert_and_the_rest_are_refused_by_name():
    files = collections.defaultdict(list)
    for _, path, overrides in CENSUS["cases"](real_files()):
        outcome, result = CENSUS["outcome"](path, overrides)
        files[path].append(outcome)
        if outcome == "refused":
            assert result.startswith(f"{path}, line ")
    counts = collections.Counter(map(CENSUS["of_a_file"], files.values()))
    converted = counts["exact"] + counts["approximated"]
    assert converted > 100 and converted / (converted + counts["refused"]) >= 0.85


# Random play scores about 22 on CartPole and -1200 on Pendulum. The overrides only make a run cheaper.
@pytest.mark.parametrize(
    ("file", "overrides", "score"),
    [
        ("rl_games/head/ppo_cartpole.yaml", {"stop.steps": 60_000}, 100),
        ("rllib/tuned_examples/ppo/cartpole-ppo.yaml", {"workers.count": 0}, 150),
        ("rllib/tuned_examples/dqn/cartpole-dqn.yaml", {"stop.steps": 8000, "net.encoder.hidden": []}, 100),
        (
            "rllib/tuned_examples/sac/pendulum-sac.yaml",
            {"net.hidden": [64, 64], "algo.minibatch": 64},
            -800,
        ),
        ("rllib/tuned_examples/ddpg/pendulum-ddpg.yaml", {"stop.steps": 9000, "net.hidden": [64, 64]}, -800),
        ("zoo/ppo.yml", {"env": "CartPole-v1"}, 400),
    ],
)
def test_it_learns(file, overrides, score):
    run = rollick.train(real_files() / file, overrides | {"threads": 1}, quiet=True)
    assert rollick.evaluate(run, episodes=10).reward_mean > score


def test_distillation_is_on():
    run = rollick.train(
        real_files() / "rl_games/sacred_fork/ppo_mountain_car_rnd.yaml", {"stop.iterations": 6}, quiet=True
    )
    losses = [row["learn/rnd_loss"] for row in run.history if "learn/rnd_loss" in row]
    assert run.config.algo.rnd.outputs == 16 and losses[-1] < losses[0]
