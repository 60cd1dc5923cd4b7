"""The launches of a graph wait for those that they conflict with, and otherwise run side by side."""

import itertools
import random

import networkx as nx
import pytest

from graphc.runtime.gpu.lanes import LANES, Access, Lanes


class Recorder:
    def __init__(self, launches):
        self.graph, lanes = nx.DiGraph(), Lanes(self)
        for accesses in launches:
            lanes.start(accesses, lambda: None)

    def record_after(self, marks, queue):
        self.graph.add_node(own := len(self.graph))
        self.graph.add_edges_from((mark, own) for mark in marks)
        return own


def conflict(a, b):
    overlap = max(a.pointer, b.pointer) < min(a.pointer + a.nbytes, b.pointer + b.nbytes)
    return overlap and (a.writes or b.writes)


@pytest.mark.parametrize("seed", range(8))
def test_every_conflict_is_ordered_and_no_edge_is_needless(seed):
    rng = random.Random(seed)
    launches = [
        [Access(rng.randrange(1, 100 << seed), rng.randrange(40), rng.random() < 0.4) for _ in range(3)]
        for _ in range(80)
    ]
    graph = Recorder(launches).graph
    order = nx.transitive_closure_dag(graph)
    for first, then in itertools.combinations(range(len(launches)), 2):
        if any(itertools.starmap(conflict, itertools.product(launches[first], launches[then]))):
            assert order.has_edge(first, then)
    assert set(graph.edges) == set(nx.transitive_reduction(graph).edges)


def test_readers_of_one_buffer_run_side_by_side():
    readers = [[Access(8, 8, False), Access(100 + 8 * k, 8, True)] for k in range(LANES)]
    graph = Recorder([[Access(8, 8, True)], *readers, [Access(12, 1, True)]]).graph
    middle = range(1, LANES + 1)
    assert set(graph.edges) == {(0, k) for k in middle} | {(k, LANES + 1) for k in middle}
