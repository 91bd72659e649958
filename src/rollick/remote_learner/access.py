"""The token that a run shares with its learner server, and the addresses to which it may go unencrypted."""

import ipaddress
import os
import re

from rollick.base import passwords
from rollick.base.errors import InputError
from rollick.remote_learner.config import TOKEN_VARIABLE

# ipaddress's own `is_private` leaves out the range that VPNs use, and includes ranges that may well be routed.
_PRIVATE_NETWORKS = [
    ipaddress.ip_network(name)
    for name in (
        *("0.0.0.0/32", "127.0.0.0/8", "::/127"),  # this machine
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
        *("169.254.0.0/16", "fe80::/10"),  # the local link
    )
]


def is_private(address: str) -> bool:
    """Whether the internet does not route to this IP address."""
    parsed = ipaddress.ip_address(address)
    return any((getattr(parsed, "ipv4_mapped", None) or parsed) in network for network in _PRIVATE_NETWORKS)


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]{0,1024}", token):
        raise InputError(f"{TOKEN_VARIABLE} must be at most 1,024 ASCII characters, with no spaces.")
    passwords.remember(token, ("token",))
    return token or None
