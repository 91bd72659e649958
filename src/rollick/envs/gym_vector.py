"""Steps a Gymnasium vector env, in any autoreset mode, as an Env."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rollick.base.arrays import Floats, State
from rollick.base.errors import InputError, brief, warn
from rollick.data.spaces import Spaces
from rollick.envs import gym_results
from rollick.envs.env import Env, Resumed

_SUSPICIOUS_ENDINGS = 20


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
        try:
            self._mode = AutoresetMode(mode)
        except ValueError:
            raise InputError(
                f'{name}: a vector env\'s metadata["autoreset_mode"] must be a gymnasium.vector.AutoresetMode, '
                f"not {brief(mode)}."
            ) from None
        self._held_back: Floats | None = None
        self._endings_like_starts: int | None = 0

    def _rows(self, observations: Any) -> Floats:
        return gym_results.encode(self.spaces, observations, self.count, self._name)

    def _restart(self, **arguments: Any) -> Floats:
        try:
            result = self.vector.reset(**arguments)
        except Exception as error:
            gym_results.explain(error, self._name)
            raise
        return self._rows(gym_results.unpack_reset(result, self._name)[0])

    def reset(self, seeds: Sequence[int]) -> None:
        # Gymnasium counts up from a single seed, which is all that some vector envs accept.
        now, self._held_back = self.timestep, None
        now.observation[:], now.reward[:], now.duration[:] = self._restart(seed=seeds[0]), 0.0, 1.0
        now.first[:] = now.due[:] = True
        now.last[:] = now.terminal[:] = now.ended[:] = False

    def step(self, action: Floats) -> None:
        now = self.timestep
        if self._held_back is not None:
            now.observation[:], now.first[:], now.due[:] = self._held_back, now.last, True
            now.reward[now.last], now.duration[now.last] = 0.0, 1.0
            now.last[:] = now.terminal[:] = now.ended[:] = False
            self._held_back = None
            return
        observations, infos = self._advance(action)
        before = now.observation.copy()
        now.observation[:] = self._rows(observations)
        ended = np.flatnonzero(now.last).tolist()
        same_step = self._mode is AutoresetMode.SAME_STEP
        if same_step and ended and "final_obs" not in infos:
            raise InputError(f'{self._name}: with same-step autoreset, an episode\'s end needs info["final_obs"].')
        self._share_out(infos, ended if same_step else [])
        if not ended or self._mode is AutoresetMode.NEXT_STEP:
            return
        self._held_back = now.observation.copy()
        now.due[:] = now.last
        if same_step:
            for index in ended:
                now.observation[index] = gym_results.encode(self.spaces, infos["final_obs"][index], 1, self._name)[0]
                self._check_ending(before[index], now.observation[index], self._held_back[index])
        else:
            self._held_back[ended] = self._restart(options={"reset_mask": now.last.copy()})[ended]

    def _check_ending(self, before: Floats, final: Floats, start: Floats) -> None:
        """Gymnasium keeps a final observation without copying it, so an env's reset may overwrite it."""
        if self._endings_like_starts is None:
            return
        if not np.array_equal(final, start):
            self._endings_like_starts = None
        elif not np.array_equal(final, before):
            self._endings_like_starts += 1
            if self._endings_like_starts == _SUSPICIOUS_ENDINGS:
                warn(
                    f'{self._name}: every info["final_obs"] so far equals the next episode\'s first observation. If '
                    "the env reuses one array, time limits are learned wrongly: return a copy, or use next-step "
                    "autoreset."
                )

    def _advance(self, action: Floats) -> tuple[Any, dict[str, Any]]:
        """Steps, writes the rewards and flags, and returns the observations and infos."""
        now, name = self.timestep, self._name
        try:
            result = self.vector.step(self.spaces.actions.decode(action))
        except Exception as error:
            gym_results.explain(error, name)
            raise
        observations, reward, terminated, truncated, infos = gym_results.unpack_step(result, name)
        now.first[:] = now.last
        now.reward[:] = np.where(now.first, 0.0, gym_results.per_env(reward, self.count, "the reward", name))
        now.terminal[:] = gym_results.per_env(terminated, self.count, "terminated", name)
        now.last[:] = np.logical_or(now.terminal, gym_results.per_env(truncated, self.count, "truncated", name))
        now.ended[:] = now.last
        return observations, infos

    def _share_out(self, infos: dict[str, Any], restarted: list[int]) -> None:
        """Gives each env its info and duration. Those that have `restarted` already get their final ones."""
        now = self.timestep
        now.duration[:] = 1.0
        if not infos:
            self.infos = [{}] * self.count
            return
        self.infos = [_info_of(infos, index, self.count) for index in range(self.count)]
        for index in restarted:
            self.infos[index] = self.infos[index].get("final_info", self.infos[index])
        for index, info in enumerate(self.infos):
            if "duration" in info and not now.first[index]:
                name = f"{self._name}, env {index}"
                now.duration[index] = gym_results.as_number(info["duration"], 'info["duration"]', name)

    def load_state_dict(self, state: State) -> Resumed:
        warn("A vector env's running episodes cannot be continued. New ones start; all learning state is kept.")
        return "fresh"

    def close(self) -> None:
        self.vector.close()


def _info_of(infos: dict[str, Any], index: int, count: int) -> dict[str, Any]:
    """One env's part of a vector env's info, in which `_key` marks the envs that gave `key`.

    A value that is not one for each env goes to them all.
    """
    info = {}
    for key, values in infos.items():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in map(str, infos)
        if is_mask or (f"_{key}" in infos and not infos[f"_{key}"][index]):
            continue
        if isinstance(values, dict):
            info[key] = _info_of(values, index, count)
        else:
            listed = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim > 0)
            info[key] = values[index] if listed and len(values) == count else values
    return info
