"""Input variables by rank and dtype. Every name without an underscore is part of `graphc.tensor`.

The prefixes are b (int8), w (int16), i (int32), l (int64), f (float32) and d (float64).
"""

import typing as _typing

from ..core import types as _types
from ..core import variable as _variable


class _Rank:
    """Makes an input with these axes. Its dtype is `config.floatX` unless given."""

    def __init__(self, *broadcastable: bool) -> None:
        self.broadcastable = broadcastable

    def __call__(self, name: str | None = None, dtype: _typing.Any = None) -> _variable.Variable:
        return _types.TensorType(dtype, self.broadcastable)(name)


class _Several:
    """Makes a list of inputs: `matrices(2)`, `matrices("xy")` or `matrices("x", "y")`."""

    def __init__(self, make: _Rank | _types.TensorType) -> None:
        self.make = make

    def __call__(self, *names: _typing.Any) -> _typing.Any:
        if len(names) == 1 and isinstance(names[0], int):
            return [self.make() for _ in range(names[0])]
        made = [self.make(name) for name in (names[0] if len(names) == 1 else names)]
        return made[0] if len(made) == 1 else made


def _typed(rank: _Rank) -> list[_types.TensorType]:
    return [_types.TensorType(dtype, rank.broadcastable) for dtype in (*_types.SIGNED, "float32", "float64")]


def _plurals(rank: _Rank) -> list[_Several]:
    return [_Several(rank), *map(_Several, _typed(rank))]


scalar = _Rank()
vector = _Rank(False)
row = _Rank(True, False)
col = _Rank(False, True)
matrix = _Rank(False, False)
tensor3 = _Rank(False, False, False)
tensor4 = _Rank(False, False, False, False)
tensor5 = _Rank(*[False] * 5)
tensor6 = _Rank(*[False] * 6)
tensor7 = _Rank(*[False] * 7)

bscalar, wscalar, iscalar, lscalar, fscalar, dscalar = _typed(scalar)
bvector, wvector, ivector, lvector, fvector, dvector = _typed(vector)
brow, wrow, irow, lrow, frow, drow = _typed(row)
bcol, wcol, icol, lcol, fcol, dcol = _typed(col)
bmatrix, wmatrix, imatrix, lmatrix, fmatrix, dmatrix = _typed(matrix)
btensor3, wtensor3, itensor3, ltensor3, ftensor3, dtensor3 = _typed(tensor3)
btensor4, wtensor4, itensor4, ltensor4, ftensor4, dtensor4 = _typed(tensor4)
btensor5, wtensor5, itensor5, ltensor5, ftensor5, dtensor5 = _typed(tensor5)
btensor6, wtensor6, itensor6, ltensor6, ftensor6, dtensor6 = _typed(tensor6)
btensor7, wtensor7, itensor7, ltensor7, ftensor7, dtensor7 = _typed(tensor7)

scalars, bscalars, wscalars, iscalars, lscalars, fscalars, dscalars = _plurals(scalar)
vectors, bvectors, wvectors, ivectors, lvectors, fvectors, dvectors = _plurals(vector)
rows, brows, wrows, irows, lrows, frows, drows = _plurals(row)
cols, bcols, wcols, icols, lcols, fcols, dcols = _plurals(col)
matrices, bmatrices, wmatrices, imatrices, lmatrices, fmatrices, dmatrices = _plurals(matrix)
tensor3s, btensor3s, wtensor3s, itensor3s, ltensor3s, ftensor3s, dtensor3s = _plurals(tensor3)
tensor4s, btensor4s, wtensor4s, itensor4s, ltensor4s, ftensor4s, dtensor4s = _plurals(tensor4)
tensor5s, btensor5s, wtensor5s, itensor5s, ltensor5s, ftensor5s, dtensor5s = _plurals(tensor5)
tensor6s, btensor6s, wtensor6s, itensor6s, ltensor6s, ftensor6s, dtensor6s = _plurals(tensor6)
tensor7s, btensor7s, wtensor7s, itensor7s, ltensor7s, ftensor7s, dtensor7s = _plurals(tensor7)
