"""Reads a CSV file as programs and spreadsheets save it."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from rollick.base.errors import InputError, brief, count_of

BLOCK_CHARACTERS = 2**20
MAX_LINE_CHARACTERS = 2**22
CELL_BREAK = "\0"
_HEADER_WITHIN_ROWS = 50
_SEPARATORS = ",;\t|"
_HIDDEN_START = re.compile(r'\ufeff*(?:"?sep=(?P<separator>[^"\w ])"?[,; \t]*\n)?', re.IGNORECASE)
"""What a spreadsheet does not show: a byte-order mark, and a line that names the separator."""
_EXAMPLES = "such as cp1252, utf-16 or utf-16-le"
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "UTF-8", codecs.BOM_UTF16_LE: "UTF-16", codecs.BOM_UTF16_BE: "UTF-16"}
_OTHER_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or an archive. Save the table as CSV",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "compressed. Unpack it first",
    (b"\x89HDF", b"ARROW1"): "an HDF5 or Arrow file. If it is part of a Minari dataset, name that dataset's folder",
    (b"\x93NUMPY", b"\x80\x04", b"\x80\x05"): "a NumPy file or a pickle. Save the table as CSV",
}


class _Header(NamedTuple):
    """A row that may be the header. The first two fields rank it."""

    is_recognised: bool
    filled_cells: int
    separator: str
    row: int
    names: list[str]


def _without_control_marks(text: str) -> str:
    """Drops the mark that DOS puts at a file's end, and keeps `CELL_BREAK` out of the cells."""
    return text.removesuffix("\x1a").replace(CELL_BREAK, "\N{REPLACEMENT CHARACTER}")


