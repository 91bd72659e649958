"""The half of a run that learns: a learner, its buffer, and the way from segments and data to them."""

import dataclasses
import functools
import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from rollick.algos.learner import Algorithm, Setup, Update
from rollick.algos.policy_mapping import DEFAULT
from rollick.base.arrays import State
from rollick.base.errors import InputError, warn
from rollick.config.named_code import without_code_names
from rollick.data.datasets.source import Source
from rollick.data.segment import Segment
from rollick.data.spaces import Spaces
from rollick.policies.preprocessing import Preprocessed, PreprocessedSource, Preprocessor
from rollick.remote_learner.config import LearnerConfig
from rollick.remote_learner.foreign import OWN_FORMAT, Foreign, warn_of_other_optimiser
from rollick.remote_learner.messages import RateChange
from rollick.runs import trees
from rollick.runs.checkpoint import POLICY, Checkpoint

if TYPE_CHECKING:
    from rollick.remote_learner.client import RemoteLearner

_FOREIGN = "server_optimiser"
_FILES = {"weights": POLICY, "learner": "learner.safetensors", "buffer": "buffer.safetensors"}
_HEAD_KEYS = ("quantiles", "dueling")
_TRAINED_BY = {"actor_critic": "ppo, impala, bc or iql", "q_values": "dqn or apex", "squashed_gaussian": "sac"}


def file_of(policy: str, file: str) -> str:
    return file if policy == DEFAULT else f"{policy}.{file}"


def as_learner_sees_it(setup: Setup) -> tuple[Setup, Preprocessor | None]:
    """A learner and its buffer work behind `net.preprocessor`, and know nothing of it."""
    if not setup.net.preprocessor:
        return setup, None
    preprocessor, open_raw = Preprocessor(setup.net.preprocessor, setup.spaces), setup.open_data

    def open_data() -> Source:
        assert open_raw is not None
        return PreprocessedSource(open_raw(), preprocessor)

    changes: dict[str, Any] = {"spaces": preprocessor.spaces, "frames": 1, "open_data": open_raw and open_data}
    return dataclasses.replace(setup, **changes), preprocessor


