"""Pickling, as versioned plain data. `docs/storage.md` describes the format.

Every pickle names `graphc.storage.load`, so that name can never move. Nothing else here is named by one.
"""

from . import names
from .reading import load
from .variables import reduce_variable
from .writing import register

__all__ = ["load", "reduce_variable"]

names.publish_member(load, __name__, "load")
register()
