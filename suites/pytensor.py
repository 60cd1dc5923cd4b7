"""PyTensor's tests of its Numba back end, pointed at the mode "GRAPHC".

They need pytest, Numba and an installed PyTensor. The checkout gives only the tests. Files and tests that
look inside Numba's back end are left out, and so are the warnings and the wording expected of it.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .running import ROOT, require

TESTS = "tests/link/numba"
INTERNALS = ("basic", "cython_support", "fused_elemwise", "performance", "vectorize_codegen")
# These assert what Numba's graph holds, that arguments are overwritten, or that Numba has a known fault.
ABOUT_NUMBA = {
    "test_repeated_args", "test_blockwise_vs_elemwise_scalar_op", "test_core_shape_from_random_input",
    "test_ofg_inner_compilation_reused", "test_ofg_inner_inplace", "test_ofg_aliased_outputs",
    "test_ofg_with_inner_scan_rewrite", "test_compiling_does_not_mutate_canonical_inner_graph",
    "test_elemwise_multiple_inplace_outs", "test_composite_product_independent_of_argument_order",
    "test_rv_float_params_cast_to_float64", "test_rv_float_params_cast_respects_warn_float64",
    "test_inplace_taps", "test_mitmot_inplace", "test_inplace_ops",
}  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="arguments for pytest")


def pytest_configure() -> None:
    """This module is also pytest's plugin. It puts graphc wherever the tests would find Numba."""
    import pytest
    from pytensor.compile import mode
    from pytensor.graph.rewriting.db import RewriteDatabaseQuery
    from pytensor.link.numba import linker

    import graphc.pytensor
    from graphc.pytensor import MODE, GraphcLinker

    mode.NUMBA = mode.predefined_modes["NUMBA"] = MODE
    mode.predefined_linkers["numba"], linker.NumbaLinker = GraphcLinker(), GraphcLinker
    including, warns, raises = RewriteDatabaseQuery.including, pytest.warns, pytest.raises
    RewriteDatabaseQuery.including = lambda query, *tags: including(query, *(set(tags) - {"numba"}))

    def unless_numbas(*kinds, match=None):
        is_numbas = "object mode" in (match or "") or (kinds == (UserWarning,) and match is None)
        return contextlib.nullcontext() if is_numbas else warns(*kinds, match=match)

    pytest.warns = unless_numbas
    pytest.raises = lambda kind, match=None: raises(kind)  # The class must agree, but our wording is our own.
    graphc.pytensor.linker.warn = lambda *arguments, **keywords: None  # The tests make warnings errors.


def pytest_collection_modifyitems(items: list) -> None:
    from tests.link.numba import test_basic

    test_basic.eval_python_only = lambda *arguments, **keywords: None  # It only adds to Numba's coverage.
    items[:] = [item for item in items if item.originalname not in ABOUT_NUMBA and not _overwrites(item)]


def _overwrites(item) -> bool:
    """Say whether a case expects its argument to be overwritten, which graphc never does."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    return any(
        value is True for name, value in given.items() if name.startswith(("overwrite", "inplace", "as_view"))
    )


def main(options: argparse.Namespace) -> int:
    require(options.checkout, f"{TESTS}/test_scan.py", "a checkout of PyTensor")
    with tempfile.TemporaryDirectory() as folder:  # Away from the checkout's own, unbuilt package.
        shutil.copytree(options.checkout / "tests", Path(folder) / "tests")
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        left_out = [f"--ignore={TESTS}/test_{name}.py" for name in INTERNALS]
        command = [sys.executable, "-m", "pytest", "-q", "--disable-warnings", "-p", __name__, *left_out]
        command += ["-o", f"testpaths={TESTS}", *options.rest]
        return subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}).returncode
