"""What the alias adds to graphc, and where it behaves as Theano does. It runs under `graphc run`."""

import copy
import io
import pickle
import runpy

import numpy as np
import pytest
import scipy.sparse
import theano
import theano.tensor as T
from numpy.testing import assert_allclose
from theano import scalar, typed_list
from theano.misc import pkl_utils
from theano.tensor import fft, raw_random

import graphc

rng = np.random.RandomState(0)


@pytest.fixture(autouse=True)
def interpreted():
    with theano.change_flags(mode="FAST_COMPILE"):
        yield


def compiled(inputs, outputs):
    return pickle.loads(pickle.dumps(theano.function(inputs, outputs, mode="FAST_RUN")))


def test_a_new_axis_drops_trailing_broadcastable_ones():
    column = T.col()
    assert [x.ndim for x in (column[:, None], column[0, None], column[:, None, :], column[..., None])] == [
        2,
        1,
        3,
        3,
    ]
    assert T.matrix()[:, None].ndim == column[[0], None].ndim == 3


def test_a_value_of_length_one_is_repeated():
    x, y, m, row = T.dvector(), T.dvector(), T.dmatrix(), T.dmatrix()
    made = [
        T.inc_subtensor(x[[0, 1]], y),
        T.set_subtensor(x[:2], y),
        T.alloc(y, 2),
        T.set_subtensor(m[1:], row),
    ]
    f = compiled([x, y, m, row], [*made, *(T.grad(z.sum(), y) for z in made[:3]), T.grad(made[3].sum(), row)])
    for values, wanted in [
        (([5], [[7]]), [[6, 6, 1], [5, 5, 1], [5, 5], [[0], [7], [7]], [2], [2], [2], [[2]]]),
        (([5, 6], [[7], [8]]), [[6, 7, 1], [5, 6, 1], [5, 6], [[0], [7], [8]], *[[1, 1]] * 3, [[1], [1]]]),
    ]:
        assert [z.tolist() for z in f([1, 1, 1], values[0], np.zeros((3, 1)), values[1])] == wanted
    with pytest.raises(ValueError, match="must fill"):
        f([1, 1, 1], [1, 2, 3], np.zeros((3, 1)), [[7]])


def test_clip_with_crossed_bounds():
    x, low = T.dvector(), T.dscalar()
    f = theano.function([x, low], [T.clip(x, 1, -1), T.clip(x, low, -1)])
    assert_allclose(f([-5, 0, 5, np.nan], 1), [[1, 1, -1, np.nan]] * 2)


def test_constants_and_shared_variables_are_not_tensor_variables():
    x = T.scalar()
    leaves = theano.gof.graph.inputs([x * 2 + theano.shared(1.0)])
    assert [v for v in leaves if isinstance(v, T.TensorVariable)] == [x]
    assert type(x) == T.TensorVariable and isinstance(x + 1, T.TensorVariable)  # noqa: E721


def test_numpy_joins_scalars_into_a_list():
    a, b, c = T.scalars(3)
    assert np.hstack([[a, b], c]).tolist() == np.append([a, b], c).tolist() == [a, b, c]


def test_kron_has_scipys_order():
    a, b, c = rng.rand(2, 3), rng.rand(4), rng.rand(2, 2, 3)
    assert_allclose(T.slinalg.kron(a, a).eval(), np.kron(a, a))
    assert_allclose(T.slinalg.kron(a, b).eval(), np.einsum("ij,k->jik", a, b).ravel())
    assert_allclose(T.slinalg.kron(a, c).eval(), np.einsum("ij,klm->ikjlm", a, c).reshape(4, 6, 3))


def test_a_file_that_imports_only_graphc_keeps_its_results(tmp_path):
    (file := tmp_path / "native.py").write_text(
        """import numpy as np, graphc.tensor as T
x, s = T.constant([-5.0, 5.0]), T.scalar()
clipped = [T.clip(x, 1, -1), x.clip(1, -1), np.clip(x, 1, -1)]
ranks = [T.col()[:, None].ndim, T.slinalg.kron(T.matrix(), x).ndim]
are_variables = [isinstance(v, T.TensorVariable) for v in (x, np.hstack([s, s]), np.append(s, s))]"""
    )
    native = runpy.run_path(str(file))
    assert [x.eval().tolist() for x in native["clipped"]] == [[-1, -1]] * 3
    assert native["ranks"] == [3, 2] and all(native["are_variables"])


