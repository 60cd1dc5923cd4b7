"""The workloads on PyTorch: eager, through `torch.compile`, or captured whole in CUDA graphs."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from workloads import Table, Workload

from .common import ADAM_RATE, BETA1, BETA2, EPS, RATE, Job, Ops, Setting


class Torch(Ops):
    """PyTorch, channels last, with its fused LSTM, attention, norms and optimisers."""

    def __init__(self, form: Literal["eager", "compiled", "captured"], setting: Setting) -> None:
        setting.require_equivalent()
        self.form, self.precision, self.on_card = form, setting.precision, setting.card is not None
        self.device = "cuda" if self.on_card else "cpu"
        if self.on_card:
            torch.cuda.set_device(setting.card)
            torch.backends.cudnn.benchmark = True
            # cuDNN would use TF32 unasked, and cuBLAS would not.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = (
                self.precision != "float32"
            )
        self.adopt(torch)
        # Inductor rejects it.
        self.fused_lstm = torch.compiler.disable(torch.lstm) if form == "compiled" else torch.lstm
        self.sigmoid, self.relu, self.permute, self.nll = (
            torch.sigmoid,
            torch.relu,
            torch.permute,
            F.cross_entropy,
        )

    def softmax(self, x):
        return x.softmax(-1)

    def standardise(self, x):
        return F.layer_norm(x, x.shape[-1:])

    def dot(self, x, w):
        return x @ w

    def dense(self, x, w, b):
        return torch.addmm(b, x, w)

    def conv(self, x, w, b, pad, stride=1, groups=1):
        return F.conv2d(x, w, b, stride, pad, 1, groups)

    def upconv(self, x, w, shape):
        return F.conv_transpose2d(x, w, stride=2)

    def batch_norm(self, x, scale, shift):
        return F.batch_norm(x, None, None, scale, shift, training=True)

    def join_maps(self, maps):
        return torch.cat(maps, 1)

    def mean_map(self, x):
        return x.mean((2, 3))

    def gelu(self, x):
        return F.gelu(x, approximate="tanh")

    def embed(self, table, ids):
        return F.embedding(ids, table)

    def cholesky(self, x):
        return torch.linalg.cholesky(x)

    def solve_lower(self, a, b):
        return torch.linalg.solve_triangular(a, b[:, None], upper=False)[:, 0]

    def states(self, cell, xs, start):
        states = [start]
        for x in xs:
            states.append(cell(x, states[-1]))
        return torch.stack(states[1:])

    def pool(self, x):
        return F.max_pool2d(x, 2)

    def lstm(self, xs, w, b, u, n, size):
        zero, weights = xs.new_zeros(1, n, size), [w.T, u.T, b, torch.zeros_like(b)]
        return self.fused_lstm(xs, (zero, zero), weights, True, 1, 0.0, True, False, False)[1][0]

    def attention(self, q, k, v, shape, causal=False):
        # Its fused kernels need the last axis dense, which that of a channels-last parameter is not.
        q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def parameter(self, value):
        """Store it as `torch.nn` would: matrices output-major, and filters channels last.

        CUDA graphs read an `nn.Parameter` where it lies, and would copy any other tensor at each step.
        """
        p = torch.tensor(value, device=self.device)
        if p.ndim == 2 and not isinstance(value, Table):
            p = p.T.contiguous().T
        elif p.ndim == 4:
            p = p.to(memory_format=torch.channels_last)
        return torch.nn.Parameter(p)

    def forward(self, w: Workload, params: list) -> Callable:
        def plain(*inputs):
            return w.fn(self, params, *inputs)

        def mixed(*inputs):
            with torch.autocast(self.device, torch.bfloat16):
                return plain(*inputs)

        f = mixed if self.precision == "bfloat16" else plain
        if self.form != "compiled":
            return f
        if not self.on_card:
            return torch.compile(f)
        compiled = torch.compile(f, mode="reduce-overhead")

        def replayed(*inputs):
            torch.compiler.cudagraph_mark_step_begin()
            return compiled(*inputs)

        return replayed

    def build(self, w: Workload) -> Job:
        if self.form == "captured" and not (self.on_card and w.trains):
            raise NotImplementedError("captures only training steps, on a card")
        batches = w.batches() if w.trains else [w.inputs]
        batches = [[torch.from_numpy(x).to(self.device) for x in batch] for batch in batches]
        inputs, params = batches[0], [self.parameter(p) for p in w.params]
        device = torch.cuda.get_device_name(inputs[0].device) if inputs[0].is_cuda else "CPU"
        f = self.forward(w, params)
        if w.trains:
            return Job(self.training(w, f, params, batches), lambda: to_numpy(params), device)

        def evaluate():
            value = f(*inputs)
            results = (value, *torch.autograd.grad(value, params)) if params else (value,)
            if self.on_card:
                torch.cuda.synchronize()
            return results

        return Job(evaluate, lambda: to_numpy(evaluate()), device)

    def training(self, w: Workload, f: Callable, params: list, batches: list) -> Callable[[], float]:
        """Return a step. Reading its cost waits for the card, whose one stream also holds the updates."""
        is_captured = self.form == "captured"
        if w.task == "sgd":
            optimiser = torch.optim.SGD(params, RATE, fused=True)
        else:
            optimiser = torch.optim.Adam(
                params, ADAM_RATE, (BETA1, BETA2), EPS, fused=True, capturable=is_captured
            )

        def train(batch):
            optimiser.zero_grad()
            cost = f(*batch)
            cost.backward()
            optimiser.step()
            return cost.detach()

        if not is_captured:
            feed = itertools.cycle(batches)
            return lambda: train(next(feed)).item()
        graphs = itertools.cycle(captured(train, batches, optimiser, params))

        def step():
            graph, cost = next(graphs)
            graph.replay()
            return cost.item()

        return step


def captured(train: Callable, batches: list, optimiser: torch.optim.Optimizer, params: list) -> list:
    """Return a CUDA graph of the whole step, and its cost, for each batch. So no batch has to be copied."""
    start, side = [p.detach().clone() for p in params], torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # Libraries must choose their algorithms before a capture.
        for batch in batches:
            train(batch)
    torch.cuda.synchronize()
    graphs = []
    for batch in batches:
        optimiser.zero_grad()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            graphs.append((graph, train(batch)))
    with torch.no_grad():  # Undo the warm-up, so that the steps which are compared are the graphs' own.
        for p, value in zip(params, start, strict=True):
            p.copy_(value)
            for moment in optimiser.state[p].values():
                moment.zero_()
    return graphs


def to_numpy(tensors) -> list:
    return [t.detach().cpu().numpy() for t in tensors]
