"""Inference on ONNX Runtime, with all its optimisations, of the models that PyTorch has exported."""

import os

from . import sampled

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as the library loads.
import onnxruntime


def prepare(case, folder, threads):
    if case.task != "infer":
        return None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(case.exported(folder), options, providers=["CPUExecutionProvider"])
    feed = {entry.name: array for entry, array in zip(session.get_inputs(), case.inputs(), strict=True)}
    return lambda: session.run(None, feed), sampled(session.run(None, feed)[0])
