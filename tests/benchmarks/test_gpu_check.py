"""benchmarks/gpu_check.py, from a checkout that is not installed, on the stand-in driver."""

import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
import standin
from bare_machine import BARE, FOR_TESTS, PYTEST, Machine, Run
from gpu_checks import catalogue, journal, report, rounding
from gpu_checks.journal import Journal, Result, Verdict

pytestmark = standin.starts_one


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("bare"))


def wait_until(condition, seconds):
    end = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return answer


def killed_during(name, machine, out, *arguments, seconds=300, **environment):
    """Send SIGKILL to gpu_check.py while a check runs, and see that the check's process ends too."""
    process = machine.start("gpu_check.py", "--out", out, "--shrink=16", *arguments, **environment)

    def its_process():
        assert process.poll() is None, process.stdout.read()
        try:
            children = " ".join(
                path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/children")
            )
            commands = [Path(f"/proc/{child}/cmdline") for child in children.split()]
            return next((path for path in commands if f'"{name}"' in path.read_text()), None)
        except OSError:  # A thread or a process has just ended.
            return None

    try:
        command = wait_until(its_process, seconds)
    finally:
        process.kill()
    wait_until(lambda: not os.path.exists(command) or not command.read_text(), 60)
    return Run(process, out)


def test_a_killed_run_keeps_its_results_and_resumes(machine, tmp_path):
    names = ["kernels/map", "kernels/rows", "tests/nccl/one-card", "tests/core/test_shared.py", "--jobs=1"]
    killed = killed_during("kernels/rows", machine, tmp_path, *names, PLANT="exp=hang")
    assert "Stand-in 0 (sm_86), cuda-bindings" in killed.report
    assert f"graphc: {machine.checkout / 'graphc'}" in killed.report
    assert "| kernels/map | passed |" in killed.report and "| kernels/rows | unfinished |" in killed.report
    assert "--resume" in killed.report
    with open(tmp_path / journal.NAME, "a") as file:
        file.write('{"name": "kernels/rows", "verd')

    resumed = machine.check(tmp_path, *names, "--resume")
    assert resumed.status == 0 and "kernels/map" not in resumed.printed, resumed.printed
    assert [resumed.verdicts[name] for name in names[:4]] == ["passed", "passed", "passed", "skipped"]
    assert resumed.results["tests/core/test_shared.py"].summary == "this Python lacks pytest"


def test_timings_that_start_together_each_get_the_card(machine, tmp_path):
    run = machine.check(tmp_path, "timings/call", "timings/logreg", "--jobs=2")
    assert run.status == 0, run.report
    assert "\n| call | float32 | " in run.report and "\n| logreg | float32 | " in run.report


def test_each_planted_fault_shows_as_what_it_is(machine, tmp_path):
    names = ["kernels/map", "kernels/rows", "kernels/cuDNN", "kernels/cuBLAS"]
    run = machine.check(
        tmp_path, *names, PLANT="tanh=wrong,exp=trap", STANDIN_REFUSE="cudnnConvolutionForward"
    )
    wrong, crash, refusal, sound = map(run.results.get, names)
    assert run.status == 1 and sound.verdict == Verdict.PASSED, run.printed
    assert wrong.verdict == Verdict.WRONG and re.search(r"kernel k\w+ differs from the CPU", wrong.summary)
    assert "1.5f * tanh" in wrong.kernel and "loops: (6250,)" in wrong.kernel
    assert crash.verdict == Verdict.CRASHED and re.search(
        r"SIG\w+; run alone, kernel k\w+ does it", crash.summary
    )
    assert "__builtin_trap" in crash.kernel and "loops: (18, 62)" in crash.kernel
    assert refusal.verdict == Verdict.REFUSED and refusal.summary.startswith("cuDNN declined")
    assert "agrees with the CPU" in refusal.summary and "filter_height=3" in refusal.kernel
    for text in ("kernels/map: WRONG RESULT", "1.5f * tanh", "__builtin_trap", "kernels/cuDNN: REFUSED"):
        assert text in run.report


PLANTED_TESTS = """
import numpy as np, graphc, graphc.tensor as T
x = T.fvector()

def test_first(backend):
    graphc.function([x], T.tanh(x))(np.ones(37, "float32"))

def test_second(backend):
    import os
    os.abort()

def test_third(backend):
    import no_such_package

def test_last(backend):
    assert graphc.function([x], -x)([1]) == -1
"""


def test_a_sticky_error_or_a_crash_ends_one_test(tmp_path):
    machine, file = Machine(tmp_path, BARE + PYTEST), "tests/test_planted.py"
    (machine.checkout / file).write_text(PLANTED_TESTS)
    run = machine.check(tmp_path / "out", file, PLANT="tanh=stray")
    results = [run.results[f"{file}::test_{name}[cuda0]"] for name in ("first", "second", "third", "last")]
    assert [result.verdict for result in results] == ["CUDA ERROR", "CRASHED", "skipped", "passed"], (
        run.report
    )
    assert "b0[-99999999]" in results[0].kernel and "loops: (37,)" in results[0].kernel
    assert "test_second" in results[1].log
    assert run.status == 1 and run.verdicts[file] == Verdict.FAILED


