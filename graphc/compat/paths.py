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
HIDDEN = (
    "theano.compile.function",
    "theano.compile.pfunc",
    "theano.scan_module.scan",
    "theano.tensor.sort",
    "theano.tensor.var",
)

_COMPLEX = "graphc.compat.complex_tensors"
_COMPLEX_MATHS = "graphc.compat.complex_maths"
_CUDNN = "graphc.compat.cudnn"
_DNN = "graphc.compat.dnn"
_FFT = "graphc.compat.fft"
_LEGACY = "graphc.compat.legacy"
_LISTS = "graphc.compat.typed_list"
_MACHINERY = "graphc.compat.machinery"
_MODES = "graphc.compat.modes"
_NNET = "graphc.compat.nnet_classes"
_OBJECTS = "graphc.compat.objects"
_OPERATIONS = "graphc.compat.operations"
_PICKLES = "graphc.compat.pickles"
_PROBES = "graphc.compat.probes"
_SCALARS = "graphc.compat.scalars"
_SPARSE = "graphc.compat.sparse_classes"
_STATEFUL = "graphc.compat.stateful"
_TENSOR = "graphc.compat.tensor_classes"
_WALKS = "graphc.compat.walks"

_TYPES = {_OBJECTS: "Generic Type generic"}
_SCANS = "scan map reduce foldl foldr"
_MODE_NAMES = "DebugMode Mode FAST_RUN FAST_COMPILE get_mode get_default_mode predefined_modes"
_GRAPH = {"graphc.compat": "Apply", "graphc.tensor": "Variable Constant"}
_OP = {"graphc.extending": "Op PureOp=Op"}
_LINEAR_ALGEBRA = {"graphc.tensor.nlinalg": "*", "graphc.tensor.slinalg": "*"}
_OLD_TRANSFERS = """
    gpu_contiguous as_cuda_ndarray_variable=gpu_contiguous gpu_from_host=gpu_contiguous
    host_from_gpu=gpu_contiguous
"""
_DTYPES = """
    all_dtypes complex_dtypes continuous_dtypes=float_dtypes discrete_dtypes float_dtypes int_dtypes
    integer_dtypes uint_dtypes
"""
_COMPILE_OPS = """
    DeepCopyOp Rebroadcast Shape Shape_i SpecifyShape ViewOp deep_copy_op=view_op view_op
"""
_REDUCTIONS = "All Any=Any_ CAReduce CAReduceDtype Prod ProdWithoutZeros Sum"
_INDEXING = """
    AdvancedIncSubtensor AdvancedIncSubtensor1 AdvancedSubtensor AdvancedSubtensor1 IncSubtensor Subtensor
    AdvancedBooleanSubtensor=AdvancedSubtensor AdvancedBooleanIncSubtensor=AdvancedIncSubtensor
    advanced_inc_subtensor advanced_inc_subtensor1 advanced_set_subtensor advanced_set_subtensor1
    advanced_subtensor advanced_subtensor1
"""
_BASIC = {
    "graphc": "config pprint=pp",
    _COMPLEX: "* complex=pair",
    _COMPLEX_MATHS: "complex_from_polar",
    _OBJECTS: "_shared=shared",
    "graphc.compat": "Apply",
    "graphc.extending": "Op",
    _LEGACY: f"{_DTYPES} _allclose=are_close _get_atol_rtol=tolerances extract_constant is_flat NoneConst",
    _OPERATIONS: "DimShuffle Elemwise",
    _TENSOR: f"""
        Alloc AllocDiag AllocEmpty ARange Argmax CAReduce Choose Dot ExtractDiag Eye Flatten Join MaxAndArgmax
        Mean Nonzero PermuteRowElements Rebroadcast Reshape ScalarFromTensor Shape SpecifyShape Split Sum
        TensorFromScalar Tile Tri scalar_from_tensor=view_op tensor_copy tensor_from_scalar=view_op
        {_INDEXING}
    """,
}
_NNET_NAMES = {
    _OPERATIONS: "LogSoftmax Softmax",
    _NNET: """
        CrossentropyCategorical1Hot CrossentropySoftmax1HotWithBiasDx CrossentropySoftmaxArgmax1HotWithBias
        Prepend_scalar_constant_to_each_row Prepend_scalar_to_each_row SoftmaxGrad SoftmaxWithBias
        crossentropy_softmax_1hot_with_bias crossentropy_softmax_1hot_with_bias_dx softmax_grad
        crossentropy_softmax_argmax_1hot_with_bias prepend_0_to_each_row prepend_1_to_each_row
        prepend_scalar_to_each_row
    """,
}
_SOFTMAXES = "softmax_op=softmax softmax_graph=softmax logsoftmax_op=logsoftmax"
_SCALAR_NAMES = {
    "graphc.tensor": "as_scalar=as_tensor_variable cast constant",
    _COMPLEX: "ComplexError",
    _LEGACY: "upcast",
    _SCALARS: """
        * GammaLn=Gammaln bool=boolean get_scalar_type=Scalar continuous_types=float_types
        same_out_nobool=same_out same_out_nocomplex=same_out same_out_float_only=same_out
        upcast_out_no_complex=upcast_out upcast_out_nobool=upcast_out upgrade_to_float64=float_out
        upgrade_to_float_no_complex=upgrade_to_float float_out_nocomplex=float_out int_out_nocomplex=int_out
    """,
}
_SPARSE_NAMES = {
    _LEGACY: "complex_dtypes=no_dtypes discrete_dtypes=integer_dtypes int_dtypes integer_dtypes uint_dtypes",
    _SPARSE: """
        all_dtypes=matrix_dtypes continuous_dtypes=matrix_float_dtypes float_dtypes=matrix_float_dtypes
        AddSSData=AddSS add_s_s_data
        AddSD AddSS Cast=SparseCast ColScaleCSC ConstructSparseFromList CSMProperties DenseFromSparse Diag
        Dot=SparseDot EnsureSortedIndices GetItem2d GetItem2Lists GetItemList GetItemScalar HStack MulSD MulSS
        MulSV Neg=SparseNeg Remove0 RowScaleCSC SamplingDot SparseFromDense SpSum SquareDiagonal
        StructuredAddSV StructuredDot Transpose TrueDot Usmm VStack sparse_formats _is_dense=is_dense_value
        _is_dense_variable=is_dense_variable _is_sparse=is_sparse_value _is_sparse_variable=is_sparse_variable
    """,
}
_LIST_NAMES = """
    Append Count Extend GetItem Index Insert Length MakeList Remove Reverse TypedListConstant TypedListType
    TypedListVariable append count extend getitem index_ insert length make_list remove reverse
"""
_REWRITES = """
    LocalOptimizer=Rewrite OpRemove=Rewrite OpSub=Rewrite Optimizer=Rewrite PatternSub=Rewrite
    TopoOptimizer=Rewrite in2out=Rewrite out2in=Rewrite local_optimizer=rewrite_decorator
    optimizer=register_rewrite
"""
_REGISTERING = " ".join(
    f"register_{phase}=register_rewrite"
    for phase in ("canonicalize", "specialize", "specialize_device", "stabilize", "uncanonicalize", "useless")
)
_CORRELATIONS = {
    _DNN: "GpuCorrMM",
    _NNET: """
        GpuCorrMM_gradInputs=CorrMM_gradInputs GpuCorrMM_gradWeights=CorrMM_gradWeights GpuCorr3dMM=Corr3dMM
        GpuCorr3dMM_gradInputs=Corr3dMM_gradInputs GpuCorr3dMM_gradWeights=Corr3dMM_gradWeights
    """,
}
_CUDNN_CLASSES = "GpuDnnConv GpuDnnConvGradI GpuDnnConvGradW GpuDnnPool"
_TRANSFER_CLASSES = "GpuAllocEmpty GpuFromHost HostFromGpu"

