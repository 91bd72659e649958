"""Which job may write to a place in storage.

A storage has no lock, and a job that seems dead may only be suspended in the middle of a write. So a job that takes
over a place which is still marked as running leaves a file writer-N there, with the next number. Earlier jobs stop when
they see it. What they still had under way has another number in its name, or is a draft that the new job has removed.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress

from rollick.base.errors import RunError
from rollick.runs.files import UNFINISHED
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.storage.store import StorageError


class TakenOver(RunError):
    """The place in storage now belongs to another writer."""


def latest_writer(place: RemotePath) -> int:
    """0 until the place has been taken over."""
    matches = (re.fullmatch(r"writer-([0-9]{1,9})", name) for name in place.names())
    return max((int(match[1]) for match in matches if match), default=0)


def take_over(place: RemotePath, latest: int) -> int:
    """Returns this writer's number."""
    number = latest + 1
    # The content tells two jobs apart that try the same number at once.
    while not (place / f"writer-{number}").create(secrets.token_hex(16).encode()):
        number += 1
    for name in place.names():
        if name.endswith(UNFINISHED):
            (place / name).remove()
    return number


def check_still_writer(place: RemotePath, number: int) -> None:
    if latest_writer(place) > number:
        raise TakenOver(f"{place} has been resumed elsewhere.")


def publish(place: RemotePath, path: RemotePath, data: bytes, check_writer: Callable[[], None]) -> None:
    """Writes a file that decides what readers of the place see, unless another job takes over before it has arrived.

    If that job comes before the check, the check raises. If it comes later, it finds the draft and removes it.
    """
    draft = place / f".{path.name}.{place.store.draft_mark}{UNFINISHED}"
    try:
        draft.write(data)
        check_writer()
        path.replace_with(draft)
    except BaseException:
        with suppress(StorageError):
            draft.remove()
        raise
