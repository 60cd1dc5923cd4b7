"""benchmarks/run.py, and graphc's side of each comparison."""

import json

import measuring
import numpy as np
import peers
import pytest
import run
import standin
import workloads
from bare_machine import Machine

import graphc


@standin.starts_one
def test_a_bare_checkout_runs_on_a_card_and_writes_each_result_as_it_comes(tmp_path):
    figures, slow = tmp_path / "new" / "figures.json", tmp_path / "python"
    slow.write_text(f"#!/bin/sh\ncp {figures} {tmp_path}/meanwhile.json\necho it broke >&2\nexit 1\n")
    slow.chmod(0o755)
    machine = Machine(tmp_path / "bare")
    options = ["call", "-s", "graphc,jax", "--rounds=1", "--seconds=0", "--json", figures]
    flags = f"base_compiledir={graphc.config.base_compiledir},device=cuda"
    process = machine.start("run.py", *options, GRAPHC_FLAGS=flags, PYTHON_JAX=str(slow))
    printed = process.communicate()[0]
    assert process.returncode == 1 and "MB  Stand-in 0" in printed and "jax       it broke" in printed, (
        printed
    )
    meanwhile = json.loads((tmp_path / "meanwhile.json").read_text())["results"]["call"]
    assert list(meanwhile) == ["graphc"] and meanwhile["graphc"]["device"] == "Stand-in 0"


@pytest.mark.parametrize("backend", ["cuda-sim"], indirect=True)
@pytest.mark.parametrize("name", ["rows", "logp"])
def test_on_a_card_a_formula_moves_no_data_and_is_waited_for(backend, name, monkeypatch):
    workload = workloads.ALL[name](workloads.Data(0, shrink=100))
    job, calls = peers.Theano("graphc").build(workload), []
    job.step()
    driver = graphc.compile.devices.configured_device().driver
    with monkeypatch.context() as patch:
        for method in ("upload", "download", "wait"):
            real = getattr(driver, method)
            patch.setattr(driver, method, lambda *a, m=method, real=real: calls.append(m) or real(*a))
        job.step()
    assert calls[-1] == "wait" and "upload" not in calls and job.device == driver.card.name
    got = job.results()
    with graphc.config.change_flags(device="cpu", mode="FAST_COMPILE"):
        wanted = peers.Theano("graphc").build(workload).results()
    assert measuring.first_difference(got, wanted, measuring.tolerance(workload)) is None


@pytest.mark.parametrize("name", [*workloads.MODELS])
def test_each_model_takes_a_step(name):
    workload = workloads.ALL[name](workloads.Data(0, shrink=16))
    graphc.config.mode = "FAST_COMPILE"
    job = peers.Theano("graphc").build(workload)
    job.step()
    assert all(np.isfinite(value).all() and value.any() for value in measuring.outcome(workload, job))


def test_a_system_that_differs_is_marked_and_gives_no_ratio():
    times = {"graphc": 2, "baseline": 1, "torch": 6, "jax": 3}
    results = {name: {"step": step, "device": "CPU", "tolerance": (0.01, 0)} for name, step in times.items()}
    run.mark_differences(results, {"graphc": [[1]], "baseline": [[5]], "torch": [[1]], "jax": [[2]]})
    assert [name for name, result in results.items() if "error" in result] == ["baseline", "jax"]
    assert measuring.fastest_peer(results) == ("torch", 3)
