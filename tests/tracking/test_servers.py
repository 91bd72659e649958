"""A real MLflow server and a real mongod get the run, and their loss does not harm it."""

import json
import signal
import warnings
from pathlib import Path

import pytest

import rollick
from rollick.runs.trackers import session
from support import run_tools
from support.cluster import Network, Process, free_port
from support.command import COMMAND
from support.run_tools import EVERY_CHECKPOINT, TINY, as_arguments, record, resume, snapshot, train
from support.s3_server import Line
from support.tracker_servers import PASSWORD, QUOTED_PASSWORD, MLflowServer, MongoServer
from support.tracker_tools import Calling, assert_tensorboard_has_all, logged_series, sacred_entry, wait_until

pytestmark = [pytest.mark.service, pytest.mark.xdist_group("trackers")]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    with MongoServer(folder) as mongo, MLflowServer(folder) as mlflow:
        yield mongo, mlflow


@pytest.fixture
def mongo(servers, monkeypatch):
    monkeypatch.setenv("MONGO_URL", servers[0].ready().url())
    return servers[0]


@pytest.fixture
def mlflow(servers, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers[1].ready().url)
    return servers[1]


def everything(label):
    mongo = {"url_from": "MONGO_URL", "database": label}
    return {
        "track": {"tensorboard": True, "mlflow": {"experiment": label}, "sacred": {"folder": "results", "mongo": mongo}}
    }


def assert_no_password(*texts):
    for text in (*map(str, texts), *(data.decode(errors="replace") for data in snapshot(".").values())):
        assert PASSWORD not in text and QUOTED_PASSWORD not in text


def test_all_get_the_config_the_metrics_and_the_status(mongo, mlflow):
    def log(callback, iteration):
        print(f"iteration {iteration} uses {mongo.url()} with {PASSWORD}")
        callback.log("win %", iteration)
        callback.log("win #", -iteration)
        callback.log("/odd//../name", float("nan") if iteration == 2 else 1.5)

    settings = {"name": "cab", "eval": {"every_steps": 150, "episodes": 2}, **everything("whole")}
    run = train(4, settings, callbacks=[Calling(log)])
    expected = logged_series(run)
    assert expected["eval/reward_mean"][0][0] == 0 and len(expected["/odd//../name"]) == 3

    texts = assert_tensorboard_has_all(run)
    assert "name: cab" in texts["config"] and texts["status"] == "finished: iterations"

    (tracked,) = mlflow.runs("whole")
    assert (tracked["run_name"], tracked["status"], tracked["params"]["algo.lr"]) == ("cab", "FINISHED", "0.003")
    assert len(tracked["metrics"]) == len(expected)
    spelt = {"win _": "win %", "_/odd/_/_/name": "/odd//../name"}
    for name in ("reward_mean", "eval/reward_mean", *spelt):
        assert mlflow.series(tracked, name) == expected[spelt.get(name, name)]

    on_disk, (stored,) = sacred_entry(), mongo.find("whole", "runs")
    assert on_disk["series"] == mongo.series("whole", stored) == expected
    assert len(stored["info"]["metrics"]) == len(expected)
    for entry, output in ((on_disk, on_disk["output"]), (stored, stored["captured_out"])):
        assert (entry["status"], entry["experiment"]["name"]) == ("COMPLETED", "cab")
        assert entry["config"] == run.config.model_dump() and entry["result"] == run.metrics["reward_mean"]
        assert "iteration 4 uses mongodb://rl:***@127.0.0.1" in output
    assert_no_password(stored, tracked)


