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

# Each reason has patterns, between spaces, in which `~` is a space. They are sought in a failed test's name,
# last lines and error. The first reason that matches counts.

# These tests are not of the documented interface, or cannot judge it here.
SET_ASIDE = {
    "in-place operations, and which arrays share memory": r"""
        name~'inplace' \.test_inplace test_join_inplace _mutable borrow_output constant_output no_aliasing_2
        shared_options\.test_(shared_do|return_internal|set_value|inplace) may_share_memory
    """,
    "Theano's optimiser, or the nodes that it builds": r"""
        \.owner\.op\b \.owner\.inputs scan_node '(ins|acc_dtype)' RewriteDatabase has_cx1hot softmax_grad_node
        nnet\.sigm\. T_sigmoid_opts T_softplus_opts join_oneInput unbroadcast_addbroadcast remove_nan
        grad_duplicate_outputs_connection savemem_does_not sparse\.opt tensor\.blas test_dot_optimization
    """,
    "Theano's C interface, linkers and DebugMode": r"""
        Linker DEBUG_MODE DebugMode debugmode c_code IncOneC attribute~'fn' expanded_inputs unroll_\w+_fail
        test_unalign
    """,
    "private or undocumented names": r"""
        lacks~theano\.\S*\._\w attribute~'_\w _fn_cache TestAutoName 'defaults' get_canonical_form_slice
        map_variables sandbox\.multinomial rng_mrg\.(mrg_uniform|ff_2p|DotModulo) _rstates 'target' 'rstate'
        java_samples autocast _vec\. isnan_\. type_eps allow_remove_inf name~'(scal|default)' Apply~of~dtype
        EmptyConstantError diagonal_subtensor_view AbstractBatchNorm 1HotGrad Subtensor\(\) Op_dims
        T_scalarfromtensor scalar\.sharedvar [JI]vTester.test_grad_none ConjTester permutation_helper
        SharedVariable\.__init__ a\.data\.shape is~None,~of~dtype orig_atol pydot_imported [sS]lice[tT]ype
        NoneConst equal_compuations too_big_rank grad_sources_inputs '_constructor_Function'
    """,
    "the wording of an error, a name or a printout": r"""
        str\(e\) function_name \.name~== truth\.strip no_shared_as_input test_printing
    """,
    "written for an older NumPy or SciPy": r"""
        np\.inexact Unique.test_basic_matrix inhomogeneous only~integers,~slices out~of~bounds~for~int8
        (Ceil|Floor|Trunc|Erf|Gamma|Gammaln|Psi|TriGamma|[IJ][01])Tester\.test_good
    """,
    "the test gives unsorted input, or ignores its own argument": r"""
        searchsortedOp_on_right_side test_unravel_index
    """,
    "too slow for the interpreter": r"stopped~after",
}

# These are of the documented interface, and count against graphc.
LACKING = {
    "complex numbers, or BSR matrices": r"""
        complex(64|128|_) test_complex\.py \b[cz](scalar|vector|matrix)\b 'bsr' DotTests.test_sparse_sparse
        UsmmTests
    """,
    "other random numbers than NumPy's or MRG31k3p's, or their state": r"""
        test_shared_randomstreams gibbs_chain simple_shared_random
    """,
    "another class of error, or none": r"""
        assertRaises assert_raises not~raised did~not~raise checkfor stack_new_interface missing_inputs
        infer_shape_join Neibs.test_grad_(full|half) invalid_filter_shape key_string test_invalid_input
        _cost_grad T_lstsq
    """,
    "something else that is missing": r"""
        gof\.type\.Type [gG]eneric MonitorMode sparse_grad sandbox\.sp2 shape_of_variables
        an~axis~must~be~a~fixed NotScalarConstantError must~fill needs~a~dense 'Function'~object
        UnusedInputError Test_rebuild_strict not_copy_inputs copy_delete_updates mintap_onestep
        test_empty_dtype OpFromGraph.test_connection_pattern test_broadcastable$ test_patternbroadcast
        mean_custom_dtype no~perform~method output_order_sorted cannot~reduce cannot~pool padding~cannot
        of~dtype~<U
    """,
    "a number or a shape that differs": r"""
        TestARange.test_float TestKron Eigh_float32.test_grad cholesky_grad_indef
        ::test_batch_normalization_train$ CAReduce.test_\w+_nan
    """,
}
