"""The primitives that hold graphs of their own: loops, branches and graphs that are inlined."""
