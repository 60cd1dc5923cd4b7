"""Cuts a failing program down. Every candidate computes values that the original did, so it is as fair."""

from dataclasses import replace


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


def _candidates(program):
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


def size(program):
    lines = sum(bool(value.expression) for value in program.values.values())
    return lines, len(program.outputs) + len(program.updates), len(program.calls)


def shrink(program, still_fails):
    while True:
        candidates = (_pruned(each) for each in _candidates(program) if each.outputs or each.updates)
        smaller = next(
            (each for each in candidates if size(each) < size(program) and still_fails(each)), None
        )
        if smaller is None:
            return program
        program = smaller
