"""Every pair of dtypes at the ends of their ranges, against NumPy. The fuzzer meets these only by chance."""

import itertools

import backends
import numpy as np
import pytest
from fuzzing import eager
from fuzzing.wild_graphs import extremes
from random_graphs import DTYPES

import graphc
import graphc.tensor as T

EXACT = """
    a + b; a * b; a < b; a >= b; T.eq(a, b); T.neq(a, b); T.maximum(a, b); T.minimum(a, b); a.astype(b.dtype)
    a // T.switch(T.eq(b, 0), b + b.astype('bool') + 1, b); a % T.switch(T.eq(b, 0), 3, b); T.switch(a, b, a)
    a > 2 ** 53; T.eq(a, 2 ** 63 - 1); a <= -1; T.cumsum(b[:2], 0); abs(a); T.sort(a, 0); a.argmax(); a.min()
"""
# A compiled back end takes each dtype once on either side, and the pairs that no dtype holds both of.
COMPILED = [*zip(DTYPES, DTYPES[3:] + DTYPES[:3], strict=True), ("uint64", "int64"), ("int64", "uint64")]


def values_of(dtype):
    if dtype == "bool":
        return np.array([False, True])
    return np.array([*extremes(dtype, huge=True), 0, 1, 3], dtype)


def check(pairs):
    expressions = [part.strip() for part in EXACT.strip().replace("\n", ";").split(";")]
    for first, second in pairs:
        arrays = dict(zip("ab", map(np.ravel, np.meshgrid(values_of(first), values_of(second))), strict=True))
        names = {"a": T.vector(dtype=first), "b": T.vector(dtype=second)}
        f = graphc.function(list(names.values()), [eval(text, {"T": T, **names}) for text in expressions])
        for text, got in zip(expressions, f(*arrays.values()), strict=True):
            backends.assert_same(got, eager.evaluate(text, arrays), note=f"{text}, for {first} and {second}")


@pytest.mark.parametrize("backend", ["interpreter"], indirect=True)
def test_the_interpreter_on_every_pair(backend):
    check(itertools.product(DTYPES, repeat=2))


@pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
def test_compiled_code(backend):
    check(COMPILED)


HIGH, LOW = 2**63 - 1, -(2**63)
GIVEN = {
    "v": np.arange(300.0),
    "pixels": np.uint8([0, 255, 3, 200]),
    "small": np.int8([-128, 127, 0, -1]),
    "times": np.int64([HIGH, HIGH - 2]),
    "keys": np.uint64([2**64 - 1, 2**63, 7]),
    "key": np.array(2**64 - 1, "uint64"),
    "low": np.array(LOW),
}


def run(text):
    names = {name: T.tensor(array.dtype, [False] * array.ndim) for name, array in GIVEN.items()}
    result = eval(text, {"T": T, **names})
    return graphc.function(list(names.values()), result, on_unused_input="ignore")(*GIVEN.values())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("T.stack([pixels.norm(2), small.norm(1), small.norm(1.0)])", [np.sqrt(105_034), 256, 256]),
        ("T.stack([times.mean(), keys[:2].mean()])", [2.0**63, 1.5 * 2.0**63]),
        ("T.stack([v[:key].size, v[key:].size, T.roll(v, low)[0]])", [300, 0, -LOW % 300]),
        ("T.concatenate([v.take(keys, mode='wrap'), v.take(keys, mode='clip')])", [15, 8, 7, 299, 299, 7]),
    ],
)
def test_functions_whose_parts_would_wrap(backend, text, expected):
    np.testing.assert_allclose(run(text), expected)


@pytest.mark.parametrize(
    "text", ["v[key]", "v[keys]", "T.choose(keys, [v[:3]] * 8)", "T.argtopk(v, 1, 0, True, 'int8')"]
)
def test_an_index_that_would_wrap_is_refused(backend, text):
    with pytest.raises((IndexError, ValueError), match="Fix: "):
        run(text)
