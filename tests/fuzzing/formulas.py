"""Random formulas of exponentials and logarithms, on 3 x 3 matrices of ordinary and of extreme values.

Half of the programs are any mixture. The rest are built around what docs/gradients.md promises to stabilise:
their `parts` may overflow or cancel as written, and a logarithm or a quotient brings them back.
"""

import random
import re

import numpy as np

from .listings import Listing, templates

# {a} and {b} are any values, m is a mask, and w is positive.
ANY = """
    T.exp({a}); T.exp(-{a}); T.exp({a}); T.log({a}); T.log({a}); T.log(abs({a})); T.log1p({a}); T.log(1 + {a})
    T.log(1 - {a}); T.expm1({a}); sigmoid({a}); softplus({a}); softmax({a}); T.tanh({a}); T.erf({a})
    T.erfc({a}); T.cosh({a}); T.sinh({a}); T.arcsinh({a}); T.sqrt(abs({a})); 2 ** {a}; {a} ** 2; {a} ** -1
    1 - {a}; {a} + 1; {a} - 1; 3 * {a}; {a} / 4; -{a}; {a} + {b}; {a} - {b}; {a} * {b}; {a} / {b}; {a} / {b}
    {a} * w; {a} * m + {b}; {a} / (1 + {b}); {a} / ({a} + {b}); T.log({a} + {b}); T.log({a} - {b})
    T.maximum({a}, {b}); {a} + 2 ** -20; {a} / {b}.sum({x}, keepdims=True); {a} / {a}.sum({x}, keepdims=True)
    {a} - T.max({a}, {x}, keepdims=True); {b} - T.log({a}.sum({x}, keepdims=True)); T.log({a}.prod({x})) + w
    T.dot({a}, w); T.dot(w, {a}); T.dot({a}, {b}); T.switch(m > 0, {a}, {b}); T.switch(m > 0, {a}, 0) * {b}
    T.switch(m > 0, 0, {a}) / {b}; graphc.scan(lambda p, h: T.log(T.exp(h) + T.exp(p)), {a}, {b}[0])[0]
    graphc.scan(lambda p, h: h * sigmoid(p) + T.log(1 + T.exp(p)), {a}, {b}[0])[0]
    graphc.map(lambda p, q: p / q.sum(), [{a}, {b}])[0]; graphc.map(lambda p, q: T.log(p) * q, [{a}, {b}])[0]
"""
MOVES = """
    {a}.T; {a}[::-1]; {a}[:, [2, 0, 1]]; {a}.flatten()[::-1].reshape((3, 3))
    T.concatenate([{a}[1:], {b}[:1]]); T.stack([{a}[0], {b}[2], {a}[1]], 1); ifelse(m[0, 1] > 0, {a}, {b})
    boxed(lambda p: p[::-1], {a}); graphc.map(lambda p: p[::-1], [{a}])[0]; as_real(T.cast({a}, 'float64'))
    T.switch(m > 0, {a}, {b})
"""
ARGUMENTS = "{a} + {b}; {a} - {b}; -{a}; {a} / 4; {a} * w; {a} + 1; T.dot({a}, w) / 4; {a}.T"
EXPONENTIALS = """
    T.exp({z}); T.exp({z}); T.exp({z}); T.exp(-{z}); 2 ** {z}; T.cosh({z}); T.sinh(abs({z})); T.erfc({z} / 8)
    T.exp(-{z} ** 2 / 64); graphc.map(lambda p: T.exp(p), [{z}])[0]; boxed(T.exp, {z})
"""
UNDER_LOG = """
    sigmoid({z}); softmax({z}); softmax({z}); softplus({z}); 1 - sigmoid({z}); -sigmoid({z}).T + 1
    1 - T.exp(-abs({z})); T.exp(abs({z})) - 1; 1 + T.tanh({z}); 0.5 - 0.5 * T.tanh({z}); 1 - T.tanh({z}) ** 2
    1 + T.erf({z} / 8); 0.5 * (1 - T.erf({z} / 8)); graphc.map(lambda p: T.exp(p) / T.exp(p).sum(), [{z}])[0]
    1 / (1 + T.exp(-{z})); T.exp({z}) / T.exp({z}).sum({x}, keepdims=True)
"""
VANISHING = "sigmoid({z}); softmax({z}); softplus({z}); 1 - sigmoid({z}); 1 / (1 + T.exp(-{z}))"
COMBINED = """
    {a} + {b}; {a} * {b}; {a} / {b}; 3 * {a}; {a} / 4; {a} * w; {a} ** 2; T.sqrt({a}); {a} / 2 + 2 * {b}
    {a} * {b}.mean({x}); {a} * m + {b} * (1 - m); {a} + {b}.sum(); {a} / {b}.sum({x})
"""
QUOTIENTS = """
    {a} / {b}; {a} * {b}; {a} / ({a} + {b}); {a} / {a}.sum({x}, keepdims=True); {a} / {a}.sum()
    {a} * m / ({a} * m).sum({x}, keepdims=True); ({a} - {b}) / ({a} + {b}); {a} * (1 / {a}.sum({x}))
"""
RATIOS = """
    {a} / {b}; {a} / ({a} + {b}); {a} / {a}.sum({x}, keepdims=True)
    {a} * m / ({a} * m).sum({x}, keepdims=True)
"""
LOGARITHMS = """
    T.log({a}); T.log({a}); T.log({a} + {b}); T.log({a}.sum({x})); T.log({a}.mean({x}, keepdims=True))
    T.log(({a} * m).sum({x})); T.log({a}.prod({x})); graphc.map(lambda p: T.log(p), [{a}])[0]
    T.log({a}[[0, 1, 2], [2, 0, 0]]); T.log(T.switch(m > 0, {a}, 0).sum({x})); boxed(T.log, {a})
    T.log(T.exp({z}).sum({x})); T.log(T.exp({z}) + T.exp({z}.T))
"""
# Only for what can overflow: beside 1, what can only vanish is harmless.
BESIDE_ONE = "T.log(1 + {a}); T.log1p({a}); T.log({a} + 2); {a} / (1 + {a}); T.log({a}.sum({x}) + 1)"
FAR = {"float16": 14, "float32": 110, "float64": 800}  # Where an exponential has overflowed.


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.parts = random.Random(seed), {}, []

    def write(self, text, operands, arguments=(), is_part=False):
        """Add a line, whose {a} is the last of the operands, and give its name."""
        choose, name = self.random.choice, f"v{len(self.lines)}"
        fields = {
            "a": operands[-1],
            "b": choose(operands),
            "z": choose(arguments or operands),
            "x": choose("01"),
        }
        self.lines[name] = re.sub(r"\{(\w)\}", lambda match: fields[match[1]], choose(templates(text)))
        self.parts += [name] * is_part
        return name

    def write_any(self):
        values = ["x1", "x0"]
        for _ in range(self.random.randint(2, 6)):
            values.append(self.write(MOVES if self.random.random() < 0.15 else ANY, values))

    def write_promised(self):
        choose, arguments = self.random.choice, ["x1", "x0"]
        if self.random.random() < 0.4:
            arguments.append(self.write(ARGUMENTS, arguments))
        sources, ending = choose(
            [
                (EXPONENTIALS, QUOTIENTS),
                (EXPONENTIALS, LOGARITHMS),
                (UNDER_LOG, LOGARITHMS),
                (VANISHING, RATIOS),
            ]
        )
        parts = [self.write(sources, arguments, arguments, True) for _ in range(choose([1, 2]))]
        written = " ".join(self.lines.values())
        for _ in range(choose([0, 0, 1, 1, 2, 3])):
            # What is small near zero is an ordinary number there, and its powers vanish as theirs do.
            parts.append(
                self.write(MOVES if "abs" in written else choose([COMBINED, MOVES]), parts, (), True)
            )
        if sources is EXPONENTIALS and "erfc" not in written and self.random.random() < 0.2:
            ending = BESIDE_ONE
        if re.fullmatch(r"(\w+) \* \1", self.lines[self.write(ending, parts, arguments, True)]):
            self.parts.clear()  # A square cancels no exponent, and so is computed as written.


