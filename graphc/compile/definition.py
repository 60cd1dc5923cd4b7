"""What a function computes, worked out from the arguments of `function`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..core import Constant, SharedVariable, Variable, blame, is_encoded, leaves, refuse
from ..core.encoded import decoded
from ..core.mentions import mentioned_by
from ..core.op import made_at
from ..core.sites import complain
from ..core.substitution import Pairs, as_pairs, as_stand_in, read_replacements, substitute
from ..core.values import convert, require_choice
from ..core.walk import variables_under
from ..core.widening import why_wider
from ..errors import MissingInputError, UnusedInputError
from ..runtime.device import Cell
from .parameters import In, Out, describe


@dataclass(frozen=True)
class Definition:
    """What a function computes, with its givens and default updates applied."""

    inputs: list[In]
    outputs: list[Variable]
    updates: list[tuple[SharedVariable, Variable]]  # At most one for each cell.
    returns: str | list[Any]  # "one", "list", or the keys of a dict.

    @property
    def roots(self) -> list[Variable]:
        return [*self.outputs, *(value for _, value in self.updates)]

    @property
    def shared(self) -> list[SharedVariable]:
        """The shared variables that are read or updated, each once."""
        found = (*leaves(self.roots), *(target for target, _ in self.updates))
        return [variable for variable in dict.fromkeys(found) if isinstance(variable, SharedVariable)]

    def swapped(self, swap: Mapping[Any, Any], keeps_updates: bool) -> Definition:
        """Give the same computation over other shared variables."""
        used = set(self.shared)
        for old, new in swap.items():
            if old not in used:
                cause = f"swap names {old}, which is not a shared variable of this function"
                raise ValueError(blame(cause, "pick from its get_shared()"))
            if not isinstance(new, SharedVariable) or new.type != old.type:
                refuse(f"swap replaces {old} by {new}", f"give a shared variable that is a {old.type}")
        met = dict(swap)
        updates = [
            (swap.get(x, x), substitute([value], met)[0]) for x, value in self.updates if keeps_updates
        ]
        if len({target.cell for target, _ in updates}) < len(updates):
            raise ValueError(blame("swap gives one variable two updates", "swap in another"))
        return replace(self, outputs=substitute(self.outputs, met), updates=updates)


def define(
    inputs: Any,
    outputs: Any,
    updates: Pairs,
    givens: Pairs,
    no_default_updates: bool | Sequence[Variable],
    strict: bool,
    allow_downcast: bool | None,
) -> Definition:
    entries = _read_inputs(inputs, allow_downcast)
    results, returns = _read_outputs(outputs)
    explicit = _read_updates(updates)
    # An input that is computed elsewhere is cut off from what computes it.
    arguments = {entry.variable: _as_leaf(entry.variable) for entry in entries}
    new = arguments | _resolve(read_replacements(givens, "givens", strict), arguments)

    results = substitute(results, new)
    changes = {cell: (target, substitute([value], new)[0]) for cell, (target, value) in explicit.items()}
    pending, seen = [*results, *(value for _, value in changes.values())], set[Variable]()
    defaults: dict[SharedVariable, Variable] = {}
    while pending and no_default_updates is not True:
        found = [v for v in leaves(pending) if isinstance(v, SharedVariable) and v not in seen]
        seen.update(found)
        pending = []
        for target in found:
            default = getattr(target, "default_update", None)
            if default is None or target.cell in explicit or target in (no_default_updates or ()):
                continue
            pending += substitute([as_stand_in(default, target, f"the default update of {target}")], new)
            defaults[target] = pending[-1]
    # Aliases of one variable take turns, as when a batch normalisation is applied twice.
    for target in sorted(defaults, key=_age_of_default_update):
        value = defaults[target]
        if target.cell in changes:
            _check_update(*changes[target.cell])
            [value] = substitute([value], {target: changes[target.cell][1]})
        changes[target.cell] = (target, value)
    for target, value in changes.values():
        _check_update(target, value)
    entries = [replace(entry, variable=arguments[entry.variable]) for entry in entries]
    return Definition(entries, results, list(changes.values()), returns)


def _age_of_default_update(target: SharedVariable) -> int:
    node = getattr(vars(target).get("default_update"), "owner", None)
    return node.serial if node else -1


def check_inputs(definition: Definition, on_unused_input: str, inputs: Any, givens: Pairs) -> None:
    """Raise if an input is missing or spare. The last two arguments are as `define` was given them."""
    require_choice("on_unused_input", on_unused_input, "raise", "warn", "ignore")
    needed = dict.fromkeys(leaves(definition.roots))
    given = {entry.variable for entry in definition.inputs}
    for leaf in needed:
        if leaf not in given and not isinstance(leaf, Constant | SharedVariable):
            cause = f"the function needs {leaf}{made_at(leaf)}, which is not one of its inputs"
            raise MissingInputError(blame(cause, _fix_for_missing(leaf, definition)))
    if on_unused_input == "ignore" or given <= needed.keys():
        return
    mentioned = mentioned_by(definition.roots)
    for old, new in reversed(as_pairs(givens, "givens")):
        if old in mentioned:
            mentioned.update(variables_under([as_stand_in(new, old, "givens")]))
    for position, (entry, written) in enumerate(zip(definition.inputs, inputs, strict=True)):
        if entry.variable not in needed and getattr(written, "variable", written) not in mentioned:
            cause = f"no output or update depends on {describe(definition.inputs, position)}"
            message = blame(cause, "remove it, or pass on_unused_input='ignore'")
            complain(on_unused_input, UnusedInputError, message, stacklevel=3)


def _fix_for_missing(leaf: Variable, definition: Definition) -> str:
    fix = "add it to the inputs, or to givens"
    readers = [target for target, value in definition.updates if leaf in leaves([value])]
    if leaf in leaves(definition.outputs) or not all(hasattr(x, "default_update") for x in readers):
        return fix
    fix += f". Only default updates need it, such as that of {readers[0]}: if a scan's step made those"
    return fix + ", give the function that scan's updates, and to leave them out, give no_default_updates"


def _as_leaf(variable: Variable) -> Variable:
    return variable if variable.owner is None else variable.type(variable.name)


def _read_inputs(inputs: Any, allow_downcast: bool | None) -> list[In]:
    if not isinstance(inputs, list | tuple):
        refuse(f"a function's inputs are {inputs!r}, which is not a list", "put them in one, as in [x]")
    entries: dict[Variable, In] = {}
    for number, item in enumerate(inputs, start=1):
        entry = replace(item) if isinstance(item, In) else In(item)
        variable = entry.variable
        if isinstance(variable, SharedVariable):
            fix = "leave it out, since functions read it themselves; to pass another value, use givens"
            refuse(f"input {number}, {variable}, is a shared variable", fix)
        if not isinstance(variable, Variable) or isinstance(variable, Constant):
            refuse(f"input {number} is {variable!r}", "give a symbolic variable, such as T.matrix()")
        if variable in entries:
            raise UnusedInputError(blame(f"{variable} is an input twice", "list it once"))
        if entry.name is None and entry.autoname:
            entry.name = variable.name
        if entry.allow_downcast is None:
            entry.allow_downcast = allow_downcast
        if entry.value is not None:
            what = f"the default of input {number}"
            array = convert(entry.value, variable.type, what, entry.strict, entry.allow_downcast)
            entry.value = decoded(variable, array.copy())
        entries[variable] = entry
    return list(entries.values())


def _read_outputs(outputs: Any) -> tuple[list[Variable], str | list[Any]]:
    returns: str | list[Any]
    if isinstance(outputs, Mapping):
        items, returns = list(outputs.values()), list(outputs)
    elif isinstance(outputs, list | tuple | None):
        items, returns = list(outputs or ()), "list"
    else:
        items, returns = [outputs], "one"
    variables = [item.variable if isinstance(item, Out) else item for item in items]
    for number, variable in enumerate(variables, start=1):
        if not isinstance(variable, Variable):
            fix = "give a variable, or one flat list of them; T.as_tensor_variable makes one from numbers"
            refuse(f"output {number} is {variable!r}, which is not a symbolic variable", fix)
    return variables, returns


def _read_updates(updates: Pairs) -> dict[Cell, tuple[SharedVariable, Variable]]:
    result: dict[Cell, tuple[SharedVariable, Variable]] = {}
    for target, value in as_pairs(updates, "updates"):
        if not isinstance(target, SharedVariable):
            fix = "update a variable made by graphc.shared; for part of one, use T.set_subtensor"
            refuse(f"{target} is updated, but is not a shared variable", fix)
        if target.cell in result:
            raise ValueError(blame(f"{target} has two updates", "combine them into one"))
        result[target.cell] = (target, as_stand_in(value, target, f"the update of {target}"))
    return result


def _check_update(target: SharedVariable, value: Variable) -> None:
    if value.type == target.type:
        return
    origin = ""
    if is_encoded(target) or is_encoded(value):
        fix = "give an update of the variable's own type, as graphc.sparse makes for a sparse matrix"
    elif value.ndim != target.ndim:
        fix = f"make the update {target.ndim}-d"
    elif value.dtype != target.dtype:
        origin, fix = why_wider(value, target.dtype, f"use T.cast(update, '{target.dtype}')")
    else:
        fix = f"use T.patternbroadcast(update, {target.broadcastable})"
    refuse(f"the shared variable {target} is a {target.type}, but its update is a {value.type}{origin}", fix)


def _resolve(
    givens: Mapping[Variable, Variable], arguments: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """Return each replacement, with the earlier ones made inside it."""
    met = dict(arguments)
    for old, new in givens.items():
        if old in arguments:
            cause = f"{old} is an input, and is also replaced by givens"
            raise RuntimeError(blame(cause, "remove it from one of the two"))
        if old in met:
            cause = f"givens replaces {old}, which an earlier replacement is computed from"
            fix = f"list {old} first, or use graphc.clone to make all the replacements at once"
            raise ValueError(blame(cause, fix))
        [met[old]] = substitute([new], met)
    return {old: met[old] for old in givens}


class Computation(NamedTuple):
    """A prepared graph, as a back end takes it. `stored` are the inputs whose values live in cells."""

    arguments: Sequence[Variable]
    stored: Mapping[Variable, Cell]
    outputs: Sequence[Variable]
    updates: Mapping[Variable, Variable]  # New values for some of `stored`.

    @property
    def results(self) -> list[Variable]:
        return [*self.outputs, *self.updates.values()]
