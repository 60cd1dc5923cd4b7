"""Export to ONNX. A graph is translated into `Value`s, which are plain data, and those are written out."""

from .interface import export_onnx

__all__ = ["export_onnx"]
