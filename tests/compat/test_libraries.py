"""What libraries on top of Theano need, each case in a process of its own under `graphc run`."""

import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRELUDE = "import io, pickle, pytest, theano, numpy as np, theano.tensor as T\n"


def run(*arguments):
    done = subprocess.run([sys.executable, "-m", "graphc", "run", *arguments], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.fixture
def run_text(tmp_path):
    def run_text(program, prelude=PRELUDE):
        (tmp_path / "program.py").write_text(prelude + textwrap.dedent(program))
        return run(tmp_path / "program.py")

    return run_text


def test_a_graph_reads_as_it_does_in_theano():
    run("tests/samples/theano_inspection.py")


def test_modes_locks_and_sparse_variables_for_pylearn2(run_text, tmp_path):
    run_text(f"""
        import fcntl, scipy.sparse
        from theano.gof import compilelock

        theano.config.mode = "FAST_COMPILE"

        class Doubled(T.Elemwise):
            def grad(self, inputs, gradients):
                return [2 * gradients[0]]

        x, s = T.dscalar("x"), theano.sparse.csr_matrix(dtype="float64")
        f = theano.function([x], T.grad(Doubled(theano.scalar.identity)(x), x), on_unused_input="ignore")
        assert f(7) == pickle.loads(pickle.dumps(f))(7) == 2
        assert theano.dot(s, np.ones((2, 1))).eval({{s: scipy.sparse.csr_matrix([[1.0, 2]])}}).item() == 3
        assert theano.printing.var_descriptor(x + 1) == theano.printing.var_descriptor(T.dscalar("x") + 1)
        assert theano.compile.get_default_mode().excluding("fusion") == "FAST_COMPILE"
        with pytest.raises(ValueError, match="DebugMode"):
            theano.compile.get_mode("DebugMode")

        path = {str(tmp_path / "lock")!r}
        compilelock.get_lock(path)
        with pytest.raises(BlockingIOError):
            fcntl.flock(open(path), fcntl.LOCK_EX | fcntl.LOCK_NB)
        compilelock.release_lock()
        fcntl.flock(open(path), fcntl.LOCK_EX | fcntl.LOCK_NB)
    """)


def test_the_gpu_functions_work_on_every_device(backend, run_text):
    printed = run_text("""
        from theano.gpuarray import dnn
        from theano.gpuarray.basic_ops import gpu_contiguous
        from theano.sandbox.cuda import cuda_enabled, dnn as old

        x, w = T.ftensor4(), T.constant(np.float32([[[[1, 10]]]]))
        y = dnn.dnn_conv(gpu_contiguous(x), w)
        cases = {
            y: [12, 23],
            dnn.dnn_conv(x, w, dilation=(1, 2)): [13],
            old.dnn_conv(x, w, "valid", (1, 1), "cross"): [21, 32],
            dnn.dnn_gradweight(x, y, w.shape): [2 * 12 + 3 * 23, 12 + 2 * 23],
            dnn.dnn_gradinput(w, y, x.shape): [120, 242, 23],
            dnn.dnn_pool(x, (1, 2)): [2, 3],
            dnn.dnn_pool(x, (1, 2), (1, 2), "average_exc_pad", (0, 1)): [1, 2.5],
        }
        results = theano.function([x], list(cases))(np.float32([[[[1, 2, 3]]]]))
        assert [result.ravel().tolist() for result in results] == list(cases.values())
        with pytest.raises(ValueError, match="conv_mode is 'flip'"):
            dnn.dnn_conv(x, w, conv_mode="flip")
        print(theano.gpuarray.pygpu_activated, dnn.dnn_present(), cuda_enabled, old.dnn_available())
    """)
    assert printed.split() == [str(backend.startswith(("cuda", "opencl")))] * 2 + ["False"] * 2


def test_what_the_real_theano_pickled_opens(run_text):
    run_text("""
        from theano.misc import pkl_utils

        theano.config.mode = "FAST_COMPILE"
        sample = lambda name: open(f"tests/samples/theano_1{name}", "rb")
        with pytest.raises(pickle.UnpicklingError, match="CompatUnpickler"):
            pickle.load(sample("_graph.pickle"))
        partial = pkl_utils.CompatUnpickler(sample("_graph.pickle")).load()
        with pytest.raises(theano.gof.MissingInputError, match="computed in Theano's pickle"):
            theano.function([partial.x], partial.output)

        whole = pickle.load(sample("_variables.pickle"))
        for m in (pickle.loads(pickle.dumps(whole)), whole, partial):
            assert (m.weights.name, m.weights.tag.note) == ("weights", "kept")
            assert m.weights.constraint == "also kept" and m.bias.broadcastable == (True, False)
            assert (m.rate.dtype, m.step.dtype, m.constant.data.tolist()) == ("float64", "int64", [4, 5])
            with pytest.raises(TypeError):
                m.bias.set_value([[1, 2, 3]])  # It is strict.
            updates = [(m.weights, m.weights * 2), (m.step, m.step + 1)]
            f = theano.function([m.x], m.x.dot(m.weights) + m.bias, updates=updates)
            assert f([[1, 1]]).tolist() == [[4, 7, 10]]
            assert m.alias.get_value()[1].tolist() == [6, 8, 10] and m.step.get_value() == 8
            fresh = theano.sandbox.rng_mrg.MRG_RandomStreams(42)
            assert m.streams.uniform((3,)).eval().tolist() != fresh.uniform((3,)).eval().tolist()
            values = [activation(m.x).eval({m.x: [[-2]]}).item() for activation in m.activations]
            np.testing.assert_allclose(values, [-0.964028, 0.119203, 0, 0.126928, 1, 4], atol=1e-6)

        weights, step = pkl_utils.load(sample(".zip"))
        pkl_utils.dump([weights, theano.shared(1.5, "weights"), step, np.arange(2)], file := io.BytesIO())
        assert [part.sum().item() for part in (weights.get_value(), step.get_value())] == [15, 7]
        assert [x.eval().sum() for x in map(T.as_tensor_variable, pkl_utils.load(file))] == [15, 1.5, 7, 1]
        assert np.load(io.BytesIO(file.getvalue())).files == "weights weights_2 array_0 array_1 pkl".split()
    """)


def test_removed_aliases_return(run_text):
    program = """
        import sys
        assert "numpy" not in sys.modules
        import collections.abc, inspect, numpy as np

        assert np.float is float and np.unicode_ is np.str_ and np.cast["int8"](2.0).dtype == "int8"
        assert collections.Iterable is collections.abc.Iterable
        assert inspect.getargspec(lambda a, **b: 0).keywords == "b"
    """
    run_text(program, prelude="")


def test_a_patch_serves_its_library_and_leaves_the_programs_own_code_alone(run_text, tmp_path):
    libraries = {
        "lasagne/layers/special.py": "import numpy as np\ndef grid(n): return np.linspace(0, 1, np.sqrt(n))",
        "pylearn2/__init__.py": "import yaml\ndef parse(text): return yaml.load(text)",
        "keras/__init__.py": "from .backend import theano_backend\ndef read(f, name): return f.attrs[name]",
        "keras/backend/theano_backend.py": "def parse(text): import yaml; return yaml.load(text)",
    }
    for name, text in libraries.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    program = """
        import h5py, io, numpy as np, pytest, yaml
        linspace, code = np.linspace, "!!python/object/apply:builtins.len [abc]"
        import keras, lasagne.layers.special, pylearn2

        assert lasagne.layers.special.grid(9).tolist() == [0, 0.5, 1] and np.linspace is linspace
        assert pylearn2.parse(code) == keras.theano_backend.parse(code) == 3
        with pytest.raises(TypeError, match="Loader"):
            yaml.load(code)
        with pytest.raises(yaml.YAMLError):
            yaml.full_load(code)
        file = h5py.File(io.BytesIO(), "w")
        file.attrs.update(kind=b"train", empty=np.zeros(0))
        assert (keras.read(file, "kind"), keras.read(file, "empty")) == (b"train", [])
        assert (file.attrs["kind"], file.attrs["empty"].shape) == ("train", (0,))
    """
    run_text(program, prelude="")


def test_installing_the_alias_alone_patches_nothing():
    program = "import graphc, numpy; graphc.install_as_theano(); assert not hasattr(numpy, 'float')"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.skipif(not find_spec("keras"), reason="needs Keras 2.2.4, which the test extra installs")
def test_keras_fits_saves_and_reloads_a_model(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", "theano")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    assert "held-out accuracy" in run("suites/programs/keras_models.py", "mlp")


def test_a_suite_names_the_checkout_that_it_needs(tmp_path):
    command = [sys.executable, "-m", "suites", "keras", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "Fix: name a checkout of Keras 2.2.4" in done.stderr


def test_what_the_alias_adds():
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-o", "python_files=*.py"]
    run("-m", "pytest", *options, "tests/samples/theano_surface")


def test_cudnn_is_there_for_whoever_cannot_do_without_it(run_text):
    printed = run_text("""
        theano.config.device = "cpu"
        ask = "print(theano.gpuarray.pygpu_activated, theano.gpuarray.dnn.dnn_present())"
        exec(ask)
        exec(ask, {"__name__": "lasagne.layers.dnn", "theano": theano})
        theano.config.dnn.enabled = "True"
        exec(ask)
    """)
    assert printed.split() == ["False"] * 2 + ["True"] * 4
