"""How far a run has come and its recent scores, and how a checkpoint stores those."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rollick.base.arrays import Flags, State, spread_order
from rollick.base.errors import warn
from rollick.collect.episodes import RECENT_EPISODES, Finished, RecentEpisodes
from rollick.collect.info_numbers import RecentNumbers
from rollick.config.resolve import Plan
from rollick.envs.files import checksums
from rollick.runs import trees
from rollick.runs.checkpoint import Checkpoint
from rollick.runs.metrics_log import Metrics
from rollick.training.evaluating import Evaluations
from rollick.training.parts import Parts

_METRIC = "reward_mean"
_FILE = "trainer.safetensors"
_COUNTS = ("steps", "iteration", "seconds", "updates")
_TIMES = ("time/collect", "time/learn", "time/sync")


def read_state(saved: Checkpoint) -> State:
    with saved.interpreting():
        return trees.unpack(saved.contents[_FILE])


class Scores:
    """An episode's reward is the sum over the agents that trained policies played."""

    def __init__(self, parts: Parts) -> None:
        self.recent = RecentEpisodes()
        self._numbers = RecentNumbers(RECENT_EPISODES)
        self._by_policy: dict[str, RecentEpisodes] = defaultdict(RecentEpisodes)
        self._parts = parts  # asked later, since the envs may not be built yet
        self._env_revision = self._on_earlier_envs = 0

    def add(self, finished: Finished, is_trained: Flags, names: Iterable[str]) -> None:
        """`names` are those of the first policies of `is_trained`. Each gets the mean over its agents."""
        self._numbers.add(finished.numbers)
        if finished.returns.shape[1] == 1:
            # A simulator's envs time out together. The latest hundred must not all be from one end of its batch.
            is_batch = self._parts.env.backend == "tensor" or self._parts.group.size > 1
            order = spread_order(len(finished.length)) if is_batch else slice(None)
            self.recent.add(finished.returns[order, 0], finished.length[order])
            return
        self.recent.add((finished.returns * is_trained[finished.policy_ids]).sum(axis=1), finished.length)
        for index, name in enumerate(names):
            played = finished.policy_ids == index
            counts = played.sum(axis=1)
            means = (finished.returns * played).sum(axis=1)[counts > 0] / counts[counts > 0]
            self._by_policy[name].add(means, finished.length[counts > 0])

    def metrics(self) -> dict[str, float | None]:
        means = {f"policy/{name}/{_METRIC}": recent.metrics()[_METRIC] for name, recent in self._by_policy.items()}
        return self.recent.metrics() | means | self._numbers.metrics

    def state_dict(self) -> State:
        by_policy = {name: recent.state_dict() for name, recent in self._by_policy.items()}
        numbers = self._numbers.state_dict()
        return {"recent_episodes": self.recent.state_dict(), "policy_episodes": by_policy, "info_numbers": numbers}

    @property
    def _needed(self) -> int:
        """The first episodes to end are the shortest, the more so the more envs there are."""
        return max(RECENT_EPISODES, 2 * self._parts.env.count * self._parts.group.size)

    @property
    def episodes(self) -> int:
        """How many have ended on the present env."""
        return self.recent.total - self._on_earlier_envs

    @property
    def has_enough_episodes(self) -> bool:
        """Whether the mean reward can be relied on, to stop the run or to rank its checkpoints."""
        return self.episodes >= self._needed

    def facts(self, champion: int | None) -> dict[str, Any]:
        """The manifest's keys by which checkpoints are ranked. In self-play, rewards say little."""
        return {
            "score": self.recent.metrics()[_METRIC] if champion is None else champion,
            "score_metric": _METRIC if champion is None else "selfplay/champion",
            "score_episodes": self.episodes,
            "score_settles_at": self._needed,
            "env_revision": self._env_revision,
        }

    def restore(self, manifest: dict[str, Any], state: State) -> None:
        self.recent.load_state_dict(state["recent_episodes"])
        for name, recent in state["policy_episodes"].items():
            self._by_policy[name].load_state_dict(recent)
        if "info_numbers" in state:  # format 1 has none
            self._numbers.load_state_dict(state["info_numbers"])
        self._on_earlier_envs = self.recent.total - manifest["score_episodes"]
        self._env_revision = manifest["env_revision"]

    def change_env(self) -> None:
        """Forgets the scores, and goes on counting episodes."""
        self._on_earlier_envs = self.recent.total
        self.recent = RecentEpisodes(self.recent.total)
        self._numbers = RecentNumbers(RECENT_EPISODES)
        self._by_policy.clear()
        self._env_revision += 1


