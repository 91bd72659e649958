"""Words such as no, None and NaN in kwargs."""

import json
import math

import pytest

from rollick.base import yaml_text
from rollick.config import reading
from support.config_helpers import refusal, resolved, write

ENV = "CartPole-v1"
WORDS = {"no": "false", "Off": "false", "YES": "true", "on": "true", "None": "null", "-inf": "-.inf", "nan": ".nan"}


@pytest.mark.parametrize("word", WORDS)
def test_a_word_that_could_mean_two_things_is_refused_with_both(word):
    assert refusal(ENV, f"env.kwargs.x={word}").endswith(f"Write {WORDS[word]}, or for the text, '\"{word}\"'.")
    in_a_file = refusal(write(f"env:\n  id: {ENV}\n  kwargs:\n    x: {word}\n"))
    assert in_a_file.startswith(f"config.yml, line 4: env.kwargs.x is {word}") and WORDS[word] in in_a_file


@pytest.mark.parametrize(
    "setting",
    [
        "env.kwargs={physics: {wind: [1, no]}}",
        "env.wrappers=[{id: w.py:wrap, kwargs: {noisy: no}}]",
        "eval.env.kwargs.wind=no",
        "net.encoder={id: n.py:Net, kwargs: {bias: no}}",
        "policies.a.net.module.kwargs.bias=no",
        "callbacks=[{id: c.py:Watch, kwargs.loud: no}]",
        "env.kwargs.wind={grid: [true, no]}",
        "tune.points=[{env.kwargs.wind: no}]",
        "setting_of_a_sweeps_function=no",
    ],
)
def test_it_is_refused_wherever_it_would_reach_the_users_code(setting):
    assert "is no, which YAML reads as text" in refusal(ENV, setting)
    assert "is no, which YAML reads as text" in refusal(write(setting.replace("=", ": ", 1)))


@pytest.mark.parametrize("kwargs", ["{wind: *word}", "{<<: {wind: no}}", "{<<: [{size: 1}, {wind: no}]}"])
def test_aliases_and_merges_do_not_hide_it(kwargs):
    assert "env.kwargs.wind is no" in refusal(write(f"name: &word no\nenv: {{id: {ENV}, kwargs: {kwargs}}}"))


def test_text_that_is_plainly_meant_passes():
    kwargs = """{a: "no", b: 'None', c: !!str off, d: "NaN", <<: {a: no}, on: none}"""
    config = resolved(write(f"name: None\nenv: {{id: {ENV}, kwargs: {kwargs}}}"), 'env.kwargs.e="no"')
    assert config.env.kwargs == {"a": "no", "b": "None", "c": "off", "d": "NaN", "on": "none", "e": "no"}
    assert config.name == "None"
    assert resolved({"env": ENV, "env.kwargs.a": "no"}).env.kwargs == {"a": "no"}


def test_jsons_infinity_and_nan_are_numbers():
    text = json.dumps({"env": {"id": ENV, "kwargs": {"range": [-math.inf, math.inf], "fill": math.nan}}})
    kwargs = resolved(write(text, "config.json"), "env.kwargs.limit=Infinity").env.kwargs
    assert kwargs["range"] == [-math.inf, math.inf] and math.isnan(kwargs["fill"]) and kwargs["limit"] == math.inf


def test_such_text_is_stored_so_that_it_reads_back():
    values = {"env": {"kwargs": {"words": list(yaml_text.LOOKALIKES)}}}
    assert reading.from_document(yaml_text.parse(yaml_text.dump(values), ""), "", None).values == values
