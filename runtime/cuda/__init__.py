"""Running plans on an NVIDIA GPU, or on a simulation of one. Importing this touches no driver."""

from ..gpu.driver import DeviceUnavailable, DriverError, KernelFault
from ..gpu.memory import GpuArray
from ..gpu.replay import GpuDevice
from .discovery import describe, open_cuda
from .simulator import open_simulator

__all__ = [
    "open_cuda",
    "open_simulator",
    "describe",
    "GpuDevice",
    "GpuArray",
    "DeviceUnavailable",
    "DriverError",
    "KernelFault",
]
