"""Formulas that are only evaluated or differentiated."""

from __future__ import annotations

from .data import Data, Workload


def call(d: Data) -> Workload:
    """The cost of one call: two 10-element vectors."""
    return Workload("eval", lambda ops, p, a, b: a * b + a, [d.normal(10), d.normal(10)])


def poly(d: Data) -> Workload:
    """Memory-bound elementwise arithmetic on 10 million elements."""
    n = d.size(10_000_000)
    return Workload("eval", lambda ops, p, a, b: a**2 + b**2 + 2 * a * b, [d.normal(n), d.normal(n)])


def activations(d: Data) -> Workload:
    """Compute-bound elementwise maths on 1 million elements."""

    def fn(ops, p, x):
        gelu = 0.5 * x * (1 + ops.tanh(0.79788456 * (x + 0.044715 * x * x * x)))
        return gelu * ops.sigmoid(x) + ops.log(1.5 + ops.exp(-x * x))

    return Workload("eval", fn, [d.normal(d.size(1_000_000))])


def rows(d: Data) -> Workload:
    """Layer normalisation, then softmax, over the rows of a 4096 x 1024 matrix."""
    x = d.normal(d.size(4096), d.size(1024))
    return Workload("eval", lambda ops, p, x: ops.softmax(ops.standardise(x)), [x])


def logp(d: Data) -> Workload:
    """Log density and gradient of a varying-intercept regression, in float64."""
    n, groups = d.size(1000), d.size(85)

    def fn(ops, p, x, y, group):
        alpha, h = p
        residual = (y - alpha[group] - h[0] * x) * ops.exp(-h[1])
        spread = (alpha - h[2]) * ops.exp(-h[3])
        return -0.5 * (residual**2).sum() - n * h[1] - 0.5 * (spread**2).sum() - groups * h[3]

    inputs = [d.normal(n, dtype="float64"), d.normal(n, dtype="float64"), d.labels(n, groups)]
    return Workload("grad", fn, inputs, [d.normal(groups, dtype="float64"), d.normal(4, dtype="float64")])


EXPRESSIONS = {w.__name__: w for w in (call, poly, activations, rows, logp)}
