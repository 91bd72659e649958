"""Gives a run that was copied out of a storage, with any tool, the layout of a local run."""

from contextlib import suppress
from pathlib import Path

from rollick.runs import checkpoint, files
from rollick.runs.checkpoint import MANIFEST, DamagedCheckpoint
from rollick.runs.locate import CHECKPOINTS, SET_ASIDE
from rollick.runs.storage import layout


def make_local(run: Path) -> None:
    """It changes no other run. If it is cut short, the next call does the rest."""
    with files.writing(run):
        _drop_writer_numbers(run / CHECKPOINTS)
        if (run / layout.SHARED_PIECES).is_dir():
            _link_pieces(run)


def _drop_writer_numbers(checkpoints: Path) -> None:
    for name, parsed in layout.checkpoint_names(path.name for path in checkpoints.glob("*")).items():
        if not parsed.writer:
            continue
        if (checkpoints / name / MANIFEST).exists():
            checkpoint.remove_checkpoint(checkpoints / str(parsed.step))
            (checkpoints / name).rename(checkpoints / str(parsed.step))
        else:  # an upload that had not finished
            checkpoint.remove_checkpoint(checkpoints / name)


def _link_pieces(run: Path) -> None:
    shared = run / layout.SHARED_PIECES
    names = layout.pieces_by_digest(path.name for path in shared.iterdir())
    for folder in [*run.glob(f"{CHECKPOINTS}/*"), *run.glob(f"{SET_ASIDE}/*/*")]:
        with suppress(DamagedCheckpoint):  # whoever reads that checkpoint reports it
            saved = checkpoint.Checkpoint(folder, checkpoint.read_manifest(folder))
            with saved.interpreting():
                for file, listing in saved.manifest["pieces"].items():
                    checkpoint.check_file_name(folder, file)
                    if listing["sha256"] in names:
                        (folder / file).unlink(missing_ok=True)
                        files.link_or_copy(shared / names[listing["sha256"]], folder / file)
    for path in list(shared.iterdir()):
        if layout.digest_of(path.name) in names:
            path.unlink()
    with suppress(OSError):  # it holds other files
        shared.rmdir()
