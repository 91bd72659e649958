"""The fsspec filesystem behind a URI, and its failures as Rollick's errors."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rollick.base.errors import InputError, RollickError, RunError, did_you_mean, require_extra
from rollick.runs.storage import uris

S3_SCHEMES = ("s3", "s3a")
_S3_ATTEMPTS = 3
_S3_CREDENTIALS = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. "
    "For an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false."
)
_WITH_BUCKETS = (*S3_SCHEMES, "gs", "gcs", "abfs", "abfss", "az")


class StorageError(InputError):
    """The storage did not answer, or refused. That says nothing about what it holds."""


class UploadError(RunError):
    """A run or a sweep has ended, and its copy in storage lacks a part of it."""


class Store:
    """It connects when it is first used."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.scheme = uri.partition("://")[0]
        self.is_local = self.scheme == "file"
        self.has_buckets = self.scheme in _WITH_BUCKETS
        """Such a store has no folders to make, and a file appears in it whole or not at all."""
        self.draft_mark = secrets.token_hex(4)
        """In the names of this writer's drafts, so that two jobs never write into one."""
        self._opened: tuple[Any, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A loaded policy remembers where it came from. A copy of it must not carry a client and its credentials."""
        return Store, (self.uri,)

    @contextmanager
    def using(self, action: str, *expected: type[Exception]) -> Iterator[tuple[Any, str]]:
        """The filesystem, and the URI's path in it. Any error that is not `expected` becomes a StorageError."""
        try:
            self._opened = self._opened or self._open()
            yield self._opened
        except (RollickError, MemoryError):
            raise
        except Exception as error:  # each filesystem's library has errors of its own
            if isinstance(error, expected) and not _lacks_bucket(error):
                raise
            if not self.has_buckets:  # SFTP and FTP keep one connection, which may be what broke
                self._opened = None
            raise StorageError(f"Cannot {action}: {self._explain(error)}") from None

    def _open(self) -> tuple[Any, str]:
        require_extra("fsspec", "storage", f"The storage {self.uri}")
        import fsspec

        place = self.uri.partition("://")[2]
        if self.is_local:
            return fsspec.filesystem("file"), place
        if self.scheme in S3_SCHEMES:
            require_extra("s3fs", "storage", f"The storage {self.uri}")
            return _open_s3(), place
        known = {*fsspec.available_protocols(), *fsspec.registry}
        if self.scheme not in known:
            hint = did_you_mean(self.scheme, known) or " Write it as in s3://bucket/runs."
            raise InputError(f"{self.uri} is of a kind that fsspec does not know: {self.scheme}.{hint}")
        filesystem, path = fsspec.url_to_fs(self.uri, skip_instance_cache=True)
        return filesystem, path

    def _explain(self, error: Exception) -> str:
        if isinstance(error, NotImplementedError):
            return f"fsspec's {self.scheme} filesystem cannot do that."
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        cause = " ".join(uris.without_secrets(str(cause)).split())[:300].rstrip(".")
        return f"{cause}. {_s3_remedy(error) if self.scheme in S3_SCHEMES else ''}".rstrip()


def _open_s3() -> Any:
    import fsspec
    from aiobotocore.session import AioSession  # type: ignore[import-untyped, unused-ignore]

    configured = fsspec.config.conf.get("s3", {})
    session = AioSession(profile=configured.get("profile"))
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        # Both would ask the cloud's metadata address. Setting the variable instead would change the user's own clients.
        session.get_component("credential_provider").remove("iam-role")
        if session.get_config_variable("defaults_mode").lower() == "auto":
            session.set_config_variable("defaults_mode", "standard")
    retries = {"mode": "standard", "total_max_attempts": session.get_config_variable("max_attempts") or _S3_ATTEMPTS}
    options = {"retries": retries, **configured.get("config_kwargs", {})}
    filesystem = fsspec.filesystem(
        "s3", session=session, config_kwargs=options, use_listings_cache=False, skip_instance_cache=True
    )
    filesystem.retries = 1  # its own would multiply the client's, and a silent server would be waited on for minutes
    return filesystem


def _lacks_bucket(error: BaseException) -> bool:
    """s3fs raises the same error for a missing bucket as for a missing file."""
    response = getattr(error.__cause__, "response", None)
    return isinstance(response, dict) and response.get("Error", {}).get("Code") == "NoSuchBucket"


def _s3_remedy(error: BaseException) -> str:
    from botocore import exceptions  # type: ignore[import-untyped, unused-ignore]

    if _lacks_bucket(error):
        return "Check its name, or create it: Rollick makes no buckets."
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return _S3_CREDENTIALS
    if isinstance(error, PermissionError):
        return "Check the credentials, and what they are allowed to do there."
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return "Check the network, and AWS_ENDPOINT_URL if the server is not Amazon's."
    return ""
