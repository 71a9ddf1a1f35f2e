"""How each node stands now. A fleet is small enough to read whole, in a fixed number of queries."""

import re
from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from math import inf
from operator import itemgetter

import numpy as np
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from msgspec import Struct

from attribution.topology import ComponentKind, is_named_by_fabric
from ingest.models import Cluster, Component, Node
from reliability.acting.exclusions import unrepaired_faults
from reliability.figures.columns import columns_of
from reliability.figures.moments import at
from reliability.models import Incident, Outage

FEW = 1000  # up to this many nodes are looked up by id, and for more all rows are read
_NUMBER = re.compile(r"\d{1,12}")


class NodeStatus(StrEnum):
    """The gravest first."""

    FAULT = "fault"  # in a fault outage
    SUSPECT = "suspect"  # taking work, with a fault that nobody has resolved and no repair since
    PLANNED = "planned"
    RESTING = "resting"  # in an outage that is neither, such as power saving
    UP = "up"
    RETIRED = "retired"


USABLE = (NodeStatus.UP, NodeStatus.RESTING)
BY_KIND = {"fault": NodeStatus.FAULT, "planned": NodeStatus.PLANNED, "neither": NodeStatus.RESTING}


class NodeStanding(Struct, gc=False):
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
    failures: int = 0  # incidents that count for MTBF and in which it was at fault
    last_failure: datetime | None = None


def machines() -> QuerySet[Node]:
    """Without the addresses and interface names by which evidence also calls them."""
    return Node.objects.filter(Q(listed=True) | Q(name=F("stem")))


def roster(nodes: QuerySet[Node], *, with_blocks: bool = True, with_failures: bool = True) -> list[NodeStanding]:
    """In the order of their names, with gpu-2 before gpu-10. Counting failures reads the whole past."""
    now, names = timezone.now(), dict(Cluster.objects.values_list("pk", "name"))
    rows = list(nodes.values_list("pk", "cluster_id", "name", "gpus", "rack", "retired_at"))
    found = {pk: NodeStanding(pk, names[cluster], name, gpus, rack) for pk, cluster, name, gpus, rack, _ in rows}
    if not found:
        return []
    ours = Q(node__in=list(found)) if len(found) <= FEW else Q()
    if with_blocks:
        _add_blocks(found, ours)
    if with_failures:
        _add_failures(found, ours)
    _add_suspicions(found, ours)
    _add_outages(found, {row[1] for row in rows}, now)
    for pk, _, _, _, _, retired_at in rows:
        if retired_at and retired_at <= now:
            found[pk].status, found[pk].since, found[pk].reason = NodeStatus.RETIRED, retired_at, ""
    return sorted(found.values(), key=lambda node: natural(node.name))


@lru_cache(maxsize=2**16)
def natural(name: str) -> str:
    return _NUMBER.sub(_padded, name)


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(12)


def _add_blocks(found: dict[int, NodeStanding], ours: Q) -> None:
    """A node may be in a block of the topology and in the same one as its GPUs name it. The topology's name wins."""
    links = Component.nodes.through.objects.filter(ours)
    nodes, components = (column.tolist() for column in columns_of(links, "node", "component"))
    blocks = Component.objects.filter(kind=ComponentKind.BLOCK, pk__among=set(map(int, components)))
    ranked = {pk: (not is_named_by_fabric(name), pk, name) for pk, name in blocks.values_list("pk", "name")}
    members = [(ranked[block], pk) for pk, block in zip(nodes, components, strict=True) if block in ranked]
    for (_, _, name), pk in sorted(members, key=itemgetter(0)):
        if node := found.get(pk):
            node.block = name


def _add_failures(found: dict[int, NodeStanding], ours: Q) -> None:
    blamed = Incident.nodes.through.objects.filter(ours)
    failures = Incident.objects.failures().filter(Q(pk__in=blamed.values("incident")) if ours else Q(), dismissed=False)
    (ids, starts), (nodes, incidents) = columns_of(failures, "pk", "start"), columns_of(blamed, "node", "incident")
    order, counted = np.argsort(ids), np.isin(incidents, ids)
    nodes, of_node, counts = np.unique(nodes[counted], return_inverse=True, return_counts=True)
    latest = np.full(len(nodes), -inf)
    np.maximum.at(latest, of_node, starts[order[np.searchsorted(ids[order], incidents[counted])]])
    for pk, count, last in zip(nodes.tolist(), counts.tolist(), latest.tolist(), strict=True):
        if node := found.get(pk):
            node.failures, node.last_failure = count, at(last)


def _add_suspicions(found: dict[int, NodeStanding], ours: Q) -> None:
    unrepaired = unrepaired_faults().filter(ours).order_by("start")
    for pk, start, title, incident in unrepaired.values_list("node_id", "start", "title", "incident_id"):
        if node := found.get(pk):
            node.status, node.since, node.reason, node.incident = NodeStatus.SUSPECT, start, title, incident


def _add_outages(found: dict[int, NodeStanding], clusters: Collection[int], now: datetime) -> None:
    current = Outage.objects.filter(cluster__in=clusters).at(now)
    columns = ("node_id", "pk", "kind", "start", "reason", "incident_id")
    for pk, outage, kind, start, reason, incident in current.values_list(*columns):
        # Asleep is no cure.
        if (node := found.get(pk)) and not (node.status is NodeStatus.SUSPECT and kind == Outage.Kind.NEITHER):
            node.status, node.since, node.reason = BY_KIND[kind], start, reason
            node.outage, node.incident = outage, incident