def test_an_absent_gpu_is_refused_at_the_assignment():
    before = theano.config.device
    with pytest.raises(RuntimeError):
        theano.config.device = "gpu77"
    assert theano.config.device == before


def test_tags_outlast_cloning_and_loops():
    def step(row):
        (noted := row * 2).tag.role = "kept"
        return noted

    x = T.vector()
    assert theano.clone(step(x), {x: x + 1}).tag.role == "kept"
    [loop] = [n.op for n in theano.gof.graph.ops([x], [theano.map(step, x)[0]]) if n.op.name == "scan"]
    assert isinstance(loop, theano.scan_module.scan_op.Scan) and loop.outputs[0].tag.role == "kept"


class InC(scalar.BinaryScalarOp):
    def __init__(self, code, rule=scalar.upcast_out):
        super().__init__(rule)
        self.code = code

    def c_code(self, node, name, inputs, outputs, sub):
        return self.code.format(*inputs, z=outputs[0])

    def grad(self, inputs, gradients):
        return [gradients[0], 2 * gradients[0] if inputs[1].type in scalar.float_types else None]


class InPython(scalar.UnaryScalarOp):
    def impl(self, x):
        return max(x, 0.0) ** 2

    def c_code(self, node, name, inputs, outputs, sub):
        return f"{outputs[0]} = helper({inputs[0]});"

    def grad(self, inputs, gradients):
        return [gradients[0] * 2 * scalar.maximum(inputs[0], 0)]


def test_c_code_keeps_the_meaning_that_c_gives_it():
    a, b = np.array([-2.5, 0.5, 7]), np.array([2.0, -3, 2])
    cases = {
        "{z} = round({0});": [-3, 1, 7],
        "{z} = {0} > 0 && !({1} < 0) ? 1 : {1} < 0 ? -.5f : 2e1; // Why.": [20, -0.5, 1],
        "{z} = (int){0} / (int){1} - 1 - 1;": [-3, -2, 1],
        "const double t = fabs({0}); {z} = -t * 2 + fmaxf({0}, {1}) / 4;": -2 * abs(a) + np.maximum(a, b) / 4,
        "{z} = ({0} > 0) + ({1} > 0) + 1 / 2;": [1, 1, 2],
        "{z} = 3;": [3, 3, 3],
        "double t = {0}; {{ double t = 1; t += 1; }} {z} = t;": a,
        "double t = {0}, max; {{ t *= 2; max = t; }} {z} = max;": 2 * a,
        "if ({0} < 0) {z} = 1; else if ({1} < 0) {{ int t = 2.5; {z} = t; }} else {z} = 3;": [1, 2, 3],
        "{z} = 5; if ({0} > 0) if ({1} > 0) {z} -= 1; else {z} /= 2;": [5, 2.5, 4],
        "{z} = fmod({0}, {1});": np.fmod(a, b),
        "int i = {0}; if (i != 0) {z} = 14 / i; else {z} = 9;": [-7, 9, 2],
        "int i = {0}; {z} = (i == 0 ? 0 : 9 % i) + (i && 4 / i) + (!i || 8 / i < 0);": [3, 1, 2],
        "{z} = 1; // The next line goes on from this one. \\\n {z} = 2;": [1, 1, 1],
        "{z} = (int){0} % 3 + float({1} > 0) / 2;": [-1.5, 0, 1.5],
        "{z} = copysign(abs({0}), {1}) + lround({0}) / 2;": [1.5, -0.5, 10],
        "{z} = std::max({0}, {1}) + (double(std::min(3, 5)) / static_cast<int>(2.5));": [3.5, 2, 8.5],
    }
    x, y = T.dvectors(2)
    f = compiled([x, y], [T.Elemwise(InC(code))(x, y) for code in cases])
    assert_allclose(f(a, b), list(cases.values()))


