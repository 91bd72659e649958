"""The ring and the merge on the real SUMO: what is reported is what the cars did."""

import csv
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rollick
from rollick import InputError
from rollick.tasks.traffic.baselines import follower_stopper, full_speed, hold_back
from support.cluster import Network, Process
from support.command import COMMAND
from support.run_tools import assert_same_results, resume, train

pytestmark = pytest.mark.service
RING, MERGE = "rollick/TrafficRing-v0", "rollick/TrafficMerge-v0"
CRUISE = "rollick/TrafficMerge-v1"
SHORT = {"warmup": 20, "horizon": 15}


def holding(acceleration):
    return lambda observation: [acceleration]


def play(env, policy, episodes=1, count=1, seed=0, **kwargs):
    settings = {"env.kwargs": kwargs, "env.count": count}
    return rollick.evaluate(env, settings, policy=policy, episodes=episodes, seed=seed, quiet=True)


def last(result):
    return {key.removesuffix("/last"): value for key, value in result.info.items() if key.endswith("/last")}


def recorded(folder):
    """{time: {vehicle: its row}}"""
    [file], ticks = Path(folder).glob("*.csv"), defaultdict(dict)
    for row in csv.DictReader(file.read_text().splitlines()):
        numbers = {key: float(text) for key, text in row.items() if key not in ("vehicle", "road")}
        ticks[numbers["time"]][row["vehicle"]] = numbers | {"on_ramp": row["road"] == "ramp"}
    return ticks


def test_humans_make_waves_on_the_ring_and_one_calm_car_damps_them():
    human, calm = (last(play(RING, follower_stopper, 2, 2, all_human=flag)) for flag in (True, False))
    assert human["speed_std"] > 2.5 and calm["speed_std"] < human["speed_std"] / 1.5
    assert calm["speed"] > 1.1 * human["speed"] and not calm["collisions"] and not human["collisions"]


@pytest.mark.parametrize("env", [RING, MERGE])
def test_the_seed_decides_an_episode_and_all_human_ignores_the_policy(env):
    alone, together = (play(env, holding(0.3), 3, count, **SHORT) for count in (1, 3))
    assert alone.returns == together.returns and len(set(alone.returns)) == 3
    braking, rushing = (last(play(env, holding(value), all_human=True, **SHORT)) for value in (-1, 1))
    assert braking == rushing and last(play(env, holding(-1), **SHORT))["speed"] < braking["speed"]


def test_the_ring_shows_and_pays_what_its_record_holds():
    result = rollick.evaluate(
        RING, {"env.kwargs": SHORT | {"record": "out"}}, policy=holding(0.1), episodes=1, trajectories=True, quiet=True
    )
    ticks = recorded("out")
    assert (min(ticks), max(ticks)) == (-20, 15) and {len(cars) for cars in ticks.values()} == {22}
    for time, step in zip(np.arange(0.5, 15.5, 0.5), result.trajectories[0], strict=True):
        own, ahead = ticks[time]["controlled.0"], ticks[time]["human.1"]
        gap = (ahead["position"] - own["position"]) % 260 - 5
        np.testing.assert_allclose(step.next_observation, [own["speed"], ahead["speed"] - own["speed"], gap], atol=2e-3)
        change = (own["speed"] - ticks[time - 0.5]["controlled.0"]["speed"]) / 0.5
        mean = np.mean([car["speed"] for car in ticks[time].values()])
        assert change < 0.1001 and step.reward == pytest.approx(mean - 4 * max(0.1, abs(change)), abs=1e-3)
    driven = {(time, name) for time, cars in ticks.items() for name, car in cars.items() if car["controlled"]}
    assert driven == {(time, "controlled.0") for time in ticks if time > 0}
    assert sum(car["co2"] for car in ticks[5].values()) > 0
    assert np.asarray(Image.open(next(Path("out").glob("*.png")))).std() > 10


def test_the_merge_reports_the_flows_that_its_record_holds():
    actual = last(play(MERGE, holding(0.5), record="out", highway=1200, horizon=100, exits=10))
    ticks, times = recorded("out"), np.arange(0.5, 100.5, 0.5)
    entered = sum(len(ticks[time].keys() - ticks[time - 0.5].keys()) for time in times)
    left = np.cumsum([len(ticks[time - 0.5].keys() - ticks[time].keys()) for time in times])
    speeds = [car["speed"] for time in times for car in ticks[time].values()]
    expected = {"inflow": 36 * entered, "outflow": 36 * left[-1], "outflow_ratio": left[-1] / entered}
    expected |= {"speed": np.mean(speeds), "speed_std": np.std(speeds), "exits_seconds": times[left >= 10][0]}
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=1e-4) and actual["exits_reached"]
    assert max(sum(car["controlled"] for car in cars.values()) for cars in ticks.values()) > 1


@pytest.mark.parametrize("share", [0.02, 0.2, 1])
def test_the_merge_pays_all_the_lost_time_however_many_cars_are_driven(share):
    """With few, the road is at times without any. With many, there are more than agents."""
    episodes = []

    class Keep(rollick.Callback):
        def on_episode_end(self, episode):
            episodes.append(episode)

    settings = {"env.kwargs": {"share": share, "horizon": 80}}
    rollick.evaluate(MERGE, settings, policy=holding(-0.1), episodes=2, callbacks=[Keep()], quiet=True)
    paid = [sum(episode.returns.values()) for episode in episodes]
    assert paid == pytest.approx([-episode.info["time_lost"] for episode in episodes], rel=1e-4) and len(paid) == 2


