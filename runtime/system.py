"""The one place that asks the operating system about the machine: Linux and macOS, x86-64 and arm64."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import platform
import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from .target import CpuTarget

MACOS = sys.platform == "darwin"
# Lets a library use the interpreter's symbols without linking to it, which is the default on Linux.
EXTENSION_FLAGS = ("-Wl,-undefined,dynamic_lookup",) if MACOS else ()

_AVX2 = {"avx2", "fma"}
_AVX512 = {"avx512f", "avx512vl", "avx512dq", "avx512bw"}
_USUAL_L1_BYTES, _USUAL_L2_BYTES = 32 << 10, 512 << 10  # For machines that do not say.


@functools.cache
def host_target() -> CpuTarget:
    features, l1_bytes, l2_bytes = _describe_macos() if MACOS else _describe_linux()
    return target_for(platform.machine(), features, l1_bytes or _USUAL_L1_BYTES, l2_bytes or _USUAL_L2_BYTES)


def target_for(machine: str, features: Collection[str], l1_bytes: int, l2_bytes: int) -> CpuTarget:
    if machine in ("arm64", "aarch64"):
        return CpuTarget("neon", 16, 32, l1_bytes, l2_bytes)
    if machine != "x86_64":
        return CpuTarget("portable", 16, 16, l1_bytes, l2_bytes)
    if (_AVX2 | _AVX512).issubset(features):
        return CpuTarget("avx512", 64, 32, l1_bytes, l2_bytes)
    if _AVX2.issubset(features):
        return CpuTarget("avx2", 32, 16, l1_bytes, l2_bytes)
    return CpuTarget("sse2", 16, 16, l1_bytes, l2_bytes)


def can_run(target: CpuTarget) -> bool:
    """The portable target needs no special instructions: it compiles to whatever the host has."""
    hosts = {
        "avx512": ["avx512"],
        "avx2": ["avx2", "avx512"],
        "sse2": ["sse2", "avx2", "avx512"],
        "neon": ["neon"],
    }
    return target.isa not in hosts or host_target().isa in hosts[target.isa]


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its cgroup's quota is smaller."""
    if sys.platform != "linux":
        return _sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1  # Efficiency cores lag behind.
    quotas = cgroup_quotas(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, quotas)])


def allowed_cores() -> set[int]:
    """By number."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def _cgroups(root: Path, membership: str) -> Iterator[Path]:
    """The folders of a process's cgroups, and of those above them."""
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        yield from (root / controllers / level for level in (group, *group.parents))


def cgroup_quotas(root: Path, membership: str) -> list[float]:
    """Limits, in cores."""
    quotas = []
    for folder in _cgroups(root, membership):
        version_1 = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
        quota, period = _read(folder / "cpu.max").split() or version_1
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return quotas


def available_memory() -> int:
    """The bytes that this process could still fill, swap included."""
    figures = _figures(Path("/proc/meminfo"))
    if "MemAvailable" not in figures:  # macOS swaps without bound, but a call beyond its memory would crawl.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rooms = cgroup_rooms(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))
    return min([1024 * figures["MemAvailable"], *rooms]) + 1024 * figures.get("SwapFree", 0)


def cgroup_rooms(root: Path, membership: str) -> list[int]:
    """The bytes left under each limit on memory. Cached files give way, so they count as room."""
    rooms = []
    for folder in _cgroups(root, membership):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            figures = _figures(folder / "memory.stat")
            held = sum(figures.get(name, 0) for name in ("anon", "shmem", "total_rss"))
            rooms.append(max(0, int(limit) - held))
    return rooms


def _figures(path: Path) -> dict[str, int]:
    return {name.rstrip(":"): int(figure) for name, figure, *_ in map(str.split, _read(path).splitlines())}


def default_cache_folder() -> Path:
    # Unlike Path.home(), expanduser does not fail for a user who has no home.
    usual = os.path.expanduser("~/Library/Caches" if MACOS else "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "graphc"


def cache_folder(base: str | None) -> Path:
    """A `base` may be shared, or hold other files, so we keep to a folder inside it."""
    return Path(base, f"graphc-{os.geteuid()}") if base else default_cache_folder()


def platform_identity() -> str:
    """Differs between machines that cannot load each other's libraries."""
    libc = platform.mac_ver()[0] if MACOS else "-".join(platform.libc_ver())
    return f"{sys.platform} {platform.machine()} {libc}"


def is_compiler_stub(path: str) -> bool:
    """Without the developer tools, macOS's compilers only offer to install them."""
    if not (MACOS and path.startswith("/usr/bin/")):
        return False
    answer = subprocess.run(["/usr/bin/xcode-select", "-p"], capture_output=True, text=True, check=False)
    return answer.returncode != 0 or not os.path.isdir(answer.stdout.strip())


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _describe_linux() -> tuple[set[str], int, int]:
    try:
        with open("/proc/cpuinfo") as lines:  # Stop at the first core: each one is slow to read.
            features = set(next((line for line in lines if line.startswith("flags")), "").split())
    except OSError:
        features = set()
    sizes = {}
    core = Path("/sys/devices/system/cpu/cpu0")
    siblings = _count_bits(core / "topology/thread_siblings")
    for cache in core.glob("cache/index*"):
        kilobytes = _read(cache / "size").removesuffix("K")
        if kilobytes.isdigit() and _read(cache / "type") != "Instruction":
            sharing_cores = max(1, _count_bits(cache / "shared_cpu_map") // siblings)
            sizes[_read(cache / "level")] = int(kilobytes) * 1024 // sharing_cores
    return features, sizes.get("1", 0), sizes.get("2", 0)


def _count_bits(mask_file: Path) -> int:
    return int(_read(mask_file).replace(",", "") or "1", 16).bit_count() or 1


def _describe_macos() -> tuple[set[str], int, int]:
    names = {feature: feature for feature in _AVX2 | _AVX512} | {"avx2": "avx2_0"}
    features = {feature for feature, name in names.items() if _sysctl(f"hw.optional.{name}")}
    if sharing_cores := _sysctl("hw.perflevel0.cpusperl2"):
        l2_bytes = _sysctl("hw.perflevel0.l2cachesize") // sharing_cores
        return features, _sysctl("hw.perflevel0.l1dcachesize"), l2_bytes
    return features, _sysctl("hw.l1dcachesize"), _sysctl("hw.l2cachesize")


def _sysctl(name: str) -> int:
    """Zero for a name that this machine lacks."""
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    query = ctypes.CDLL(None).sysctlbyname
    query(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value
