"""Between the database's times and the epoch seconds that the figures reckon in."""

from datetime import UTC, datetime
from math import inf

import numpy as np

from reliability.figures.columns import Numbers
from reliability.metrics.intervals import Interval


def at(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def between(start: datetime | None, end: datetime | None) -> Interval:
    return Interval(start.timestamp() if start else -inf, end.timestamp() if end else inf)


def open_ended(ends: Numbers) -> Numbers:
    return np.where(np.isnan(ends), inf, ends)
