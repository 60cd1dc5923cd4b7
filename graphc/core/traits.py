"""Traits: what passes and tools may assume about a primitive without knowing its class."""

from __future__ import annotations

from enum import Flag, auto


class Trait(Flag):
    """A primitive's `TRAITS` hold at most one kind, and any of the promises. Ask with `node.has(...)`.

    An operation with no traits is treated with full caution: it may be costly, may fail, and stays in place.
    """

    # Kinds.
    SIZE = auto()  # It is made from sizes alone, and reads no elements.
    STRIDED = auto()  # It is its first input under other strides, so even NumPy copies nothing.
    REGROUPS = auto()  # It is its first input in other axes, which may take a copy.
    MARKER = auto()  # It is its first input, with a check or another derivative.
    LOOKUP = auto()  # It picks elements of its first input by indices that are data.
    ASSEMBLES = auto()  # It puts the elements of its inputs, or adds them, into one larger tensor.
    CONVERTS = auto()  # It changes the dtype.
    COMPUTES = auto()  # It does a little arithmetic for each element.
    REDUCES = auto()  # It combines or compares elements along axes.
    PRODUCT = auto()  # It sums products of its first two inputs, and has a field `precision`.

    # Promises.
    NEVER_FAILS = auto()  # No data makes it fail, so it may run where the program would not have run it.
    FOLDABLE = auto()  # On constants it is worth computing while compiling.

    # Families of kinds, for asking.
    VIEW = STRIDED | REGROUPS
    SELECTS = VIEW | MARKER | LOOKUP  # Every element of the result is one of the first input's.
    MOVES = SELECTS | ASSEMBLES
    ARITHMETIC = COMPUTES | REDUCES | PRODUCT
