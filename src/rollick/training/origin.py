"""Where a policy came from, so that it can be evaluated without naming its env or the other policies again."""

from collections.abc import Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from rollick.algos.policy_mapping import DEFAULT, Played
from rollick.envs.make import Factory, is_unnamed
from rollick.runs.checkpoint import Checkpoint
from rollick.runs.storage.remote_path import Place

FACTORIES: dict[str, Factory] = {}
"""The env factories that this process has trained with, by the run's id. No config can name a notebook's."""


def _global_names(code: CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(_global_names, inner))


def as_it_is_now(factory: Factory) -> Factory:
    """A function reads its free variables when it is called, and by then a loop or a notebook may have set others."""
    if not isinstance(factory, FunctionType):
        return factory
    names = _global_names(factory.__code__) | {"__name__", "__package__"}
    variables = {name: value for name, value in factory.__globals__.items() if name in names}
    cells = tuple(cell if cell == CellType() else CellType(cell.cell_contents) for cell in factory.__closure__ or ())
    copied = FunctionType(factory.__code__, variables, None, factory.__defaults__, cells)
    copied.__kwdefaults__ = factory.__kwdefaults__
    return copied


class Origin(NamedTuple):
    env: dict[str, Any]
    """The stored `env` section. Nothing has been imported for it."""
    run_id: str
    path: Place
    trusted: bool
    factory: Factory | None = None
    name: str = DEFAULT
    agents_by_policy: Mapping[str, Sequence[str]] = {}
    """The agents of each of the run's policies."""
    patterns: Mapping[str, Sequence[str]] = {}
    checkpoint: Checkpoint | None = None
    """The checkpoint with the run's other policies, if it has any and they are not `live` in a Trainer."""
    live: Mapping[str, Played] = {}
    eval_env: Mapping[str, Any] = {}
    """The stored `eval.env`."""
    steps: int | None = None
    """Of the checkpoint."""

    def env_factory(self) -> Factory | None:
        """A loaded policy does not hold this process's factory, which would keep it from being pickled."""
        remembered = FACTORIES.get(self.run_id) if is_unnamed(str(self.env.get("id"))) else None
        return remembered or self.factory


def patterns_in(config: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Each policy's patterns of agent names, for agents that the run did not have. A `policy_mapping` gives none."""
    if config.get("policy_mapping"):
        return {}
    return {name: policy.get("agents") or [name] for name, policy in (config.get("policies") or {}).items()}
