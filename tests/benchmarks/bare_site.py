"""The `sitecustomize` of a bare machine: it waits until the program itself has found graphc.

Then the stand-in driver takes over. PLANT, as in `tanh=wrong,exp=trap`, spoils kernels that call a function.
With `cuBLAS=wrong` its products lack a term, and with `graphs=wrong` a replay does nothing.
"""

import importlib.machinery
import os
import re
import sys

ON_THE_CARD = "\n#ifndef __CUDA_ARCH__\n{}\n#endif\n"  # NVRTC would not take these.
FIRST_STATEMENTS = {
    "stray": "if (b0[-99999999] == 7) return;",
    "trap": ON_THE_CARD.format("__builtin_trap();"),
    "hang": ON_THE_CARD.format("for (volatile int on = 1; on;) {}"),
    "typo": "no_such_function();",
}


def spoilt(text, function, fault):
    if "__global__" not in text or not re.search(rf"\b{function}\w*\(", text):
        return text
    if fault == "wrong":
        return re.sub(rf"\b{function}\w*\(", r"1.5f * \g<0>", text)
    return text.replace("{", "{ " + FIRST_STATEMENTS[fault], 1)


def plant(function, fault):
    from graphc.codegen.emit.routine import Arguments
    from graphc.runtime.cuda.cublas import Cublas
    from graphc.runtime.cuda.libcuda import StreamTools

    if function == "graphs":
        StreamTools.replay = lambda self, graph: None
        return
    if function == "cuBLAS":
        prepare = Cublas.prepare
        Cublas.prepare = lambda self, stream, sizes, *rest: prepare(
            self, stream, sizes._replace(terms=sizes.terms - 1), *rest
        )
        return
    sound = Arguments.routine
    Arguments.routine = lambda self, helpers, text, *rest: sound(
        self, helpers, spoilt(text, function, fault), *rest
    )


class AfterGraphc:
    def find_spec(self, name, path, target=None):
        # A test starts a process without the stand-in by taking PYTHONPATH away.
        if name != "graphc" or "PYTHONPATH" not in os.environ:
            return None
        if not (spec := importlib.machinery.PathFinder.find_spec(name)):
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            import standin

            from graphc.runtime.gpu import trials

            standin.install()
            trials._REPEATS = trials._ROUNDS = 1  # A simulated kernel is slow, and its time means nothing.
            for entry in filter(None, os.environ.get("PLANT", "").split(",")):
                plant(*entry.split("="))

        spec.loader.exec_module = execute_and_install
        return spec


sys.meta_path.insert(0, AfterGraphc())
