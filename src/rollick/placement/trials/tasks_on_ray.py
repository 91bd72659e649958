"""Has Ray Tune place tasks on a cluster, in actors that it reuses.

Each task is one of Tune's trials, and the docket is its searcher. So Tune keeps nothing that is needed later: its own
state is pickles, and its checkpoints would need a disk that all nodes share.
"""

import os
import pickle
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rollick.base.errors import InputError, count_of
from rollick.cluster.driver import same_handlers, with_variables
from rollick.cluster.session import Session
from rollick.placement.config import WorkersConfig
from rollick.placement.ipc import relay, shipping
from rollick.placement.ipc.transport import Message
from rollick.placement.trials.syncing import Syncer, SyncServer
from rollick.placement.trials.tasks import Resources, Task, TrialQueue
from rollick.placement.worker.ray_actor import Actor

_ASK_EVERY_SECONDS, _GIVE_BACK_EVERY_SECONDS = 0.25, 5.0
_LONGEST_START_SECONDS = 30.0
_OVERBOOKING = 1.125
"""What waits beyond the cluster's size makes an autoscaler add nodes."""
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1e9",
    "TUNE_WARN_THRESHOLD_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Desk(SyncServer):
    """An actor beside the driver, which the others ask for what they cannot see."""

    def __init__(self, parcel: shipping.SerializedPayload) -> None:
        self._parcel, self._is_paused = parcel, False
        self._work: dict[Path, bytes] = {}

    def hold_work(self, folder: Path, work: bytes) -> None:
        """A task's work may hold secrets, and Tune writes whatever it carries to Ray's folder."""
        self._work[folder] = work

    def work(self, folder: Path) -> bytes:
        return self._work[folder]

    def parcel(self) -> shipping.SerializedPayload:
        return self._parcel

    def pause(self) -> None:
        self._is_paused = True

    def is_paused(self) -> bool:
        return self._is_paused


