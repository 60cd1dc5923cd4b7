"""Theano's two kinds of random stream. They differ in signatures and defaults, and both draw from Philox."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import FLOATS, Constant, SharedVariable, Variable, as_variable, blame
from ...core.ops.elemwise import cast
from ...core.ops.gathering import Gather
from ...core.ops.random import Sample
from ...core.ops.scalar import ADD, MAXIMUM
from ...core.ops.slicing import take_slice
from ...core.ops.views import Dim, dims, positions_along, reshape
from ...core.public import Public
from ...core.shared import shared
from ...core.types import dtype_name, upcast
from ...core.variable import holds_variables
from ..arguments import as_size, as_sizes, describe, ensure, product, with_length
from ..elementwise import in_dtype
from . import distributions
from .distributions import Source
from .parameters import (
    Condition,
    are_weights,
    as_probabilities,
    as_whole,
    at_least,
    at_most,
    fits,
    has_enough,
    in_order,
    is_chance,
    is_finite_range,
    is_normalised,
    is_rate,
)


def _size(size: Any, ndim: int | None, *parameters: Variable) -> list[Variable]:
    """Return the lengths that are given, after those of any further leading axes that the parameters have."""
    given = [] if size is None else as_sizes(size, ndim)
    joint = functools.reduce(ADD, parameters, as_size(0))
    lengths = dims(joint)[: max(joint.ndim - len(given), 0)] + given
    if ndim not in (None, len(lengths)):
        raise ValueError(blame(f"ndim is {ndim}, but the draw has {len(lengths)} axes", "leave ndim out"))
    return lengths


def _leading(order: Variable, count: Variable) -> Variable:
    """Return the first of each row. A call fails if there are fewer."""
    return with_length(
        take_slice(order, [slice(None)] * (order.ndim - 1) + [slice(count)]), order.ndim - 1, count
    )


class _Streams(metaclass=Public):
    """Each random variable has a shared state of its own, which every call that uses it moves on."""

    def __init__(self, seed: Any) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[tuple[SharedVariable, Variable]] = []
        self.seed()

    def seed(self, seed: Any = None) -> None:
        """Rewind every variable, as if the stream had been made with this seed: by default, its own."""
        seed = self.default_instance_seed if seed is None else seed
        if seed is not None:
            self._check_seed(seed)
        self._entropy = np.random.SeedSequence(None if seed is None else np.ravel(seed).tolist()).entropy
        for number, (state, _) in enumerate(self.state_updates):
            state.set_value(self._first_state(number))

    def __setstate__(self, state: dict[str, Any] | None) -> None:
        """Restore a stream.

        One that Theano pickled is seeded from how far it had come, so as not to repeat its first draws.
        """
        if state and state.keys() & {"rstate", "gen_seedgen"}:
            type(self).__init__(self, state["default_instance_seed"])
            reached = state["rstate"] if "rstate" in state else state["gen_seedgen"].randint(2**30, size=4)
            self._entropy = reached.tolist()
        else:
            vars(self).update(state or {})

    def _check_seed(self, seed: Any) -> None:
        numbers = np.ravel(seed).tolist()
        if not numbers or not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise ValueError(blame(f"the seed is {seed!r}", "give an integer that is not negative"))

    def updates(self) -> list[tuple[SharedVariable, Variable]]:
        """Return the pairs (state, next state), which functions apply by default."""
        return [(state, vars(state).get("default_update", new)) for state, new in self.state_updates]

    def _first_state(self, number: int) -> np.ndarray:
        return (
            np.random.SeedSequence(self._entropy, spawn_key=[number]).generate_state(1, np.uint64).reshape(())
        )

    def _draw(
        self,
        draw: Callable[[Source], Variable],
        dtype: Any,
        parameters: Sequence[Variable],
        conditions: Sequence[Condition],
    ) -> Variable:
        """Make a random variable.

        The conditions wrap the result, so that a parameter which decides a size stays known to a plan.
        """
        state = shared(self._first_state(len(self.state_updates)))
        state.tag.is_rng = True
        source = Source(state)
        value = cast(draw(source), dtype)
        for condition in conditions:
            value = condition.imposed(value, set(parameters))
        result = Sample()(value, *parameters)
        update = (state, source.next_state)
        vars(state).update(default_update=update[1])
        vars(result).update(rng=state, update=update)
        self.state_updates.append(update)
        return result

    def _scaled(
        self, standard: Callable[..., Variable], size: Any, ndim: int | None, dtype: Any, a: Any, b: Any
    ) -> Variable:
        """Make a uniform draw from a to b, or another with centre a and scale b."""
        parameters = [as_variable(a), as_variable(b)]
        dtype = (
            upcast(dtype_name(None), *(x.dtype for x in parameters)) if dtype is None else dtype_name(dtype)
        )
        working = upcast("float32", dtype) if dtype in FLOATS else "float64"
        lengths = _size(size, ndim, *parameters)
        shift, scale = in_dtype(a, working), in_dtype(b, working)
        if standard is distributions.uniform:
            condition, scale = is_finite_range(shift, scale), scale - shift
            standard = distributions.uniform_for_half if dtype == "float16" else standard
        else:
            condition = at_least(scale, "std", 0)
        return self._draw(
            lambda source: shift + scale * standard(source, lengths, working), dtype, parameters, [condition]
        )

    def _binomial(self, size: Any, n: Any, p: Any, ndim: int | None, dtype: Any) -> Variable:
        n, p = as_whole(n, "n"), as_probabilities(p, "p")
        lengths = _size(size, ndim, n, p)
        conditions = [at_least(n, "n", 0), *fits(n, "n", dtype), is_chance(p, "p")]
        conditions += [at_most(n, "n", distributions.MOST_EVENTS)] if n.dtype in ("int64", "uint64") else []
        return self._draw(
            lambda source: distributions.binomial(source, lengths, n, p), dtype, [n, p], conditions
        )

    def _multinomial(
        self, size: Any, n: Any, pvals: Any, ndim: int | None, dtype: Any, must_be_normalised: bool
    ) -> Variable:
        n, p = as_whole(n, "n"), as_probabilities(pvals, "pvals", 1)
        lengths = _size(size, ndim, n, p.sum(-1))
        conditions = [at_least(n, "n", 0), *fits(n, "n", dtype)]
        conditions.append(is_normalised(p, "pvals", pvals) if must_be_normalised else are_weights(p, "pvals"))
        return self._draw(
            lambda source: distributions.multinomial(source, lengths, n, p), dtype, [n, p], conditions
        )


class RandomStreams(_Streams):
    """Makes random variables. Without a seed, each run of the program draws other numbers.

    `size` is a tuple of integers or a shape, and by default that of the parameters. `ndim` is needed only
    for a vector whose length is not known.
    """

    def __init__(self, seed: Any = None) -> None:
        super().__init__(seed)

    def uniform(
        self, size: Any = None, low: Any = 0.0, high: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Variable:
        """Draw numbers evenly from `low` to below `high`."""
        return self._scaled(distributions.uniform, size, ndim, dtype, low, high)

    def normal(
        self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Variable:
        """Draw from the normal distribution with mean `avg` and standard deviation `std`."""
        return self._scaled(distributions.normal, size, ndim, dtype, avg, std)

    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        prob: Any = None,
    ) -> Variable:
        """Draw the successes in `n` trials. `prob` is the older name of `p`."""
        return self._binomial(size, n, p if prob is None else prob, ndim, dtype)

    def poisson(
        self, size: Any = None, lam: Any = None, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """Counts whose mean is `lam`, by default 1."""
        given = 1 if lam is None else lam
        rate = cast(given, "float64") if holds_variables(given) else Constant(np.asarray(given, "float64"))
        lengths = _size(size, ndim, rate)

        def draw(source: Source) -> Variable:
            counts = distributions.poisson(source, lengths, rate)
            for condition in fits(counts, "a count", dtype):
                counts = ensure(counts, *condition)
            return counts

        return self._draw(draw, dtype, [rate], [is_rate(rate, "lam", distributions.MOST_EVENTS)])

    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = (0.5, 0.5),
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Variable:
        """Counts of `n` trials, on a last axis. Each row of `pvals` must add up to 1."""
        return self._multinomial(size, n, pvals, ndim, dtype, must_be_normalised=True)

    def random_integers(
        self, size: Any = None, low: Any = 0, high: Any = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """Draw integers from `low` to `high`, both included."""
        low, high = as_whole(low, "low"), as_whole(high, "high")
        lengths, dtype = _size(size, ndim, low, high), dtype_name(dtype)
        exact = "int64" if dtype in FLOATS else dtype
        conditions = [in_order(low, high), *fits(low, "low", exact), *fits(high, "high", exact)]
        return self._draw(
            lambda source: cast(distributions.integers(source, lengths, low, high), exact),
            dtype,
            [low, high],
            conditions,
        )

    def choice(
        self,
        size: Any = None,
        a: Any = 2,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Variable:
        """Draw elements of the vector `a`, or integers below the scalar `a`, with the probabilities `p`.

        By default, floats keep their dtype and integers are int64.
        """
        pool, lengths = as_variable(a), _size(size, ndim)
        chances = None if p is None else as_probabilities(p, "p", 1)
        if pool.ndim > 1 or (chances is not None and chances.ndim > 1):
            raise TypeError(
                blame("choice is given a matrix", "give a vector or an integer as a, and a vector as p")
            )
        pool = pool if pool.ndim else as_size(as_whole(a, "a"))
        count = Dim(0)(pool) if pool.ndim else pool
        if dtype is None:
            dtype = pool.dtype if pool.dtype in FLOATS else "int64"
        if pool.ndim:
            conditions = fits(pool, "an element of a", dtype)
        else:
            conditions = [at_least(count, "a", 1), *fits(count - 1, "the last outcome", dtype)]
        if chances is not None:
            conditions.append(is_normalised(chances, "p", p))
            conditions += [] if replace else [has_enough(chances, product(lengths))]
        weights = None if chances is None else with_length(chances, 0, count)

        def draw(source: Source) -> Variable:
            if not replace:
                order = distributions.permutation(source, [count], weights)
                index = reshape(_leading(order, product(lengths)), lengths)
            elif weights is None:
                last = as_size(int(count.data) - 1) if isinstance(count, Constant) else count - 1
                index = cast(distributions.integers(source, lengths, as_size(0), last), "int64")
            else:
                index = distributions.category(source, lengths, weights)
            return Gather(0)(pool, index) if pool.ndim else index

        return self._draw(draw, dtype, [pool, *([] if chances is None else [chances])], conditions)

    def permutation(
        self, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        """Draw, for each element of `size`, the integers below `n` in a random order, on a last axis."""
        n = as_size(as_whole(n, "n"))
        lengths = [*_size(size, ndim), n]
        # A negative n that is not a constant fails as any negative length does.
        conditions = [at_least(n, "n", 0)] if isinstance(n, Constant) else []
        conditions += fits(MAXIMUM(n - 1, 0), "the last integer", dtype)
        return self._draw(lambda source: distributions.permutation(source, lengths), dtype, [n], conditions)

    def shuffle_row_elements(self, input: Any) -> Variable:
        """Put each row in an order of its own. The gradient follows the elements."""
        x = as_variable(input)
        if not x.ndim:
            raise TypeError(blame(f"{describe(x)} has no rows to shuffle", "give it an axis"))
        order = self.permutation(dims(x)[:-1], Dim(x.ndim - 1)(x))
        return Gather(0)(x, *(positions_along(x, axis) for axis in range(x.ndim - 1)), order)


class MRG_RandomStreams(_Streams):
    """As `RandomStreams`, with a fixed default seed. `nstreams` and `use_cuda` have no effect."""

    def __init__(self, seed: Any = 12345, use_cuda: bool | None = None) -> None:
        super().__init__(seed)

    def _check_seed(self, seed: Any) -> None:
        super()._check_seed(seed)
        if not np.any(seed):
            raise ValueError(blame("the seed of MRG_RandomStreams is 0", "give a positive integer"))

    def uniform(
        self,
        size: Any,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: Any = None,
    ) -> Variable:
        """Draw numbers evenly from `low` to below `high`."""
        return self._scaled(distributions.uniform, size, ndim, dtype, low, high)

    def normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: Any = None,
        truncate: bool = False,
    ) -> Variable:
        """Draw from a normal distribution.

        With `truncate`, only values within two `std` of `avg` are drawn.
        """
        standard = distributions.truncated_normal if truncate else distributions.normal
        return self._scaled(standard, size, ndim, dtype, avg, std)

    def truncated_normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: Any = None,
    ) -> Variable:
        """Draw as `normal` does with `truncate`, but with `std` as the deviation of the values that are
        drawn.
        """
        return self._scaled(distributions.standardised_truncated_normal, size, ndim, dtype, avg, std)

    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Variable:
        """Draw the successes in `n` trials."""
        return self._binomial(size, n, p, ndim, dtype)

    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Variable:
        """Draw, for each row of `pvals`, the counts of `n` trials whose outcomes are in proportion to it."""
        return self._multinomial(size, n, pvals, ndim, dtype, must_be_normalised=False)

    def choice(
        self,
        size: Any = 1,
        a: Any = None,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Variable:
        """Draw, for each row of `p`, `size` different indices into it, drawn in proportion to it."""
        if replace or a is not None or ndim is not None:
            fix = "give replace=False and neither a nor ndim, or use RandomStreams.choice"
            raise NotImplementedError(
                blame("this choice draws only indices into p, without replacement", fix)
            )
        weights, count = as_probabilities(p, "p", 1), as_size(size)
        last = dims(weights)[-1] - 1
        return self._draw(
            lambda source: _leading(distributions.permutation(source, dims(weights), weights), count),
            dtype,
            [weights],
            [are_weights(weights, "p"), has_enough(weights, count), *fits(last, "the last index", dtype)],
        )

    def multinomial_wo_replacement(
        self,
        size: None = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Variable:
        """Do what `choice` does. This is its older form."""
        if size is not None:
            raise ValueError(blame("multinomial_wo_replacement takes its size from pvals", "leave size out"))
        return self.choice(n, None, False, pvals, ndim, dtype)
