"""The standard Atari preprocessing, on each backend."""

import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick import InputError
from rollick.config.presets import find_preset
from rollick.envs.adapters.atari import AtariGame
from rollick.envs.config import EnvConfig
from rollick.extend import Spaces
from support.env_probes import Scripted, Walk, build, own_rows, record

pytestmark = pytest.mark.learning

BACKENDS = ["ale", "envpool", "gymnasium"]
backends = pytest.mark.parametrize("env_backend", BACKENDS)


class Holding(Scripted):
    """Takes one action all the time."""

    def __init__(self, spaces, action=0):
        super().__init__(spaces, lambda rows: np.full((len(rows), 1), action))


def one_column(game, rows, action=0, **settings):
    settings = {"atari": True} | settings
    segments, games = record(game, count=1, segments=1, rollout=rows, policy=lambda s: Holding(s, action), **settings)
    return own_rows(segments, 0), games


def test_closing_frees_ales_emulators_though_the_env_is_kept():
    config = EnvConfig(id="ALE/Pong-v5", count=1, atari=True)
    vector = AtariGame(config, config.atari).on_ale()
    emulators = vector.unwrapped.ale
    before = sys.getrefcount(emulators)
    vector.close()
    assert sys.getrefcount(emulators) == before - 1


@pytest.mark.parametrize(
    ("atari", "shape"), [({}, (4, 84, 84)), ({"grayscale": False, "size": 64, "frame_skip": 2}, (4, 64, 64, 3))]
)
def test_every_backend_has_the_same_spaces_and_pictures(atari, shape):
    pictures = []
    for env_backend in BACKENDS:
        settings = {"atari": atari | {"noop_max": 0}, "frame_stack": 4, "backend": env_backend}
        with closing(build("PongNoFrameskip-v4", 1, **settings)) as env:
            assert (env.spaces.observation, env.spaces.action) == (spaces.Box(0, 255, shape, "u1"), spaces.Discrete(6))
            env.reset([0])
            for _ in range(40):
                env.step(np.zeros((1, 1), np.float32))
            pictures.append(env.timestep.pixels.reshape(4, -1).astype(int))
            assert env.backend == env_backend
    assert np.abs(pictures[1] - pictures[0]).max() <= 1 and np.abs(pictures[2] - pictures[0]).max() <= 1
    assert np.abs(pictures[0][1:] - pictures[0][:-1]).max() > 20


@backends
def test_each_life_is_an_episode_and_starts_by_firing(env_backend):
    """Without FIRE, Breakout would wait for ever."""
    rows, games = one_column("BreakoutNoFrameskip-v4", 200, backend=env_backend, max_episode_steps=10_000)
    fifth = np.flatnonzero(rows.last)[4]
    assert np.array_equal(rows.terminal, rows.last) and np.array_equal(rows.first[1:], rows.last[:-1])
    assert (games[0].length, games[0].info["lives"]) == (fifth - 4, 0)


@pytest.mark.parametrize(
    ("game", "kwargs", "fire"),
    [("Breakout", {}, 1), ("Backgammon", {}, 0), ("Backgammon", {"full_action_space": True}, 1)],
)
def test_fire_is_looked_up_among_the_games_actions(game, kwargs, fire):
    config = EnvConfig(id=f"ALE/{game}-v5", atari=True, kwargs=kwargs)
    assert AtariGame(config, config.atari).restart_action == fire


@pytest.mark.parametrize("fires", [True, False])
def test_a_game_without_noop_starts_with_idle_frames_and_no_other_action(fires):
    pressed = []
    with closing(build("ALE/Backgammon-v5", 1, atari={"fire_on_reset": fires}, backend="gymnasium")) as env:
        game = env.inner.envs[0].unwrapped
        step = game.step
        game.step = lambda action: pressed.append(game.get_action_meanings()[action]) or step(action)
        env.reset([1])
        assert pressed == ["FIRE"] * fires and game.ale.getEpisodeFrameNumber() > 1


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "PongNoFrameskip-v0", "Pong-v4", "ale_py:Pong-v0", "own.py:Own-v1"])
def test_every_id_of_a_game_gets_the_preprocessing(name):
    Path("own.py").write_text(
        "import ale_py, gymnasium\ngymnasium.register('Own-v1', ale_py.AtariEnv, kwargs={'game': 'pong'})"
    )
    for algorithm in ("ppo", "dqn", "impala", "apex", "bc", "iql"):
        assert find_preset(name, algorithm)[1]["env"]["atari"]
    Path("ppo.yml").write_text(
        "atari: {policy: CnnPolicy, n_timesteps: 9, "
        "env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]}"
        "\ndefault: {policy: MlpPolicy, n_timesteps: 9}"
    )
    Path("rllib.yaml").write_text("x: {env: PongNoFrameskip-v4, run: PPO, config: {num_workers: 0}}")
    for file in ("ppo.yml", "rllib.yaml"):
        assert rollick.convert(file, {"env": name}).settings["env"]["atari"]


