"""Config files as editors and other systems save them, and the reader's properties."""

import codecs
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollick import InputError
from rollick.base import yaml_text
from support.config_helpers import refusal, resolved, write

VALUES = {"name": "café 😀", "env": {"id": "CartPole-v1", "count": 4}, "net": {"hidden": [8, 4]}}
YAML = "name: café 😀\nenv:\n  id: CartPole-v1\n  count: 4  # few\nnet:\n  hidden:\n    - 8\n    - 4\n"
JSON = json.dumps(VALUES, indent=2, ensure_ascii=False)
FORMS = {
    "plain": str.encode,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "tabs as indents": lambda text: text.replace("  ", "\t").encode(),
    "tabs after colons": lambda text: text.replace(": ", ":\t").encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "DOS end of file": lambda text: text.encode() + b"\x1a",
    "document markers": lambda text: f"---\n{text}\n...\n".encode(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])
def test_a_file_loads_however_it_was_saved(text, form):
    assert resolved(write(FORMS[form](text))) == resolved(VALUES)


@pytest.mark.parametrize("form", ["CRLF", "CR", "UTF-16 with CRLF", "tabs as indents"])
def test_lines_are_counted_however_the_file_was_saved(form):
    assert ", line 4: env.count is 0" in refusal(write(FORMS[form](YAML.replace("4  #", "0  #"))))


def test_json_with_escapes_and_no_spaces_loads():
    assert resolved(write(json.dumps(VALUES, separators=(",", ":")), "c.json")) == resolved(VALUES)


def test_a_config_can_come_through_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, YAML.encode())
    os.close(writer)
    with os.fdopen(reader):
        assert resolved(f"/dev/fd/{reader}") == resolved(VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nname: café".encode("cp1252"), "line 2: the text's encoding is not UTF-8"),
        ("seed: 1".encode("utf-16-le"), "line 1: YAML does not allow the character U+0000. Save the file as plain"),
        ("seed: 1".encode("utf-32"), "line 1: YAML does not allow the character U+0000. Save the file as plain"),
        ("name: ééééé\n\nenv: \x1b", "line 3: YAML does not allow the character U+001B"),
        ("env:\n  id: CartPole-v1\n\tcount: 4", "line 3: this is not valid YAML or JSON: the indent mixes tabs"),
        ("env:\n\xa0\xa0id: CartPole-v1", "line 2: the indent holds a no-break space"),
        ('{"env": "CartPole-v1",\n "seed": 1', "line 2: this is not valid YAML or JSON"),
        ("```yaml\nenv: CartPole-v1\n```", "line 1: this is not valid YAML or JSON: the line is a Markdown fence"),
        ('{\n  // mine\n  "env": "CartPole-v1"\n}', "if line 2 holds a comment, start that with #"),
        ("env: *other", "line 1: the alias *other refers to nothing"),
    ],
)
def test_a_file_that_cannot_be_read_is_told_the_cause(content, message):
    assert message in refusal(write(content))


def test_aliases_and_merges_are_expanded_and_own_keys_win():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a"
    value = yaml_text.parse(text, "text").value
    assert (value["c"], value["d"]) == ({"x": 3, "y": 1, "z": 2}, {"x": 1, "y": 1})


TEXT = st.text(max_size=8) | st.sampled_from(["null", "No", "1e3", "<<", "~", "a: b", " a", "\xa0a", "\udcff", "a\n"])
PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT | st.integers(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100)
@given(st.dictionaries(TEXT, PLAIN, min_size=1, max_size=3))
@pytest.mark.learning
def test_what_is_dumped_is_parsed_back_with_its_types_and_order(values):
    assert repr(yaml_text.parse(yaml_text.dump(values), "text").value) == repr(values)


PIECES = [*"[]{},'\"\\|>%?#\t\r\n\0\x85\u2028\ufeff", ": ", "- ", "  ", "&a ", "*a", "<<: ", "!!int ", "!!float ", "! "]
PIECES += ["---\n", "...\n", "%YAML 1.3\n", "%TAG ", "\\U99999999", "\\ud800", "env", "1", "true", ".nan", "9" * 400]


@settings(max_examples=300)
@given(st.binary(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=14).map("".join).map(str.encode))
@pytest.mark.learning
def test_any_bytes_give_a_config_or_a_refusal_that_names_the_cause(content):
    try:
        assert resolved(write(content), "env=CartPole-v1").env.id == "CartPole-v1"
    except InputError as error:
        assert str(error).startswith("config.yml")
