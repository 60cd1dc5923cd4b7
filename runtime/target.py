"""Descriptions of the machines that code is generated for, whether or not they are present."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class CpuTarget:
    """`isa` "sse2" has no fused multiply-add; "portable" asks for nothing but vector extensions."""

    isa: Literal["avx512", "avx2", "sse2", "neon", "portable"]
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int  # One core's share.
    cores: int = 1  # That share a launch. It guides how work is cut, and never changes a result.


@dataclass(frozen=True)
class GpuTarget:
    """A card's own limits."""

    architecture: int  # 90 for sm_90. OpenCL has none.
    multiprocessors: int
    warp_size: int  # 1 where no threads are known to run in step.
    max_threads: int  # In a block.
    max_blocks: int  # In a grid's first dimension.
    shared_bytes: int  # Static shared memory, for each block.
    libraries: tuple[str, ...] = ()  # Those that plans may call: "cuBLAS", "cuDNN".
    language: Literal["CUDA", "OpenCL"] = "CUDA"
    has_float64: bool = True
    argument_bytes: int = 4096  # Of one launch.
    vector_bytes: int = 0  # Set if a block runs on a CPU's core, whose shared memory is only its cache.


Target: TypeAlias = CpuTarget | GpuTarget
