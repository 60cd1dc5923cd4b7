"""Loops whose states read each other at random, or not at all, against the same loops unrolled in Python."""

import random

import numpy as np
import pytest
import sweeps
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T

STEPS, WIDTH = 4, 2
READS = [lambda s: s[-1], lambda s: s[-1], lambda s: s, lambda s: s[0], lambda s: s[-2:], lambda s: s[-1][0]]


def random_step(rng, operands, outputs):
    """A result may be a bare operand, a constant, or the same variable as another result."""
    recipes = [tuple(rng.sample(range(operands), rng.choice([0, 1, 1, 2, 2]))) for _ in range(outputs)]
    recipes[-1] = rng.choice(recipes)

    def step(*values):
        made = {(): T.as_tensor_variable(np.ones(WIDTH))}
        for recipe in filter(None, recipes):
            first, *others = (values[k] for k in recipe)
            made[recipe] = T.sin(first * others[0]) if others else first
        return [made[recipe] for recipe in recipes]

    return step


def both_forms(rng, sequence, starts, weight):
    """The outputs of a scan, and of its unrolled twin."""
    taps = [rng.choice([None, [-1], [-1], [-1], [-2], [-2, -1]]) for _ in range(rng.randint(1, len(starts)))]
    step = random_step(rng, 2 + sum(len(each or ()) for each in taps), len(taps))
    backwards = rng.random() < 0.3
    info = [
        each and (start[1] if each == [-1] else {"initial": start, "taps": each})
        for each, start in zip(taps, starts, strict=False)
    ]
    looped, _ = graphc.scan(step, sequence, info, weight, go_backwards=backwards, return_list=True)
    rows = [[start[0], start[1]] for start in starts[: len(taps)]]
    for t in reversed(range(STEPS)) if backwards else range(STEPS):
        past = [row[tap] for row, each in zip(rows, taps, strict=True) for tap in each or ()]
        for row, value in zip(rows, step(sequence[t], *past, weight), strict=True):
            row.append(value)
    return looped, [T.stack(row[2:]) for row in rows]


def derivatives(outputs, reads, inputs):
    cost = sum(T.cos(read(outputs[k])).sum() for k, read in reads)
    grads = graphc.grad(cost, inputs, disconnected_inputs="ignore")
    second = graphc.grad(sum((g**2).sum() for g in grads), inputs, disconnected_inputs="ignore")
    tangent = graphc.gradient.Rop(cost + 0 * inputs[0].sum(), inputs, inputs)
    return [cost, tangent, *grads, *second]


def check(seed):
    rng = random.Random(seed)
    inputs = sequence, *starts, weight = [*T.dmatrices(4), T.dvector()]
    forms = both_forms(rng, sequence, starts, weight)
    reads = [(rng.randrange(len(forms[0])), rng.choice(READS)) for _ in range(rng.randint(1, 2))]
    shapes = [(STEPS, WIDTH), *[(2, WIDTH)] * len(starts), (WIDTH,)]
    values = [np.random.default_rng([seed, k]).normal(size=shape) for k, shape in enumerate(shapes)]
    got, want = (
        graphc.function(inputs, derivatives(outputs, reads, inputs), mode, on_unused_input="ignore")(*values)
        for outputs, mode in zip(forms, (None, "FAST_COMPILE"), strict=True)
    )
    for k, pair in enumerate(zip(got, want, strict=True)):
        assert_allclose(*pair, rtol=1e-9, atol=1e-11, err_msg=f"seed {seed}, result {k}")


@pytest.mark.parametrize("start", sweeps.sample(range(0, 40, 10), [0]))
def test_derivatives_match_the_unrolled_loop(start):
    graphc.config.mode = "FAST_COMPILE"
    for seed in range(start, start + 10):
        check(seed)


@pytest.mark.parametrize("seed", range(3))
def test_on_each_back_end(seed, backend):
    check(seed)


def test_the_last_row_of_a_state_that_no_step_reads_has_a_gradient(backend):
    x = T.dmatrix()
    states, _ = graphc.scan(lambda row, _: row**2, x, x[0])
    slopes = graphc.function([x], graphc.grad(states[-1].sum(), x))
    assert slopes([[1, 2], [3, 4]]).tolist() == [[0, 0], [6, 8]]