class _Hand(tune.Trainable):  # type: ignore[misc]
    def setup(self, config: dict[str, Any]) -> None:
        self._actor, self._desk = Actor(), ray.get_actor(config["desk"])
        self._parcel = self._ask("parcel")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def cleanup(self) -> None:
        self._actor.worker.remove_copies()
        sys.unraisablehook = lambda _: None  # Ray's SIGTERM may arrive as it exits, and would print a traceback

    def _ask(self, method: str, *arguments: Any) -> Any:
        return ray.get(getattr(self._desk, method).remote(*arguments))

    def step(self) -> dict[str, Any]:
        task, loan = pickle.loads(self.config["task"]), None
        task = task._replace(work=pickle.loads(self._ask("work", task.folder)))
        with ExitStack() as resources:
            if not os.path.exists(self.config["mark"]):  # noqa: PTH110 (never raises)
                scratch = tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir())
                own = Path(resources.enter_context(scratch), task.folder.name)
                loan, task = Syncer(self._ask, task.folder, own), task._replace(folder=own)
                resources.callback(loan.give_back)
            resources.enter_context(self._keeping_in_touch(loan))
            kind, value, _, notices = self._actor.answer("run_task", False, 0, self._parcel, task)
        self._parcel = None if kind == "reply" else self._parcel
        return {"answer": pickle.dumps((Message(kind, value), notices)), "done": True}

    @contextmanager
    def _keeping_in_touch(self, loan: Syncer | None) -> Iterator[None]:
        ended = threading.Event()

        def keep() -> None:
            given_back = time.monotonic()
            while not ended.wait(_ASK_EVERY_SECONDS):
                if self._ask("is_paused"):
                    self._actor.worker.pause()
                if loan and time.monotonic() > given_back + _GIVE_BACK_EVERY_SECONDS:
                    loan.give_back()
                    given_back = time.monotonic()

        (thread := threading.Thread(target=keep, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


class _Forgetful:
    """Tune saves its parts as it goes, and these hold the whole sweep."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Feed(_Forgetful, tune.search.Searcher):  # type: ignore[misc]
    def __init__(self, docket: TrialQueue, most: int | None, common: dict[str, str], notices: relay.Notices) -> None:
        super().__init__()
        self._docket, self._most, self._common, self._notices = docket, most, common, notices
        self.tasks: dict[str, Task] = {}

    def suggest(self, trial_id: str) -> Any:
        is_open = not self._docket.is_interrupted() and len(self.tasks) != self._most and self._has_room()
        if task := self._docket.take() if is_open else None:
            self.tasks[trial_id] = task
            ray.get(ray.get_actor(self._common["desk"]).hold_work.remote(task.folder, pickle.dumps(task.work)))
            return self._common | {"task": pickle.dumps(task._replace(work=None))}
        return None if self.tasks else self.FINISHED

    def _has_room(self) -> bool:
        """Tasks are taken as late as may be, since a search chooses better with more results."""
        has = ray.cluster_resources()
        held = _total([needs for task in self.tasks.values() for needs in (task.needs, *task.helpers)])
        return all(amount <= has.get(name, 0) * _OVERBOOKING for name, amount in _bundle(held).items())

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Watch` hears of it too, and with the cause of an error."""

    def settle(self, trial: Any) -> None:
        answer = Message("death", f"was lost ({type(trial.get_error()).__name__})")
        if packed := trial.last_result.get("answer"):
            answer, notices = pickle.loads(packed)
            for notice in notices:
                self._notices.add(notice)
        self._docket.settle(self.tasks.pop(trial.trial_id), answer)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _NewestFirst(_Forgetful, tune.schedulers.FIFOScheduler):  # type: ignore[misc]
    """Chooses the trial that gets a freed actor. Tune then kills the actor that was starting for that trial.

    With its own choice, the oldest, tasks that end sooner than an actor starts would never spread beyond one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._waiting_since: dict[Any, float] = {}
        self._controller: Any = None

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._waiting_since[trial], self._controller = time.monotonic(), tune_controller

    def end_actors(self) -> None:
        """After an interrupt Tune leaves them running, and their resources taken, until its garbage is collected."""
        if self._controller is not None:
            self._controller._tune_controller._actor_manager.cleanup()

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        waiting = {trial: since for trial, since in self._waiting_since.items() if trial.status == "PENDING"}
        self._waiting_since = waiting
        overdue = (trial for trial, since in waiting.items() if time.monotonic() > since + _LONGEST_START_SECONDS)
        return next(overdue, None) or next(reversed(waiting), None)


class _Ended(BaseException):
    """Ends Tune's loop after an interrupt. As no Exception, it spares Tune's wait for tasks that cannot pause."""


class _Watch(_Forgetful, tune.Callback):  # type: ignore[misc]
    def __init__(self, docket: TrialQueue, feed: _Feed, desk: Any, wait_seconds: float, notices: relay.Notices) -> None:
        self._docket, self._feed, self._desk, self._notices = docket, feed, desk, notices
        self._wait_seconds, self._busy_at = wait_seconds, time.monotonic()
        self._ended: list[Any] = []

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._ended.append(trial)

    on_trial_error = on_trial_complete

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        while self._ended:
            self._feed.settle(self._ended.pop(0))
        self._notices.issue_warnings()
        self._docket.tick()
        tasks = self._feed.tasks
        running = [tasks[trial.trial_id] for trial in trials if trial.trial_id in tasks and trial.status == "RUNNING"]
        if self._docket.is_interrupted():
            self._desk.pause.remote()
            if not any(task.can_pause for task in running):
                raise _Ended
        if running or not tasks:
            self._busy_at = time.monotonic()
        elif time.monotonic() > self._busy_at + self._wait_seconds:
            raise InputError(_shortage(next(iter(tasks.values())), self._wait_seconds))


def _bundle(needs: Resources) -> dict[str, float]:
    return {name: amount for name, amount in (("CPU", needs.cpus), ("GPU", needs.gpus)) if amount}


def _total(needs: Sequence[Resources]) -> Resources:
    return Resources(sum(own.cpus for own in needs), sum(own.gpus for own in needs))


def _resources(config: dict[str, Any]) -> Any:
    task = pickle.loads(config["task"])
    return tune.PlacementGroupFactory([_bundle(task.needs), *filter(None, map(_bundle, task.helpers))])


def _shortage(task: Task, seconds: float) -> str:
    has, free = ray.cluster_resources(), ray.available_resources()
    helpers = _total(task.helpers)
    more = f", and {helpers.cpus:g} CPUs and {helpers.gpus:g} GPUs for its workers" if task.helpers else ""
    return (
        f"No trial could start for {seconds:g} s. The next needs {task.needs.cpus:g} CPUs and {task.needs.gpus:g} GPUs "
        f"on one node{more}. Ray has {count_of(sum(node['Alive'] for node in ray.nodes()), 'node')} with "
        f"{has.get('CPU', 0):g} CPUs ({free.get('CPU', 0):g} free) and {has.get('GPU', 0):g} GPUs "
        f"({free.get('GPU', 0):g} free). Resume with lower tune.resources, or a longer workers.wait_seconds."
    )


def run_on_ray(
    docket: TrialQueue, payload: shipping.Payload, most: int | None, session: Session, config: WorkersConfig, root: Path
) -> None:
    """Tasks' folders lie under `root`. A node that sees it works there, and any other borrows the folder."""
    parcel, name = shipping.pack_for_ray(payload, config.files, on_this_machine=session.is_local), secrets.token_hex(8)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    with ExitStack() as resources, suppress(_Ended):
        desk = ray.remote(num_cpus=0, scheduling_strategy=here)(_Desk).options(name=name).remote(parcel)
        resources.callback(ray.kill, desk)
        resources.callback((notices := relay.Notices()).close)
        mark = resources.enter_context(tempfile.NamedTemporaryFile(dir=root, prefix=".mark-")).name
        state = resources.enter_context(tempfile.TemporaryDirectory(prefix="rollick-tune-"))
        waiting = int(ray.cluster_resources().get("CPU", 0)) + 2
        resources.enter_context(with_variables(_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(waiting)}))
        resources.enter_context(same_handlers())
        feed = _Feed(docket, most, {"desk": name, "mark": mark}, notices)
        watch, scheduler = _Watch(docket, feed, desk, config.wait_seconds, notices), _NewestFirst()
        try:
            tune.run(
                tune.with_resources(_Hand, _resources),
                name="sweep",
                storage_path=state,
                search_alg=feed,
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                callbacks=[watch],
                trial_dirname_creator=lambda trial: str(trial.trial_id),
                raise_on_failed_trial=False,
                verbose=0,
            )
        except (_Ended, KeyboardInterrupt, SystemExit):
            scheduler.end_actors()
            raise
