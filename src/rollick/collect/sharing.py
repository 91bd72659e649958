"""Lets a policy act for some of an env's slots only."""

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.data.spaces import Inputs
from rollick.envs.env import Env
from rollick.kernels.random import Streams
from rollick.policies.policy import Decision, Policy


class Share:
    """It gives the policy the active rows alone, cut to its own spaces, and spreads its answers over all slots."""

    def __init__(self, env: Env, policy: Policy) -> None:
        self._policy, self._shown = policy, env.timestep.inputs()
        self._sample = np.zeros((env.slots, policy.spaces.action_size), np.float32)
        self._log_prob = np.zeros(env.slots, np.float32)

    def act(self, first: Flags, state: Floats, active: Flags, streams: Streams | None, action: Floats) -> Decision:
        """Writes the active rows of `action` and of `state`."""
        rows, spaces, extras = active.nonzero()[0], self._policy.spaces, {}
        if len(rows):
            values, pixels = (
                self._shown.observation[rows, : spaces.observation_size],
                self._shown.pixels[rows, : spaces.pixel_size],
            )
            mask = self._shown.mask[rows, : spaces.choices]
            if missing := spaces.observation_size - values.shape[1]:  # the env's state, which only a critic needs
                values = np.pad(values, [(0, 0), (0, missing)])
            own = None if streams is None else streams[rows]
            decision = self._policy.act(Inputs(values, pixels, mask), first[rows], state[rows], active[rows], own)
            action[rows, : spaces.action_size], self._sample[rows] = decision.action, decision.sample
            self._log_prob[rows] = decision.log_prob
            if streams is not None and own is not None:
                streams[rows] = own
            if decision.state is not None:
                state[rows] = decision.state
            for name, array in decision.extras.items():
                extras[name] = np.zeros((len(active), *array.shape[1:]), array.dtype)
                extras[name][rows] = array
        return Decision(action, self._sample, self._log_prob, None, extras)
