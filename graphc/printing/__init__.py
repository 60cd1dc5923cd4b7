"""Showing graphs, functions and values. `docs/debugging.md` has examples."""

from ..extending.printing import Print
from .formulas import pp
from .pictures import pydotprint
from .trees import debugprint

pprint = pp

__all__ = ["debugprint", "pp", "pprint", "pydotprint", "Print"]