def test_c_code_keeps_the_types_that_c_gives_it():
    x, y = T.fvectors(2)
    a, b = np.float32([0.1, 1e-9]), np.float32([100, 1])
    cases = {
        "{z} = {0} > 0.1;": [1, 0],
        "{z} = {0} > 0.1f;": [0, 0],
        "{z} = ({0} + 1.0) - 1.0;": a,
        "{z} = ({0} * 0 + {1}) * 1e300 / 1e299;": 10 * b,
        "{z} = log(exp(1.0 * {1}));": b,
        "{z} = isinf(expf(1.0 * {1}));": [1, 0],
        "{z} = (M_PI - 3.14159265) * 1e9;": [(np.pi - 3.14159265) * 1e9] * 2,
    }
    results = compiled([x, y], [T.Elemwise(InC(code))(x, y) for code in cases])(a, b)
    assert_allclose(results, list(cases.values()), rtol=1e-6)
    wide = T.Elemwise(InC("{z} = 0.1f;"))(np.zeros(1), np.zeros(1))
    assert wide.eval().tolist() == [float(np.float32(0.1))]


@pytest.mark.parametrize(
    "code",
    [
        "{z} = system({0});",
        "if ({0}) {z} = 1;",
        "{z} = {0}++;",
        "{z} = 010;",
        "",
        "{{ double t = 1; }} {z} = t;",
        "{{ double {z} = 1; }}",
        "{z} = {0} % 2;",
        "{z} = fmod({0});",
    ],
)
def test_other_c_code_is_refused(code):
    with pytest.raises(NotImplementedError, match="InC has no impl, and graphc cannot read"):
        T.Elemwise(InC(code))(*T.dvectors(2))


def test_a_scalar_operation_has_its_own_gradient():
    x, y = T.dvector(), T.dscalar()
    squares = T.Elemwise(InPython(scalar.upgrade_to_float))(x)
    results = [*T.grad(T.Elemwise(InC("{z} = {0};"))(x, y).sum(), [x, y]), squares, T.grad(squares.sum(), x)]
    assert [r.tolist() for r in theano.function([x, y], results)([-1, 3], 0)] == [[1, 1], 4, [0, 9], [0, 6]]


def test_a_kernel_of_the_users_own_is_refused_by_name():
    class Mine(theano.gpuarray.basic_ops.GpuKernelBase, theano.Op):
        params_type = theano.gof.ParamsType(flag=scalar.bool)

    class Faster(theano.gpuarray.subtensor.GpuAdvancedSubtensor1):
        c_code = None

    for kind in (Mine, Faster):
        with pytest.raises(NotImplementedError, match=kind.__name__):
            kind()(T.matrix(), [0])


def test_the_old_cudnn_classes_transpose_a_convolution():
    from theano.sandbox.cuda import dnn

    images, filters = rng.rand(2, 3, 4, 4).astype("float32"), rng.rand(3, 2, 5, 5).astype("float32")
    out = dnn.gpu_alloc_empty(2, 2, 8, 8)
    desc = dnn.GpuDnnConvDesc((2, 2), (2, 2), "cross")(out.shape, filters.shape)
    forward = dnn.GpuDnnConv()(out, filters, T.zeros_like(images), desc)
    want = T.grad((forward * images).sum(), out).eval()
    assert_allclose(
        dnn.GpuDnnConvGradI()(filters, images, out + 1, desc, 2, 3).eval(), 2 * want + 3, rtol=1e-5
    )


def test_classes_of_operations():
    x, value = T.dmatrix(), rng.rand(5, 7)
    assert_allclose(T.extra_ops.CumOp(1, "mul")(x).eval({x: value}), value.cumprod(1))
    assert_allclose(T.AllocDiag(1)(x[0]).eval({x: value}), np.diag(value[0], 1))
    assert isinstance(x.sum().owner.op, T.Sum) and not isinstance(x.prod().owner.op, T.Sum)
    assert pickle.loads(pickle.dumps(T.Sum(0))) == T.Sum(axis=0) != T.Sum(1)
    for whole, window, stride in np.ndindex(2, 4, 4):
        pool, sizes = T.signal.pool.Pool(bool(whole)), ([window + 1] * 2, [stride + 1] * 2)
        assert list(pool(value, *sizes).eval().shape) == pool.out_shape((5, 7), sizes[0], whole, sizes[1])


