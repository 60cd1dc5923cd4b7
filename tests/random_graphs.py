"""Seeded random programs over the public API. `python tests/random_graphs.py SEED` prints one.

A program grows a line at a time. A line is kept only if it suits the values of every call, which
`conditioning.py` decides, so each result comes with a tolerance that any correct back end meets.
"""

import functools
import random
import re
import sys

import numpy as np
from conditioning import Tracer, Unsuitable
from programs import IMPORTS, Program, Value, declaration

from graphc.core.walk import variables_under

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")
LENGTHS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 70)  # Around the widths of vectors and tiles.
AXES = ("nm", "nm", "nm", "mk", "mk", "nk", "mn", "n", "m", "k", "1m", "n1", "nmk", "nkm", "n1k", "", "mm")

# Templates, by the dtypes that they accept. {a} and {b} are operands, and {x} is an axis of {a}.
SMOOTH = """
    T.tanh({a}); T.nnet.sigmoid({a}); T.nnet.softplus({a}); T.exp({a} / 4); T.expm1({a} / 4); T.sin({a})
    T.cos({a}); T.log(1 + {a} * {a}); T.log1p(abs({a})); T.sqrt(abs({a}) + 1); T.erf({a}); T.erfc({a})
    T.arctan({a}); T.arcsinh({a}); T.sinh({a} / 4); T.cosh({a} / 4); T.exp2({a} / 4); T.log2(abs({a}) + 1)
    T.log10(abs({a}) + 1); T.tan(T.tanh({a})); T.arcsin(T.sin({a}) / 2); T.arccos(T.cos({a}) / 2)
    T.arctanh(T.tanh({a}) / 2); T.arccosh(abs({a}) + 2); T.log(T.nnet.sigmoid({a})); {a} ** 2; {a} ** 3
    1 / (2 + {a} * {a}); T.log(1 + T.exp({a} / 2)); {a} * 0.1; {a} / 3; T.nnet.relu({a}); 0.5 * {a} - 1
    T.floor({a}); T.ceil({a}); T.round({a}); T.round({a}, 'half_away_from_zero'); T.trunc({a})
"""
UNARY = "-{a}; abs({a}); T.sgn({a}); {a} + 1; 2 * {a}; T.sqr({a}); T.clip({a}, -1, 1); {a} // 2; {a} % 3"
ARITHMETIC = """
    {a} + {b}; {a} - {b}; {a} * {b}; {a} + {b}; {a} * {b}; {a} * {b} + {a}; {a} / (abs({b}) + 1)
    {a} // (abs({b}) + 1); {a} % (-1 - abs({b})); T.arctan2({a}, abs({b}) + 1); (abs({a}) + 1) ** T.tanh({b})
"""
CHOICES = """
    T.maximum({a}, {b}); T.minimum({a}, {b}); {a} < {b}; {a} >= {b}; T.eq({a}, {b}); T.neq({a}, {b})
    T.switch({a} > 0, {a}, {b}); T.switch({b}, {a}, 1); {a} * ({b} > 0)
"""
BITWISE = "{a} & {b}; {a} | {b}; {a} ^ {b}; ~{a}"
REDUCTIONS = ("sum", "sum", "sum", "mean", "max", "min", "any", "all", "var")
ALONG_AN_AXIS = """
    {a}.argmax({x}); {a}.argmin({x}); T.argsort({a}, {x}); T.sort({a}, {x}); T.cumsum({a}, {x})
    T.clip({a}, -1.5, 1.5).prod({x}); T.cumprod(T.clip({a}, -1.5, 1.5), {x})
    {a} * {a}.shape[{x}].astype('int8')
    {a} - {a}.max({x}, keepdims=True); {a} - {a}.mean({x}, keepdims=True); T.log(T.exp({a} / 4).sum({x}))
"""
ROW_WISE = """
    T.nnet.softmax({a}); T.log(T.nnet.softmax({a})); {a} / T.sqrt(1 + T.sqr({a}).sum(1, keepdims=True))
    T.nnet.categorical_crossentropy(T.nnet.softmax({a}), T.arange({a}.shape[0]) % {a}.shape[1])
    {a}[T.arange({a}.shape[0]), T.arange({a}.shape[0]) * 3 % {a}.shape[1]]
    T.dot({a}, {a}.T); T.dot({a}.T, {a})
"""
VIEWS = """
    {a}.flatten(); {a}.T; {a}.reshape(({a}.shape[{x}], -1)); {a}.reshape((-1, {a}.shape[{x}]))
    {a}.flatten()[::-1].reshape({a}.shape, ndim={a}.ndim); T.shape_padaxis({a}, {x}); T.unbroadcast({a}, {x})
    T.alloc({a}, 2, *{a}.shape); T.ones_like({a}); T.repeat({a}, 2, {x}); T.arange({a}.shape[{x}])
"""
SLICES = (
    ":",
    ":",
    "::-1",
    "1:",
    ":-1",
    "::2",
    "1::3",
    "-2::-2",
    ":1",
    "2:5",
    "s:",
    ":s",
    "s:s + 2",
    "0",
    "-1",
)


