"""A CSV as a spreadsheet saves it gives the data of a clean one, or an error."""

import codecs
import contextlib
import csv
import io
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollick import InputError
from rollick.data.datasets import csv_file
from support.dataset_files import PLAIN, log, read, write_table

ENCODINGS = [
    (b"", "utf-8"),
    (b"", "cp1252"),
    (b"", "utf-16-le"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
NUMBERS = st.floats(-(2.0**40), 2.0**40, width=32)
NOTES = st.text('a é,;\t"\n', max_size=6)
HEADER = "observation_0;observation_1;action\n"


def cloned(text, encoding="utf-8", **keys):
    Path("a.csv").write_bytes(text.encode(encoding))
    return read("a.csv", PLAIN, outcomes=False, **keys).inputs.observation.tolist()


@pytest.mark.learning
@settings(max_examples=100)
@given(st.lists(st.tuples(NUMBERS, NUMBERS, NOTES), min_size=1, max_size=8), st.data())
@pytest.mark.slow
def test_any_mix_of_a_spreadsheets_habits_gives_the_same_data_and_row_numbers(rows, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    separator, mark, padding, ending = pick(*",;\t"), pick(*".,"), pick("", " ", "\xa0"), pick("\n", "\r\n", "\r")
    true, false = pick(("1", "0"), ("TRUE", "FALSE"), ("WAHR", "FALSCH"))
    trailing, blank = [""] * pick(0, 2), pick([], [""] * 7, [" "])
    records = [
        *pick([], [["Log of trials"], []]),
        ["Größe", "y", "note", " Action", "reward", "terminated", *trailing[: pick(0, 2)]],
    ]
    for x, y, note in rows:
        numbers = [padding + f"{number:.9E}".replace(".", mark) + padding for number in (x, y, 2, x)]
        records += [blank] * pick(0, 0, 2) + [[*numbers[:2], note, *numbers[2:], pick(true, true.lower()), *trailing]]
    dialect = {"delimiter": separator, "quoting": pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)}
    start, (marker, encoding), characters = pick("", f"sep={separator}\n"), pick(*ENCODINGS), pick(1, 90, 2**20)

    def read_back():
        text = io.StringIO()
        csv.writer(text, lineterminator="\n", **dialect).writerows([*records, blank])
        Path("a.csv").write_bytes(marker + (start + text.getvalue()).replace("\n", ending).encode(encoding))
        with mock.patch.object(csv_file, "BLOCK_CHARACTERS", characters):
            return read("a.csv", PLAIN, columns={"observation": ["Größe", "y"]}, ends="terminated")

    found = read_back()
    assert found.inputs.observation.tolist() == [[x, y] for x, y, _ in rows]
    assert found.reward.tolist() == [x for x, _, _ in rows] and (found.action == 2).all() and found.terminated.all()
    records[-1][3], records[-1][5] = "7", false
    with pytest.raises(InputError, match=f"a.csv, row {len(records)}: Action is 7"):
        read_back()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,234;5;0", "row 2: observation_0 is '1,234', whose comma may mark decimals or thousands"),
        ("1;5;0\n1.234;5;0", "row 3: .*whose point may mark decimals or thousands"),
        ("0,5;0,25;0\n1.234;5;0", "row 3: observation_0 holds '1.234'.*without thousands separators"),
        ("0.5;0.25;0\n1,234;5;0", "row 3: observation_0 holds '1,234'.*without thousands separators"),
        ("0,5;1.234,5;0", "row 2: observation_1 holds '1.234,5'"),
        ("1 234;1;0", "row 2: .*without thousands separators"),
        ("(0,5);1;0", r"row 2: observation_0 holds '\(0,5\)'"),
        ("1;1;0\n#DIV/0!;1;0", "row 3: observation_0 holds '#DIV/0!'"),
        ("1;1;0\n1;1;0;4", "row 3: it has 4 cells, but the header has 3"),
        ("1;1;0;\n1;1;0;4", "row 3: it has 4 cells"),
        ("1;1;0\n\n1;1", "row 4: it has 2 cells"),
        ('1;1;0\n1;1;"0\n1;1;0', "row 3: a quote is never closed"),
        ('1;1;0\n1;1;"0', "row 3: a quote is never closed"),
        ("[1 ... 2];1;0", "NumPy shortens long arrays"),
    ],
)
def test_what_could_be_misread_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        cloned(HEADER + rows)


def test_the_decimal_mark_follows_from_other_cells_or_from_the_config():
    assert cloned(HEADER + "1,125;0,5;0") == cloned(HEADER + "1.125;0.5;0") == [[1.125, 0.5]]
    assert (
        cloned(HEADER + "1,125;5;0", decimal="comma") == cloned(HEADER.replace(";", ",") + "1.125,5,0") == [[1.125, 5]]
    )


def test_another_code_page_matters_only_for_names():
    assert cloned("observation_0;observation_1;action;メモ\n1;2;0;表", "shift_jis") == [[1, 2]]
    columns = {"observation": ["угол", "путь"]}
    Path("b.csv").write_bytes("угол;путь;action\n1;2;0".encode("cp1251"))
    assert read("b.csv", PLAIN, outcomes=False, columns=columns, encoding="cp1251").inputs.observation.tolist() == [
        [1, 2]
    ]


def test_an_endless_line_is_refused():
    with pytest.raises(InputError, match="more than 4,194,304 characters"):
        cloned(HEADER + "1" * 7_000_000)


@pytest.mark.learning
@pytest.mark.parametrize("path", ["log.csv", "log.parquet"])
def test_damage_gives_an_input_error_or_usable_data(path):
    table = log(action_mask=[[1, 1, 1]] * 6, episode=list("aaabbb"))
    clean, random = Path(write_table(path, table)).read_bytes(), np.random.default_rng(0)
    for _ in range(150):
        damaged = bytearray(clean)
        for at in random.integers(len(clean), size=2):
            damaged[at] = random.choice([*b'\0\n",;[].-e\xff', random.integers(256)])
        Path(path).write_bytes(damaged)
        with contextlib.suppress(InputError):
            data = read(path, actions=3)
            assert np.isfinite(data.inputs.observation).all() and np.isin(data.action, [0, 1, 2]).all()
