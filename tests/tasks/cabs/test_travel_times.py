"""A user's table of travel times."""

import random
from pathlib import Path

import numpy as np
import pytest

from rollick import InputError
from rollick.tasks.cabs import Cabs
from rollick.tasks.cabs.travel_times import MOST_BYTES, read_travel_times
from rollick.tasks.cabs.world import DAYS, World
from support.cab_tables import HEADER, rows_of, write_table

WORLD = World.from_seed(3)
ROWS = rows_of(WORLD)


@pytest.mark.parametrize("seed", range(6))
def test_a_spreadsheets_export_reads_like_a_clean_file(seed):
    draw = random.Random(seed)
    separator, order = draw.choice(",;\t"), draw.sample(range(6), 6)
    day = draw.choice([str, DAYS.__getitem__, lambda number: DAYS[number][:3].upper()])
    hour = draw.choice(["{}", "{:02}:00", "{}:00:00"])
    hours = draw.choice(["{}", " {} ", '"{}"', "{}.0", '"{},00"'])
    rows = [[*row[:2], day(row[2]), hour.format(row[3]), hours.format(row[4]), '"café;\n,"'] for row in ROWS]
    rows += [[2, 2, 0, 0, 0, ""], [""] * 6, [" "] * 6]
    draw.shuffle(rows)
    table = [[row[column] for column in order] for row in [[*map(str.title, HEADER), "Note"], *rows]]
    title = draw.choice([[], [["Travel times, by hour"], []], [[f"sep={separator}"]]])
    encoding = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"][seed]
    name = write_table(title + table, "times.csv", separator, draw.choice(["\n", "\r\n", "\r"]), encoding)
    if seed > 1:
        with pytest.raises(InputError, match=r"times\.csv is not UTF-8 text: .* Set env\.kwargs\.encoding"):
            read_travel_times(name)
    hours = read_travel_times(name, encoding if seed > 1 else None)
    np.testing.assert_array_equal(hours, WORLD.travel_hours * ~np.eye(5, dtype=bool)[..., None])


def test_the_env_takes_the_files_encoding():
    name = write_table([[*HEADER, "note"], *ROWS], encoding="utf-16")
    np.testing.assert_array_equal(Cabs(1, travel_times=name, encoding="utf-16").world.reward, WORLD.reward)
    for encoding in ("hex", "no such", 8):
        with pytest.raises(InputError, match=r"env\.kwargs\.encoding is .*; it should be a text encoding"):
            Cabs(1, travel_times=name, encoding=encoding)


def test_numpys_savetxt_reads_like_a_clean_file():
    np.savetxt("times.csv", ROWS, delimiter=",", header=",".join(HEADER))
    np.testing.assert_array_equal(read_travel_times("times.csv"), read_travel_times(write_table([HEADER, *ROWS])))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        *(
            ([0, 1, 0, 2, hours], "hours is .* from 1 to 11")
            for hours in (0, 12, -1, 2.5, "nan", "", '"1,000"', "2:30", "1e999")
        ),
        ([0, 1, 0, 2], "it has 4 cells, but the header has 5"),
        ([0, 1, 0, 2, 2, 5], "it has 6 cells, but the header has 5"),
        ([5, 1, 0, 2, 3], "from is '5'; it must be a whole number from 0 to 4"),
        ([0, 1, 7, 2, 3], "day is '7'.* from 0 to 6, or a weekday's name"),
        ([0, 1, 0, "2:30", 3], "hour is '2:30'"),
        ([0, 1, 0, 0, 3], "the drive from 0 to 1 on day 0 at hour 0 is in row 3 too"),
        ([0, 1, 0, 2, '"3'], "a quote is never closed"),
        ([0, 1, 0, 2, '"' + "3" * 200_000], ".*a cell has more than 4,194,304 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_reported_with_its_number(row, message):
    with pytest.raises(InputError, match=rf"times\.csv, row 6: {message}"):
        read_travel_times(write_table([["A title"], HEADER, *ROWS[:2], [], row, *ROWS[3:]]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "is empty"),
        (ROWS, "rows names the columns from, to, day, hour, hours"),
        ([[*HEADER, "hours"]], "two columns are called hours"),
        ([HEADER, *ROWS[:25], *ROWS[28:]], "no row for the drive from 0 to 1 on day 1 at hour 1, nor for 2 more"),
        ([["PK\x03\x04"]], "Save the table as CSV"),
        ([["x" * MOST_BYTES]], "the limit is 2 MB"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_whole_table_is_refused(rows, message):
    with pytest.raises(InputError, match=rf"times\.csv.*{message}"):
        read_travel_times(write_table(rows))


def test_damaged_bytes_give_an_input_error_or_a_table_within_the_limits():
    draw, clean = random.Random(0), Path(write_table([HEADER, *ROWS])).read_bytes()
    for _ in range(50):
        place = draw.randrange(200)
        Path("times.csv").write_bytes(clean[:place] + draw.randbytes(draw.randrange(4)) + clean[place + 1 :])
        try:
            hours = read_travel_times("times.csv")[~np.eye(5, dtype=bool)]
        except InputError:
            continue
        assert hours.min() >= 1 and hours.max() <= 11
