"""Transitions from a Minari dataset on this machine. The env that it names is never imported."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.errors import InputError, brief, did_you_mean, require_extra
from rollick.data import nesting
from rollick.data.datasets import layout
from rollick.data.datasets.episodes import check_following, with_next
from rollick.data.datasets.minari_files import INFO_MASK, Steps, read_episodes
from rollick.data.datasets.ranges import Ranges
from rollick.data.datasets.source import Chunk
from rollick.data.datasets.table_file import reading
from rollick.data.datasets.values import Values, encode_action, encode_inputs, rows_per_chunk
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces

_METADATA = "metadata.json"
_MOST_METADATA_BYTES = 64 * 2**20
_OUTCOMES = ("rewards",), ("terminations",), ("truncations",)


def local_folder(dataset_id: str) -> Path:
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    if not (root / dataset_id / "data" / _METADATA).is_file():
        stored = [path for depth in (1, 2, 3) for path in root.glob("*/" * depth + f"data/{_METADATA}")]
        hint = did_you_mean(dataset_id, [path.parent.parent.relative_to(root).as_posix() for path in stored])
        raise InputError(
            f"The Minari dataset {brief(dataset_id, 100)} is not in {root}.{hint} "
            "Rollick downloads nothing: fetch it with `minari download`."
        )
    return root / dataset_id


def data_folder(folder: Path) -> Path | None:
    """Where a Minari dataset's files are, if `folder` is such a dataset or that very place."""
    if (folder / "data" / _METADATA).is_file():
        return folder / "data"
    with suppress(InputError):
        if "data_format" in _metadata(folder):
            return folder
    return None


def _metadata(folder: Path) -> dict[str, Any]:
    path = folder / _METADATA
    with reading(path), path.open("rb") as file:
        data = file.read(_MOST_METADATA_BYTES + 1)
    if len(data) > _MOST_METADATA_BYTES:
        raise InputError(f"{path} is too large: the limit is {_MOST_METADATA_BYTES // 2**20} MiB.")
    with layout.interpreting(str(path)):
        return dict(json.loads(data))


def _description(space: dict[str, Any]) -> dict[str, Any]:
    """One of Minari's descriptions of a space, as Rollick's."""
    match kind := space["type"]:
        case "Dict":
            return {"type": kind, "items": [[key, _description(part)] for key, part in space["subspaces"].items()]}
        case "Tuple":
            return {"type": kind, "items": list(map(_description, space["subspaces"]))}
        case "MultiBinary":
            return {"type": kind, "shape": np.ravel(space["n"]).tolist()}
        case "MultiDiscrete":
            return {"start": None, **space, "n": space["nvec"]}
        case "Box" | "Discrete":
            return space
    raise InputError(
        f"it has a {brief(kind)} space. Rollick supports Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple."
    )


class MinariDataset:
    def __init__(self, folder: Path) -> None:
        self.path = folder
        metadata = _metadata(folder)
        self.spaces: Spaces | None = None
        with layout.interpreting(str(folder / _METADATA)):
            self.storage = metadata["data_format"]
            self.episodes = int(metadata["total_episodes"])
            if self.storage not in ("hdf5", "arrow", "parquet"):
                raise InputError(f"its format is {brief(self.storage)}. Rollick reads hdf5, arrow and parquet.")
            stored = {side: metadata.get(f"{side}_space") for side in ("observation", "action")}
            if all(stored.values()):
                descriptions = {side: _description(json.loads(str(text))) for side, text in stored.items()}
                self.spaces = layout.build_spaces(descriptions)
        if self.storage == "hdf5":
            require_extra("h5py", "data", "A Minari dataset in HDF5")


class MinariReader:
    dropped = 0

    def __init__(self, dataset: MinariDataset, spaces: Spaces, outcomes: bool, ranges: Ranges) -> None:
        self._dataset = dataset
        self._spaces = spaces
        self._outcomes = outcomes
        self._ranges = ranges
        self._observation_spaces = {("observations", *part.path): part.space for part in spaces.observations.parts}
        self._action_spaces = {("actions", *path): space for path, space in nesting.leaves(spaces.action, "action")}
        self._masks: dict[nesting.Path, Any] = {}
        if spaces.observations.has_mask:
            leaves = dict(nesting.leaves(spaces.observation, "observation"))
            # A mask that is nested as the action space is has its flags in the action space's order.
            order = {(MASK_KEY, *path[1:]): index for index, path in enumerate(self._action_spaces)}
            paths = sorted((path for path in leaves if path[0] == MASK_KEY), key=lambda path: order.get(path, 0))
            self._masks = {("observations", *path): leaves[path] for path in paths}
        elif spaces.choices:
            self._masks = {INFO_MASK: gym.MultiBinary(spaces.choices)}

    def chunks(self) -> Iterator[Chunk]:
        outcomes = dict.fromkeys(_OUTCOMES if self._outcomes else (), gym.Box(0, 1, ()))
        wanted = {**self._observation_spaces, **self._action_spaces, **self._masks, **outcomes}
        dataset = self._dataset
        for episode in read_episodes(
            dataset.path, dataset.storage, dataset.episodes, wanted, rows_per_chunk(self._spaces)
        ):
            for steps, upcoming in with_next(episode):
                yield self._chunk(steps, is_last=upcoming is None)

    def _mask(self, steps: Steps) -> Values | None:
        parts = [steps[path] for path in self._masks if path in steps]
        if not parts:
            return None
        flags = np.concatenate([part.array for part in parts], axis=1)
        shape = next(iter(self._masks.values())).shape
        if len(parts) == 1 and shape[1:] == (self._spaces.choices,):  # stacked with the frames, newest last
            flags = flags[:, -self._spaces.choices :]
        return Values(flags, parts[0].place, [column for part in parts for column in part.columns])

    def _chunk(self, steps: Steps, *, is_last: bool) -> Chunk:
        parts = [steps[path] for path in self._observation_spaces]
        observations = encode_inputs(self._spaces, parts, self._mask(steps))
        self._ranges.add(parts)
        inputs = observations.take(slice(-1))
        action = encode_action(self._spaces, [steps[path] for path in self._action_spaces], inputs.mask)
        if not self._outcomes:
            return Chunk.without_outcomes(inputs, action)
        rewards, terminations, truncations = (steps[path] for path in _OUTCOMES)
        terminated, truncated = terminations.flags()[:, 0], truncations.flags()[:, 0]
        truncated[-1] |= is_last
        following = Inputs._make(array[1:].copy() for array in observations)
        check_following(self._spaces, following, terminated | truncated, rewards.place)
        duration = np.ones(len(action), np.float32)
        return Chunk(inputs, action, rewards.floats()[:, 0], duration, following, terminated, truncated & ~terminated)
