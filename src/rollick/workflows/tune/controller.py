"""Decides which trial of a sweep runs next, and enters each result in the sweep's record."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rollick.base.errors import RollickError, warn
from rollick.base.machine import usable_cores
from rollick.base.passwords import without_passwords
from rollick.placement.ipc.transport import Message
from rollick.placement.trials.tasks import Task
from rollick.runs import locate
from rollick.runs.folder import RunFolder
from rollick.runs.fork import fork
from rollick.runs.record import read_record
from rollick.runs.sweep_folder import SweepFolder
from rollick.runs.sweep_record import TRIALS, PointEntry, Status, TrialEntry
from rollick.workflows.tune.plan import Plan
from rollick.workflows.tune.space import Choice
from rollick.workflows.tune.trial_stage import FinalEvaluation, Outcome, TrialStage, create_folder, trust_run

_RETRIES_AFTER_A_DEATH = 2
_LONGEST_ERROR = 8000
_FINAL_EVAL_SEED = 2000
"""It differs from the default seeds of evaluations during training, and of `rollick eval`."""


class SweepController:
    """The `TrialQueue` of a sweep. It decides from the record alone, so a resumed sweep goes on as it would have."""

    def __init__(self, plan: Plan, folder: SweepFolder, is_interrupted: Callable[[], bool], *, is_own: bool) -> None:
        self.plan = plan
        self.folder = folder
        self.record = folder.record
        self.is_interrupted = is_interrupted
        self._is_own = is_own
        self.cores: int | None = usable_cores()
        """None unless all trials share one machine."""
        self.on_ended: Callable[[PointEntry, TrialEntry], None] = lambda point, trial: None
        self.on_tick: Callable[[], None] = lambda: None
        self.is_bad_input = True
        """Whether every failure so far came from bad input."""
        self._running: dict[Path, tuple[PointEntry, TrialEntry]] = {}
        self._deaths = Counter[Path]()
        self._has_all_points = self._has_evaluated = False
        self.metric_hint = ""
        """What the trials log instead of the metric."""
        # A sweep halts once if no trial logs the metric. A user who resumes it expects that from later trials.
        self._may_halt = not any(trial.scores for _, trial in self.record.all_trials())
        self._may_halt &= plan.settings.get("eval", "allow_missing") is not True
        for point in self.record.points:
            point.task = plan.task_number(Choice(point.branch, point.values))
        present = [path.name.partition("-")[0] for path in (folder.path / TRIALS).glob("[0-9]*-seed*")]
        # A folder may have reached the storage, and the record of its point not. Its number is not used again.
        taken = [int(name) for name in present if name.isdecimal()] + [point.number for point in self.record.points]
        self._next_number = max(taken, default=-1) + 1
        self._reopen()

    def _reopen(self) -> None:
        """Failed trials get another try, since the fault may have been fixed, unless PBT has replaced them."""
        stage = max((point.stage for point in self.record.points), default=0)
        for point, trial in self.record.all_trials():
            is_left_behind = self.plan.config.scheduler == "pbt" and point.stage < stage
            if trial.status == "running" or (trial.status == "failed" and not is_left_behind):
                trial.status = "interrupted"
                trial.error = None
            elif trial.status == "stopped":
                trial.status = "paused"
            self.folder.mirror_trial(self.path_of(point, trial))
        self._fork_folders()

    def path_of(self, point: PointEntry, trial: TrialEntry) -> Path:
        return self.folder.path.joinpath(*point.folder_of(trial))

    def _add(self, choice: Choice, parent: PointEntry | None = None) -> None:
        first = self.plan.first_seed_at(choice)
        trials = [TrialEntry(seed=first + offset) for offset in range(self.plan.config.seeds)]
        point = PointEntry(number=self._next_number, branch=choice.branch, values=choice.values, trials=trials)
        point.task = self.plan.task_number(choice)
        if parent:
            point.parent = parent.number
            point.stage = point.forked_at = parent.stage
            point.trials = [trial.model_copy(deep=True) for trial in parent.trials]
        self.record.points.append(point)
        self._next_number += 1

    def _by_number(self, number: int) -> PointEntry:
        return next(point for point in self.record.points if point.number == number)

    def _fork_folders(self) -> None:
        """Copies the runs of PBT's new points, and mirrors them, before their parents train on."""
        for point in self.record.points:
            for index, trial in enumerate(point.trials):
                is_new = trial.status in ("paused", "finished") and len(trial.scores) <= point.forked_at
                if point.parent is not None and is_new and not (path := self.path_of(point, trial)).exists():
                    parent = self._by_number(point.parent)
                    fork(self.path_of(parent, parent.trials[index]), path)
                    self.folder.mirror_trial(path)

    def tick(self) -> None:
        self.folder.catch_up()
        self.on_tick()

    def decide(self) -> None:
        """Lets the search add points, and the scheduler promote and copy them."""
        count = len(self.record.points)
        if not self._has_all_points and not (self.plan.search.is_adaptive and any(self._due())):
            more = self.plan.search.more(self.record.points)
            for choice in more:
                self._add(choice)
            self._has_all_points = not (more and self.plan.search.is_adaptive)
        stages = [point.stage for point in self.record.points]
        for parent, choice in self.plan.scheduler.decide(self.record, has_all_points=self._has_all_points):
            self._add(choice, parent)
        if not self._running and not any(self._due()):
            self._conclude_search()
        if len(self.record.points) > count or stages != [point.stage for point in self.record.points]:
            self.folder.save()
            self._fork_folders()

    def _change_status(self, old: Status, new: Status) -> None:
        for _, trial in self.record.all_trials():
            if trial.status == old:
                trial.status = new

    def _conclude_search(self) -> None:
        self._change_status("paused", "stopped")
        if (winner := self.record.winner) and len(self.record.points) > 1:
            while len(winner.fresh) < self.plan.config.fresh_seeds:
                winner.fresh.append(TrialEntry(seed=max(trial.seed for _, trial in self.record.all_trials()) + 1))

    def _due(self) -> Iterator[tuple[PointEntry, TrialEntry]]:
        """The trials that may run now. The furthest come first, since their results decide the most."""
        for point in sorted(self.record.points, key=lambda point: -point.stage):
            for trial in (*point.trials, *point.fresh):
                is_waiting = trial.status in ("pending", "paused", "interrupted")
                if is_waiting and (len(trial.scores) <= point.stage or any(trial is fresh for fresh in point.fresh)):
                    yield point, trial

    def config_of(self, point: PointEntry, trial: TrialEntry, stage: int | None = None) -> dict[str, Any]:
        """At an earlier `stage`, a forked point had its parent's values."""
        kind, name = point.folder_of(trial)
        source = point
        while stage is not None and source.parent is not None and stage < source.forked_at:
            source = self._by_number(source.parent)
        config: dict[str, Any] = self.plan.config_at(Choice(source.branch, source.values)) | {"seed": trial.seed}
        if not self.plan.config.function:
            if wandb := (config["track"] or {}).get("wandb"):
                group = wandb["group"] or config["name"] or self.folder.path.name
                config["track"] = config["track"] | {"wandb": wandb | {"group": group}}
            config["name"] = f"{config['name'] or self.folder.path.name}/{name}"
            if config["eval"]["every_steps"]:  # the episodes that chose the winner must not judge it too
                config["eval"] = config["eval"] | {"seed": config["eval"]["seed"] + (kind != TRIALS)}
        return config | ({"storage": f"{self.record.uri}/{kind}"} if self.record.uri else {})

    def next_task(self) -> Task | None:
        if self._may_halt and self.metric_hint and not self.record.has_logged_metric:
            return None  # it is most likely mistyped, but trials that are still running may yet log it
        while True:
            self.decide()
            if (due := next(self._due(), None)) is None:
                return self._final_evaluation()
            point, trial = due
            index = len(trial.scores)
            # The winner's fresh trials run in one stage, unless they must repeat PBT's changes.
            is_straight = point.folder_of(trial)[0] != TRIALS and self.plan.config.scheduler != "pbt"
            until = 1.0 if is_straight else self.plan.scheduler.stages[index]
            try:
                stage = TrialStage(self.config_of(point, trial, index), until, index)
            except RollickError as error:  # each value was checked, but not each combination
                self._fail(point, trial, str(error), None)
                continue
            trial.status = "running"
            self.folder.save(may_wait=True)
            return self._task(point, trial, stage, can_pause=not self.plan.config.function)

    def _task(
        self, point: PointEntry, trial: TrialEntry, work: TrialStage | FinalEvaluation, *, can_pause: bool
    ) -> Task:
        path = self.path_of(point, trial)
        self._running[path] = point, trial
        resources, worker_resources = self.plan.resources_of(work.config, cores=self.cores)
        return Task(work, path, resources, worker_resources if isinstance(work, TrialStage) else (), can_pause)

    def _final_evaluation(self) -> Task | None:
        """The task that plays new episodes with the winner's best checkpoint, once the search is over."""
        winner = self.record.winner
        episodes = self.plan.config.fresh_episodes
        is_searching = any(point.folder_of(trial)[0] == TRIALS for point, trial in self._running.values())
        if is_searching or not winner or not episodes or self._has_evaluated or self.plan.config.function:
            return None
        self._has_evaluated = True
        trial = self.record.best_trial(winner)
        config = self.config_of(winner, trial)
        can_evaluate = (config["env"] or config["eval"]["env"]) and not config["selfplay"]
        if not can_evaluate or (winner.evaluation or {}).get("episodes") == episodes:
            return None
        seed = _FINAL_EVAL_SEED + (config["eval"]["seed"] == _FINAL_EVAL_SEED)
        return self._task(winner, trial, FinalEvaluation(episodes, seed, config), can_pause=False)

    def on_result(self, task: Task, result: Message) -> None:
        point, trial = self._running.pop(task.folder)
        cause = f"Its worker {result.value}." if result.kind == "death" else None
        if self._is_own and locate.is_run(task.folder):
            trust_run(task.folder, task.work.config)  # it may have been made on another node
        if isinstance(task.work, FinalEvaluation):
            point.evaluation = result.value if result.kind == "reply" else None
            if result.kind != "reply":
                warn(f"The winner's checkpoint could not be evaluated. {cause or result.value['text']}")
        elif result.kind == "reply":
            self._record_outcome(point, trial, result.value)
        elif cause and self._deaths[task.folder] < _RETRIES_AFTER_A_DEATH:
            self._deaths[task.folder] += 1
            trial.status = "interrupted"
        else:
            self.is_bad_input &= not cause and result.value["kind"] in ("InputError", "Unshippable")
            self._fail(point, trial, cause or result.value["text"], task.work.config)
        self.folder.save(may_wait=True)

    def _record_outcome(self, point: PointEntry, trial: TrialEntry, outcome: Outcome) -> None:
        trial.status, trial.steps, trial.seconds = outcome.status, outcome.steps, outcome.seconds
        if outcome.status == "interrupted":
            return
        trial.scores.append(outcome.score)
        if outcome.hint:
            self.metric_hint = outcome.hint
        else:
            self.record.has_logged_metric = True
        self.on_ended(point, trial)

    def _fail(self, point: PointEntry, trial: TrialEntry, error: str, config: dict[str, Any] | None) -> None:
        """The error is kept in the trial's own folder too, even if it never started or its process died."""
        trial.status = "failed"
        trial.error = without_passwords(error)[-_LONGEST_ERROR:]
        path = self.path_of(point, trial)
        with suppress(RollickError):
            config = config or self.plan.space.settings_at(Choice(point.branch, point.values)).values
            with closing(RunFolder(path) if locate.is_run(path) else create_folder(path, config)) as folder:
                folder.record = read_record(path)
                folder.update_record(status="failed", error=trial.error)
        self.on_ended(point, trial)

    def close(self, status: str) -> None:
        self._change_status("running", "interrupted")
        self.record.status = status
        self.folder.save()
