"""An update of a few rows of a table touches only those, however it is written."""

import backends
import numpy as np
import pytest
from costs import blank, cost_of
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.passes import fitting

i, rate, is_bad = T.lvector("i"), T.fscalar("rate"), T.bscalar("is_bad")
compiled = pytest.mark.parametrize("backend", backends.compiled(), indirect=True)


def shrunk(table, rows=i):
    return T.inc_subtensor(table[rows], -table[rows] / 8)


def slope(table, rows=i):
    return graphc.grad(T.sqr(table[rows]).sum() + table[rows[:1] - 1].sum(), table)


def renormalised(table):
    new = shrunk(table)
    return T.set_subtensor(new[i], new[i] / T.sqrt(T.sqr(new[i]).sum(1, keepdims=True)))


def in_a_loop(update, rows=i):
    return lambda table: graphc.scan(lambda k: {table: update(table, k)}, rows)[1][table]


def in_halves(table):
    return T.cast(table - rate * graphc.grad(T.sqr(table[i]).sum(), table), table.dtype)


def by_norm(table):
    g = graphc.grad(T.sqr(table[i]).sum(), table)
    norm = T.sqrt((g**2).sum())
    return table - rate * T.switch(norm > 1, g / norm, g)


def descent(part):
    return lambda table: table - rate * graphc.grad(T.sqr(part(table)).sum(), table)


UPDATES = {
    "clipped": lambda table: table - rate * T.clip(slope(table), -1, 1.5),
    "clipped by its norm": by_norm,
    "clipped by an optimiser": lambda table: graphc.optim.sgd([slope(table)], [table], rate, clip_norm=2.0)[
        table
    ],
    "by its sign": lambda table: T.sgn(graphc.grad(table[T.stack([i, i]), :2].sum(), table)) * rate + table,
    "float16, clipped": lambda table: graphc.optim.sgd(T.sqr(table[i]).sum(), table, rate, clip_norm=2.0)[
        table
    ],
    "some columns": descent(lambda table: table[i, :2]),
    "one column": descent(lambda table: table[i, -1]),
    "rows of a slice": descent(lambda table: table[::-1, 1::2][i]),
    "the diagonal": descent(T.diag),
    "renormalised": renormalised,
    "a row from another": lambda table: T.set_subtensor(table[3], table[2] * 2),
    "a symbolic rate": lambda table: table - rate * slope(table),
    "several factors": lambda table: -(slope(table) * rate / (rate + 1)) + table,
    "a wider rate": lambda table: T.cast(
        table - rate.astype("float64") * graphc.grad(T.sqr(table[i]).sum(), table), "float32"
    ),
    "columns of the transpose": lambda table: table - rate * graphc.grad(T.sqr(table.T[:, i]).sum(), table),
    "two terms": lambda table: table - rate * slope(table) - slope(table, i[::-1]) * rate / 2,
    "in a loop": in_a_loop(shrunk),
    "descent in a loop": in_a_loop(
        lambda table, rows: table - rate * slope(table, rows), T.stack([i, i[::-1]])
    ),
    "switch": lambda table: T.switch(is_bad, table, shrunk(table)),
    "ifelse": lambda table: ifelse(is_bad, table, shrunk(table)),
    "ifelse, set": lambda table: ifelse(1 - is_bad, T.set_subtensor(table[i], rate), table),
    "ifelse, a slice": lambda table: ifelse(is_bad, table, T.inc_subtensor(table[2 : 2 + i.size], rate)),
    "ifelse, both sides": lambda table: ifelse(is_bad, T.set_subtensor(table[i[:2]], rate), shrunk(table)),
    "ifelse, one row or another": lambda table: ifelse(
        is_bad, T.set_subtensor(table[1], table[2]), T.inc_subtensor(table[2], table[1])
    ),
    "ifelse, descent": lambda table: ifelse(is_bad, table, table - rate * slope(table)),
    "float16": shrunk,
    "float16, a matrix of rows": lambda table: shrunk(table, T.stack([i, i])),
    "float16, a slice": lambda table: T.inc_subtensor(table[1:3], table[4:6]),
    "float16, descent": in_halves,
    "float16, in a loop": in_a_loop(shrunk),
}


def updating(names, rows, **options):
    start = np.random.default_rng(0).random((rows, 4)) + 0.5
    tables = [
        graphc.shared(start.astype("float16" if "float16" in name else "float32"), "table") for name in names
    ]
    updates = [(table, UPDATES[name](table)) for name, table in zip(names, tables, strict=True)]
    return graphc.function([i, rate, is_bad], updates=updates, on_unused_input="ignore", **options), tables


