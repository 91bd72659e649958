"""Learning from recorded data: cloning, IQL, and demonstrations for PPO and for replay."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rollick
from support import preprocessors
from support.command import call_command
from support.env_masked import Doors
from support.network_envs import Lock
from support.run_tools import assert_same_results, bits, record, resume

pytestmark = pytest.mark.learning

SQUARES = f"{preprocessors.__file__}:squares"


def write_table(name, **columns):
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    Path(name).write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]))
    return name


def learn(name, data, steps, settings=None):
    config = {"algo": name, "data": data, "stop.steps": steps, "net.hidden": [16], "threads": 1}
    return rollick.train(config, {"algo.minibatch": 64, "algo.lr": 1e-2} | (settings or {}), quiet=True)


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expert")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROLLICK_STATE_DIR", str(folder / "state"))
        run = rollick.train("CartPole-v1", {"threads": 1}, out=folder / "run", quiet=True)
        rollick.evaluate(run, episodes=20, stochastic=True, save=folder / "expert.parquet")
    return folder / "expert.parquet"


def test_a_clone_needs_no_env_plays_as_the_expert_and_ppo_continues_it(expert):
    run = rollick.train({"algo": "bc", "data": expert, "stop.steps": 2000, "threads": 1}, quiet=True)
    assert run.config.env is None and run.metrics["steps"] == run.metrics["updates"] == 2000
    assert rollick.evaluate(run, env="CartPole-v1").reward_mean >= 475
    with pytest.raises(rollick.InputError, match="env="):
        rollick.evaluate(run)
    with pytest.raises(rollick.InputError, match="no critic"):
        rollick.load(run).value(np.zeros(4))
    settings = {"preset": "none", "stop.steps": 10_000, "threads": 1}
    continued, fresh = (rollick.train("CartPole-v1", settings | own, quiet=True) for own in ({"init_from": run}, {}))
    assert continued.metrics["reward_mean"] > 400 > 100 > fresh.metrics["reward_mean"]
    assert rollick.load(continued).value(np.zeros(4)) > 10


def test_the_command_line_clones_and_evaluates(expert):
    shutil.copy(expert, "my data.parquet")
    trained = call_command("train", "CartPole-v1", "algo=bc", "data=my data.parquet", "stop.steps=200", "--json")
    assert "transitions, all in memory" in trained.stderr and "step 100  loss" in trained.stderr
    assert rollick.evaluate(json.loads(trained.stdout)["run"], episodes=2).episodes == 2


def test_the_normaliser_is_fitted_to_the_data_and_bounds_are_the_users(backend):
    seen = np.random.default_rng(0).normal(1800, 0.01, 500)
    table = write_table("log.csv", sensor=seen, valve=np.where(seen > 1800, 18, 12))
    data = {"path": table, "columns": {"observation": "sensor", "action": "valve"}, "actions": {"low": 10, "high": 20}}
    policy = rollick.load(learn("bc", data, 400, {"net.backend": backend}))
    assert policy.weights()["observation_normaliser.mean"] == pytest.approx(seen.mean(), abs=1e-4)
    assert policy.weights()["observation_normaliser.count"] == 500 and policy.weights()["log_std"] >= -2.5
    assert policy.predict([[1799.99], [1800.01]])[0].ravel() == pytest.approx([12, 18], abs=0.4)


def two_rooms(scale=1.0):
    """Action 1 is rare in the data. In room 0 it leads to room 1 instead of paying 1, and there it pays 10."""
    room, action = np.arange(400) % 2, np.arange(400) % 10 < 2
    columns = {"observation": room, "action": action.astype(int), "next_observation": np.ones(400)}
    reward = scale * np.where(room == 0, 1 - action, 10 * action)
    table = write_table("rooms.csv", **columns, reward=reward, terminated=(room == 1) | ~action)
    return {"path": table, "actions": 2}


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_iql_joins_the_rare_good_steps_that_cloning_passes_over(scale):
    settings = {"algo.expectile": 0.95, "algo.gamma": 0.9, "algo.tau": 0.1, "algo.lr": 3e-3}
    policy = rollick.load(learn("iql", two_rooms(scale), 1500, settings))
    assert policy.predict([[0], [1]])[0].tolist() == [1, 1]
    later = 0.95 * 0.2 * 10 / (0.95 * 0.2 + 0.05 * 0.8)  # the expectile of 10 and 0, which come as 1 to 4
    first = (0.95 * 0.2 * 0.9 * later + 0.05 * 0.8) / (0.95 * 0.2 + 0.05 * 0.8)
    assert policy.value([[0], [1]]) / scale == pytest.approx([first, later], rel=0.1)
    assert rollick.load(learn("bc", two_rooms(scale), 200)).predict([[0], [1]])[0].tolist() == [0, 0]


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_it_resumes_exactly(name, backend):
    settings = {"net.backend": backend, "algo.steps_per_iteration": 5}
    run = resume(learn(name, two_rooms(), 10, settings), 4)
    assert record(run)["resumes"][0]["changed"].keys() <= {"stop.iterations", "stop.steps"}
    assert run.resume == "exact"
    assert_same_results(run, learn(name, two_rooms(), 20, settings))
    before = bits(run)
    assert bits(resume(run, 5, {"algo.lr": 0})) == before


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_pictures_nested_observations_and_masks_are_learned_from(name):
    teacher = rollick.train(Doors, {"stop.steps": 0, "net.encoder": "flatten", "threads": 1}, quiet=True)
    rollick.evaluate(teacher, env=Doors, stochastic=True, save="doors.parquet")
    policy = rollick.load(learn(name, "doors.parquet", 5, {"algo.steps_per_iteration": 5}))
    assert policy.expects_masks and rollick.evaluate(policy, env=Doors).episodes == 20


def lock_demonstration():
    places = np.arange(16)
    columns = {"observation": places, "action": Lock.CODE, "next_observation": places + 1}
    return write_table("lock.csv", **columns, reward=places == 15, terminated=places == 15)


@pytest.mark.parametrize(
    "algo",
    [
        {"name": "ppo", "rollout": 32, "lr": 3e-3},
        {"name": "dqn", "warmup": 0, "n_step": 16, "lr": 3e-3, "updates_per_step": 0.5, "target_every": 20},
    ],
    ids=lambda algo: algo["name"],
)
def test_one_demonstration_opens_a_lock_that_exploring_never_would(algo):
    def score(data):
        settings = {"algo": algo, "data": data, "stop.steps": 5000, "net.hidden": [32], "threads": 1}
        return rollick.evaluate(rollick.train(Lock, settings, quiet=True), env=Lock, episodes=1).reward_mean

    assert (score(lock_demonstration()), score(None)) == (1, 0)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_run_with_demonstrations_resumes_exactly(name, expert):
    def train(iterations):
        settings = {"algo": {"name": name, "rollout": 8}, "data": expert, "stop.iterations": iterations, "threads": 1}
        extra = {"algo.warmup": 0, "algo.epsilon": 0.5, "algo.lr": 1e-3} if name == "dqn" else {}
        return rollick.train("CartPole-v1", settings | extra | {"preset": "none"}, quiet=True)

    assert_same_results(resume(train(2), 4), train(4))


def test_check_reads_the_data(expert):
    assert "Nothing blocks training" in call_command("check", "algo=bc", f"data={expert}").stdout
    assert not rollick.check("CartPole-v1", {"algo": "dqn", "data": "missing.csv"}, seconds=0.1).ok


def test_a_swapped_preprocessor_is_announced(expert):
    run = learn("bc", expert, 0, {"net.preprocessor": SQUARES})
    with pytest.warns(rollick.RollickWarning, match="behind the preprocessor squares"):
        learn("bc", expert, 0, {"net.preprocessor": SQUARES.replace(":squares", ":cubes"), "init_from": run})


def test_a_resume_behind_another_preprocessor_drops_the_old_features_from_the_replay():
    settings = {"algo": "dqn", "preset": "none", "net.preprocessor": SQUARES, "algo.warmup": 100, "stop.steps": 500}
    run = rollick.train("CartPole-v1", settings | {"threads": 1}, quiet=True)
    swapped = {"net.preprocessor": SQUARES.replace(":squares", ":cubes")}
    with pytest.warns(rollick.RollickWarning, match="preprocessor|starts empty"):
        trainer = rollick.Trainer.restore(run, swapped)
    with trainer:
        assert len(trainer.parts.policy_trainer.buffer) == 0


def test_a_resume_on_data_at_another_level_fits_the_statistics_again():
    signal = np.random.default_rng(0).normal(size=500)
    table = write_table("log.csv", observation=10_000 + 50 * signal, action=(signal > 0).astype(int))
    run = learn("bc", {"path": table, "actions": 2}, 200)
    write_table("log.csv", observation=12_000 + 50 * signal, action=(signal > 0).astype(int))
    with pytest.warns(rollick.RollickWarning, match="The data differs"):
        run = resume(run, None, {"stop.steps": 300})
    assert rollick.load(run).predict([[11_950], [12_050]])[0].tolist() == [0, 1]


def test_demonstrations_that_overflow_the_replay_are_refused(expert):
    with pytest.raises(rollick.InputError, match="size is 99, so its start would never be learned from"):
        rollick.train(
            "CartPole-v1", {"algo": "dqn", "data": expert, "algo.replay.size": 99, "stop.steps": 0}, quiet=True
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "bc", "data": None}, "bc learns from recorded data"),
        ({"algo": "ppo"}, "names no env.*use algo=bc"),
        ({"algo": "iql", "stop.reward": 5}, "never reach stop.reward"),
        ({"algo": "bc", "workers.count": 2}, "no use for workers.count"),
        ({"algo": "bc", "net.recurrent": "gru"}, "cannot train a recurrent"),
        ({"env": "CartPole-v1", "net.recurrent": "gru"}, "cannot train a recurrent"),
        ({"algo": "bc", "env": "Acrobot-v1"}, "was made for"),
        ({"algo": "bc", "net.preprocessor": f"{preprocessors.__file__}:total"}, "a row for each"),
        ({"algo": "bc", "net.preprocessor": f"{preprocessors.__file__}:centred"}, "depends on the others"),
        ({"algo": "bc", "net.preprocessor": f"{preprocessors.__file__}:logarithm"}, "logarithm returned NaN"),
        ({"algo": "bc", "net.preprocessor": {"id": SQUARES, "kwargs": {"sclae": 2}}}, "net.preprocessor.kwargs"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(settings, message, expert, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train({"data": expert} | settings, quiet=True)
    assert not (tmp_path / "runs").exists()


def test_a_preprocessor_is_kept_with_the_policy_and_trusted_as_other_code_is(monkeypatch, tmp_path):
    seen = np.linspace(-2, 2, 200)
    data = {"path": write_table("ring.csv", observation=seen, action=(abs(seen) > 1).astype(int)), "actions": 2}
    settings = {"net.hidden": [], "algo.lr": 0.1}  # no line through the raw values tells the ends from the middle
    run = learn("bc", data, 300, settings | {"net.preprocessor": {"id": SQUARES, "kwargs": {"scale": 3}}})
    policy, asked = rollick.load(run), [[-1.5], [0], [1.5]]
    assert (
        policy.predict(asked)[0].tolist()
        == [1, 0, 1]
        != rollick.load(learn("bc", data, 300, settings)).predict(asked)[0].tolist()
    )
    assert policy.weights()["observation_normaliser.mean"] == pytest.approx([0, 3 * np.mean(seen**2)], abs=1e-5)
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / "stranger"))
    with pytest.raises(rollick.InputError, match="trust"):
        rollick.load(run)
    assert rollick.load(run, {"net.preprocessor": SQUARES}).predict([1.5])[0] == 1


@pytest.mark.parametrize("name", ["ppo", "dqn"])
@pytest.mark.process
@pytest.mark.filterwarnings("ignore:stop.iterations ended the run within algo.warmup")
def test_a_preprocessor_gets_nested_observations_in_training_and_in_workers(name):
    def train(workers):
        preprocessor = {"id": f"{preprocessors.__file__}:Picker", "kwargs": {"key": "number"}}
        settings = {
            "algo": {"name": name, "rollout": 300, "normalize_observations": True},
            "env.count": 2,
            "stop.iterations": 2,
            "threads": 1,
        }
        settings |= {"net": {"preprocessor": preprocessor, "hidden": [4]}, "workers.count": workers}
        return rollick.train(Doors, settings | {"env.kwargs.source": "observation"}, quiet=True)

    run, numbers = train(0), np.arange(100)
    expected = [49.5, np.mean(numbers % 3 + numbers % 2 + numbers % 5)]
    assert rollick.load(run).weights()["observation_normaliser.mean"] == pytest.approx(expected, rel=0.06)
    assert run.backend == "compiled"
    assert_same_results(train(1), run)
