"""Whether mpiexec or srun started this process, which can be told without loading MPI."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

MEMBER = "GRAPHC_RANK_PROCESS"  # The id of a rank's process. Its children inherit the launcher's variables.

# Open MPI; MPICH, Intel MPI and Cray's; MVAPICH; and srun. That comes last, since mpiexec may itself use it.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


class Launcher(NamedTuple):
    sign: str  # What gave it away.
    size: int | None  # The processes that it started, if it says.


def launcher() -> Launcher | None:
    """None for a process that is alone."""
    if os.environ.get(MEMBER, str(os.getpid())) != str(os.getpid()):
        return None
    for name in _SIZES:
        if (size := os.environ.get(name, "")).isdecimal():
            return Launcher(f"{name}={size}", int(size)) if int(size) > 1 else None
    if "PMIX_RANK" in os.environ:
        return Launcher("PMIX_RANK is set", None)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
        return Launcher("the program has started MPI", None)
    return None
