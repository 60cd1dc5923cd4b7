"""The host callback, alone and inside loops and branches."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from backends import assert_same

import graphc
import graphc.tensor as T
from graphc.compile.native.hosted import HostedStage
from graphc.core.ops.host import HostOp
from graphc.ifelse import ifelse


@dataclass(frozen=True, eq=False)
class Callback(HostOp):
    """Applies a function, records what it was given, and passes the gradient on."""

    function: object = lambda x: x
    seen: list = field(default_factory=list)

    def types(self, x):
        return [x.type]

    def call(self, node, x):
        self.seen.append(x.tolist())
        return [self.function(x)]

    def derivative(self, node, grads, wanted):
        return grads


class Watch(Callback):
    shapes_follow_data = False


def test_a_result_may_have_any_shape(backend):
    x = T.dvector("x")
    f = graphc.function([x], Callback(np.unique)(x * 2) + 1)
    assert_same(f([2, 1, 2]), [3.0, 5.0])
    assert_same(f([4, 4, 4]), [9.0])


def test_a_callback_on_constants_runs_once_in_every_call(backend):
    op, x = Callback(), T.dvector("x")
    noted = op(np.ones(1))[0]
    sized_by_data = ifelse(noted > 0, x, x[:1])  # Found to need the host only after the callback has run.
    f = graphc.function([x], [sized_by_data, op(np.ones(1))])
    assert op.seen == []
    f([1, 2]), f([1, 2])
    assert op.seen == [[1], [1]]


def test_only_the_branch_that_is_taken_runs_its_callback(backend):
    op, x = Callback(), T.dscalar("x")
    f = graphc.function([x], ifelse(x > 0, op(x), x))
    assert [f(-1), f(2)] == [-1, 2]
    assert op.seen == [2]


def test_a_loop_and_its_gradient_share_one_run_of_each_step(backend):
    op, x = Watch(), T.dvector("x")
    products, _ = graphc.scan(lambda v, total: op(total) * v, x, np.float64(1))
    f = graphc.function([x], [products[-1], T.grad(products[-1], x)])
    product, gradient = f([2, 3, 4])
    assert (product, gradient.tolist(), op.seen) == (24, [12, 8, 6], [1, 2, 6])
    if backend != "interpreter":
        hosted = [stage for stage in f.program.stages if isinstance(stage, HostedStage)]
        assert [node.op for stage in hosted for node in stage.callbacks] == [op]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: 1 // 0, ZeroDivisionError, "callback: .*division.* by zero"),
        (lambda x: x.fill(0), ValueError, "read-only"),
        (lambda x: x.astype("float32"), TypeError, "1-d float32, but is declared 1-d float64"),
        (lambda x: x[0], TypeError, "0-d float64, but is declared 1-d"),
        (lambda x: None, TypeError, "is None"),
    ],
)
def test_a_failure_names_the_line_and_changes_nothing(backend, function, error, message):
    w = graphc.shared(np.ones(2))
    f = graphc.function([], Callback(function)(w), updates={w: w + 1})
    with pytest.raises(error, match=rf"(?s)Callback\(function\)\(w\).*{message}"):
        f()
    assert_same(w.get_value(), [1.0, 1.0])
