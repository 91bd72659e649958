"""Simulators on torch: those of Isaac Lab, mjlab and ManiSkill, and RSL-RL's `VecEnv`, which Genesis has too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym

from rollick.base.arrays import State
from rollick.base.errors import InputError, brief
from rollick.envs.adapters.adapter import close_all
from rollick.envs.adapters.old_gym import convert_space
from rollick.envs.tensor.simulator import Outcome, Simulator, Tensor
from rollick.envs.tensor.styles import attribute_of


class _TorchSimulator(Simulator):
    """It draws from torch's global generators, as most do, so those are seeded and saved with it."""

    def __init__(self, env: Any, name: str) -> None:
        self._env = env
        self._name = name
        self.count = int(attribute_of(env, "num_envs"))
        self._is_savable = not isinstance(env, torch.nn.Module)  # whose state_dict holds no episodes
        self._is_savable &= all(hasattr(type(env), method) for method in ("state_dict", "load_state_dict"))

    def _unpacked(self, result: Any, *names: str) -> Any:
        if not (isinstance(result, tuple | list) and len(result) == len(names) and isinstance(result[-1], Mapping)):
            raise InputError(f"{self._name} returned {brief(result)}, where ({', '.join(names)}) was expected.")
        return result

    def state_dict(self) -> State | None:
        if not self._is_savable:
            return None
        generators = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]  # type: ignore[no-untyped-call]
        return {"env": _mapped(self._env.state_dict(), torch.Tensor, _on_host), "random": [*map(_on_host, generators)]}

    def load_state_dict(self, state: State) -> bool:
        if not self._is_savable or "random" not in state:
            return False
        device = attribute_of(self._env, "device") or "cpu"
        self._env.load_state_dict(_mapped(state["env"], np.ndarray, lambda array: torch.tensor(array, device=device)))
        on_cpu, *on_gpus = map(torch.tensor, state["random"])
        torch.set_rng_state(on_cpu)
        torch.cuda.set_rng_state_all(on_gpus[: torch.cuda.device_count()])
        return True

    def close(self) -> None:
        env, self._env = self._env, None
        close_all([env])


def _on_host(tensor: Tensor) -> Any:
    return tensor.numpy(force=True)


def _mapped(value: Any, kind: type, function: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(item, kind, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, kind, function) for item in value]
    return function(value) if isinstance(value, kind) else value


def _log_in(extras: Mapping[str, Any]) -> Mapping[str, Any]:
    return extras.get("log") or {}


class GymnasiumStyle(_TorchSimulator):
    """Gymnasium's five results, each a batch."""

    def __init__(self, env: Any, name: str) -> None:
        super().__init__(env, name)
        self.action_space = convert_space(attribute_of(env, "single_action_space"))
        self.observation_space = convert_space(attribute_of(env, "single_observation_space"))

    def reset(self, seed: int) -> Any:
        torch.manual_seed(seed)
        return self._unpacked(self._env.reset(seed=seed), "observation", "extras")[0]

    def step(self, action: Tensor) -> Outcome:
        names = "observation", "reward", "terminated", "truncated", "extras"
        observation, reward, terminated, truncated, extras = self._unpacked(self._env.step(action), *names)
        final = extras.get("final_obs", extras.get("final_observation"))
        # ManiSkill's final info is the whole batch's, from before the resets.
        return Outcome(
            observation, reward, terminated, truncated, final, _log_in(extras), extras.get("final_info", extras)
        )


class RslRlStyle(_TorchSimulator):
    """One flag for both kinds of end, with the time-outs among the extras. It keeps no final observation."""

    def __init__(self, env: Any, name: str) -> None:
        super().__init__(env, name)
        declared = convert_space(attribute_of(env, "single_action_space"))
        self.action_space = declared or gym.Box(-np.inf, np.inf, (int(env.num_actions),))

    def reset(self, seed: int) -> Any:
        env = self._env
        torch.manual_seed(seed)
        if callable(getattr(env, "seed", None)):
            env.seed(seed)
        if callable(getattr(env, "reset", None)):
            env.reset()
        else:
            self._time_out()
        result = env.get_observations()
        return _with_groups(*result) if isinstance(result, tuple) else result

    def _time_out(self) -> None:
        """The interface has no reset, but lets its caller write the episodes' lengths."""
        env = self._env
        if hasattr(env, "episode_length_buf") and hasattr(env, "max_episode_length"):
            env.episode_length_buf = torch.zeros_like(env.episode_length_buf) + env.max_episode_length
            outcome = self.step(torch.zeros(self.count, env.num_actions, device=env.episode_length_buf.device))
            if (outcome.terminated | outcome.truncated).all():
                return
        raise InputError(
            f"{self._name} has no reset(), and its episodes did not end when episode_length_buf was set to "
            "max_episode_length. Give it a reset() that starts new episodes in all its envs."
        )

    def step(self, action: Tensor) -> Outcome:
        observation, reward, done, extras = self._unpacked(
            self._env.step(action), "observation", "reward", "done", "extras"
        )
        done = torch.as_tensor(done).bool()
        timed_out = extras.get("time_outs")
        truncated = torch.zeros_like(done) if timed_out is None else done & timed_out.bool().reshape(done.shape)
        log = _log_in(extras) or extras.get("episode") or {}  # Genesis uses the second
        info = {key: value for key, value in extras.items() if key != "time_outs"}
        return Outcome(_with_groups(observation, extras), reward, done ^ truncated, truncated, None, log, info)


def _with_groups(observation: Any, extras: Any) -> Any:
    """Before RSL-RL 3, the actor's observation was a bare tensor, and the critic's lay among the extras."""
    if isinstance(observation, torch.Tensor) and (groups := (extras or {}).get("observations")):
        return {**groups, "policy": observation}
    return observation
