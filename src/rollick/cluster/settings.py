"""The environment variables with which Ray authenticates, and contacts no address that the user did not name."""

import secrets

LOOPBACK = "127.0.0.1"
LAUNCHED_VARIABLE = "ROLLICK_LAUNCHED"
"""It is 1 for the command of `rollick launch`."""

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Despite its name, this only stops Ray from finding its own address by opening a socket towards a public DNS
    # server, and `ray start` from joining. Rollick gives each node its address, so clusters work all the same.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def new_token() -> str:
    return secrets.token_hex(32)


def with_token(token: str) -> dict[str, str]:
    return {**PRIVATE, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
