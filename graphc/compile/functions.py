"""`function`, and the callable that it returns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from ..core import SharedVariable, Variable, bindings, blame, is_encoded, leaves, toposort
from ..core.configuration import config
from ..core.configuration.pinning import pinned
from ..core.control.bodies import Run, nodes_within
from ..core.encoded import decoded
from ..core.limits import LIMITS, limits_explained, retold
from ..core.ops.random import RandomBits
from ..core.public import Public, overridable
from ..core.substitution import Pairs, as_pairs
from ..passes.pipeline import prepare
from ..runtime import job
from ..runtime.launchers import launcher
from .definition import Definition, check_inputs, define
from .devices import is_gpu, open_device
from .nan_guard import NanGuardMode
from .observer import Observer
from .options import Options
from .parameters import In, Out, Parameters
from .programs import build_program
from .progress import compiling
from .ranks.lockstep import Lockstep


def _decline(*arguments: Any) -> None:
    """Stand in for the fast path of a function that has not run yet."""


def _require_gil() -> None:
    """Raise without the GIL, which makes a step's updates one act and keeps arrays alive under
    the C driver.
    """
    if sys.version_info >= (3, 13) and not sys._is_gil_enabled():
        raise RuntimeError(
            "graphc needs the GIL: set PYTHON_GIL=1, or use a Python that is not free-threaded."
        )


class Function(metaclass=Public):
    """A compiled graph. It keeps the settings that it was made with, and so do its copies."""

    # Users' own attributes go in `__dict__`, and are stored with the function.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_always_checked",
        "_keys",
        "_parameters",
        "_returns_one",
        "_run",
        "_try_run",
        "compile_options",
        "definition",
        "mode",
        "name",
        "profile",
        "program",
    )

    profile: Any  # None, or what `profile=True` gathers.

    def __init__(
        self,
        definition: Definition,
        mode: str | NanGuardMode | None = None,
        name: str | None = None,
        profile: Any = None,
        options: Options | None = None,
    ) -> None:
        _require_gil()
        options = options or Options.configured(mode)
        self.definition, self.mode, self.name = definition, mode, name
        for x in (*(target for target, _ in definition.updates), *leaves(definition.roots)):
            if isinstance(x, SharedVariable):
                x._in_function = True
        with pinned(options.floatX):
            lockstep = Lockstep.of(definition, name, options)
        if lockstep:  # It may just have joined the job, which decides the device.
            options = replace(options, job=job.current())
        elif not options.job and launcher():
            _made_before_joining.add(self)
        self.compile_options = options
        device = open_device(options) if options.mode == "FAST_RUN" else None
        observers: list[Observer] = [lockstep] if lockstep else []
        observers += bindings.observers_for(self, device, options.profile if profile is None else profile)
        with limits_explained(), pinned(options.floatX), compiling(options):
            self.program = build_program(definition, options, device, observers)
        self._run: Run = self.program.run
        for observer in observers:
            self._run = observer.wrap_call(self._run)
        self._parameters = Parameters(definition.inputs, name, options.floatX, is_gpu(device))
        # A program's fast path may take Python numbers, and knows of no encoding.
        ends = [*(entry.variable for entry in definition.inputs), *definition.outputs]
        is_strict = any(entry.strict for entry in definition.inputs)
        self._always_checked = is_strict or bool(observers) or any(map(is_encoded, ends))
        self._returns_one = definition.returns == "one"
        self._keys = None if isinstance(definition.returns, str) else definition.returns
        self._try_run: Callable[..., list[Any] | None] = _decline

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            results = None if kwargs else self._try_run(*args)
            if results is None:
                results = self._run_checked(args, kwargs)
        except LIMITS as error:
            raise retold(error) from None
        if self._returns_one:
            return results[0]
        return results if self._keys is None else dict(zip(self._keys, results, strict=True))

    @property
    def fast_path(self) -> Callable[..., list[Any] | None]:
        """Give the device's own entry, once a call has run. It returns None unless all is in order."""
        return self._try_run

    def _run_checked(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        results = self._run(self._parameters.bind(args, kwargs))
        if self._always_checked:
            return list(map(decoded, self.definition.outputs, results))
        self._try_run = self.program.try_run
        return results

    def __copy__(self) -> Function:
        """Make another function over the same shared variables, with the same settings."""
        twin = Function(self.definition, self.mode, self.name, bool(self.profile), self.compile_options)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Function:
        """Make another function over copies of the shared variables, with the same settings."""
        twin = memo[id(self)] = object.__new__(Function)  # The graph's attributes may refer back to it.
        definition = deepcopy(self.definition, memo)
        Function.__init__(twin, definition, self.mode, self.name, bool(self.profile), self.compile_options)
        vars(twin).update(deepcopy(vars(self), memo))
        return twin

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[Any, Any] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
    ) -> Function:
        """Make another function, which uses the shared variables in `swap` in place of their keys."""
        definition = self.definition.swapped(dict(swap or {}), keeps_updates=not delete_updates)
        name = name or (self.name and f"{self.name} copy")
        return Function(definition, self.mode, name, profile, self.compile_options)

    def get_shared(self) -> list[SharedVariable]:
        """Give the shared variables that the function reads or updates."""
        return self.definition.shared

    def free(self) -> None:
        """Do nothing, since a function keeps no intermediate values: all share the device's arena."""

    outputs = overridable(lambda self: list(map(Out, self.definition.outputs)))
    maker = overridable(bindings.maker_of)

    def _repr_svg_(self) -> str | None:
        return bindings.notebook_view(self)

    def __repr__(self) -> str:
        inputs = ", ".join(str(entry.name or entry.variable) for entry in self.definition.inputs)
        return f"<graphc function {self.name or ''}({inputs})>"


