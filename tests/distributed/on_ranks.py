"""Checks that every rank of a job runs, by name. The reference is the interpreter, on whole batches."""

import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc import distributed
from graphc.compile.devices import configured_device
from graphc.ifelse import ifelse
from graphc.random import MRG_RandomStreams
from graphc.runtime import job, system
from graphc.runtime.plan import AllReduce, Launch
from graphc.tensor.signal.pool import pool_2d

RANK, SIZE = distributed.rank(), distributed.size()
AVERAGE_RANK = (SIZE - 1) / 2


def gathered(value):
    return job.current().gather(value, "is comparing results")


def raises(kind, text, action, *arguments):
    try:
        action(*arguments)
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"{action} raised nothing")


def matches_one_rank(model, batches):
    """`model(average)` gives inputs, a cost and weights. It trains on shards, and on whole batches."""
    runs = []
    for average, part, mode in (
        (distributed.mean, distributed.shard, None),
        (lambda x: x, np.asarray, "FAST_COMPILE"),
    ):
        inputs, cost, weights = model(average)
        cost, *grads = average([cost, *T.grad(cost, weights)])
        speeds = [graphc.shared(0 * w.get_value()) for w in weights]
        following = [0.5 * v + g for v, g in zip(speeds, grads, strict=True)]
        updates = [(w, w - 0.125 * v) for w, v in zip(weights, following, strict=True)]
        step = graphc.function(inputs, cost, mode, [*updates, *zip(speeds, following, strict=True)])
        costs = [step(*map(part, batch)) for batch in batches]
        runs.append((step, [np.array(costs), *(w.get_value() for w in weights)]))
    (step, got), (_, want) = runs
    for ours, reference in zip(got, want, strict=True):
        tolerance = 1e-5 if "float32" in {x.dtype.name for x in got} else 1e-11
        assert_allclose(ours, reference, rtol=tolerance, atol=tolerance)
        assert len(set(gathered(ours.tobytes()))) == 1
    return step


def weights_of(*shapes, dtype="float64"):
    rng = np.random.default_rng(0)
    return [graphc.shared(rng.normal(0, 0.2, shape).astype(dtype)) for shape in shapes]


def convolutional_network():
    def model(average):
        x, y = T.ftensor4(), T.lvector()
        filters, bias, dense = weights = weights_of((3, 2, 3, 3), (3,), (12, 5), dtype="float32")
        maps = T.tanh(T.nnet.conv2d(x, filters) + bias.dimshuffle("x", 0, "x", "x"))
        scores = pool_2d(maps, (2, 2), ignore_border=True).flatten(2).dot(dense)
        return [x, y], T.nnet.categorical_crossentropy(T.nnet.softmax(scores), y).mean(), weights

    rng = np.random.default_rng(1)
    sizes = [(2 * SIZE, 2, 6, 6)] * 3
    matches_one_rank(
        model, [(rng.normal(size=s).astype("float32"), rng.integers(5, size=s[0])) for s in sizes]
    )


def layers(average):
    x, weights = T.dmatrix(), weights_of((4, 370), (370, 360), (360, 370))
    hidden = x
    for w in weights:
        hidden = T.tanh(hidden.dot(w) / 4)
    return [x], T.sqr(hidden - 1).mean(), weights


def buckets_overlap_with_the_backward_pass():
    step = matches_one_rank(layers, np.random.default_rng(1).normal(size=(3, 1, 2 * SIZE, 4)))
    if graphc.config.mode == "FAST_COMPILE":
        return
    [plan] = step.program.stages[0].plans
    order = [
        s for s in plan.steps if isinstance(s, AllReduce) or s.kernel.dot or getattr(s.kernel, "members", ())
    ]
    phases = "".join(s.phase[0] if isinstance(s, AllReduce) else "." for s in order)
    assert [gap != "" for gap in phases.split("s")] == [True] * 4 and phases.count("w") == 3, phases
    assert phases.rindex("s") < phases.index("w"), phases
    starts = [s.bucket.shapes for s in plan.steps if isinstance(s, AllReduce) and s.phase == "start"]
    assert [shapes[-1] for shapes in starts] == [(360, 370), (370, 360), (4, 370)]
    assert len(plan.overwrites) == 6
    text = graphc.explain(step, file="str")
    assert "start all-reduce of 2 tensors" in text and "wait all-reduce of 1 tensor" in text
    assert ("All-reduces go through the host, since" in text) == (graphc.config.device != "cpu")


