"""Starts a run as a copy of another, with that one's whole learning state and history."""

import secrets
import shutil
from pathlib import Path

from rollick.runs import checkpoint, files, locate
from rollick.runs.locate import CHECKPOINTS, RECORD, SET_ASIDE
from rollick.runs.lock import LOCK
from rollick.runs.record import read_record

_NOT_INHERITED = (CHECKPOINTS, SET_ASIDE, RECORD, LOCK, "tensorboard")


def fork(source: Path, path: Path) -> None:
    """`path` appears whole or not at all. Nothing may be writing to `source`."""
    draft = path.with_name(f".{path.name}{files.UNFINISHED}")
    run_id = secrets.token_hex(16)
    with files.writing(path):
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(source, draft, True, lambda folder, _: _NOT_INHERITED if Path(folder) == source else ())
        (draft / CHECKPOINTS).mkdir()
        for step, saved in locate.list_checkpoints(source).items():
            manifest = checkpoint.read_manifest(saved) | {"run_id": run_id}
            checkpoint.copy_checkpoint(saved, draft / CHECKPOINTS / str(step), manifest, {})
        record = read_record(source) | {"id": run_id, "uri": None, "forked_from": source.name}
        if isinstance(name := record.get("name"), str) and name.endswith(source.name):
            record["name"] = name.removesuffix(source.name) + path.name
        files.write_durably(draft / RECORD, files.json_bytes(record))
        draft.rename(path)
        files.sync_folder(path.parent)