@pytest.mark.parametrize("length, norm", [(6, None), (5, "ortho")])
def test_fourier_transforms(length, norm):
    signal = rng.rand(2, 3, length)
    spectrum, want = fft.rfft(signal, norm), np.fft.rfftn(signal, axes=(1, 2), norm=norm)
    assert_allclose(spectrum.eval() @ [1, 1j], want, atol=1e-12)
    assert_allclose(fft.irfft(spectrum, norm, length == 5).eval(), signal)
    T.verify_grad(lambda x: fft.rfft(x, norm), [signal], rng=rng)
    T.verify_grad(lambda x: fft.irfft(x, norm, length == 5), [rng.rand(2, 3, 3, 2)], rng=rng)


def test_typed_lists():
    items, x = typed_list.TypedListType(T.bvector)(), T.bvector()
    longer = items.append(x).insert(0, x * 2)
    f = compiled([items, x], [longer[::-1], longer[1] + 1, longer.ind(x), typed_list.make_list([items[:1]])])
    backwards, item, place, [[nested]] = f([[1, 2, 3], []], [4])
    assert [part.tolist() for part in backwards] == [[4], [], [1, 2, 3], [8]]
    assert (item.tolist(), place, nested.tolist()) == ([2, 3, 4], 3, [1, 2, 3])
    with pytest.raises(TypeError, match="the list needs"):
        items.append(T.dvector())


FUNCTIONS = """
    exp sqrt exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
    arctanh conj angle tril
"""
FORMULAS = """
    z + x; x - z; z * w; z / w; 2 / z; z ** w; -z; abs(z); z.imag; x * 1j; m.dot(z, w.T); m.dot(x, z.T);
    z.sum(0); z.mean(); z[1, ::-1]; m.concatenate([z, x]); m.maximum(z, w); m.minimum(z, x); z * (z < w);
    z * (z >= x); z.reshape((3, 2))
"""
COMPLEX = [*(f"m.{name}(z)" for name in FUNCTIONS.split()), *map(str.strip, FORMULAS.split(";"))]


def complex_values():
    return rng.randn(2, 3) + 1j * rng.randn(2, 3), rng.randn(2, 3) + 1j * rng.randn(2, 3), rng.randn(2, 3)


def test_complex_tensors_give_what_numpy_does():
    symbols, values = {"z": T.zmatrix("z"), "w": T.zmatrix(), "x": T.dmatrix()}, complex_values()
    results = [eval(text, {"m": T, **symbols}) for text in COMPLEX]
    found = theano.function(list(symbols.values()), results)(*values)
    for text, result, got in zip(COMPLEX, results, found, strict=True):
        want = eval(text, {"m": np, **dict(zip(symbols, values, strict=True))})
        assert result.dtype == got.dtype == want.dtype, text
        assert_allclose(got, want, rtol=1e-12, err_msg=text)


@pytest.mark.parametrize("text", COMPLEX)
def test_a_real_cost_has_its_gradient_through_complex_tensors(text):
    z, w, x = complex_values()

    def cost(real, imag):
        whole = T.complex(real, imag)
        return T.real(eval(text, {"m": T, "z": whole, "w": w * whole[::-1], "x": x * real}) * (2 - 3j)).sum()

    T.verify_grad(cost, [z.real, z.imag], n_tests=1, rng=rng)


def test_types_take_their_arguments_by_name():
    assert T.TensorType(dtype="complex64", broadcastable=[False]) == T.cvector
    assert theano.sparse.SparseType("csr", dtype="float32") == theano.sparse.csr_fmatrix


