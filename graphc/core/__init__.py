"""The graph: typed variables, the primitives that make them, walks, the interpreter and the settings."""

__version__ = "0.1.0"
