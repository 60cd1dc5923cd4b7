"""Convolutions by cuDNN, with those of its algorithms that sum plain products and repeat bit for bit."""

from __future__ import annotations

import ctypes
import enum
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from ..gpu.driver import Prepared
from ..gpu.refusals import Refusal
from ..plan import Correlation
from .interfaces import Interface


class Constant(enum.IntEnum):
    CUDNN_DATA_FLOAT = 0
    CUDNN_TENSOR_NHWC = 1
    CUDNN_CROSS_CORRELATION = 1
    CUDNN_TENSOR_OP_MATH = 1
    CUDNN_FMA_MATH = 3
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM = 0
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 1
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 = 1
    CUDNN_STATUS_NOT_SUPPORTED = 3000


_TENSOR, _FILTER, _CONVOLUTION = (f"cudnn{kind}Descriptor_t" for kind in ("Tensor", "Filter", "Convolution"))
_FOUR = "int, int, int, int"
INTERFACE = Interface(
    "cudnn.h",
    Constant,
    {
        "cudnnGetVersion": "size_t:",
        "cudnnGetCudartVersion": "size_t:",
        "cudnnGetErrorString": "const char *: cudnnStatus_t",
        "cudnnCreate": "cudnnStatus_t: cudnnHandle_t *",
        "cudnnSetStream": "cudnnStatus_t: cudnnHandle_t, cudaStream_t",
        **{
            f"cudnn{verb}{kind}Descriptor": f"cudnnStatus_t: cudnn{kind}Descriptor_t{star}"
            for verb, star in (("Create", " *"), ("Destroy", ""))
            for kind in ("Tensor", "Filter", "Convolution")
        },
        "cudnnSetTensor4dDescriptor": f"cudnnStatus_t: {_TENSOR}, cudnnTensorFormat_t, "
        f"cudnnDataType_t, {_FOUR}",
        "cudnnSetFilter4dDescriptor": f"cudnnStatus_t: {_FILTER}, cudnnDataType_t, "
        f"cudnnTensorFormat_t, {_FOUR}",
        "cudnnSetConvolution2dDescriptor": f"cudnnStatus_t: {_CONVOLUTION}, int, int, {_FOUR}, "
        "cudnnConvolutionMode_t, cudnnDataType_t",
        "cudnnSetConvolutionGroupCount": f"cudnnStatus_t: {_CONVOLUTION}, int",
        "cudnnSetConvolutionMathType": f"cudnnStatus_t: {_CONVOLUTION}, cudnnMathType_t",
        "cudnnGetConvolutionForwardWorkspaceSize": f"cudnnStatus_t: cudnnHandle_t, {_TENSOR}, {_FILTER}, "
        f"{_CONVOLUTION}, {_TENSOR}, cudnnConvolutionFwdAlgo_t, size_t *",
        "cudnnConvolutionForward": f"cudnnStatus_t: cudnnHandle_t, const void *, {_TENSOR}, const void *, "
        f"{_FILTER}, const void *, {_CONVOLUTION}, cudnnConvolutionFwdAlgo_t, void *, size_t, const void *, "
        f"{_TENSOR}, void *",
        "cudnnGetConvolutionBackwardFilterWorkspaceSize": f"cudnnStatus_t: cudnnHandle_t, {_TENSOR}, "
        f"{_TENSOR}, {_CONVOLUTION}, {_FILTER}, cudnnConvolutionBwdFilterAlgo_t, size_t *",
        "cudnnConvolutionBackwardFilter": f"cudnnStatus_t: cudnnHandle_t, const void *, {_TENSOR}, "
        f"const void *, {_TENSOR}, const void *, {_CONVOLUTION}, cudnnConvolutionBwdFilterAlgo_t, void *, "
        f"size_t, const void *, {_FILTER}, void *",
    },
)
FIRST_WITH_TF32 = 80


class _Pass(NamedTuple):
    function: str
    query: str
    algorithms: Sequence[Constant]  # The quickest first.


_FORWARD = _Pass(
    "cudnnConvolutionForward",
    "cudnnGetConvolutionForwardWorkspaceSize",
    [
        Constant.CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
        Constant.CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
    ],
)
_FOR_FILTERS = _Pass(
    "cudnnConvolutionBackwardFilter",
    "cudnnGetConvolutionBackwardFilterWorkspaceSize",
    [Constant.CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1],
)


