"""Each node's current status, and the map of a fleet by NVLink block or by rack."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from more_itertools import chunked
from msgspec import Struct

from attribution.hostlist import fold_hosts
from ingest.models import Cluster, Node
from reliability.drains.exclusions import unrepaired_faults
from reliability.figures.columns import columns_of, open_ended
from reliability.figures.places import blocks_of
from reliability.metrics.intervals import HOUR, utc_datetime
from reliability.models import Incident, Outage

MAX_ID_LOOKUPS = 1000  # up to this many nodes are looked up by id, and for more all rows are read
_NUMBER = re.compile(r"\d{1,12}")

UNPLACED_GROUP_SIZE = 32


class NodeStatus(StrEnum):
    """The most serious status first."""

    FAULT = "fault"  # in a fault outage
    SUSPECT = "suspect"  # taking work, with a fault that nobody has resolved and no repair since
    PLANNED = "planned"
    RESTING = "resting"  # in an outage that is neither, such as power saving
    UP = "up"
    RETIRED = "retired"


USABLE = (NodeStatus.UP, NodeStatus.RESTING)
FAULTY = (NodeStatus.FAULT, NodeStatus.SUSPECT)
STATUS_FILTERS: dict[str, Sequence[NodeStatus]] = {
    **{status.value: (status,) for status in NodeStatus},
    "usable": USABLE,
    "faulty": FAULTY,
}
STATUS_BY_OUTAGE_KIND = {"fault": NodeStatus.FAULT, "planned": NodeStatus.PLANNED, "neither": NodeStatus.RESTING}


class Window(NamedTuple):
    start: datetime
    end: datetime  # not included


ALL_TIME = Window(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


class NodeSummary(Struct, gc=False):
    id: int
    cluster: str
    name: str
    gpus: int | None
    rack: str
    block: str = ""
    status: NodeStatus = NodeStatus.UP
    since: datetime | None = None
    reason: str = ""
    outage: int | None = None
    incident: int | None = None
    # These three are of the period that was asked for.
    failures: int = 0  # incidents that count for MTBF and in which it was at fault
    last_failure: datetime | None = None
    hours_down: float = 0  # in fault outages


class Grouping(StrEnum):
    BLOCK = "block"
    RACK = "rack"


class NodeGroup(Struct):
    name: str
    placed: bool  # if False, the nodes are in no block or rack, and `name` is their host list
    usable: int
    whole: bool  # every node is usable
    nodes: list[NodeSummary]

    @property
    def worst_status(self) -> NodeStatus:
        present = {node.status for node in self.nodes}
        return next(status for status in NodeStatus if status in present)

    @property
    def most_failures(self) -> int:
        return max(node.failures for node in self.nodes)

    @property
    def failed_nodes(self) -> int:
        return sum(node.failures > 0 for node in self.nodes)


class FleetMap(Struct):
    by: Grouping
    total: int  # blocks or racks
    whole: int
    gpus: int | None
    usable_gpus: int | None
    gpus_in_whole: int | None
    statuses: dict[NodeStatus, int]
    groups: list[NodeGroup]


def machines() -> QuerySet[Node]:
    """The real nodes, without the rows for the addresses and interface names that evidence also uses."""
    return Node.objects.filter(Q(listed=True) | Q(name=F("stem")))


def node_summaries(
    nodes: QuerySet[Node],
    window: Window = ALL_TIME,
    *,
    with_blocks: bool = True,
    with_failures: bool = True,
    with_downtime: bool = True,
) -> list[NodeSummary]:
    """Summaries sorted by name, with gpu-2 before gpu-10, in a fixed number of queries.

    Blocks, failures and downtime take long to read for a whole fleet, so each can be left out.
    """
    now, names = timezone.now(), dict(Cluster.objects.values_list("pk", "name"))
    rows = list(nodes.values_list("pk", "cluster_id", "name", "gpus", "rack", "retired_at"))
    summaries = {pk: NodeSummary(pk, names[cluster], name, gpus, rack) for pk, cluster, name, gpus, rack, _ in rows}
    if not summaries:
        return []
    node_filter = Q(node__in=list(summaries)) if len(summaries) <= MAX_ID_LOOKUPS else Q()
    clusters = {row[1] for row in rows}
    if with_blocks:
        _add_blocks(summaries, node_filter)
    if with_failures:
        _add_failures(summaries, node_filter, clusters, window)
    if with_downtime:
        _add_downtime(summaries, node_filter, clusters, Window(window.start, min(window.end, now)))
    _add_suspicions(summaries, node_filter)
    _add_outages(summaries, clusters, now)
    for pk, _, _, _, _, retired_at in rows:
        if retired_at and retired_at <= now:
            summaries[pk].status, summaries[pk].since, summaries[pk].reason = NodeStatus.RETIRED, retired_at, ""
    return sorted(summaries.values(), key=lambda node: natural_sort_key(node.name))


def summary_of(node: Node, window: Window = ALL_TIME) -> NodeSummary:
    return node_summaries(Node.objects.filter(pk=node.pk), window)[0]


@lru_cache(maxsize=2**16)
def natural_sort_key(name: str) -> str:
    return _NUMBER.sub(_padded, name)


def fleet_map(nodes: Sequence[NodeSummary], by: Grouping | None = None) -> FleetMap:
    """Without `by`, group by block if any block is known. Retired nodes are counted, but are in no group."""
    by = by or (Grouping.BLOCK if any(node.block for node in nodes) else Grouping.RACK)
    retired, by_block = NodeStatus.RETIRED, by is Grouping.BLOCK  # an enum's members are slow to look up
    serving = [node for node in nodes if node.status is not retired]
    members: dict[str, list[NodeSummary]] = defaultdict(list)
    for node in serving:
        members[node.block if by_block else node.rack].append(node)
    unplaced = chunked(members.pop("", []), UNPLACED_GROUP_SIZE)
    placed = [_group(name, members[name], placed=True) for name in sorted(members, key=natural_sort_key)]
    counts, counted = Counter(node.status for node in nodes), any(node.gpus is not None for node in serving)

    def gpus(subset: Sequence[NodeSummary]) -> int | None:
        return sum(node.gpus or 0 for node in subset) if counted else None

    return FleetMap(
        by=by,
        total=len(placed),
        whole=sum(group.whole for group in placed),
        gpus=gpus(serving),
        usable_gpus=gpus([node for node in serving if node.status in USABLE]),
        gpus_in_whole=gpus([node for group in placed if group.whole for node in group.nodes]) if placed else None,
        statuses={status: counts[status] for status in NodeStatus},
        groups=[
            *placed,
            *(_group(fold_hosts(node.name for node in subset), subset, placed=False) for subset in unplaced),
        ],
    )


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(12)


def _add_blocks(summaries: dict[int, NodeSummary], node_filter: Q) -> None:
    for pk, name in blocks_of(node_filter).items():
        if node := summaries.get(pk):
            node.block = name


def _add_failures(summaries: dict[int, NodeSummary], node_filter: Q, clusters: Collection[int], window: Window) -> None:
    blamed = Incident.nodes.through.objects.filter(node_filter)
    scope = Q(pk__in=blamed.values("incident")) if node_filter else Q(cluster__in=clusters)
    failures = Incident.objects.failures().filter(scope, dismissed=False, start__gte=window.start, start__lt=window.end)
    (ids, starts), (nodes, incidents) = columns_of(failures, "pk", "start"), columns_of(blamed, "node", "incident")
    order, counted = np.argsort(ids), np.isin(incidents, ids)
    nodes, of_node, counts = np.unique(nodes[counted], return_inverse=True, return_counts=True)
    latest = np.full(len(nodes), -inf)
    np.maximum.at(latest, of_node, starts[order[np.searchsorted(ids[order], incidents[counted])]])
    for pk, count, last in zip(nodes.tolist(), counts.tolist(), latest.tolist(), strict=True):
        if node := summaries.get(pk):
            node.failures, node.last_failure = count, utc_datetime(last)


def _add_downtime(summaries: dict[int, NodeSummary], node_filter: Q, clusters: Collection[int], window: Window) -> None:
    faults = Outage.objects.filter(node_filter or Q(cluster__in=clusters), kind=Outage.Kind.FAULT)
    overlapping = faults.filter(Q(end=None) | Q(end__gt=window.start), start__lt=window.end)
    nodes, starts, ends = columns_of(overlapping, "node", "start", "end")
    seconds = np.minimum(open_ended(ends), window.end.timestamp()) - np.maximum(starts, window.start.timestamp())
    nodes, of_node = np.unique(nodes, return_inverse=True)
    for pk, hours in zip(nodes.tolist(), np.bincount(of_node, seconds.clip(0) / HOUR).tolist(), strict=True):
        if node := summaries.get(pk):
            node.hours_down = hours


def _add_suspicions(summaries: dict[int, NodeSummary], node_filter: Q) -> None:
    unrepaired = unrepaired_faults().filter(node_filter).order_by("start")
    for pk, start, title, incident in unrepaired.values_list("node_id", "start", "title", "incident_id"):
        if node := summaries.get(pk):
            node.status, node.since, node.reason, node.incident = NodeStatus.SUSPECT, start, title, incident


def _add_outages(summaries: dict[int, NodeSummary], clusters: Collection[int], now: datetime) -> None:
    current = Outage.objects.filter(cluster__in=clusters).at(now)
    columns = ("node_id", "pk", "kind", "start", "reason", "grouping__incident")
    for pk, outage, kind, start, reason, incident in current.values_list(*columns):
        # Power saving does not clear a suspected fault.
        if (node := summaries.get(pk)) and not (node.status is NodeStatus.SUSPECT and kind == Outage.Kind.NEITHER):
            node.status, node.since, node.reason = STATUS_BY_OUTAGE_KIND[kind], start, reason
            node.outage, node.incident = outage, incident


def _group(name: str, nodes: list[NodeSummary], *, placed: bool) -> NodeGroup:
    usable = sum(node.status in USABLE for node in nodes)
    return NodeGroup(name, placed, usable, usable == len(nodes), nodes)
