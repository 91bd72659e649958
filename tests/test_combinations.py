"""Random spaces, with every algorithm, backend and placement, work or are refused as docs/reference/support.md says.

ROLLICK_TEST_CASES=500 runs the cases numbered from 0 to 499 in place of the usual few, and 500:600 those from 500.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces as gym

import rollick
from rollick.algos.registry import ALGORITHMS as REGISTERED
from rollick.cluster.session import connect
from rollick.data import nesting
from support.combinations import (
    ALGORITHMS,
    ARRAYS,
    BACKENDS,
    OFFLINE,
    PLACEMENTS,
    ROWS,
    SUPPORTED,
    covering_cases,
    draw_case,
)
from support.exported import Player
from support.random_spaces import Drawn
from support.remote_runs import learned
from support.remote_servers import TOKEN, server_thread
from support.run_tools import logged, manifest

USUAL, WANTED = covering_cases(), os.environ.get("ROLLICK_TEST_CASES")
CASES = [draw_case(number) for number in range(*map(int, WANTED.split(":")))] if WANTED else USUAL


def marks_of(case):
    if case.placement == "ray":
        return [pytest.mark.service, pytest.mark.xdist_group("ray")]
    return [pytest.mark.process if case.has_workers else pytest.mark.learning]


def each(cases):
    return pytest.mark.parametrize("case", [pytest.param(case, marks=marks_of(case), id=str(case)) for case in cases])


@pytest.fixture(scope="module")
def server():
    with server_thread() as running:
        yield running


@pytest.fixture(scope="module")
def ray():
    with connect("local", 120):
        yield


@pytest.fixture
def settings(case, request, monkeypatch):
    monkeypatch.setenv("ROLLICK_LEARNER_TOKEN", TOKEN)
    if case.placement == "ray":
        request.getfixturevalue("ray")
    placed = {"learner.url": request.getfixturevalue("server").url} if case.placement == "remote" else {}
    saving = {"every_iterations": 2, "every_seconds": None, "keep": "all"}
    return case.settings() | placed | {"stop.iterations": 4, "checkpoint": saving}


def record_episodes(case):
    rollick.evaluate(case.env()["id"], {"env": case.env()}, episodes=6, save="episodes.parquet", quiet=True)


def course(run):
    lines = [{name: value for name, value in line.items() if not name.startswith("remote/")} for line in logged(run)]
    return lines, learned(run)


def assert_resumes(case, run):
    middle = next(path for path in (run.path / "checkpoints").iterdir() if manifest(path)["iteration"] == 2)
    shutil.copytree(run.path, "again")
    shutil.rmtree(Path("again/checkpoints", run.checkpoint.name))
    resumed = rollick.resume(f"again@{middle.name}", quiet=True)
    assert resumed.metrics["iteration"] == 4
    if case.resumes_exactly():
        assert resumed.resume != "fresh" and course(resumed) == course(run)


def assert_plays(case, act):
    """The env checks each action."""
    env, state = Drawn(**case.env()["kwargs"]), None
    for seed in range(3):
        (observation, _), is_first, is_over = env.reset(seed=seed), True, False
        while not is_over:
            action, state = act(env, observation, state, is_first)
            observation, _, terminated, truncated, _ = env.step(action)
            is_first, is_over = False, terminated or truncated


def by_policy(policy, deterministic):
    return lambda env, observation, state, is_first: policy.predict(
        observation, state, is_first, deterministic, env.mask
    )


def by_file(player):
    def act(env, observation, state, is_first):
        state = np.zeros(player.inputs.get("state", (0, 0))[1]) if state is None else state
        given, feed = {"action_mask": env.mask, "state": state, "episode_start": is_first}, {}
        for port in player.metadata["inputs"]:
            value = given[port["name"]] if port["name"] in given else nesting.part_at(observation, port["keys"])
            feed[port["name"]] = np.asarray(value).astype(port["dtype"])[None]
        found = dict(zip(player.outputs, player.session.run(None, feed), strict=True))
        arrays = {tuple(port["keys"]): found[port["name"]] for port in player.metadata["outputs"] if "keys" in port}
        spaces = dict(nesting.leaves(env.action_space, "action"))

        def array_at(path):
            if not np.prod(spaces[path].shape) and path not in arrays:
                return spaces[path].sample()
            return arrays[path][0] if isinstance(spaces[path], gym.Discrete) else arrays[path][0, ...]

        return nesting.assemble(env.action_space, array_at), found.get("next_state", [None])[0]

    return act


def test_the_usual_cases_cover_the_table_and_every_axis():
    assert list(SUPPORTED) == list(ROWS) and set(ALGORITHMS) <= set(REGISTERED.names())
    assert all(list(cells) == [*ALGORITHMS, *BACKENDS] for cells in SUPPORTED.values())
    assert {cell for cells in SUPPORTED.values() for cell in cells.values()} == {"yes", "no"}
    assert {row for case in USUAL for row in case.obstacles()} == {row for row in ROWS if ROWS[row][1]}
    wanted = {*PLACEMENTS, ("sees", "image"), *((side, kind) for side in ("sees", "does") for kind in ARRAYS)}
    wanted |= {(algorithm, backend) for algorithm in ALGORITHMS for backend in BACKENDS}
    wanted |= {("memory", "lstm"), ("memory", "gru"), ("mask", "observation"), ("mask", "info"), ("mask", "method")}
    assert wanted <= {trait for case in USUAL for trait in case.traits()}


@each(case for case in CASES if case.obstacles())
def test_it_is_refused_for_a_reason_in_the_table(case, settings):
    if case.algorithm in OFFLINE:
        try:
            record_episodes(case)
        except rollick.InputError:  # these spaces have no data, and must be refused before any is read
            record_episodes(case._replace(observations=["box"], actions=["box"], mask=None))
    with pytest.raises(rollick.InputError, match="|".join(filter(None, (ROWS[row][1] for row in case.obstacles())))):
        rollick.train(settings, out="run", quiet=True)
    assert not Path("run").exists()


@each(case for case in CASES if not case.obstacles())
@pytest.mark.slow
def test_it_trains_resumes_evaluates_and_exports(case, settings):
    if case.algorithm in OFFLINE:
        record_episodes(case)
    run = rollick.train(settings, out="run", quiet=True)
    policy = rollick.load(run)
    assert run.backend == case.backend and run.metrics["updates"] > 0
    assert all(np.isfinite(array).all() for array in policy.weights().values())
    assert_resumes(case, run)
    assert np.isfinite(rollick.evaluate(run, episodes=3, stochastic=bool(case.number % 2), quiet=True).reward_mean)
    for deterministic in (True, False):
        assert_plays(case, by_policy(policy, deterministic))
    rollick.export(run, "policy.onnx")
    assert_plays(case, by_file(Player("policy.onnx")))
