"""All that needs each step of an evaluation: `--save`, `--video`, `--render`, `--trace` and callbacks."""

import os
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from rollick.base.errors import InputError, require_extra
from rollick.collect.evaluation import Step
from rollick.collect.transcript import Transcript
from rollick.envs.env import Env
from rollick.envs.rendering import Camera
from rollick.training.callbacks import CallbackList, notify
from rollick.workflows.console import is_terminal
from rollick.workflows.evaluate.display import Display
from rollick.workflows.evaluate.seats import Seats
from rollick.workflows.evaluate.video import Video
from rollick.workflows.evaluate.window import Window

_TRACED_STEPS_PER_SECOND = 20.0


class Wishes(NamedTuple):
    save: str | os.PathLike[str] | None
    video: str | os.PathLike[str] | None
    render: bool
    trace: bool
    trajectories: bool

    @property
    def pictures(self) -> bool:
        return self.render or self.video is not None


class EvalOutputs:
    """`attend` gives the arguments for `play_episodes`. What it opens ends with `resources`."""

    def __init__(self, wishes: Wishes, hooks: CallbackList, display: Display, resources: ExitStack) -> None:
        self._wishes, self._hooks, self._display, self._resources = wishes, hooks, display, resources
        if wishes.save is not None:
            require_extra("pyarrow", "data", "Saving episodes")
        self._video = None if wishes.video is None else resources.enter_context(Video(wishes.video))
        self._transcript: Transcript | None = None
        self._window: Window | None = None
        self._camera: Camera | None = None
        self._pause_seconds = self._next_at = 0.0
        self.trajectories: dict[int, list[Step]] = defaultdict(list)
        self.wants_steps = wishes.trace or wishes.trajectories or bool(hooks.on_step)

    @property
    def is_present(self) -> bool:
        return self.wants_steps or self._wishes.pictures or self._wishes.save is not None

    def attend(self, env: Env, seats: Seats, name: str) -> dict[str, Any]:
        wishes, self._names_agents = self._wishes, len(env.agents) > 1
        if wishes.save is not None:
            from rollick.data.datasets.writer import Writer

            places = {place for episode in range(len(env.agents)) for place in seats.own_agents(episode)}
            spaces, *others = (env.agent_spaces[place] for place in sorted(places))
            if not all(map(spaces.fits, others)):
                raise InputError("A dataset has one pair of spaces, but these agents differ. Name one with --policy.")
            writer = self._resources.enter_context(closing(Writer(wishes.save, spaces)))
            self._transcript = self._resources.enter_context(closing(Transcript(env, writer, seats.own_agents)))
        if wishes.trace and is_terminal():
            self._pause_seconds = 1 / _TRACED_STEPS_PER_SECOND
        if wishes.pictures:
            self._camera, self._name = Camera(env, name), name
        if wishes.render and self._camera:
            self._window = self._resources.enter_context(closing(Window(name)))
            self._pause_seconds = 1 / self._camera.frames_per_second
        on_tick = self._on_tick if self._camera or self._pause_seconds else None
        return {
            "on_step": self._on_step if self.wants_steps else None,
            "on_tick": on_tick,
            "transcript": self._transcript,
        }

    def _on_step(self, step: Step) -> None:
        if self._wishes.trace:
            self._display.trace(step, names_agents=self._names_agents)
        if self._wishes.trajectories:
            self.trajectories[step.episode].append(step)
        notify(self._hooks.on_step, step)

    def _on_tick(self, episode: int) -> None:
        picture = self._camera.look() if self._camera else None
        if self._video and self._camera:
            if picture is None or isinstance(picture, str):
                raise InputError(f"--video needs pictures, but {self._name} renders only as {self._camera.mode}.")
            self._video.add(episode, picture, self._camera.frames_per_second)
        if self._window and picture is not None and not self._window.show(picture):
            self._window.close()
            self._window, self._pause_seconds, self._hooks.stop_requested = None, 0.0, True
        time.sleep(max(self._next_at - time.monotonic(), 0.0))
        self._next_at = time.monotonic() + self._pause_seconds

    def end_episode(self) -> None:
        if self._video:
            self._video.end_episode()

    def finish(self) -> None:
        if self._transcript:
            self._transcript.finish()
