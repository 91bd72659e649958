"""A run's side of a remote learner: a server does the updates, and the learner here holds their result.

So all else (acting, warm-up, `init_from`, rollbacks, checkpoints) works on the learner here, as in any run.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.algos.learner import Learner, Setup, Update
from rollick.base.arrays import Floats, NamedArrays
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
from rollick.remote_learner.foreign import OWN_FORMAT, Foreign, warn_of_other_optimiser
from rollick.remote_learner.messages import PackedState, RateChange, UpdateReply, UpdateRequest
from rollick.remote_learner.session import Session
from rollick.runs import trees

_MOST_GROUP_BYTES = 32 * 10**6
_HEADER_BYTES = 2**16


class Held(NamedTuple):
    """The learner's whole state."""

    weights: bytes
    own: bytes
    foreign: Foreign | None
    version: int


def _refuse_secrets(request: messages.SetupRequest) -> None:
    """The server builds the learner from these settings, so it could not do with *** in their place."""
    found = next(secrets_in({"algo": request.algo, "net": request.net}), None)
    if found:
        key = ".".join(found[0])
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
        self._config, self._learner, self._buffer, self._algo = config, learner, buffer, setup.algo
        # What `observe` notes may be no part of the state, so it must happen where `update` does.
        self._observes = type(learner).observe is not Learner.observe
        self.foreign: Foreign | None = None
        self._as_received: dict[bytes, bytes] = {}
        """The latest weights as another program wrote them, by how they are written here."""
        request = messages.SetupRequest(
            algo=setup.algo.model_dump(mode="json"),
            net=setup.net.model_dump(mode="json") | {"preprocessor": None},  # it has been applied to all that is sent
            spaces=setup.spaces.describe(),
            columns=setup.columns,
            seed=setup.seed,
            frames=setup.frames,
            threads=None if setup.may_use_fewer_threads else setup.threads,
        )
        _refuse_secrets(request)
        self._like, self._updates = learner.policy.weights(), 0
        self._has_warned = self._has_exchanged = False
        self._held = self._before = self._pack()
        data = setup.open_data() if reads_data and setup.open_data else None
        self._session = Session(config, run, policy, request, data)
        self._check_sizes(setup)
        self.take_metrics()  # setting up is no part of the first iteration

    def _check_sizes(self, setup: Setup) -> None:
        """Before any training. Other limits show only once a request is written."""
        state_bytes, limit = len(self._held.weights) + len(self._held.own), self._session.about.max_body_bytes
        # Any other buffer may deal an iteration's columns out into several batches, as IMPALA's does.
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

    def _pack(self) -> Held:
        policy = self._learner.policy
        weights, own = trees.pack_arrays(policy.weights()), trees.pack(self._learner.state_dict())
        # The hash is of bytes, so weights that were only written anew would have to be sent back each time.
        weights = self._as_received.get(weights, weights) if self._as_received else weights
        return Held(weights, own, self.foreign, int(policy.version))

    def _load(self, held: Held) -> None:
        self._learner.policy.load_weights(trees.unpack_arrays(held.weights))
        self._learner.load_state_dict(trees.unpack(held.own))
        self._learner.policy.version, self.foreign = held.version, held.foreign

    def undo(self) -> None:
        """Returns the learner to where the latest `learn` found it."""
        self._load(self._before)

    def learn(
        self, segments: Sequence[Segment], steps: int, rate: RateChange, interrupted: Callable[[], bool]
    ) -> list[Update]:
        """Has the server observe the segments, which the buffer has taken, and update for as long as that is ready."""
        learner, buffer, updates = self._learner, self._buffer, list[Update]()
        self._session.interrupted = interrupted
        self._held = self._before = self._pack()
        if not buffer.ready():
            for segment in segments:
                learner.observe(segment)
            return updates
        observed = segments if self._observes else ()
        wants_priorities, is_loaded = self._takes_priorities(buffer), True
        while buffer.ready():
            fields: dict[str, Any] = {"steps": steps, "rate": rate, "wants_priorities": wants_priorities}
            written = [batches.write_segment(f"observed/{at}", own) for at, own in enumerate(observed)]
            tensors = {name: array for _, arrays in written for name, array in arrays.items()}
            fields["observed"], observed, batch = [own for own, _ in written], (), buffer.sample()
            if isinstance(batch, Segment):
                if not is_loaded:  # the estimates are those of the newest critic
                    self._take_over()
                fields["segment"], arrays = batches.write_segment("segment", batch)
                tensors |= arrays | batches.under("segment", estimates_for(batch, learner.policy, self._algo))
            elif isinstance(batch, Transitions):
                group = self._group(batch, buffer, 0 if wants_priorities else self._room_beside(tensors))
                fields["transitions"], tensors = len(group), tensors | batches.write_transitions(group)
            else:
                raise InputError(
                    f"{self._algo.name} learns from a {type(batch).__name__}, but only a Segment or Transitions can be "
                    "sent to a server. Set learner.url=null."
                )
            results, priorities = self._exchange(fields, tensors)
            if priorities is not None:
                buffer.reprioritize(batch, priorities)
            updates, is_loaded = updates + results, False
        self._take_over()
        return updates

    def _takes_priorities(self, buffer: Buffer) -> bool:
        """If so, each batch depends on the last one's result, and none can be drawn ahead."""
        if type(buffer).reprioritize is ReplayBuffer.reprioritize:
            return bool(getattr(getattr(self._algo, "replay", None), "prioritized", True))
        return type(buffer).reprioritize is not Buffer.reprioritize

    def _room_beside(self, tensors: NamedArrays) -> int:
        taken = sum(map(len, self._state_to_send())) + sum(array.nbytes for array in tensors.values())
        return min(self._session.about.max_body_bytes - taken - _HEADER_BYTES, _MOST_GROUP_BYTES)

    def _group(self, first: Transitions, buffer: Buffer, room_bytes: int) -> list[NamedArrays]:
        """Copies, since a buffer writes over the batch that it last returned."""
        group = [_copied(first)]
        most = min(room_bytes // sum(array.nbytes for array in group[0].values()), messages.MOST_BATCHES)
        while len(group) < most and buffer.ready():
            group.append(_copied(buffer.sample()))
        return group

    def _state_to_send(self) -> PackedState:
        held, wanted = self._held, self._session.learner.optimizer_format
        kept = held.foreign.format if held.foreign else OWN_FORMAT
        is_resumed = held.version and not self._has_exchanged
        if kept != wanted and (held.foreign or is_resumed) and not self._has_warned:
            self._has_warned = True
            warn_of_other_optimiser(kept, wanted)
        foreign = held.foreign.data if held.foreign and kept == wanted else b""
        return PackedState(held.weights, held.own if wanted == OWN_FORMAT else foreign)

    def _exchange(self, fields: dict[str, Any], tensors: NamedArrays) -> tuple[list[Update], Floats | None]:
        # A number is never used again, even after a rollback, so a request that arrives late cannot pass for a new one.
        self._updates += 1

        def write() -> bytes:
            state = self._state_to_send()
            state_hash, version = state.hash(), self._held.version
            request = UpdateRequest(update=self._updates, state_hash=state_hash, version=version, **fields)
            return messages.pack(request, tensors | ({} if state_hash == self._session.held_hash else state.tensors()))

        def read(body: bytes) -> tuple[list[Update], Floats | None]:
            reply, given = messages.unpack(UpdateReply, body)
            if reply.update != self._updates or len(reply.results) != fields.get("transitions", 1):
                raise Malformed("it does not answer this update, with a result for each batch.")
            priorities = None
            if fields["wants_priorities"] and "priorities" in given:
                rows = tensors["transitions/key"].shape[1:] if "transitions" in fields else given["priorities"].shape
                if not np.isfinite(priorities := messages.take(given, "priorities", np.float32, rows)).all():
                    raise Refusal("diverged", "Learning diverged: the errors are not finite. Lower algo.lr.")
            self._acknowledge(reply, PackedState.read(given))
            return [Update(_numbers(own.metrics), own.gradient_steps) for own in reply.results], priorities

        return self._session.update(write, read)

    def _acknowledge(self, reply: UpdateReply, state: PackedState) -> None:
        if state.hash() != reply.state_hash:
            raise Malformed("state_hash is not the hash of the state that was sent.")
        weights = messages.read_weights(state.weights, self._like)
        if (given_format := self._session.learner.optimizer_format) == OWN_FORMAT:
            self._held = Held(state.weights, state.optimiser, None, reply.version)
        elif all(np.isfinite(array).all() for array in weights.values()):
            self._held = Held(state.weights, self._held.own, Foreign(given_format, state.optimiser), reply.version)
            self._as_received = {trees.pack_arrays(weights): state.weights}
        else:  # Rollick's learners say so themselves
            raise Refusal("diverged", "Learning diverged: the server's weights are not finite. Lower algo.lr.")
        self._session.held_hash, self._has_exchanged = reply.state_hash, True
        self._session.seconds["server"] += reply.seconds

    def _take_over(self) -> None:
        try:
            self._load(self._held)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ServerFailure(
                f"The learner server at {self._config.url} sent a state that does not fit this run: {brief(error, 200)}"
            ) from None

    def take_metrics(self) -> dict[str, float]:
        """Of all requests since the last call."""
        tally, seconds = self._session.tally, self._session.seconds
        metrics: dict[str, float] = {
            "time/server": seconds["server"],
            "time/transfer": max(seconds["requests"] - seconds["server"], 0.0),
            "time/retry": seconds["retries"],
            **{f"remote/{name}": count for name, count in tally.items()},
        }
        tally.update(dict.fromkeys(tally, 0))
        seconds.clear()
        return metrics

    def describe(self) -> str:
        details = (text[:200] for text in (self._session.about.server, self._session.learner.description) if text)
        return f"{self._config.url}: {', '.join(details)}"

    def close(self) -> None:
        self._session.close()


def _copied(batch: Transitions) -> NamedArrays:
    return {name: array.copy() for name, array in batches.flatten(batch).items()}


def _numbers(metrics: dict[str, float | None]) -> dict[str, float]:
    return {name: math.nan if value is None else value for name, value in metrics.items()}
