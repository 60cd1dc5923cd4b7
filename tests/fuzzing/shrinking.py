"""Cuts a failing program down.

A smaller graph computes values that the original did, so its tolerances are as fair. A listing has no
tolerances, and is cut inside its lines too.
"""

import ast
from dataclasses import replace

from .listings import Listing, words


def _pruned(program):
    """Without the lines that no result needs."""
    needed = {*program.outputs, *program.updates, *program.updates.values()}
    for name in reversed(program.values):
        if name in needed:
            needed.update(program.operands(name))
    values = {name: value for name, value in program.values.items() if name in needed}
    return replace(program, values=values, state=[name for name in program.state if name in needed])


def _without_call(program, k):
    values = {
        name: value._replace(arrays=value.arrays[:k] + value.arrays[k + 1 :])
        for name, value in program.values.items()
    }
    return replace(program, values=values)


def _feeds_a_transformation(program, name):
    """A gradient or a clone looks through the lines above it, so these must stay lines."""
    readers = {name}
    for other, value in program.values.items():
        if readers.intersection(program.operands(other)):
            readers.add(other)
            if "graphc.grad" in value.expression or "graphc.clone" in value.expression:
                return True
    return False


def _graph_candidates(program):
    lines = [name for name, value in program.values.items() if value.expression]
    for name in lines:
        yield replace(program, outputs=[name], updates={})
    for name in program.updates:
        yield replace(program, updates={old: new for old, new in program.updates.items() if old != name})
    for k in range(len(program.outputs)):
        yield replace(program, outputs=program.outputs[:k] + program.outputs[k + 1 :])
    for name in reversed(lines):
        if not _feeds_a_transformation(program, name):
            yield replace(
                program, values=program.values | {name: program.values[name]._replace(expression=None)}
            )
    for k in reversed(range(len(program.calls)) if len(program.calls) > 1 else []):
        yield _without_call(program, k)


def _graph_size(program):
    lines = sum(bool(value.expression) for value in program.values.values())
    return lines, len(program.outputs) + len(program.updates), len(program.calls)


def _smaller_graphs(program):
    candidates = (_pruned(each) for each in _graph_candidates(program) if each.outputs or each.updates)
    return (each for each in candidates if _graph_size(each) < _graph_size(program))


def _shorter_lines(line):
    """Give the line with an operation replaced by one of the values in it, the shortest lines first."""
    operations, found = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Subscript), set()
    for outer in ast.walk(ast.parse(line)):
        functions = {node.func for node in ast.walk(outer) if isinstance(node, ast.Call)}
        for inner in ast.walk(outer) if isinstance(outer, operations) else ():
            if inner is not outer and isinstance(inner, (*operations, ast.Name)) and inner not in functions:
                text = line[inner.col_offset : inner.end_col_offset]
                found.add(f"{line[: outer.col_offset]}({text}){line[outer.end_col_offset :]}")
    return sorted({ast.unparse(ast.parse(text)) for text in found}, key=lambda text: (len(text), text))


def _smaller_listings(listing):
    names = list(listing.lines)
    if len(listing.calls) > 1:
        yield from (replace(listing, calls=[call]) for call in listing.calls)
    for end, name in enumerate(names[:-1], 1):
        if name not in listing.parts:
            yield listing.with_lines({key: listing.lines[key] for key in names[:end]})
            yield listing.with_lines({key: line for key, line in listing.lines.items() if key != name})
    for name, line in listing.lines.items():
        if listing.is_nested:
            shorter = (text for text in _shorter_lines(line) if len(text) < len(line))
        else:  # Only another part can stand in for a part, and none for the line that closes them.
            alike = listing.parts if name in listing.parts else {"x0", "x1", *names}
            shorter = sorted(words(line) & alike - {line}) if name != names[-1] else ()
        yield from (listing.with_lines(listing.lines | {name: text}) for text in shorter)


def shrink(program, still_fails):
    smaller = _smaller_listings if isinstance(program, Listing) else _smaller_graphs
    while found := next(filter(still_fails, smaller(program)), None):
        program = found
    return program
