"""One generator serves every vector width: each that this machine can run, and arm64's under qemu."""

import subprocess

import backends
import numpy as np
import pytest
from needs import require_programs
from random_graphs import generate

import graphc
import graphc.tensor as T
from graphc.codegen.plan.planning import build_plan
from graphc.compile import functions
from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.cpu.device import CpuDevice
from graphc.runtime.plan import unit_text
from graphc.runtime.target import CpuTarget
from graphc.runtime.toolchain import find_compiler, target_flags

TARGETS = {
    "avx512": CpuTarget("avx512", 64, 32, 48 << 10, 1 << 20),
    "avx2": CpuTarget("avx2", 32, 16, 32 << 10, 512 << 10),
    "sse2": CpuTarget("sse2", 16, 16, 32 << 10, 256 << 10),
    "neon": CpuTarget("neon", 16, 32, 64 << 10, 1 << 20),
    "64 bytes on any CPU": CpuTarget("portable", 64, 32, 32 << 10, 64 << 10),
}


def sampler():
    """A function with every kind of kernel, and arguments for it."""
    x, w, v, y = T.fmatrix(), T.fmatrix(), T.dmatrix(), T.lvector()
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(T.tanh(x), w)), y).mean()
    outputs = [loss, *T.grad(loss, [x, w]), T.dot(v.T, T.exp(v / 4)), v.sum(0), v.argmax(1), v[::2].T > 0]
    outputs += [
        T.argsort(v),
        T.cumsum(v, 0),
        T.inc_subtensor(x[y], 1),
        T.nnet.sigmoid(x).sum(),
        (y // 3).max(),
    ]
    rng = np.random.RandomState(0)
    values = [rng.randn(45, 71).astype("f"), rng.randn(71, 37).astype("f") / 8, rng.randn(23, 19)]
    values.append(rng.randint(0, 37, 45))
    expected = graphc.function([x, w, v, y], outputs, mode="FAST_COMPILE")(*values)
    return graphc.function([x, w, v, y], outputs), values, expected


def assert_all_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        backends.assert_same(got, want, 1e-5 if want.dtype == "float32" else 1e-12)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", [name for name, target in TARGETS.items() if system.can_run(target)])
def test_each_width_that_this_machine_runs(name, compiler, monkeypatch):
    require_programs(compiler)
    device = CpuDevice(find_compiler(compiler), Cache(graphc.config.base_compiledir), TARGETS[name])
    monkeypatch.setattr(functions, "open_device", lambda _: device)
    f, values, expected = sampler()
    assert_all_close(f(*values), expected)
    for program in map(generate, (1000, 1001)):
        with graphc.config.change_flags(mode="FAST_COMPILE"):
            wanted = program.run()
        for results, reference in zip(program.run(), wanted, strict=True):
            for got, want, tolerance in zip(results, reference, program.tolerances, strict=True):
                backends.assert_same(got, want, tolerance, str(program))


def plan_for(target):
    f, values, expected = sampler()
    program, _ = f.program.stages[0].program_for(values)
    return build_plan(program, target), program.sizes, values, expected


def as_program(plan, sizes, values):
    """C for a whole program, which reads the inputs and constants, runs the plan and writes the outputs."""
    given = {"input": values, "constant": plan.constants}
    lengths = {(space, k): array.nbytes for space in given for k, array in enumerate(given[space])}
    lines = [f"fread({space}{k}, 1, {length}, stdin);" for (space, k), length in lengths.items()]
    outputs = [np.empty(tuple(map(sizes, output.shape)), output.dtype) for output in plan.outputs]
    lengths |= {("output", k): array.nbytes for k, array in enumerate(outputs)}
    lengths |= {("arena", ""): sizes(plan.arena_bytes), ("status", 0): 24, ("scratch", ""): 1 << 22}
    for launch in plan.steps:
        buffers = ", ".join(
            f"{b.space}{' + ' * (b.space == 'arena')}{sizes(b.position)}" for b in launch.buffers
        )
        scalars = "".join(f"{sizes(scalar)}, " for scalar in launch.scalars)
        arguments = f"(void *[]){{{buffers}}}, (int64_t[]){{{scalars}0}}, 0, {sizes(launch.schedule.tasks)}"
        lines.append(f"{launch.source.name}({arguments}, scratch);")
    lines += [f"fwrite(output{k}, 1, {array.nbytes}, stdout);" for k, array in enumerate(outputs)]
    memory = [
        f"static _Alignas(64) char {space}{k}[{length} + 64];" for (space, k), length in lengths.items()
    ]
    text = "\n".join([kernels(plan), "#include <stdio.h>", *memory, "int main(void) {", *lines, "}"])
    return text, b"".join(array.tobytes() for arrays in given.values() for array in arrays), outputs


def kernels(plan):
    return unit_text(list({launch.source.name: launch.source for launch in plan.steps}.values()))


def test_neon_under_qemu(tmp_path):
    require_programs("aarch64-linux-gnu-gcc", "qemu-aarch64")
    plan, sizes, values, expected = plan_for(TARGETS["neon"])
    text, data, outputs = as_program(plan, sizes, values)
    build = ["aarch64-linux-gnu-gcc", *target_flags(TARGETS["neon"]), "-static", "-xc", "-", "-lm"]
    subprocess.run([*build, "-o", tmp_path / "run"], input=text.encode(), check=True)
    written = subprocess.check_output(["qemu-aarch64", tmp_path / "run"], input=data)
    ends = np.cumsum([array.nbytes for array in outputs])
    results = [
        np.frombuffer(written, a.dtype, a.size, end - a.nbytes) for a, end in zip(outputs, ends, strict=True)
    ]
    assert_all_close([r.reshape(a.shape) for r, a in zip(results, outputs, strict=True)], expected)


@pytest.mark.parametrize(
    ("name", "triple", "instruction"),
    [("neon", "arm64-apple-macos12", "fmla"), ("avx512", "x86_64-linux-gnu", "%zmm")],
)
def test_kernels_cross_compile(name, triple, instruction):
    require_programs("clang")
    target = TARGETS[name]
    command = ["clang", f"--target={triple}", *target_flags(target), "-Werror", "-S", "-xc", "-", "-o", "-"]
    assert instruction in subprocess.check_output(command, input=kernels(plan_for(target)[0]), text=True)
