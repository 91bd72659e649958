"""A user's call of the envs' methods or attributes, and how it reaches each kind of Env."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rollick.base.errors import InputError, brief, did_you_mean, warn
from rollick.envs import attributes
from rollick.envs.adapters.adapter import Adapter
from rollick.envs.compiled.env import KernelEnv
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost

_ABSENT = object()


class Outcome(NamedTuple):
    result: Any
    changes: attributes.Attributes
    """What a remembered method has made of the env's plain attributes."""


class EnvCall(NamedTuple):
    kind: Literal["env_method", "set_attr", "get_attr"]
    name: str
    arguments: Any
    """Calling it gives new copies of the positional and the keyword arguments, so that no two envs share them."""
    indices: tuple[int, ...] | None
    """Among all of a learner's envs. None is all of them."""
    is_remembered: bool
    changes: tuple[tuple[frozenset[int], Any], ...] = ()
    """Once it has been made: some envs' indices, and their `Outcome.changes` as the keywords of more `arguments`."""

    def reaches(self, index: int) -> bool:
        return self.indices is None or index in self.indices

    def make(self, env: Any, index: int) -> Outcome:
        if self.kind != "env_method" or not self.is_remembered:
            return Outcome(self._result_in(env), {})
        before = attributes.snapshot(env)
        result = self._call_and_restore(env, index)
        return Outcome(result, attributes.changed_since(before, env))

    def _call_and_restore(self, env: Any, index: int) -> Any:
        """A method may go by what the env has seen, which a new env has not. So a repeat gets the first's changes."""
        try:
            return self._result_in(env)
        finally:
            for indices, changes in self.changes:
                if index in indices:
                    attributes.restore(env, changes()[1])

    def _result_in(self, env: Any) -> Any:
        """On the outermost layer of the env that has the name. An attribute set on a wrapper would change nothing."""
        layers = attributes.layers_of(env)
        owners = [layer for layer in layers if inspect.getattr_static(layer, self.name, _ABSENT) is not _ABSENT]
        if not owners and not hasattr(layers[-1], self.name):
            names = {name for layer in layers for name in dir(layer) if not name.startswith("__")}
            raise InputError(f"{self.kind}: the env has no {brief(self.name)}.{did_you_mean(self.name, names)}")
        owner = owners[0] if owners else layers[-1]
        args, kwargs = self.arguments()
        if self.kind == "set_attr":
            return setattr(owner, self.name, args[0])
        value = getattr(owner, self.name)
        if self.kind == "env_method" and not callable(value):
            raise InputError(f"env_method: the env's {self.name} is no method. Use get_attr or set_attr.")
        return value(*args, **kwargs) if self.kind == "env_method" else value

    def repeat(self, index: int, env: Any) -> None:
        with self.being_repeated():
            self._call_and_restore(env, index)

    @contextmanager
    def being_repeated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problem = f"The run had called {self.kind}({self.name!r}), which fails in the new envs: {error!r}."
            if isinstance(error, InputError) or self.kind == "set_attr":
                raise InputError(f"{problem} If the env has changed, start a new run with init_from=RUN.") from error
            warn(f"{problem} Only the plain attributes that it had set are restored. If it only reads, ignore this.")


def call_envs(env: Env, call: EnvCall, first: int) -> dict[int, Outcome]:
    """By index. `first` is that of this Env's first copy."""
    core = innermost(env)
    wanted = [index for index in range(core.count) if call.reaches(first + index)]
    if isinstance(core, Adapter) and core.replays_episodes:
        outcomes = {first + index: call.make(core.envs[index], first + index) for index in wanted}
        for index in wanted if call.is_remembered else ():
            core.note_call(index)
        return outcomes
    batch = _batch_in(core, call)
    vector = getattr(batch, "unwrapped", None)
    if isinstance(vector, SyncVectorEnv):
        return {first + index: call.make(vector.envs[index], first + index) for index in wanted}
    if call.indices is not None and call.kind != "get_attr":
        raise InputError(f"{call.kind}: these envs step as one batch, so indices cannot pick some of them.")
    if isinstance(vector, AsyncVectorEnv):
        by_copy = [Outcome(result, {}) for result in _call_processes(vector, call)]
    else:
        by_copy = [call.make(batch, first)] * core.count
    return {first + index: by_copy[index] for index in wanted}


def _batch_in(core: Env, call: EnvCall) -> Any:
    """The one object that stands for all copies."""
    if core.backend == "tensor":
        raise InputError(f"{call.kind} does not reach a tensor env. Keep a reference to it in your factory.")
    if isinstance(core, KernelEnv) and type(core).__module__.startswith("rollick.envs."):
        raise InputError(f"{call.kind} cannot reach this env, since it runs compiled. Set env.backend=gymnasium.")
    if isinstance(core, KernelEnv) and call.kind == "set_attr":
        raise InputError("set_attr would not reach a compiled env's kernels. Write to self.states in an env_method.")
    return core.envs[0] if isinstance(core, Adapter) else core


def _call_processes(vector: AsyncVectorEnv, call: EnvCall) -> Sequence[Any]:
    if not all(vector.call("has_wrapper_attr", call.name)):  # an error there would end its processes
        raise InputError(f"{call.kind}: the env has no {brief(call.name)}.")
    args, kwargs = call.arguments()
    if call.kind != "set_attr":
        return vector.call(call.name, *args, **kwargs)
    vector.set_attr(call.name, [args[0]] * vector.num_envs)
    return [None] * vector.num_envs


def repeat_calls(env: Env, calls: Sequence[EnvCall], first: int) -> None:
    """For envs that were built after these calls. A reset or `load_state_dict` must follow.

    Each call first came after a reset, and may rely on one.
    """
    core = innermost(env)
    if isinstance(core, Adapter) and core.replays_episodes:
        for place, index in enumerate(range(first, first + core.count)):
            core.missed_calls[place] = [partial(call.repeat, index) for call in calls if call.reaches(index)]
    elif calls:
        env.reset(range(first, first + env.count))
        for call in calls:
            with call.being_repeated():
                call_envs(env, call, first)
