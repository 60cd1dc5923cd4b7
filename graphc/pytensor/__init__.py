"""A back end for PyTensor and PyMC. Importing it registers the mode "GRAPHC": see `docs/pymc.md`."""

from .versions import require_pytensor

require_pytensor()

from .linker import MODE, GraphcLinker, compiled  # noqa: E402

__all__ = ["MODE", "GraphcLinker", "compiled"]
