"""What the user is told when a function needs float64, and the device has none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...codegen.gpu.single_precision import NeedsFloat64
from ...core.sites import user_site
from ...errors import report


@contextlib.contextmanager
def float64_explained() -> Iterator[None]:
    try:
        yield
    except NeedsFloat64 as error:
        if error.function:
            cause = f"{error.function} is computed in float64, which this OpenCL device does not have"
            fix = "run this function with device=cpu, or on a device that `graphc doctor` lists with float64"
        else:
            cause = "this computes in float64, which this OpenCL device does not have"
            fix = (
                "set floatX=float32 and make shared variables float32; cast integers to float32 before a "
                "mean, a division or arithmetic with floats, where they give float64; or use device=cpu"
            )
        raise TypeError(report((*error.sites, user_site())[0], cause, fix)) from None
