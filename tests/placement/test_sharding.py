"""Segments cross shared memory and are joined without loss; saved states are redistributed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollick import RollickWarning
from rollick.collect.collector import Collector
from rollick.data.segment import SegmentShape, join_segments
from rollick.envs.config import EnvConfig
from rollick.envs.make import make_env
from rollick.placement.ipc import sharding
from rollick.placement.ipc.flat_arrays import SharedArrays
from rollick.policies.simple import RandomPolicy
from rollick.runs import trees
from support.env_counting import GAMES, Answering, Counting
from support.run_envs import Saving, Walk
from support.run_plugins import Levers

SHAPES = {"own": SegmentShape(8, sequence_length=4)}
_ARRAYS = arrays.arrays(
    st.sampled_from(["u1", "?", "<f4", ">i8"]), arrays.array_shapes(min_dims=0, min_side=0, max_side=20)
)


@given(st.integers(1, 300), st.data())
def test_shards_are_as_even_as_they_can_be(count, data):
    counts = sharding.split_evenly(count, data.draw(st.integers(1, count)))
    assert sum(counts) == count and 1 <= min(counts) >= max(counts) - 1


@pytest.mark.learning
@pytest.mark.parametrize("has_memfd", [True, False])
@given(writes=st.lists(st.dictionaries(st.text(max_size=3), _ARRAYS, max_size=3), min_size=1, max_size=3))
def test_a_reader_sees_each_write_however_the_memory_grows(monkeypatch, has_memfd, writes):
    if not has_memfd:
        monkeypatch.delattr("os.memfd_create", raising=False)
    writer = SharedArrays.create()
    reader = SharedArrays(writer.descriptor)
    for named in writes:
        seen = reader.read(writer.write({"group": {name: array.T for name, array in named.items()}}))["group"]
        assert {name: (array.dtype, array.shape, array.tobytes()) for name, array in seen.items()} == {
            name: (array.dtype, array.T.shape, array.T.tobytes()) for name, array in named.items()
        }
    writer.close()


def joined(collectors):
    assert all(collector.fill(bool) for collector in collectors)
    rest = {"infos": [], "numbers": []}
    parts = [sharding.from_arrays(sharding.to_arrays(collector.view()), rest, SHAPES) for collector in collectors]
    collected = sharding.join(parts, [collector.env.count for collector in collectors])
    for collector in collectors:
        collector.move_on()
    return collected


@pytest.mark.parametrize("game", GAMES)
def test_each_column_of_a_joined_segment_is_its_own_workers(game):
    def collectors():
        for seeds in ([1, 2], [3]):
            env = Counting(len(seeds), game)
            collector = Collector(env, {"own": Answering(env.spaces)}, SHAPES)
            collector.reset(seeds)
            yield collector

    together, apart = list(collectors()), list(collectors())
    for _ in range(6):
        segments, finished = joined(together)
        whole, parts = segments["own"], [collector.collect() for collector in apart]
        for columns, part in zip(sharding.spans([2 * GAMES[game], GAMES[game]]), parts, strict=True):
            own = part.segments["own"]
            np.testing.assert_equal([array[:, columns] for array in whole.rows], list(own.rows))
            np.testing.assert_equal({name: array[:, columns] for name, array in whole.extras.items()}, own.extras)
            np.testing.assert_equal((whole.state[:, columns], whole.length[columns]), (own.state, own.length))
        expected = [
            (tick, first + env, length)
            for first, (_, own) in zip([0, 2], parts, strict=True)
            for tick, env, length in zip(own.tick, own.env_index, own.length, strict=True)
        ]
        assert list(zip(finished.tick, finished.env_index, finished.length, strict=True)) == sorted(expected)


def test_an_extra_that_one_worker_never_wrote_is_zero_in_its_columns():
    parts = [collector.collect().segments["own"] for collector in begun(None, [2, 1])]
    parts[1].extras["hint"] = np.ones((9, 1, 3), np.int8)
    extras = join_segments(parts).extras
    assert extras["hint"].dtype == np.int8 and extras["hint"][:, :, 0].tolist() == [[0, 0, 1]] * 9


def begun(factory, counts):
    collectors = []
    for span in sharding.spans(counts):
        env = make_env(EnvConfig(id="CartPole-v1", count=span.stop - span.start), factory, lambda *_: None)
        collectors.append(Collector(env, {"own": RandomPolicy(env.spaces)}, SHAPES))
        collectors[-1].reset(list(range(span.start, span.stop)))
    return collectors


def saved(collectors):
    return [trees.unpack(trees.pack(collector.state_dict())) for collector in collectors]


@pytest.mark.parametrize(("factory", "outcome"), [(None, "exact"), (Saving, "exact"), (Walk, "replayed")])
@pytest.mark.parametrize(("before", "after", "ticks"), [([3, 2], [2, 2, 1], 7), ([5], [3, 2], 8), ([1] * 5, [5], 0)])
def test_redistributed_states_continue_the_same_episodes(factory, outcome, before, after, ticks):
    first, second = begun(factory, before), begun(factory, after)
    for _ in range(2):
        joined(first)
    for collector in first * ticks:
        collector.tick()
    for collector, state in zip(second, sharding.reshard(saved(first), after), strict=True):
        assert collector.load_state_dict(state, range(collector.env.count)) == outcome
    for _ in range(3):
        expected, found = joined(first), joined(second)
        np.testing.assert_equal(list(found.finished), list(expected.finished))
        np.testing.assert_equal(list(found.segments["own"].rows)[:8], list(expected.segments["own"].rows)[:8])
        acted = expected.segments["own"].acted()
        np.testing.assert_equal(found.segments["own"].rows.action[acted], expected.segments["own"].rows.action[acted])


def test_the_state_of_a_custom_env_is_not_cut_up():
    with pytest.warns(RollickWarning, match="do not save a state for each copy"):
        assert sharding.reshard(saved(begun(Levers, [2, 2])), [4]) is None
