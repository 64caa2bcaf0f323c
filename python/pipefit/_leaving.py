"""A rank that leaves the script before its first Trainer must not leave the others waiting.

mpirun overlooks a process that exits with status 0 before any has started MPI, and those that start
it later wait for that one for ever. So a rank that has not started MPI does so on its way out.
"""

import atexit
import os
import sys
from pathlib import Path

from . import _native


def _is_a_rank() -> bool:
    """A rank's own children inherit the launcher's variables, but must never start MPI."""
    names = [name for name in (b"PMIX_RANK", b"PMI_RANK") if name in os.environb]
    if not names:
        return False
    try:
        parents = Path(f"/proc/{os.getppid()}/environ").read_bytes().split(b"\0")
    except OSError:
        return False
    return not any(entry.partition(b"=")[0] in names for entry in parents)


def _at_exit(process: int) -> None:
    if os.getpid() == process and "mpi4py.MPI" not in sys.modules:
        _native.join_others_at_exit()


def watch_exit() -> None:
    if _is_a_rank():
        atexit.register(_at_exit, os.getpid())
