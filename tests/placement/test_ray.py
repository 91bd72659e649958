"""Workers as actors of a real Ray on this machine. tests/cluster has several nodes."""

import gc
import os
import runpy
import signal
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rollick
from rollick import InputError, RunError
from rollick.base.machine import usable_cores
from rollick.cluster.session import connect
from rollick.runs.files import UNFINISHED
from rollick.tasks.cabs.world import World
from support.cab_tables import HEADER, rows_of, write_table
from support.command import TESTS
from support.run_envs import Saving
from support.run_tools import TINY, assert_same_results, logged, record, resume, train
from support.storage_tools import wait_until
from support.sweep_tools import search, tune
from support.worker_checks import assert_only_the_hung_worker_is_replaced
from support.worker_envs import Far, Traced, marks

pytestmark = [pytest.mark.service, pytest.mark.xdist_group("ray")]
RAY = {"workers.count": 2, "workers.backend": "ray"}
RAW = {"algo.normalize_observations": False, "algo.normalize_values": False}


@pytest.fixture(scope="module", autouse=True)
def _one_ray_for_all():
    with connect("local", 120):
        yield


@pytest.fixture(autouse=True)
def _every_cpu_is_given_back():
    """With no help from the garbage collector, which may come at any time or never."""
    import ray

    gc.disable()
    try:
        yield
        wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])
    finally:
        gc.enable()


def test_ppo_gives_the_results_and_evaluations_of_an_inline_run():
    settings = {"env.count": 5, "eval": {"every_steps": 200, "episodes": 5, "stochastic": True}}
    assert_same_results(train(6, settings | RAY, Saving), train(6, settings, Saving))


def test_weights_enter_the_object_store_once_for_each_version(monkeypatch):
    import ray

    with rollick.Trainer("CartPole-v1", TINY | RAY | RAW) as trainer:
        put, calls = ray.put, []
        monkeypatch.setattr(ray, "put", lambda value: calls.append(value) or put(value))
        for _ in range(5):
            trainer.step()
    assert len(calls) == 5


@pytest.mark.parametrize("algo", ["impala", "apex"])
def test_an_asynchronous_algorithm_learns_cartpole_and_reports_its_lag(algo):
    settings = {"algo": algo, "threads": 1, "eval": {"every_steps": 20_000, "episodes": 10}, "stop.steps": 3_000_000}
    run = rollick.train("CartPole-v1", settings | RAY | {"stop.metric": {"eval/reward_mean": 475}}, quiet=True)
    assert run.stopped_by == "metric" and max(line.get("learn/policy_lag", 0) for line in run.history) > 0


def test_apex_on_a_cab_drivers_own_table_discounts_its_returns_by_the_hour():
    world, gamma = World.from_seed(5), 0.9
    settings = {"env.kwargs.travel_times": write_table([HEADER, *rows_of(world)]), "env.count": 2, "workers.count": 1}
    settings |= {"algo": {"gamma": gamma, "n_step": 2, "warmup": 0, "reward.scale": 1}, "net.hidden": [8], "threads": 1}
    example = TESTS.parent / "examples/cabs/apex.yaml"
    with rollick.Trainer(example, settings | {"track": None, "eval.every_steps": 10**9, "eval.episodes": 1}) as trainer:
        while "month/rides" not in (metrics := trainer.step()):
            assert metrics["iteration"] < 100
        batch = trainer.parts.policy_trainer.buffer.sample()
    assert sum(metrics[f"month/{use}_share"] for use in ("paid", "pickup", "waiting")) == pytest.approx(1)

    def place_and_clock(rows):
        return rows[:, :5].argmax(1), rows[:, 5:29].argmax(1) + 24 * rows[:, 29:].argmax(1)

    (place, clock), (last_place, last_clock) = (
        place_and_clock(own.observation) for own in (batch.inputs, batch.following)
    )
    hours, first = (last_clock - clock) % 168, (place, clock, batch.action[:, 0].astype(int))
    np.testing.assert_allclose(batch.discount, gamma**hours, rtol=1e-4)
    between, has_two = (world.next_place[first], world.next_clock[first]), hours > world.duration[first]
    second_reward = (batch.reward - world.reward[first]) / gamma ** world.duration[first]
    fits = (world.next_place[between] == last_place[:, None]) & (world.next_clock[between] == last_clock[:, None])
    fits &= np.isclose(world.reward[between], second_reward[:, None], atol=1e-2)
    assert has_two.mean() > 0.8 and np.where(has_two, fits.any(axis=1), second_reward == 0).all()


