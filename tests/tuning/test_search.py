"""Which points a sweep chooses. The trials are plain functions, so that the right answer is known."""

import math
import signal
import statistics
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollick
from rollick import InputError, RollickWarning, RunError
from rollick.cli import tune as command
from rollick.config import reading
from rollick.config.search_spaces import KINDS
from rollick.workflows.tune.plan import Plan
from support.run_tools import TINY, snapshot
from support.sweep_tools import SMALL, outcomes, record_of, search, tune


def values(sweep):
    return [trial.values for trial in sweep.trials]


def planned(**written):
    plan = Plan(reading.from_mapping(written), None, None)
    return [plan.space.settings_at(choice).values for choice in plan.search.more([])]


def test_grids_multiply_zipped_lists_move_together_and_points_run_in_turn():
    found = planned(a={"grid": [1, 2]}, b={"zip": ["x", "y"]}, c={"d": [0, {"zip": [5, 6]}]})
    assert [(own["a"], own["b"], own["c"]["d"]) for own in found] == [
        (1, "x", [0, 5]),
        (1, "y", [0, 6]),
        (2, "x", [0, 5]),
        (2, "y", [0, 6]),
    ]
    found = planned(a=0, b=0, tune={"points": [{"a": {"grid": [1, 2]}}, {"b": 3}]})
    assert found == [{"a": 1, "b": 0}, {"a": 2, "b": 0}, {"a": 0, "b": 3}]


@pytest.mark.learning
def test_draws_follow_their_distributions_and_go_evenly_through_a_grid():
    spaces = {"u": {"uniform": [2, 4]}, "g": {"loguniform": [1e-4, 1]}, "i": {"integer": [1, 3]}}
    found = planned(**spaces, c={"choice": ["a", "b"]}, k={"grid": [0, 1]}, tune={"trials": 2000})
    assert [own["k"] for own in found] == [0, 1] * 1000
    assert statistics.quantiles([own["u"] for own in found]) == pytest.approx([2.5, 3, 3.5], abs=0.08)
    assert statistics.quantiles([math.log10(own["g"]) for own in found]) == pytest.approx([-3, -2, -1], abs=0.15)
    assert {own["i"] for own in found} == {1, 2, 3} and 900 < sum(own["c"] == "a" for own in found) < 1100
    assert planned(**spaces) == planned(**spaces) != planned(**spaces, tune={"seed": 1})


@pytest.mark.parametrize("how", ["random", "optuna"])
def test_no_point_is_tried_twice(how):
    sweep = search(lambda config: config["a"], {"a": {"choice": [1, 2, 3]}, "tune": {"trials": 8, "search": how}})
    assert sorted(own["a"] for own in values(sweep)) == [1, 2, 3]


@pytest.mark.parametrize(("mode", "sign"), [("max", -1), ("min", 1)])
@pytest.mark.learning
def test_optuna_draws_nearer_to_the_optimum_than_random_search(mode, sign):
    def miss(config):
        return abs(math.log10(config["x"]) + 3) + (config["kind"] != "good")

    def late_misses(how):
        space = {"x": {"loguniform": [1e-8, 1]}, "kind": {"choice": ["bad", "good", "worse"]}}
        own = {"search": how, "trials": 40, "mode": mode}
        sweep = search(lambda config: sign * miss(config), space | {"tune": own})
        assert miss(sweep.best.values) == min(map(miss, values(sweep)))
        return statistics.median(map(miss, values(sweep)[20:]))

    assert late_misses("optuna") < 0.5 * late_misses("random")


