"""Self-play lowers all of SAC's rates, not only `algo.lr`."""

import pytest
from gymnasium.spaces import Box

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
