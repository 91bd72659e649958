"""Replay, against a list of everything that went in."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rollick.data.datasets.rows import as_segment
from rollick.data.datasets.source import Chunk
from rollick.data.replay.buffer import ReplayBuffer, replay_bytes
from rollick.data.replay.config import ReplayConfig
from rollick.data.returns import RewardShaping
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.spaces import Spaces
from rollick.runs import trees

NUMBERED = Spaces(Box(0, 1e6, (1,)), Discrete(3))
FRAMES = 3
PICTURES = Spaces(
    Dict(
        left=Box(0, 255, (FRAMES, 16, 16), np.uint8),
        number=Box(0, 1e6, (1,)),
        right=Box(0, 255, (FRAMES, 16, 17), np.uint8),
    ),
    Discrete(3),
)


def replay(size, minibatch=256, spaces=NUMBERED, frames=1, config=None, **drawing):
    setup = SimpleNamespace(spaces=spaces, frames=frames, columns=0, seed=0)
    config = ReplayConfig(size=size, **({"beta": 1.0} | (config or {})))
    return ReplayBuffer(setup, config, minibatch=minibatch, **{"warmup": 0} | drawing)


def prioritised(size, **config):
    return replay(size, 1000, config={"prioritized": True, "alpha": 1.0} | config)


def segment_of(rows, start=0, stop=None):
    part = Rows._make(array[start:stop].copy() for array in rows)
    height, columns = part.last.shape
    return Segment(part, np.full(columns, height), np.zeros((0, columns, 0), np.float32), SegmentShape(height - 1))


def counting(rewards, last=(), terminal=()):
    """One column whose observation is the row's number."""
    rows = Rows.zeros(len(rewards), 1, NUMBERED)
    rows.observation[:, 0, 0], rows.reward[:, 0], rows.duration[:] = range(len(rewards)), rewards, 1
    rows.last[list(last)], rows.terminal[list(terminal)] = True, True
    rows.first[0], rows.first[1:] = True, rows.last[:-1]
    return rows


def windows(buffer):
    """By the first row's number: the reward, the discount and the number of the row that it ends in."""
    batch = buffer.sample()
    columns = batch.inputs.observation[:, 0], batch.reward, batch.discount, batch.following.observation[:, 0]
    return {int(start): tuple(rest) for start, *rest in zip(*(item.tolist() for item in columns), strict=True)}


def frequencies(buffer, size, batches=30):
    drawn = np.concatenate([buffer.sample().inputs.observation[:, 0].astype(int) for _ in range(batches)])
    return np.bincount(drawn, minlength=size) / len(drawn)


def set_priorities(buffer, keys, priorities):
    buffer.reprioritize(buffer.sample()._replace(key=np.array(keys)), np.array(priorities, np.float32))


def reopened(buffer, fresh):
    fresh.load_state_dict(trees.unpack(trees.pack(buffer.state_dict())))
    fresh.load_pieces(make() for make in buffer.pieces().values())
    return fresh


@pytest.mark.parametrize("terminates", [True, False])
def test_a_window_stops_at_the_end_of_its_episode_with_the_discount_of_the_steps_taken(terminates):
    buffer = replay(20, n_step=3, gamma=0.5)
    buffer.add(segment_of(counting([0, 1, 2, 0, 100, 100], last=[2, 5], terminal=[2, 5] if terminates else [])))
    two, one = (0, 0) if terminates else (0.25, 0.5)
    assert windows(buffer) == {0: (2, two, 2), 1: (2, one, 2), 3: (150, two, 5), 4: (100, one, 5)}


@pytest.mark.parametrize("config", [{}, {"prioritized": True}])
def test_no_window_joins_the_newest_row_to_the_oldest(config):
    buffer, rows = replay(8, n_step=3, gamma=0.5, config=config), counting(np.ones(11))
    for start in range(10):
        buffer.add(segment_of(rows, start, start + 2))
    whole = {start: (1.75, 0.125, start + 3) for start in range(3, 8)}
    assert len(buffer) == 8 and windows(buffer) == whole | {8: (1.5, 0.25, 10), 9: (1, 0.5, 10)}


def test_an_episode_that_a_fresh_resume_cut_is_not_joined_to_one_that_looks_the_same():
    buffer, old, new = replay(20, n_step=3, gamma=1.0), counting([0, 1]), counting([0, 100])
    new.observation[:] += 1
    buffer.add(segment_of(old))
    buffer.add(segment_of(new))
    assert windows(buffer) == {0: (1, 1, 1), 1: (100, 1, 2)}


