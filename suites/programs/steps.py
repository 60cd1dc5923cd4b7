"""Run a script for a few training steps: STEPS SETTINGS SCRIPT [ARGUMENT ...].

SETTINGS is a Python dict of other values for names that the script assigns a number to, such as its sizes. A
step is a call that updates floating-point weights. The run fails if there is none, or if a result of one is
not finite. With 0 for STEPS the script runs to its end, and judges itself.
"""

import ast
import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

steps, settings, script = int(sys.argv[1]), ast.literal_eval(sys.argv[2]), Path(sys.argv[3])
costs = []


def stop_after_the_steps():
    from graphc.compile import Function

    call = Function.__call__

    def counted(self, *args, **kwargs):
        results = call(self, *args, **kwargs)
        if weights := [x for x, _ in self.definition.updates if x.dtype.startswith("float")]:
            listed = results if isinstance(results, list) else [results]
            assert all(np.isfinite(x).all() for x in [*listed, *(x.get_value() for x in weights)])
            costs.append(f"{np.mean(listed[0]):.6g}" if listed else "none")
            if len(costs) == steps:
                print(f"\n{steps} steps. The first result of each: {' '.join(costs)}")
                sys.exit(0)
        return results

    Function.__call__ = counted


tree = ast.parse(script.read_text())
for node in ast.walk(tree):
    match node:
        case ast.Assign([ast.Name(name)], ast.Constant() as number) if name in settings:
            number.value = settings.pop(name)
assert not settings, f"{script} does not set {', '.join(settings)}"
sys.argv, sys.path[0] = sys.argv[3:], os.getcwd()
main = sys.modules["__main__"] = ModuleType("__main__")
main.__file__ = str(script)
if steps:
    stop_after_the_steps()
exec(compile(tree, script, "exec"), vars(main))
if steps:
    sys.exit(f"{script} ended after {len(costs)} of {steps} steps")
