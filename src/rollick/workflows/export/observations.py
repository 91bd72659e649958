"""The start of the graph: each array of a raw observation becomes the floats that the network takes."""

import numpy as np

from rollick.data import nesting
from rollick.data.observations import Part
from rollick.policies.moments import CLIP
from rollick.policies.standard import StandardPolicy
from rollick.workflows.export.graph import Graph, Value


def add_observation(graph: Graph, policy: StandardPolicy, part: Part, given: Value) -> Value:
    """Floats [row, column]: pixels from 0 to 1, and all else standardised as in training."""
    choices = nesting.choices_of(part.space)
    values = graph.shaped(given, part.stop - part.start if choices is None else len(choices))
    if part.is_image:
        return graph.add("Div", graph.cast(values, np.float32), np.float32(255))
    if choices is not None:
        starts = np.ravel(part.space.start).tolist()
        meanings = [start + np.arange(count, dtype=np.int64) for start, count in zip(starts, choices, strict=True)]
        if len(choices) > 1:
            values = graph.add("Gather", values, np.repeat(np.arange(len(choices), dtype=np.int64), choices), axis=1)
        values = graph.cast(graph.add("Equal", values, np.concatenate(meanings)), np.float32)
    if not policy.observation_normaliser.fitted or part.start in policy.raw_columns:
        return values
    mean, deviation = (each[part.start : part.stop] for each in policy.observation_normaliser.shift_and_scale())
    # The mean is stored in float64, which many runtimes lack. Rounding it would shift a value that hardly varies
    # by many deviations, so what the rounding lost is subtracted too.
    rounded = mean.astype(np.float32)
    values = graph.add("Sub", graph.add("Sub", values, rounded), (mean - rounded).astype(np.float32))
    values = graph.add("Mul", values, (1 / deviation).astype(np.float32))
    return graph.add("Clip", values, np.float32(-CLIP), np.float32(CLIP))
