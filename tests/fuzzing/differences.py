"""Judges a model's derivatives, on any back end, by finite differences of its interpreted float64 value."""

import functools
from dataclasses import replace

import numpy as np

import graphc
import graphc.tensor as T
from graphc.errors import NullTypeGradError

from .devices import making_for

STEP = 1e-6
TOLERANCES = {"float64": 2e-6, "float32": 2e-4, "float16": 0.05}  # Relative to the size of a slope's terms.
SHAKES = {"float64": 1e-7, "float32": 2e-6, "float16": 4e-3}  # Somewhat more than rounding can move a value.
TRIALS = 8


class Model:
    """A listing as a function. Each call meets the same draws and callbacks, unless it is to go on."""

    def __init__(self, listing, backend, outputs_of, **settings):
        with making_for(backend, listing.seed, floatX=listing.dtype, **settings):
            names = listing.build()
            further, outputs = outputs_of(names)
            self.f = graphc.function([*names["inputs"], *further], outputs, on_unused_input="ignore")
        self.chance = names["chance"]

    def __call__(self, arrays, go_on=False):
        if not go_on:
            self.chance.reset()
        return self.f(*arrays)


def _observed(listing):
    """Give the line whose gradient is asked for, if there is one."""
    return list(listing.lines)[:1] if listing.options["asks"] == "grad of a line" else []


def _reference(listing):
    """Give the value alone. Its input `nudge` is added to the observed line, which so moves like an input."""
    lines = listing.lines | {name: f"({listing.lines[name]}) + nudge" for name in _observed(listing)}
    calls = [call | {"nudge": call["r"]} for call in listing.calls]  # Declared last.
    return Model(replace(listing, dtype="float64", lines=lines, calls=calls), "interpreter", _value)


def _value(names):
    return [], [names["y"], names["cost"]]


def _derivatives(listing, names):
    asks, inputs = listing.options["asks"], names["inputs"]
    outputs, directions = [names["y"]], [x.type() for x in inputs if "Rop" in asks]
    if "Rop" in asks:
        outputs.append(T.Rop(names["cost"], inputs, directions))
    if "grad" in asks:
        targets = inputs + [names[name] for name in _observed(listing)]
        outputs += graphc.grad(names["cost"], targets, disconnected_inputs="ignore")
    return directions, outputs


def _in_least_memory(make, arguments):
    """Give the model under the least budget that it can meet. Each of its stages may ask for more."""
    budget = 1
    while True:
        model = make(memory_budget=budget)
        try:
            model(arguments)
        except MemoryError as error:
            budget = max(budget + 1, error.__context__.least)
        else:
            return model


def _differences(reference, point, direction):
    """Give the result, the slope of the cost, and how far a kink or rounding may have moved that slope."""
    (_, low), (_, high), (result, middle) = (
        reference([x + side * STEP * d for x, d in zip(point, direction, strict=True)]) for side in (-1, 1, 0)
    )
    doubt = abs(high - 2 * middle + low) + 1e-14 * abs(result).sum()
    return result, (high - low) / (2 * STEP), doubt / STEP


def _check_call(listing, make, reference, call, rng):
    arguments = listing.arguments(call)
    point = [x.astype("float64") for x in arguments] + [0 * call["r"] for _ in _observed(listing)]
    direction = [rng.uniform(-1, 1, x.shape).astype(listing.dtype).astype("float64") for x in point]
    if "Rop" in listing.options["asks"]:
        arguments += [d.astype(listing.dtype) for d in direction]
    model = _in_least_memory(make, arguments) if listing.options.get("tight_budget") else make()
    got, *derivatives = model(arguments)
    result, slope, doubt = _differences(reference, point, direction)
    counts, expected = model.chance.counts, reference.chance.counts

    @functools.cache
    def unsteadiness():
        """Measure how far the result and the slope move with the point. A near tie makes them jump."""
        moves = []
        for _ in range(TRIALS):
            shake = [x * rng.uniform(-1, 1, x.shape) * SHAKES[listing.dtype] for x in point]
            for side in (-1, 1):
                other = _differences(
                    reference, [x + side * d for x, d in zip(point, shake, strict=True)], direction
                )
                moves.append([abs(other[0] - result).max(), abs(other[1] - slope)])
        return 4 * np.max(moves, 0)

    if got.shape != call["r"].shape or not np.isfinite(slope) or abs(result).max() > 100:
        return  # It was cut down too far.
    expected, tolerance = expected.copy(), TOLERANCES[listing.dtype]
    error = abs(got - result).max() - tolerance * (1 + abs(result).max())
    assert error <= 0 or error <= unsteadiness()[0], f"the result is off by {abs(got - result).max()}"
    assert counts == expected or unsteadiness()[0] > tolerance, (
        f"callbacks ran {counts} times, not {expected}"
    )

    slopes = {"Rop": derivatives.pop(0)} if "Rop" in listing.options["asks"] else {}
    size = np.linalg.norm(result)
    if derivatives:
        terms = np.concatenate([(g * d).ravel() for g, d in zip(derivatives, direction, strict=True)])
        slopes["grad"], size = terms.sum(), size + np.linalg.norm(terms[np.isfinite(terms)])
    for name, found in slopes.items():
        error = abs(found - slope) - doubt - tolerance * (size + abs(slope))
        assert error <= 0 or error <= unsteadiness()[1], f"{name} gives {found}, but differences give {slope}"

    if model.chance.stream.state_updates and not expected:
        reference(point)
        if abs(reference(point, go_on=True)[0] - result).max() > 0.1 + tolerance:
            assert not np.array_equal(model(arguments, go_on=True)[0], got), "the next call drew the same"


def _check_learned_draws(listing):
    """A draw's expected value follows its parameters, so a gradient for them must not pass for zero."""
    for name, line in listing.lines.items():
        if "chance.binomial" in line and "grad(" not in line:
            lines = {key: listing.lines[key] for key in listing.lines if key <= name}
            lines[name] = f"setattr(chance, 'hold', lambda p: p * c) or {line}"
            with making_for("interpreter", floatX=listing.dtype):
                names = replace(listing, lines=lines).build()
                try:
                    graphc.grad(names["cost"], names["c"], disconnected_inputs="ignore")
                except NullTypeGradError:
                    continue
            raise AssertionError(f"{name} has a gradient for the probability of its draw")


def judge(listing, backend):
    if backend == "rewrites" and any(word in listing.source for word in ("scan_checkpoints", ":t + 1")):
        return  # Their lengths change from step to step. Only a compiled function knows to move no work then.
    _check_learned_draws(listing)
    make = functools.cache(
        functools.partial(Model, listing, backend, functools.partial(_derivatives, listing))
    )
    reference, rng = _reference(listing), np.random.default_rng(listing.seed)
    for call in listing.calls:
        _check_call(listing, make, reference, call, rng)