def gradients_are_computed_in_their_buckets():
    x, [w] = T.dmatrix(), weights_of((8, 8))
    counts = []
    for average in distributed.mean, lambda x: x:
        step = graphc.function([x], [], updates={w: w - average(T.grad(T.tanh(x.dot(w)).sum(), w))})
        step(np.ones((8, 8)))
        counts.append(sum(isinstance(s, Launch) for s in step.program.stages[0].plans[0].steps))
    assert counts[0] == counts[1] + 1  # The update, which can no longer be part of the gradient's kernel.


def a_memory_budget_repeats_no_all_reduce():
    def model(average):
        x, weights = T.dmatrix(), weights_of(*[(8, 8)] * 8)
        hidden = x
        for depth, w in enumerate(weights):
            hidden = T.tanh(hidden.dot(w) - (average(hidden.mean(0)) if depth == 2 else 0))
        return [x], hidden.mean(), weights

    batches = np.random.default_rng(1).normal(size=(2, 1, 512 * SIZE, 8))
    [plan] = matches_one_rank(model, batches).program.stages[0].plans
    with graphc.config.change_flags(memory_budget=plan.arena_bytes):  # Which leaves no room for the batch.
        [leaner] = matches_one_rank(model, batches).program.stages[0].plans
    assert leaner.arena_bytes < plan.arena_bytes
    assert [sum(isinstance(s, AllReduce) for s in p.steps) for p in (plan, leaner)] == [6, 6]


def uneven_and_empty_shards():
    """The ranks come to have different plans, and at the last step only one has a row."""
    x, [w, b] = T.dmatrix(), weights_of((3, 2), (2,))
    own = T.sqr(distributed.shard(x).dot(w) + b).sum() * SIZE / x.shape[0]
    f = graphc.function([x], distributed.mean([own, *T.grad(own, [w, b])]))
    whole = T.sqr(x.dot(w) + b).sum(1).mean()
    reference = graphc.function([x], [whole, *T.grad(whole, [w, b])], mode="FAST_COMPILE")
    for rows in 2 * SIZE, 2 * SIZE + 1, 1:
        batch = np.random.default_rng(rows).normal(size=(rows, 3))
        for got, want in zip(f(batch), reference(batch), strict=True):
            assert_allclose(got, want, rtol=1e-12)
        assert_array_equal(np.concatenate(gathered(distributed.shard(batch))), batch)
    assert [k for part in gathered(distributed.shard(range(7))) for k in part] == list(range(7))


def the_gradient_passes_through_a_mean():
    """Normalising by the statistics of the whole batch, of which the second needs the first."""

    def model(average):
        x, [w] = T.dmatrix(), weights_of((3, 4))
        centred = x.dot(w) - average(x.dot(w).mean(0))
        return [x], T.tanh(centred / T.sqrt(average(T.sqr(centred).mean(0))) + 1).mean(), [w]

    matches_one_rank(model, np.random.default_rng(1).normal(size=(2, 1, 3 * SIZE, 3)))


def loops_and_branches():
    def model(average):
        x, [w] = T.dmatrix(), weights_of((3, 3))
        states, _ = graphc.scan(lambda h: T.tanh(h.dot(w) - average(h.mean(0))), outputs_info=x, n_steps=2)
        return [x], T.sqr(states[-1]).mean(), [w]

    matches_one_rank(model, np.random.default_rng(1).normal(size=(2, 1, 2 * SIZE, 3)))
    x, flag = T.dvector(), T.lscalar()
    f = graphc.function([x, flag], ifelse(flag, distributed.mean(x), x))
    assert_allclose([f([RANK], 1), f([RANK], 0), f([RANK], 1)], [[AVERAGE_RANK], [RANK], [AVERAGE_RANK]])


