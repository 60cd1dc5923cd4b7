"""Random models to differentiate: products and their extremes in loops and branches, draws, callbacks,
linear algebra and sparse matrices.

Every line is an n x m matrix. The data is off any grid, so that no two computed values tie, except in `q` and
`Q`. These hold small whole numbers, which cancel to exact zeros and make matrices singular.
"""

import random
import re

import numpy as np

from .listings import Listing, templates

SMALL, TILED = (4, 5, 7, 8, 9), (16, 20, 32, 33, 48, 70)  # Tiles of a batch round otherwise than one row.

# These work along the last axis, of vectors and matrices alike. {a} and {b} are formulas, {u} is a name, and
# {W} is a square matrix.
LAYERS = """
    T.tanh({a}); sigmoid({a}); T.sin({a}); softplus({a}); relu({a}) + {u} / 4; {a} + {b}; {a} - c
    {a} * T.cos({b}); T.tanh({a}.dot({W}) + c); {a}.dot({W}); {a}.dot({W}.T) + {b}
    {a}.dot({W}) * sigmoid({b}); {a}[..., ::-1]; {a}.cumsum(-1) / 4
    softmax({a}).reshape({u}.shape, ndim={u}.ndim) + {u}; {a} - T.log(T.exp({b}).sum(-1, keepdims=True)) / 4
    {a} / T.sqrt(1 + {b}.var(-1, keepdims=True)); {a} / (1 + T.exp(-{b}))
    T.set_subtensor({a}[..., 1:], {b}[..., :-1]); {a} + {u}[..., [0, 2, 0]].sum() / 16
    {a} + ({u} * 0).norm(2, axis=-1)[..., None]; {a} + T.ones_like({u}) * ({u}[..., :1] * 0).std()
"""
# Each keeps the rank, and has a last axis of length 1.
EXTREMES = """
    {a}.dot({W}).max(-1, keepdims=True); {a}.dot({W}).min(-1, keepdims=True); {u}.dot({W}).max(keepdims=True)
    {u}.dot({W}[:, :4]).max(-1, keepdims=True); T.tanh({u}.dot({W}) + c).min(-1, keepdims=True)
    ({u}[..., None] * {W}).sum(-2).max(-1, keepdims=True); {u}.cumsum(-1).max(-1, keepdims=True) / 4
    T.sort({u}.dot({W}))[..., -2:].mean(-1, keepdims=True); ({W}.dot(c) + {u}).max(-1, keepdims=True)
"""
COMPARED = """
    {a} + {e}; {a} * T.cos({e}); {u}.dot({W}) - {e}; T.maximum({a}.dot({W}), {b})
    T.clip({a}.dot({W}), -1, 1) + {u}; abs({a}.dot({W})) - {u}
    (lambda z: T.switch(T.eq(z, z.max(-1, keepdims=True)), z, {u}))({a}.dot({W}))
"""
TIED = "T.stack([{u}, {u}, {a}]).max(0); {a} + T.concatenate([{u}, {u}], -1).min(-1, keepdims=True)"
BRANCHES = """
    ifelse({u}.sum() > 0, {a}, {b}); ifelse({u}.dot({W}).max() > 1, {a}, {u}); T.switch({u} > 0, {a}, {b})
    (lambda z: ifelse(c[0] > 0, z, {u}) + ifelse(c[1] > 0, {u}, T.sin(z)))({a})
"""
DRAWS = """
    {a} * (chance.uniform({u}) > 0.25) + {u} / 4; {a} + chance.normal({u}) * T.cos({u})
    {a} * chance.binomial({u}) + {u} / 4
"""
CALLBACK = "{a} * chance.callback({u})"
SLOPES = """
    as_real(T.grad(T.sin({a} + {u}).sum(), {u})) / 2; {b} + as_real(T.grad((T.cos({u}) * {e}).sum(), {u})) / 8
"""
# {s} is a formula of the step's own x and h. {rows} has a row like h for each step.
LOOPS = """
    graphc.scan(lambda x, h: {s}, {rows}, {start})[0]
    graphc.scan(lambda x, h: {s}, {rows}, {start}, go_backwards=True)[0]
    graphc.map(lambda x, h: {s}, [{rows}, {rows}[::-1]])[0]
    sum(graphc.scan(lambda x, h: [h := {s}, {e}], {rows}, [{start}, None])[0])
    sum(graphc.scan(lambda x, h: [h := {s}, {e}], {rows}, [{start}, None])[0])
    sum(graphc.scan(lambda x, h: [{s}, {e}], {rows}, [{start}, None])[0])
    graphc.scan(lambda x, g, h: {s} - g / 4, {rows}, dict(initial=T.stack([{start}] * 2), taps=[-2, -1]))[0]
    updated(lambda x, h: {s}, {rows}, {start})
"""
FOLDS = """
    graphc.foldl(lambda x, h: {s}, {rows}, {start})[0]
    graphc.scan_checkpoints(lambda x, h: {s}, {rows}, {start}, save_every_N=2)[0][-1]
    graphc.scan(lambda t, x, h: ({s}, graphc.until(t > 0)), [T.arange(9), {rows}], {start})[0][-1]
    graphc.foldl(lambda t, x, h: {s} + x[..., :t + 1].dot(W0[:t + 1]).max(), [T.arange(3), {rows}], {u})[0]
"""
BOXES = """
    boxed(lambda x, h, c, W0, W1: {s}, {u}, {start}, c, W0, W1)
    boxed(lambda x, h, c, W0, W1: {s}, {u}, {start}, c, W0, W1, opaque=True)
"""

