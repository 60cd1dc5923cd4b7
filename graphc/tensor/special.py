"""Special functions. Those with an order or shape parameters are SciPy's, and have no gradient for these."""

from __future__ import annotations

from typing import Any

from ..core import Variable
from ..core.ops import special
from ..core.ops.special import SciPyFunction
from .elementwise import as_float, in_dtype, maximum

__all__ = [
    "erfcx", "erfinv", "erfcinv", "gamma", "gammaln", "psi", "tri_gamma", "j0", "j1", "jv", "i0", "i1", "iv",
    "gammainc", "gammaincc", "gammal", "gammau", "chi2sf", "gammaincinv", "gammainccinv", "polygamma",
    "betainc", "betaincinv", "ive", "kv", "kve", "owens_t", "hyp2f1",
]  # fmt: skip

erfcx, erfinv, erfcinv = special.ERFCX, special.ERFINV, special.ERFCINV
gamma, gammaln, psi, tri_gamma = special.GAMMA, special.GAMMALN, special.PSI, special.TRI_GAMMA
j0, j1, i0, i1 = special.J0, special.J1, special.I0, special.I1
jv, iv, gammainc, gammaincc = map(SciPyFunction, ["jv", "iv", "gammainc", "gammaincc"])
ive, kv, kve, owens_t, hyp2f1 = map(SciPyFunction, ["ive", "kv", "kve", "owens_t", "hyp2f1"])
betainc, betaincinv = SciPyFunction("betainc"), SciPyFunction("betaincinv")
gammaincinv, gammainccinv = SciPyFunction("gammaincinv"), SciPyFunction("gammainccinv")
polygamma = special.polygamma


def gammal(k: Any, x: Any) -> Variable:
    """Return the integral of t**(k - 1) exp(-t) from 0 to x. `gammainc` is its share of `gamma(k)`."""
    share = gammainc(k, x)
    return share * gamma(in_dtype(k, share.dtype))


def gammau(k: Any, x: Any) -> Variable:
    """Return the integral of `gammal`, but from x to infinity."""
    share = gammaincc(k, x)
    return share * gamma(in_dtype(k, share.dtype))


def chi2sf(x: Any, k: Any) -> Variable:
    """Return the chance that a chi-squared variable with `k` degrees of freedom exceeds `x`."""
    return gammaincc(as_float(k) / 2, maximum(as_float(x), 0) / 2)
