"""The calls that have changed a run's envs, which any env that is built later must get too."""

import io
import itertools
from collections import defaultdict
from typing import Any, NamedTuple

from rollick.base.arrays import State
from rollick.base.errors import InputError
from rollick.envs.calls import EnvCall, call_envs
from rollick.envs.env import Env
from rollick.runs import trees

MAX_CALLS = 100_000
MAX_BYTES = 64 * 2**20
_RECENT = 1000
"""So many of the latest are all kept, since a resume repeats those of a running episode at their own steps."""


class Arguments(NamedTuple):
    """Packed as a checkpoint holds them, so that an env gets the same inline, in a worker and after a resume."""

    packed: bytes

    @classmethod
    def of(cls, kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Arguments":
        try:
            return cls(trees.pack({"args": args, "kwargs": kwargs}))
        except TypeError as error:
            raise InputError(f"{kind}: {error}.") from None

    def __call__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        state = trees.unpack(self.packed)
        return state["args"], state["kwargs"]


def packed_results(env: Env, call: EnvCall, first: int) -> bytes:
    """Makes the call. A result that cannot be sent is a "problem", and no error, since the call has had its effect."""
    outcomes = call_envs(env, call, first)
    results = {str(index): outcome.result for index, outcome in outcomes.items()}
    changes = [[index, Arguments.of(call.kind, (), own).packed] for index, (_, own) in outcomes.items() if own]
    try:
        return trees.pack({"changes": changes, "results": results})
    except TypeError as error:
        return trees.pack({"changes": changes, "problem": str(error).partition(" ")[2]})


def results_in(replies: list[bytes], call: EnvCall, count: int) -> list[Any]:
    """One for each env that was asked. That of an env whose worker is missing is None."""
    results: dict[str, Any] = {}
    for reply in map(trees.unpack, replies):
        if "problem" in reply:
            raise InputError(f"{call.kind}: what {call.name} gives, or a part of it, {reply['problem']}.")
        results |= reply["results"]
    return [results.get(str(index)) for index in (range(count) if call.indices is None else call.indices)]


def _size_of(call: EnvCall) -> int:
    return len(call.arguments.packed) + sum(len(changes.packed) for _, changes in call.changes)


class CallLog:
    def __init__(self) -> None:
        self.calls: list[EnvCall] = []
        self._bytes = 0

    def add(self, call: EnvCall) -> None:
        size = len(call.arguments.packed)
        if len(self.calls) % (2 * _RECENT) == 0 or self._bytes + size > MAX_BYTES:
            self._drop_overwritten(_RECENT if self._bytes + size <= MAX_BYTES else 0)
        if len(self.calls) >= MAX_CALLS or self._bytes + size > MAX_BYTES:
            raise InputError(
                f"{call.kind}: a run remembers up to {MAX_CALLS:,} calls and {MAX_BYTES // 2**20} MiB of arguments, to "
                "repeat them in new envs. Call only when something changes, or use set_attr, whose old values are "
                "forgotten. For a method that changes nothing, give remember=False."
            )
        self.calls.append(call)
        self._bytes += size

    def note_changes(self, replies: list[bytes]) -> None:
        """Those of the latest call. Envs that changed alike share an entry."""
        indices = defaultdict(list)
        for reply in map(trees.unpack, replies):
            for index, packed in reply["changes"]:
                indices[packed].append(index)
        changes = tuple((frozenset(own), Arguments(packed)) for packed, own in indices.items())
        self.calls[-1] = self.calls[-1]._replace(changes=changes)
        self._bytes += sum(map(len, indices))

    def drop_latest(self) -> None:
        self._bytes -= _size_of(self.calls.pop())

    def _drop_overwritten(self, recent: int) -> None:
        """Drops each attribute's value that was replaced before any method could read it."""
        older = max(len(self.calls) - recent, 0)
        kept: list[EnvCall] = []
        for kind, calls in itertools.groupby(self.calls[:older], lambda call: call.kind):
            group = list(calls)
            latest = {(call.name, call.indices): call for call in group}
            kept += [call for call in group if kind != "set_attr" or latest[call.name, call.indices] is call]
        self.calls[:older] = kept
        self._bytes = sum(map(_size_of, self.calls))

    def state_dict(self) -> State:
        """The packed values are joined, since a tensor for each would be slow to write."""
        calls = []
        values = []
        for call in self.calls:
            changes = [[sorted(indices), len(own.packed)] for indices, own in call.changes]
            calls.append([call.kind, call.name, call.indices, len(call.arguments.packed), changes])
            values += [call.arguments.packed, *(own.packed for _, own in call.changes)]
        return {"calls": calls, "arguments": b"".join(values)}

    def load_state_dict(self, state: State) -> None:
        self.calls.clear()
        self._bytes = len(state["arguments"])
        values = io.BytesIO(state["arguments"])
        for kind, name, indices, size, changed in state["calls"]:
            arguments = Arguments(values.read(size))
            changes = tuple((frozenset(own), Arguments(values.read(length))) for own, length in changed)
            self.calls.append(EnvCall(kind, name, arguments, indices, is_remembered=True, changes=changes))
