"""The secret that a run shares with its learner server."""

import os
import re

from rollick.base.errors import InputError
from rollick.placement.remote.config import TOKEN_VARIABLE


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]{0,1024}", token):
        raise InputError(f"{TOKEN_VARIABLE} must be at most 1,024 ASCII characters, with no spaces.")
    return token or None