class Builder:
    def __init__(self, seed):
        self.seed = seed
        self.random, self.arrays = random.Random(seed), np.random.RandomState(seed)
        self.sizes = self.choose_sizes()
        self.tracer = self.make_tracer()
        self.values, self.names = {}, {}
        self.pool, self.unread, self.state = [], [], []
        self.main_dtype = self.random.choice(FLOATS)
        exec(IMPORTS, self.names)
        self.leaf("s", "int64", "", shared=False, low=0, high=4)
        self.leaf("i", self.random.choice(INTEGERS[:4]), self.random.choice("nmk"), False, low=-9, high=40)
        for number in range(self.random.randint(3, 6)):
            axes = self.random.choice(AXES)
            dtype = self.main_dtype if number < 2 or self.chance(0.5) else self.random.choice(DTYPES)
            self.leaf(f"x{number}", dtype, axes, shared=self.chance(0.35))
            self.pool.append(f"x{number}")

    def chance(self, probability):
        return self.random.random() < probability

    def choose_sizes(self):
        """Sizes that stay, change on some axes, sometimes become 0 or 1, and come back."""
        first = {axis: self.random.choice(LENGTHS[1:] if axis != "k" else LENGTHS[:-3]) for axis in "nmk"}
        changed = first | {axis: self.random.choice(LENGTHS[:-2]) for axis in self.random.sample("nmk", 2)}
        small = changed | {self.random.choice("nmk"): int(self.chance(0.6))}
        return [first, first, changed, small, first]

    def make_tracer(self):
        return Tracer(len(self.sizes))

    def leaf(self, name, dtype, axes, shared, low=-8, high=9):
        exec(declaration(name, dtype, tuple(axis == "1" for axis in axes), shared), self.names)
        self.state += [name] * shared
        shapes = [[sizes.get(axis, 1) for axis in axes] for sizes in self.sizes]
        self.tracer.give(self.names[name], self.contents(name, dtype, shapes, low, high))
        self.keep(name, None)

    def contents(self, name, dtype, shapes, low, high):
        arrays = []
        for shape in shapes:
            whole = self.arrays.randint(low, high, shape)
            numbers = {"f": whole / 4, "i": whole, "u": abs(whole), "b": whole > 0}[np.dtype(dtype).kind]
            arrays.append(np.array(numbers, dtype, order="F" if self.chance(0.15) else "C"))
        return arrays

    def keep(self, name, expression):
        variable = self.names[name]
        trace = self.tracer.traces[variable]
        self.values[name] = Value(
            expression, variable.dtype, variable.broadcastable, trace.plain, trace.tolerance
        )

    # Choosing operands

    def shapes(self, name):
        return [array.shape for array in self.tracer.traces[self.names[name]].plain]

    def lengths(self, name, axis):
        return [shape[axis] for shape in self.shapes(name)]

    def pick(self, dtypes=DTYPES, ranks=range(5), where=lambda name: True):
        """Recent values are likelier, so that programs grow deep."""
        variables = ((name, self.names[name]) for name in self.pool)
        names = [name for name, v in variables if v.dtype in dtypes and v.ndim in ranks and where(name)]
        if not names:
            raise Unsuitable("no such operand")
        return names[-1] if self.chance(0.4) else self.random.choice(names)

    def broadcasts_with(self, a, b):
        x, y = self.names[a], self.names[b]
        return all(
            x.broadcastable[axis] or y.broadcastable[axis] or self.lengths(a, axis) == self.lengths(b, axis)
            for axis in range(-min(x.ndim, y.ndim), 0)
        )

    def fill(self, templates, dtypes=DTYPES, ranks=range(5)):
        template = self.random.choice([t.strip() for t in templates.strip().replace("\n", ";").split(";")])
        a = self.pick(dtypes, ranks)
        b = self.pick(dtypes, where=lambda b: self.broadcasts_with(a, b) and (b != a or self.chance(0.3)))
        return template.format(a=a, b=b, x=self.random.randrange(self.names[a].ndim or 1))

    # Each of these proposes an expression.

    def smooth(self):
        return self.fill(SMOOTH, FLOATS)

    def arithmetic(self):
        return self.fill(self.random.choice([UNARY, ARITHMETIC, ARITHMETIC]), FLOATS + INTEGERS)

    def choice(self):
        return self.fill(CHOICES)

    def bitwise(self):
        return self.fill(BITWISE, ("bool", *INTEGERS[:-1]))

    def cast(self):
        return f"{self.pick()}.astype('{self.random.choice(DTYPES + FLOATS * 3)}')"

    def reduction(self):
        a, kind = self.pick(ranks=range(1, 5)), self.random.choice(REDUCTIONS)
        ndim = self.names[a].ndim
        axes = sorted(self.random.sample(range(ndim), self.random.choice([1, self.random.randint(1, ndim)])))
        return f"{a}.{kind}(axis={axes}, keepdims={self.chance(0.4)})"

    def along_an_axis(self):
        return self.fill(ALONG_AN_AXIS, FLOATS + INTEGERS, range(1, 5))

    def row_wise(self):
        return self.fill(ROW_WISE, FLOATS, [2])

    def view(self):
        if self.chance(0.6):
            return self.fill(VIEWS, ranks=range(1, 4))
        a = self.pick(ranks=range(1, 4))
        order = [*range(self.names[a].ndim), *["x"] * self.chance(0.4)]
        return f"{a}.dimshuffle({self.random.sample(order, len(order))})"

    def product(self):
        dtypes = FLOATS if self.chance(0.85) else FLOATS + INTEGERS
        a = self.pick(dtypes, range(1, 4))
        left = self.random.randrange(self.names[a].ndim)
        if self.names[a].ndim == 3 and self.chance(0.6):
            b = self.pick(dtypes, [2, 3], lambda b: self.lengths(b, 0) == self.lengths(a, 0))
            return f"T.batched_dot({a}, {b}{self.random.choice(['', '.swapaxes(1, -1)'])})"

        def matching(b):
            return [k for k in range(self.names[b].ndim) if self.lengths(b, k) == self.lengths(a, left)]

        b = self.pick(dtypes, range(1, min(3, 5 - self.names[a].ndim) + 1), matching)
        right = self.random.choice(matching(b))
        if max(self.names[a].ndim, self.names[b].ndim) > 2:
            return f"T.tensordot({a}, {b}, [[{left}], [{right}]])"
        return f"T.dot({a}{'.T' * (left < self.names[a].ndim - 1)}, {b}{'.T' * right})"

    def subtensor(self, a):
        ndim, kind = self.names[a].ndim, self.random.random()
        axis = self.random.randrange(ndim)
        index = self.random.choice(["i % {n}", "i % {n} - {n}", "[0, -1, 0]", "(i % {n}).dimshuffle(0, 'x')"])
        if kind < 0.5:
            parts = self.random.choices(SLICES, k=axis + 1)
        elif kind < 0.75:
            parts = [":"] * axis + [index.format(n=f"{a}.shape[{axis}]")]
        elif kind < 0.85 and ndim > 1:
            parts = [f"i % {a}.shape[0]", f"i[::-1] % {a}.shape[1]"]
        else:
            mask = self.pick(where=lambda b: self.is_prefix(b, a))
            parts = [f"{mask} > 0"]
        return f"{a}[{', '.join(parts)}]"

    def is_prefix(self, b, a):
        ndim = self.names[b].ndim
        return ndim > 0 and self.shapes(b) == [shape[:ndim] for shape in self.shapes(a)]

    def read(self):
        return self.subtensor(self.pick(ranks=range(1, 4)))

    def written(self, a=None):
        a = a or self.pick(FLOATS + INTEGERS, range(1, 4))
        part = self.subtensor(a)
        other = self.pick([self.names[a].dtype], where=lambda b: self.shapes(b) == self.shapes(a))
        value = self.random.choice(["1", f"{part} * 2", other + part.removeprefix(a)])
        return f"T.{self.random.choice(['set', 'inc'])}_subtensor({part}, {value})"

    def joined(self):
        a = self.pick(ranks=range(1, 4))
        ndim = self.names[a].ndim
        axis = self.random.randrange(ndim)

        def fits(b):
            return all(self.lengths(a, k) == self.lengths(b, k) for k in range(ndim) if k != axis)

        parts = ", ".join(
            [a, *(self.pick(ranks=[ndim], where=fits) for _ in range(self.random.randint(1, 2)))]
        )
        return f"T.{'stack' if self.chance(0.25) else 'concatenate'}([{parts}], axis={axis})"

    def gradient(self, wrt=None):
        wrt = wrt or self.pick(FLOATS, where=lambda name: name.startswith("x") or self.chance(0.2))
        cost = self.pick(FLOATS, where=lambda name: name != wrt and self.reaches(wrt, name))
        cost = self.random.choice(["{}.sum()", "T.sqr({}).sum() / 8", "T.sin({}).sum()"]).format(cost)
        return f"graphc.grad({cost}, {wrt}, disconnected_inputs='ignore')"

    def reaches(self, source, name):
        return self.names[source] in variables_under([self.names[name]])

    def update(self, name):
        variable, kind = self.names[name], self.random.random()
        if kind < 0.4 and variable.dtype in FLOATS:
            value = f"{name} - 0.125 * {self.gradient(name)}"
        elif kind < 0.6 and variable.ndim and variable.dtype != "bool":
            value = self.written(name)
        elif kind < 0.85:
            other = self.pick(ranks=range(variable.ndim + 1), where=lambda b: self.broadcasts_with(name, b))
            value = f"{name} + {other}"
        else:
            value = self.pick(ranks=[variable.ndim], where=lambda b: b != name)
        return f"T.patternbroadcast(T.cast({value}, '{variable.dtype}'), {variable.broadcastable})"

    def add(self, name, propose):
        """Keep the first suitable expression that `propose` gives, if there is one."""
        for _ in range(8):
            try:
                expression = propose()
                variable = eval(expression, self.names)
                self.tracer.follow(variable)
            except Unsuitable:
                continue
            except Exception as error:
                source = Program(self.seed, self.values, self.state, [], {}).source
                error.add_note(f"{source}\n{name} = {locals().get('expression')}")
                raise
            self.names[name] = variable
            self.keep(name, expression)
            read = re.findall(r"\w+", expression)
            self.unread = [other for other in self.unread if other not in read]
            return True
        return False


