"""A window's figures beside those of the window before, and which of the changes are larger than the noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reliability.figures.columns import Numbers
from reliability.figures.query import FiguresQuery
from reliability.figures.types import Comparison, Headlines
from reliability.metrics.intervals import HOUR, comparable_window
from reliability.metrics.ledger import MILLISECONDS_PER_HOUR
from reliability.metrics.noise import burst_means, burst_sums, durations_differ, rates_differ
from reliability.metrics.timeline import GOODPUT_BUCKETS


class Period(NamedTuple):
    query: FiguresQuery
    figures: Headlines


def compare(query: FiguresQuery) -> Comparison | None:
    """None if there is no earlier window. A figure is tested only if both windows have it, from complete data."""
    window = comparable_window(query.window, query.now, query.cluster.zone)
    if not window.seconds or window.start <= 0:
        return None
    now, before = (Period(one, one.headlines()) for one in (query, query.during(window)))
    incomplete = {*now.figures.coverage.incomplete, *before.figures.coverage.incomplete}
    changed = []
    for name, differs in _TESTS.items():
        new, old = (period.figures.value_of(name) for period in (now, before))
        if name not in incomplete and new is not None and old is not None and differs(now, before, new > old):
            changed.append(name)
    return Comparison(before.figures, changed)


def _failures(period: Period) -> tuple[Numbers, float]:
    starts = period.query.incidents.failures
    return burst_sums(starts, np.ones(len(starts))), period.figures.mtbf.exposure_gpu_hours or 0


def _losses(period: Period) -> tuple[Numbers, float]:
    losses = period.query.loss_sizes
    return burst_sums(losses.times, losses.totals), period.query.elapsed.seconds


def _unproductive_time(period: Period) -> tuple[Numbers, float]:
    """Each day's checkpoints count as one event, since they depend on which jobs happen to run."""
    losses = period.query.loss_sizes
    # An estimated loss adds nothing here, but may join two others in one burst.
    stopped_at = np.append(losses.times, losses.measured_times)
    measured = np.append(np.zeros(len(losses.times)), losses.measured)
    sizes = np.append(burst_sums(stopped_at, measured / MILLISECONDS_PER_HOUR), period.query.checkpoint_hours())
    return sizes, sum(period.figures.goodput.gpu_hours[bucket] or 0 for bucket in GOODPUT_BUCKETS)


def _downtime(period: Period) -> tuple[Numbers, float]:
    rows, capacity = period.query.fleet.downtime_rows("fault"), period.query.fleet.capacity
    hours = capacity.counted_hours
    sizes = rows.gpu_hours if capacity.gpu_hours.in_service else rows.hours
    return burst_sums(rows.start, sizes), hours.up + hours.fault


def _repairs(period: Period) -> Numbers:
    rows = period.query.fleet.repair_rows(finished=True)
    return burst_means(rows.start, rows.hours)


def _restarts(period: Period) -> Numbers:
    moments, seconds = period.query.resumes
    return burst_means(moments - seconds, seconds / HOUR)


Test = Callable[[Period, Period, bool], bool]


def _as_rate(events: Callable[[Period], tuple[Numbers, float]]) -> Test:
    return lambda now, before, _: rates_differ(*events(now), *events(before))


def _as_durations(hours: Callable[[Period], Numbers]) -> Test:
    return lambda now, before, rose: durations_differ(hours(now), hours(before), longer=rose)


_TESTS = {
    "goodput": _as_rate(_unproductive_time),
    "mtbf": _as_rate(_failures),
    "mttr": _as_durations(_repairs),
    "gpu_hours_lost": _as_rate(_losses),
    "time_to_resume": _as_durations(_restarts),
    "availability": _as_rate(_downtime),
}
