"""The walks of `theano.gof.graph`, in Theano's order, on which the order of a model's parameters depends."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from ..compile import clone as replaced
from ..core import Apply, Constant, Variable, blame, toposort
from ..core.public import Public
from ..core.walk import variables_under

Variables = Iterable[Variable]


def stack_search(
    start: Iterable[Any], expand: Callable[[Any], Any], mode: str = "bfs", build_inv: bool = False
) -> Any:
    """Return all that `expand` leads to from `start`. With `build_inv`, also what led to each."""
    if mode not in ("bfs", "dfs"):
        raise ValueError(blame(f"mode is {mode!r}", "use 'bfs' or 'dfs'"))
    pending = deque(start)
    found: dict[int, Any] = {}
    led_from: dict[Any, list[Any]] = {}
    while pending:
        item = pending.popleft() if mode == "bfs" else pending.pop()
        if id(item) in found:
            continue
        found[id(item)] = item
        for following in expand(item) or ():
            pending.append(following)
            if build_inv:
                led_from.setdefault(following, []).append(item)
    return (list(found.values()), led_from) if build_inv else list(found.values())


def ancestors(variable_list: Variables, blockers: Variables | None = None) -> list[Variable]:
    """Return these and all under them, depth first: from the last of these, and from each
    node's first input.
    """
    stop = set(blockers or ())
    found: list[Variable] = stack_search(
        variable_list, lambda v: v.owner and v not in stop and v.owner.inputs[::-1], "dfs"
    )
    return found


def graph_inputs(variable_list: Variables, blockers: Variables | None = None) -> list[Variable]:
    """Return the inputs, constants and shared variables that these need, in the order of `ancestors`."""
    return [variable for variable in ancestors(variable_list, blockers) if variable.owner is None]


def variables(i: Variables, o: Variables) -> list[Variable]:
    """Return all between the inputs `i` and the outputs `o`, with the unused outputs of the nodes there."""
    stop = set(i)
    found: list[Variable] = stack_search(
        o, lambda v: v.owner and v not in stop and [*v.owner.inputs, *v.owner.outputs][::-1], "dfs"
    )
    return found


def orphans(i: Variables, o: Variables) -> list[Variable]:
    """Return the leaves that `o` needs besides `i`."""
    stop = set(i)
    return [v for v in variables(stop, o) if v.owner is None and v not in stop]


def variables_and_orphans(i: Sequence[Variable], o: Sequence[Variable]) -> tuple[list[Variable], ...]:
    return variables(i, o), orphans(i, o)


def ops(i: Variables, o: Variables) -> set[Apply]:
    return set(toposort(o, set(i)))


def list_of_nodes(inputs: Variables, outputs: Variables) -> list[Apply]:
    """Return the nodes between inputs and outputs, breadth first from the outputs."""
    stop = set(inputs)

    def owners(variables: Variables) -> list[Apply]:
        return [v.owner for v in variables if v.owner and stop.isdisjoint(v.owner.outputs)]

    found: list[Apply] = stack_search(owners(outputs), lambda node: owners(node.inputs))
    return found


def is_in_ancestors(l_node: Apply, f_node: Apply) -> bool:
    return f_node in toposort(l_node.outputs)


def general_toposort(outputs: Iterable[Any], deps: Callable[[Any], Iterable[Any] | None]) -> list[Any]:
    """Return all that `deps` leads to from the outputs, each after what it depends on."""
    import graphlib

    found, readers = stack_search(outputs, deps, "dfs", build_inv=True)
    sorter: Any = graphlib.TopologicalSorter(dict.fromkeys(found, ()))  # Ties keep the order of the search.
    for item, following in readers.items():
        for reader in following:
            sorter.add(reader, item)
    return list(sorter.static_order())


def io_toposort(
    inputs: Variables, outputs: Variables, orderings: Mapping[Apply, Iterable[Apply]] | None = None
) -> list[Apply]:
    """Return the nodes in an order in which they can run, each also after those that `orderings` lists for
    it.
    """
    stop = set(inputs)
    nodes = toposort(outputs, stop)
    if not orderings:
        return nodes
    return general_toposort(
        nodes, lambda n: [*(v.owner for v in n.inputs if v.owner and v not in stop), *orderings.get(n, ())]
    )


def io_connection_pattern(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[list[bool]]:
    """Say, for each input, whether its values, and not just its sizes, reach each output."""
    stop = set(inputs)

    def sources(v: Variable) -> list[Variable]:
        node = None if v in stop else v.owner
        return [node.inputs[k] for k in node.op.connected(node, v.index)] if node else []

    reached = [set(stack_search([output], sources)) for output in outputs]
    return [[variable in found for found in reached] for variable in inputs]


def as_string(
    i: Variables,
    o: Sequence[Variable],
    leaf_formatter: Callable[[Variable], str] = str,
    node_formatter: Callable[[Apply, list[str]], str] = lambda node, texts: f"{node.op}({', '.join(texts)})",
) -> list[str]:
    """Write each output as nested calls. A node that is read twice is first `*1 -> f(x)`, and then `*1`."""
    stop = set(i)
    read = [*o, *(source for node in toposort(o, stop) for source in node.inputs)]
    readers = Counter(v.owner for v in read if v not in stop)
    labels: dict[Apply, str] = {}

    def text(v: Variable) -> str:
        if v in stop or not (node := v.owner):
            return leaf_formatter(v)
        which = f"::{v.index}" * (len(node.outputs) > 1)
        if node in labels:
            return labels[node] + which
        label = labels.setdefault(node, f"*{len(labels) + 1}") + " -> " if readers[node] > 1 else ""
        return label + node_formatter(node, list(map(text, node.inputs))) + which

    return list(map(text, o))


def view_roots(r: Variable) -> list[Variable]:
    """Return `r` alone, since no variable of a graph shares memory with another."""
    return [r]


def clone_get_equiv(
    inputs: Variables,
    outputs: Sequence[Variable],
    copy_inputs: bool = True,
    copy_orphans: bool = True,
    memo: dict[Any, Any] | None = None,
) -> dict[Any, Any]:
    """Copy a graph. Gives the copy of each variable and node, added to `memo`."""
    memo = {} if memo is None else memo
    given = set(inputs)
    for variable in (*given, *orphans(given, outputs)):
        copied = copy_inputs if variable in given else copy_orphans
        memo.setdefault(variable, variable.clone() if copied else variable)
    for node in toposort(outputs, given):
        twin = Apply(node.op, [memo[v] for v in node.inputs], list(map(Variable.clone, node.outputs)))
        for old, new in zip((node, *node.outputs), (twin, *twin.outputs), strict=True):
            memo.setdefault(old, new)
    return memo


def clone(
    i: Sequence[Variable], o: Sequence[Variable], copy_inputs: bool = True, copy_orphans: bool | None = None
) -> tuple[list[Variable], list[Variable]]:
    """Return the inputs and outputs of a copy of the graph between them."""
    new = clone_get_equiv(i, o, copy_inputs, copy_inputs if copy_orphans is None else copy_orphans)
    return [new[variable] for variable in i], [new[variable] for variable in o]


def equal_computations(
    xs: Sequence[Variable],
    ys: Sequence[Variable],
    in_xs: Sequence[Variable] | None = None,
    in_ys: Sequence[Variable] | None = None,
) -> bool:
    """Give whether both lists apply the same operations to the same leaves, taking `in_xs` to be `in_ys`."""
    in_xs, in_ys = list(in_xs or ()), list(in_ys or ())
    if [v.type for v in in_xs] != [v.type for v in in_ys]:
        return False
    numbers: dict[Hashable, int] = {}

    def numbered(outputs: Sequence[Variable], inputs: list[Variable]) -> list[int]:
        known = {variable: -1 - position for position, variable in enumerate(inputs)}
        for v in variables_under(outputs, known):
            key: Hashable = v
            if v in known:
                continue
            if v.owner:
                key = (v.owner.op, v.index, *(known[source] for source in v.owner.inputs))
            elif isinstance(v, Constant):
                key = (v.type, v.data.shape, v.data.tobytes())
            known[v] = numbers.setdefault(key, len(numbers))
        return [known[output] for output in outputs]

    return numbered(xs, in_xs) == numbered(ys, in_ys)


def is_same_graph(var1: Variable, var2: Variable, givens: Any = None, debug: bool = False) -> bool:
    """Return whether both are written the same, once `givens` has replaced variables in each."""
    first, second = replaced([var1, var2], givens)
    return equal_computations([first], [second])


class FunctionGraph(metaclass=Public):
    """The graph between some inputs and outputs, to read. Nothing can be replaced in it."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], *, clone: bool = True
    ) -> None:
        new = clone_get_equiv(inputs, outputs) if clone else {}
        self.inputs = [new.get(variable, variable) for variable in inputs]
        self.outputs = [new.get(variable, variable) for variable in outputs]

    def toposort(self) -> list[Apply]:
        return io_toposort(self.inputs, self.outputs)

    @property
    def apply_nodes(self) -> set[Apply]:
        return set(self.toposort())

    @property
    def variables(self) -> set[Variable]:
        return {*self.inputs, *variables(self.inputs, self.outputs)}

    def clients(self, r: Variable) -> list[tuple[Apply | str, int]]:
        """Return each reader of `r`, a node or "output", with the position at which it reads it."""
        readers: list[tuple[Apply | str, list[Variable]]] = [(node, node.inputs) for node in self.toposort()]
        readers.append(("output", self.outputs))
        return [(reader, k) for reader, sources in readers for k, source in enumerate(sources) if source is r]
