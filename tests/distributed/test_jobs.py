"""Real MPI jobs. Starting one is slow, so each runs several of the checks in `on_ranks.py`."""

import os
import re
import shutil

import jobs
import numpy as np
import pytest
import standin
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc.runtime import opencl

ON_RANKS, FAULTS = jobs.HERE / "on_ranks.py", jobs.HERE / "faults.py"


def check(ranks, *names, **options):
    output = jobs.succeed(ranks, ON_RANKS, *names, **options)
    assert sorted(output.splitlines()) == [f"rank {rank} passed" for rank in range(ranks)]


def test_two_ranks_on_half_batches_match_one_on_whole_batches(backend):
    check(
        2,
        "convolutional_network",
        "buckets_overlap_with_the_backward_pass",
        "uneven_and_empty_shards",
        "the_gradient_passes_through_a_mean",
        "loops_and_branches",
        "dtypes_and_changing_sizes",
        "parameters_may_be_averaged_instead_of_gradients",
        "each_rank_draws_its_own_numbers",
        flags="gpu_libraries=False",  # NCCL refuses two ranks on one card.
    )


def test_opencl_devices_reduce_through_the_host():
    if problem := opencl.describe()["problem"]:
        pytest.skip(problem.splitlines()[0])
    check(2, "buckets_overlap_with_the_backward_pass", flags="device=opencl")


