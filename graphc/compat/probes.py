"""What libraries ask before they choose a GPU path.

`theano.gpuarray` is on wherever graphc runs on a GPU, or rehearses for one. Its functions work on a CPU too,
so it is also on under `dnn.enabled=True`, and for the modules that would otherwise refuse to be imported. The
older `theano.sandbox.cuda` is always off, since libraries answer it by compiling CUDA of their own.
"""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

from ..compile.devices import configured_gpu
from ..compile.options import REHEARSAL
from ..core.configuration import config

_NEED_A_GPU = ("lasagne.layers.dnn", "lasagne.layers.corrmm")

cuda_available = cuda_enabled = False
enable_sparse = find_spec("scipy") is not None


def _asker() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("graphc."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def dnn_present() -> bool:
    is_wanted = str(config.dnn.enabled) == "True" or _asker() in _NEED_A_GPU
    return is_wanted or REHEARSAL in os.environ or configured_gpu() is not None


def dnn_available(context_name: str | None = None) -> bool:
    return dnn_present()


def old_dnn_available() -> bool:
    return False


# The reason for an answer of False.
vars(dnn_present)["msg"] = vars(dnn_available)["msg"] = (
    "graphc's device is not a GPU, and dnn.enabled is not True"
)
vars(old_dnn_available)["msg"] = "graphc keeps theano.sandbox.cuda off, though its dnn functions work"


def __getattr__(name: str) -> bool:
    if name == "pygpu_activated":  # Late, since the answer starts the GPU.
        return dnn_present()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
