"""The choice of idle nodes for the long check. The audit trail is the record of which were checked, and when."""

from datetime import datetime, timedelta

from django.db.models import Max
from django.utils import timezone
from more_itertools import map_reduce

from ingest.checks.results import IDLE_CHECK_MINUTES, CheckOutcome, CheckStatus, IdleNodes
from ingest.clusters import ensure_nodes, known_nodes, node_name
from ingest.locks import lock_keys
from ingest.models import Cluster, Node
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.drains.exclusions import excluded_nodes
from reliability.fleet.likely_nodes import likely_nodes
from reliability.models import AuditEntry

STARTED = "node.check_started"
ENDED = {status: f"node.check_{status}" for status in CheckStatus}
SUMMARIES = {
    CheckStatus.NOT_RUN: "{} could not be checked.",
    CheckStatus.PASSED: "{} passed its check.",
    CheckStatus.UNCLEAR: "The check of {} had no clear result.",
    CheckStatus.FAILED: "{} failed its check.",
}
LEASE = timedelta(minutes=IDLE_CHECK_MINUTES)
SUSPECTS_AS_OFTEN = 7
REMEMBERED = timedelta(days=180)


def start_checks(cluster: Cluster, idle: IdleNodes, actor: audit.Actor) -> list[str]:
    """The nodes to check now: suspects first, and then those that were checked longest ago."""
    suspects = {*excluded_nodes(cluster), *(one.node for one in likely_nodes(cluster.pk))}
    now, every, ids = timezone.now(), timedelta(hours=idle.every_hours), ensure_nodes(cluster.pk, idle.nodes)
    with atomic():
        lock_keys(cluster.pk, "idle checks", ["all"])
        latest = _latest_entries(cluster, now)
        running = sum(action == STARTED and at > now - LEASE for action, at in latest.values())
        due = {}
        for name, node in ids.items():
            action, at = latest.get(node, ("", now - REMEMBERED))
            is_suspect = node_name(name) in suspects or action in (
                ENDED[CheckStatus.UNCLEAR],
                ENDED[CheckStatus.FAILED],
            )
            if action == STARTED:
                pause = LEASE
            else:
                pause = every / SUSPECTS_AS_OFTEN if is_suspect or action == ENDED[CheckStatus.NOT_RUN] else every
            if at <= now - pause:
                due[node] = (not is_suspect, at, name)
        chosen = sorted(due.values())[: max(0, idle.at_once - running)]
        nodes = Node.objects.in_bulk([ids[name] for *_, name in chosen])
        for is_routine, _, name in chosen:
            reason = "It was idle and due." if is_routine else "It was idle and is a suspect."
            audit.record(
                actor, STARTED, f"Started a check of {nodes[ids[name]]}.", reason=reason, node=nodes[ids[name]]
            )
    return [name for *_, name in chosen]


def end_checks(cluster: Cluster, outcomes: list[CheckOutcome], actor: audit.Actor) -> None:
    """An outcome counts only for a check that was started and has not ended, so sending it twice does no harm."""
    ids = known_nodes(cluster.pk, {one.node for one in outcomes})
    by_node = map_reduce((one for one in outcomes if one.node in ids), lambda one: ids[one.node])
    with atomic():
        lock_keys(cluster.pk, "idle checks", ["all"])
        started = {node for node, (action, _) in _latest_entries(cluster, timezone.now()).items() if action == STARTED}
        for pk, node in Node.objects.in_bulk(started & by_node.keys()).items():
            worst = max((one.status for one in by_node[pk]), key=[*CheckStatus].index)
            reason = " ".join(map(str, by_node[pk]))
            audit.record(actor, ENDED[worst], SUMMARIES[worst].format(node), reason=reason, node=node)


def _latest_entries(cluster: Cluster, now: datetime) -> dict[int, tuple[str, datetime]]:
    entries = AuditEntry.objects.filter(cluster=cluster, action__in=[STARTED, *ENDED.values()], at__gt=now - REMEMBERED)
    latest = AuditEntry.objects.filter(pk__in=entries.values("node").annotate(last=Max("pk")).values("last"))
    return {node: (action, at) for node, action, at in latest.values_list("node", "action", "at")}
