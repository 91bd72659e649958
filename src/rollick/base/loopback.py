"""Whether an address is this machine's own. Access without a token rests on it."""

import ipaddress


def is_loopback(host: str) -> bool:
    """By its spelling alone, since a name can be made to point anywhere, and so that all nodes agree."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
