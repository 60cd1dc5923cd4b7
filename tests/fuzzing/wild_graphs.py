"""Random programs with all that `random_graphs` leaves out: loops, branches, images, and extreme values."""

from dataclasses import replace

import numpy as np
import random_graphs
from conditioning import JUMPS, LARGEST, Tracer, Unsuitable
from random_graphs import INTEGERS, Builder

from graphc.core.control.loops import Scan
from graphc.core.ops.composite import Composite
from graphc.core.ops.contraction import Contract
from graphc.core.ops.convolution import Convolution
from graphc.core.ops.elemwise import Elemwise
from graphc.core.ops.pooling import Pool
from graphc.core.ops.reduction import Cumulative
from graphc.core.walk import toposort

from .listings import templates

FLOATS = ("float16", *random_graphs.FLOATS)
LONG = (48, 64, 65, 127, 130, 200, 257, 300)  # Enough for threads, packed panels and sums in parts.
ROUNDED_ONCE = JUMPS | {"add", "sub", "mul", "div", "neg", "abs", "sqrt", "maximum", "minimum", "select"}
LINEAR = {"add", "sub", "mul", "div", "neg", "dimshuffle", "rebroadcast", "reshape"}
SUMMING = (Cumulative, Contract, Convolution, Pool, Scan)

# What holds for real numbers, or for small ones, and so tempts a rewrite.
IDENTITIES = """
    {a} * 0; {a} - {a}; {a} / {a}; {a} * 1; {a} + 0; 0 - {a}; -(-{a}); {a} - -{b}; -{a} + {b}; {a} / 8
    {a} / 1
    ({a} + {b}) - {b}; {a} * {b} / {b}; 1 / (1 / {a}); {a} / {b}; {a} // {b}; {a} % {b}; {a} // -1; {a} % -1
    {a} ** 0; {a} ** 1; {a} ** 2; {a} ** 4; {a} ** 0.5; {a} ** -0.5; {a} ** -1.0; T.sqrt({a} * {a})
    T.sqrt({a})
    T.eq({a}, {a}); {a} <= {a}; ~({a} < {b}); T.switch(~({a} > {b}), {a}, {b}); {a} + 1 > {a}; abs({a}) >= 0
    T.isnan({a}); T.isinf({a}); T.zeros_like({a}) + {b}; T.zeros_like({a}) * {b}; T.ones_like({a}) * {b}
    T.log({a}); T.log1p({a}); T.exp({a}); T.log(T.exp({a})); T.exp(T.log({a})); {a} + 127; {a} * -128
    {a} > 2 ** 53 + 1; T.eq({a}, 2 ** 63 - 1); {a} < 2 ** 31; T.maximum({a}, 255); T.round({a}); T.floor({a})
    {a}.astype('float64').astype({a}.dtype); {a}.astype('float32').astype('int16')
    {a}.astype('int8').astype('int64'); {a}.astype('int64').astype('uint8'); T.clip({a}, {b}, 1)
"""
REARRANGED = """
    T.roll({a}, s, {x}); T.roll({a}, -2, {x}); T.tile({a}, (2,) * {a}.ndim); T.repeat({a}, s, {x})
    T.extra_ops.diff({a}, axis={x}); {a}[::-1][s:]; {a}[1:][::-2]; {a}[-s:]; {a}[:-s]; {a}[s::-1]
    {a}[::s + 1]; {a}[::-s - 1]; {a}[None, ..., None]; T.topk({a}, 1, {x}); {a}.prod({x}); T.cumprod({a}, {x})
    {a}.nonzero()[{x}]; {a}.take(i % {a}.shape[{x}], {x}); {a}.argmax(); {a}.ptp({x}); {a}.swapaxes(0, {x})
    T.arange(s, {a}.shape[{x}], 2); {a}[{a}.argmax() % {a}.shape[0]]; {a}[:({a} > 0).sum() % 4]
"""
MATRICES = """
    T.tril({a}); T.triu({a}, s); {a}.diagonal(); T.diag({a}.sum(0)); T.outer({a}[0], {a}[:, 0])
    {a}[:, ::-1].T
    T.inc_subtensor({a}[1:], {a}[:-1]); T.set_subtensor({a}[:, :-1], {a}[:, 1:]); {a}[i % 2 - 1, -1]
    T.set_subtensor({a}[i % {a}.shape[0]], {a}[i[::-1] % {a}.shape[0]]); T.eye({a}.shape[0], dtype={a}.dtype)
"""
# {x} is a row of the sequence, {h} the state, {w} something from outside, and {m} a matrix that suits {h}.
STEPS = """
    {h} + {x}; {x} - {h}; {x}; {h}; {h} * 0 + {w}; T.switch({x} > 0, {h}, {x} + {w}); {h}[::-1] + {x}
    {x} + {w} - {h}; ifelse({x}.sum() > 0, {h} + {x}, {h}); T.set_subtensor({h}[:1], {x}[:1])
"""
FLOAT_STEPS = """
    T.tanh({h} + {x}); {h} / 2 + {x} * {w}; T.tanh({h} * {w} / 4 + T.sin({x})); {h} / 2 + T.cos({w})
    T.tanh(T.dot({h}, {m}) / 32 + {x}); T.nnet.sigmoid(T.dot({x}, {m}) / 8) * {h} / 2 + {x}
    {x} + ({h} - {h}.mean()) / 2; graphc.scan(lambda p, q: q / 2 + p, {x} + {h} / 4, {x}.sum(0) * 0)[0]
"""


