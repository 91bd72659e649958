"""Finds the checkpoint that RUN, RUN@best or RUN@STEP means."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rollick.base.errors import InputError, warn
from rollick.runs import checkpoint, ranking
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint

CHECKPOINTS = "checkpoints"


class Reference(NamedTuple):
    """A run folder and which of its checkpoints is meant; or a checkpoint that was copied out of its run."""

    folder: Path
    selector: str  # "latest", "best", "champion", a step, or "" for a checkpoint alone


def is_run(folder: Path) -> bool:
    return (folder / CHECKPOINTS).is_dir() and (folder / checkpoint.CONFIG).is_file()


def parse_reference(given: str | os.PathLike[str]) -> Reference:
    text, selector = os.fspath(given), "latest"
    if re.match(r"\w\w+://", text):
        raise InputError("Runs are read from local folders only. Copy the run here first.")
    if "@" in text and not os.path.exists(text):  # noqa: PTH110 (never raises)
        before, _, after = text.rpartition("@")
        if "/" not in after:
            text, selector = before, after.replace("_", "")
    folder = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (these keep links, and never raise)
    if folder.name in (checkpoint.MANIFEST, checkpoint.POLICY):
        folder = folder.parent
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        raise InputError(f"There is no run folder {text}.")
    if not re.fullmatch(r"latest|best|champion|[0-9]{1,19}", selector):
        raise InputError(f"{os.fspath(given)}: after @ write best, latest, champion or a checkpoint's step.")
    if (folder / CHECKPOINTS).is_dir():
        return Reference(folder, selector)
    if selector == "latest" and folder.parent.name == CHECKPOINTS and re.fullmatch("[0-9]+", folder.name):
        return Reference(folder.parent.parent, folder.name)
    if selector == "latest" and (folder / checkpoint.MANIFEST).exists():
        return Reference(folder, "")
    runs = sorted(path.parent.name for path in folder.glob(f"*/{CHECKPOINTS}"))
    hint = f" Name one of the runs in it, such as {Path(text) / runs[-1]}." if runs else ""
    raise InputError(f"{text} is neither a run nor a checkpoint: it has no {CHECKPOINTS} folder or manifest.{hint}")


def list_checkpoints(run: Path) -> dict[int, Path]:
    """By step, oldest first."""
    try:
        paths = sorted((run / CHECKPOINTS).iterdir())
    except OSError as error:
        raise InputError(f"Cannot read {run / CHECKPOINTS}: {error.strerror}.") from None
    found: dict[int, Path] = {}
    for path in paths:
        if match := re.fullmatch(rf"([0-9]+)({re.escape(checkpoint.REPLACED)})?", path.name):
            found.setdefault(int(match[1]), path)
    return dict(sorted(found.items()))


def _pass_over_if_only_it_is_damaged(found: Checkpoint, others: list[Path]) -> None:
    """Checkpoints share replay files, so going back helps only if the next does without the damaged ones."""
    if found.damaged_pieces and others:
        with suppress(DamagedCheckpoint):
            if found.damaged_pieces.keys() & checkpoint.read_manifest(others[0]).get("pieces", {}).keys():
                return
        raise next(iter(found.damaged_pieces.values()))


def open_checkpoint(reference: Reference, *, to_resume: bool = False) -> Checkpoint:
    """Reads the checkpoint. For latest and best, a damaged one is passed over with a warning."""
    folder, selector = reference
    if not selector:
        return checkpoint.read_checkpoint(folder)
    if selector == "champion":
        if to_resume:
            raise InputError(f"A run goes on from its latest checkpoint. To start anew: init_from={folder}@champion")
        return open_checkpoint(Reference(folder, "latest")).as_champion()
    paths = list_checkpoints(folder)
    if not paths:
        raise InputError(f"The run {folder} has no checkpoint yet.")
    if selector.isdigit():
        if int(selector) not in paths:
            steps = ", ".join(map(str, list(paths)[-20:]))
            raise InputError(f"The run {folder} has no checkpoint at step {selector}. It has: {steps}.")
        return checkpoint.read_checkpoint(paths[int(selector)], to_resume=to_resume)
    candidates = list(reversed(paths.values()))
    if selector == "best":  # one whose manifest is damaged may have been the best, so it is tried, and reported
        ranked = [path for of_one_env in ranking.rank(candidates) for path in of_one_env]
        candidates = [path for path in candidates if path not in ranked] + ranked
    faults: list[str] = []
    for path in candidates:
        try:
            found = checkpoint.read_checkpoint(path, to_resume=to_resume)
            _pass_over_if_only_it_is_damaged(found, candidates[candidates.index(path) + 1 :])
        except DamagedCheckpoint as error:
            if not os.path.lexists(path):  # the run is live, and has just removed it for a newer one
                return open_checkpoint(reference, to_resume=to_resume)
            faults.append(str(error))
            continue
        if faults:
            warn(f"{' '.join(faults)} Using the checkpoint at step {found.manifest['steps']} instead.")
        is_self_play = selector == "best" and "selfplay" in found.manifest and not to_resume
        return found.as_champion() if is_self_play else found
    raise InputError("\n".join([*faults, f"The run {folder} has no whole checkpoint."]))
