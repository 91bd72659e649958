"""Gets frames from an env's `render`, whatever render mode it was registered or written with."""

import ctypes.util
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration

from rollick.base.arrays import Bytes
from rollick.base.errors import InputError, brief
from rollick.envs.adapters.adapter import Adapter, Shim
from rollick.envs.adapters.gym_vector import GymnasiumVector
from rollick.envs.adapters.registered import import_package_of
from rollick.envs.config import EnvConfig
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost
from rollick.envs.make import Factory, find_factory, has_compiled_version

_MODES = ("rgb_array", "human", "ansi")
_DEFAULT_FPS = 30.0


def _metadata_of(env: Any) -> dict[str, Any]:
    metadata = getattr(env, "metadata", None)
    return metadata if isinstance(metadata, dict) else {}


def _mode_for(env: Any) -> str:
    metadata = _metadata_of(env)
    offered = metadata.get("render_modes") or metadata.get("render.modes") or _MODES
    return next((mode for mode in _MODES if mode in offered), _MODES[0])


def _takes(function: Any, parameter: str) -> bool:
    with suppress(TypeError, ValueError):
        return parameter in inspect.signature(function).parameters
    return False


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


@contextmanager
def drawing(*, on_screen: bool) -> Iterator[None]:
    """Meanwhile pygame and MuJoCo look for no sound card, and for no display if there is none."""
    wanted = {"PYGAME_HIDE_SUPPORT_PROMPT": "1", "SDL_AUDIODRIVER": "dummy"}
    if not has_display():
        if not on_screen:
            wanted["SDL_VIDEODRIVER"] = "dummy"
        has_gpu = any(Path(device).exists() for device in ("/dev/dri", "/dev/nvidiactl"))
        libraries = ["EGL", "OSMesa"] if has_gpu else ["OSMesa", "EGL"]
        if library := next(filter(ctypes.util.find_library, libraries), None):
            wanted["MUJOCO_GL"] = library.lower()
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def for_rendering(config: EnvConfig, factory: Factory | None, *, needs_pictures: bool) -> EnvConfig:
    """The config for one copy of the original Python env, since compiled envs, ALE's and EnvPool's draw nothing."""
    creator = factory or find_factory(config.id)
    if creator is None:
        import_package_of(config.id)
        if spec := gymnasium.registry.get(config.id.rpartition(":")[2]):
            with suppress(ImportError, gymnasium.error.Error):  # making the env says so better
                entry = spec.entry_point
                creator = registration.load_env_creator(entry) if isinstance(entry, str) else entry
        elif config.backend == "envpool":
            raise InputError(f"{config.id} is EnvPool's own, and Rollick gets no pictures from that.")
    kwargs = config.kwargs
    if _takes(creator, "render_mode") and not config.atari:
        shows_itself = _metadata_of(creator).get("own_window") and not needs_pictures
        kwargs = {"render_mode": "human" if shows_itself else _mode_for(creator)} | kwargs
    is_original = (
        config.backend in ("auto", "tensor") and not config.atari and not has_compiled_version(config, factory)
    )
    return config.model_copy(
        update={"count": 1, "kwargs": kwargs, "backend": config.backend if is_original else "gymnasium"}
    )


class Camera:
    """Renders the first of an Env's copies."""

    def __init__(self, env: Env, name: str) -> None:
        env = innermost(env)
        if env.backend == "tensor":
            raise InputError(f"{name} is a tensor env, and Rollick gets no pictures from that. Use its own viewer.")
        source: Any = env.envs[0] if isinstance(env, Adapter) else env
        core = getattr(source, "unwrapped", source)
        if isinstance(core, Shim):  # it holds an object that is no gymnasium.Env
            source = core = core.env
        self.mode = getattr(core, "render_mode", None) or _mode_for(core)
        with suppress(AttributeError):  # most envs read it only when they draw
            core.render_mode = self.mode
        rate = _metadata_of(source).get("render_fps")
        self.frames_per_second = float(rate) if isinstance(rate, int | float) and rate > 0 else _DEFAULT_FPS
        takes_mode = _takes(getattr(core, "render", None), "mode")  # as in the old Gym API
        self._draw = (lambda: core.render(mode=self.mode)) if takes_mode else getattr(source, "render", None)
        self._name = name
        self._is_vector = isinstance(env, GymnasiumVector)

    def look(self) -> Bytes | str | None:
        """A picture [height, width, 3]; or text; or None from an env that shows itself."""
        try:
            if self._draw is None:
                raise NotImplementedError
            frame = self._draw()
        except NotImplementedError:
            raise InputError(f"{self._name} has no render() method, so there is nothing to show.") from None
        except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
            raise InputError(f"{self._name} needs a package to draw itself: {error}") from None
        except Exception as error:
            if "mujoco" in sys.modules and not has_display():
                error.add_note("Without a display, MuJoCo needs OSMesa or EGL. On Debian: apt install libosmesa6")
            raise
        if self._is_vector and frame is not None:
            frame = frame[0]
        if isinstance(frame, str) or (frame is None and self.mode == "human"):
            return frame
        picture = np.asarray(frame)
        picture = picture[..., None] if picture.ndim == 2 else picture
        has_image_shape = picture.ndim == 3 and picture.shape[2] in (1, 3, 4) and picture.size
        if not has_image_shape or picture.dtype.kind not in "uif":
            what = f"an array of shape {picture.shape}" if picture.ndim else brief(frame)
            raise InputError(f"{self._name}'s render() gave {what}, but a picture is an array [height, width, 3].")
        if picture.dtype.kind == "f" and picture.max() <= 1:
            picture = picture * 255
        picture = picture if picture.dtype == np.uint8 else picture.clip(0, 255).astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(picture[..., :3], (*picture.shape[:2], 3)))
