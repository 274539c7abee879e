"""What SLURM's variables say about this process."""

from __future__ import annotations

import os
import re

from ..errors import InputError
from .resources import number_from_environment

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script and the interactive shell have such numbers


def task_count() -> int:
    """How many tasks srun started together with this one.

    SLURM_NTASKS alone is the allocation's, which a batch script sees though it is one process.
    """
    step = number_from_environment("SLURM_STEP_ID", "SLURM_STEPID", default=_FIRST_SPECIAL_STEP)
    in_step = step < _FIRST_SPECIAL_STEP or number_from_environment("SLURM_PROCID", default=0) > 0
    allocated = number_from_environment("SLURM_NTASKS", default=1) if in_step else 1
    return number_from_environment("SLURM_STEP_NUM_TASKS", default=allocated)


def cores_of_this_task() -> int | None:
    """For clusters that do not bind a task to its cores. None unless there are several tasks."""
    if task_count() == 1:
        return None
    nodes = number_from_environment("SLURM_STEP_NUM_NODES", "SLURM_NNODES", default=1)
    share = number_from_environment("SLURM_CPUS_ON_NODE", default=0) // -(-task_count() // nodes)
    return number_from_environment("SLURM_CPUS_PER_TASK", default=share) or None


def job_variables() -> dict[str, str]:
    """What torchrun would have set, so that torch.distributed can form the job."""
    if "SLURM_PROCID" not in os.environ:
        raise InputError(
            "--slurm was given, but SLURM_PROCID is not set; start the command with srun."
        )
    if task_count() == 1:
        return {}
    job = number_from_environment("SLURM_JOB_ID", default=0)
    step = number_from_environment("SLURM_STEP_ID", default=0)
    return {
        "RANK": os.environ["SLURM_PROCID"],
        "WORLD_SIZE": str(task_count()),
        "MASTER_ADDR": os.environ.get("MASTER_ADDR") or _first_host(),
        # Jobs that share a node get different ports, below those that the kernel hands out.
        "MASTER_PORT": os.environ.get("MASTER_PORT") or str(15000 + (job * 16 + step) % 15000),
    }


def _first_host() -> str:
    """Of a list such as rack[1-2]-gpu[07,09-12],login."""
    names = "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"
    hosts = next(filter(None, map(os.environ.get, names)), None)
    if hosts is None:
        raise InputError("SLURM names no nodes here; set MASTER_ADDR to the first task's host.")
    return re.sub(r"\[(\w+)[^]]*]", r"\1", hosts).partition(",")[0]
