"""Every module and name under `theano`, as data. What is not here does not exist under the alias."""

API_VERSION = "1.0.5"

# These are graphc's own modules, as are the public modules inside them.
SHARED = {
    "theano.tensor": "graphc.tensor",
    "theano.gradient": "graphc.gradient",
    "theano.ifelse": "graphc.ifelse",
    "theano.printing": "graphc.printing",
    "theano.sparse": "graphc.sparse",
}

# In Theano, a function of the same name stands in front of each of these modules.
HIDDEN = ("theano.compile.function", "theano.scan_module.scan", "theano.tensor.sort", "theano.tensor.var")

_DNN, _LEGACY, _MODES, _OPERATIONS, _PICKLES, _PROBES, _SCALARS, _WALKS = (
    f"graphc.compat.{name}"
    for name in ("dnn", "legacy", "modes", "operations", "pickles", "probes", "scalars", "walks")
)
_SCANS = "scan map reduce foldl foldr"
_MODE_NAMES = "Mode FAST_RUN FAST_COMPILE get_mode get_default_mode predefined_modes"
_GRAPH = {"graphc.compat": "Apply", "graphc.tensor": "Variable Constant"}
_OP = {"graphc.extending": "Op PureOp=Op"}
_LINEAR_ALGEBRA = {"graphc.tensor.nlinalg": "*", "graphc.tensor.slinalg": "*"}
_OLD_TRANSFERS = """
    gpu_contiguous as_cuda_ndarray_variable=gpu_contiguous gpu_from_host=gpu_contiguous
    host_from_gpu=gpu_contiguous
"""

