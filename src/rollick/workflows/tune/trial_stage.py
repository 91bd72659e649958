"""A worker's part of a sweep: takes one trial from wherever its folder stands to the end of a stage.

A leg keeps nothing in memory for the next. So any worker can do it, and doing it twice does no harm.
"""

import copy
import inspect
import math
import numbers
import secrets
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from rollick.base import trust, yaml_text
from rollick.base.errors import InputError, RollickError, brief, did_you_mean
from rollick.base.machine import only_cores
from rollick.base.secret_values import filled_in, missing_secrets
from rollick.config.run import StopConfig
from rollick.config.run_trust import needing_trust
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory
from rollick.placement.trials.tasks import Task
from rollick.runs import files, locate, metrics_log
from rollick.runs.checkpoint import CONFIG
from rollick.runs.folder import RunFolder, read_record
from rollick.runs.metrics_log import Metrics
from rollick.runs.storage.mirror import Mirror
from rollick.runs.sweep_folder import bring_up_to_date, wait_for_writer
from rollick.training.interrupts import Interrupts
from rollick.training.provenance import provenance
from rollick.training.trainer import Trainer
from rollick.workflows.run import Run
from rollick.workflows.scoring import score_in
from rollick.workflows.train import run_trainer

BUDGETS = ("steps", "iterations", "seconds")
_ORPHAN_SECONDS = 20.0
"""The workers of a sweep that was killed outlive it by a few seconds, and hold their trials' folders until then."""


class TrialStage(NamedTuple):
    config: dict[str, Any]
    until: float
    """A share of the trial's budget."""
    stage: int
    """How many legs came before."""


class Exam(NamedTuple):
    episodes: int
    seed: int
    config: dict[str, Any]


class Outcome(NamedTuple):
    status: str
    score: float | None
    steps: int
    seconds: float
    hint: str | None = None
    """Given if the trial has never logged the metric."""


class _Told(Interrupts):
    """The driver takes the signals, and says when to pause."""

    def __init__(self, is_paused: Callable[[], bool]) -> None:
        super().__init__()
        self._is_paused = is_paused

    def _signals_to_take(self) -> list[int]:
        return []

    def requested(self) -> bool:
        if self._is_paused():
            self.signal_number = signal.SIGTERM
        return super().requested()


def _scaled(stop: Mapping[str, Any], share: float) -> dict[str, Any]:
    budgets = {name: stop[name] * share for name in BUDGETS if stop.get(name) is not None}
    return {name: value if name == "seconds" else math.ceil(round(value, 6)) for name, value in budgets.items()}


def _count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**63 else 0


def _seconds_in(history: list[Metrics]) -> float:
    return score_in(history, "seconds") or 0.0


def claim(folder: Path, config: dict[str, Any]) -> None:
    """The sweep's code is the user's, or they have trusted it. Any other that the folder names is still refused."""
    if run_id := read_record(folder).get("id"):
        trust.remember(str(run_id), needing_trust(ConfigSource(config)))


def create_folder(folder: Path, config: dict[str, Any], mirror: Mirror | None = None, **record: Any) -> RunFolder:
    facts = {"id": secrets.token_hex(16), "status": "running", **provenance(), "resumes": [], **record}
    return RunFolder.create(folder, "", yaml_text.dump(config), facts, mirror)


