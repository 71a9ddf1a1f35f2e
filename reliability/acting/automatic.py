"""Automatic draining, for the clusters that a site has named. Every doubt leaves the node to a person."""

from datetime import timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from attribution.enums import Confidence
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.acting.exclusions import unrepaired_faults
from reliability.acting.requests import LONGEST_REASON, drains_of, request_action
from reliability.models import AuditEntry, Incident, NodeAction, NodeFault, Outage

WITHHELD = "node.drain_withheld"
HOUR = timedelta(hours=1)
# A fault of a shared part reaches us node by node, and takes a moment to be seen as one.
SETTLE_SECONDS = 30


def drain_faulty_nodes(cluster_id: int) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    if cluster.simulated or not any(map(cluster.is_named, settings.AUTO_DRAIN_CLUSTERS)):
        return
    with atomic():
        faults = _beyond_doubt(cluster).select_related("node__cluster", "incident").order_by("-start")
        for fault in reversed({fault.node_id: fault for fault in faults}.values()):
            if cap := _cap_reached(cluster):
                _withhold(fault, cap)
            else:
                request_action(fault.node, NodeAction.Kind.DRAIN, fault.title[:LONGEST_REASON], None, planned=False)


def _beyond_doubt(cluster: Cluster) -> QuerySet[NodeFault]:
    """Anyone can print an Xid in a job's output, so only what the node itself has logged counts."""
    now = timezone.now()
    decided = NodeAction.objects.filter(node=OuterRef("node")).filter(
        Q(created_at__gte=OuterRef("start")) | Q(status__in=NodeAction.UNFINISHED)
    )
    faults = unrepaired_faults().filter(cluster=cluster, attempt=None, confidence=Confidence.HIGH, node__listed=True)
    return faults.filter(
        ~Exists(decided),
        ~Exists(Outage.objects.at(now).filter(node=OuterRef("node"))),
        end__range=(now - HOUR, now + HOUR),
        incident__kind=Incident.Kind.NODE,
        incident__created_at__lte=now - timedelta(seconds=SETTLE_SECONDS),
    )


def _cap_reached(cluster: Cluster) -> str:
    now = timezone.now()
    lately = NodeAction.objects.filter(cluster=cluster, automatic=True, created_at__gt=now - HOUR).count()
    if lately >= settings.AUTO_DRAIN_PER_HOUR:
        return f"The cap of {settings.AUTO_DRAIN_PER_HOUR} automatic drains an hour has been reached."
    nodes = cluster.nodes.filter(listed=True, retired_at=None)
    down = Outage.objects.at(now).filter(cluster=cluster).exclude(kind=Outage.Kind.NEITHER).values("node")
    out, total = nodes.filter(Q(pk__in=down) | Q(pk__in=drains_of(nodes).values("node"))).count(), nodes.count()
    if (out + 1) * 100 > settings.AUTO_DRAIN_PERCENT * total:
        return f"{out + 1} of {total} nodes would be out of service, and the cap is {settings.AUTO_DRAIN_PERCENT:g}%."
    return ""


def _withhold(fault: NodeFault, cap: str) -> None:
    if not AuditEntry.objects.filter(node=fault.node, action=WITHHELD, incident=fault.incident).exists():
        summary = f"Did not drain {fault.node}."
        audit.record(None, WITHHELD, summary, reason=cap, node=fault.node, incident=fault.incident)
