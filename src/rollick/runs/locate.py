"""Finds the checkpoint that RUN, RUN@best or RUN@STEP means."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rollick.base.errors import InputError, warn
from rollick.runs import checkpoint, files, ranking
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.runs.foreign import refuse_foreign_checkpoint
from rollick.runs.storage import layout, uris
from rollick.runs.storage.remote_path import AnyPlace, Place, RemotePath
from rollick.runs.storage.store import Store

CHECKPOINTS = "checkpoints"
RECORD = "run.json"
SWEEP_RECORD = "sweep.json"
SET_ASIDE = "set-aside"
_SELECTOR = r"latest|best|champion|[0-9]{1,19}"
_SELECTOR_HINT = "after @ write best, latest, champion or a checkpoint's step."


class Reference(NamedTuple):
    """A run folder and which of its checkpoints is meant; or a checkpoint that was copied out of its run."""

    folder: Place
    selector: str  # "latest", "best", "champion", a step, or "" for a checkpoint alone


def is_run(folder: Path) -> bool:
    return (folder / CHECKPOINTS).is_dir() and (folder / checkpoint.CONFIG).is_file()


def without_selector(given: str) -> str:
    """The run as it was named, without the part that picks a checkpoint."""
    pattern = rf"(@({_SELECTOR}|[0-9_]+)|/{CHECKPOINTS}/[0-9]+)?/*$"
    return re.sub(pattern, "", given, count=1) or given


def parse_reference(given: str | os.PathLike[str]) -> Reference:
    text = os.fspath(given)
    if uris.is_uri(text):
        return _parse_uri(text)
    selector = "latest"
    before, at, after = text.rpartition("@")
    if at and "/" not in after and not os.path.exists(text):  # noqa: PTH110 (never raises)
        text = before
        selector = after.replace("_", "")
    folder = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (these keep links, and never raise)
    if folder.name in (checkpoint.MANIFEST, checkpoint.POLICY):
        folder = folder.parent
    refuse_foreign_checkpoint(text)
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        raise InputError(f"There is no run folder {text}.")
    if not re.fullmatch(_SELECTOR, selector):
        raise InputError(f"{os.fspath(given)}: {_SELECTOR_HINT}")
    if (folder / CHECKPOINTS).is_dir():
        return Reference(folder, selector)
    if selector == "latest" and folder.parent.name == CHECKPOINTS and re.fullmatch("[0-9]+", folder.name):
        return Reference(folder.parent.parent, folder.name)
    if selector == "latest" and (folder / checkpoint.MANIFEST).exists():
        return Reference(folder, "")
    if (folder / SWEEP_RECORD).exists():
        raise InputError(f"{text} is a sweep. Name one of its trials; `rollick report {text}` shows the best.")
    runs = sorted(path.parent.name for path in folder.glob(f"*/{CHECKPOINTS}"))
    hint = f" Name one of the runs in it, such as {Path(text) / runs[-1]}." if runs else ""
    raise InputError(f"{text} is neither a run nor a checkpoint: it has no {CHECKPOINTS} folder or manifest.{hint}")


def _parse_uri(text: str) -> Reference:
    uri = uris.checked(text)
    selector = "latest"
    before, at, after = uri.rpartition("@")
    if at and re.fullmatch(_SELECTOR, after.replace("_", "")):
        uri = uris.checked(before)
        selector = after.replace("_", "")
    uri = uri.removesuffix(f"/{checkpoint.MANIFEST}").removesuffix(f"/{checkpoint.POLICY}")
    if selector == "latest" and (inside := re.fullmatch(rf"(.+://.+)/{CHECKPOINTS}/([0-9]{{1,19}})", uri)):
        uri, selector = inside.groups()
    folder = RemotePath(Store(uri))
    names = folder.names()
    if CHECKPOINTS in names or RECORD in names:
        return Reference(folder, selector)
    if selector == "latest" and checkpoint.MANIFEST in names:
        return Reference(folder, "")
    if not names:
        raise InputError(f"There is no run at {uri}{f': {_SELECTOR_HINT}' if '@' in folder.name else '.'}")
    example = folder / names[-1]
    hint = f" Name one of the runs in it, such as {example}." if RECORD in example.names() else ""
    raise InputError(f"{uri} is neither a run nor a checkpoint: it has no {CHECKPOINTS} folder or manifest.{hint}")


def list_checkpoints(run: AnyPlace) -> dict[int, AnyPlace]:
    """By step, oldest first. In storage, a folder without a manifest is an upload that has not finished."""
    folder = run / CHECKPOINTS
    if isinstance(folder, RemotePath):
        names = [name for name, sizes in folder.sizes_by_folder().items() if checkpoint.MANIFEST in sizes]
    else:
        with files.trying_to(f"read {folder}"):
            names = [path.name for path in folder.iterdir()]
    return {step: folder / name for step, name in layout.by_step(names).items()}  # type: ignore[misc]


def _is_gone(path: Place, run: Place) -> bool:
    return not os.path.lexists(path) if isinstance(path, Path) else path not in list_checkpoints(run).values()


def _check_pieces(saved: Checkpoint, others: list[Place]) -> None:
    """Raises for a damaged piece, unless the next checkpoint shares it, so that going back would not help."""
    damaged = saved.damaged_pieces
    if damaged and others and not damaged.keys() & checkpoint.manifest_or_empty(others[0]).get("pieces", {}).keys():
        raise next(iter(damaged.values()))


def open_checkpoint(
    reference: Reference, *, to_resume: bool = False, read: Callable[[Place], Checkpoint] | None = None
) -> Checkpoint:
    """Reads the checkpoint. For latest and best, a damaged one is skipped with a warning."""
    folder, selector = reference
    read = read or functools.partial(checkpoint.read_checkpoint, to_resume=to_resume)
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
        return read(paths[int(selector)])
    candidates = list(reversed(paths.values()))
    if selector == "best":  # one whose manifest is damaged may have been the best, so it is tried, and reported
        ranked = [path for of_one_env in ranking.rank(candidates) for path in of_one_env]
        candidates = [path for path in candidates if path not in ranked] + ranked
    errors: list[str] = []
    for path in candidates:
        try:
            saved = read(path)
            _check_pieces(saved, candidates[candidates.index(path) + 1 :])
        except DamagedCheckpoint as error:
            if _is_gone(path, folder):  # the run is live, and has just removed it for a newer one
                return open_checkpoint(reference, to_resume=to_resume, read=read)
            errors.append(str(error))
            continue
        if errors:
            warn(f"{' '.join(errors)} Using the checkpoint at step {saved.manifest['steps']} instead.")
        selfplay = saved.manifest.get("selfplay") if selector == "best" and not to_resume else None
        champion_is_best = isinstance(selfplay, dict) and selfplay.get("best") != "candidate"
        return saved.as_champion() if champion_is_best else saved
    raise InputError("\n".join([*errors, f"The run {folder} has no whole checkpoint."]))
