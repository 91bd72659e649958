"""Defaults, the preset, the file and overrides: which one wins, and what they mean together."""

from pathlib import Path

import pytest

from rollick.algos.ppo import PPOConfig
from rollick.base.schedules import Adaptive, Linear
from rollick.config import presets
from support.config_helpers import refusal, resolved, write

ENV = "CartPole-v1"
PRESET = {"env": {"count": 3}, "algo": {"gamma": 0.5, "epochs": 7, "rollout": 11}, "stop": {"steps": 1234}}
LINEAR = "algo.lr={schedule: linear, start: 1e-3}"


@pytest.fixture(autouse=True)
def _known_preset(monkeypatch):
    monkeypatch.setitem(presets.PRESETS, (ENV, "ppo"), PRESET)


@pytest.fixture
def file():
    return write(f"env: {ENV}\nalgo:\n  gamma: 0.6\n  epochs: 8\n")


def test_each_layer_wins_over_those_before_it(file):
    algo = resolved(file, "algo.gamma=0.1", "algo.gamma=0.7").algo
    assert (algo.gae_lambda, algo.rollout, algo.epochs, algo.gamma) == (PPOConfig().gae_lambda, 11, 8, 0.7)


def test_resolving_leaves_the_preset_as_it_was():
    first = resolved(ENV)
    resolved(ENV, "algo.gamma=0.1", "env.count=9", "stop.steps=1")
    assert resolved(ENV) == first


@pytest.mark.parametrize("word", ["none", "null", "false"])
def test_preset_none_drops_the_preset_and_its_budget(word):
    config = resolved(ENV, f"preset={word}")
    assert (config.algo, config.stop.steps) == (PPOConfig(), 1_000_000)


def test_the_preset_is_that_of_the_env_that_wins():
    assert resolved(write("env: FrozenLake-v1"), f"env={ENV}").env.count == 3
    assert resolved(ENV, "env=FrozenLake-v1").algo == PPOConfig()


@pytest.mark.parametrize(
    "text",
    [
        f"env: {ENV}\nalgo: ppo\nalgo.gamma: 0.25",
        f"env.id: {ENV}\nalgo.name: ppo\nalgo: {{gamma: 0.25}}",
        f"env:\n  id: {ENV}\nalgo:\n  gamma: 0.25\nnet:\nstop:\n",
    ],
)
def test_short_dotted_and_nested_forms_mean_the_same(text):
    assert resolved(write(text)) == resolved(ENV, "algo=ppo", "algo.gamma=0.25")


def test_a_short_form_keeps_the_rest_of_its_section(file):
    assert resolved(file, "algo=ppo").algo.gamma == 0.6


@pytest.mark.parametrize(
    ("text", "value"),
    [("3e-4", 3e-4), ("1e6", 1e6), ("1_000_000", 10**6), ("-.5", -0.5), ("010", 10), ("0x1f", 31), ("1.E+2", 100.0)],
)
def test_numbers_are_numbers_in_files_and_on_the_command_line(text, value):
    for config in resolved(write(f"env: {{id: {ENV}, kwargs: {{x: {text}}}}}")), resolved(ENV, f"env.kwargs.x={text}"):
        assert (config.env.kwargs["x"], type(config.env.kwargs["x"])) == (value, type(value))


@pytest.mark.parametrize("text", ["1:30", "2024-01-02", "1,5", "1__0", "none", "y", "1e"])
def test_what_only_looks_like_a_number_or_a_flag_stays_text(text):
    assert resolved(ENV, f"env.kwargs.x={text}").env.kwargs["x"] == text


@pytest.mark.parametrize("name", ["007", "1e3", "a: b #c", "[x]", "true"])
def test_a_name_stays_as_it_was_typed(name):
    assert resolved(ENV, f"name={name}").name == name


