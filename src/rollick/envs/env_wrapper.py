"""The base of an Env that changes what another one shows."""

from typing import Any

from rollick.base.arrays import Array
from rollick.base.errors import InputError
from rollick.data.spaces import Spaces
from rollick.envs.env import Env


class EnvWrapper(Env):
    """Shares the inner env's timestep, apart from the arrays named in `own`."""

    def __init__(self, inner: Env, spaces: Spaces, own: tuple[str, ...]) -> None:
        self.inner, self.backend, self._beneath = inner, inner.backend, inner.timestep
        infos = inner.infos
        super().__init__(spaces, inner.count, inner.agents)
        arrays: dict[str, Array] = {name: getattr(self.timestep, name) for name in own}
        self.timestep, self.paused, self.extras = inner.timestep._replace(**arrays), inner.paused, inner.extras
        self.infos = infos

    @property
    def infos(self) -> list[dict[str, Any]]:
        return self.inner.infos

    @infos.setter
    def infos(self, infos: list[dict[str, Any]]) -> None:
        self.inner.infos = infos

    def _check_inner(self) -> None:
        if self.inner.timestep is not self._beneath:
            raise InputError(f"{type(self.inner).__name__} replaced self.timestep. Write into its arrays instead.")

    def close(self) -> None:
        self.inner.close()


def innermost(env: Env) -> Env:
    """The env beneath all layers."""
    return innermost(env.inner) if isinstance(env, EnvWrapper) else env
