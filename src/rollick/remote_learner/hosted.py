"""One learner on a server: it reads an update's request, applies it at most once, and writes the reply."""

import json
import math
import sys
import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from rollick.algos.learner import Algorithm, Setup, Update
from rollick.algos.shared.standard_learner import StandardLearner
from rollick.algos.shared.transition_learner import TransitionLearner
from rollick.base.arrays import NamedArrays
from rollick.base.errors import Diverged, RollickError, brief
from rollick.data.segment import Segment
from rollick.data.transitions import Transitions
from rollick.remote_learner import batches, messages
from rollick.remote_learner.errors import Malformed, Refusal
from rollick.remote_learner.messages import BatchResult, PackedState, SegmentFields, UpdateReply, UpdateRequest
from rollick.runs import trees


class Work(NamedTuple):
    """A request in which every tensor has been checked."""

    request: UpdateRequest
    state: PackedState | None
    observed: list[Segment]
    batches: list[Segment] | list[Transitions]


class Hosted:
    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self.algorithm, self.setup, self.learner = algorithm, setup, algorithm.make_learner(setup)
        torch = sys.modules.get("torch")
        self._torch_threads = torch and torch.get_num_threads()
        self._state_hash: str | None = None
        """Of the state that the learner holds. None while that is nothing that a client has."""
        self._latest: tuple[UpdateRequest, bytes] | None = None
        self._steps: int | None = None

    def read(self, body: bytes) -> Work:
        request, tensors = messages.unpack(UpdateRequest, body)
        state = PackedState.read(tensors) if "state/weights" in tensors else None
        if state and state.hash() != request.state_hash:
            raise Malformed("state_hash is not the hash of the state that was sent.")
        # Not of a batch: one that was dealt from several workers' segments has no such place.
        if any(own.first_column > self.setup.columns for own in request.observed):
            raise Malformed("an observed segment lies outside the learner's columns.")
        observed = [self._segment(f"observed/{at}", own, tensors) for at, own in enumerate(request.observed)]
        if bool(request.segment) == bool(request.transitions):
            raise Malformed("a request holds either a segment or transitions.")
        if request.wants_priorities and request.transitions > 1:
            raise Malformed("priorities are given for one batch only.")
        takes_transitions = isinstance(self.learner, TransitionLearner)
        if isinstance(self.learner, StandardLearner) and takes_transitions != bool(request.transitions):
            raise Malformed(f"this learner takes {'transitions' if takes_transitions else 'segments'}.")
        if request.segment:
            return Work(request, state, observed, [self._segment("segment", request.segment, tensors)])
        rows = self.setup.algo.minibatch if takes_transitions else None
        return Work(
            request, state, observed, batches.read_transitions(tensors, request.transitions, rows, self.setup.spaces)
        )

    def _segment(self, prefix: str, fields: SegmentFields, tensors: NamedArrays) -> Segment:
        shape, state_size = self.learner.segment_shape, self.learner.policy.state_size
        return batches.read_segment(prefix, fields, tensors, self.setup.spaces, shape, state_size)

    def apply(self, work: Work) -> bytes:
        request, started = work.request, time.perf_counter()
        if self._latest:
            latest, reply = self._latest
            if (request.update, request.state_hash) == (latest.update, latest.state_hash):
                return reply  # the first reply was lost
            if request.update <= latest.update:
                raise Refusal("stale_update", f"update {latest.update} has been applied, so {request.update} is over.")
        if not work.state and request.state_hash != self._state_hash:
            raise Refusal("state_mismatch", "the server does not hold the state that this update starts from.")
        self._state_hash = None
        try:
            updates = self._learn(work)
        except Diverged as error:
            raise Refusal("diverged", str(error)) from None
        except RollickError as error:
            raise Refusal("update_failed", str(error)) from None
        state = PackedState(trees.pack_arrays(self.learner.policy.weights()), trees.pack(self.learner.state_dict()))
        tensors, state_hash = state.tensors(), state.hash()
        if request.wants_priorities and updates[0].priorities is not None:
            tensors["priorities"] = np.asarray(updates[0].priorities, np.float32)
        fields = UpdateReply(
            update=request.update,
            state_hash=state_hash,
            version=int(self.learner.policy.version),
            results=list(map(_result, updates)),
            seconds=time.perf_counter() - started,
        )
        self._latest, self._state_hash = (request, messages.pack(fields, tensors)), state_hash
        return self._latest[1]

    def _learn(self, work: Work) -> list[Update]:
        learner, request = self.learner, work.request
        if self._torch_threads:  # torch has one setting for all, and its results depend on it
            sys.modules["torch"].set_num_threads(self._torch_threads)
        if request.steps != self._steps:  # before the state is loaded, which the run's own call has changed already
            learner.prepare(request.steps)
            self._steps = request.steps
        if work.state:
            self._load(work.state)
        learner.policy.version, learner.adjust_rate = request.version, request.rate.apply
        for segment in work.observed:
            learner.observe(segment)
        return learner.read_metrics([learner.update(batch, request.steps) for batch in work.batches])

    def _load(self, state: PackedState) -> None:
        policy = self.learner.policy
        weights = messages.read_weights(state.weights, policy.weights())
        try:
            policy.load_weights(weights)
            json.loads(messages.metadata_of(state.optimiser, "state"), object_hook=_CopiedOnce())
            self.learner.load_state_dict(trees.unpack(state.optimiser))
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise Malformed(f"the state does not fit this learner: {brief(error, 200)}") from None


class _CopiedOnce(Counter[str]):
    """Each mention of stored bytes copies them, so a small state could otherwise ask for any amount of memory."""

    def __call__(self, node: dict[str, Any]) -> None:
        if "$bytes" in node:
            self[node["$bytes"]] += 1
            if self[node["$bytes"]] > 1:
                raise ValueError("it names the same bytes twice")


def _result(update: Update) -> BatchResult:
    metrics = {name: float(value) if math.isfinite(value) else None for name, value in update.metrics.items()}
    return BatchResult(gradient_steps=int(update.gradient_steps), metrics=metrics)
