"""What `rollick launch` does on each node of a job."""

from collections.abc import Sequence
from contextlib import closing

from rollick.base.errors import InputError, brief, require_extra
from rollick.base.loopback import is_loopback
from rollick.cluster import addresses, head, worker_node
from rollick.cluster.job import Job
from rollick.cluster.settings import LOOPBACK
from rollick.cluster.signals import Signals


def launch(job: Job, command: Sequence[str], timeout: float, node_address: str | None = None) -> int:
    """The exit status: on the head the command's, and elsewhere 0 once the head has finished."""
    if not command:
        raise InputError("There is no command to run. Put it after --, as in: rollick launch -- rollick train Ant-v5")
    if not timeout > 0:
        raise InputError(f"--timeout must be more than 0 seconds, not {timeout:g}.")
    require_extra("ray", "ray", "rollick launch")
    host = None if node_address is None else _checked(node_address, job)
    with closing(Signals()) as signals:
        if job.rank == 0:
            return head.run_head(job, command, timeout, host, signals)
        return worker_node.run_worker_node(job, timeout, host, signals)


def _checked(node_address: str, job: Job) -> str:
    try:
        ip = addresses.resolve(node_address)
    except OSError as error:
        raise InputError(f"Cannot look up --node-address {brief(node_address)}: {error.strerror or error}.") from None
    if is_loopback(ip):
        return LOOPBACK
    if ip in ("0.0.0.0", "::") or addresses.try_listening(ip):
        own = ", ".join(addresses.own_addresses()) or LOOPBACK
        raise InputError(f"--node-address {node_address} is not an address of this machine, which has {own}.")
    if job.head == LOOPBACK:
        raise InputError(
            f"--node-address is {node_address}, but this job is on one machine. "
            "To let others join, set RANK and MASTER_ADDR on every node."
        )
    return ip
