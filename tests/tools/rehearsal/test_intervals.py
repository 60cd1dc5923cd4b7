"""Bounds hold what the CPU computes anywhere inside them, and are tight where the operands are exact."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.core.ops.scalar import BY_NAME
from graphc.tools.rehearsal.intervals import Interval, applied, exactly

OPS = [op for op in BY_NAME.values() if not op.expansion and op.name not in ("and", "or", "xor", "invert")]
EDGES = [0, 1e-42, 1e-30, 0.5, 1, 2, 3, np.pi / 2, np.pi, 88.7, 104, 710, 2**24, 3e38, np.inf, np.nan]


def operands(dtype, seed):
    """Intervals from no width to a great one, and a point inside each."""
    random, count = np.random.RandomState(seed), 4000
    edges = random.choice(EDGES, count) * random.choice([-1, 1], count)
    point = np.where(random.rand(count) < 0.5, edges, random.randn(count) * 3).astype(dtype)
    widths = random.choice([0, 1e-7, 1e-4, 0.01, 0.3, 5], count) * random.rand(2, count)
    widths *= np.where(np.isfinite(point), np.where(random.rand(count) < 0.5, abs(point), 1), 0)
    ends = (
        np.where(width > 0, point + sign * width, point) for sign, width in zip((-1, 1), widths, strict=True)
    )
    return point, Interval(*(end.astype(dtype) for end in ends))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
def test_every_scalar_operation_is_bounded(dtype):
    (a, around_a), (b, around_b) = operands(dtype, 0), operands(dtype, 1)
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    ops = [op for op in OPS if op.arity < 3]
    results = graphc.function([x, y], [op(*(x, y)[: op.arity]) for op in ops])(a, b)
    for op, got in zip(ops, results, strict=True):
        tight = applied(op.name, str(got.dtype), [exactly(a), exactly(b)][: op.arity])
        loose = applied(op.name, str(got.dtype), [around_a, around_b][: op.arity])
        for bounds in tight, loose:
            outside = ~bounds.holds(got)
            assert not outside.any(), (op.name, a[outside][:3], b[outside][:3], got[outside][:3])
        if got.dtype == bool:
            assert tight.is_exact
        else:
            is_plain = np.isfinite(got) & (abs(got) > 0.01)
            assert not tight.holds(got * got.dtype.type(1.001))[is_plain].any(), op.name
