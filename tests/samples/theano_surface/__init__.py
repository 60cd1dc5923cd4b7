"""What the alias adds to graphc, and where it behaves as Theano does.

These tests need `graphc run`, so `tests/compat/test_libraries.py` starts them, in a process of their own.
They run on the interpreter, unless they ask for compiled code.
"""

import pickle

import theano

theano.config.mode = "FAST_COMPILE"


def compiled(inputs, outputs):
    return pickle.loads(pickle.dumps(theano.function(inputs, outputs, mode="FAST_RUN")))
