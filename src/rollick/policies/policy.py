"""The Policy role: observations in, actions out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Doubles, Flags, Floats, NamedArrays
from rollick.base.errors import InputError, brief, warn
from rollick.data.nesting import Path
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.random import Streams

_FOR_USERS = ("predict", "value", "action_probabilities", "log_prob", "q_values", "weights", "spaces", "version")


class Decision(NamedTuple):
    """A policy's answer for each row. Rows that were not active may hold anything finite."""

    action: Floats  # [row, value]: scaled and clipped, ready for `Env.step`
    sample: Floats  # [row, value]: as drawn, which is what `log_prob` is of
    log_prob: Floats  # [row]
    state: Floats | None = None  # [row, state_size], after this decision
    extras: Mapping[str, Array] = MappingProxyType({})  # more arrays over the rows, to be recorded


class Policy(ABC):
    """Chooses actions, normalising and scaling included. It knows nothing of learning."""

    state_size = 0
    """The floats of recurrent state per agent."""
    version = 0
    """How many times a learner has changed the weights."""
    exploration = 0.0
    """How much it explores, such as DQN's epsilon, for policies that have such a setting. It is no weight."""
    always_draws = False
    """Whether it needs its streams even where policies take their likeliest actions."""
    origin: Any = None
    """Set by `rollick.load`: where it came from, so that `rollick.evaluate` can make its env."""
    unseen_by_actor: frozenset[Path] = frozenset()
    """The parts of an observation that `predict` can do without."""
    _has_warned_of_masks = False

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    def __dir__(self) -> list[str]:
        """What Rollick's own policies offer to completion. Their other methods take rows, and not observations."""
        return list(_FOR_USERS if type(self).__module__.startswith("rollick.") else super().__dir__())

    @property
    def expects_masks(self) -> bool:
        return False

    @abstractmethod
    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        """Decides for the `active` rows. A recurrent policy forgets its state in rows that are `first`.

        Each row draws from its own stream. With no streams, it takes the most likely action. It makes no choice
        that `inputs.mask` forbids.
        """

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        """The critic's estimate for each row, in reward units."""
        raise InputError(f"{type(self).__name__} has no critic.")

    @property
    def has_critic(self) -> bool:
        return type(self).estimate_values is not Policy.estimate_values

    def probabilities(self, inputs: Inputs, first: Flags, state: Floats) -> Floats | None:
        """[row, choice]: the chance of each discrete choice when actions are drawn, if the policy can tell."""
        return None

    def _log_probs(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles) -> Array:
        """Of each row's action, which is in the env's units."""
        actions = self.spaces.actions
        chances = None if actions.box_size else self.probabilities(inputs, first, state)
        if chances is None:
            raise InputError("This policy has no distribution over its actions, so they have no log_prob.")
        with np.errstate(divide="ignore"):
            log_probs: Array = np.log(actions.of_choices(chances, action)).sum(axis=1)
        return log_probs

    def _q_values(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles | None) -> Floats:
        raise InputError("This policy has no Q-function. Its critic's estimate of a state is value(observation).")

    def exploration_in(self, collector: int, collectors: int) -> float:
        """The `exploration` of its copy in one of a run's collectors."""
        return self.exploration

    def review(self, segment: Segment) -> NamedArrays:
        """More extras for a segment that it has filled, such as priorities. The collector calls it."""
        return {}

    def weights(self) -> NamedArrays:
        """Copies of all that was learned, normaliser statistics included."""
        return {}

    def load_weights(self, weights: NamedArrays) -> None:
        if weights:
            raise InputError(f"{type(self).__name__} has no weights to load.")

    def describe(self) -> dict[str, Any]:
        """JSON values from which a standard policy is rebuilt. One of kind "custom" is built by its algorithm."""
        return {"kind": "custom", "spaces": self.spaces.describe()}

    def predict(
        self,
        observation: Any,
        state: Floats | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Floats | None]:
        """Actions ready for `env.step`, for one raw observation or a batch, and the next recurrent state.

        With `deterministic=False`, draws are seeded from NumPy's global generator.
        """
        inputs, first, state, batched = self._actor_inputs(observation, state, episode_start, action_masks)
        streams = None if deterministic else np.random.randint(0, 2**64, len(first), np.uint64)
        decision = self.act(inputs, first, state, np.ones(len(first), bool), streams)
        actions = self.spaces.actions
        return actions.decode(decision.action) if batched else actions.decode_each(decision.action)[0], decision.state

    def value(self, observation: Any, state: Floats | None = None, episode_start: Any = None) -> Any:
        """The critic's estimate for one raw observation or a batch, in the reward units it was trained on."""
        inputs, first, state, batched = self._critic_inputs(observation, state, episode_start, None)
        values = self.estimate_values(inputs, first, state)
        return values if batched else float(values[0])

    def action_probabilities(
        self, observation: Any, state: Floats | None = None, episode_start: Any = None, action_masks: Any = None
    ) -> Floats:
        """The chance of each discrete choice under `predict(deterministic=False)`, laid out as a mask is."""
        if not self.spaces.choices:
            raise InputError("Box actions have a density and no probabilities. Use log_prob(observation, action).")
        inputs, first, state, batched = self._actor_inputs(observation, state, episode_start, action_masks)
        chances = self.probabilities(inputs, first, state)
        if chances is None:
            raise InputError(f"{type(self).__name__} does not tell the probabilities of its actions.")
        return chances if batched else chances.ravel()

    def log_prob(
        self,
        observation: Any,
        action: Any,
        state: Floats | None = None,
        episode_start: Any = None,
        action_masks: Any = None,
    ) -> Any:
        """Of an action as `predict` gives it. For Box values it is a log-density, in the env's own units."""
        inputs, first, state, batched = self._actor_inputs(observation, state, episode_start, action_masks)
        log_probs = self._log_probs(inputs, first, state, self._action_rows(action, len(first) if batched else None))
        return log_probs.astype(np.float32) if batched else float(log_probs[0])

    def q_values(
        self,
        observation: Any,
        action: Any = None,
        state: Floats | None = None,
        episode_start: Any = None,
        action_masks: Any = None,
    ) -> Any:
        """The Q-value of `action`. Without one, that of each discrete choice, or of the likeliest Box action."""
        inputs, first, state, batched = self._critic_inputs(observation, state, episode_start, action_masks)
        if action is None:
            self._warn_without(action_masks)
        rows = None if action is None else self._action_rows(action, len(first) if batched else None)
        values = self._q_values(inputs, first, state, rows)
        return values if batched else values[0] if values.ndim > 1 else float(values[0])

    def _action_rows(self, action: Any, count: int | None) -> Doubles:
        try:
            rows = self.spaces.actions.encode(action, count)
        except ValueError as error:
            raise InputError(f"The action is {error}.") from None
        if not self.spaces.actions.are_valid(rows):
            raise InputError(f"The action is {brief(action)}, which is outside {self.spaces.action}.")
        return rows

    def _actor_inputs(
        self, observation: Any, state: Floats | None, episode_start: Any, masks: Any
    ) -> tuple[Inputs, Flags, Floats, bool]:
        inputs, first, state, batched = self._inputs(observation, state, episode_start, masks, self.unseen_by_actor)
        if not self.spaces.actions.allow_a_choice(inputs.mask):
            raise InputError("The action mask is all false, so there is no action to take.")
        self._warn_without(masks)
        return inputs, first, state, batched

    def _warn_without(self, masks: Any) -> None:
        lacks_masks = masks is None and self.expects_masks and not self.spaces.observations.has_mask
        if lacks_masks and not self._has_warned_of_masks:
            self._has_warned_of_masks = True
            warn("This policy was trained with action masks. Without action_masks=, it may choose forbidden actions.")

    def _critic_inputs(
        self, observation: Any, state: Floats | None, episode_start: Any, masks: Any
    ) -> tuple[Inputs, Flags, Floats, bool]:
        if self.spaces.state_size:
            raise InputError("This policy's critic is a central one, which needs the env's state too.")
        return self._inputs(observation, state, episode_start, masks, frozenset())

    def _inputs(
        self, observation: Any, state: Floats | None, episode_start: Any, masks: Any, optional: frozenset[Path]
    ) -> tuple[Inputs, Flags, Floats, bool]:
        try:
            inputs, batched = self.spaces.encode(observation, masks, optional)
        except ValueError as error:
            raise InputError(f"The {error}.") from None
        if not np.isfinite(inputs.observation).all():
            raise InputError("The observation holds NaN or an infinite value.")
        rows = len(inputs.observation)
        first = np.full(rows, state is None)
        if episode_start is not None:
            if np.size(episode_start) not in (1, rows):
                raise InputError(f"episode_start has {np.size(episode_start)} flags for {rows} observations.")
            first |= np.ravel(episode_start).astype(bool)
        if state is None or not self.state_size:
            state = np.zeros((rows, self.state_size), np.float32)
        elif not isinstance(state, np.ndarray) or state.shape != (rows, self.state_size):
            raise InputError(f"state must be None, or the array of shape {rows, self.state_size} from predict.")
        return inputs, first, state.astype(np.float32, copy=False), batched
