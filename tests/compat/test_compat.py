"""The `theano` alias, each case in a process of its own, and the names that pickles record."""

import abc
import copy
import importlib
import inspect
import io
import pickle
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

import graphc
import graphc.tensor as T
from graphc.storage.names import public_modules

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "api.md").read_text()
DOCUMENTED = re.findall(r"(?m)^## `([\w.]+)`$", PAGE)
INSTALL = "import graphc, importlib, sys, pytest, numpy as np; graphc.install_as_theano()\n"


def run(program, prelude=INSTALL):
    command = [sys.executable, "-c", prelude + textwrap.dedent(program)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_every_path_is_a_module_and_nothing_runs_twice():
    run("""
        from graphc.compat.paths import HIDDEN, NAMES
        for path in NAMES.keys() - HIDDEN:
            module = importlib.import_module(path)
            exec(f"import {path} as found")
            assert found is module is sys.modules[path] and module.__spec__.name == module.__name__
        import theano.tensor.signal.pool, theano.gradient, theano.tensor.var, theano.compile.function
        from theano.tensor.var import TensorVariable
        assert callable(theano.tensor.var) and theano.compile.function is theano.function
        assert theano.tensor is graphc.tensor and theano.gradient is graphc.gradient
        assert theano.tensor.signal.pool is graphc.tensor.signal.pool
        assert theano.config is graphc.config and graphc.tensor.__name__ == "graphc.tensor"
        ours = {module for name, module in sys.modules.items() if name.startswith(("graphc", "theano"))}
        files = [module.__file__ for module in ours if hasattr(module, "__file__")]
        assert len(set(files)) == len(files)
        graphc.install_as_theano()
        assert sys.modules["theano"] is theano
    """)


PATHS = """
    function shared scan In config.floatX scalar.upcast grad clone gradient.grad_clip Variable gof.Variable
    map foldl foldr ifelse.ifelse scan_module.until compile.SharedVariable gof.graph.inputs tensor.grad
    tensor.nnet.conv2d tensor.nnet.conv.conv2d tensor.nnet.nnet.softsign tensor.signal.pool.pool_2d
    tensor.signal.downsample.max_pool_2d tensor.sharedvar.TensorSharedVariable tensor.extra_ops.to_one_hot
    tensor.shared_randomstreams.RandomStreams sandbox.rng_mrg.MRG_RandomStreams
    gof.graph.is_same_graph scan_module.scan_utils.equal_computations gpuarray.pygpu_activated printing.Print
    gpuarray.dnn.dnn_present sparse.SparseType sparse.basic.hstack sparse.enable_sparse sparse.SparseVariable
    tensor.nnet.bn.batch_normalization_train compat.six.moves.xrange sandbox.cuda.cuda_enabled _asarray gof.Op
    sandbox.cuda.dnn.dnn_pool sandbox.cuda.type.CudaNdarrayType gof.compilelock.get_lock scalar.identity
    printing.var_descriptor gof.op.get_debug_values compile.nanguardmode.NanGuardMode tensor.nlinalg.det
"""


@pytest.mark.parametrize("form", ["attribute", "import"])
def test_the_names_that_programs_use(form):
    run(f"""
        import theano
        for path in {PATHS.split()}:
            module, _, name = ("theano." + path).rpartition(".")
            imported = {form == "import"} and module != "theano.config"
            exec(f"from {{module}} import {{name}}" if imported else f"theano.{{path}}")
    """)


def test_a_missing_or_private_name_says_that_graphc_lacks_it():
    run("""
        import theano, theano.tensor as T
        for statement, error in {
            "theano.absent": AttributeError,
            "T.nnet.absent": AttributeError,
            "theano.sandbox.absent": AttributeError,
            "theano.lowering": AttributeError,
            "theano.compile.devices": AttributeError,
            "import theano.absent.deeper": ModuleNotFoundError,
            "import theano.graph": ModuleNotFoundError,
            "import theano.tensor.arguments": ModuleNotFoundError,
            "from theano.sandbox import absent": ImportError,
            "from theano import absent": ImportError,
        }.items():
            with pytest.raises(error, match=r"graphc.* lacks theano\\.[\\w.]+\\nFix: "):
                exec(statement)
        with pytest.raises(ImportError, match="cannot import name 'absent' from 'graphc.tensor'"):
            from theano.tensor import absent
    """)


def test_a_real_theano_is_never_shadowed_or_replaced(tmp_path):
    (tmp_path / "theano.py").write_text("real = True")
    program = f"""
        import sys, pytest, graphc
        sys.path.insert(0, {str(tmp_path)!r})
        import theano
        with pytest.raises(RuntimeError, match="(?s)already imported.*theano.py.*Fix: "):
            graphc.install_as_theano()
        assert sys.modules["theano"].real
    """
    run(program, prelude="")


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module in ("builtins", "collections"):
            return super().find_class(module, name)
        assert module in (*DOCUMENTED, "graphc.compat", "graphc.storage"), f"{module}.{name} is private"
        assert name in importlib.import_module(module).__all__ or module == "graphc.compat"
        return super().find_class(module, name)


def test_the_public_modules_are_the_documented_ones():
    def offers_more_than_modules(module):
        return not all(isinstance(getattr(module, name), ModuleType) for name in module.__all__)

    # `distributed` is not in `__all__`, or `from graphc import *` would start MPI.
    found = filter(offers_more_than_modules, [*public_modules(graphc), graphc.distributed])
    assert {module.__name__ for module in found} == set(DOCUMENTED)


@pytest.mark.parametrize("module", DOCUMENTED)
def test_what_is_documented_is_exported(module):
    section = PAGE.partition(f"## `{module}`\n")[2].partition("\n## ")[0]
    names = re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\|.*\|(.*)\|$", section)))
    assert names and set(names) <= set(importlib.import_module(module).__all__)


@pytest.mark.parametrize("module", [*DOCUMENTED, "graphc.compat"])
@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_every_public_name_pickles_by_its_public_path(module, protocol):
    module = importlib.import_module(module)
    for member in (getattr(module, name) for name in module.__all__):
        if not isinstance(member, ModuleType):
            assert PublicUnpickler(io.BytesIO(pickle.dumps(member, protocol))).load() == member
            assert copy.deepcopy(member) == member


@pytest.mark.parametrize("module", DOCUMENTED)
def test_public_functions_and_classes_show_their_source(module):
    module = importlib.import_module(module)
    for member in (getattr(module, name) for name in module.__all__):
        if inspect.isclass(member):
            assert f"class {member.__name__}" in inspect.getsource(member)
        elif inspect.isfunction(member):
            assert inspect.getsource(member)


class OwnOp(graphc.Op, abc.ABC):
    pass


def test_instances_and_subclasses_of_public_classes_name_nothing_private():
    for value in (T.opt.Assert("text"), T.extra_ops.Unique(), graphc.gradient.GradientError("text")):
        assert type(PublicUnpickler(io.BytesIO(pickle.dumps(value))).load()) is type(value)
    assert pickle.loads(pickle.dumps(OwnOp)) is OwnOp
    with pytest.raises(pickle.UnpicklingError, match="newer graphc"):
        graphc.storage.load(1, "name", "graphc.core.variable", "as_array")


def test_a_scalar_type_that_version_1_pickled_opens():
    assert pickle.loads(b"\x80\x02cgraphc.compat\nScalar\nX\x04\x00\x00\x00int8\x85\x81.").dtype == "int8"


def test_theanos_members_need_no_alias():
    x, w = T.dvector("x"), graphc.shared(1.0)
    f = graphc.function([x], x * w, mode="FAST_COMPILE")
    assert f.copy(swap={w: graphc.shared(2.0)})([3]) == 6 and f.maker.fgraph.inputs == [x, w]
    assert (x + 1).owner.nin == 2 and x.type.filter([1]).dtype == "float64" and "theano" not in sys.modules
    f.outputs, w.container = "mine", "mine too"
    assert (pickle.loads(pickle.dumps(f)).outputs, w.container) == ("mine", "mine too")


def test_the_shortest_path_and_the_first_name_win():
    assert pickle.dumps(T.nnet.relu, 0).startswith(b"cgraphc.tensor.nnet\nrelu\n")
    assert pickle.dumps(T.grad, 0).startswith(b"cgraphc\ngrad\n")
    assert pickle.dumps(T.square, 0).startswith(b"cgraphc.tensor\nsqr\n")


def test_every_theano_name_pickles_as_graphcs():
    stored = run("""
        import pickle, types
        from graphc.compat.paths import NAMES
        modules = [importlib.import_module(path) for path in NAMES if ".compat" not in path]
        members = [getattr(module, name) for module in modules for name in module.__all__]
        sys.stdout.buffer.write(pickle.dumps([v for v in members if not isinstance(v, types.ModuleType)]))
    """)
    members = PublicUnpickler(io.BytesIO(stored)).load()
    assert graphc.compat.upcast in members and T.nnet.relu in members and "theano" not in sys.modules
