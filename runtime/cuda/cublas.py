"""Matrix products (GEMM) by cuBLAS. On one stream, with a workspace of ours, they repeat bit for bit."""

from __future__ import annotations

import ctypes
import enum
from pathlib import Path

from ..gpu.driver import Prepared
from ..gpu.refusals import Refusal
from ..plan import Formats, MatrixProduct
from .interfaces import Interface, load_whole


class Constant(enum.IntEnum):
    MAJOR_VERSION = 0
    MINOR_VERSION = 1
    CUDA_R_32F = 0
    CUDA_R_64F = 1
    CUDA_R_16F = 2
    CUDA_R_16BF = 14
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
    CUBLAS_OP_N = 0
    CUBLAS_OP_T = 1
    CUBLAS_GEMM_DEFAULT = -1
    CUBLAS_COMPUTE_32F = 68
    CUBLAS_COMPUTE_64F = 70
    CUBLAS_COMPUTE_32F_FAST_16F = 74
    CUBLAS_COMPUTE_32F_FAST_16BF = 75
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77


_START = "cublasStatus_t: cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *"
_MATRIX = "void *, cudaDataType, int"
_END = "cublasComputeType_t, cublasGemmAlgo_t"
INTERFACE = Interface(
    "cublas_v2.h",
    Constant,
    {
        "cublasGetProperty": "cublasStatus_t: libraryPropertyType, int *",
        "cublasGetStatusString": "const char *: cublasStatus_t",
        "cublasCreate_v2": "cublasStatus_t: cublasHandle_t *",
        "cublasSetStream_v2": "cublasStatus_t: cublasHandle_t, cudaStream_t",
        "cublasSetMathMode": "cublasStatus_t: cublasHandle_t, cublasMath_t",
        "cublasSetWorkspace_v2": "cublasStatus_t: cublasHandle_t, void *, size_t",
        "cublasGemmEx": f"{_START}, const {_MATRIX}, const {_MATRIX}, const void *, {_MATRIX}, {_END}",
        "cublasGemmStridedBatchedEx": f"{_START}, const {_MATRIX}, long long, const {_MATRIX}, long long, "
        f"const void *, {_MATRIX}, long long, int, {_END}",
    },
)

# The first architecture whose tensor cores take each format. Operands arrive rounded, so converting is exact.
TENSOR_CORES = {
    "float16": (70, Constant.CUBLAS_COMPUTE_32F_FAST_16F),
    "bfloat16": (80, Constant.CUBLAS_COMPUTE_32F_FAST_16BF),
    "tf32": (80, Constant.CUBLAS_COMPUTE_32F_FAST_TF32),
}
_TYPES = {
    "float32": Constant.CUDA_R_32F,
    "float64": Constant.CUDA_R_64F,
    "float16": Constant.CUDA_R_16F,
    "bfloat16": Constant.CUDA_R_16BF,
}


class Cublas:
    """For one card. Loading it touches no card; `prepare` needs the card's context to be current."""

    name = "cuBLAS"

    def __init__(self, path: str, architecture: int) -> None:
        self.path, self._architecture = path, architecture
        self._functions = INTERFACE.bind(load_whole(path, [Path(path).name.replace("blas", "blasLt")]))
        self._handle: ctypes.c_void_p | None = None
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("cublasGetProperty", Constant.MAJOR_VERSION, ctypes.byref(major))
        self._call("cublasGetProperty", Constant.MINOR_VERSION, ctypes.byref(minor))
        self.version, self.cuda = (major.value, minor.value), major.value

    def prepare(
        self, stream: int | None, product: MatrixProduct, formats: Formats, workspace_bytes: int
    ) -> Prepared:
        handle = self._handle = self._handle or self._open(stream)
        dtype, precision = formats.operands, formats.precision
        element, is_double = _TYPES[dtype], dtype == "float64"
        compute = Constant.CUBLAS_COMPUTE_64F if is_double else Constant.CUBLAS_COMPUTE_32F
        scalar = ctypes.c_double if is_double else ctypes.c_float
        if dtype == "float32" and precision != "float32" and self._architecture >= TENSOR_CORES[precision][0]:
            compute = TENSOR_CORES[precision][1]
        one, zero = ctypes.byref(scalar(1)), ctypes.byref(scalar(0))
        # cuBLAS is column-major, so it is asked for the transpose: right.T @ left.T.
        turns = [
            Constant.CUBLAS_OP_T if transposed else Constant.CUBLAS_OP_N
            for transposed in (product.right_transposed, product.left_transposed)
        ]
        start = handle, *turns, product.columns, product.rows, product.terms, one
        end = compute, Constant.CUBLAS_GEMM_DEFAULT

        def queue(left: int, right: int, result: int, workspace: int) -> None:
            # Without a workspace of ours, cuBLAS would allocate one inside a graph.
            self._call("cublasSetWorkspace_v2", handle, workspace, workspace_bytes)
            a, b = (right, element, product.right_pitch), (left, element, product.left_pitch)
            c = result, _TYPES[formats.result], product.columns
            if product.batches == 1:
                self._call("cublasGemmEx", *start, *a, *b, zero, *c, *end)
            else:
                operands = *a, product.right_batch_stride, *b, product.left_batch_stride
                results = *c, product.rows * product.columns, product.batches
                self._call("cublasGemmStridedBatchedEx", *start, *operands, zero, *results, *end)

        return Prepared(queue, workspace_bytes)

    def _open(self, stream: int | None) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(handle))
        self._call("cublasSetStream_v2", handle, stream)
        # Or the parts of a split sum might be added up in a narrow result's format.
        self._call("cublasSetMathMode", handle, Constant.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        return handle

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._functions[function](*arguments):
            text = self._functions["cublasGetStatusString"](status).decode()
            raise Refusal(self.name, f"{function} failed: {text}")
