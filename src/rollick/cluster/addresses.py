"""Reads and tries network addresses. Nothing here contacts an address other than the one that it is given."""

import ipaddress
import re
import socket

from rollick.base.errors import InputError, brief
from rollick.base.loopback import is_loopback
from rollick.cluster.settings import LOOPBACK


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if "://" in address:
        raise InputError(
            f"The Ray address {brief(address)} is a URL, and Rollick does not work through Ray Client or the "
            "dashboard. Run the command on a node of the cluster, with the head's host:port or auto."
        )
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"The Ray address {brief(address)} is neither host:port, such as 10.0.0.1:6379, nor auto.")
    return host.strip("[]"), int(port)


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def try_connecting(host: str, port: int, seconds: float) -> OSError | None:
    """Why nothing accepts a connection there, or None if something does."""
    try:
        socket.create_connection((host, port), seconds).close()
    except OSError as error:
        return error
    except UnicodeError:
        return OSError("that is not a host name")
    return None


def are_same(first: str, second: str) -> bool:
    first_host, first_port = split(first)
    second_host, second_port = split(second)
    try:
        return first_port == second_port and (first_host == second_host or resolve(first_host) == resolve(second_host))
    except OSError:
        return False


def resolve(host: str) -> str:
    """The host's IP address, of version 4 if it has one."""
    try:
        entries = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError("that is not a host name") from None
    return str(min(entries, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def is_host(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return re.fullmatch(r"\w[\w-]{0,62}(\.[\w-]{1,63})*\.?", text, re.ASCII) is not None
    return True


def own_address_towards(ip: str, port: int) -> str:
    """This machine's address on the route to `ip`. Connecting a datagram socket sends nothing."""
    if is_loopback(ip):
        return LOOPBACK
    with socket.socket(_family(ip), socket.SOCK_DGRAM) as probe:
        probe.connect((ip, port))
        return str(probe.getsockname()[0])


def try_listening(ip: str, port: int = 0) -> OSError | None:
    """Why a server could not listen there, or None if it could."""
    try:
        with socket.socket(_family(ip)) as server:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind((ip, port))
    except OSError as error:
        return error
    return None


def own_addresses() -> list[str]:
    """This machine's IPv4 addresses that other machines might reach."""
    import psutil

    are_up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    return [
        entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in are_up and entry.family == socket.AF_INET and not is_loopback(entry.address)
    ]


def _family(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET
