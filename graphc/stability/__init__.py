"""Numerical stabilisation: formulas that overflow or cancel as written get a stable form.

`function` computes the forms in their place, and `grad` differentiates them, so a value and its derivative
always come from the same formula.
"""

from .forms import StableForms, stabilize

__all__ = ["StableForms", "stabilize"]
