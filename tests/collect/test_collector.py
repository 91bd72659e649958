"""No row is lost, doubled or given to the wrong policy, however the agents take turns."""

import copy
import itertools

import numpy as np
import pytest

from rollick import InputError
from rollick.collect.collector import Collector
from rollick.collect.episodes import RecentEpisodes
from rollick.data.segment import SegmentShape
from rollick.extend import Decision
from support.env_counting import GAMES, Answering, Counting
from support.env_probes import Constant, Walk, assert_same_rows, build, first_choice, own_rows, record

games = pytest.mark.parametrize("game", GAMES)


def collector_for(game, shape, recurrent=False):
    env = Counting(2, game)
    collector = Collector(env, {"own": Answering(env.spaces, recurrent=recurrent)}, {"own": shape})
    collector.reset([1, 2])
    return collector


def gather(collector, count=25, name="own"):
    return [collector.collect().segments[name] for _ in range(count)]


def assert_complete(env, segments, slots, mark):
    """Each column holds exactly the rows that its slot showed, with the actions that the env received."""
    for column, slot in enumerate(slots):
        rows, shown, overlap = own_rows(segments, column), env.shown[slot], segments[0].shape.overlap
        assert len(rows.last) == len(shown) - overlap > 0
        assert (rows.observation[:, 0] == slot).all()
        found = np.column_stack(
            [rows.observation[:, 1], rows.reward, rows.duration, rows.first, rows.last, rows.terminal]
        )
        np.testing.assert_array_equal(found, np.array(shown[:-overlap], float))
        numbers = np.flatnonzero(~rows.last)
        assert rows.action[numbers].tolist() == env.received[slot][: len(numbers)] == [[mark, n] for n in numbers]
        assert (rows.log_prob[numbers] == -numbers).all()
        assert sum(segment.acted()[:, column].sum() for segment in segments) == len(numbers)


@games
@pytest.mark.parametrize(("rollout", "overlap"), [(1, 1), (7, 1), (7, 3), (2, 5)])
def test_every_row_is_learned_from_exactly_once(game, rollout, overlap):
    collector = collector_for(game, SegmentShape(rollout, overlap))
    segments = gather(collector, 40)
    assert all(segment.length.max() == rollout + overlap for segment in segments)
    assert_complete(collector.env, segments, range(collector.env.slots), 100)


@games
@pytest.mark.parametrize("overlap", [1, 3])
def test_each_segment_stands_alone_with_its_overlap_and_extras(game, overlap):
    collector = collector_for(game, SegmentShape(5, overlap))
    for segment, slot in itertools.product(gather(collector), range(collector.env.slots)):
        length, rows = segment.length[slot], segment.rows
        seen = rows.observation[:length, slot]
        assert (np.diff(seen[:, 1]) == 1).all()
        np.testing.assert_array_equal(segment.extras["ticket"][:length, slot], seen)
        answered = np.flatnonzero(~rows.last[: max(length - 1, 0), slot])
        np.testing.assert_array_equal(segment.extras["seen"][answered, slot], seen[answered])
        np.testing.assert_array_equal(rows.action[answered, slot, 1], seen[answered, 1])


@pytest.mark.parametrize("game", ["simultaneous", "turns", "dying", "uneven"])
def test_two_recorded_policies_and_a_frozen_one_keep_to_their_seats(game):
    env = Counting(2, game)
    policies = {name: Answering(env.spaces, mark, name == "red") for mark, name in enumerate(["red", "blue", "frozen"])}
    shapes = {"red": SegmentShape(6), "blue": SegmentShape(4, overlap=2)}
    collector = Collector(env, policies, shapes, policy_names=["red", "blue", "frozen", "blue", "red", "blue"])
    collector.reset([1, 2])
    results = [collector.collect().segments for _ in range(30)]
    assert results[0].keys() == {"red", "blue"}
    assert_complete(env, [result["red"] for result in results], [0, 4], 0)
    assert_complete(env, [result["blue"] for result in results], [1, 3, 5], 1)
    assert {mark for mark, _ in env.received[2]} == {2}


@games
@pytest.mark.parametrize("sequence_length", [1, 3, 4])
def test_the_stored_state_is_the_one_that_the_policy_had_before_that_row(game, sequence_length):
    collector = collector_for(game, SegmentShape(8, sequence_length=sequence_length), recurrent=True)
    compared = 0
    for segment, slot in itertools.product(gather(collector), range(collector.env.slots)):
        for sequence, row in enumerate(range(0, segment.length[slot], sequence_length)):
            number, shown = int(segment.rows.observation[row, slot, 1]), collector.env.shown[slot]
            if not shown[number].first:
                began = max(each.number for each in shown[:number] if each.first)
                assert segment.state[sequence, slot, 0] == number - began
                compared += 1
    assert compared > 50


