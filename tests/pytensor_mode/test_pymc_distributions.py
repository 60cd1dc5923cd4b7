"""Walks PyMC's own list of distributions. Densities, distribution functions and gradients must agree."""

import contextlib
import inspect

import numpy as np
import pytest

pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from pymc.pytensorf import rewrite_pregrad  # noqa: E402
from pytensor.compile.mode import Mode  # noqa: E402

import graphc.pytensor  # noqa: E402

ABSTRACT = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
NO_DENSITY = {"Simulator", "WishartBartlett"}  # One is random, and the other is a recipe for a model.
RUN_IN_PYTHON = {"Interpolated", "KroneckerNormal"}
RING = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)
# Every parameter is a multiple of one scalar, so that the gradient for that covers them all.
NUMBERS = {"p": 0.3, "psi": 0.6, "q": 0.4, "lower": -1.5, "upper": 3.0, "c": 0.5, "nu": 4.5, "alpha": 2.5}
COUNTS = {"n": 5, "N": 20, "k": 8, "K": 2}


def weights(s):
    return pt.special.softmax(s * np.array([0.2, 1, -0.5]))


def covariance(s):
    return s * np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])


def walk(s, **rest):
    return {"init_dist": pm.MvNormal.dist(np.zeros(3), np.eye(3)), "steps": 4, **rest}


def normal(s):
    return pm.Normal.dist(s / 2, s)


# Names of parameters, which take the numbers above, or else all the arguments.
ARGUMENTS = {
    "AR": lambda s: {"rho": s * np.array([0.5, -0.2]), "init_dist": normal(s), "steps": 6},
    "CAR": lambda s: {"mu": s * np.ones(4), "W": RING, "alpha": s / 2, "tau": s},
    "GARCH11": lambda s: {"omega": s, "alpha_1": s / 4, "beta_1": s / 3, "initial_vol": s, "steps": 6},
    "ICAR": lambda s: {"W": RING.astype(int), "sigma": s},
    "AsymmetricLaplace": "kappa mu b",
    "Beta": "alpha beta",
    "Binomial": "n p",
    "Bernoulli": "p",
    "Categorical": lambda s: {"p": weights(s)},
    "Censored": lambda s: {"dist": normal(s), "lower": -s / 4, "upper": s},
    "CustomDist": lambda s: {"dist": lambda size: pt.exp(pm.Normal.dist(size=size))},
    "DiracDelta": lambda s: {"c": 2},
    "Dirichlet": lambda s: {"a": 4 * s * weights(s)},
    "DirichletMultinomial": lambda s: {"n": 5, "a": 4 * s * weights(s)},
    "DiscreteUniform": lambda s: {"lower": -2, "upper": 7},
    "EulerMaruyama": lambda s: {
        "dt": 0.1,
        "sde_fn": lambda x, a: (-a * x, a),
        "sde_pars": (s,),
        "init_dist": normal(s),
        "steps": 5,
    },
    "Exponential": "lam",
    "GaussianRandomWalk": lambda s: {"mu": s, "sigma": s, "init_dist": normal(s), "steps": 4},
    "Gamma": "alpha beta",
    "HurdleGamma": "psi alpha beta",
    "HurdleNegativeBinomial": "psi mu alpha",
    "Interpolated": lambda s: {"x_points": np.linspace(0, 1, 9), "pdf_points": np.linspace(1, 2, 9)},
    "InverseGamma": "alpha beta",
    "KroneckerNormal": lambda s: {"mu": s * np.ones(9), "covs": [covariance(s), covariance(1)], "sigma": s},
    "LKJCholeskyCov": lambda s: {"n": 3, "eta": 2, "sd_dist": pm.Exponential.dist(s), "compute_corr": False},
    "LKJCorr": lambda s: {"n": 3, "eta": 2},
    "MatrixNormal": lambda s: {"mu": s * np.eye(3), "rowcov": covariance(s), "colcov": covariance(1)},
    "Mixture": lambda s: {"w": weights(s), "comp_dists": [normal(s), pm.Laplace.dist(0, s), normal(2 * s)]},
    "Multinomial": lambda s: {"n": 5, "p": weights(s)},
    "MvGaussianRandomWalk": lambda s: walk(s, mu=weights(s), cov=covariance(s)),
    "MvNormal": lambda s: {"mu": weights(s), "cov": covariance(s)},
    "MvStudentT": lambda s: {"nu": 4 * s, "mu": weights(s), "scale": covariance(s)},
    "MvStudentTRandomWalk": lambda s: walk(s, nu=4 * s, mu=weights(s), scale=covariance(s)),
    "NegativeBinomial": "mu alpha",
    "NormalMixture": lambda s: {"w": weights(s), "mu": s * np.arange(3), "sigma": s},
    "OrderedLogistic": lambda s: {"eta": s, "cutpoints": s * np.array([-1, 0.5, 2])},
    "OrderedMultinomial": lambda s: {"eta": s, "cutpoints": s * np.array([-1, 0.5, 2]), "n": 5},
    "RandomWalk": lambda s: {"init_dist": normal(s), "innovation_dist": pm.Laplace.dist(0, s), "steps": 4},
    "Rice": "nu sigma",
    "Truncated": lambda s: {"dist": pm.Gamma.dist(2 * s, s), "lower": s / 4, "upper": 5 * s},
    "Wald": "mu lam",
    "Wishart": lambda s: {"nu": 5, "V": covariance(s)},
    "ZeroInflatedNegativeBinomial": "psi mu alpha",
    "ZeroSumNormal": lambda s: {"sigma": s, "support_shape": [4]},
}
ARGUMENTS |= {"DensityDist": ARGUMENTS["CustomDist"], "OrderedProbit": ARGUMENTS["OrderedLogistic"]}
WITHOUT_DRAWS = {"Flat": 0.5, "HalfFlat": 0.5, "ICAR": [0.1, -0.3, 0.2, 0.001]}
SINGLE = {
    *WITHOUT_DRAWS,
    "BetaBinomial",
    "HyperGeometric",
    "Interpolated",
    "LKJCholeskyCov",
}  # Take no batch.


