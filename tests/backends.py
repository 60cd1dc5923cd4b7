"""The back ends that tests run on. GRAPHC_TEST_BACKENDS names others, as in `cuda,interpreter`."""

import os

import numpy as np

# The settings that select each one. A name that is not here is taken as a device.
BACKENDS = {
    "interpreter": {"mode": "FAST_COMPILE", "device": "cpu"},
    "cpu": {"mode": "FAST_RUN", "device": "cpu"},
    "cuda-sim": {"mode": "FAST_RUN", "device": "cuda-sim"},
}


def chosen():
    return os.environ.get("GRAPHC_TEST_BACKENDS", "").replace(",", " ").split() or list(BACKENDS)


def compiled():
    return [name for name in chosen() if name != "interpreter"]


def gpus():
    return [name for name in chosen() if name.startswith(("cuda", "opencl"))]


def cuda_gpus():
    return [name for name in chosen() if name.startswith("cuda")]


def cards():
    """Those behind NVIDIA's driver, which may have cuBLAS and cuDNN."""
    return [name for name in cuda_gpus() if name != "cuda-sim"]


def settings(name):
    return BACKENDS.get(name, {"mode": "FAST_RUN", "device": name})


def assert_same(got, want, tolerance=0.0, note=""):
    """Equal in dtype and shape, and in value: exactly, or for floats within `tolerance` of 1 + |want|."""
    want = np.asarray(want)
    assert type(got) is np.ndarray, f"{type(got)} is not an array\n{note}"
    assert (got.dtype, got.shape) == (want.dtype, want.shape), note
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=note)
    else:
        np.testing.assert_array_equal(got, want, err_msg=note)
