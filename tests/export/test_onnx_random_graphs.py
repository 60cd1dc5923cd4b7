"""ONNX Runtime against the interpreter. GRAPHC_TEST_SEEDS is a count, or a range like 150:3000."""

import backends
import engines
import pytest
import random_graphs
import sweeps
from fuzzing import wild_graphs

import graphc

SEEDS = sweeps.seeds(80, quick=25)


def export(function, path):
    try:
        graphc.export_onnx(function, path)
    except graphc.errors.ExportError as error:
        if "fails whatever the inputs are" not in str(error):
            raise
        pytest.skip("a line that never runs has sizes that cannot fit, which is refused")


@pytest.mark.filterwarnings("ignore:(?s).*no float64")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("writer", [random_graphs, wild_graphs], ids=["tame", "wild"])
def test_an_exported_graph_matches_the_interpreter(writer, seed, tmp_path):
    program, names = writer.generate(seed), {}
    print(program)  # Shown if the test fails, for whatever reason.
    graphc.config.mode = "FAST_COMPILE"
    expected = program.run()
    exec(program.source, names)
    inputs, state, updates = names["inputs"], names["state"], dict(names["f"].definition.updates)
    outputs = names["outputs"] + [updates.get(x, x) for x in state]

    # The state is first a further input, so that one model serves every size, and then an initialiser.
    given = {x: x.type(x.name) for x in state}
    export(engines.interpreted([*inputs, *given.values()], outputs, givens=given), tmp_path / "a")
    model = engines.in_onnx_runtime(tmp_path / "a")
    results = [model(*call.arguments, *call.state) for call in program.calls]
    chosen = seed % len(program.calls)
    for x, value in zip(state, program.calls[chosen].state, strict=True):
        x.set_value(value)
    export(engines.interpreted(inputs, outputs), tmp_path / "b")
    results.append(engines.in_onnx_runtime(tmp_path / "b")(*program.calls[chosen].arguments))

    for call, (found, wanted) in enumerate(zip(results, [*expected, expected[chosen]], strict=True)):
        for k, (got, want, tolerance) in enumerate(zip(found, wanted, program.tolerances, strict=True)):
            backends.assert_same(got, want, tolerance, f"call {call}, result {k}")
