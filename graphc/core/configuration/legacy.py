"""Theano's keys that mean nothing to graphc, which old files and programs still set and read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fixed:
    """A key of which graphc has only one value."""

    value: object
    reason: str
    changes_results: bool = False  # Another value is then an error; otherwise it is a warning.

    def allows(self, value: object) -> bool:
        spellings = ("false", "0") if self.value is False else (str(self.value),)
        return str(value).strip().lower() in spellings


FIXED = {
    "cast_policy": Fixed("custom", "graphc promotes dtypes by the 'custom' rules only", changes_results=True),
    "compute_test_value_opt": Fixed("off", "graphc's rewrites do not compute test values"),
    "print_test_value": Fixed(False, "graphc does not print test values with variables"),
    "warn_float64": Fixed("ignore", "it is `graphc rehearse` that reports float64 variables"),
    "nanguardmode.action": Fixed("raise", "NanGuardMode always raises"),
    "profile_memory": Fixed(False, "it is `graphc.explain` that shows the memory plan"),
    "profile_optimizer": Fixed(False, "it is `graphc.explain` that shows the rewrites"),
}

# Keys that tuned Theano's own machinery, with the value that a program reads until it sets another.
OBSOLETE: dict[str, object] = {
    "allow_gc": True,
    "assert_no_cpu_op": "ignore",
    "blas.ldflags": "",
    "cache_optimizations": False,
    "check_input": True,
    "check_stack_trace": "off",
    "compiledir": "",
    "compiledir_format": "",
    "contexts": "",
    "cuda.root": "",
    "cxxflags": "",
    "cycle_detection": "regular",
    "deterministic": "default",
    "dnn.conv.algo_bwd_data": "none",
    "dnn.conv.algo_bwd_filter": "none",
    "dnn.conv.algo_fwd": "small",
    "dnn.conv.precision": "as_input_f32",
    "dnn.enabled": "auto",
    "enable_initial_driver_test": True,
    "exception_verbosity": "low",
    "force_device": False,
    "gcc.cxxflags": "",
    "gpuarray.preallocate": 0.0,
    "gpuelemwise.sync": True,
    "init_gpu_device": "",
    "int_division": "int",  # It ruled Python 2's `/` only.
    "lib.amdlibm": False,
    "lib.cnmem": 0.0,
    "linker": "cvm",
    "nocleanup": False,
    "nvcc.fastmath": False,
    "nvcc.flags": "",
    "on_opt_error": "warn",
    "on_shape_error": "warn",
    "openmp": False,
    "openmp_elemwise_minsize": 200000,
    "optimizer": "fast_run",
    "optimizer_excluding": "",
    "optimizer_including": "",
    "optimizer_requiring": "",
    "optimizer_verbose": False,
    "pickle_test_value": True,
    "print_active_device": True,
    "print_global_stats": False,
    "reoptimize_unpickled_function": False,
    "scan.allow_gc": False,
    "scan.allow_output_prealloc": True,
    "traceback.limit": 8,
    "unpickle_function": True,
    "warn.ignore_bug_before": "all",
}

# Any key in one of these sections is obsolete too.
SECTIONS = frozenset(
    {
        "blas",
        "cmodule",
        "compile",
        "conv",
        "ctc",
        "cublas",
        "cuda",
        "debugmode",
        "dnn",
        "dnn.conv",
        "experimental",
        "gcc",
        "gpu",
        "gpuarray",
        "gpuelemwise",
        "lib",
        "magma",
        "metaopt",
        "nanguardmode",
        "numpy",
        "nvcc",
        "optdb",
        "profilemode",
        "profiling",
        "pycuda",
        "scan",
        "tensor",
        "traceback",
        "unittests",
        "vm",
        "warn",
    }
)
