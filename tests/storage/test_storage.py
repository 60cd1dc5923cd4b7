import copy
import dataclasses
import importlib
import inspect
import io
import itertools
import pickle
import pickletools
import pkgutil
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import generate

import graphc
import graphc.tensor as T
from graphc.compat import operations
from graphc.compat.own_gradients import WithOwnGradient
from graphc.compat.user_scalars import ElemwiseInC
from graphc.core.control.branches import Cond
from graphc.core.op import Op
from graphc.core.ops.elemwise import Elemwise
from graphc.core.ops.scalar import BY_NAME
from graphc.core.variable import Variable
from graphc.core.walk import toposort
from graphc.extending import FromFunctionOp
from graphc.storage import format, load

SAMPLES = Path(__file__).parents[1] / "samples"
COPIERS = {
    "default": lambda value: pickle.loads(pickle.dumps(value)),
    "oldest protocol": lambda value: pickle.loads(pickle.dumps(value, 0)),
    "newest protocol": lambda value: pickle.loads(pickle.dumps(value, -1)),
    "in Python": lambda value: pickle._loads(pickle._dumps(value)),
    "deepcopy": copy.deepcopy,
}


@pytest.fixture(params=COPIERS)
def reopen(request):
    return COPIERS[request.param]


def chain(length):
    steps = [T.dscalar("x")]
    for _ in range(length):
        steps.append(-steps[-1])
    return steps


def test_sharing_holds_across_graphs_and_functions(reopen, backend):
    x, w = T.dvector("x"), graphc.shared(np.ones(2), "w")
    hidden = x * w
    step = graphc.function([x], hidden.sum(), updates={w: w + x})
    model = SimpleNamespace(
        cost=hidden.sum(), step=step, hidden=hidden, w=w, x=x, read=graphc.function([], w)
    )
    new = reopen(model)
    assert new.cost.owner.inputs[0] is new.hidden
    assert list(map(id, new.hidden.owner.inputs)) == [id(new.x), id(new.w)]
    assert new.step([1, 2]) == 3
    assert_array_equal(new.read(), [2, 3])
    assert_array_equal(graphc.grad(new.cost, new.x).eval({new.x: [0, 0]}), [2, 3])
    assert_array_equal(w.get_value(), [1, 1])


def test_variables_on_one_storage_stay_on_one(reopen):
    w = graphc.shared(np.zeros(2), strict=True)
    first, second = reopen([w, graphc.clone(w, share_inputs=False)])
    first.set_value(np.ones(3))
    assert first is not second and second.strict
    assert_array_equal(second.get_value(), np.ones(3))


def test_attributes_and_their_cycles_survive(reopen):
    count = graphc.shared(0, "count")
    count.default_update = count + 1
    count.tag.meaning, count._mine = "calls", [count.default_update]
    count.reader = graphc.function([], count, name="read")
    count.reader.note = "mine"
    assert (count * 1).eval() == count.default_update.eval() - 2
    reader, update = reopen((count.reader, count.default_update))
    new = update.owner.inputs[0]
    assert (new.name, new.tag.meaning, reader.name, reader.note) == ("count", "calls", "read", "mine")
    assert new.default_update is update is new._mine[0] and new.reader is reader
    assert [reader(), reader()] == [2, 3]


def test_an_attribute_may_have_the_name_of_a_member_newer_than_the_format(reopen):
    weights = graphc.shared(np.ones((2, 3)))
    weights.mT = graphc.shared(0, "mine")
    assert reopen(weights).mT.name == "mine"


def test_a_function_keeps_its_options(reopen):
    a, b = T.iscalar("a"), T.iscalar("b")
    inputs = [a, graphc.In(b, "other", 5)]
    f = reopen(graphc.function(inputs, {"sum": a + b}, "FAST_COMPILE", allow_input_downcast=True))
    assert (f(1.7), f(1, other=2), f.mode) == ({"sum": 6}, {"sum": 3}, "FAST_COMPILE")


def test_types_operations_and_constants(reopen):
    y = T.tanh(T.constant([1.0, 2.0]))
    type, op, node, new = reopen([T.TensorType("int8", [True], "mine"), y.owner.op, y.owner, y])
    assert (type, type.name) == (T.TensorType("int8", [True]), "mine")
    assert op is y.owner.op and node is new.owner
    assert not node.inputs[0].data.flags.writeable


class Labelled(Variable):
    pass


def test_a_users_subclass_is_kept(reopen):
    assert type(reopen(Labelled(T.dscalar().type) + 1).owner.inputs[0]) is Labelled


def test_deep_graphs_and_long_chains_of_attributes(reopen):
    assert len(toposort([reopen(chain(1500)[-1])])) == 1500
    variables = [graphc.shared(k) for k in range(1200)]
    for variable, following in itertools.pairwise(variables):
        variable.default_update = following + 1
    assert reopen(variables[0]).default_update.owner.inputs[0].get_value() == 1


