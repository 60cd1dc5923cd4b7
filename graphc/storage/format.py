"""The names that stored data uses. Once released, a row can never change or go."""

from __future__ import annotations

import pickle
from typing import Any

from ..compile.nan_guard import NanGuardMode
from ..core import Constant, Op, SharedVariable, Variable, blame
from ..core.control.branches import IfElse
from ..core.control.loops import Ragged, Scan
from ..core.ops import (
    averaging,
    composite,
    contraction,
    convolution,
    elemwise,
    gathering,
    joining,
    markers,
    pooling,
    random,
    reduction,
    searching,
    slicing,
    special,
    views,
    windows,
)
from ..core.ops.scalar import BY_NAME
from ..extending import OpFromGraph
from ..extending.printing import Print
from ..gradient.scaling import GradScale
from ..random import MRG_RandomStreams, RandomStreams
from ..sparse import SparseConstant, SparseSharedVariable, SparseVariable, primitives
from ..sparse.elementwise import OnStored
from ..tensor import cofactors, nlinalg, slinalg
from ..tensor.nnet import abstract_conv

VERSION = 1

VARIABLES: dict[str, type[Variable]] = {
    "tensor": Variable,
    "constant": Constant,
    "shared": SharedVariable,
    "sparse": SparseVariable,
    "sparse_constant": SparseConstant,
    "sparse_shared": SparseSharedVariable,
}

# An operation's stored name, its class, and its stored fields in the order that the class takes them.
# A field holds numbers, strings, None, variables (for a graph inside the operation) and tuples of these.
# A new field goes last and has a default, which is what older data gets.
OPS: dict[str, tuple[type[Op], tuple[str, ...]]] = {
    "elemwise": (elemwise.Elemwise, ("scalar_name",)),
    "cast": (elemwise.Cast, ("dtype",)),
    "dim": (views.Dim, ("axis",)),
    "iota": (views.Iota, ()),
    "dimshuffle": (views.DimShuffle, ("order",)),
    "rebroadcast": (views.Rebroadcast, ("pattern",)),
    "reshape": (views.Reshape, ("pattern",)),
    "broadcast": (views.Broadcast, ("pattern",)),
    "reduce": (reduction.Reduce, ("kind", "axes")),
    "cumulative": (reduction.Cumulative, ("kind", "axis")),
    "arg_extreme": (reduction.ArgExtreme, ("kind", "axis")),
    "argsort": (reduction.ArgSort, ("axis",)),
    "search_sorted": (searching.SearchSorted, ("side",)),
    "contract": (contraction.Contract, ("left", "right", "result", "precision")),
    "concatenate": (joining.Concatenate, ("axis",)),
    "slice": (slicing.Slice, ("layout",)),
    "set_slice": (slicing.SetSlice, ("layout", "accumulate")),
    "gather": (gathering.Gather, ("axis",)),
    "scatter": (gathering.Scatter, ("axis", "accumulate")),
    "nonzero": (gathering.Nonzero, ()),
    "softmax": (composite.Softmax, ()),
    "log_softmax": (composite.LogSoftmax, ()),
    "log_sum_exp": (composite.LogSumExp, ("axes",)),
    "identity": (markers.Identity, ("rule", "bounds")),
    "require": (markers.Require, ("kind", "cause", "fix")),
    "ensure": (markers.Ensure, ("kind", "cause", "fix")),
    "scipy_special": (special.SciPyFunction, ("function",)),
    "convolution": (
        convolution.Convolution,
        ("role", "border", "strides", "dilations", "groups", "flip", "precision"),
    ),
    "pool": (pooling.Pool, ("role", "mode", "rank", "ignore_border")),
    "windows": (windows.Windows, ("first",)),
    "overlap_add": (windows.OverlapAdd, ("first", "rank")),
    "pad": (windows.Pad, ("first", "lowest", "c_order")),
    "grad_scale": (GradScale, ()),
    "random_bits": (random.RandomBits, ("pattern",)),
    "sample": (random.Sample, ()),
    "mean_over_ranks": (averaging.MeanOverRanks, ("turn",)),
    "matrix_inverse": (nlinalg.MatrixInverse, ("on_error",)),
    "pinv": (nlinalg.MatrixPinv, ()),
    "det": (nlinalg.Det, ()),
    "slogdet": (nlinalg.SLogDet, ()),
    "cofactors": (cofactors.Cofactors, ()),
    "cofactor_change": (cofactors.CofactorChange, ()),
    "eig": (nlinalg.Eig, ()),
    "eigh": (nlinalg.Eigh, ("UPLO",)),
    "qr": (nlinalg.QR, ("mode",)),
    "svd": (nlinalg.SVD, ("full_matrices", "compute_uv")),
    "lstsq": (nlinalg.lstsq, ()),
    "cholesky": (slinalg.Cholesky, ("lower", "on_error")),
    "solve": (slinalg.Solve, ("A_structure", "lower", "overwrite_A", "overwrite_b", "on_error")),
    "expm": (slinalg.Expm, ()),
    "sparse_lengths": (primitives.Lengths, ()),
    "sparse_coordinates": (primitives.Coordinates, ()),
    "sparse_properties": (primitives.Properties, ()),
    "sparse_assemble": (primitives.Assemble, ("format",)),
    "sparse_place": (primitives.Place, ("format",)),
    "sparse_elements": (primitives.Elements, ()),
    "sparse_take": (primitives.Take, ("axis",)),
    "sparse_convert": (primitives.Convert, ("format", "dtype", "sort", "prune")),
    "sparse_to_dense": (primitives.ToDense, ("structured",)),
    "sparse_sum_duplicates": (primitives.SumDuplicates, ()),
    "sparse_transpose": (primitives.Transpose, ()),
    "sparse_combine": (primitives.Combine, ("kind",)),
    "sparse_dot": (primitives.Dot, ("format", "structured")),
    "sparse_stack": (primitives.Stack, ("axis", "format", "dtype")),
    "sparse_on_stored": (OnStored, ("function", "is_full")),
    "ifelse": (IfElse, ()),
    "ragged": (Ragged, ()),
    "print": (Print, ("message", "attrs", "global_fn")),  # Pickle stores a `global_fn` by its name.
    "scan": (
        Scan,
        (
            *("carry", "sequences", "constants", "size_count"),
            *("following", "stacked", "stop", "reverse", "gradient_steps", "batches"),
        ),
    ),
}

