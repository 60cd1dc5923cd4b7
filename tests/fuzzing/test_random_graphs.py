"""Each compiled back end against the interpreter. GRAPHC_TEST_SEEDS is a count, or a range like 60:500."""

import functools
import os

import backends
import pytest
from random_graphs import generate

from graphc import config

SEEDS = range(*map(int, os.environ.get("GRAPHC_TEST_SEEDS", "60").split(":")))
SWEPT = () if "GRAPHC_TEST_SEEDS" in os.environ else SEEDS[16:]


@functools.lru_cache(maxsize=1)
def interpreted(seed):
    program = generate(seed)
    with config.change_flags(**backends.settings("interpreter")):
        return program, program.run()


@pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=pytest.mark.sweep) if n in SWEPT else n for n in SEEDS]
)
def test_compiled_code_matches_the_interpreter(seed, backend):
    program, expected = interpreted(seed)
    print(program)  # Shown if the test fails, for whatever reason.
    for call, (results, wanted) in enumerate(zip(program.run(), expected, strict=True)):
        for k, (got, want, tolerance) in enumerate(zip(results, wanted, program.tolerances, strict=True)):
            backends.assert_same(got, want, tolerance, f"call {call}, result {k}")


def test_a_seed_always_gives_the_same_program():
    assert str(generate(3)) == str(generate(3)) != str(generate(4))
