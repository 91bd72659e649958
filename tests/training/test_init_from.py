"""Starting a new run from another's weights."""

import shutil
from pathlib import Path

import pytest

import rollick
from support.run_tools import EVERY_CHECKPOINT, TINY, assert_same_results, bits, resume, snapshot, train

FORMAT_1 = Path(__file__).parents[1] / "runs" / "format_1"


def test_a_new_run_takes_the_weights_and_statistics_and_nothing_else(backend):
    source = train(3, EVERY_CHECKPOINT)
    before, chosen = snapshot(source.path), source.checkpoints[1]
    settings = {"init_from": f"{source.path}@{chosen.name}", "net.backend": backend, "seed": 4}
    with rollick.Trainer("CartPole-v1", TINY | settings) as trainer:
        assert bits(trainer.policy) == bits(chosen)
        assert not any(moment.any() for moment in trainer.parts.learner.state_dict()["first_moments"].values())
        metrics = trainer.step()
        assert (metrics["iteration"], metrics["updates"]) == (1, 4)
        assert bits(trainer.policy) != bits(chosen)
    assert snapshot(source.path) == before


@pytest.mark.parametrize("name", ["discrete", "dqn", "sac"])
def test_a_run_that_was_stored_before_a_key_existed_has_its_default(name):
    source = FORMAT_1 / name
    config, settings = source / "config.yaml", {"init_from": source}
    assert "layer_norm" not in config.read_text()
    with rollick.Trainer(config, settings) as trainer:
        assert bits(trainer.policy) == bits(source)
    with pytest.raises(rollick.InputError, match=r"To match it, set net\.layer_norm=false$"):
        rollick.Trainer(config, settings | {"net.layer_norm": True})


def test_no_warm_up_moves_the_statistics_that_were_taken_over():
    source = train(2)
    assert bits(train(2, {"init_from": source, "algo.lr": 0})) == bits(source)


def test_a_resume_no_longer_needs_the_source():
    source = train(2)
    run, unbroken = train(1, {"init_from": source}), train(3, {"init_from": source})
    shutil.rmtree(source.path)
    assert_same_results(resume(run, 3), unbroken)


def test_a_policy_of_raw_observations_keeps_seeing_them_raw():
    source = train(1, {"algo.normalize_observations": False})
    with pytest.warns(rollick.RollickWarning, match="raw observations"):
        run = train(2, {"init_from": source})
    assert rollick.load(run).weights()["observation_normaliser.count"] == 0


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"net.hidden": [4, 4]}, r"set net\.hidden=\[8\]"),
        ("CartPole-v1", {"net.activation": "relu", "net.shared": True}, "net.activation=tanh net.shared=false"),
        ("Acrobot-v1", {}, "was made for"),
        ("CartPole-v1", {"init_from": "nowhere"}, "no run folder"),
    ],
)
def test_a_source_that_does_not_fit_is_refused_before_a_folder_is_made(tmp_path, env, settings, message):
    with pytest.raises(rollick.InputError, match=f"init_from: .*{message}"):
        train(1, {"init_from": train(1), **settings}, env, out="new")
    assert not (tmp_path / "new").exists()