WEIGHTS = {
    Builder.smooth: 4,
    Builder.arithmetic: 7,
    Builder.choice: 2,
    Builder.bitwise: 1,
    Builder.cast: 1,
    Builder.reduction: 3,
    Builder.along_an_axis: 2,
    Builder.row_wise: 1,
    Builder.view: 3,
    Builder.product: 4,
    Builder.read: 3,
    Builder.written: 2,
    Builder.joined: 1,
    Builder.gradient: 3,
}


def generate(seed, steps=None):
    """A program of about `steps` lines. With fewer steps, the same seed gives the first of those lines."""
    return grow(Builder(seed), WEIGHTS, steps)


def grow(builder, weights, steps=None):
    usual = builder.random.randint(4, 16)
    for number in range(usual if steps is None else steps):
        [kind] = builder.random.choices(list(weights), list(weights.values()))
        if builder.add(f"v{number}", functools.partial(kind, builder)):
            builder.pool.append(f"v{number}")
            builder.unread.append(f"v{number}")
    updates = {
        name: f"new_{name}"
        for name in builder.state
        if builder.chance(0.8) and builder.add(f"new_{name}", functools.partial(builder.update, name))
    }
    outputs = [*builder.unread, builder.random.choice(builder.pool)]
    return Program(builder.seed, builder.values, builder.state, outputs, updates)


if __name__ == "__main__":
    print(generate(*map(int, sys.argv[1:])))
