"""The base of an Env that steps envs which were written for another library."""

import numbers
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gymnasium.vector import SyncVectorEnv

from rollick.base.errors import InputError, brief
from rollick.data.spaces import Spaces
from rollick.envs.adapters import gym_results, older
from rollick.envs.adapters.precision import PrecisionWatch
from rollick.envs.config import refuse_unless_legacy
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost

_INNER_ENV_NAMES = ("env", "venv")
_last_reset_by: "weakref.WeakValueDictionary[int, Adapter]" = weakref.WeakValueDictionary()
"""By the id of an env or a wrapper."""


def envs_within(env: Any) -> Iterator[Any]:
    """An env and all that it wraps or holds in this process, outermost first."""
    waiting, seen = [env], set()
    while waiting:
        env = waiting.pop()
        if id(env) in seen or not older.is_env_like(env):
            continue
        seen.add(id(env))
        yield env
        waiting += [getattr(env, "__dict__", {}).get(name) for name in _INNER_ENV_NAMES]
        if isinstance(env, SyncVectorEnv):
            waiting += env.envs


class Durations:
    """Reads info["duration"]. Some envs keep the elapsed time under that key, so it counts only if that is stated."""

    def __init__(self, *, is_stated: bool) -> None:
        self._is_stated = is_stated
        self.unexplained: str | None = None
        """The first report that would have changed the discount."""

    def read(self, value: Any, name: str) -> float:
        if self._is_stated:
            what = 'info["duration"], which env.durations=false would ignore,'
            return value if type(value) is float else gym_results.as_number(value, what, name)
        if self.unexplained is None and not (isinstance(value, numbers.Real) and value == 1):
            self.unexplained = f'{name} reports info["duration"] = {brief(value)}'
        return 1.0


class Adapter(Env):
    """`durations`, `round_observations` and `legacy` are the keys of the `env` section."""

    def __init__(
        self,
        envs: Sequence[Any],
        spaces: Spaces | Sequence[Spaces],
        count: int,
        agents: Sequence[str] = ("agent",),
        *,
        name: str,
        durations: bool | None,
        round_observations: bool,
        legacy: bool,
    ) -> None:
        super().__init__(spaces, count, agents)
        self._name = name
        self._legacy = legacy
        self._held = [inner for env in envs for inner in envs_within(env)]
        """Also the wrappers that are taken out later, so that no other object gets their ids."""
        self._holds_its_envs: bool | None = None  # None until its first reset
        if durations is None:
            durations = _stated_by(envs[0])
        self._durations = None if durations is False else Durations(is_stated=bool(durations))
        self._watches = [PrecisionWatch(own, count) for own in self.agent_spaces]
        if round_observations or legacy:
            self._watches = []

    def _watch_of(self, agent: int) -> PrecisionWatch | None:
        return self._watches[agent] if self._watches else None

    def _take_envs(self) -> None:
        """Called at each reset. A factory may have given the same objects to another Adapter, which loses them."""
        if self._holds_its_envs:
            return
        for key in map(id, self._held):
            if (other := _last_reset_by.get(key)) is not None:
                other._holds_its_envs = False
            _last_reset_by[key] = self
        self._holds_its_envs = True

    def check_rows(self) -> None:
        """Raises if what it shows must not be learned from. Scores alone would be right all the same."""
        if self._holds_its_envs is False:
            refuse_unless_legacy(
                f"{self._name} returned the same env for training and for an evaluation, which has reset it in the "
                "middle of a training episode. Make a new env at each call, as in lambda: MyEnv().",
                legacy=self._legacy,
            )
            self._take_envs()
        if self._durations and self._durations.unexplained:
            raise InputError(
                f"{self._durations.unexplained}, and Rollick cannot tell what that means. If it is the length of that "
                "one step, so that what follows is to be discounted by gamma ** duration, set env.durations=true. If "
                'it is anything else, set env.durations=false. An env can say so itself, in metadata["durations"].'
            )
        for watch in self._watches:
            if watch.loss:
                raise InputError(
                    f"{self._name}: {watch.loss}. Rollick computes in float32, in which changes that small beside the "
                    "value are lost. Subtract the offset in the env or in a wrapper; net.preprocessor comes too late. "
                    "If the value does not matter, set env.round_observations=true."
                )

    def close(self) -> None:
        self._held = []


def _stated_by(env: Any) -> bool | None:
    for inner in envs_within(env):
        metadata = getattr(inner, "metadata", None)
        if isinstance(metadata, Mapping) and "durations" in metadata:
            return bool(metadata["durations"])
    return None


def check_rows(env: Env) -> None:
    """`Adapter.check_rows` for any Env. The others write their own timesteps."""
    if isinstance(core := innermost(env), Adapter):
        core.check_rows()
