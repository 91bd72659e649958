"""Lets a policy act for some of an env's slots only."""

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.data.spaces import Inputs
from rollick.envs.env import Env
from rollick.kernels.random import Streams
from rollick.policies.policy import Decision, Policy


class SlotSubset:
    """It gives the policy the active rows alone, cut to its own spaces, and spreads its answers over all slots."""

    def __init__(self, env: Env, policy: Policy) -> None:
        self._policy = policy
        self._inputs = env.timestep.inputs()
        self._sample = np.zeros((env.slots, policy.spaces.action_size), np.float32)
        self._log_prob = np.zeros(env.slots, np.float32)

    def act(self, first: Flags, state: Floats, active: Flags, streams: Streams | None, action: Floats) -> Decision:
        """Writes the active rows of `action` and of `state`."""
        rows = active.nonzero()[0]
        spaces = self._policy.spaces
        extras = {}
        if len(rows):
            values = self._inputs.observation[rows, : spaces.observation_size]
            pixels = self._inputs.pixels[rows, : spaces.pixel_size]
            mask = self._inputs.mask[rows, : spaces.choices]
            if missing := spaces.observation_size - values.shape[1]:  # the env's state, which only a critic needs
                values = np.pad(values, [(0, 0), (0, missing)])
            drawn = None if streams is None else streams[rows]
            decision = self._policy.act(Inputs(values, pixels, mask), first[rows], state[rows], active[rows], drawn)
            action[rows, : spaces.action_size] = decision.action
            self._sample[rows] = decision.sample
            self._log_prob[rows] = decision.log_prob
            if streams is not None and drawn is not None:
                streams[rows] = drawn
            if decision.state is not None:
                state[rows] = decision.state
            for name, array in decision.extras.items():
                extras[name] = np.zeros((len(active), *array.shape[1:]), array.dtype)
                extras[name][rows] = array
        return Decision(action, self._sample, self._log_prob, None, extras)
