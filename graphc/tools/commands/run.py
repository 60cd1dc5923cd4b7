"""Run a Python program with `import theano` resolving to graphc."""

# This process becomes a plain `python`, so arguments, tracebacks, signals and the exit status are Python's
# own. The alias and the flags travel in the environment, which is how they reach its children too.

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path
from typing import NoReturn

from ...core.configuration import Config
from ...core.configuration.sources import Entry, read_entries

_STARTUP = Path(__file__).absolute().with_name("startup")
_SETTINGS = ("device", "floatX")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--device D] [--floatX F] (script.py | -m module) [args ...]"
    parser.add_argument("--device", metavar="D", help="cpu, cuda, cudaN, cuda-sim, opencl, openclP:D or auto")
    add_program_arguments(parser)


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--floatX", metavar="F", help="float16, float32 or float64")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")


def main(options: argparse.Namespace) -> NoReturn:
    os.execve(sys.executable, *launch_details(options))


def launch_details(options: argparse.Namespace) -> tuple[list[str], dict[str, str]]:
    """Return the program's command line and its environment."""
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        options.parser.error("name a script, or a module after -m")
    given = {key: value for key in _SETTINGS if (value := getattr(options, key, None)) is not None}
    return [sys.executable, "-m" if options.is_module else "--", *program], os.environ | _environment(given)


def _environment(given: dict[str, str]) -> dict[str, str]:
    with warnings.catch_warnings(action="ignore"):  # The program reads the settings again, and warns then.
        entries = [*read_entries(os.environ), *(Entry(key, given[key], f"--{key}") for key in given)]
        checked = Config(entries)
    flags = [os.environ.get("GRAPHC_FLAGS"), *(f"{key}={getattr(checked, key)}" for key in given)]
    return {
        "GRAPHC_FLAGS": ",".join(filter(None, flags)),
        "GRAPHC_RUN_PYTHON": f"{sys.implementation.cache_tag} {sys.prefix}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])),
    }
