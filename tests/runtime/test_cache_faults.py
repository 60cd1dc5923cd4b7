"""Whole programs survive what can happen to their cache and their compiler.

Every path has a space and an accent: the home folder, the temporary one, the compiler and the script.
"""

import ctypes
import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from graphc.runtime import system
from graphc.runtime.toolchain import find_compiler

ROOT = Path(__file__).parents[2]
COMPILER = """#!/bin/sh
if [ "$1" != --version ] && [ "$1" != --help=optimizers ]; then
    echo "$*" >> "$TMPDIR/compiled"
    eval "$INSTEAD"
fi
exec {} "$@"
"""
SCRIPT = """
import os, resource, signal, sys
import numpy as np
import graphc
from graphc.runtime import system
from graphc.runtime.toolchain import CompilerError

graphc.config.cxx = os.environ["COMPILER"]
exec(os.environ.get("BEFORE", ""))
total, x = graphc.shared(np.zeros(int(sys.argv[1]))), graphc.tensor.dvector("é */ x")
add = graphc.function([x], [], updates={total: total + 2 * x})
values = np.arange(float(sys.argv[1]))
try:
    add(values)
except CompilerError as error:
    exec(os.environ["REPAIR"])
    print(error, file=sys.stderr)
    add(values)
print(np.array_equal(total.get_value(), 2 * values))
"""
CACHED, NEW = 100, 200  # Lengths. Each has a kernel of its own.


class Machine:
    def __init__(self, folder, tools):
        self.home, self.temporary, self.tools = folder / "chez Zoé", folder / "tmp é", tools
        self.temporary.mkdir()
        self.cache = self.home / ("Library/Caches" if system.MACOS else ".cache") / "graphc"
        self.confine = None

    def start(self, *arguments, **environment):
        places = {"HOME": self.home, "TMPDIR": self.temporary, "COMPILER": self.tools / "my cc é"}
        settings = {"XDG_CACHE_HOME": "", "GRAPHC_FLAGS": "", "PYTHONPATH": ROOT, "LC_ALL": "C"}
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | places | settings | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=self.confine,
        )

    def script(self, length, **environment):
        return self.start(self.tools / "un modèle.py", length, **environment)

    def run(self, length, **environment):
        """Gives the warnings and errors of a run that ends with the right values."""
        output, errors = self.script(length, **environment).communicate()
        assert output == "True\n", errors
        return errors

    def compilations(self):
        """Their flags, since this was last asked."""
        log = self.temporary / "compiled"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return lines


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A machine on which the script has run once."""
    folder = tmp_path_factory.mktemp("first")
    (folder / "my cc é").write_text(COMPILER.format(shlex.join(find_compiler().command)))
    (folder / "my cc é").chmod(0o700)
    (folder / "un modèle.py").write_text(SCRIPT, encoding="utf-8")
    machine = Machine(folder, folder)
    assert machine.run(CACHED, BEFORE="os.umask(0)") == ""
    return machine


@pytest.fixture
def machine(first, tmp_path):
    machine = Machine(tmp_path, first.tools)
    shutil.copytree(first.home, machine.home)
    return machine


def test_the_cache_is_private_whatever_the_umask(first):
    assert stat.S_IMODE(first.cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in first.cache.iterdir()} == {0o600}


def test_a_cache_that_others_can_write_is_refused(machine):
    machine.cache.chmod(0o777)
    output, errors = machine.script(CACHED).communicate()
    assert output == "" and "Other users can write" in errors and "chmod 700 '" in errors


@pytest.mark.parametrize(
    "moment",
    [
        {"INSTEAD": "echo half > unit.so; kill -KILL $PPID; exit"},
        {"BEFORE": "os.replace = lambda *_: signal.raise_signal(signal.SIGKILL)"},
    ],
    ids=["compiling", "storing"],
)
def test_sigkill(machine, moment):
    killed = machine.script(NEW, **moment)
    assert killed.communicate() == ("", "") and killed.returncode == -signal.SIGKILL
    assert machine.run(NEW) == "" and len(machine.compilations()) == 2


@pytest.mark.parametrize(
    ("instead", "message"),
    [
        ("echo internal error >&2; exit 4", "exit status 4\ninternal error"),
        ("kill -KILL $$", "exit status -9"),
        ("echo junk > unit.so; exit", "cannot be loaded"),
    ],
)
def test_a_compiler_that_fails_changes_nothing_and_is_tried_again(machine, instead, message):
    errors = machine.run(NEW, INSTEAD=instead, REPAIR="del os.environ['INSTEAD']")
    assert message in errors and "Fix: " in errors


def test_a_full_disk_is_explained_and_room_is_used_at_once(machine):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, ({}, resource.RLIM_INFINITY))"
    errors = machine.run(NEW, BEFORE=limit.format(0), REPAIR=limit.format("resource.RLIM_INFINITY"))
    assert "Fix: make room on the disk" in errors


def obey_modes():
    """Root may write anywhere, until it gives up that capability for the programs that it starts."""
    if os.geteuid() == 0 and sys.platform == "linux":
        capbset_drop, dac_override = 24, 1
        ctypes.CDLL(None).prctl(capbset_drop, dac_override, 0, 0, 0)


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_read_only_home(machine, has_cache):
    if not has_cache:
        shutil.rmtree(machine.cache)
    (machine.cache if has_cache else machine.cache.parent).chmod(0o500)
    machine.confine = obey_modes
    (machine.temporary / "probe").mkdir(0o500)
    if not machine.start("-c", "import os; os.mkdir(os.environ['TMPDIR'] + '/probe/x')").communicate()[1]:
        pytest.skip("this user can write to read-only folders")
    assert machine.run(NEW).count("cannot keep compiled code") == 1
    assert len(machine.compilations()) == (1 if has_cache else 2)  # The kernel, and the driver.
    assert not list(machine.temporary.glob("graphc-*"))


def test_a_damaged_cache_is_rebuilt(machine):
    for path in machine.cache.glob("*.bin"):  # Loading a library that is cut short would be a bus error.
        os.truncate(path, path.stat().st_size // 3)
    assert machine.run(CACHED) == "" and len(machine.compilations()) == 2
    assert machine.run(CACHED) == "" and machine.compilations() == []


@pytest.mark.skipif(not system.host_target().isa.startswith("avx"), reason="needs a CPU with AVX2")
def test_a_lesser_cpu_shares_the_cache_but_not_the_kernels(machine):
    no_features = "system._describe_linux = system._describe_macos = lambda: ((), 0, 0)"
    assert machine.run(CACHED, BEFORE=no_features) == ""
    [flags] = machine.compilations()
    assert "-mavx" not in flags and "native" not in flags
    assert machine.run(CACHED) == "" and machine.compilations() == []


def test_eight_processes_at_once(machine):
    together = """
