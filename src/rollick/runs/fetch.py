"""Opens a run for a resume. One that lies in storage is first brought to a local folder."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from rollick.base import yaml_text
from rollick.base.config_files import local_form
from rollick.base.errors import InputError, warn
from rollick.runs import checkpoint, files, locate, ranking
from rollick.runs.checkpoint import CONFIG, MANIFEST, Checkpoint, DamagedCheckpoint
from rollick.runs.folder import RUNS, RunFolder
from rollick.runs.locate import CHECKPOINTS, Reference
from rollick.runs.metrics_log import METRICS
from rollick.runs.record import read_record
from rollick.runs.storage import layout, uris
from rollick.runs.storage.remote_path import Place, RemotePath
from rollick.runs.storage.store import Store
from rollick.runs.sync import lineage

_BLOCK_BYTES = 32 * 2**20

_log = logging.getLogger("rollick")


def reopen(given: str | os.PathLike[str], into: Path | None = None) -> tuple[RunFolder, Reference, str | None]:
    """Returns the folder, the checkpoint in it, and any storage that it came from, which the user has thus named.

    A run in storage goes `into` that folder, or else into one under runs/.
    """
    run, selector = reference = locate.parse_reference(given)
    if not selector:
        raise InputError(f"{run} is a checkpoint without its run. Start a new run with init_from={run}.")
    if isinstance(run, Path):
        if not _is_a_mirror(run):
            return RunFolder(run), reference, None
        run = RemotePath(Store(uris.LOCAL + str(run)))
    stored = lineage.read_progress(run)
    if stored.run_id is None:
        raise InputError(f"{run} has no run.json and no whole checkpoint, so it cannot be resumed.")
    path = into or folder_for(run, stored.run_id, _is_free_for)
    with ExitStack() as on_failure:
        is_new = not path.exists()
        with files.trying_to(f"make the run's folder {path}"):
            (path / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
        folder = RunFolder(path)
        on_failure.callback(folder.close)
        if is_new:
            on_failure.callback(shutil.rmtree, path, ignore_errors=True)
        if not read_record(path):
            folder.update_record(id=stored.run_id)  # so that a fetch that is killed finds its folder again
        with files.writing(path):
            folder.finish_writes()
            if selector != "latest" or not _is_up_to_date(path, stored, run):
                selector = _fetch(run, selector, stored, folder)
        on_failure.pop_all()
    return folder, Reference(path, selector), str(run).rpartition("/")[0]


def _is_a_mirror(run: Path) -> bool:
    """Whether this folder is the copy that a run with a plain path as its storage has made."""
    uri = read_record(run).get("uri")
    with suppress(OSError, ValueError):
        return isinstance(uri, str) and uri.startswith(uris.LOCAL) and run.samefile(uri.removeprefix(uris.LOCAL))
    return False


def _is_free_for(path: Path, run_id: str) -> bool:
    return not any(path.iterdir()) or lineage.read_progress(path).run_id == run_id


def folder_for(remote: RemotePath, run_id: str, is_free_for: Callable[[Path, str], bool]) -> Path:
    """For a run or a sweep. It keeps the name, since that is where in the storage it is mirrored to."""
    elsewhere = RUNS / hashlib.sha256(run_id.encode(errors="replace")).hexdigest()[:8]
    for parent in (RUNS, elsewhere):
        path = (parent / remote.name).absolute()
        if remote.local_path and remote.local_path.resolve() == path.resolve():
            continue
        with suppress(InputError, OSError):
            if not os.path.lexists(path) or is_free_for(path, run_id):
                return path
    raise InputError(f"{path} holds something other than {remote}. Move it, or resume from another folder.")


def _is_up_to_date(path: Path, stored: lineage.Progress, remote: RemotePath) -> bool:
    """Whether the local folder has all that the storage has. It may have more, if the last uploads failed."""
    local = lineage.read_progress(path)
    if not local.newest or stored.has_work_missing_from(local):
        return False
    is_ahead = local.has_work_missing_from(stored)
    if not is_ahead and lineage.resumes_unknown_to(local.record, stored.record):
        return False
    if local.steps == stored.steps and not _is_whole(locate.list_checkpoints(path).get(local.steps)):
        return False
    if is_ahead:
        _log.info(f"{path} has newer work than {remote}, so the run continues from there.")
    return True


def _is_whole(path: Path | None, digest: str | None = None) -> bool:
    with suppress(DamagedCheckpoint):
        saved = checkpoint.read_checkpoint(path, to_resume=True) if path else None
        return bool(saved and not saved.damaged_pieces and digest in (None, saved.manifest["sha256"]))
    return False


def _fetch(remote: RemotePath, selector: str, stored: lineage.Progress, folder: RunFolder) -> str:
    """Returns the selector for the local folder. Local work changes only once everything has arrived."""
    local = folder.path
    _log.info(f"Fetching {remote} into {local}")
    with ExitStack() as cleaning:
        cleaning.callback(folder.finish_writes)
        download = _Download(local)
        arrived: dict[int, Checkpoint] = {}
        listed = locate.list_checkpoints(remote)
        if listed or selector != "latest":
            chosen = locate.open_checkpoint(Reference(remote, selector), to_resume=True, read=download)
            arrived[chosen.manifest["steps"]] = chosen
            for error in chosen.damaged_pieces.values():
                warn(str(error))
            # The best checkpoints come too, or the local run would take a lesser one for its best.
            for best, *_ in ranking.rank(path for step, path in listed.items() if step <= chosen.manifest["steps"]):
                if best != chosen.path:
                    with suppress(DamagedCheckpoint):
                        arrived[layout.step_of(best.name)] = download(best)
        steps = max(arrived, default=-1)
        config = _read_config(remote)
        metrics = local / CHECKPOINTS / f".{METRICS}{files.UNFINISHED}"
        cleaning.callback(metrics.unlink, missing_ok=True)
        _copy_metrics(remote / METRICS, metrics)

        record = read_record(local)
        branching = min(lineage.branching_step(record, stored.record), lineage.branching_step(stored.record, record))
        shared = min(steps, branching)
        present = locate.list_checkpoints(local)
        same = {step for step, saved in arrived.items() if _is_whole(present.get(step), saved.manifest["sha256"])}
        elsewhere = [path for step, path in present.items() if step not in same and (step > shared or step in arrived)]
        if elsewhere:
            warn(f"The local checkpoints that do not lead to {remote}'s were moved to {folder.set_aside(elsewhere)}.")
        metrics.replace(local / METRICS)
        if config is None:  # the checkpoint's own then counts
            (local / CONFIG).unlink(missing_ok=True)
        else:
            files.replace_config(local / CONFIG, local_form(config, local / CONFIG))
        for step in arrived.keys() - same:
            download.draft_for(arrived[step].path).rename(local / CHECKPOINTS / str(step))
        files.sync_folder(local / CHECKPOINTS)
        folder.record = {}
        folder.update_record(**stored.record | {"id": stored.run_id})
    return str(steps) if arrived else "latest"


class _Download:
    """Reads a checkpoint in storage, and leaves a checked copy of it in a draft folder of the local run."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._folders = list(locate.list_checkpoints(run).values())[-1:]
        """Those that may hold a wanted replay file already."""

    def draft_for(self, path: Place) -> Path:
        return self._run / CHECKPOINTS / f".fetched-{layout.step_of(path.name)}{files.UNFINISHED}"

    def __call__(self, path: Place) -> Checkpoint:
        saved = Checkpoint(path, checkpoint.read_manifest(path))
        draft = self.draft_for(path)
        if saved.manifest["steps"] != layout.step_of(path.name):
            raise DamagedCheckpoint(path, f"{MANIFEST} is that of another step")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        with saved.interpreting():
            for name, listing in saved.manifest["files"].items():
                data = checkpoint.read_checked(path, name, listing)  # which refuses a name that leads elsewhere
                files.write_durably(draft / name, data)
            for name, listing in saved.manifest["pieces"].items():
                try:
                    if not self._link(name, listing, draft):
                        data = saved.read_piece(name)
                        files.write_durably(draft / name, data)
                except DamagedCheckpoint as error:
                    saved.damaged_pieces[name] = error
        files.write_durably(draft / MANIFEST, files.json_bytes(saved.manifest))
        files.sync_folder(draft)
        self._folders.append(draft)
        return saved

    def _link(self, name: str, listing: dict[str, object], draft: Path) -> bool:
        for folder in self._folders:
            with suppress(DamagedCheckpoint, OSError):
                checkpoint.read_checked(folder, name, listing)
                os.link(folder / name, draft / name)
                return True
        return False


def _read_config(remote: RemotePath) -> bytes | None:
    size = (remote / CONFIG).size()
    if size and size > yaml_text.MAX_BYTES:
        limit = yaml_text.MAX_BYTES // 1024
        raise InputError(f"{remote / CONFIG} is too large: the limit for a config file is {limit} KiB.")
    return (remote / CONFIG).read(yaml_text.MAX_BYTES + 1) if size else None


def _copy_metrics(remote: RemotePath, local: Path) -> None:
    with local.open("wb") as file:
        for start in range(0, remote.size() or 0, _BLOCK_BYTES):
            file.write(remote.read(_BLOCK_BYTES, start) or b"")
