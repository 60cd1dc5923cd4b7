"""All that the GPU scheduler knows of a GPU language."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..emit.dialect import CUDA, OPENCL, Helpers, ScalarDialect
from ..ir.dtypes import NARROW_FLOATS
from .instructions import CudaDialect


@dataclass(frozen=True)
class GpuDialect:
    """Most fields are format strings."""

    scalars: Callable[[Helpers], ScalarDialect]
    head: str
    buffer_parameter: str
    buffer_bytes: int  # Of that parameter.
    buffer_start: str  # A statement that readies it, if it needs one.
    scalar_parameter: str
    unaliased: str
    thread: str  # Within its block.
    block: str
    blocks: str
    barrier: str
    shared_barrier: str  # It need order only the accesses to shared memory.
    shuffle_xor: str  # Used only for distances below the target's warp size, so never where that is 1.
    shared_array: str
    vector_elements: Mapping[str, str]  # By dtype: the name of a vector type, less its width.
    global_vector: str
    shared_vector: str


def _vector_elements(int64: str) -> dict[str, str]:
    integers = [(8, "char"), (16, "short"), (32, "int"), (64, int64)]
    others = {"bool": "uchar", "float32": "float", "float64": "double"}
    others |= dict.fromkeys(NARROW_FLOATS, "ushort")
    return others | {f"{sign}int{width}": sign + name for sign in ("", "u") for width, name in integers}


CUDA_C = GpuDialect(
    scalars=functools.partial(CudaDialect, spelling=CUDA),
    # Left to guess how many blocks should fit on a multiprocessor, the compiler may spill registers.
    head='extern "C" __global__ void __launch_bounds__({threads}, 1) {name}({parameters})',
    buffer_parameter="{type} *{qualifier}{name}",
    buffer_bytes=8,
    buffer_start="",
    scalar_parameter="long long {name}",
    unaliased="__restrict__ ",
    thread="threadIdx.x",
    block="blockIdx.x",
    blocks="gridDim.x",
    barrier="__syncthreads();",
    shared_barrier="__syncthreads();",
    shuffle_xor="__shfl_xor_sync(0xffffffffu, {value}, {distance})",
    shared_array="__shared__ __align__(16) {type} {name}[{size}];",
    vector_elements=_vector_elements("longlong"),
    global_vector="*({type} *)({address})",
    shared_vector="*({type} *)({address})",
)

OPENCL_C = GpuDialect(
    scalars=functools.partial(ScalarDialect, spelling=OPENCL),
    head="__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void {name}({parameters})",
    # The host cannot add an offset to a buffer, so the kernel does.
    buffer_parameter="__global {type} *{qualifier}{name}, long {name}_bytes",
    buffer_bytes=16,
    buffer_start="{name} += (ulong){name}_bytes / sizeof(*{name});",
    scalar_parameter="long {name}",
    unaliased="restrict ",
    thread="(int)get_local_id(0)",
    block="(int)get_group_id(0)",
    blocks="(int)get_num_groups(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    shared_barrier="barrier(CLK_LOCAL_MEM_FENCE);",
    shuffle_xor="",
    shared_array="__local {type} {name}[{size}] __attribute__((aligned(16)));",
    vector_elements=_vector_elements("long"),
    global_vector="*(__global {type} *)({address})",
    shared_vector="*(__local {type} *)({address})",
)

DIALECTS = {"CUDA": CUDA_C, "OpenCL": OPENCL_C}
