"""Running tests and scripts under a stand-in for NVIDIA's driver (libcuda.c) and libraries (*.c).

    standin.run_tests("pycuda", "tests/runtime/test_cuda_replay.py")
    standin.run("cuda-bindings", "examples/mlp.py", GRAPHC_FLAGS="device=cuda", STANDIN_CARDS=2)

In the subprocess `open_cuda` works as on a GPU machine where only the chosen package is installed, real
NVRTC compiles every kernel, and `standin.ACTIVE` names the package. The environment describes the machine:

    STANDIN_CARDS (1)   STANDIN_MEMORY (4 GiB, in bytes)   STANDIN_ARCHITECTURE (86)
    STANDIN_DRIVER_VERSION (13000)   STANDIN_INIT_ERROR (0, for cuInit to return)   STANDIN_BUSY (0)
    STANDIN_LIBRARIES (cublas,cudnn,nccl: those that are installed)   STANDIN_CUDNN_CUDA (13000)
    STANDIN_MULTIPROCESSORS (3)   STANDIN_CUDNN_RANKING and STANDIN_CUDNN_WORKSPACE (see libraries.c)

STANDIN_REFUSE plants refusals. It is read at every call, and lists the beginnings of functions' names:

    at load         cublasGetProperty (for cuDNN, set STANDIN_CUDNN_CUDA=12080)
    at planning     cublasCreate, cudnnCreate, cudnnGetConvolution
    at a call       cublasGemm, cudnnConvolutionForward, cudnnConvolutionBackward
    of graphs       cuStreamBeginCapture, capturedLibraryCall, cuStreamEndCapture, cuGraphInstantiate,
                    cuGraphLaunch
    of the network  ncclCommGetAsyncError: all-reduces never end, and only that function tells

So STANDIN_REFUSE=cudnn declines all convolutions. With STANDIN_REFUSAL_IS_STICKY=1, each kills the context.
"""

import atexit
import contextlib
import ctypes
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DRIVERS = ("pycuda", "cuda-bindings")
ACTIVE = os.environ.get("STANDIN_PACKAGE")
_MODULES = {"pycuda": "pycuda", "cuda-bindings": "cuda.bindings"}
_HERE = Path(__file__).parent
_ROOT = _HERE.parent.parent


def __getattr__(name):
    """Marks: `only` for a test that runs in the subprocess, and `starts_one` for a test that starts it.

    They are made late, so that a subprocess need not import pytest.
    """
    if name not in ("only", "starts_one"):
        raise AttributeError(name)
    import backends
    import pytest

    if name == "only":
        return pytest.mark.skipif(
            not ACTIVE, reason="needs the stand-in driver, on which another test runs it"
        )
    is_elsewhere = bool(ACTIVE) or "cuda-sim" not in backends.chosen()
    return pytest.mark.skipif(is_elsewhere, reason="belongs with the simulator's tests")


def run(driver, *arguments, timeout=900, under=(), **environment):
    """`python ARGUMENTS` in the checkout, which must succeed; returns the finished process.

    `driver` is one of DRIVERS, "both" or "neither". `under` is a launcher's command, such as mpiexec's.
    """
    command = [*under, sys.executable, *map(str, arguments)]
    environment = environment_for(driver, **environment)
    done = subprocess.run(
        command, cwd=_ROOT, env=environment, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, (
        f"exit status {done.returncode}\n{done.stdout[-8000:]}\n{done.stderr[-8000:]}"
    )
    return done


def environment_for(driver, **environment):
    """Return the environment of such a subprocess."""
    from needs import require

    from graphc.runtime.cuda import nvrtc

    require(sys.platform == "linux" and shutil.which("c++"), "Linux with a C++ compiler")
    require(_headers(), "cuda.h")
    require(nvrtc.installed(), "NVRTC")
    for name in _wanted(driver):
        require(_find(_MODULES[name]), name)
    folder = _build()
    return os.environ | {
        "STANDIN_PACKAGE": driver,
        "STANDIN_FOLDER": str(folder),
        "LD_LIBRARY_PATH": _before("LD_LIBRARY_PATH", folder),
        "PYTHONPATH": _before("PYTHONPATH", _HERE / "site", _ROOT, _HERE.parent),
        **{name: str(value) for name, value in environment.items()},
    }


def run_tests(driver, *pytest_arguments, **environment):
    """Tests that call this must skip themselves where ACTIVE is set, or they would never end."""
    return run(
        driver,
        "-m",
        "pytest",
        "-q",
        "-x",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        *pytest_arguments,
        **environment,
    )


def counter(name):
    """In the subprocess: the "allocations", "launches", "graph_launches", "waits", bytes "uploaded" or
    "downloaded", library "products", "convolutions", "all_reduces" or calls "on_tensor_cores" so far; the
    live "graphs"; cuDNN's latest "algorithm"; or the "peak_bytes" allocated on a card at once.
    """
    return ctypes.c_longlong.in_dll(ctypes.CDLL("libcuda.so.1"), f"standin_{name}").value


@contextlib.contextmanager
def without_running():
    """In the subprocess: for counting the calls of a model that is too large to simulate."""
    skips_work = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "standin_skips_work")
    skips_work.value = 1
    try:
        yield
    finally:
        skips_work.value = 0


