"""Reads the episodes of a Minari dataset from its three kinds of storage, without the minari package."""

import importlib.util
import io
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces as gym

from rollick.base.arrays import Array
from rollick.base.errors import InputError, brief, count_of
from rollick.data import nesting
from rollick.data.datasets.cells import Batch, flattened
from rollick.data.datasets.layout import column_name
from rollick.data.datasets.parquet_file import open_parquet
from rollick.data.datasets.table_file import reading
from rollick.data.datasets.values import Place, Values, size_of

INFO_MASK = ("infos", "action_mask")
_WITH_FINAL_ROW = ("observations", "infos")
_MOST_BYTES_A_VALUE = 16
_JPEG_HEADER_BYTES = 2**16
_HDF5_ERRORS = (KeyError, RuntimeError, TypeError, ValueError, OverflowError)  # h5py reports damage by any of these

Wanted = Mapping[nesting.Path, Any]
"""The space of each array to read, by its place in an episode. Only `INFO_MASK` may be missing."""
Steps = dict[nesting.Path, Values]
"""Consecutive steps of one episode. Observations and infos have a row more than the rest."""


def _place(file: Path, episode: int, first: int) -> Place:
    return lambda index: f"{file}, episode {episode}, step {first + index} (counting from 0)"


def _name(path: nesting.Path) -> str:
    return column_name(path[0], path[1:])


def _check_row_bytes(array: Any, space: Any, what: str) -> None:
    """This comes before any row is read, since a small file can declare rows that fill the memory."""
    if array.dtype.itemsize * math.prod(array.shape[1:]) > _MOST_BYTES_A_VALUE * size_of(space) + _JPEG_HEADER_BYTES:
        held = f"{brief(str(array.dtype))} of shape {array.shape[1:]}"
        raise InputError(f"{what} holds {held}, but its space has shape {space.shape}.")


def read_episodes(folder: Path, storage: str, count: int, wanted: Wanted, rows: int) -> Iterator[Iterator[Steps]]:
    """Each episode's steps, `rows` at a time."""
    if storage == "hdf5":
        return _hdf5_episodes(folder, count, wanted, rows)
    return (_arrow_steps(folder / str(episode), storage, episode, wanted, rows) for episode in range(count))


def _hdf5_episodes(folder: Path, count: int, wanted: Wanted, rows: int) -> Iterator[Iterator[Steps]]:
    import h5py

    path = folder / "main_data.hdf5"
    with reading(path, *_HDF5_ERRORS), h5py.File(path, "r") as file:
        for episode in range(count):
            arrays = {}
            for key in wanted:
                keys = [f"_index_{part}" if isinstance(part, int) else part for part in key]
                array = file.get("/".join([f"episode_{episode}", *keys]))
                if isinstance(array, h5py.Dataset) and array.shape:
                    _check_row_bytes(array, wanted[key], f"{path}, episode {episode}: {_name(key)}")
                    arrays[key] = array
                elif key != INFO_MASK:
                    raise InputError(f"{path}, episode {episode}: it has no {_name(key)}.")
            yield _hdf5_steps(path, episode, arrays, wanted, rows)


def _hdf5_steps(
    path: Path, episode: int, arrays: dict[nesting.Path, Any], wanted: Wanted, rows: int
) -> Iterator[Steps]:
    length = next(len(array) for key, array in arrays.items() if key[0] == "actions")
    for key, array in arrays.items():
        expected = length + (key[0] in _WITH_FINAL_ROW)
        if len(array) != expected:
            raise InputError(
                f"{path}, episode {episode}: {_name(key)} has {count_of(len(array), 'row')}, "
                f"but with {count_of(length, 'action')} it must have {expected:,}."
            )
    for first in range(0, length, rows):
        place = _place(path, episode, first)
        with reading(path, *_HDF5_ERRORS):
            blocks = {key: arrays[key][first : first + rows + (key[0] in _WITH_FINAL_ROW)] for key in arrays}
        yield {key: _from_array(block, wanted[key], _name(key), place) for key, block in blocks.items()}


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


def _arrow_steps(folder: Path, suffix: str, episode: int, wanted: Wanted, rows: int) -> Iterator[Steps]:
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
                elif key != INFO_MASK:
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
