"""Records which nodes of the graph went into each kernel. `graphc.explain` and the pictures read this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...runtime.extents import Shape
from ...runtime.plan import Site


class Origin(Site):
    """A line, equal to the plain `Site`, that also knows its nodes and the shape of each one's result."""

    nodes: Mapping[Any, Shape]

    @staticmethod
    def of(site: Site, nodes: Mapping[Any, Shape]) -> Origin:
        origin = Origin(*site)
        origin.nodes = nodes
        return origin


def nodes_at(site: Site | None) -> Mapping[Any, Shape]:
    return site.nodes if isinstance(site, Origin) else {}


def join_sites(*groups: Sequence[Site | None]) -> tuple[Site, ...]:
    """List each line once, with the nodes that it has in any of the groups."""
    joined: dict[Site, Site] = {}
    for group in groups:
        for site in filter(None, group):
            if joined.setdefault(site, site) is not site:
                joined[site] = Origin.of(site, {**nodes_at(joined[site]), **nodes_at(site)})
    return tuple(joined.values())
