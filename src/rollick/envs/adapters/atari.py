"""Builds a preprocessed Atari game on ALE's vector env, Gymnasium or EnvPool, with the same spaces on each."""

import importlib.util
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version
from gymnasium.vector import VectorEnv, VectorObservationWrapper
from gymnasium.vector.utils import batch_space

from rollick.base.arrays import Floats, Integers, State
from rollick.base.errors import InputError, brief, did_you_mean, require_extra
from rollick.envs import patches
from rollick.envs.adapters.envpool_vector import EnvPoolVector, thread_count
from rollick.envs.adapters.gym_vector import GymnasiumVector
from rollick.envs.adapters.registered import ATARI_IDS, import_ale, make_registered, no_such_env
from rollick.envs.config import AtariConfig, EnvConfig
from rollick.envs.env import Env, Resumed
from rollick.envs.env_wrapper import EnvWrapper

_ALE_OPTIONS = {"repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}
_ENVPOOL_OPTIONS = _ALE_OPTIONS | {"mode", "difficulty"}
_SET_BY_PREPROCESSING = {"frameskip": "env.atari.frame_skip", "obs_type": "env.atari.grayscale"}
_ENTRY_POINTS = ("ale_py.env:AtariEnv", "ale_py:AtariEnv")
_NO_LIMIT_FRAMES = 2**30


def _makes_a_game(spec: EnvSpec) -> bool:
    entry = spec.entry_point
    return (f"{entry.__module__}:{entry.__qualname__}" if isinstance(entry, type) else entry) in _ENTRY_POINTS


def spec_of(env_id: str) -> EnvSpec | None:
    """Its entry in Gymnasium's registry, if it has one once ale-py is imported. No other code is imported."""
    name = env_id.rpartition(":")[2]
    import_ale(name)
    latest = find_highest_version(None, name)  # which `gymnasium.make` takes for a name without one
    return gymnasium.registry.get(name) or gymnasium.registry.get(f"{name}-v{latest}")


def is_atari(env_id: str) -> bool:
    """Whether the id makes a game of ale-py's that the standard preprocessing suits: one with pictures and buttons."""
    spec = spec_of(env_id)
    if spec is None:  # without ale-py, or with a mistyped game, only the form is left to go by
        return bool(re.fullmatch(ATARI_IDS, env_id.removeprefix("ale_py:")))
    has_pictures = spec.kwargs.get("obs_type") != "ram"
    return _makes_a_game(spec) and has_pictures and not spec.kwargs.get("continuous") and not spec.additional_wrappers


def is_patched() -> bool:
    """Whether a script has changed ale-py's Python env, which the vector envs do not run."""
    return patches.first_patch_in(["ale_py.env"]) is not None


class AtariGame:
    """The game that a config names. Its id decides the sticky actions and the time limit, unless env.kwargs does."""

    def __init__(self, config: EnvConfig, settings: AtariConfig) -> None:
        require_extra("ale_py", "atari", "env.atari")
        import ale_py

        self._name = name = config.id.rpartition(":")[2]
        if name not in gymnasium.registry:
            raise no_such_env(name)
        spec = gymnasium.registry[name]
        if not _makes_a_game(spec):
            raise InputError(f"env.atari is set, but {name} is no Atari game, such as ALE/Pong-v5. Set env.atari=null.")
        if key := min(config.kwargs.keys() & _SET_BY_PREPROCESSING.keys(), default=None):
            raise InputError(f"env.kwargs.{key} does not apply with env.atari. Use {_SET_BY_PREPROCESSING[key]}.")
        if config.kwargs.get("continuous"):
            raise InputError("env.kwargs.continuous does not apply with env.atari, which needs discrete actions.")
        self._config, self._settings = config, settings
        self._options = {key: value for key, value in spec.kwargs.items() if key not in _SET_BY_PREPROCESSING}
        self._options |= config.kwargs
        self._rom = self._options.pop("game")
        games = ale_py.roms.get_all_rom_ids()
        if self._rom not in games:
            raise InputError(f"env.kwargs.game: there is no {brief(self._rom)}.{did_you_mean(str(self._rom), games)}")
        _check_options(self._options)
        frames = self._options.get("max_num_frames_per_episode") or _NO_LIMIT_FRAMES
        if spec.max_episode_steps and not config.legacy:  # of an id that the user has registered, in its own steps
            frames = min(frames, round(spec.max_episode_steps * np.mean(spec.kwargs.get("frameskip", 4))))
        steps = config.max_episode_steps or -(-frames // settings.frame_skip)
        self._steps = min(steps, _NO_LIMIT_FRAMES // settings.frame_skip)

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        emulator = ale_py.ALEInterface()
        emulator.loadROM(str(ale_py.roms.get_rom_path(self._rom)))
        minimal = emulator.getMinimalActionSet()
        actions = emulator.getLegalActionSet() if self._options.get("full_action_space") else minimal
        self._fires = settings.fire_on_reset and ale_py.Action.FIRE in minimal
        self._has_noop = ale_py.Action.NOOP in actions  # it is the first, where there is one
        self.restart_action: int = 0
        """What starts the next life."""
        if self._fires:
            self.restart_action = 1 if config.legacy else actions.index(ale_py.Action.FIRE)

    def backend(self) -> str:
        """The config's backend, or the fastest one that has all that it asks for."""
        backend = self._config.backend
        unsupported = self._options.keys() - (_ALE_OPTIONS if backend in ("auto", "ale") else _ENVPOOL_OPTIONS)
        if backend == "auto":
            needs_python = self._config.wrappers or unsupported or (is_patched() and not self._config.legacy)
            return "gymnasium" if needs_python else "ale"
        if backend != "gymnasium" and unsupported:
            key = min(unsupported)
            raise InputError(f"env.kwargs.{key} does not apply to env.backend={backend}. Use env.backend=auto.")
        return backend

    def _vector_options(self) -> dict[str, Any]:
        """The options that have the same names in ALE and EnvPool."""
        settings, options = self._settings, self._options
        return {key: value for key, value in options.items() if key != "max_num_frames_per_episode"} | {
            "num_threads": thread_count(self._config),
            "img_height": settings.size,
            "img_width": settings.size,
            "stack_num": 1,
            "use_fire_reset": self._fires,
            "episodic_life": False,
        }

    def on_ale(self) -> VectorEnv[Any, Any, Any]:
        from ale_py.vector_env import AtariVectorEnv

        settings = self._settings
        vector = AtariVectorEnv(
            self._rom,
            self._config.count,
            max_num_frames_per_episode=self._steps * settings.frame_skip,
            frameskip=settings.frame_skip,
            maxpool=settings.frame_skip > 1,
            noop_max=settings.noop_max,
            grayscale=settings.grayscale,
            reward_clipping=False,
            **self._vector_options(),
        )
        return _SingleFrames(vector, settings)

    def on_envpool(self) -> VectorEnv[Any, Any, Any]:
        settings = self._settings
        options = self._vector_options() | {
            "max_episode_steps": self._steps,
            "frame_skip": settings.frame_skip,
            "noop_max": max(settings.noop_max, 1),  # it takes a remainder by this number
            "gray_scale": settings.grayscale,
            "reward_clip": False,
        }
        name = f"{self._rom.title().replace('_', '')}-v5"
        return _SingleFrames(EnvPoolVector(name, self._config.count, options), settings)

    def on_gymnasium(self) -> gymnasium.Env[Any, Any]:
        settings = self._settings
        if importlib.util.find_spec("cv2") is None:
            raise InputError("env.atari on env.backend=gymnasium needs OpenCV. Run: pip install opencv-python-headless")
        raw_frames: dict[str, Any] = {"frameskip": 1, "max_num_frames_per_episode": None}
        if settings.grayscale:
            raw_frames["obs_type"] = "grayscale"
        env = make_registered(self._name, self._config.kwargs | raw_frames, None)
        noops = settings.noop_max
        if self._fires or not self._has_noop:  # AtariPreprocessing does not fire, and waits only by the action NOOP
            env = _StartOnReset(env, noops, self.restart_action if self._fires else None)
            noops = 0
        env = gymnasium.wrappers.AtariPreprocessing(
            env, noops, settings.frame_skip, settings.size, grayscale_obs=settings.grayscale
        )
        return gymnasium.wrappers.TimeLimit(env, self._steps)


def _check_options(options: dict[str, Any]) -> None:
    """The emulators answer a wrong type with a list of their C++ signatures."""
    sticky = options.get("repeat_action_probability", 0)
    frames = options.get("max_num_frames_per_episode")
    rules = {
        "repeat_action_probability": (type(sticky) in (int, float) and 0 <= sticky <= 1, "a number from 0 to 1"),
        "max_num_frames_per_episode": (frames is None or (type(frames) is int and frames > 0), "an integer above 0"),
        "full_action_space": (type(options.get("full_action_space", False)) is bool, "true or false"),
    }
    for key, (is_valid, rule) in rules.items():
        if not is_valid:
            raise InputError(f"env.kwargs.{key} is {brief(options[key])}, but it should be {rule}.")


class _StartOnReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Waits a random number of frames and then takes the action `fire` for one, as the vector envs do."""

    def __init__(self, env: gymnasium.Env[Any, Any], noop_max: int, fire: int | None) -> None:
        super().__init__(env)
        self._noop_max = noop_max
        self._fire = fire

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """AtariPreprocessing takes its picture from the emulator, and not from the result."""
        from ale_py import Action

        observation, info = self.env.reset(seed=seed, options=options)
        emulator = self.get_wrapper_attr("ale")
        for _ in range(self.np_random.integers(self._noop_max + 1)):
            emulator.act(Action.NOOP)  # which some games do not offer as an action
            if emulator.game_over():
                observation, info = self.env.reset(options=options)
        if self._fire is not None:
            observation, _, terminated, truncated, info = self.env.step(self._fire)
            if terminated or truncated:
                observation, info = self.env.reset(options=options)
        return observation, info


class _SingleFrames(VectorObservationWrapper):  # it is generic only from Gymnasium 1.4
    """Turns a stack of one frame into Gymnasium's frame: [height, width], and then the colour if there is one."""

    def __init__(self, vector: VectorEnv[Any, Any, Any], settings: AtariConfig) -> None:
        super().__init__(vector)
        shape = (settings.size, settings.size) if settings.grayscale else (settings.size, settings.size, 3)
        self.single_observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def observations(self, stacks: Any) -> Any:
        return stacks[:, 0] if stacks.shape[1] == 1 else stacks.transpose(0, 2, 3, 1)  # EnvPool's colour comes first

    def close(self, **kwargs: Any) -> None:
        """ALE's own `close` keeps the emulators and their threads, and reports them as leaked when Python exits."""
        super().close(**kwargs)
        vars(self.unwrapped).pop("ale", None)


class EpisodicLife(EnvWrapper):
    """Ends an episode at each lost life. `ended` and the score stay the whole game's.

    The step after a lost life takes `restart_action` in place of a reset, so all envs keep in step.
    """

    def __init__(self, inner: Env, restart_action: int) -> None:
        super().__init__(inner, inner.spaces, replaced=("first", "last", "terminal"))
        self._restart_action = restart_action
        self._lives: Integers = np.zeros(self.count, np.int64)

    def _lives_left(self) -> Integers:
        if isinstance(self.inner, GymnasiumVector):
            return np.array(self.inner.batched_infos["lives"], np.int64)
        return np.array([info.get("lives", 0) for info in self.inner.infos], np.int64)  # paused envs have no info

    def reset(self, seeds: Sequence[int]) -> None:
        self.inner.reset(seeds)
        self.timestep.first[:] = True
        self.timestep.last[:] = self.timestep.terminal[:] = False
        self._lives = self._lives_left()

    def step(self, action: Floats) -> None:
        now, game = self.timestep, self.inner.timestep
        action[now.last] = self._restart_action
        self.inner.step(action)
        lives = self._lives_left()
        # Some games run on for a moment after the last life, and then end by themselves.
        lost = (lives < self._lives) & (lives > 0) & ~game.first
        self._lives = lives
        now.first[:] = now.last
        now.last[:], now.terminal[:] = game.last | lost, game.terminal | lost

    def state_dict(self) -> State:
        return {**super().state_dict(), "lives": self._lives}

    def load_state_dict(self, state: State) -> Resumed:
        self._lives = state["lives"]
        return super().load_state_dict(state)
