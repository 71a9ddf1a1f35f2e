"""A cluster's cohorts as the database has them: which node had which value when, and which failures were its own."""

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from math import inf
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from django.db.models import Max, Min, Q, QuerySet
from more_itertools import map_reduce

from attribution.topology import ComponentKind
from ingest.models import Cluster, Component
from ingest.readers.nodes.versions import KIND_NAMES
from reliability.figures.columns import Packed, PackedTimes, columns_of, is_among, open_ended
from reliability.figures.downtime import service_columns
from reliability.figures.incidents import incidents_in
from reliability.figures.places import places_of
from reliability.fleet.cohorts import CohortComparison, CohortKey, CohortKind, Family, compare_cohorts
from reliability.fleet.rate_ratios import NodeFailures, Numbers, Spans, join_nodes
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Incident
from reliability.nodes.status import machines

DEFAULT_DAYS = 91


class _Members(NamedTuple):
    """Nodes, and from when to when each was in a group."""

    node: Numbers
    start: Numbers
    end: Numbers

    @classmethod
    def always(cls, node: Numbers) -> "_Members":
        return cls(node, np.full(len(node), -inf), np.full(len(node), inf))

    @classmethod
    def together(cls, parts: Iterable["_Members"]) -> "_Members":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class ClusterCohorts:
    """The cohorts of a window, which is narrowed to the time of which the cluster has records."""

    def __init__(self, cluster: Cluster, start: datetime, end: datetime) -> None:
        self._cluster, self.window = cluster, _recorded(cluster, Interval(start.timestamp(), end.timestamp()))

    def compare(self) -> CohortComparison:
        return compare_cohorts(list(self._families(list(CohortKind))), self._failures, self.window)

    def incidents(self, key: CohortKey | None, *, of_rest: bool) -> QuerySet[Incident]:
        """Those that one of a cohort's two counts adds up. With no cohort, all that were compared."""
        if key is None:
            return Incident.objects.filter(pk__among=self._failures.incident.astype(int).tolist())
        family = next((family for family in self._families([key.kind]) if key in family.keys), None)
        ids = family.incidents(key, self._failures, of_rest=of_rest).astype(int).tolist() if family else []
        return Incident.objects.filter(pk__among=ids)

    @cached_property
    def _failures(self) -> NodeFailures:
        """A failure with several nodes at fault, or of a shared component, says nothing of what one node has."""
        ids, starts = columns_of(incidents_in(self._cluster, self.window).filter(is_failure=True), "pk", "start")
        incident, node = columns_of(Incident.nodes.through.objects.all(), "incident", "node")
        blamed, first, count = np.unique(incident, return_index=True, return_counts=True)
        single = (count == 1) & ~is_among(blamed, Incident.objects.filter(kind=Incident.Kind.SHARED))
        _, failure, link = np.intersect1d(ids, blamed[single], assume_unique=True, return_indices=True)
        nodes = node[first[single][link]]
        order = np.argsort(nodes)
        return NodeFailures(nodes[order], starts[failure][order], ids[failure][order])

    @cached_property
    def _service(self) -> tuple[_Members, Numbers]:
        """Sorted by node, with each node's weight. Without an inventory, every node was in service all the time."""
        node, start, end, gpus = service_columns(self._cluster)
        if not len(node):
            node, start, end = _Members.always(np.sort(columns_of(machines().filter(cluster=self._cluster), "pk")[0]))
            gpus = np.ones(len(node))
        average = gpus[gpus > 0].mean() if np.any(gpus > 0) else None
        weight = np.nan_to_num(gpus / average, nan=1) if average else np.ones(len(node))
        return _Members(node, np.maximum(start, self.window.start), np.minimum(end, self.window.end)), weight

    def _spans(self, groups: Sequence[_Members]) -> Spans:
        return self._in_service(_Members.together(groups), [len(one.node) for one in groups])

    def _in_service(self, members: _Members, sizes: Sequence[int]) -> Spans:
        """The part of each group's time in which its nodes were in service. `members` has one group after another."""
        service, weight = self._service
        group = np.repeat(np.arange(len(sizes)), sizes)
        row, served = join_nodes(members.node, service.node)
        start, end = (
            np.maximum(members.start[row], service.start[served]),
            np.minimum(members.end[row], service.end[served]),
        )
        kept = (start < end) & (weight[served] > 0)
        row = row[kept]
        return Spans(group[row], members.node[row], start[kept], end[kept], weight[served][kept])

    def _families(self, kinds: Sequence[CohortKind]) -> Iterator[Family]:
        if not self.window.seconds:
            return
        yield from self._version_families([kind for kind in kinds if kind in KIND_NAMES])
        for kind in (kind for kind in kinds if kind not in KIND_NAMES):
            if places := sorted(self._places(kind), key=itemgetter(0)):
                names, groups = zip(*places, strict=True)
                members = _Members.always(np.concatenate(groups, dtype=float))
                spans = self._in_service(members, list(map(len, groups)))
                whole = _Members.always(np.unique(members.node))  # a node has several switches
                yield Family([CohortKey(kind, name) for name in names], spans, self._spans([whole]))

    def _places(self, kind: CohortKind) -> Iterable[tuple[str, Numbers | list[int]]]:
        if kind is CohortKind.SWITCH:
            switches = Q(component__cluster=self._cluster, component__kind=ComponentKind.SWITCH)
            links = Component.nodes.through.objects.filter(switches)
            return list(links.values_list("component__name").annotate(nodes=Packed("node")))
        return map_reduce(places_of(self._cluster, kind).items(), itemgetter(1), itemgetter(0)).items()

    def _version_families(self, kinds: Sequence[CohortKind]) -> Iterator[Family]:
        first, last = map(utc_datetime, self.window)
        periods = self._cluster.version_periods.filter(
            Q(end=None) | Q(end__gt=first), Q(start=None) | Q(start__lt=last), kind__in=kinds
        )
        times = {f"{column}s": PackedTimes(column) for column in ("start", "end", "previous_start")}
        rows = periods.values_list("kind", "value", "previous").annotate(nodes=Packed("node"), **times)
        for name, of_kind in map_reduce(sorted(rows, key=itemgetter(0, 1, 2)), itemgetter(0)).items():
            kind, upgrades = CohortKind(name), []
            values: dict[CohortKey, list[_Members]] = {}
            for _, value, previous, node, start, end, previous_start in of_kind:
                values.setdefault(CohortKey(kind, value), []).append(
                    _Members(node, -open_ended(-start), open_ended(end))
                )
                if previous and np.any(new := start > self.window.start):
                    after = _Members(node[new], start[new], open_ended(end[new]))
                    before = _Members(node[new], -open_ended(-previous_start[new]), start[new])
                    upgrades.append((CohortKey(kind, value, previous), after, before))
            spans = self._spans([_Members.together(parts) for parts in values.values()])
            yield Family(list(values), spans, spans._replace(group=np.zeros_like(spans.group)))
            if upgrades:
                keys, afters, befores = zip(*upgrades, strict=True)
                yield Family(keys, self._spans(afters), self._spans(befores))


def _recorded(cluster: Cluster, window: Interval) -> Interval:
    """Time before the first record would count as time without failures, and flatter whatever the nodes had then."""
    jobs = cluster.attempts.aggregate(first=Min("when"), last=Max("when"))
    incidents = cluster.incidents.live().filter(dismissed=False).aggregate(first=Min("start"), last=Max("start"))
    if not (times := [one.timestamp() for one in (*jobs.values(), *incidents.values()) if one]):
        return Interval(window.start, window.start)
    start = max(window.start, min(times))
    return Interval(start, max(start, min(window.end, max(times) + 1, time.time())))