# What a pickle may name, but that has no row below.
ONLY_IN_PICKLES = {
    "graphc.compat.complex_calls": "ComplexFunction",
    "graphc.compat.dialect": "alloc clip inc_subtensor kron set_subtensor",
    _COMPLEX: "ComplexSharedVariable ComplexType ComplexVariable",
    _COMPLEX_MATHS: "Holomorphic",
    _OBJECTS: "SharedObject",
    _MACHINERY: "RewriteDatabase",
    "graphc.compat.user_scalars": "ElemwiseInC ElemwiseInPython",
    "graphc.compat.own_gradients": "WithOwnGradient",
    _STATEFUL: "Slot StatefulFunction",
}

# Modules of Theano's reference that can be imported, but of whose contents graphc has nothing.
_EMPTY = """
    compile.profilemode d3viz.d3viz d3viz.formatting gpuarray.elemwise
    gpuarray.kernel_codegen gpuarray.nnet gpuarray.opt_util sparse.sandbox.sp tests.breakpoint
"""

# For each module, the names that it takes from each of graphc's. `new=old` renames one, and `*` is all the
# public ones. A row for a shared module adds to it. A package that holds only modules needs no row.
NAMES: dict[str, dict[str, str]] = {
    **{f"theano.{path}": {} for path in _EMPTY.split()},
    "theano": {
        **_GRAPH,
        "graphc": f"Out grad clone config pp {_SCANS} scan_checkpoints",
        _OBJECTS: "Generic Type generic shared",
        "graphc.extending": "Op OpFromGraph as_op",
        "graphc.gradient": "Lop Rop subgraph_grad",
        "graphc.printing": "pprint",
        "graphc.tensor": "Variable Constant get_scalar_constant_value",
        _LEGACY: "_asarray=asarray change_flags dot function_dump OrderedUpdates Param",
        _MODES: "Mode",
        _STATEFUL: "function In",
        _WALKS: "FunctionGraph",
    },
    "theano.compat": {
        "builtins": "imap=map izip=zip ifilter=filter",
        "collections": "OrderedDict",
        "io": "BytesIO",
        "operator": "operator_div=truediv",
        _LEGACY: "PY3 exc_message",
    },
    "theano.compat.python2x": {"collections": "OrderedDict"},
    "theano.compat.six": {"six": "*"},
    "theano.compat.six.moves": {"six.moves": "*"},
    "theano.compile": {
        "graphc": "Out config",
        _OBJECTS: "shared",
        _STATEFUL: "function In",
        "graphc.compat": "Function SharedVariable",
        "graphc.errors": "UnusedInputError",
        "graphc.extending": "OpFromGraph as_op",
        "graphc.tools.profiling": "ProfileStats=Profile",
        _LEGACY: "function_dump Param pfunc",
        _MACHINERY: "optdb",
        _MODES: _MODE_NAMES,
        _TENSOR: _COMPILE_OPS,
    },
    "theano.compile.builders": {"graphc.extending": "OpFromGraph"},
    "theano.compile.debugmode": {_MODES: "DebugMode"},
    "theano.compile.function": {_STATEFUL: "function", _LEGACY: "function_dump"},
    "theano.compile.function_module": {"graphc.compat": "Function", "graphc.errors": "UnusedInputError"},
    "theano.compile.io": {"graphc": "Out", _STATEFUL: "In"},
    "theano.compile.mode": {_MACHINERY: "optdb", _MODES: _MODE_NAMES},
    "theano.compile.nanguardmode": {"graphc": "NanGuardMode"},
    "theano.compile.ops": {
        "graphc.extending": "as_op FromFunctionOp",
        "graphc.tensor": "shape specify_shape",
        _TENSOR: _COMPILE_OPS,
    },
    "theano.compile.pfunc": {"graphc": "config", _OBJECTS: "shared", _STATEFUL: "In", _LEGACY: "Param pfunc"},
    "theano.compile.profiling": {"graphc.tools.profiling": "ProfileStats=Profile"},
    "theano.compile.sharedvalue": {_OBJECTS: "generic shared", "graphc.compat": "SharedVariable"},
    "theano.configdefaults": {
        "graphc": "config",
        _LEGACY: "local_bitwidth=bitwidth python_int_bitwidth=bitwidth",
    },
    "theano.configparser": {"graphc": "config", _LEGACY: "_config_var_list=config_var_list change_flags"},
    "theano.gof": {
        **_GRAPH,
        **_OP,
        **_TYPES,
        "graphc.errors": "MissingInputError",
        _MACHINERY: f"{_REWRITES} EnumList=KernelPart EnumType=KernelPart ParamsType=KernelPart",
        _PICKLES: "Container",
        _WALKS: "FunctionGraph",
    },
    "theano.gof.compilelock": {"graphc.compat.locks": "get_lock release_lock"},
    "theano.gof.fg": {"graphc.errors": "MissingInputError", _WALKS: "FunctionGraph"},
    "theano.gof.graph": {
        **_GRAPH,
        _WALKS: """
            ancestors as_string clone clone_get_equiv equal_computations general_toposort inputs=graph_inputs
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
    "theano.gof.opt": {_MACHINERY: _REWRITES},
    "theano.gof.params_type": {_MACHINERY: "Params=KernelPart ParamsType=KernelPart"},
    "theano.gof.toolbox": {_MACHINERY: "Bookkeeper=Rewrite Feature=Rewrite ReplaceValidate=Rewrite"},
    "theano.gof.type": _TYPES,
    "theano.gof.utils": {
        _MACHINERY: "MethodNotDefined",
        _PICKLES: "scratchpad Scratchpad=scratchpad ValidatingScratchpad=scratchpad",
    },
    "theano.gpuarray": {
        "graphc": "gpuarray_shared_constructor=shared",
        _CUDNN: _TRANSFER_CLASSES,
        _DNN: "as_gpuarray_variable",
        _MACHINERY: "get_context=default_context",
        _PICKLES: "GpuArrayType",
        _PROBES: "pygpu_activated",
    },
    "theano.gpuarray.basic_ops": {
        _CUDNN: _TRANSFER_CLASSES,
        _DNN: "as_gpuarray_variable gpu_contiguous host_from_gpu=gpu_contiguous",
        _MACHINERY: """
            CGpuKernelBase=KernelMixin GpuKernelBase=KernelMixin HideC Kernel=KernelPart
            gpuarray_helper_inc_dir=kernel_text infer_context_name=default_context
        """,
    },
    "theano.gpuarray.blas": _CORRELATIONS,
    "theano.gpuarray.ctc": {"graphc.tensor.nnet.ctc": "gpu_ctc=ctc"},
    "theano.gpuarray.fft": {_FFT: "cuirfft=irfft curfft=rfft"},
    "theano.gpuarray.fp16_help": {_MACHINERY: "load_w=kernel_text work_dtype write_w=kernel_text"},
    "theano.gpuarray.linalg": {
        "graphc.tensor.nlinalg": "gpu_matrix_inverse=matrix_inverse gpu_svd=svd",
        "graphc.tensor.slinalg": "GpuCholesky=Cholesky",
    },
    "theano.gpuarray.neighbours": {_NNET: "GpuImages2Neibs=Images2Neibs"},
    "theano.gpuarray.opt": {
        _MACHINERY: """
            gpu_optimizer gpu_optimizer2 op_lifter=rewrite_decorator register_opt=rewrite_decorator
            register_opt2=rewrite_decorator
        """
    },
    "theano.gpuarray.subtensor": {
        _TENSOR: "GpuAdvancedSubtensor1=AdvancedSubtensor1 GpuAdvancedIncSubtensor1=AdvancedIncSubtensor1"
    },
    "theano.gpuarray.dnn": {
        _CUDNN: f"{_CUDNN_CLASSES} GpuDnnConvDesc GpuDnnSoftmax",
        _DNN: """
            dnn_conv dnn_conv3d dnn_gradinput dnn_gradinput3d=dnn_gradinput dnn_gradweight dnn_pool
            dnn_gradweight3d=dnn_gradweight dnn_batch_normalization_train dnn_batch_normalization_test
        """,
        _PROBES: "dnn_available dnn_present",
    },
    "theano.gpuarray.type": {
        "graphc": "gpuarray_shared_constructor=shared",
        "graphc.tensor": "GpuArrayConstant=Constant GpuArrayVariable=Variable",
        _MACHINERY: "get_context=default_context gpu_context_type",
        _PICKLES: "GpuArrayType GpuArraySharedVariable=OtherSharedVariable GpuArray_unpickler=host_array",
    },
    "theano.gradient": {_LEGACY: "format_as"},
    "theano.ifelse": {_TENSOR: "IfElse"},
    "theano.misc.may_share_memory": {_LEGACY: "may_share_memory"},
    "theano.misc.frozendict": {_PICKLES: "frozendict=Unread"},
    "theano.misc.pkl_utils": {
        "graphc.compat.archives": "dump load",
        _PICKLES: "CompatUnpickler StripPickler",
    },
    "theano.misc.safe_asarray": {_LEGACY: "_asarray=asarray"},
    "theano.printing": {_LEGACY: "hex_digest min_informative_str var_descriptor"},
    "theano.sandbox.cuda": {
        _DNN: _OLD_TRANSFERS,
        _PICKLES: "CudaNdarrayType",
        _PROBES: "cuda_available cuda_enabled",
    },
    "theano.sandbox.cuda.basic_ops": {_CUDNN: f"{_TRANSFER_CLASSES} gpu_alloc_empty", _DNN: _OLD_TRANSFERS},
    "theano.sandbox.cuda.blas": _CORRELATIONS,
    "theano.sandbox.cuda.dnn": {
        _CUDNN: f"""
            {_CUDNN_CLASSES} GpuDnnConv3d=GpuDnnConv GpuDnnConv3dGradI=GpuDnnConvGradI gpu_alloc_empty
            GpuDnnConv3dGradW=GpuDnnConvGradW GpuDnnConvDesc=OldGpuDnnConvDesc GpuDnnSoftmax=OldGpuDnnSoftmax
            GpuDnnPoolDesc
        """,
        _DNN: """
            dnn_conv=old_dnn_conv dnn_conv3d=old_dnn_conv3d dnn_pool gpu_contiguous
            dnn_gradinput=old_dnn_gradinput dnn_gradweight=old_dnn_gradweight
            dnn_batch_normalization_train dnn_batch_normalization_test
        """,
        _PROBES: "dnn_available=old_dnn_available",
    },
    "theano.sandbox.cuda.type": {_PICKLES: "CudaNdarrayType CudaNdarray_unpickler=host_array"},
    "theano.sandbox.cuda.var": {
        "graphc.tensor": "CudaNdarrayConstant=Constant CudaNdarrayVariable=Variable",
        _PICKLES: "CudaNdarraySharedVariable=OtherSharedVariable",
    },
    "theano.sandbox.linalg": _LINEAR_ALGEBRA,
    "theano.sandbox.linalg.ops": _LINEAR_ALGEBRA,
    "theano.sandbox.neighbours": {"graphc.tensor.nnet.neighbours": "images2neibs neibs2images"},
    "theano.sandbox.rng_mrg": {"graphc.random": "MRG_RandomStreams", _LEGACY: "guess_n_streams"},
    "theano.scalar": _SCALAR_NAMES,
    "theano.scalar.basic": _SCALAR_NAMES,
    "theano.scalar.basic_scipy": _SCALAR_NAMES,
    "theano.scan_module": {"graphc": f"{_SCANS} scan_checkpoints clone until"},
    "theano.scan_module.scan": {"graphc": "scan"},
    "theano.scan_module.scan_op": {_TENSOR: "Scan"},
    "theano.scan_module.scan_utils": {"graphc": "clone until", _WALKS: "equal_computations"},
    "theano.scan_module.scan_views": {"graphc": "map reduce foldl foldr"},
    "theano.sparse": {**_SPARSE_NAMES, _PROBES: "enable_sparse"},
    "theano.sparse.basic": {**_SPARSE_NAMES, "graphc.sparse": "*"},
    "theano.sparse.sandbox.sp2": {
        "graphc.compat.sparse_draws": """
            Binomial Multinomial Poisson csc_dbinomial csc_fbinomial csr_dbinomial csr_fbinomial
            multinomial=sparse_multinomial poisson=sparse_poisson
        """
    },
    "theano.sparse.sandbox.truedot": {"graphc.sparse": "true_dot", _SPARSE: "TrueDot"},
    "theano.sparse.sharedvar": {
        "graphc.sparse": "SparseTensorSharedVariable=SparseSharedVariable sparse_constructor=shared",
    },
    "theano.sparse.type": {"graphc.sparse": "SparseType"},
    "theano.tensor": {
        **_BASIC,
        "graphc.tensor": "Tensor=TensorType",
        _OBJECTS: "_shared=shared load=load_array",
    },
    "theano.tensor.basic": {**_BASIC, "graphc.tensor": "* _dot=dot"},
    "theano.tensor.blas": {
        "graphc.tensor": "batched_dot",
        _TENSOR: "BatchedDot Gemm Gemv Ger gemm gemm_no_inplace=gemm gemv gemv_no_inplace=gemv ger",
    },
    "theano.tensor.elemwise": {_OPERATIONS: "DimShuffle Elemwise", _TENSOR: _REDUCTIONS},
    "theano.tensor.extra_ops": {
        _TENSOR: """
            Bartlett CpuContiguous CumOp DiffOp FillDiagonal FillDiagonalOffset RavelMultiIndex RepeatOp
            SearchsortedOp UnravelIndex
        """
    },
    "theano.tensor.fft": {_FFT: "IRFFTOp RFFTOp irfft irfft_op rfft rfft_op"},
    "theano.tensor.io": {_OBJECTS: "LoadFromDisk load=load_array"},
    "theano.tensor.nlinalg": {
        _TENSOR: "AllocDiag=AllocDiagonalMatrix ExtractDiag QRFull QRIncomplete=QRFull TensorInv TensorSolve"
    },
    "theano.tensor.nnet": {
        **_NNET_NAMES,
        "graphc.tensor.nnet": _SOFTMAXES,
        _OPERATIONS: "ConvOp LogSoftmax Softmax",
    },
    "theano.tensor.nnet.blocksparse": {_NNET: "SparseBlockGemv SparseBlockOuter"},
    "theano.tensor.nnet.conv": {_OPERATIONS: "ConvOp"},
    "theano.tensor.nnet.corr": {_NNET: "CorrMM CorrMM_gradInputs CorrMM_gradWeights"},
    "theano.tensor.nnet.corr3d": {_NNET: "Corr3dMM Corr3dMM_gradInputs Corr3dMM_gradWeights"},
    "theano.tensor.nnet.neighbours": {_NNET: "Images2Neibs"},
    "theano.tensor.nnet.nnet": {**_NNET_NAMES, "graphc.tensor.nnet": f"* {_SOFTMAXES}"},
    "theano.tensor.nnet.sigm": {
        "graphc.tensor.nnet": "sigmoid hard_sigmoid softplus ultra_fast_sigmoid",
        _SCALARS: "ScalarSigmoid ScalarSoftplus scalar_sigmoid scalar_softplus",
    },
    "theano.tensor.opt": {
        "graphc.tensor.opt": "assert_=assert_op",
        _MACHINERY: _REGISTERING,
        _TENSOR: "MakeVector Shape_i make_vector",
    },
    "theano.tensor.raw_random": {
        "graphc.compat.raw_random": """
            RandomFunction RandomStateType binomial choice choice_helper multinomial multinomial_helper normal
            permutation permutation_helper poisson random_integers random_integers_helper random_state_type
            uniform
        """
    },
    "theano.tensor.shared_randomstreams": {_PICKLES: "RandomStateSharedVariable"},
    "theano.tensor.signal.downsample": {
        "graphc.tensor.signal.pool": "max_pool_2d_same_size",
        _NNET: "DownsampleFactorMax",
    },
    "theano.tensor.signal.pool": {_NNET: "AveragePoolGrad DownsampleFactorMaxGradGrad MaxPoolGrad Pool"},
    "theano.tensor.slinalg": {_TENSOR: "Eigvalsh"},
    "theano.tensor.sharedvar": {
        "graphc": "scalar_constructor=shared tensor_constructor=shared",
        "graphc.compat": "SharedVariable TensorSharedVariable=SharedVariable",
        _PICKLES: "ScalarSharedVariable=OtherSharedVariable",
    },
    "theano.tensor.sort": {
        "graphc.tensor": "sort argsort topk argtopk topk_and_argtopk",
        _TENSOR: "ArgSortOp SortOp TopKOp",
    },
    "theano.tensor.subtensor": {"graphc.tensor": "set_subtensor inc_subtensor take", _TENSOR: _INDEXING},
    "theano.tensor.type": {"graphc.tensor": "TensorType"},
    "theano.tensor.var": {"graphc.tensor": "TensorConstant", "graphc.compat.dialect": "TensorVariable"},
    "theano.tensor.type_other": {_LEGACY: "NoneConst"},
    "theano.tensor.utils": {_LEGACY: "hash_from_ndarray=hex_digest shape_of_variables"},
    "theano.tests.unittest_tools": {
        "graphc.gradient": "verify_grad",
        _LEGACY: "assert_allclose fetch_seed seed_rng",
    },
    "theano.typed_list": {_LISTS: _LIST_NAMES},
    "theano.typed_list.basic": {_LISTS: _LIST_NAMES},
    "theano.typed_list.type": {_LISTS: "TypedListType"},
    "theano.updates": {_LEGACY: "OrderedUpdates"},
    "theano.version": {
        "graphc.compat.paths": "version=API_VERSION short_version=API_VERSION full_version=API_VERSION"
    },
}

# Before Theano 0.9, `gpuarray` was in the sandbox.
NAMES |= {
    path.replace("theano.", "theano.sandbox.", 1): row
    for path, row in NAMES.items()
    if path.startswith("theano.gpuarray")
}

# The modules that `from theano import *` gives.
STARRED = ("compile", "gof", "gradient", "printing", "scalar", "scan_module", "tensor")
