"""The names, types and shapes of an exported file's inputs and outputs. docs/guides/export.md promises them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.base.errors import InputError
from rollick.data import nesting
from rollick.data.nesting import Path
from rollick.data.observations import MASK_KEY, Part
from rollick.networks.layers import RNN
from rollick.policies.standard import StandardPolicy

BATCH = "batch"


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """Of one row."""
    path: Path | None = None
    """Where it lies in the observation or the action, if it is a part of one."""

    def describe(self) -> dict[str, Any]:
        keys = {} if self.path is None else {"keys": list(self.path)}
        return {"name": self.name, "dtype": self.dtype.name, "shape": [BATCH, *self.shape], **keys}


class Signature:
    """A port that the policy has no use for is None."""

    def __init__(self, policy: StandardPolicy) -> None:
        spaces = policy.spaces
        spec = policy.networks[0].spec
        parts = {part.path: part for part in spaces.observations.parts if part.stop > part.start}
        self.observations = {
            path: Port(name, _dtype_of(parts[path]), parts[path].space.shape, path)
            for path, name in _names("observation", parts).items()
            if path not in policy.unseen_by_actor
        }
        leaves = {path: leaf for path, leaf in nesting.leaves(spaces.action, "action") if 0 not in leaf.shape}
        self.actions = {
            path: Port(name, np.dtype(leaves[path].dtype), leaves[path].shape, path)
            for path, name in _names("action", leaves).items()
        }
        is_masked = spaces.observations.has_mask or policy.expects_masks
        self.mask = Port(MASK_KEY, np.dtype(bool), (spaces.choices,)) if is_masked else None
        # The actor's share of the state of `predict`, in which the critic's follows.
        acting = spec.layers(spec.blocks_for(spec.outputs[:1]))
        size = sum(layer.state_size for layer, _ in acting if isinstance(layer, RNN))
        self.state = Port("state", np.dtype(np.float32), (size,)) if size else None
        self.episode_start = Port("episode_start", np.dtype(bool), ()) if size else None
        self.next_state = Port("next_state", np.dtype(np.float32), (size,)) if size else None
        self.inputs = [*self.observations.values(), *filter(None, (self.mask, self.state, self.episode_start))]
        self.outputs = [*self.actions.values(), *filter(None, (self.next_state,))]


def _dtype_of(part: Part) -> np.dtype[Any]:
    if part.is_image:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if nesting.choices_of(part.space) is None else np.int64)


def _names(root: str, arrays: Mapping[Path, Any]) -> dict[Path, str]:
    """An array that is alone has the bare name, so that a board game's is not observation.observation."""
    paths: dict[str, Path] = {}
    for path in arrays:
        name = root if len(arrays) == 1 else ".".join([root, *map(str, path)])
        if paths.setdefault(name, path) != path:
            both = " and ".join(nesting.label(root, each) for each in (paths[name], path))
            raise InputError(f"Cannot export this policy: {both} would both be named {name}. Rename a key.")
    return {path: name for name, path in paths.items()}
