"""Opens a run for a trainer: a new one, or one that is resumed. No folder changes until all input is accepted."""

import os
import secrets
from collections.abc import Callable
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
from rollick.config.run import Config
from rollick.config.run_trust import needing_trust
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import local_config_text, misfit
from rollick.envs.env import Resumed
from rollick.envs.make import Factory
from rollick.runs import locate
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.runs.folder import RunFolder, check_unused, label_for, read_record, resumes_in
from rollick.runs.storage.fetch import reopen
from rollick.runs.storage.mirror import Mirror
from rollick.runs.trackers.session import Trackers
from rollick.training.callbacks import OBJECTS, CallbackList
from rollick.training.interrupts import Interrupts
from rollick.training.origin import Origin, patterns_in
from rollick.training.parts import Parts
from rollick.training.provenance import provenance
from rollick.training.resuming import plan_resume
from rollick.training.state import SavedState, TrainerState, read_state
from rollick.training.stopping import refuse_idle_training


class Caller(NamedTuple):
    """What the trainer brings."""

    make_hooks: Callable[[Config], CallbackList]
    interrupts: Interrupts
    trust_code: bool
    is_trial: bool
    """A sweep warns of idle keys itself: once, and only of those that none of its points uses."""


class OpenRun:
    """All that a trainer goes on with. `closing` gets what must be closed if the opening fails later."""

    folder: RunFolder
    resume: Resumed | None = None
    checkpoint: Path | None = None

    def __init__(self, plan: Plan, run_id: str, caller: Caller, closing: ExitStack, saved: Checkpoint | None) -> None:
        self.plan, self.run_id, self._caller, config = plan, run_id, caller, plan.config
        for message in () if caller.is_trial else plan.idle_keys.values():
            warn(message)
        self.trackers = Trackers(config.track, caller.interrupts.requested)
        closing.callback(self.trackers.close)
        self.hooks = caller.make_hooks(config)
        keep_infos = bool(self.hooks.on_episode_end)
        self.parts = Parts(config, plan.factory, keep_infos=keep_infos, saved=saved, trust_code=caller.trust_code)
        closing.callback(self.parts.close)
        self.tally = TrainerState(plan, self.parts)
        self.metrics = self.tally.first_metrics()

    def continue_from(self, tally: SavedState) -> None:
        saved, same_task = tally.checkpoint, self.plan.same_task and self.tally.has_same_files(tally)
        try:
            self.resume = self.parts.unpack(saved, same_env=same_task)
        except DamagedCheckpoint as error:
            raise misfit(error, ConfigSource(self.plan.config.model_dump())) from None
        self.metrics = self.tally.restore(tally, same_task=same_task)
        assert isinstance(saved.path, Path)
        self.checkpoint = saved.path.with_suffix("")
        self.folder.pieces.remember(
            saved.path, {name: saved.manifest["pieces"][name] for name in self.parts.taken_pieces}
        )

    def commit(self) -> None:
        """All input has been accepted, and the folder is about to be written."""
        self._caller.interrupts.hold()
        if self.plan.is_own:
            unchecked = {"init_from": None} if self.checkpoint else {}  # a resume does not open it
            trust.remember(self.run_id, needing_trust(ConfigSource(self.plan.config.model_dump() | unchecked)))
            trust.remember(self.run_id, self.parts.learners.code_of_networks(frozen_too=not self._caller.trust_code))

    def announce(self) -> None:
        """Tells the trackers of the run, and each policy where it comes from."""
        config, learners = self.plan.config, self.parts.learners
        logged_steps = self.tally.steps - self.tally.is_unreported
        self.trackers.start(self.folder, without_secrets(config.model_dump()), logged_steps, self.metrics["seconds"])
        env, patterns = config.env.model_dump() if config.env else {}, patterns_in(config.model_dump())
        seats = {name: [learners.agents[place] for place in role.agents] for name, role in learners.roles.items()}
        for name, learning in learners.learnings.items():
            live = {other: Played(learners.table.policies[other], seats[other]) for other in seats.keys() - {name}}
            own = self.plan.factory, name, seats, patterns, None, live, config.eval.env
            learning.policy.origin = Origin(env, self.run_id, self.folder.path, True, *own)


