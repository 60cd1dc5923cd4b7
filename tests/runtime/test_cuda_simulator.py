"""What the simulator computes, and what it refuses."""

import importlib.util
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sweeps
from needs import require
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from standin import kernels as k
from standin.kernels import floats, kernel, plan, vector

from graphc.runtime.cache import Cache
from graphc.runtime.cuda import DeviceUnavailable, KernelFault, open_simulator
from graphc.runtime.cuda.nvrtc import installed
from graphc.runtime.cuda.translation import engine_text, kernel_text
from graphc.runtime.device import ArraySpec
from graphc.runtime.plan import Address, GridSchedule, Launch, Output
from graphc.runtime.toolchain import Compiler, CompilerError, find_compiler

X = np.arange(128, dtype=np.float32)
LANE = np.arange(128) % 32


def simple(body, helpers=()):
    return kernel("const float *b0, float *b1", body, helpers)


def shuffle(call):
    return simple(f"b1[i] = __shfl{call.replace('(', '(0xffffffffu, b0[i], ')};")


LAST = """template <typename T> __device__ __forceinline__ T last(const T *__restrict__ p, int n) {
    return p[n - 1];
}"""
REVERSE = "__shared__ float t[64]; t[threadIdx.x] = b0[i]; {} b1[i] = t[63 - threadIdx.x];"
RESULTS = {
    "down": (shuffle("_down_sync(3)"), np.where(LANE < 29, X + 3, X)),
    "up": (shuffle("_up_sync(2, 8)"), np.where(LANE % 8 >= 2, X - 2, X)),
    "xor": (shuffle("_xor_sync(5)"), np.arange(128) ^ 5),
    "indexed": (shuffle("_sync(17, 16)"), X // 16 * 16 + 1),
    "barrier": (simple(REVERSE.format("__syncthreads();")), X.reshape(2, 64)[:, ::-1].ravel()),
    "warp barrier": (
        simple("__shared__ float t[64]; t[threadIdx.x] = b0[i]; __syncwarp(); b1[i] = t[threadIdx.x ^ 1];"),
        np.arange(128) ^ 1,
    ),
    "atomics": (
        simple(
            """__shared__ int n; __shared__ unsigned long long ends[2];
            if (!threadIdx.x) { n = 0; ends[0] = ~0ull; ends[1] = 0; }
            __syncthreads();
            atomicAdd(&n, 2); atomicMin(ends, (unsigned long long)i);
            atomicMax(ends + 1, (unsigned long long)i);
            __syncthreads();
            b1[i] = n + ends[0] + ends[1];"""
        ),
        np.repeat([128 + 63, 128 + 64 + 127], 64),
    ),
    "pointers": (
        simple(
            """float own[2] = {1.0f, b0[i]}; float *const out = b1 + i; const float *in = &b0[i];
            *out = last((const float *)own, 2) + last(b0, 128) + __ldg(in++) + (size_t)b0 % 16;""",
            [LAST],
        ),
        2 * X + 127,
    ),
    "vectors": (
        simple(
            """if (i >= 32) return;
            float4 v = ((const float4 *)b0)[i];
            ((float4 *)(void *)b1)[i] = make_float4(v.w, v.z, v.y, v.x);"""
        ),
        np.arange(128) ^ 3,
    ),
    "bits": (
        simple("b1[i] = __int_as_float(__float_as_int(b0[i]) ^ 1 << 31) + __umulhi(1u << 31, 4 * i);"),
        X,
    ),
    "saturation": (simple("b1[i] = __float2int_rz((b0[i] - 1) * 1e30f);"), np.sign(X - 1) * 2**31),
    "fresh memory": (simple("if (i) b1[i] = b0[i];"), np.where(X, X, np.nan)),
    "fresh shared memory": (
        simple("__shared__ float t[64]; b1[i] = t[threadIdx.x]; t[threadIdx.x] = 1;"),
        X * np.nan,
    ),
}
FAULTS = {
    "read past the end": (simple("b1[i] = b0[i + 1];"), "thread 63 of block 1 .* offset 512 of buffer 0"),
    "write before the start": (simple("b1[i - 1] = 0;"), "offset -4 of buffer 1"),
    "far away": (simple("b1[i << 40] = 0; __syncthreads();"), "out of bounds"),
    "in a helper": (simple("b1[i] = last(b0, 129);", [LAST]), "out of bounds"),
    "past a bare address": (simple("b1[i] = ((const float4 *)&b0[124])[1].x;"), "16 bytes at offset 512"),
    "shared": (simple("__shared__ float t[4][4]; t[3][threadIdx.x] = 0;"), "of shared array 0"),
    "atomic": (simple("atomicAdd((int *)b1 + 128, 1);"), "out of bounds"),
    "wild": (simple("b1[i] = (&b0[0])[i << 40];"), "out of bounds of all memory"),
    "misaligned": (simple("b1[i] = ((const double2 *)(b0 + 2))->x;"), "misaligned access of 16 bytes"),
    "misaligned shared": (simple("__shared__ float t[8]; b1[i] = ((float4 *)t)->x;"), "misaligned"),
    "too much shared": (
        simple("__shared__ float t[8192]; __shared__ float u[4097];"),
        "49156 bytes of static",
    ),
    "missing barrier": (simple(REVERSE.format("")), "missing barrier"),
    "a warp barrier is not enough": (simple(REVERSE.format("__syncwarp();")), "missing barrier"),
    "one writes and all read": (
        simple("__shared__ float t; if (!threadIdx.x) t = b0[i]; b1[i] = t;"),
        "missing barrier",
    ),
    "race between blocks": (simple("if (!threadIdx.x) b1[0] = i;"), "buffer 1 depends on the order"),
    "early return": (simple("if (i >= 96) return; __syncthreads();"), "has returned .*divergent"),
    "two barriers": (simple("if (i % 2) __syncthreads(); else __syncthreads();"), "elsewhere: a divergent"),
    "divergent shuffle": (simple("if (i % 2) b1[i] = __shfl_sync(~0u, 1.0f, 1);"), "divergent"),
    "partial mask": (simple("__syncwarp(0xffff);"), "partial warp mask"),
}
if platform.machine() == "x86_64":
    FAULTS["division"] = (simple("b1[i] = 7 / (int)b0[i];"), "divides an integer by zero")
COPY = simple("b1[i] = b0[i];")
ALL = [COPY, *(source for source, _ in [*RESULTS.values(), *FAULTS.values()])]


def tile(element, access):
    return simple(f"__shared__ __align__(16) {element} t[1056]; t[{access}] = {{}};")


# For one warp: global accesses, their sectors, the least possible, shared accesses, and bank conflicts.
ACCESSES = {
    "coalesced": (COPY, (2, 8, 8, 0, 0)),
    "shifted": (simple("b1[i] = b0[i + 1];"), (2, 9, 8, 0, 0)),
    "strided": (simple("b1[i] = b0[4 * i];"), (2, 20, 8, 0, 0)),
    "reversed": (simple("b1[i] = b0[31 - i];"), (2, 8, 8, 0, 0)),
    "broadcast": (simple("b1[i] = b0[0];"), (2, 5, 5, 0, 0)),
    "vectors": (simple("((float4 *)b1)[i] = ((const float4 *)b0)[i];"), (2, 32, 32, 0, 0)),
    "some lanes": (simple("if (i < 8) b1[i] = 0;"), (1, 1, 1, 0, 0)),
    "a loop": (simple("for (int j = 0; j < 5000; j++) b1[4 * i + j % 4] = j;"), (5000, 80000, 20000, 0, 0)),
    "banks": (tile("float", "i"), (0, 0, 0, 1, 0)),
    "every other bank": (tile("float", "2 * i"), (0, 0, 0, 1, 1)),
    "a column": (tile("float", "32 * i"), (0, 0, 0, 1, 31)),
    "a padded column": (tile("float", "33 * i"), (0, 0, 0, 1, 0)),
    "one word": (tile("char", "i % 4"), (0, 0, 0, 1, 0)),
    "shared vectors": (tile("float4", "i"), (0, 0, 0, 1, 0)),
    "every other vector": (tile("float4", "2 * i"), (0, 0, 0, 1, 4)),
    "barriers": (
        simple("for (int j = 0; j < b0[2]; j++) { if (i % 2 == j) b1[i] = 0; __syncthreads(); }"),
        (5, 11, 7, 0, 0),
    ),
}


def run(device, source, blocks=2, threads=64, scalars=(), output=None):
    buffers = floats("input", 0), output or floats("output", 0)
    runner = device.runner([ArraySpec("float32", 1)], [])
    runner.add(plan([Launch(source, buffers, scalars, GridSchedule(blocks, threads))], [vector()]))
    return runner.run([X])[0]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", params=["default", "clang", "zig"])
def any_device(request, cache):
    compiler = find_compiler()
    if request.param == "clang":
        compiler = shutil.which("clang") and find_compiler("clang")
    elif request.param == "zig":
        compiler = importlib.util.find_spec("ziglang") and find_compiler(f"{sys.executable} -m ziglang cc")
    require(compiler, request.param)
    device = open_simulator(compiler, cache)
    device.driver.load(ALL)  # One compilation.
    return device


@pytest.fixture(scope="module")
def device(cache):
    return open_simulator(find_compiler(), cache)


@pytest.mark.parametrize("case", RESULTS)
def test_results(any_device, case):
    source, expected = RESULTS[case]
    run(any_device, COPY)  # Leaves plausible numbers in the pool.
    assert_array_equal(run(any_device, source), expected.astype(np.float32))


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_an_exception_that_names_the_kernel(any_device, case):
    source, message = FAULTS[case]
    with pytest.raises(KernelFault, match=f"{source.name} .*{message}"):
        run(any_device, source)
    assert_array_equal(run(any_device, RESULTS["xor"][0]), RESULTS["xor"][1])


def test_counting_changes_no_result_and_hides_no_fault(device):
    device.driver.load(ALL)
    with device.driver.counting() as launches:
        for source, expected in RESULTS.values():
            assert_array_equal(run(device, source), expected.astype(np.float32))
        for source, message in FAULTS.values():
            with pytest.raises(KernelFault, match=f"{source.name} .*{message}"):
                run(device, source)
    run(device, COPY)
    assert len(launches) == len(RESULTS) + len(FAULTS)


def test_these_kernels_are_real_cuda():
    require(installed(), "NVRTC")
    sources = [source for source, _ in RESULTS.values()]
    assert set(installed()[0].compile(sources, 80)) == {source.name for source in sources}


def test_sectors_and_bank_conflicts_are_counted_for_each_warp_access(any_device):
    any_device.driver.load([source for source, _ in ACCESSES.values()])
    with any_device.driver.counting() as launches:
        for source, _ in ACCESSES.values():
            run(any_device, source, blocks=1, threads=32)
        run(any_device, ACCESSES["broadcast"][0])
    counted = {case: tuple(map(round, it.counts)) for case, it in zip(ACCESSES, launches, strict=False)}
    assert counted == {case: expected for case, (_, expected) in ACCESSES.items()}
    assert launches[-1] == (ACCESSES["broadcast"][0].name, (8, 20, 20, 0, 0), [4, 512])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"blocks": 2**31}, "a grid takes 1 to"),
        ({"blocks": -1}, "a grid takes 1 to"),
        ({"threads": 257}, "1 to 256 threads"),
        ({"threads": 0}, "1 to 256 threads"),
        ({"scalars": (1,)}, "2 buffers and 0 scalars, but was given 2 and 1"),
        ({"scalars": (1,) * 511}, "4104 bytes, and the limit is 4096"),
        ({"output": floats("arena", 0)}, "not all allocated"),
        ({"output": Address("output", 0, 511)}, "which has 511"),
    ],
)
def test_launch_limits(device, options, message):
    with pytest.raises(KernelFault, match=message):
        run(device, COPY, **options)


