"""`--table`: a row for each episode, as CSV or Parquet."""

import csv
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.base.errors import require_extra
from rollick.base.new_files import checked_path, drafted, writing

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")  # noqa: RUF001 (some spreadsheets take the wide forms too)


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="backslashreplace").decode()  # A path may hold bytes that are not valid text.


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula. Numbers need none."""
    if value is None or type(value) in (int, float):
        return value
    text = _as_text(value)
    return f"'{text}" if _FORMULA.match(text) else text


class EpisodeTable:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = checked_path(path, (".csv", ".parquet"))
        self._is_csv = self.path.suffix.lower() == ".csv"
        if not self._is_csv:
            require_extra("pyarrow", "data", "A table in Parquet")
        self._rows: list[dict[str, Any]] = []
        self._labels: dict[str, None] = {}

    def add(self, labels: dict[str, Any], rows: list[dict[str, Any]]) -> None:
        self._labels |= dict.fromkeys(labels)
        self._rows += [labels | row for row in rows]

    def write(self) -> None:
        if not self._rows:
            return
        names = list(self._labels | dict.fromkeys(name for row in self._rows for name in row))
        with drafted(self.path) as draft, writing(self.path):
            (self._write_csv if self._is_csv else self._write_parquet)(draft, names)

    def _write_csv(self, path: Path, names: list[str]) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(_cell, names))
            writer.writerows([_cell(row.get(name)) for name in names] for row in self._rows)

    def _write_parquet(self, path: Path, names: list[str]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        def column(values: list[Any]) -> Any:
            kinds = {type(value) for value in values if value is not None}
            if kinds <= {int, float} or kinds == {bool}:
                with suppress(OverflowError, pa.ArrowException):  # An integer may be too large for Arrow.
                    return pa.array(values)
            return pa.array([None if value is None else _as_text(value) for value in values], pa.string())

        columns = {_as_text(name): column([row.get(name) for row in self._rows]) for name in names}
        pq.write_table(pa.table(columns), path, compression="zstd")
