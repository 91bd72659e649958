"""Simulators in JAX: gymnax's, and those of Brax and MuJoCo Playground. DLPack shares their arrays with torch."""

from abc import abstractmethod
from typing import Any

import jax
import numpy as np
from gymnasium import spaces as gym
from torch.utils.dlpack import from_dlpack

from rollick.base.arrays import State
from rollick.base.errors import InputError, brief
from rollick.envs.adapters.adapter import envs_within
from rollick.envs.adapters.old_gym import convert_space
from rollick.envs.tensor.simulator import Outcome, Simulator, Tensor

Key = Any


class _JaxSimulator(Simulator):
    """Its envs are pure functions, so their whole state is at hand, and a second batch does the first no harm."""

    can_be_built_again = True

    def __init__(self, count: int) -> None:
        self.count = count
        self._state: Any = None
        self._jitted_reset = jax.jit(self._reset_all)
        # On a GPU, waiting for the action is what keeps JAX from reusing memory that torch has yet to copy from.
        self._jitted_step = jax.jit(self._step_all, keep_unused=True)

    @abstractmethod
    def _reset_all(self, key: Key) -> tuple[Any, Any]:
        """The state and the observations."""

    @abstractmethod
    def _step_all(self, state: Any, action: Any) -> tuple[Any, Outcome]: ...

    def reset(self, seed: int) -> Any:
        self._state, observation = self._jitted_reset(jax.random.PRNGKey(seed))
        return jax.tree.map(from_dlpack, observation)

    def step(self, action: Tensor) -> Outcome:
        action = action if action.is_floating_point() else action.int()
        self._state, outcome = self._jitted_step(self._state, jax.dlpack.from_dlpack(action.contiguous()))
        return jax.tree.map(from_dlpack, outcome)  # type: ignore[no-any-return]

    def state_dict(self) -> State:
        return {"leaves": [np.asarray(leaf) for leaf in jax.tree.leaves(self._state)]}

    def load_state_dict(self, state: State) -> bool:
        leaves, structure = jax.tree.flatten(self._state)
        saved = state.get("leaves", [])
        if [leaf.shape for leaf in saved] != [leaf.shape for leaf in leaves]:
            return False
        self._state = jax.tree.unflatten(structure, map(jax.numpy.asarray, saved))
        return True


class GymnaxStyle(_JaxSimulator):
    """One env, or the pair of an env and its parameters that `gymnax.make` returns."""

    def __init__(self, made: Any, count: int) -> None:
        super().__init__(count)
        self._env, self._params = made if isinstance(made, tuple) else (made, made.default_params)
        self.action_space = _gymnax_space(self._env.action_space(self._params))

    def _reset_all(self, key: Key) -> tuple[Any, Any]:
        keys = jax.random.split(key, self.count + 1)
        observation, states = jax.vmap(self._env.reset, (0, None))(keys[1:], self._params)
        return (keys[0], states), observation

    def _step_all(self, state: Any, action: Any) -> tuple[Any, Outcome]:
        key, before = state
        keys = jax.random.split(key, self.count + 1)
        result = jax.vmap(self._env.step, (0, 0, 0, None))(keys[1:], before, action, self._params)
        observation, after, reward, *flags, info = result
        if len(flags) == 1:  # before version 1, a time-out is a `done` like any other
            is_at_limit = before.time + 1 >= self._params.max_steps_in_episode
            flags = [flags[0] & ~is_at_limit, flags[0] & is_at_limit]
        return (keys[0], after), Outcome(observation, reward, flags[0], flags[1], info.get("final_observation"))


def _gymnax_space(space: Any) -> Any:
    if not hasattr(space, "low"):
        return convert_space(space)
    low, high = (np.broadcast_to(bound, space.shape).astype(np.float32) for bound in (space.low, space.high))
    return gym.Box(low, high)


class BraxStyle(_JaxSimulator):
    """An env in the wrappers that end and restart its episodes. They keep no final observation."""

    def __init__(self, env: Any, count: int, name: str) -> None:
        self._env = env
        self._reset, self._step = env.reset, env.step
        batchers = [inner for inner in envs_within(env) if "Vmap" in type(inner).__name__]
        own_count = getattr(batchers[0], "batch_size", None) if batchers else None
        if not batchers:
            self._reset, self._step = jax.vmap(env.reset), jax.vmap(env.step)
        self._takes_one_key = bool(own_count)
        super().__init__(own_count or count)
        self.action_space = gym.Box(-1, 1, (int(env.action_size),))
        self._name = name

    def _reset_all(self, key: Key) -> tuple[Any, Any]:
        state = self._reset(key if self._takes_one_key else jax.random.split(key, self.count))
        if "truncation" not in state.info:
            raise InputError(
                f"{self._name} returned {brief(self._env)}, which does not end and restart its own episodes. Make it "
                "with brax.envs.create, or wrap it with brax.envs.training.wrap or Playground's wrap_for_brax_training."
            )
        return state, state.obs

    def _step_all(self, state: Any, action: Any) -> tuple[Any, Outcome]:
        state = self._step(state, action)
        done = state.done > 0
        truncated = done & (state.info["truncation"] > 0)
        log = jax.tree.map(lambda values: values.mean(), dict(state.metrics))
        return state, Outcome(state.obs, state.reward, done ^ truncated, truncated, None, log)