def test_complex_state_compiles_and_pickles():
    state, z = theano.shared(np.complex64([1, 1j])), T.cscalar("z")
    f = theano.function([z], {"root": T.sqrt(state)}, "FAST_RUN", updates={state: state * z / 2})
    f, state = pickle.loads(pickle.dumps((f, state)))
    assert_allclose([f(2j)["root"], f(z=2)["root"]], np.sqrt([[1, 1j], [1j, -1]]), atol=1e-6)
    assert state.get_value().dtype == "complex64" and state.get_value().tolist() == [1j, -1]
    assert theano.function([], z + 1, givens={z: 1j})() == 1 + 1j and z.imag.eval({z: 3j}) == 3
    with pytest.raises(TypeError, match="could lose precision"):
        f(np.array(0.1j))


@pytest.mark.parametrize(
    "text",
    [
        "T.ceil(z)",
        "z % 2",
        "z.sum(dtype='float64')",
        "T.cast(z, 'float64')",
        "T.nnet.softmax(z)",
        "T.max(z)",
        "T.grad(abs(z).sum(), z)",
    ],
)
def test_what_has_no_complex_rule_is_refused(text):
    with pytest.raises(TypeError):
        eval(text, {"T": T, "z": T.zmatrix()})


class Text(theano.Type):
    def filter(self, data, strict=False, allow_downcast=None):
        return str(data)


TEXT = Text()


class Repeat(theano.Op):
    __props__, itypes, otypes = (), [TEXT, T.lscalar], [TEXT]

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * int(inputs[1])


def test_values_that_are_python_objects(tmp_path):
    text, count, path = TEXT("text"), T.lscalar("count"), theano.generic()
    twice = Repeat()(Repeat()(text, count), count)
    assert theano.function([text, count], twice, mode="FAST_RUN")(12, 2) == "12" * 4
    assert theano.gof.graph.as_string([], [twice]) == ["Repeat(Repeat(text, count), count)"]
    np.save(file := str(tmp_path / "array.npy"), np.arange(3.0))
    assert compiled([path], T.load(path, "float64", [False]) * 2)(file).tolist() == [0, 2, 4]
    held = theano.shared({"a": 1})
    theano.function([path], updates={held: path})(None)
    assert pickle.loads(pickle.dumps(held)).get_value() is None
    with pytest.raises(TypeError, match="dense tensor"):
        theano.function([text], text * 2)


def test_a_checkpoint_never_holds_a_python_object(tmp_path):
    w, note, path = theano.shared(1.0, "w"), theano.shared({"a": 1}, "note"), tmp_path / "run.safetensors"
    graphc.save(path, [w, note], exclude=[note])
    with pytest.raises(TypeError, match=r"(?s)Python object in 'note'.*exclude"):
        graphc.save(path, [w, note])
    assert graphc.load(path) == {"w": 1}

    other = np.frombuffer(pickle.dumps({"a": 2}), "uint8")
    graphc.save(path, {"w": graphc.shared(2.0), "note": graphc.shared(other)})
    for source, strict in [(path, True), (path, False), (graphc.load(path), False)]:
        with pytest.raises(TypeError, match="could run code"):
            graphc.load(source, [w, note], strict=strict)
    assert (w.get_value(), note.get_value()) == (1, {"a": 1})
    assert typed_list.TypedListType(theano.generic, 1).holds_pickles


def test_sparse_draws_and_the_shapes_of_a_graph():
    from theano.sparse.sandbox import sp2

    chances = scipy.sparse.csr_matrix([[0, 1.0], [0.5, 0.5]])
    counts = sp2.multinomial([3, 4], chances).eval().toarray()
    assert counts[0].tolist() == [0, 3] and counts[1].sum() == 4
    assert (sp2.csc_dbinomial(5, 1.0, [2, 3]).eval().toarray() == 5).all()
    assert (sp2.poisson(chances * 1e4).eval().toarray() > 0).tolist() == [[False, True], [True, True]]
    tail = (x := T.matrix())[1:]
    graph = theano.FunctionGraph([x], [tail], clone=False)
    assert T.utils.shape_of_variables(graph, {x: (5, 2)})[tail] == (4, 2)


