"""A stored run may name a CSV file whose encoding an earlier release guessed."""

from pathlib import Path

import pytest

import rollick
from rollick import InputError

TABLE = "observation_0,observation_1,observation_2,observation_3,action,reward,terminated,truncated\n" + "".join(
    f"{row / 50},0.1,0,{-row / 50},{row % 2},1,{int(row % 5 == 4)},0\n" for row in range(20)
)


@pytest.mark.learning
@pytest.mark.parametrize(
    "algo",
    [{"name": "bc", "steps_per_iteration": 4}, {"name": "dqn", "warmup": 8, "minibatch": 8, "replay": {"size": 999}}],
    ids=["bc", "dqn"],
)
def test_a_run_goes_on_as_it_would_have_once_the_encoding_is_set(algo):
    Path("log.csv").write_text(TABLE, "utf-8")
    settings = {"env": "CartPole-v1", "algo": algo, "data": "log.csv", "net.hidden": [8], "stop.iterations": 1}
    for name in ("plain", "wide"):
        rollick.train(settings | {"seed": 0}, out=name, quiet=True)
    rollick.resume("plain", {"stop.iterations": 2}, quiet=True)

    Path("log.csv").write_text(TABLE, "utf-16")
    if algo["name"] == "bc":  # DQN has the rows in its replay buffer, and does not read the file again
        with pytest.raises(InputError, match=r"log\.csv is not UTF-8 text: .* Set data\.encoding"):
            rollick.resume("wide", {"stop.iterations": 2}, quiet=True)
    rollick.resume("wide", {"stop.iterations": 2, "data.encoding": "utf-16"}, quiet=True)
    plain, wide = (rollick.load(name).weights() for name in ("plain", "wide"))
    assert {name: array.tolist() for name, array in wide.items()} == {name: plain[name].tolist() for name in plain}


@pytest.mark.process
@pytest.mark.slow
def test_a_sweep_goes_on_once_the_encoding_is_set():
    Path("log.csv").write_text(TABLE, "utf-8")
    algo = {"name": "bc", "steps_per_iteration": 4, "lr": {"uniform": [0.001, 0.01]}}
    tune = {"trials": 1, "parallel": 1, "fresh_seeds": 0, "metric": "iteration"}
    settings = {"algo": algo, "data": {"path": "log.csv", "actions": 2}, "stop.iterations": 1, "tune": tune}
    rollick.tune(settings | {"net.hidden": [8], "seed": 0}, out="sweep", quiet=True)
    Path("log.csv").write_text(TABLE, "utf-16")
    sweep = rollick.resume("sweep", {"tune.trials": 2, "data.encoding": "utf-16"}, quiet=True)
    assert [trial.status for trial in sweep.trials] == ["finished"] * 2
