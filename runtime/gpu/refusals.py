"""Work that cuBLAS, cuDNN or CUDA graphs decline, and that graphc then does by its own means."""

from __future__ import annotations

import warnings
from typing import NamedTuple

from ..plan import LibraryCall, Operation

GRAPHS = "CUDA graphs"


class Refusal(RuntimeError):
    """`who` declined some work, and has changed nothing but that work's own result."""

    def __init__(self, who: str, cause: str) -> None:
        super().__init__(who, cause)
        self.who, self.cause = who, cause

    def __str__(self) -> str:
        return f"{self.who} declined: {self.cause}"

    @property
    def remedy(self) -> str:
        return "Kernels are launched one by one" if self.who == GRAPHS else "Generated kernels do that work"


class Declined(NamedTuple):
    """A refusal, with the library call and its sizes if it was of one call."""

    refusal: Refusal
    call: LibraryCall | None = None
    operation: Operation | None = None


class Refusals:
    """Tells the user of the first refusal by each of a device's libraries, and by its graphs."""

    def __init__(self) -> None:
        self.told: dict[str, Refusal] = {}

    def tell(self, refusal: Refusal) -> Refusal:
        """Warn if it is the first, and return a copy with no traceback, which would keep arrays alive."""
        kept = Refusal(refusal.who, refusal.cause)
        if self.told.setdefault(kept.who, kept) is kept:
            setting = "cuda_graphs" if kept.who == GRAPHS else "gpu_libraries"
            message = (
                f"{kept}.\n{kept.remedy} instead, which may be slower. graphc.explain(f) shows each case, "
                f"and {setting}=False stops the attempts."
            )
            try:
                warnings.warn(message, stacklevel=1)
            except UserWarning as warning:  # A filter made it an error, which would cut a step in two.
                warnings.showwarning(warning, UserWarning, __file__, 0)
        return kept
