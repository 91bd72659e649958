"""How an exchange with a learner server fails."""

from rollick.base.errors import RunError

STATUSES = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "unknown_learner": 404,
    "state_mismatch": 409,
    "stale_update": 409,
    "length_required": 411,
    "too_large": 413,
    "wrong_media_type": 415,
    "unsupported": 422,
    "diverged": 422,
    "update_failed": 422,
    "internal": 500,
    "busy": 503,
}
"""The protocol's error codes, with the HTTP status of each."""


class Refusal(Exception):
    """An error reply, with one of the protocol's codes. The client also raises it for a server that it cannot use."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Malformed(Refusal):
    """A message that breaks the protocol."""

    def __init__(self, message: str) -> None:
        super().__init__("bad_request", message)


class ServerFailure(RunError):
    """The server is down or refuses, or a signal ended the wait for it. Earlier iterations are unharmed."""
