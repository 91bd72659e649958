"""Which rows of a segment count, and the queue."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rollick.data.buffer import RolloutBuffer
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.spaces import Spaces

SPACES = Spaces(Dict(a=Box(0, 1, (3,)), b=Box(0, 255, (16, 16), np.uint8)), Discrete(5))


def segment_of(length, overlap=1):
    rows = Rows.zeros(4 + overlap, len(length), SPACES)
    return Segment(rows, np.array(length), np.zeros((0, len(length), 0), np.float32), SegmentShape(4, overlap))


@pytest.mark.parametrize(
    ("overlap", "length", "expected"), [(1, [5, 3, 0], [[0, 2, 3], [0, 1], []]), (3, [7, 4, 2], [[0, 2, 3], [0], []])]
)
def test_last_rows_overlap_and_padding_are_not_learned_from(overlap, length, expected):
    segment = segment_of(length, overlap)
    segment.rows.last[1, 0] = True
    assert [np.flatnonzero(column).tolist() for column in segment.acted().T] == expected
    assert segment.steps() == sum(map(len, expected))


def test_the_stated_size_is_that_of_the_arrays():
    segment = segment_of([0] * 5, overlap=2)
    assert segment.shape.size_bytes(5, SPACES) == sum(array.nbytes for array in segment.rows)


def test_the_queue_hands_out_each_segment_once_and_in_order():
    queue, first, second = RolloutBuffer(), segment_of([1]), segment_of([2])
    queue.add(first)
    queue.add(second)
    assert queue.ready() and queue.sample() is first
    assert queue.ready() and queue.sample() is second
    assert not queue.ready()
