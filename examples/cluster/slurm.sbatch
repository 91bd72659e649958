#!/bin/bash
# An example that has not been run on SLURM. Submit it with: sbatch examples/cluster/slurm.sbatch
# Every node needs the same Python environment, with Rollick's [ray] extra.
#SBATCH --job-name=rollick
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
# SIGTERM two minutes before the time limit, so that the run saves a checkpoint.
#SBATCH --signal=TERM@120
set -euo pipefail

# srun hands it to every node. It can be left out if the nodes share the working folder.
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN

# With these two options, a node that fails does not end the job.
srun --no-kill --kill-on-bad-exit=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" rollick launch -- rollick train HalfCheetah-v5 env.count=512 --out "runs/$SLURM_JOB_ID"
