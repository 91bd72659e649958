"""Turns a file that `eval --save` wrote into histograms, and traces of its first episodes."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rollick.base.arrays import Array
from rollick.base.errors import InputError, brief, require_extra
from rollick.workflows.report.history import LARGEST, pack

MAX_ROWS = 200_000
MAX_BYTES = 256 * 2**20
MAX_TRACES = 8
MAX_POINTS = 500
MAX_VALUES = 12
_BINS = 30
_MAX_CHOICES = 64
_NEEDED = ("episode", "step", "action", "reward")
_PLOTTED = ("reward", "value", "action", "observation")


def read_rollouts(path: Path) -> tuple[dict[str, Any], list[str]]:
    """What the page shows of the file, and what was left out."""
    require_extra("pyarrow", "data", "Plotting rollouts")
    import pyarrow

    try:
        columns, agents, total_rows, notes = _read(path)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"It cannot be read as Parquet: {brief(str(error), 120)}.") from None
    if not {"episode", "step", "reward"} <= columns.keys():
        raise InputError("It holds no steps, or they are not numbers.")
    episode = columns.pop("episode")
    step = columns.pop("step")
    starts = [0, *np.flatnonzero((episode[1:] != episode[:-1]) | (agents[1:] != agents[:-1])) + 1, len(step)]
    spans = list(itertools.pairwise(starts))
    if len(step) < total_rows:
        notes.append(f"only the first {len(step):,} of its {total_rows:,} steps are shown.")
    whole = spans if len(step) == total_rows else spans[:-1]
    returns = np.add.reduceat(columns["reward"].astype(np.float64), starts[:-1])
    traces = []
    for number, (start, stop) in enumerate(spans[:MAX_TRACES]):
        rows = np.unique(np.linspace(start, stop - 1, MAX_POINTS).round().astype(np.int64))
        values = {"return so far": np.cumsum(columns["reward"][start:stop])[rows - start]}
        values |= {name: column[rows] for name, column in columns.items()}
        traces.append(
            {
                "label": f"episode {episode[start]}" + (f", {agents[start]}" if agents[start] else ""),
                "length": int(stop - start),
                "return": float(returns[number]),
                "step": pack(step[rows]),
                "values": [[name, pack(series)] for name, series in values.items()],
            }
        )
    spread = {"return": returns[: len(whole)], **columns}
    return {
        "steps": len(step),
        "episodes": len(np.unique(episode)),
        "more_traces": len(spans) > MAX_TRACES,
        "discrete": [name for name, column in columns.items() if column.dtype.kind != "f"],
        "histograms": [found for name, values in spread.items() if (found := _histogram(name, values))],
        "traces": traces,
    }, notes


def _read(path: Path) -> tuple[dict[str, Array], Array, int, list[str]]:
    import pyarrow
    from pyarrow import parquet

    from rollick.data.datasets import layout

    parts: dict[str, list[Array]] = {}
    agents: list[Any] = []
    notes: dict[str, None] = {}
    with path.open("rb") as source:
        file = parquet.ParquetFile(source)
        schema = file.schema_arrow
        layout.spaces_in(schema.metadata, path.name)  # This refuses a file from a later release.
        if missing := [name for name in _NEEDED if name not in schema.names]:
            raise InputError(f"It is not in the layout of `eval --save`: it has no column {missing[0]}.")
        wanted = [name for name in ("episode", "step", "agent", *_PLOTTED) if name in schema.names]
        if "observation" in wanted and pyarrow.types.is_binary(schema.field("observation").type):
            wanted.remove("observation")
            notes["observation is an image, and is not plotted."] = None
        numeric = [name for name in wanted if name != "agent"]
        size = 0
        for batch in file.iter_batches(1000, columns=wanted, use_threads=False):
            agents += batch["agent"].to_pylist() if "agent" in wanted else [""] * len(batch)
            for root in numeric:
                found = list(itertools.islice(_numbers(root, batch[root], notes), MAX_VALUES + 1))
                if len(found) > MAX_VALUES:
                    notes[f"only the first {MAX_VALUES} values of {root} are plotted."] = None
                for name, values in found[:MAX_VALUES]:
                    parts.setdefault(name, []).append(np.array(values))  # A copy lets the batch be freed.
            size += batch.nbytes
            if len(agents) >= MAX_ROWS or size >= MAX_BYTES:
                break
        total_rows = file.metadata.num_rows
    columns = {name: np.concatenate(arrays) for name, arrays in parts.items() if sum(map(len, arrays)) == len(agents)}
    return columns, np.array([str(agent or "") for agent in agents]), total_rows, list(notes)


def _numbers(name: str, column: Any, notes: dict[str, None]) -> Iterator[tuple[str, Array]]:
    """Splits a column of structs or lists into named columns of numbers."""
    from pyarrow import types

    kind = column.type
    if types.is_struct(kind):
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from _numbers(f"{name}.{field.name}", part, notes)
        return
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    flat = column.flatten() if is_list else column
    if types.is_integer(flat.type) or types.is_floating(flat.type) or types.is_boolean(flat.type):
        values = flat.to_numpy(zero_copy_only=False)
        if values.dtype.kind != "O" and (not is_list or (len(column.value_lengths().unique()) == 1 and len(values))):
            table = values.reshape(len(column), -1)
            for index in range(table.shape[1]):
                yield f"{name}[{index}]" if table.shape[1] > 1 else name, table[:, index]
            return
    notes[f"{name} is an image or is not numbers, and is not plotted."] = None


def _histogram(name: str, values: Array) -> dict[str, Any] | None:
    values = values.astype(np.float64)
    values = values[np.abs(values) < LARGEST]
    if not len(values):
        return None
    distinct, counts = np.unique(values, return_counts=True)
    span = distinct[-1] - distinct[0]
    is_whole = bool((distinct == distinct.round()).all() and span < _MAX_CHOICES)
    centres = distinct
    width = 1.0
    if not is_whole and span > 0:
        width = span / _BINS
        counts = np.bincount(np.minimum((values - distinct[0]) / width, _BINS - 1).astype(np.int64))
        centres = distinct[0] + (np.arange(len(counts)) + 0.5) * width
    shares = counts / len(values)
    return {"name": name, "x": pack(centres), "share": pack(shares), "width": float(width), "whole": is_whole}