def extremes(dtype, huge):
    if dtype in FLOATS:
        limits = np.finfo(dtype)
        ends = [limits.max, limits.min, limits.tiny, limits.smallest_subnormal]
        ends += [2.0**31, -(2.0**63), 2.0**64] * (dtype != "float16")
        return [np.nan, np.inf, -np.inf, -0.0, *ends * huge]
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return [low, low + 1, high, high - 1, high // 2 + 1, high // 2 + 2, min(high, 2**53 + 1), max(low, -1)]


def _is_moderate(arrays):
    """Whether no order of summing these can overflow or underflow."""
    sizes = (abs(x[np.isfinite(x) & (x != 0)]) for x in arrays if x.dtype.kind == "f")
    return all(((size > 1e-20) & (size <= LARGEST)).all() for size in sizes)


def _may_be_masked(x):
    return any(node.op.name == "select" for node in toposort([x]))


class WildTracer(Tracer):
    """Admits NaN, infinities and huge numbers, wherever docs/guarantees.md promises a result for them."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.sums = set()  # Increments, and what a rewrite may add them into.

    def check_range(self, node, sources, results):
        operands = [array for source in sources for array in source.plain]
        outcomes = [array for arrays in results for array in arrays]
        if isinstance(node.op, Convolution) and not all(np.isfinite(x).all() for x in operands):
            raise Unsuitable("a convolution may skip its padding")
        if (node.op.name in LINEAR and self.sums.intersection(node.inputs)) or getattr(
            node.op, "accumulate", False
        ):
            self.sums.add(node.output)
        if (
            node.outputs[0] in self.sums or isinstance(node.op, SUMMING) or node.op.name in ("sum", "prod")
        ) and not _is_moderate(operands + outcomes):
            raise Unsuitable("the order of a sum matters")
        if node.op.name in ("div", "floordiv", "arctan2", "pow"):
            signed = {"pow": [0], "arctan2": [0, 1]}.get(node.op.name, [1])
            if any(node.inputs[k].owner and not all(x.all() for x in sources[k].plain) for k in signed):
                raise Unsuitable("a rewrite may change the sign of a zero")
        if node.op.name in ("mul", "div") and any(map(_may_be_masked, node.inputs)):
            pairs = zip(sources[0].plain, sources[1].plain, results[0], strict=True)
            if any((np.isnan(result) & ((a == 0) | (b == 0))).any() for a, b, result in pairs):
                raise Unsuitable("a switch to zero masks the other factor, which `formulas` checks")
        if node.op.name in ("log", "log1p") and node.inputs[0].owner and sources[0].tolerance:
            super().check_range(node, sources, results)  # Stabilisation would avoid the overflow.
        if any(source.tolerance for source in sources) and not _is_moderate(outcomes):
            raise Unsuitable("an absolute error is not relative to a huge or tiny result")

    def is_exact(self, node, sources, results):
        op = node.op
        if not _is_moderate([*results, *(array for source in sources for array in source.plain)]):
            return op.name in ROUNDED_ONCE if isinstance(op, Elemwise) else not isinstance(op, Composite)
        return super().is_exact(node, sources, results)


class WildBuilder(Builder):
    def choose_sizes(self):
        self.is_large, self.is_extreme, self.has_halves = map(self.chance, (0.12, 0.55, 0.15))
        sizes = super().choose_sizes()
        if self.is_large:
            sizes[0] = sizes[1] = sizes[0] | {axis: self.random.choice(LONG) for axis in "nm"}
            sizes[0]["k"] = min(sizes[0]["k"], 5)
            sizes[4] = sizes[0] | {self.random.choice("nm"): self.random.choice(LONG)}
        elif self.chance(0.2):  # The first plan is then the odd one.
            sizes = sizes[3:] + sizes[1:3]
        return sizes

    def make_tracer(self):
        return WildTracer(len(self.sizes), 500_000 if self.is_large else 40_000)

    def leaf(self, name, dtype, *arguments, **options):
        is_half = self.has_halves and dtype in FLOATS and self.chance(0.8)
        super().leaf(name, "float16" if is_half else dtype, *arguments, **options)

    def pick(self, dtypes=random_graphs.DTYPES, *arguments, **options):
        return super().pick(
            [*dtypes, *["float16"] * ({"float32", "float64"} <= {*dtypes})], *arguments, **options
        )

    def contents(self, name, dtype, shapes, low, high):
        arrays = super().contents(name, dtype, shapes, low, high)
        if self.is_extreme and name != "s" and dtype != "bool" and self.chance(0.6):
            choices = np.array(extremes(dtype, huge=self.chance(0.4)), dtype)
            for array in arrays:
                chosen = self.arrays.rand(*array.shape) < self.random.choice(
                    [0, 1 / (1 + array.size), 0.1, 0.6]
                )
                array[...] = np.where(chosen, self.arrays.choice(choices, array.shape), array)
        return arrays

    def identity(self):
        return self.fill(IDENTITIES, FLOATS + INTEGERS)

    def rearranged(self):
        if self.chance(0.35):
            return self.fill(MATRICES, FLOATS + INTEGERS, [2])
        return self.fill(REARRANGED, FLOATS + INTEGERS, range(1, 4))

    def branch(self):
        a = self.pick()
        b = self.pick([self.names[a].dtype], [self.names[a].ndim], lambda b: b != a or self.chance(0.2))
        test = self.random.choice(["s > 1", "s % 2", f"{self.pick()}.sum() > 0", f"{self.pick()}.size < 9"])
        if self.chance(0.5) and self.names[a].dtype != "bool":
            a = f"({a} * {a} - {a})"
        return f"ifelse({test}, {a}, {b})"

    def replaced(self):
        a = self.pick(FLOATS + INTEGERS, where=lambda name: name.startswith("v"))
        old = self.pick(where=lambda name: name != a and self.reaches(name, a))
        if self.names[old].dtype == "bool":
            raise Unsuitable("booleans cannot be negated")
        return f"graphc.clone({a}, {{{old}: -{old}}})"

    def loop(self):
        a = self.pick(FLOATS if self.chance(0.8) else INTEGERS, range(1, 4))
        dtype, ndim = self.names[a].dtype, self.names[a].ndim
        rows = [shape[1:] for shape in self.shapes(a)]
        like_a_row = [
            name for name in self.pool if self.names[name].dtype == dtype and self.shapes(name) == rows
        ]
        start, outside = (self.random.choice([*like_a_row, f"{a}.max(0)", f"{a}.sum(0)"]) for _ in range(2))
        start, outside = f"T.cast({start}, '{dtype}')", f"T.cast({outside}, '{dtype}')"
        flat = f"{a}.reshape((-1, {a}.shape[-1]))[:4]"
        steps = templates(STEPS) + templates(FLOAT_STEPS) * 2 * (dtype in FLOATS)
        steps = [step for step in steps if ndim > 1 or not any(part in step for part in ("[", "{m}"))]

        def step(x="x", h="h"):
            text = self.random.choice(steps).format(x=x, h=h, w=outside, m=f"T.dot({flat}.T, {flat})")
            return f"T.patternbroadcast(T.cast({text}, '{dtype}'), h.broadcastable)"

        start = f"T.patternbroadcast({start}, {(False,) * (ndim - 1)})"
        sequence = f"T.unbroadcast({a}, *range({ndim}))"
        options = self.random.choice(["", "", ", go_backwards=True", f", n_steps=T.minimum(s, {a}.shape[0])"])
        forms = [
            f"lambda x, h: {step()}, {sequence}, {start}{options})[0]",
            f"lambda x, h: {step()}, {sequence}, {start}{options}, truncate_gradient=2)[0]",
            f"lambda x, h: {step('x', 'x')}, [{sequence}, {sequence}[1:]])[0]",
            f"lambda x, y, h: {step('(x - y)')}, dict(input={sequence}, taps=[-1, 1]), {start})[0]",
            f"lambda x, g, h: {step('(x - g / 4)' if dtype in FLOATS else '(x - g)')}, {sequence}, "
            f"dict(initial=T.stack([{start}, -{start}]), taps=[-2, -1]){options})[0]",
            f"lambda x, g, h: [h, {step(h='g')}], {sequence}, [{start}, -{start}]{options})[0]"
            f"[{self.random.randrange(2)}]",
            f"lambda x, t, h: ({step()}, graphc.until(t > s)), [{sequence}, i], {start})[0]",
            f"lambda t, h: {step(f'{sequence}[t % {a}.shape[0]]')}, i, {start})[0]",
        ]
        if self.chance(0.1):  # The state is a shared variable, which the step updates.
            shared = f"graphc.shared(np.zeros({(2,) * (ndim - 1)}, '{dtype}'))"
            updates = f"graphc.scan(lambda x: (x, {{h: {step()}}}), {sequence})[1]"
            return f"(lambda h: graphc.clone({updates}[h], {{h: {start}}}))({shared})"
        return "graphc.scan(" + self.random.choice(forms) + self.random.choice(["", "", "[-1]", "[-2:]"])

    def images(self, ranks=range(2, 5)):
        a = self.pick(FLOATS, ranks)
        order = list(range(self.names[a].ndim))
        while len(order) < 4:
            order.insert(self.random.randrange(2), "x")
        return a, f"{a}.dimshuffle({order})"

    def pair(self, low, high):
        return self.random.randint(low, high), self.random.randint(low, high)

    def convolution(self):
        a, images = self.images()
        source = self.pick([self.names[a].dtype], range(1, 5))
        shape = f"({self.random.choice([1, 3, 9, 20])}, {images}.shape[1], *{self.pair(1, 3)})"
        count = f"T.prod(T.stack({shape}))"
        filters = f"{source}.flatten()[T.arange({count}) % {source}.size].reshape({shape})"
        border = self.random.choice(["valid", "full", "half", self.pair(0, 2)])
        options = (
            f"subsample={self.pair(1, 2)}, filter_flip={self.chance(0.5)}, filter_dilation={self.pair(1, 2)}"
        )
        return f"T.nnet.conv2d({images}, {filters}, border_mode={border!r}, {options})"

    def pooling(self):
        window = self.pair(1, 3)
        pad = tuple(self.random.randrange(size) for size in window)
        mode = self.random.choice(["max", "max", "sum", "average_inc_pad", "average_exc_pad"])
        return f"pool_2d({self.images()[1]}, {window}, True, {self.pair(1, 3)}, {pad}, '{mode}')"


WEIGHTS = random_graphs.WEIGHTS | {
    Builder.gradient: 6,
    Builder.cast: 2,
    WildBuilder.identity: 7,
    WildBuilder.rearranged: 4,
    WildBuilder.branch: 2,
    WildBuilder.replaced: 0.5,
    WildBuilder.loop: 4,
    WildBuilder.convolution: 1,
    WildBuilder.pooling: 1,
}


def generate(seed):
    builder = WildBuilder(seed)
    program = random_graphs.grow(builder, WEIGHTS)
    return replace(program, settings={"threads": builder.random.choice([1, 3])})