def dtypes_and_changing_sizes():
    inputs = [T.vector(dtype=dtype) for dtype in ("float16", "float32", "float64", "int8")]
    f = graphc.function(inputs, distributed.mean(inputs))
    for length in 2, 0, 17:
        values = [(np.arange(length) + 6 * RANK).astype(x.dtype) for x in inputs]
        for got, dtype in zip(f(*values), ["float16", "float32", "float64", "float64"], strict=True):
            assert got.dtype == dtype
            assert_allclose(got, np.arange(length) + 6 * AVERAGE_RANK, rtol=1e-6)


def parameters_may_be_averaged_instead_of_gradients():
    w = graphc.shared(np.full(16, float(RANK)))
    graphc.function([], [], updates={w: distributed.mean(w)})()
    assert_allclose(w.get_value(), np.full(16, AVERAGE_RANK))


def a_pickle_from_a_plain_run_averages():
    f = pickle.loads((Path(__file__).parents[1] / "samples" / "version_1_ranks.pickle").read_bytes())
    assert_allclose(pickle.loads(pickle.dumps(f))([RANK]), [2 * AVERAGE_RANK])


def dropout():
    """Draws outside a loop and inside one."""
    rng = MRG_RandomStreams(3)
    steps, updates = graphc.scan(lambda: rng.uniform((4,), dtype="float64"), n_steps=2)
    return graphc.function([], T.vertical_stack(steps, rng.uniform((1, 4), dtype="float64")), updates=updates)


def each_rank_draws_its_own_numbers():
    draws = gathered(dropout()())
    assert len(np.unique(draws)) == 12 * SIZE
    with graphc.config.change_flags(mode="FAST_COMPILE", device="cpu"):
        assert_array_equal(dropout()(), draws[RANK])


def broadcasts():
    variables = [
        graphc.shared(np.full((2, 3), RANK + 1, "float16")),
        graphc.shared(RANK == 0),
        graphc.shared(np.ones(0)),
    ]
    distributed.broadcast(variables)
    assert [x.get_value().tolist() for x in variables] == [[[1] * 3] * 2, True, []]
    raises(
        ValueError,
        "float64 (1,) on rank 0; float64 (2,) on rank 1",
        distributed.broadcast,
        graphc.shared(np.ones(RANK + 1)),
    )


def models_that_differ_are_told_so():
    def first_step(w, activation=T.tanh, mask=1):
        x = T.dvector()
        cost = activation(x.sum() * w).sum()
        step = graphc.function([x], [], updates={w: w - mask * distributed.mean(T.grad(cost, w))})
        return lambda: step([1.0])

    w = graphc.shared(np.ones(2 + RANK), "W")
    raises(ValueError, "weight 1 (W): float64 (2,) on rank 0; float64 (3,) on rank 1", first_step(w))
    w.set_value(np.ones(2))
    raises(
        ValueError, "tanh operations: 1 on rank 0; none on rank 1", first_step(w, T.sin if RANK else T.tanh)
    )
    w.set_value(np.full(2, RANK))
    raises(ValueError, "call distributed.broadcast", first_step(w, mask=graphc.shared(np.ones(2))))
    step = first_step(w)
    raises(ValueError, "call distributed.broadcast", step)
    assert_array_equal(w.get_value(), [RANK, RANK])
    distributed.broadcast(w)
    step()
    assert_allclose(w.get_value(), [-1, -1])


def regression(alike=True):
    """Gives a batch that differs by rank, its variable, a weight and a cost."""
    x, w = T.dmatrix(), graphc.shared(np.random.default_rng(0 if alike else RANK).normal(size=3), "w")
    return np.random.default_rng(RANK).normal(size=(2, 3)), x, w, T.sqr(x.dot(w) - 1).mean()


