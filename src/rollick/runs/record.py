"""Reads run.json, which says what a run is, how it went, and where it was resumed."""

import json
from collections.abc import Mapping
from typing import Any

from rollick.base.errors import InputError
from rollick.base.passwords import without_secrets
from rollick.runs import checkpoint
from rollick.runs.locate import RECORD
from rollick.runs.storage.remote_path import Place
from rollick.runs.storage.store import StorageError

MAX_RECORD_BYTES = 16 * 2**20


def read_record(run: Place) -> dict[str, Any]:
    """Empty if the file is missing or damaged, since checkpoints do not depend on it."""
    try:
        data = checkpoint.read_sized(run, RECORD, 0, MAX_RECORD_BYTES)
    except StorageError:
        raise
    except InputError:
        return {}
    return parse_record(data, run)


def parse_record(data: bytes, run: Place) -> dict[str, Any]:
    try:
        record = without_secrets(json.loads(data))  # One of format 1 may hold some.
    except (ValueError, RecursionError):
        return {}
    if not isinstance(record, dict):
        return {}
    checkpoint.check_format(record.get("format"), run)
    return record


def resumes_in(record: Mapping[str, Any]) -> list[Any]:
    resumes = record.get("resumes")
    return resumes if isinstance(resumes, list) else []
