"""A run's recent scores, and how far they can be relied on."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from rollick.base.arrays import Flags, State
from rollick.collect.episodes import RECENT_EPISODES, Finished, RecentEpisodes

_METRIC = "reward_mean"


class Scores:
    """An episode's reward is the sum over the agents that trained policies played."""

    def __init__(self, count_envs: Callable[[], int]) -> None:
        self.recent = RecentEpisodes()
        self._by_policy: dict[str, RecentEpisodes] = defaultdict(RecentEpisodes)
        self._count_envs = count_envs  # asked later, since the envs may not be built yet
        self._env_revision = self._on_earlier_envs = 0

    def add(self, finished: Finished, is_trained: Flags, names: Iterable[str]) -> None:
        """`names` are those of the first policies of `is_trained`. Each gets the mean over its agents."""
        if finished.returns.shape[1] == 1:
            self.recent.add(finished.returns[:, 0], finished.length)
            return
        self.recent.add((finished.returns * is_trained[finished.seats]).sum(axis=1), finished.length)
        for index, name in enumerate(names):
            played = finished.seats == index
            counts = played.sum(axis=1)
            means = (finished.returns * played).sum(axis=1)[counts > 0] / counts[counts > 0]
            self._by_policy[name].add(means, finished.length[counts > 0])

    def metrics(self) -> dict[str, float | None]:
        means = {f"policy/{name}/{_METRIC}": recent.metrics()[_METRIC] for name, recent in self._by_policy.items()}
        return self.recent.metrics() | means

    def state_dict(self) -> State:
        by_policy = {name: recent.state_dict() for name, recent in self._by_policy.items()}
        return {"recent_episodes": self.recent.state_dict(), "policy_episodes": by_policy}

    @property
    def _needed(self) -> int:
        """The first episodes to end are the shortest, the more so the more envs there are."""
        return max(RECENT_EPISODES, 2 * self._count_envs())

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
        self._on_earlier_envs = self.recent.total - manifest["score_episodes"]
        self._env_revision = manifest["env_revision"]

    def change_env(self) -> None:
        """Forgets the scores, and goes on counting episodes."""
        self._on_earlier_envs = self.recent.total
        self.recent = RecentEpisodes(self.recent.total)
        self._by_policy.clear()
        self._env_revision += 1
