"""A cluster's capacity, repairs and fault episodes, computed on arrays for many periods at once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from math import inf
from statistics import fmean
from typing import NamedTuple

import numpy as np
from django.db.models import Case, Q, When
from numpy.typing import NDArray

from ingest.models import Cluster
from reliability.figures.columns import Indexes, Mask, Numbers, columns_of, falls_in, is_among, open_ended
from reliability.fleet.rate_ratios import join_nodes
from reliability.metrics.intervals import HOUR, Interval, union, utc_datetime
from reliability.metrics.outages import (
    OUTAGE_KINDS,
    RELAPSE_SECONDS,
    TOGETHER_SECONDS,
    Capacity,
    Fault,
    Repairs,
    ServiceHours,
    count_episodes,
    percentile,
)
from reliability.models import Incident, Outage

FAULT = OUTAGE_KINDS.index(Outage.Kind.FAULT)


class ServiceColumns(NamedTuple):
    """Nodes' service periods, sorted by node. A node's periods never overlap."""

    node: Numbers
    start: Numbers
    end: Numbers
    gpus: Numbers  # NaN where unknown


class OutageColumns(NamedTuple):
    """Outages. A node's outages never overlap."""

    node: Numbers
    start: Numbers
    end: Numbers
    kind: Numbers  # an index into OUTAGE_KINDS

    def where(self, chosen: Mask) -> "OutageColumns":
        return OutageColumns(*(column[chosen] for column in self))


class StoredOutages(NamedTuple):
    outages: OutageColumns
    ids: Numbers
    incidents: Numbers

    def during(self, window: Interval) -> "StoredOutages":
        """What `stored_outages` would read for a part of the window."""
        near = (self.outages.end >= window.start - RELAPSE_SECONDS) & (self.outages.start < window.end)
        return StoredOutages(self.outages.where(near), self.ids[near], self.incidents[near])


class OutageRows(NamedTuple):
    """Some outages, each with what it adds to a figure."""

    outage: Numbers
    node: Numbers
    start: Numbers
    end: Numbers
    hours: Numbers
    gpu_hours: Numbers


class Downtime(NamedTuple):
    """The parts of outages in which their nodes were in the inventory."""

    outage: Indexes
    start: Numbers
    end: Numbers
    gpus: Numbers


class FaultColumns(NamedTuple):
    node: Numbers
    start: Numbers
    end: Numbers
    incident: Numbers
    is_outage: Numbers

    def where(self, chosen: Mask) -> "FaultColumns":
        return FaultColumns(*(column[chosen] for column in self))

    def as_objects(self) -> list[Fault]:
        rows = zip(*(column.tolist() for column in self), strict=True)
        return [Fault(int(node), start, end, int(pk), bool(is_outage)) for node, start, end, pk, is_outage in rows]

    def on_relapsing_nodes(self) -> Mask:
        """Select the faults of nodes that relapsed. Every other fault is an episode by itself."""
        order = np.lexsort((self.end, self.start, self.node))
        node, start, end = self.node[order], self.start[order], self.end[order]
        return np.isin(self.node, node[1:][(node[1:] == node[:-1]) & (start[1:] <= end[:-1] + RELAPSE_SECONDS)])

    def starting_together(self) -> Mask:
        order, together = np.argsort(self.start), np.zeros(len(self.start), bool)
        close = np.diff(self.start[order]) <= TOGETHER_SECONDS
        together[order[1:][close]] = together[order[:-1][close]] = True
        return together


