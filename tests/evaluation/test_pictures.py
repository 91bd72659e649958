"""`--video` and `--render`."""

import ctypes.util
from pathlib import Path

import av
import gymnasium
import numpy as np
import pygame
import pytest

import rollick
from rollick import InputError
from support.cluster import unavailable
from support.command import rollick_command
from support.run_envs import Walk
from support.showing_envs import Corridor, open_envs

pytestmark = pytest.mark.process  # looking for a drawing library starts one


@pytest.fixture(autouse=True)
def _no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)


def frames_in(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def steps_shown(path):
    return [round(float(frame.mean()) / 30) for frame in frames_in(path)]


@pytest.mark.parametrize(("name", "shape"), [("a.mp4", (34, 48, 3)), ("a.GIF", (33, 47, 3))])
def test_a_file_has_every_state_of_every_episode(run, name, shape):
    result = rollick.evaluate(run, episodes=3, video=name)
    assert steps_shown(name) == [step for length in result.lengths for step in range(length + 1)]
    assert frames_in(name)[0].shape == shape and result.returns == rollick.evaluate(run, episodes=3).returns


@pytest.mark.parametrize(
    ("given", "file"), [("new/clips", "episode-{:04}.mp4"), ("new/clips/{episode}.gif", "{:04}.gif")]
)
def test_a_folder_gets_a_file_for_each_episode(given, file):
    lengths = rollick.evaluate(Corridor, episodes=3, video=given).lengths
    found = {path.name: steps_shown(path) for path in Path("new/clips").iterdir()}
    assert found == {file.format(number): list(range(length + 1)) for number, length in enumerate(lengths)}
    with pytest.raises(InputError, match="exists already"):
        rollick.evaluate(Corridor, video=given)


def test_a_vector_env_is_recorded_one_episode_at_a_time():
    lengths = rollick.evaluate("support.showing_envs:same_step_vector", episodes=4, video="clips").lengths
    assert [len(frames_in(path)) - 1 for path in sorted(Path("clips").iterdir())] == lengths


class Older(Walk):
    def render(self, mode="human"):
        return np.random.default_rng(int(abs(self.position[0]) * 1e6)).random((20, 20)) if mode == "rgb_array" else None


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        lambda: gymnasium.make("CartPole-v1"),
        "pettingzoo.classic.tictactoe_v3:env",
        "ALE/Breakout-v5",
        Older,
    ],
    ids=["in place of the compiled one", "made without a mode", "a game", "Atari", "an older render"],
)
def test_envs_of_each_kind_are_recorded(env):
    rollick.evaluate(env, {"env.max_episode_steps": 6}, episodes=1, video="a.mp4")
    first, *_, last = frames_in("a.mp4")
    assert first.std() > 5 and (first != last).any()


@pytest.mark.service
def test_the_command_records_a_robot():
    if not ctypes.util.find_library("OSMesa"):
        unavailable("needs OSMesa")
    rollick_command("eval", "HalfCheetah-v5", "env.max_episode_steps=3", "--episodes", 1, "--video", "a.mp4")
    first, *_, last = frames_in("a.mp4")
    assert first.std() > 5 and (first != last).any()


class TextOnly(Walk):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def render(self):
        return "a maze"


@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        (Walk, {"video": "a.mp4"}, "has no render"),
        (TextOnly, {"video": "a.mp4"}, "renders only as ansi"),
        (Corridor, {"video": "a.avi"}, "not .avi"),
        (Corridor, {"render": True}, "needs a display"),
    ],
)
def test_what_cannot_be_shown_is_refused_by_name(env, options, words):
    with pytest.raises(InputError, match=words):
        rollick.evaluate(env, **options)
    assert not list(Path().glob("*a.*")) and not open_envs()


def test_text_is_printed(capsys):
    (length,) = rollick.evaluate(TextOnly, episodes=1, render=True).lengths
    assert capsys.readouterr().err == "a maze\n" * (length + 1)


def test_a_window_shows_each_state_and_closing_it_ends_the_evaluation(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []

    def flip():
        shown.append(pygame.display.get_surface().get_at((5, 5)).r // 30)
        if shown.count(0) == 2:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", flip)
    result = rollick.evaluate(Corridor, render=True)
    assert result.episodes == 2 and shown == [*range(result.lengths[0] + 1), 0] and not pygame.display.get_init()
