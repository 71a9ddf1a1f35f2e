"""Spending less time in the garbage collector."""

import gc


def collect_seldom() -> None:
    """Call it once the modules are loaded. By default a batch's rows are walked again and again while it is built."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
