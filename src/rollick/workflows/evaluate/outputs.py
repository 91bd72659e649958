"""The outputs that need every step of an evaluation: `--save`, `--video`, `--render`, `--trace` and callbacks."""

import os
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollick.base.arrays import Bytes
from rollick.base.errors import InputError, require_extra
from rollick.collect.evaluation import Quota, Step
from rollick.collect.transcript import Transcript
from rollick.envs.env import Env
from rollick.envs.rendering import Camera, has_display
from rollick.training.callbacks import CallbackList, notify
from rollick.workflows.console import is_terminal, say
from rollick.workflows.evaluate.display import Display
from rollick.workflows.evaluate.players import Players
from rollick.workflows.evaluate.video import Video

_TRACED_STEPS_PER_SECOND = 20.0
_SMALLEST_WINDOW_SIDE = 400


class OutputOptions(NamedTuple):
    save: str | os.PathLike[str] | None
    video: str | os.PathLike[str] | None
    render: bool
    trace: bool
    trajectories: bool
    quiet: bool


@dataclass
class _Window:
    title: str
    _is_open: bool = False

    def show(self, picture: Bytes | str) -> bool:
        """Shows a frame, and returns False once the window has been closed. Text goes to the terminal, in colour."""
        if isinstance(picture, str):
            if sys.stderr.isatty():
                print(picture, file=sys.stderr)
            else:
                say(picture)
            return True
        if not self._is_open:
            require_extra("pygame", "video", "--render")
            if not has_display() and "SDL_VIDEODRIVER" not in os.environ:
                raise InputError("--render needs a display, and there is none. --video FILE.mp4 works without one.")
        import pygame

        image = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        image = pygame.transform.scale_by(image, max(_SMALLEST_WINDOW_SIDE // max(image.get_size()), 1))
        try:
            pygame.display.init()
            screen = pygame.display.get_surface()
            if screen is None or screen.get_size() != image.get_size():
                screen = pygame.display.set_mode(image.get_size())
                pygame.display.set_caption(self.title)
        except pygame.error as error:
            raise InputError(f"--render cannot open a window: {error}. --video FILE.mp4 works without one.") from None
        self._is_open = True
        screen.blit(image, (0, 0))
        pygame.display.flip()
        return not any(event.type == pygame.QUIT for event in pygame.event.get())

    def close(self) -> None:
        if self._is_open:
            sys.modules["pygame"].display.quit()


class EvalOutputs:
    """Passes each step on to the outputs that were asked for. Files and windows close with `resources`."""

    def __init__(self, options: OutputOptions, callbacks: CallbackList, quota: Quota, resources: ExitStack) -> None:
        self._options = options
        self._callbacks = callbacks
        self.display = resources.enter_context(closing(Display(quota, quiet=options.quiet)))
        self._resources = resources
        if options.save is not None:
            require_extra("pyarrow", "data", "Saving episodes")
        self.video = None if options.video is None else resources.enter_context(Video(options.video))
        self.transcript: Transcript | None = None
        self._window: _Window | None = None
        self._camera: Camera | None = None
        self._pause_seconds = self._next_at = 0.0
        self.trajectories: dict[int, list[Step]] = defaultdict(list)
        self.wants_steps = options.trace or options.trajectories or bool(callbacks.on_step)
        self.wants_frames = options.render or options.video is not None
        self.needs_local_env = self.wants_steps or self.wants_frames or options.save is not None

    def open(self, env: Env, players: Players, env_id: str) -> dict[str, Any]:
        """Returns the keyword arguments with which `play_episodes` reports to these outputs."""
        self._env_id = env_id
        self._is_multi_agent = len(env.agents) > 1
        if self._options.save is not None:
            from rollick.data.datasets.writer import Writer

            agents = {index for episode in range(players.turns) for index in players.evaluated_agents(episode)}
            spaces, *others = (env.agent_spaces[index] for index in sorted(agents))
            if not all(map(spaces.fits, others)):
                raise InputError("A dataset has one pair of spaces, but these agents differ. Name one with --policy.")
            writer = self._resources.enter_context(closing(Writer(self._options.save, spaces)))
            self.transcript = self._resources.enter_context(closing(Transcript(env, writer, players.evaluated_agents)))
        if self._options.trace and is_terminal():
            self._pause_seconds = 1 / _TRACED_STEPS_PER_SECOND
        if self.wants_frames:
            self._camera = Camera(env, env_id)
            if self._options.render:
                self._window = self._resources.enter_context(closing(_Window(env_id)))
                self._pause_seconds = 1 / self._camera.frames_per_second
        on_step = self._on_step if self.wants_steps else None
        on_tick = self._on_tick if self._camera or self._pause_seconds else None
        return {"on_step": on_step, "on_tick": on_tick, "transcript": self.transcript}

    def _on_step(self, step: Step) -> None:
        if self._options.trace:
            self.display.trace(step, show_agent=self._is_multi_agent)
        if self._options.trajectories:
            self.trajectories[step.episode].append(step)
        notify(self._callbacks.on_step, step)

    def _on_tick(self, episode: int) -> None:
        picture = self._camera.look() if self._camera else None
        if self.video and self._camera:
            if picture is None or isinstance(picture, str):
                raise InputError(f"--video needs pictures, but {self._env_id} renders only as {self._camera.mode}.")
            self.video.add(episode, picture, self._camera.frames_per_second)
        if self._window and picture is not None and not self._window.show(picture):
            self._window.close()
            self._window = None
            self._pause_seconds = 0.0
            self._callbacks.stop_requested = True
        time.sleep(max(self._next_at - time.monotonic(), 0.0))
        self._next_at = time.monotonic() + self._pause_seconds
