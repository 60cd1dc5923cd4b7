"""Which releases of PyTensor the back end works with. Their operations change between minor releases."""

from __future__ import annotations

SUPPORTED = ("3.4",)
_FIX = "run `pip install 'graphc-compiler[pytensor]'`, on Python 3.12 or later"


def require_pytensor() -> None:
    try:
        import pytensor
    except ModuleNotFoundError as error:
        if error.name != "pytensor":
            raise
        raise ImportError(f"graphc.pytensor needs PyTensor, which is not installed.\nFix: {_FIX}.") from None
    if ".".join(pytensor.__version__.split(".")[:2]) not in SUPPORTED:
        cause = f"graphc works with PyTensor {' and '.join(SUPPORTED)}, but this is {pytensor.__version__}"
        raise ImportError(f"{cause}.\nFix: {_FIX}.")
