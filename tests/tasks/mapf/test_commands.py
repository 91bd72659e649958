"""rollick mapf"""

import itertools
import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rollick.tasks.mapf import files
from rollick.tasks.mapf.generate import generate
from support.command import COMMAND, call_command, call_json, environment
from support.foreign_files import real_files
from support.mapf_tools import around, cells_of, colliding_among
from support.run_tools import snapshot, train


@pytest.fixture
def pair():
    [scenario] = generate(Path("one"), 10, 0.2, 1, 0)
    return scenario.with_suffix(".map"), scenario


@pytest.mark.learning
@pytest.mark.slow
def test_solve_finds_legal_paths_for_200_agents_on_a_real_map():
    folder = real_files() / "movingai"
    pair = folder / "maps/random-32-32-20.map", folder / "scens/random-32-32-20-random-1.scen"
    result = call_json("mapf", "solve", *pair, "--agents", 200, "--order", "random", "--seconds", 300)
    instance, paths = files.read_instance(*pair, 200), [list(map(tuple, path)) for path in result["paths"]]
    assert result["solved"] and result["repairs"] > 0 and not any(colliding_among(paths))
    ends = np.array([(path[0], path[-1]) for path in paths])
    assert (ends[:, 0] == instance.starts).all() and (ends[:, 1] == instance.goals).all()
    cells = cells_of(instance.free)
    assert all(to in (cell, *around(cell, cells)) for path in paths for cell, to in itertools.pairwise(path))
    assert result["sum_of_costs"] == sum(map(len, paths)) - 200 > result["lower_bound"]


@pytest.mark.learning
def test_solve_says_how_it_went_and_draws_every_move(pair):
    done = call_command("mapf", "solve", *pair, "--agents", 10, "--video", "moves.gif")
    makespan = int(done.stdout.split("makespan ")[1].split(",")[0])
    assert done.stdout.startswith("Solved for 10 agents") and Image.open("moves.gif").n_frames > makespan > 5


@pytest.mark.process
@pytest.mark.slow
def test_ctrl_c_ends_the_improvement_with_its_best_solution(pair):
    words = [*COMMAND, "mapf", "solve", *pair, "--agents", "30", "--improve", "3600", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, text=True, env=environment(), **pipes) as process:
        assert any("sum of delays" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        result = json.load(process.stdout)
    assert process.returncode == 0 and result["solved"] and not any(colliding_among(result["paths"]))
    assert result["lower_bound"] < result["sum_of_costs"] <= result["first_sum_of_costs"]


@pytest.mark.learning
def test_bench_improves_each_solution(pair):
    [row] = call_json("mapf", "bench", "one", "--agents", 30, "--improve", 0.2, "--workers", 0)["results"]
    assert row["sum_of_costs"] - row["lower_bound"] == row["sum_of_delays"] and row["improvement_rounds"] > 0
    assert row["sum_of_costs"] < row["first_sum_of_costs"]


@pytest.mark.process
@pytest.mark.slow
def test_bench_gives_the_same_table_on_workers_and_generate_replaces_nothing():
    call_command("mapf", "generate", "maps", "--size", 10, "--count", 6)
    before = snapshot("maps")
    assert "is not replaced" in call_command("mapf", "generate", "maps", "--size", 10, status=2).stderr
    assert snapshot("maps") == before and len(before) == 12
    words = ["mapf", "bench", "maps", "--agents", 5, 30, "--order", "learned", "random", "--one-pass", "--workers"]
    result, lines = call_json(*words, 0), call_command(*words, 2).stdout.splitlines()
    assert len(result["results"]) == 24 and len({row["success_rate"] for row in result["table"]}) > 1
    for row, line in zip(result["table"], lines[2:], strict=True):
        own = [each for each in result["results"] if (each["agents"], each["order"]) == (row["agents"], row["order"])]
        solved, colliding = (np.mean([each[key] for each in own]) for key in ("solved", "colliding_agents"))
        assert (row["success_rate"], row["colliding_agents"]) == pytest.approx((solved, colliding))
        agents, order, shown_solved, _, shown_colliding = line.split()[:5]
        assert (int(agents), order) == (row["agents"], row["order"])
        assert (shown_solved, shown_colliding) == (f"{solved:.0%}", f"{colliding:.1f}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--order", "longest"], "Did you mean longest-first?"),
        (["--one-pass", "--seconds", 3], "Give one of them"),
        (["--one-pass", "--improve", 3], "takes no --improve"),
        (["--improve", "inf"], "--improve takes a number of seconds"),
        (["--policy", "run"], "run is no actor-critic with net.module=mapf-order"),
    ],
    ids=str,
)
def test_bad_flags_are_refused(pair, words, message):
    if "--policy" in words:
        train(0, out="run")
    assert message in call_command("mapf", "solve", *pair, "--agents", 5, *words, status=2).stderr
