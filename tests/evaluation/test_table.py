"""`--table`, over checkpoints and conditions."""

import csv
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import rollick
from rollick import InputError
from support.command import call_json

CORRIDOR = "support.showing_envs:Corridor"


def rows_in(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.learning
def test_each_checkpoint_plays_each_condition_on_the_same_episodes(run):
    grids = ["env.kwargs.extra={grid: [0, 10]}", "env.max_episode_steps={grid: [3, 50]}", "env.kwargs.pay=2"]
    results = call_json("eval", "run@all", *grids, "--episodes", 3, "--seed", 4, "--table", "all.csv")
    rows, steps = rows_in("all.csv"), [path.name for path in run.checkpoints]
    keys = ["run", "checkpoint", "seed", "env.kwargs.extra", "env.kwargs.pay", "env.max_episode_steps", "episode"]
    assert list(rows[0])[:9] == [*keys, "reward", "length"] and len(steps) == 2
    assert [[row[key] for key in keys] for row in rows] == [
        ["run", step, "4", extra, "2", limit, episode]
        for step in steps
        for extra in ("0", "10")
        for limit in ("3", "50")
        for episode in "012"
    ]
    assert [float(row["reward"]) for row in rows] == [value for result in results for value in result["returns"]]
    assert results[3]["lengths"] == [length + 10 for length in results[1]["lengths"]] == results[7]["lengths"]
    assert all(row["info/where.x/last"] == f"{row['length']}.0" for row in rows)


@pytest.mark.learning
def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers():
    labels = ["=1+1", "+x", "-x", "@x", " =x", "\t=x", 'a,"b"\nc', "é", -3]
    for name in ("a.csv", "a.parquet"):
        settings = {"env.kwargs": {"pay": -1, "label": {"grid": labels}}}
        rollick.evaluate(CORRIDOR, settings, policy=lambda _: 1, episodes=1, table=name)
    rows, table = rows_in("a.csv"), pq.read_table("a.parquet").to_pydict()
    assert [row["env.kwargs.label"] for row in rows] == [*(f"'{text}" for text in labels[:6]), *map(str, labels[6:])]
    assert table["env.kwargs.label"] == list(map(str, labels))
    assert [float(row["reward"]) for row in rows] == table["reward"] == [-length for length in table["length"]]


def test_a_grid_of_envs_and_a_games_outcomes():
    games = [f"pettingzoo.classic.{name}_v3:env" for name in ("tictactoe", "connect_four")]
    results = rollick.evaluate(games[0], {"env": {"grid": games}}, opponent="random", table="games.csv")
    rows = rows_in("games.csv")
    assert [row["env.id"] for row in rows] == [games[0]] * 20 + [games[1]] * 20
    assert sum(row["outcome"] == "win" for row in rows) == sum(result.wins for result in results)
    assert results[1].length_mean > 10 > results[0].length_mean


def test_a_failure_keeps_the_evaluations_that_were_whole():
    with pytest.raises(RuntimeError, match="gearbox"):
        rollick.evaluate(CORRIDOR, {"env.kwargs.fails_in": {"grid": [9, 1]}}, episodes=2, table="a.csv")
    assert [row["env.kwargs.fails_in"] for row in rows_in("a.csv")] == ["9", "9"]


@pytest.mark.parametrize(
    ("name", "words"), [("a.xlsx", "in .csv or .parquet"), ("old.csv", "exists already"), ("old.csv/a.csv", "Cannot")]
)
def test_a_name_that_will_not_do_is_refused_before_anything_is_played(name, words):
    Path("old.csv").write_text("kept")
    with pytest.raises(InputError, match=words):
        rollick.evaluate(CORRIDOR, {"env.kwargs.fails_in": 1}, table=name)
    assert Path("old.csv").read_text() == "kept"
