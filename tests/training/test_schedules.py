"""Schedules across resumes and limits: no run goes on with weights that cannot move."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.base.schedules import RAMP_KINDS, Cosine, Linear, Piecewise, rate_at, value_at
from support.command import call_command
from support.config_helpers import refusal, resolved
from support.run_tools import EVERY_CHECKPOINT, TINY, as_arguments, assert_same_results, bits, resume, train

FALLING = {"schedule": "linear", "start": 1e-2}
SMALL = {"preset": "none", "env.count": 2, "net.hidden": [8], "threads": 1, "algo.minibatch": 16}
REPLAY = {"algo.rollout": 16, "algo.warmup": 20, "algo.updates_per_step": 0.1, "algo.replay.size": 500}
LEARNERS = {
    "ppo": ("CartPole-v1", {"algo.rollout": 16, "algo.epochs": 4}),
    "impala": ("CartPole-v1", {"algo.rollout": 16}),
    "dqn": ("CartPole-v1", REPLAY),
    "sac": ("Pendulum-v1", REPLAY),
    "bc": ("CartPole-v1", {"algo.steps_per_iteration": 32, "data": "steps.parquet"}),
}


def rates(run, after=0, name="learn/lr"):
    return [line[name] for line in run.history if line["steps"] > after and name in line]


def test_a_rate_doubles_its_length_where_another_value_stays_at_zero():
    falling = Linear(start=8.0, steps=100, from_step=1000)
    steps = [0, 1000, 1050, 1100, 1150, 1200, 1400]
    assert [value_at(falling, step) for step in steps] == [8, 8, 4, 0, 0, 0, 0]
    assert [rate_at(falling, step) for step in steps] == [8, 8, 4, 4, 2, 4, 4]
    assert rate_at(Linear(start=8.0, end=1.0, steps=100), 500) == 1


def test_a_cosine_follows_the_usual_formula_and_holds_its_ends():
    cosine = Cosine(start=3.0, end=0.5, steps=200, from_step=50)
    for step in range(50, 251):
        expected = 0.5 + 2.5 * (1 + math.cos(math.pi * (step - 50) / 200)) / 2
        assert value_at(cosine, step) == rate_at(cosine, step) == pytest.approx(expected)
    assert [value_at(cosine, step) for step in (0, 50, 250, 900)] == [3, 3, 0.5, 0.5]


def test_a_cosine_rate_never_reaches_zero():
    cosine = Cosine(start=8.0, steps=10**10)
    assert value_at(cosine, 10**10) == 0 < rate_at(cosine, 10**10 - 1)
    assert rate_at(cosine, 10**10) == pytest.approx(4)


def test_a_piecewise_schedule_interpolates_and_holds_its_ends():
    steps, values = [10, 11, 40, 70, 100], [0.0, 2.0, 2.0, 0.0, 0.5]
    piecewise = Piecewise(points=list(zip(steps, values, strict=True)))
    for step in range(120):
        assert value_at(piecewise, step) == rate_at(piecewise, step) == pytest.approx(np.interp(step, steps, values))


def test_a_piecewise_rate_doubles_its_last_fall():
    falling = Piecewise(points=[[0, 0], [1000, 8], [1100, 0], [5000, 0]])
    steps = [500, 1000, 1050, 1100, 1150, 1200, 1400]
    assert [value_at(falling, step) for step in steps] == [4, 8, 4, 0, 0, 0, 0]
    assert [rate_at(falling, step) for step in steps] == [4, 8, 4, 4, 2, 4, 4]
    assert rate_at(Piecewise(points=[[5, 0]]), 9) == 0


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ("[]", "list of [step, value] pairs"),
        ("[0, 1]", "list of [step, value] pairs"),
        ("[[0, 1, 2]]", "list of [step, value] pairs"),
        ("{0: 1}", "list of [step, value] pairs"),
        ("[[1e3, 1], [10, 2]]", "10 follows 1,000"),
        ("[[5, 1], [5, 2]]", "5 follows 5"),
        ("[[0.5, 1]]", "algo.lr.points.0.0 is 0.5, but it should be a whole number"),
        ("[[0, 1], [9, -1]]", "algo.lr.points.1.1 is -1"),
        ("[[0, 1]], start: 1", "another kind of schedule. The keys here are schedule, points."),
        ("[[0, 1], [300, 0], [900, 0]]", "algo.lr falls to 0 at step 300, but stop.steps is 600"),
        pytest.param(str([[step, 1] for step in range(1001)]), "at most 1,000 points", id="too many"),
    ],
)
def test_bad_points_are_refused(points, message):
    word = f"algo.lr={{schedule: piecewise, points: {points}}}"
    assert message in call_command("train", "CartPole-v1", word, "stop.steps=600", status=2).stderr


def test_points_of_a_share_stay_within_one():
    assert "between 0 and 1" in refusal(
        "CartPole-v1", "algo=dqn", "algo.epsilon={schedule: piecewise, points: [[0, 2]]}"
    )


def test_cosine_keeps_the_keys_of_the_linear_schedule_beneath_it_and_piecewise_replaces_it():
    dqn = "CartPole-v1", "algo=dqn", "preset=none", "stop.steps=1000"
    assert resolved(*dqn, "algo.epsilon.schedule=cosine").algo.epsilon == Cosine(
        start=1, end=0.05, fraction=0.2, steps=200
    )
    linear, piecewise = "algo.lr={schedule: linear, start: 2, end: 1}", "{schedule: piecewise, points: [[1e6, 1]]}"
    assert resolved(*dqn, linear, "algo.lr.schedule=cosine").algo.lr == Cosine(start=2, end=1, steps=1000)
    algo = resolved(*dqn, linear, f"algo.lr={piecewise}", f"algo.epsilon={piecewise}").algo
    assert algo.lr == algo.epsilon == Piecewise(points=[(1_000_000, 1.0)])


@pytest.mark.learning
def test_a_sweep_varies_the_kind_of_a_schedule_or_one_of_its_points():
    points = [[0, 1e-2], [{"grid": [50, 60]}, 1e-3]]
    Path("c.yaml").write_text("env: CartPole-v1\nalgo.clip: {schedule: linear, start: 0.3}")
    settings = {"algo.lr": {"schedule": "piecewise", "points": points}, "algo.clip.schedule": {"grid": RAMP_KINDS}}
    sweep = rollick.tune("c.yaml", TINY | settings | {"stop.steps": 64, "tune.parallel": 0}, quiet=True)
    algos = [resolved(trial / "config.yaml").algo for trial in (sweep.path / "trials").iterdir()]
    assert sorted((algo.lr.last_step, algo.clip.schedule, algo.clip.start) for algo in algos) == [
        (step, kind, 0.3) for step in (50, 60) for kind in ("cosine", "linear")
    ]


@pytest.mark.learning
def test_a_continued_run_stretches_a_cosine_and_the_last_fall_of_a_piecewise_schedule():
    clip = {"schedule": "piecewise", "points": [[0, 0.1], [50, 0.2], [200, 0]]}
    first = train(None, {"algo.lr": FALLING | {"schedule": "cosine"}, "algo.clip": clip, "stop.steps": 200})
    now = first.metrics["steps"]
    run = rollick.resume(first, {"stop.steps": 600}, quiet=True)
    assert run.config.algo.clip.points == [(0, 0.1), (50, 0.2), (600, 0)]
    assert rates(run, now)[0] == pytest.approx(1e-2 * (1 + math.cos(math.pi * now / 600)) / 2)
    with rollick.Trainer.restore(run) as trainer:
        assert not trainer.changes


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.learning
def test_a_loop_that_outlasts_its_rate_still_learns(name):
    env, settings = LEARNERS[name]
    if name == "bc":
        rollick.evaluate(train(0), episodes=3, save="steps.parquet")
    with rollick.Trainer(env, SMALL | settings | {"algo.name": name, "algo.lr": FALLING, "stop.steps": 64}) as trainer:
        while trainer.metrics["steps"] < 100:
            trainer.step()
        steps = trainer.metrics["steps"]
        assert trainer.step()["learn/lr"] == pytest.approx(1e-2 * (1 - steps / (128 if steps < 128 else 256)))


@pytest.mark.parametrize(("name", "key"), [("ppo", "clip"), ("impala", "clip"), ("sac", "critic_lr")])
@pytest.mark.learning
def test_a_clip_or_a_critics_rate_that_has_run_out_is_one_of_twice_the_length(name, key):
    def weights(length):
        env, settings = LEARNERS[name]
        settings = SMALL | settings | {"algo.name": name, "stop.iterations": 3}
        run = rollick.train(env, settings, quiet=True)
        falling = {"schedule": "linear", "start": 1e-3, "from_step": 0, "steps": length * run.metrics["steps"]}
        return bits(resume(run, 5, {f"algo.{key}": falling}))

    assert weights(1) == weights(2) != weights(3)


@pytest.mark.parametrize("more", [{"stop.steps": 1000}, {"stop.iterations": 15}], ids=str)
def test_a_continued_run_stretches_its_rate_and_clip_to_the_new_end(more):
    first = train(None, {"algo.lr": FALLING, "algo.clip": FALLING | {"start": 0.2}, "stop.steps": 200})
    run = rollick.resume(first, more, quiet=True)
    length, later = run.config.algo.lr.steps, rates(run, first.metrics["steps"])
    assert later[0] == pytest.approx(1e-2 * (1 - first.metrics["steps"] / length))
    assert later == sorted(later, reverse=True) and 0 < later[-1] < 3e-3
    assert run.config.algo.clip.steps == length == pytest.approx(run.metrics["steps"], rel=0.4)


def test_a_rate_outlasts_the_budget_if_the_iterations_do():
    words = "preset=none", "env.count=100", "algo.rollout=100", "algo.lr={schedule: linear, start: 1}"
    assert resolved("CartPole-v1", *words, "stop.iterations=199").algo.lr.steps == 2_000_000
    assert resolved("CartPole-v1", *words, "stop.iterations=9").algo.lr.steps == 1_000_000


@pytest.mark.parametrize(
    ("before", "given", "start"),
    [
        (3e-3, {"algo.lr": FALLING}, 1e-2),
        (FALLING, {"algo.lr": FALLING}, 1e-2),
        (FALLING, {"algo.lr.start": 5e-3}, 5e-3),
        (FALLING | {"end": 1e-3}, {"algo.lr": FALLING | {"start": 5e-3, "end": 0}}, 5e-3),
    ],
)
def test_a_schedule_given_on_resume_runs_from_there_to_the_end(before, given, start):
    first = train(None, {"algo.lr": before, "stop.steps": 200})
    now = first.metrics["steps"]
    run = rollick.resume(first, given | {"stop.steps": 600}, quiet=True)
    assert run.config.algo.lr == Linear(start=start, from_step=now, steps=600 - now)
    assert rates(run, now)[0] == start and 0 < rates(run)[-1] < start / 4


@pytest.mark.learning
def test_a_new_epsilon_takes_its_own_length_or_its_share_of_the_rest():
    first = rollick.train("CartPole-v1", SMALL | REPLAY | {"algo.name": "dqn", "stop.steps": 100}, quiet=True)
    now = first.metrics["steps"]
    run = rollick.resume(first, {"algo.epsilon.start": 0.5, "stop.steps": now + 100}, quiet=True)
    assert rates(run, now, "learn/epsilon")[0] == 0.5 and run.config.algo.epsilon.steps == 20
    now = run.metrics["steps"]
    with rollick.Trainer.restore(run, {"algo.epsilon": {"start": 0.3, "steps": 7}}) as trainer:
        assert trainer.config.algo.epsilon == Linear(start=0.3, end=0.05, steps=7, fraction=0.2, from_step=now)


@pytest.mark.learning
def test_a_policys_own_schedule_is_fitted_too():
    own = {"policies.sender_0.algo.lr": FALLING, "policies.receiver_0.algo.lr.start": 5e-3, "algo.lr": FALLING}
    first = train(None, own | {"stop.steps": 200}, "support.agent_envs:Signal")
    now = first.metrics["steps"]
    run = rollick.resume(first, {"stop.steps": 800, "policies.sender_0.algo.lr.start": 2e-3}, quiet=True)
    assert rates(run, now, "policy/sender_0/learn/lr")[0] == 2e-3
    assert rates(run, now, "policy/receiver_0/learn/lr")[0] == pytest.approx(5e-3 * (1 - now / 800))


@pytest.mark.parametrize("is_given_again", [False, True])
@pytest.mark.learning
def test_a_run_with_a_new_schedule_resumes_exactly(is_given_again):
    given = {"algo.lr": FALLING, "stop.steps": 600}
    run = resume(train(2, EVERY_CHECKPOINT), None, given)
    cut = shutil.copytree(run.path, "cut")
    for later in run.checkpoints[4:]:
        shutil.rmtree(Path(cut, "checkpoints", later.name))
    assert_same_results(rollick.resume(cut, given if is_given_again else None, quiet=True), run)


@pytest.mark.learning
def test_a_format_1_rate_is_not_stretched_before_its_end():
    run = shutil.copytree(Path(__file__).parents[1] / "runs/format_1/discrete", "old")
    config = Path(run, "config.yaml")
    config.write_text(config.read_text().replace("end: 0.001", "end: 0").replace("steps: 150", "steps: 300"))
    later = rates(rollick.resume(run, {"stop.steps": 500, "stop.iterations": None}, trust_code=True, quiet=True), 152)
    assert later[0] == pytest.approx(0.02 * (1 - 152 / 300)) and min(later) > 0


@pytest.mark.parametrize("short", [{"steps": 300}, {"fraction": 0.5}], ids=str)
def test_a_rate_that_is_told_to_reach_zero_early_is_refused(short):
    settings = {"algo.lr": FALLING | short, "stop.steps": 600}
    with pytest.raises(rollick.InputError, match=r"algo.lr falls to 0 at step 300.*algo.lr.end above 0"):
        train(None, settings, out="run")
    assert not Path("run").exists()
    with pytest.raises(rollick.InputError, match=r"algo\.lr falls to 0"):
        resume(train(1), None, settings)


@pytest.mark.parametrize("limit", [{"stop.steps": 100}, {"stop.iterations": 3}], ids=str)
def test_a_run_that_would_end_in_its_warm_up_is_refused(limit):
    settings = SMALL | REPLAY | {"algo.name": "dqn", "algo.warmup": 100} | limit
    with pytest.raises(rollick.InputError, match=f"{next(iter(limit))} ends the run .* within the 100 steps"):
        rollick.train("CartPole-v1", settings, out="run", quiet=True)
    assert not Path("run").exists()
    assert rollick.train("CartPole-v1", settings | {"algo.lr": 0}, quiet=True).metrics["steps"] > 50


def test_a_sweep_with_a_point_that_would_learn_nothing_is_refused():
    settings = SMALL | {"algo.name": "dqn", "algo.warmup": {"grid": [10, 100]}, "stop.steps": 100, "tune.parallel": 0}
    with pytest.raises(rollick.InputError, match="within the 100 steps"):
        rollick.tune("CartPole-v1", settings, out="sweep", quiet=True)
    assert not Path("sweep").exists()


def follow_the_hint(*words):
    printed = call_command("train", "CartPole-v1", *words, "--out", "run")
    (steps,) = re.findall(r"rollick resume run stop\.steps=(\d+)$", printed.stdout + printed.stderr, re.MULTILINE)
    return rollick.Trainer.restore("run", {"stop.steps": int(steps)}), printed.stderr


def test_the_hint_leads_to_training_at_a_useful_rate():
    trainer, _ = follow_the_hint(*as_arguments(TINY | {"algo.lr": FALLING, "stop.steps": 200}))
    with trainer:
        assert trainer.step()["learn/lr"] > 5e-3


@pytest.mark.learning
def test_the_hint_leads_past_a_warm_up_that_the_time_ran_out_in():
    settings = SMALL | REPLAY | {"algo.name": "dqn", "algo.warmup": 500_000, "stop.seconds": 1e-9}
    trainer, said = follow_the_hint(*as_arguments(settings))
    with trainer:
        assert "the policy is untrained" in said
        assert trainer.config.stop.steps >= 1_000_000 and trainer.config.stop.seconds is None


@pytest.mark.learning
def test_iterations_of_no_fixed_size_that_end_in_the_warm_up_are_reported():
    settings = SMALL | REPLAY | {"algo.name": "apex", "workers.count": 0, "algo.warmup": 500_000, "stop.iterations": 1}
    with pytest.warns(rollick.RollickWarning, match="stop.iterations ended the run within algo.warmup"):
        rollick.train("CartPole-v1", settings, quiet=True)
