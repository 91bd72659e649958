"""Every rank of a job but 0: joins the head, and stays until that has finished."""

import logging
import math
import signal
import time
from contextlib import closing

from rollick.base.errors import InputError, RunError, count_of
from rollick.base.loopback import is_loopback
from rollick.cluster import addresses, settings, tokens
from rollick.cluster.job import Job
from rollick.cluster.node_supervisor import NodeSupervisor
from rollick.cluster.signals import TERMINATING, Signals
from rollick.cluster.supervisor_tasks import FINISHED, LEAVE, STOPPING

_log = logging.getLogger("rollick")
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.25
_TOKEN_SECONDS = 65.0  # NFS may remember for a minute that a file is missing
SAME_SIGNAL_SECONDS = 3.0  # how much later than this node the head may get a signal that goes to the whole job


def run_worker_node(job: Job, timeout: float, host: str | None, signals: Signals) -> int:
    deadline = time.monotonic() + timeout
    token = tokens.given(is_exposed=job.head != settings.LOOPBACK or host not in (None, settings.LOOPBACK))
    ip = _await_head(job, timeout, signals)
    host = host or addresses.own_address_towards(ip, job.port)
    address = addresses.join(ip, job.port)
    variables = settings.with_token(token or _await_token(job, deadline, signals))
    with closing(NodeSupervisor("worker", variables, host=host, address=address, cores=job.cores)) as supervisor:
        while (report := supervisor.report(_POLL_SECONDS)) is None:
            signals.check()
            if time.monotonic() > deadline:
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
                return settings.LOOPBACK if is_loopback(ip) else ip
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
    deadline = min(deadline, time.monotonic() + (0.0 if job.head == settings.LOOPBACK else _TOKEN_SECONDS))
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
