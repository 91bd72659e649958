"""A run's side of a remote learner: a server does the updates, and the local learner loads their result.

So all else (acting, warm-up, `init_from`, rollbacks, checkpoints) works on the local learner, as in any run.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.algos.learner import Learner, Setup, Update
from rollick.algos.off_policy import OffPolicyConfig
from rollick.algos.sac import SACConfig
from rollick.base.arrays import Floats, NamedArrays
from rollick.base.config import Section
from rollick.base.errors import InputError, brief
from rollick.base.passwords import FROM_VARIABLE, secrets_in
from rollick.data.buffer import Buffer, RolloutBuffer
from rollick.data.replay.buffer import ReplayBuffer
from rollick.data.segment import Segment
from rollick.data.transitions import Transitions
from rollick.remote_learner import batches, messages
from rollick.remote_learner.config import LearnerConfig
from rollick.remote_learner.errors import Malformed, Refusal, ServerFailure
from rollick.remote_learner.estimates import estimates_for
from rollick.remote_learner.foreign import OWN_FORMAT, ServerOptimizerState, warn_of_other_optimizer
from rollick.remote_learner.messages import PackedState, RateChange, UpdateReply, UpdateRequest
from rollick.remote_learner.session import Session
from rollick.runs import trees

_MOST_GROUP_BYTES = 32 * 10**6
_HEADER_BYTES = 2**16
_OPTIONAL_KEYS = ("weight_decay", "layer_norm", "residual_blocks", "critic_hidden", "ignore", "cuda_graphs")
"""Earlier servers refuse these as unknown, so they are left out while they have their defaults."""


class Snapshot(NamedTuple):
    """The learner's whole state, packed."""

    weights: bytes
    learner_state: bytes
    foreign: ServerOptimizerState | None
    version: int


def _settings(section: Section) -> dict[str, Any]:
    unused = set(_OPTIONAL_KEYS) - section.model_dump(exclude_defaults=True).keys()
    settings = section.model_dump(mode="json", exclude=unused)
    if isinstance(section, OffPolicyConfig):  # only the buffer reads these, so no server needs to know them
        del settings["replay"]["hindsight"], settings["sequence_length"], settings["burn_in"]
    if isinstance(section, SACConfig) and section.name == "sac" and section.policy_delay == 1:
        del settings["policy_delay"]  # earlier servers know it only in TD3
    return settings


def _refuse_secrets(request: messages.SetupRequest) -> None:
    """The server builds the learner from these settings, so it could not work with *** in a secret's place."""
    if secret := next(secrets_in({"algo": request.algo, "net": request.net}), None):
        key = ".".join(secret[0])
        raise InputError(
            f"{key} holds a secret, which is not sent to a learner server. Under kwargs, write "
            f"{key}.{FROM_VARIABLE}=NAME, set that variable here and on the server, and start the server with "
            "--allow-env-var NAME. To learn here instead, add learner.url=null."
        )


