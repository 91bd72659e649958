"""Rank 0 of a job: starts Ray, waits for the other nodes, runs the command, and tells them to exit."""

import errno
import logging
import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from rollick.base.errors import InputError, RollickError, RunError, count_of
from rollick.base.loopback import is_loopback
from rollick.cluster import addresses, settings, tokens
from rollick.cluster.command import Command, complete
from rollick.cluster.job import Job
from rollick.cluster.node_supervisor import NodeSupervisor
from rollick.cluster.settings import LAUNCHED_VARIABLE
from rollick.cluster.signals import TERMINATING, Signals
from rollick.cluster.supervisor_tasks import FINISHED, STOPPING

_log = logging.getLogger("rollick")
_POLL_SECONDS = 0.1
_REMINDER_SECONDS = 30.0
_SHUTDOWN_SECONDS = 30.0
_MOST_NODES_LISTED = 16

_Nodes = Mapping[str, Mapping[str, Any]]


def run_head(job: Job, words: Sequence[str], timeout: float, host: str | None, signals: Signals) -> int:
    deadline = time.monotonic() + timeout
    if job.nodes == 1:  # with more, the others would wait in vain for a head that has already given up
        complete(words)
    host = host or own_address(job, deadline, signals)
    token = tokens.given(is_exposed=host != settings.LOOPBACK)
    _check_port(host, job.port)
    with ExitStack() as resources:
        variables = settings.with_token(token or resources.enter_context(tokens.generated(job)))
        supervisor = resources.enter_context(
            closing(NodeSupervisor("head", variables, host=host, port=job.port, cores=job.cores))
        )
        while (report := supervisor.report(_POLL_SECONDS)) is None:
            signals.check()
            if time.monotonic() > deadline:
                raise RunError(f"Ray did not start within {timeout:g} s. Raise --timeout.")
        resources.callback(_release_nodes, supervisor)
        address = report["address"]
        nodes = _wait_for_nodes(supervisor, report["nodes"], job.nodes, address, deadline, signals)
        if len(nodes) < job.nodes:
            raise RunError(_too_few(job, nodes, address, timeout, has_token=token is not None))
        _log.info(describe(address, nodes))
        command = Command(words, {**variables, "RAY_ADDRESS": address, LAUNCHED_VARIABLE: "1"})
        return _watch(resources.enter_context(closing(command)), supervisor, nodes, signals)


def own_address(job: Job, deadline: float, signals: Signals) -> str:
    """The address at which the other nodes reach this one."""
    if job.head == settings.LOOPBACK:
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
        return own[0] if own else settings.LOOPBACK
    if addresses.try_listening(ip):
        raise InputError(
            f"This is rank 0, but the head, {job.head}, is not an address of this machine. Name the machine of rank 0 "
            "in MASTER_ADDR, or if that address is forwarded here, give this node's own with --node-address."
        )
    return ip


def _check_port(host: str, port: int) -> None:
    if problem := addresses.try_listening(host, port):
        cause = " Another job may be using it." if problem.errno == errno.EADDRINUSE else ""
        raise InputError(
            f"The head cannot listen on {addresses.join(host, port)}: {problem.strerror}.{cause} "
            "Give every node another port, with --port or MASTER_PORT."
        )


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
    has_failed = False
    while (status := command.status()) is None:
        for number in signals.drain():
            command.send(number)
            if number in TERMINATING:
                supervisor.tell(STOPPING)
        if has_failed:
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
            has_failed = True
    return 1 if has_failed else status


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


def describe(address: str, nodes: _Nodes) -> str:
    def resources(*group: Mapping[str, Any]) -> str:
        cpus, gpus, memory = (sum(node["resources"].get(key, 0) for node in group) for key in ("CPU", "GPU", "memory"))
        return f"{count_of(int(cpus), 'CPU')}, {count_of(int(gpus), 'GPU')}, {memory / 1e9:,.1f} GB of memory"

    lines = [f"Ray cluster at {address}: {count_of(len(nodes), 'node')}, {resources(*nodes.values())}"]
    if 1 < len(nodes) <= _MOST_NODES_LISTED:
        for node in sorted(nodes.values(), key=lambda node: (not node["is_head"], node["host"])):
            lines.append(f"  {'head' if node['is_head'] else 'worker':<6}  {node['host']}: {resources(node)}")
    return "\n".join(lines)
