"""The rule for each primitive. A node with none is refused."""

from __future__ import annotations

from ..core import Op
from ..core.control.branches import Cond
from ..core.control.loops import Scan
from ..core.ops.composite import LogSoftmax, LogSumExp, Softmax
from ..core.ops.contraction import Contract
from ..core.ops.convolution import Convolution
from ..core.ops.elemwise import Cast, Elemwise
from ..core.ops.gathering import Gather, Nonzero, Scatter
from ..core.ops.joining import Concatenate
from ..core.ops.markers import Ensure, Identity, Require
from ..core.ops.pooling import Pool
from ..core.ops.reduction import ArgExtreme, ArgSort, Cumulative, Reduce
from ..core.ops.searching import SearchSorted
from ..core.ops.slicing import SetSlice, Slice
from ..core.ops.views import Broadcast, Dim, DimShuffle, Iota, Rebroadcast, Reshape
from ..core.ops.windows import OverlapAdd, Pad, Windows
from . import control, images, indexing, pooling, products, reductions, scalars, searching, views
from .scope import Rule

RULES: dict[type[Op], Rule] = {
    Elemwise: scalars.translate_elemwise,
    Cast: scalars.translate_cast,
    Identity: views.translate_identity,
    Rebroadcast: views.translate_identity,
    Require: views.translate_require,
    Ensure: views.translate_ensure,
    Dim: views.translate_dim,
    Iota: views.translate_iota,
    DimShuffle: views.translate_dimshuffle,
    Reshape: views.translate_reshape,
    Broadcast: views.translate_broadcast,
    Concatenate: views.translate_concatenate,
    Slice: indexing.translate_slice,
    SetSlice: indexing.translate_set_slice,
    Gather: indexing.translate_gather,
    Scatter: indexing.translate_scatter,
    Nonzero: indexing.translate_nonzero,
    Windows: indexing.translate_windows,
    OverlapAdd: indexing.translate_overlap_add,
    Pad: indexing.translate_pad,
    Reduce: reductions.translate_reduce,
    Cumulative: reductions.translate_cumulative,
    ArgExtreme: reductions.translate_arg_extreme,
    ArgSort: reductions.translate_argsort,
    SearchSorted: searching.translate_search_sorted,
    Softmax: reductions.translate_softmax,
    LogSoftmax: reductions.translate_softmax,
    LogSumExp: reductions.translate_log_sum_exp,
    Contract: products.translate_contract,
    Convolution: images.translate_convolution,
    Pool: pooling.translate_pool,
    Scan: control.translate_scan,
    Cond: control.translate_cond,
}
