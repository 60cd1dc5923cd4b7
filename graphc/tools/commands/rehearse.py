"""Run a script on the CPU, and report whether it would work on a GPU."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from ...compile.options import REHEARSAL
from ...core.configuration.settings import parse_size
from ..rehearsal.cards import MIB, cards
from ..rehearsal.records import Request, read_records
from ..rehearsal.report import render
from ..rehearsal.verdict import Verdict
from . import run

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 10  # For a script to reach its next call, where it stops by itself; and then to end.


def _size(text: str) -> int:
    with contextlib.suppress(ValueError):
        if size := parse_size(text):
            return size
    raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512MB or 8GB")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --gpu CARD [options] (script.py | -m module) [args ...]"
    names = list(cards())
    parser.add_argument(
        "--gpu", required=True, type=str.lower, choices=names, metavar="CARD", help=", ".join(names)
    )
    parser.add_argument(
        "--memory", type=_size, metavar="SIZE", help="in place of the card's own, such as 8GB"
    )
    parser.add_argument("--seconds", type=_seconds, metavar="N", help="stop the script after this long")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the report here too")
    run.add_program_arguments(parser)


def main(options: argparse.Namespace) -> int:
    command, environment = run.launch_details(options)
    program = command[2]
    if not options.is_module and not os.path.exists(program):
        options.parser.error(f"there is no script {program!r}")
    if options.json:
        if options.json.exists() and not options.is_module and options.json.samefile(program):
            options.parser.error("--json names the script itself")
        try:
            options.json.write_text("")  # So that a bad path shows now, and no earlier report is left.
        except OSError as error:
            options.parser.error(f"--json cannot be written: {error}")
    card = cards()[options.gpu]
    memory = options.memory or card.memory * MIB
    with tempfile.TemporaryDirectory(prefix="graphc-rehearsal-", ignore_cleanup_errors=True) as folder:
        deadline = options.seconds and time.time() + options.seconds
        request = Request(options.gpu, memory, deadline, folder)
        script = subprocess.Popen(command, env=environment | {REHEARSAL: json.dumps(request)})
        exit_status = _wait(script, request)
        verdict = Verdict(read_records(folder), card, memory, exit_status)
    if options.json:
        options.json.write_text(json.dumps(verdict.as_json(), indent=2) + "\n")
    print(f"\n{render(verdict, program)}")
    return verdict.status


def _wait(script: subprocess.Popen[bytes], request: Request) -> int | None:
    """Return the script's exit status, or None if the deadline or Ctrl-C stopped it."""
    interrupted: list[float] = []
    signal.signal(signal.SIGINT, lambda *_: interrupted.append(time.time()))  # A terminal sends it to both.
    signal.signal(signal.SIGTERM, lambda *_: script.terminate())
    while True:
        try:
            status = script.wait(request.deadline and _POLL_SECONDS)
            break
        except subprocess.TimeoutExpired:
            records, now = read_records(request.folder), time.time()
            overhead = max((record.overhead for record in records), default=0)
            if any(record.state == "checking" for record in records):
                continue
            if interrupted and now > interrupted[0] + _GRACE_SECONDS:
                script.kill()
            elif not interrupted and now > (request.deadline or now) + overhead + _GRACE_SECONDS:
                interrupted.append(now)
                script.send_signal(signal.SIGINT)
    stopped = any(record.state == "stopped" for record in read_records(request.folder))
    return None if stopped or (interrupted and status) else status
