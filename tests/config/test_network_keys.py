"""How the keys of `net` and `algo.rnd` are written, layered and refused."""

import pytest

import rollick
from rollick.config.stored_config import config_text
from support.config_helpers import refusal, resolved, write
from support.run_tools import resume, snapshot, train

CONVOLUTIONS = "net: {encoder: {conv: [{channels: 4}], hidden: [7]}}"
OWN = "net: {encoder: {id: 'own:Net', kwargs: {a.b: 1, map: {3: x}}, hidden: [7]}}"


def under(text, *words):
    return resolved(write(f"env: CartPole-v1\n{text}"), *words)


@pytest.mark.parametrize(
    ("text", "word", "expected"),
    [
        ("net: {encoder: {hidden: [7]}}", "net.encoder=impala", {"id": "impala"}),
        ("net: {encoder: impala}", "net.encoder.hidden=[7]", {"id": "impala"}),
        (CONVOLUTIONS, "net.encoder=impala", {"id": "impala"}),
        (OWN, "net.encoder=impala", {"id": "impala"}),
        (OWN, "net.encoder=moved:Net", {"id": "moved:Net", "kwargs": {"a.b": 1, "map": {3: "x"}}}),
        (OWN, "net.encoder.conv=[{channels: 4}]", {"conv": [{"channels": 4}]}),
    ],
)
def test_a_later_encoder_replaces_only_what_contradicts_it(text, word, expected):
    assert under(text, word).net.encoder.model_dump(exclude_defaults=True) == {"hidden": [7], **expected}


@pytest.mark.parametrize(
    ("text", "words", "scale"),
    [
        ("algo: {rnd: true}", [], 0.5),
        ("algo: {rnd: true}", ["algo.rnd.scale=2"], 2),
        ("algo: {rnd: true, rnd.scale: 2}", [], 2),
        ("algo: {rnd: {scale: 2}}", ["algo.rnd=true"], 2),
        ("algo: {rnd: {scale: 2}}", ["algo.rnd=false"], None),
        ("algo: {rnd: {scale: 2}}", ["algo.rnd=null"], None),
        ("", ["algo.rnd.target.encoder=flatten"], 0.5),
    ],
)
def test_novelty_is_turned_on_by_true_or_by_any_of_its_keys(text, words, scale):
    assert getattr(under(text, *words).algo.rnd, "scale", None) == scale


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("net:\n  encoder:\n    hiden: [3]", "line 4: unknown key net.encoder.hiden. Did you mean hidden"),
        ("net:\n  shared: true\n  encoder: [3]", "line 4: net.encoder.id is [3]"),
        ("net:\n  encoders:\n    map:\n      conv: [{channels: 0}]", "line 5: net.encoders.map.conv.0.channels is 0"),
        ("net:\n  encoder:\n    id: impala\n    conv: [{channels: 2}]", "line 3: net.encoder: conv lists layers"),
        ("algo:\n  rnd:\n    target:\n      hiden: [3]", "line 5: unknown key algo.rnd.target.hiden"),
        ("algo:\n  rnd:\n    gamma: 9", "line 4: algo.rnd.gamma is 9"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    assert f"config.yml, {message}" in refusal(write(f"env: CartPole-v1\n{text}"))


def test_a_config_object_and_its_stored_text_mean_the_same():
    net = {"encoders": {"arm.angle": "flatten", 0: {"hidden": [3]}}, "encoder": {"id": "a:B", "kwargs": {"x.y": None}}}
    given = rollick.Config(env="CartPole-v1", preset="none", net=net, algo={"rnd": {"target": {"encoder": "flatten"}}})
    config = resolved(given)
    assert (config.net, config.algo.rnd) == (given.net, given.algo.rnd)
    assert resolved(write(config_text(config))) == config
    assert resolved(rollick.Config(env="CartPole-v1", algo={"rnd": True})).algo.rnd.scale == 0.5


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, {"algo.rnd": True}, "algo.rnd is off in this run, and cannot be turned on"),
        ({}, {"algo.rnd.scale": 1}, "algo.rnd is off in this run, and cannot be turned on"),
        ({"algo.rnd": True}, {"algo.rnd": False}, "algo.rnd is on in this run, and cannot be turned off"),
        ({"algo.rnd": True}, {"algo.rnd.target.hidden": [3]}, r"algo.rnd.target.hidden is \[128\] in this run"),
        ({}, {"net.encoder": "impala"}, "net.encoder.id is 'auto' in this run, and cannot become 'impala'"),
        ({}, {"net.encoders.map": "flatten"}, "net.encoders.map is None"),
        ({}, {"net.recurrent": "gru"}, "net.recurrent is 'none'"),
        ({}, {"net.module": "own:Net"}, "net.module is None"),
    ],
)
def test_what_gives_weights_their_meaning_cannot_change_on_resume(settings, change, message):
    run = train(1, settings)
    before = snapshot(run.path)
    with pytest.raises(rollick.InputError, match=message):
        resume(run, 2, change)
    assert snapshot(run.path) == before


def test_the_weight_of_novelty_may_change_on_resume():
    assert resume(train(1, {"algo.rnd": True}), 2, {"algo.rnd.scale": 0}).config.algo.rnd.scale == 0


def test_a_fixed_key_that_was_edited_is_refused_with_its_line():
    config = train(1).path / "config.yaml"
    config.write_text(config.read_text().replace("recurrent: none", "recurrent: gru"))
    with pytest.raises(rollick.InputError, match=r"config.yaml, line \d+: net.recurrent is 'none'"):
        resume(config.parent, 2)
