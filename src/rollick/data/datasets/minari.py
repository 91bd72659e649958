"""Transitions from a Minari dataset on this machine. Neither minari nor the dataset's env is ever imported."""

import importlib.util
import io
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces as gym

from rollick.base.arrays import Array
from rollick.base.errors import InputError, brief, count_of, did_you_mean, require_extra
from rollick.data import nesting
from rollick.data.datasets import layout
from rollick.data.datasets.cells import Batch, flattened
from rollick.data.datasets.episodes import check_following, with_next
from rollick.data.datasets.source import Chunk
from rollick.data.datasets.table_file import open_parquet, reading
from rollick.data.datasets.values import Place, Ranges, Values, encode_action, encode_inputs, rows_per_chunk, size_of
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces

_METADATA = "metadata.json"
_MOST_METADATA_BYTES = 64 * 2**20
_OUTCOMES = ("rewards",), ("terminations",), ("truncations",)
_INFO_MASK = ("infos", "action_mask")
_WITH_FINAL_ROW = ("observations", "infos")
_MOST_BYTES_A_VALUE = 16
_JPEG_HEADER_BYTES = 2**16
_HDF5_ERRORS = (KeyError, RuntimeError, TypeError, ValueError, OverflowError)  # h5py reports damage by any of these

_Wanted = Mapping[nesting.Path, Any]
"""The space of each array to read, by its place in an episode. Only `_INFO_MASK` may be missing."""
_Steps = dict[nesting.Path, Values]
"""Consecutive steps of one episode. Observations and infos have a row more than the rest."""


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
            self._masks = {_INFO_MASK: gym.MultiBinary(spaces.choices)}

    def chunks(self) -> Iterator[Chunk]:
        outcomes = dict.fromkeys(_OUTCOMES if self._outcomes else (), gym.Box(0, 1, ()))
        wanted = {**self._observation_spaces, **self._action_spaces, **self._masks, **outcomes}
        dataset = self._dataset
        rows = rows_per_chunk(self._spaces)
        if dataset.storage == "hdf5":
            for steps, is_last in _hdf5_steps(dataset.path / "main_data.hdf5", dataset.episodes, wanted, rows):
                yield self._chunk(steps, is_last=is_last)
            return
        for episode in range(dataset.episodes):
            batches = _arrow_steps(dataset.path / str(episode), dataset.storage, episode, wanted, rows)
            for steps, upcoming in with_next(batches):
                yield self._chunk(steps, is_last=upcoming is None)

    def _mask(self, steps: _Steps) -> Values | None:
        parts = [steps[path] for path in self._masks if path in steps]
        if not parts:
            return None
        flags = np.concatenate([part.array for part in parts], axis=1)
        shape = next(iter(self._masks.values())).shape
        if len(parts) == 1 and shape[1:] == (self._spaces.choices,):  # stacked with the frames, newest last
            flags = flags[:, -self._spaces.choices :]
        return Values(flags, parts[0].place, [column for part in parts for column in part.columns])

    def _chunk(self, steps: _Steps, *, is_last: bool) -> Chunk:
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


def _place(file: Path, episode: int, first: int) -> Place:
    return lambda index: f"{file}, episode {episode}, step {first + index} (counting from 0)"


def _name(path: nesting.Path) -> str:
    return layout.column_name(path[0], path[1:])


def _check_row_bytes(array: Any, space: Any, what: str) -> None:
    """This comes before any row is read, since a small file can declare rows that fill the memory."""
    if array.dtype.itemsize * math.prod(array.shape[1:]) > _MOST_BYTES_A_VALUE * size_of(space) + _JPEG_HEADER_BYTES:
        held = f"{brief(str(array.dtype))} of shape {array.shape[1:]}"
        raise InputError(f"{what} holds {held}, but its space has shape {space.shape}.")


def _hdf5_steps(path: Path, episodes: int, wanted: _Wanted, rows: int) -> Iterator[tuple[_Steps, bool]]:
    """All steps, `rows` at a time, and whether they are their episode's last."""
    import h5py

    with reading(path, *_HDF5_ERRORS), h5py.File(path, "r") as file:
        for episode in range(episodes):
            where = f"{path}, episode {episode}"
            arrays = {}
            for key, space in wanted.items():
                keys = [f"_index_{part}" if isinstance(part, int) else part for part in key]
                array = file.get("/".join([f"episode_{episode}", *keys]))
                if isinstance(array, h5py.Dataset) and array.shape:
                    _check_row_bytes(array, space, f"{where}: {_name(key)}")
                    arrays[key] = array
                elif key != _INFO_MASK:
                    raise InputError(f"{where}: it has no {_name(key)}.")
            length = _episode_length(arrays, where)
            for first in range(0, length, rows):
                steps = {}
                for key, array in arrays.items():
                    block = array[first : first + rows + (key[0] in _WITH_FINAL_ROW)]
                    steps[key] = _from_array(block, wanted[key], _name(key), _place(path, episode, first))
                yield steps, first + rows >= length


