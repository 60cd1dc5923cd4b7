"""The `graphc` command. Each subcommand is a module with `add_arguments` and `main`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ...core.configuration import ConfigurationError
from . import cache, doctor, rehearse, run

_COMMANDS = {"cache": cache, "doctor": doctor, "rehearse": rehearse, "run": run}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="graphc", description="A compiler for tensor graphs.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(parser=command)
        module.add_arguments(command)
    options = parser.parse_args(arguments)
    try:
        status: int = _COMMANDS[options.command].main(options)
    except ConfigurationError as error:
        print(error, file=sys.stderr)
        return 1
    return status
