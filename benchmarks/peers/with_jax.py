"""The workloads on JAX."""

from __future__ import annotations

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from workloads import Workload

from .common import RATE, Job, Ops, Setting

LAYOUTS = ("NHWC", "OIHW", "NHWC")


class Jax(Ops):
    """`jax.jit` over the whole step, channels last, with the state donated and the inputs on the device."""

    def __init__(self, setting: Setting) -> None:
        setting.require_equivalent()
        self.setting = setting
        jax.config.update("jax_platforms", "cpu" if setting.card is None else "cuda")
        jax.config.update("jax_default_device", jax.devices()[setting.card or 0])
        if setting.precision != "bfloat16":
            wanted = "tensorfloat32" if setting.precision == "tf32" else "highest"
            jax.config.update("jax_default_matmul_precision", wanted)
        self.adopt(jnp)
        self.sigmoid, self.relu, self.softmax = jax.nn.sigmoid, jax.nn.relu, jax.nn.softmax
        self.dot = self.batched_dot = functools.partial(self.product, jnp.matmul)

    def product(self, function, *operands):
        """Cast the operands, as mixed precision does. JAX's own setting "bfloat16" means TF32 on a card."""
        if self.setting.precision != "bfloat16" or operands[0].dtype != jnp.float32:
            return function(*operands)
        return function(*(x.astype(jnp.bfloat16) for x in operands)).astype(jnp.float32)

    def attention(self, q, k, v, shape, causal=False):
        depth = shape[-1]
        if self.setting.card is None or self.setting.precision != "bfloat16" or depth % 8:
            return super().attention(q, k, v, shape, causal)  # cuDNN's fused form does not apply.
        fused = functools.partial(jax.nn.dot_product_attention, is_causal=causal, implementation="cudnn")
        return self.product(fused, *(x.swapaxes(1, 2) for x in (q, k, v))).swapaxes(1, 2)

    def nll(self, logits, y):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    def images(self, x):
        return x.transpose(0, 2, 3, 1)

    def flatten(self, x, n):
        return x.transpose(0, 3, 1, 2).reshape(n, -1)

    def conv(self, x, w, b, pad, stride=1, groups=1):
        convolve = functools.partial(
            jax.lax.conv_general_dilated,
            window_strides=(stride, stride),
            padding=[(pad, pad)] * 2,
            dimension_numbers=LAYOUTS,
            feature_group_count=groups,
        )
        x = self.product(convolve, x, w)
        return x if b is None else x + b

    def upconv(self, x, w, shape):
        options = {"dimension_numbers": LAYOUTS, "transpose_kernel": True}
        return self.product(lambda x, w: jax.lax.conv_transpose(x, w, (2, 2), "VALID", **options), x, w)

    def batch_norm(self, x, scale, shift):
        return jax.nn.standardize(x, (0, 1, 2), epsilon=1e-5) * scale + shift

    def join_maps(self, maps):
        return self.concatenate(maps, axis=3)

    def mean_map(self, x):
        return x.mean(axis=(1, 2))

    def cholesky(self, x):
        return jnp.linalg.cholesky(x)

    def solve_lower(self, a, b):
        return jax.scipy.linalg.solve_triangular(a, b, lower=True)

    def states(self, cell, xs, start):
        return jax.lax.scan(lambda state, x: (cell(x, state),) * 2, start, xs)[1]

    def pool(self, x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def last_state(self, cell, xs, zero):
        return jax.lax.scan(lambda state, x: (cell(x, *state), None), (zero, zero), xs)[0][0]

    def build(self, w: Workload) -> Job:
        jax.config.update("jax_enable_x64", w.inputs[0].dtype == "float64")
        inputs, params = jax.device_put((w.inputs, [np.asarray(p) for p in w.params]))
        [place] = inputs[0].devices()
        device = "CPU" if place.platform == "cpu" else place.device_kind
        if w.task == "eval":
            f = jax.jit(lambda *xs: w.fn(self, [], *xs))
            return Job(lambda: f(*inputs).block_until_ready(), lambda: [f(*inputs)], device)
        cost_and_grads = jax.value_and_grad(lambda p, *xs: w.fn(self, p, *xs))
        if w.task == "grad":
            f = jax.jit(cost_and_grads)
            return Job(
                lambda: f(params, *inputs)[0].block_until_ready(),
                lambda: jax.tree.leaves(f(params, *inputs)),
                device,
            )

        def train(state, *xs):
            params, ms, vs, t = state
            cost, grads = cost_and_grads(params, *xs)
            if w.task == "sgd":
                return cost, ([p - RATE * g for p, g in zip(params, grads, strict=True)], ms, vs, t)
            new = zip(
                *(self.adam(*group, t) for group in zip(params, grads, ms, vs, strict=True)), strict=True
            )
            return cost, (*map(list, new), t + 1)

        moments = [[jnp.zeros_like(p) for p in params if w.task == "adam"] for _ in range(2)]
        state = ([p.copy() for p in params], *moments, jnp.float32(1))
        f, feed = jax.jit(train, donate_argnums=0), itertools.cycle(jax.device_put(w.batches()))

        def step():
            nonlocal state
            cost, state = f(state, *next(feed))
            return cost.block_until_ready()  # All the results of one call become ready together.

        return Job(step, lambda: [np.array(p) for p in state[0]], device)
