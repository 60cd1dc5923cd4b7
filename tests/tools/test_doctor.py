import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import standin
from needs import require

import graphc
from graphc.tools.commands import doctor, main

ROOT = Path(__file__).parents[2]


@pytest.fixture
def report(capsys):
    def report(**settings):
        with graphc.config.change_flags(**settings):
            status = main(["doctor", "--json"])
        found = json.loads(capsys.readouterr().out)
        assert status == (0 if found["usable"] else 1)
        return found

    return report


def test_a_working_machine(report):
    found = report(threads=3)
    assert found["usable"] and found["device"] == "cpu"
    assert found["devices"]["cpu"] == found["devices"]["cuda-sim"] == {"problem": None}
    assert found["cpu"]["threads"] == 3 and Path(found["cpu"]["compiler"].split()[0]).exists()
    assert found["settings"]["threads"]["origin"].startswith(f"{__file__}:")


def test_mpi_is_shown_and_is_not_needed(report, monkeypatch, tmp_path):
    require(importlib.util.find_spec("mpi4py"), "mpi4py")
    found = report(cxx="")
    assert "MPI" in found["mpi"]["library"] and found["mpi"]["launchers"] and not found["mpi"]["problem"]
    assert re.search(r"\nMPI\n +library +.*through mpi4py \d", "\n".join(doctor._lines(found)))
    (tmp_path / "mpi4py.py").write_text("raise RuntimeError('cannot load MPI library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    found = report(cxx="")
    assert found["usable"] and re.search(r"cannot load MPI library.\nFix: .*\[mpi\]", found["mpi"]["problem"])


def test_an_absent_card_fails_with_its_cause_and_fix(capsys):
    with graphc.config.change_flags(device="cuda99"):
        assert main(["doctor"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"cpu +ok\n(.*\n)* +cuda99 +FAILED: .*\n +Fix: ", printed)
    assert printed.endswith("The configured device (cuda99) cannot be used.\n")


def test_auto_names_the_device_that_it_takes(report):
    found = report(device="auto")
    assert found["usable"] and found["device"] == ("cuda0" if "cuda0" in found["devices"] else "cpu")


def test_without_a_compiler_the_cpu_works_and_the_simulator_does_not(report):
    found = report(cxx="")
    assert found["usable"] and found["cpu"]["compiler"] is None
    assert "needs a compiler" in report(cxx="", device="cuda-sim")["devices"]["cuda-sim"]["problem"]


def test_a_broken_compiler_fails_even_if_the_mode_would_avoid_it(report):
    found = report(cxx="no-such-compiler", mode="FAST_COMPILE")
    assert not found["usable"] and "no-such-compiler" in found["cpu"]["problem"]


def test_a_wrong_answer_fails(report, monkeypatch):
    monkeypatch.setattr(doctor, "grad", lambda cost, weights: weights)
    assert "differs from NumPy's" in report(cxx="")["devices"]["cpu"]["problem"]


def test_a_bad_setting_is_one_paragraph(tmp_path):
    (tmp_path / ".graphcrc").write_text("device = tpu\n")
    environment = os.environ | {"HOME": str(tmp_path), "GRAPHC_FLAGS": ""}
    command = [sys.executable, "-m", "graphc", "doctor"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 2)
    assert done.stderr.startswith(f"{tmp_path}/.graphcrc:1: device='tpu' is not valid.\nFix: ")


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({}, r"and NVRTC(.*\n)* +NCCL +2.28, for CUDA 13, is in use(.*\n)* +cuda0 +ok\n(.*\n)*status 0"),
        (
            {"STANDIN_DRIVER_VERSION": 12090, "STANDIN_LIBRARIES": "nccl"},
            r"NCCL +all-reduces go through the host.* is for CUDA 13.*nvidia-nccl-cu12(.*\n)*status 0",
        ),
        ({"STANDIN_DRIVER_VERSION": 11080}, r"too old for NVRTC(.*\n)* +cuda0 +FAILED(.*\n)*status 1"),
    ],
)
def test_cards_on_the_stand_in_driver(machine, expected):
    program = "from graphc.tools.commands import main; print('status', main(['doctor']))"
    flags = os.environ["GRAPHC_FLAGS"] + ",device=cuda"
    assert re.search(
        expected, standin.run("cuda-bindings", "-c", program, GRAPHC_FLAGS=flags, **machine).stdout
    )
