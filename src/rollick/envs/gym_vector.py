"""Steps a Gymnasium vector env, in any autoreset mode, as an Env."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rollick.base.arrays import Floats, State
from rollick.base.errors import InputError, warn
from rollick.data.spaces import Spaces
from rollick.envs import gym_results
from rollick.envs.env import Env, Resumed


class GymnasiumVector(Env):
    """Next-step autoreset already gives a final observation its own step. In the other modes every env moves
    on at once, so the final observations are shown first, alone, and the step's other results after them.
    """

    backend = "gymnasium"

    def __init__(self, vector: Any, spaces: Spaces, name: str) -> None:
        super().__init__(spaces, vector.num_envs)
        self.vector, self._name = vector, name
        # Gymnasium's own vector envs of one class share a metadata dict, so the attribute is more reliable.
        mode = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        if mode is None:
            raise InputError(f'{name}: a vector env must give its mode in metadata["autoreset_mode"].')
        self._mode = AutoresetMode(mode)
        self._held_back: Floats | None = None

    def _rows(self, observations: Any) -> Floats:
        return gym_results.encode(self.spaces, observations, self.count, self._name)

    def reset(self, seeds: Sequence[int]) -> None:
        # Gymnasium counts up from a single seed, which is all that some vector envs accept.
        observations, _ = gym_results.unpack_reset(self.vector.reset(seed=seeds[0]), self._name)
        now, self._held_back = self.timestep, None
        now.observation[:], now.reward[:], now.duration[:] = self._rows(observations), 0.0, 1.0
        now.first[:] = now.due[:] = True
        now.last[:] = now.terminal[:] = now.ended[:] = False

    def step(self, action: Floats) -> None:
        now = self.timestep
        if self._held_back is not None:
            now.observation[:], now.first[:], now.due[:] = self._held_back, now.last, True
            now.reward[now.last] = 0.0
            now.last[:] = now.terminal[:] = now.ended[:] = False
            self._held_back = None
            return
        result = self.vector.step(self.spaces.decode(action))
        observations, reward, terminated, truncated, infos = gym_results.unpack_step(result, self._name)
        now.first[:] = now.last
        now.observation[:], now.reward[:] = self._rows(observations), np.where(now.first, 0.0, reward)
        now.terminal[:] = terminated
        now.last[:] = now.ended[:] = np.logical_or(terminated, truncated)
        ended = np.flatnonzero(now.last).tolist()
        same_step = self._mode is AutoresetMode.SAME_STEP
        for index in range(self.count):
            source = infos["final_info"] if same_step and now.last[index] else infos
            self.infos[index] = _info_of(source, index)
            now.duration[index] = self.infos[index].get("duration", 1.0)
        if not ended or self._mode is AutoresetMode.NEXT_STEP:
            return
        self._held_back = now.observation.copy()
        now.due[:] = now.last
        if same_step:
            for index in ended:
                now.observation[index] = gym_results.encode(self.spaces, infos["final_obs"][index], 1, self._name)[0]
        else:
            observations, _ = self.vector.reset(options={"reset_mask": now.last.copy()})
            self._held_back[ended] = self._rows(observations)[ended]

    def load_state_dict(self, state: State) -> Resumed:
        warn("A vector env's running episodes cannot be continued. New ones start; all learning state is kept.")
        return "fresh"

    def close(self) -> None:
        self.vector.close()


def _info_of(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """One env's part of a vector env's info, in which `_key` marks the envs that gave `key`."""
    info = {}
    for key, values in infos.items():
        is_mask = key.startswith("_") and key[1:] in infos
        if not is_mask and (f"_{key}" not in infos or infos[f"_{key}"][index]):
            per_env = isinstance(values, np.ndarray | list | tuple) and np.ndim(values) > 0
            info[key] = _info_of(values, index) if isinstance(values, dict) else values[index] if per_env else values
    return info
