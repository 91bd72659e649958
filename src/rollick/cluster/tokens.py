"""The token that all nodes of a job share: the user gives it, or the head makes one and leaves it in a file."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rollick.base.errors import InputError
from rollick.cluster.job import Job
from rollick.cluster.settings import LOOPBACK, new_token

REMEDY = "Set RAY_AUTH_TOKEN on every node to the same random token, such as the output of: openssl rand -hex 32"
_MIN_CHARACTERS = 24
_MIN_DIFFERENT = 8


def given(*, is_exposed: bool) -> str | None:
    """The token that the user has set. `is_exposed` says that other machines can reach this node."""
    name = "RAY_AUTH_TOKEN"
    token = os.environ.get(name, "").strip()
    if not token and (path := os.environ.get("RAY_AUTH_TOKEN_PATH")):
        name = "RAY_AUTH_TOKEN_PATH"
        try:
            token = Path(path).read_text(errors="replace").strip()
        except OSError as error:
            raise InputError(f"Cannot read {path}, which {name} names: {error.strerror}.") from None
        if not token:
            raise InputError(f"{path}, which {name} names, is empty. {REMEDY}")
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"The token in {name} must be one line of ASCII. {REMEDY}")
    if token and is_exposed and (len(token) < _MIN_CHARACTERS or len(set(token)) < _MIN_DIFFERENT):
        raise InputError(
            f"The token in {name} could be guessed, and whoever has it can run code on every node. "
            f"It needs at least {_MIN_CHARACTERS} varied characters. {REMEDY}"
        )
    return token or None


def file_of(job: Job) -> Path:
    """Ranks on one machine may differ in their working folder and TMPDIR. Machines can only share the former."""
    if job.head == LOOPBACK:
        return Path(f"/tmp/rollick-launch-{os.getuid()}-{job.port}.token")
    return Path(f".rollick-launch-{job.head}-{job.port}.token").absolute()


@contextmanager
def generated(job: Job) -> Iterator[str]:
    """A new token, which is in the job's file meanwhile."""
    token = new_token()
    if not job.port:
        yield token
        return
    path = file_of(job)
    try:
        _write_private(path, token)
        yield token
    finally:
        with suppress(OSError):
            path.unlink()


def _write_private(path: Path, token: str) -> None:
    try:
        path.unlink(missing_ok=True)  # from a head that was killed
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            if not _is_private(file.fileno()):
                raise InputError(f"The file system of {path.parent} cannot keep a token from other users. {REMEDY}")
            file.write(token)
    except OSError as error:
        raise InputError(f"Cannot leave a token for the other nodes in {path}: {error.strerror}. {REMEDY}") from None


def left_by_head(job: Job) -> str | None:
    path = file_of(job)
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), errors="replace") as file:
            if not _is_private(file.fileno()):  # whoever wrote it could pose as the head, and run code here
                raise InputError(f"{path} is not a file of this user alone, so its token is not used. {REMEDY}")
            return file.read().strip() or None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read the head's token from {path}: {error.strerror}. {REMEDY}") from None


def _is_private(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