class PolicyTrainer:
    remote: "RemoteLearner | None" = None

    def __init__(self, name: str, algorithm: Algorithm, setup: Setup, closing: ExitStack) -> None:
        self.name, self._files = name, {role: file_of(name, file) for role, file in _FILES.items()}
        self._algorithm, (self._setup, self._preprocessor) = algorithm, as_learner_sees_it(setup)
        self._rate_change: Callable[[], RateChange] = RateChange
        self._learner_reads_data = False
        self._buffer_before: bytes | None = None
        watched = dataclasses.replace(self._setup, open_data=self._open_for_learner if setup.open_data else None)
        self.learner = learner = algorithm.make_learner(watched)
        closing.callback(learner.close)
        self.buffer = algorithm.make_buffer(self._setup)
        closing.callback(self.buffer.close)
        self.policy = Preprocessed(learner.policy, self._preprocessor) if self._preprocessor else learner.policy

    def _open_for_learner(self) -> Source:
        assert self._setup.open_data is not None
        self._learner_reads_data = True
        return self._setup.open_data()

    def connect(self, config: LearnerConfig, run: str, closing: ExitStack) -> None:
        """From now on a server does the updates."""
        from rollick.remote_learner.client import RemoteLearner

        parts = self.learner, self.buffer, self._setup
        self.remote = RemoteLearner(config, run, self.name, *parts, reads_data=self._learner_reads_data)
        closing.callback(self.remote.close)

    def change_rate_by(self, rate_change: Callable[[], RateChange]) -> None:
        self._rate_change = rate_change
        self.learner.adjust_rate = lambda scheduled: rate_change().apply(scheduled)

    def begin(self) -> None:
        self._algorithm.begin(self._setup, self.learner, self.buffer)

    def _seen(self, segment: Segment) -> Segment:
        return self._preprocessor.apply_to_segment(segment) if self._preprocessor else segment

    def warm_up(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            self.learner.warm_up(self._seen(segment))

    def learn(
        self, segments: Sequence[Segment], steps: int, interrupted: Callable[[], bool] = lambda: False
    ) -> tuple[dict[str, float], int]:
        """Updates for as long as the buffer is ready. Returns the means of the metrics, and the gradient steps."""
        learned: dict[str, list[float]] = defaultdict(list)
        gradient_steps, version = 0, self.learner.policy.version
        for update in self._on_server(segments, steps, interrupted) if self.remote else self._here(segments, steps):
            gradient_steps += update.gradient_steps
            for name, value in update.metrics.items():
                learned[name].append(float(value))
        if self._algorithm.is_asynchronous and "policy_lag" not in learned:  # as the rows arrive, for a replay
            learned |= {"policy_lag": [segment.lag_behind(version) for segment in segments]} if segments else {}
        return {name: sum(values) / len(values) for name, values in learned.items()}, gradient_steps

    def _here(self, segments: Sequence[Segment], steps: int) -> list[Update]:
        learner, buffer = self.learner, self.buffer
        buffer.begin_iteration(steps)
        for segment in map(self._seen, segments):
            learner.observe(segment)
            buffer.add(segment)
        updates = []
        while buffer.ready():
            batch = buffer.sample()
            update = learner.update(batch, steps)
            if update.priorities is not None:
                buffer.reprioritize(batch, update.priorities)
            updates.append(update)
        return learner.read_metrics(updates)

    def _on_server(self, segments: Sequence[Segment], steps: int, interrupted: Callable[[], bool]) -> list[Update]:
        assert self.remote is not None
        self._buffer_before = trees.pack(self.buffer.state_dict()) if self._algorithm.is_offline else None
        self.buffer.begin_iteration(steps)
        for segment in (seen := list(map(self._seen, segments))):
            self.buffer.add(segment)
        return self.remote.learn(seen, steps, self._rate_change(), interrupted)

    def drop_batches(self) -> None:
        """Those that an iteration left unlearned, since no checkpoint can hold them."""
        while self.buffer.ready():
            self.buffer.sample()

    def undo(self) -> None:
        """Takes back the latest `learn` on a server, whole or not. A replay keeps its new rows, and owes no update."""
        assert self.remote is not None
        self.remote.undo()
        self.drop_batches()
        if self._buffer_before:
            self.buffer.load_state_dict(trees.unpack(self._buffer_before))

    def pack_learner(self) -> bytes:
        """The learner's state, with the optimiser of a server that is not Rollick's."""
        foreign = self.remote and self.remote.foreign
        return trees.pack(self.learner.state_dict() | ({_FOREIGN: foreign._asdict()} if foreign else {}))

    def unpack_learner(self, packed: bytes) -> None:
        state: State = trees.unpack(packed)
        foreign = Foreign(**state.pop(_FOREIGN)) if _FOREIGN in state else None
        self.learner.load_state_dict(state)
        if self.remote:
            self.remote.foreign = foreign
        elif foreign:
            warn_of_other_optimiser(foreign.format, OWN_FORMAT)

    def take_weights(self, source: Checkpoint, name: str | None) -> None:
        stored = source.policy(name)
        with source.interpreting():
            theirs = stored.description
            Spaces.from_description(theirs["spaces"]).check_fits(self.policy.spaces, f"The policy in {source.path}")
            _check_same_network(theirs, self.policy.describe(), source)
            _check_same_preprocessor(theirs, self.policy.describe())
            self.learner.start_from(trees.unpack_arrays(stored.contents["weights"]))
        self.learner.expect_another_task()

    def describe(self) -> dict[str, Any]:
        """An entry of a manifest's `policies`."""
        files = {"files": dict(self._files), "pieces": list(self.pieces())}
        return {"version": self.policy.version, **files, "description": self.policy.describe()}

    def pack(self) -> dict[str, bytes]:
        return {
            self._files["weights"]: trees.pack_arrays(self.policy.weights()),
            self._files["learner"]: self.pack_learner(),
            self._files["buffer"]: trees.pack(self.buffer.state_dict()),
        }

    def pieces(self) -> dict[str, Callable[[], bytes]]:
        return {
            file_of(self.name, f"{name}.safetensors"): functools.partial(lambda make: trees.pack_arrays(make()), make)
            for name, make in self.buffer.pieces().items()
        }

    def unpack(self, saved: Checkpoint, *, same_task: bool) -> list[str]:
        """Returns the pieces that it took. What was gathered on another task is left out."""
        stored = saved.policy(self.name)
        with saved.interpreting():
            Spaces.from_description(stored.description["spaces"]).check_fits(self.policy.spaces, "This run")
            # A replay holds what the preprocessor gave.
            same_task &= _check_same_preprocessor(stored.description, self.policy.describe())
            self.policy.load_weights(trees.unpack_arrays(stored.contents["weights"]))
            self.policy.version = stored.version
            self.unpack_learner(stored.contents["learner"])
            if not same_task:
                self.learner.expect_another_task()
            if stored.pieces and not same_task:
                warn("The replay holds steps of the earlier env, so it starts empty, with a new warm-up.")
                return []
            self.buffer.load_state_dict(trees.unpack(stored.contents["buffer"]))
            whole = stored.pieces
            for name in (name for name in stored.pieces if name in saved.damaged_pieces):
                whole = stored.pieces[stored.pieces.index(name) + 1 :]
            if whole != stored.pieces:
                warn(f"{next(iter(saved.damaged_pieces.values()))} The replay keeps only the rows after the damage.")
            self.buffer.load_pieces(trees.unpack_arrays(saved.read_piece(name)) for name in whole)
        self._algorithm.resume(self.learner, self.buffer)
        return whole


def _check_same_preprocessor(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
    """It has no weights whose shapes would give a swap away. Its file may have moved, so only its name counts."""
    before, now = (
        (own.get("net", {}).get("preprocessor") or {}).get("id", "").rpartition(":")[2] for own in (theirs, ours)
    )
    if before != now:
        warn(f"The policy was trained behind the preprocessor {before}, but net.preprocessor is now {now}.")
    return bool(before == now)


def _for_a_shell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return shlex.quote(text) if isinstance(value, dict) or '"' in text else text


def _check_same_network(theirs: dict[str, Any], ours: dict[str, Any], source: Checkpoint) -> None:
    if theirs["kind"] != ours["kind"]:
        fitting = _TRAINED_BY.get(theirs["kind"], "its own algorithm")
        raise InputError(f"the policy in {source.path} is of another kind than this run's. It suits {fitting}.")
    wanted, found = (without_code_names({"net": policy.get("net", {})})["net"] for policy in (theirs, ours))
    stored = dict.fromkeys(found) | theirs.get("net", {})
    differing = {f"net.{key}": value for key, value in stored.items() if wanted.get(key) != found.get(key)}
    differing |= {f"algo.{key}": theirs.get(key) for key in _HEAD_KEYS if theirs.get(key) != ours.get(key)}
    settings = [f"{key}={_for_a_shell(value)}" for key, value in differing.items()]
    if settings:
        raise InputError(f"the network in {source.path} differs from this run's. To match it, set {' '.join(settings)}")
