"""A run's recent scores, and how far they can be relied on."""

from collections.abc import Callable
from typing import Any

from rollick.collect.episodes import RECENT_EPISODES, RecentEpisodes

_METRIC = "reward_mean"


class Scores:
    def __init__(self, count_envs: Callable[[], int]) -> None:
        self.recent = RecentEpisodes()
        self._count_envs = count_envs  # asked later, since the envs may not be built yet
        self._env_revision = self._on_earlier_envs = 0

    @property
    def _needed(self) -> int:
        """The first episodes to end are the shortest, the more so the more envs there are."""
        return max(RECENT_EPISODES, 2 * self._count_envs())

    @property
    def episodes(self) -> int:
        """How many have ended on the present env."""
        return self.recent.total - self._on_earlier_envs

    @property
    def settled(self) -> bool:
        return self.episodes >= self._needed

    def facts(self) -> dict[str, Any]:
        """The manifest's keys by which checkpoints are ranked."""
        return {
            "score": self.recent.metrics()[_METRIC],
            "score_metric": _METRIC,
            "score_episodes": self.episodes,
            "score_settles_at": self._needed,
            "env_revision": self._env_revision,
        }

    def restore(self, manifest: dict[str, Any], recent: dict[str, Any]) -> None:
        self.recent.load_state_dict(recent)
        self._on_earlier_envs = self.recent.total - manifest.get("score_episodes", self.recent.total)
        self._env_revision = manifest.get("env_revision", 0)

    def change_env(self) -> None:
        """Forgets the scores, and goes on counting episodes."""
        total, self.recent = self.recent.total, RecentEpisodes()
        self.recent.total = self._on_earlier_envs = total
        self._env_revision += 1
