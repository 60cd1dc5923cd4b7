"""The graph: typed variables, the immutable nodes that make them, and walks over both."""
