"""The registry of users' own `nn.Module`s. It needs no torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rollick.base.errors import InputError
from rollick.base.registry import Registry
from rollick.networks.config import BUILT_IN_ENCODERS

NETWORKS: Registry[Callable[..., Any]] = Registry("encoder or network", "rollick.networks")
NEW_RUN = ContextVar("NEW_RUN", default=False)
"""Whether the networks that are being built are a new run's. Only those are checked, so that stored ones open."""


@contextmanager
def building_networks(*, of_new_run: bool) -> Iterator[None]:
    token = NEW_RUN.set(of_new_run)
    try:
        yield
    finally:
        NEW_RUN.reset(token)


def register_network(name: str, factory: Callable[..., Any]) -> None:
    """Lets `net.encoder` or `net.module` be `name`. docs/reference/networks.md says how each calls `factory`."""
    if name in BUILT_IN_ENCODERS:
        raise InputError(f"{name} is a built-in encoder. Register yours under another name.")
    NETWORKS.add(name, factory)