@compiled
@pytest.mark.parametrize("name", UPDATES)
def test_the_table_is_not_copied(backend, name):
    f, _ = updating([name], 100_000)
    assert cost_of(f, blank(8, dtype="int64"), blank(dtype="float32"), np.int8(0)).points < 5000


@pytest.mark.parametrize(
    "name",
    [name for name in UPDATES if "clipped" in name] + ["by its sign", "some columns", "rows of a slice"],
)
def test_the_rows_get_what_the_whole_gradient_would_give(name):
    (f, [table]), whole = (
        updating([name], 9, mode="FAST_COMPILE"),
        graphc.shared(np.zeros((9, 4), "float16" if "float16" in name else "float32")),
    )
    whole.set_value(table.get_value())
    new = UPDATES[name](whole)
    # Adding to a copy, which is no shared variable, leaves the gradient whole.
    expected = graphc.function([i, rate], new, givens={whole: whole * 1}, mode="FAST_COMPILE")(
        [5, 7, 5, -4], 0.25
    )
    f([5, 7, 5, -4], 0.25, 0)
    assert_allclose(table.get_value(), expected, rtol=2e-3 if "float16" in name else 1e-6, atol=1e-6)


def test_nor_is_a_table_that_has_grown():
    f, tables = updating(["in a loop", "ifelse"], 10)
    f(np.arange(8), 0.5, 0)
    for table in tables:
        table.set_value(np.ones((100_000, 4), "float32"))
    assert cost_of(f, blank(8, dtype="int64"), blank(dtype="float32"), np.int8(0)).points < 5000


@compiled
def test_the_values_are_the_interpreters_and_a_failure_changes_none(backend, monkeypatch):
    monkeypatch.setattr(fitting, "LEAST_TABLE_BYTES", 0)
    (f, tables), (reference, expected) = updating(UPDATES, 1100), updating(UPDATES, 1100, mode="FAST_COMPILE")
    for arguments in [([5, 7, 5, -1095], 0.25, 0), ([9, 9, 1, 0], 0.5, 1), ([3, 2, 1, -1], np.nan, 0)]:
        f(*arguments), reference(*arguments)
        with pytest.raises(IndexError, match="1100"):
            f([4, 1100, 4, 4], 0.25, 0)
        for name, got, want in zip(UPDATES, tables, expected, strict=True):
            assert_allclose(got.get_value(), want.get_value(), rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_branch_that_is_not_taken_cannot_fail(backend, monkeypatch):
    monkeypatch.setattr(fitting, "LEAST_TABLE_BYTES", 0)
    f, tables = updating(["ifelse", "ifelse, set"], 20)
    before = tables[0].get_value()
    f([4, 99], 0.25, 1)
    assert_array_equal([table.get_value() for table in tables], [before] * 2)


def test_a_rate_that_is_nan_spoils_only_the_rows_in_use(backend):
    f, [table] = updating(["a symbolic rate"], 6)
    f([2, 4], np.nan, 0)
    assert np.isnan(table.get_value()).all(1).tolist() == [False, True, True, False, True, False]


def test_tiny_terms_for_one_row_are_summed_before_they_meet_it(backend):
    rows, rate = T.lmatrix(), T.fscalar()
    lookups = [lambda w: w[rows], lambda w: w[:, rows], lambda w: w[rows, rows[:1]], lambda w: w.T[rows[0]]]
    tables = [graphc.shared(np.ones((5, 3), "float32")) for _ in range(2 * len(lookups))]
    slopes = [graphc.grad(lookups[k // 2](w).sum(), w) for k, w in enumerate(tables)]
    steps = [(rate, np.float32(2e-8))[k % 2] * g for k, g in enumerate(slopes)]
    given = np.random.default_rng(0).choice([0, -1, 1], (2, 900))
    wanted = graphc.function([rows], slopes, mode="FAST_COMPILE")(given)
    graphc.function([rows, rate], updates=[(w, w - d) for w, d in zip(tables, steps, strict=True)])(
        given, np.float32(2e-8)
    )
    for w, g in zip(tables, wanted, strict=True):
        np.testing.assert_allclose(w.get_value(), 1 - 2e-8 * g.astype(float), rtol=0, atol=6e-8)
