"""The workloads through Theano's interface: on graphc, on Theano itself and on PyTensor."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable

import numpy as np
from workloads import Workload

from .common import RATE, Job, Ops, Setting


class Theano(Ops):
    """Theano's interface: graphc, and Theano itself."""

    def __init__(self, name: str, setting: Setting | None = None) -> None:
        self.lib, self.is_graphc = importlib.import_module(name), name == "graphc"
        self.lib.config.floatX = "float32"
        if setting and self.is_graphc:
            self.lib.config.device, self.lib.config.precision = setting
        elif setting and (setting.card is not None or setting.precision != "float32"):
            raise NotImplementedError("runs only on the CPU, in full precision")
        self.T = importlib.import_module(name + ".tensor")
        self.adopt(self.T)

    def sigmoid(self, x):
        return self.T.nnet.sigmoid(x)

    def relu(self, x):
        return self.T.maximum(x, 0)

    def softmax(self, x):
        return self.T.nnet.softmax(x)

    def batched_dot(self, a, b):
        return self.T.batched_dot(a, b)

    def nll(self, logits, y):
        return -self.T.log(self.softmax(logits))[self.T.arange(y.shape[0]), y].mean()

    def conv(self, x, w, b, pad, stride=1, groups=1):
        options = {"subsample": (stride, stride), "num_groups": groups}
        x = self.T.nnet.conv2d(x, w, border_mode=(pad, pad), filter_flip=False, **options)
        return x if b is None else x + b.dimshuffle("x", 0, "x", "x")

    def upconv(self, x, w, shape):
        return self.T.nnet.conv2d_transpose(x, w, shape, input_dilation=(2, 2), filter_flip=False)

    def batch_norm(self, x, scale, shift):
        scale, shift = (p.dimshuffle("x", 0, "x", "x") for p in (scale, shift))
        return self.T.nnet.bn.batch_normalization_train(x, scale, shift, "spatial", 1e-5)[0]

    def join_maps(self, maps):
        return self.concatenate(maps, axis=1)

    def mean_map(self, x):
        return x.mean(axis=(2, 3))

    def cholesky(self, x):
        return self.T.slinalg.cholesky(x)

    def solve_lower(self, a, b):
        return self.T.slinalg.solve_lower_triangular(a, b)

    def states(self, cell, xs, start):
        return self.lib.scan(cell, sequences=xs, outputs_info=start)[0]

    def pool(self, x):
        return importlib.import_module(self.T.__name__ + ".signal.pool").pool_2d(
            x, (2, 2), ignore_border=True
        )

    def last_state(self, cell, xs, zero):
        start = self.T.as_tensor_variable(zero)
        return self.lib.scan(cell, sequences=xs, outputs_info=[start, start])[0][0][-1]

    def placeholder(self, value):
        return self.T.TensorType(str(value.dtype), (False,) * value.ndim)()

    def compile(self, inputs, outputs, updates=None):
        return self.lib.function(inputs, outputs, updates=updates)

    def build(self, w: Workload) -> Job:
        if not self.is_graphc:
            return Job(*(self.training(w, False) if w.trains else self.with_arguments(w)), "CPU")
        from graphc.compile.devices import configured_device, is_gpu

        device = configured_device()
        if is_gpu(device):
            work = self.training(w, True) if w.trains else self.resident(w, device.memory)
            return Job(*work, device.driver.card.name)
        # A rehearsal runs on the CPU what would run on the card.
        work = self.training(w, self.lib.config.device != "cpu") if w.trains else self.with_arguments(w)
        return Job(*work, "CPU" if device else "the NumPy interpreter")

    def outputs(self, w: Workload, variables: list) -> list:
        params, inputs = variables[: len(w.params)], variables[len(w.params) :]
        value = w.fn(self, params, *inputs)
        return [value, *self.lib.grad(value, params)] if params else [value]

    def with_arguments(self, w: Workload) -> tuple[Callable, Callable]:
        values = w.params + w.inputs
        variables = [self.placeholder(value) for value in values]
        outputs = self.outputs(w, variables)
        f = self.compile(variables, outputs if w.params else outputs[0])
        return lambda: f(*values), lambda: f(*values) if w.params else [f(*values)]

    def resident(self, w: Workload, memory) -> tuple[Callable, Callable]:
        """Keep the inputs and the results on the card, as the peers do."""
        outputs = self.outputs(w, [self.lib.shared(value) for value in w.params + w.inputs])
        stored = [
            self.lib.shared(np.zeros((1,) * y.ndim, y.dtype), broadcastable=y.broadcastable) for y in outputs
        ]
        f = self.compile([], [], list(zip(stored, outputs, strict=True)))

        def step():
            f()
            with memory:  # A call that returns nothing does not wait.
                memory.wait()

        return step, lambda: [y.get_value() for y in stored]

    def training(self, w: Workload, on_card: bool) -> tuple[Callable, Callable]:
        params, batches = [self.lib.shared(np.asarray(p)) for p in w.params], w.batches()
        if on_card:  # The peers' batches are on the device, so ours are too.
            arguments = [self.T.lscalar()]
            inputs = [
                self.lib.shared(np.stack(column))[arguments[0]] for column in zip(*batches, strict=True)
            ]
            batches = [[k] for k in range(len(batches))]
        else:
            arguments = inputs = [self.placeholder(x) for x in w.inputs]
        cost = w.fn(self, params, *inputs)
        grads = self.lib.grad(cost, params)
        if w.task == "sgd":
            updates = [(p, p - RATE * g) for p, g in zip(params, grads, strict=True)]
        else:
            t = self.lib.shared(np.float32(1))
            updates = [(t, t + 1)]
            for p, g, value in zip(params, grads, w.params, strict=True):
                m, v = (self.lib.shared(np.zeros(value.shape, value.dtype)) for _ in range(2))
                updates += zip((p, m, v), self.adam(p, g, m, v, t), strict=True)
        f, feed = self.compile(arguments, cost, updates), itertools.cycle(batches)
        return lambda: f(*next(feed)), lambda: [p.get_value() for p in params]


class PyTensor(Theano):
    """PyTensor on its default back end, with input checks off and shapes declared, as its manual advises."""

    def sigmoid(self, x):
        return self.T.sigmoid(x)

    def softmax(self, x):
        return self.T.special.softmax(x, axis=-1)

    def batched_dot(self, a, b):
        return a @ b

    def conv(self, *args, **options):
        raise NotImplementedError("no convolution layer")

    def cholesky(self, x):
        return self.T.linalg.cholesky(x)

    def solve_lower(self, a, b):
        return self.T.linalg.solve_triangular(a, b, lower=True)

    def placeholder(self, value):
        return self.T.tensor(dtype=str(value.dtype), shape=value.shape)

    def compile(self, inputs, outputs, updates=None):
        return self.lib.function(inputs, outputs, updates=updates, trust_input=True)
