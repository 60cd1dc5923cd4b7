"""The parts of gpu_check.py.

Its own process uses `catalogue`, `supervising`, `journal` and `report`, and never imports graphc, so nothing
that a card does can end it. The other modules run in the process of one check, which `__main__` starts.
"""
