"""Repeat offenders, which stay in the exclusions until a person clears them."""

import time
from collections.abc import Collection

from django.utils import timezone
from more_itertools import all_unique

from ingest.locks import lock_nodes, retry_on_deadlock
from ingest.models import Cluster, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability import audit
from reliability.audit import Actor
from reliability.figures.node_advice import HISTORY, Offender, advise_on_nodes, history_until
from reliability.metrics.intervals import utc_datetime
from reliability.models import Incident, NodeFault, RepeatOffender
from reliability.review.validation import ConflictError, checked_text


def check_after_attempts(cluster_id: int, attempt_ids: Collection[int]) -> None:
    faults = NodeFault.objects.filter(attempt__among=attempt_ids, start__gte=timezone.now() - HISTORY)
    if nodes := set(faults.exclude(node=None).values_list("node", flat=True)):
        check_after_nodes(cluster_id, nodes)


def check_after_nodes(cluster_id: int, node_ids: Collection[int]) -> None:
    """The test reads the whole cluster's faults, so it is asked for only if one of these nodes has had several."""
    recent = Incident.nodes.through.objects.filter(node__among=node_ids, incident__start__gte=timezone.now() - HISTORY)
    if not all_unique(recent.values_list("node", flat=True)):
        enqueue("reliability.tasks.find_repeat_offenders", cluster_id)


def find_repeat_offenders(cluster_id: int) -> None:
    """Time alone clears nobody. A node is withdrawn only if it would not have stood out on what is known now."""
    cluster, now = Cluster.objects.get(pk=cluster_id), time.time()
    current = _standing_out(cluster, now)
    unfounded = [
        row.pk
        for row in cluster.repeat_offenders.filter(cleared_at=None).exclude(node__in=current)
        if not _standing_out(cluster, row.found_at.timestamp(), row.node_id)
    ]
    with atomic():
        lock_nodes(current)
        cluster.repeat_offenders.filter(pk__in=unfounded, cleared_at=None).delete()
        cleared = cluster.repeat_offenders.filter(cleared_at__gte=utc_datetime(now)).values_list("node", flat=True)
        for node in current.keys() - set(cleared):
            row = RepeatOffender.objects.filter(node=node, cleared_at=None).first()
            row = row or RepeatOffender(cluster=cluster, node_id=node, episodes=0)
            if current[node].episodes > row.episodes:
                row.episodes, row.found_at = current[node].episodes, utc_datetime(now)
            row.expected = current[node].expected
            row.save()


@retry_on_deadlock
def clear_offender(actor: Actor, node: Node, reason: str) -> None:
    reason = checked_text(reason, "reason", needed=True)
    lock_nodes([node.pk])
    if not RepeatOffender.objects.filter(node=node, cleared_at=None).update(cleared_at=timezone.now()):
        raise ConflictError(f"{node} is not listed as a repeat offender, so there is nothing to clear.")
    audit.record(actor, "node.cleared", f"Cleared {node}, which was a repeat offender.", reason=reason, node=node)


def _standing_out(cluster: Cluster, at: float, only: int | None = None) -> dict[int, Offender]:
    return {one.node_id: one for one in advise_on_nodes(cluster, history_until(at), only).offenders if one.stands_out}
