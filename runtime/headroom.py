"""Refuses a call that there is no room for. Linux would grant the memory, and then kill the process."""

from __future__ import annotations

from . import system

UNQUESTIONED_BYTES = 128 << 20  # Asking the system costs little beside filling this much. Also in `entry.c`.


def require_memory(nbytes: int) -> None:
    if nbytes > UNQUESTIONED_BYTES and nbytes > (available := system.available_memory()):
        raise MemoryError(
            f"This call needs {_readable(nbytes)} more memory, and {_readable(available)} is left. "
            "No shared variable has changed.\n"
            "Fix: use a smaller batch, floatX=float32 or memory_budget, or check the sizes that it is given."
        )


def _readable(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.2f} GiB"