def random_stream(random, height, columns, stacking):
    rows = Rows.zeros(height, columns, PICTURES)
    rows.observation[..., 0] = np.arange(height * columns).reshape(height, columns)
    rows.reward[:], rows.duration[:] = random.normal(size=rows.last.shape), random.choice([1, 1, 2.5], rows.last.shape)
    rows.action[..., 0], rows.mask[..., 1:] = random.integers(3, size=rows.last.shape), rows.reward[..., None] > 0
    for column in range(columns):
        for row in range(height):
            first = rows.first[row, column] = row == 0 or rows.last[row - 1, column]
            last = rows.last[row, column] = not first and random.random() < 0.25
            rows.terminal[row, column] = last and random.random() < 0.5
            frame = [random.integers(256, size=size) for size in (256, 272)]
            if row == 0 or (first and stacking != "across episodes"):
                stacks = [[item if stacking != "padded with zeros" else 0 * item] * FRAMES for item in frame]
            elif stacking == "unrelated":
                stacks = [random.integers(256, size=(FRAMES, len(item))) for item in frame]
            stacks = [[*stack[1:], item] for stack, item in zip(stacks, frame, strict=True)]
            rows.pixels[row, column] = np.concatenate([np.ravel(stack) for stack in stacks])
    return rows


@pytest.mark.parametrize("stacking", ["repeated", "across episodes", "padded with zeros", "unrelated"])
@pytest.mark.parametrize("seed", range(6))
def test_every_drawn_transition_is_one_that_went_in(stacking, seed):
    random = np.random.default_rng(seed)
    columns, n_step, size = int(random.integers(1, 4)), int(random.integers(1, 5)), int(random.choice([40, 1000]))
    rows, shaping = random_stream(random, 60, columns, stacking), RewardShaping(shift=0.5, scale=2, clip=1.5)
    if is_logged := seed == 5:
        shaping = RewardShaping(shift=0.5, scale=2, min=0.25, max=1.5, log=True)
    options = {"config": {"prioritized": bool(seed % 2)}, "n_step": n_step, "gamma": 0.9, "reward": shaping}
    buffer, newest = replay(size, 32, PICTURES, FRAMES, **options), 0
    while newest < 59:
        start, newest = newest, min(newest + int(random.integers(1, 9)), 59)
        buffer.add(segment_of(rows, start, newest + 1))
        buffer = reopened(buffer, replay(size, 32, PICTURES, FRAMES, **options)) if newest % 3 == 0 else buffer
        batch = buffer.sample()
        for index, number in enumerate(batch.inputs.observation[:, 0]):
            row, column = divmod(int(number), columns)
            assert not rows.last[row, column] and row < newest
            end, reward, discount = row, 0.0, 1.0
            while end < min(row + n_step, newest) and not rows.last[end, column]:
                end += 1
                shaped = np.clip((rows.reward[end, column] + 0.5) * 2, -1.5, 1.5)
                reward += discount * (np.log(max(shaped, 0.25)) if is_logged else shaped)
                discount *= 0.9 ** rows.duration[end, column]
            expected = rows.action[row, column, 0], reward, discount * ~rows.terminal[end, column]
            assert (batch.action[index, 0], batch.reward[index], batch.discount[index]) == pytest.approx(
                expected, abs=1e-5
            )
            for inputs, at in ((batch.inputs, row), (batch.following, end)):
                assert all(
                    np.array_equal(item[index], every[at, column]) for item, every in zip(inputs, rows, strict=False)
                )
    if size == 1000:
        assert (len(buffer) == rows.last.size) == (stacking in ("repeated", "across episodes"))
        drawn = frequencies(buffer, rows.last.size, 150).reshape(rows.last.shape)
        np.testing.assert_array_equal(drawn[:-1] > 0, ~rows.last[:-1])


def test_a_million_atari_rows_are_a_little_more_than_their_frames():
    atari = Spaces(Box(0, 255, (4, 84, 84), np.uint8), Discrete(18))
    assert 7.056e9 < replay_bytes(ReplayConfig(prioritized=True), atari, 4) < 7.2e9


def test_a_final_mask_that_allows_nothing_allows_everything():
    buffer, rows = replay(4), counting([0, 1], last=[1])
    rows.mask[1] = False
    buffer.add(segment_of(rows))
    assert buffer.sample().following.mask.all()


