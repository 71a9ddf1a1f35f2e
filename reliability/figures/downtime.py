"""Capacity and repairs, for many outages and periods at once. Periods adjoin, and empty ones may follow."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reliability.figures.columns import Numbers
from reliability.metrics.capacity import KINDS, Capacity, Hours
from reliability.metrics.intervals import HOUR, Interval, union
from reliability.metrics.repairs import Repairs, percentile

Indexes = NDArray[np.intp]


class Spells(NamedTuple):
    """Nodes' times in the fleet, in the order of the nodes. One node's never overlap."""

    node: Numbers
    start: Numbers
    end: Numbers
    gpus: Numbers  # NaN where no file says


class Outages(NamedTuple):
    """One node's never overlap."""

    node: Numbers
    start: Numbers
    end: Numbers
    kind: Numbers  # its place in KINDS


def capacity_by_period(periods: Sequence[Interval], spells: Spells, outages: Outages) -> list[Capacity]:
    gpus = np.nan_to_num(spells.gpus)
    starts, ends, alike = _distinct(spells.start, spells.end)
    sums = [_hours_in(periods, starts, ends, np.bincount(alike, gpus), np.bincount(alike))]
    outage, spell = _with_spells(outages, spells)
    start = np.maximum(outages.start[outage], spells.start[spell])
    end = np.minimum(outages.end[outage], spells.end[spell])
    for kind in range(len(KINDS)):
        own = (outages.kind[outage] == kind) & (start < end)
        sums.append(_hours_in(periods, start[own], end[own], gpus[spell[own]], np.ones(own.sum())))
    existed = np.array(union(map(Interval, starts.tolist(), ends.tolist()))).reshape(-1, 2)
    (hours,) = _hours_in(periods, existed[:, 0], existed[:, 1], np.ones(len(existed)))
    gpu_hours, node_hours = (map(Hours, *by_kind) for by_kind in zip(*sums, strict=True))
    return list(map(Capacity, gpu_hours, node_hours, hours))


def repairs_by_period(periods: Sequence[Interval], spells: Spells, outages: Outages) -> list[Repairs]:
    """A repair belongs, in its whole length, to the period of its end. `open` is as of each period's end."""
    faults = Outages(*(column[outages.kind == KINDS.index("fault")] for column in outages))
    later_starts = [period.start for period in periods[1:]]
    first, last = (np.searchsorted(later_starts, times, "right") for times in (faults.start, faults.end))
    fault, place = _ranges(first, last + 1)
    fault, edges = fault[np.argsort(place)], [0, *np.cumsum(np.bincount(place, minlength=len(periods)))]
    start, end, retired = faults.start[fault], faults.end[fault], _retirements(faults, spells)[fault]
    return [
        _repairs(period, start[own], end[own], retired[own])
        for period, own in zip(periods, (slice(*ends) for ends in pairwise(edges)), strict=True)
    ]


def median_with_open(finished: Numbers, ages: Numbers) -> float | None:
    """Kaplan-Meier: an open repair has taken at least its age, and leaving it out flatters the figure."""
    hours = np.concatenate([finished, ages])
    order = np.argsort(hours, kind="stable")  # so a repair comes before an age that equals it
    still_open = np.cumprod(1 - (order < len(finished)) / np.arange(len(hours), 0, -1))
    reached = np.flatnonzero(still_open <= 0.5 + 1e-9)
    return float(hours[order[reached[0]]]) if len(reached) else None


def _repairs(period: Interval, start: Numbers, end: Numbers, retired: Numbers) -> Repairs:
    finished = np.sort((end - start)[(period.start <= end) & (end < period.end)]) / HOUR
    ages = (period.end - start[(start < period.end) & (period.end <= np.minimum(end, retired))]) / HOUR
    hours = finished.tolist()
    return Repairs(
        mean_hours=fmean(hours) if hours else None,
        median_hours=percentile(hours, 0.5),
        p90_hours=percentile(hours, 0.9),
        finished=len(hours),
        open=len(ages),
        oldest_open_hours=float(ages.max()) if len(ages) else None,
        median_with_open_hours=median_with_open(finished, ages) if hours else None,
    )


def _retirements(outages: Outages, spells: Spells) -> Numbers:
    """A node that was retired while it was down will never be repaired."""
    outage, spell = _with_spells(outages, spells)
    last = np.full(len(outages.node), -inf)
    np.maximum.at(last, outage, spells.end[spell])
    return np.where((outages.end == inf) & (last > -inf), last, inf)


def _hours_in(
    periods: Sequence[Interval], start: Numbers, end: Numbers, *weights: NDArray[np.number]
) -> list[list[float]]:
    """For each weight, each period's sum of it times the hours."""
    starts, ends = np.array(periods, float).T
    row, place = _ranges(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
    seconds = np.minimum(end[row], ends[place]) - np.maximum(start[row], starts[place])
    return [(np.bincount(place, weight[row] * seconds, len(periods)) / HOUR).tolist() for weight in weights]


def _distinct(start: Numbers, end: Numbers) -> tuple[Numbers, Numbers, Indexes]:
    """The starts and ends of the intervals that differ, and which of those each one is."""
    (starts, of_start), (ends, of_end) = np.unique(start, return_inverse=True), np.unique(end, return_inverse=True)
    _, example, alike = np.unique(of_start * len(ends) + of_end, return_index=True, return_inverse=True)
    return starts[of_start[example]], ends[of_end[example]], alike


def _with_spells(outages: Outages, spells: Spells) -> tuple[Indexes, Indexes]:
    """Each outage with each spell of its node."""
    return _ranges(np.searchsorted(spells.node, outages.node), np.searchsorted(spells.node, outages.node, "right"))


def _ranges(first: Indexes, stop: Indexes) -> tuple[Indexes, Indexes]:
    """Each row with each number in its range."""
    counts = np.maximum(stop - first, 0)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (first + counts - np.cumsum(counts))[rows]
