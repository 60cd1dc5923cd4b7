"""Lasagne's own tests, and its MNIST example.

The tests need pytest, mock and SciPy. They run in a copy of the checkout, where four lines that index with a
list, which NumPy no longer allows, use a tuple. The result is compared with Theano's at commit 5d3c63c.
"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from .running import graphc_run, require, summarise

PASS_ON_THEANO = 1023
DATA_FILES = [
    f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="also train the example for an epoch on the .gz files in DIR"
    )
    parser.add_argument(
        "--compile-eval", action="store_true", help="compile at the first `eval`, which most tests call once"
    )


def pytest_configure() -> None:
    """This module is pytest's plugin for --compile-eval."""
    from graphc.compile import evaluation

    evaluation._WORK_WORTH_COMPILING = 0


def main(options: argparse.Namespace) -> int:
    require(options.checkout, "lasagne/tests/layers/test_conv.py", "a checkout of Lasagne")
    for file in DATA_FILES if options.data else []:  # Or the example would try to download them.
        require(options.data, file, "a folder that holds the four .gz files of Fashion-MNIST or MNIST")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        shutil.copytree(options.checkout / "lasagne", copy / "lasagne")
        shutil.copytree(options.checkout / "examples", copy / "examples")
        statuses = {"tests": run_tests(copy, ["-p", __name__] if options.compile_eval else [])}
        if options.data:
            for file in DATA_FILES:
                shutil.copyfile(options.data / file, copy / file)
            for model in ("mlp", "cnn"):
                statuses[model] = graphc_run(
                    "examples/mnist.py", model, 1, cwd=copy, env={"PYTHONPATH": copy}
                )
    return summarise(statuses)


def run_tests(copy: Path, plugins: list[str]) -> int:
    file, report = copy / "lasagne/tests/layers/test_conv.py", copy / "report.xml"
    file.write_text(re.sub(r"\boutput\[(slices|\[slice.*\])\]", r"output[tuple(\1)]", file.read_text()))
    # The conftest above the tests has a hook that pytest no longer accepts.
    arguments = [
        "-q",
        "--disable-warnings",
        "--confcutdir=lasagne/tests",
        f"--junitxml={report}",
        # These expect an ImportError on a CPU, where graphc runs the layers.
        "-knot (test_import_without_gpu and (DNN or MMLayer or dnn))",
        "lasagne/tests",
    ]
    if status := graphc_run("-m", "pytest", *plugins, *arguments, cwd=copy):
        return status
    # A missing feature makes its tests skip, so the count matters too.
    passed = sum(case.find("skipped") is None for case in ElementTree.parse(report).iter("testcase"))
    print(f"{passed} tests pass, and {PASS_ON_THEANO} do on Theano.")
    return int(passed < PASS_ON_THEANO)
