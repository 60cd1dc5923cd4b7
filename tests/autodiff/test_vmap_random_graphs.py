"""`vmap` of random programs against a Python loop. GRAPHC_TEST_SEEDS is a count, or a range like 12:500."""

import random

import backends
import numpy as np
import pytest
import random_graphs
import sweeps
from fuzzing import wild_graphs

import graphc
import graphc.tensor as T
from graphc.errors import ShapeError

SEEDS = sweeps.seeds(12, quick=6)
INTERPRETED = backends.settings("interpreter")


def compare(program, map_all):
    """Map some leaves over the values that they have in the calls of equal sizes."""
    names, leaves = program.build(), program.inputs + program.state
    values = {name: program.values[name].arrays for name in leaves}
    shapes = [[values[name][k].shape for name in leaves] for k in range(len(program.calls))]
    usual = max(shapes, key=shapes.count)
    calls = [k for k, found in enumerate(shapes) if found == usual]
    chooser = random.Random(program.seed)
    mapped = [name for name in leaves if map_all or chooser.random() < 0.5] or leaves[-1:]
    axes = {name: chooser.randint(0, names[name].ndim) if name in mapped else None for name in leaves}

    def fn(given, results=program.results):
        return graphc.clone([names[name] for name in results], {names[name]: given[name] for name in leaves})

    singles = {name: names[name].type() for name in leaves}
    with graphc.config.change_flags(**INTERPRETED):
        one = graphc.function([*singles.values()], fn(singles), on_unused_input="ignore")
    try:
        rows = [one(*(values[name][k if name in mapped else calls[0]] for name in leaves)) for k in calls]
    except (ValueError, IndexError, ZeroDivisionError):
        assert not map_all
        pytest.skip("these values do not suit each other")
    columns = zip(program.results, program.tolerances, zip(*rows, strict=True), strict=True)
    wanted = {
        name: (np.stack(got), close) for name, close, got in columns if len({x.shape for x in got}) == 1
    }
    if not wanted:
        pytest.skip("no result has one shape in all the calls")

    inputs, arguments = {}, []
    for name, axis in axes.items():
        pattern, arrays = list(names[name].broadcastable), [values[name][k] for k in calls]
        if axis is not None:
            pattern.insert(axis, False)
        inputs[name] = T.TensorType(names[name].dtype, pattern)(name)
        arguments.append(arrays[0] if axis is None else np.stack(arrays, axis))
    outputs = graphc.vmap(lambda given: fn(given, wanted), in_axes=(axes,))(inputs)
    print(program, axes)
    try:
        results = graphc.function([*inputs.values()], outputs, on_unused_input="ignore")(*arguments)
    except ShapeError as error:
        if "both need one shape" in str(error):
            pytest.skip("where examples take different branches, those need one shape")
        raise
    for got, (name, (want, tolerance)) in zip(results, wanted.items(), strict=True):
        backends.assert_same(got, want, tolerance, name)


@pytest.mark.parametrize("map_all", [False, True])
@pytest.mark.parametrize("generate", [random_graphs.generate, wild_graphs.generate], ids=["plain", "wild"])
@pytest.mark.parametrize("seed", SEEDS)
def test_vmap_matches_a_python_loop(seed, generate, map_all):
    with graphc.config.change_flags(**INTERPRETED):
        compare(generate(seed), map_all)


@pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
@pytest.mark.parametrize("seed", SEEDS[::10])
def test_compiled_vmap_matches_a_python_loop(seed, backend):
    compare(wild_graphs.generate(seed), map_all=True)
