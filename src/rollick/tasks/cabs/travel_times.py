"""Reads a user's travel times from a CSV file."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from rollick import InputError
from rollick.tasks.cabs.world import DAY_HOURS, DAYS, LONGEST_HOURS, PLACES, WEEK_HOURS, Integers

MOST_BYTES = 2_000_000
_HIGHEST = {"from": PLACES - 1, "to": PLACES - 1, "day": len(DAYS) - 1, "hour": DAY_HOURS - 1, "hours": LONGEST_HOURS}
_HEADER_WITHIN_LINES = 50
# "1,000" and "1.000" may be a thousand, unless an exponent follows.
_NUMBER = re.compile(r"\+?\d+([.,]\d{0,2}|([.,]\d*)?[eE][+-]?\d+)?", re.ASCII)
_DAY_NUMBERS = {name.lower(): number for number, day in enumerate(DAYS) for name in (day, day[:3])}


def read_travel_times(path: str | os.PathLike[str]) -> Integers:
    """[from, to, clock], with zeros from a place to itself."""
    hours, lines = np.zeros((2, PLACES, PLACES, WEEK_HOURS), np.int64)
    for line, cells in _rows(_text_of(path), os.fspath(path)):
        where = f"{path}, line {line}"
        start, end, day, hour = (_number(cells, name, 0, where) for name in ("from", "to", "day", "hour"))
        if start == end:  # a full matrix has such rows, but nobody drives them
            continue
        drive = start, end, DAY_HOURS * day + hour
        if lines[drive]:
            raise InputError(f"{where}: {_name_of(*drive)} is on line {lines[drive]} too. Keep one.")
        hours[drive], lines[drive] = _number(cells, "hours", 1, where), line
    if missing := [drive for drive in np.argwhere(lines == 0).tolist() if drive[0] != drive[1]]:
        others = f", nor for {len(missing) - 1:,} more" if missing[1:] else ""
        raise InputError(
            f"{path} has no row for {_name_of(*missing[0])}{others}. It needs one for every two places, day and hour."
        )
    return hours


def _name_of(start: int, end: int, clock: int) -> str:
    return f"the drive from {start} to {end} on day {clock // DAY_HOURS} at hour {clock % DAY_HOURS}"


def _text_of(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"env.kwargs.travel_times: {path} cannot be read: {reason}.") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is too large for a table of travel times: the limit is {MOST_BYTES // 10**6} MB.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    # All that is read is ASCII, so a title or a note in an older encoding does no harm.
    return content.decode(json.detect_encoding(content), errors="replace").removesuffix("\x1a")


def _header(lines: list[str], path: str) -> tuple[int, str, list[str]]:
    """Its line's number, its separator and its names."""
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1):
        for separator in ",;\t|":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                names = [cell.strip().lstrip("\ufeff# ").lower() for cell in cells]
                if _HIGHEST.keys() <= set(names):
                    for name in (name for name in _HIGHEST if names.count(name) > 1):
                        raise InputError(f"{path}, line {number}: two columns are called {name}. Keep one.")
                    return number, separator, names
    raise InputError(f"{path}: none of its first {_HEADER_WITHIN_LINES} lines names the columns {', '.join(_HIGHEST)}.")


def _rows(text: str, path: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Those that are not blank, each with the number of its first line."""
    lines = io.StringIO(text, newline=None).readlines()
    header, separator, names = _header(lines, path)
    reader, line = csv.reader(lines[header:], delimiter=separator, skipinitialspace=True), header + 1
    try:
        for row in reader:
            if "".join(row[len(names) :]).strip():
                raise InputError(f"{path}, line {line}: it has {len(row)} cells, but the header has {len(names)}.")
            if "".join(row).strip():
                yield line, dict(zip(names, map(str.strip, row), strict=False))
            line = header + 1 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Is a quote left open?") from None


def _number(cells: dict[str, str], name: str, lowest: int, where: str) -> int:
    text = cells.get(name, "")
    if name == "day" and text.lower() in _DAY_NUMBERS:
        return _DAY_NUMBERS[text.lower()]
    number = _NUMBER.fullmatch(re.sub(r"(:00){1,2}$", "", text) if name == "hour" else text)
    if not number or (value := float(number[0].replace(",", "."))) not in range(lowest, _HIGHEST[name] + 1):
        found, also = f"{text!r:.40}" if text else "empty", ", or a weekday's name" if name == "day" else ""
        raise InputError(
            f"{where}: {name} is {found}; it must be a whole number from {lowest} to {_HIGHEST[name]}{also}."
        )
    return int(value)
