"""The time-out probe of `tensor_envs.py` in the interfaces of gymnax and Brax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Params(NamedTuple):
    max_steps_in_episode: int = 1


class State(NamedTuple):
    is_ending: Any
    time: Any


class Box(NamedTuple):
    low: float = -1.0
    high: float = 1.0
    shape: tuple = (1,)


def _observed(is_ending):
    return jax.nn.one_hot(is_ending.astype(int), 2)


class Gymnax:
    default_params = Params()

    def action_space(self, params):
        return Box()

    def reset(self, key, params):
        state = State(jax.random.bernoulli(key), jnp.zeros((), int))
        return _observed(state.is_ending), state

    def step(self, key, state, action, params):
        reward = jnp.where(state.is_ending, -4.0, 1.0) + 0 * action[0]
        return *self.reset(key, params), reward, state.is_ending, ~state.is_ending, {"final_observation": jnp.eye(2)[1]}


class OldGymnax(Gymnax):
    """Its episodes that time out take two steps, since one `done` cannot tell an end at the limit from a time-out."""

    default_params = Params(2)

    def step(self, key, state, action, params):
        _, fresh, reward, *_ = super().step(key, state, action, params)
        done = state.is_ending | (state.time == 1)
        state = jax.tree.map(lambda new, old: jnp.where(done, new, old), fresh, state._replace(time=state.time + 1))
        return _observed(state.is_ending), state, reward, done, {}


class BraxState(NamedTuple):
    obs: Any
    reward: Any
    done: Any
    metrics: Any
    info: Any


class Brax:
    observation_size, action_size = 2, 1

    def reset(self, key):
        observation = _observed(jax.random.bernoulli(key))
        groups = {"state": observation, "privileged_state": observation}
        return BraxState(groups, 0.0, 0.0, {"height": 2.0}, {"truncation": 0.0, "key": jax.random.split(key)[0]})

    def step(self, state, action):
        is_ending = state.obs["state"][1]
        fresh = self.reset(state.info["key"])
        return fresh._replace(reward=1 - 5 * is_ending, done=1.0, info=fresh.info | {"truncation": 1 - is_ending})


class VmapWrapper:
    observation_size, action_size = 2, 1

    def __init__(self, env, batch_size=None):
        self.env, self.batch_size = env, batch_size

    def reset(self, key):
        return jax.vmap(self.env.reset)(jax.random.split(key, self.batch_size) if self.batch_size else key)

    def step(self, state, action):
        return jax.vmap(self.env.step)(state, action)


class BareBrax(Brax):
    def reset(self, key):
        return super().reset(key)._replace(info={})
