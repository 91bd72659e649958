"""The `learner` section of the config, and the token beside it. docs/guides/remote_learner.md explains them."""

import os
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from rollick.base import passwords
from rollick.base.config import Count, NotNegative, Positive, Section
from rollick.base.errors import InputError

TOKEN_VARIABLE = "ROLLICK_LEARNER_TOKEN"
_LONGEST_SECONDS = 10**6


def _check_url(url: str) -> str:
    if re.search("[@?#]", url):  # A ValueError's message would show the value.
        raise InputError(
            "learner.url is stored with the run, so it takes no user name, password or query. Put the token in the "
            f"environment variable {TOKEN_VARIABLE}."
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch("[!-~]+", url):
        raise ValueError("should be an address such as http://127.0.0.1:50001")
    return url


class LearnerConfig(Section):
    url: Annotated[str, AfterValidator(_check_url)] | None = None
    timeout_seconds: Annotated[Positive, Field(le=_LONGEST_SECONDS)] = 600.0
    """For one request, from connecting to the end of the reply."""
    retry_seconds: NotNegative | None = 120.0
    """From a request's first failure until the run gives up."""
    max_reply_mb: Count = 1024
    """A reply holds the weights and the optimizer."""


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]{0,1024}", token):
        raise InputError(f"{TOKEN_VARIABLE} must be at most 1,024 ASCII characters, with no spaces.")
    passwords.remember(token, ("token",))
    return token or None
