"""Export to ONNX. A graph is translated into `OnnxValue`s, which are plain data, and then written out."""

from .interface import export_onnx

__all__ = ["export_onnx"]
