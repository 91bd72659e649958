"""The base of an Env that wraps another one, as `gymnasium.Wrapper` does."""

from typing import Any

from rollick.base.arrays import State
from rollick.base.errors import InputError
from rollick.data.spaces import Spaces
from rollick.envs.env import Env, Resumed


class EnvWrapper(Env):
    """Shares the inner env's timestep, apart from the arrays named in `replaced`, which it writes itself."""

    def __init__(self, inner: Env, spaces: Spaces, replaced: tuple[str, ...] = ()) -> None:
        self.inner = inner
        infos = inner.infos
        super().__init__(spaces, inner.count, inner.agents)
        self.backend, self.paused, self.extras, self.infos = inner.backend, inner.paused, inner.extras, infos
        self.timestep = inner.timestep._replace(**{name: getattr(self.timestep, name) for name in replaced})
        self._inner_timestep = inner.timestep
        self._hidden = {name: getattr(inner.timestep, name) for name in replaced}  # the collector cannot save these

    @property
    def infos(self) -> list[dict[str, Any]]:
        return self.inner.infos

    @infos.setter
    def infos(self, infos: list[dict[str, Any]]) -> None:
        self.inner.infos = infos

    def _check_inner(self) -> None:
        if self.inner.timestep is not self._inner_timestep:
            raise InputError(f"{type(self.inner).__name__} replaced self.timestep. Write into its arrays instead.")

    def state_dict(self) -> State:
        return {"inner": self.inner.state_dict(), **self._hidden}

    def load_state_dict(self, state: State) -> Resumed:
        for name, array in self._hidden.items():
            array[...] = state[name]
        return self.inner.load_state_dict(state["inner"])

    def close(self) -> None:
        self.inner.close()


def innermost(env: Env) -> Env:
    """The env beneath all wrappers."""
    return innermost(env.inner) if isinstance(env, EnvWrapper) else env