# The rest take matrices.
IMAGES = """
    {a} + pool_2d({u}.dot({W}), (2, 2), ignore_border=True).mean()
    pool_2d(images({a}.dot({W})), (1, 3), True, (1, 1), (0, 1), 'average_exc_pad')[:, 0, 0]
    conv2d(images({a}), {W}[:2, :3].dimshuffle(0, 'x', 'x', 1), border_mode='half').max(1)[:, 0]
    softmax({u}.dot({u}.T) / 8).dot({a}) + {u}; {a} + T.grad(((2 + T.sin({u})) ** q).sum(), {u}) / 16
"""
# {A} is 4 x 3, {B} is square and {K} is positive definite. Squares hide the signs of singular vectors.
ALGEBRA = """
    nlinalg.det({B}) / 64; nlinalg.det(singular(q)); T.log(nlinalg.det({K})); nlinalg.matrix_inverse({B}) * 4
    nlinalg.pinv({A}) * 4; slinalg.solve({B}, {u}[:3, :2]); slinalg.cholesky({K}); slinalg.expm({B} / 8)
    slinalg.solve_lower_triangular(slinalg.cholesky({K}), {u}[0, :3]); nlinalg.eigh({K})[0] / 16
    nlinalg.eigh({K})[1] ** 2; nlinalg.svd({A}, compute_uv=False); nlinalg.svd({A}, False)[0] ** 2
    nlinalg.svd(T.outer({u}[0, :3], {u}[1, :3]), False)[0][:, 0] ** 2; nlinalg.qr({A})[0] ** 2
    nlinalg.qr({A})[1] ** 2 / 16; nlinalg.matrix_power({B} / 8, 3); slinalg.kron({B}, {A}) / 16
"""
# {S} and {R} are sparse and n x m, and {Z} is sparse and m x m.
SPARSE = """
    sparse.structured_dot({S}, {W}); sparse.dot({S}, {W}); sparse.dot({u}, {Z}) / 8; ({S} + {R}).toarray()
    ({S} - {R}).toarray(); ({S} * {R}).toarray(); ({S} * {u}).toarray(); {S} + {u}; ({S} * 3).toarray()
    sparse.true_dot({S}, {Z}).toarray() / 8; sparse.true_dot({S}, Q).toarray() / 8; sparse.tanh({S}).toarray()
    sparse.sp_sum({S}, 0) / 4; sparse.col_scale({S}, c).toarray(); sparse.row_scale({S}, q[:, 0]).toarray()
    sparse.vstack([{S}[1:], {R}[:1]]).toarray(); sparse.structured_dot({Z}.T, {u}.T).T / 8
    sparse.sampling_dot({u}, {W}, stored(q, 'csr')).toarray(); sparse.sqr({S} - {R}).toarray() / 4
"""
MATRICES = """
    stored({q}, 'csr'); stored({q}, 'csc'); stored({q}, 'csr', repeats=True); sparse.csr_from_dense({q})
    sparse.csc_from_dense({q}); sparse.remove0(stored({q}, 'csr'))
"""


