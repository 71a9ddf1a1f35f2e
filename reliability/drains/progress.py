"""How far a node's latest drain or return has got, and which of the two can be requested next."""

from datetime import timedelta
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from ingest.models import Cluster, Feed, Node
from ingest.readers.nodes.records import is_drained, needs_reason
from reliability.drains.exclusions import manually_out_of_service
from reliability.models import NodeAction, Outage
from reliability.models.drains import SIGNATURE
from reliability.models.outages import CLOCK_ERROR
from reliability.nodes.status import NodeStatus, NodeSummary

Kind, Status = NodeAction.Kind, NodeAction.Status
CONFIRMED_WITHIN = timedelta(minutes=20)  # a collector sends the nodes' states at least every fifteen minutes


class ActionProgress(NamedTuple):
    latest: NodeAction | None
    is_recent: bool  # it is pending or has just ended, so more is about to change
    is_unconfirmed: bool  # it is done, but the node's outages do not show that yet
    drained_anyway: bool  # it was cancelled or given up on, but the scheduler shows that it was carried out
    may_drain: bool
    may_return: bool


def progress_of(node: Node, summary: NodeSummary) -> ActionProgress:
    latest = NodeAction.objects.filter(node=node).select_related("feed").order_by("-pk").first()
    finished = latest.finished_at if latest else None
    is_done, is_drain = bool(latest and latest.status == Status.DONE), bool(latest and latest.kind == Kind.DRAIN)
    is_recent = bool(latest and (not finished or finished > timezone.now() - CONFIRMED_WITHIN))
    # The scheduler's next snapshot may not have come yet.
    is_newest = bool(is_done and finished and not (node.state_at and node.state_at > finished))
    is_out = summary.status in (NodeStatus.FAULT, NodeStatus.PLANNED)
    is_ours = bool(summary.outage and SIGNATURE in summary.reason)
    began_since = bool(latest and summary.since and summary.since >= latest.created_at - CLOCK_ERROR)
    is_held = is_drain if is_newest else needs_reason(node.state)
    return ActionProgress(
        latest=latest,
        is_recent=is_recent,
        is_unconfirmed=is_recent and is_newest and is_drain != is_out,
        drained_anyway=bool(finished and is_drain and not is_done and is_ours and began_since),
        may_drain=not (is_drain if is_newest else is_drained(node.state)),
        may_return=is_held or bool(manually_out_of_service(Outage.objects.filter(node=node))),
    )


def has_acting_collector(cluster_id: int) -> bool:
    """Whether a collector that carries out drains and returns is in contact."""
    in_contact = Q(quiet_at=None) | Q(quiet_at__gte=timezone.now())
    return Feed.objects.filter(in_contact, cluster_id=cluster_id, acts=True).exists()


def count_pending(cluster: Cluster | None) -> int:
    return NodeAction.objects.filter(cluster=cluster, status__in=NodeAction.UNFINISHED).count()
