"""Random variables. One seed gives the same bits on every device, and with any number of threads."""

from .tensor.sampling.streams import MRG_RandomStreams, RandomStreams

__all__ = ["MRG_RandomStreams", "RandomStreams"]