class Cudnn:
    """For one card. Loading it touches no card; `prepare` needs the card's context to be current."""

    name = "cuDNN"

    def __init__(self, path: str, architecture: int) -> None:
        self.path, self._architecture = path, architecture
        self._functions = INTERFACE.bind(ctypes.CDLL(path))
        self._handle: ctypes.c_void_p | None = None
        self.version = divmod(self._functions["cudnnGetVersion"]() // 100, 100)
        self.cuda: int = self._functions["cudnnGetCudartVersion"]() // 1000

    def prepare(
        self, stream: int | None, sizes: Correlation, precision: str, workspace_bytes: int
    ) -> Prepared:
        """It may need more than `workspace_bytes`, if no algorithm makes do with that."""
        handle = self._handle = self._handle or self._open(stream)
        images, filters, outputs, convolution = self._descriptors(sizes, precision)
        way, other, result = (
            (_FOR_FILTERS, outputs, filters) if sizes.for_filters else (_FORWARD, filters, outputs)
        )
        needs: dict[Constant, int] = {}
        for algorithm in way.algorithms:
            needed = ctypes.c_size_t()
            asked = handle, images, other, convolution, result, algorithm, ctypes.byref(needed)
            status = self._functions[way.query](*asked)
            if status // 1000 * 1000 != Constant.CUDNN_STATUS_NOT_SUPPORTED:  # A family of statuses.
                self._check(way.query, status)
                needs[algorithm] = max(needed.value, workspace_bytes)
        if not needs:
            raise Refusal(self.name, "it has no repeatable algorithm for these sizes")
        chosen = min(needs, key=needs.__getitem__)
        one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))

        def queue(first: int, second: int, written: int, workspace: int) -> None:
            operands, scratch = (images, first, other, second), (workspace, needs[chosen])
            self._call(
                way.function, handle, one, *operands, convolution, chosen, *scratch, zero, result, written
            )

        return Prepared(queue, needs[chosen])

    def _descriptors(self, sizes: Correlation, precision: str) -> list[ctypes.c_void_p]:
        made = list(map(self._descriptor, ("Tensor", "Filter", "Tensor", "Convolution")))
        images, filters, outputs, convolution = made
        layout, element = Constant.CUDNN_TENSOR_NHWC, Constant.CUDNN_DATA_FLOAT
        # Whatever the layout, extents are given with the channels second.
        maps, taps = sizes.groups * sizes.filters, (sizes.filter_height, sizes.filter_width)
        image = sizes.groups * sizes.channels, sizes.height, sizes.width
        for tensor, shape in (images, image), (outputs, (maps, sizes.rows, sizes.columns)):
            self._call("cudnnSetTensor4dDescriptor", tensor, layout, element, sizes.samples, *shape)
        self._call("cudnnSetFilter4dDescriptor", filters, element, layout, maps, sizes.channels, *taps)
        steps = sizes.row_stride, sizes.column_stride, sizes.row_dilation, sizes.column_dilation
        mode = Constant.CUDNN_CROSS_CORRELATION
        self._call("cudnnSetConvolution2dDescriptor", convolution, 0, 0, *steps, mode, element)
        self._call("cudnnSetConvolutionGroupCount", convolution, sizes.groups)
        # cuDNN's default is TF32. That holds each narrow format exactly, and leaves the result in float32.
        is_narrow = precision != "float32" and self._architecture >= FIRST_WITH_TF32
        math = Constant.CUDNN_TENSOR_OP_MATH if is_narrow else Constant.CUDNN_FMA_MATH
        self._call("cudnnSetConvolutionMathType", convolution, math)
        return made

    def _descriptor(self, kind: str) -> ctypes.c_void_p:
        """Host memory alone, which lasts as long as the object returned."""
        descriptor = ctypes.c_void_p()
        self._call(f"cudnnCreate{kind}Descriptor", ctypes.byref(descriptor))
        destroy = self._functions[f"cudnnDestroy{kind}Descriptor"]
        weakref.finalize(descriptor, destroy, descriptor.value).atexit = False
        return descriptor

    def _open(self, stream: int | None) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call("cudnnCreate", ctypes.byref(handle))
        self._call("cudnnSetStream", handle, stream)
        return handle

    def _call(self, function: str, *arguments: object) -> None:
        self._check(function, self._functions[function](*arguments))

    def _check(self, function: str, status: int) -> None:
        if status:
            text = self._functions["cudnnGetErrorString"](status).decode()
            raise Refusal(self.name, f"{function} failed: {text}")
