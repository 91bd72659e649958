"""Off-policy learning rates: self-play lowers all of SAC's, and one may start at zero."""

import pytest
from gymnasium.spaces import Box

import rollick
from rollick.data.spaces import Spaces
from rollick.remote_learner.messages import RateChange
from support.transitions import learner_of, random_batch

SPACES = Spaces(Box(-9, 9, (3,)), Box(-1, 1, (1,)))


@pytest.mark.parametrize("change", [RateChange(factor=0.1), RateChange(fixed=1e-4)])
def test_the_critics_and_the_temperatures_rates_keep_their_ratio_to_the_actors(change):
    learner = learner_of("sac", "compiled", SPACES, minibatch=4, lr=1e-3, critic_lr=2e-3, temperature_lr=5e-3)
    rates, learner.adjust_rate = {}, change.apply
    for name, updater in learner.updaters.items():
        updater.apply_gradients = lambda lr, name=name: rates.update({name: lr})
    learner.temperature.tune = lambda _entropy, _step, lr: rates.update(temperature=lr)
    learner.update(random_batch(SPACES, 4, 0), 0)
    assert rates == pytest.approx({"actor": 1e-4, "critics": 2e-4, "temperature": 5e-4})


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_rate_that_is_zero_through_the_warm_up_finds_the_statistics_ready(algorithm):
    lr = {"schedule": "piecewise", "points": [[200, 0], [210, 1e-3]]}
    algo = {"name": algorithm, "lr": lr, "warmup": 200, "minibatch": 8, "normalize_observations": True}
    run = rollick.train("Pendulum-v1", {"preset": "none", "algo": algo, "net.hidden": [4], "stop.steps": 230})
    assert rollick.load(run).weights()["observation_normaliser.count"][0] > 100
