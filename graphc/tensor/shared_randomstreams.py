"""Where Theano keeps `RandomStreams`."""

from .sampling.streams import RandomStreams

__all__ = ["RandomStreams"]