def test_a_request_that_this_machine_cannot_meet_is_refused_at_once():
    with pytest.raises(InputError, match=r"2 workers with 4096 CPUs each, but this machine has room for 0"):
        train(1, RAY | {"workers.cpus": 4096})


def test_one_seed_gives_each_env_a_stream_of_its_own_and_a_resume_the_saved_statistics():
    returns = {}

    class Keeping(rollick.Callback):
        def on_episode_end(self, episode):
            returns.setdefault(episode.env_index, episode.returns["agent"])

    # These observations lie near 100, so a worker without the statistics would act otherwise at its first step.
    first = train(3, {}, Saving)
    assert_same_results(resume(first, 8, RAY, env=Saving), train(8, {}, Saving, callbacks=[Keeping()]))
    assert len(set(returns.values())) == 4


def test_the_normaliser_counts_each_workers_rows_once_and_keeps_its_precision():
    settings = TINY | RAY | {"algo": "impala", "algo.minibatch": 16}
    with rollick.Trainer(Far, settings) as trainer:
        for _ in range(20):
            steps = trainer.step()["steps"]
        statistics = trainer.policy.weights()
    assert statistics["observation_normaliser.count"] == steps
    assert np.sqrt(statistics["observation_normaliser.variance"][0]) == pytest.approx(0.01, abs=1e-3)


def test_an_envs_exception_arrives_with_its_own_traceback():
    with pytest.raises(
        RunError, match=r'(?s)Worker 1 \(envs 2 to 3\) failed.*raise ZeroDivisionError\("the gearbox"\)'
    ):
        train(3, RAY, lambda: Traced("fail"))
    assert marks("closed") == marks("made") == ["0.0", "0.1", "1.0", "1.1"]


def test_a_hung_actor_is_replaced_and_a_slow_one_is_left_alive():
    settings = TINY | RAY | RAW | {"workers.timeout_seconds": 2}
    assert_only_the_hung_worker_is_replaced(settings)


def interrupt_after(*files):
    def interrupt():
        for name in files:
            wait_until(Path(name).exists)
            os.kill(os.getpid(), signal.SIGINT)

    Path("hold").touch()
    threading.Thread(target=interrupt, daemon=True).start()


def test_a_sweep_gives_a_trial_its_own_workers_and_an_interrupt_saves_it():
    holding = [{"id": "support.sweep_tools:Holding", "kwargs": {"name": "001", "iteration": 3}}]
    settings = {"workers.count": {"grid": [1, 0]}, "callbacks": holding, "tune.parallel": 1}
    interrupt_after("held")
    with pytest.raises(KeyboardInterrupt) as stopped:
        tune(settings | {"workers.backend": "ray"}, out="sweep")
    with_worker, held = stopped.value.run.trials
    assert (with_worker.status, held.status) == ("finished", "interrupted") and held.checkpoint
    assert with_worker.config["workers"]["backend"] == "ray"
    Path("hold").unlink()
    rollick.resume("sweep", {"tune.parallel": 0}, quiet=True)
    assert_same_results(with_worker.run, held.run)


def test_a_second_interrupt_ends_a_trial_that_does_not_pause():
    deaf = [{"id": "support.sweep_tools:Deaf", "kwargs": {"name": "", "iteration": 1}}]
    interrupt_after("held", "heard")
    with pytest.raises(KeyboardInterrupt):
        tune({"callbacks": deaf, "workers.backend": "ray", "tune.parallel": 1})


def test_trials_that_end_sooner_than_an_actor_starts_spread_over_the_cores(tmp_path):
    def short(config):
        (tmp_path / f"actor{os.getpid()}").touch()
        time.sleep(0.4 * (len(list(tmp_path.glob("actor*"))) < 2))
        return os.getpid()

    on_ray = {"workers.backend": "ray", "tune": {"parallel": "auto", "resources.cpus": 0.5}}
    assert len({trial.score for trial in search(short, {"x": {"grid": list(range(30))}} | on_ray).trials}) > 1


