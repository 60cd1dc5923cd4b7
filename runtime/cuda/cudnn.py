"""Convolutions by cuDNN. Its heuristics choose among the algorithms that repeat bit for bit."""

from __future__ import annotations

import ctypes
import enum
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from ..gpu.driver import Prepared
from ..gpu.refusals import Refusal
from ..plan import FILTERS, IMAGES, OUTPUT, Correlation, Formats
from .interfaces import Interface, load_whole


class Constant(enum.IntEnum):
    CUDNN_DATA_FLOAT = 0
    CUDNN_DATA_BFLOAT16 = 9
    CUDNN_TENSOR_NHWC = 1
    CUDNN_CROSS_CORRELATION = 1
    CUDNN_TENSOR_OP_MATH = 1
    CUDNN_FMA_MATH = 3
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM = 0
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 1
    CUDNN_CONVOLUTION_FWD_ALGO_GEMM = 2
    CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD = 6
    CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED = 7
    CUDNN_CONVOLUTION_FWD_ALGO_COUNT = 8
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 = 1
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED = 5
    CUDNN_CONVOLUTION_BWD_DATA_ALGO_1 = 1
    CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD = 4
    CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED = 5
    CUDNN_DETERMINISTIC = 1
    CUDNN_STATUS_NOT_SUPPORTED = 3000


