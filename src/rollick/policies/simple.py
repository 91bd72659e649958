"""Policies that learn nothing: a random one, the user's function, and an epsilon-random wrapper of another."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rollick.base import imports
from rollick.base.arrays import Flags, Floats, Integers, NamedArrays
from rollick.base.errors import InputError, RunError, brief
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.env import Env
from rollick.kernels import functions
from rollick.kernels.random import Streams, uniform, uniform_each
from rollick.kernels.routines import Routine, routine
from rollick.policies.distributions import HALF_LOG_TAU, Draws, choose, new_draws, sampler_of, softmax_of_allowed
from rollick.policies.policy import Decision, Policy

RANDOM = "random"


class RandomPolicy(Policy):
    """Uniform over the allowed choices and within bounds. A Box value without both bounds is standard normal."""

    always_draws = True

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self._limits = spaces.actions.range()

    def sampler(self, draws: Draws) -> Routine:
        """For outputs of zero. Bounded Box values are then drawn again, by `act`."""
        return sampler_of(self.spaces.actions, np.zeros(self.spaces.actions.box_size, np.float32), draws)

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        actions, limits = self.spaces.actions, self._limits
        streams = np.random.randint(0, 2**64, len(active), np.uint64) if streams is None else streams
        outputs = np.zeros((len(active), actions.outputs), np.float32)
        draws = new_draws(actions, outputs, inputs.mask, active, streams)
        self.sampler(draws).run(0, len(active))
        action, sample, log_prob = draws.action, draws.sample, draws.log_prob
        for index in np.flatnonzero(limits.bounded):
            log_prob += 0.5 * sample[:, actions.elements + index] ** 2 + HALF_LOG_TAU - math.log(2)
            sample[:, actions.elements + index] = drawn = 2 * uniform_each(streams) - 1
            action[:, actions.elements + index] = limits.centre[index] + limits.radius[index] * drawn
        return Decision(action, sample, log_prob)

    def probabilities(self, inputs: Inputs, first: Flags, state: Floats) -> Floats | None:
        return softmax_of_allowed(self.spaces.actions, np.zeros(inputs.mask.shape, np.float32), inputs.mask)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "kind": RANDOM}


def is_a_class(code: object, key: str) -> bool:
    """A scripted policy that is a class may keep state between its calls."""
    return isinstance(imports.import_object(code, key) if isinstance(code, str) else code, type)


class Scripted(Policy):
    """Calls `function(observation)` for each active slot, with `action_mask=` and `env=` if it has such parameters."""

    kind = "function"
    resets_each_episode = False
    """Whether a class gets a new instance for each episode. It must then act for one agent in one env."""
    env: Env | None = None
    """The env of the evaluation, if the function takes that."""

    def __init__(self, code: str | Callable[..., Any], key: str, spaces: Spaces) -> None:
        super().__init__(spaces)
        target = imports.import_object(code, key) if isinstance(code, str) else code
        self._name = name = code if isinstance(code, str) else getattr(code, "__name__", "The function")
        self._class = target if isinstance(target, type) else None
        self._function = self._class() if self._class else target
        parameters = dict(inspect.signature(self._function).parameters) if callable(self._function) else {}
        self._takes_mask = MASK_KEY in parameters
        self.takes_env = "env" in list(parameters)[1:] and parameters["env"].default is inspect.Parameter.empty
        imports.check_arguments(self._function, name, key, None, kwargs=self._keywords(np.zeros(0, bool)))

    def _keywords(self, mask: Flags) -> dict[str, Any]:
        keywords: dict[str, Any] = {MASK_KEY: mask.copy()} if self._takes_mask else {}
        return keywords | {"env": self.env} if self.takes_env else keywords

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        observations = self.spaces.observations
        action = np.zeros((len(active), self.spaces.action_size), np.float32)
        if self.takes_env and self.env is None:
            raise InputError(f"{self._name} has a parameter env, which only a player in `rollick eval` is given.")
        for row in np.flatnonzero(active).tolist():
            observation = observations.decode(inputs.observation[row], inputs.pixels[row])
            mask = inputs.mask[row]
            if self._class and self.resets_each_episode and first[row]:
                self._function = self._class()
            if observations.has_mask:
                observation[MASK_KEY] = mask.astype(np.int8)
            action[row] = self._encode(self._function(observation, **self._keywords(mask)), mask)
        return Decision(action, action, np.zeros(len(active), np.float32))

    def _encode(self, result: Any, mask: Flags) -> Floats:
        actions = self.spaces.actions
        try:
            rows = actions.encode(result)
        except ValueError as error:
            raise InputError(f"{self._name} returned {error}.") from None
        if not actions.are_valid(rows):
            raise RunError(f"{self._name} returned {brief(result)}, which is outside {actions.space}.")
        if not actions.of_choices(mask[None], rows).all():
            raise RunError(f"{self._name} returned {brief(result)}, which the action mask forbids.")
        return rows.astype(np.float32).ravel()

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "kind": self.kind}


class Noisy(Policy):
    """Another policy whose actions are random with probability `chance`, as are up to `opening` first ones."""

    always_draws = True

    def __init__(self, inner: Policy, chance: float, *, greedy: bool = False, opening: int = 0) -> None:
        super().__init__(inner.spaces)
        self.inner = inner
        self.chance = chance
        self.opening = opening
        self.state_size = inner.state_size + bool(opening)  # the random actions that are still to come
        self.greedy = greedy and not inner.always_draws
        self._random = RandomPolicy(inner.spaces)

    def noise(self, draws: Draws) -> Routine:
        """What `act` does after the inner policy's sampler, for discrete actions and with no opening."""
        outputs = np.zeros((len(draws.active), self.spaces.choices), np.float32)
        return Routine(_replace_some, draws._replace(outputs=outputs), self.spaces.actions.edges, float(self.chance))

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        assert streams is not None
        inner_state = np.ascontiguousarray(state[:, : self.inner.state_size])
        decision = self.inner.act(inputs, first, inner_state, active, None if self.greedy else streams)
        if not self.chance and not self.opening:
            return decision
        is_random = uniform_each(streams) < self.chance
        if self.opening:
            left = np.where(first, np.floor(uniform_each(streams) * (self.opening + 1)), state[:, -1])
            is_random |= left > 0
            next_state = inner_state if decision.state is None else decision.state
            next_state = np.column_stack([next_state, np.maximum(left - 1, 0)]).astype(np.float32)
            decision = decision._replace(state=next_state)
        random = self._random.act(inputs, first, state, active, streams)
        action = np.where(is_random[:, None], random.action, decision.action)
        return decision._replace(action=action, log_prob=np.where(is_random, random.log_prob, decision.log_prob))

    def weights(self) -> NamedArrays:
        return self.inner.weights()

    def load_weights(self, weights: NamedArrays) -> None:
        self.inner.load_weights(weights)


@routine
def _replace_some(first: int, stop: int, draws: Draws, edges: Integers, chance: float) -> None:
    for row in range(first, stop):
        if draws.active[row]:
            is_random = uniform(draws.streams, row) < chance
            log_prob = 0.0
            for element in range(len(edges) - 1):
                point = uniform(draws.streams, row)
                if is_random:
                    chosen, probability = choose(draws, row, edges[element], edges[element + 1], point)
                    log_prob += functions.log(probability)
                    draws.action[row, element] = chosen
                    draws.log_prob[row] = log_prob