def test_seeds_are_scored_together_and_the_winner_again_on_seeds_that_no_trial_had():
    lucky = {(1, 10): 100.0, (1, 11): -100.0}
    sweep = search(
        lambda config: lucky.get((config["a"], config["seed"]), config["a"] + config["seed"] / 100),
        {"a": {"grid": [1, 2]}, "seed": 10, "tune": {"seeds": 2, "fresh_seeds": 3}},
    )
    best = sweep.best
    assert (best.values, best.scores, best.score, best.seed) == ({"a": 2}, [2.1, 2.11], pytest.approx(2.105), 11)
    assert [trial.seed for trial in best.fresh] == [12, 13, 14] and best.fresh_score == pytest.approx(2.13)
    assert best.fresh_ci95 == pytest.approx((2.13 - 0.02484, 2.13 + 0.02484), abs=1e-4)
    assert [(row["a"], row["score"]) for row in sweep.table()] == [(2, best.score), (1, 0)]


def test_a_point_that_fails_or_diverges_on_one_seed_cannot_win():
    def score(config):
        return {(3, 1): math.nan}.get((config["a"], config["seed"]), config["a"] / (config["a"] + config["seed"] != 3))

    sweep = search(score, {"a": {"grid": [1, 2, 3]}, "tune.seeds": 2})
    assert sweep.best.values == {"a": 1}
    assert [trial.status for trial in sweep.trials].count("failed") == 2


def test_a_function_may_return_metrics_or_a_run_and_the_metric_may_change_afterwards():
    def two(config):
        return {"gain": config["a"], "cost": config["a"]}

    search(two, {"a": {"grid": [1, 2]}, "tune.metric": "gain"}, out="sweep")
    before = snapshot("sweep/trials")
    sweep = rollick.resume("sweep", {"tune.metric": "cost", "tune.mode": "min"}, function=two, quiet=True)
    assert sweep.best.values == {"a": 1} and snapshot("sweep/trials") == before

    def trains(config, folder):
        return rollick.train("CartPole-v1", {"stop.iterations": config["n"]}, out=folder / "inner", quiet=True)

    sweep = search(trains, {"n": {"grid": [1, 2]}, "tune.metric": "updates"})
    assert sweep.best.values == {"n": 2} and (sweep.best.run / "inner/checkpoints").is_dir()


@pytest.mark.parametrize("name", ["seconds", "iteration", "steps"])
def test_a_functions_own_names_are_not_hidden_by_those_of_the_sweep(name):
    sweep = search(lambda config: {name: config["steps"]}, {"steps": {"grid": [5, 7, 6]}, "tune.metric": name})
    assert [(row["values.steps"], row["score"]) for row in sweep.table()] == [(7, 7), (6, 6), (5, 5)]