def test_null_clears_a_limit_that_an_earlier_layer_set():
    config = resolved(write(f"env: {ENV}\nalgo: {{target_kl: 0.1}}"), "algo.target_kl=null", "algo.max_grad_norm=~")
    assert (config.algo.target_kl, config.algo.max_grad_norm) == (None, None)


def test_kwargs_merge_by_key_whatever_they_are_called():
    file = write(f"env:\n  id: {ENV}\n  kwargs: {{schedule: early, a.b: 1, map: {{x: 1, y: 2}}}}")
    kwargs = resolved(file, "env.kwargs.schedule=late", "env.kwargs.map.y=3").env.kwargs
    assert kwargs == {"schedule": "late", "a.b": 1, "map": {"x": 1, "y": 3}}
    assert resolved(file, "env.kwargs=null").env.kwargs == {}


def test_a_list_is_replaced_whole():
    assert resolved(write(f"env: {ENV}\nnet: {{hidden: [1, 2, 3]}}"), "net.hidden=[9]").net.hidden == [9]


@pytest.mark.parametrize(
    ("words", "limits"),
    [
        ([], {"steps": 1234}),
        (["env=FrozenLake-v1"], {"steps": 1_000_000}),
        (["stop.steps=1e6"], {"steps": 1_000_000}),
        (["stop.reward=5"], {"reward": 5}),
        (["stop.metric.learn/a.b=1"], {"metric": {"learn/a.b": 1}}),
        (["stop.seconds=2", "stop.iterations=3"], {"seconds": 2, "iterations": 3}),
        (["stop.steps=null"], {}),
    ],
)
def test_any_stop_key_replaces_the_budget(words, limits):
    assert resolved(ENV, *words).stop.model_dump(exclude_none=True) == limits


def test_stop_keys_of_the_file_and_of_overrides_add_up():
    stop = resolved(write(f"env: {ENV}\nstop: {{steps: 5}}"), "stop.reward=7").stop
    assert (stop.steps, stop.reward) == (5, 7)


@pytest.mark.parametrize(
    ("words", "length"),
    [
        ([], 1234),
        (["stop.steps=500"], 500),
        (["stop.reward=1"], 1234),
        (["stop.steps=null", "preset=none"], 1_000_000),
        (["stop.steps=500", "algo.lr.steps=7"], 7),
    ],
)
def test_a_schedule_stores_its_length(words, length):
    assert resolved(ENV, LINEAR, *words).algo.lr == Linear(start=1e-3, steps=length)


@pytest.mark.parametrize(
    ("word", "rate"),
    [
        ("algo.lr=0.5", 0.5),
        ("algo.lr.end=1e-4", Linear(start=1e-3, end=1e-4, steps=1234)),
        ("algo.lr={schedule: adaptive, start: 2e-3}", Adaptive(start=2e-3)),
    ],
)
def test_a_schedule_can_be_changed_or_replaced(word, rate):
    assert resolved(ENV, LINEAR, "algo.lr.end=0", word).algo.lr == rate


def test_paths_in_a_file_are_sought_beside_it_first():
    for name in ("project/both.py", "both.py", "here.py", "project/earlier/x"):
        write("", name)
    config = resolved(write("env: both.py:f\ncallbacks: here.py:C\ninit_from: earlier@best", "project/c.yaml"))
    assert config.env.id == f"{Path('project/both.py').resolve()}:f"
    assert config.callbacks == [f"{Path('here.py').resolve()}:C"]
    assert config.init_from == f"{Path.cwd()}/project/earlier@best"


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("seed", "Write it as key=value"),
        ("=3", "Write it as key=value"),
        ("stop.steps=", "has no value"),
        ("stop=null", "stop.steps=null"),
        ("env.kwargs.colour=#fff", "only a YAML comment"),
        ("net.hidden=[1,", "The value of net.hidden: this is not valid YAML"),
    ],
)
def test_a_word_that_would_be_misread_is_refused(word, message):
    assert message in refusal(ENV, word)
