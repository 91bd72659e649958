"""CSV and Parquet files, as batches of Arrow columns. A file is opened anew for each reading."""

import itertools
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollick.base.errors import InputError, RollickError, brief
from rollick.data.csv_reader import CELL_BREAK, CsvReader
from rollick.data.datasets import layout
from rollick.data.datasets.cells import Batch, flattened, trimmed
from rollick.data.datasets.columns import Columns
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.values import Place

_DECIMAL_MARKS = {"point": r"\.", "comma": ","}
_FRACTION = r"^[-+\x{2212}]?\d*MARK\d+([eE][-+]?\d+)?$"
_MAYBE_THOUSANDS = r"^[-+\x{2212}]?[1-9]\d{0,2}MARK\d{3}$"


@contextmanager
def reading(path: Path, *signs_of_damage: type[Exception]) -> Iterator[None]:
    """Turns the errors of reading a file into an InputError that names it."""
    try:
        yield
    except (RollickError, MemoryError):
        raise
    except (OSError, pa.ArrowException, UnicodeError, *signs_of_damage) as error:
        if isinstance(error, OSError) and error.errno and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"Cannot read {path}, which is damaged or incomplete: {reason}.") from None


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    # Given a name instead of a file, pyarrow would take one such as "s3://..." for an address.
    with reading(path), path.open("rb") as file:
        yield pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True)


def _field_names(field: Any) -> list[str]:
    if pa.types.is_struct(field.type):
        return [name for inner in field.flatten() for name in _field_names(inner)]
    return [field.name]


class ParquetFile:
    """It is read a few pages at a time, however large its row groups are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_parquet(path) as file:
            schema = file.schema_arrow
            self._roots = {name: field.name for field in schema for name in _field_names(field)}
            self.names = [name for field in schema for name in _field_names(field)]
        self.spaces = layout.spaces_in(schema.metadata, str(path))

    def batches(self, names: Sequence[str], rows: int, labels: Container[str] = ()) -> Iterator[Batch]:
        roots = list(dict.fromkeys(self._roots[name] for name in names))
        first = 0
        with open_parquet(self.path) as file:
            for batch in file.iter_batches(rows, columns=roots, use_threads=False):
                batch.validate(full=True)  # text may not be UTF-8
                if len(batch):
                    yield Batch(flattened(pa.Table.from_batches([batch])), self._place(first))
                first += len(batch)

    def _place(self, first: int) -> Place:
        return lambda index: f"{self.path}, row {first + index} (counting from 0)"


class CsvFile:
    spaces = None  # only Parquet files declare theirs

    def __init__(self, path: Path, config: DataConfig) -> None:
        def is_header(names: list[str]) -> bool:
            columns = Columns(str(path), names, config.columns)
            return bool(columns.mentioned("action") or columns.mentioned("observation"))

        self.path = path
        self._decimal = config.decimal
        self._reader = CsvReader(path, is_header, config.encoding, "data.encoding")
        self.names = self._reader.names

    def batches(self, names: Sequence[str], rows: int, labels: Container[str] = ()) -> Iterator[Batch]:
        """These columns as text, from 1 to `rows` rows at a time. Those in `labels` need not be numbers."""
        decimal: str | None = self._decimal
        for numbers, text in self._reader.blocks():
            with reading(self.path):
                cells = pc.split_pattern(pa.array([text], pa.string()), CELL_BREAK).values
            row_starts = np.arange(len(numbers)) * self._reader.width
            columns = {name: cells.take(row_starts + self.names.index(name)) for name in names}
            numeric = {name: column for name, column in columns.items() if name not in labels}
            decimal = decimal or self._decimal_mark(numeric, self._place(numbers))
            for start in range(0, len(numbers), rows):
                part = {name: column[start : start + rows] for name, column in columns.items()}
                yield Batch(part, self._place(numbers[start : start + rows]), decimal == "comma")

    def _place(self, numbers: Sequence[int]) -> Place:
        return lambda index: f"{self.path}, row {numbers[index]}"

    def _decimal_mark(self, columns: dict[str, Any], place: Place) -> str | None:
        """The mark that most fractions have. None if there are no fractions yet."""
        votes = dict.fromkeys(_DECIMAL_MARKS, 0)
        ambiguity = ""
        for (mark, pattern), (name, cells) in itertools.product(_DECIMAL_MARKS.items(), columns.items()):
            if not pc.any(pc.match_substring(cells, pattern[-1])).as_py():
                continue
            cells = trimmed(cells)
            sure = pc.match_substring_regex(cells, _FRACTION.replace("MARK", pattern))
            if (mark, self._reader.separator) != ("point", ","):
                unsure = pc.match_substring_regex(cells, _MAYBE_THOUSANDS.replace("MARK", pattern))
                if not ambiguity and (row := pc.index(unsure, True).as_py()) >= 0:
                    ambiguity = (
                        f"{place(row)}: {name} is {brief(cells[row].as_py())}, whose {mark} may mark decimals or "
                        f"thousands. For decimals, set data.decimal={mark}."
                    )
                sure = pc.and_not(sure, unsure)
            votes[mark] += sure.true_count
            if votes[mark] > 1000:
                break
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        if ambiguity:
            raise InputError(f"{ambiguity} Otherwise save the file without thousands separators.")
        return None


TableFile = ParquetFile | CsvFile
