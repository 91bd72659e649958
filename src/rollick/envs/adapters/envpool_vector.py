"""EnvPool's envs, as a Gymnasium vector env that obeys its seed."""

import functools
import warnings
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rollick.base.errors import InputError, brief, did_you_mean, require_extra
from rollick.base.machine import usable_cores
from rollick.envs.config import EnvConfig

_SET_ELSEWHERE = {
    **dict.fromkeys(("num_envs", "batch_size"), "env.count"),
    **dict.fromkeys(("seed", "env_seed"), "seed"),
    "num_threads": "env.threads",
}


def thread_count(config: EnvConfig) -> int:
    """The libraries would count the machine's cores, whatever this process may use."""
    return min(config.threads or usable_cores(), config.count)


def make_envpool(config: EnvConfig) -> "EnvPoolVector":
    if key := min(config.kwargs.keys() & _SET_ELSEWHERE.keys(), default=None):
        raise InputError(f"env.kwargs.{key} is set by Rollick. Use {_SET_ELSEWHERE[key]}.")
    limit = {"max_episode_steps": min(config.max_episode_steps, 2**31 - 1)} if config.max_episode_steps else {}
    return EnvPoolVector(config.id, config.count, config.kwargs | limit | {"num_threads": thread_count(config)})


class EnvPoolVector(VectorEnv[Any, Any, Any]):
    """A pool takes its seeds when it is built, so every reset with a seed builds a new one."""

    def __init__(self, name: str, count: int, options: dict[str, Any]) -> None:
        self._pool: Any = None
        require_extra("envpool", "envpool", "env.backend=envpool")
        import envpool

        names = envpool.list_all_envs()
        if name not in names:
            hint = " For an Atari game, set env.atari=true." if name.startswith("ALE/") else did_you_mean(name, names)
            raise InputError(f"env.id: EnvPool has no env {brief(name)}.{hint}")
        self._name = name
        self._make_pool = functools.partial(envpool.make_gymnasium, name, **options, num_envs=count)
        self._limit = options.get("max_episode_steps")
        try:
            spec = envpool.make_spec(name, **options, num_envs=count)
        except ImportError as error:
            raise InputError(f"{name} cannot be loaded: {error}") from None
        except (TypeError, ValueError, RuntimeError, AssertionError) as error:
            known = envpool.make_spec(name).config._fields
            unknown = min(options.keys() - set(known), default=None)
            if unknown and unknown in str(error):
                raise InputError(f"env.kwargs: {name} has no option {unknown}.{did_you_mean(unknown, known)}") from None
            raise InputError(f"env.kwargs does not fit {name}: {brief(str(error), 160)}") from None
        if spec.config.max_num_players != 1:
            raise InputError(f"{name} has several players, which env.backend=envpool does not support.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")  # of bounds that the user did not write
            self.single_observation_space = spec.gymnasium_observation_space
            self.single_action_space = spec.gymnasium_action_space
        self.num_envs = count
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            if seed is not None or self._pool is None:
                self.close_extras()
                seeds = [((seed or 0) + index) % 2**31 for index in range(self.num_envs)]
                self._pool = self._make_pool(seed=seeds)
            return self._pool.reset(options=options)  # type: ignore[no-any-return]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        result: tuple[Any, Any, Any, Any, dict[str, Any]] = self._pool.step(actions)
        if self._limit and result[4]["elapsed_step"].max() > self._limit:
            raise InputError(f"EnvPool's {self._name} ignores env.max_episode_steps. Use env.backend=gymnasium.")
        return result

    def close_extras(self, **_: Any) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.close()