def interpreted(x, updates, outputs=None):
    return graphc.function([x], outputs, "FAST_COMPILE", updates, on_unused_input="ignore")


def weights_that_start_apart_are_found_in_any_form():
    batch, x, w, cost = regression(alike=False)
    g, mask, slope = graphc.shared(np.zeros(3)), graphc.shared(np.ones(3)), T.grad(cost, w)
    by_hand = graphc.shared(w.get_value())
    steps = [
        interpreted(x, {w: w - distributed.mean(g), g: 0 * g}),
        interpreted(x, {g: distributed.mean(slope)}),
        interpreted(x, {}, distributed.mean(slope)),
        interpreted(x, {w: (w - distributed.mean(T.grad(T.sqr(x.dot(w * mask)).sum(), w))) * mask}),
        interpreted(x, {by_hand: by_hand - distributed.mean(g), g: 0 * g}),
    ]
    for step in [*steps, *pickle.loads(pickle.dumps(steps))]:
        raises(ValueError, "has other values on rank 1", step, batch)
    interpreted(x, {}, distributed.mean(cost))(batch)  # As for an ensemble.


def weights_that_come_apart_are_found():
    noise = graphc.random.RandomStreams(0).normal((3,))
    mistakes = [
        lambda w, cost: w - T.grad(distributed.mean(cost), w),
        lambda w, cost: w - T.grad(cost, w),
        lambda w, cost: w - distributed.mean(T.grad(cost, w)) + 0.01 * noise,
        lambda w, cost: w - distributed.mean(T.grad(cost, w)) / T.grad(cost, w).norm(2),
        lambda w, cost: w - (RANK + 2) / 8 * distributed.mean(T.grad(cost, w)),
    ]
    for mistake in mistakes:
        batch, x, w, cost = regression()
        step = interpreted(x, {w: mistake(w, cost)}, distributed.mean(cost))
        raises(ValueError, "come apart by step 1 of", step, batch)


def weights_that_come_apart_late_are_found():
    batch, x, w, cost = regression()
    rate = graphc.shared(0.001)
    step = graphc.function([x], [], updates={w: w - rate * distributed.mean(T.grad(cost, w))})

    def train(steps):
        for _ in range(steps):
            step(batch)

    train(33)
    if RANK == 1:  # To try other values out, and to put the old ones back, is no fault.
        kept = w.get_value()
        w.set_value(0 * kept), w.set_value(kept)
    train(20)
    if RANK == 1:
        w.set_value(np.nextafter(w.get_value(), 9))  # Nor is rounding.
    train(20)
    if RANK == 1:
        w.set_value(np.zeros(3))
    graphc.save("set.safetensors", w)
    raises(ValueError, "come apart by step 74 of", train, 1)
    distributed.broadcast(w)
    train(20)
    rate.set_value(0.001 * (RANK + 1))
    train(1)
    raises(ValueError, "has been saved, but", graphc.save, "apart.safetensors", step)
    assert os.path.exists("apart.safetensors")
    raises(ValueError, "come apart by step 128 of", train, 40)


def weights_may_be_meant_to_differ():
    for declare in distributed.per_rank, lambda w: interpreted(T.dmatrix(), {w: distributed.mean(w)}):
        batch, x, w, cost = regression(alike=False)
        step = interpreted(x, {w: w - 0.1 * T.grad(cost, w)}, distributed.mean(cost))
        declare(w)
        step(batch), step(batch)
        graphc.save("local.safetensors", step)
        assert len(set(gathered(w.get_value().tobytes()))) == SIZE
    batch, x, w, cost = regression()
    state, cursor = graphc.shared(np.full(3, float(RANK))), graphc.shared(RANK)
    centred = x[0] - distributed.mean(x[0])
    updates = {state: T.tanh(state + centred), cursor: (cursor + 1) * (distributed.mean(cursor + 1) < 9)}
    step = interpreted(x, updates | {w: w - distributed.mean(T.grad(cost + state.dot(w), w))})
    step(batch), step(batch)


