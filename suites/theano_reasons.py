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
    ".": "2nd_order_grads breakpoint dictionary_output gradient ifelse printing rop updates",
}
FILES = [
    f"{folder}/tests/test_{topic}.py".removeprefix("./")
    for folder, topics in _TOPICS.items()
    for topic in topics.split()
]

REASONS = []
