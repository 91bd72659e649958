"""`net.preprocessor`: the user's function of the observation, which is applied wherever the policy runs."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base import imports
from rollick.base.arrays import Array, Doubles, Flags, Floats, NamedArrays
from rollick.base.config import CodeConfig
from rollick.base.errors import InputError, brief
from rollick.base.secret_values import arguments_from
from rollick.data import nesting
from rollick.data.datasets.source import Chunk, Source
from rollick.data.observations import MASK_KEY, as_given
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.random import Streams
from rollick.policies.policy import Decision, Policy

_KEY = "net.preprocessor"
_PROBE_SIZE = 3


class Preprocessor:
    """Turns inputs of the spaces `raw` into inputs of `spaces`, which it finds by trying the function."""

    def __init__(self, config: CodeConfig, raw: Spaces) -> None:
        self.config = config
        self.raw = raw
        target = imports.import_object(config.id, _KEY)
        kwargs = arguments_from(config.kwargs, _KEY)
        observations = () if isinstance(target, type) else (None,)
        imports.check_arguments(target, config.id, f"{_KEY}.kwargs", *observations, kwargs=kwargs)
        self._function = target(**kwargs) if isinstance(target, type) else functools.partial(target, **kwargs)
        blank = raw.blank_inputs(_PROBE_SIZE)
        levels = np.linspace(0, 1, _PROBE_SIZE)[:, None]
        for part in raw.observations.parts:
            if isinstance(part.space, gym.Box):
                part.columns(*blank[:2])[:] = np.clip(levels, part.space.low.ravel(), part.space.high.ravel())
        try:
            with np.errstate(all="ignore"):
                together = self._call(blank)
                alone = self._call(blank.take(slice(-1, None)))
        except Exception as error:
            error.add_note(f"{_KEY} was being tried on observations of 0, 0.5 and 1, to find its results' shapes.")
            raise
        self.spaces = Spaces(self._space_of(together), raw.action)
        if not _same_last_result(together, alone):
            raise InputError(f"{_KEY}: what {config.id} gives for an observation depends on the others in its batch.")

    def _space_of(self, result: Any) -> Any:
        if isinstance(result, Mapping) and result and MASK_KEY not in result:
            return gym.Dict([(key, self._space_of(part)) for key, part in result.items()])
        if not isinstance(result, np.ndarray) or result.shape[:1] != (_PROBE_SIZE,) or result.dtype.kind not in "biuf":
            raise InputError(
                f"{_KEY}: for a batch of {_PROBE_SIZE} observations, {self.config.id} returned {brief(result)}. It "
                "must return a NumPy array with a row for each, or a dict of such arrays."
            )
        if result.dtype == np.uint8:
            return gym.Box(0, 255, result.shape[1:], np.uint8)
        return gym.Box(-np.inf, np.inf, result.shape[1:], np.float32)

    def _call(self, inputs: Inputs) -> Any:
        observations = self.raw.observations
        arrays = {part.path: as_given(part, part.columns(*inputs[:2])) for part in observations.parts}
        batch = nesting.assemble(observations.space, arrays.get)
        if observations.has_mask:
            del batch[MASK_KEY]
        return self._function(batch)

    def apply(self, inputs: Inputs, wanted: Flags | None = None) -> Inputs:
        """Rows that are not `wanted` may hold anything, so the function never sees them."""
        if wanted is not None and not wanted.all():
            result = self.spaces.blank_inputs(len(wanted))._replace(mask=inputs.mask)
            if wanted.any():
                result.observation[wanted], result.pixels[wanted], _ = self.apply(inputs.take(wanted))
            return result
        result = self._call(inputs)
        try:
            values, pixels, _ = self.spaces.observations.encode(result)
        except ValueError as error:
            raise InputError(f"{_KEY}: in what {self.config.id} returned, {error}.") from None
        if len(values) != len(inputs.mask):
            raise InputError(f"{_KEY}: {self.config.id} returned another number of rows.")
        if not np.isfinite(values).all():
            raise InputError(f"{_KEY}: {self.config.id} returned NaN or an infinite value.")
        return Inputs(values, pixels, inputs.mask)

    def apply_to_segment(self, segment: Segment) -> Segment:
        shape = segment.rows.last.shape
        is_filled = np.arange(shape[0])[:, None] < segment.length
        values, pixels, _ = self.apply(segment.rows.inputs(), is_filled.ravel())
        observation = values.reshape(*shape, values.shape[1])
        pixels = pixels.reshape(*shape, pixels.shape[1])
        return dataclasses.replace(segment, rows=segment.rows._replace(observation=observation, pixels=pixels))


def _same_last_result(together: Any, alone: Any) -> bool:
    if isinstance(together, Mapping):
        return isinstance(alone, Mapping) and all(
            _same_last_result(part, alone.get(key)) for key, part in together.items()
        )
    return np.shape(alone) == together[-1:].shape and np.allclose(together[-1:], alone, atol=1e-5, equal_nan=True)


class PreprocessedSource(Source):
    def __init__(self, source: Source, preprocessor: Preprocessor) -> None:
        self._source = source
        self._apply = preprocessor.apply
        self.spaces = preprocessor.spaces
        self.memory_bytes = source.memory_bytes

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self._source.chunks():
            inputs = self._apply(chunk.inputs)
            following = inputs if chunk.following is chunk.inputs else self._apply(chunk.following)
            yield chunk._replace(inputs=inputs, following=following)


class Preprocessed(Policy):
    """Any policy, behind a preprocessor."""

    def __init__(self, inner: Policy, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.raw)
        self.inner = inner
        self._preprocessor = preprocessor
        self.state_size = inner.state_size

    version: Any = property(lambda self: self.inner.version, lambda self, value: setattr(self.inner, "version", value))
    exploration: Any = property(
        lambda self: self.inner.exploration, lambda self, value: setattr(self.inner, "exploration", value)
    )

    @property
    def expects_masks(self) -> bool:
        return self.inner.expects_masks

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        return self.inner.act(self._preprocessor.apply(inputs, active), first, state, active, streams)

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        return self.inner.estimate_values(self._preprocessor.apply(inputs), first, state)

    @property
    def has_critic(self) -> bool:
        return self.inner.has_critic

    def probabilities(self, inputs: Inputs, first: Flags, state: Floats) -> Floats | None:
        return self.inner.probabilities(self._preprocessor.apply(inputs), first, state)

    def _log_probs(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles) -> Array:
        return self.inner._log_probs(self._preprocessor.apply(inputs), first, state, action)

    def _q_values(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles | None) -> Floats:
        return self.inner._q_values(self._preprocessor.apply(inputs), first, state, action)

    def exploration_in(self, collector: int, collectors: int) -> float:
        return self.inner.exploration_in(collector, collectors)

    def review(self, segment: Segment) -> NamedArrays:
        if type(self.inner).review is Policy.review:  # which spares the preprocessor's work
            return {}
        return self.inner.review(self._preprocessor.apply_to_segment(segment))

    def weights(self) -> NamedArrays:
        return self.inner.weights()

    def load_weights(self, weights: NamedArrays) -> None:
        self.inner.load_weights(weights)

    def describe(self) -> dict[str, Any]:
        return self.inner.describe() | {"spaces": self.spaces.describe()}


def with_preprocessor(config: CodeConfig | None, spaces: Spaces, make: Callable[[Spaces], Policy]) -> Policy:
    """The policy that `make(spaces)` gives for the spaces that the preprocessor leaves, if there is one."""
    preprocessor = config and Preprocessor(config, spaces)
    return Preprocessed(make(preprocessor.spaces), preprocessor) if preprocessor else make(spaces)