@pytest.mark.parametrize("order", [1, -1])
def test_size_is_linear_even_with_every_intermediate(order):
    small, large = (len(pickle.dumps(chain(length)[::order])) for length in (500, 2000))
    assert large < 4.2 * small


def test_picklers_that_take_turns_do_not_confuse_each_other():
    steps, files = chain(1500), [io.BytesIO(), io.BytesIO()]
    picklers = [pickle.Pickler(file) for file in files]
    for place in (700, 1500):
        for pickler in picklers:
            pickler.dump(steps[place])
    for file in files:
        unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
        middle, end = unpickler.load(), unpickler.load()
        assert toposort([end])[699].output is middle and len(toposort([end])) == 1500


def test_a_failed_pickle_does_not_spoil_the_next():
    y = chain(1500)[-1]
    with pytest.raises(TypeError) as kept:  # Its traceback keeps the pickler alive.
        pickle._dumps([y, threading.Lock()])
    assert len(toposort([pickle.loads(pickle.dumps(y))])) == 1500 and kept


def test_pickling_keeps_nothing_alive():
    w = graphc.shared(np.zeros(3))
    pickle.dumps(w)
    reference = weakref.ref(w)
    del w
    assert reference() is None


def test_a_value_on_a_device_is_stored_from_the_host():
    w = graphc.shared(np.zeros(2))
    w.cell.slot[0] = on_device = SimpleNamespace(shape=(2,), to_host=lambda: np.ones(2))
    assert_array_equal(
        pickle.loads(pickle.dumps(w)).get_value(borrow=True, return_internal_type=True), [1, 1]
    )
    assert w.cell.slot[0] is on_device


@dataclasses.dataclass(frozen=True)
class Holder(Op):
    inner: tuple

    def __post_init__(self):
        assert len(toposort(self.inner)) == 1500

    def types(self, x):
        return [x.type, x.type]


def test_an_operation_may_hold_a_graph_and_have_several_outputs(reopen, monkeypatch):
    monkeypatch.setitem(format.OPS, "holder", (Holder, ("inner",)))
    monkeypatch.setitem(format.OP_NAMES, Holder, "holder")
    steps = chain(1500)
    second, inner = reopen([Holder((steps[-1],)).make_node(T.dscalar()).outputs[1], steps[-1]])
    assert second.owner.op.inner[0] is inner and second.owner.outputs[1] is second


def test_shallow_copies_share_storage():
    w = graphc.shared(0)
    copy.copy(graphc.function([], updates={w: w + 1}))()
    assert copy.copy(w).get_value() == copy.copy(w * 1).eval() == 1


def test_every_operation_has_a_row_with_all_its_fields():
    for module in pkgutil.walk_packages(graphc.core.ops.__path__, "graphc.core.ops."):
        importlib.import_module(module.name)
    classes = [Op]
    for op_class in classes:
        classes += op_class.__subclasses__()
    ours = {c for c in classes if c.__module__.partition(".")[0] == "graphc"}
    bases = {base for op_class in ours for base in op_class.__bases__}
    bases.add(operations.Elemwise)  # Only programs derive from it.
    # These have records of their own.
    otherwise = {graphc.OpFromGraph, FromFunctionOp, ElemwiseInC, WithOwnGradient}
    # Only the optimiser makes a Cond, and its graphs are never stored.
    assert ours - bases - otherwise - {Cond} <= set(format.OP_NAMES)
    for op_class, fields in format.OPS.values():
        assert op_class is Elemwise or fields == tuple(inspect.getfullargspec(op_class.__init__).args[1:])


