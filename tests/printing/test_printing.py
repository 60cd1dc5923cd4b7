"""`pp`, `debugprint`, `explain` and the pictures."""

import dataclasses
import re
from xml.etree import ElementTree

import backends
import numpy as np
import pytest
from needs import require_programs

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.printing import Print, debugprint, drawing, pydotprint
from graphc.runtime.plan import work_in
from graphc.tensor.nlinalg import pinv

compiled = pytest.mark.parametrize("backend", backends.compiled(), indirect=True)
ONES = np.ones((4, 3))


def layer(name="x"):
    x, w = T.dmatrix(name), graphc.shared(np.ones((3, 5)), name="w")
    hidden = T.log(1 + T.exp(T.dot(x, w)))
    cost = T.sqr(hidden).sum()
    return graphc.function([x], cost, updates={w: w - 0.1 * graphc.grad(cost, w)}, name="step"), w


def control_flow():
    x = T.dmatrix("x")
    rows, _ = graphc.scan(lambda row, total: T.tanh(total + row), x, T.zeros_like(x[0]))
    return graphc.function([x], ifelse(rows.sum() > 0, T.sin(rows), T.cos(rows)))


def dot_text(subject):
    return pydotprint(subject, format="dot", return_image=True).decode()


def test_pp_writes_a_formula():
    x, w, b = T.dmatrix("x"), T.dmatrix("W"), T.dvector("b")
    assert graphc.pp(T.tanh(T.dot(x, w) + b) ** 2) == "(tanh((dot(x, W) + b)) ** 2.0)"
    assert graphc.pp(-x.T[1:, 0]) == "(-x.T[1:, 0])"


def test_text_grows_in_proportion_to_a_deep_graph_with_sharing():
    x = T.dscalar("x")
    for _ in range(1500):
        x = x * x
    assert len(graphc.pp(x)) < 100_000
    text = debugprint(x, file="str")
    assert text.count("mul") >= 1500 and len(text) < 500_000


def test_debugprint_opens_each_node_once_and_gives_its_line():
    x = T.dvector("x")
    y = T.exp(x)
    y.name = "y"
    text = debugprint(y * y, file="str")
    assert re.sub(r"  test_printing.py:\d+", " @", text).splitlines() == [
        "mul [id A] @",
        " |exp [id B] 'y' @",
        " | |x [id C]",
        " |exp [id B] 'y' @",
    ]
    assert len(debugprint(y * y, depth=1, file="str").splitlines()) == 1
    assert "x [" not in debugprint(y * y, stop_on_name=True, file="str")
    assert f"x <{x.type}>" in debugprint(y, ids="", print_type=True, file="str")


def test_debugprint_shows_a_function_as_rewritten_and_the_inside_of_loops(backend, capsys):
    debugprint(layer()[0])
    assert "softplus" in capsys.readouterr().out
    text = debugprint(control_flow(), file="str")
    assert "Inside scan" in text and "Inside ifelse" in text and "tanh" in text


@pytest.mark.parametrize("show", [debugprint, pydotprint, graphc.explain])
def test_what_is_no_graph_is_refused(show):
    with pytest.raises(TypeError, match="(?s)test_printing.py.*Fix: give"):
        show("x + 1")


@compiled
def test_explain_gives_rewrites_kernels_memory_and_source(backend):
    f, w = layer()
    assert "Kernels: none yet" in graphc.explain(f, file="str")
    before = graphc.explain(f, ONES, source=True, file="str")
    assert (w.get_value() == 1).all()
    f(ONES)
    text = graphc.explain(f, source=True, file="str")
    assert text == before and text.startswith("step(x: 4x3) on ")
    steps = list(work_in(f.program.stages[0].plans[0].steps))
    assert re.search(r"1  use stable log +log +test_printing.py:\d+", text.partition("Kernels")[0])
    assert f"Kernels: {len(steps)}," in text
    assert re.search(r"1  dot, .*softplus.* 4x5 +generated (C|OpenCL)", text) and "dot x2" not in text
    assert "hidden = T.log(1 + T.exp(T.dot(x, w)))" in text
    assert "96 B  arguments" in text and "120 B  shared variables, with 1 of 1 update made in place" in text
    assert all(step.source.text.strip() in text for step in steps)
    first = graphc.explain(f, source=1, file="str")
    assert [step.source.text.strip() in first for step in steps] == [True] + [False] * (len(steps) - 1)
    with pytest.raises(ValueError, match="not the number of a generated kernel"):
        graphc.explain(f, source=99)


@compiled
def test_explain_shows_loops_and_branches(backend):
    text = graphc.explain(control_flow(), ONES, source=False, file="str")
    assert re.search(r"(?s)loop of 4 steps:.*\| add, tanh.*if true:.*\| sin.*if false:.*\| cos", text)