# For each module, the names that it takes from each of graphc's. `new=old` renames one, and `*` is all the
# public ones. A row for a shared module adds to it. A package that holds only modules needs no row.
NAMES: dict[str, dict[str, str]] = {
    "theano": {
        **_GRAPH,
        "graphc": f"function In Out Param=In shared grad clone config pp {_SCANS} scan_checkpoints",
        "graphc.extending": "Op OpFromGraph as_op",
        "graphc.gradient": "Lop Rop subgraph_grad",
        "graphc.printing": "pprint",
        "graphc.tensor": "Variable Constant get_scalar_constant_value",
        "collections": "OrderedUpdates=OrderedDict",
        _LEGACY: "_asarray=asarray change_flags dot",
        _MODES: "Mode",
        _WALKS: "FunctionGraph",
    },
    "theano.compat": {"collections": "OrderedDict", _LEGACY: "exc_message"},
    "theano.compat.six": {"six": "*"},
    "theano.compat.six.moves": {"six.moves": "*"},
    "theano.compile": {
        "graphc": "function In Out Param=In shared",
        "graphc.compat": "Function SharedVariable",
        "graphc.errors": "UnusedInputError",
        "graphc.extending": "OpFromGraph as_op",
        _MODES: _MODE_NAMES,
    },
    "theano.compile.builders": {"graphc.extending": "OpFromGraph"},
    "theano.compile.function": {"graphc": "function"},
    "theano.compile.function_module": {"graphc.compat": "Function", "graphc.errors": "UnusedInputError"},
    "theano.compile.io": {"graphc": "In Out"},
    "theano.compile.mode": {_MODES: _MODE_NAMES},
    "theano.compile.nanguardmode": {"graphc": "NanGuardMode"},
    "theano.compile.ops": {
        "graphc.extending": "as_op FromFunctionOp",
        "graphc.tensor": "shape specify_shape",
    },
    "theano.compile.profiling": {"graphc.tools.profiling": "ProfileStats=Profile"},
    "theano.compile.sharedvalue": {"graphc": "shared", "graphc.compat": "SharedVariable"},
    "theano.configdefaults": {"graphc": "config"},
    "theano.configparser": {"graphc": "config", _LEGACY: "change_flags"},
    "theano.gof": {
        **_GRAPH,
        **_OP,
        "graphc.errors": "MissingInputError",
        _PICKLES: "Container",
        _WALKS: "FunctionGraph",
    },
    "theano.gof.compilelock": {"graphc.compat.locks": "get_lock release_lock"},
    "theano.gof.fg": {"graphc.errors": "MissingInputError", _WALKS: "FunctionGraph"},
    "theano.gof.graph": {
        **_GRAPH,
        _WALKS: """
            ancestors clone clone_get_equiv equal_computations general_toposort inputs=graph_inputs
            io_connection_pattern io_toposort is_in_ancestors is_same_graph list_of_nodes ops orphans
            stack_search variables variables_and_orphans view_roots
        """,
    },
    "theano.gof.link": {_PICKLES: "Container"},
    "theano.gof.null_type": {"graphc.gradient": "NullType"},
    "theano.gof.op": {
        **_OP,
        "graphc.compile.eager": "get_debug_values get_test_value",
        _LEGACY: "debug_assert debug_error_message",
    },
    "theano.gof.utils": {_PICKLES: "scratchpad Scratchpad=scratchpad ValidatingScratchpad=scratchpad"},
    "theano.gpuarray": {_DNN: "as_gpuarray_variable", _PICKLES: "GpuArrayType", _PROBES: "pygpu_activated"},
    "theano.gpuarray.basic_ops": {_DNN: "as_gpuarray_variable gpu_contiguous host_from_gpu=gpu_contiguous"},
    "theano.gpuarray.blas": {_DNN: "GpuCorrMM"},
    "theano.gpuarray.dnn": {
        _DNN: """
            dnn_conv dnn_conv3d dnn_gradinput dnn_gradinput3d=dnn_gradinput dnn_gradweight dnn_pool
            dnn_gradweight3d=dnn_gradweight dnn_batch_normalization_train dnn_batch_normalization_test
        """,
        _PROBES: "dnn_available dnn_present",
    },
    "theano.gpuarray.type": {
        _PICKLES: "GpuArrayType GpuArraySharedVariable=OtherSharedVariable GpuArray_unpickler=host_array"
    },
    "theano.misc.frozendict": {_PICKLES: "frozendict=Unread"},
    "theano.misc.pkl_utils": {"graphc.compat.archives": "dump load", _PICKLES: "CompatUnpickler"},
    "theano.misc.safe_asarray": {_LEGACY: "_asarray=asarray"},
    "theano.printing": {_LEGACY: "hex_digest min_informative_str var_descriptor"},
    "theano.sandbox.cuda": {
        _DNN: _OLD_TRANSFERS,
        _PICKLES: "CudaNdarrayType",
        _PROBES: "cuda_available cuda_enabled",
    },
    "theano.sandbox.cuda.basic_ops": {_DNN: _OLD_TRANSFERS},
    "theano.sandbox.cuda.dnn": {
        _DNN: "dnn_conv=old_dnn_conv dnn_conv3d=old_dnn_conv3d dnn_pool",
        _PROBES: "dnn_available=old_dnn_available",
    },
    "theano.sandbox.cuda.type": {_PICKLES: "CudaNdarrayType"},
    "theano.sandbox.linalg": _LINEAR_ALGEBRA,
    "theano.sandbox.linalg.ops": _LINEAR_ALGEBRA,
    "theano.sandbox.neighbours": {"graphc.tensor.nnet.neighbours": "images2neibs neibs2images"},
    "theano.sandbox.rng_mrg": {"graphc.random": "MRG_RandomStreams"},
    "theano.scalar": {_LEGACY: "upcast", _SCALARS: "*"},
    "theano.scalar.basic": {
        _LEGACY: "upcast",
        _SCALARS: "*",
        # The rules for dtypes that a pickled activation function names.
        _PICKLES: "same_out=Unread same_out_nobool=Unread upcast_out=Unread upgrade_to_float=Unread",
    },
    "theano.scan_module": {"graphc": f"{_SCANS} scan_checkpoints clone until"},
    "theano.scan_module.scan": {"graphc": "scan"},
    "theano.scan_module.scan_utils": {"graphc": "clone until", _WALKS: "equal_computations"},
    "theano.scan_module.scan_views": {"graphc": "map reduce foldl foldr"},
    "theano.sparse": {_PROBES: "enable_sparse"},
    "theano.sparse.basic": {"graphc.sparse": "*"},
    "theano.sparse.sharedvar": {
        "graphc.sparse": "SparseTensorSharedVariable=SparseSharedVariable sparse_constructor=shared",
    },
    "theano.sparse.type": {"graphc.sparse": "SparseType"},
    "theano.tensor": {
        "graphc": "config pprint=pp",
        "graphc.compat": "Apply",
        "graphc.extending": "Op",
        "graphc.tensor": "Tensor=TensorType",
        _OPERATIONS: "DimShuffle Elemwise",
    },
    "theano.tensor.basic": {"graphc.tensor": "*"},
    "theano.tensor.elemwise": {_OPERATIONS: "DimShuffle Elemwise"},
    "theano.tensor.nnet": {_OPERATIONS: "ConvOp LogSoftmax Softmax"},
    "theano.tensor.nnet.conv": {_OPERATIONS: "ConvOp"},
    "theano.tensor.nnet.nnet": {"graphc.tensor.nnet": "*", _OPERATIONS: "LogSoftmax Softmax"},
    "theano.tensor.nnet.sigm": {
        "graphc.tensor.nnet": "sigmoid hard_sigmoid softplus ultra_fast_sigmoid",
        _SCALARS: "ScalarSigmoid ScalarSoftplus scalar_sigmoid scalar_softplus",
    },
    "theano.tensor.sharedvar": {
        "graphc.compat": "TensorSharedVariable=SharedVariable",
        _PICKLES: "ScalarSharedVariable=OtherSharedVariable",
    },
    "theano.tensor.sort": {"graphc.tensor": "sort argsort topk argtopk topk_and_argtopk"},
    "theano.tensor.subtensor": {"graphc.tensor": "set_subtensor inc_subtensor take"},
    "theano.tensor.type": {"graphc.tensor": "TensorType"},
    "theano.tensor.var": {"graphc.tensor": "TensorVariable TensorConstant"},
    "theano.tests.unittest_tools": {"graphc.gradient": "verify_grad"},
    "theano.updates": {"collections": "OrderedUpdates=OrderedDict"},
    "theano.version": {"graphc.compat.paths": "version=API_VERSION short_version=API_VERSION"},
}
