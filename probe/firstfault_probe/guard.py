"""Keeping the probe's own failures out of training."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("firstfault_probe")

_warned: set[str] = set()


@contextmanager
def guarded(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Once, and without a traceback, which a reader of the job's log would take for the job's own.
        if doing not in _warned:
            _warned.add(doing)
            logger.warning("WARNING: Firstfault's probe could not %s (%s). Training goes on.", doing, error)