def test_the_sanitizer_is_told_to_ignore_api_errors(machine, tmp_path):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\necho "===== ERROR SUMMARY: 1 error"\nexit 1\n'
    )
    tool.chmod(0o755)
    run = machine.check(tmp_path, "sanitizer/memcheck", PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    options = (tmp_path / "arguments").read_text().partition(str(machine.python))[0]
    assert "--tool memcheck" in options and "--report-api-errors no" in options
    assert "sanitizer/memcheck: FAILED, ERROR SUMMARY: 1 error" in run.report


def test_an_unusable_card_stops_the_run_with_its_fix(machine, tmp_path):
    run = machine.check(tmp_path, "--card=3")
    assert run.status == 1 and "no GPU number 3" in run.printed and "\nFix: " in run.printed
    assert set(run.verdicts.values()) == {Verdict.FAILED, Verdict.WAITING}


def test_a_name_that_is_no_check_is_refused(machine):
    process = machine.start("gpu_check.py", "step")
    assert "The parts are doctor, kernels, steps, timings" in process.communicate()[0]


def test_the_report_compares_only_peers_that_agree_on_the_same_device(tmp_path):
    def timed(name, step, **figures):
        return Result(
            f"{name}/mlp/float32", Verdict.PASSED, figures={"step": step, "device": "H100"} | figures
        )

    results = Journal(tmp_path, "new", lambda now: report.write(now, catalogue.checks()))
    results.add(timed("timings", 2e-3), timed("peers/jax", 1e-3, device="CPU"), timed("peers/torch", 5e-3))
    results.add(timed("peers/inductor", 1e-3, error="differs"))
    assert (
        "| mlp | float32 | 2 | 1 | 1 (differs) | 5 | 2.50 (torch) |" in (tmp_path / report.NAME).read_text()
    )


def test_rounding_that_the_cpu_magnifies_too_is_no_fault():
    terms = np.random.default_rng(0).normal(size=(50, 1000)).astype("float32")
    terms -= terms.mean(axis=1, keepdims=True)

    def sums(trial):
        return [(terms if trial is None else rounding.shaken(terms, trial)).sum(axis=1, dtype="float64")]

    assert rounding.excess([terms.cumsum(axis=1)[:, -1]], sums, (1e-4, 0)) is None
    assert rounding.excess([terms[:, 1:].sum(axis=1)], sums, (1e-4, 0))
    assert rounding.excess([np.where(np.arange(50) == 7, np.nan, sums(None)[0])], sums, (1e-4, 0))


@pytest.mark.long
def test_a_hang_and_a_kernel_that_does_not_compile(machine, tmp_path):
    run = machine.check(tmp_path, "kernels/map", "kernels/rows", "--patience=45", PLANT="tanh=hang,exp=typo")
    hang, typo = run.results["kernels/map"], run.results["kernels/rows"]
    assert hang.verdict == Verdict.TIMED_OUT and "volatile int on" in hang.kernel
    assert typo.summary.startswith("CompilerError") and "no_such_function" in typo.kernel


@pytest.mark.long
def test_faults_are_found_within_whole_training_steps(machine, tmp_path):
    names = ["steps/lstm", "steps/lenet", "steps/logreg"]
    run = machine.check(tmp_path, *names, PLANT="tanh=wrong")
    for result in (run.results[f"{name}/float32"] for name in names[:2]):
        assert result.verdict == Verdict.WRONG and "1.5f * tanh" in result.kernel, run.report
    assert run.verdicts["steps/logreg/float32"] == Verdict.PASSED


@pytest.mark.long
def test_a_library_that_is_wrong_is_blamed(machine, tmp_path):
    result = machine.check(tmp_path, "kernels/cuBLAS", PLANT="cuBLAS=wrong").results["kernels/cuBLAS"]
    assert "cuBLAS matrix product differs from the CPU" in result.summary and "terms=18" in result.kernel


@pytest.mark.long
def test_no_sound_launch_is_blamed_for_a_wrong_graph(machine, tmp_path):
    names = [
        "kernels/cuBLAS",
        "kernels/cuDNN",
        "steps/lenet/float32",
        "steps/lstm/float32",
        "steps/transformer/float16",
    ]
    run = machine.check(tmp_path, *names, "--patience=3600", PLANT="graphs=wrong")
    for result in map(run.results.get, names):
        assert result.verdict == Verdict.WRONG and "suspect CUDA graphs" in result.summary, run.printed


@pytest.mark.long
def test_the_whole_run_on_a_bare_machine_is_killed_halfway_and_resumed(machine, tmp_path):
    patient = "--minutes=600", "--patience=3600"
    killed = killed_during("timings/lenet/float32", machine, tmp_path, *patient, seconds=36000)
    assert "| steps | 33 passed |" in killed.report and "\n| mlp | float32 | " in killed.report, killed.report
    # Without these packages the files of back-end tests would only be skipped.
    run = Machine(tmp_path, BARE + PYTEST + FOR_TESTS).check(tmp_path, "--resume", *patient)
    assert run.status == 0 and "steps/" not in run.printed, run.report
    assert {result.check for result in run.results.values()} == {check.name for check in catalogue.checks()}
    for check in catalogue.checks():
        result = run.results[check.name]
        lacks_something = re.match(r"peers/|sanitizer/|tests/nccl/all-cards", check.name)
        is_not_for_here = re.search(r"none of its tests|^\d+ skipped$|lacks (?!pytest|scipy)", result.summary)
        assert result.verdict == Verdict.PASSED or lacks_something or is_not_for_here, result
    files = [result for result in run.results.values() if result.check.startswith("tests/")]
    assert sum(result.verdict == Verdict.PASSED for result in files) >= 0.85 * len(files), run.report
