"""Writes transitions in Rollick's Parquet layout. docs/reference/datasets.md describes it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces as gym

from rollick.base import new_files
from rollick.base.arrays import Array, Flags, Floats
from rollick.base.errors import InputError
from rollick.data import nesting
from rollick.data.datasets import layout
from rollick.data.datasets.source import Chunk
from rollick.data.datasets.table_file import open_parquet
from rollick.data.observations import as_given
from rollick.data.spaces import Inputs, Spaces

_OPTIONAL = {"action_mask": "masks", "next_action_mask": "masks", "duration": "durations"}


class Writer:
    """Rows go to a hidden draft, which `finish` gives the real name. `close` removes what is unfinished."""

    def __init__(self, path: str | os.PathLike[str], spaces: Spaces) -> None:
        for root, space in (("observation", spaces.observation), ("action", spaces.action)):
            names = [layout.column_name(root, where) for where, _ in nesting.leaves(space, root)]
            if len(set(names)) < len(names):
                raise InputError(f"Cannot save to {path}: two parts of the {root} would share a name. Rename a key.")
        self._writer: Any = None
        self._present = {"masks"} if spaces.observations.has_mask else set()
        self.path = new_files.checked_path(path, (".parquet",))
        self.spaces = spaces
        with self.writing():
            self._begin_draft()

    def _begin_draft(self) -> None:
        self._draft = new_files.draft_for(self.path)
        self._file = self._draft.open("xb")

    def writing(self) -> AbstractContextManager[None]:
        return new_files.writing(self.path)

    def write(
        self, chunk: Chunk, labels: Mapping[str, Array], more: Mapping[str, Floats] = {}, infos: Sequence[str] = ()
    ) -> None:
        """One row group. The chunk's rewards may be float64, and `labels` are the leading columns.

        In the columns of `more`, a row of NaN is written as null. `infos` are JSON.
        """
        actions = self.spaces.actions.decode(chunk.action)
        action_paths = [path for path, _ in nesting.leaves(self.spaces.action, "action")]
        columns = {
            **labels,
            "observation": self._observations(chunk.inputs),
            "action": _nested({path: _cells(nesting.part_at(actions, path)) for path in action_paths}),
            "reward": chunk.reward.astype(np.float64),
            "next_observation": self._observations(chunk.following),
            "terminated": chunk.terminated,
            "truncated": chunk.truncated,
        }
        for name, array in more.items():
            if array.size:
                columns[name] = _cells(array, np.isnan(array.reshape(len(array), -1)[:, 0]))
        if infos:
            columns["info"] = pa.array(infos, pa.string())
        before = set(self._present)
        if not (chunk.inputs.mask.all() and chunk.following.mask.all()):
            self._present.add("masks")
        if (chunk.duration != 1).any():
            self._present.add("durations")
        with self.writing():
            if self._writer and before != self._present:
                self._widen()
            self._append(columns | self._optional(chunk.inputs.mask, chunk.following.mask, chunk.duration))

    def _optional(self, *arrays: Array) -> dict[str, Any]:
        kinds = zip(_OPTIONAL.items(), arrays, strict=True)
        return {name: _cells(array) for (name, kind), array in kinds if kind in self._present}

    def _append(self, columns: dict[str, Any]) -> None:
        table = pa.table(columns, metadata=layout.metadata_for(self.spaces))
        if self._writer is None:
            labels = [name for name in ("episode", "agent", "step", "action") if name in columns]
            self._writer = pq.ParquetWriter(
                self._file, table.schema, compression="zstd", use_dictionary=labels, write_page_checksum=True
            )
        self._writer.write_table(table)

    def _widen(self) -> None:
        """An env shows that it has masks or durations only by using them, so the rows before are written again."""
        self._writer.close()
        self._file.close()
        self._writer = None
        narrow = self._draft
        try:
            self._begin_draft()
            with open_parquet(narrow) as file:
                for index in range(file.num_row_groups):
                    table = file.read_row_group(index)
                    mask = np.ones((len(table), self.spaces.choices), bool)
                    old = {name: table[name] for name in table.column_names}
                    added = self._optional(mask, mask, np.ones(len(table), np.float32))
                    columns = {name: old[name] for name in old if name not in added}
                    self._append(columns | {name: old.get(name, cells) for name, cells in added.items()})
        finally:
            narrow.unlink()

    def _observations(self, inputs: Inputs) -> Any:
        cells = {}
        for part in self.spaces.observations.parts:
            array = part.columns(inputs.observation, inputs.pixels)
            if part.is_image:  # Parquet stores a list of bytes as 32-bit numbers, many times more slowly
                cells[part.path] = pa.array([row.tobytes() for row in array], pa.binary())
            elif isinstance(part.space, gym.Box):  # its values are float32 already, whatever the space's dtype
                cells[part.path] = _cells(array.reshape(len(array), *part.space.shape))
            else:
                cells[part.path] = _cells(as_given(part, array))
        return _nested(cells)

    def finish(self) -> None:
        with self.writing():
            self._writer.close()
            self._file.close()
        new_files.publish(self._draft, self.path)

    def close(self) -> None:
        for opened in (self._writer, self._file):
            with suppress(OSError, ValueError):  # the disk may be full
                if opened:
                    opened.close()
        self._draft.unlink(missing_ok=True)


def _cells(array: Array, nulls: Flags | None = None) -> Any:
    """Numbers, or for rows that are arrays, flat lists. None for arrays of no values."""
    if not array.size:
        return None
    values = array.astype(np.float32 if array.dtype == np.float16 else array.dtype, copy=False)
    if array.ndim == 1:
        return pa.array(values.ravel(), mask=nulls)
    kept = np.ones(len(array), bool) if nulls is None else ~nulls
    flat = pa.array((values if nulls is None else values[kept]).ravel())
    offsets = np.cumsum(np.pad(kept, (1, 0)), dtype=np.int32) * array[0].size
    kind = pa.list_(pa.field("element", flat.type))
    return pa.ListArray.from_arrays(offsets, flat, kind, mask=None if nulls is None else pa.array(nulls))


def _nested(cells: dict[nesting.Path, Any]) -> Any:
    """A struct for each Dict and Tuple."""
    if () in cells:
        return cells[()]
    fields: dict[str, dict[nesting.Path, Any]] = {}
    for path, array in cells.items():
        if array is not None:
            fields.setdefault(str(path[0]), {})[path[1:]] = array
    return pa.StructArray.from_arrays([_nested(inner) for inner in fields.values()], list(fields))
