"""A wrong key or value is refused before training, with its file, its line and the fix."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollick
from rollick.algos.ppo import PPOConfig
from rollick.base.config import keys_of
from rollick.config import resolve
from rollick.config.stored_config import config_text
from support.config_helpers import refusal, resolved, write

ENV = "CartPole-v1"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("algo:\n  gama: 0.9", 3, "unknown key algo.gama. Did you mean gamma?"),
        ("gama: 0.9", 2, "unknown key gama. Did you mean algo.gamma?"),
        ("algo:\n  gamma: 9.9", 3, "algo.gamma is 9.9, but it should be less than or equal to 1."),
        ("gamma: 9.9", 2, "unknown key gamma. Did you mean algo.gamma?"),
        ("algo:\n  gamma: 0.9\n  gamma: 0.8", 4, "the key gamma is given twice, first on line 3"),
        ("algo:\n  gamma: 0.9\nalgo.gamma: 0.8", 4, "algo.gamma is given twice"),
        ("env.id: Acrobot-v1", 2, "env.id is given twice"),
        ("env.kwargs:\n  1: a\n  true: b", 4, "is given twice, first on line 3"),
        ("algo:\n  kl_penalty:\n    coef: 1\n    targt: 1", 5, "algo.kl_penalty.targt. Did you mean target?"),
        ("algo:\n  lr:\n    schedule: linear\n    strat: 1", 5, "algo.lr.strat. Did you mean start?"),
        (
            "algo:\n  lr: {schedule: linear, start: 1, kl: 1}",
            3,
            "The keys here are schedule, start, end, steps, fraction, from_step.",
        ),
        ("algo:\n  hidden: [8]", 3, "Did you mean net.hidden?"),
        ("net:\n  hidden:\n    - 8\n    - 0", 5, "net.hidden.1 is 0"),
        ("callbacks:\n  - id: a.py:A\n    kwarg: {}", 4, "callbacks.0.kwarg. Did you mean kwargs?"),
        ("seed: 1\nalgo: pppo", 3, "there is no algorithm 'pppo'. Did you mean ppo?"),
        ("algo:\n  <<: {gamma: 2}", 2, "algo.gamma is 2"),
        ("seed: 1\n---\nseed: 2", 4, "a second YAML document"),
        ("seed: !!python/object/apply:os.getcwd []", 2, "a config holds plain values only"),
    ],
)
def test_a_mistake_in_a_file_is_refused_with_its_line_and_leaves_no_run(text, line, message):
    with pytest.raises(rollick.InputError) as raised:
        rollick.train(write(f"env: {ENV}\n{text}\n"), quiet=True)
    assert str(raised.value).startswith(f"config.yml, line {line}: ")
    assert message in str(raised.value)
    assert not Path("runs").exists()


@pytest.mark.parametrize("word", ["algo.gamma=9.9", "algo.epochs=0", "net.hidden=[0]", "algo=nothing"])
def test_a_mistake_in_an_override_is_not_put_down_to_the_file(word):
    file = write(f"env: {ENV}\nalgo:\n  name: ppo\n  gamma: 0.9\nnet:\n  hidden:\n    - 8")
    assert refusal(file, word).startswith(word.partition("=")[0])


def test_a_mistake_in_the_file_keeps_its_line_beside_an_override():
    assert refusal(write(f"env: {ENV}\nalgo:\n  gamma: 9"), "algo.lr=1").startswith("config.yml, line 3: ")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("stop.steps=1.5", "should be a whole number."),
        ("stop.steps=1,000", "Numbers are written as in"),
        ("stop.steps=1e30", "should be less than"),
        ("stop.steps=true", "should be a number"),
        ("stop.steps=-1", "greater than or equal to 0"),
        ("algo.lr=.nan", "should be a finite number"),
        ("algo.lr=null", "algo.lr is null"),
        ("algo.clip=None", "write null"),
        ("algo.clip={schedule: adaptive, start: 0.1}", "`schedule` is linear, cosine or piecewise."),
        ("algo.lr={schedule:linear,start:1}", "a space after each colon"),
        ("algo.lr={schedule: adaptive, start: 1}", "should lie between min"),
        ("net.hidden=64,64", "should be a list"),
        ("net.activation=mish", "'tanh', 'relu'"),
        ("net.shared=2", "true or false"),
        ("threads=many", "a number or auto"),
        ("stop=5", "should be a section"),
        ("env.kwargs={1: 2}", "the key env.kwargs.1 should be text"),
        ("algo.steps=5", "Did you mean stop.steps?"),
        ("remarks=1", "The keys here are name, preset, env"),
    ],
)
def test_a_wrong_value_is_told_what_it_should_be(word, message):
    assert message in refusal(ENV, word)


def test_several_mistakes_are_told_at_once():
    assert len(refusal(ENV, "seed=-1", "net.shard=true", "stop.steps=x").splitlines()) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("# nothing\n", "is empty"), ("- a", "a set of keys"), ("seed: 1", "names no env")],
)
def test_a_file_that_is_no_config_is_refused(text, message):
    assert message in refusal(write(text))


@pytest.mark.parametrize("name", ["absent.yaml", "~no-such-user/absent.json"])
def test_a_missing_file_is_not_taken_for_an_env(name):
    assert refusal(name).startswith(f"Cannot read {name}")


KEYS = sorted({".".join(key) for key in [*keys_of(rollick.Config), *keys_of(PPOConfig, ("algo",))]})
WORDS = st.sampled_from(["", "auto", "linear", "schedule", "start", "id", "a.b", "a:b", "~x/y.py:z", "\0", "\udcff"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.integers(0, 1), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2))
@pytest.mark.learning
def test_any_value_under_any_key_is_refused_or_gives_a_config_that_is_complete(overrides):
    try:
        config = resolve.plan_new_run(ENV, overrides, trust_code=False).config
    except rollick.InputError:
        return
    assert resolved(write(config_text(config))) == config