import time
os.mkdir(f"{os.environ['TMPDIR']}/ready{os.getpid()}")
deadline = time.monotonic() + 60
while len(os.listdir(os.environ["TMPDIR"])) < 8 and time.monotonic() < deadline:
    time.sleep(0.01)
"""
    processes = [machine.script(NEW + number % 2, BEFORE=together) for number in range(8)]
    assert [process.communicate() for process in processes] == [("True\n", "")] * 8
    assert len(machine.compilations()) >= 2 and not list(machine.cache.glob("*.part"))
    assert machine.run(NEW) == "" and machine.compilations() == []


def test_the_command_shows_and_clears(machine):
    def command(*arguments):
        process = machine.start("-m", "graphc", "cache", *arguments, GRAPHC_FLAGS="cache_size=5MB")
        output, errors = process.communicate()
        assert (process.returncode, errors) == (0, "")
        return output

    (machine.cache / "notes.txt").touch()
    shown = command()
    assert str(machine.cache) in shown and "KB of 5MB" in shown and "Entries  2\n" in shown
    assert command("clear").startswith("Removed ")
    assert [path.name for path in machine.cache.iterdir()] == ["notes.txt"]


def test_the_setting_limits_the_cache(machine):
    assert machine.run(NEW, GRAPHC_FLAGS="cache_size=32KB") == ""
    assert 0 < sum(path.stat().st_size for path in machine.cache.iterdir()) <= 32 * 1024
