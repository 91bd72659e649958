"""The trainer: collect, learn, log, save."""

import os
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from rollick.base import imports, trust
from rollick.base.errors import InputError, RollickError, RunError
from rollick.base.version import __version__
from rollick.collect.episodes import RecentEpisodes
from rollick.data.segment import Segment
from rollick.envs.env import Resumed
from rollick.envs.make import Factory, is_unnamed
from rollick.policies.policy import Policy
from rollick.runs import checkpoint, locate, trees
from rollick.runs.checkpoint import POLICY_NAME, Checkpoint
from rollick.runs.folder import RunFolder, check_unused, read_record
from rollick.runs.metrics_log import Metrics
from rollick.training import resolve
from rollick.training.callbacks import Callback, Hooks, notify
from rollick.training.interrupts import Interrupts
from rollick.training.layers import Layer
from rollick.training.origin import Origin
from rollick.training.parts import Parts
from rollick.training.provenance import provenance
from rollick.training.resolve import Overrides, Plan, Source
from rollick.training.stopping import limits_reached

_PROGRESS = "trainer.safetensors"
_SCORE_METRIC = "reward_mean"


class Trainer:
    """A run, for those who own the loop: call `step()` and `save()` as you like, and `close()` at the end.

    It takes what `rollick.train` takes, and makes the run's folder at once.
    """

    def __init__(
        self,
        config: Source,
        overrides: Overrides = None,
        *,
        out: str | os.PathLike[str] | None = None,
        callbacks: Sequence[Callback] = (),
        trust_code: bool = False,
        _interrupts: Interrupts | None = None,
    ) -> None:
        plan = resolve.plan_new_run(config, overrides, trust_code)
        place = None if out is None else Path(os.path.expanduser(out))  # noqa: PTH111 (never raises)
        if place:
            check_unused(place)
        with ExitStack() as on_failure:
            self._assemble(plan, secrets.token_hex(16), callbacks, _interrupts, on_failure)
            self.parts.start(self.config.init_from)
            self._commit(plan)
            label = self.config.name or self.config.env.id.rpartition(":")[2].replace("<python>", "")
            identity = {"id": self._run_id, "name": self.config.name, "status": "running", "preset": plan.preset}
            record = {**identity, **provenance(), "chosen": self.parts.chosen, "resumes": []}
            self.folder = RunFolder.create(place, label, resolve.config_text(self.config), record)
            on_failure.pop_all()
        self._set_origin(plan)

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        overrides: Overrides = None,
        *,
        env: str | Factory | None = None,
        callbacks: Sequence[Callback] = (),
        trust_code: bool = False,
        _interrupts: Interrupts | None = None,
    ) -> Self:
        """Continues a run from a checkpoint. The folder is not changed until all of it has loaded."""
        reference = locate.parse_reference(path)
        run = reference.folder
        if not reference.selector:
            raise InputError(f"{run} is a checkpoint without its run. Start a new run with init_from={run}.")
        self = cls.__new__(cls)
        with ExitStack() as on_failure:
            self.folder = RunFolder(run)
            on_failure.callback(self.folder.close)
            record = self.folder.record = read_record(run)
            # A run that was killed before its first checkpoint starts again, and takes the same course.
            begun = locate.list_checkpoints(run) or reference.selector != "latest"
            saved = locate.open_checkpoint(reference) if begun else None
            if not saved and not locate.is_run(run):
                raise InputError(
                    f"{run} has no config and no checkpoint. Start it again: rollick train ... --out {run}"
                )
            progress = _read_progress(saved) if saved else None
            run_id = saved.manifest["run_id"] if saved else str(record.get("id") or secrets.token_hex(16))
            so_far = progress["metrics"] if progress else {"steps": 0, "iteration": 0, "seconds": 0.0}
            plan = resolve.plan_resume(run, run_id, saved, overrides, env, trust_code, so_far)
            self._assemble(plan, run_id, callbacks, _interrupts, on_failure)
            if saved and progress:
                self.resumed = self.parts.unpack(saved, same_env=_same_env(resolve.stored_layer(saved), plan))
                with saved.interpreting():
                    self._recent.load_state_dict(progress["recent_episodes"])
                self.metrics = self.saved_metrics = progress["metrics"]
                self._steps, self._updates = self.metrics["steps"], self.metrics["updates"]
                self.checkpoint = saved.path.with_suffix("")
            else:
                self.parts.start(self.config.init_from)
                self.resumed = "exact"
            self._commit(plan)
            self.folder.rewind(self._steps, self.metrics["iteration"])
            self.folder.write_config(resolve.config_text(self.config))
            entry = {"steps": self._steps, "resume": self.resumed, **provenance(), "chosen": self.parts.chosen}
            earlier = record["resumes"] if isinstance(record.get("resumes"), list) else []
            self.folder.update_record(
                id=run_id, status="running", stopped_by=None, error=None, resumes=[*earlier, entry]
            )
            on_failure.pop_all()
        self._set_origin(plan)
        return self

    def _assemble(
        self, plan: Plan, run_id: str, callbacks: Sequence[Callback], interrupts: Interrupts | None, closing: ExitStack
    ) -> None:
        self.config, self._run_id = plan.config, run_id
        self._interrupts = interrupts or Interrupts()
        self._hooks = Hooks(self.config.callbacks, callbacks, self)
        self.parts = Parts(self.config, plan.factory, keep_infos=bool(self._hooks.on_episode_end))
        closing.callback(self.parts.close)
        self._recent = RecentEpisodes()
        self._steps = self._updates = 0
        self._clock_zero: float | None = None
        self._closed = self._broken = False
        self.metrics: Metrics = {"steps": 0, "iteration": 0, "seconds": 0.0, "updates": 0, **self._recent.metrics()}
        """The latest iteration's."""
        self.saved_metrics = self.metrics
        self.checkpoint: Path | None = None
        """The latest that was saved or restored."""
        self.resumed: Resumed | None = None
        """After `restore`: how the envs came back."""

    def _commit(self, plan: Plan) -> None:
        """All input has been accepted, and the folder is about to be written."""
        self._interrupts.hold()
        if plan.is_own:
            trust.remember(self._run_id, Layer(self.config.model_dump()).named_code())

    def _set_origin(self, plan: Plan) -> None:
        self.policy.origin = Origin(self.config.env.model_dump(), self._run_id, self.path, True, plan.factory)

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def policy(self) -> Policy:
        """The policy that is being trained: it changes with each step."""
        return self.parts.learner.policy

    @property
    def stopped_by(self) -> str | None:
        """The limit of `stop` that the run has reached, or "callback". `step()` itself takes no notice."""
        # Warm-up steps count only once their iteration is whole, or an interrupted run would end without it.
        counted = self.metrics if self.metrics["iteration"] else self.metrics | {"steps": 0, "episodes": 0}
        reached = limits_reached(self.config.stop, counted)
        return "callback" if self._hooks.stop_requested else reached[0] if reached else None

    def step(self) -> Metrics:
        """One iteration: collects a segment and learns from it. Returns the metrics, which are also logged."""
        self._check_usable()
        learner, buffer = self.parts.learner, self.parts.buffer
        if self._clock_zero is None:
            self._clock_zero = time.perf_counter() - self.metrics["seconds"]
        self._broken = True  # until the iteration is whole
        times = {"time/collect": 0.0, "time/learn": 0.0, "time/sync": 0.0}
        while True:
            steps_before, segments = self._steps, self._collect(times)
            if not segments:  # interrupted, at a point from which a checkpoint continues exactly
                self.metrics = self.metrics | {"steps": self._steps, **self._recent.metrics()}
                self._broken = False
                return self.metrics
            if not learner.needs_warm_up:
                break
            for segment in segments:
                learner.warm_up(segment)

        started = time.perf_counter()
        learned: dict[str, list[float]] = {}
        for segment in segments:
            buffer.add(segment)
        while buffer.ready():
            update = learner.update(buffer.sample(), steps_before)
            self._updates += update.gradient_steps
            for name, value in update.metrics.items():
                learned.setdefault(name, []).append(float(value))
        now = time.perf_counter()
        times["time/learn"] = now - started

        counts = {"steps": self._steps, "iteration": self.metrics["iteration"] + 1, "seconds": now - self._clock_zero}
        self.metrics = {**counts, "updates": self._updates, **self._recent.metrics(), **times}
        self.metrics |= {f"learn/{name}": sum(values) / len(values) for name, values in learned.items()}
        self._broken = False
        self._report()
        return dict(self.metrics)

    def _collect(self, times: dict[str, float]) -> list[Segment]:
        started = time.perf_counter()
        self.parts.placement.submit(self.parts.policies)
        submitted = time.perf_counter()
        results = self.parts.placement.wait(self._interrupts.requested)
        times["time/sync"] += submitted - started
        times["time/collect"] += time.perf_counter() - submitted
        for segments, finished in results:
            ids = range(self._recent.total, self._recent.total + len(finished.length))
            self._recent.add(finished)
            self._steps += segments[POLICY_NAME].steps()
            if self._hooks.on_episode_end:
                for episode in finished.episodes(ids, self.parts.env.agents):
                    notify(self._hooks.on_episode_end, episode)
        return [result.segments[POLICY_NAME] for result in results]

    def _report(self) -> None:
        hooks = self._hooks
        if hooks.on_iteration:
            notify(hooks.on_iteration, self.metrics | hooks.logged_means())
        if hooks.logged:  # a new dict, so that a checkpoint that a callback has just saved does not count as current
            self.metrics = self.metrics | hooks.logged_means()
        hooks.logged.clear()
        if self.folder.is_open:
            self.folder.log(self.metrics)

    def save(self) -> Path:
        """Writes a checkpoint, and returns its folder."""
        self._check_usable()
        facts = {
            "rollick": __version__,
            "run_id": self._run_id,
            "steps": self._steps,
            "iteration": self.metrics["iteration"],
            "score": self.metrics[_SCORE_METRIC],
            "score_metric": _SCORE_METRIC,
            "policies": self.parts.describe_policies(),
        }
        progress = {"metrics": self.metrics, "recent_episodes": self._recent.state_dict()}
        contents = {checkpoint.CONFIG: resolve.config_text(self.config).encode(), _PROGRESS: trees.pack(progress)}
        keep = self.config.checkpoint.keep
        self.checkpoint = self.folder.add_checkpoint(
            facts, contents | self.parts.pack(), None if keep == "all" else keep
        )
        self.saved_metrics = self.metrics
        notify(self._hooks.on_checkpoint, self.checkpoint)
        return self.checkpoint

    def _check_usable(self) -> None:
        if self._closed:
            raise RunError("This trainer is closed. Trainer.restore(path) continues its run.")
        if self._broken:
            raise RunError(
                "This trainer is in the middle of a step, or its last one failed. Use Trainer.restore(path)."
            )

    def close(self, **outcome: Any) -> None:
        """Closes the envs and releases the run's folder. It does not save. `outcome` goes to run.json."""
        if self._closed:
            return
        self._closed = True
        with ExitStack() as closing:
            closing.callback(self.parts.close)
            closing.callback(self.folder.close)
            if self.folder.is_open:
                with suppress(RollickError):  # on a full disk, the error that matters has been raised already
                    self.folder.update_record(**({"status": "closed", "steps": self._steps} | outcome))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception):
            self.close(status="failed", error=f"{type(error).__name__}: {error}")
        else:
            self.close(status="interrupted" if error else "closed")


def _read_progress(saved: Checkpoint) -> dict[str, Any]:
    with saved.interpreting():
        return trees.unpack(saved.contents[_PROGRESS])


def _same_env(stored: Layer, plan: Plan) -> bool:
    """Whether the saved episodes belong to the env that the run now has. Code may have moved since."""
    before, now = stored.get("env", "id"), plan.config.env
    is_code = [imports.names_code(name) or is_unnamed(name) for name in (before, now.id)]
    return stored.get("env", "kwargs") == now.kwargs and (before == now.id or all(is_code))
