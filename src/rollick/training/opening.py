"""Opens a run for a trainer: a new one, or one that is resumed. No folder changes until all input is accepted."""

import functools
import os
import secrets
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rollick.algos.policy_mapping import Played
from rollick.base import trust
from rollick.base.errors import InputError, require_extra, warn
from rollick.base.group import ALONE
from rollick.base.passwords import without_secrets
from rollick.config.given import Overrides, Source, read_given, with_env
from rollick.config.learners import is_torchrun_follower
from rollick.config.resolve import Plan, plan_new_run
from rollick.config.run import Config
from rollick.config.run_trust import needing_trust
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import local_config_text, misfit
from rollick.envs.env import Resumed
from rollick.envs.make import Factory, is_unnamed
from rollick.policies.policy import Policy
from rollick.runs import locate
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.runs.fetch import reopen
from rollick.runs.folder import RunFolder, check_unused, label_for
from rollick.runs.metrics_log import Metrics
from rollick.runs.record import read_record, resumes_in
from rollick.runs.sync.mirror import Mirror
from rollick.runs.trackers.session import Trackers
from rollick.training.callbacks import OBJECTS, Callback, CallbackList
from rollick.training.hooks import Recovery, hooks_for
from rollick.training.interrupts import Interrupts, Terminated
from rollick.training.origin import FACTORIES, Origin, as_it_is_now, patterns_in
from rollick.training.parts import Parts
from rollick.training.provenance import provenance
from rollick.training.resuming import plan_resume
from rollick.training.state import TrainerState, read_state
from rollick.training.stopping import refuse_idle_training

if TYPE_CHECKING:
    from rollick.training.learners.distributed import DistributedGroup
    from rollick.training.learners.leader import Followers