@games
def test_episodes_are_scored_by_agent_across_segments(game):
    collector = collector_for(game, SegmentShape(4))
    finished = [collector.collect().finished for _ in range(25)]
    found = [(env, length, list(scores)) for each in finished for env, length, scores in zip(*each[:3], strict=True)]
    assert found == collector.env.episodes and len(found) > 10


def test_more_episodes_than_the_scorekeeper_has_room_for_are_all_kept():
    env = build("Pendulum-v1", 300, max_episode_steps=1)
    collector = Collector(env, {"own": first_choice(env.spaces)}, {"own": SegmentShape(80)}, keep_infos=True)
    collector.reset(range(300))
    segments, finished = collector.collect()
    assert finished.env_index.tolist() == list(range(300)) * 40 and len(finished.infos) == 12_000
    np.testing.assert_allclose(finished.returns[:, 0], segments["own"].rows.reward[1::2].ravel(), rtol=1e-6)


def test_the_newest_rows_action_is_drawn_with_the_next_weights():
    env = Counting(2)
    policy = Answering(env.spaces)
    collector = Collector(env, {"own": policy}, {"own": SegmentShape(5)})
    collector.reset([1, 2])
    for version in range(4):
        policy.version = policy.mark = version
        segment = collector.collect().segments["own"]
        acted = segment.acted()
        assert set(segment.rows.version[acted]) == set(segment.rows.action[acted, 0]) == {version}


@games
def test_an_interrupted_collection_keeps_its_rows(game):
    collector, calls = collector_for(game, SegmentShape(7)), itertools.count()
    results = [collector.collect(lambda: next(calls) % 5 == 4) for _ in range(80)]
    segments = [result.segments["own"] for result in results if result] + gather(collector, 1)
    assert None in results
    assert_complete(collector.env, segments, range(collector.env.slots), 100)


@games
def test_saved_state_continues_in_the_middle_of_a_segment(game):
    shape = SegmentShape(6, sequence_length=2)
    first, second = (collector_for(game, shape, recurrent=True) for _ in range(2))
    gather(first, 3)
    for _ in range(3):
        first.tick()
    saved = copy.deepcopy(first.state_dict())

    def catch_up(_state):
        while second.env.shown != first.env.shown:
            second.env.step(np.zeros_like(second.action))
        return "exact"

    second.env.load_state_dict = catch_up
    assert second.load_state_dict(saved, [8, 9]) == "exact"
    for _ in range(4):
        ours, theirs = (
            (
                [own_rows([segments["own"]], column) for column in range(first.env.slots)],
                [array[segments["own"].acted()] for _, array in sorted(segments["own"].extras.items())],
                segments["own"].state[0],
                finished,
            )
            for segments, finished in (first.collect(), second.collect())
        )
        np.testing.assert_equal(ours, theirs)


def test_the_rollout_does_not_change_what_is_played():
    assert_same_rows(record(Walk, rollout=3, segments=20)[0], record(Walk, rollout=60, segments=1)[0])


def test_statistics_cover_the_latest_hundred_episodes():
    recent = RecentEpisodes()
    assert recent.metrics()["reward_mean"] is None
    for numbers in np.split(np.arange(250), [30, 200]):
        recent.add(2.0 * numbers, numbers)
    expected = {"episodes": 250, "reward_mean": 399, "reward_max": 498, "reward_min": 300, "length_mean": 199.5}
    assert recent.metrics() == expected


@pytest.mark.parametrize("method", ["reset", "step"])
def test_an_env_that_replaces_its_timestep_is_refused(method):
    def replace(self, argument):
        getattr(Counting, method)(self, argument)
        self.timestep = copy.deepcopy(self.timestep)

    with pytest.raises(InputError, match=r"Replacing replaced self\.timestep"):
        record(type("Replacing", (Counting,), {method: replace}), policy=Answering)


@pytest.mark.parametrize(
    ("seats", "shape", "message"),
    [
        (None, SegmentShape(4), "needs the name of its policy"),
        (["other", "other"], SegmentShape(4), "own is to be recorded, but it has no slot"),
        (["own", "other"], SegmentShape(4, overlap=2), "overlap by one row"),
    ],
)
def test_an_assignment_that_cannot_work_is_refused(seats, shape, message):
    env = Counting(2)
    with pytest.raises(ValueError, match=message):
        Collector(env, dict.fromkeys(["own", "other"], Answering(env.spaces)), {"own": shape}, policy_names=seats)


def test_an_extra_that_env_and_policy_both_name_is_refused():
    collector = collector_for("single", SegmentShape(4))
    collector.env.extras["seen"] = np.zeros((2, 2))
    with pytest.raises(ValueError, match="both have an extra called seen"):
        collector.tick()


def test_a_decision_of_the_wrong_shape_never_reaches_the_kernel():
    def careless(spaces):
        policy = first_choice(spaces)
        policy.act = lambda *_: Decision(np.zeros((3, 1), np.float32), np.zeros((1, 1)), np.zeros(3))
        return policy

    with pytest.raises(ValueError, match=r"shapes \[\(3, 1\), \(1, 1\)"):
        record(Constant, policy=careless)
