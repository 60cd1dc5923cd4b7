"""Compiles a draft's kernels for the card, with NVRTC."""

from __future__ import annotations

from collections.abc import Sequence

from ...printing.text import places
from ...runtime.cache import Cache
from ...runtime.cuda import nvrtc
from ...runtime.plan import GridSchedule, Launch
from ...runtime.toolchain import CompilerError
from .cards import Card
from .drafts import first_site
from .records import Finding

_BLOCK_REGISTERS = 65536
REPORT_IT = "please report this as graphc's bug"


def compiler_for(card: Card) -> nvrtc.Nvrtc | None:
    return next((found for found in nvrtc.installed() if found.code_for(card.architecture)), None)


def refusal(compiler: nvrtc.Nvrtc, launches: Sequence[Launch], card: Card, cache: Cache) -> Finding | None:
    """About the first kernel that the card could not run. A failure is narrowed down by halves."""
    try:
        built = compiler.compile([launch.source for launch in launches], card.architecture, cache)
    except CompilerError as error:
        half = len(launches) // 2
        for part in (launches[:half], launches[half:]) if half else ():
            if finding := refusal(compiler, part, card, cache):
                return finding
        lines = str(error).splitlines()
        complaint = next((line for line in lines if "error" in line), lines[0])
        return _finding(launches[0], f"does not compile for sm_{card.architecture}: {complaint.strip()}")
    for launch in launches:
        assert isinstance(launch.schedule, GridSchedule)
        needed = (built[launch.source.name].registers or 0) * launch.schedule.threads
        if needed > _BLOCK_REGISTERS:
            return _finding(launch, f"needs {needed} registers for a block, which has {_BLOCK_REGISTERS}")
    return None


def _finding(launch: Launch, problem: str) -> Finding:
    message = f"The CUDA kernel for {places(launch.sites)} {problem}"
    return Finding("compile", message, REPORT_IT, first_site(launch.sites))
