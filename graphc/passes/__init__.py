"""Passes: graphs in, equivalent graphs out. `pipeline.py` lists them in the order in which they run."""
