"""Run one file of Theano's tests, as nose would: CHECKOUT (interpreter | compiled) FILE REPORT [TEST ...].

Under `graphc run`, `theano` is graphc. Only the packages named `tests` come from the checkout. A file is
executed one statement at a time, so that a missing name fails the tests that use it and no others.

Many tests check numbers and also what Theano's optimiser left in `f.maker.fgraph`. Those statements are
left out so that the numbers are reached, and the test is marked.
"""

import ast
import gc
import inspect
import json
import random
import signal
import sys
import traceback
import unittest
import warnings
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path

import numpy as np
import scipy.linalg
import theano

from graphc.compile import functions

CHECKOUT = Path(sys.argv[1])
SECONDS = 20  # Of CPU time, for one test.
VARIANTS = 24
# For integers, NumPy or SciPy now gives these functions another dtype than the tests were written for.
NEW_DTYPES = ["ceil", "floor", "trunc", "erf", "gamma", "gammaln", "psi", "trigamma", "j0", "j1", "i0", "i1"]
left_out = set()  # What the present test has had to do without.


class Missing(type):
    """Stands for a name whose statement failed. Any use raises that error again."""

    def fail(cls, *args, **kwargs):
        raise cls.error

    __call__ = __instancecheck__ = __iter__ = __getitem__ = __contains__ = fail

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        raise cls.error


def missing(name, error, tests=()):
    return Missing(name, (), {"error": error, "tests": tests})


def names_in(node, context=ast.Load):
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


class WithoutOptimisedGraphs(ast.NodeTransformer):
    """Replaces each statement that reads a function's `maker.fgraph`, or anything that was taken from it."""

    def __init__(self):
        self.tainted = set()

    def visit_FunctionDef(self, node):
        outer, self.tainted = self.tainted, set(self.tainted)
        self.generic_visit(node)
        self.tainted = outer
        return node

    def visit(self, node):
        match node:
            case ast.Assign(value=read) | ast.Expr(value=read) | ast.AugAssign(value=read):
                bound = node
            case ast.Assert(test=read) | ast.If(test=read):
                bound = read
            case ast.For(iter=read):
                bound = node.target
            case _:
                return super().visit(node)
        if "maker.fgraph" not in ast.unparse(read) and not self.tainted & names_in(read):
            if isinstance(node, ast.Assign):
                self.tainted -= names_in(node, ast.Store)
            return super().visit(node)
        self.tainted |= names_in(bound, ast.Store)
        return ast.copy_location(ast.parse("__left_out__.add('optimiser')").body[0], node)


def statements(tree):
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            for name in node.names:
                yield ast.copy_location(ast.ImportFrom(node.module, [name], node.level), node)
        else:
            yield node


def bound_by(node):
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [name.asname or name.name for name in node.names]
    return [node.name] if hasattr(node, "name") else names_in(node, ast.Store)


class TestPackages:
    """Imports `theano.**.tests` from the checkout."""

    def find_spec(self, name, path=None, target=None):
        place = CHECKOUT.joinpath(*name.split("."))
        exists = place.is_dir() or place.with_suffix(".py").exists()
        if name.startswith("theano.") and "tests" in name.split(".") and exists:
            return ModuleSpec(name, self, origin=str(place), is_package=place.is_dir())
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        if hasattr(module, "__path__"):
            return
        file = module.__file__ = module.__spec__.origin + ".py"
        # The last two come with Theano's `import *`.
        vars(module).update(__left_out__=left_out, np=np, theano=theano)
        for node in statements(WithoutOptimisedGraphs().visit(ast.parse(Path(file).read_text()))):
            try:
                exec(compile(ast.fix_missing_locations(ast.Module([node], [])), file, "exec"), vars(module))
            except Exception as error:
                body = node.body if isinstance(node, ast.ClassDef) else ()
                tests = [item.name for item in body if is_test(getattr(item, "name", ""))]
                if "make" in ast.unparse(node) and "Tester(" in ast.unparse(node):
                    tests = ["test_good", "test_bad_build", "test_bad_runtime", "test_grad", "test_grad_none"]
                vars(module).update({name: missing(name, error, tests) for name in bound_by(node)})


def is_test(name):
    return name.lower().startswith("test")


def is_method(member):
    return inspect.isroutine(member) and member.__name__ not in ("<lambda>", "issparse")


def in_old_dtype(reference):
    return lambda x: np.asarray(reference(x), np.result_type(x.dtype, "float32"))


def old_scipy_kron(a, b):
    """Unless both are matrices, this differs from NumPy's."""
    return np.concatenate(np.concatenate(np.multiply.outer(a, b), axis=1), axis=1)


