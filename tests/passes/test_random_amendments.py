"""Seeded programs that read and amend square tables, in loops and branches, with every rewrite forced on.

GRAPHC_TEST_SEEDS=500 runs more.
"""

import os
import random

import backends
import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.codegen.plan import ordering
from graphc.ifelse import ifelse
from graphc.passes import branches, fitting

SEEDS = range(int(os.environ.get("GRAPHC_TEST_SEEDS", "2")))


def program(seed, choose, tables, rows, flags):
    """Give an output, and a new value for each table. `choose` is `ifelse` or `switch`."""
    rng = random.Random(seed)

    def key(t):
        return rng.choice([t, t - 1, 1, -2, (slice(None), t), (t, slice(None, None, -1)), rows[0]])

    def row(pool, t):
        a, b = rng.choice(pool), rng.choice(pool)
        return rng.choice([a, a, a.T, T.tanh(a.dot(b) / 4), T.sin(b[0].dot(a)) + a])[key(t)]

    def amended(x, pool, t, depth):
        kind, write = rng.randrange(8 if depth else 5), rng.choice([T.set_subtensor, T.inc_subtensor])
        if kind < 2:
            return write(x[key(t)], T.sin(row(pool, t)) + row(pool, t) / 2)
        if kind == 2:
            return write(x[rows], rng.choice(pool)[rows[::-1]] / 2)
        if kind == 3:
            return write(x[t], T.cos(x[t - 1]))
        if kind == 4:
            return x - flags[0] / 8 * graphc.grad(T.sqr(x[rows]).sum(), x)
        if kind == 5:
            sides = [amended(x, pool, t, depth - 1), rng.choice([x, x, rng.choice(pool)])]
            return choose(rng.choice([flags[rng.randrange(4)], x[0, 0] > 0.1234]), *rng.sample(sides, 2))
        return looped([x, rng.choice(pool)][: kind - 5], pool, depth - 1)[0]

    def changed(states, pool, t, depth):
        states, pool = list(states), [*pool, *states, *states]
        for _ in range(rng.randint(1, 3)):
            k = rng.randrange(len(states))
            states[k] = amended(states[k], pool, t, depth)
            pool.append(states[k])
        return states

    def looped(states, pool, depth):
        def step(t, *old):
            new = changed(old, pool[: rng.randrange(3)], t, depth)
            return (new, graphc.until(T.eq(t, 2))) if rng.random() < 0.25 else new

        histories, _ = graphc.scan(step, rows, states, go_backwards=rng.random() < 0.3, return_list=True)
        return [history[-1] if rng.random() < 0.8 else history.mean(0) for history in histories]

    new = changed(tables, [], rows[1], 2)
    cost = T.sin(row([*tables, *new], rows[2])).sum()
    return [cost, graphc.grad(cost, tables[0], disconnected_inputs="ignore") if seed % 2 else cost], new


def trained(seed, choose, **options):
    rng, rows, flags = np.random.default_rng(seed), T.lvector(), T.bvector()
    tables = [graphc.shared(np.zeros((1, 1))) for _ in range(2)]
    outputs, new = program(seed, choose, tables, rows, flags)
    f = graphc.function(
        [rows, flags], outputs, updates=zip(tables, new, strict=True), on_unused_input="ignore", **options
    )
    for size, steps in [(9, 3), (9, 3), (8, 5), (11, 6)]:
        for table in tables:
            table.set_value(rng.normal(size=(size, size)) / 2)
        yield from f(rng.integers(-4, 5, steps), rng.integers(0, 2, 4, "int8"))
        yield from (table.get_value() for table in tables)


@pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_results_are_the_interpreters(backend, seed, monkeypatch):
    monkeypatch.setattr(ordering, "_LEAST_COPY_BYTES", 0)
    for name, value in {"LEAST_TABLE_BYTES": 0, "MOST_HOISTED_BYTES": 200, "_FEW": 0}.items():
        monkeypatch.setattr(fitting, name, value)
    monkeypatch.setattr(branches, "_DEEPEST", 1 + seed % 3)
    for got, want in zip(trained(seed, ifelse), trained(seed, T.switch, mode="FAST_COMPILE"), strict=True):
        assert_allclose(got, want, rtol=1e-5, atol=1e-8)  # Some of these loops magnify a rounding error.
