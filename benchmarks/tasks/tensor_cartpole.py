"""CartPole-v1 as a batch of tensors, in the interface of RSL-RL."""

import math

import torch
from gymnasium import spaces


class CartPoles:
    """Unless it is `discrete`, the action is the force, from -1 to 1. It never makes the host wait for a GPU."""

    num_actions, max_episode_length = 1, 500

    def __init__(self, count: int = 4096, device: str = "cpu", discrete: bool = False) -> None:
        self.num_envs, self.device, self.cfg = count, device, {}
        self.single_action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        self._limits = torch.tensor([2.4, math.inf, math.radians(12), math.inf], device=device)
        self._reward = torch.ones(count, device=device)
        self.reset()

    def _starts(self) -> torch.Tensor:
        return torch.empty(self.num_envs, 4, device=self.device).uniform_(-0.05, 0.05)

    def reset(self) -> None:
        self._state = self._starts()
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)

    def get_observations(self) -> dict[str, torch.Tensor]:
        return {"policy": self._state}

    def step(self, action: torch.Tensor) -> tuple[dict, torch.Tensor, torch.Tensor, dict]:
        force = 10 * action[:, 0].clamp(-1, 1) if action.is_floating_point() else 20.0 * action - 10
        _, speed, angle, spin = self._state.unbind(1)
        sine, cosine = angle.sin(), angle.cos()
        push = (force + 0.05 * spin.square() * sine) / 1.1
        turn = (9.8 * sine - cosine * push) / (2 / 3 - cosine.square() / 22)
        state = self._state.add(torch.stack([speed, push - turn * cosine / 22, spin, turn], 1), alpha=0.02)
        steps = self.episode_length_buf + 1
        has_fallen = (state.abs() > self._limits).any(1)
        done = has_fallen | (steps >= self.max_episode_length)
        self._state = torch.where(done[:, None], self._starts(), state)
        self.episode_length_buf = steps.masked_fill(done, 0)
        return self.get_observations(), self._reward, done, {"time_outs": done ^ has_fallen}

    def state_dict(self) -> dict[str, torch.Tensor]:
        return {"state": self._state, "steps": self.episode_length_buf}

    def load_state_dict(self, saved: dict[str, torch.Tensor]) -> None:
        self._state, self.episode_length_buf = saved["state"], saved["steps"]
