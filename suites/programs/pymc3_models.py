"""Fit a regression in PyMC3 in four ways, and a Gaussian process by its maximum."""

import numpy as np
import pymc3 as pm

rng = np.random.RandomState(0)
x = np.linspace(-1, 1, 30)
y = 2 * x + 0.2 * rng.randn(30)
short = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False, "random_seed": 1}

with pm.Model():
    slope, noise = pm.Normal("slope", 0, 10), pm.HalfCauchy("noise", 1)
    pm.StudentT("y", nu=pm.Gamma("nu", 20, 2), mu=slope * pm.Data("x", x), sigma=noise, observed=y)
    best = pm.find_MAP(progressbar=False)
    trace = pm.sample(30, tune=60, **short)
    estimates = {
        "maximum": best["slope"],
        "NUTS": trace["slope"].mean(),
        "Metropolis": pm.sample(50, tune=50, step=pm.Metropolis(), start=best, **short)["slope"].mean(),
        "ADVI": pm.fit(100, obj_optimizer=pm.adam(learning_rate=0.1), progressbar=False)
        .sample(50)["slope"]
        .mean(),
    }
    assert pm.sample_posterior_predictive(trace, progressbar=False)["y"].shape == (30, 30)
print(estimates)
assert all(abs(estimate - 2) < 0.5 for estimate in estimates.values())

with pm.Model():
    kernel = pm.HalfNormal("height", 3) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, pm.HalfNormal("noise", 1))
    assert 0.1 < pm.find_MAP(progressbar=False)["noise"] < 0.4
