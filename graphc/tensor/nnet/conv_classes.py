"""Theano's classes for a convolution and its two gradients."""

from __future__ import annotations

from typing import Any, ClassVar

from ...core import Variable, as_variable, blame
from ...core.ops.convolution import OPERANDS, Border, Convolution, Role
from ...core.public import Public, refuse_own_methods
from ..arguments import as_integers, as_sizes, describe, is_several
from .unshared import convolve


def _border(mode: Any, rank: int) -> Border:
    if isinstance(mode, str):
        named: dict[str, Border] = {"valid": ((0, 0),) * rank, "full": "full", "half": "half"}
        if mode in named:
            return named[mode]
    elif len(axes := mode if is_several(mode) else [mode] * rank) == rank:
        pairs = (as_integers(axis, 2, 0, "the border of an axis") for axis in axes)
        return tuple((before, after) for before, after in pairs)
    fix = "give 'valid', 'full', 'half' (which keeps the size for odd filters), a number of zeros, "
    fix += f"or for each of the {rank} axes a number or a (before, after) pair"
    raise ValueError(blame(f"border_mode is {mode!r}", fix))


class _AbstractConv(metaclass=Public):
    """The settings of a convolution. Calling it on tensors applies it."""

    rank: ClassVar[int]
    role: ClassVar[Role]
    unshared = False

    def __init__(
        self,
        imshp: Any = None,
        kshp: Any = None,
        border_mode: Any = "valid",
        subsample: Any = 1,
        filter_flip: bool = True,
        filter_dilation: Any = 1,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        if unshared:
            if self.rank != 2:
                raise NotImplementedError(
                    blame("only 2-d convolutions can be unshared", "leave unshared out")
                )
            self.unshared = True
        for shape, count in ((imshp, self._axes("images")), (kshp, self._axes("filters"))):
            if is_several(shape) and len(shape) != count:
                fix = f"give {count} lengths, with None for unknown ones, or leave it out"
                raise ValueError(blame(f"{tuple(shape)} is no shape for a {self.rank}-d convolution", fix))
        self._op = Convolution(
            self.role,
            _border(border_mode, self.rank),
            as_integers(subsample, self.rank, 1, "subsample"),
            as_integers(filter_dilation, self.rank, 1, "filter_dilation"),
            as_integers(num_groups, 1, 1, "num_groups")[0],
            bool(filter_flip),
        )

    def _axes(self, role: Role) -> int:
        return 2 + self.rank * (2 if self.unshared and role == "filters" else 1)

    def _apply(self, a: Any, b: Any, *sizes: Variable) -> Variable:
        refuse_own_methods(self)
        tensors = [as_variable(a), as_variable(b)]
        for x, role in zip(tensors, OPERANDS[self.role], strict=True):
            if x.ndim != self._axes(role):
                cause = f"{self._op.name} needs {self._axes(role)} axes in its {role}, but got {describe(x)}"
                outputs = (
                    "output channels, output rows, output columns" if self.unshared else "output channels"
                )
                leading = f"{outputs}, channels" if role == "filters" else "samples, channels"
                raise TypeError(blame(cause, f"reshape it to ({leading}, and {self.rank} lengths)"))
        return convolve(self._op, *tensors, *sizes) if self.unshared else self._op(*tensors, *sizes)


class _Forward(_AbstractConv):
    role = "output"

    def __call__(self, img: Any, kern: Any) -> Variable:
        return self._apply(img, kern)


class _GradInputs(_AbstractConv):
    role = "images"

    def __call__(self, kern: Any, topgrad: Any, shape: Any) -> Variable:
        """Return the gradient for images whose spatial lengths are `shape`: a transposed convolution."""
        return self._apply(kern, topgrad, *as_sizes(shape, self.rank))


class _GradWeights(_AbstractConv):
    role = "filters"

    def __call__(self, img: Any, topgrad: Any, shape: Any) -> Variable:
        """Return the gradient for filters whose spatial lengths are `shape`."""
        return self._apply(img, topgrad, *as_sizes(shape, self.rank))


class AbstractConv1d(_Forward):
    rank = 1


class AbstractConv2d(_Forward):
    """A 2-d convolution. Call an instance on images and filters."""

    rank = 2


class AbstractConv3d(_Forward):
    """A 3-d convolution. Call an instance on images and filters."""

    rank = 3


class AbstractConv2d_gradInputs(_GradInputs):
    """The gradient of a 2-d convolution for its images."""

    rank = 2


class AbstractConv3d_gradInputs(_GradInputs):
    """The gradient of a 3-d convolution for its images."""

    rank = 3


class AbstractConv2d_gradWeights(_GradWeights):
    """The gradient of a 2-d convolution for its filters."""

    rank = 2


class AbstractConv3d_gradWeights(_GradWeights):
    """The gradient of a 3-d convolution for its filters."""

    rank = 3
