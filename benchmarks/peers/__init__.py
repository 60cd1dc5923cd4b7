"""Each system's own best ordinary way to run a workload."""

from __future__ import annotations

from .common import ADAM_RATE, Job, Ops, Setting
from .with_theano import PyTensor, Theano

OURS = ("graphc", "baseline")
TORCH_FORMS = {"torch": "eager", "inductor": "compiled", "cudagraph": "captured"}
SYSTEMS = (*OURS, *TORCH_FORMS, "jax", "pytensor", "theano")

__all__ = ["ADAM_RATE", "OURS", "SYSTEMS", "Job", "Ops", "Setting", "Theano", "open_system"]


def open_system(system: str, setting: Setting) -> Ops:
    """Import one of SYSTEMS and set it up. Raise NotImplementedError if it has nothing like the setting."""
    if system in TORCH_FORMS:
        from .with_torch import Torch

        return Torch(TORCH_FORMS[system], setting)
    if system == "jax":
        from .with_jax import Jax

        return Jax(setting)
    if system == "pytensor":
        return PyTensor(system, setting)
    return Theano("graphc" if system in OURS else system, setting)