@pytest.mark.parametrize(("how", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_that_reaches_a_functions_own_training_ends_the_sweep(how, raised):
    class Signalling(rollick.Callback):
        def on_iteration(self, metrics):
            signal.raise_signal(how)

    with pytest.raises(raised) as stopped:
        search(lambda config: rollick.train("CartPole-v1", TINY, callbacks=[Signalling()]), {"a": {"grid": [1, 2]}})
    assert [trial.status for trial in stopped.value.run.trials] == ["interrupted", "pending"]


def test_more_trials_on_resume_continue_the_search():
    space = {"x": {"uniform": [0, 1]}, "tune.search": "random"}
    search(_its_x, space | {"tune.trials": 3}, out="sweep")
    longer = rollick.resume("sweep", {"tune.trials": 6}, quiet=True)
    assert outcomes(longer) == outcomes(search(_its_x, space | {"tune.trials": 6}))


def _its_x(config):
    return config["x"]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"algo.lr": {"grid": []}}, "algo.lr: a grid is a list of values"),
        ({"algo.lr": {"uniform": [2, 1]}}, "uniform takes two numbers, the lower first"),
        ({"algo.lr": {"loguniform": [0, 1]}}, "above 0"),
        ({"algo.epochs": {"integer": [1, 2.5]}}, "two whole numbers"),
        ({"algo.epochs": {"uniform": [1, 5]}}, "algo.epochs is 2.2.*should be a whole number"),
        ({"algo.gamma": {"grid": [0.9, 9.9]}}, "algo.gamma is 9.9"),
        ({"algo.gamma": {"log_uniform": [0.1, 0.9]}}, r"\nalgo.gamma is no search space.*\{loguniform: "),
        ({"algo.gamma": {"uniform": [0.1, 0.9], "q": 0.1}}, r"\{uniform: .* no other key"),
        ({"algo.gama": {"grid": [0.9]}}, "Did you mean gamma"),
        ({"algo.lr": {"zip": [1, 2]}, "algo.gamma": {"zip": [1]}}, "algo.lr has 2, algo.gamma has 1"),
        ({"algo.lr": {"grid": [{"choice": [1]}]}}, "cannot hold another"),
        ({"algo": {"choice": [{"name": "ppo"}]}, "tune.points": [{"algo.lr": 1}]}, "algo is a search space"),
        ({"storage": {"grid": ["a", "b"]}}, "storage is the same for a whole sweep"),
        ({"tune.seeds": {"grid": [1, 2]}}, "tune.seeds cannot be a search space"),
        ({"algo.lr": {"uniform": [0, 1]}, "tune": {"trials": 10**4, "seeds": 100}}, "1,000,000 trials"),
        ({"tune": {"scheduler": "asha", "metric": "steps"}}, "at the same steps"),
        ({"tune.serch": "grid"}, "Did you mean search"),
        ({"algo.lr": {"uniform": [0, 1]}, "tune.search": "grid"}, "is a range, which has no grid"),
        ({"algo.lr": {"grid": [1, 2]}, "tune": {"search": "grid", "trials": 1}}, "The grid has 2 points"),
        ({"net.hidden": {"grid": [[4], [8]]}, "tune.scheduler": "pbt"}, "no search space here can change"),
        ({"tune.scheduler": "asha", "stop": {"steps": None, "reward": 1}}, "Set stop.steps"),
        ({"tune.metric": "eval/reward_mean"}, "Set eval.every_steps"),
        ({f"env.kwargs.k{n}": {"grid": list(range(10))} for n in range(5)}, "100,000 combinations"),
    ],
)
def test_bad_settings_are_refused_before_there_is_a_folder(written, message):
    with pytest.raises(InputError, match=message):
        tune(written)
    assert not Path("runs").exists()


def test_a_misspelt_space_is_pointed_out_where_any_value_would_do():
    with pytest.warns(RollickWarning, match=r"y is no search space.*\{grid: "):
        search(_its_x, {"x": 1, "y": {"grid_search": [1, 2]}, "z": {"grid_size": [4, 4]}})


@pytest.mark.parametrize("words", [["a={grid:", "[1,", "2]}"], ["a=grid:[1", "a=2]"], ["a={grid:[1,2]}"]])
def test_a_space_that_the_shell_has_broken_is_answered_with_how_to_write_it(words):
    with pytest.raises(InputError, match=r"in quotes.*'a=\{grid: \[a, b\]\}'"):
        command.tune("CartPole-v1", *words)


@pytest.mark.learning
def test_a_file_gives_its_lines_and_its_neighbours_and_an_override_goes_over_spaces_and_points():
    Path("project").mkdir()
    for name in "ab":
        Path(f"project/{name}.py").write_text("from support.run_faulty_envs import Sound")
    Path("project/s.yaml").write_text(
        "env: {grid: [a.py:Sound, b.py:Sound]}\nalgo:\n  lr: {uniform: [0, 1]}\n  gamma: {grid: [1, 2]}\n"
        "tune: {points: [{algo.epochs: 1}, {algo.epochs: 2}]}"
    )
    with pytest.raises(InputError, match=r"s\.yaml, line 4: algo\.gamma is 2"):
        rollick.tune("project/s.yaml")
    fixed = {key: value for key, value in SMALL.items() if key != "env"} | {"algo.gamma": 0.5, "tune.parallel": 0}
    sweep = rollick.tune("project/s.yaml", fixed, quiet=True)
    assert values(sweep) == [{"env.id": f"{Path(f'project/{name}.py').absolute()}:Sound"} for name in "ab"]
    assert outcomes(rollick.tune(sweep.path / "sweep.yaml", quiet=True)) == outcomes(sweep)