def test_a_resume_continues_the_mlflow_run_that_ended_at_its_checkpoint(mlflow):
    interrupt = Calling(lambda _, number: number == 2 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(9, {"track.mlflow.experiment": "resumed"}, out="run", callbacks=[interrupt])
    (first,) = mlflow.runs("resumed")
    assert first["status"] == "KILLED"

    with pytest.raises(ZeroDivisionError):
        resume("run", 5, callbacks=[Calling(lambda _, number: 1 / (number - 4))])
    (tracked,) = mlflow.runs("resumed")
    assert (tracked["run_id"], tracked["status"]) == (first["run_id"], "FAILED")
    assert tracked["tags"]["rollick_status"] == "failed: ZeroDivisionError: division by zero"
    assert mlflow.series(tracked, "iteration") == logged_series("run")["iteration"]
    assert (tracked["params"]["stop.iterations"], tracked["tags"]["now/stop.iterations"]) == ("9", "5")


@pytest.mark.parametrize("is_missed", [False, True])
def test_after_a_rewind_trackers_show_only_the_new_history(mlflow, is_missed):
    settings = {"track": {"tensorboard": True, "mlflow": {"experiment": f"rewound {is_missed}"}}}
    first = train(5, settings | EVERY_CHECKPOINT, out="run")
    with pytest.warns(rollick.RollickWarning, match="were moved"):
        resume(first.checkpoints[1], 6 if is_missed else 3, {"algo.lr": 0.5} | ({"track": None} if is_missed else {}))
    if is_missed:
        resume("run", 6, settings)
    abandoned, tracked = mlflow.runs(f"rewound {is_missed}")
    assert (abandoned["run_name"], abandoned["status"]) == ("run (abandoned)", "KILLED")
    assert (tracked["run_name"], tracked["tags"]["rollick_id"]) == ("run", record("run")["id"])
    assert mlflow.series(tracked, "learn/lr") == logged_series("run")["learn/lr"]
    assert tracked["metrics"]["learn/lr"] == 0.5 == float(tracked["params"]["algo.lr"])
    assert_tensorboard_has_all("run")


def test_a_metric_that_mlflow_refuses_holds_up_nothing_else(mlflow):
    too_long = "a" + "/" * 200  # its empty parts are spelt out, which takes it past MLflow's 250 characters
    with pytest.warns(rollick.RollickWarning, match="MLflow refuses the metric a///") as caught:
        run = train(2, {"track.mlflow.experiment": "picky"}, callbacks=[Calling(lambda own, _: own.log(too_long, 1))])
    (tracked,) = mlflow.runs("picky")
    assert len(caught) == 1 and tracked["status"] == "FINISHED"
    assert len(tracked["metrics"]) == len(logged_series(run)) - 1
    assert mlflow.series(tracked, "reward_mean") == logged_series(run)["reward_mean"]


def test_a_given_mlflow_run_is_joined_and_further_runs_go_under_it(mlflow, monkeypatch):
    experiment = mlflow.post("experiments/create", name="job")["experiment_id"]
    given = mlflow.post("runs/create", experiment_id=experiment, run_name="the job", start_time=1)["run"]["info"]
    monkeypatch.setenv("MLFLOW_RUN_ID", given["run_id"])
    first, second = (train(2, {"track.mlflow.experiment": "other", "seed": seed}) for seed in (1, 2))
    joined, nested = mlflow.runs("job")
    assert (joined["run_name"], joined["params"]["seed"], joined["status"]) == ("the job", "1", "FINISHED")
    assert (nested["tags"]["mlflow.parentRunId"], nested["params"]["seed"]) == (given["run_id"], "2")
    for tracked, run in ((joined, first), (nested, second)):
        assert mlflow.series(tracked, "reward_mean") == logged_series(run)["reward_mean"]


def test_a_wrong_password_from_a_private_file_is_one_warning(mongo):
    secret = Path("..", f"{Path.cwd().name}.url")
    secret.touch(0o600)
    secret.write_text(mongo.url(user=f"nobody:{QUOTED_PASSWORD}@") + "\n")
    with pytest.warns(rollick.RollickWarning, match="MongoDB.*Authentication failed") as caught:
        train(1, {"track.sacred.mongo.url_file": secret})
    assert len(caught) == 1 and sacred_entry()["status"] == "COMPLETED"
    assert_no_password(caught[0].message)


def test_servers_that_come_back_catch_up(mongo, mlflow, monkeypatch):
    with Line(mongo.port) as to_mongo, Line(mlflow.port) as to_mlflow, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rollick.RollickWarning)
        monkeypatch.setenv("MONGO_URL", mongo.url(to_mongo.server_address[1]) + "&serverSelectionTimeoutMS=1000")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", to_mlflow.url)
        to_mongo.is_cut = to_mlflow.is_cut = True
        with rollick.Trainer("CartPole-v1", TINY | everything("back")) as trainer:
            trainer.step()
            wait_until(lambda: trainer.trackers.report() or len(caught) == 2)
            trainer.step()
            to_mongo.is_cut = to_mlflow.is_cut = False
            wait_until(lambda: {"MongoDB", "MLflow"} <= trainer.trackers.places.keys())
            trainer.step()
    (tracked,), (stored,) = mlflow.runs("back"), mongo.find("back", "runs")
    assert len(caught) == 2 and (tracked["status"], stored["status"]) == ("FINISHED", "COMPLETED")
    assert mongo.series("back", stored) == logged_series(trainer.path)
    assert mlflow.series(tracked, "iteration") == logged_series(trainer.path)["iteration"]


