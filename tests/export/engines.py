"""Runs exported models in ONNX Runtime and OpenVINO, on one thread and with no telemetry."""

import os
import re
from importlib.util import find_spec

import backends
import numpy as np
import pytest

import graphc

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as the library loads.
onnx = pytest.importorskip("onnx", reason="needs onnx, which the test extra installs")
onnxruntime = pytest.importorskip("onnxruntime", reason="needs ONNX Runtime, which the test extra installs")

needs_openvino = pytest.mark.skipif(
    not find_spec("openvino") or bool(find_spec("openvino_telemetry")),
    reason="needs OpenVINO without its telemetry package: pip install --no-deps openvino",
)


def in_onnx_runtime(path):
    """A checked model, as a function of positional arguments that gives a list."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in onnx.load(path, load_external_data=False).graph.input]
    return lambda *arguments: session.run(None, dict(zip(names, map(np.asarray, arguments), strict=False)))


def in_openvino(path):
    import openvino

    # By default it computes in bfloat16 or float16 where the processor can.
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(str(path), "CPU", settings)
    return lambda *arguments: list(model(list(arguments)).to_tuple())


def interpreted(inputs, outputs, **options):
    return graphc.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore", **options)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def checks(path):
    """The checks of sizes anywhere in a model."""
    return re.findall(r'name: "(.*(?:do not fit|scan:|smaller than).*)"', str(onnx.load(path).graph))


def check(function, path, *calls, engine=in_onnx_runtime, tolerance=None, notes=None):
    """That the exported function gives its own results, for each list of arguments."""
    graphc.export_onnx(function, path)
    model = engine(path)
    for arguments in calls:
        expected = function(*arguments)
        expected = expected if isinstance(expected, list) else [expected]
        for k, (got, want) in enumerate(zip(model(*arguments), expected, strict=True)):
            usual = {"float16": 2e-3, "float32": 1e-5}.get(want.dtype.name, 1e-12)
            note = f"{notes[k] if notes else k} on {[np.shape(x) for x in arguments]}"
            backends.assert_same(got, want, usual if tolerance is None else tolerance, note)


def check_lines(lines, path, *calls, **names):
    """Each line is an expression of the keys of a call. All are outputs of one model."""
    inputs = {
        name: graphc.tensor.tensor(value.dtype, [False] * value.ndim, name)
        for name, value in calls[0].items()
    }
    if isinstance(lines, str):
        lines = [line.strip() for line in lines.strip().replace("\n", ";").split(";")]
    names |= {"graphc": graphc, "T": graphc.tensor, "np": np, **inputs}
    function = interpreted(list(inputs.values()), [eval(line, names) for line in lines])
    check(function, path, *(list(call.values()) for call in calls), notes=lines)