def _episode_length(arrays: dict[nesting.Path, Any], where: str) -> int:
    length = next(len(array) for key, array in arrays.items() if key[0] == "actions")
    for key, array in arrays.items():
        expected = length + (key[0] in _WITH_FINAL_ROW)
        if len(array) != expected:
            raise InputError(
                f"{where}: {_name(key)} has {count_of(len(array), 'row')}, "
                f"but with {count_of(length, 'action')} it must have {expected:,}."
            )
    return length


def _from_array(array: Array, space: Any, name: str, place: Place) -> Values:
    # JPEGs are rows of bytes, which make a plain matrix if they happen to be equally long.
    if _may_be_jpeg(space) and array.ndim <= 2 and array.dtype in (object, np.uint8):
        pictures = [row.tobytes() if isinstance(row, np.ndarray) else None for row in array]
        return _from_jpegs(pictures, space, name, place)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{place(0)}: {name} holds {array.dtype}, but it must hold numbers.")
    if array.shape[1:] != space.shape and not array[0].size == size_of(space) == 1:
        raise InputError(f"{place(0)}: {name} has shape {array.shape[1:]}, but its space has shape {space.shape}.")
    return Values(array.reshape(len(array), size_of(space)), place, [(name, size_of(space))])


def _may_be_jpeg(space: Any) -> bool:
    return isinstance(space, gym.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)


def _from_jpegs(pictures: list[bytes | None], space: Any, name: str, place: Place) -> Values:
    if importlib.util.find_spec("PIL") is None:
        raise InputError(f"{place(0)}: {name} holds JPEG images, which need Pillow. Run: pip install pillow")
    from PIL import Image

    pixels = np.zeros((len(pictures), size_of(space)), np.uint8)
    for row, picture in enumerate(pictures):
        try:
            image = Image.open(io.BytesIO(picture or b""), formats=["JPEG"])
            size = image.height * image.width * len(image.getbands())
            fits = image.size == space.shape[1::-1] and size == size_of(space)
            if fits:
                pixels[row] = np.asarray(image).ravel()
        except (OSError, Image.DecompressionBombError):
            fits = False
        if not fits:
            raise InputError(f"{place(row)}: {name} is not a whole JPEG image of shape {space.shape}.")
    return Values(pixels, place, [(name, size_of(space))])


def _arrow_steps(folder: Path, suffix: str, episode: int, wanted: _Wanted, rows: int) -> Iterator[_Steps]:
    """An episode's last row holds its final observation, and padding."""
    parts = sorted(folder.glob(f"part-*.{suffix}"), key=lambda path: (len(path.name), path))
    if not parts:
        raise InputError(f"{folder} has no {suffix} file, so episode {episode} is missing.")
    first = 0
    carried: list[Any] = []
    for path in parts:
        for batch in _arrow_batches(path, {key[0] for key in wanted}, rows):
            with reading(path):  # its columns may differ from those of the part before
                batch.validate(full=True)
                table = pa.Table.from_batches([*carried, batch])
            carried = [batch[-1:]]
            if len(table) < 2:
                continue
            columns = flattened(table)
            place = _place(path, episode, first)
            steps = {}
            for key, space in wanted.items():
                if (name := _name(key)) in columns:
                    cells = columns[name] if key[0] in _WITH_FINAL_ROW else columns[name][:-1]
                    steps[key] = _from_cells(cells, space, name, place)
                elif key != _INFO_MASK:
                    raise InputError(f"{path}, episode {episode}: it has no {name}.")
            yield steps
            first += len(table) - 1


def _among(names: list[str], roots: set[str], path: Path) -> list[str]:
    if repeated := sorted(root for root in roots if names.count(root) > 1):
        raise InputError(f"{path} has several columns called {repeated[0]}.")
    return [name for name in names if name in roots]


def _arrow_batches(path: Path, roots: set[str], rows: int) -> Iterator[Any]:
    if path.suffix == ".parquet":
        with open_parquet(path) as file:
            names = _among(file.schema_arrow.names, roots, path)
            yield from file.iter_batches(rows, columns=names, use_threads=False)
        return
    with reading(path), pa.memory_map(str(path)) as mapped:
        file = pa.ipc.open_file(mapped)
        for index in range(file.num_record_batches):
            batch = file.get_batch(index)
            batch = batch.select(_among(batch.schema.names, roots, path))
            batch.validate()
            yield from (batch[start : start + rows] for start in range(0, len(batch), rows))


def _from_cells(cells: Any, space: Any, name: str, place: Place) -> Values:
    if pa.types.is_binary(cells.type) and _may_be_jpeg(space):
        return _from_jpegs(cells.to_pylist(), space, name, place)
    return Batch({name: cells}, place).values([name], space.shape).sized(size_of(space), "its space has")
