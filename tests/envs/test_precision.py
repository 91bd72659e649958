"""An observation whose changes float32 cannot resolve is refused, and not learned from as a constant."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from rollick import InputError
from support.env_probes import AsAgents, Constant, first_choice, record

WIDE = spaces.Box(-np.inf, np.inf, (2,), np.float64)


def showing(offset, signal, *, nested=False, starts=0):
    class Showing(Constant):
        def __init__(self):
            super().__init__(9, spaces.Dict(at=spaces.Discrete(2), clock=WIDE) if nested else WIDE)

        def observe(self):
            values = np.array([self.np_random.random(), offset + self.start + signal * self.np_random.random()])
            return {"at": 1, "clock": values} if nested else values

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.start = starts * self.np_random.random()
            return self.observe(), {}

        def step(self, action):
            return self.observe(), *super().step(action)[1:]

    return Showing


def play(source, **settings):
    return record(source, segments=1, rollout=200, policy=first_choice, **settings)[0][0]


@pytest.mark.parametrize(
    "source",
    [
        showing(1.7e9, 10),
        showing(1.7e9, 10, nested=True),
        lambda: SyncVectorEnv([showing(1.7e9, 10)] * 3),
        lambda: AsAgents(showing(1.7e9, 10)()),
        showing(1.7e9, 10, starts=86_400),
        lambda: SyncVectorEnv([showing(1.7e9, 10, starts=86_400)] * 3),
    ],
    ids=["plain", "nested", "vector", "agents", "any time of day", "any time of day in a vector"],
)
def test_a_signal_on_a_large_offset_is_refused(source):
    with pytest.raises(InputError, match=r"value 1 of its observation.* went from 17000.*env.round_observations"):
        play(source)


@pytest.mark.parametrize(
    ("offset", "signal", "settings"),
    [
        (1, 1, {}),
        (1.7e9, 0, {}),
        (1.7e9, 1e5, {}),
        (1.7e9, 10, {"round_observations": True}),
        (1.7e9, 10, {"legacy": True}),
    ],
)
def test_what_loses_nothing_or_may_be_rounded_is_recorded(offset, signal, settings):
    assert play(showing(offset, signal), **settings).rows.observation[:200, :, 1].min() == pytest.approx(offset, 0.1)
