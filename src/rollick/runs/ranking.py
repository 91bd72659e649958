"""Which of a run's checkpoints is the best."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.runs.checkpoint import DamagedCheckpoint, read_manifest


def is_settled(manifest: dict[str, Any]) -> bool:
    """Whether enough episodes had ended for the score to say how good the policy is."""
    return bool(manifest.get("score_episodes", 0) >= manifest.get("score_settles_at", 0))


def rank(paths: Iterable[Path]) -> list[list[Path]]:
    """The checkpoints whose manifests can be read: a list for each env that the run has had, the latest first."""
    by_env: dict[int, dict[Path, dict[str, Any]]] = {}
    for path in paths:
        with suppress(DamagedCheckpoint):
            manifest = read_manifest(path)
            by_env.setdefault(manifest.get("env_revision", 0), {})[path] = manifest
    return [_best_first(by_env[revision]) for revision in sorted(by_env, reverse=True)]


def _best_first(manifests: dict[Path, dict[str, Any]]) -> list[Path]:
    """Of equals, the later is the better. Only scores that were measured as the newest one's compete.

    Those from training episodes compete once there are enough; while a run has few, its later half does.
    """
    most = max(manifest.get("score_episodes", 0) for manifest in manifests.values())
    basis = max(manifests.values(), key=lambda manifest: manifest["steps"]).get("score_basis")

    def merit(path: Path) -> tuple[bool, float, int]:
        manifest = manifests[path]
        enough = basis is not None or is_settled(manifest) or 2 * manifest.get("score_episodes", 0) >= most
        competes = enough and manifest["score"] is not None and manifest.get("score_basis") == basis
        sign = -1 if manifest.get("score_mode") == "min" else 1
        return competes, sign * manifest["score"] if competes else 0.0, manifest["steps"]

    return sorted(manifests, key=merit, reverse=True)
