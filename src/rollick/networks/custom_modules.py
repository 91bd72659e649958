"""Finds a user's own `nn.Module` by the name that a config gives."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rollick.base import imports
from rollick.base.errors import InputError, brief, did_you_mean
from rollick.base.registry import Registry
from rollick.base.secret_values import arguments_from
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


def build_module(name: str, key: str, arguments: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    from rollick.networks.torch.setup import torch

    factory = imports.import_object(name, key) if imports.names_code(name) else NETWORKS.find(name)
    if factory is None:
        known = [*NETWORKS.names(), *(() if key == "net.module" else BUILT_IN_ENCODERS)]
        hint = did_you_mean(name, known) or " For your own, write path/file.py:Class, or call register_network first."
        raise InputError(f"{key}: there is no network {brief(name)}.{hint}")
    imports.check_arguments(factory, name, f"{key} and its kwargs", *arguments, kwargs=kwargs)
    module = factory(*arguments, **arguments_from(dict(kwargs), key))
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{key}: {name} gave {brief(module)}, which is not a torch.nn.Module.")
    return module.float()