def each_rank_resumes_from_its_own_values():
    def state(fill):
        return {
            "w": graphc.shared(np.full(2, float(fill))),
            "shard": graphc.shared(np.full((RANK + 1, 2), fill * (RANK + 1), "float16")),
            "cursor": graphc.shared(fill * (RANK // 2)),
            "S": graphc.shared(scipy.sparse.csr_matrix(fill * np.eye(4, k=RANK))),
        }

    graphc.save("own.safetensors", saved := state(3))
    graphc.load("own.safetensors", loaded := state(0))
    for key, x in saved.items():
        assert_array_equal(loaded[key].cell.read(), x.cell.read(), strict=True)
    written = Path("own.safetensors").read_bytes()
    assert b"cursor@rank2" in written and b"cursor@rank1" not in written and b"w@rank" not in written
    raises(FileNotFoundError, "cannot be saved", graphc.save, "absent/own.safetensors", saved)

    sample = Path(__file__).parents[1] / "samples" / "checkpoint_2.safetensors"
    graphc.load(sample, loaded := {"w": graphc.shared(np.zeros(2)), "seen": graphc.shared(0)})
    assert [x.get_value().tolist() for x in loaded.values()] == [[1, 2], 10 + RANK % 2]


def a_handler_sees_whole_steps():
    """Each variable has a bucket of its own, so waits come between the updates."""
    x, state, seen = T.dscalar(), [graphc.shared(np.zeros(140_000)) for _ in range(4)], []
    steps = [distributed.mean(T.zeros_like(w) + x + T.isnan(w)) for w in state]
    f = graphc.function([x], [], updates=[(w, w + step) for w, step in zip(state, steps, strict=True)])
    f(SIZE)

    def look(*_):
        seen.append({w.get_value(borrow=True)[0] for w in state})
        signal.setitimer(signal.ITIMER_REAL, 3e-4)

    signal.signal(signal.SIGALRM, look)
    look()
    for _ in range(100):  # One round is enough, unless the timer is late.
        for _ in range(30):
            f(SIZE)
        if min(gathered(len(seen))) > 10:
            break
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    assert len(seen) > 10 and all(len(values) == 1 for values in seen), seen


def a_handler_gets_its_turn_in_a_long_loop():
    n, h = T.lscalar(), T.dvector()
    states, _ = graphc.scan(lambda h: T.sin(T.arange(n) * h[0]).sum() + h, None, h, n_steps=n)
    f = graphc.function([n, h], distributed.mean(states[-1]))
    f(2, [1]), f(3, [1])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    raises(KeyboardInterrupt, "", f, 1_000_000, [1])


def a_failed_save_raises_on_every_rank():
    raises(FileNotFoundError, "cannot be saved", graphc.save, "absent/run.safetensors", graphc.shared(1.0))


def ranks_share_the_cores():
    if len({frozenset(cores) for cores in gathered(system.allowed_cores())}) == 1:  # None is bound.
        assert configured_device().threads == max(1, system.usable_cores() // SIZE)
    with graphc.config.change_flags(threads=5):
        assert configured_device().threads == 5


def a_child_process_is_no_rank():
    program = "from graphc import distributed; print(distributed.size())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=100) == "1\n"


def ranks_have_cards_of_their_own_and_use_nccl():
    import standin

    assert configured_device().driver.card.number == RANK
    step = matches_one_rank(layers, np.random.default_rng(1).normal(size=(4, 1, SIZE, 4)))
    assert standin.counter("all_reduces") == 4 * 3 and standin.counter("graph_launches") > 0
    text = graphc.explain(step, file="str")
    assert "NCCL" in text and "host" not in text


def without_nccl_cards_reduce_through_the_host():
    step = matches_one_rank(layers, np.random.default_rng(1).normal(size=(3, 1, SIZE, 4)))
    why = os.environ.get("WHY_NOT_NCCL", "NCCL is not installed")
    assert re.search(f"through the host, since {why}", graphc.explain(step, file="str"))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
    os.write(1, f"rank {RANK} passed\n".encode())
