"""One learner on a server: it reads an update's request, applies it at most once, and writes the reply."""

import math
import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from rollick.algos.learner import Algorithm, Setup, Update
from rollick.algos.off_policy import OffPolicyLearner
from rollick.algos.offline import OfflineLearner
from rollick.algos.rollouts import RolloutLearner
from rollick.base.arrays import NamedArrays
from rollick.base.errors import Diverged, RollickError, brief
from rollick.data.segment import Segment
from rollick.data.transitions import Transitions
from rollick.remote_learner import batches, messages, setup_checks
from rollick.remote_learner.errors import Malformed, Refusal
from rollick.remote_learner.messages import BatchResult, PackedState, SegmentFields, UpdateReply, UpdateRequest
from rollick.runs import trees

_Batches = list[Segment] | list[Transitions]


@dataclass
class ServedLearner:
    algorithm: Algorithm
    setup: Setup
    setup_hash: bytes
    size_bytes: int
    most_bytes: int
    """The server's limit on memory."""

    def __post_init__(self) -> None:
        self.learner = self.algorithm.make_learner(self.setup)
        torch = sys.modules.get("torch")
        self._torch_threads = torch and torch.get_num_threads()
        self._state_hash: str | None = None
        """The hash of the learner's state, or None if no client has that state, as after a failed update."""
        self._latest: tuple[UpdateRequest, bytes] | None = None
        self._steps: int | None = None

    def update(self, body: bytes) -> bytes:
        request, tensors = messages.unpack(UpdateRequest, body)
        state = PackedState.read(tensors) if "state/weights" in tensors else None
        if state and state.hash() != request.state_hash:
            raise Malformed("state_hash is not the hash of the state that was sent.")
        # A batch's first column is not checked, since it means nothing once several workers' segments are mixed.
        if any(fields.first_column > self.setup.columns for fields in request.observed):
            raise Malformed("an observed segment lies outside the learner's columns.")
        observed = [self._segment(f"observed/{i}", fields, tensors) for i, fields in enumerate(request.observed)]
        return self._apply(request, state, observed, self._read_batches(request, tensors))

    def _read_batches(self, request: UpdateRequest, tensors: NamedArrays) -> _Batches:
        if bool(request.segment) == bool(request.transitions):
            raise Malformed("a request holds either a segment or transitions.")
        if request.wants_priorities and request.transitions > 1:
            raise Malformed("priorities are given for one batch only.")
        takes_transitions = isinstance(self.learner, OffPolicyLearner | OfflineLearner)
        is_built_in = takes_transitions or isinstance(self.learner, RolloutLearner)
        if is_built_in and takes_transitions != bool(request.transitions):
            raise Malformed(f"this learner takes {'transitions' if takes_transitions else 'segments'}.")
        if not request.segment:
            minibatch = self.setup.algo.minibatch if takes_transitions else None
            return batches.read_transitions(tensors, request.transitions, minibatch, self.setup.spaces)
        segment = self._segment("segment", request.segment, tensors)
        if len(segment.length) > self.setup.columns:  # The memory was estimated for the columns that the setup named.
            setup_checks.checked_size(self.algorithm, replace(self.setup, columns=len(segment.length)), self.most_bytes)
        return [segment]

    def _segment(self, prefix: str, fields: SegmentFields, tensors: NamedArrays) -> Segment:
        state_size = self.learner.policy.state_size
        return batches.read_segment(prefix, fields, tensors, self.setup.spaces, self.learner.segment_shape, state_size)

    def _apply(self, request: UpdateRequest, sent: PackedState | None, seen: list[Segment], data: _Batches) -> bytes:
        started = time.perf_counter()
        if self._latest:
            latest, reply = self._latest
            if (request.update, request.state_hash) == (latest.update, latest.state_hash):
                return reply  # The first reply was lost.
            if request.update <= latest.update:
                raise Refusal("stale_update", f"update {latest.update} has been applied, so {request.update} is over.")
        if not sent and request.state_hash != self._state_hash:
            raise Refusal("state_mismatch", "the server does not hold the state that this update starts from.")
        self._state_hash = None
        try:
            self._prepare(request, sent)
            for segment in seen:
                self.learner.observe(segment)
            updates = self.learner.read_metrics([self.learner.update(batch, request.steps) for batch in data])
        except Diverged as error:
            raise Refusal("diverged", str(error)) from None
        except RollickError as error:
            raise Refusal("update_failed", str(error)) from None
        state = PackedState(trees.pack_arrays(self.learner.policy.weights()), trees.pack(self.learner.state_dict()))
        tensors = state.tensors()
        if request.wants_priorities and updates[0].priorities is not None:
            tensors["priorities"] = np.asarray(updates[0].priorities, np.float32)
        fields = UpdateReply(
            update=request.update,
            state_hash=state.hash(),
            version=int(self.learner.policy.version),
            results=list(map(_result, updates)),
            seconds=time.perf_counter() - started,
        )
        reply = messages.pack(fields, tensors)
        self._latest = request, reply
        self._state_hash = fields.state_hash
        return reply

    def _prepare(self, request: UpdateRequest, sent: PackedState | None) -> None:
        if self._torch_threads:  # The setting is global, and torch's results depend on it.
            sys.modules["torch"].set_num_threads(self._torch_threads)
        if request.steps != self._steps:  # This comes first, since the state that was sent is already prepared.
            self.learner.prepare(request.steps)
            self._steps = request.steps
        if sent:
            self._load(sent)
        self.learner.policy.version = request.version
        self.learner.adjust_rate = request.rate.apply

    def _load(self, state: PackedState) -> None:
        weights = messages.read_weights(state.weights, self.learner.policy.weights())
        try:
            self.learner.policy.load_weights(weights)
            messages.metadata_of(state.optimiser, "state")  # This limits the header's size.
            self.learner.load_state_dict(trees.unpack(state.optimiser))
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise Malformed(f"the state does not fit this learner: {brief(error, 200)}") from None


def _result(update: Update) -> BatchResult:
    metrics = {name: float(value) if math.isfinite(value) else None for name, value in update.metrics.items()}
    return BatchResult(gradient_steps=int(update.gradient_steps), metrics=metrics)
