"""ASHA and population-based training."""

import json
import math
import shutil

import pytest

import rollick
from support.run_tools import assert_same_results, bits, logged, record
from support.sweep_tools import RATES, outcomes, search, tune


@pytest.mark.parametrize(("mode", "winner"), [("max", 26), ("min", 0)])
def test_asha_spends_little_on_bad_points_and_takes_the_best_to_the_end(mode, winner):
    order, calls = [(7 * place + 3) % 27 for place in range(27)], []

    def quality(config):
        calls.append((config["q"], config["stop"]["steps"]))
        return config["q"]

    sweep = search(quality, {"q": {"grid": order}, "stop.steps": 90, "tune": {"scheduler": "asha", "mode": mode}})
    reached = {steps: {q for q, own in calls if own == steps} for steps in (10, 30, 90)}
    assert len(calls) == len(set(calls)) == sum(map(len, reached.values()))
    best = sorted(range(27), reverse=mode == "max")
    assert len(reached[10]) == 27 and set(best[:9]) <= reached[30] and set(best[:3]) <= reached[90]
    assert len(reached[30]) <= 13 and len(reached[90]) <= 6 and sweep.best.values == {"q": winner}
    assert {trial.values["q"] for trial in sweep.trials if trial.status == "stopped"} == reached[10] - reached[90]


def test_a_high_score_at_an_early_rung_does_not_win():
    def fades(config):
        return config["q"] - config["stop"]["steps"]

    sweep = search(fades, {"q": {"grid": [1, 2]}, "stop.steps": 90, "tune.scheduler": "asha"})
    assert [(row["q"], row["status"], row["score"]) for row in sweep.table()] == [
        (2, "finished", -88),
        (1, "stopped", -9),
    ]


def test_a_rung_that_comes_before_there_is_a_score_stops_no_point():
    def late(config):
        return math.nan if config["stop"]["steps"] < 30 else config["q"]

    sweep = search(late, {"q": {"grid": [1, 2, 3]}, "stop.steps": 90, "tune.scheduler": "asha"})
    assert sweep.best.values == {"q": 3} and [trial.steps for trial in sweep.trials] == [30, 30, 90]


@pytest.mark.parametrize("algo", [{}, {"algo": "dqn", "algo.warmup": 50}], ids=["ppo", "dqn"])
@pytest.mark.learning
def test_a_trial_that_was_paused_at_rungs_is_the_run_that_its_config_gives(algo):
    base = {"env": "CartPole-v1", "net.hidden": [8], "algo.rollout": 8, "env.count": 2, "stop.steps": 900}
    rates = {"algo.lr": {"schedule": "linear", "start": {"grid": [1e-3, 1e-2]}}}
    own = {"tune": {"scheduler": "asha", "parallel": 0, "fresh_seeds": 0}}
    best = rollick.tune(base | algo | rates | own, quiet=True).best
    assert len(record(best.run)["resumes"]) == 2
    assert_same_results(best.run, rollick.train(best.run / "config.yaml", quiet=True))


@pytest.mark.learning
def test_a_rung_is_judged_by_an_evaluation_of_its_own():
    own = {"tune": {"scheduler": "asha", "metric": "eval/reward_mean"}, "eval": {"every_steps": 10**6, "episodes": 2}}
    for trial in tune(RATES | own).trials:
        assert logged(trial.run)[-1]["eval/reward_mean"] == trial.score and logged(trial.run)[-1]["steps"] > 0


@pytest.mark.learning
def test_pbt_finds_a_schedule_that_no_fixed_value_matches():
    def climb(config, folder):
        """Each round gains most with a rate near the round's own number."""
        state = folder / "state.json"
        rounds, height = json.loads(state.read_text()) if state.exists() else (0, 0.0)
        height -= abs(config["rate"] - rounds)
        state.write_text(json.dumps([rounds + 1, height]))
        return height

    space = {
        "rate": {"uniform": [0, 9]},
        "stop.steps": 10,
        "tune": {"scheduler": "pbt", "trials": 12, "fresh_seeds": 1},
    }
    sweep = search(climb, space)
    best_fixed = -sum(abs(4.5 - place) for place in range(10))
    assert sweep.best.score > best_fixed + 5 and sweep.best.fresh_score == sweep.best.score
    assert [trial.status for trial in sweep.trials].count("finished") == 12
    lost = next(trial for trial in reversed(sweep.trials) if trial.point != sweep.best.point)
    shutil.rmtree(lost.run)
    assert outcomes(rollick.resume(sweep, function=climb, quiet=True)) == outcomes(sweep) and not lost.run.exists()


