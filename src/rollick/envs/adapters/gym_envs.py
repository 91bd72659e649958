"""Steps a list of ordinary Gymnasium envs as one Env."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from rollick.base.arrays import Floats, State
from rollick.base.errors import warn
from rollick.data import nesting
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.adapters import gym_results, gym_state, old_gym
from rollick.envs.adapters.adapter import Adapter
from rollick.envs.adapters.observation_writer import ObservationWriter, mask_method
from rollick.envs.adapters.wrappers import without_needless_wrappers
from rollick.envs.config import EnvConfig
from rollick.envs.env import Resumed

_CHECKED_STEPS = 4  # Gymnasium checks an env's first two, and a reset may come between


class GymnasiumEnvs(Adapter):
    """Single-agent envs, stepped in turn. `replay_is_exact` says that they keep no state between episodes."""

    backend = "gymnasium"
    replays_episodes = True

    def __init__(self, envs: list[Any], spaces: Spaces, config: EnvConfig, *, replay_is_exact: bool) -> None:
        super().__init__(envs, spaces, len(envs), config)
        self._replay_is_exact = replay_is_exact
        self._seeds = [0] * len(envs)
        self._steps = 0
        self._log = gym_state.EpisodeLog(len(envs), spaces.action_size)
        self._writer = ObservationWriter(spaces, self.timestep.inputs(), self._watches[0])
        # An observation that is one array of this shape and dtype is copied straight into `_arrays`. There is no
        # such dtype while the writer must see every observation for its precision watch.
        part = spaces.observations.parts[0]
        is_array = not part.path and nesting.choices_of(part.space) is None
        self._shape = part.space.shape if is_array else None
        self._dtype = None if self._writer.watch else part.space.dtype
        self._arrays = [row.reshape(part.space.shape) for row in part.columns(*self.timestep[:2]) if is_array]
        self._seeks_mask_methods = self._reads_masks and (not config.legacy or mask_method(envs[0], before_reset=True))
        self._mask_methods: list[Callable[[], Any] | None] = [None] * len(envs)

    def reset(self, seeds: Sequence[int], later_calls: Sequence[int] = ()) -> None:
        """`later_calls` says, for each env, how many of its missed calls came only after its episode began."""
        self._claim_envs()
        self._seeds = list(seeds)
        self._clear()
        self.timestep.first[:] = True
        self.timestep.ended[:] = False
        for index, seed in enumerate(seeds):
            if not self.paused[index]:
                self._start(index, seed)
                if self._repeat_calls(index, later_calls[index] if later_calls else 0):
                    self._start(index, seed)

    def note_call(self, index: int) -> None:
        self._log.note_call(index)

    def step(self, action: Floats) -> None:
        now = self.timestep
        self._log.add(action)
        now.first[:] = now.last
        self._clear()
        running = (~(now.first | self.paused)).nonzero()[0].tolist()
        self._advance(running, self.spaces.actions.decode_each(action))
        for index in now.first.nonzero()[0].tolist():
            if not self.paused[index]:
                self._start(index, None)
        now.ended[:] = now.last
        self._log.scores += now.reward
        self._steps += 1
        if self._steps == _CHECKED_STEPS:
            self.envs[:] = map(without_needless_wrappers, self.envs)

    def _clear(self) -> None:
        """Sets what most steps give, so that only the exceptions need writing."""
        now = self.timestep
        now.reward.fill(0.0)
        now.duration.fill(1.0)
        now.last.fill(False)
        now.terminal.fill(False)

    def _start(self, index: int, seed: int | None) -> None:
        env, name = self.envs[index], self._names[index]
        if seed is not None:
            env.action_space.seed(seed)
            env.observation_space.seed(seed + 2**31)
        self._log.begin(index, env, seeded=seed is not None)
        result = gym_results.reset(env, name, seed=seed)
        observation, self.infos[index] = old_gym.convert_reset(result, env.observation_space)
        self._writer.observe(index, observation, name)
        if seed is not None and self._seeks_mask_methods:
            self._mask_methods[index] = mask_method(env)
            self._has_masks |= self._mask_methods[index] is not None
        if self._reads_masks:
            self._read_mask(index, observation, self.infos[index], last=False)

    def _advance(self, indices: Iterable[int], actions: Any) -> None:
        """Steps these envs. The usual results are tested in line: a call costs a tenth of a light env's step."""
        now, envs, infos, names, arrays = self.timestep, self.envs, self.infos, self._names, self._arrays
        rewards: Any = now.reward.data  # a memoryview takes a number faster than an array does
        shape, dtype, observe, has_masks = self._shape, self._dtype, self._writer.observe, self._has_masks
        array = np.ndarray
        for index in indices:
            try:
                result = envs[index].step(actions[index])
            except Exception as error:
                gym_results.explain(error, names[index])
                raise
            if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
                result = gym_results.unpack_step(old_gym.convert_step(result), names[index])
            observation, reward, terminated, truncated, info = result
            # Copied at once, since all the envs may write to one array.
            if type(observation) is array and observation.dtype is dtype and observation.shape == shape:
                arrays[index][...] = observation
            else:
                observe(index, observation, names[index])
                if shape is not None and type(observation) is array and not now.pixels.size and not self._writer.watch:
                    dtype = self._dtype = observation.dtype  # often float64, whatever the space says
            if not isinstance(reward, float):  # as NumPy's float64 is
                reward = gym_results.as_number(reward, "the reward", names[index])
            rewards[index], infos[index] = reward, info
            if terminated is not False or truncated is not False:
                if gym_results.as_flag(terminated, "terminated", names[index]):
                    now.terminal[index] = now.last[index] = True
                elif gym_results.as_flag(truncated, "truncated", names[index]):
                    now.last[index] = True
            if has_masks:
                self._read_mask(index, observation, info, last=now.last[index])
            if not info:
                continue
            if not has_masks and MASK_KEY in info and self._reads_masks:
                has_masks = True
                self._read_mask(index, observation, info, last=now.last[index])
            if "duration" in info and self._uses_durations is not False:
                now.duration[index] = self._duration(info["duration"], names[index])

    def _fetch_mask(self, index: int, observation: Any, info: dict[str, Any]) -> Any:
        mask = observation.get(MASK_KEY) if self.spaces.observations.has_mask else None
        if mask is None:
            mask = info.get(MASK_KEY)
        if mask is None and (method := self._mask_methods[index]):
            try:
                mask = method()
            except Exception as error:
                gym_results.explain(error, self._names[index])
                raise
        self._has_masks |= mask is not None
        return mask

    def _read_mask(self, index: int, observation: Any, info: dict[str, Any], *, last: bool) -> None:
        """Nothing follows a termination, so its mask is not looked at, nor asked for."""
        if last and not self.timestep.terminal[index]:
            self._writer.write_truncation_mask(index, lambda: self._fetch_mask(index, observation, info))
        else:
            self._writer.write_mask(
                index, None if last else self._fetch_mask(index, observation, info), self._names[index]
            )

    def state_dict(self) -> State:
        states = [gym_state.env_state(env) for env in self.envs]
        is_usable = None not in states and self._owns_envs is not False  # else an evaluation has reset them
        return {"seeds": self._seeds, "own": states if is_usable else None, "log": self._log.state_dict()}

    def load_state_dict(self, state: State) -> Resumed:
        saved = {name: array.copy() for name, array in self.timestep._asdict().items()}
        call_steps = gym_state.call_steps_in(state["log"], self.count)
        # Some envs build their world, or seed other generators, in the first reset.
        self.reset(state["seeds"], list(map(len, call_steps)))
        if state["own"] is not None and all(map(gym_state.has_state_dict, self.envs)):
            for index, (env, env_state) in enumerate(zip(self.envs, state["own"], strict=True)):
                self._repeat_calls(index)
                gym_state.load_env_state(env, env_state)
            resumed: Resumed = "exact"
        elif problem := self._replay(state["log"], saved, call_steps):
            warn(
                f"The running episodes cannot be continued, because {problem}. New episodes start, and all "
                "learning state is kept. An env with state_dict() and load_state_dict() resumes exactly."
            )
            return "fresh"
        else:
            resumed = "exact" if self._replay_is_exact else "replayed"
        self._log.load_state_dict(state["log"])
        for name, array in self.timestep._asdict().items():
            array[...] = saved[name]
        if not self._reads_masks:
            self.timestep.mask.fill(True)
        self._has_masks |= not self.timestep.mask.all()  # a saved mask must not outlive its step
        return resumed

    def _replay(self, log: State, saved: State, call_steps: list[list[int]]) -> str | None:
        """Plays each env's running episode again from its reset; returns what went wrong, if anything."""
        now = self.timestep
        for index, env in enumerate(self.envs):
            start = len(log["actions"]) - log["lengths"][index]
            if start < 0:
                return "one is longer than the log of actions that a checkpoint keeps"
            if not log["seeded"][index]:
                if not gym_state.load_random_state(env, log["random_states"][index]):
                    return "the env's np_random is not a NumPy Generator of the saved kind"
                self._start(index, None)
            score = 0.0
            actions = self.spaces.actions.decode_each(np.ascontiguousarray(log["actions"][start:, index]))
            for step, action in enumerate(actions):
                self._repeat_calls(index, sum(later > step for later in call_steps[index]))
                if now.last[index]:
                    return "one ended early when its actions were replayed"
                try:
                    self._advance([index], {index: action})
                except Exception as error:  # in another state, the same action may be illegal
                    return f"replaying their actions raised {error!r}"
                score += now.reward[index]
            self._repeat_calls(index)
            outcome = score, now.terminal[index], now.last[index]
            expected = log["scores"][index], saved["terminal"][index], saved["last"][index]
            is_equal = [np.array_equal(getattr(now, name)[index], saved[name][index]) for name in Inputs._fields]
            if outcome != expected or not all(is_equal):
                return "replaying their actions gave other results"
        return None
