"""The two settings that every new node reads, and how a compiler pass is kept from reading the user's.

Passes build nodes with the same operators as users do, some of them long after their function was made.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .store import config

_pinned_floatX: ContextVar[str | None] = ContextVar("floatX", default=None)


@contextmanager
def pinned(floatX: str) -> Iterator[None]:
    """Build this thread's nodes with that `floatX` and without test values, whatever `config` holds."""
    token = _pinned_floatX.set(floatX)
    try:
        yield
    finally:
        _pinned_floatX.reset(token)


def default_float() -> str:
    """Return the `floatX` of a node that is built now."""
    return _pinned_floatX.get() or config.floatX


def wants_test_values() -> bool:
    """Say whether a node that is built now is to be evaluated at once."""
    return _pinned_floatX.get() is None and config.compute_test_value != "off"
