"""Every operation and every way of moving vectors, against NumPy on edge values."""

import ctypes
import itertools
import math
import mmap
import subprocess

import numpy as np
import pytest
from dialect_loops import (
    NATIVE,
    STRICT,
    UNFUSED,
    WIDE,
    Case,
    address,
    assert_same_bits,
    build,
    loops_text,
    run,
    target,
)
from needs import require_programs
from scipy import special

from graphc.codegen.cpu.vectors import VectorDialect
from graphc.codegen.emit.dialect import CUDA, Helpers, ScalarDialect, c_spelling
from graphc.codegen.ir.expressions import const
from graphc.runtime.toolchain import target_flags

FLOATS = ["float32", "float64"]
INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *FLOATS]
SOME_DTYPES = ["bool", "int16", *FLOATS]  # One of each size: enough where only the target differs.


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        small = np.array([0, 1, -1, 2, -2, 3, 7, -7, 8, 15, 16, 31, 32, 63, 64, 65, 100]).astype(dtype)
        return np.concatenate([small, np.array([limits.min, limits.min + 1, limits.max], dtype)])
    limits = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 0.5 - limits.eps / 4, 1, 1.5, 2.5, 3, 127.5, 300, 1 / limits.eps + 1, 2**31, 2**32]
    sizes += [2.0**63, 2.0**64, limits.max, limits.smallest_subnormal, np.inf, np.nan]
    return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])


def power(a, b):
    """NumPy refuses negative integer exponents."""
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where(b < 0, np.where(abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


def round_away(x):
    return np.where(abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x))


def cast(x, dtype):
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    return np.array(
        [0 if math.isnan(v) else int(min(max(v, limits.min), limits.max)) for v in x.tolist()], dtype
    )


NUMBERS, WHOLE = INTEGERS + FLOATS, ["bool", *INTEGERS]
PREDICATES = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}
PREDICATES |= {"ge": np.greater_equal, "isnan": np.isnan, "isinf": np.isinf}
INVERSES = ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]
FROM_LIBM = {name: getattr(np, name) for name in ["tan", "arctan2", *INVERSES]}
FROM_LIBM |= {"erfc": special.erfc, "gamma": special.gamma, "gammaln": special.gammaln}
GROUPS = [
    (
        DTYPES,
        {"add": np.add, "mul": np.multiply, "abs": np.abs, "maximum": np.maximum, "minimum": np.minimum},
    ),
    (DTYPES, PREDICATES),
    (NUMBERS, {"sub": np.subtract, "neg": np.negative, "sign": np.sign, "pow": power}),
    (NUMBERS, {"floordiv": np.floor_divide, "mod": np.mod}),
    (WHOLE, {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "invert": np.invert}),
    (INTEGERS, {"shift_left": np.left_shift, "shift_right": np.right_shift}),
    (FLOATS, {"div": np.divide, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}),
    (FLOATS, {"rint": np.rint, "round_away": round_away, **FROM_LIBM}),
]


def references(dtypes):
    found = {}
    for allowed, functions in GROUPS:
        for dtype, (op, function) in itertools.product(dtypes, functions.items()):
            if dtype in allowed:
                arity = function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount
                found[Case(op, "bool" if op in PREDICATES else dtype, (dtype,) * arity)] = function
    for dtype in dtypes:
        found[Case("select", dtype, ("bool", dtype, dtype))] = np.where
    for source, dtype in itertools.permutations(dtypes, 2):
        found[Case("cast", dtype, (source,))] = lambda x, dtype=dtype: cast(x, dtype)
    for source, dtype in [("float32", "int32"), ("uint64", "float64")]:
        found[Case("bitcast", dtype, (source,))] = lambda x, dtype=dtype: x.view(dtype)
    found[Case("mul_high", "uint32", ("uint32",) * 2)] = lambda a, b: np.uint32(a * b.astype("u8") >> 32)
    return found


