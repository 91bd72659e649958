"""rollick launch"""

import json
import os
import sys

from rollick.base.errors import RollickError
from rollick.cli.output import show
from rollick.workflows.console import notices


def launch(
    *command: str,
    nodes: int | None = None,
    timeout: float = 600,
    port: int | None = None,
    node_address: str | None = None,
) -> None:
    """Form a Ray cluster of a job's nodes and run a command on it, as in: srun rollick launch -- rollick train Ant-v5

    Run the same line on every node. The rank and the head come from the variables of SLURM, MPI, Kubernetes or
    Azure ML, or from RANK, WORLD_SIZE and MASTER_ADDR. With none of those, the cluster is this machine.

    Args:
        command: What the head runs. Put -- before it.
        nodes: How many nodes to wait for, the head included. The default is all of the job's. Others can join later.
        timeout: How many seconds to wait for the nodes, or for the head.
        port: The head's port. The default is MASTER_PORT, or else one from 27100 to 27999.
        node_address: This node's address on the network that the nodes share, if Rollick takes the wrong one.
    """
    from rollick.base.machine import require_posix

    require_posix("rollick launch", "It passes a scheduler's signals on to process groups.")
    from rollick.cluster import launch as cluster
    from rollick.cluster.job import find_job

    job = None
    try:
        with notices(quiet=False):
            job = find_job(os.environ, nodes, port)
            sys.exit(cluster.launch(job, command, timeout, node_address))
    except RollickError as error:
        # The command has not run, and a script is waiting for its one value. A scheduler joins all ranks' output.
        if "--json" in command and (job is None or job.rank == 0):
            show(json.dumps({"error": str(error)}))
        raise