class FleetDowntime:
    """A window's outages. The window must be past."""

    def __init__(
        self, window: Interval, service: ServiceColumns, stored: StoredOutages, nodes: list[int] | None
    ) -> None:
        self._window, self._stored, self._nodes = window, stored, nodes
        covered = self.covers(service.node)
        self._service = ServiceColumns(*(column[covered] for column in service))

    def during(self, part: Interval) -> "FleetDowntime":
        return FleetDowntime(part, self._service, self._stored.during(part), self._nodes)

    def covers(self, nodes: Numbers) -> Mask:
        return np.ones(len(nodes), bool) if self._nodes is None else np.isin(nodes, self._nodes)

    @cached_property
    def capacity(self) -> Capacity:
        return capacity_by_period([self._window], self._service, self._stored.outages)[0]

    def capacities(self, periods: Sequence[Interval]) -> list[Capacity]:
        """`periods` must fill the window."""
        return capacity_by_period(periods, self._service, self._stored.outages) if periods[1:] else [self.capacity]

    def repairs(self, periods: Sequence[Interval]) -> list[Repairs]:
        return repairs_by_period(periods, self._service, self._stored.outages)

    def capacity_by_place(self, place_of: Callable[[Numbers], Indexes], count: int) -> list[Capacity]:
        """The window's capacity in each of `count` places. `place_of` gives the index of each node's place."""
        service = self._service
        in_service = self._hours(service.start, service.end)
        parts = [(service.node, in_service * np.nan_to_num(service.gpus), in_service)]
        parts += [(rows.node, rows.gpu_hours, rows.hours) for rows in map(self.downtime_rows, OUTAGE_KINDS)]
        sums = [[np.bincount(place_of(nodes), hours, count).tolist() for hours in both] for nodes, *both in parts]
        gpu_hours, node_hours = (map(ServiceHours, *by_kind) for by_kind in zip(*sums, strict=True))
        return [Capacity(*hours, self._window.seconds / HOUR) for hours in zip(gpu_hours, node_hours, strict=True)]

    def downtime_rows(self, kind: str) -> OutageRows:
        outages = self._stored.outages
        parts = _downtime(outages, self._service, OUTAGE_KINDS.index(kind))
        part_hours = self._hours(parts.start, parts.end)
        hours, gpu_hours = (
            np.bincount(parts.outage, weights, len(outages.node)) for weights in (part_hours, part_hours * parts.gpus)
        )
        return self._rows(hours > 0, hours, gpu_hours)

    def repair_rows(self, *, finished: bool) -> OutageRows:
        """The repairs that ended in the window, or else those that were open at its end."""
        outages, window = self._stored.outages, self._window
        if finished:
            chosen, hours = falls_in(window, outages.end), (outages.end - outages.start) / HOUR
        else:
            chosen = _open_after(window, outages.start, outages.end, _retirements(outages, self._service))
            hours = (window.end - outages.start) / HOUR
        return self._rows(chosen & (outages.kind == FAULT), hours, np.zeros(len(hours)))

    @property
    def faults(self) -> FaultColumns:
        (node, start, end, kind), _, incident = self._stored
        faults = FaultColumns(node, start, end, incident, np.ones(len(node)))
        return faults.where((kind == FAULT) & ~np.isnan(incident))

    def _hours(self, start: Numbers, end: Numbers) -> Numbers:
        hours: Numbers = np.maximum(np.minimum(end, self._window.end) - np.maximum(start, self._window.start), 0) / HOUR
        return hours

    def _rows(self, chosen: Mask, hours: NDArray[np.number], gpu_hours: NDArray[np.number]) -> OutageRows:
        (node, start, end, _), ids, _ = self._stored
        return OutageRows(*(column[chosen].astype(float) for column in (ids, node, start, end, hours, gpu_hours)))


def stored_outages(cluster: Cluster, window: Interval, sub_domain: str, nodes: list[int] | None) -> StoredOutages:
    """With a sub-domain, other faults count as neutral downtime."""
    # An outage that ended just before the window can make a relapse of one inside it.
    reaching = Q(end=None) | Q(end__gte=utc_datetime(window.start - RELAPSE_SECONDS))
    here = Q() if nodes is None else Q(node__among=nodes)
    rows = cluster.outages.filter(reaching, here, start__lt=utc_datetime(window.end))
    kind = Case(*(When(kind=name, then=index) for index, name in enumerate(OUTAGE_KINDS)))
    columns = columns_of(rows, "pk", "node", "start", "end", kind, "grouping__incident")
    order = np.lexsort(columns[1::-1])  # by node and id, so that sums come out the same each time
    ids, node, start, end, kinds, incident = (column[order] for column in columns)
    if sub_domain:
        selected = is_among(incident, Incident.objects.filter(sub_domain=sub_domain))
        kinds[(kinds == FAULT) & ~selected] = OUTAGE_KINDS.index(Outage.Kind.NEITHER)
    return StoredOutages(OutageColumns(node, start, open_ended(end), kinds), ids, incident)


def capacity_by_period(periods: Sequence[Interval], service: ServiceColumns, outages: OutageColumns) -> list[Capacity]:
    """Each period's capacity. In this module, periods are consecutive, and empty periods may follow them."""
    gpus = np.nan_to_num(service.gpus)
    starts, ends, distinct_index = _distinct_intervals(service.start, service.end)
    sums = [_hours_in(periods, starts, ends, np.bincount(distinct_index, gpus), np.bincount(distinct_index))]
    for kind in range(len(OUTAGE_KINDS)):
        parts = _downtime(outages, service, kind)
        sums.append(_hours_in(periods, parts.start, parts.end, parts.gpus, np.ones(len(parts.gpus))))
    existed = np.array(union(map(Interval, starts.tolist(), ends.tolist()))).reshape(-1, 2)
    (hours,) = _hours_in(periods, existed[:, 0], existed[:, 1], np.ones(len(existed)))
    gpu_hours, node_hours = (map(ServiceHours, *by_kind) for by_kind in zip(*sums, strict=True))
    return list(map(Capacity, gpu_hours, node_hours, hours))