@pytest.mark.parametrize("env", [RING, MERGE])
def test_without_safety_full_throttle_ends_in_a_collision_which_flatters_no_figure(env):
    results = [play(env, holding(1), warmup=40, horizon=120, safety=flag) for flag in (True, False)]
    safe, unsafe = map(last, results)
    assert (safe["collisions"], safe["seconds"]) == (0, 120) and unsafe["collisions"] == 1 and unsafe["seconds"] < 60
    assert results[1].returns[0] < results[0].returns[0] and not {"speed", "outflow_ratio"} & unsafe.keys()
    if env == MERGE:
        assert unsafe["time_lost"] > safe["time_lost"] and unsafe["outflow"] < safe["outflow"] / 2
        assert not unsafe["exits_reached"] and unsafe["exits_seconds"] == 120


def test_cruise_control_shows_obeys_and_pays_what_its_record_holds():
    limits, settings = [30, 6, 30, 12, 30, 30], {"env.kwargs": {"horizon": 62, "share": 0.3, "record": "out"}}
    result = rollick.evaluate(CRUISE, settings, policy=lambda _: limits, episodes=1, trajectories=True, quiet=True)
    ticks, times, reached = recorded("out"), [*range(0, 62, 5), 62], set()
    for (before, time), step in zip(itertools.pairwise(times), result.trajectories[0], strict=True):
        lane = {name: car for name, car in ticks[time].items() if not car["on_ramp"]}
        stretches = [[name for name, car in lane.items() if car["position"] // 100 == index] for index in range(7)]
        speeds = [np.mean([lane[name]["speed"] for name in names]) if names else 30 for names in stretches]
        controlled = [sum(name.startswith("controlled") for name in names) for names in stretches]
        np.testing.assert_allclose(step.next_observation[:21], [*speeds, *map(len, stretches), *controlled], atol=1e-3)
        left = len(ticks[before].keys() - ticks[time].keys())
        assert step.reward == pytest.approx(left - (time - before) * 2100 / 3600, abs=1e-4)
        for name in ticks[before].keys() & ticks[time].keys():
            first, speed = ticks[before][name], ticks[time][name]["speed"]
            if name.startswith("controlled"):
                limit, change = [*limits, 30][int(first["position"] // 100)], 1.5 * (time - before)
                assert speed <= min(max(limit, first["speed"] - change), first["speed"] + change) + 1e-3
                reached.add(round(speed, 3))
    assert 6 in reached


def test_humans_jam_the_merge_unless_cars_hold_back():
    human, slow = (last(play(CRUISE, policy, horizon=60, all_human=True)) for policy in (full_speed, lambda _: [0] * 6))
    assert human == slow
    human, held = (last(play(CRUISE, hold_back, 2, 2, all_human=flag)) for flag in (True, False))
    assert human["outflow"] < 1700 and held["time_lost"] < 0.85 * human["time_lost"] and not held["collisions"]


def test_a_collision_under_cruise_control_costs_the_rest_of_the_demand():
    result = play(CRUISE, full_speed, safety=False)
    assert last(result)["collisions"] and result.returns[0] == pytest.approx((last(result)["outflow"] - 2100) / 4.8)
    assert last(result)["time_lost"] > 2100 / 3600 * (750 - last(result)["seconds"]) ** 2 / 2


@pytest.mark.parametrize("env", [RING, MERGE, CRUISE])
def test_a_run_resumes_exactly_in_the_middle_of_an_episode(env):
    settings = {"env.kwargs": SHORT, "env.count": 2}
    resumed = resume(train(2, settings, env), 4)
    assert resumed.resume == "exact"
    assert_same_results(resumed, train(4, settings, env))


def test_a_video_needs_no_display_and_sumo_contacts_no_address():
    words = ["eval", MERGE, "env.kwargs.horizon=5", "--policy", "random", "--episodes", "1", "--video", "merge.gif"]
    with Network() as network, Process(*COMMAND, *words, network=network) as process:
        process.finish()
        assert not network.outside_addresses() and not network.foreign_ports()
    assert Image.open("merge.gif").n_frames >= 10


def test_a_window_without_a_display_is_refused(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(InputError, match="display"):
        rollick.evaluate(RING, policy="random", render=True, quiet=True)


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        *((RING, {"length": value}) for value in (100, "long", True, float("nan"))),
        *((RING, {key: value}) for key, value in [("warmup", -1), ("horizon", 0), ("all_human", 1), ("record", 3)]),
        *((MERGE, {key: value}) for key, value in [("share", 0), ("exits", 1.5), ("highway", 1e6), ("ramp", None)]),
        (RING, {"render_mode": "ansi"}),
    ],
    ids=str,
)
def test_bad_kwargs_are_refused_by_name(env, kwargs):
    with pytest.raises(InputError, match=f"env.kwargs.{next(iter(kwargs))}"):
        play(env, "random", **kwargs)
