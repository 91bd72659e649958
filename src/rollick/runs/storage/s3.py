"""What is particular to S3: where its client looks for credentials, and what its errors mean."""

import os
from typing import Any

SCHEMES = ("s3", "s3a")
_ATTEMPTS = 3
_CREDENTIALS = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. "
    "For an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false."
)


def open_filesystem() -> Any:
    import fsspec
    from aiobotocore.session import AioSession  # type: ignore[import-untyped, unused-ignore]

    configured = fsspec.config.conf.get("s3", {})
    session = AioSession(profile=configured.get("profile"))
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        # Both would ask the cloud's metadata address. Setting the variable instead would change the user's own clients.
        session.get_component("credential_provider").remove("iam-role")
        if session.get_config_variable("defaults_mode").lower() == "auto":
            session.set_config_variable("defaults_mode", "standard")
    retries = {"mode": "standard", "total_max_attempts": session.get_config_variable("max_attempts") or _ATTEMPTS}
    options = {"retries": retries, **configured.get("config_kwargs", {})}
    filesystem = fsspec.filesystem(
        "s3", session=session, config_kwargs=options, use_listings_cache=False, skip_instance_cache=True
    )
    filesystem.retries = 1  # its own would multiply the client's, and a silent server would be waited on for minutes
    return filesystem


def lacks_bucket(error: BaseException) -> bool:
    """s3fs raises the same error for a missing bucket as for a missing file."""
    response = getattr(error.__cause__, "response", None)
    return isinstance(response, dict) and response.get("Error", {}).get("Code") == "NoSuchBucket"


def remedy_for(error: BaseException) -> str:
    from botocore import exceptions  # type: ignore[import-untyped, unused-ignore]

    if lacks_bucket(error):
        return "Check its name, or create it: Rollick makes no buckets."
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return _CREDENTIALS
    if isinstance(error, PermissionError):
        return "Check the credentials, and what they are allowed to do there."
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return "Check the network, and AWS_ENDPOINT_URL if the server is not Amazon's."
    return ""
