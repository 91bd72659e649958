"""Runs a function of tensors as a CUDA graph, which the host starts with one call in place of hundreds."""

import functools
import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollick.base.errors import RunError, brief, warn

_CALLS_BEFORE_CAPTURE = 3
_MAX_GRAPHS = 32
_TOLERANCE = 1e-3
_IS_WITHIN = ContextVar("is_within", default=False)
"""Whether a captured function is running. Those that it calls are then a part of its graph."""


def leaves_of(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = tuple(value.values())
    return [leaf for item in value for leaf in leaves_of(item)] if isinstance(value, tuple) else [value]


def _like(value: Any, leaves: Iterator[Any]) -> Any:
    """These leaves, nested as those of `value` are."""
    if isinstance(value, dict):
        return {key: _like(item, leaves) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_like(item, leaves) for item in value])
    return next(leaves)


def _copied(value: Any) -> Any:
    return _like(value, (leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves_of(value)))


def relative_error(tensors: Sequence[Tensor], references: Sequence[Tensor]) -> float:
    """Over all of them together. Values that are not finite count as zeros."""
    ours, theirs = (
        torch.cat([tensor.flatten().double().nan_to_num(0, 0, 0).cpu() for tensor in each])
        for each in (tensors, references)
    )
    return float((ours - theirs).norm() / (theirs.norm() + 1e-6))


@functools.cache
def _stream_on(device: str) -> Any:
    """torch's own stream for captures stays on the first device that it was used on."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def record(run: Callable[[], Any], device: str, pool: Any) -> tuple[Any, Any]:
    """The graph of what `run` does, and the result that each replay writes. Nothing is computed yet."""
    graph = torch.cuda.CUDAGraph()
    was_collecting = gc.isenabled()
    gc.disable()  # freeing an earlier run's graph would spoil the capture
    try:
        with (
            torch.cuda.device(device),
            torch.cuda.graph(graph, pool and pool.pool(), _stream_on(device), capture_error_mode="thread_local"),
        ):
            return graph, run()
    finally:
        if was_collecting:
            gc.enable()


class _Call:
    """Arguments of one set of shapes, in tensors that stay where they are."""

    graph: Any = None
    result: Any = None
    is_checked = False

    def __init__(self, arguments: tuple[Any, ...], leaves: list[Any], device: str) -> None:
        def room_for(leaf: Any) -> Any:
            if isinstance(leaf, float):
                return torch.empty((), dtype=torch.float64, device=device)
            return torch.empty(leaf.shape, dtype=leaf.dtype, device=device) if isinstance(leaf, Tensor) else leaf

        self._rooms = [room_for(leaf) for leaf in leaves]
        self._numbers: dict[int, float] = {}
        self.arguments = _like(arguments, iter(self._rooms))

    def load(self, leaves: list[Any]) -> None:
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor) and leaf.numel():
                self._rooms[index].copy_(leaf, non_blocking=True)
            elif isinstance(leaf, float) and self._numbers.get(index) != leaf:
                self._rooms[index].fill_(leaf)
                self._numbers[index] = leaf


class Captured:
    """The function gets its arrays and floats as tensors on the device. Other arguments count as part of the shapes.

    A replay repeats only what it did on the device. So it must read no tensor's value, keep nothing in Python
    between calls, and write only to the tensors in `changes`. A new graph is compared once with the function itself.
    """

    def __init__(self, function: Callable[..., Any], device: str, changes: Sequence[Tensor]) -> None:
        self._function = function
        self._device = device
        self._changes = changes
        self._calls: dict[Any, _Call] = {}
        self._seen: Counter[Any] = Counter()
        self._has_failed = False

    def __call__(self, *arguments: Any) -> Any:
        if _IS_WITHIN.get():
            return self._function(*arguments)
        token = _IS_WITHIN.set(True)
        try:
            with torch.inference_mode(False), torch.no_grad():  # what it keeps must serve in every mode
                return self._call(arguments)
        finally:
            _IS_WITHIN.reset(token)

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        leaves = [
            torch.from_numpy(np.require(leaf, None, ["C", "W"])) if isinstance(leaf, np.ndarray) else leaf
            for leaf in leaves_of(arguments)
        ]
        key = tuple(map(_kind_of, leaves))
        call = self._calls.get(key) or _Call(arguments, leaves, self._device)
        call.load(leaves)
        if call.is_checked:
            call.graph.replay()
            return _copied(call.result)
        if call.graph:
            return self._check(call)
        result = _copied(self._function(*call.arguments))
        if not self._has_failed and len(self._calls) < _MAX_GRAPHS:
            self._seen[key] += 1
            if self._seen[key] == _CALLS_BEFORE_CAPTURE:
                self._capture(key, call)
        return result

    def _capture(self, key: Any, call: _Call) -> None:
        # The graphs can share their memory, since each one's result is copied before another runs.
        pool = next((other.graph for other in self._calls.values()), None)
        try:
            call.graph, call.result = record(lambda: self._function(*call.arguments), self._device, pool)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # a capture that fails leaves CUDA's generator unusable, so the run ends
            raise RunError(
                f"A CUDA graph could not be captured: {brief(error, 200)}. Set net.cuda_graphs=false."
            ) from error
        self._calls[key] = call

    def _check(self, call: _Call) -> Any:
        """The arguments are not those of the capture, so a value that was fixed there by mistake shows too."""
        before = [tensor.clone() for tensor in self._changes]
        call.graph.replay()
        replayed = leaves_of(_copied((call.result, tuple(self._changes))))
        for tensor, earlier in zip(self._changes, before, strict=True):
            tensor.copy_(earlier)
        result = _copied(self._function(*call.arguments))
        expected = leaves_of((result, tuple(self._changes)))
        pairs = [pair for pair in zip(replayed, expected, strict=True) if isinstance(pair[0], Tensor)]
        call.is_checked = all(
            ours.equal(theirs) or relative_error([ours], [theirs]) <= _TOLERANCE for ours, theirs in pairs
        )
        if not call.is_checked:
            self._has_failed = True
            self._calls.clear()
            warn("A CUDA graph gave other results than the same work without one, so that work goes on without.")
        return result


def _kind_of(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return float if isinstance(leaf, float) else leaf