@pytest.mark.parametrize(("entry", "kwargs"), [(Walk, {}), ("ale_py.env:AtariEnv", {"obs_type": "ram"})])
def test_an_id_that_only_looks_like_a_game_in_pictures_gets_none(entry, kwargs, monkeypatch):
    name = "OwnNoFrameskip-v4"
    monkeypatch.setitem(gymnasium.registry, name, gymnasium.envs.registration.EnvSpec(name, entry, kwargs=kwargs))
    assert find_preset(name, "ppo") == (None, {})


def test_a_game_without_a_version_is_refused_and_not_played_raw():
    with pytest.raises(InputError, match="Did you mean Pong-v"):
        rollick.train("Pong", {"workers.count": 0}, quiet=True)


def test_without_episodic_life_only_the_game_ends_an_episode():
    rows, games = one_column("BreakoutNoFrameskip-v4", 200, action=1, atari={"episodic_life": False})
    assert rows.last.sum() == len(games) > 0


@backends
def test_a_time_limit_with_lives_left_logs_the_whole_unclipped_game_and_carries_nothing_over(env_backend):
    settings = {"backend": env_backend, "max_episode_steps": 450, "atari": {"noop_max": 0}}
    rows, games = one_column("SpaceInvadersNoFrameskip-v4", 905, action=4, **settings)
    ends = np.flatnonzero(rows.last & ~rows.terminal)
    assert ends.tolist() == [450, 901] and rows.terminal[:450].any() and rows.reward.max() > 1
    assert [game.reward for game in games] == [rows.reward[:451].sum(), rows.reward[451:902].sum()]
    assert games[0].info["lives"] > 0 and rows.reward[: rows.last.argmax()].sum() > 0


def test_evaluation_plays_whole_games_that_their_seeds_decide():
    policy = Holding(Spaces(spaces.Box(0, 255, (84, 84), "u1"), spaces.Discrete(4)), 1)

    class Watching(rollick.Callback):
        def on_episode_end(self, episode):
            assert episode.info["lives"] == 0

    def lengths(count):
        settings = {"env.count": count, "env.atari.frame_skip": 1}
        return rollick.evaluate(policy, settings, env="ALE/Breakout-v5", episodes=2, callbacks=[Watching()])

    one_by_one = lengths(1)
    assert one_by_one == lengths(2) and len(set(one_by_one.lengths)) == 2


def test_a_policy_trains_on_one_backend_and_plays_on_another():
    env = {"id": "ALE/Pong-v5", "atari": True, "frame_stack": 4, "count": 2, "max_episode_steps": 5}
    config = {"preset": "none", "env": env, "algo": {"rollout": 8, "minibatch": 16, "epochs": 1}, "threads": 1}
    config["net"] = {"hidden": [8], "encoder": {"hidden": [8]}}
    with rollick.Trainer(config | {"stop.iterations": 1}) as trainer:
        assert trainer.parts.chosen["env.backend"] == "ale" and trainer.step()["length_mean"] == 5
        assert rollick.evaluate(trainer.policy, {"env.backend": "gymnasium"}, episodes=1).lengths == [5]


def test_a_resume_keeps_the_lives():
    def made():
        return closing(build("BreakoutNoFrameskip-v4", 1, atari=True, frame_stack=2, backend="gymnasium"))

    def play(env, steps):
        return [
            (env.step(np.zeros((1, 1), np.float32)), [array.copy() for array in env.timestep]) for _ in range(steps)
        ]

    with made() as env, made() as other:
        env.reset([3])
        while not env.timestep.last[0]:
            play(env, 1)
        for ours, theirs in zip(other.timestep, env.timestep, strict=True):
            ours[...] = theirs
        assert other.load_state_dict(env.state_dict()) == "replayed"
        np.testing.assert_equal(play(other, 40), play(env, 40))


@pytest.mark.parametrize("settings", [{"wrappers": ["RecordEpisodeStatistics"]}, {"kwargs": {"difficulty": 1}}])
def test_what_the_vector_env_lacks_chooses_gymnasium(settings):
    with closing(build("ALE/Pong-v5", 1, atari=True, **settings)) as env:
        assert env.backend == "gymnasium"


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("CartPole-v1", {}, "no Atari game"),
        ("ALE/Pnog-v5", {}, "Did you mean ALE/Pong-v5"),
        (Walk, {}, "is a factory"),
        ("ALE/Pong-v5", {"kwargs": {"frameskip": 1}}, "Use env.atari.frame_skip"),
        ("ALE/Pong-v5", {"kwargs": {"game": "pnog"}}, "Did you mean pong"),
        ("ALE/Pong-v5", {"kwargs": {"repeat_action_probability": "high"}}, "a number from 0 to 1"),
        ("ALE/Pong-v5", {"kwargs": {"mode": 1}, "backend": "ale"}, "mode does not apply to env.backend=ale"),
        ("ALE/Pong-v5", {"atari": None, "backend": "ale"}, "needs env.atari=true"),
        ("ALE/Pong-v5", {"atari": None, "backend": "envpool"}, "set env.atari=true"),
    ],
)
def test_settings_that_cannot_apply_are_refused(source, settings, message):
    with pytest.raises(InputError, match=message):
        build(source, **{"atari": True} | settings)