class CsvReader:
    """Finds a table's separator and header, and then gives its rows. It opens the file anew for each reading.

    The header is the first row whose names `is_header` accepts, or else the first row that is no title.
    The text is UTF-8 unless `encoding` is given. Errors tell the user to set `encoding_key` for that.
    """

    def __init__(
        self, path: Path, is_header: Callable[[list[str]], bool], encoding: str | None, encoding_key: str
    ) -> None:
        self._path = path
        self._encoding = encoding or "utf-8-sig"
        self._encoding_key = encoding_key
        try:
            "".encode(self._encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"{encoding_key} is {brief(encoding)}; it should be a text encoding, {_EXAMPLES}."
            ) from None
        self._check_start()
        with self._open() as file:
            hidden = _HIDDEN_START.match(self._line(file))
        assert hidden
        self._hidden_characters = hidden.end()
        separators = hidden["separator"] or _SEPARATORS
        candidates = [self._find_header(separator, is_header) for separator in separators]
        header = max(candidates, key=lambda header: header[:2])
        if not header.filled_cells:
            raise InputError(f"{path} is empty: it has no header in its first {_HEADER_WITHIN_ROWS} rows.")
        self._header_row = header.row
        self.separator = header.separator
        self.names = header.names
        self.width = max(count for count, name in enumerate(self.names, 1) if name)
        """How many cells of each row are read. A shorter row is refused, so lower this to ignore the last columns."""

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header that is not blank: its number, and its first `width` cells.

        Rows are numbered as a spreadsheet shows them: blank ones count, and a cell's line breaks do not.
        """
        for numbers, text in self.blocks():
            cells = text.split(CELL_BREAK)
            for index, number in enumerate(numbers):
                yield number, cells[index * self.width : (index + 1) * self.width]

    def blocks(self) -> Iterator[tuple[Sequence[int], str]]:
        """As `rows`, for large files: the numbers of many rows, and all their cells joined by `CELL_BREAK`."""
        with self._open() as file:
            file.read(self._hidden_characters)
            for _ in itertools.islice(self._parser("", file, self.separator), self._header_row):
                pass
            first = self._header_row + 1
            while text := file.read(BLOCK_CHARACTERS) + self._line(file):
                text = _without_control_marks(text).removesuffix("\n")
                if self._needs_no_parsing(text):
                    numbers = range(first, first + text.count("\n") + 1)
                    yield numbers, text.replace(self.separator, CELL_BREAK).replace("\n", CELL_BREAK)
                    first = numbers.stop
                    continue
                rows, first = self._parse(text, file, first)
                if rows:
                    yield list(rows), CELL_BREAK.join(rows.values())

    def _needs_no_parsing(self, text: str) -> bool:
        """Whether every line is one whole row, without quotes. The parser would take most of a dataset's time."""
        if '"' in text or re.search(rf"\n[\s{re.escape(self.separator)}]", f"\n{text}\n"):
            return False
        separators = map(str.count, text.split("\n"), itertools.repeat(self.separator))
        return set(separators) == {self.width - 1}

    def _parse(self, text: str, file: TextIO, number: int) -> tuple[dict[int, str], int]:
        """The joined cells of each row in `text`, by its number; and the number of the next row."""
        parser = self._parser(text + "\n", file, self.separator)
        lines = text.count("\n") + 1
        rows = {}
        usual_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)  # an image as a list exceeds Python's default
        try:
            while parser.line_num < lines:
                cells = next(parser)
                if any(map(str.strip, cells)):
                    # The header and the rows may differ in their trailing separators.
                    if len(cells) < self.width or any(map(str.strip, cells[len(self.names) :])):
                        raise InputError(
                            f"{self._path}, row {number}: it has {count_of(len(cells), 'cell')}, but the header has "
                            f"{self.width}. A cell that holds {self.separator!r} must be in quotes."
                        )
                    rows[number] = CELL_BREAK.join(cells[: self.width])
                number += 1
        except csv.Error:
            raise InputError(
                f"{self._path}, row {number}: a quote is never closed, or a cell has more than "
                f"{MAX_LINE_CHARACTERS:,} characters."
            ) from None
        finally:
            csv.field_size_limit(usual_limit)
        return rows, number

    def _find_header(self, separator: str, is_header: Callable[[list[str]], bool]) -> _Header:
        best = _Header(False, 0, separator, 0, [])
        with self._open() as file, suppress(csv.Error):  # the file has ended, or the separator is another
            file.read(self._hidden_characters)
            rows = self._parser("", file, separator)
            for row, cells in enumerate(itertools.islice(rows, _HEADER_WITHIN_ROWS), 1):
                names = [cell.strip() for cell in cells]
                header = _Header(False, sum(map(bool, names)), separator, row, names)
                if header.filled_cells > 1 and is_header(names):
                    return header._replace(is_recognised=True)
                if header.filled_cells > best.filled_cells and best.filled_cells < 2:  # a title has one cell
                    best = header
        return best

    def _parser(self, text: str, file: TextIO, separator: str) -> Any:
        """Python's parser for `text`, and then for the rest of the file."""

        def later_lines() -> Iterator[str]:
            while line := self._line(file):
                yield _without_control_marks(line)
            raise csv.Error  # the parser would take the file's end for a closing quote

        return csv.reader(itertools.chain(io.StringIO(text), later_lines()), delimiter=separator, skipinitialspace=True)

    def _line(self, file: TextIO) -> str:
        line = file.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{self._path} has a line of more than {MAX_LINE_CHARACTERS:,} characters, the limit.")
        return line

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding=self._encoding) as file:
                yield file
        except OSError as error:
            raise InputError(f"Cannot read {self._path}: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            context = error.object[max(error.start - 12, 0) : error.end + 12]
            raise self._wrong_encoding(f"{error.reason} in {context!r}") from None
        except UnicodeError as error:
            raise self._wrong_encoding(str(error)) from None

    def _check_start(self) -> None:
        """Refuses other formats, and the wrong encodings that would decode without an error."""
        with self._open() as file:
            start = file.buffer.read(8)
        for signatures, problem in _OTHER_FORMATS.items():
            if start.startswith(signatures):
                raise InputError(f"{self._path} is {problem}.")
        for mark, name in _BYTE_ORDER_MARKS.items():
            is_marked = start.startswith(mark) and not start.startswith(codecs.BOM_UTF32_LE)
            if is_marked and mark.decode(self._encoding, errors="replace") not in ("", "\ufeff"):
                raise self._wrong_encoding(f"it starts with the byte-order mark of {name}")
        if "\0" in start.decode(self._encoding, errors="replace")[:4]:
            raise self._wrong_encoding("it has zero bytes, as UTF-16 does")

    def _wrong_encoding(self, cause: str) -> InputError:
        return InputError(
            f"{self._path} is not {self._encoding.removesuffix('-sig').upper()} text: {cause}. Set "
            f"{self._encoding_key} to its encoding, {_EXAMPLES}, or save it as UTF-8."
        )
