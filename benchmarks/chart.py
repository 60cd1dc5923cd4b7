"""Draws run.py's figures: for each workload, how many times graphc's time each peer takes."""

from __future__ import annotations

import matplotlib as mpl
from matplotlib.figure import Figure

MARKERS = "os^DvPX"


def draw(table: dict[str, dict[str, dict]], path: str) -> None:
    sound = {name: {s: r for s, r in results.items() if "error" not in r} for name, results in table.items()}
    rows = {name: results for name, results in sound.items() if "step" in results.get("graphc", {})}
    peers = dict.fromkeys(system for results in rows.values() for system in results if system != "graphc")
    figure = Figure(figsize=(7.5, 1.3 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for number, peer in enumerate(peers):
        points = [
            (results[peer]["step"] / results["graphc"]["step"], row)
            for row, results in enumerate(rows.values())
            if "step" in results.get(peer, {})
        ]
        if points:
            axes.plot(*zip(*points, strict=True), MARKERS[number % len(MARKERS)], label=peer, alpha=0.85)
    axes.axvline(1, color="black", label="graphc")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.set_xlabel("time of a step, as a multiple of graphc's (right of the line, graphc is faster)")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=len(peers) + 1, frameon=False)
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=110)
