"""The parts of neural networks."""

from . import abstract_conv, blocksparse, bn, conv, conv3d2d, ctc, neighbours
from .abstract_conv import conv3d, separable_conv2d
from .activations import (
    elu,
    hard_sigmoid,
    log_softmax,
    logsoftmax,
    relu,
    selu,
    sigmoid,
    softmax,
    softmax_with_bias,
    softplus,
    softsign,
    ultra_fast_sigmoid,
)
from .blocksparse import h_softmax
from .bn import batch_normalization
from .conv_gradients import conv2d_grad_wrt_inputs, conv2d_transpose
from .convolution import conv1d, conv2d
from .losses import (
    binary_crossentropy,
    categorical_crossentropy,
    confusion_matrix,
    crossentropy_categorical_1hot,
    crossentropy_softmax_1hot,
    sigmoid_binary_crossentropy,
)

__all__ = [
    "conv1d", "conv2d", "conv3d", "separable_conv2d", "sigmoid", "ultra_fast_sigmoid", "hard_sigmoid",
    "softplus", "softsign", "relu", "elu", "selu", "softmax", "softmax_with_bias", "logsoftmax", "h_softmax",
    "batch_normalization", "conv2d_transpose", "conv2d_grad_wrt_inputs", "categorical_crossentropy",
    "binary_crossentropy", "sigmoid_binary_crossentropy", "crossentropy_categorical_1hot",
    "crossentropy_softmax_1hot", "confusion_matrix", "abstract_conv", "blocksparse", "bn", "conv", "conv3d2d",
    "ctc", "neighbours", "log_softmax",
]  # fmt: skip