class OpenRun:
    """The base of `Trainer`, which builds all that it works with.

    With `_interrupts`, the caller has installed the signal handlers, and raises their exception. With `_is_trial`,
    the sweep warns of idle keys itself: once, and only of those that none of its points uses.
    """

    config: Config
    _run_id: str
    _callbacks: CallbackList
    resume: Resumed | None = None
    """After `restore`: how the envs came back."""
    checkpoint: Path | None = None
    """The latest that was saved or restored."""
    _followers: "Followers | None" = None
    """The other learners, if there are any."""

    def __init__(
        self,
        config: Source,
        /,
        overrides: Overrides = None,
        *,
        out: str | os.PathLike[str] | None = None,
        callbacks: Sequence[Callback] = (),
        trust_code: bool = False,
        _interrupts: Interrupts | None = None,
        _is_trial: bool = False,
    ) -> None:
        if is_torchrun_follower():
            _follow_and_exit(read_given(config, overrides, trust_code)[2])
        replan = functools.partial(plan_new_run, config, overrides, trust_code)
        plan = replan()
        config = plan.config
        place = None if out is None else Path(os.path.expanduser(out))  # noqa: PTH111 (never raises)
        if place:
            check_unused(place)
        self._accept(plan, secrets.token_hex(16), _interrupts, _is_trial)
        if mirror := self._mirror():
            mirror.check(place)
        with ExitStack() as on_failure:
            self._build(callbacks, None, trust_code, on_failure)
            self.parts.build()
            if self.parts.env.backend == "tensor":  # its preset depends on its size, which is known only now
                self._plan = plan = replan(tensor_envs=self.parts.env.count)
                self.config = config = plan.config
            if config != self.parts.config:
                self.parts.reconfigure(config, trust_code=trust_code)
                if self._followers:
                    self._followers.reconfigure()
            self._start()
            if not _is_trial:  # a new sweep checks its points, and a stored one must go on
                refuse_idle_training(
                    config, agents=self.parts.env.count * len(self.parts.env.agents) * config.learners.count
                )
            self._commit(trust_code)
            label = config.name or label_for(config.env.id if config.env else config.algo.name)
            identity = {"id": self._run_id, "name": config.name, "status": "running", "preset": plan.preset}
            record = {**identity, **provenance(), "chosen": self.parts.chosen, "resumes": []}
            record[OBJECTS] = self._callbacks.object_names
            self.folder = RunFolder.create(place, label, local_config_text(config), record, mirror)
            self._announce()
            on_failure.pop_all()

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        /,
        overrides: Overrides = None,
        *,
        env: str | Factory | None = None,
        callbacks: Sequence[Callback] = (),
        trust_code: bool = False,
        _interrupts: Interrupts | None = None,
        _is_trial: bool = False,
    ) -> Self:
        """Continues a run from a checkpoint. The folder is not changed until all of it has loaded."""
        if is_torchrun_follower():
            _follow_and_exit(with_env(overrides, env)[1])
        self = cls.__new__(cls)
        with ExitStack() as on_failure:
            folder, reference, fetched_from = reopen(path)
            on_failure.callback(folder.close)
            self.folder = folder
            folder.record = read_record(folder.path)
            saved = _checkpoint_to_resume(folder.path, reference)
            run_id = saved.manifest["run_id"] if saved else str(folder.record.get("id") or secrets.token_hex(16))
            so_far = read_state(saved)["metrics"] if saved else {"steps": 0, "iteration": 0, "seconds": 0.0}
            given, factory = with_env(overrides, env)
            plan = plan_resume(folder.path, run_id, saved, given, factory, trust_code, so_far, fetched_from)
            self._accept(plan, run_id, _interrupts, _is_trial)
            self._build(callbacks, saved, trust_code, on_failure)
            self.changes += self._callbacks.changes_since(folder.record, config_has_changed="callbacks" in given.values)
            if saved:
                self._continue_from(saved)
            else:
                self._start()
                self.resume = "exact"
            if mirror := self._mirror():
                mirror.rejoin(folder.path, run_id, fetched_from)
            self._commit(trust_code)
            self._record_resume()
            folder.mirror_to(mirror)
            self._announce()
            on_failure.pop_all()
        return self

    def _accept(self, plan: Plan, run_id: str, interrupts: Interrupts | None, is_trial: bool) -> None:
        self._plan, self._run_id = plan, run_id
        self.config = plan.config
        self.changes = plan.changes
        self._interrupts = interrupts or Interrupts(overrule=False)
        self._takes_signals = interrupts is None
        if not is_trial:
            for message in plan.idle_keys.values():
                warn(message)

    def _mirror(self) -> Mirror | None:
        storage = self.config.storage
        return Mirror(storage, self.config.checkpoint.limit, self._interrupts.requested) if storage else None

    def _build(self, given: Sequence[Callback], saved: Checkpoint | None, trust_code: bool, closing: ExitStack) -> None:
        self.trackers = Trackers(self.config.track, self._interrupts.requested)
        closing.callback(self.trackers.close)
        self._callbacks = CallbackList(self.config.callbacks, given, self)
        self._callbacks.refuse_unheard(named_too=saved is None)
        keep_infos = bool(self._callbacks.on_episode_end)
        config, factory = self.config, self._plan.factory
        self._follower_resources = closing.enter_context(ExitStack())
        group = self._start_followers() if config.learners.count > 1 else None
        self.parts: Parts = Parts(
            config, factory, keep_infos=keep_infos, saved=saved, trust_code=trust_code, group=group or ALONE
        )
        closing.callback(self.parts.close)
        if group:
            from rollick.training.learners.leader import Followers

            self._followers = Followers(group, self.parts)
        self._state = TrainerState(self._plan, self.parts)
        self.scores = self._state.scores
        self._recovery = Recovery(self._interrupts)
        self._hooks = hooks_for(self.parts, self._state, self._recovery)

    def _start_followers(self) -> "DistributedGroup":
        if self._callbacks.on_episode_end:
            raise InputError("learners.count above 1 does not work with a callback's on_episode_end.")
        require_extra("torch", "torch", "learners.count above 1")
        from rollick.training.learners.starting import start_followers

        # For a trainer that is never closed. A fork of this process must leave the followers alone.
        resources, process = self._follower_resources, os.getpid()
        weakref.finalize(self, lambda: resources.close() if os.getpid() == process else None)
        return start_followers(self.config, self._plan.factory, resources)

    def _start(self) -> None:
        self.parts.start(self.config.init_from)
        if self._followers:
            self._followers.start()

    def _continue_from(self, saved: Checkpoint) -> None:
        same_task = self._plan.same_task and self._state.has_same_files(saved)
        if same_task:
            self._state.restore_env_calls(saved)
        try:
            self.resume = self.parts.unpack(saved, same_env=same_task)
        except DamagedCheckpoint as error:
            raise misfit(error, ConfigSource(self.config.model_dump())) from None
        loaded = self.parts.loaded_pieces
        if self._followers:
            self.resume, theirs = self._followers.unpack(saved, self.resume, same_env=same_task)
            loaded = loaded + theirs
        self._state.restore(saved, same_task=same_task)
        assert isinstance(saved.path, Path)
        self.checkpoint = saved.path.with_suffix("")
        pieces = {name: saved.manifest["pieces"][name] for name in loaded}
        self.folder.pieces.remember(saved.path, pieces)

    def _commit(self, trust_code: bool) -> None:
        """All input has been accepted, and the folder is about to be written."""
        self._interrupts.hold()
        if self._plan.is_own:
            unchecked = {"init_from": None} if self.checkpoint else {}  # a resume does not open it
            trust.remember(self._run_id, needing_trust(ConfigSource(self.config.model_dump() | unchecked)))
            trust.remember(self._run_id, self.parts.learners.code_of_networks(frozen_too=not trust_code))

    def _record_resume(self) -> None:
        folder, state = self.folder, self._state
        folder.rewind(state.steps, state.metrics["iteration"] - state.is_unreported)
        folder.write_config(local_config_text(self.config))
        changed = {change.name: {"from": change.before, "to": change.after} for change in self.changes}
        entry = {"id": secrets.token_hex(8), "steps": state.steps, "resume": self.resume, "changed": changed}
        resumes = [*resumes_in(folder.record), entry | provenance() | {"chosen": self.parts.chosen}]
        folder.record[OBJECTS] = self._callbacks.object_names
        folder.update_record(id=self._run_id, status="running", stopped_by=None, error=None, resumes=resumes)

    def _announce(self) -> None:
        """Tells the trackers of the run, and each policy where it comes from."""
        settings = self.config.model_dump()
        learners, state = self.parts.learners, self._state
        logged_steps = state.steps - state.is_unreported
        self.trackers.start(self.folder, without_secrets(settings), logged_steps, state.metrics["seconds"])
        if self._plan.factory and is_unnamed(settings["env"]["id"]):
            FACTORIES[self._run_id] = as_it_is_now(self._plan.factory)
        agents = {name: learners.agents_of(name) for name in learners.specs}
        origin = Origin(settings["env"] or {}, self._run_id, self.path, trusted=True, factory=self._plan.factory)
        origin = origin._replace(agents_by_policy=agents, patterns=patterns_in(settings), eval_env=self.config.eval.env)
        for name, policy in self.policies.items():
            others = {
                other: Played(learners.policy_map.policies[other], agents[other]) for other in agents.keys() - {name}
            }
            policy.origin = origin._replace(name=name, live=others)

    @property
    def metrics(self) -> Metrics:
        """The latest iteration's."""
        return self._state.metrics

    @metrics.setter
    def metrics(self, metrics: Metrics) -> None:
        self._state.metrics = metrics

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def uri(self) -> str | None:
        """Where `storage` mirrors the run."""
        return self.folder.mirror.uri if self.folder.mirror else None

    @property
    def policy(self) -> Policy:
        """The policy that is being trained, or the first of them: it changes with each step."""
        return self.parts.policy_trainer.policy

    @property
    def policies(self) -> dict[str, Policy]:
        """All that are being trained, by name."""
        return {name: trainer.policy for name, trainer in self.parts.learners.trainers.items()}


def _follow_and_exit(factory: Factory | None) -> None:
    """Whatever a script does with the run afterwards is for the first learner's process alone."""
    from rollick.training.learners.starting import follow_under_torchrun

    follow_under_torchrun(factory)
    raise Terminated(0)


def _checkpoint_to_resume(run: Path, reference: locate.Reference) -> Checkpoint | None:
    """A run that was killed before its first checkpoint starts again, and gives the same results."""
    if locate.list_checkpoints(run) or reference.selector != "latest":
        return locate.open_checkpoint(reference, to_resume=True)
    if not locate.is_run(run):
        raise InputError(f"{run} has no config and no checkpoint. Start it again: rollick train ... --out {run}")
    return None
