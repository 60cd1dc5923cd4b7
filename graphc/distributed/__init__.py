"""Training on several cores, GPUs and machines: every rank of an MPI job runs the same program."""

from .interface import broadcast, mean, rank, shard, size

__all__ = ["rank", "size", "shard", "broadcast", "mean"]