_made_before_joining: WeakSet[Function] = WeakSet()


def _draws(outputs: Sequence[Variable]) -> bool:
    return any(isinstance(node.op, RandomBits) for node in nodes_within(toposort(prepare(outputs))))


def _remake_for_this_rank(ranks: job.Job) -> None:
    """Compile again the functions that would draw rank 0's random numbers on every rank."""
    for f in list(_made_before_joining):
        if hasattr(f, "_try_run") and _draws(f.definition.roots):  # Its making may have failed.
            options = replace(f.compile_options, job=ranks)
            Function.__init__(f, f.definition, f.mode, f.name, bool(f.profile), options)


job.on_joining.append(_remake_for_this_rank)


def function(
    inputs: Sequence[Variable | In],
    outputs: Any = None,
    mode: str | NanGuardMode | None = None,
    updates: Pairs = None,
    givens: Pairs = None,
    no_default_updates: bool | Sequence[Variable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
) -> Function:
    """Compile a graph into a callable that takes and returns NumPy arrays.

    Args:
        inputs: The variables that a call gives values to, by position or by name.
        outputs: A variable, or a list or dict of them. A call returns new arrays in the same form.
        mode: "FAST_RUN" compiles, and "FAST_COMPILE" interprets, and "NanGuardMode" or an instance of that
            class finds the first NaN. By default `config.mode`.
        updates: Pairs of a shared variable and its next value. Outputs and updates all read the old
            values, and a call that fails changes none.
        givens: Pairs of a variable and an expression to use in its place.
        no_default_updates: True, or a list of shared variables, to leave out their `default_update`.
        accept_inplace: Has no effect, since no operation in a graph works in place.
        name: What errors call the function.
        rebuild_strict: If False, `givens` may change a variable's dtype or broadcast pattern.
        allow_input_downcast: If True, arguments are narrowed to their input's dtype. By default only a
            Python float is, to `floatX`; if False, nothing is.
        profile: Time every call, for `f.profile.summary()`. A string is its title. By default
            `config.profile`.
        on_unused_input: "raise", "warn" or "ignore". By default `config.on_unused_input`.

    Example:
        >>> x, total = T.dvector("x"), graphc.shared(0.0)
        >>> add = graphc.function([x], total, updates=[(total, total + x.sum())])
        >>> add([1, 2]), add([3])
        (array(0.), array(3.))
    """
    if not isinstance(no_default_updates, bool | list | tuple | set):
        cause = f"no_default_updates is {no_default_updates!r}"
        raise TypeError(blame(cause, "give True, False or a list of shared variables"))
    givens = as_pairs(givens, "givens")
    definition = define(
        inputs, outputs, updates, givens, no_default_updates, rebuild_strict, allow_input_downcast
    )
    check_inputs(definition, on_unused_input or config.on_unused_input, inputs, givens)
    return Function(definition, mode, name, profile)