@compiled
def test_explain_and_the_picture_show_host_callbacks(backend):
    x = T.dmatrix("x")
    f = graphc.function([x], T.exp(Print(global_fn=lambda op, value: None)(T.tanh(x))))
    assert "Call the function once" in graphc.explain(f, file="str")
    f(ONES)
    assert re.search(r"(?s)1  tanh.*print +host callback.*2  exp", graphc.explain(f, file="str"))
    boxes = dict(re.findall(r'(n\d+) \[label="(\w+)', text := dot_text(f)))
    arrows = {(boxes[a], boxes[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", text)}
    assert arrows == {("x", "tanh"), ("tanh", "print"), ("print", "exp"), ("exp", "output")}


def test_explain_gives_a_row_to_each_kernel_of_a_shared_launch():
    graphc.config.device = "cuda-sim"
    x, y = T.dmatrix("x"), T.dvector("y")
    f = graphc.function([x, y], [T.sin(x), T.cos(y)])
    text = graphc.explain(f, ONES, ONES[0], source=False, file="str")
    assert re.search(r"1  sin +4x3 .*\n  \+  cos +3 ", text)


def test_explain_says_that_lapack_inverts_a_matrix():
    x = T.dmatrix("x")
    f = graphc.function([x], pinv(x + 1) * 2)
    f(np.eye(3))
    assert re.search(r"pinv +host callback, LAPACK +test_printing", graphc.explain(f, file="str"), re.I)


def test_explain_names_the_library_that_does_a_product(monkeypatch):
    graphc.config.device = "cuda-sim"
    x, images, filters = T.fmatrix("x"), T.ftensor4("images"), T.ftensor4("filters")
    f = graphc.function([x, images, filters], [T.tanh(T.dot(x, x)), T.nnet.conv2d(images, filters)])
    device = f.program.stages[0].device
    target = dataclasses.replace(device.target, libraries=frozenset(["cuBLAS", "cuDNN"]))
    monkeypatch.setattr(type(device), "target", target)
    arguments = [np.zeros(shape, "float32") for shape in [(512, 512), (16, 64, 32, 32), (64, 64, 3, 3)]]
    text = graphc.explain(f, *arguments, source=False, file="str")
    assert re.search(r"dot +512x512 +cuBLAS", text) and re.search(r"convolve +\S+ +cuDNN", text)
    assert re.search(r"tanh.* generated CUDA", text)


def test_explain_says_that_the_interpreter_has_no_kernels():
    graphc.config.mode = "FAST_COMPILE"
    text = graphc.explain(layer()[0], file="str")
    assert "on the NumPy interpreter" in text and "use stable log" in text and "Kernels: none" in text


@compiled
def test_a_picture_groups_the_operations_of_a_kernel(backend):
    f, _ = layer()
    assert "cluster" not in dot_text(f)
    f(ONES)
    [first] = re.findall(r'(?s)label="kernel 1: 4x5.*?\n}', dot_text(f))
    assert "dot" in first and "softplus" in first


def test_a_large_function_is_drawn_as_its_kernels(monkeypatch):
    monkeypatch.setattr(drawing, "_MOST_OPERATIONS_OPEN", 2)
    f, _ = layer()
    f(ONES)
    text = dot_text(f)
    assert "cluster" not in text and re.search("kernel 1: 4x5.*dot.*softplus.*reads w", text)
    assert re.search("kernel .: 3x5.*updates w", text)
    assert b"cluster" in pydotprint(f, compact=False, format="dot", return_image=True)


@pytest.mark.parametrize("name", ['a"] b -> c [label="', "<b>&amp;</b>", "back\\N\\", "{a|b}", "é\n名"])
def test_a_name_stays_text_in_a_picture(name, monkeypatch):
    require_programs("dot")

    def texts():
        return [element.text for element in ElementTree.fromstring(f._repr_svg_()).findall(".//{*}text")]

    f, w = layer(name)
    w.name, shown = name, name.replace("\n", "\\n")
    assert {shown, f"new {shown}"} <= set(texts())
    f, w = layer()
    w.name = name
    f(ONES)
    monkeypatch.setattr(drawing, "_MOST_OPERATIONS_OPEN", 2)
    assert f"updates {shown}" in texts()


def test_pydotprint_writes_the_format_of_the_suffix(backend, tmp_path):
    require_programs("dot")
    f = control_flow()
    f(ONES)
    pydotprint(f, tmp_path / "graph")
    pydotprint(f.definition.outputs, tmp_path / "graph.svg")
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    assert all(word in (tmp_path / "graph.svg").read_text() for word in ("<svg", "scan", "tanh", "ifelse"))
    with pytest.raises(ValueError, match="use one of png"):
        pydotprint(f, format="-o")


def test_without_graphviz_a_picture_says_what_to_install_and_a_notebook_shows_text(monkeypatch, tmp_path):
    f, _ = layer()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="install Graphviz"):
        pydotprint(f, tmp_path / "graph.png")
    assert f._repr_svg_() is None and dot_text(f).startswith("digraph")
