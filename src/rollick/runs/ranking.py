"""Which of a run's checkpoints is the best."""

from collections.abc import Iterable, Sequence
from typing import Any

from rollick.runs.checkpoint import manifest_or_empty
from rollick.runs.storage.remote_path import AnyPlace


def has_enough_episodes(manifest: dict[str, Any]) -> bool:
    """Whether enough episodes had ended for the score to say how good the policy is."""
    return bool(manifest["score_episodes"] >= manifest["score_settles_at"])


def rank(paths: Iterable[AnyPlace]) -> list[list[AnyPlace]]:
    """The checkpoints whose manifests can be read: a list for each way of scoring that the run has had, latest first.

    Another env is another way, and so is another evaluation.
    """
    alike: dict[tuple[int, str | None], dict[AnyPlace, dict[str, Any]]] = {}
    for path in paths:
        if manifest := manifest_or_empty(path):
            alike.setdefault((manifest["env_revision"], manifest.get("score_basis")), {})[path] = manifest
    newest = {key: (key[0], max(manifest["steps"] for manifest in group.values())) for key, group in alike.items()}
    return [_best_first(alike[key]) for key in sorted(alike, key=newest.__getitem__, reverse=True)]


def surplus(paths: Sequence[AnyPlace], keep: int) -> set[AnyPlace]:
    """Of checkpoints, oldest first: those that are not the newest `keep`, the best on an env, or damaged."""
    by_env = rank(paths)
    whole = [path for path in paths if any(path in ranked for ranked in by_env)]
    return set(whole[:-keep]) - {ranked[0] for ranked in by_env}


def _best_first(manifests: dict[AnyPlace, dict[str, Any]]) -> list[AnyPlace]:
    """Of equals, the later is the better.

    Scores from training episodes compete once there are enough; while a run has few, its later half does.
    """
    most = max(manifest["score_episodes"] for manifest in manifests.values())

    def merit(path: AnyPlace) -> tuple[bool, float, int]:
        manifest = manifests[path]
        enough = "score_basis" in manifest or has_enough_episodes(manifest) or 2 * manifest["score_episodes"] >= most
        competes = enough and manifest["score"] is not None
        sign = -1 if manifest.get("score_mode") == "min" else 1
        return competes, sign * manifest["score"] if competes else 0.0, manifest["steps"]

    return sorted(manifests, key=merit, reverse=True)
