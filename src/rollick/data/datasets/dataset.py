"""The files that `data.path` names, as one source of chunks."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rollick.base.errors import InputError, count_of, did_you_mean
from rollick.data.datasets import minari
from rollick.data.datasets.columns import Columns
from rollick.data.datasets.config import MINARI_PREFIX, DataConfig
from rollick.data.datasets.minari import MinariDataset, MinariReader
from rollick.data.datasets.source import Chunk, Source
from rollick.data.datasets.table_file import CsvFile, ParquetFile, TableFile, reading
from rollick.data.datasets.tables import TabularDataset, declared_actions, infer_spaces
from rollick.data.datasets.values import Ranges, rows_per_chunk
from rollick.data.descriptions import summary
from rollick.data.spaces import Inputs, Spaces

_PARQUET_SUFFIXES = (".parquet", ".pq")
_SUFFIXES = (".csv", ".tsv", *_PARQUET_SUFFIXES)


class Dataset(Source):
    def __init__(self, config: DataConfig, spaces: Spaces | None, outcomes: bool) -> None:
        self._name = config.path if isinstance(config.path, str) else ", ".join(config.path)
        self._announced = False
        files = list(_open_files(config))
        columns = {}
        mapping = config.columns
        for file in files:
            if isinstance(file, TableFile):
                columns[file] = Columns(str(file.path), file.names, mapping)
                mapping = columns[file].pinned()
        self.spaces = _declared_spaces(files, spaces) or self._inferred_spaces(columns, config)
        if config.actions:
            declared = Spaces(self.spaces.observation, declared_actions(config.actions, self.spaces.action_size))
            if not declared.fits(self.spaces):
                raise InputError(
                    f"data.actions describes {summary(declared.action)}, but the {'env' if spaces else 'dataset'} "
                    f"has {summary(self.spaces.action)}. Leave data.actions out."
                )
        self._ranges = Ranges(self.spaces)
        self._may_round = config.round_observations
        self._readers: list[MinariReader | TabularDataset] = []
        for file in files:
            if isinstance(file, MinariDataset):
                self._readers.append(MinariReader(file, self.spaces, outcomes, self._ranges))
                continue
            table = TabularDataset(file, columns[file], config, self.spaces, outcomes, self._ranges)
            earlier = self._readers[-1] if self._readers else None
            if not (config.join_files and isinstance(earlier, TabularDataset) and earlier.join(table)):
                self._readers.append(table)

    def _inferred_spaces(self, tables: dict[TableFile, Columns], config: DataConfig) -> Spaces:
        if not tables:
            raise InputError(f"{self._name} does not store its spaces. Name the env that it was recorded in.")
        for file, columns in tables.items():
            if spaces := infer_spaces(file, columns, config.actions):
                return spaces
        raise InputError(f"{self._name} has no rows.")

    def chunks(self) -> Iterator[Chunk]:
        # Short episodes and small files are gathered, since each chunk has a fixed cost for the caller.
        gathered: list[Chunk] = []
        total = yielded = 0
        enough = rows_per_chunk(self.spaces) // 4
        for reader in self._readers:
            for chunk in reader.chunks():
                gathered.append(chunk)
                total += len(chunk.action)
                if total - yielded >= enough:
                    yield _joined(gathered)
                    gathered = []
                    yielded = total
        dropped = sum(reader.dropped for reader in self._readers)
        if not total and dropped:
            raise InputError(
                f"{self._name} has no row whose next observation is known. Name its columns in "
                "data.columns.next_observation. If a column step does not count in ones, set data.columns.step=[]."
            )
        if not total:
            raise InputError(f"{self._name} has no rows.")
        if not self._may_round:
            self._ranges.check(self._name)
        if dropped and not self._announced:
            self._announced = True
            share = f"{dropped:,} of {count_of(total + dropped, 'row')} in {self._name}"
            logging.getLogger("rollick").info("Left out %s, for want of a next observation or its mask.", share)
        if gathered:
            yield _joined(gathered)


def _joined(parts: Sequence[Any]) -> Any:
    """Concatenates chunks, or their inputs, or their arrays."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Chunk | Inputs):
        return type(parts[0])(*map(_joined, zip(*parts, strict=True)))
    return np.concatenate(parts)


def _declared_spaces(files: Sequence[TableFile | MinariDataset], of_env: Spaces | None) -> Spaces | None:
    declared = [(file.path, file.spaces) for file in files if file.spaces]
    for path, spaces in declared:
        if of_env:
            spaces.check_fits(of_env, f"The dataset {path}")
        elif not spaces.fits(declared[0][1]):
            raise InputError(
                f"{path} was made for {spaces}, which does not fit {declared[0][0]}, with {declared[0][1]}."
            )
    return of_env or (declared[0][1] if declared else None)


def _open_files(config: DataConfig) -> Iterator[TableFile | MinariDataset]:
    for name in [config.path] if isinstance(config.path, str) else config.path:
        if re.match(r"\w{2,}://", name):
            raise InputError(f"{name} is an address, and datasets are read from local files only. Download it first.")
        with reading(Path(name)):
            is_id = name.startswith(MINARI_PREFIX)
            path = minari.local_folder(name.removeprefix(MINARI_PREFIX)) if is_id else Path(os.path.expanduser(name))  # noqa: PTH111
            if not path.is_dir():
                yield _open_table(path, config)
            elif folder := minari.data_folder(path):
                yield MinariDataset(folder)
            else:
                yield from (_open_table(file, config) for file in _tables_in(path))


def _tables_in(folder: Path) -> list[Path]:
    """Hidden files, and those that Spark and spreadsheets keep beside a table, are left out."""
    files = [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "_", "~$"))]
    if tables := [path for path in files if path.suffix.lower() in _SUFFIXES and not path.is_dir()]:
        return tables
    raise InputError(f"{folder} holds no .csv, .tsv or .parquet file, and is not a Minari dataset.")


def _open_table(path: Path, config: DataConfig) -> TableFile:
    if not path.exists():
        hint = ""
        with suppress(OSError):
            hint = did_you_mean(path.name, [other.name for other in path.parent.iterdir()])
        raise InputError(f"The dataset {path} does not exist.{hint}")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. A dataset is read more than once, so it cannot be a pipe.")
    with reading(path), path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"PAR1") or path.suffix.lower() in _PARQUET_SUFFIXES:
        return ParquetFile(path)
    return CsvFile(path, config)
