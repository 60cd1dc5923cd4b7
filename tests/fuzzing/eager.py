"""The part of graphc's API that the fuzzer uses, computed at once by NumPy. It imports nothing of graphc.

A program's lines run here as they are written, which checks the interpreter and the functions of `T`.
"""

import functools
import itertools
import math
import operator
from types import SimpleNamespace

import numpy as np
import scipy.special


class Eager:
    __array_ufunc__ = None

    def __init__(self, value, source=None):
        self.value, self.source = np.asarray(value), source  # What was indexed, and the key.

    dtype = property(lambda self: self.value.dtype.name)
    ndim = property(lambda self: self.value.ndim)
    broadcastable = property(lambda self: (False,) * self.ndim)
    shape = property(lambda self: [Eager(np.int64(length)) for length in self.value.shape])
    size = property(lambda self: Eager(np.int64(self.value.size)))
    T = property(lambda self: Eager(self.value.T))

    def __index__(self):
        return int(self.value)

    def __bool__(self):
        return bool(self.value)

    def __getitem__(self, key):
        return Eager(self.value[plain(key)], (self.value, plain(key)))

    def __getattr__(self, name):
        return functools.partial(getattr(T, name), self)


def plain(x):
    if isinstance(x, list | tuple):
        return type(x)(map(plain, x))
    return x.value if isinstance(x, Eager) else x


def typed(x):
    """A Python number takes the narrowest type that holds it, and then counts as any array does."""
    if type(x) is int:
        return next(np.array(x, t) for t in "bhiq" if np.iinfo(t).min <= x <= np.iinfo(t).max)
    return np.array(x, "float32" if type(x) is float and float(np.float32(x)) == x else None)


def lifted(function):
    def call(*args, **options):
        result = function(*plain(args), **{key: plain(value) for key, value in options.items()})
        return list(map(Eager, result)) if isinstance(result, tuple) else Eager(result)

    return call


def elementwise(function):
    return lambda *args: function(*map(typed, args))


def floating(function):
    def call(*args):
        dtypes = [typed(x).dtype for x in args]
        dtype = np.result_type(*(t if t.kind == "f" else np.result_type("float32", t) for t in dtypes))
        return np.asarray(function(*(typed(x).astype(dtype) for x in args)), dtype)

    return call


def divide(a, b):
    return a / b if "f" in a.dtype.kind + b.dtype.kind else a.astype("float64") / b


def power(a, b):
    return np.power(*map(np.array, np.broadcast_arrays(np.atleast_1d(a), b))).reshape(
        np.broadcast(a, b).shape
    )


def cast(x, dtype):
    x = typed(x)
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.ravel().tolist()]
    return np.array(numbers, dtype).reshape(x.shape)


def reduction(function):
    """Floats are combined in float64."""

    def call(x, axis=None, keepdims=False):
        x, axis = np.asarray(x), tuple(axis) if isinstance(axis, list) else axis
        if x.dtype.kind != "f":
            return function(x, axis, keepdims=keepdims)
        result = function(x.astype("float64"), axis, keepdims=keepdims)
        return result.astype(x.dtype) if result.dtype.kind == "f" else result

    return call


def mean(x, axis, keepdims):
    return x.sum(axis, "float64", keepdims=keepdims) / np.ones(x.shape).sum(axis, keepdims=keepdims)


def variance(x, axis, keepdims):
    return mean((x - mean(x, axis, True)) ** 2, axis, keepdims)


def running(function):
    return lambda x, axis: (
        function(x, axis, "float64").astype(x.dtype) if x.dtype.kind == "f" else function(x, axis)
    )


def product(function):
    def call(a, b, *axes):
        dtype = np.result_type(a, b)
        wide = np.longdouble if dtype.kind == "f" else dtype  # Not by BLAS, for which 0 * NaN may be 0.
        return np.asarray(function(a.astype(wide), b.astype(wide), *axes), dtype)

    return call