def _values(rng, dtype):
    """Give matrices that are ordinary, far out, tiny, mixed, close together but far from zero, and masked."""
    far, shape = FAR[dtype], (3, 3)
    ordinary, wide = rng.uniform(-3, 3, shape), rng.uniform(-1.2 * far, 1.2 * far, shape)
    tiny = rng.choice([-1, 1], shape) * np.exp(rng.uniform(-far / 3, 0, shape))
    mixed = np.choose(rng.choice(4, shape), [ordinary, wide, tiny, np.zeros(shape)])
    shifted = ordinary + rng.choice([-1, 1]) * far * rng.choice(
        [0.7, 1, 3 if dtype == "float16" else 3000], p=[0.25, 0.25, 0.5]
    )
    return [ordinary, wide, tiny, mixed, shifted, np.where(rng.random(shape) < 0.25, -np.inf, ordinary)]


def generate(seed):
    writer, rng = Writer(seed), np.random.default_rng(seed)
    writer.random.choice([writer.write_any, writer.write_promised])()
    dtype = writer.random.choice(["float32"] * 4 + ["float64"] * 3 + ["float16"])
    data = {name: _values(rng, dtype) for name in ("x0", "x1", *writer.lines)}
    calls = [
        {name: arrays[k] for name, arrays in data.items()}
        | {
            "w": rng.uniform(0.25, 2, (3, 3)),
            "r": rng.uniform(0.5, 1.5, (3, 3)) * rng.choice([-1, 1], (3, 3)),
        }
        | {"m": np.maximum(np.eye(3), rng.random((3, 3)) < 0.4)}
        for k in range(len(data["x0"]))
    ]
    return Listing(seed, dtype, writer.lines, calls, parts=frozenset(writer.parts)).with_lines(writer.lines)
