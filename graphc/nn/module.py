"""`Module`: a model as a tree of attributes, whose shared variables have dotted names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

from ..core import FLOATS, SharedVariable, blame, refuse
from ..core.public import Public


def dotted(tree: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Walk nested modules, dicts, lists and tuples, and yield everything in them with its dotted path.

    A container comes before its contents, and is entered only the first time that it is met.
    """
    seen = set() if seen is None else seen
    yield path, tree
    if isinstance(tree, Module | Mapping | list | tuple) and id(tree) not in seen:
        seen.add(id(tree))
        members = vars(tree) if isinstance(tree, Module) else tree
        for key, member in members.items() if isinstance(members, Mapping) else enumerate(members):
            yield from dotted(member, f"{path}.{key}" if path else str(key), seen)


class Module(metaclass=Public):
    """A model, or a part of one. Keep its layers and shared variables in attributes, and define `forward`.

    An attribute may also be a list or a dict of those. Calling a module builds a graph, in its training
    form unless `eval` was called before.

    Example:
        >>> class Net(nn.Module):
        ...     def __init__(self):
        ...         self.hidden, self.out = nn.Linear(64, 32), nn.Linear(32, 10)
        ...     def forward(self, x):
        ...         return self.out(nn.relu(self.hidden(x)))
        >>> list(Net().parameters())
        ['hidden.weight', 'hidden.bias', 'out.weight', 'out.bias']
    """

    training = True
    buffers: ClassVar[tuple[str, ...]] = ()  # The attributes that are saved, but not trained.

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        """Build the module's graph. Subclasses define this."""
        cause = f"{type(self).__name__} is called, but has no method `forward`"
        raise NotImplementedError(blame(cause, "define forward(self, x), which returns the output"))

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        self.state_dict()  # This names the variables, for errors and for a function's checkpoint.
        return self.forward(*inputs, **keywords)

    def __repr__(self) -> str:
        shapes = (f"\n  {key}: {x.dtype} {x.cell.shape}" for key, x in self.state_dict().items())
        return f"<{type(self).__name__}{''.join(shapes)}>"

    def state_dict(self) -> dict[str, SharedVariable]:
        """Return every shared variable by its dotted name. One that layers share has only its first name.

        A variable with no name of its own takes the dotted one, from the outermost module that holds it.
        Once a function uses a variable it keeps its name, which is its key in that function's checkpoints.
        """
        first: dict[SharedVariable, str] = {}
        for path, member in dotted(self):
            if isinstance(member, SharedVariable) and member not in first:
                first[member] = path
                if not member._in_function and (member.name is None or path.endswith(f".{member.name}")):
                    member.name = path
        return {path: variable for variable, path in first.items()}

    def parameters(self) -> dict[str, SharedVariable]:
        """Return the variables to train, by their dotted names: those of floats that are not `buffers`."""
        buffers = {
            member
            for module in self.modules()
            for name in module.buffers
            for _, member in dotted(getattr(module, name))
            if isinstance(member, SharedVariable)
        }
        return {key: x for key, x in self.state_dict().items() if x.dtype in FLOATS and x not in buffers}

    def modules(self) -> list[Module]:
        """Return this module and all those inside it."""
        return list({id(member): member for _, member in dotted(self) if isinstance(member, Module)}.values())

    def train(self, mode: bool = True) -> Self:
        """Have later calls build the training form. Graphs and functions that exist keep their form."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Have later calls build the inference form, with no dropout and with running statistics."""
        return self.train(False)


class Sequential(Module):
    """Applies modules, or plain functions, one after another. They are named 0, 1 and so on."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for number, layer in enumerate(layers):
            if isinstance(layer, type) or not callable(layer):
                fix = "give each module or function as an argument, as in Sequential(Linear(4, 2), ReLU())"
                refuse(f"Sequential is given {layer!r}, which is not a layer", fix)
            setattr(self, str(number), layer)

    def __iter__(self) -> Iterator[Any]:
        return (layer for name, layer in vars(self).items() if name.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*[*self][index]) if isinstance(index, slice) else [*self][index]

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
