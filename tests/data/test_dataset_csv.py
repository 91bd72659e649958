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
from rollick.data import csv_reader
from support.dataset_files import PLAIN, log, read, write_table

ENCODINGS = [
    # The byte-order mark, the encoding, and data.encoding.
    (b"", "utf-8", None),
    (codecs.BOM_UTF8, "utf-8", None),
    (codecs.BOM_UTF8, "utf-8", "utf-8"),
    (b"", "cp1252", "cp1252"),
    (b"", "utf-16-le", "utf-16-le"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "utf-16"),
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

    separator, mark, padding, ending = pick(*",;\t|"), pick(*".,"), pick("", " ", "\xa0"), pick("\n", "\r\n", "\r")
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
    start, end, characters = pick("", f"sep={separator}\n"), pick("", "\x1a"), pick(1, 90, 2**20)
    marker, encoding, named = pick(*ENCODINGS)

    def read_back():
        text = io.StringIO()
        csv.writer(text, lineterminator="\n", **dialect).writerows([*records, blank])
        Path("a.csv").write_bytes(marker + (start + text.getvalue() + end).replace("\n", ending).encode(encoding))
        with mock.patch.object(csv_reader, "BLOCK_CHARACTERS", characters):
            return read("a.csv", PLAIN, columns={"observation": ["Größe", "y"]}, ends="terminated", encoding=named)

    actual = read_back()
    assert actual.inputs.observation.tolist() == [[x, y] for x, y, _ in rows]
    assert actual.reward.tolist() == [x for x, _, _ in rows] and (actual.action == 2).all() and actual.terminated.all()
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


@pytest.mark.parametrize(
    ("encoding", "named", "cause"),
    [
        ("cp1251", None, "UTF-8 text: invalid .* byte in"),
        ("utf-16", None, "UTF-8 text: it starts with the byte-order mark of UTF-16"),
        ("utf-16-le", None, "UTF-8 text: it has zero bytes"),
        ("utf-16-be", None, "UTF-8 text: it has zero bytes"),
        ("utf-32", None, "UTF-8 text"),
        ("utf-16-le", "utf-16", "UTF-16 text: .*does not start with BOM"),
        ("utf-16", "latin-1", "LATIN-1 text: it starts with the byte-order mark of UTF-16"),
        # Otherwise the mark would spoil the first name, and the observation would start at the second column.
        ("utf-8-sig", "latin-1", "LATIN-1 text: it starts with the byte-order mark of UTF-8"),
    ],
)
def test_another_encoding_is_refused_until_the_config_names_it(encoding, named, cause):
    Path("a.csv").write_bytes("observation_0;observation_1;action;note\n1;2;0;угол".encode(encoding))
    with pytest.raises(InputError, match=rf"a\.csv is not {cause}.* Set data\.encoding"):
        read("a.csv", outcomes=False, actions=3, encoding=named)
    assert read("a.csv", outcomes=False, actions=3, encoding=encoding).inputs.observation.tolist() == [[1, 2]]


@pytest.mark.parametrize(("encoding", "named"), [("utf-16-le", "cp1252"), ("utf-16-be", "utf-16-le")])
def test_a_byte_order_mark_shows_the_wrong_encoding_whatever_follows_it(encoding, named):
    Path("a.csv").write_bytes(f"\ufeff走行記録\n{HEADER}1;2;0".encode(encoding))
    with pytest.raises(InputError, match=r"byte-order mark of UTF-16\. Set data\.encoding"):
        read("a.csv", PLAIN, outcomes=False, encoding=named)


def test_an_encoding_that_is_not_for_text_is_refused():
    Path("a.csv").write_text(HEADER)
    with pytest.raises(InputError, match=r"data\.encoding is 'hex'; it should be a text encoding, such as cp1252"):
        read("a.csv", PLAIN, encoding="hex")


def test_another_encoding_is_noticed_far_into_a_file():
    with pytest.raises(InputError, match=r"a\.csv is not UTF-8 text: .*caf\\xe9.* Set data\.encoding"):
        cloned(HEADER.replace("\n", ";note\n") + "1;2;0;\n" * 5000 + "1;2;0;café\n", "cp1252")


@pytest.mark.parametrize("observation", [None, "observation_*"])
def test_the_first_column_of_numpys_savetxt_is_part_of_the_observation(observation):
    np.savetxt("a.csv", [[1, 2, 0]], delimiter=";", header=HEADER.strip())
    data = read("a.csv", outcomes=False, actions=3, columns={"observation": observation})
    assert data.inputs.observation.tolist() == [[1, 2]]


CELLS = st.sampled_from(["1", "2.5", "", " ", "\t", "\xa0", "a b"]) | st.text('1 ,"\n\0\x0c\u2028', max_size=3)


@pytest.mark.learning
@settings(max_examples=150)
@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=6), st.integers(1, 40))
def test_rows_come_back_as_they_were_written_wherever_the_blocks_end(rows, characters):
    with Path("a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(["abc", *rows])
    reader = csv_reader.CsvReader(Path("a.csv"), lambda names: names == [*"abc"], None, "encoding")
    with mock.patch.object(csv_reader, "BLOCK_CHARACTERS", characters):
        read_back = [(number, [cell.strip() for cell in cells]) for number, cells in reader.rows()]
    written = [[cell.strip().replace("\0", "\ufffd") for cell in cells] for cells in rows]
    assert read_back == [(number, cells) for number, cells in enumerate(written, 2) if any(cells)]


def test_a_quoted_cell_may_hold_a_stack_of_images():
    pixels = [100] * 84 * 84 * 4
    limit = csv.field_size_limit()
    data = read(write_table("a.csv", {"observation": [pixels], "action": [0]}), outcomes=False, actions=3)
    assert data.inputs.observation.tolist() == [pixels]
    assert csv.field_size_limit() == limit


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


@pytest.mark.parametrize("name", ["state", "Obs"])
def test_the_usual_other_names_of_the_observation(name):
    header = f"{name}_0,{name}_1,action,reward,next_{name}_0,next_{name}_1,terminated\n"
    Path("a.csv").write_text(header + "1,2,0,1,3,4,False\n5,6,1,0,7,8,True\n")
    data = read("a.csv", PLAIN)
    assert data.inputs.observation.tolist() == [[1, 2], [5, 6]] and data.following.observation[0].tolist() == [3, 4]
    Path("a.csv").write_text(f"heat,{name},action\n1,2,0\n")
    with pytest.raises(InputError, match=f"Did you mean {name.lower()}"):
        read("a.csv", PLAIN, outcomes=False)


def test_the_column_of_another_role_is_not_suggested():
    Path("a.csv").write_text("x,y,action\n1,2,0\n")
    with pytest.raises(InputError, match=r"no column observation\. Its"):
        read("a.csv", PLAIN, outcomes=False)
