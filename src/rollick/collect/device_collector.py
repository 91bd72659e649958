"""Collects from a tensor env whose device the policy shares. The host starts the work, and never waits for it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from rollick.base.arrays import State
from rollick.base.device import start_reading
from rollick.base.errors import RunError
from rollick.base.global_random import GlobalRandom
from rollick.collect.collector import global_random_for
from rollick.collect.episodes import Finished, RunningEpisodes
from rollick.data.device.random import DeviceRandom
from rollick.data.device.rollout import Readout, Rollout, Tensor
from rollick.data.spaces import Inputs
from rollick.envs.env import Resumed
from rollick.envs.tensor.env import TensorEnv
from rollick.kernels.random import make_streams
from rollick.policies.device_sampling import SAMPLERS
from rollick.policies.standard import StandardPolicy

_MIN_READ_OBSERVATIONS, _MAX_READ_OBSERVATIONS = 256, 4096
_MAX_READ_VALUES = 2**21


class DeviceCollector:
    """Every env acts at every step, so a rollout has exactly `steps` times `env.count` transitions."""

    def __init__(self, env: TensorEnv, policy: StandardPolicy, steps: int) -> None:
        self.env = env
        self._policy = policy
        self._steps = steps
        self._device = device = policy.networks[0].device
        self._range: Any = device.put(policy.spaces.actions.range())
        self._captured_act = device.captured(self._act)
        self._random = DeviceRandom(make_streams([0], "actions"), device)
        self._global_random = GlobalRandom(0)
        self._first = torch.ones(env.count, dtype=torch.bool, device=device.name)
        self._episodes = RunningEpisodes(env.count)
        fitting = _MAX_READ_VALUES // max(env.spaces.observation_size, 1)
        self._read_rows = min(max(fitting, _MIN_READ_OBSERVATIONS), _MAX_READ_OBSERVATIONS)
        self._unread: list[Callable[[], Readout]] = []

    def reset(self, seeds: Sequence[int]) -> None:
        self._random.streams[:] = make_streams(seeds[:1], "actions")
        self._global_random = global_random_for(seeds)
        with self._global_random:
            self.env.reset(seeds)
        self._first = torch.ones_like(self._first)
        self._episodes = RunningEpisodes(self.env.count)

    def _act(
        self, inputs: Inputs, noise: Tensor, exploration: Tensor, scaling: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The actions for the env, the samples that they came from, and the log-probabilities of those."""
        policy = self._policy
        shift, factor, limit = scaling
        values = ((inputs.observation - shift) * factor).clamp(-limit, limit).float()
        outputs = policy.networks[0](inputs._replace(observation=values), None, policy.acting_output)
        sample, log_prob = SAMPLERS[type(policy)](policy, outputs, noise, exploration)
        action = sample.nan_to_num(0.0)  # a fault is found only later, and must not crash the simulator first
        if policy.spaces.actions.box_size:
            bounds = self._range
            action = (bounds.centre + bounds.radius * action).clamp(bounds.low, bounds.high)
        return action, sample, log_prob

    def collect(self) -> Rollout:
        env, policy = self.env, self._policy
        noise = self._random.uniform(self._steps, env.count, env.action_size + 1)
        settings = self._device.put((np.array(policy.exploration, np.float64), policy.scaling()))
        seen = [env.inputs]
        decided, results = [], []
        with self._global_random, torch.no_grad():
            for row in noise:
                action, *decision = self._captured_act(env.inputs, row, *settings)
                decided.append(decision)
                results.append(env.advance(action))
                seen.append(env.inputs)
            self._global_random.drop_spare_normal()
        return self._record(_stacked(seen), _stacked(decided), _stacked(results))

    def _record(self, seen: Any, decided: Any, results: Any) -> Rollout:
        final, reward, last, terminal = results
        inputs = Inputs._make(tensor[:-1] for tensor in seen)
        following = Inputs._make(end.where(last[..., None], each[1:]) for end, each in zip(final, seen, strict=True))
        first = torch.cat([self._first[None], last[:-1]])
        self._first = last[-1]
        checked = {"observation": seen[0], "final observation": following.observation, "reward": reward}
        is_finite = torch.stack([torch.isfinite(tensor).all() for tensor in checked.values()]).all()

        rows: Any = slice(None)
        if last.numel() > self._read_rows:
            rows = (self._random.uniform(self._read_rows) * last.numel()).long()
        sample = seen[0][:-1].flatten(0, 1)[rows], first.flatten()[rows]
        wait = start_reading([is_finite, *sample, reward, last, terminal])

        @functools.cache
        def read() -> Readout:
            was_finite, *arrays = wait()
            if not was_finite:
                raise RunError(_describe_fault(checked))
            readout = Readout(*arrays)
            self.env.check_resets(readout.last, readout.terminal)
            return readout

        self._unread.append(read)
        return Rollout(inputs, first, *decided, reward, following, last, terminal, is_finite, read)  # type: ignore[call-arg]

    def take_finished(self) -> list[Finished]:
        """The episodes that ended in each rollout since the last call. It raises for a fault in one."""
        readouts = [read() for read in self._unread]
        self._unread = []
        return [self._episodes.add(readout.reward, readout.last) for readout in readouts]

    def state_dict(self) -> State:
        return {
            "env": self.env.state_dict(),
            "first": self._device.to_numpy(self._first),
            "streams": self._random.streams,
            "global_random": self._global_random.state_dict(),
            "scores": self._episodes.scores,
            "lengths": self._episodes.lengths,
        }

    def load_state_dict(self, state: State) -> Resumed:
        if len(state["first"]) != self.env.count or self.env.load_state_dict(state["env"]) == "fresh":
            return "fresh"
        self._first = torch.tensor(state["first"], device=self._device.name)
        self._random.streams[:] = state["streams"]
        self._global_random = GlobalRandom.from_state(state["global_random"])
        self._episodes.scores[:] = state["scores"]
        self._episodes.lengths[:] = state["lengths"]
        return "exact"


def _stacked(steps: Sequence[Any]) -> Any:
    """Tensors [step, ...], nested as each step's are."""
    if isinstance(steps[0], torch.Tensor):
        return torch.stack(list(steps))
    return [_stacked(parts) for parts in zip(*steps, strict=True)]


def _describe_fault(checked: dict[str, Tensor]) -> str:
    """Of the earliest value that is not finite. The tensors are [step, env, ...]."""
    places = {name: (~tensor.isfinite()).nonzero()[:1].tolist() for name, tensor in checked.items()}
    name = min((name for name in places if places[name]), key=lambda name: places[name][0][0] - (name == "observation"))
    _, env, *column = place = places[name][0]
    which = f" (value {column[0]} of it)" if column else ""
    value = float(checked[name][tuple(place)])
    return (
        f"A value that cannot be used came from env {env}: its {name}{which} is {value}. Nothing was learned from it."
    )