def test_three_ranks(tmp_path):
    check(
        3,
        "uneven_and_empty_shards",
        "gradients_are_computed_in_their_buckets",
        "a_memory_budget_repeats_no_all_reduce",
        "a_pickle_from_a_plain_run_averages",
        "broadcasts",
        "models_that_differ_are_told_so",
        "weights_that_start_apart_are_found_in_any_form",
        "weights_that_come_apart_are_found",
        "weights_that_come_apart_late_are_found",
        "weights_may_be_meant_to_differ",
        "each_rank_resumes_from_its_own_values",
        "a_failed_save_raises_on_every_rank",
        "a_handler_sees_whole_steps",
        "a_handler_gets_its_turn_in_a_long_loop",
        "ranks_share_the_cores",
        "a_child_process_is_no_rank",
        cwd=tmp_path,
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", r"LookupError: no such batch\nRank 1 of 2 raised"),
        ("raises at once", r"LookupError: no such data set"),
        ("is killed", r"(?i)killed|signal"),
        ("exits", r"(?s)the disk is full.*rank 1 has reached the end of its program"),
        (
            "stops early",
            r"rank 0 is averaging float64 \(4,\).* step 3 of train.*faults.py:\d+\n  rank 1 has reached",
        ),
        ("finalises MPI", r"rank 1 has reached the end of its program"),
        ("calls another function", r"rank 0 .* step 3 of train .*\n  rank 1 .* step 2 of validate"),
        ("fails a check", r"(?s)IndexError: .*w\[index\].*\b9\b"),
        ("fails a check late, and catches it", r"(?s)IndexError: .*Rank 1 of 2 failed in a step"),
        ("does not save", r"rank 0 is saving run.safetensors.*\n  rank 1 is averaging"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(fault, message, tmp_path):
    output = jobs.fail(2, FAULTS, fault, cwd=tmp_path)
    assert re.search(message, output), output
    assert output.count("ALL DONE") == (fault == "stops early")


def test_a_job_resumes_with_any_number_of_ranks(tmp_path):
    def two_steps(ranks):
        """By rank and step: the weights before it, and its draws."""
        jobs.succeed(ranks, jobs.HERE / "resuming.py", cwd=tmp_path, flags="mode=FAST_COMPILE")
        return np.array([np.load(tmp_path / f"log-{rank}.npy") for rank in range(ranks or 1)])

    runs = [two_steps(2)]
    shutil.copy(tmp_path / "run.safetensors", tmp_path / "kept")
    runs += [two_steps(3), two_steps(None)]
    total = np.zeros(8)
    for run in runs:
        for weights, draws in run.transpose(1, 2, 0, 3):
            assert_allclose(weights, np.broadcast_to(total, weights.shape), rtol=1e-14)
            total = total + (draws**2).mean(0)
    assert len(np.unique(np.concatenate(runs)[:, :, 1])) == 6 * 2 * 8
    alone = graphc.function([], graphc.random.RandomStreams(0).uniform((8,), dtype="float64"))
    assert_array_equal(np.concatenate([run[0, :, 1] for run in runs]), [alone() for _ in range(6)])
    shutil.copy(tmp_path / "kept", tmp_path / "run.safetensors")
    assert_array_equal(two_steps(2)[:, :, 1], runs[1][:2, :, 1])


def test_a_function_that_was_made_before_the_import_draws_its_ranks_numbers():
    program = (
        "import graphc; make = lambda: graphc.function([], graphc.random.RandomStreams(0).uniform(())); "
        "early = make(); import graphc.distributed; "
        "assert early() == (draw := make()()); print(f'{draw}\\n', end='')"
    )
    assert len(set(jobs.succeed(2, "-c", program, flags="mode=FAST_COMPILE").split())) == 2


def test_lenet_trains_on_two_ranks_as_on_one(tmp_path):
    """A batch of 699 gives uneven shards, and leaves a last one of 2."""
    script = [jobs.ROOT / "examples" / "lenet.py", "--batch-size=699", "--resume", "--tensorboard=logs"]
    together = jobs.succeed(2, *script, "--epochs=1", cwd=tmp_path)
    assert together.count("epoch  1") == together.count("saved lenet.png") == 1
    assert len(list((tmp_path / "logs").iterdir())) == 1
    (tmp_path / "lenet.safetensors").rename(tmp_path / "together")
    alone = jobs.succeed(None, *script, "--epochs=1", cwd=tmp_path)
    assert_allclose(*(float(re.search(r"loss (\S+)", text)[1]) for text in (together, alone)), rtol=1e-4)
    load_file = pytest.importorskip("safetensors.numpy").load_file
    got, want = (load_file(tmp_path / name) for name in ("together", "lenet.safetensors"))
    for key in want:
        assert_allclose(got[key], want[key], atol=1e-4)


def on_standin(driver, *arguments, **machine):
    done = standin.run(driver, *arguments, under=jobs.mpiexec(2), timeout=jobs.SECONDS, **machine)
    return done.stdout


@standin.starts_one
def test_cards_reduce_by_nccl():
    flags = {"GRAPHC_FLAGS": f"{os.environ['GRAPHC_FLAGS']},device=cuda", "STANDIN_CARDS": 2}
    output = on_standin("pycuda", ON_RANKS, "ranks_have_cards_of_their_own_and_use_nccl", **flags)
    assert output.count("passed") == 2
    assert "2 ranks match" in on_standin("cuda-bindings", "-m", "benchmarks.gpu_checks.nccl", **flags)


@standin.starts_one
def test_a_fault_in_nccls_network_ends_the_job():
    flags = {"GRAPHC_FLAGS": f"{os.environ['GRAPHC_FLAGS']},device=cuda", "STANDIN_CARDS": 2}
    check = ["cuda-bindings", ON_RANKS, "ranks_have_cards_of_their_own_and_use_nccl"]
    with pytest.raises(AssertionError, match=r"cannot finish an all-reduce.*connection was lost.*job ends"):
        on_standin(*check, **flags, STANDIN_REFUSE="ncclCommGetAsyncError")


@standin.starts_one
def test_an_nccl_that_is_newer_than_the_driver_is_passed_over():
    flags = {"GRAPHC_FLAGS": f"{os.environ['GRAPHC_FLAGS']},device=cuda", "STANDIN_CARDS": 2}
    check = ["cuda-bindings", ON_RANKS, "without_nccl_cards_reduce_through_the_host"]
    machine = {"STANDIN_DRIVER_VERSION": 12090, "STANDIN_LIBRARIES": "nccl", "WHY_NOT_NCCL": ".* for CUDA 13"}
    assert on_standin(*check, **flags, **machine).count("passed") == 2


@standin.starts_one
def test_ranks_on_one_card_need_the_route_through_the_host():
    flags = {"GRAPHC_FLAGS": f"{os.environ['GRAPHC_FLAGS']},device=cuda"}
    check = ["cuda-bindings", ON_RANKS, "without_nccl_cards_reduce_through_the_host"]
    assert on_standin(*check, **flags, STANDIN_LIBRARIES="").count("passed") == 2
    with pytest.raises(AssertionError, match="two ranks are on one card.\nFix: give each rank a card"):
        on_standin(*check, **flags)
