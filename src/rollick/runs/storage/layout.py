"""The two ways in which a run's copy in storage differs from its folder.

Checkpoints keep their replay files together in replay-files/, named by checksum, so that each is sent once. And once a
job has taken the run over, the names of what it writes carry its writer number (sync/writers.py).
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

SHARED_PIECES = "replay-files"
REPLACED = ".replaced"
_WRITER = r"(?:\.([0-9]{1,9}))?"


class CheckpointName(NamedTuple):
    """Of two folders for one step, the one that sorts later counts."""

    step: int
    writer: int
    is_final: bool
    """False for a folder that stands in while another is rewritten."""


def with_writer(name: int | str, writer: int) -> str:
    """For a checkpoint's step, or a piece's checksum."""
    return f"{name}.{writer}" if writer else str(name)


def checkpoint_names(names: Iterable[str]) -> dict[str, CheckpointName]:
    """Those that a checkpoint's folder can have, in order."""
    matches = [re.fullmatch(rf"([0-9]+){_WRITER}({re.escape(REPLACED)})?", name) for name in names]
    parsed = [(CheckpointName(int(match[1]), int(match[2] or 0), not match[3]), match[0]) for match in matches if match]
    return {name: parts for parts, name in sorted(parsed)}


def by_step(names: Iterable[str]) -> dict[int, str]:
    """The folder that counts for each step, oldest first."""
    return {parsed.step: name for name, parsed in checkpoint_names(names).items()}


def step_of(name: str) -> int:
    """For a checkpoint's folder."""
    return int(name.partition(".")[0])


def piece_name(digest: str, writer: int) -> str:
    return f"{with_writer(digest, writer)}.safetensors"


def digest_of(name: str) -> str:
    return name.partition(".")[0]


def pieces_by_digest(names: Iterable[str]) -> dict[str, str]:
    """The file in replay-files/ that counts for each checksum: the latest writer's."""
    matches = [match for name in names if (match := re.fullmatch(rf"([0-9a-f]{{64}}){_WRITER}\.safetensors", name))]
    return {match[1]: match[0] for match in sorted(matches, key=lambda match: int(match[2] or 0))}
