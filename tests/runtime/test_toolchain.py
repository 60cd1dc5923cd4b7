"""Finding a compiler, building with it, and describing the host."""

import ctypes
import math
import platform
import shutil
import sys
from pathlib import Path

import pytest
from needs import require_programs

from graphc.runtime import system
from graphc.runtime.cache import Cache
from graphc.runtime.toolchain import CompilerError, find_compiler, target_flags

AVX512 = {"avx2", "fma", "avx512f", "avx512vl", "avx512dq", "avx512bw"}


def test_arithmetic_is_exact_and_libm_is_linked(tmp_path):
    text = """double tgamma(double);
    double gamma_of(double x) { return tgamma(x); }
    double residue(double x) { return x * x - 1; }
    int grows(int x) { return x + 1 > x; }"""
    data = find_compiler().build(text, target_flags(system.host_target()))
    library = Cache(tmp_path).put_library([], data)
    unary, x = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double), 1 + 2**-30
    assert unary(("gamma_of", library))(0.5) == pytest.approx(math.sqrt(math.pi))
    assert unary(("residue", library))(x) == x * x - 1
    assert not library.grows(2**31 - 1)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_builds_cxx(tmp_path):
    text = 'template <int n> int value() { return n; } extern "C" int seven() { return value<7>(); }'
    assert Cache(tmp_path).put_library([], find_compiler().build(text, [], "c++")).seven() == 7


@pytest.mark.parametrize("command", ["g++", "clang++"])
def test_a_cxx_compiler_builds_c(command, tmp_path):
    require_programs(command)
    text = "int first(void *new) { int *restrict p = new; return *p; }"
    library = Cache(tmp_path).put_library([], find_compiler(command).build(text, []))
    assert library.first(ctypes.pointer(ctypes.c_int(7))) == 7


def test_failure_quotes_the_compiler():
    with pytest.raises(CompilerError, match=r"(?s)no_such_name.*Fix:"):
        find_compiler().build("int f(void) { return no_such_name; }", [])
    with pytest.raises(CompilerError, match="wrote no library"):
        find_compiler("true").build("", [])


@pytest.mark.parametrize("command", ["no-such-compiler", "false", " "])
def test_named_compiler_must_work(command):
    with pytest.raises(CompilerError, match="does not work"):
        find_compiler(command)


def test_identity_follows_the_program(tmp_path):
    program = tmp_path / "my cc"
    identities = set()
    for version in ("1", "1.1", "1.1"):
        if not program.exists() or version not in program.read_text():
            program.write_text(f"#!/bin/sh\necho {version}\n")
            program.chmod(0o700)
        identities.add(find_compiler(str(program)).identity)
    assert len(identities) == 2


def test_zig_is_the_last_resort(tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    monkeypatch.setenv("PATH", str(tmp_path))
    data = find_compiler().build("int one(void) { return 1; }", ["-O2"])
    assert Cache(tmp_path).put_library([], data).one() == 1
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert find_compiler() is None


@pytest.mark.skipif(platform.machine() != "x86_64", reason="builds x86-64 code")
def test_avx512_flags_give_whole_vectors():
    text = "typedef float V __attribute__((vector_size(64))); void f(V *v) { v[0] += v[1]; }"
    flags = target_flags(system.target_for("x86_64", AVX512, 1, 1))
    assert b"zmm" in find_compiler().build(text, [*flags, "-S"])


@pytest.mark.parametrize(
    ("machine", "features", "isa", "vector_bytes"),
    [
        ("x86_64", AVX512, "avx512", 64),
        ("x86_64", AVX512 - {"avx512bw"}, "avx2", 32),
        ("x86_64", {"avx2"}, "sse2", 16),
        ("arm64", set(), "neon", 16),
        ("aarch64", set(), "neon", 16),
        ("riscv64", set(), "portable", 16),
    ],
)
def test_target_needs_every_feature(machine, features, isa, vector_bytes):
    target = system.target_for(machine, features, 1, 1)
    assert (target.isa, target.vector_bytes) == (isa, vector_bytes)


def test_host_description(monkeypatch):
    target = system.host_target()
    assert system.can_run(target) and 0 < target.l1_bytes <= target.l2_bytes
    assert system.usable_cores() >= 1
    monkeypatch.setenv("XDG_CACHE_HOME", "/somewhere")
    assert system.default_cache_folder() == Path("/somewhere/graphc")


def test_cgroup_quotas(tmp_path):
    files = {
        "a/b/cpu.max": "max 100000",
        "a/cpu.max": "250000 100000",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.cgroup_quotas(tmp_path, "0::/a/b") == [2.5]
    assert system.cgroup_quotas(tmp_path, "4:cpu,cpuacct:/docker/x\n3:memory:/") == [0.5]