_FALLING = {"schedule": "linear", "end": 0, "steps": 10**12}
_LEARNERS = {
    "linear": {"algo.lr": _FALLING | {"start": {"grid": [0, 1e-2]}}},
    "torch": {"net.backend": "torch"},
    "dqn": {"algo": "dqn", "algo.warmup": 20},
}


@pytest.mark.parametrize("learner", _LEARNERS)
@pytest.mark.learning
def test_after_pbt_mutates_the_rate_and_restores_the_new_rate_is_the_one_in_use(learner):
    """The score is the rate. So the still member is replaced by a copy of the other, whose rate then becomes 0."""
    base = {"env": "CartPole-v1", "net.hidden": [8], "algo.rollout": 8, "env.count": 2, "stop.steps": 400}
    own = {"scheduler": "pbt", "trials": 2, "pbt": {"rounds": 2, "resample": 0}, "metric": "learn/lr", "parallel": 0}
    written = base | {"preset": "none", "algo.lr": {"grid": [0, 1e-2]}, "checkpoint.keep": "all"} | _LEARNERS[learner]
    still, parent, child = rollick.tune(written | {"tune": own | {"fresh_seeds": 0}}, quiet=True).trials
    assert (still.status, list(child.values.values())) == ("replaced", [0])
    forked = record(child.run)["resumes"][-1]["steps"]
    assert bits(f"{child.run}@{forked}") == bits(f"{parent.run}@{forked}") != bits(still.run)
    assert bits(child.run) == bits(f"{child.run}@{forked}") and bits(parent.run) != bits(f"{parent.run}@{forked}")
    rates = [(line["steps"] > forked, line["learn/lr"]) for line in logged(child.run) if "learn/lr" in line]
    assert {(later, round(rate, 6)) for later, rate in rates} == {(False, 0.01), (True, 0)}
    assert record(child.run)["id"] != record(parent.run)["id"]


def test_an_adaptive_rate_starts_again_from_its_mutated_value():
    rate = {"schedule": "adaptive", "start": {"grid": [1e-5, 1e-2]}, "kl": 1e3, "min": 1e-9, "max": 1e9}
    own = {"scheduler": "pbt", "trials": 2, "pbt": {"rounds": 2, "resample": 0}, "metric": "learn/lr"}
    *_, child = tune({"algo.lr": rate, "tune": own}).trials
    forked = record(child.run)["resumes"][-1]["steps"]
    assert next(line["learn/lr"] for line in logged(child.run) if line["steps"] > forked) == pytest.approx(1e-5)


@pytest.mark.learning
def test_a_copy_gets_the_seeds_of_its_parent_that_ended_early_too():
    own = {"scheduler": "pbt", "trials": 2, "seeds": 2, "pbt": {"rounds": 2, "resample": 0}, "metric": "learn/lr"}
    sweep = tune({"algo.lr": {"grid": [0, 1e-2]}, "callbacks": ["support.sweep_tools:EndingSeedZero"], "tune": own})
    *_, early, _, copy, _ = sweep.trials
    assert (copy.point, copy.status) == (2, "finished") and bits(copy.run) == bits(early.run)


def test_a_report_leaves_out_a_copy_that_has_not_trained():
    def rate(config):
        if config["stop"]["steps"] == 2:
            raise KeyboardInterrupt
        return config["rate"]

    own = {"scheduler": "pbt", "trials": 2, "pbt.rounds": 2}
    with pytest.raises(KeyboardInterrupt) as stopped:
        search(rate, {"rate": {"uniform": [0, 1]}, "stop.steps": 2, "tune": own}, out="sweep")
    assert len(stopped.value.run.trials) == 3 and len(rollick.report("sweep").runs) == 2


@pytest.mark.learning
def test_pbt_leaves_what_a_resume_cannot_change_and_replaces_a_member_that_failed():
    faults = {"env": "support.sweep_tools:Faulty", "env.kwargs.fault": {"zip": [None, None, "raises"]}}
    spaces = {"net.hidden": {"zip": [[4], [8], [4]]}, "algo.lr": {"loguniform": [1e-4, 1e-2]}}
    settings = faults | spaces | {"tune": {"scheduler": "pbt", "trials": 3, "pbt.rounds": 3, "compare_envs": True}}
    sweep = tune(settings)
    statuses = [trial.status for trial in sweep.trials]
    assert statuses.count("failed") == 1 and statuses.count("finished") == 3
    rows = {row["point"]: row for row in sweep.table()}
    assert all(row["net.hidden"] == rows[row["parent"]]["net.hidden"] for row in rows.values() if row["parent"])
    assert outcomes(rollick.resume(sweep, quiet=True)) == outcomes(sweep)