def dimshuffle(x, *order):
    order = order[0] if isinstance(order[0], list) else order
    kept = [axis for axis in order if axis != "x"]
    return np.expand_dims(x.transpose(kept), [k for k, axis in enumerate(order) if axis == "x"])


def batched_dot(a, b):
    return np.einsum("bij,bj...->bi...", a, b)


def rounded(x, mode=None):
    if x.dtype.kind != "f":
        return x
    return np.where(abs(x % 1) == 0.5, x + np.sign(x) / 2, np.rint(x)) if mode else np.rint(x)


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(1, keepdims=True)


def windows(images, size, stride, dilation=(1, 1)):
    """With the position in a window as the last two axes."""
    rows, columns = (
        np.arange(0, length - (k - 1) * d, step)[:, None] + d * np.arange(k)
        for length, k, step, d in zip(images.shape[2:], size, stride, dilation, strict=True)
    )
    return images[:, :, rows[:, None, :, None], columns[None, :, None, :]]


def padded(images, pad, value=0):
    return np.pad(images, [(0, 0), (0, 0), *((p, p) for p in pad)], constant_values=value)


def conv2d(images, filters, border_mode, subsample, filter_flip, filter_dilation):
    spans = [(k - 1) * d + 1 for k, d in zip(filters.shape[2:], filter_dilation, strict=True)]
    named = {"valid": [0, 0], "full": [span - 1 for span in spans], "half": [span // 2 for span in spans]}
    patches = windows(
        padded(images, named.get(border_mode, border_mode)), filters.shape[2:], subsample, filter_dilation
    )
    filters = filters[:, :, ::-1, ::-1] if filter_flip else filters
    return np.einsum("bcyxij,fcij->bfyx", patches.astype("float64"), filters).astype(images.dtype)


def pool_2d(images, size, ignore_border, stride, pad, mode):
    if mode == "max":
        return windows(padded(images, pad, -np.inf), size, stride).max((4, 5))
    total, inside = (
        windows(padded(x, pad), size, stride).sum((4, 5), "float64") for x in (images, np.ones_like(images))
    )
    return (
        total / {"sum": 1, "average_inc_pad": math.prod(size), "average_exc_pad": np.maximum(inside, 1)}[mode]
    ).astype(images.dtype)


def written(accumulate):
    def call(part, value):
        whole, key = part.source
        value = cast(plain(value), whole.dtype)
        result = whole.astype("float64" if whole.dtype.kind == "f" else whole.dtype)
        if accumulate:
            places = np.arange(whole.size).reshape(whole.shape)[key]
            flat = result.ravel()
            np.add.at(flat, places, np.broadcast_to(value, places.shape))
            result = flat.reshape(whole.shape)
        else:
            result[key] = value
        return Eager(result.astype(whole.dtype))

    return call


class Until(SimpleNamespace):
    pass


def scan(step, sequences, outputs_info=None, go_backwards=False, n_steps=None, truncate_gradient=-1):
    columns = []
    for entry in sequences if isinstance(sequences, list) else [sequences]:
        rows, taps = (entry["input"].value, entry["taps"]) if isinstance(entry, dict) else (entry.value, [0])
        count = max(0, len(rows) - (max(taps) - min(taps)))
        columns += [rows[tap - min(taps) :][:count][:: -1 if go_backwards else 1] for tap in taps]
    infos = outputs_info if isinstance(outputs_info, list) else [] if outputs_info is None else [outputs_info]
    states = [
        (list(info["initial"].value), info["taps"]) if isinstance(info, dict) else ([info.value], [-1])
        for info in infos
    ]

    def advance(row):
        results = step(*map(Eager, [*row, *(past[tap] for past, taps in states for tap in taps)]))
        results = list(results) if isinstance(results, list | tuple) else [results]
        stop = results.pop().condition if isinstance(results[-1], Until) else False
        return plain(results), stop

    steps = []
    for row in itertools.islice(zip(*columns, strict=False), None if n_steps is None else int(n_steps)):
        results, stop = advance(row)
        steps.append(results)
        for (past, _), result in zip(states, results, strict=False):
            past.append(result)
        if stop:
            break
    if steps:
        outputs = [Eager(np.stack(rows)) for rows in zip(*steps, strict=True)]
    else:
        like = [past[-1] for past, _ in states] or [np.zeros(columns[0].shape[1:], columns[0].dtype)]
        outputs = [Eager(np.zeros((0, *row.shape), row.dtype)) for row in like]
    return outputs[0] if len(outputs) == 1 else outputs, {}


FLOATING = "tanh exp expm1 exp2 log log1p log2 log10 sqrt sin cos tan sinh cosh arcsin arccos arctan arctan2"
FLOATING += " arcsinh arccosh arctanh floor ceil trunc"
AS_IN_NUMPY = "roll tile repeat take swapaxes diagonal diag tril triu outer stack concatenate argmax argmin"
AS_IN_NUMPY += " nonzero ptp sort zeros_like ones_like"
FUNCTIONS = {
    **{name: floating(getattr(np, name)) for name in FLOATING.split()},
    **{name: getattr(np, name) for name in AS_IN_NUMPY.split()},
    **{name: elementwise(getattr(np, name)) for name in ("maximum", "minimum", "isnan", "isinf")},
    **{name: reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min", "any", "all")},
    "mean": reduction(mean),
    "var": reduction(variance),
    "erf": floating(scipy.special.erf),
    "erfc": floating(scipy.special.erfc),
    "sigmoid": floating(scipy.special.expit),
    "softplus": floating(lambda x: np.logaddexp(0, x)),
    "relu": lambda x: np.maximum(x, 0),
    "softmax": softmax,
    "categorical_crossentropy": lambda p, labels: -np.log(p[np.arange(len(p)), labels]),
    "conv2d": conv2d,
    "sgn": np.sign,
    "sqr": np.square,
    "round": rounded,
    "eq": elementwise(np.equal),
    "neq": elementwise(np.not_equal),
    "switch": elementwise(np.where),
    "clip": elementwise(lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    "cast": cast,
    "astype": cast,
    "cumsum": running(np.cumsum),
    "cumprod": running(np.cumprod),
    "diff": np.diff,
    "argsort": lambda x, axis: np.argsort(x, axis, kind="stable"),
    "topk": lambda x, k, axis: np.sort(x, axis).take([-1], axis),
    "dot": product(np.dot),
    "tensordot": product(np.tensordot),
    "batched_dot": product(batched_dot),
    "flatten": np.ravel,
    "reshape": lambda x, shape, ndim=None: x.reshape(shape),
    "dimshuffle": dimshuffle,
    "shape_padaxis": np.expand_dims,
    "unbroadcast": lambda x, *axes: x,
    "patternbroadcast": lambda x, pattern: x,
    "alloc": lambda x, *shape: np.broadcast_to(x, shape),
    "arange": lambda *bounds: np.arange(*map(int, bounds), dtype="int64"),
    "eye": np.eye,
}
T = SimpleNamespace(**{name: lifted(function) for name, function in FUNCTIONS.items()})
T.set_subtensor, T.inc_subtensor, T.nnet, T.extra_ops = written(False), written(True), T, T

AS_IN_PYTHON = "add sub mul floordiv mod and or xor lt le gt ge neg abs invert"
OPERATORS = {name: getattr(operator, f"__{name}__") for name in AS_IN_PYTHON.split()}
for name, function in (OPERATORS | {"truediv": divide, "pow": power}).items():
    method = lifted(elementwise(function))
    setattr(Eager, f"__{name}__", method)
    setattr(Eager, f"__r{name}__", lambda a, b, method=method: method(b, a))

NAMES = {
    "T": T,
    "graphc": SimpleNamespace(scan=scan, until=lambda condition: Until(condition=condition)),
    "ifelse": lambda test, a, b: a if test else b,
    "pool_2d": lifted(pool_2d),
}


def evaluate(expression, arrays):
    with np.errstate(all="ignore"):
        return eval(expression, NAMES | {name: Eager(array) for name, array in arrays.items()}).value
