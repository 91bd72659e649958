"""Finds the files that `data.path` names, and tells their formats apart."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rollick.base.errors import InputError, did_you_mean
from rollick.data.datasets import minari
from rollick.data.datasets.columns import Columns
from rollick.data.datasets.config import MINARI_PREFIX, DataConfig
from rollick.data.datasets.csv_file import CsvFile
from rollick.data.datasets.minari import MinariDataset
from rollick.data.datasets.parquet_file import ParquetFile
from rollick.data.datasets.table_file import TableFile, reading

_PARQUET_SUFFIXES = (".parquet", ".pq")
_SUFFIXES = (".csv", ".tsv", *_PARQUET_SUFFIXES)


def open_files(config: DataConfig) -> Iterator[TableFile | MinariDataset]:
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

    def is_header(names: list[str]) -> bool:
        columns = Columns(str(path), names, config.columns)
        return bool(columns.mentioned("action") or columns.mentioned("observation"))

    return CsvFile(path, config, is_header)
