"""`export_onnx`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from ..compile.definition import Definition
from ..compile.functions import Function
from ..core import SharedVariable, Variable, blame, is_encoded, leaves, refuse
from ..core.configuration.pinning import pinned
from ..errors import ExportError, os_error
from ..passes.pipeline import prepare, run_passes
from ..runtime.device import Cell
from ..runtime.extents import Extent
from ..runtime.snapshots import Snapshot
from . import refusals
from .biases import fuse_biases
from .files import write_model
from .names import Names
from .protobuf import Model, as_message
from .rules import RULES
from .scope import Scope
from .values import Dims, OnnxGraph, OnnxValue, refused


def export_onnx(function: Function, path: str | os.PathLike[str], *, float32: bool = False) -> None:
    """Write a function as an ONNX model, with the values that its shared variables have now.

    An earlier file at `path` is replaced only if all goes well. `docs/onnx.md` has the details.

    Args:
        function: One that `graphc.function` made, without updates.
        float32: Make everything that is float64 float32, inputs and outputs too. Engines are fast only then.

    Example:
        graphc.export_onnx(graphc.function([x], probabilities), "model.onnx")
    """
    if not isinstance(function, Function):
        fix = "give what graphc.function(inputs, outputs) returns"
        refuse(f"export_onnx is given a {type(function).__name__}, which is not a compiled function", fix)
    if not isinstance(path, str | os.PathLike):
        refuse(f"export_onnx is given a {type(path).__name__} as the path", "give a file's name")
    if find_spec("onnx") is None:
        fix = "run `pip install onnx`, or install graphc with its [onnx] extra"
        raise ImportError(blame("export_onnx needs the onnx package", fix))
    cells = [x.cell for x in leaves(function.definition.roots) if isinstance(x, SharedVariable)]
    # Another thread may be training.
    with Snapshot(cells) as snapshot, pinned(function.compile_options.floatX):
        _write(_translated(function.definition, str(function.name or "graphc"), float32, snapshot), path)


def _write(model: Model, path: str | os.PathLike[str]) -> None:
    values = [value for body in model.body.with_inner() for value in body.values()]
    for value in values:
        if value.node and value.node.refusal:
            raise value.node.refusal
    for caution in dict.fromkeys(value.caution for value in values if value.caution):
        warnings.warn(caution, stacklevel=3)
    fuse_biases(model.body)
    try:
        write_model(*as_message(model), Path(path))
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror}. Any earlier file there is unchanged"
        fix = "name a file in a folder that exists, that you can write and that has room"
        raise os_error(error.errno, blame(cause, fix)) from None


def _is_generator(x: SharedVariable) -> bool:
    """Return whether it is a random stream's state, which a function advances even if no output uses the
    draw.
    """
    return hasattr(x, "default_update") and (x.dtype, x.ndim) == ("uint64", 0)


def _check(definition: Definition) -> None:
    for target, value in definition.updates:
        if not _is_generator(target):
            raise refusals.of_update(target, value)
    if not definition.outputs:
        raise ExportError(blame("the function has no outputs to export", "give it one"))
    for x in (*(entry.variable for entry in definition.inputs), *definition.outputs):
        if is_encoded(x):
            raise refusals.of_sparse(x)


def _bind_shared(scope: Scope, definition: Definition, roots: Sequence[Variable], snapshot: Snapshot) -> None:
    values: dict[Cell, OnnxValue] = {}
    for target, update in definition.updates:
        [values[target.cell]] = refused(refusals.of_update(target, update), [target.dtype])
    for x in leaves(roots):
        if not isinstance(x, SharedVariable):
            continue
        if is_encoded(x):
            [values[x.cell]] = refused(refusals.of_sparse(x), [x.dtype])
        elif x.cell not in values:
            value = values[x.cell] = scope.constant(snapshot.read(x.cell), x)
            value.name, value.source = x.name, value
        scope.bind(x, values[x.cell])


def _dims(scope: Scope, x: Variable, free: Mapping[Extent, str]) -> Dims:
    return [n if isinstance(n, int) else scope.required.get(n, free.get(n)) for n in scope.shapes[x]]


def _translated(definition: Definition, title: str, float32: bool, snapshot: Snapshot) -> Model:
    _check(definition)
    roots = run_passes("adapt", prepare(definition.outputs))
    scope = Scope(RULES, float32)
    # Axes with one name are a promise of equal lengths, so each gets its own.
    free: dict[Extent, str] = {}
    axis_names = Names([])
    defaults = {}
    for entry in definition.inputs:
        value = OnnxValue(scope.dtype(entry.variable.dtype))
        scope.bind(entry.variable, value)
        for axis, extent in enumerate(scope.shapes[entry.variable]):
            free[extent] = axis_names.take(f"{entry.name or 'input'}_axis{axis}", "")
        if entry.value is not None:
            defaults[value] = entry.value.astype(value.dtype)
    _bind_shared(scope, definition, roots, snapshot)
    results = scope.translate(roots)
    inputs = [entry.variable for entry in definition.inputs]
    for extent in free.keys() & scope.required.keys():  # Engines check the lengths that inputs declare.
        scope.settle(extent, scope.required[extent])
    results = scope.checked(results)
    body = OnnxGraph(
        [(scope.values[x], _dims(scope, x, free)) for x in inputs],
        [(value, _dims(scope, x, free)) for value, x in zip(results, roots, strict=True)],
    )
    keys = definition.returns
    return Model(
        body,
        title,
        [entry.name or entry.variable.name for entry in definition.inputs],
        [x.name for x in definition.outputs] if isinstance(keys, str) else keys,
        defaults,
    )
