"""The base of an Env that steps envs which were written for another library."""

import numbers
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium

from rollick.base.errors import InputError, brief
from rollick.data.spaces import Spaces
from rollick.envs.adapters import gym_results
from rollick.envs.adapters.precision import PrecisionWatch
from rollick.envs.config import EnvConfig, refuse_unless_legacy
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost

_last_reset_by: "weakref.WeakValueDictionary[int, Adapter]" = weakref.WeakValueDictionary()
"""By the id of an env or a wrapper."""


class Shim(gymnasium.Env[Any, Any]):
    """A layer of Rollick's around `env`. It changes only the interface, and holds none of the state."""

    env: Any


def is_env_like(value: Any) -> bool:
    return not isinstance(value, type) and all(callable(getattr(value, name, None)) for name in ("reset", "step"))


def envs_within(env: Any) -> Iterator[Any]:
    """An env and all that it wraps or holds in this process, outermost first."""
    waiting, seen = [env], set()
    while waiting:
        env = waiting.pop()
        if id(env) in seen or not is_env_like(env):
            continue
        seen.add(id(env))
        yield env
        waiting += [getattr(env, "__dict__", {}).get(name) for name in ("env", "venv")]
        if isinstance(env, gymnasium.vector.SyncVectorEnv):
            waiting += env.envs


def close_all(envs: Sequence[Any]) -> None:
    """Closes every env that can be closed, even if one raises."""
    with ExitStack() as closing:
        for env in envs:
            if callable(getattr(env, "close", None)):
                closing.callback(env.close)


@contextmanager
def closed_on_failure(envs: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        close_all(envs)
        raise


class Adapter(Env):
    """`envs` are the other library's objects: one for each of the `count` copies, or a single vector env."""

    replays_episodes = False
    """Whether a resume plays each copy's running episode again. The user's calls must then come at the same steps."""

    def __init__(
        self,
        envs: list[Any],
        spaces: Spaces | Sequence[Spaces],
        count: int,
        config: EnvConfig,
        agents: Sequence[str] = ("agent",),
    ) -> None:
        super().__init__(spaces, count, agents)
        self.envs = envs
        self.missed_calls: list[list[Callable[[Any], object]]] = [[] for _ in range(count)]
        """For each copy, the user's calls that the run's earlier envs got, and that it has yet to get."""
        self._config = config
        self._names = [f"{config.id}, env {index}" for index in range(count)]
        self._wrapped = [inner for env in envs for inner in envs_within(env)]
        """It also keeps alive the wrappers that are taken out later, so that no other object gets their ids."""
        self._owns_envs: bool | None = None  # None until its first reset
        self._uses_durations = _durations_in_metadata(envs[0]) if config.durations is None else config.durations
        self._unexplained_duration: str | None = None
        self._reads_masks = config.action_mask and self.spaces.choices > 0
        self._has_masks = self._reads_masks and self.spaces.observations.has_mask  # or once the env has given one
        checks_precision = not (config.round_observations or config.legacy)
        self._watches = [PrecisionWatch(each, count) if checks_precision else None for each in self.agent_spaces]

    def note_call(self, index: int) -> None:
        """Records that this copy has had a call at the present step of its episode."""
        raise NotImplementedError

    def _repeat_calls(self, index: int, but_last: int = 0) -> bool:
        """Makes the calls that this copy has missed. Returns whether there were any."""
        missed = self.missed_calls[index]
        due = missed[: max(len(missed) - but_last, 0)]
        for call in due:
            call(self.envs[index])
        del missed[: len(due)]
        return bool(due)

    def _duration(self, value: Any, name: str) -> float:
        """Reads info["duration"]. Some envs keep the elapsed time there, so it counts only if that is declared."""
        if self._uses_durations:
            what = 'info["duration"], which env.durations=false would ignore,'
            return value if type(value) is float else gym_results.as_number(value, what, name)
        if self._unexplained_duration is None and not (isinstance(value, numbers.Real) and value == 1):
            self._unexplained_duration = f'{name} reports info["duration"] = {brief(value)}'
        return 1.0

    def _claim_envs(self) -> None:
        """Called at each reset. A factory may have given the same objects to another Adapter, which loses them."""
        if self._owns_envs:
            return
        for key in map(id, self._wrapped):
            if (other := _last_reset_by.get(key)) is not None:
                other._owns_envs = False
            _last_reset_by[key] = self
        self._owns_envs = True

    def check_transitions(self) -> None:
        """Raises if its transitions must not be learned from. An evaluation's scores would still be right."""
        if self._owns_envs is False:
            refuse_unless_legacy(
                f"{self._config.id} returned the same env for training and for an evaluation, which has reset it in "
                "the middle of a training episode. Make a new env at each call, as in lambda: MyEnv().",
                legacy=self._config.legacy,
            )
            self._claim_envs()
        if self._unexplained_duration:
            raise InputError(
                f"{self._unexplained_duration}, and Rollick cannot tell what that means. If it is the length of that "
                "one step, so that what follows is to be discounted by gamma ** duration, set env.durations=true. If "
                'it is anything else, set env.durations=false. An env can say so itself, in metadata["durations"].'
            )
        for watch in self._watches:
            if watch and watch.problem:
                raise InputError(
                    f"{self._config.id}: {watch.problem}. Rollick computes in float32, in which changes that small "
                    "beside the value are lost. Subtract the offset in the env or in a wrapper; net.preprocessor comes "
                    "too late. If the value does not matter, set env.round_observations=true."
                )

    def close(self) -> None:
        envs, self.envs = self.envs, []
        self._wrapped = []
        close_all(envs)


def _durations_in_metadata(env: Any) -> bool | None:
    for inner in envs_within(env):
        metadata = getattr(inner, "metadata", None)
        if isinstance(metadata, Mapping) and "durations" in metadata:
            return bool(metadata["durations"])
    return None


def check_transitions(env: Env) -> None:
    """`Adapter.check_rows` for any Env. The others write their own timesteps."""
    if isinstance(core := innermost(env), Adapter):
        core.check_transitions()
