"""Adapts env factories written for RLlib, which take all their settings as one dict."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

_NAMES = frozenset({"env_config", "config", "env_cfg", "cfg", "env_context", "env_ctx", "ctx", "_"})
_worker = {"worker_index": 0, "num_workers": 0}


def identify_worker(index: int, count: int) -> None:
    """Tells the envs that this process will build that it is worker `index`, from 1, of `count`."""
    _worker.update(worker_index=index, num_workers=count)


def worker_index() -> int:
    """From 1, and 0 outside a worker."""
    return _worker["worker_index"]


class EnvContext(dict[str, Any]):
    """`env.kwargs`, with the attributes of RLlib's class of this name."""

    def __init__(self, settings: Mapping[str, Any], vector_index: int) -> None:
        super().__init__(settings)
        self.worker_index, self.num_workers = _worker["worker_index"], _worker["num_workers"]
        self.vector_index = vector_index
        self.remote = False


def takes_context(factory: Callable[..., Any], kwargs: Mapping[str, Any], *, legacy: bool) -> bool:
    """Whether the factory's first parameter is to get an `EnvContext`.

    If `kwargs` suit it as keywords, they are taken as keywords. Without any, an optional one keeps its default.
    """
    try:
        parameters = list(inspect.signature(factory).parameters.values())
    except (TypeError, ValueError):
        return False
    if not parameters or parameters[0].name not in _NAMES or parameters[0].name in kwargs:
        return False
    first, *others = parameters
    if first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    # A parameter called config may also be a dataclass or a file's name.
    if first.annotation is not first.empty and not re.search("dict|mapping|context|any", str(first.annotation), re.I):
        return False
    if not (first.default is first.empty or first.default is None or isinstance(first.default, Mapping)):
        return False
    if any(each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) for each in others):
        return False
    if first.default is first.empty or (legacy and not kwargs):
        return True
    return not kwargs.keys() <= {each.name for each in others}
