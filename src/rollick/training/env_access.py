"""The methods by which a callback, or the user's own loop, reaches the envs wherever they run."""

import numbers
from collections.abc import Iterable
from typing import Any, Literal

from rollick.base.errors import InputError, brief
from rollick.envs.calls import EnvCall
from rollick.placement.ipc.call_log import Arguments, results_in
from rollick.training.saving import SavableRun

Indices = int | Iterable[int] | None
_THE_COLLECTORS = ("reset", "step", "close")


class RunWithEnvAccess(SavableRun):
    def env_method(
        self, name: str, /, *args: Any, indices: Indices = None, remember: bool = True, **kwargs: Any
    ) -> list[Any]:
        """Calls a method of each training env, or of those in `indices`, and returns the results.

        The call is repeated in the envs of a replaced worker and of a resume, unless `remember` is false.
        """
        if name in _THE_COLLECTORS:
            raise InputError(f"env_method: {name} would break the episodes that are being learned from.")
        return self._call_envs("env_method", name, Arguments.of("env_method", args, kwargs), indices, remember)

    def set_attr(self, name: str, value: Any, indices: Indices = None) -> list[None]:
        """Sets an attribute that the training envs have. The envs of a replaced worker and of a resume get it too."""
        return self._call_envs("set_attr", name, Arguments.of("set_attr", (value,), {}), indices, True)

    def get_attr(self, name: str, indices: Indices = None) -> list[Any]:
        """A copy of each training env's attribute."""
        return self._call_envs("get_attr", name, Arguments.of("get_attr", (), {}), indices, False)

    def _call_envs(
        self,
        kind: Literal["env_method", "set_attr", "get_attr"],
        name: str,
        arguments: Arguments,
        indices: Indices,
        remember: bool,
    ) -> list[Any]:
        self._recovery.check_open()
        if not isinstance(name, str):
            raise InputError(f"{kind} takes a name first, not {brief(name)}.")
        call = EnvCall(kind, name, arguments, self._checked(kind, indices), bool(remember))
        count = self.parts.env.count
        with self._interrupts.deferred():
            with self._recovery.around_envs():  # asynchronous workers may have failed meanwhile
                self.parts.placement.pause()
            by_learner = [self.parts.call_envs(call), *(self._followers.call_envs(call) if self._followers else ())]
            if remember:  # so that the last checkpoint does not count as current
                self.metrics = dict(self.metrics)
        return [result for replies in by_learner for result in results_in(replies, call, count)]

    def _checked(self, kind: str, indices: Indices) -> tuple[int, ...] | None:
        if indices is None:
            return None
        if self._followers:
            raise InputError(f"{kind}: with learners.count above 1, a call goes to all envs. Leave indices out.")
        count = self.parts.env.count
        listed = list(indices) if isinstance(indices, Iterable) else [indices]
        if not all(isinstance(index, numbers.Integral) and 0 <= int(index) < count for index in listed):
            raise InputError(f"{kind}: indices is {brief(indices)}, but should hold numbers from 0 to {count - 1}.")
        return tuple(map(int, listed))