class TrainerState:
    """The counts, the clock and the scores. Scores hold for one task, so it knows the env's files too."""

    steps = updates = 0
    steps_before_collection = 0
    """Schedules go by this count, which leaves out the segments that are being learned from."""

    def __init__(self, plan: Plan, parts: Parts) -> None:
        self.scores = Scores(parts)
        self._call_log = parts.call_log
        self.evaluations = Evaluations(plan.config.eval, parts.eval_plan)
        self.metrics: Metrics = {"steps": 0, "iteration": 0, "seconds": 0.0, "updates": 0} | self.scores.metrics()
        self.saved_metrics = self.metrics
        self.is_unreported = self.evaluations.is_due(0, is_last=False)
        """Whether the latest metrics have yet to be logged, since they wait for an evaluation."""
        self.notified_iteration = 0
        """The latest that the callbacks have been told of. Its line may be logged again, but they are told once."""
        self._env_files = checksums(plan.config.env.model_dump(), plan.factory) if plan.config.env else {}
        self._clock_zero: float | None = None
        self._times = dict.fromkeys(_TIMES, 0.0)

    @property
    def has_unsaved_work(self) -> bool:
        """Whatever changes the run also replaces its metrics by a new dict."""
        return self.saved_metrics is not self.metrics

    def seconds(self) -> float:
        """The run's clock. It starts at the first call, from where a resumed run had stopped."""
        if self._clock_zero is None:
            self._clock_zero = time.perf_counter() - self.metrics["seconds"]
        return time.perf_counter() - self._clock_zero

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._times[name] += time.perf_counter() - started

    def finish_iteration(self, metrics: Metrics) -> None:
        counts = {"steps": self.steps, "iteration": self.metrics["iteration"] + 1, "seconds": self.seconds()}
        self.metrics = {**counts, "updates": self.updates, **self.scores.metrics(), **self._times, **metrics}
        self.is_unreported = True
        self._times = dict.fromkeys(_TIMES, 0.0)

    def interrupt_iteration(self) -> Metrics:
        """Counts the steps and episodes of a normaliser's warm-up, if there was one. Returns a copy of the metrics."""
        self.metrics = self.metrics | {"steps": self.steps} | self.scores.metrics()
        self._times = dict.fromkeys(_TIMES, 0.0)
        return dict(self.metrics)

    def run_out_of_time(self) -> None:
        """After `interrupt_iteration`. If a last evaluation is due, the latest line is logged again with it."""
        self.metrics = self.metrics | {"seconds": self.seconds()}
        self.is_unreported |= self.metrics["iteration"] > 0 and self.evaluations.is_due(self.steps, is_last=True)

    def add_metrics(self, metrics: Metrics, timer: str, started: float) -> None:
        """For work after an iteration, which began when `seconds()` was `started`."""
        now = self.seconds()
        self.metrics = self.metrics | metrics | {"seconds": now, timer: now - started}

    def pack(self) -> dict[str, bytes]:
        state = {"metrics": self.metrics, "unreported": self.is_unreported, **self.scores.state_dict()}
        state |= {"evaluations": self.evaluations.state_dict(), "env_files": self._env_files}
        state |= {"env_calls": self._call_log.state_dict()} if self._call_log.calls else {}
        return {_FILE: trees.pack(state)}

    def restore_env_calls(self, saved: Checkpoint) -> None:
        """Before the envs are resumed."""
        with saved.interpreting():
            if calls := read_state(saved).get("env_calls"):
                self._call_log.load_state_dict(calls)

    def has_same_files(self, saved: Checkpoint) -> bool:
        """Whether the files that the env reads are as they were at the checkpoint. It warns if not."""
        with saved.interpreting():
            before = dict(read_state(saved)["env_files"])
        for key, checksum in self._env_files.items():
            if before.get(key, checksum) != checksum:
                warn(
                    f"The file of env.kwargs.{key} has changed since the checkpoint, so this is another task. "
                    "New episodes start, and the recent scores and any replay buffer are cleared."
                )
                return False
        return True

    def restore(self, saved: Checkpoint, *, same_task: bool) -> None:
        state = read_state(saved)
        with saved.interpreting():
            self.scores.restore(saved.manifest, state)
            self.metrics = state["metrics"]
            self.is_unreported = bool(state["unreported"])
            self.notified_iteration = max(self.metrics["iteration"] - self.is_unreported, 0)
            self.evaluations.load_state_dict(state["evaluations"] if same_task else None)
            if not same_task:  # what was measured on the old env must meet no limit on the new one
                self.scores.change_env()
                self.metrics = {name: self.metrics[name] for name in _COUNTS} | self.scores.metrics()
            self.steps, self.updates = self.metrics["steps"], self.metrics["updates"]
        self.saved_metrics = self.metrics
