"""Running plans on an OpenCL device, through PyOpenCL. Importing this touches no driver."""

from .discovery import best_gpu, describe, open_opencl

__all__ = ["open_opencl", "best_gpu", "describe"]
