"""Configs from Python, and the complete one that a run stores."""

from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.algos.ppo import PPOConfig
from rollick.base import yaml_text
from rollick.base.schedules import Linear
from rollick.config import presets
from support.config_helpers import TINY, files_under, resolved

ENV = "CartPole-v1"
LINEAR = {"schedule": "linear", "start": 1e-3}


def _weights(run):
    return (run.checkpoint / "policy.safetensors").read_bytes()


def test_a_runs_config_repeats_it_even_after_the_preset_has_changed(monkeypatch):
    monkeypatch.setitem(presets.PRESETS, (ENV, "ppo"), {"algo": {"gamma": 0.5}, "stop": {"steps": 100}})
    first = rollick.train(ENV, TINY | {"preset": "auto", "algo.lr": LINEAR, "seed": 5}, quiet=True)
    monkeypatch.setitem(presets.PRESETS, (ENV, "ppo"), {"algo": {"gamma": 0.9}, "stop": {"steps": 999}})
    for source in first.path / "config.yaml", first.checkpoint / "config.yaml", first.config:
        again = rollick.train(source, quiet=True)
        assert (again.config, _weights(again)) == (first.config, _weights(first))
    assert _weights(rollick.train(first.config, {"seed": 6}, quiet=True)) != _weights(first)


def test_the_stored_config_sets_every_key():
    stored = yaml_text.read_file(rollick.train(ENV, TINY, quiet=True).path / "config.yaml").value
    assert stored.keys() == rollick.Config.model_fields.keys()
    assert stored["algo"].keys() == PPOConfig.model_fields.keys()


def test_a_config_object_takes_the_preset_for_what_it_leaves_unset():
    config = rollick.Config(env=ENV, algo={"gamma": 0.25}, seed=3)
    assert resolved(config) == resolved(ENV, "algo.gamma=0.25", "seed=3")


def test_a_config_object_keeps_the_kind_of_a_schedule():
    config = rollick.Config(env=ENV, algo=PPOConfig(lr=Linear(start=0.1)), stop={"steps": 50})
    assert resolved(config).algo.lr == Linear(start=0.1, steps=50)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"algo": {"gama": 0.9}}, "^unknown key algo.gama. Did you mean gamma"),
        ({"algo": "nothing"}, "^algo.name: there is no algorithm"),
        ({"net": {"hidden": [0]}}, "^net.hidden.0 is 0"),
    ],
)
def test_a_config_object_refuses_mistakes_as_a_file_does(values, message):
    with pytest.raises(rollick.InputError, match=message):
        rollick.Config(env=ENV, **values)


def test_numpy_values_tuples_and_paths_become_plain():
    kwargs = {"a": np.float32(0.5), "b": np.arange(2), "c": (1, 2), "d": Path("x")}
    config = resolved({"env": {"id": ENV, "kwargs": kwargs}, "seed": np.int64(3)})
    assert (repr(config.env.kwargs), config.seed) == ("{'a': 0.5, 'b': [0, 1], 'c': [1, 2], 'd': 'x'}", 3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.kwargs.x": object()}, "env.kwargs.x is .* Build other objects in an env factory"),
        ({"callbacks": [rollick.Callback()]}, "Pass objects in `callbacks=`"),
        ({"algo.lr": 1, "algo": {"lr": 2}}, "algo.lr is given twice"),
        (["seed=1"], "Overrides are a dict"),
    ],
)
def test_what_cannot_be_stored_is_refused(overrides, message):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train(ENV, overrides, quiet=True)


def test_extending_a_run_keeps_the_length_of_its_schedule():
    run = rollick.train(ENV, TINY | {"algo.lr": LINEAR | {"end": 1e-4}, "stop.steps": 90}, quiet=True)
    longer = rollick.resume(run, {"stop.steps": 300}, quiet=True)
    assert (longer.config.algo.lr.steps, longer.stopped_by, longer.metrics["learn/lr"]) == (90, "steps", 1e-4)


def test_a_new_stop_key_clears_only_the_limits_that_were_met():
    run = rollick.train(ENV, TINY | {"stop.seconds": 1e6}, quiet=True)
    stop = rollick.resume(run, {"stop.steps": 200}, quiet=True).config.stop
    assert stop.model_dump(exclude_none=True) == {"steps": 200, "seconds": 1e6}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("net.hidden", [9]),
        ("net.activation", "elu"),
        ("net.shared", True),
        ("seed", 1),
        ("algo.normalize_observations", False),
        ("algo.normalize_values", False),
    ],
)
def test_what_shapes_the_weights_cannot_change_on_resume(key, value):
    fixed = {"net.activation": "tanh", "net.shared": False, "algo.normalize_observations": True}
    run = rollick.train(ENV, TINY | fixed | {"algo.normalize_values": True}, quiet=True)
    before = files_under(run.path)
    with pytest.raises(rollick.InputError, match=f"^{key} is .* on resume"):
        rollick.resume(run, {key: value}, quiet=True)
    assert files_under(run.path) == before