def check_operation(library, case, reference):
    operands = [grid.ravel() for grid in np.meshgrid(*map(edge_values, case.operands))]
    if case.op in ("gamma", "gammaln"):  # Libraries disagree about the poles.
        operands = [np.array([0.1, 1, 2.5, 30, -1.5, np.nan], case.dtype)]
    if case.op == "pow" and case.dtype in FLOATS:  # NumPy may take (-inf) ** 0.5 for a square root.
        operands = [operand[operands[1] != 0.5] for operand in operands]
    with np.errstate(all="ignore"):
        got, want = run(library, case, *operands), reference(*operands)
    if case.dtype in FLOATS and (case.op in FROM_LIBM or case.op == "pow"):
        limits = np.finfo(case.dtype)
        np.testing.assert_allclose(got, want, 16 * limits.eps, limits.tiny, err_msg=case.name)
    elif case.op in ("maximum", "minimum"):  # Which of two zeros NumPy picks depends on the machine.
        np.testing.assert_array_equal(got, want, err_msg=case.name)
    else:
        assert_same_bits(got, want, case.name)


@pytest.mark.parametrize(
    ("cpu", "dtypes"),
    [(NATIVE, DTYPES), (UNFUSED, SOME_DTYPES), (WIDE, FLOATS)],
    ids=["native", "narrow", "wide"],
)
def test_operations_match_numpy(cpu, dtypes, tmp_path):
    cases = references(dtypes)
    library = build(loops_text(cases, cpu), cpu, tmp_path)
    for case, reference in cases.items():
        check_operation(library, case, reference)


def test_fma_rounds_once_only_where_the_target_can(tmp_path_factory):
    cases = [Case("fma", dtype, (dtype,) * 3) for dtype in FLOATS]
    for cpu in (NATIVE, UNFUSED):
        library = build(loops_text(cases, cpu), cpu, tmp_path_factory.mktemp("fma"))
        for case in cases:
            eps = np.finfo(case.dtype).eps
            got = run(library, case, *np.array([[1 + eps], [1 - eps], [-1]], case.dtype))
            assert got[0] == (-eps * eps if c_spelling(cpu).fuses else 0)


