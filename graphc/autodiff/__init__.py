"""Derivatives and batching of graphs: reverse mode, forward mode and batching have a rule table each."""