@pytest.mark.parametrize("source", [kernel("float *b0, int s0", ""), simple("__shared__ float t[2], u[2];")])
def test_text_that_cannot_be_checked_is_refused(device, source):
    with pytest.raises(CompilerError, match="must take pointers|one name"):
        run(device, source)


def test_mathematics(device):
    references = {
        "erfinv": special.erfinv,
        "erfcinv": special.erfcinv,
        "erfcx": special.erfcx,
        "j1": special.j1,
    }
    references |= {"lgamma": special.gammaln, "tanh": np.tanh, "expm1": np.expm1, "rsqrt": lambda x: x**-0.5}
    x = np.array([-1, -0.999999, -0.3, 0, 1e-300, 1e-9, 0.49, 0.5, 0.9, 1, 1.5, 2, 11.9, 12.1, 500, np.nan])
    body = "".join(f"b1[{row * len(x)} + i] = {name}(b0[i]);" for row, name in enumerate(references))
    buffers = Address("input", 0, x.nbytes), Address("output", 0, len(references) * x.nbytes)
    step = Launch(kernel("const double *b0, double *b1", body), buffers, (), GridSchedule(1, len(x)))
    runner = device.runner([ArraySpec("float64", 1)], [])
    runner.add(plan([step], [Output("float64", (len(references), len(x)))]))
    with np.errstate(all="ignore"):
        expected = [reference(x) for reference in references.values()]
    assert_allclose(runner.run([x])[0], expected, rtol=1e-12)