def cache():
    """In the subprocess: a cache that all runs of one test session share."""
    from graphc.runtime.cache import Cache

    shared = os.environ.get("GRAPHC_TEST_CACHE")
    return Cache(f"{shared}-standin" if shared else Path(os.environ["STANDIN_FOLDER"], "cache"))


def install():
    """Runs as the subprocess starts. Whatever NVRTC compiles is also built in a form that can run here."""
    for name in set(DRIVERS) - set(_wanted(ACTIVE)):
        sys.modules[_MODULES[name]] = None

    from graphc.runtime.cuda import libraries, nccl
    from graphc.runtime.cuda.nvrtc import Nvrtc
    from graphc.runtime.cuda.translation import SimulatorBuild
    from graphc.runtime.toolchain import find_compiler

    build = SimulatorBuild(find_compiler(), cache())
    register = ctypes.CDLL("libcuda.so.1").standin_register
    compile_for_card = Nvrtc.compile

    def compile_for_both(self, sources, *arguments, **options):
        compiled = compile_for_card(self, sources, *arguments, **options)
        for name, kernel in build.kernels(sources).items():
            register(name.encode(), ctypes.c_void_p(kernel), build.engine())
        return compiled

    def locations(wheel_folder, file):
        """NVIDIA's own libraries may be installed too, and they would not run on this driver."""
        installed = os.environ.get("STANDIN_LIBRARIES", "cublas,cudnn,nccl").split(",")
        is_installed = file.removeprefix("lib").partition(".")[0] in installed
        return [str(Path(os.environ["STANDIN_FOLDER"], "wheel", file))] * is_installed

    Nvrtc.compile, libraries.locations, nccl.locations = compile_for_both, locations, locations


def _wanted(driver):
    return {"both": DRIVERS, "neither": ()}.get(driver, (driver,))


def _before(variable, *folders):
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _find(module):
    return importlib.util.find_spec(module.partition(".")[0]) and importlib.util.find_spec(module)


def _headers():
    folders = [*(Path(entry, "nvidia/cu13/include") for entry in sys.path), Path("/usr/local/cuda/include")]
    return next((folder for folder in folders if (folder / "cuda.h").exists()), None)


@functools.cache
def _build():
    folder = Path(tempfile.mkdtemp(prefix="graphc-standin-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # PyCUDA does not import unless every function that it could call exists.
    names = set()
    if package := _find("pycuda"):
        for extension in Path(package.origin).parent.glob("_driver*.so"):
            names |= set(re.findall(rb"(?<=\0)cu[A-Z]\w+(?=\0)", extension.read_bytes()))
    unsupported = folder / "unsupported.c"
    unsupported.write_bytes(b"".join(b"__attribute__((weak)) int %s() { return 801; }\n" % n for n in names))
    includes = [f"-I{_headers()}", f"-I{_ROOT / 'runtime/cuda/sim'}"]
    options = ["-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1,-Bsymbolic", *includes]
    sources = [_HERE / "libcuda.c", unsupported]
    subprocess.run(["cc", *options, *sources, "-o", folder / "libcuda.so.1", "-ldl"], check=True)
    sources = [_HERE / "libraries.c", _HERE / "nccl.c", folder / "libcuda.so.1"]
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", *sources, "-o", folder / "libraries.so"], check=True)
    _lay_out_wheel(folder)
    return folder


def _lay_out_wheel(folder):
    """Put the libraries and their parts in `wheel`, and a toolkit's parts on LD_LIBRARY_PATH."""
    (wheel := folder / "wheel").mkdir()
    for name in ("libcublas.so.13", "libcudnn.so.9", "libnccl.so.2"):
        (wheel / name).symlink_to(folder / "libraries.so")
    part = ["cc", "-shared", "-nostdlib", _HERE / "part.c"]
    subprocess.run([*part, "-DFITS=0", "-o", folder / "toolkit.so"], check=True)
    for name in ["libcublasLt.so.13", *(f"libcudnn_{each}.so.9" for each in ("graph", "ops", "cnn"))]:
        subprocess.run([*part, "-DFITS=1", f"-Wl,-soname,{name}", "-o", wheel / name], check=True)
        shutil.copy(folder / "toolkit.so", folder / name)
