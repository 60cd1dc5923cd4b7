"""Judges a formula's value and gradients, on any back end, by the same formula in a higher precision.

Each element must be about as close as the formula would come as it is written. Where it has `parts` that
docs/gradients.md promises to stabilise, that holds even if they overflow or cancel.
"""

import numpy as np

import graphc

from .balls import Rounding, exactly
from .devices import making_for
from .taping import NAMES, Tape

CONSTANTS = ("m", "w", "r")


def _true_balls(listing, call, targets, is_finite):
    """Give the balls of the result's elements, and of the gradient for each target."""
    plain, stable = Rounding(listing.dtype), Rounding(listing.dtype, stable=True)
    tape = Tape(plain)
    names = NAMES | dict(zip(listing.inputs, map(tape.array, listing.arguments(call)), strict=True))
    for name, line in listing.lines.items():
        tape.rounding = stable if name in listing.parts else plain
        names[name] = np.frompyfunc(lambda x: x.stored(), 1, 1)(eval(line, names))
    tape.rounding = plain
    result = names["y"] = np.frompyfunc(lambda x: x.stored(), 1, 1)(names[name])
    tape.backward(eval(listing.cost, names))
    if not is_finite and (plain.has_infinite_exponential or stable.has_infinite_exponential):
        targets = []  # The cost is truly infinite, and so has no derivative.
    slopes = ([x.slope or exactly(0) for x in np.ravel(names[target])] for target in targets)
    return [
        [plain.rounded(*ball) for ball in balls] for balls in ([x.ball for x in np.ravel(result)], *slopes)
    ]


def _check(label, got, balls, least):
    for place, (found, ball) in enumerate(zip(got.ravel().tolist(), balls, strict=True)):
        want, radius = float(ball.middle), float(ball.radius)
        if np.isfinite([want, radius]).all():
            assert abs(found - want) <= radius + least, (
                f"{label}: element {place} is {found}, but should be {want} within {radius:.1e}"
            )


def judge(listing, backend):
    targets = [name for name in listing.inputs if name not in CONSTANTS]
    # The gradient for a line follows the formula as written, and must leave the others stable.
    observed = list(listing.lines)[listing.seed % 12 :][:1]
    with making_for(backend, listing.seed, floatX=listing.dtype):
        names = listing.build()
        wanted = [names[name] for name in targets + observed]
        slopes = graphc.grad(names["cost"], wanted, disconnected_inputs="ignore")
        f = graphc.function(names["inputs"], [names["y"], *slopes], on_unused_input="ignore")
    is_own = [
        names[name] is not names[other]
        for name in observed
        for other in [*targets, *listing.lines]
        if other != name
    ]
    targets += [] if listing.parts or not all(is_own) else observed
    for k, call in enumerate(listing.calls):
        labels = ["y", *(f"the gradient for {name}" for name in targets)]
        results = f(*listing.arguments(call))
        expected = _true_balls(listing, call, targets, not np.isinf(results[0]).any())
        # Below this, a float or a term's share of a sum has few digits left.
        least = float(np.finfo(listing.dtype).tiny) * max(1, *(abs(float(x.middle)) for x in expected[0]))
        for label, got, balls in zip(labels, results, expected, strict=False):
            _check(f"call {k}, {label}", got, balls, least)
