"""`env.legacy`, with which a run of format 1 reads its env as it did then."""

import shutil
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import AcrobotEnv
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation

import rollick
from rollick import RollickWarning
from rollick.envs.adapters.atari import AtariGame
from rollick.envs.config import EnvConfig
from support.env_masked import Doors, LastAllowed
from support.env_probes import TINY, Walk, build, record


def test_a_run_of_format_1_has_it_and_keeps_it():
    shutil.copytree(Path(__file__).parents[1] / "runs/format_1/discrete", "old")
    steps = rollick.load("old").origin.steps
    run = rollick.resume("old", {"stop.steps": steps + 1}, quiet=True)
    assert run.config.env.legacy and run.config.env.durations and run.resume != "fresh"
    assert rollick.load(run).origin.env["legacy"]
    assert not rollick.train(Walk, TINY, quiet=True).config.env.legacy


def test_an_optional_config_gets_an_empty_dict():
    assert build(lambda config=None: Walk(config), legacy=True).envs[0].unwrapped.stride == {}


def test_a_mask_that_exists_only_after_reset_is_ignored():
    late = type("Late", (Doors,), {"action_masks": property(Doors.mask)})
    assert record(lambda: late(None, strict=False), policy=LastAllowed, segments=1, legacy=True)[0][0].rows.mask.all()
    assert not record(lambda: Doors("method"), policy=LastAllowed, segments=1, legacy=True)[0][0].rows.mask.all()


def test_the_compiled_env_ignores_a_patch(monkeypatch):
    monkeypatch.setattr(AcrobotEnv, "LINK_MASS_1", 2.0)
    assert build("Acrobot-v1", legacy=True).backend == "compiled"


@pytest.mark.learning
def test_fire_is_the_second_action():
    config = EnvConfig(id="ALE/Backgammon-v5", atari=True, legacy=True)
    assert AtariGame(config, config.atari).restart_action == 1


def test_a_vector_env_ignores_the_time_limit():
    with pytest.warns(RollickWarning, match="env.max_episode_steps does not reach.*env.legacy"):
        _, episodes = record(lambda: SyncVectorEnv([Walk] * 2), max_episode_steps=2, legacy=True)
    assert max(episode.length for episode in episodes) == 7


def test_what_is_refused_now_trains_with_a_warning():
    env = NormalizeObservation(Walk())
    settings = TINY | {"env.count": 1, "env.legacy": True, "eval.every_steps": 16, "algo.minibatch": 8}
    with pytest.warns(RollickWarning) as caught:
        assert rollick.train(lambda: env, settings, quiet=True).metrics["iteration"] == 3
    assert {"running statistics" in str(warning.message) for warning in caught} == {True, False}
