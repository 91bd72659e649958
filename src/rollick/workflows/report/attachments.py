"""Embeds rollouts and videos in the page, within limits that keep it quick to open and to send."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError, count_of
from rollick.workflows.report.rollouts import read_rollouts
from rollick.workflows.report.sources import ROLLOUTS, Attachment

MAX_FILES = 12  # This many rollout files, and this many videos.
MAX_VIDEO_BYTES = 32 * 2**20  # For all videos together.


class _NoRoom(InputError):
    """A video would make the page too large."""


def embed(attachments: Sequence[Attachment], notes: list[str]) -> dict[str, list[dict[str, Any]]]:
    """Returns the page's `rollouts` and `videos`, and adds to `notes`.

    A faulty file that the user named is an error. One found in a run's folder is left out, with a note.
    """
    embedded: dict[str, list[dict[str, Any]]] = {"rollouts": [], "videos": []}
    surplus = []
    for file in attachments:
        is_rollouts = file.path.suffix.lower() in ROLLOUTS
        kept = embedded["rollouts" if is_rollouts else "videos"]
        if len(kept) >= MAX_FILES:
            surplus.append(file.label)
            continue
        try:
            room = MAX_VIDEO_BYTES - sum(video["bytes"] for video in embedded["videos"])
            content, omissions = read_rollouts(file.path) if is_rollouts else (_read_video(file.path, room), [])
        except InputError as error:
            if file.is_named and not isinstance(error, _NoRoom):
                raise InputError(f"{file.path}: {error}") from None
            notes.append(f"{file.label} is left out. {error}")
            continue
        kept.append({"label": file.label, "run": file.run, **content})
        notes += [f"{file.label}: {note}" for note in omissions]
    if surplus:
        notes.append(
            f"Left out {count_of(len(surplus), 'file')}, from {surplus[0]} on: a report holds {MAX_FILES} files of "
            f"rollouts and {MAX_FILES} videos. Those that you name as arguments come first."
        )
    return embedded


def _read_video(path: Path, room: int) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(room + 1)
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from None
    if len(data) > room:
        raise _NoRoom(f"The videos in a report may have {MAX_VIDEO_BYTES // 2**20} MiB together.")
    is_gif = data.startswith((b"GIF87a", b"GIF89a"))
    if not is_gif and data[4:8] != b"ftyp":
        raise InputError("It is neither an MP4 nor a GIF.")
    kind = "image/gif" if is_gif else "video/mp4"
    return {"bytes": len(data), "source": f"data:{kind};base64,{base64.b64encode(data).decode()}"}
