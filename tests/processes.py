"""Runs a script in a Python of its own, under the settings of the test."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
PREAMBLE = """
import gc, os, signal, sys, threading, time
import numpy as np, graphc, graphc.tensor as T

def resident_mb():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
"""


def run_script(script, folder, timeout=600, **options):
    """Gives what it prints. It must succeed."""
    path = folder / "script.py"
    path.write_text(PREAMBLE + textwrap.dedent(script), encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run(
        [sys.executable, path], env=environment, capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout
