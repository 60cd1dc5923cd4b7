"""Chooses the cases of a test that `make test` runs. `make test-all` runs them all."""

import os

import pytest


def sample(cases, quick):
    """Give the cases for `parametrize`, with those that are not in `quick` marked as a sweep."""
    assert set(quick) <= set(cases), quick
    return [case if case in quick else pytest.param(case, marks=pytest.mark.sweep) for case in cases]


def seeds(count, quick):
    """Give `count` seeds, the first `quick` of them for every run.

    GRAPHC_TEST_SEEDS asks for others, all of which run. It is a count, or a range like 60:500.
    """
    if chosen := os.environ.get("GRAPHC_TEST_SEEDS"):
        return range(*map(int, chosen.split(":")))
    return sample(range(count), range(quick))
