"""The one adapter for all tensor envs. `advance` steps it in tensors, and `step` serves it as any other Env."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from rollick.base.arrays import Array, Flags, Floats, Integers, State, spread_order
from rollick.base.device import start_reading
from rollick.base.errors import InputError, warn
from rollick.data.spaces import Inputs
from rollick.envs.env import Env, Resumed
from rollick.envs.tensor.layout import Layout
from rollick.envs.tensor.simulator import Simulator, Tensor

_MAX_LOG_KEYS = 256
_MAX_TIME_OUTS_IN_A_ROW = 20


class TensorStep(NamedTuple):
    """Its tensors are copies, with a row for each env."""

    final: Inputs
    """Where `last` is set, the observation that a time-out bootstraps from."""
    reward: Tensor
    last: Tensor
    terminal: Tensor


class TensorEnv(Env):
    """As an Env, it gives final observations a step of their own, and defers the other results to the next."""

    backend = "tensor"
    _infos: list[dict[str, Any]] | None

    def __init__(self, simulator: Simulator, name: str) -> None:
        self.simulator = simulator
        self.name = name
        self.can_be_built_again = simulator.can_be_built_again
        with torch.no_grad():
            observation = simulator.reset(0)
        self._layout = Layout(observation, simulator.observation_space, simulator.action_space, simulator.count, name)
        super().__init__(self._layout.spaces, simulator.count)
        self.device = str(self._layout.device)
        self.inputs = self._layout.encode(observation)
        """What each env is to act on next."""
        self._order: Integers | slice = slice(None)
        """The simulator's env in each slot."""
        self._has_deferred = False
        self._info: Mapping[str, Any] = {}
        self._logged_tensors: list[tuple[list[str], Tensor]] = []
        self._logged_numbers: dict[str, list[float]] = defaultdict(list)
        self._has_run_on = np.zeros(self.count, bool)  # whether an episode has outlasted its first step
        self._time_outs_in_a_row = np.zeros(self.count, np.int64)

    def reset(self, seeds: Sequence[int]) -> None:
        with torch.no_grad():
            self.inputs = self._layout.encode(self.simulator.reset(seeds[0] % 2**31))
        # An evaluation plays in the first slots, and simulators give neighbouring envs the same terrain or task.
        self._order = spread_order(self.count) if self.paused.any() else slice(None)
        self._has_deferred = False
        self._info, self._infos = {}, None
        self._logged_tensors.clear()
        self._logged_numbers.clear()
        self._time_outs_in_a_row[:] = 0
        self.timestep.last[:] = True
        self._show_inputs()

    def advance(self, action: Tensor) -> TensorStep:
        """Takes rows of actions on the env's device. Nothing here makes the host wait for that."""
        layout = self._layout
        with torch.no_grad():
            outcome = self.simulator.step(layout.decode(action))
        # If the final observation is lost, the nearest to it is the one before. The new one is of another episode.
        final = self.inputs if outcome.final is None else layout.encode(outcome.final)
        self.inputs = layout.encode(outcome.observation)
        terminal = layout.per_env(outcome.terminated, "terminated", torch.bool)
        last = layout.per_env(outcome.truncated, "truncated", torch.bool).logical_or_(terminal)
        self._info, self._infos = outcome.info, None
        self._add_to_log(outcome.log)
        return TensorStep(final, layout.per_env(outcome.reward, "the reward", torch.float32), last, terminal)

    def step(self, action: Floats) -> None:
        now = self.timestep
        if not self._has_deferred:
            actions = self.spaces.actions
            if self.paused.any():  # they step all the same, and nobody has chosen an action for them
                action[self.paused, : actions.elements] = actions.first_allowed(now.mask[self.paused])
                action[self.paused, actions.elements :] = actions.range().centre
            action[self._order] = action.copy()
            step = self.advance(torch.from_numpy(action).to(self.device))
            now.reward[:], now.last[:], now.terminal[:] = self._by_slot(step[1:])
            self.check_resets(now.last[None], now.terminal[None])
        self._has_deferred = not self._has_deferred and bool(now.last.any())
        if not self._has_deferred:
            self._show_inputs()
            return
        ended = np.flatnonzero(now.last)
        now.observation[ended], now.pixels[ended], now.mask[ended] = _on_host(step.final.take(self._envs_in(ended)))
        now.first[:] = False
        now.due[:] = now.ended[:] = now.last

    def _by_slot(self, tensors: Sequence[Tensor]) -> list[Array]:
        return [array[self._order] for array in _on_host(tensors)]

    def _envs_in(self, slots: Integers) -> Integers:
        return slots if isinstance(self._order, slice) else self._order[slots]

    def _show_inputs(self) -> None:
        """The envs that were last shown an episode's end are shown the next one's start."""
        now = self.timestep
        now.observation[:], now.pixels[:], now.mask[:] = self._by_slot(self.inputs)
        now.first[:] = now.last
        now.reward[now.first] = 0.0
        now.due[:] = True
        now.last[:] = now.terminal[:] = now.ended[:] = False

    def check_resets(self, last: Flags, terminal: Flags) -> None:
        """Takes flags [step, env]. An env that does not reset itself would time out at every step after its first."""
        for is_last, is_terminal in zip(last, terminal, strict=True):
            self._has_run_on |= ~is_last
            self._time_outs_in_a_row += 1
            self._time_outs_in_a_row *= is_last > is_terminal
        if (self._time_outs_in_a_row * self._has_run_on).max() > _MAX_TIME_OUTS_IN_A_ROW:
            raise InputError(
                f"{self.name} goes on timing out at every step, so it does not seem to reset itself. A tensor env must "
                "start the next episode within the step that ends one. Wrap ManiSkill's in its ManiSkillVectorEnv."
            )

    @property
    def infos(self) -> list[dict[str, Any]]:
        """They are fetched from the device only when this is read."""
        if self._infos is None:
            self._infos = [{} for _ in range(self.count)]
            wanted = np.flatnonzero(~self.paused)
            for key, values in self._info.items():
                if isinstance(values, torch.Tensor) and values.shape == (self.count,) and not str(key).startswith("_"):
                    for index, value in zip(wanted.tolist(), values[self._envs_in(wanted)].tolist(), strict=True):
                        self._infos[index][key] = value
        return self._infos

    @infos.setter
    def infos(self, infos: list[dict[str, Any]]) -> None:
        self._infos = infos

    def _add_to_log(self, log: Mapping[str, Any]) -> None:
        names, means = [], []
        for name, value in list(log.items())[:_MAX_LOG_KEYS]:
            if isinstance(value, torch.Tensor) and value.numel():
                mean = value.float().mean() if value.ndim else value.float()
                names.append(name)
                means.append(mean.to(self.device, non_blocking=value.is_cpu))
            elif isinstance(value, int | float | np.number):
                self._logged_numbers[name].append(float(value))
        if names:
            self._logged_tensors.append((names, torch.stack(means)))

    def take_log(self) -> Callable[[], dict[str, float]]:
        numbers, self._logged_numbers = self._logged_numbers, defaultdict(list)
        tensors, self._logged_tensors = self._logged_tensors, []
        wait = start_reading([torch.cat([values for _, values in tensors])]) if tensors else lambda: [np.zeros(0)]

        def means() -> dict[str, float]:
            names = [name for names, _ in tensors for name in names]
            for name, value in zip(names, wait()[0].tolist(), strict=True):
                numbers[name].append(value)
            finite = {name: [*filter(math.isfinite, values)] for name, values in numbers.items()}
            return {
                f"env/{str(name).strip('/')}": sum(values) / len(values) for name, values in finite.items() if values
            }

        return means

    def state_dict(self) -> State:
        state = self.simulator.state_dict()
        return {"simulator": state, "inputs": _on_host(self.inputs), "deferred": self._has_deferred} if state else {}

    def load_state_dict(self, state: State) -> Resumed:
        if not state or not self.simulator.load_state_dict(state["simulator"]):
            warn("This simulator's running episodes cannot be continued. New ones start; all learning state is kept.")
            return "fresh"
        self.inputs = Inputs._make(torch.tensor(array, device=self.device) for array in state["inputs"])
        self._has_deferred = bool(state["deferred"])
        return "exact"

    def close(self) -> None:
        self.simulator.close()


def _on_host(tensors: Sequence[Tensor]) -> list[Array]:
    return start_reading(tensors)()
