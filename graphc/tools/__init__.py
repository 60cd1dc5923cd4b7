"""Finding out what a graph does: test values, the first NaN, and where the time goes."""
