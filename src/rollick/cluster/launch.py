"""What `rollick launch` does on each node of a job. Rank 0 starts Ray and runs the command, and the others join it."""

import errno
import logging
import math
import os
import signal
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from rollick.base.errors import InputError, RollickError, RunError, brief, count_of, require_extra
from rollick.base.loopback import is_loopback
from rollick.base.signals import Handler
from rollick.cluster import addresses, settings, tokens
from rollick.cluster.command import TERMINATING, Command, complete
from rollick.cluster.job import Job
from rollick.cluster.settings import LAUNCHED_VARIABLE, LOOPBACK
from rollick.cluster.supervisor import NodeSupervisor
from rollick.cluster.supervisor_tasks import FINISHED, LEAVE, STOPPING

_log = logging.getLogger("rollick")
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.25
_REMINDER_SECONDS = 30.0
_SHUTDOWN_SECONDS = 30.0
_TOKEN_SECONDS = 65.0  # NFS may remember for a minute that a file is missing
SAME_SIGNAL_SECONDS = 3.0  # how much later than another node the head may get a signal that goes to the whole job
_MOST_NODES_LISTED = 16

_Nodes = Mapping[str, Mapping[str, Any]]


class Signals(Handler):
    """Queues the signals that arrive, for the loops below to act on."""

    def __init__(self) -> None:
        self._received: deque[int] = deque()
        numbers = {*TERMINATING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as under nohup
            numbers.remove(signal.SIGHUP)
        super().__init__(numbers, self._received.append)

    def drain(self) -> list[int]:
        return [self._received.popleft() for _ in range(len(self._received))]

    def check(self) -> None:
        """Exits if a terminating signal has come. It is for the time in which there is no command to pass it to."""
        for number in self.drain():
            if number in TERMINATING:
                raise SystemExit(128 + number)


def launch(job: Job, command: Sequence[str], timeout: float, node_address: str | None = None) -> int:
    """The exit status: on the head the command's, and elsewhere 0 once the head has finished."""
    if not command:
        raise InputError("There is no command to run. Put it after --, as in: rollick launch -- rollick train Ant-v5")
    if not timeout > 0:
        raise InputError(f"--timeout must be more than 0 seconds, not {timeout:g}.")
    require_extra("ray", "ray", "rollick launch")
    os.environ.pop("TORCHELASTIC_RUN_ID", None)  # torchrun has started nodes, so what runs on them is no learner of its
    host = None if node_address is None else _checked(node_address, job)
    with closing(Signals()) as signals:
        if job.rank == 0:
            return _run_head(job, command, timeout, host, signals)
        return _run_worker_node(job, timeout, host, signals)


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


def _first_report(supervisor: NodeSupervisor, deadline: float, signals: Signals) -> dict[str, Any] | None:
    while (report := supervisor.report(_POLL_SECONDS)) is None and time.monotonic() <= deadline:
        signals.check()
    return report


def _run_head(job: Job, words: Sequence[str], timeout: float, host: str | None, signals: Signals) -> int:
    """Starts Ray, waits for the other nodes, runs the command, and tells them to exit."""
    deadline = time.monotonic() + timeout
    if job.nodes == 1:  # with more, the others would wait in vain for a head that has already given up
        complete(words)
    host = host or own_address(job, deadline, signals)
    token = tokens.given(is_exposed=host != LOOPBACK)
    if problem := addresses.try_listening(host, job.port):
        cause = " Another job may be using it." if problem.errno == errno.EADDRINUSE else ""
        raise InputError(
            f"The head cannot listen on {addresses.join(host, job.port)}: {problem.strerror}.{cause} "
            "Give every node another port, with --port or MASTER_PORT."
        )
    with ExitStack() as resources:
        variables = settings.with_token(token or resources.enter_context(tokens.generated(job)))
        supervisor = resources.enter_context(
            closing(NodeSupervisor("head", variables, host=host, port=job.port, cores=job.cores))
        )
        if (report := _first_report(supervisor, deadline, signals)) is None:
            raise RunError(f"Ray did not start within {timeout:g} s. Raise --timeout.")
        resources.callback(_release_nodes, supervisor)
        address = report["address"]
        nodes = _wait_for_nodes(supervisor, report["nodes"], job.nodes, address, deadline, signals)
        if len(nodes) < job.nodes:
            raise RunError(_too_few(job, nodes, address, timeout, has_token=token is not None))
        _log.info(_describe(address, nodes))
        command = Command(words, {**variables, "RAY_ADDRESS": address, LAUNCHED_VARIABLE: "1"})
        return _watch(resources.enter_context(closing(command)), supervisor, nodes, signals)


def own_address(job: Job, deadline: float, signals: Signals) -> str:
    """The address at which the other nodes reach this one."""
    if job.head == LOOPBACK:
        return job.head
    remedy = "Give this node's address with --node-address."
    while True:
        try:
            ip = addresses.resolve(job.head)
            break
        except OSError as error:  # Kubernetes publishes a pod's name some seconds after it starts
            signals.check()
            if time.monotonic() + 1.0 > deadline:
                raise InputError(f"Cannot look up the head, {job.head}: {error.strerror or error}. {remedy}") from None
            time.sleep(1.0)
    if is_loopback(ip):  # as Debian has it for a machine's own name
        own = addresses.own_addresses()
        if len(own) > 1:
            raise InputError(f"{job.head} means {ip} here, and this machine has {', '.join(own)}. {remedy}")
        return own[0] if own else LOOPBACK
    if addresses.try_listening(ip):
        raise InputError(
            f"This is rank 0, but the head, {job.head}, is not an address of this machine. Name the machine of rank 0 "
            "in MASTER_ADDR, or if that address is forwarded here, give this node's own with --node-address."
        )
    return ip


def _wait_for_nodes(
    supervisor: NodeSupervisor, nodes: _Nodes, wanted: int, address: str, deadline: float, signals: Signals
) -> _Nodes:
    remind_at = 0.0
    while len(nodes) < wanted and time.monotonic() < deadline:
        if time.monotonic() >= remind_at:
            _log.info(f"Waiting at {address} for {count_of(wanted, 'node')}: {len(nodes)} so far.")
            remind_at = time.monotonic() + _REMINDER_SECONDS
        if report := supervisor.report(_POLL_SECONDS):
            nodes = report["nodes"]
        signals.check()
    signals.check()
    return nodes


def _too_few(job: Job, nodes: _Nodes, address: str, timeout: float, *, has_token: bool) -> str:
    hosts = ", ".join(sorted(node["host"] for node in nodes.values())[:_MOST_NODES_LISTED])
    how = " (start it with srun)" if "SLURM_JOB_ID" in os.environ and "SLURM_STEP_ID" not in os.environ else ""
    secret = "has the same token" if has_token else f"can read {tokens.file_of(job)}"
    return (
        f"Only {len(nodes)} of {job.nodes} nodes joined within {timeout:g} s ({hosts}), so the command was not run. "
        f"Check that `rollick launch` runs on every node{how}, reaches {address} and {secret}; "
        "or raise --timeout, or lower --nodes."
    )


def _watch(command: Command, supervisor: NodeSupervisor, nodes: _Nodes, signals: Signals) -> int:
    while (status := command.status()) is None:
        for number in signals.drain():
            command.send(number)
            if number in TERMINATING:
                supervisor.tell(STOPPING)
        if not supervisor.close.alive:
            time.sleep(_POLL_SECONDS)
            continue
        try:
            if report := supervisor.report(_POLL_SECONDS):
                _log_changes(nodes, report["nodes"])
                nodes = report["nodes"]
        except RollickError as error:
            _log.error(f"error: {error}\nStopping the command.")
            command.send(signal.SIGTERM)
            supervisor.close()  # a call to a Ray that is half there could hang for minutes
    return status if supervisor.close.alive else 1


def _log_changes(before: _Nodes, after: _Nodes) -> None:
    for these, others, verb in ((after, before, "has joined"), (before, after, "has gone")):
        for name in these.keys() - others.keys():
            _log.info(f"A node at {these[name]['host']} {verb}. The cluster has {count_of(len(after), 'node')}.")


def _release_nodes(supervisor: NodeSupervisor) -> None:
    if not supervisor.close.alive:
        return
    supervisor.tell(FINISHED)
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    with suppress(RollickError):  # the command's status stands
        while (report := supervisor.report(deadline - time.monotonic())) and "phase" not in report:
            pass


def _describe(address: str, nodes: _Nodes) -> str:
    def resources(*group: Mapping[str, Any]) -> str:
        cpus, gpus, memory = (sum(node["resources"].get(key, 0) for node in group) for key in ("CPU", "GPU", "memory"))
        return f"{count_of(int(cpus), 'CPU')}, {count_of(int(gpus), 'GPU')}, {memory / 1e9:,.1f} GB of memory"

    lines = [f"Ray cluster at {address}: {count_of(len(nodes), 'node')}, {resources(*nodes.values())}"]
    if 1 < len(nodes) <= _MOST_NODES_LISTED:
        for node in sorted(nodes.values(), key=lambda node: (not node["is_head"], node["host"])):
            lines.append(f"  {'head' if node['is_head'] else 'worker':<6}  {node['host']}: {resources(node)}")
    return "\n".join(lines)


def _run_worker_node(job: Job, timeout: float, host: str | None, signals: Signals) -> int:
    deadline = time.monotonic() + timeout
    token = tokens.given(is_exposed=job.head != LOOPBACK or host not in (None, LOOPBACK))
    ip = _await_head(job, timeout, signals)
    host = host or addresses.own_address_towards(ip, job.port)
    address = addresses.join(ip, job.port)
    variables = settings.with_token(token or _await_token(job, deadline, signals))
    with closing(NodeSupervisor("worker", variables, host=host, address=address, cores=job.cores)) as supervisor:
        if (report := _first_report(supervisor, deadline, signals)) is None:
            raise RunError(
                f"Rank {job.rank} could not join {job.address} within {timeout:g} s. Check that it is the head "
                "of this job and that the nodes reach each other on all ports, or raise --timeout."
            )
        if report["phase"] == FINISHED:
            _log.info(f"Rank {job.rank} is not needed: the job at {job.address} is ending.")
            return 0
        _log.info(f"Rank {job.rank} has joined {job.address} from {host}, with {count_of(job.cores, 'CPU')}.")
        return _stay_until_finished(supervisor, report["phase"], signals)


def _await_head(job: Job, timeout: float, signals: Signals) -> str:
    """Its IP address, once it accepts connections."""
    deadline = time.monotonic() + timeout
    is_first_try = True
    while True:
        try:
            ip = addresses.resolve(job.head)
            if (problem := addresses.try_connecting(ip, job.port, 2.0)) is None:
                return LOOPBACK if is_loopback(ip) else ip
        except OSError as error:
            problem = error
        if time.monotonic() > deadline:
            raise RunError(
                f"Rank {job.rank} found no head at {job.address} within {timeout:g} s: {problem.strerror or problem}. "
                "Check that rank 0 is running there, with the same port, or raise --timeout."
            )
        if is_first_try:
            _log.info(f"Rank {job.rank} is waiting for the head at {job.address}.")
            is_first_try = False
        time.sleep(_RETRY_SECONDS)
        signals.check()


def _await_token(job: Job, deadline: float, signals: Signals) -> str:
    """The head writes it before it listens, so the file can be late only on a network file system."""
    deadline = min(deadline, time.monotonic() + (0.0 if job.head == LOOPBACK else _TOKEN_SECONDS))
    while (token := tokens.left_by_head(job)) is None:
        if time.monotonic() >= deadline:
            raise InputError(
                f"Rank {job.rank} has no token for the head at {job.address}: RAY_AUTH_TOKEN is not set, and "
                f"{tokens.file_of(job)} does not exist. {tokens.REMEDY}"
            )
        time.sleep(_RETRY_SECONDS)
        signals.check()
    return token


def _stay_until_finished(supervisor: NodeSupervisor, phase: str, signals: Signals) -> int:
    """A signal to the whole job must not take this node's envs away before the head has saved them."""
    first_signal = 0
    leave_at = math.inf
    while phase not in (FINISHED, LEAVE):
        for number in signals.drain():
            if number in TERMINATING and not first_signal:
                first_signal = number
                leave_at = time.monotonic() + SAME_SIGNAL_SECONDS
            elif number == signal.SIGINT:  # a second Ctrl-C does not wait for the head
                supervisor.tell(LEAVE)
        if phase != STOPPING and time.monotonic() > leave_at:  # the signal was for this node alone
            supervisor.tell(LEAVE)
            leave_at = math.inf
        if report := supervisor.report(_POLL_SECONDS):
            phase = report["phase"]
    # Schedulers take the worst status of all ranks for the job's, and that should be the command's.
    return 0 if phase == FINISHED else 128 + first_signal