def arguments_for(name, s):
    given = ARGUMENTS.get(name)
    if callable(given):
        return given(s)
    parameters = inspect.signature(getattr(pm, name).dist).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    names = (
        given.split()
        if given
        else [key for key in names if key not in ("tau", "lam", "q") or key == names[0]]
    )
    return {key: COUNTS.get(key, NUMBERS.get(key, 1.25) * s) for key in names}


def graph_of(name):
    """Give the scalar, a variable for the value, the outputs and a value."""
    s, kind = pt.scalar("s"), getattr(pm, name)
    variable = kind.dist(**arguments_for(name, s), **({} if name in SINGLE else {"size": 3}))
    if name in WITHOUT_DRAWS:
        drawn = np.array(WITHOUT_DRAWS[name])
    else:
        drawn = pm.pytensorf.compile([s], variable, 0, "FAST_COMPILE", on_unused_input="ignore")(1.0)
    value = variable.type("value")
    outputs = [pm.logp(variable, value)]
    with contextlib.suppress(NotImplementedError):
        outputs.append(pm.logcdf(variable, value))
    free = [s, value] if value.dtype.startswith("float") else [s]
    for y in list(outputs):
        with contextlib.suppress(NotImplementedError, pytensor.gradient.NullTypeGradError):
            outputs += pt.grad(rewrite_pregrad(y.sum()), free, disconnected_inputs="ignore")
    return s, value, outputs, drawn


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sorted(set(pm.distributions.__all__) - ABSTRACT - NO_DENSITY))
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("FAST_COMPILE", Mode("py", "fast_compile")), pytest.param("FAST_RUN", None, marks=pytest.mark.long)],
    ids=["interpreter-python", "compiled-default"],
)
def test_a_distribution_agrees(name, ours, theirs, recwarn):
    if name == "PolyaGamma":
        pytest.importorskip("polyagamma")
    graphc.config.mode = ours
    s, value, outputs, drawn = graph_of(name)
    f, g = (
        pm.pytensorf.compile([s, value], outputs, mode=m, on_unused_input="ignore")
        for m in ("GRAPHC", theirs)
    )
    for got, want in zip(f(1.1, drawn), g(1.1, drawn), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-10, strict=True)
    assert np.isfinite(f(1.0, drawn)[0]).all()
    assert any("graphc runs" in str(each.message) for each in recwarn) == (name in RUN_IN_PYTHON)
