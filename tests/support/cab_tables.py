"""Travel times as a user's table."""

import itertools
from pathlib import Path

HEADER = ["from", "to", "day", "hour", "hours"]


def rows_of(world):
    drives = itertools.product(world.rides, range(7), range(24))
    return [[*ride, day, hour, int(world.travel_hours[*ride, 24 * day + hour])] for ride, day, hour in drives]


def write_table(rows, name="times.csv", separator=",", newline="\n", encoding="utf-8"):
    Path(name).write_bytes("".join(separator.join(map(str, row)) + newline for row in rows).encode(encoding))
    return name