class Writer:
    """Writes formulas over a scope: the names of values of one rank."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice(["float64"] * 5 + ["float32"] * 2 + ["float16"])
        self.has_ties = self.random.random() < 0.08  # Then only `Rop` is to agree with differences.
        self.loops = 0  # Around the formula that is being written.
        self.is_boxed = False  # An `OpFromGraph` can read only its operands, and has no random state.

    def fill(self, text, scope, rank, depth, **fields):
        """Choose a template. Each {a}, {b} and {e} in it is new, and any other field is chosen once."""
        fields = {"u": self.name(scope), "W": self.random.choice(["W0", "W1"])} | fields

        def field(match):
            if match[1] in fields:
                return fields[match[1]]
            if match[1] == "e":
                return self.fill(EXTREMES, scope, rank, depth)
            formula = self.formula(scope, rank, depth - 1 - (match[1] == "b"))
            return formula if formula.isidentifier() else f"({formula})"

        return re.sub(r"\{(\w+)\}", field, self.random.choice(templates(text)))

    def name(self, scope):
        return scope[-1] if self.random.random() < 0.5 else self.random.choice(scope)

    def formula(self, scope, rank, depth):
        if depth <= 0:
            return self.name(scope)
        weights = {LAYERS: 6, COMPARED: 3, BRANCHES: 1.5, CALLBACK: 0.7, DRAWS: 0 if self.is_boxed else 1}
        weights |= {TIED: 4} if self.has_ties else {SLOPES: 0.5}
        weights[self.loop] = [7, 1, 0][self.loops] * (depth > 1)
        if rank == 2 and not self.is_boxed:
            weights |= {IMAGES: 1, self.algebra: 1.5, self.sparse: 1.5 * (self.dtype != "float16")}
        [kind] = self.random.choices(list(weights), list(weights.values()))
        return kind(scope, rank, depth) if callable(kind) else self.fill(kind, scope, rank, depth)

    def loop(self, scope, rank, depth):
        """Loop over the rows of a matrix, or else over a few values of the scope's own rank."""
        [text] = self.random.choices([LOOPS, FOLDS, BOXES], [6, 2, 1])
        u, start = self.name(scope), self.name(scope)
        by_rows = text is LOOPS and rank == 2 and self.random.random() < 0.7
        rows = u if by_rows else f"T.stack([{u}, {start} / 2, T.cos({u})])"
        was_boxed, self.is_boxed = self.is_boxed, self.is_boxed or text is BOXES
        self.loops += 1
        own = self.random.choice(["x", "x / 2 + h"])  # Without x, the steps would converge, and tie.
        step = f"T.tanh({self.formula(['x', 'h'], rank - by_rows, 2)} + {own})"
        extreme = self.fill(EXTREMES, ["x", "h"], rank - by_rows, 1)
        self.loops, self.is_boxed = self.loops - 1, was_boxed
        loop = self.fill(
            text, scope, rank, depth, s=step, e=extreme, rows=rows, start="c" if by_rows else start
        )
        return loop if by_rows or text is not LOOPS else loop + self.random.choice(["[-1]", ".mean(0)"])

    def algebra(self, scope, rank, depth):
        tall = f"tall({self.name(scope)})"
        small = self.fill(ALGEBRA, scope, rank, depth, A=tall, B=f"{tall}[:3]", K=f"{tall}.T.dot({tall})")
        return self.fill("spread({small}, {a})", scope, rank, depth, small=small)

    def sparse(self, scope, rank, depth):
        sources = {"S": self.random.choice(["q", "q", self.name(scope)]), "R": "q[::-1]", "Z": "Q"}
        matrices = {name: self.fill(MATRICES, scope, rank, depth, q=q) for name, q in sources.items()}
        dense = self.fill(SPARSE, scope, rank, depth, **matrices)
        return self.fill("{a} + T.sin({dense})", scope, rank, depth, dense=dense)


def _data(rng, n, m, names):
    data = {name: rng.uniform(-1, 1, (n, m)) for name in ("r", *names)}
    data |= {name: rng.normal(size=(m, m)) / np.sqrt(m) for name in ("W0", "W1")}
    data |= {"c": rng.uniform(-1, 1, m), "q": rng.integers(-1, 2, (n, m)), "Q": rng.integers(-1, 2, (m, m))}
    data["q"][2] = data["q"][0] - data["q"][1]
    return data


def generate(seed):
    writer, lines = Writer(seed), {}
    choose = writer.random.choice
    for number in range(choose([1, 1, 2, 2, 3])):
        lines[f"v{number}"] = writer.formula(["x1", "x0", *lines], 2, 2)
    m, rng = choose(choose([SMALL, TILED, TILED])), np.random.default_rng(seed)
    batches = [choose([*SMALL, 20]) for _ in range(choose([1, 1, 1, 1, 2]))]
    options = {
        "asks": "Rop" if writer.has_ties else choose(["grad"] * 3 + ["grad of a line", "grad and Rop"])
    }
    options |= {"tight_budget": True} if writer.random.random() < 0.1 else {}
    calls = [_data(rng, n, m, ["x0", "x1", *lines]) for n in batches]
    return Listing(seed, writer.dtype, lines, calls, is_nested=True, options=options).with_lines(lines)