class Ranking(ctypes.Structure):
    """What the heuristics say of one algorithm, for any pass."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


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
        "cudnnGetConvolutionForwardAlgorithm_v7": f"cudnnStatus_t: cudnnHandle_t, {_TENSOR}, {_FILTER}, "
        f"{_CONVOLUTION}, {_TENSOR}, int, int *, cudnnConvolutionFwdAlgoPerf_t *",
        "cudnnGetConvolutionBackwardFilterAlgorithm_v7": f"cudnnStatus_t: cudnnHandle_t, {_TENSOR}, "
        f"{_TENSOR}, {_CONVOLUTION}, {_FILTER}, int, int *, cudnnConvolutionBwdFilterAlgoPerf_t *",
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
        "cudnnGetConvolutionBackwardDataAlgorithm_v7": f"cudnnStatus_t: cudnnHandle_t, {_FILTER}, "
        f"{_TENSOR}, {_CONVOLUTION}, {_TENSOR}, int, int *, cudnnConvolutionBwdDataAlgoPerf_t *",
        "cudnnGetConvolutionBackwardDataWorkspaceSize": f"cudnnStatus_t: cudnnHandle_t, {_FILTER}, "
        f"{_TENSOR}, {_CONVOLUTION}, {_TENSOR}, cudnnConvolutionBwdDataAlgo_t, size_t *",
        "cudnnConvolutionBackwardData": f"cudnnStatus_t: cudnnHandle_t, const void *, {_FILTER}, "
        f"const void *, {_TENSOR}, const void *, {_CONVOLUTION}, cudnnConvolutionBwdDataAlgo_t, void *, "
        f"size_t, const void *, {_TENSOR}, void *",
    },
    {f"cudnnConvolution{way}AlgoPerf_t": Ranking for way in ("Fwd", "BwdFilter", "BwdData")},
)
FIRST_WITH_TF32 = 80
# Each after those that it needs. Where one of the first three is missing, cuDNN would abort the process.
_PARTS = [f"libcudnn_{part}.so.9" for part in ("graph", "ops", "cnn", "heuristic*", "engines_*")]
_MOST_RANKINGS = 2 * Constant.CUDNN_CONVOLUTION_FWD_ALGO_COUNT  # With tensor cores, and without.


class _Pass(NamedTuple):
    """Its algorithms leave out those with atomics, and FFTs, which spread one infinity over a whole image."""

    function: str
    heuristics: str
    query: str
    direct: Sequence[Constant]  # They sum plain products.
    winograd: Sequence[Constant]


_FORWARD = _Pass(
    "cudnnConvolutionForward",
    "cudnnGetConvolutionForwardAlgorithm_v7",
    "cudnnGetConvolutionForwardWorkspaceSize",
    [
        Constant.CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
        Constant.CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
        Constant.CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
    ],
    [Constant.CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, Constant.CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED],
)
_FOR_FILTERS = _Pass(
    "cudnnConvolutionBackwardFilter",
    "cudnnGetConvolutionBackwardFilterAlgorithm_v7",
    "cudnnGetConvolutionBackwardFilterWorkspaceSize",
    [Constant.CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1],
    [Constant.CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED],
)
_FOR_IMAGES = _Pass(
    "cudnnConvolutionBackwardData",
    "cudnnGetConvolutionBackwardDataAlgorithm_v7",
    "cudnnGetConvolutionBackwardDataWorkspaceSize",
    [Constant.CUDNN_CONVOLUTION_BWD_DATA_ALGO_1],
    [
        Constant.CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD,
        Constant.CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED,
    ],
)
_PASSES: dict[object, _Pass] = {OUTPUT: _FORWARD, FILTERS: _FOR_FILTERS, IMAGES: _FOR_IMAGES}
_TYPES = {"float32": Constant.CUDNN_DATA_FLOAT, "bfloat16": Constant.CUDNN_DATA_BFLOAT16}


class Cudnn:
    """For one card. Loading it touches no card; `prepare` needs the card's context to be current."""

    name = "cuDNN"

    def __init__(self, path: str, architecture: int) -> None:
        self.path, self._architecture = path, architecture
        self._functions = INTERFACE.bind(load_whole(path, _PARTS))
        self._handle: ctypes.c_void_p | None = None
        self.version = divmod(self._functions["cudnnGetVersion"]() // 100, 100)
        self.cuda: int = self._functions["cudnnGetCudartVersion"]() // 1000

    def prepare(
        self, stream: int | None, sizes: Correlation, formats: Formats, workspace_bytes: int
    ) -> Prepared:
        """It may need more than `workspace_bytes`, if no algorithm makes do with that."""
        handle = self._handle = self._handle or self._open(stream)
        *tensors, convolution = self._descriptors(sizes, formats)
        way, precision = _PASSES[sizes.computed], formats.precision
        left, right, result = (tensors[tensor] for tensor in sizes.order)
        # Winograd's transforms lose digits on larger filters, and tensor cores would round their results.
        is_accurate = (sizes.filter_height, sizes.filter_width) == (3, 3) and not self._is_narrow(precision)
        allowed = [*way.direct, *(way.winograd if is_accurate else ())]
        problem = handle, left, right, convolution, result
        needs: dict[int, int] = {}
        for algorithm in self._ranked(way, problem, allowed):
            needed = ctypes.c_size_t()
            status = self._functions[way.query](*problem, algorithm, ctypes.byref(needed))
            if status // 1000 * 1000 != Constant.CUDNN_STATUS_NOT_SUPPORTED:  # A family of statuses.
                self._check(way.query, status)
                needs[algorithm] = needed.value
        if not needs:
            raise Refusal(self.name, "it has no repeatable algorithm for these sizes")
        # The first that fits, or else the smallest.
        chosen = min(needs, key=lambda algorithm: max(needs[algorithm], workspace_bytes))
        one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))

        def queue(first: int, second: int, written: int, workspace: int) -> None:
            operands, scratch = (left, first, right, second), (workspace, needs[chosen])
            self._call(
                way.function, handle, one, *operands, convolution, chosen, *scratch, zero, result, written
            )

        return Prepared(queue, needs[chosen])

    def _ranked(self, way: _Pass, problem: Sequence[object], allowed: Sequence[int]) -> list[int]:
        """List the algorithms to try, with the heuristics' favourites first. Nothing is timed."""
        rankings, count = (Ranking * _MOST_RANKINGS)(), ctypes.c_int()
        self._call(way.heuristics, *problem, len(rankings), ctypes.byref(count), rankings)
        usable = [each for each in rankings[: count.value] if not each.status and each.algo in allowed]
        repeatable = [each.algo for each in usable if each.determinism == Constant.CUDNN_DETERMINISTIC]
        return list(dict.fromkeys([*repeatable, *way.direct]))

    def _is_narrow(self, precision: str) -> bool:
        return precision != "float32" and self._architecture >= FIRST_WITH_TF32

    def _descriptors(self, sizes: Correlation, formats: Formats) -> list[ctypes.c_void_p]:
        made = list(map(self._descriptor, ("Tensor", "Filter", "Tensor", "Convolution")))
        images, filters, outputs, convolution = made
        layout, element = Constant.CUDNN_TENSOR_NHWC, _TYPES[formats.operands]  # The result's too.
        # Whatever the layout, extents are given with the channels second.
        maps, taps = sizes.groups * sizes.filters, (sizes.filter_height, sizes.filter_width)
        image = sizes.groups * sizes.channels, sizes.height, sizes.width
        for tensor, shape in (images, image), (outputs, (maps, sizes.rows, sizes.columns)):
            self._call("cudnnSetTensor4dDescriptor", tensor, layout, element, sizes.samples, *shape)
        self._call("cudnnSetFilter4dDescriptor", filters, element, layout, maps, sizes.channels, *taps)
        steps = sizes.row_stride, sizes.column_stride, sizes.row_dilation, sizes.column_dilation
        padding, mode = (sizes.row_padding, sizes.column_padding), Constant.CUDNN_CROSS_CORRELATION
        self._call("cudnnSetConvolution2dDescriptor", convolution, *padding, *steps, mode, _TYPES["float32"])
        self._call("cudnnSetConvolutionGroupCount", convolution, sizes.groups)
        # For float32 tensors cuDNN's default is TF32, which holds each narrow format exactly.
        math = (
            Constant.CUDNN_TENSOR_OP_MATH if self._is_narrow(formats.precision) else Constant.CUDNN_FMA_MATH
        )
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