def test_inputs_that_are_state():
    x, total = T.dscalars("x", "total")
    add = theano.function([x, theano.In(total, value=10, update=total + x)], total)
    read = theano.function([theano.In(total, value=add.container[total])], total * 2)
    assert [add(1), add(2), add["total"], read()] == [10, 11, 13, 26]
    twin = copy.copy(add)
    add[total] = 0
    assert [add(1), twin(1), pickle.loads(pickle.dumps(add))(1), read()] == [0, 13, 1, 2]
    assert type(theano.function([theano.Param(x, default=2)], x)) is type(graphc.function([], []))


def test_raw_random_draws_what_numpy_does():
    state, reference = raw_random.random_state_type(), np.random.RandomState(3)
    following, draws = raw_random.normal(state, (3,))
    f = theano.function([theano.In(state, value=np.random.RandomState(3), update=following)], draws)
    assert_allclose([f(), f()], reference.normal(size=(2, 3)))


def test_ordered_updates_join():
    w, updates = theano.shared(1.0), theano.OrderedUpdates()
    updates += [(w, w + 1)]
    with pytest.raises(KeyError, match="two updates"):
        {w: w * 2} + updates


def theanos(path, *arguments, **state):
    """Make what pickles as an object of Theano's: a call if there are arguments, or else an instance."""
    module, _, name = f"theano.{path}".rpartition(".")
    call = {"__reduce__": lambda self: (type(self), arguments)} if arguments else {}
    made = type(name, (), {"__module__": module, **call})()
    vars(made).update(state)
    return made


def reloaded(content, protocol=2, load=pickle.load):
    class Writer(pickle._Pickler):
        def save_global(self, item, name=None):
            self.write(f"c{item.__module__}\n{name or item.__name__}\n".encode())

    Writer(file := io.BytesIO(), protocol).dump(content)
    return load(io.BytesIO(file.getvalue()))


def reloaded_shared(path, kind, value, protocol=2):
    box = theanos("gof.link.Container", storage=[value], strict=False)
    tag = theanos("gof.utils.scratchpad", trace=[])
    return reloaded(theanos(path, type=kind, name="W", owner=None, container=box, tag=tag), protocol)


def test_pickles_of_the_old_gpu_back_end_and_of_sparse_matrices():
    weights = np.float32([[0, 2], [3, 0]])
    kind = theanos("sandbox.cuda.type.CudaNdarrayType", broadcastable=(False, False), name=None)
    stored = theanos("sandbox.cuda.type.CudaNdarray_unpickler", weights)
    assert_allclose(
        reloaded_shared("sandbox.cuda.var.CudaNdarraySharedVariable", kind, stored).eval(), weights
    )
    kind = theanos("sparse.type.SparseType", format="csc", dtype="float32")
    matrix = reloaded_shared(
        "sparse.sharedvar.SparseTensorSharedVariable", kind, scipy.sparse.csc_matrix(weights)
    )
    assert_allclose(matrix.toarray().eval(), weights)
    assert matrix.size.eval() == 2


@pytest.mark.parametrize(
    "path", ["tensor.basic.Absent", "absent.Op", "scalar.basic.Scalar", "scalar.basic.Cast"]
)
@pytest.mark.parametrize("protocol", [0, 2])
def test_a_pickle_that_cannot_open_gives_the_way_out(path, protocol):
    content = [theanos(path, state=1), 7]
    with pytest.raises((AttributeError, ImportError, pickle.UnpicklingError), match="CompatUnpickler"):
        reloaded(content, protocol)
    assert reloaded(content, protocol, lambda file: pkl_utils.CompatUnpickler(file).load())[1] == 7


@pytest.mark.parametrize("protocol", [0, 1, 2])
def test_every_protocol_opens_weights_and_modes(protocol):
    home = "sandbox.gpuarray.type"
    kind = theanos(f"{home}.GpuArrayType", dtype="float32", broadcastable=(False,), name=None)
    stored = theanos(f"{home}.GpuArray_unpickler", np.float32([2, 3]), None)
    assert reloaded_shared(f"{home}.GpuArraySharedVariable", kind, stored, protocol).eval().tolist() == [2, 3]
    mode = theanos("compile.mode.Mode")
    type(mode).__getstate__ = lambda self: ("cvm", "fast_compile")
    assert (reloaded(mode, protocol), reloaded(mode, protocol).optimizer) == ("FAST_RUN", "fast_compile")
    for own in (theano.compile.FAST_COMPILE, scalar.float32):
        assert pickle.loads(pickle.dumps(own, protocol)) == own


