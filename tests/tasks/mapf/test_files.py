"""MovingAI's maps and scenarios."""

import random
from pathlib import Path

import numpy as np
import pytest

from rollick import InputError
from rollick.tasks.mapf import files
from support.mapf_tools import drawn

MAP = ["type octile", "height 3", "width 5", "map", ".G.@.", "SOTW.", "...@."]
ROWS = [(0, 0, 2, 2), (4, 2, 4, 0), (2, 0, 0, 1)]


def scenario(rows, size=(5, 3)):
    return ["version 1", *("\t".join(map(str, (0, "a.map", *size, *row, 1.5))) for row in rows)]


def read(grid=MAP, rows=None, agents=3):
    Path("a.map").write_text("\n".join(grid))
    Path("a.scen").write_text("\n".join(rows or scenario(ROWS)))
    return files.read_instance(Path("a.map"), Path("a.scen"), agents)


def test_x_is_the_column_and_an_instance_is_the_first_rows():
    free, starts, goals = read(rows=[*scenario(ROWS), "not a row"], agents=2)
    assert free.astype(int).tolist() == [[1, 1, 1, 0, 1], [1, 0, 0, 0, 1], [1, 1, 1, 0, 1]]
    assert (starts.tolist(), goals.tolist()) == ([[0, 0], [4, 2]], [[2, 2], [4, 0]])


@pytest.mark.parametrize("seed", range(9))
def test_files_as_people_save_them_read_like_clean_ones(seed):
    draw, instance = random.Random(seed), drawn(seed, size=9, agents=20)
    files.write_instance(instance, Path("a"))
    newline, gap = draw.choice(["\n", "\r\n", "\r", " \r\n\r\n"]), draw.choice(["\t", " ", "  \t ", ",", ";"])
    for path in Path("a.map"), Path("a.scen"):
        text = path.read_text().replace("\t", gap).replace("@", draw.choice("@OTW"))
        text = draw.choice(["", "\n"]) + text.removesuffix(draw.choice(["", "\n"]))
        path.write_bytes(text.replace("\n", newline).encode(["utf-8", "utf-8-sig"][seed % 2]))
    for actual, expected in zip(files.read_instance(Path("a.map"), Path("a.scen"), 20), instance, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, 1, 0, 1), r"the start \(1, 1\) is on a wall"),
        ((2, 0, 3, 0), r"the goal \(3, 0\) is on a wall"),
        ((2, 0, 2, 2), r"the goal \(2, 2\) is repeated from line 2"),
        ((0, 0, 0, 1), r"the start \(0, 0\) is repeated from line 2"),
        ((2, 0, 4, 1), r"the goal \(4, 1\) is unreachable"),
        ((2, 0, 0, 3), r"the goal \(0, 3\) is outside"),
        ((-1, 0, 0, 1), r"the start \(-1, 0\) is outside"),
        ((2, 0, 0), "a row has bucket"),
        ((2, 0, 0.5, 1), "a row has bucket"),
    ],
    ids=str,
)
def test_a_bad_row_is_reported_with_its_line(row, message):
    *good, bad = scenario([*ROWS[:2], row])
    with pytest.raises(InputError, match=rf"a\.scen, line 5: {message}"):
        read(rows=[*good, "", bad])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"agents": 4}, "a.scen, line 4: it ends here, with 3 of the 4 agents"),
        ({"agents": 0}, "must be from 1 to 10,000"),
        ({"rows": scenario(ROWS, (3, 5))}, "line 2: it is for a 3x5 map, but a.map is 5x3"),
        ({"grid": MAP[:-1]}, "a.map, line 6: it ends after 2 rows"),
        ({"grid": [*MAP, "....."]}, "a.map, line 8: there are more rows"),
        ({"grid": [*MAP[:-1], "...."]}, "a.map, line 7: the row has 4 cells"),
        ({"grid": [*MAP[:-1], "..#.."]}, "a.map, line 7: '#' at x = 2"),
        ({"grid": ["height 99999", *MAP[2:]]}, "a.map, line 1: the height must be a whole number from 1 to 2048"),
        ({"grid": scenario(ROWS)}, "a.map, line 1: a map starts with"),
        ({"grid": []}, "a.map holds no map"),
        ({"grid": [" " * (files.MOST_BYTES + 1)]}, "the limit is 16 MiB"),
    ],
    ids=range(11),
)
def test_a_file_that_does_not_fit_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        read(**given)


@pytest.mark.parametrize("name", ["a.map", "a.scen"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_another_encoding_is_refused(name, encoding):
    read()
    Path(name).write_text(Path(name).read_text() + "é", encoding)
    with pytest.raises(InputError, match=rf"{name}.* not UTF-8.*Save the file as UTF-8"):
        files.read_instance(Path("a.map"), Path("a.scen"), 3)


@pytest.mark.learning
def test_damaged_bytes_give_an_input_error_or_a_sound_instance():
    draw, refused = random.Random(0), 0
    for _ in range(200):
        read()
        path = Path(draw.choice(["a.map", "a.scen"]))
        place = draw.randrange(len(clean := path.read_bytes()))
        odd = draw.choice([draw.randbytes(draw.randrange(3)), str(draw.randrange(9)).encode()])
        path.write_bytes(clean[:place] + odd + clean[place + 1 :])
        try:
            free, starts, goals = files.read_instance(Path("a.map"), Path("a.scen"), 3)
        except InputError:
            refused += 1
            continue
        assert all(free[*places.T[::-1]].all() and len(np.unique(places, axis=0)) == 3 for places in (starts, goals))
    assert 50 < refused < 195


def test_a_scenario_finds_its_map_in_a_folder_beside_its_own():
    read()
    for name, folder in (("a.map", Path("set/maps")), ("a.scen", Path("set/scens"))):
        folder.mkdir(parents=True)
        Path(name).rename(folder / name)
    assert files.find_scenarios(Path("set/scens")) == [(Path("set/maps/a.map").absolute(), Path("set/scens/a.scen"))]
    with pytest.raises(InputError, match=r"holds no \.scen file that matches b\*"):
        files.find_scenarios(Path("set"), "b*")
    Path("set/maps/a.map").unlink()
    with pytest.raises(InputError, match=r"line 2: its map 'a\.map' is in neither"):
        files.find_scenarios(Path("set"))


@pytest.mark.parametrize("name", ["a" * 5000, "a\0.map"], ids=["long", "null"])
def test_a_map_name_that_no_file_can_have_is_not_found(name):
    Path("a.scen").write_text(f"version 1\n0 {name} 2 1 0 0 1 0 1\n")
    with pytest.raises(InputError, match="line 2: its map"):
        files.find_scenarios(Path())
