"""What a function does differently when it runs as one rank of several."""
