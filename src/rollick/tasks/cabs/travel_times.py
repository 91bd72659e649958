"""Reads a user's travel times from a CSV file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rollick import InputError
from rollick.extend import CsvReader
from rollick.tasks.cabs.world import DAY_HOURS, DAYS, LONGEST_HOURS, PLACES, WEEK_HOURS, Integers

MOST_BYTES = 2_000_000
_HIGHEST = {"from": PLACES - 1, "to": PLACES - 1, "day": len(DAYS) - 1, "hour": DAY_HOURS - 1, "hours": LONGEST_HOURS}
# "1,000" and "1.000" may be a thousand, unless an exponent follows.
_NUMBER = re.compile(r"\+?\d+([.,]\d{0,2}|([.,]\d*)?[eE][+-]?\d+)?", re.ASCII)
_DAY_NUMBERS = {name.lower(): number for number, day in enumerate(DAYS) for name in (day, day[:3])}


def read_travel_times(path: str | os.PathLike[str], encoding: str | None = None) -> Integers:
    """The hours of each drive as [from, to, clock], with zeros from a place to itself."""
    hours, row_of = np.zeros((2, PLACES, PLACES, WEEK_HOURS), np.int64)
    for row, cells in _rows(path, encoding):
        where = f"{path}, row {row}"
        start, end, day, hour = (_number(cells, name, 0, where) for name in ("from", "to", "day", "hour"))
        if start == end:  # a full matrix has such rows, but nobody drives them
            continue
        drive = start, end, DAY_HOURS * day + hour
        if row_of[drive]:
            raise InputError(f"{where}: {_name_of(*drive)} is in row {row_of[drive]} too. Keep one.")
        hours[drive] = _number(cells, "hours", 1, where)
        row_of[drive] = row
    if missing := [drive for drive in np.argwhere(row_of == 0).tolist() if drive[0] != drive[1]]:
        others = f", nor for {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise InputError(
            f"{path} has no row for {_name_of(*missing[0])}{others}. It needs one for every two places, day and hour."
        )
    return hours


def _name_of(start: int, end: int, clock: int) -> str:
    return f"the drive from {start} to {end} on day {clock // DAY_HOURS} at hour {clock % DAY_HOURS}"


def _plain_names(names: list[str]) -> list[str]:
    return [name.lstrip("# ").lower() for name in names]  # NumPy puts a # before a header


def _is_header(names: list[str]) -> bool:
    return _HIGHEST.keys() <= set(_plain_names(names))


def _rows(given: str | os.PathLike[str], encoding: str | None) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number, and its cells by name."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (never raises)
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise InputError(f"env.kwargs.travel_times: {given} cannot be read: there is no such file.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is too large for a table of travel times: the limit is {MOST_BYTES // 10**6} MB.")
    reader = CsvReader(path, _is_header, encoding, "env.kwargs.encoding")
    if not _is_header(reader.names):
        raise InputError(f"{path}: none of its first rows names the columns {', '.join(_HIGHEST)}.")
    names = _plain_names(reader.names)
    if repeated := [name for name in _HIGHEST if names.count(name) > 1]:
        raise InputError(f"{path}: two columns are called {repeated[0]}. Keep one.")
    reader.width = max(map(names.index, _HIGHEST)) + 1  # a row may end before a column of notes
    for number, cells in reader.rows():
        yield number, dict(zip(names, cells, strict=False))


def _number(cells: dict[str, str], name: str, lowest: int, where: str) -> int:
    text = cells[name].strip()
    if name == "day" and text.lower() in _DAY_NUMBERS:
        return _DAY_NUMBERS[text.lower()]
    digits = re.sub(r"(:00){1,2}$", "", text) if name == "hour" else text
    value = float(digits.replace(",", ".")) if _NUMBER.fullmatch(digits) else -1
    if value not in range(lowest, _HIGHEST[name] + 1):
        shown = f"{text!r:.40}" if text else "empty"
        also = ", or a weekday's name" if name == "day" else ""
        raise InputError(
            f"{where}: {name} is {shown}; it must be a whole number from {lowest} to {_HIGHEST[name]}{also}."
        )
    return int(value)