# Other public objects: a stored name, the class, and the attributes that are stored by position.
_STREAM_FIELDS = ("default_instance_seed", "state_updates", "_entropy")
OBJECTS: dict[str, tuple[type, tuple[str, ...]]] = {
    "random_streams": (RandomStreams, _STREAM_FIELDS),
    "mrg_random_streams": (MRG_RandomStreams, _STREAM_FIELDS),
    "op_from_graph": (
        OpFromGraph,
        ("local_inputs", "local_outputs", "shared_inputs", "itypes", "otypes", "_rules", "_pattern", "name"),
    ),
    "nan_guard": (NanGuardMode, ("nan_is_error", "inf_is_error", "big_is_error")),
    "conv2d": (abstract_conv.AbstractConv2d, ("_op",)),
    "conv3d": (abstract_conv.AbstractConv3d, ("_op",)),
    "conv2d_inputs": (abstract_conv.AbstractConv2d_gradInputs, ("_op",)),
    "conv3d_inputs": (abstract_conv.AbstractConv3d_gradInputs, ("_op",)),
    "conv2d_weights": (abstract_conv.AbstractConv2d_gradWeights, ("_op",)),
    "conv3d_weights": (abstract_conv.AbstractConv3d_gradWeights, ("_op",)),
}
IN_OPTIONS = ("variable", "name", "value", "mutable", "strict", "allow_downcast", "autoname", "borrow")

OP_NAMES = {op_class: name for name, (op_class, _) in OPS.items()}


def too_new(what: str) -> pickle.UnpicklingError:
    cause = f"this pickle was written by a newer graphc: it uses {what}, which this one does not know"
    return pickle.UnpicklingError(blame(cause, "upgrade graphc"))


def op_record(op: Op) -> tuple[Any, ...]:
    """Return the stored name, then the fields."""
    name = OP_NAMES[type(op)]
    return (name, *(getattr(op, field) for field in OPS[name][1]))


def op_from_record(name: str, *fields: Any) -> Op:
    if name not in OPS or len(fields) > len(OPS[name][1]):
        raise too_new(f"an operation {name!r} of {len(fields)} fields")
    if name != "elemwise":
        return OPS[name][0](*fields)
    if fields[0] not in BY_NAME:
        raise too_new(f"the operation {fields[0]!r}")
    return BY_NAME[fields[0]]
