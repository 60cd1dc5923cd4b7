"""A function's graph as compiled code: a plan for each kind of call, made when that call first comes."""

from .program import NativeProgram

__all__ = ["NativeProgram"]
