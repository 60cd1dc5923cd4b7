"""The benchmark's models and PyMC's own entry points. The long tests compare with the default back end."""

import numpy as np
import pytest

pm = pytest.importorskip("pymc")

import arviz  # noqa: E402
from pymc_models import MODELS, build, density  # noqa: E402
from pytensor.compile.mode import Mode  # noqa: E402

from graphc import config  # noqa: E402
from graphc.pytensor import compiled  # noqa: E402

OURS = {"compile_kwargs": {"mode": "GRAPHC"}, "progressbar": False, "random_seed": 1}


@pytest.mark.filterwarnings("error:graphc runs")
@pytest.mark.parametrize(
    ("name", "device"), [*((name, "cpu") for name in MODELS), ("correlated_effects", "cuda-sim")]
)
def test_a_density_and_its_gradient_are_one_plan(name, device):
    config.device = device
    x, outputs, at = density(MODELS[name])
    ours, theirs = (
        pm.pytensorf.compile([x], outputs, mode=m) for m in ("GRAPHC", Mode("py", "fast_compile"))
    )
    for point in (at, -at):
        np.testing.assert_allclose(np.hstack(ours(point)), np.hstack(theirs(point)), rtol=1e-8, atol=1e-9)
    assert len(compiled(ours).program.stages) == 1


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_sampling_in_processes_predicting_and_fitting(start):
    x = np.linspace(-1, 1, 50)
    with pm.Model():
        data = pm.Data("x", x)
        pm.Normal("y", pm.Normal("slope", 0, 10) * data, 0.5, observed=3 * x, shape=data.shape)
        trace = pm.sample(300, tune=200, chains=2, cores=2, mp_ctx=start, **OURS)
        assert float(trace.posterior["slope"].mean()) == pytest.approx(3, abs=0.04)
        assert float(trace.posterior["slope"].std()) == pytest.approx(0.5 / np.sqrt(x @ x), rel=0.2)
        fitted = pm.fit(4000, obj_optimizer=pm.adam(learning_rate=0.01), **OURS)
        assert fitted.params[0].get_value()[0] == pytest.approx(3, abs=0.15)
        pm.set_data({"x": [10.0, -20.0]})
        predicted = pm.sample_posterior_predictive(trace, **OURS).posterior_predictive["y"]
    np.testing.assert_allclose(predicted.mean(["chain", "draw"]), [30, -60], rtol=0.02)


@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_posterior_means_agree_with_the_default_back_end(name):
    with build(MODELS[name]) as model:
        sizes = {"draws": 250, "tune": 250, "chains": 2, "cores": 2, "compute_convergence_checks": False}
        traces = [pm.sample(**sizes, **OURS), pm.sample(**sizes, progressbar=False, random_seed=2)]
    for variable in (rv.name for rv in model.free_RVs):
        means = [trace.posterior[variable].mean(["chain", "draw"]).values for trace in traces]
        errors = [np.asarray(arviz.mcse(trace, var_names=[variable])[variable]) for trace in traces]
        assert np.max(abs(means[0] - means[1]) / np.hypot(*errors)) < 5, variable
