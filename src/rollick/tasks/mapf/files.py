"""MovingAI's `.map` and `.scen` files (Sturtevant, 2012; Stern et al., 2019)."""

import csv
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from rollick import InputError
from rollick.tasks.mapf.instance import LONGEST_SIDE, Flags, Graph, Instance, check_size

MOST_BYTES = 16 * 2**20
_FREE, _BLOCKED = ".GS", "@OTW"
_COLUMNS = "bucket, map, width, height, start x, start y, goal x, goal y and length"


class _Row(NamedTuple):
    line: int
    map_name: str
    numbers: list[int]  # width, height, start x, start y, goal x, goal y


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is too large: the limit is {MOST_BYTES // 2**20} MiB.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {number}: the text's encoding is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text[:2]:
        raise InputError(f"{path} is not UTF-8 text: it has zero bytes, as UTF-16 does. Save the file as UTF-8.")
    for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
        if line := line.strip().strip(",;\x1a").strip():
            yield number, line


def _is_whole(text: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,9}", text) is not None


def read_map(path: Path) -> Flags:
    """[y, x]: whether each cell is free."""
    lines = _lines(path)
    sides: dict[str, int] = {}
    for number, line in lines:
        key, *values = line.lower().split()
        if key == "map" and not values and len(sides) == 2:
            break
        if key in ("height", "width"):
            if len(values) != 1 or not _is_whole(values[0]) or not 1 <= int(values[0]) <= LONGEST_SIDE:
                raise InputError(f"{path}, line {number}: the {key} must be a whole number from 1 to {LONGEST_SIDE}.")
            sides[key] = int(values[0])
        elif key != "type":
            raise InputError(
                f"{path}, line {number}: a map starts with the lines 'type octile', 'height H', 'width W' and 'map', "
                f"but this one is {line[:40]!r}."
            )
    else:
        raise InputError(f"{path} holds no map: it has no line 'map' after its height and width.")
    rows: list[str] = []
    for number, line in lines:
        if odd := re.search(f"[^{_FREE}{_BLOCKED}]", line):
            raise InputError(
                f"{path}, line {number}: {odd[0]!r} at x = {odd.start()} is neither free ({' '.join(_FREE)}) nor "
                f"blocked ({' '.join(_BLOCKED)})."
            )
        if len(line) != sides["width"]:
            raise InputError(
                f"{path}, line {number}: the row has {len(line)} cells, but the width is {sides['width']}."
            )
        if len(rows) == sides["height"]:
            raise InputError(f"{path}, line {number}: there are more rows than the height, {sides['height']}.")
        rows.append(line)
    if len(rows) < sides["height"]:
        raise InputError(f"{path}, line {number}: it ends after {len(rows)} rows, but the height is {sides['height']}.")
    return np.isin(np.frombuffer("".join(rows).encode(), np.uint8), list(_FREE.encode())).reshape(len(rows), -1)


def _read_rows(path: Path, count: int) -> list[_Row]:
    rows: list[_Row] = []
    number = 1
    for number, line in _lines(path):
        if not rows and re.match(r'"?version\b', line, re.IGNORECASE):
            continue
        fields = line.split()
        if separator := next((mark for mark in ";," if line.count(mark) >= 8 and len(line) < 10_000), None):
            fields = next(csv.reader([line], delimiter=separator))
        fields = [field.strip('" ') for field in fields]
        # Counted from the end, since a map's name may hold spaces.
        if len(fields) < 9 or not all(map(_is_whole, fields[-7:-1])):
            raise InputError(f"{path}, line {number}: a row has {_COLUMNS}, but this one is {line[:80]!r}.")
        rows.append(_Row(number, " ".join(fields[1:-7]), [int(field) for field in fields[-7:-1]]))
        if len(rows) == count:
            return rows
    raise InputError(f"{path}, line {number}: it ends here, with {len(rows)} of the {count} agents.")


def read_instance(map_path: Path, scenario: Path, agents: int) -> Instance:
    """The scenario's first rows. The later ones, and every length, are not looked at."""
    free = read_map(map_path)
    check_size(agents, int(free.sum()))
    rows = _read_rows(scenario, agents)
    height, width = free.shape
    line_of: dict[tuple[str, int, int], int] = {}
    for line, _, numbers in rows:
        at = f"{scenario}, line {line}:"
        if numbers[:2] != [width, height]:
            raise InputError(
                f"{at} it is for a {numbers[0]}x{numbers[1]} map, but {map_path} is {width}x{height}. "
                f"A row has {_COLUMNS}."
            )
        for name, (x, y) in (("start", numbers[2:4]), ("goal", numbers[4:])):
            if not (0 <= x < width and 0 <= y < height):
                raise InputError(f"{at} the {name} ({x}, {y}) is outside the map. Both count from 0.")
            if not free[y, x]:
                raise InputError(f"{at} the {name} ({x}, {y}) is on a wall of {map_path}. x is the column.")
            if (earlier := line_of.setdefault((name, x, y), line)) != line:
                raise InputError(f"{at} the {name} ({x}, {y}) is repeated from line {earlier}.")
    places = np.array([row.numbers for row in rows], np.int32)
    starts, goals = places[:, 2:4], places[:, 4:]
    graph = Graph(free)
    parts = graph.parts()
    for row, is_reachable in zip(rows, parts[graph.cells(starts)] == parts[graph.cells(goals)], strict=True):
        if not is_reachable:
            start, goal = tuple(row.numbers[2:4]), tuple(row.numbers[4:])
            raise InputError(f"{scenario}, line {row.line}: the goal {goal} is unreachable from the start {start}.")
    return Instance(free, starts, goals)


def find_scenarios(folder: Path, pattern: str = "*") -> list[tuple[Path, Path]]:
    """The scenarios in a folder and below it whose names match, each after its map."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. It should hold .scen and .map files.")
    scenarios = sorted(
        path
        for path in folder.rglob("*.[sS][cC][eE][nN]")
        if not path.name.startswith(".") and any(fnmatch.fnmatch(name, pattern) for name in (path.name, path.stem))
    )
    if not scenarios:
        raise InputError(f"{folder} holds no .scen file{'' if pattern == '*' else f' that matches {pattern}'}.")
    return [(_map_of(path), path) for path in scenarios]


def _map_of(scenario: Path) -> Path:
    """MovingAI's archives unpack maps and scenarios into folders side by side."""
    [row] = _read_rows(scenario, 1)
    name = PureWindowsPath(row.map_name).name
    home = scenario.absolute().parent
    for path in (scenario.parent / name, scenario.with_suffix(".map"), home.parent / name):
        if os.path.isfile(path):  # noqa: PTH113 (never raises, whatever the name)
            return path
    others = sorted(path for path in home.parent.glob("*/*.map") if path.name == name)
    if len(others) == 1:
        return others[0]
    where = f"both {others[0].parent} and {others[1].parent}" if others else "neither its folder nor one beside that"
    raise InputError(f"{scenario}, line {row.line}: its map {name[:200]!r} is in {where}. Put it beside the scenario.")


def write_instance(instance: Instance, stem: Path) -> None:
    """Writes STEM.map and STEM.scen. The lengths are -1, for unknown."""
    height, width = instance.free.shape
    grid = ["".join(row) for row in np.where(instance.free, ".", "@")]
    rows = [
        "\t".join(map(str, (0, f"{stem.name}.map", width, height, *start, *goal, -1)))
        for start, goal in zip(instance.starts.tolist(), instance.goals.tolist(), strict=True)
    ]
    header = ["type octile", f"height {height}", f"width {width}", "map"]
    for suffix, lines in (("map", header + grid), ("scen", ["version 1", *rows])):
        with Path(f"{stem}.{suffix}").open("x", encoding="utf-8", newline="\n") as file:
            file.write("\n".join(lines) + "\n")
