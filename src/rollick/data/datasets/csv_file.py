"""A CSV file's rows as Arrow columns of text, a block at a time."""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollick.base.errors import InputError, brief
from rollick.data.csv_reader import CELL_BREAK, CsvReader
from rollick.data.datasets.cells import Batch, trimmed
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.table_file import TableFile, reading
from rollick.data.datasets.values import Place

_DECIMAL_MARKS = {"point": r"\.", "comma": ","}
_FRACTION = r"^[-+\x{2212}]?\d*MARK\d+([eE][-+]?\d+)?$"
_MAYBE_THOUSANDS = r"^[-+\x{2212}]?[1-9]\d{0,2}MARK\d{3}$"


class CsvFile(TableFile):
    def __init__(self, path: Path, config: DataConfig, is_header: Callable[[list[str]], bool]) -> None:
        self.path = path
        self._decimal = config.decimal
        self._reader = CsvReader(path, is_header, config.encoding, "data.encoding")
        self.names = self._reader.names

    def batches(self, names: Sequence[str], rows: int, labels: Container[str] = ()) -> Iterator[Batch]:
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
