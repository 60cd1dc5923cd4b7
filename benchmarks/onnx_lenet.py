"""Times an exported LeNet in ONNX Runtime, against the same network written directly in ONNX's operators.

It needs `pip install onnx onnxruntime`. With --nodes it lists each model's operators, and times nothing.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import graphc
import graphc.tensor as T
from graphc.tensor.signal.pool import pool_2d

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as the library loads.
import onnxruntime

SIDE, MOST_RATIO = 28, 1.2
SHAPES = {"W1": (16, 1, 5, 5), "W2": (32, 16, 5, 5), "W3": (32 * 7 * 7, 128), "W4": (128, 10)}


def weights():
    rng, arrays = np.random.default_rng(0), {}
    for name, shape in SHAPES.items():
        outputs = shape[0] if len(shape) == 4 else shape[1]
        arrays[name] = rng.normal(0, math.sqrt(2 * outputs / math.prod(shape)), shape).astype("float32")
        arrays[name.replace("W", "b")] = rng.normal(0, 0.1, outputs).astype("float32")
    return arrays


def write_exported(arrays, path):
    """The network of examples/lenet.py."""
    p = {name: graphc.shared(array, name) for name, array in arrays.items()}
    x = T.ftensor3("x")
    maps = x.dimshuffle(0, "x", 1, 2)
    for k in "12":
        maps = T.nnet.conv2d(maps, p["W" + k], border_mode="half") + p["b" + k].dimshuffle("x", 0, "x", "x")
        maps = pool_2d(T.nnet.relu(maps), (2, 2), ignore_border=False)
    hidden = T.nnet.relu(T.dot(maps.flatten(2), p["W3"]) + p["b3"])
    graphc.export_onnx(graphc.function([x], T.nnet.softmax(T.dot(hidden, p["W4"]) + p["b4"])), path)


def write_direct(arrays, path):
    """As a person would write it, who knows the images' size. ONNX's convolution does not flip."""
    arrays = {name: x[..., ::-1, ::-1] if x.ndim == 4 else x for name, x in arrays.items()}
    pooling = ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]})
    layers = [("Unsqueeze", ["axes"], {})]
    for k in "12":
        layers += [("Conv", ["W" + k, "b" + k], {"pads": [2] * 4}), ("Relu", [], {}), pooling]
    layers += [("Flatten", [], {}), ("Gemm", ["W3", "b3"], {}), ("Relu", [], {})]
    layers += [("Gemm", ["W4", "b4"], {}), ("Softmax", [], {})]
    names = ["x", *(f"layer{k}" for k in range(len(layers)))]
    graph = helper.make_graph(
        [
            helper.make_node(op, [names[k], *operands], [names[k + 1]], **attributes)
            for k, (op, operands, attributes) in enumerate(layers)
        ],
        "lenet",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", SIDE, SIDE])],
        [helper.make_tensor_value_info(names[-1], onnx.TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(x, name) for name, x in (arrays | {"axes": np.int64([1])}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)


def load(write, folder, threads=1):
    """The session, the operators in the file, and those that are left after ONNX Runtime's optimisation."""
    path, optimised = Path(folder) / "model.onnx", Path(folder) / "optimised.onnx"
    write(weights(), path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.optimized_model_filepath = str(optimised)
    options.add_session_config_entry("session.force_spinning_stop", "1")  # The two sessions take turns.
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return session, *([node.op_type for node in onnx.load(each).graph.node] for each in (path, optimised))


def median_times(sessions, x, seconds):
    """Of one call each. They alternate, so that a change in the machine's speed reaches both."""
    times, deadline = [[] for _ in sessions], time.perf_counter() + seconds
    while len(times[0]) < 5 or time.perf_counter() < deadline:
        for session, taken in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, {"x": x})
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64, 500], help="(default: 1 64 500)")
    parser.add_argument("--threads", type=int, default=1, help="for ONNX Runtime (default: 1)")
    parser.add_argument("--seconds", type=float, default=3, help="for each batch size (default: 3)")
    parser.add_argument("--nodes", action="store_true", help="only list the operators")
    options = parser.parse_args()
    sessions = []
    for title, write in (("exported", write_exported), ("direct", write_direct)):
        with tempfile.TemporaryDirectory() as folder:
            session, written, optimised = load(write, folder, options.threads)
        sessions.append(session)
        print(f"{title}: {' '.join(written)}\n  optimised: {' '.join(optimised)}")
    if options.nodes:
        return
    print(f"\nONNX Runtime {onnxruntime.__version__}, threads: {options.threads}")
    print("| Batch | Exported | Direct | Ratio |\n|---|---|---|---|")
    ratios = []
    for batch in options.batches:
        x = np.random.default_rng(batch).random((batch, SIDE, SIDE), "float32")
        np.testing.assert_allclose(*(session.run(None, {"x": x})[0] for session in sessions), atol=1e-5)
        exported, direct = median_times(sessions, x, options.seconds)
        ratios.append(exported / direct)
        print(f"| {batch} | {exported * 1e3:.3f} ms | {direct * 1e3:.3f} ms | {ratios[-1]:.2f} |")
    if max(ratios) > MOST_RATIO:
        sys.exit(f"The exported model takes more than {MOST_RATIO} times as long.")


if __name__ == "__main__":
    main()