class RemoteLearner:
    def __init__(
        self,
        config: LearnerConfig,
        run: str,
        policy: str,
        learner: Learner,
        buffer: Buffer,
        setup: Setup,
        *,
        reads_data: bool,
    ) -> None:
        batches.refuse_sequences(setup.algo, setup.net)
        self._config = config
        self._learner = learner
        self._buffer = buffer
        self._algo = setup.algo
        # What `observe` records may be missing from the state, so it must run where `update` does.
        self._observes = type(learner).observe is not Learner.observe
        self.foreign: ServerOptimizerState | None = None
        self._received_weights: dict[bytes, bytes] = {}
        """Maps the latest weights, as packed here, to the bytes in which another program's server sent them."""
        request = messages.SetupRequest(
            algo=_settings(setup.algo),
            net=_settings(setup.net) | {"preprocessor": None},  # it has been applied to all that is sent
            spaces=setup.spaces.describe(),
            columns=setup.columns,
            seed=setup.seed,
            frames=setup.frames,
            threads=None if setup.may_use_fewer_threads else setup.threads,
        )
        _refuse_secrets(request)
        self._template = learner.policy.weights()
        self._update_number = 0
        self._has_warned = self._has_exchanged = False
        self._current = self._before = self._pack()
        data = setup.open_data() if reads_data and setup.open_data else None
        self._session = Session(config, run, policy, request, data)
        self._check_sizes(setup)
        self.take_metrics()  # Setting up does not count towards the first iteration.

    def _check_sizes(self, setup: Setup) -> None:
        """Refuses, before any training, a run whose smallest request or reply would exceed a limit."""
        state_bytes = len(self._current.weights) + len(self._current.learner_state)
        limit = self._session.about.max_body_bytes
        # Any other buffer may split an iteration's columns into several batches, as IMPALA's does.
        columns = setup.columns if self._observes or type(self._buffer) is RolloutBuffer else min(setup.columns, 1)
        least_bytes = state_bytes + self._learner.segment_shape.size_bytes(columns, setup.spaces)
        if least_bytes > limit:
            problem = f"a request takes {least_bytes:,} bytes or more, and the server's --max-body-mb allows {limit:,}"
        elif state_bytes > self._config.max_reply_mb * 10**6:
            problem = f"a reply takes {state_bytes:,} bytes or more, which exceeds learner.max_reply_mb"
        else:
            return
        self.close()
        raise InputError(
            f"The learner server at {self._config.url} cannot be used: {problem}. Raise that, or lower net.hidden, "
            "env.count or algo.rollout."
        )

    def _pack(self) -> Snapshot:
        weights = trees.pack_arrays(self._learner.policy.weights())
        if self._received_weights:  # The hash is of bytes, so repacked weights would be sent back each time.
            weights = self._received_weights.get(weights, weights)
        return Snapshot(
            weights, trees.pack(self._learner.state_dict()), self.foreign, int(self._learner.policy.version)
        )

    def _load(self, snapshot: Snapshot) -> None:
        self._learner.policy.load_weights(trees.unpack_arrays(snapshot.weights))
        self._learner.load_state_dict(trees.unpack(snapshot.learner_state))
        self._learner.policy.version = snapshot.version
        self.foreign = snapshot.foreign

    def undo(self) -> None:
        """Returns the learner to where the latest `learn` found it."""
        self._load(self._before)

    def learn(
        self, segments: Sequence[Segment], steps: int, rate: RateChange, interrupted: Callable[[], bool]
    ) -> list[Update]:
        """Sends batches to the server for as long as the buffer is ready. The segments are in the buffer already."""
        self._session.interrupted = interrupted
        self._current = self._before = self._pack()
        if not self._buffer.ready():
            for segment in segments:
                self._learner.observe(segment)
            return []
        updates: list[Update] = []
        observed = segments if self._observes else ()
        fields = {"steps": steps, "rate": rate, "wants_priorities": self._takes_priorities()}
        while self._buffer.ready():
            batch = self._buffer.sample()
            if updates and isinstance(batch, Segment):  # Its value estimates must come from the newest critic.
                self._load_current()
            results, priorities = self._exchange(*self._write_batch(batch, observed, dict(fields)))
            if priorities is not None:
                self._buffer.reprioritize(batch, priorities)
            updates += results
            observed = ()
        self._load_current()
        return updates

    def _write_batch(
        self, batch: object, observed: Sequence[Segment], fields: dict[str, Any]
    ) -> tuple[dict[str, Any], NamedArrays]:
        """Completes the fields of a request, and gives its tensors."""
        tensors: NamedArrays = {}
        fields["observed"] = [batches.write_segment(f"observed/{i}", seen, tensors) for i, seen in enumerate(observed)]
        if isinstance(batch, Segment):
            fields["segment"] = batches.write_segment("segment", batch, tensors)
            return fields, tensors | batches.prefixed("segment", estimates_for(batch, self._learner.policy, self._algo))
        if isinstance(batch, Transitions):
            group = self._sample_group(batch, 0 if fields["wants_priorities"] else self._spare_bytes(tensors))
            return fields | {"transitions": len(group)}, tensors | batches.write_transitions(group)
        raise InputError(
            f"{self._algo.name} learns from a {type(batch).__name__}, but only a Segment or Transitions can be "
            "sent to a server. Set learner.url=null."
        )

    def _takes_priorities(self) -> bool:
        """If so, each batch depends on the last one's result, and none can be sampled ahead."""
        if type(self._buffer).reprioritize is ReplayBuffer.reprioritize:
            return bool(getattr(getattr(self._algo, "replay", None), "prioritized", True))
        return type(self._buffer).reprioritize is not Buffer.reprioritize

    def _spare_bytes(self, tensors: NamedArrays) -> int:
        taken = sum(map(len, self._state_to_send())) + sum(array.nbytes for array in tensors.values())
        return min(self._session.about.max_body_bytes - taken - _HEADER_BYTES, _MOST_GROUP_BYTES)

    def _sample_group(self, first: Transitions, spare_bytes: int) -> list[NamedArrays]:
        """As many batches as fit in a request. They are copied, since a buffer overwrites the last that it returned."""
        group = [_flat_copy(first)]
        most = min(spare_bytes // sum(array.nbytes for array in group[0].values()), messages.MOST_BATCHES)
        while len(group) < most and self._buffer.ready():
            group.append(_flat_copy(self._buffer.sample()))
        return group

    def _state_to_send(self) -> PackedState:
        weights, learner_state, foreign, version = self._current
        wanted = self._session.learner.optimizer_format
        kept = foreign.format if foreign else OWN_FORMAT
        is_resumed = version and not self._has_exchanged
        if kept != wanted and (foreign or is_resumed) and not self._has_warned:
            self._has_warned = True
            warn_of_other_optimizer(kept, wanted)
        if wanted == OWN_FORMAT:
            return PackedState(weights, learner_state)
        return PackedState(weights, foreign.data if foreign and kept == wanted else b"")

    def _exchange(self, fields: dict[str, Any], tensors: NamedArrays) -> tuple[list[Update], Floats | None]:
        # A number is never used again, even after a rollback, so a request that arrives late cannot pass for a new one.
        self._update_number += 1

        def write() -> bytes:
            state = self._state_to_send()
            request = UpdateRequest(
                update=self._update_number, state_hash=state.hash(), version=self._current.version, **fields
            )
            server_has_state = request.state_hash == self._session.server_hash
            return messages.pack(request, tensors if server_has_state else tensors | state.tensors())

        reply, priorities = self._session.update(write, lambda body: self._read_reply(body, fields, tensors))
        return [Update(_with_nans(result.metrics), result.gradient_steps) for result in reply.results], priorities

    def _read_reply(self, body: bytes, fields: dict[str, Any], sent: NamedArrays) -> tuple[UpdateReply, Floats | None]:
        reply, received = messages.unpack(UpdateReply, body)
        if reply.update != self._update_number or len(reply.results) != fields.get("transitions", 1):
            raise Malformed("it does not answer this update, with a result for each batch.")
        priorities = None
        if fields["wants_priorities"] and "priorities" in received:
            shape = sent["transitions/key"].shape[1:] if "transitions" in fields else received["priorities"].shape
            priorities = messages.take(received, "priorities", np.float32, shape)
            if not np.isfinite(priorities).all():
                raise Refusal("diverged", "Learning diverged: the errors are not finite. Lower algo.lr.")
        self._accept_state(reply, PackedState.read(received))
        return reply, priorities

    def _accept_state(self, reply: UpdateReply, state: PackedState) -> None:
        if state.hash() != reply.state_hash:
            raise Malformed("state_hash is not the hash of the state that was sent.")
        weights = messages.read_weights(state.weights, self._template)
        server_format = self._session.learner.optimizer_format
        if server_format == OWN_FORMAT:
            self._current = Snapshot(state.weights, state.optimiser, None, reply.version)
        elif all(np.isfinite(array).all() for array in weights.values()):
            foreign = ServerOptimizerState(server_format, state.optimiser)
            self._current = Snapshot(state.weights, self._current.learner_state, foreign, reply.version)
            self._received_weights = {trees.pack_arrays(weights): state.weights}
        else:  # Rollick's own server reports this itself.
            raise Refusal("diverged", "Learning diverged: the server's weights are not finite. Lower algo.lr.")
        self._has_exchanged = True
        self._session.server_hash = reply.state_hash
        self._session.metrics["time/server"] += reply.seconds

    def _load_current(self) -> None:
        try:
            self._load(self._current)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ServerFailure(
                f"The learner server at {self._config.url} sent a state that does not fit this run: {brief(error, 200)}"
            ) from None

    def take_metrics(self) -> dict[str, float]:
        """The sums over all requests since the last call."""
        metrics = self._session.metrics
        self._session.reset_metrics()
        return metrics | {"time/transfer": max(metrics["time/transfer"] - metrics["time/server"], 0.0)}

    def describe(self) -> str:
        details = (text[:200] for text in (self._session.about.server, self._session.learner.description) if text)
        return f"{self._config.url}: {', '.join(details)}"

    def close(self) -> None:
        self._session.close()


def _flat_copy(batch: Transitions) -> NamedArrays:
    return {name: array.copy() for name, array in batches.flatten(batch).items()}


def _with_nans(metrics: dict[str, float | None]) -> dict[str, float]:
    return {name: math.nan if value is None else value for name, value in metrics.items()}
