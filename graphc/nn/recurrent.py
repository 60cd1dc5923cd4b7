"""LSTM and GRU, each layer and direction as one `scan`."""

from __future__ import annotations

from typing import Any, ClassVar

from .. import tensor as T
from ..core import Variable, refuse
from ..core.ops.views import dims
from ..core.types import upcast
from ..loops.interface import scan
from ..tensor.arguments import require
from ..tensor.nnet import sigmoid
from . import layers, randomness
from .arguments import as_chance, as_count, as_input
from .module import Module


class _Recurrent(Module):
    _gates: ClassVar[int]
    _states: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        self.input_size = as_count(input_size, "input_size")
        self.hidden_size = as_count(hidden_size, "hidden_size")
        self.num_layers, self.batch_first = as_count(num_layers, "num_layers"), batch_first
        self.dropout = as_chance(dropout, "dropout")
        self._directions = ("", "_reverse") if bidirectional else ("",)
        rows = self._gates * hidden_size
        for layer in range(num_layers):
            width = hidden_size * len(self._directions) if layer else input_size
            shapes = {"weight_ih": [rows, width], "weight_hh": [rows, hidden_size]}
            shapes |= {"bias_ih": [rows], "bias_hh": [rows]} if bias else {}
            for direction in self._directions:
                for name, shape in shapes.items():
                    weights = randomness.uniform(shape, hidden_size**-0.5, dtype)
                    setattr(self, f"{name}_l{layer}{direction}", weights)

    def _step(self, from_input: Variable, from_state: Variable, *state: Variable) -> list[Variable]:
        """Compute the next state, from the projections of the input and of the hidden state."""
        raise NotImplementedError

    def _cut(self, gates: Variable) -> list[Variable]:
        return [gates[:, k * self.hidden_size : (k + 1) * self.hidden_size] for k in range(self._gates)]

    def _sweep(self, x: Variable, suffix: str, first: list[Variable] | None) -> list[Variable]:
        """Run one layer in one direction. Give each part of its state after every step."""
        w_ih, w_hh = (getattr(self, f"weight_{kind}{suffix}") for kind in ("ih", "hh"))
        b_ih, b_hh = (getattr(self, f"bias_{kind}{suffix}", None) for kind in ("ih", "hh"))
        first = first or [T.zeros([dims(x)[1], self.hidden_size], w_hh.dtype)] * self._states
        dtype = upcast(x.dtype, w_hh.dtype, *(part.dtype for part in first))
        states, _ = scan(
            lambda row, *state: self._step(row, layers.linear(state[0], w_hh, b_hh), *state),
            sequences=layers.linear(x, w_ih, b_ih),
            outputs_info=[T.unbroadcast(T.cast(part, dtype), 0, 1) for part in first],
            go_backwards=suffix.endswith("_reverse"),
        )
        return states if isinstance(states, list) else [states]

    def _run(self, value: Any, given: list[Any] | None) -> list[Variable]:
        """Give the last layer's outputs, and then each part of the final state."""
        axes = ("batch", "steps") if self.batch_first else ("steps", "batch")
        x = as_input(value, self, *axes, "features")
        x = T.unbroadcast(x.swapaxes(0, 1) if self.batch_first else x, 1)
        first = given and [self._as_state(part) for part in given]
        last: list[list[Variable]] = []
        for layer in range(self.num_layers):
            x, outputs = layers.dropout(x, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                states = self._sweep(
                    x, f"_l{layer}{direction}", first and [part[len(last)] for part in first]
                )
                outputs.append(states[0][::-1] if direction else states[0])
                last.append([part[-1] for part in states])
            x = T.concatenate(outputs, axis=2) if len(outputs) > 1 else outputs[0]
        return [x.swapaxes(0, 1) if self.batch_first else x, *map(T.stack, zip(*last, strict=True))]

    def _as_state(self, value: Any) -> Variable:
        state = as_input(value, self, "layers * directions", "batch", "hidden_size")
        count = self.num_layers * len(self._directions)
        cause = f"the state of this {type(self).__name__} needs {count} rows"
        return require(state, [T.eq(dims(state)[0], count)], cause, "give one for each layer and direction")


class LSTM(_Recurrent):
    """A long short-term memory: `output, (h, c) = lstm(x)`, or `lstm(x, (h, c))` to go on from a state.

    `x` is (steps, batch, input_size), or with `batch_first` (batch, steps, input_size), and `output` has its
    first two axes. `h` and `c` are (num_layers * directions, batch, hidden_size).
    """

    _gates, _states = 4, 2

    def _step(self, from_input: Variable, from_state: Variable, *state: Variable) -> list[Variable]:
        admit, keep, new, emit = self._cut(from_input + from_state)
        cell = sigmoid(keep) * state[1] + sigmoid(admit) * T.tanh(new)
        return [sigmoid(emit) * T.tanh(cell), cell]

    def forward(self, x: Any, state: Any = None) -> tuple[Variable, tuple[Variable, Variable]]:
        if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
            refuse(f"the state of an LSTM is {state!r}", "give the pair (h, c)")
        output, h, c = self._run(x, state and list(state))
        return output, (h, c)


class GRU(_Recurrent):
    """A gated recurrent unit: `output, h = gru(x)`, or `gru(x, h)`. The axes are those of `LSTM`."""

    _gates, _states = 3, 1

    def _step(self, from_input: Variable, from_state: Variable, *state: Variable) -> list[Variable]:
        (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = self._cut(from_input), self._cut(from_state)
        new = T.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        return [new + sigmoid(x_keep + h_keep) * (state[0] - new)]

    def forward(self, x: Any, state: Any = None) -> tuple[Variable, Variable]:
        output, h = self._run(x, None if state is None else [state])
        return output, h
