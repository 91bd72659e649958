"""What is saved so that a Gymnasium env can continue its episode: its `state_dict`, or the actions to replay."""

from typing import Any

import numpy as np
from gymnasium import wrappers

from rollick.base.arrays import Floats, State
from rollick.base.errors import InputError, brief
from rollick.envs.adapters.adapter import Shim

MAX_LOG_STEPS = 100_000
MAX_LOG_BYTES = 64 * 2**20
_TRIM_EVERY_STEPS = 512
_TRANSPARENT = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


def _generator(env: Any) -> np.random.Generator | None:
    generator = getattr(env.unwrapped, "np_random", None)
    return generator if isinstance(generator, np.random.Generator) else None


def _random_state(env: Any) -> State | None:
    generator = _generator(env)
    return None if generator is None else dict(generator.bit_generator.state)


def load_random_state(env: Any, state: State | None) -> bool:
    generator = _generator(env)
    if state is None or generator is None or state["bit_generator"] != type(generator.bit_generator).__name__:
        return False
    generator.bit_generator.state = state
    return True


def _unwrap(env: Any) -> tuple[Any, list[Any]]:
    """The env inside the wrappers that `gymnasium.make` and Rollick add, and the time limits among those."""
    limits = []
    while type(env) in _TRANSPARENT or isinstance(env, Shim):
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env)
        env = env.env
    return env, limits


def has_state_dict(env: Any) -> bool:
    """A `state_dict` inside another wrapper does not count, since it would miss that wrapper's state."""
    core, _ = _unwrap(env)
    return all(callable(getattr(type(core), name, None)) for name in ("state_dict", "load_state_dict"))


def env_state(env: Any) -> State | None:
    if not has_state_dict(env):
        return None
    core, limits = _unwrap(env)
    state = core.state_dict()
    if not isinstance(state, dict):
        raise InputError(f"The env's state_dict() returned {brief(state)}; it must return a dict.")
    return {"env": state, "random": _random_state(env), "elapsed": [limit._elapsed_steps for limit in limits]}


def load_env_state(env: Any, state: State) -> None:
    core, limits = _unwrap(env)
    core.load_state_dict(state["env"])
    load_random_state(env, state["random"])  # afterwards, since rebuilding its world may draw numbers
    for limit, elapsed in zip(limits, state["elapsed"], strict=False):
        limit._elapsed_steps = elapsed


class EpisodeLog:
    """For each env: its random state just before the running episode's reset, and the actions since."""

    def __init__(self, count: int, action_size: int) -> None:
        self.scores = np.zeros(count)
        self._shape = (count, action_size)
        self._most_steps = max(1, min(MAX_LOG_STEPS, MAX_LOG_BYTES // (4 * count * action_size)))
        self._actions: list[Floats] = []
        self._steps = 0
        self._began = [0] * count
        self._seeded = [True] * count
        self._random_states: list[State | None] = [None] * count
        self._call_steps: list[list[int]] = [[] for _ in range(count)]

    def begin(self, index: int, env: Any, *, seeded: bool) -> None:
        self._began[index] = self._steps
        self._seeded[index] = seeded
        self.scores[index] = 0.0
        self._call_steps[index] = []
        self._random_states[index] = None if seeded else _random_state(env)

    def add(self, action: Floats) -> None:
        self._actions.append(action.copy())
        self._steps += 1
        if self._steps % _TRIM_EVERY_STEPS == 0:
            self._trim()

    def note_call(self, index: int) -> None:
        self._call_steps[index].append(self._steps - self._began[index])

    def _trim(self) -> None:
        needed = min(self._steps - min(self._began), self._most_steps)
        del self._actions[: max(len(self._actions) - needed, 0)]

    def state_dict(self) -> State:
        self._trim()
        return {
            "actions": np.array(self._actions, np.float32).reshape(-1, *self._shape),
            "lengths": [self._steps - began for began in self._began],
            "seeded": self._seeded,
            "random_states": self._random_states,
            "scores": self.scores,
            "call_steps": self._call_steps,
        }

    def load_state_dict(self, state: State) -> None:
        self._actions = list(state["actions"])
        self._steps = 0
        self._began = [-length for length in state["lengths"]]
        self._seeded, self._random_states = state["seeded"], state["random_states"]
        self.scores[:] = state["scores"]
        self._call_steps = call_steps_in(state, len(self.scores))


def call_steps_in(state: State, count: int) -> list[list[int]]:
    """For each env, the steps of its running episode at which the user's calls came. Format 1 has none."""
    return state.get("call_steps") or [[] for _ in range(count)]
