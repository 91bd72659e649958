"""The policy of DQN: the allowed action of the highest value, or by chance any allowed one."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rollick.base.arrays import Array, Doubles, Flags, Floats, Integers
from rollick.base.errors import InputError
from rollick.data.descriptions import summary
from rollick.data.histories import after_state
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.compiler import inner
from rollick.kernels.random import uniform
from rollick.kernels.routines import Routine, routine
from rollick.networks.config import NetConfig
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import refuse_rnn, replay_spec
from rollick.policies.distributions import Draws, softmax_of_allowed
from rollick.policies.standard import Build, StandardPolicy


class Head(NamedTuple):
    """The outputs are `quantiles` numbers for each choice, and if `dueling` as many more for the state.

    An action's value is the mean over its discrete elements, so each element's best choice is found alone.
    """

    quantiles: int
    dueling: bool


def q_spec(net: NetConfig, spaces: Spaces, head: Head, *, replays_sequences: bool = False) -> NetworkSpec:
    if spaces.actions.box_size:
        raise InputError(f"Q-learning needs discrete actions, but these are {summary(spaces.action)}. Use sac or ppo.")
    if net.critic_only or net.central_critic:
        key = "critic_only" if net.critic_only else "central_critic"
        raise InputError(f"net.{key} does not apply to Q-learning, which acts by its critic.")
    if net.critic_hidden is not None:
        raise InputError("net.critic_hidden does not apply to Q-learning, which has one network. Set net.hidden.")
    if not replays_sequences:
        refuse_rnn(net, "this algorithm")
    if head.dueling and not net.shared:
        spec = replay_spec(net, spaces, {"q": head.quantiles * spaces.choices, "value": head.quantiles})
    else:
        spec = replay_spec(net, spaces, {"q": head.quantiles * (spaces.choices + head.dueling)})
    features = ", dueling" * head.dueling + f", {head.quantiles} quantiles" * (head.quantiles > 1)
    return dataclasses.replace(spec, description=spec.description + features)


class QPolicy(StandardPolicy):
    kind = "q_values"

    def __init__(self, networks: Sequence[Network], head: Head) -> None:
        super().__init__(networks)
        [self.network] = networks
        self.head = head

    def sampler(self, draws: Draws) -> Routine:
        return Routine(_choose, draws, self.spaces.actions.edges, self.head.quantiles)

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        action = np.zeros((len(first), self.spaces.action_size), np.float32)
        return self.values_of(after_state(inputs, first, state), action)[1]

    def values_of(self, inputs: Inputs, action: Floats) -> tuple[Floats, Floats]:
        """For each row, the value of that action and of the best that is allowed."""
        values = self._values_by_choice(inputs)
        best = []
        for start, stop in itertools.pairwise(self.spaces.actions.edges):
            mask = inputs.mask[:, start:stop]
            best.append(np.where(mask | ~mask.any(axis=1, keepdims=True), values[:, start:stop], -np.inf).max(axis=1))
        taken = self.spaces.actions.of_choices(values, action).T
        return np.mean(taken, axis=0, dtype=np.float32), np.mean(best, axis=0, dtype=np.float32)

    def _values_by_choice(self, inputs: Inputs) -> Floats:
        outputs = self.network.infer(self.standardise(inputs))
        means = outputs.reshape(len(outputs), self.spaces.choices + self.head.dueling, self.head.quantiles).mean(axis=2)
        means *= np.float32(self.reward_statistics.unit[0])
        values: Floats = means[:, : self.spaces.choices]
        if self.head.dueling:
            for start, stop in itertools.pairwise(self.spaces.actions.edges):
                advantages = values[:, start:stop]
                advantages[:] = advantages - advantages.mean(axis=1, keepdims=True) + means[:, -1:]
        return values

    def _q_values(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles | None) -> Floats:
        """A forbidden choice was never learned, and gets minus infinity."""
        values = np.where(inputs.mask, self._values_by_choice(after_state(inputs, first, state)), np.float32(-np.inf))
        return values if action is None else self.spaces.actions.of_choices(values, action).mean(axis=1)

    def _greedy_and_random(self, inputs: Inputs, first: Flags, state: Floats) -> tuple[Floats, Floats]:
        """The chance of each choice when it does not explore, and when it does."""
        values = self._q_values(inputs, first, state, None)
        greedy = np.zeros_like(values)
        for start, stop in itertools.pairwise(self.spaces.actions.edges):
            greedy[np.arange(len(values)), start + values[:, start:stop].argmax(axis=1)] = 1.0
        return greedy, softmax_of_allowed(self.spaces.actions, np.zeros_like(values), inputs.mask)

    def probabilities(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        greedy, random = self._greedy_and_random(inputs, first, state)
        return (1 - self.exploration) * greedy + self.exploration * random

    def _log_probs(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles) -> Array:
        """It explores in all of an action's elements or in none."""
        of_choices = self.spaces.actions.of_choices
        greedy, random = (
            of_choices(each, action).prod(axis=1) for each in self._greedy_and_random(inputs, first, state)
        )
        with np.errstate(divide="ignore"):
            log_probs: Array = np.log((1 - self.exploration) * greedy + self.exploration * random)
        return log_probs

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), **self.head._asdict(), "epsilon": self.exploration}

    @classmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, build: Build) -> Self:
        head = Head(int(description["quantiles"]), bool(description["dueling"]))
        if head.quantiles < 1:
            raise ValueError("there must be at least one quantile")
        policy = cls(build([q_spec(net, spaces, head, replays_sequences=True)]), head)
        policy.exploration = float(description["epsilon"])
        return policy


@inner
def best_choice(outputs: Floats, allowed: Flags, start: int, stop: int, quantiles: int) -> int:
    """Among the choices from `start` to `stop`, in one row. Of equals, the first."""
    best = -1
    peak = np.float32(0)
    for choice in range(start, stop):
        total = np.float32(0)
        for quantile in range(quantiles):
            total += outputs[choice * quantiles + quantile]
        if allowed[choice] and (best < 0 or total > peak):
            best, peak = choice, total
    return max(best, start)


@routine
def _choose(first: int, stop_row: int, draws: Draws, edges: Integers, quantiles: int) -> None:
    outputs, mask, active, streams = draws[:4]
    epsilon = draws.exploration[0] if len(streams) else 0.0
    for row in range(first, stop_row):
        if not active[row]:
            continue
        explores = epsilon > 0 and uniform(streams, row) < epsilon
        is_best = True
        chance = epsilon
        for element in range(len(edges) - 1):
            start, stop = edges[element], edges[element + 1]
            allowed = 0
            for choice in range(start, stop):
                allowed += mask[row, choice]
            chosen = best = best_choice(outputs[row], mask[row], start, stop, quantiles)
            skips = int(uniform(streams, row) * allowed) if explores else -1
            for choice in range(start, stop):
                chosen = choice if mask[row, choice] and skips == 0 else chosen
                skips -= mask[row, choice]
            draws.sample[row, element] = draws.action[row, element] = chosen - start
            is_best &= chosen == best
            chance /= max(allowed, 1)
        draws.log_prob[row] = math.log(max(chance + (1 - epsilon) * is_best, 1e-300))
