"""A worker's part of a sweep: takes one trial from wherever its folder stands to the end of a stage.

A stage keeps nothing in memory for the next. So any worker can run it, and running it twice does no harm.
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
from rollick.base.errors import InputError, RollickError, brief
from rollick.base.foreign_names import metric_hint
from rollick.base.machine import only_cores
from rollick.base.secret_values import filled_in, missing_secrets
from rollick.config.run import StopConfig
from rollick.config.run_trust import needing_trust
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory
from rollick.placement.trials.tasks import Task
from rollick.runs import files, locate, metrics_log
from rollick.runs.checkpoint import CONFIG
from rollick.runs.folder import RunFolder
from rollick.runs.metrics_log import Metrics
from rollick.runs.record import read_record
from rollick.runs.sweep_folder import bring_up_to_date, wait_for_writer
from rollick.runs.sweep_record import Status
from rollick.runs.sync.mirror import Mirror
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
    number: int
    """How many stages came before."""


class FinalEvaluation(NamedTuple):
    episodes: int
    seed: int
    config: dict[str, Any]


class Outcome(NamedTuple):
    status: Status
    score: float | None
    steps: int
    seconds: float
    hint: str | None = None
    """What the trial logs instead, if it has never logged the metric."""


class _DriverInterrupts(Interrupts):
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


def trust_run(folder: Path, config: dict[str, Any]) -> None:
    """Trusts the code that `config` names, as the user has for the sweep. Other code in the folder stays untrusted."""
    if run_id := read_record(folder).get("id"):
        trust.remember(str(run_id), needing_trust(ConfigSource(config)))


def create_folder(folder: Path, config: dict[str, Any], mirror: Mirror | None = None) -> RunFolder:
    facts = {"id": secrets.token_hex(16), "status": "running", **provenance(), "resumes": []}
    return RunFolder.create(folder, "", yaml_text.dump(config), facts, mirror)


def _reopen(folder: RunFolder, config: dict[str, Any], mirror: Mirror | None) -> None:
    folder.record = read_record(folder.path)
    if mirror:
        mirror.rejoin(folder.path, str(folder.record.get("id")), None)
    folder.write_config(yaml_text.dump(config))
    folder.update_record(status="running")
    folder.mirror_to(mirror)


class Runner(NamedTuple):
    """What a worker calls for each task."""

    factory: Factory | None
    function: Callable[..., Any] | None
    metric: str

    def __call__(self, task: Task, is_paused: Callable[[], bool]) -> Outcome | dict[str, Any]:
        folder, work = task.folder, task.work
        wait_for_writer(folder, _ORPHAN_SECONDS, is_paused)
        if (storage := work.config.get("storage")) and locate.is_run(folder):  # a lost node may have sent more
            bring_up_to_date(folder, f"{storage}/{folder.name}")
        with only_cores(math.ceil(task.resources.cpus)):
            if isinstance(work, FinalEvaluation):
                return self._evaluate(folder, work)
            if read_record(folder).get("status") == "finished" and not storage:
                return self._outcome("finished", folder, None)
            return self._call(folder, work) if self.function else self._train(folder, work, is_paused)

    def _train(self, folder: Path, stage: TrialStage, is_paused: Callable[[], bool]) -> Outcome:
        config = stage.config

        def start(interrupts: Interrupts) -> Trainer:
            if locate.is_run(folder):
                trust_run(folder, config)
                trainer = Trainer.restore(folder, config, env=self.factory, _interrupts=interrupts, _is_trial=True)
            else:
                env = {"env": self.factory} if self.factory else None
                trainer = Trainer(config, env, out=folder, _interrupts=interrupts, _is_trial=True)
            trainer.folder.is_trial = True
            trainer._pause = StopConfig(**_scaled(config["stop"], stage.until)) if stage.until < 1 else None
            return trainer

        try:
            run = run_trainer(start, _DriverInterrupts(is_paused), quiet=True, verbose=False)
        except SystemExit:  # any other exit has become a RunError
            if not is_paused():  # a callback's own `evaluate` took the signal, and the sweep has not noticed yet
                raise
            return self._outcome("interrupted", folder, None)
        return self._outcome("paused" if run.stopped_by == "scheduler" else "finished", folder, run.metrics)

    def _outcome(self, status: Status, folder: Path, last: Metrics | None) -> Outcome:
        lines = [last] if last and self.metric in last else metrics_log.read_history(folder) or [last or {}]
        names = {name for line in lines for name in line}
        hint = metric_hint(self.metric, names) or f" It logs {', '.join(sorted(names))}."
        counts = lines[-1].get("steps", 0), score_in(lines, "seconds") or 0.0
        return Outcome(status, score_in(lines, self.metric), *counts, None if self.metric in names else hint)

    def _call(self, path: Path, stage: TrialStage) -> Outcome:
        """Calls the user's function, in a run folder that has no checkpoints."""
        assert self.function is not None
        if (record := read_record(path)).get("status") == "finished":
            return self._outcome("finished", path, None)
        history = metrics_log.read_history(path)
        config = copy.deepcopy(stage.config)
        status: Status = "paused" if stage.until < 1 else "finished"
        if _count(record.get("stages")) > stage.number:  # sweep.json missed this call, which must not be repeated
            return self._outcome(status, path, None)
        storage = config.pop("storage", None)
        mirror = Mirror(storage, None, lambda: False) if storage else None
        exists = locate.is_run(path)
        with closing(RunFolder(path) if exists else create_folder(path, config, mirror)) as folder:
            if exists:
                _reopen(folder, config, mirror)
            folder.is_trial = True
            if stage.until < 1:
                config["stop"] |= _scaled(config["stop"], stage.until)
            steps = ConfigSource(config).get("stop", "steps")
            started = time.perf_counter()
            try:
                wants_folder = "folder" in inspect.signature(self.function).parameters
                result = self.function(config, folder=path) if wants_folder else self.function(config)
                metrics = self._as_metrics(result)
            except Exception as error:
                with suppress(RollickError):
                    folder.update_record(status="failed", error=f"{type(error).__name__}: {error}")
                raise
            seconds = (score_in(history, "seconds") or 0.0) + time.perf_counter() - started
            counts = {"steps": _count(steps), "iteration": len(history) + 1}
            counts = {name: _count(metrics.get(name, default)) for name, default in counts.items()}
            line = {"seconds": seconds} | metrics | counts
            folder.log(line)
            folder.update_record(status=status, error=None, stages=stage.number + 1)
        return self._outcome(status, path, line)

    def _as_metrics(self, result: Any) -> Metrics:
        returned = result.metrics if isinstance(result, Run) else result
        named = returned if isinstance(returned, Mapping) else {self.metric: returned}
        plain = {str(name): value.item() if getattr(value, "ndim", 1) == 0 else value for name, value in named.items()}
        metrics = {name: float(value) for name, value in plain.items() if isinstance(value, numbers.Real)}
        if not metrics:
            raise InputError(f"The function returned {brief(result)}. Return a number, a dict of numbers, or a Run.")
        return metrics

    def _evaluate(self, folder: Path, work: FinalEvaluation) -> dict[str, Any]:
        from rollick.workflows.evaluate.api import evaluate

        trust_run(folder, work.config)
        stored = yaml_text.read_file(folder / CONFIG).value
        if missing_secrets(stored):  # the trial was fetched from storage
            files.replace_config(folder / CONFIG, yaml_text.dump(filled_in(stored, work.config)).encode())
        env = None if work.config["eval"]["env"].get("id") else self.factory
        options: dict[str, Any] = {"episodes": work.episodes, "seed": work.seed, "env": env, "quiet": True}
        result = evaluate(folder, {"workers.count": 0}, stochastic=work.config["eval"]["stochastic"], **options)
        return {"seed": work.seed, **{key: getattr(result, key) for key in ("episodes", "reward_mean", "reward_ci95")}}