def method_test(kind, title, name):
    def test():
        instance = kind(name) if issubclass(kind, unittest.TestCase) else kind()
        if "good" in name and title.removesuffix("Tester").lower() in NEW_DTYPES:
            instance.expected = in_old_dtype(kind.expected)
        instance.check_name = False  # It would evaluate the text of an operation as a name.
        call_first(kind, "setUpClass", "setup_class")
        call_first(instance, "setUp", "setup")
        try:
            function_test(getattr(instance, name))()
        finally:
            call_first(instance, "tearDown", "teardown")

    return test


def call_first(owner, *names):
    for name in names:
        if hasattr(owner, name) and not isinstance(owner, Missing):
            getattr(owner, name)()
            return


def function_test(function):
    def test():
        if inspect.isgenerator(cases := function()):
            for case, *arguments in (case if isinstance(case, tuple) else (case,) for case in cases):
                case(*arguments)

    return test


def all_of(tests):
    return lambda: [test() for test in tests]


def collect(module):
    for name, member in list(vars(module).items()):
        if isinstance(member, Missing) and "tests" in vars(member):
            yield from ((f"{name}.{test}", member.fail) for test in member.tests)
        elif getattr(member, "__module__", None) != module.__name__:
            continue
        elif inspect.isclass(member) and (is_test(name) or issubclass(member, unittest.TestCase)):
            variants = {}  # `parameterized` makes up to thousands of methods from one.
            for method in filter(is_test, dir(member)):
                if is_method(getattr(member, method)) and not name.startswith("_"):
                    written = getattr(getattr(member, method), "place_as", None)
                    variants.setdefault(written.__name__ if written else method, []).append(method)
            for method, names in variants.items():
                sample = random.Random(0).sample(names, min(len(names), VARIANTS))
                yield f"{name}.{method}", all_of([method_test(member, name, variant) for variant in sample])
        elif inspect.isfunction(member) and is_test(name):
            yield name, function_test(member)


def too_slow(*arguments):
    raise KeyboardInterrupt(f"stopped after {SECONDS} seconds")  # Which no test catches.


def outcome(test):
    left_out.clear()
    settings = {key: getattr(theano.config, key) for key in ("floatX", "compute_test_value", "mode")}
    np.random.seed(666)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        with theano.change_flags(**settings):
            test()
    except unittest.SkipTest as reason:
        return {"status": "skipped", "error": str(reason)}
    except (Exception, KeyboardInterrupt) as error:
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(str(CHECKOUT))
        ]
        lines = [f"{Path(f.filename).name}:{f.lineno}: {f.line}" for f in frames]
        try:
            text = str(error)
        except Exception:
            text = ""
        text = "".join(
            line for line in text.splitlines(True) if not line.startswith(("Called from", "Fix: "))
        )
        return {"status": "failed", "error": f"{type(error).__name__}: {text[:600]}", "lines": lines[-3:]}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return {"status": "passed", "without": sorted(left_out)}


def restore_what_tests_use():
    """Put back names that have left NumPy and SciPy, and flags that only these tests read."""

    class Decorators:
        skipif = staticmethod(lambda condition, why="": unittest.skipIf(condition, why))

    np.testing.dec, np.MAXDIMS, scipy.linalg.kron = Decorators, 64, old_scipy_kron
    theano.config.unittests.rseed = "666"
    for module in (theano.tensor.nnet.conv, theano.tensor.nnet.abstract_conv):
        module.imported_scipy_signal = True
    theano.gof.opt.check_stack_trace = lambda *args, **kwargs: not left_out.add("optimiser")
    np.vstack = lambda rows, vstack=np.vstack: vstack(list(rows))
    vars(theano.tensor.basic).update(
        float32_atol=1e-5, float32_rtol=1e-5, float64_atol=1e-8, float64_rtol=1e-5
    )
    gc.freeze()  # Hundreds of tests collect garbage as they end.
    source = (CHECKOUT / "theano/configdefaults.py").read_text()
    for key in {word.split("'")[0].split('"')[0] for word in source.split("warn.")[1:]}:
        if key.isidentifier():
            setattr(theano.config.warn, key, False)


def main():
    back_end, file, report, *chosen = sys.argv[2:]
    if back_end == "interpreter":  # By no setting, since tests skip themselves under both that would do it.
        functions.open_device = lambda options: None
    theano.config.cxx = theano.config.cxx or "cc"
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, too_slow)
    restore_what_tests_use()
    for name in [name for name in sys.modules if name.startswith("theano.tests")]:
        del sys.modules[name]
    sys.meta_path.insert(0, TestPackages())
    module = import_module("theano." + file.removesuffix(".py").replace("/", "."))
    results = {name: outcome(test) for name, test in collect(module) if not chosen or name in chosen}
    Path(report).write_text(json.dumps(results))


main()
