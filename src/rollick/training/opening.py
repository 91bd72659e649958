"""Opens a run for a trainer: a new one, or one that is resumed. No folder changes until all input is accepted."""

import os
import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rollick.algos.policy_mapping import Played
from rollick.base import trust
from rollick.base.errors import InputError, warn
from rollick.base.passwords import without_secrets
from rollick.config import resolve
from rollick.config.given import Overrides, Source, with_env
from rollick.config.resolve import Plan
from rollick.config.run import Config, StopConfig
from rollick.config.run_trust import needing_trust
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import local_config_text, misfit
from rollick.envs.env import Resumed
from rollick.envs.make import Factory
from rollick.runs import locate
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.runs.fetch import reopen
from rollick.runs.folder import RunFolder, check_unused, label_for
from rollick.runs.record import read_record, resumes_in
from rollick.runs.sync.mirror import Mirror
from rollick.runs.trackers.session import Trackers
from rollick.training.callbacks import OBJECTS, Callback, CallbackList
from rollick.training.interrupts import Interrupts
from rollick.training.origin import Origin, patterns_in
from rollick.training.parts import Parts
from rollick.training.provenance import provenance
from rollick.training.recovery import Recovery
from rollick.training.resuming import plan_resume
from rollick.training.state import SavedState, TrainerState, read_state
from rollick.training.stopping import limits_reached, refuse_idle_training


class Caller(NamedTuple):
    """The trainer that opens a run, and the arguments that it was given."""

    trainer: object
    callbacks: Sequence[Callback]
    interrupts: Interrupts
    trust_code: bool
    is_trial: bool
    """A sweep warns of idle keys itself: once, and only of those that none of its points uses."""


class OpenRun:
    """All that a trainer shares with its hooks. `closing` gets what must be closed if the opening fails later.

    It keeps no reference to the trainer, since a cycle would keep a replay buffer in memory.
    """

    folder: RunFolder
    resume: Resumed | None = None
    checkpoint: Path | None = None

    def __init__(self, plan: Plan, run_id: str, caller: Caller, closing: ExitStack, saved: Checkpoint | None) -> None:
        self.plan = plan
        self.run_id = run_id
        self.interrupts = caller.interrupts
        if not caller.is_trial:
            for message in plan.idle_keys.values():
                warn(message)
        self.recovery = Recovery(self.interrupts)
        self.trackers = Trackers(plan.config.track, self.interrupts.requested)
        closing.callback(self.trackers.close)
        self.callbacks = CallbackList(plan.config.callbacks, caller.callbacks, caller.trainer)
        keep_infos = bool(self.callbacks.on_episode_end)
        self.parts = Parts(plan.config, plan.factory, keep_infos=keep_infos, saved=saved, trust_code=caller.trust_code)
        closing.callback(self.parts.close)
        self.state = TrainerState(plan, self.parts)

    def continue_from(self, saved_state: SavedState) -> None:
        saved = saved_state.checkpoint
        same_task = self.plan.same_task and self.state.has_same_files(saved_state)
        try:
            self.resume = self.parts.unpack(saved, same_env=same_task)
        except DamagedCheckpoint as error:
            raise misfit(error, ConfigSource(self.plan.config.model_dump())) from None
        self.state.restore(saved_state, same_task=same_task)
        assert isinstance(saved.path, Path)
        self.checkpoint = saved.path.with_suffix("")
        pieces = {name: saved.manifest["pieces"][name] for name in self.parts.loaded_pieces}
        self.folder.pieces.remember(saved.path, pieces)

    def commit(self, trust_code: bool) -> None:
        """All input has been accepted, and the folder is about to be written."""
        self.interrupts.hold()
        if self.plan.is_own:
            unchecked = {"init_from": None} if self.checkpoint else {}  # a resume does not open it
            trust.remember(self.run_id, needing_trust(ConfigSource(self.plan.config.model_dump() | unchecked)))
            trust.remember(self.run_id, self.parts.learners.code_of_networks(frozen_too=not trust_code))

    def announce(self) -> None:
        """Tells the trackers of the run, and each policy where it comes from."""
        settings = self.plan.config.model_dump()
        learners, state = self.parts.learners, self.state
        logged_steps = state.steps - state.is_unreported
        self.trackers.start(self.folder, without_secrets(settings), logged_steps, state.metrics["seconds"])
        agents = {name: learners.agents_of(name) for name in learners.specs}
        origin = Origin(settings["env"] or {}, self.run_id, self.folder.path, trusted=True, factory=self.plan.factory)
        origin = origin._replace(seats=agents, patterns=patterns_in(settings), eval_env=self.plan.config.eval.env)
        for name, trainer in learners.trainers.items():
            others = {other: Played(learners.table.policies[other], agents[other]) for other in agents.keys() - {name}}
            trainer.policy.origin = origin._replace(name=name, live=others)

    def stop_reason(self, pause: StopConfig | None) -> str | None:
        """See `Trainer.stopped_by`. It is "scheduler" once a sweep's trial has reached `pause`."""
        if self.callbacks.stop_requested:
            return "callback"
        metrics = self.state.metrics
        if not metrics["iteration"]:  # or a run that was interrupted after its warm-up steps might never learn
            metrics = metrics | {"steps": 0, "episodes": 0}
        if reached := limits_reached(self.plan.config.stop, metrics, self.state.scores.has_enough_episodes):
            return reached[0]
        league = self.parts.learners.league
        if league and league.ended_because:
            return "gate"
        return "scheduler" if pause and limits_reached(pause, metrics, has_enough_episodes=False) else None


