"""`theano.tensor.raw_random`: draws from a NumPy `RandomState` that is itself a value in the graph.

Each function gives the next state and the draw. It runs in NumPy, on the host, so its numbers are Theano's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..autodiff.placeholders import grad_undefined
from ..core import Apply, TensorType, Variable, as_variable, blame, refuse
from ..core.encoded import EncodedType
from ..core.ops.views import dims, with_rank
from ..core.types import dtype_name, upcast
from ..extending import Op
from ..tensor import fill, stack
from ..tensor.arguments import as_sizes, is_literal


@dataclass(frozen=True, init=False, repr=False)
class RandomStateType(EncodedType):
    """Compiled code carries a state as float64: the generator's 624 words, and three more numbers."""

    def __init__(self) -> None:
        super().__init__("float64", [False])

    def __repr__(self) -> str:
        return "RandomStateType"

    def encode(
        self, value: Any, what: str, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        if not isinstance(value, np.random.RandomState):
            refuse(f"{what} is a {type(value).__name__}", "pass a numpy.random.RandomState")
        _, words, *others = value.get_state()
        return np.array([*words, *others], "float64")

    def decode(self, array: np.ndarray) -> Any:
        state = np.random.RandomState(0)
        state.set_state(("MT19937", array[:-3].astype("uint32"), int(array[-3]), int(array[-2]), array[-1]))
        return state

    @staticmethod
    def values_eq(a: Any, b: Any, force_same_dtype: bool = True) -> bool:
        return all(map(np.array_equal, a.get_state(), b.get_state()))

    def _no_tensor(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("a random state is not a tensor", "use it only as the first argument of a draw")

    constant = lengths = as_tensor = zeros = _no_tensor


random_state_type = RandomStateType()


class RandomFunction(Op):
    """Calls `fn(state, *parameters, size)`, where `fn` may be the name of a method of `RandomState`."""

    __props__ = ("fn", "outtype", "inplace", "ndim_added")

    def __init__(self, fn: Any, outtype: TensorType, inplace: bool = False, ndim_added: int = 0) -> None:
        self.fn, self.outtype, self.inplace, self.ndim_added = fn, outtype, inplace, ndim_added

    def make_node(self, *inputs: Any) -> Apply:
        state, size, *parameters = inputs
        if getattr(state, "type", None) != random_state_type:
            refuse(f"{state!r} is not a random state", "make one with raw_random.random_state_type()")
        lengths = as_sizes(size, self.outtype.ndim - self.ndim_added)
        operands = [state, stack(lengths) if lengths else np.zeros(0, "int64"), *parameters]
        return Apply(self, list(map(as_variable, operands)), [state.type(), self.outtype()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        state, size, *parameters = inputs
        draw = getattr(np.random.RandomState, self.fn) if isinstance(self.fn, str) else self.fn
        output_storage[:] = [
            [state],
            [np.asarray(draw(state, *parameters, tuple(size))).astype(self.outtype.dtype)],
        ]

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> Sequence[Any]:
        return [grad_undefined(self, k, x, "a draw has no gradient") for k, x in enumerate(inputs)]


def _lengths(size: Any, ndim: int | None, parameters: Sequence[Variable]) -> tuple[list[Any], list[bool]]:
    """Return the draw's shape and broadcast pattern. The parameters give it for None, or an axis for -1."""
    if size is None and not parameters:
        refuse("the draw has no size, and no parameter to take one from", "give size")
    model = functools.reduce(fill, parameters, as_variable(0))
    if size is None:
        return dims(model), list(model.broadcastable)
    lengths = as_sizes(size, ndim)
    if model.ndim > len(lengths):
        raise ValueError(
            blame(f"the size has {len(lengths)} axes, and a parameter {model.ndim}", "give more")
        )
    model = with_rank(model, len(lengths))
    rows = zip(lengths, dims(model), model.broadcastable, strict=True)
    pairs = [(own, spreads) if is_literal(n, -1) else (n, is_literal(n, 1)) for n, own, spreads in rows]
    return [length for length, _ in pairs], [spreads for _, spreads in pairs]


def _draw(
    fn: str | Callable[..., Any],
    state: Variable,
    size: Any,
    ndim: int | None,
    dtype: Any,
    parameters: Sequence[Any],
    shaping: Sequence[Any] | None = None,
    added: int = 0,
) -> Any:
    variables = list(map(as_variable, parameters))
    lengths, pattern = _lengths(size, ndim, variables if shaping is None else list(map(as_variable, shaping)))
    dtype = dtype or upcast(dtype_name(None), *(x.dtype for x in variables))
    op = RandomFunction(fn, TensorType(dtype, pattern + [False] * added), ndim_added=added)
    return op(state, lengths, *variables)


def uniform(
    random_state: Any, size: Any = None, low: Any = 0.0, high: Any = 1.0, ndim: Any = None, dtype: Any = None
) -> Any:
    return _draw("uniform", random_state, size, ndim, dtype, [low, high])


def normal(
    random_state: Any, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: Any = None, dtype: Any = None
) -> Any:
    return _draw("normal", random_state, size, ndim, dtype, [avg, std])


def binomial(
    random_state: Any, size: Any = None, n: Any = 1, p: Any = 0.5, ndim: Any = None, dtype: Any = "int64"
) -> Any:
    return _draw("binomial", random_state, size, ndim, dtype, [n, p])


def poisson(
    random_state: Any, size: Any = None, lam: Any = 1.0, ndim: Any = None, dtype: Any = "int64"
) -> Any:
    return _draw("poisson", random_state, size, ndim, dtype, [lam], None if np.ndim(lam) else [])


def random_integers_helper(state: Any, low: Any, high: Any, size: Any) -> Any:
    return state.randint(low, high.astype("int64") + 1, size)


def random_integers(
    random_state: Any, size: Any = None, low: Any = 0, high: Any = 1, ndim: Any = None, dtype: Any = "int64"
) -> Any:
    """Draw from `low` to `high`, both included."""
    return _draw(random_integers_helper, random_state, size, ndim, dtype, [low, high])


def choice_helper(state: Any, a: Any, replace: Any, p: Any, size: Any) -> Any:
    return state.choice(a, size, bool(replace), p if np.ndim(p) and p.size else None)


def choice(
    random_state: Any,
    size: Any = None,
    a: Any = 2,
    replace: Any = True,
    p: Any = None,
    ndim: Any = None,
    dtype: Any = "int64",
) -> Any:
    parameters = [a, replace, np.zeros(0) if p is None else p]
    return _draw(choice_helper, random_state, size or (), ndim, dtype, parameters, [])


def permutation_helper(state: Any, n: Any, size: Any) -> Any:
    shape = () if size is None else tuple(size)
    return np.reshape([state.permutation(int(n)) for _ in np.ndindex(shape)], (*shape, int(n)))


def permutation(
    random_state: Any, size: Any = None, n: Any = 1, ndim: Any = None, dtype: Any = "int64"
) -> Any:
    """Draw an order of `n` things for each element of `size`, along one more axis."""
    return _draw(
        permutation_helper,
        random_state,
        () if size is None else size,
        None if size is None else ndim,
        dtype,
        [n],
        [],
        1,
    )


def multinomial_helper(state: Any, n: Any, pvals: Any, size: Any) -> Any:
    counts, chances = np.broadcast_to(n, size), np.broadcast_to(pvals, (*size, pvals.shape[-1]))
    return np.reshape([state.multinomial(counts[at], chances[at]) for at in np.ndindex(size)], chances.shape)


def multinomial(
    random_state: Any,
    size: Any = None,
    n: Any = 1,
    pvals: Any = (0.5, 0.5),
    ndim: Any = None,
    dtype: Any = "int64",
) -> Any:
    shaping = [n, as_variable(pvals)[..., 0]]
    return _draw(multinomial_helper, random_state, size, ndim, dtype, [n, pvals], shaping, 1)
