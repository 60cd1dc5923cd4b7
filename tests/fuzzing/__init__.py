"""Differential fuzzing. `make fuzz` runs `__main__.py`; `test_fuzzing.py` keeps a seeded slice."""