def test_a_second_device_compiles_nothing(device, cache, monkeypatch):
    run(device, COPY)
    monkeypatch.setattr(Compiler, "build", None)
    assert_array_equal(run(open_simulator(find_compiler(), Cache(cache.folder)), COPY), X)


def test_a_missing_compiler_is_named(cache):
    with pytest.raises(DeviceUnavailable, match="needs a C\\+\\+ compiler.*\nFix"):
        open_simulator(None, cache)


@pytest.mark.parametrize("target", sweeps.sample(["aarch64-macos", "x86_64-macos"], ["aarch64-macos"]))
def test_the_engine_links_for_macos(target):
    require(importlib.util.find_spec("ziglang"), "zig")
    zig = Compiler((sys.executable, "-m", "ziglang", "cc"), "zig")
    assert b"_sim_launch" in zig.build(engine_text(), ["-O2", "-target", target])


ARM_MAIN = """
extern const struct sim_kernel %(matmul)s_kernel, %(sums)s_kernel, %(racy)s_kernel, %(wild)s_kernel;
static float x[1024] __attribute__((aligned(16))), y[1024];
static void launch(const struct sim_kernel *launched, int blocks, int threads, int buffers, int shown) {
    long long two[] = {(long long)x, (long long)y}, three[] = {(long long)x, (long long)x, (long long)y, 32};
    long long bounds[] = {sizeof x, sizeof x, sizeof x};
    const char *fault =
        sim_launch(launched, blocks, threads, buffers == 2 ? two : three, 2 * buffers - 2, bounds, buffers);
    for (int i = 0; i < shown; i++) printf("%%g ", y[i]);
    puts(fault ? fault : "");
}
int main(void) {
    for (int i = 0; i < 1024; i++) x[i] = i %% 13;
    launch(&%(racy)s_kernel, 2, 64, 2, 0);
    launch(&%(wild)s_kernel, 2, 64, 2, 0);
    launch(&%(matmul)s_kernel, 4, 256, 3, 1024);
    launch(&%(sums)s_kernel, 2, 128, 2, 2);
}
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs qemu-user")
def test_arm64(tmp_path):
    for tool in ("aarch64-linux-gnu-g++", "qemu-aarch64"):
        require(shutil.which(tool), tool)
    sources = {"matmul": k.MATMUL, "sums": k.BLOCK_SUMS}
    sources |= {"racy": FAULTS["a warp barrier is not enough"][0], "wild": FAULTS["far away"][0]}
    (tmp_path / "a.c").write_text(engine_text() + ARM_MAIN % {key: it.name for key, it in sources.items()})
    (tmp_path / "b.cpp").write_text(kernel_text(list(sources.values())))
    command = "aarch64-linux-gnu-gcc -O2 -U_FORTIFY_SOURCE -fno-exceptions -w -static a.c b.cpp -lm -pthread"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    racy, wild, square, sums = subprocess.check_output(
        ["qemu-aarch64", tmp_path / "a.out"], text=True
    ).splitlines()
    x = np.arange(1024) % 13
    assert "missing barrier" in racy
    assert "out of bounds" in wild
    assert_array_equal(np.array(square.split(), int), (x.reshape(32, 32) @ x.reshape(32, 32)).ravel())
    assert_array_equal(np.array(sums.split(), int), x.reshape(2, -1).sum(1))