def open_new(source: Source, overrides: Overrides, out: str | os.PathLike[str] | None, caller: Caller) -> OpenRun:
    plan = resolve.plan_new_run(source, overrides, caller.trust_code)
    config, place = plan.config, None if out is None else Path(os.path.expanduser(out))  # noqa: PTH111 (never raises)
    if place:
        check_unused(place)
    if mirror := _mirror_for(config, caller.interrupts):
        mirror.check(place)
    with ExitStack() as on_failure:
        run = OpenRun(plan, secrets.token_hex(16), caller, on_failure, None)
        run.parts.start(config.init_from)
        if not caller.is_trial:  # a new sweep checks its points, and a stored one must go on
            refuse_idle_training(config, agents=run.parts.env.count * len(run.parts.env.agents))
        run.commit()
        label = config.name or label_for(config.env.id if config.env else config.algo.name)
        identity = {"id": run.run_id, "name": config.name, "status": "running", "preset": plan.preset}
        record = {**identity, **provenance(), "chosen": run.parts.chosen, "resumes": []}
        record[OBJECTS] = run.hooks.object_names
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
        tally = read_state(saved) if saved else None
        run_id = saved.manifest["run_id"] if saved else str(record.get("id") or secrets.token_hex(16))
        so_far = tally.state["metrics"] if tally else {"steps": 0, "iteration": 0, "seconds": 0.0}
        plan = plan_resume(folder.path, run_id, saved, overrides, env, caller.trust_code, so_far, fetched_from)
        run = OpenRun(plan, run_id, caller, on_failure, saved)
        run.folder = folder
        names_callbacks = "callbacks" in with_env(overrides, env)[0].values
        changed = run.hooks.changes_since(record, config_has_changed=names_callbacks)
        run.plan = plan._replace(changes=(*plan.changes, *changed))
        if tally:
            run.continue_from(tally)
        else:
            run.parts.start(plan.config.init_from)
            run.resume = "exact"
        if mirror := _mirror_for(plan.config, caller.interrupts):
            mirror.rejoin(folder.path, run_id, fetched_from)
        run.commit()
        _record_resume(run)
        folder.mirror_to(mirror)
        run.announce()
        on_failure.pop_all()
    return run


def _checkpoint_to_resume(run: Path, reference: locate.Reference) -> Checkpoint | None:
    """A run that was killed before its first checkpoint starts again, and takes the same course."""
    if locate.list_checkpoints(run) or reference.selector != "latest":
        return locate.open_checkpoint(reference, to_resume=True)
    if not locate.is_run(run):
        raise InputError(f"{run} has no config and no checkpoint. Start it again: rollick train ... --out {run}")
    return None


def _record_resume(run: OpenRun) -> None:
    folder, steps = run.folder, run.tally.steps
    folder.rewind(steps, run.metrics["iteration"] - run.tally.is_unreported)
    folder.write_config(local_config_text(run.plan.config))
    changed = {change.name: {"from": change.before, "to": change.after} for change in run.plan.changes}
    entry = {"id": secrets.token_hex(8), "steps": steps, "resume": run.resume, "changed": changed}
    resumes = [*resumes_in(folder.record), entry | provenance() | {"chosen": run.parts.chosen}]
    folder.record[OBJECTS] = run.hooks.object_names
    folder.update_record(id=run.run_id, status="running", stopped_by=None, error=None, resumes=resumes)


def _mirror_for(config: Config, interrupts: Interrupts) -> Mirror | None:
    keep = None if config.checkpoint.keep == "all" else config.checkpoint.keep
    return Mirror(config.storage, keep, lambda: interrupts.requested()) if config.storage else None
