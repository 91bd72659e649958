"""Reads a CSV file as programs and spreadsheets save it, a block of text at a time."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rollick.base.arrays import Array
from rollick.base.errors import InputError, brief, count_of
from rollick.data.datasets.cells import Batch, blank_text, trimmed
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.table_file import TableFile, reading
from rollick.data.datasets.values import Place

BLOCK_CHARACTERS = 2**21
MOST_LINE_CHARACTERS = 2**22
_HEADER_WITHIN_ROWS = 50
_MOST_TRAILING_CELLS = 1000
_SEPARATORS = ",;\t|"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DECIMAL_MARKS = {"point": r"\.", "comma": ","}
_FRACTION = r"^[-+\x{2212}]?\d*MARK\d+([eE][-+]?\d+)?$"
_MAYBE_THOUSANDS = r"^[-+\x{2212}]?[1-9]\d{0,2}MARK\d{3}$"


class CsvFile(TableFile):
    """Rows are numbered as a spreadsheet shows them: blank ones count, and a cell's line breaks do not."""

    def __init__(self, path: Path, config: DataConfig, is_header: Callable[[list[str]], bool]) -> None:
        self.path, self._decimal = path, config.decimal
        with reading(path), path.open("rb") as file:
            self._encoding = _encoding_of(file.read(2**16), config.encoding)
        with self._open() as file:
            declared = re.fullmatch(r'"?sep=([^"\w ])"?[,; \t]*\n', self._line(file), re.IGNORECASE)
        self._hidden_lines = int(bool(declared))
        headers = [self._find_header(one, is_header) for one in (declared[1] if declared else _SEPARATORS)]
        _, _, self._separator, self._header_row, self.names = max(headers, key=lambda header: header[:2])
        if not any(self.names):
            raise InputError(f"{path} is empty: it has no header in its first {_HEADER_WITHIN_ROWS} rows.")
        self._named = max(index for index, name in enumerate(self.names) if name) + 1

    @contextmanager
    def _open(self, skipped_lines: int = 0) -> Iterator[TextIO]:
        # Bytes of another encoding do no harm in a column of notes, and are reported in a column of numbers.
        with reading(self.path), self.path.open(encoding=self._encoding, errors="backslashreplace") as file:
            for _ in range(skipped_lines):
                self._line(file)
            yield file

    def _line(self, file: TextIO) -> str:
        line = file.readline(MOST_LINE_CHARACTERS + 1)
        if len(line) > MOST_LINE_CHARACTERS:
            raise InputError(f"{self.path} has a line of more than {MOST_LINE_CHARACTERS:,} characters, the limit.")
        return line

    def _records(self, lines: Iterator[str], separator: str) -> Any:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def _find_header(
        self, separator: str, is_header: Callable[[list[str]], bool]
    ) -> tuple[bool, int, str, int, list[str]]:
        """Whether a row has the names that are looked for and how wide it is, which rank it; and then the row."""
        widest: tuple[bool, int, str, int, list[str]] = False, 0, separator, 0, []
        with self._open(self._hidden_lines) as file, suppress(csv.Error):
            records = self._records(iter(lambda: self._line(file), ""), separator)
            for row, record in enumerate(itertools.islice(records, _HEADER_WITHIN_ROWS), 1):
                names = [name.strip().lstrip("\ufeff") for name in record]
                width = sum(map(bool, names))
                if width > 1 and is_header(names):
                    return True, width, separator, row, names
                if width > widest[1] and widest[1] < 2:  # a title has one cell
                    widest = False, width, separator, row, names
        return widest

    def batches(self, names: Sequence[str], rows: int, labels: Container[str] = ()) -> Iterator[Batch]:
        decimal: str | None = self._decimal
        indices = [self.names.index(name) for name in names]
        with self._open(self._hidden_lines) as file:
            lines = iter(lambda: self._line(file), "")
            for _ in itertools.islice(self._records(lines, self._separator), self._header_row):
                pass
            first = self._header_row + 1
            while text := (file.read(BLOCK_CHARACTERS) + self._line(file)).removesuffix("\x1a"):
                cells = self._split_evenly(text) or self._split_slowly(text, lines, first)
                numbers = first + np.arange(len(cells[0]))
                first += len(numbers)
                if (blank := blank_text(cells[indices[0]])).any():
                    filled = ~np.logical_and.reduce([blank, *map(blank_text, cells)])
                    cells, numbers = [column.filter(filled) for column in cells], numbers[filled]
                columns = {name: cells[index] for name, index in zip(names, indices, strict=True)}
                numeric = {name: column for name, column in columns.items() if name not in labels}
                decimal = decimal or self._decimal_mark(numeric, self._place(numbers))
                for start in range(0, len(numbers), rows):
                    part = {name: column[start : start + rows] for name, column in columns.items()}
                    yield Batch(part, self._place(numbers[start : start + rows]), decimal == "comma")

    def _place(self, numbers: Array) -> Place:
        return lambda index: f"{self.path}, row {numbers[index]}"

    def _split_evenly(self, text: str) -> list[Any] | None:
        """Columns of text by Arrow's parser, which is the faster by far, if every line is one full row."""
        if text[text.rfind("\n", 0, -1) + 1 :].count('"') % 2 or not self._separator.isascii():
            return None
        # The header and the rows may differ in their trailing separators.
        line = text[: text.find("\n")]
        width = len(self.names) if '"' in line else max(self._named, line.count(self._separator) + 1)
        if width > len(self.names) + _MOST_TRAILING_CELLS:
            return None
        data, keys = text.encode(errors="replace"), [str(index) for index in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self._separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != text.count("\n") + (not text.endswith("\n")):
            return None
        cells = [column.combine_chunks() for column in table.columns]
        return cells if all(blank_text(extra).all() for extra in cells[len(self.names) :]) else None

    def _split_slowly(self, text: str, more_lines: Iterator[str], first: int) -> list[Any]:
        """Reads on from `more_lines` if the text ends inside a quoted cell."""
        lines, width = io.StringIO(text).readlines(), len(self.names)
        records: list[list[str]] = []

        def while_quoted() -> Iterator[str]:
            yield from more_lines
            raise csv.Error  # the parser itself would close the quote at the file's end

        reader = self._records(itertools.chain(lines, while_quoted()), self._separator)
        try:
            while reader.line_num < len(lines):
                record = next(reader)
                if len(record) != width:
                    if "".join(record[width:] if len(record) >= self._named else record).strip():
                        raise InputError(
                            f"{self.path}, row {first + len(records)}: it has {count_of(len(record), 'cell')}, but "
                            f"the header has {self._named}. A cell that holds {self._separator!r} must be in quotes."
                        )
                    record = (record + [""] * width)[:width]
                records.append(record)
        except csv.Error:
            raise InputError(
                f"{self.path}, row {first + len(records)}: a quote is never closed, or a cell has more than "
                f"{csv.field_size_limit():,} characters."
            ) from None
        return [pa.array(column, pa.string()) for column in zip(*records, strict=True)]

    def _decimal_mark(self, columns: dict[str, Any], place: Place) -> str | None:
        """The mark that most fractions have. None if there are no fractions yet."""
        votes, doubtful = dict.fromkeys(_DECIMAL_MARKS, 0), None
        for (mark, pattern), (name, cells) in itertools.product(_DECIMAL_MARKS.items(), columns.items()):
            if not pc.any(pc.match_substring(cells, pattern[-1])).as_py():
                continue
            cells = trimmed(cells)
            sure = pc.match_substring_regex(cells, _FRACTION.replace("MARK", pattern))
            if (mark, self._separator) != ("point", ","):
                unsure = pc.match_substring_regex(cells, _MAYBE_THOUSANDS.replace("MARK", pattern))
                if not doubtful and (row := pc.index(unsure, True).as_py()) >= 0:
                    doubtful = f"{place(row)}: {name} is {brief(cells[row].as_py())}, whose {mark}", mark
                sure = pc.and_not(sure, unsure)
            votes[mark] += sure.true_count
            if votes[mark] > 1000:
                break
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        if doubtful:
            raise InputError(
                f"{doubtful[0]} may mark decimals or thousands. For decimals, set data.decimal={doubtful[1]}. "
                "Otherwise save the file without thousands separators."
            )
        return None


def _encoding_of(start: bytes, given: str | None) -> str:
    if marked := next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), given):
        return marked
    if start[:2].count(0) == 1:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"