def test_servers_that_die_mid_run_cost_a_warning_each(mongo, mlflow, monkeypatch):
    monkeypatch.setenv("MONGO_URL", mongo.url() + "&serverSelectionTimeoutMS=300")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.url.replace("://", f"://rl:{QUOTED_PASSWORD}@"))

    def stop_servers(callback, iteration):
        if iteration == 2:
            wait_until(lambda: {"MongoDB", "MLflow"} <= callback.trainer.trackers.places.keys())
            mongo.kill()
            mlflow.kill()

    with pytest.warns(rollick.RollickWarning) as caught:
        run = train(4, EVERY_CHECKPOINT | everything("lost"), callbacks=[Calling(stop_servers)])
    messages = sorted(str(warning.message) for warning in caught)
    assert [text.partition(":")[0] for text in messages] == ["Cannot log to MLflow", "Cannot log to MongoDB"]
    assert record(run)["status"] == "finished" and run_tools.saved_iterations(run) == [1, 2, 3, 4]
    assert sacred_entry()["series"] == logged_series(run) and assert_tensorboard_has_all(run)
    assert_no_password(messages)


def test_the_wait_at_the_end_is_bounded(monkeypatch):
    with Line(free_port()) as silent:
        silent.shutdown()  # it still takes connections, and never answers
        monkeypatch.setenv(
            "MONGO_URL", f"mongodb://127.0.0.1:{silent.server_address[1]}/?serverSelectionTimeoutMS=999999"
        )
        monkeypatch.setattr(session, "START_SECONDS", 0.1)
        monkeypatch.setattr(session, "END_SECONDS", 0.5)
        with pytest.warns(rollick.RollickWarning, match="MongoDB: it had not taken all after 0.5 s"):
            run = train(1, {"track.sacred": {"folder": None, "mongo": {"url_from": "MONGO_URL"}}})
    assert record(run)["status"] == "finished" and not Path("results").exists()


def test_the_command_reaches_only_the_named_servers_and_prints_one_value():
    variables = {"MLFLOW_TRACKING_URI": "http://127.0.0.1:5001", "CI": "", "PYTEST_CURRENT_TEST": ""}
    variables["MONGO_URL"] = f"mongodb://rl:{QUOTED_PASSWORD}@127.0.0.1:5002/?serverSelectionTimeoutMS=100"
    words = [*COMMAND, "train", "CartPole-v1", *as_arguments(TINY | everything("none")), "stop.iterations=2", "--json"]
    with Network() as network, Process(*words, network=network, **variables) as process:
        process.finish()
        assert json.loads(process.stdout)["iteration"] == 2 and process.stderr.count("warning: ") == 2
        assert network.foreign_ports() == {5001, 5002} and not network.outside_addresses()
        assert_no_password(process.stderr)
    assert "Reached stop.iterations" in sacred_entry()["output"]
