"""Turns recorded transitions into the segment that a collector would have written."""

import numpy as np

from rollick.base.arrays import Floats
from rollick.data.actions import Actions
from rollick.data.datasets.source import Chunk
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.spaces import Spaces


def as_samples(action: Floats, actions: Actions) -> Floats:
    """Box values in the units in which a policy samples them."""
    limits = actions.range()
    sample = action.copy()
    boxes = sample[:, actions.elements :]
    boxes[:] = (boxes - limits.centre) / np.where(limits.radius > 0, limits.radius, 1)
    return sample


def as_segment(chunk: Chunk, spaces: Spaces) -> Segment:
    """One column. Where a transition does not start from the last one's result, the episode counts as cut off."""
    ends = chunk.terminated | chunk.truncated
    ends[-1] = True
    before, after = chunk.inputs.arrays(), chunk.following.arrays()
    for current, following in zip(before, after, strict=True):
        ends[:-1] |= (current[1:] != following[:-1]).any(axis=1)
    indices = np.arange(len(ends)) + np.cumsum(ends) - ends
    rows = Rows.zeros(len(ends) + int(ends.sum()), 1, spaces)
    for target, current, following in zip(rows.inputs().arrays(), before, after, strict=True):
        target[indices] = current
        target[indices[ends] + 1] = following[ends]
    rows.action[indices, 0] = as_samples(chunk.action, spaces.actions)
    rows.reward[indices + 1, 0], rows.duration[indices + 1, 0] = chunk.reward, chunk.duration
    rows.last[indices + 1, 0], rows.terminal[indices + 1, 0] = ends, chunk.terminated
    rows.first[0] = True
    rows.first[1:] = rows.last[:-1]
    height = len(rows.last)
    return Segment(rows, np.array([height]), np.zeros((0, 1, 0), np.float32), SegmentShape(height - 1))
