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
from rollick.envs.adapters.observation_writer import ObservationWriter, mask_method
from rollick.envs.config import EnvConfig, refuse_unless_legacy
from rollick.envs.env import Resumed

_MAX_OVERWRITTEN_FINALS = 20
_CLOSING_SECONDS = 3.0
_MaskSource = Callable[[list[int]], list[Any]]


class GymnasiumVector(Adapter):
    """Next-step autoreset already gives a final observation its own step. In the other modes every env moves
    on at once, so the final observations get a step alone, and the other results are deferred to the next.
    """

    backend = "gymnasium"
    _infos: list[dict[str, Any]] | None

    def __init__(self, vector: Any, spaces: Spaces, config: EnvConfig) -> None:
        super().__init__([vector], spaces, vector.num_envs, config)
        self._vector = vector
        self._name = config.id
        self._is_in_a_step = False
        # A terminal's Ctrl-C reaches its processes too, which are needed until the trainer has saved.
        _call_in_processes(vector, [_ignore_ctrl_c] * self.count)
        # Gymnasium's own vector envs of one class share a metadata dict, so the attribute is more reliable.
        mode = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        try:
            self._mode = AutoresetMode(mode)
        except ValueError:
            raise InputError(
                f'{config.id}: a vector env\'s metadata["autoreset_mode"] must be a gymnasium.vector.AutoresetMode, '
                f"not {brief(mode)}."
            ) from None
        self._writer = ObservationWriter(spaces, self.timestep.inputs(), self._watches[0])
        self._deferred = ObservationWriter(spaces, spaces.blank_inputs(self.count))
        self._has_deferred = False
        self._overwritten_finals: int | None = 0  # None once they are known to be intact
        self._seeks_mask_source = self._reads_masks and (not config.legacy or _mask_source(vector, before_reset=True))
        self._fetch_masks: _MaskSource | None = None
        core = vector.unwrapped
        if self._mode is AutoresetMode.SAME_STEP and isinstance(core, SyncVectorEnv) and not config.legacy:
            core.envs[:] = [_SaveFinalStep(env, masks=self._reads_masks) for env in core.envs]
            self._overwritten_finals = None
        self.batched_infos: dict[str, Any] = {}
        """The latest info, as the vector env gave it."""

    @property
    def infos(self) -> list[dict[str, Any]]:
        """The batched info is split by env only when this is read, which few steps do."""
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

    def reset(self, seeds: Sequence[int]) -> None:
        now = self.timestep
        self._has_deferred = False
        self._claim_envs()
        # As they were forked, its processes would all draw the same numbers from np.random.
        _call_in_processes(self._vector, [functools.partial(seed_this_process, seed) for seed in seeds])
        # Gymnasium counts up from a single seed, which is all that some vector envs accept.
        observations, infos = self._reset_vector(seed=seeds[0])
        if self._seeks_mask_source:
            self._fetch_masks = _mask_source(self._vector)
            self._has_masks |= self._fetch_masks is not None
        self.batched_infos = infos
        self._infos = None
        now.reward[:], now.duration[:] = 0.0, 1.0
        now.first[:] = now.due[:] = True
        now.last[:] = now.terminal[:] = now.ended[:] = False
        self._write(self._writer, observations, infos, now.last)

    def _reset_vector(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        result = gym_results.reset(self._vector, self._name, **kwargs)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError(f"{self._name}: reset() returned {brief(result)}; it must return (observation, info).")
        return result

    def step(self, action: Floats) -> None:
        now = self.timestep
        if self._has_deferred:
            _copy(self._deferred.inputs, self._writer.inputs, now.last)
            now.first[:] = now.last
            now.due[:] = True
            now.reward[now.last], now.duration[now.last] = 0.0, 1.0
            now.last[:] = now.terminal[:] = now.ended[:] = self._has_deferred = False
            return
        observations, infos = self._advance(action)
        is_deferred = self._mode is not AutoresetMode.NEXT_STEP and now.last.any()
        if is_deferred and self._mode is AutoresetMode.SAME_STEP:
            self._write_final_observations(observations, infos)
        else:
            self._write(self._writer, observations, infos, now.last)
        if self._has_masks:
            self._write_truncation_masks(observations, infos)
        if is_deferred:
            if self._mode is AutoresetMode.DISABLED:
                self.infos = self.infos  # split now, since the reset may reuse their arrays
                observations, infos = self._reset_vector(options={"reset_mask": now.last.copy()})
                self._write(self._deferred, observations, infos, ~now.last)
            now.due[:] = now.last
            self._has_deferred = True

    def _write_final_observations(self, observations: Any, infos: dict[str, Any]) -> None:
        """Under same-step autoreset, the envs that ended have returned their next episode's first observation."""
        now, current, starts = self.timestep, self._writer.inputs, self._deferred.inputs
        if "final_obs" not in infos:
            raise InputError(f'{self._name}: with same-step autoreset, an episode\'s end needs info["final_obs"].')
        self._write(self._deferred, observations, infos, np.zeros(self.count, bool))
        _copy(starts, current, ~now.last)
        for index in np.flatnonzero(now.last).tolist():
            before = _content(current, index)
            self._writer.observe(index, infos["final_obs"][index], self._names[index])
            now.mask[index] = True
            if not now.terminal[index]:  # only then is the final observation learned from
                self._check_final_observation(before, _content(current, index), _content(starts, index))

    def _write(self, writer: ObservationWriter, observations: Any, infos: dict[str, Any], idle: Flags) -> None:
        """Writes observations and masks. No action follows in the `idle` envs, so their masks are not looked at."""
        writer.observe_all(observations, self._name)
        if not self._has_masks and not (self._reads_masks and MASK_KEY in infos):
            return
        self._has_masks = True
        batch = observations.get(MASK_KEY) if self.spaces.observations.has_mask else None
        if batch is None and np.all(infos.get(f"_{MASK_KEY}", True)):  # every env has given one, or none has
            batch = infos.get(MASK_KEY)
        if not writer.write_masks(batch):
            for index, mask in self._masks(observations, infos, np.flatnonzero(~idle).tolist()).items():
                writer.write_mask(index, mask, self._names[index])
        writer.inputs.mask[idle] = True

    def _write_truncation_masks(self, observations: Any, infos: dict[str, Any]) -> None:
        def fetch(index: int) -> Any:
            if self._mode is not AutoresetMode.SAME_STEP:
                return self._masks(observations, infos, [index])[index]
            # The env has restarted, so it cannot be asked.
            return (infos["final_obs"][index] if self.spaces.observations.has_mask else self._info(index))[MASK_KEY]

        for index in np.flatnonzero(self.timestep.last & ~self.timestep.terminal).tolist():
            self._writer.write_truncation_mask(index, functools.partial(fetch, index))

    def _masks(self, observations: Any, infos: dict[str, Any], indices: list[int]) -> dict[int, Any]:
        """These envs' masks: from the observation, or else the info, or else `action_masks`."""
        if self.spaces.observations.has_mask and (observed := observations.get(MASK_KEY)) is not None:
            masks = {index: _one_of(observed, index, self.count) for index in indices}
        else:
            given = {key: infos[key] for key in (MASK_KEY, f"_{MASK_KEY}") if key in infos}
            masks = {index: _info_of(given, index, self.count).get(MASK_KEY) for index in indices}
        missing = [index for index, mask in masks.items() if mask is None]
        if missing and self._fetch_masks:
            masks.update(zip(missing, self._fetch_masks(missing), strict=True))
        return masks

    def _check_final_observation(self, before: bytes, final: bytes, start: bytes) -> None:
        """Gymnasium keeps a final observation without copying it, so an env's reset may overwrite it."""
        if self._overwritten_finals is None:
            return
        if final != start:
            self._overwritten_finals = None
        elif final != before:
            self._overwritten_finals += 1
            if self._overwritten_finals == _MAX_OVERWRITTEN_FINALS:
                refuse_unless_legacy(
                    f'{self._name}: at every time limit so far, info["final_obs"] was the next episode\'s first '
                    "observation, as it is when an env reuses one array. Return a copy, or use next-step autoreset.",
                    legacy=self._config.legacy,
                )

    def _advance(self, action: Floats) -> tuple[Any, dict[str, Any]]:
        """Steps, writes the rewards, flags and durations, and returns the observations and infos."""
        now, name = self.timestep, self._name
        if self.paused.any():  # they step all the same, and nobody has chosen a legal action for them
            actions = self.spaces.actions
            action = action.copy()
            action[self.paused, : actions.elements] = actions.first_allowed(now.mask[self.paused])
        try:
            self._is_in_a_step = True
            result = self._vector.step(self.spaces.actions.decode(action))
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
        self.batched_infos = infos
        self._infos = None
        now.duration.fill(1.0)
        if self._uses_durations is not False and ("duration" in infos or "final_info" in infos):
            for index, info in enumerate(self.infos):
                if "duration" in info and not now.first[index]:
                    now.duration[index] = self._duration(info["duration"], self._names[index])
        return observations, infos

    def load_state_dict(self, state: State) -> Resumed:
        warn("A vector env's running episodes cannot be continued. New ones start; all learning state is kept.")
        return "fresh"

    def close(self) -> None:
        if self._is_in_a_step and isinstance(self._vector.unwrapped, AsyncVectorEnv):
            self._vector.unwrapped.close(timeout=_CLOSING_SECONDS)  # or it waits for ever on one that is stuck
        super().close()


def _call_in_processes(vector: Any, functions: list[Callable[[], None]]) -> None:
    """Calls one function in each process of an AsyncVectorEnv, which can call only attributes of its envs."""
    if isinstance(vector.unwrapped, AsyncVectorEnv):
        vector.unwrapped.set_attr("rollick_function", functions)
        vector.unwrapped.call("rollick_function")


def _ignore_ctrl_c() -> None:
    """A handler, unlike SIG_IGN, is not passed on to a simulator that the env starts."""
    signal.signal(signal.SIGINT, lambda *_: None)


class _SaveFinalStep(gymnasium.Wrapper[Any, Any, Any, Any]):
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
    """A function that gives the listed envs' `action_masks`, from the vector env itself or else from its copies."""
    core = vector.unwrapped
    if method := mask_method(vector, before_reset=before_reset):
        return lambda indices: _several_of(method(), indices, vector.num_envs)
    if isinstance(core, SyncVectorEnv):
        methods = [mask_method(env, before_reset=before_reset) for env in core.envs]
        fetchers = [method or (lambda: None) for method in methods]
        return (lambda indices: [fetchers[index]() for index in indices]) if any(methods) else None
    if isinstance(core, AsyncVectorEnv) and all(core.call("has_wrapper_attr", "action_masks")):
        return lambda indices: _several_of(list(core.call("action_masks")), indices, vector.num_envs)
    return None


def _several_of(batch: Any, indices: list[int], count: int) -> list[Any]:
    return [_one_of(batch, index, count) for index in indices]


def _one_of(batch: Any, index: int, count: int) -> Any:
    """One env's value in a batch that is nested as a space is. A wrong size is left for the writer to refuse."""
    if isinstance(batch, Mapping):
        return {key: _one_of(part, index, count) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_one_of(part, index, count) for part in batch)
    return batch[index] if _is_listed(batch, count) else batch


def _is_listed(values: Any, count: int) -> bool:
    listed = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim > 0)
    return listed and len(values) == count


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
