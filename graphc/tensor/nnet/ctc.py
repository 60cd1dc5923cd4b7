"""Connectionist temporal classification, as a loop over time in log space."""

from __future__ import annotations

from typing import Any

from ...core import FLOATS, Variable, as_variable, blame
from ...core.ops.composite import LogSoftmax, LogSumExp
from ...core.ops.elemwise import cast
from ...core.ops.scalar import EQ, MAXIMUM, NE, SELECT, like
from ...core.ops.views import broadcast, dims, iota
from ...core.ops.windows import Placing, pad
from ...core.types import INTEGERS
from ...loops.interface import scan
from ..arguments import describe, require, with_length
from ..joining import concatenate, stack
from ..reductions import argsort, take_along, widened
from ..shapes import unbroadcast

__all__ = ["ctc"]

_IMPOSSIBLE = -1e30  # Finite, because the gradient of -inf - -inf is NaN.


def _shifted(x: Variable, places: int, filler: Any) -> Variable:
    return concatenate([broadcast(like(x, filler), [dims(x)[0], places]), x], 1)[:, :-places]


def ctc(activations: Any, labels: Any, input_lengths: Any) -> Variable:
    """Return, for each sample, -log of the chance of all the paths that spell its labels: infinite if none
    does.

    Args:
        activations: Logits, as (time, samples, symbols). Symbol 0 is the blank.
        labels: A row of symbols for each sample. Negative ones are padding.
        input_lengths: How many time steps each sample has.
    """
    x, labels, lengths = map(as_variable, (activations, labels, input_lengths))
    for given, rank, dtypes in ((x, 3, FLOATS), (labels, 2, INTEGERS), (lengths, 1, INTEGERS)):
        if given.ndim != rank or given.dtype not in dtypes:
            fix = "give 3-d float activations, a matrix of integer labels and a vector of integer lengths"
            raise TypeError(blame(f"ctc cannot take {describe(given)}", fix))
    if x.dtype == "float16":  # It cannot hold `_IMPOSSIBLE`, and would round each step's total.
        return cast(ctc(widened(x), labels, lengths), x.dtype)
    duration, samples, _ = dims(x)
    fix = "give lengths from 0 to the number of time steps"
    lengths = require(
        lengths, [lengths >= 0, lengths <= duration], "ctc: a length is out of range", fix, "value"
    )
    fix = "number the symbols from 1, and pad with -1"
    labels = require(labels, [NE(labels, 0)], "ctc: a label is 0, which is the blank", fix, "value")
    labels, lengths = with_length(labels, 0, samples), with_length(lengths, 0, samples)[:, None]
    packed = MAXIMUM(take_along(labels, argsort(labels < 0), 1), 0)
    states = iota(2 * dims(labels)[1] + 1)
    symbols = pad(packed, 1, [Placing(1, 2, dims(states)[0])])  # With a blank around each label.
    may_skip = NE(symbols, _shifted(symbols, 2, 0)) & (symbols > 0)
    never = like(x, _IMPOSSIBLE)

    def step(time: Variable, emitted: Variable, paths: Variable) -> Variable:
        skipping = SELECT(may_skip, _shifted(paths, 2, never), never)
        longer = LogSumExp((0,))(stack([paths, _shifted(paths, 1, never), skipping])) + emitted
        return SELECT(time < lengths, MAXIMUM(longer, never), paths)

    emissions = LogSoftmax()(x)[:, iota(samples)[:, None], symbols]
    start = unbroadcast(broadcast(SELECT(EQ(states, 0), 0, never), dims(symbols)), 0, 1)
    history, _ = scan(step, [iota(duration), emissions], start)
    last = 2 * (labels >= 0).sum(1, keepdims=True)
    total = LogSumExp((1,))(SELECT(EQ(states, last) | EQ(states, last - 1), history[-1], never))
    return SELECT(total < _IMPOSSIBLE / 2, like(x, float("inf")), -total)
