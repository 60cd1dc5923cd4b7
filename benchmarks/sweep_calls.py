"""A typical call of each function of `T`, and what NumPy or SciPy is asked for in its place."""

from __future__ import annotations

import inspect
import re
from typing import NamedTuple

import numpy as np

import graphc.tensor as T

COLUMNS = 500


def operands(names, scale):
    """Make the arrays that calls name. Most hold 100,000 elements, times the scale."""
    rng, rows = np.random.default_rng(0), round(200 * scale)
    size, side = rows * COLUMNS, round(128 * scale ** (1 / 3))

    def floats(*shape):
        return rng.uniform(0.1, 0.9, shape).astype("float32")

    def positive_definite():
        root = floats(side, side) - 0.5
        return root @ root.T / side + np.eye(side, dtype="float32")

    makers = {
        **dict.fromkeys("xyz", lambda: floats(rows, COLUMNS)),
        **dict.fromkeys("uv", lambda: floats(size)),
        **dict.fromkeys("ij", lambda: rng.integers(1, 30, (rows, COLUMNS))),
        **dict.fromkeys("pq", lambda: rng.random((rows, COLUMNS)) < 0.5),
        **dict.fromkeys("AB", positive_definite),  # Their work, a cube, grows with the scale.
        "W": lambda: floats(COLUMNS, 64),
        "cube": lambda: floats(rows, 20, 25),
        "triples": lambda: floats(size // 3, 3),
        "ordered": lambda: np.sort(floats(size)),
        "labels": lambda: rng.integers(0, COLUMNS, rows),
        "rows": lambda: rng.integers(0, rows, rows),
        "places": lambda: rng.integers(0, size, size),
        "orders": lambda: np.argsort(floats(rows, COLUMNS)),
    }
    return {name: makers[name]() for name in names if name in makers}


# Names, the arguments, and the peer's expression. By default that is NumPy's or SciPy's of the same name.
_ROWS = [
    ("negative absolute sign square reciprocal sqrt floor ceil trunc round rint isnan isinf isfinite", "x"),
    ("exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh", "x"),
    ("arctanh deg2rad rad2deg real imag angle signbit nan_to_num asarray zeros_like ones_like", "x"),
    ("erf erfc erfcx erfinv erfcinv gamma gammaln psi j0 j1 i0 i1", "x"),
    ("arccosh", "x + 1"),
    ("add subtract multiply divide floor_divide remainder power maximum minimum arctan2 hypot", "x, y"),
    ("equal not_equal less less_equal greater greater_equal isclose allclose logaddexp copysign", "x, y"),
    ("jv iv gammainc gammaincc", "1.5, x"),
    ("gammal", "1.5, x", "special.gammainc(1.5, x) * special.gamma(1.5)"),
    ("gammau", "1.5, x", "special.gammaincc(1.5, x) * special.gamma(1.5)"),
    ("chi2sf", "x, 3", "special.chdtrc(3, x)"),
    ("tri_gamma", "x", "special.polygamma(1, x)"),
    ("mul", "x, y", "x * y"),
    ("largest", "x, y, z", "np.maximum(np.maximum(x, y), z)"),
    ("smallest", "x, y, z", "np.minimum(np.minimum(x, y), z)"),
    ("clip", "x, 0.25, 0.75"),
    ("where", "p, x, y"),
    ("cast astype", "x, 'float64'", "x.astype('float64')"),
    ("iround", "x", "np.rint(x).astype('int64')"),
    ("round_half_away_from_zero", "x", "np.trunc(x + np.copysign(0.5, x))"),
    ("bitwise_and bitwise_or bitwise_xor left_shift right_shift divmod", "i, j"),
    ("invert", "i"),
    ("ceil_intdiv", "i, j", "-(-i // j)"),
    ("logical_and logical_or logical_xor", "p, q"),
    ("logical_not nonzero flatnonzero argwhere count_nonzero", "p"),
    ("any all", "p, 1"),
    ("nonzero_values", "x * p", "(x * p)[np.nonzero(x * p)]"),
    # Creation.
    ("zeros ones", "x.shape"),
    ("full", "x.shape, 2.0"),
    ("full_like", "x, 2.0"),
    ("alloc", "x[0], x.shape[0], 500", "np.broadcast_to(x[0], x.shape)"),
    ("broadcast_to", "x[0], x.shape"),
    ("fill", "x, y[0, 0]", "np.full_like(x, y[0, 0])"),
    ("arange bartlett", "v.shape[0]"),
    ("linspace", "0, 1, v.shape[0]"),
    ("meshgrid", "x[0], x[:, 0]"),
    ("eye tri", "x.shape[0], 500"),
    ("identity", "A.shape[0]"),
    ("identity_like", "x", "np.eye(*x.shape, dtype=x.dtype)"),
    ("tril triu diag diagonal trace", "x"),
    # Along axes.
    ("sum prod mean var std max min argmax argmin ptp cumsum cumprod logsumexp average median", "x, 1"),
    ("cumulative_sum cumulative_prod diff sort argsort unique unique_values unique_counts", "v"),
    ("unique_inverse unique_all", "v"),
    ("quantile", "x, 0.25, 1"),
    ("max_and_argmax", "x, 1", "x.max(1), x.argmax(1)"),
    ("norm", "x, 2, 1", "np.linalg.norm(x, 2, 1)"),
    ("topk", "x, 5", "np.partition(x, -5)[:, -5:]"),
    ("argtopk topk_and_argtopk", "x, 5", "np.argpartition(x, -5)[:, -5:]"),
    ("inverse_permutation", "orders", "np.argsort(orders)"),
    ("permute_row_elements", "x, orders", "np.take_along_axis(x, orders, 1)"),
    ("searchsorted", "ordered, v"),
    ("isin", "places, places[::10]"),
    ("bincount", "places, v"),
    # Products.
    ("dot matmul", "x, W"),
    ("tensordot", "x, W, 1"),
    ("einsum", "'ij,jk->ik', x, W", "x @ W"),
    ("inner", "x, W.T"),
    ("batched_dot", "cube, cube.transpose(0, 2, 1)", "cube @ cube.transpose(0, 2, 1)"),
    ("batched_tensordot", "cube, cube, [[2], [2]]", "cube @ cube.transpose(0, 2, 1)"),
    ("outer", "x[:, 0], x[0]"),
    ("vecdot", "x, y"),
    ("vdot", "u, v"),
    ("cov", "x.T[:64]"),
    ("cross", "triples, triples[::-1]"),
    ("kron", "x[:, :20], W[:5, :5]"),
    # Shapes and joins.
    ("transpose matrix_transpose ravel flip atleast_1d atleast_2d shape", "x"),
    ("reshape", "x.T, (-1, 100)"),
    ("flatten", "cube, 2", "cube.reshape(len(cube), -1)"),
    ("swapaxes moveaxis", "cube, 0, 2"),
    ("squeeze", "x[None]"),
    ("expand_dims", "x, 1"),
    ("shape_padleft shape_padright", "x", "x[None]"),
    ("shape_padaxis", "x, 1", "x[:, None]"),
    ("addbroadcast unbroadcast", "x[None], 0", "x[None]"),
    ("patternbroadcast", "x, [False, False]", "x"),
    ("specify_shape", "x, y.shape", "x"),
    ("concatenate stack hstack vstack", "[x, y]"),
    ("stacklists", "[x, y]", "np.stack([x, y])"),
    ("join", "1, x, y", "np.hstack([x, y])"),
    ("horizontal_stack", "x, y", "np.hstack([x, y])"),
    ("vertical_stack", "x, y", "np.vstack([x, y])"),
    ("append", "u, v"),
    ("broadcast_arrays", "x, y[0]"),
    ("split", "x, [100, 400], 2, 1", "np.split(x, [100], 1)"),
    ("array_split", "x, 4, 1"),
    ("unstack", "triples, axis=1, length=3", "np.unstack(triples, axis=1)"),
    ("tile", "x, (2, 2)"),
    ("repeat roll", "x, 3, 1"),
    ("pad", "x, 2, 'reflect'"),
    # Indexing.
    ("take", "v, places"),
    ("take_along_axis", "x, orders, 1"),
    ("choose", "i % 2, [x, y]"),
    ("compress", "p[:, 0], x, 0"),
    ("set_subtensor", "x[rows], y", "written(x, rows, y)"),
    ("inc_subtensor", "x[rows], y", "added(x, rows, y)"),
    ("fill_diagonal", "x, 2", "written(x, np.diag_indices(min(x.shape)), 2)"),
    ("fill_diagonal_offset", "x, 2, 0", "written(x, np.diag_indices(min(x.shape)), 2)"),
    ("ravel_multi_index", "(i, j), (30, 30)"),
    ("unravel_index", "places, x.shape"),
    # Modules.
    (
        "extra_ops.to_one_hot",
        "labels, 500",
        "written(np.zeros((len(labels), 500)), (np.arange(len(labels)), labels), 1)",
    ),
    ("nnet.sigmoid nnet.ultra_fast_sigmoid", "x", "special.expit(x)"),
    ("nnet.softplus", "x", "np.log1p(np.exp(x))"),
    ("nnet.relu nnet.hard_sigmoid", "x", "np.maximum(x, 0)"),
    ("nnet.softsign", "x", "x / (1 + abs(x))"),
    ("nnet.elu nnet.selu", "x", "np.where(x > 0, x, np.expm1(x))"),
    ("nnet.softmax", "x", "special.softmax(x, 1)"),
    ("nnet.logsoftmax", "x", "special.log_softmax(x, 1)"),
    ("nnet.categorical_crossentropy", "x, labels", "-np.log(x[np.arange(len(x)), labels])"),
    ("nnet.binary_crossentropy", "x, y", "-y * np.log(x) - (1 - y) * np.log1p(-x)"),
    ("linalg.cholesky linalg.inv linalg.pinv linalg.det linalg.slogdet linalg.eigh linalg.eigvalsh", "A"),
    ("linalg.qr linalg.svd linalg.svdvals", "A"),
    ("linalg.solve", "A, B"),
    ("linalg.matrix_power", "A, 5"),
    ("linalg.norm linalg.vector_norm linalg.matrix_norm", "x"),
    ("slinalg.solve_lower_triangular", "A, B", "scipy.linalg.solve_triangular(A, B, lower=True)"),
    ("slinalg.expm", "A", "scipy.linalg.expm(A)"),
]

_COMPUTE_NOTHING = """
    Lop Rop consider_constant grad hessian jacobian verify_grad tensor constant as_tensor_variable
    result_type can_cast isdtype finfo iinfo get_scalar_constant_value get_vector_length
"""


class Call(NamedTuple):
    ours: str
    theirs: str

    @property
    def words(self):
        return list(dict.fromkeys(re.findall(r"(?<![.'\w])\w+", self.ours)))


def _calls():
    for names, arguments, *theirs in _ROWS:
        for name in names.split():
            module = "np" if hasattr(np, name.partition(".")[0]) and name != "i0" else "special"
            yield (
                name,
                Call(f"T.{name}({arguments})", theirs[0] if theirs else f"{module}.{name}({arguments})"),
            )


CALLS = dict(_calls())


def left_out():
    """Give the functions of `T` that compute something and have no call here, under any of their names."""
    swept = {id(getattr(T, name)) for name in [*CALLS, *_COMPUTE_NOTHING.split()] if "." not in name}
    public = {name: getattr(T, name) for name in T.__all__ if not hasattr(T.constructors, name)}
    return [
        name for name, f in public.items() if callable(f) and not inspect.isclass(f) and id(f) not in swept
    ]
