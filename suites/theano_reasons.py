"""Which files of Theano's tests the suite runs, and why a test in them may fail."""

_TOPICS = {
    "compile": "builders function function_module function_name misc nanguardmode ops pfunc shared",
    "gof": "compute_test_value graph",
    "misc": "pkl_utils",
    "sandbox": "multinomial_wo_replacement rng_mrg",
    "scan_module": "scan scan_checkpoints scan_utils",
    "sparse": "basic sp2 type",
    "tensor": """
        basic casting complex elemwise extra_ops fft inc_subtensor io keepdims misc nlinalg raw_random
        shared_randomstreams sharedvar slinalg sort subtensor utils var xlogx
    """,
    "tensor/nnet": "abstract_conv blocksparse bn conv conv3d2d neighbours nnet sigm",
    "tensor/signal": "conv pool",
    "typed_list": "basic type",
    ".": "2nd_order_grads dictionary_output gradient ifelse printing rop updates",
}
FILES = [
    f"{folder}/tests/test_{topic}.py".removeprefix("./")
    for folder, topics in _TOPICS.items()
    for topic in topics.split()
]

# Each reason has patterns, between spaces, in which `~` is a space. They are sought in a test's failing line
# and its error, never in its name alone: `NAME@PATTERN` needs both. The first reason that matches counts.

# A failure that matches this compares values, so only a pattern that names its test can explain it.
COMPARES_VALUES = r"""
    WrongValue GradientError wrong~value allclose\( values_eq Arrays~are~not \.all\(\) np\.all\( array_equal
"""

# These tests are not of the documented interface, or cannot judge it here.
SET_ASIDE = {
    "in-place operations, and which arrays share memory": r"""
        (name|key)~'inplace' join_inplace@'view' test_inplace@(destroy_map|id0~==|\.owner\.inputs)
        _mutable@(not~np\.all\(aval|because~of~mutable) borrow_output@not~np\.all\(four out2~is~out
        no_aliasing_2@data_of\( attribute~'may_share_memory' x~is~get_x
        shared_options\.test_(shared_do|return_internal)@ref_fct\(x\),~total_func
        (value|constructor)_(borrow|internal_type)@assert~(\S+~is~|\S+\.rand\(\)~==)
    """,
    "Theano's optimiser, or the nodes that it builds": r"""
        \.owner\.op\b \.owner\.inputs scan_node '(ins|acc_dtype)' RewriteDatabase has_cx1hot softmax_grad_node
        nnet\.sigm\. join_0~is unbroadcast\(addbroadcast.*~is~x useless_sum@remove_nan
        attribute~'connection_pattern'
        savemem_does_not@is~Constant sparse\.opt tensor\.blas
    """,
    "Theano's C interface, linkers and DebugMode": r"""
        Linker DEBUG_MODE DebugMode debugmode attribute~'(c_code|fn|expanded_inputs)' IncOneC~has~no~perform
        unroll_\w+_fail@should~have~generated~an~error
    """,
    "private or undocumented names": r"""
        lacks~theano\.\S*\._\w attribute~'_\w _fn_cache constant_cache 'defaults' get_canonical_form_slice
        map_variables lacks~theano\.sandbox\.multinomial rng_mrg\.(mrg_uniform|ff_2p) 'rstate' autocast_float
        _vec\. isnan_\. type_eps eq_approx@allow_remove_inf
        name~'(scal|default)' Apply~of~dtype EmptyConstantError
        diagonal_subtensor_view 1HotGrad Subtensor\(\) TypeError,~_dot scalar\.sharedvar basic\._convert_to
        permutation_helper@rf0\( a\.data\.shape pydot_imported [sS]lice[tT]ype NoneConst\.clone
        equal_compuations@'NoneType'
    """,
    "the wording of an error, a name or a printout": r"""
        str\(e\) func\.name \.name~== truth\.strip no_shared_as_input@is~a~shared~variable
        test_printing@(==~reference|theano\.pp\()
    """,
    "written for an older NumPy or SciPy": r"""
        np\.inexact Unique.test_basic_matrix@shapes~\(6,\)~\(3,2\) test_boolean@inhomogeneous
        (list_slice|FactorMax\w*Stride)@only~integers,~slices gcc_crash@out~of~bounds~for~int8
    """,
    "too slow for the interpreter": r"::(?!test_overflow_cpu)@KeyboardInterrupt:~stopped~after",
}

# These are of the documented interface, and count against graphc. docs/theano.md explains each of the first.
LACKING = {
    "a number that differs": r"""
        TestARange.test_float@f_val~==~expected_val CAReduce.test_\w+_nan@is~not~true
        Eigh_float32.test_grad@element~7~of searchsortedOp_on_right_side@np\.searchsorted\(self\.a
        test_unravel_index@Arrays~are~not
    """,
    "other random numbers than NumPy's or MRG31k3p's, or their state": r"""
        SharedRandomStreams@(numpy_m?val|RandomStreams'|rv_u\.rng|p~is~0|does~not~fit) _rstates
        (gibbs_chain|simple_shared_random)@WrongValue consistency_randomstreams@java_samples
    """,
    "complex numbers beyond what graphc has, or BSR matrices": r"""
        ComplexError complex(64|128) test_complex\.py@(zvector|complex\() name~'zmatrix' 'bsr'
    """,
    "another class of error, or none": r"""
        assertRaises assert_raises not~raised did~not~raise checkfor stack_new_interface@len\(w\)
        missing_inputs@MissingInput infer_shape_join@ShapeError Neibs.test_grad_(full|half)@ShapeError
        invalid_filter_shape@ShapeError Did~not~throw test_invalid_input@TypeError _cost_grad@TypeError
        T_lstsq@TypeError test_unalign@assert~False too_big_rank@65~axes [JI]vTester@NullTypeGradError
        overflow_cpu@stopped~after
    """,
    "something else that is missing": r"""
        generic np\.core\.memmap MonitorMode sparse_grad NotScalarConstantError must~fill needs~a~dense
        multiple_functions@subscriptable 'Function'~object
        UnusedInputError rebuild_strict=False not~y2~in copy_delete_updates@0-dimensional
        starts~as~int8 empty_dtype@\.dtype~== OpFromGraph.test_connection_pattern@expect_result
        assert~\S+\.broadcastable patternbroadcast\( mean_var\.dtype no~perform~method str\(f\.outputs
        cannot~reduce cannot~pool SharedVariable\.__init__ DotModulo 'target' AbstractBatchNorm
        is~None,~of~dtype isinstance\(v,~np\.int8 '_constructor_Function' known_grads~gives~a~0-d
        faster_than_scipy@assertFalse
    """,
}