def test_literals_keep_their_bits(tmp_path):
    helpers, functions = Helpers(), []
    vector = VectorDialect(helpers, NATIVE, NATIVE.vector_bytes // 8)
    for dtype in DTYPES:
        literals = [const(value, dtype) for value in edge_values(dtype)]
        texts = [vector.scalar.literal(each) for each in literals]
        texts += [vector.lane(dtype, vector.literal(each), 1) for each in literals]
        body = " ".join(f"out[{i}] = {text};" for i, text in enumerate(texts))
        functions.append(f"void write_{dtype}({vector.storage_type(dtype)} *out) {{ {body} }}")
    library = build("\n".join([*helpers.texts(), *functions]), NATIVE, tmp_path)
    for dtype in DTYPES:
        want = np.tile(edge_values(dtype), 2)
        got = np.empty_like(want)
        library[f"write_{dtype}"](address(got))
        assert got.tobytes() == want.tobytes(), dtype


def layouts(cpu):
    pairs = itertools.product((4, 8), SOME_DTYPES)
    return [(cpu.vector_bytes // size, dtype) for size, dtype in pairs if np.dtype(dtype).itemsize <= size]


def movements_text(cpu):
    helpers, functions = Helpers(), []
    for lanes, dtype in layouts(cpu):
        v = VectorDialect(helpers, cpu, lanes)
        each_row = f"for (int i = 0; i < {lanes}; i++)"
        rows = f"{v.type(dtype)} r[{lanes}]; {each_row} r[i] = {v.load(dtype, f'in + i * {lanes}')};"
        bodies = {
            "load_tail": v.store(dtype, "out", v.load(dtype, "in", "n")),
            "store_tail": v.store(dtype, "out", v.load(dtype, "in"), "n"),
            "reverse": v.store_strided(
                dtype, "out", "2", v.load_strided(dtype, "in + n - 1", "-1", "n"), "n"
            ),
            "stride": v.store_strided(dtype, "out", "3", v.load_strided(dtype, "in", "2")),
            "transpose": rows
            + v.transpose(dtype, "r")
            + each_row
            + v.store(dtype, f"out + i * {lanes}", "r[i]"),
        }
        if lanes == cpu.vector_bytes // 8:
            bodies["gather"] = v.store(
                dtype, "out", v.gather(dtype, "in", [f"n - 1 - {i}" for i in range(v.lanes)], "n")
            )
        if dtype == "bool":
            bodies["first"] = v.store(dtype, "out", v.first_lanes("n"))
        if dtype == "float32" and lanes == cpu.vector_bytes // 4:
            wide = VectorDialect(helpers, cpu, lanes // 2)
            halves = enumerate(v.widen_halves(v.load(dtype, "in")))
            bodies["widen"] = " ".join(
                wide.store("float64", f"(double *)(out + {k * lanes})", h) for k, h in halves
            )
        element = v.storage_type(dtype)
        parameters = f"{element} *out, const {element} *in, int n"
        for name, body in bodies.items():
            functions.append(f"void {name}_{dtype}_{lanes}({parameters}) {{ (void)in; (void)n; {body} }}")
    return "\n".join([*helpers.texts(), *functions, ""])


def ending_at_a_forbidden_page(values):
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), "uint8")
    assert (
        ctypes.CDLL(None).mprotect(address(memory[mmap.PAGESIZE :]), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    )
    placed = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    placed[:] = values
    return placed


def check_movements(library, cpu, lanes, dtype):
    rng = np.random.default_rng(1)
    data = rng.integers(0, 2 if dtype == "bool" else 999, 4 * lanes * lanes).astype(dtype)
    before = data[::-1].copy()

    def check(name, source, n, where, values):
        got, want = before.copy(), before.copy()
        library[f"{name}_{dtype}_{lanes}"](address(got), address(source), n)
        want[where] = values
        assert got.tobytes() == want.tobytes(), (name, dtype, lanes, n)

    for n in range(1, lanes + 1):
        tail = ending_at_a_forbidden_page(data[:n])
        check("load_tail", tail, n, np.s_[:lanes], np.pad(tail, (0, lanes - n)))
        check("store_tail", data, n, np.s_[:n], tail)
        check("reverse", tail, n, np.s_[: 2 * n : 2], tail[::-1])
        if lanes == cpu.vector_bytes // 8:
            check("gather", tail, n, np.s_[:lanes], np.pad(tail[::-1], (0, lanes - n)))
        if dtype == "bool":
            check("first", data, n, np.s_[:lanes], np.arange(lanes) < n)
    check("stride", data, 0, np.s_[: 3 * lanes : 3], data[: 2 * lanes : 2])
    check("transpose", data, 0, np.s_[: lanes**2], data[: lanes**2].reshape(lanes, lanes).T.ravel())
    if dtype == "float32" and lanes == cpu.vector_bytes // 4:
        check("widen", data, 0, np.s_[: 2 * lanes], data[:lanes].astype("float64").view("float32"))


@pytest.mark.parametrize("cpu", [NATIVE, UNFUSED, WIDE], ids=["native", "narrow", "wide"])
def test_vectors_move_exactly_the_lanes_asked_for(cpu, tmp_path):
    library = build(movements_text(cpu), cpu, tmp_path)
    for lanes, dtype in layouts(cpu):
        check_movements(library, cpu, lanes, dtype)


@pytest.mark.parametrize(
    ("triple", "cpu"),
    [("x86_64-linux-gnu", target("avx512", 64)), ("arm64-apple-macos11", target("neon", 16))],
    ids=["avx512", "neon"],
)
def test_other_machines_code_compiles(triple, cpu, tmp_path):
    require_programs("clang")
    cases = [Case(op, dtype, (dtype,)) for op in ("sqrt", "floor", "exp", "sin") for dtype in FLOATS]
    for text in (loops_text(cases, cpu), movements_text(cpu)):
        command = ["clang", "-target", triple, *target_flags(cpu), *STRICT, "-c", "-xc", "-"]
        done = subprocess.run(
            [*command, "-o", tmp_path / "unit.o"], input=text, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr[:3000]


def test_cuda_needs_no_header_or_builtin():
    helpers = Helpers()
    dialect = ScalarDialect(helpers, CUDA)
    cases = [*references(DTYPES), *(Case(op, dtype, (dtype,)) for op in ("log", "sin") for dtype in FLOATS)]
    calls = [dialect.call(case.expr, ["x"] * len(case.operands)) for case in cases]
    text = "\n".join([*helpers.texts(), *calls])
    assert "static __device__ inline float log_f32(float a)" in text
    assert not any(word in text for word in ("#include", "__builtin", "__attribute__", "INFINITY"))


def test_an_operation_that_a_dtype_lacks_is_refused():
    for dialect in (ScalarDialect(Helpers(), CUDA), VectorDialect(Helpers(), WIDE, 16)):
        with pytest.raises(NotImplementedError, match="exp is not defined for int32"):
            dialect.call(Case("exp", "int32", ("int32",)).expr, ["x"])
