"""`graphc.distributed` in a plain run, and under a launcher whose MPI is of no use."""

import jobs
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import distributed
from graphc.runtime import launchers
from graphc.runtime.plan import launches_in

PROGRAM = "import graphc; print(graphc.distributed.size())"
WITHOUT_MPI4PY = "import sys; sys.modules['mpi4py'] = None; "


def test_a_plain_run_is_one_rank_with_all_the_rows(backend):
    rows, w = np.arange(3.0), graphc.shared(np.ones(2))
    distributed.broadcast([w])
    assert (distributed.rank(), distributed.size()) == (0, 1) and distributed.shard(rows) is rows
    assert graphc.function([], distributed.mean({"w": 2 * w}))()["w"].tolist() == [2, 2]


def test_a_mean_costs_nothing_in_a_plain_run():
    def kernels(average):
        x, w = T.dmatrix(), graphc.shared(np.eye(3))
        step = graphc.function([x], updates={w: w - average(T.grad(T.tanh(x.dot(w)).sum(), w))})
        step(np.ones((4, 3)))
        assert step._try_run is step.program.try_run
        return [launch.source.name for launch in launches_in(step.program.stages[0].plans[0].steps)]

    assert kernels(distributed.mean) == kernels(lambda x: x)


@pytest.mark.parametrize(
    ("action", "value", "message"),
    [
        (distributed.shard, 3, "has no rows"),
        (distributed.shard, T.dscalar(), "has no rows"),
        (distributed.broadcast, [T.dvector()], "not a shared variable"),
        (distributed.broadcast, np.ones(2), "not a shared variable"),
        (distributed.per_rank, [T.dvector()], "not a shared variable"),
        (distributed.mean, graphc.sparse.csr_matrix("m"), "needs a dense tensor"),
    ],
)
def test_mistakes_are_refused_before_a_job_meets_them(action, value, message):
    with pytest.raises(TypeError, match=f"(?s)test_alone.py.*{message}.*Fix:"):
        action(value)


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "4", "PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"}, 4),
        ({"PMI_SIZE": "8"}, 8),
        ({"SLURM_STEP_NUM_TASKS": "2", "PMIX_RANK": "1"}, 2),
        ({"PMIX_RANK": "0"}, None),
        ({"PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "2"}, 1),
        ({"SLURM_NTASKS": "4"}, 1),  # A batch script's own commands run once.
    ],
)
def test_launchers_are_known_by_their_variables(variables, size, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = launchers.launcher()
    assert (found.size if found else 1) == size


def test_only_a_job_needs_mpi4py():
    assert jobs.succeed(None, "-c", WITHOUT_MPI4PY + PROGRAM) == "1\n"
    assert "extra [mpi]" in jobs.fail(None, "-c", WITHOUT_MPI4PY + PROGRAM, SLURM_STEP_NUM_TASKS="2")


def test_a_launcher_that_mpi_does_not_see_is_an_error():
    jobs.mpiexec(1)
    output = jobs.fail(None, "-c", PROGRAM, SLURM_STEP_NUM_TASKS="2")
    assert "started 2 processes (SLURM_STEP_NUM_TASKS=2), but MPI sees 1" in output


def test_processes_that_do_not_use_the_module_stay_independent(tmp_path):
    program = WITHOUT_MPI4PY + "import graphc, os; graphc.save(f'{os.getpid()}.st', graphc.shared(1.0))"
    jobs.succeed(2, "-c", program, cwd=tmp_path)
    assert len(list(tmp_path.glob("*.st"))) == 2
