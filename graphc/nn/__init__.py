"""Layers, with PyTorch's names, arguments and weight layouts. `docs/nn.md` describes them."""

from .attending import Attention, attention
from .convolution import AvgPool2d, Conv1d, Conv2d, MaxPool2d
from .layers import GELU, Dropout, Embedding, Flatten, Linear, ReLU, dropout, gelu, relu
from .losses import cross_entropy
from .module import Module, Sequential
from .normalisation import BatchNorm, BatchNorm1d, BatchNorm2d, LayerNorm, RMSNorm
from .randomness import manual_seed
from .recurrent import GRU, LSTM

__all__ = [
    "Module", "Sequential", "manual_seed",
    "Linear", "Embedding", "Conv1d", "Conv2d", "MaxPool2d", "AvgPool2d", "Flatten", "Dropout", "ReLU", "GELU",
    "LayerNorm", "RMSNorm", "BatchNorm", "BatchNorm1d", "BatchNorm2d", "Attention", "LSTM", "GRU",
    "relu", "gelu", "dropout", "attention", "cross_entropy",
]  # fmt: skip