class Runner(NamedTuple):
    factory: Factory | None
    function: Callable[..., Any] | None
    metric: str

    def __call__(self, task: Task, is_paused: Callable[[], bool]) -> Outcome | dict[str, Any]:
        folder, work = task.folder, task.work
        wait_for_writer(folder, _ORPHAN_SECONDS, is_paused)
        if (storage := work.config.get("storage")) and locate.is_run(folder):  # a lost node may have sent more
            bring_up_to_date(folder, f"{storage}/{folder.name}")
        with only_cores(math.ceil(task.resources.cpus)):
            if isinstance(work, Exam):
                return self._examine(folder, work)
            if read_record(folder).get("status") == "finished" and not storage:
                return self._outcome("finished", folder, None)
            return self._call(folder, work) if self.function else self._train(folder, work, is_paused)

    def _train(self, folder: Path, leg: TrialStage, is_paused: Callable[[], bool]) -> Outcome:
        config = leg.config

        def start(interrupts: Interrupts) -> Trainer:
            if locate.is_run(folder):
                claim(folder, config)
                trainer = Trainer.restore(folder, config, env=self.factory, _interrupts=interrupts, _is_trial=True)
            else:
                env = {"env": self.factory} if self.factory else None
                trainer = Trainer(config, env, out=folder, _interrupts=interrupts, _is_trial=True)
            trainer.folder.is_trial = True
            trainer._pause = StopConfig(**_scaled(config["stop"], leg.until)) if leg.until < 1 else None
            return trainer

        try:
            run = run_trainer(start, _Told(is_paused), quiet=True, verbose=False)
        except SystemExit:  # any other exit has become a RunError
            if not is_paused():  # a callback's own `evaluate` took the signal, and the sweep has yet to hear of it
                raise
            return self._outcome("interrupted", folder, None)
        return self._outcome("paused" if run.stopped_by == "scheduler" else "finished", folder, run.metrics)

    def _outcome(self, status: str, folder: Path, last: Metrics | None) -> Outcome:
        lines = [last] if last and self.metric in last else metrics_log.read_history(folder) or [last or {}]
        names = {name for line in lines for name in line}
        hint = did_you_mean(self.metric, names) or f" It logs {', '.join(sorted(names))}."
        counts = lines[-1].get("steps", 0), _seconds_in(lines)
        return Outcome(status, score_in(lines, self.metric), *counts, None if self.metric in names else hint)

    def _call(self, path: Path, leg: TrialStage) -> Outcome:
        """The user's function, in a run folder that has no checkpoints."""
        assert self.function is not None
        if (record := read_record(path)).get("status") == "finished":
            return self._outcome("finished", path, None)
        history = metrics_log.read_history(path)
        config, status = copy.deepcopy(leg.config), "paused" if leg.until < 1 else "finished"
        if _count(record.get("stages")) > leg.stage:  # sweep.json missed that call, and another would advance its state
            return self._outcome(status, path, None)
        storage = config.pop("storage", None)
        mirror = Mirror(storage, None, lambda: False) if storage else None
        with closing(
            _reopened(path, config, mirror) if locate.is_run(path) else create_folder(path, config, mirror)
        ) as folder:
            folder.is_trial = True
            budget = _scaled(config["stop"], leg.until) if leg.until < 1 else {}
            config |= {"stop": config["stop"] | budget} if budget else {}
            steps, started = ConfigSource(config).get("stop", "steps"), time.perf_counter()
            try:
                wants_folder = "folder" in inspect.signature(self.function).parameters
                found = self._as_metrics(self.function(config, **({"folder": path} if wants_folder else {})))
            except Exception as error:
                with suppress(RollickError):
                    folder.update_record(status="failed", error=f"{type(error).__name__}: {error}")
                raise
            seconds = _seconds_in(history) + time.perf_counter() - started
            counts = {"steps": _count(steps), "iteration": len(history) + 1}
            line = {"seconds": seconds} | found | {name: _count(found.get(name, own)) for name, own in counts.items()}
            folder.log(line)
            folder.update_record(status=status, error=None, stages=leg.stage + 1)
        return self._outcome(status, path, line)

    def _as_metrics(self, result: Any) -> Metrics:
        found = result.metrics if isinstance(result, Run) else result
        named = found if isinstance(found, Mapping) else {self.metric: found}
        plain = {str(name): value.item() if getattr(value, "ndim", 1) == 0 else value for name, value in named.items()}
        metrics = {name: float(value) for name, value in plain.items() if isinstance(value, numbers.Real)}
        if not metrics:
            raise InputError(f"The function returned {brief(result)}. Return a number, a dict of numbers, or a Run.")
        return metrics

    def _examine(self, folder: Path, exam: Exam) -> dict[str, Any]:
        from rollick.workflows.evaluate.api import evaluate

        claim(folder, exam.config)
        stored = yaml_text.read_file(folder / CONFIG).value
        if missing_secrets(stored):  # the trial was fetched from storage
            files.replace_config(folder / CONFIG, yaml_text.dump(filled_in(stored, exam.config)).encode())
        own_env = None if exam.config["eval"]["env"].get("id") else self.factory
        options: dict[str, Any] = {"episodes": exam.episodes, "seed": exam.seed, "env": own_env, "quiet": True}
        found = evaluate(folder, {"workers.count": 0}, stochastic=exam.config["eval"]["stochastic"], **options)
        return {"seed": exam.seed, **{key: getattr(found, key) for key in ("episodes", "reward_mean", "reward_ci95")}}


def _reopened(path: Path, config: dict[str, Any], mirror: Mirror | None) -> RunFolder:
    folder = RunFolder(path)
    try:
        folder.record = read_record(path)
        if mirror:
            mirror.rejoin(path, str(folder.record.get("id")), None)
        folder.write_config(yaml_text.dump(config))
        folder.update_record(status="running")
        folder.mirror_to(mirror)
    except BaseException:
        folder.close()
        raise
    return folder