class Strict(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.startswith(("numpy", "builtins")) or (module, name) == ("graphc.storage", "load")
        return super().find_class(module, name)


@pytest.mark.parametrize("seed", range(15))
def test_random_programs_store_as_plain_data(seed):
    graphc.config.mode = "FAST_COMPILE"
    program, names = generate(seed), {}
    exec(program.source, names)
    call = program.calls[0]
    for variable, value in zip(names["state"], call.state, strict=True):
        variable.set_value(value)
    new = Strict(io.BytesIO(pickle.dumps(names["f"]))).load()
    for got, want in zip(new(*call.arguments), names["f"](*call.arguments), strict=True):
        assert_array_equal(got, want, strict=True)


def test_scalar_names_of_version_1_still_exist():
    names = """
        add sub mul div neg abs sign floordiv mod pow maximum minimum select eq ne lt le gt ge isnan isinf and
        or xor invert floor ceil trunc rint round_away sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan
        arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh erf erfc sigmoid softplus
    """
    assert set(names.split()) <= set(BY_NAME)


@pytest.mark.parametrize(
    "record",
    [(2, "type"), (1, "novelty"), (1, "op", "novelty"), (1, "op", "dim", 0, 0), (1, "op", "elemwise", "new")],
)
def test_newer_data_is_refused_clearly(record):
    with pytest.raises(pickle.UnpicklingError, match=r"newer graphc.*\nFix: .*upgrade"):
        load(*record)


def test_version_1_opens_and_computes(backend):
    with open(SAMPLES / "version_1.pickle", "rb") as file:
        model = Strict(file).load()
    x, labels = np.array([[1.0, -2.0, 3.0], [0.5, 0.0, -1.0]]), [1, 0]
    weights = np.arange(6.0).reshape(3, 2) / 10
    for count in range(2):
        assert_allclose(model["scores"].eval({model["x"]: x}), x @ weights)
        p = np.exp(x @ weights) / np.exp(x @ weights).sum(1, keepdims=True)
        result = model["train"](x, y=labels)
        assert_allclose([result["loss"], result["calls"]], [-np.log(p[[0, 1], labels]).mean(), count])
        weights = weights - 0.5 * x.T @ (p - np.eye(2)[labels]) / 2
        assert_allclose(model["weights"].get_value(), weights)
    assert (model["weights"].tag.note, model["weights"].trainable) == ("first layer", True)
    assert model["parts"][1] is model["scores"].owner

    total = np.log(np.exp(x).sum(1))
    expected = [
        np.hstack([x[::-1, 1:], x]).ravel(),
        [x[0].cumsum(), x[1]],
        x + np.array([[2], [0]]),
        x[x > 0],
    ]
    expected += [x.argmax(1), x.argsort(1), np.ones((2, 3)), x - total[:, None], total, x]
    for got, want in zip(graphc.function([model["x"]], model["others"])(x), expected, strict=True):
        assert_allclose(got, want)


def test_version_1_loops_convolutions_and_draws(backend):
    with open(SAMPLES / "version_1_layers.pickle", "rb") as file:
        f, next_draws, streams, convolutions = Strict(file).load()
    expected = [[12, 30], [2, 4], [1, 4, 11], [4, 2, 1], [3], next_draws]
    for got, want in zip(f([[[[1.0, 2.0, 3.0]]]]), expected, strict=True):
        assert got.ravel().tolist() == want
    streams[0].seed()
    assert f(np.ones((1, 1, 1, 3)))[-1].tolist() == next_draws
    assert_array_equal(convolutions[0]([[[[1, 2, 3]]]], [[[[1, 10]]]]).eval(), [[[[21, 32]]]])


def test_version_1_linear_algebra_sparse_matrices_and_markers(capsys):
    from scipy import linalg, special

    graphc.config.mode = "FAST_COMPILE"
    with open(SAMPLES / "version_1_host.pickle", "rb") as file:
        f, doubled = Strict(file).load()
    x = np.array([[2.0, 1.0], [1.0, 2.0]])
    expected = {
        **dict.fromkeys(["inverse", "pinv"], linalg.inv(x)),
        **dict.fromkeys(["qr", "unchanged", "rebuilt"], x),
        "det": 3,
        "eig": [1, 3],
        "eigh": [1, 3],
        "svd": [3, 1],
        "lstsq": np.eye(2),
        "solve": [1, 0],
        "cholesky": linalg.cholesky(x, lower=True),
        "expm": linalg.expm(x),
        "trigamma": special.polygamma(1, x),
        "zeta": special.polygamma(2, x),
        "scaled": 3,
        "patches": 4 * x,
        "shape": [2, 2],
        "product": 2 * x @ x,
        "diagonal": x[0],
        "stack": np.vstack([x, x[::-1]]),
        "rows scaled": x * x[0][:, None],
        "squares": x * x,
    }
    results = f(x)
    assert results.keys() == expected.keys() and capsys.readouterr().out.startswith("x __str__ = ")
    for name, want in expected.items():
        assert_allclose(results[name], want, atol=1e-12, err_msg=name)
    assert_array_equal(doubled(T.constant(x)).eval(), 2 * x)


def test_version_1_mean_over_ranks():
    with open(SAMPLES / "version_1_ranks.pickle", "rb") as file:
        assert Strict(file).load()([1.0, 2.0]).tolist() == [2, 4]


def test_version_1_checks_of_data(backend):
    with open(SAMPLES / "version_1_checks.pickle", "rb") as file:
        f = Strict(file).load()
    assert f([1]).tolist() == [[0, 1]]
    with pytest.raises(IndexError, match="label -1 is out of range for 2 classes"):
        f([-1])


def test_version_1_gradients(backend):
    with open(SAMPLES / "version_1_gradients.pickle", "rb") as file:
        assert_allclose(Strict(file).load()([[2.0, 0], [4, -1]])[:, 0], [0.5, 0.25])


def test_version_1_search(backend):
    with open(SAMPLES / "version_1_search.pickle", "rb") as file:
        assert Strict(file).load()([1.0, 2.5]).tolist() == [1, 2]


def test_the_samples_hold_every_stored_name():
    texts = {
        word for path in SAMPLES.glob("*.pickle") for _, word, _ in pickletools.genops(path.read_bytes())
    }
    assert {*format.OPS, *format.OBJECTS} <= texts
