"""Limits that a busy process raises: the garbage collector's thresholds, and the number of open files."""

import gc
import resource
from contextlib import suppress

MAX_OPEN_FILES = 65_536


def reduce_garbage_collection() -> None:
    """Call this once the modules are loaded.

    By default, a batch's rows are scanned again and again while it is built.
    """
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


def allow_many_open_files() -> None:
    """Each file of an upload is open while it is sent and received, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(MAX_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
