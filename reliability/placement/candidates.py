"""The nodes that a job could be given: which are healthy, which are busy, and how they are connected."""

from collections.abc import Collection
from datetime import timedelta
from enum import StrEnum

from django.db.models import F, QuerySet
from django.utils import timezone

from attribution.enums import Outcome
from attribution.topology import ComponentKind
from ingest.models import Allocation, Cluster, Component, Node
from ingest.readers.nodes.records import needs_reason, runs_a_job
from reliability.figures.columns import Packed
from reliability.figures.places import places_of
from reliability.models import NodeAction
from reliability.nodes.status import NodeStatus, NodeSummary, machines, node_summaries

SNAPSHOT_LIFETIME = timedelta(minutes=30)  # a collector sends the nodes' states every fifteen minutes
LONGEST_JOB = timedelta(days=30)  # a record that says "running" for longer has missed its end
UNREACHABLE, HELD = frozenset({"NOT_RESPONDING", "FUTURE"}), frozenset({"RESERVED", "PLANNED", "BLOCKED"})


class GroupKind(StrEnum):
    BLOCK = "block"
    SWITCH = "switch"
    RACK = "rack"


def gpu_nodes(cluster: Cluster) -> list[NodeSummary]:
    """The nodes in service that the scheduler knows. Those without GPUs are left out if others have some."""
    nodes = machines().filter(cluster=cluster)
    if nodes.filter(listed=True).exists():
        nodes = nodes.filter(listed=True)
    if nodes.filter(gpus__gt=0).exists():
        nodes = nodes.exclude(gpus=0)
    periods, now = cluster.service_periods, timezone.now()
    begun = periods.exclude(start__gt=now).exclude(end__lte=now).values("node")
    nodes = nodes.exclude(pk__in=periods.filter(start__gt=now).exclude(node__in=begun).values("node"))
    found = node_summaries(nodes, with_blocks=False, with_failures=False, with_downtime=False)
    return [node for node in found if node.status is not NodeStatus.RETIRED]


def healthy_nodes(cluster: Cluster, nodes: list[NodeSummary], excluded: Collection[str]) -> list[NodeSummary]:
    states = dict(_lately_seen(cluster).values_list("pk", "state"))
    # The snapshot that shows a finished drain may not have come yet.
    drains = cluster.actions.filter(kind=NodeAction.Kind.DRAIN, status=NodeAction.Status.DONE)
    unconfirmed = drains.filter(finished_at__gt=timezone.now() - SNAPSHOT_LIFETIME).exclude(
        node__state_at__gt=F("finished_at")
    )
    drained = set(unconfirmed.values_list("node", flat=True))

    def can_work(node: NodeSummary, state: str) -> bool:
        is_asleep = node.status is NodeStatus.RESTING and not (state and needs_reason(state))
        return is_asleep or (node.status is NodeStatus.UP and UNREACHABLE.isdisjoint(state.split("+")))

    return [
        node
        for node in nodes
        if node.name not in excluded and node.id not in drained and can_work(node, states.get(node.id, ""))
    ]


def busy_nodes(cluster: Cluster) -> set[int]:
    """The nodes that run a job or are held for one. Of a job's record and a snapshot, the newer one decides."""
    now, seen = timezone.now(), list(_lately_seen(cluster).values_list("pk", "state", "state_at"))
    running = cluster.attempts.filter(outcome=Outcome.RUNNING, when__gt=now - LONGEST_JOB)
    started = dict(Allocation.objects.filter(attempt__in=running).values_list("node", "attempt__when"))
    lately = cluster.attempts.filter(when__gt=now - SNAPSHOT_LIFETIME, end__isnull=False)
    ended = dict(
        Allocation.objects.filter(attempt__in=lately).order_by("attempt__when").values_list("node", "attempt__when")
    )
    busy = set(started)
    for node, state, at in seen:
        assert at
        if not HELD.isdisjoint(state.split("+")) or (runs_a_job(state) and ended.get(node, at) <= at):
            busy.add(node)
        elif not runs_a_job(state) and started.get(node, at) < at:
            busy.remove(node)
    return busy


def groups_of(cluster: Cluster) -> tuple[GroupKind | None, dict[int, str]]:
    """Each node's NVLink block. Without blocks it is its lowest switch, and without switches its rack."""
    if blocks := places_of(cluster, "block"):
        return GroupKind.BLOCK, blocks
    links = Component.nodes.through.objects.filter(component__cluster=cluster, component__kind=ComponentKind.SWITCH)
    if switches := sorted(links.values_list("component__name").annotate(nodes=Packed("node")), key=_largest_first):
        return GroupKind.SWITCH, {node: name for name, nodes in switches for node in nodes.astype(int).tolist()}
    racks = places_of(cluster, "rack")
    return GroupKind.RACK if racks else None, racks


def _largest_first(switch: tuple[str, Collection[float]]) -> tuple[int, str]:
    return -len(switch[1]), switch[0]


def _lately_seen(cluster: Cluster) -> QuerySet[Node]:
    return cluster.nodes.filter(state_at__gt=timezone.now() - SNAPSHOT_LIFETIME)
