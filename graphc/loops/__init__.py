"""`scan` and the loops that are written with it. `core.control.loops` has the primitive that they build."""