def test_train_points_a_sweep_to_tune_but_an_envs_own_argument_may_be_called_grid():
    for written in ({"algo.lr": {"grid": [1e-3]}}, {"tune.seeds": 2}):
        with pytest.raises(InputError, match="Use `rollick tune`"):
            rollick.train("CartPole-v1", written)
    assert planned(env={"kwargs": {"grid": [1, 2]}}) == [{"env": {"kwargs": {"grid": [1, 2]}}}]


@pytest.mark.parametrize("key", ["metric", "eval.metric", "env.kwargs.metric", "env.kwargs.policies", "encoders"])
def test_a_key_that_only_shares_its_name_with_a_section_of_own_names_can_be_searched(key):
    assert planned(**{key: {"grid": ["a", "b"]}}) == [reading.from_mapping({key: own}).values for own in "ab"]


_SCALARS = st.none() | st.booleans() | st.integers(-3, 3) | st.floats() | st.sampled_from(["a", "pbt", "ppo"])
_OF_A_RUN = ["seed", "algo", "lr", "net", "hidden", "env", "stop", "steps", "workers", "storage", "callbacks"]
_NAMES = st.sampled_from([*KINDS, "tune", "points", "scheduler", "trials", *_OF_A_RUN])
_VALUES = st.recursive(_SCALARS, lambda own: st.lists(own, max_size=3) | st.dictionaries(_NAMES, own, max_size=2))


@settings(max_examples=150)
@given(st.dictionaries(_NAMES, _VALUES, max_size=3))
@pytest.mark.learning
def test_any_settings_give_points_or_a_clear_refusal(written):
    try:
        plan = Plan(reading.from_mapping({"env": "CartPole-v1"}).under(reading.from_mapping(written)), None, None)
        plan.needing_trust()
        assert all(plan.space.values_of(choice) == choice.values for choice in plan.search.more([]))
    except InputError:
        pass


@settings(max_examples=40)
@given(st.data())
def test_a_damaged_record_is_refused_or_still_a_record(data):
    if not Path("sweep").exists():
        search(_its_x, {"x": {"grid": [1, 2]}, "tune.scheduler": "asha", "stop.steps": 9}, out="sweep")
        Path("whole.json").write_bytes(Path("sweep/sweep.json").read_bytes())
    text = Path("whole.json").read_text()
    start = data.draw(st.integers(text.index('"points"'), len(text)))
    patch = data.draw(st.sampled_from(["", "7", "null", "[]", '"x"', "-1"]))
    Path("sweep/sweep.json").write_text(text[:start] + patch + text[start + data.draw(st.integers(1, 4)) :])
    try:
        rollick.resume("sweep", quiet=True)
    except (InputError, RunError):
        return
    assert record_of("sweep")["status"] == "finished"


def seeded(**written):
    return Plan(reading.from_mapping({"env": "CartPole-v1", "tune.seeds": 3} | written), None, None)


@pytest.mark.parametrize(
    "written",
    [{"seed": {"grid": [0, 9, 2]}}, {"seed": {"integer": [0, 99]}}, {"tune.points": [{"seed": 4}, {"seed": 5}]}],
)
def test_seeds_that_would_repeat_a_trial_are_refused(written):
    with pytest.raises(rollick.InputError, match="would repeat trials"):
        seeded(**written).check()


def test_seeds_may_be_far_enough_apart_or_belong_to_other_settings():
    seeded(seed={"grid": [0, 3]}).check()
    seeded(seed={"zip": [0, 1]}, algo={"lr": {"zip": [0.1, 0.2]}}).check()
