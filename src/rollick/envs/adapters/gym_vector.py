"""Steps a Gymnasium vector env, in any autoreset mode, as an Env."""

import copy
import functools
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rollick.base.arrays import Flags, Floats, State
from rollick.base.errors import InputError, brief, warn
from rollick.base.global_random import seed_this_process
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.adapters import gym_results
from rollick.envs.adapters.adapter import Adapter
from rollick.envs.adapters.gym_rows import RowWriter, mask_method
from rollick.envs.config import refuse_unless_legacy
from rollick.envs.env import Resumed

_SUSPICIOUS_ENDINGS = 20
_CLOSING_SECONDS = 3.0
_MaskSource = Callable[[list[int]], list[Any]]


class GymnasiumVector(Adapter):
    """Next-step autoreset already gives a final observation its own step. In the other modes every env moves
    on at once, so the final observations are shown first, alone, and the step's other results after them.
    """

    backend = "gymnasium"
    _infos: list[dict[str, Any]] | None

    def __init__(
        self,
        vector: Any,
        spaces: Spaces,
        name: str,
        *,
        masks: bool,
        durations: bool | None,
        round_observations: bool,
        legacy: bool,
    ) -> None:
        super().__init__(
            [vector],
            spaces,
            vector.num_envs,
            name=name,
            durations=durations,
            round_observations=round_observations,
            legacy=legacy,
        )
        self.vector = vector
        self._is_in_a_step = False
        # A terminal's Ctrl-C reaches its processes too, which are needed until the trainer has saved.
        _call_in_processes(vector, [_outlast_ctrl_c] * self.count)
        # Gymnasium's own vector envs of one class share a metadata dict, so the attribute is more reliable.
        mode = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        try:
            self._mode = AutoresetMode(mode)
        except ValueError:
            raise InputError(
                f'{name}: a vector env\'s metadata["autoreset_mode"] must be a gymnasium.vector.AutoresetMode, '
                f"not {brief(mode)}."
            ) from None
        self._names = [f"{name}, env {index}" for index in range(self.count)]
        self._shown = RowWriter(spaces, self.timestep.inputs(), self._watch_of(0))
        self._held_back, self._is_holding_back = RowWriter(spaces, spaces.blank_inputs(self.count)), False
        self._endings_like_starts: int | None = 0
        self._reads_masks = masks and spaces.choices > 0
        self._has_masks = self._reads_masks and spaces.observations.has_mask
        self._seeks_mask_source = self._reads_masks and (not legacy or bool(_mask_source(vector, before_reset=True)))
        self._ask_for_masks: _MaskSource | None = None
        if self._mode is AutoresetMode.SAME_STEP and isinstance(core := vector.unwrapped, SyncVectorEnv) and not legacy:
            core.envs[:] = [_KeepsItsEnding(env, masks=self._reads_masks) for env in core.envs]
            self._endings_like_starts = None
        self.batched_infos: dict[str, Any] = {}
        """The latest info, as the vector env gave it."""

    @property
    def infos(self) -> list[dict[str, Any]]:
        """Shared out only when asked for, which few steps do."""
        if self._infos is None:
            self._infos = [self._info(index) for index in range(self.count)]
        return self._infos

    @infos.setter
    def infos(self, infos: list[dict[str, Any]]) -> None:
        self._infos = infos

    def _info(self, index: int) -> dict[str, Any]:
        """An env that has restarted already gets its final info."""
        info = _info_of(self.batched_infos, index, self.count)
        return info.get("final_info", info) if self._mode is AutoresetMode.SAME_STEP else info

    def _restart(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        try:
            result = self.vector.reset(**arguments)
        except Exception as error:
            gym_results.explain(error, self._name)
            raise
        return gym_results.unpack_reset(result, self._name)

    def reset(self, seeds: Sequence[int]) -> None:
        now, self._is_holding_back = self.timestep, False
        self._take_envs()
        # As they were forked, its processes would all draw the same numbers from np.random.
        _call_in_processes(self.vector, [functools.partial(seed_this_process, seed) for seed in seeds])
        # Gymnasium counts up from a single seed, which is all that some vector envs accept.
        observations, infos = self._restart(seed=seeds[0])
        if self._seeks_mask_source:
            self._ask_for_masks = _mask_source(self.vector)
            self._has_masks |= self._ask_for_masks is not None
        self.batched_infos, self._infos = infos, None
        now.reward[:], now.duration[:] = 0.0, 1.0
        now.first[:] = now.due[:] = True
        now.last[:] = now.terminal[:] = now.ended[:] = False
        self._show(self._shown, observations, infos, now.last)

    def step(self, action: Floats) -> None:
        now = self.timestep
        if self._is_holding_back:
            _copy(self._held_back.inputs, self._shown.inputs, now.last)
            now.first[:], now.due[:] = now.last, True
            now.reward[now.last], now.duration[now.last] = 0.0, 1.0
            now.last[:] = now.terminal[:] = now.ended[:] = self._is_holding_back = False
            return
        observations, infos = self._advance(action)
        if self._mode is AutoresetMode.NEXT_STEP or not now.last.any():
            self._show(self._shown, observations, infos, now.last)
            self._mask_time_limits(observations, infos)
            return
        if self._mode is AutoresetMode.SAME_STEP:
            self._show_finals(observations, infos)
            self._mask_time_limits(observations, infos)
        else:
            self._show(self._shown, observations, infos, now.last)
            self._mask_time_limits(observations, infos)
            self.infos = self.infos  # shared out now, since the reset may reuse their arrays
            self._show(self._held_back, *self._restart(options={"reset_mask": now.last.copy()}), ~now.last)
        now.due[:], self._is_holding_back = now.last, True

    def _show_finals(self, observations: Any, infos: dict[str, Any]) -> None:
        """Under same-step autoreset, the envs that ended show their next episode's start already."""
        now, shown, starts = self.timestep, self._shown.inputs, self._held_back.inputs
        if "final_obs" not in infos:
            raise InputError(f'{self._name}: with same-step autoreset, an episode\'s end needs info["final_obs"].')
        self._show(self._held_back, observations, infos, np.zeros(self.count, bool))
        _copy(starts, shown, ~now.last)
        for index in np.flatnonzero(now.last).tolist():
            before = _content(shown, index)
            self._shown.observe(index, infos["final_obs"][index], self._names[index])
            now.mask[index] = True
            if not now.terminal[index]:  # only then is the final observation learned from
                self._check_ending(before, _content(shown, index), _content(starts, index))

    def _show(self, rows: RowWriter, observations: Any, infos: dict[str, Any], idle: Flags) -> None:
        """No action follows in the `idle` envs, so their masks are not looked at."""
        rows.observe_all(observations, self._name)
        if not self._has_masks and not (self._reads_masks and MASK_KEY in infos):
            return
        self._has_masks = True
        masks = observations.get(MASK_KEY) if self.spaces.observations.has_mask else None
        if not rows.allow_all(masks if masks is not None else _from_all(infos, MASK_KEY)):
            masks = [None if idle[index] else self._mask_given(masks, infos, index) for index in range(self.count)]
            lacking = [index for index, mask in enumerate(masks) if mask is None and not idle[index]]
            if lacking and self._ask_for_masks:
                for index, mask in zip(lacking, self._ask_for_masks(lacking), strict=True):
                    masks[index] = mask
            for index, mask in enumerate(masks):
                rows.allow(index, mask, self._names[index])
        rows.inputs.mask[idle] = True

    def _mask_time_limits(self, observations: Any, infos: dict[str, Any]) -> None:
        def fetch(index: int) -> Any:
            has_key = self.spaces.observations.has_mask
            if self._mode is AutoresetMode.SAME_STEP:  # the env has restarted, so it cannot be asked
                return (infos["final_obs"][index] if has_key else self._info(index))[MASK_KEY]
            mask = self._mask_given(observations.get(MASK_KEY) if has_key else None, infos, index)
            return self._ask_for_masks([index])[0] if mask is None and self._ask_for_masks else mask

        for index in np.flatnonzero(self.timestep.last & ~self.timestep.terminal).tolist() if self._has_masks else ():
            self._shown.allow_at_time_limit(index, functools.partial(fetch, index))

    def _mask_given(self, observed: Any, infos: dict[str, Any], index: int) -> Any:
        if observed is not None:
            return _one_of(observed, index, self.count)
        given = {key: infos[key] for key in (MASK_KEY, f"_{MASK_KEY}") if key in infos}
        return _info_of(given, index, self.count).get(MASK_KEY)

    def _check_ending(self, before: bytes, final: bytes, start: bytes) -> None:
        """Gymnasium keeps a final observation without copying it, so an env's reset may overwrite it."""
        if self._endings_like_starts is None:
            return
        if final != start:
            self._endings_like_starts = None
        elif final != before:
            self._endings_like_starts += 1
            if self._endings_like_starts == _SUSPICIOUS_ENDINGS:
                refuse_unless_legacy(
                    f'{self._name}: at every time limit so far, info["final_obs"] was the next episode\'s first '
                    "observation, as it is when an env reuses one array. Return a copy, or use next-step autoreset.",
                    legacy=self._legacy,
                )

    def _advance(self, action: Floats) -> tuple[Any, dict[str, Any]]:
        """Steps, writes the rewards, flags and durations, and returns the observations and infos."""
        now, name = self.timestep, self._name
        if self.paused.any():  # they step all the same, and nobody has chosen a legal action for them
            action, actions = action.copy(), self.spaces.actions
            action[self.paused, : actions.elements] = actions.first_allowed(now.mask[self.paused])
        try:
            self._is_in_a_step = True
            result = self.vector.step(self.spaces.actions.decode(action))
            self._is_in_a_step = False
        except Exception as error:
            gym_results.explain(error, name)
            raise
        observations, reward, terminated, truncated, infos = gym_results.unpack_step(result, name)
        now.first[:] = now.last
        now.reward[:] = np.where(now.first, 0.0, gym_results.per_env(reward, self.count, "the reward", name))
        now.terminal[:] = gym_results.per_env(terminated, self.count, "terminated", name)
        now.last[:] = np.logical_or(now.terminal, gym_results.per_env(truncated, self.count, "truncated", name))
        now.ended[:] = now.last
        self.batched_infos, self._infos = infos, None
        now.duration.fill(1.0)
        if self._durations and ("duration" in infos or "final_info" in infos):
            for index, info in enumerate(self.infos):
                if "duration" in info and not now.first[index]:
                    now.duration[index] = self._durations.read(info["duration"], self._names[index])
        return observations, infos

    def load_state_dict(self, state: State) -> Resumed:
        warn("A vector env's running episodes cannot be continued. New ones start; all learning state is kept.")
        return "fresh"

    def close(self) -> None:
        super().close()
        if self._is_in_a_step and isinstance(self.vector.unwrapped, AsyncVectorEnv):
            self.vector.unwrapped.close(timeout=_CLOSING_SECONDS)  # or it waits for ever on one that is stuck
        self.vector.close()


def _call_in_processes(vector: Any, functions: list[Callable[[], None]]) -> None:
    """One in each process of an AsyncVectorEnv, which can call only attributes of its envs. Others have none."""
    if isinstance(vector.unwrapped, AsyncVectorEnv):
        vector.unwrapped.set_attr("rollick_function", functions)
        vector.unwrapped.call("rollick_function")


def _outlast_ctrl_c() -> None:
    """A handler, unlike SIG_IGN, is not passed on to a simulator that the env starts."""
    signal.signal(signal.SIGINT, lambda *_: None)


class _KeepsItsEnding(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Saves what the reset within the same step would overwrite: the final observation, and the mask beyond it."""

    def __init__(self, env: gymnasium.Env[Any, Any], *, masks: bool) -> None:
        super().__init__(env)
        self._reads_masks = masks

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = result
        if not (terminated or truncated):
            return result
        if self._reads_masks and not terminated and MASK_KEY not in info and (ask := mask_method(self.env)):
            with suppress(Exception):  # many envs have no mask at an end
                info = {**info, MASK_KEY: np.array(ask())}
        return copy.deepcopy(observation), reward, terminated, truncated, info


def _copy(source: Inputs, target: Inputs, rows: Flags) -> None:
    target.observation[rows], target.pixels[rows], target.mask[rows] = source.take(rows)


def _content(inputs: Inputs, row: int) -> bytes:
    return bytes(inputs.observation[row].tobytes() + inputs.pixels[row].tobytes())


def _mask_source(vector: Any, *, before_reset: bool = False) -> _MaskSource | None:
    """What asks the listed envs for their `action_masks`: the vector env's own, or else its copies'."""
    core, count = vector.unwrapped, vector.num_envs
    if own_method := mask_method(vector, before_reset=before_reset):

        def ask_whole(indices: list[int]) -> list[Any]:
            masks = own_method()
            return [_one_of(masks, index, count) for index in indices]

        return ask_whole
    if isinstance(core, SyncVectorEnv):
        methods = [mask_method(env, before_reset=before_reset) for env in core.envs]
        return (lambda indices: [(ask := methods[index]) and ask() for index in indices]) if any(methods) else None
    if not isinstance(core, AsyncVectorEnv) or not all(core.call("has_wrapper_attr", "action_masks")):
        return None

    def ask_processes(indices: list[int]) -> list[Any]:
        masks = core.call("action_masks")
        return [masks[index] for index in indices]

    return ask_processes


def _one_of(batch: Any, index: int, count: int) -> Any:
    """One env's value in a batch that is nested as a space is. A misfit is left for the reader to name."""
    if isinstance(batch, Mapping):
        return {key: _one_of(part, index, count) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_one_of(part, index, count) for part in batch)
    return batch[index] if _is_listed(batch, count) else batch


def _is_listed(values: Any, count: int) -> bool:
    listed = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim > 0)
    return listed and len(values) == count


def _from_all(infos: dict[str, Any], key: str) -> Any:
    """The batch under `key`, if every env gave its part."""
    return infos.get(key) if np.all(infos.get(f"_{key}", True)) else None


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
            info[key] = values[index] if _is_listed(values, count) else values
    return info
