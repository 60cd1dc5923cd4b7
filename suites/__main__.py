"""Run another project's tests or programs on graphc, from a checkout of that project.

Settings come from GRAPHC_FLAGS, as in: GRAPHC_FLAGS=device=cuda-sim python -m suites pylearn2 CHECKOUT
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from .published import PUBLISHED

SUITES = ("lasagne", "keras", "pylearn2", "pytensor", "tutorials", "theano")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m suites", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="SUITE")
    for name, suite in ({name: import_module(f"suites.{name}") for name in SUITES} | PUBLISHED).items():
        command = commands.add_parser(name, help=suite.__doc__.partition("\n")[0], description=suite.__doc__)
        command.add_argument("checkout", type=lambda text: Path(text).resolve(), help="the project's folder")
        command.set_defaults(suite=suite)
        suite.add_arguments(command)
    options = parser.parse_args()
    return options.suite.main(options)


sys.exit(main())
