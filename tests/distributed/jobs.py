"""Starting real MPI jobs on this machine."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SECONDS = 300  # A job takes a few. This only ends one that hangs.


def mpiexec(ranks):
    """The launcher's command. Without one the test is skipped; in CI, it fails."""
    path = shutil.which(
        "mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    )
    if not (path and importlib.util.find_spec("mpi4py")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("MPI is missing: pip install mpi4py mpich")
    return [path, "-n", str(ranks)]


def run(ranks, *arguments, flags="", cwd=None, **variables):
    """`python ARGUMENTS`, under mpiexec unless `ranks` is None. Gives the finished process."""
    environment = os.environ | {
        "GRAPHC_FLAGS": f"{os.environ['GRAPHC_FLAGS']},{flags}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        **variables,
    }
    command = [*(mpiexec(ranks) if ranks else []), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, cwd=cwd, text=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=SECONDS)
        finally:
            process.terminate()  # A launcher passes this on to its ranks, as it could not SIGKILL.
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def succeed(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fail(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode != 0, done.stdout + done.stderr
    return done.stdout + done.stderr
