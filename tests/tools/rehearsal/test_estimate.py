"""The bytes that a call moves, and what the cards' figures and the simulator's counts make of its time."""

import numpy as np
import pytest
from walks import walking

import graphc
import graphc.tensor as T
from graphc.codegen.gpu.scatter import SortedScatter
from graphc.runtime.cuda.survey import AccessCounts
from graphc.tensor.signal.pool import pool_2d
from graphc.tools.rehearsal.cards import MIB, cards, nearest
from graphc.tools.rehearsal.estimate import call_cost
from graphc.tools.rehearsal.records import WORK_COLUMNS
from graphc.tools.rehearsal.sampling import Sampler
from graphc.tools.rehearsal.traffic import footprint

H100 = cards()["h100"]


def walked(formula, *shapes, **card):
    graphc.config.floatX = "float32"
    inputs = [T.TensorType("float32", (False,) * len(shape))() for shape in shapes]
    outputs, updates = formula(*inputs)
    values = [np.random.RandomState(0).rand(*shape).astype("float32") for shape in shapes]
    with walking(**card) as walks:
        graphc.function(inputs, outputs, updates=updates)(*values)
    [(draft, sizes, walk)] = walks
    assert not walk.findings
    return draft, sizes


def total(column, draft, sizes):
    return call_cost(draft, sizes, H100).work[:, WORK_COLUMNS.index(column)].sum()


def test_moved_bytes_are_those_that_the_simulator_sees_kernels_touch(monkeypatch):
    compared = []

    def run(self, launch, buffers, sizes, in_full, sampled=Sampler.run):
        sample, kernels = sampled(self, launch, buffers, sizes, True), self._draft.kernels_of(launch, sizes)
        reads, writes = footprint(kernels, sizes)
        accesses = [access for k in kernels for access in (*k.loads, *(store.target for store in k.stores))]
        by_data = {access.buffer for access in accesses if access.operands}
        by_data.update(*(k.reads for k in kernels if isinstance(k.schedule, SortedScatter)))
        for buffer in {*reads, *writes}:
            read, written, seen = (
                reads.get(buffer, 0),
                writes.get(buffer, 0),
                sample.journals[buffer].touched_bytes,
            )
            if buffer in by_data:
                assert 0 < seen <= read + written  # Only data says how often an index repeats.
            elif read and written:  # The simulator does not tell the two apart.
                assert seen in (read + written, max(read, written))
            else:
                assert seen == read + written
                compared.append(seen)
        return sample

    def model(images, rows):
        filters, table = (
            graphc.shared(np.ones((6, 3, 3, 3), "float32")),
            graphc.shared(np.ones((50, 7), "float32")),
        )
        maps = pool_2d(T.tanh(T.nnet.conv2d(images, filters, subsample=(2, 2))), (2, 2), ignore_border=True)
        states = graphc.scan(
            lambda row, state: T.tanh(state + row), rows[:9, ::-3], T.zeros_like(rows[0, ::-3])
        )[0]
        cost = (
            T.sqr(maps).sum() + T.sqr(states).sum() + T.sqr(table[T.cast(rows[0, :40] * 50, "int64")]).sum()
        )
        outputs = [
            T.nnet.softmax(rows),
            rows[1:-1:2, 2:] - rows[2::2, :-2],
            rows.flatten()[7:].sum(),
            rows.T.dot(rows[:, :3]),
        ]
        outputs += [rows.flatten().cumsum(), T.sort(rows[:3], axis=1)]
        return outputs, [(each, each - T.grad(cost, each)) for each in (filters, table)]

    monkeypatch.setattr(Sampler, "run", run)
    walked(model, (4, 3, 18, 18), (600, 101), libraries=())
    assert len(compared) > 20


def test_an_update_is_read_and_written_and_a_loop_counts_by_its_steps():
    def update(x):
        w = graphc.shared(np.zeros((100, 30), "float32"))
        return [], [(w, w * w + x[::2] + x[::2, ::-1])]

    assert total("moved_bytes", *walked(update, (200, 30))) == 3 * 100 * 30 * 4

    def loop(x):
        return graphc.scan(lambda row, state: T.tanh(state + row), x, x[0])[0][-1], []

    short, long = (total("moved_bytes", *walked(loop, (steps, 64))) for steps in (10, 30))
    assert long - short == 20 * 64 * 4  # The loop is one launch, which meets its carry once.


def test_wasted_sectors_and_bank_conflicts_cost_time():
    draft, sizes = walked(lambda x: (x[:, ::8] + 1, []), (1024, 8192))
    [launch] = draft.launches
    assert total("sectors", draft, sizes) > 2 * total("least_sectors", draft, sizes)
    assert total("least_sectors", draft, sizes) == pytest.approx(total("moved_bytes", draft, sizes) / 32)
    uncoalesced = call_cost(draft, sizes, H100).seconds
    times = []
    for conflicts in 0, 31:
        draft.accesses_per_operation[id(launch)] = AccessCounts(1, 1, 1, 1 / 32, conflicts / 32)
        times.append(call_cost(draft, sizes, H100).seconds)
    assert times[0] < uncoalesced and times[0] < times[1]


def test_a_format_is_priced_at_the_rate_of_the_buffers_that_hold_it():
    seconds = {}
    for precision in ("float32", "tf32", "bfloat16"):
        graphc.config.precision = precision
        draft, sizes = walked(lambda x, y: (x.dot(y), []), (1536, 1536), (1536, 1536), gpu="h100")
        seconds[precision] = call_cost(draft, sizes, H100).seconds
    assert 2 * 1536**3 / H100.rate("bfloat16") < seconds["bfloat16"] < seconds["tf32"] < seconds["float32"]
    assert 2 * 1536**3 / H100.rate("tf32") < seconds["tf32"]


@pytest.mark.parametrize(
    ("name", "gibibytes"), [("a100", 39.49), ("h100", 79.18), ("h200", 139.8), ("t4", 14.56)]
)
def test_a_card_has_the_memory_that_cuda_offers(name, gibibytes):
    assert round(cards()[name].memory / 1024, 2) == gibibytes


def test_each_card_is_nearest_to_its_own_row():
    assert [nearest(card.target(), (card.memory + 90) * MIB) for card in cards().values()] == list(cards())
