"""`pydotprint` and the notebook's view of a function, which Graphviz lays out."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from ..core import blame
from .drawing import Drawing

_FORMATS = ("png", "svg", "pdf", "dot")
_MOST_BOXES_IN_A_NOTEBOOK = 400  # Laying out more would hold up the cell, for a picture too small to read.


def _render(drawing: Drawing, format: str) -> bytes:
    text = drawing.dot().encode()
    if format == "dot":
        return text
    if shutil.which("dot") is None:
        fix = "install Graphviz (`apt install graphviz` or `brew install graphviz`), or pass format='dot'"
        raise RuntimeError(blame("pictures need the program `dot`, which is not on PATH", fix))
    done = subprocess.run(["dot", f"-T{format}"], input=text, capture_output=True)
    if done.returncode:
        cause = f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}"
        raise RuntimeError(blame(cause, "draw a part of the graph, or pass format='dot'"))
    return done.stdout


def pydotprint(
    fct: Any,
    outfile: str | os.PathLike[str] | None = None,
    compact: bool = True,
    format: str | None = None,
    with_ids: bool = False,
    high_contrast: bool = True,
    cond_highlight: Any = None,
    colorCodes: Any = None,
    max_label_size: int = 70,
    scan_graphs: bool = False,
    var_with_name_simple: bool = False,
    print_output_file: bool = True,
    return_image: bool = False,
) -> bytes | None:
    """Draw variables as they were written, or a function as it runs, with a box round each fused kernel.

    A function has kernels once it has been called. Theano's other arguments choose among its styles, and
    have no effect here.

    Args:
        fct: A function, a variable, or a list of variables.
        outfile: The file to write, by default `graph.png`. It gains the format's suffix if it lacks it.
        compact: Leave out operations' settings, and in a large function make each kernel a single box.
        format: "png", "svg", "pdf" or "dot". By default as the file's suffix says, or else "png".
        max_label_size: Longer names are cut short.
        print_output_file: Say where the picture is.
        return_image: Give the picture's bytes, and write no file.
    """
    path = os.fspath(outfile or "graph")
    suffix = Path(path).suffix[1:].lower()
    format = format or (suffix if suffix in _FORMATS else "png")
    if format not in _FORMATS:
        raise ValueError(blame(f"format is {format!r}", f"use one of {', '.join(_FORMATS)}"))
    image = _render(Drawing(fct, max(max_label_size, 4), compact), format)
    if return_image:
        return image
    path += "" if suffix == format else f".{format}"
    Path(path).write_bytes(image)
    if print_output_file:
        print(f"Wrote {path}")
    return None


def notebook_view(function: Any) -> str | None:
    """Return SVG, or None for the notebook to show the function's `repr`."""
    drawing = Drawing(function)
    if drawing.box_count > _MOST_BOXES_IN_A_NOTEBOOK or shutil.which("dot") is None:
        return None
    return _render(drawing, "svg").decode()
