"""Replaying plans on any GPU. `cuda` and `opencl` each supply a `Driver` for it."""