def open_new(source: Source, overrides: Overrides, out: str | os.PathLike[str] | None, caller: Caller) -> OpenRun:
    plan = resolve.plan_new_run(source, overrides, caller.trust_code)
    config = plan.config
    place = None if out is None else Path(os.path.expanduser(out))  # noqa: PTH111 (never raises)
    if place:
        check_unused(place)
    if mirror := _mirror_for(config, caller.interrupts):
        mirror.check(place)
    with ExitStack() as on_failure:
        run = OpenRun(plan, secrets.token_hex(16), caller, on_failure, None)
        run.parts.start(config.init_from)
        if not caller.is_trial:  # a new sweep checks its points, and a stored one must go on
            refuse_idle_training(config, agents=run.parts.env.count * len(run.parts.env.agents))
        run.commit(caller.trust_code)
        label = config.name or label_for(config.env.id if config.env else config.algo.name)
        identity = {"id": run.run_id, "name": config.name, "status": "running", "preset": plan.preset}
        record = {**identity, **provenance(), "chosen": run.parts.chosen, "resumes": []}
        record[OBJECTS] = run.callbacks.object_names
        run.folder = RunFolder.create(place, label, local_config_text(config), record, mirror)
        run.announce()
        on_failure.pop_all()
    return run


def open_again(
    path: str | os.PathLike[str], overrides: Overrides, env: str | Factory | None, caller: Caller
) -> OpenRun:
    with ExitStack() as on_failure:
        folder, reference, fetched_from = reopen(path)
        on_failure.callback(folder.close)
        record = folder.record = read_record(folder.path)
        saved = _checkpoint_to_resume(folder.path, reference)
        saved_state = read_state(saved) if saved else None
        run_id = saved.manifest["run_id"] if saved else str(record.get("id") or secrets.token_hex(16))
        so_far = saved_state.state["metrics"] if saved_state else {"steps": 0, "iteration": 0, "seconds": 0.0}
        plan = plan_resume(folder.path, run_id, saved, overrides, env, caller.trust_code, so_far, fetched_from)
        run = OpenRun(plan, run_id, caller, on_failure, saved)
        run.folder = folder
        names_callbacks = "callbacks" in with_env(overrides, env)[0].values
        changed = run.callbacks.changes_since(record, config_has_changed=names_callbacks)
        run.plan = plan._replace(changes=(*plan.changes, *changed))
        if saved_state:
            run.continue_from(saved_state)
        else:
            run.parts.start(plan.config.init_from)
            run.resume = "exact"
        if mirror := _mirror_for(plan.config, caller.interrupts):
            mirror.rejoin(folder.path, run_id, fetched_from)
        run.commit(caller.trust_code)
        _record_resume(run)
        folder.mirror_to(mirror)
        run.announce()
        on_failure.pop_all()
    return run


def _checkpoint_to_resume(run: Path, reference: locate.Reference) -> Checkpoint | None:
    """A run that was killed before its first checkpoint starts again, and gives the same results."""
    if locate.list_checkpoints(run) or reference.selector != "latest":
        return locate.open_checkpoint(reference, to_resume=True)
    if not locate.is_run(run):
        raise InputError(f"{run} has no config and no checkpoint. Start it again: rollick train ... --out {run}")
    return None


def _record_resume(run: OpenRun) -> None:
    folder = run.folder
    folder.rewind(run.state.steps, run.state.metrics["iteration"] - run.state.is_unreported)
    folder.write_config(local_config_text(run.plan.config))
    changed = {change.name: {"from": change.before, "to": change.after} for change in run.plan.changes}
    entry = {"id": secrets.token_hex(8), "steps": run.state.steps, "resume": run.resume, "changed": changed}
    resumes = [*resumes_in(folder.record), entry | provenance() | {"chosen": run.parts.chosen}]
    folder.record[OBJECTS] = run.callbacks.object_names
    folder.update_record(id=run.run_id, status="running", stopped_by=None, error=None, resumes=resumes)


def _mirror_for(config: Config, interrupts: Interrupts) -> Mirror | None:
    return Mirror(config.storage, config.checkpoint.limit, interrupts.requested) if config.storage else None
