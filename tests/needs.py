"""What a test needs of the machine. `.ci/install` brings it all, so in CI nothing may be skipped for it."""

import os
import shutil

import pytest


def require(present, what):
    """Skip the test if something is missing; in CI, fail it."""
    if not present:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{what} is missing: `make test` installs Python's packages, and .ci/install the system's")


def require_programs(*programs):
    for program in programs:
        require(shutil.which(program), program)