def test_the_way_out_opens_zip_files_too():
    with open("tests/samples/theano_1.zip", "rb") as file:
        assert [x.get_value().sum() for x in pkl_utils.CompatUnpickler(file).load()] == [15, 7]


class GradClip(theano.compile.ViewOp):
    def __init__(self, bound):
        self.bound = bound

    def grad(self, inputs, gradients):
        return [T.clip(gradients[0], -self.bound, self.bound)]


def test_the_recipe_that_clips_a_gradient():
    x, clip = T.dvector(), GradClip(2)
    T.opt.register_canonicalize(theano.gof.OpRemove(clip), name="clip")
    steps = theano.scan(lambda a: 5 * clip(a), x)[0]
    f = compiled([x], [clip(x), T.grad((clip(x) ** 2).sum(), x), T.grad(steps.sum(), x)])
    assert_allclose(f([0.5, -3]), [[0.5, -3], [1, -2], [2, 2]])


@pytest.mark.parametrize("method", ["grad", "L_op"])
@pytest.mark.parametrize(
    "base, settings",
    [
        (T.nnet.Softmax, ()),
        (T.nnet.LogSoftmax, ()),
        (T.DimShuffle, ([False] * 2, [1, 0])),
        (T.Rebroadcast, ()),
        (T.extra_ops.CumOp, (0,)),
    ],
)
def test_a_subclass_has_its_own_gradient(base, settings, method):
    members = {
        method: lambda self, *rest: [3 * rest[-1][0]],
        "R_op": lambda self, x, changes: [7 * changes[0]],
    }
    m, value = T.dmatrix(), rng.rand(2, 2)
    y = type("Own", (base,), members)(*settings)(m)
    f = theano.function([m], [y, T.grad(y.sum(), m), T.Rop(y, m, m)])
    assert_allclose(f(value), [base(*settings)(m).eval({m: value}), np.full((2, 2), 3), 7 * value])


@pytest.mark.parametrize(
    "base, settings, method",
    [
        (T.nnet.Softmax, (), "perform"),
        (T.nnet.Softmax, (), "R_op"),
        (T.Elemwise, (scalar.exp,), "perform"),
        (T.opt.Assert, (), "grad"),
        (T.extra_ops.Unique, (), "perform"),
        (T.slinalg.Cholesky, (), "L_op"),
        (T.nlinalg.MatrixInverse, (), "grad"),
    ],
)
def test_a_method_that_would_be_ignored_is_refused(base, settings, method):
    with pytest.raises(NotImplementedError, match=f"Own changes {method}"):
        type("Own", (base,), {method: lambda *_: None})(*settings)(T.dmatrix())


def test_a_float64_cost_leaves_the_gradients_of_a_loops_float32_inputs_narrow():
    w, start, s = T.fvector(), T.fscalar(), T.dscalar()
    (_, rows), _ = theano.scan(lambda a, h, c: [2 * h, a * h * c], w, [start, None], s)
    found = theano.function([w, start, s], T.grad(rows.sum(), [w, start]))([1, 1], 1, 3)
    assert [(x.dtype, x.tolist()) for x in found] == [("float32", [3, 6]), ("float32", 9)]


def test_a_star_gives_the_names_that_only_the_alias_has(tmp_path):
    exec("from theano import *; from theano.tensor import *; from theano.sparse import *", names := {})
    assert names["gof"] is theano.gof and names["zvector"] is T.zvector and "Elemwise" in names
    (tmp_path / "own.py").write_text("from graphc.tensor import *")
    assert {"dvector", "complex"} & runpy.run_path(str(tmp_path / "own.py")).keys() == {"dvector"}
    assert __import__("theano.sandbox.rng_mrg", fromlist=["anything"]) is theano.sandbox.rng_mrg


