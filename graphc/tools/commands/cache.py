"""Show the cache of compiled code, or clear it."""

from __future__ import annotations

import argparse
import sys
import time

from ...core.configuration import config
from ...core.configuration.sizes import show_size
from ...runtime import system, trimming


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["show", "clear"],
        default="show",
        help="clearing is safe while programs run (default: show)",
    )


def main(options: argparse.Namespace) -> int:
    folder = system.cache_folder(config.base_compiledir)
    try:
        if options.action == "clear":
            print(f"Removed {show_size(trimming.trim(folder, 0))} from {folder}")
            return 0
        entries = trimming.entries(folder)
    except OSError as error:
        fix = "check who owns it, or set GRAPHC_FLAGS=base_compiledir=DIR to a folder of your own"
        cause = f"graphc cannot {options.action} {folder}: {error.strerror}"
        print(f"{cause}.\nFix: {fix}.", file=sys.stderr)
        return 1
    size = show_size(sum(entry.nbytes for entry in entries))
    print(f"Folder   {folder}")
    print(f"Size     {size} of {show_size(config.cache_size)} (cache_size)")
    print(f"Entries  {sum(entry.path.suffix == '.key' for entry in entries)}")
    if entries:
        oldest, newest = (time.strftime("%Y-%m-%d %H:%M", time.localtime(entries[k].used)) for k in (0, -1))
        print(f"Used     {oldest} to {newest}")
    return 0