def test_updates_are_owed_for_the_steps_after_the_warm_up():
    buffer, rows, counts = replay(100, warmup=15, updates_per_step=0.3), counting(np.ones(41)), []
    for start in range(0, 40, 10):
        buffer.add(segment_of(rows, start, start + 11))
        counts.append(0)
        while buffer.ready():
            buffer.sample()
            counts[-1] += 1
    assert counts == [0, 1, 3, 3]


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("spare", [1, 4])
def test_frequencies_match_priorities_after_a_million_updates(count, spare):
    buffer, random = prioritised(count + spare), np.random.default_rng(count)
    buffer.add(segment_of(counting(np.ones(count + 1))))
    set_priorities(buffer, random.integers(count, size=10**6), 10 ** random.uniform(-8, 12, 10**6))
    wanted = np.array([0.001, 0.004, 0.005])[:count]
    set_priorities(buffer, range(count), wanted)
    assert frequencies(buffer, count + 1) == pytest.approx([*wanted / wanted.sum(), 0], abs=0.002)


def test_alpha_flattens_priorities_and_weights_undo_them():
    buffer = prioritised(8, alpha=0.5, beta={"start": 0.0, "end": 1.0, "steps": 4})
    buffer.add(segment_of(counting(np.ones(3))))
    set_priorities(buffer, [0, 1], [1, -81])
    assert frequencies(buffer, 2) == pytest.approx([0.1, 0.9], abs=0.002)
    batch = buffer.sample()
    assert batch.weight == pytest.approx(np.where(batch.key == 0, 1, 9**-0.5), rel=1e-4)


def test_new_rows_get_the_highest_priority_and_an_overwritten_row_gets_none():
    buffer, rows = prioritised(3), counting(np.ones(5))
    buffer.add(segment_of(rows, 0, 3))
    set_priorities(buffer, [0, 1], [6, 2])
    buffer.add(segment_of(rows, 2, 4))
    assert frequencies(buffer, 4) == pytest.approx([0, 0.25, 0.75, 0], abs=0.002)
    buffer.add(segment_of(rows, 3, 5))
    set_priorities(buffer, [0, 1, 2], [1000, 1000, 2])  # row 3 lies where row 0 lay
    assert frequencies(buffer, 5) == pytest.approx([0, 0, 0.25, 0.75, 0], abs=0.002)


@pytest.mark.parametrize(("size", "first"), [(5, 7), (8, 4), (50, 4)])
@pytest.mark.parametrize("prioritized", [True, False])
def test_it_reopens_with_another_size_or_with_priorities(size, first, prioritized):
    buffer, rows = replay(8), counting(np.ones(14))
    buffer.add(segment_of(rows, 0, 12))
    buffer = reopened(buffer, replay(size, config={"prioritized": prioritized}))
    assert sorted(windows(buffer)) == list(range(first, 11))
    buffer.add(segment_of(rows, 11, 14))
    assert sorted(windows(buffer)) == list(range(max(first, 14 - size), 13))


def test_missing_rows_and_misfitting_segments_are_refused():
    buffer, fresh = replay(8), replay(8)
    buffer.add(segment_of(counting(np.ones(4))))
    pieces = [make() for make in buffer.pieces().values()]
    buffer.add(segment_of(counting(np.ones(6)), 3))
    fresh.load_state_dict(buffer.state_dict())
    with pytest.raises(ValueError, match="hold 4 of its 6 rows"):
        fresh.load_pieces(pieces)
    with pytest.raises(ValueError, match="does not fit"):
        buffer.add(segment_of(Rows.zeros(2, 1, PICTURES)))


def test_recorded_transitions_are_joined_only_where_they_follow_each_other():
    spaces = Spaces(Box(0, 99, (1,)), Box(10, 20, (1,)))
    inputs, following = spaces.blank_inputs(5), spaces.blank_inputs(5)
    inputs.observation[:, 0], following.observation[:, 0] = [0, 1, 2, 7, 8], [1, 2, 3, 8, 9]
    ones, terminated = np.ones(5, np.float32), np.arange(5) == 3
    chunk = Chunk(inputs, np.full((5, 1), 17.5, np.float32), ones, ones, following, terminated, np.arange(5) == 0)
    buffer = replay(20, spaces=spaces, n_step=3, gamma=0.5)
    buffer.prefill(as_segment(chunk, spaces))
    assert not buffer.ready() and (buffer.sample().action == 0.5).all()
    assert windows(buffer) == {0: (1, 0.5, 1), 1: (1.5, 0.25, 3), 2: (1, 0.5, 3), 7: (1, 0, 8), 8: (1, 0.5, 9)}


def test_the_warm_up_counts_from_the_first_rows_and_not_from_an_empty_segment():
    buffer, rows = replay(100, warmup=6), counting(np.ones(9))
    buffer.add(segment_of(rows, 0, 1))
    buffer.begin_iteration(2000)
    buffer.add(segment_of(rows, 0, 5))
    assert not buffer.ready()
    buffer.add(segment_of(rows, 4, 9))
    assert buffer.ready()