def test_inputs_as_tuples():
    s, k = T.dscalar(), T.iscalar()
    assert theano.function([s, (k, 3)], s * k)(2) == theano.function([s, ("n", k, 1)], s * k)(2, n=3) == 6
    count = theano.function([((k, k + 1), 5)], k)
    assert [count(), count()] == [5, 6]


def test_a_composite_of_scalars_applies_to_tensors():
    a, b = scalar.float64(), scalar.float64()
    both = T.Elemwise(scalar.Composite([a, b], [scalar.cast(a * b + 0.5, "int32"), scalar.sqr(a)]))
    results = theano.function([], both(np.array([1.0, 2]), np.array([[3.0], [4]])))()
    assert [x.tolist() for x in results] == [[[3, 6], [4, 8]], [[1, 4], [1, 4]]]


def test_names_from_before_theano_1():
    old, x, w = theano.sandbox.cuda.dnn, T.constant(rng.rand(1, 1, 4, 4)), T.constant(rng.rand(1, 1, 3, 3))
    m, v = rng.rand(2, 2), rng.rand(2)
    pooled, y = T.signal.pool.pool_2d(x, (2, 2), True), old.dnn_conv(x, w, conv_mode="cross")
    for found, wanted in [
        (T.signal.downsample.DownsampleFactorMax((2, 2))(x), pooled),
        (old.GpuDnnPool()(x, old.GpuDnnPoolDesc((2, 2), (2, 2))()), pooled),
        (theano.sandbox.cuda.blas.GpuCorrMM(pad=(1, 1))(x, w), old.dnn_conv(x, w, 1, conv_mode="cross")),
        (old.dnn_gradinput(w, y, x.shape, "valid", (1, 1), "cross"), T.Lop(y, x, y)),
        (old.dnn_gradweight(x, y, w.shape, "valid", (1, 1), "cross"), T.Lop(y, w, y)),
        (T.blas.gemv(v, 2, m, v, 3), T.constant(3 * v + 2 * m @ v)),
        (T.blas.ger(m, 2, v, v), T.constant(m + 2 * np.outer(v, v))),
        (theano.shared(v, target="cpu"), T.constant(v)),
    ]:
        assert_allclose(found.eval(), wanted.eval())
    assert old.GpuDnnConv.get_out_shape((5, 1, 4, 4), (2, 1, 3, 3), "full", (1, 1)) == (5, 2, 6, 6)
    streams = theano.sandbox.rng_mrg.MRG_RandomStreams
    assert streams(1, use_cuda=False).uniform((1,)).eval() == streams(1).uniform((1,)).eval()


def test_a_complex_variable_compares_and_updates_as_a_real_one_does():
    x, z = T.dvector(), theano.shared(np.array([1 + 2j]))
    with pytest.raises(TypeError, match="T.neq"):
        x * (z != 0)
    with pytest.raises(TypeError, match="T.neq"):
        z * (z == 0)
    assert z in [x, z] and z not in [x] and {z: 1}[z]
    z.default_update = z * 1j
    assert theano.function([], z, no_default_updates=[z])() == theano.function([], z)() == 1 + 2j
    assert z.get_value() == -2 + 1j


def test_complex_infinities():
    z, w = T.zvector(), T.zvector()
    a, b = np.array([800, 1 + 2j, 3]), np.array([np.inf, complex(1, -np.inf), 2j])
    with np.errstate(all="ignore"):
        assert_allclose(theano.function([z, w], [T.exp(z), z / w])(a, b), [np.exp(a), a / b])


class Halved(theano.compile.ViewOp):
    def grad(self, inputs, gradients):
        return [gradients[0] / 2]


class Sample(pickle.Unpickler):
    def find_class(self, module, name):
        return Halved if name == "Halved" else super().find_class(module, name)


def test_version_1_of_what_the_alias_stores():
    with open("tests/samples/version_1_alias.pickle", "rb") as file:
        root, x, halved, normalised, note = Sample(file).load()
    assert_allclose(root([-3 + 4j]), [-2 + 1j])
    assert T.grad(halved.sum(), x).eval({x: [1.0]}) == 0.5
    assert_allclose(normalised.eval({x: [1.0, 5]}), [-1, 1], rtol=1e-4)
    assert note.get_value() == {"epoch": 3}