def repairs_by_period(periods: Sequence[Interval], service: ServiceColumns, outages: OutageColumns) -> list[Repairs]:
    """A whole repair counts in the period in which it ended. `open` is as of each period's end."""
    faults = outages.where(outages.kind == FAULT)
    later_starts = [period.start for period in periods[1:]]
    first, last = (np.searchsorted(later_starts, times, "right") for times in (faults.start, faults.end))
    fault, index = _expand_ranges(first, last + 1)
    fault, edges = fault[np.argsort(index)], [0, *np.cumsum(np.bincount(index, minlength=len(periods)))]
    start, end, retired = faults.start[fault], faults.end[fault], _retirements(faults, service)[fault]
    return [
        _repairs(period, start[selected], end[selected], retired[selected])
        for period, selected in zip(periods, (slice(*ends) for ends in pairwise(edges)), strict=True)
    ]


def median_with_open(finished: Numbers, ages: Numbers) -> float | None:
    """Kaplan-Meier: an open repair has taken at least its age, and leaving it out flatters the figure."""
    hours = np.concatenate([finished, ages])
    order = np.argsort(hours, kind="stable")  # so a finished repair sorts before an equal age
    still_open = np.cumprod(1 - (order < len(finished)) / np.arange(len(hours), 0, -1))
    reached = np.flatnonzero(still_open <= 0.5 + 1e-9)
    return float(hours[order[reached[0]]]) if len(reached) else None


def episodes_among(failures: Numbers, faults: FaultColumns) -> int:
    """`count_episodes` on arrays. Most faults stand alone, so only the rest are turned into objects."""
    joined = faults.where(faults.on_relapsing_nodes() | faults.starting_together())
    among = failures[np.isin(failures, joined.incident)].astype(int).tolist()
    return len(failures) - len(among) + count_episodes(among, joined.as_objects())


def service_columns(cluster: Cluster) -> ServiceColumns:
    node, start, end, gpus = columns_of(cluster.service_periods.all(), "node", "start", "end", "gpus")
    order = np.lexsort((end, node))
    return ServiceColumns(node[order], -open_ended(-start[order]), open_ended(end[order]), gpus[order])


def _downtime(outages: OutageColumns, service: ServiceColumns, kind: int) -> Downtime:
    of_kind = np.flatnonzero(outages.kind == kind)
    matched, service_row = join_nodes(outages.node[of_kind], service.node)
    outage = of_kind[matched]
    start = np.maximum(outages.start[outage], service.start[service_row])
    end = np.minimum(outages.end[outage], service.end[service_row])
    lasted = start < end
    return Downtime(outage[lasted], start[lasted], end[lasted], np.nan_to_num(service.gpus[service_row[lasted]]))


def _open_after(period: Interval, start: Numbers, end: Numbers, retired: Numbers) -> Mask:
    return (start < period.end) & (period.end <= np.minimum(end, retired))


def _repairs(period: Interval, start: Numbers, end: Numbers, retired: Numbers) -> Repairs:
    finished = np.sort((end - start)[falls_in(period, end)]) / HOUR
    ages = (period.end - start[_open_after(period, start, end, retired)]) / HOUR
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


def _retirements(outages: OutageColumns, service: ServiceColumns) -> Numbers:
    """For each open outage, when its node was retired and so stopped waiting for repair. Otherwise infinity."""
    still_open = np.flatnonzero(outages.end == inf)
    outage, service_row = join_nodes(outages.node[still_open], service.node)
    last = np.full(len(outages.node), -inf)
    np.maximum.at(last, still_open[outage], service.end[service_row])
    return np.where(last > -inf, last, inf)


def _hours_in(
    periods: Sequence[Interval], start: Numbers, end: Numbers, *weights: NDArray[np.number]
) -> list[list[float]]:
    """For each array of weights, every period's sum of weight times overlapping hours."""
    starts, ends = np.array(periods, float).T
    row, index = _expand_ranges(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
    seconds = np.minimum(end[row], ends[index]) - np.maximum(start[row], starts[index])
    return [(np.bincount(index, weight[row] * seconds, len(periods)) / HOUR).tolist() for weight in weights]


def _distinct_intervals(start: Numbers, end: Numbers) -> tuple[Numbers, Numbers, Indexes]:
    """The starts and ends of the distinct intervals, and each given interval's index among them."""
    (starts, of_start), (ends, of_end) = np.unique(start, return_inverse=True), np.unique(end, return_inverse=True)
    _, example, distinct_index = np.unique(of_start * len(ends) + of_end, return_index=True, return_inverse=True)
    return starts[of_start[example]], ends[of_end[example]], distinct_index


def _expand_ranges(first: Indexes, stop: Indexes) -> tuple[Indexes, Indexes]:
    """Index pairs that match each row with every number in range(first[row], stop[row])."""
    counts = np.maximum(stop - first, 0)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (first + counts - np.cumsum(counts))[rows]