def test_a_trial_whose_actor_dies_is_tried_again_and_the_idle_actor_then_serves_the_next(tmp_path):
    def dies_once(config):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(7)
        return os.getpid()

    sweep = search(dies_once, {"x": {"grid": [1, 2]}, "workers.backend": "ray", "tune.parallel": 1})
    first, second = sweep.trials
    assert first.status == "finished" and first.score == second.score


def test_a_trial_whose_folder_cannot_be_sent_back_is_tried_again(tmp_path, monkeypatch):
    obstacle = tmp_path / f"sweep/trials/.000-seed0.incoming{UNFINISHED}"

    def blocks_once(config):
        if obstacle.exists():
            obstacle.unlink()
            return 2
        obstacle.parent.mkdir(exist_ok=True)
        obstacle.touch()
        return 1

    # Without its marker, the actor takes the sweep's folder to be on another machine.
    no_marker = SimpleNamespace(NamedTemporaryFile=lambda **_: nullcontext(SimpleNamespace(name="missing")))
    monkeypatch.setattr("rollick.placement.trials.ray_pool.tempfile", no_marker)
    settings = {"x": {"grid": [1]}, "workers.backend": "ray", "tune.parallel": 1}
    (trial,) = search(blocks_once, settings, out=tmp_path / "sweep").trials
    assert (trial.score, record(trial.run)["status"]) == (2, "finished")


def test_a_sweep_with_many_actors_asks_an_autoscaler_for_room_for_several_more(monkeypatch):
    def count_pending(config):
        import ray

        def pending():
            return sum(group["state"] == "PENDING" for group in ray.util.placement_group_table().values())

        deadline = time.monotonic() + 20
        while config["x"] == 1 and pending() < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        return pending()

    monkeypatch.setattr("rollick.placement.trials.ray_pool._ACTORS_PER_EXTRA_REQUEST", 1)
    on_ray = {"workers.backend": "ray", "tune": {"parallel": 2, "resources.cpus": usable_cores()}}
    assert search(count_pending, {"x": {"grid": [1, 2]}} | on_ray).trials[0].score == 2


def test_a_trial_gets_its_workers_resources_which_an_idle_actor_of_another_size_gives_up():
    cpus = usable_cores() / 2
    workers = {"backend": "ray", "count": {"grid": [0, 1]}, "cpus": cpus}
    callbacks = ["support.sweep_tools:NotingResources"]
    sweep = tune({"workers": workers, "callbacks": callbacks, "tune": {"parallel": 1, "resources.cpus": cpus}})
    assert [logged(trial.run)[-1]["reserved_cpus"] for trial in sweep.trials] == [cpus, 2 * cpus]


def test_a_trial_that_the_cluster_has_no_room_for_is_reported():
    with pytest.raises(InputError, match="The next needs 4096 CPUs"):
        tune({"workers": {"backend": "ray", "wait_seconds": 1}, "tune": {"parallel": 1, "resources.cpus": 4096}})


CRASH_ONCE = """
import pathlib, rollick

class Crash(rollick.Callback):
    def on_iteration(self, metrics):
        marker = pathlib.Path(__file__).with_name("crashed")
        if metrics["iteration"] == 12 and not marker.exists():
            marker.touch()
            raise ZeroDivisionError("the simulator gave up")
"""


def test_the_example_trainable_is_restored_by_ray_tune_and_ends_as_an_unbroken_run(tmp_path):
    example = runpy.run_path(str(TESTS.parent / "examples/ray_tune_trainable.py"))
    settings = TINY | {"stop.iterations": 13}
    Path("crash.py").write_text(CRASH_ONCE)
    best = example["search"](settings | {"callbacks": [f"{tmp_path}/crash.py:Crash"]}, samples=1)
    assert [resume["resume"] for resume in record(best.checkpoint.path)["resumes"]] == ["exact"]
    unbroken = rollick.train(example["SETTINGS"], settings, quiet=True)
    assert_same_results(best.checkpoint.path, unbroken)
    assert best.metrics["reward_mean"] == unbroken.metrics["reward_mean"]
