"""This process's place in a job, read from the variables that a scheduler sets."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rollick.base.errors import InputError, brief
from rollick.base.loopback import is_loopback
from rollick.base.machine import usable_cores
from rollick.cluster import addresses
from rollick.cluster.settings import LOOPBACK

# Below the ports that Linux hands out by itself, and clear of Redis and torch.distributed.
DEFAULT_PORT = 27100
_PORTS_FOR_JOBS = 900


class _Scheduler(NamedTuple):
    rank: str
    sizes: tuple[str, ...]
    ranks_here: tuple[str, ...] = ()
    size_is_fixed: bool = True
    """False where the user sets the variables, and may start more nodes than they say."""


_NODE_COUNTS = ("NNODES", "NUM_NODES", "WORLD_SIZE")
# Innermost first: torchrun and mpirun hand on the variables of the SLURM or Kubernetes job that they run in.
_SCHEDULERS = (
    _Scheduler("RANK", ("WORLD_SIZE",), ("LOCAL_WORLD_SIZE",), size_is_fixed=False),
    _Scheduler("OMPI_COMM_WORLD_RANK", ("OMPI_COMM_WORLD_SIZE",), ("OMPI_COMM_WORLD_LOCAL_SIZE",)),
    _Scheduler("MV2_COMM_WORLD_RANK", ("MV2_COMM_WORLD_SIZE",), ("MV2_COMM_WORLD_LOCAL_SIZE",)),
    _Scheduler("PMI_RANK", ("PMI_SIZE",), ("MPI_LOCALNRANKS", "PMI_LOCAL_SIZE")),
    _Scheduler("SLURM_PROCID", ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_JOB_NUM_NODES", "SLURM_NNODES")),
    _Scheduler("PMIX_RANK", ("WORLD_SIZE",), size_is_fixed=False),
    _Scheduler("NODE_RANK", _NODE_COUNTS, size_is_fixed=False),
    _Scheduler("JOB_COMPLETION_INDEX", _NODE_COUNTS, size_is_fixed=False),
    _Scheduler("AWS_BATCH_JOB_NODE_INDEX", ("AWS_BATCH_JOB_NUM_NODES",)),
)
_HEADS = ("MASTER_ADDR", "AZ_BATCHAI_MPI_MASTER_NODE", "AZ_BATCH_MASTER_NODE")
_NODE_LISTS = ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")


@dataclass(frozen=True)
class Job:
    """Each rank is a Ray node, and rank 0 is the head. A `port` of 0 means that no other node can join."""

    rank: int
    nodes: int
    head: str
    port: int
    cores: int

    @property
    def address(self) -> str:
        return addresses.join(self.head, self.port)


def find_job(variables: Mapping[str, str], nodes: int | None = None, port: int | None = None) -> Job:
    if nodes is not None and nodes < 1:
        raise InputError(f"--nodes must be at least 1, not {nodes}.")
    if port is not None and not 0 < port < 65536:
        raise InputError(f"--port must be from 1 to 65535, not {port}.")
    variables = {name: value.strip() for name, value in variables.items() if value.strip()}
    scheduler = next((scheduler for scheduler in _SCHEDULERS if scheduler.rank in variables), None)
    if scheduler is None:
        wanted = nodes or _number(variables, *_NODE_COUNTS) or 1
        if wanted > 1:
            raise InputError(
                f"The job is to have {wanted} nodes, but no variable gives this node's rank. Start `rollick launch` on "
                "every node with srun or mpirun, or set RANK (0 on the head) and MASTER_ADDR (the head's address) on "
                "each. For this machine alone, pass --nodes 1."
            )
        return Job(rank=0, nodes=1, head=LOOPBACK, port=port or 0, cores=usable_cores())

    rank = _number(variables, scheduler.rank, minimum=0) or 0
    size = _number(variables, *scheduler.sizes)
    if size is not None and nodes is not None and nodes > size and scheduler.size_is_fixed:
        raise InputError(f"--nodes is {nodes}, but the job has only {size}. Lower --nodes, or ask for more nodes.")
    ranks_here = _number(variables, *scheduler.ranks_here)
    if ranks_here is None and scheduler.rank in ("SLURM_PROCID", "PMI_RANK"):  # srun --mpi=pmi2 sets both
        ranks_here = _slurm_ranks_here(variables)
    nodes = nodes or size or 1
    is_one_machine = max(rank + 1, nodes, size or 1) <= (ranks_here or 1)
    head = _head(variables, is_one_machine)
    if head is None:
        raise InputError(
            f"{scheduler.rank} is {rank}, but no variable names the head. Set MASTER_ADDR on every node to the "
            "address of rank 0. With mpirun, pass it on with -x MASTER_ADDR (OpenMPI) or -genv (MPICH, Intel MPI). "
            "If each node is to be a cluster of its own, set RANK=0 and WORLD_SIZE=1 on each."
        )
    is_alone = rank == 0 and nodes == (size or 1) == 1 and "MASTER_ADDR" not in variables
    # Ranks that are bound to cores of their own see only those. Others see the whole node, and must share it.
    share = (_number(variables, "SLURM_CPUS_ON_NODE") or os.cpu_count() or 1) // (ranks_here or 1)
    port = port or (0 if is_alone else _port(variables))
    return Job(rank, nodes, head, port, cores=max(min(usable_cores(), share), 1))


def _number(variables: Mapping[str, str], *names: str, minimum: int = 1, maximum: int = 2**31) -> int | None:
    """The value of the first of these variables that is set."""
    for name in names:
        if (text := variables.get(name)) is not None:
            if not re.fullmatch(r"[0-9]{1,10}", text) or not minimum <= int(text) <= maximum:
                limits = f"from {minimum} to {maximum}" if maximum < 2**31 else f"of at least {minimum}"
                raise InputError(f"{name} must be a whole number {limits}, not {brief(text)}.")
            return int(text)
    return None


def _head(variables: Mapping[str, str], is_one_machine: bool) -> str | None:
    if is_one_machine and "MASTER_ADDR" not in variables:
        return LOOPBACK
    for name in (*_HEADS, *_NODE_LISTS):
        if (text := variables.get(name)) is None:
            continue
        if name in _NODE_LISTS:
            host = first_host(text)
        else:  # Azure Batch adds a port of its own
            host = text.rpartition(":")[0] if name != "MASTER_ADDR" and text.count(":") == 1 else text.strip("[]")
        if not addresses.is_host(host):
            remedy = " The port goes in MASTER_PORT." if name == "MASTER_ADDR" and ":" in text else ""
            raise InputError(f"{name} is {brief(text)}, which does not name a host.{remedy}")
        return LOOPBACK if is_loopback(host) else host
    return None


def first_host(node_list: str) -> str:
    """The first host of a SLURM list: `rack[2-3]-gpu[07,09-12],other` starts with `rack2-gpu07`."""
    return re.sub(r"\[([0-9]+)[0-9,-]*\]", r"\1", node_list).split(",")[0]


def _slurm_ranks_here(variables: Mapping[str, str]) -> int | None:
    """SLURM writes `2(x3),1` for three nodes of two tasks and one of one."""
    text = variables.get("SLURM_STEP_TASKS_PER_NODE") or variables.get("SLURM_TASKS_PER_NODE", "")
    node = _number(variables, "SLURM_NODEID", minimum=0) or 0
    for tasks, repeats in re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", text):
        node -= int(repeats or 1)
        if node < 0:
            return int(tasks)
    return None


def _port(variables: Mapping[str, str]) -> int:
    if (port := _number(variables, "MASTER_PORT", maximum=65535)) is not None:
        return port + 1 if "TORCHELASTIC_RUN_ID" in variables else port  # torchrun itself listens on it
    # Two jobs may have their heads on one machine.
    return DEFAULT_PORT + (_number(variables, "SLURM_JOB_ID", minimum=0, maximum=2**32) or 0) % _PORTS_FOR_JOBS
