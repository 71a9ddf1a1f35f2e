"""Drains and returns of nodes: requests by people, automatic drains, and collectors' results. Each is audited."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from attribution.enums import Confidence
from attribution.masking import printable
from ingest.collectors.messages import ActionOrder, ActionResult
from ingest.locks import lock_nodes
from ingest.models import Cluster, Feed, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.nodes.records import needs_reason
from reliability import audit
from reliability.drains.exclusions import manually_out_of_service, returned_after, unrepaired_faults
from reliability.models import AuditEntry, Incident, NodeAction, NodeFault, Outage
from reliability.models.drains import ACTION_LIFETIME
from reliability.outages.derivation import update_outages

Kind, Status = NodeAction.Kind, NodeAction.Status
MAX_DRAIN_REASON_LENGTH = 200
MAX_ORDERS = 20
ENDINGS: dict[str, str] = {Status.DONE: "been carried out", Status.FAILED: "failed", Status.WITHDRAWN: "been cancelled"}

WITHHELD = "node.drain_withheld"
HOUR = timedelta(hours=1)
# A shared fault is reported node by node, and takes a moment to be recognized as one fault.
SETTLE_SECONDS = 30
SIMULATED_DELAY = timedelta(seconds=2)  # long enough for a visitor to see the request wait
NOT_TAKEN = "No collector picked up the request within six hours."
NO_RESULT = "A collector picked up the request but did not report back, so it may or may not have been carried out."


def request_action(
    node: Node, kind: str, reason: str, actor: audit.Actor | None, planned: bool | None = None
) -> NodeAction:
    """Request a drain or a return. No actor means an automatic drain. Raises ValidationError."""
    reason = " ".join(printable(audit.clean_text(reason)).split())
    if kind == Kind.DRAIN and not reason:
        raise ValidationError("Give a reason for the drain. The scheduler shows it beside the node.")
    if kind == Kind.RETURN and planned:
        raise ValidationError("Only a drain can be planned. Leave that out of a return.")
    if len(reason) > MAX_DRAIN_REASON_LENGTH:
        raise ValidationError(f"A reason takes at most {MAX_DRAIN_REASON_LENGTH} characters. Put the rest in a note.")
    with atomic():
        lock_nodes([node.pk])
        if waiting := NodeAction.objects.filter(node=node, status__in=NodeAction.UNFINISHED).first():
            raise ValidationError(f"A {waiting} is already requested. Wait for it, or cancel it.")
        fault = unrepaired_faults().filter(node=node).order_by("-end").first()
        action = NodeAction.objects.create(
            cluster_id=node.cluster_id,
            node=node,
            kind=kind,
            reason=reason,
            planned=planned if kind == Kind.DRAIN else None,
            incident_id=fault.incident_id if fault else None,
            requested_by=str(actor) if actor else audit.SYSTEM_ACTOR,
            automatic=actor is None,
        )
        _record(action, actor, f"Requested a {'planned ' if planned else ''}{action}.", reason)
        if kind == Kind.RETURN and _needs_no_collector(node):
            _finish(action, Status.DONE, f"The outage of {node} has ended.", actor, f"Carried out the {action}.")
        else:
            enqueue(
                "reliability.tasks.expire_actions",
                node.cluster_id,
                [action.pk],
                not_before=action.created_at + ACTION_LIFETIME,
            )
            if node.cluster.simulated:
                due = action.created_at + SIMULATED_DELAY
                enqueue("reliability.tasks.simulate_collectors", node.cluster_id, not_before=due)
    return action


def withdraw_action(action: NodeAction, actor: audit.Actor) -> None:
    """Cancel it, even if a collector has it: the order is not repeated. Raises ValidationError."""
    with atomic():
        lock_nodes([action.node_id])
        action.refresh_from_db()
        if action.status not in NodeAction.UNFINISHED:
            ending = ENDINGS[action.status]
            raise ValidationError(f"The {action} has already {ending}, so there is nothing to cancel.")
        result = NO_RESULT if action.status == Status.TAKEN else ""
        _finish(action, Status.WITHDRAWN, result, actor, f"Cancelled the {action}.")


def exchange_orders(feed: Feed, results: Sequence[ActionResult], actor: audit.Actor) -> list[ActionOrder]:
    """Take a collector's results, and give it what is to be done. An order is repeated until it has a result."""
    of_cluster = NodeAction.objects.filter(cluster_id=feed.cluster_id).select_related("node", "incident")
    due = of_cluster.pending().filter(Q(status=Status.REQUESTED) | Q(feed=feed)).order_by("status", "pk")
    if not (results or due.exists()):
        return []
    with atomic():
        concerned = of_cluster.filter(Q(pk__in=due.values("pk")) | Q(pk__in=[result.id for result in results]))
        due = due.filter(node__among=lock_nodes(set(concerned.values_list("node", flat=True))))
        awaited = of_cluster.filter(Q(status=Status.TAKEN) | Q(result=NO_RESULT), feed=feed)
        taken = awaited.in_bulk([result.id for result in results])
        for result in results:
            if action := taken.pop(result.id, None):
                _take_result(action, result, actor)
        actions = list(due[:MAX_ORDERS])
        of_cluster.filter(pk__in=[action.pk for action in actions]).update(status=Status.TAKEN, feed=feed)
    return [ActionOrder(action.pk, action.kind, action.node.name, action.signed_reason) for action in actions]


def expire_actions(action_ids: Collection[int]) -> None:
    unfinished = NodeAction.objects.filter(pk__in=action_ids, status__in=NodeAction.UNFINISHED)
    with atomic():
        lock_nodes(set(unfinished.values_list("node", flat=True)))
        for action in unfinished:
            result = NOT_TAKEN if action.status == Status.REQUESTED else NO_RESULT
            _finish(action, Status.FAILED, result, None, f"Gave up on the {action}.")


def drains_of(nodes: Collection[int] | QuerySet[Node]) -> QuerySet[NodeAction]:
    """The drains of these nodes that are asked for or done, and that no later return has undone."""
    drains = NodeAction.objects.filter(
        node__in=nodes, kind=Kind.DRAIN, status__in=[*NodeAction.UNFINISHED, Status.DONE]
    )
    return drains.exclude(returned_after("created_at", ~Q(kind=Outage.Kind.NEITHER)))


def drain_faulty_nodes(cluster_id: int) -> None:
    """Drain nodes automatically, if the site has enabled that for the cluster. Any doubt is left to a person."""
    cluster = Cluster.objects.get(pk=cluster_id)
    if cluster.simulated or not any(map(cluster.is_named, settings.AUTO_DRAIN_CLUSTERS)):
        return
    with atomic():
        faults = _certain_faults(cluster).select_related("node__cluster", "incident").order_by("-start")
        for fault in reversed({fault.node_id: fault for fault in faults}.values()):
            if cap := _cap_reached(cluster):
                _withhold(fault, cap)
            elif fault.node:
                request_action(fault.node, Kind.DRAIN, fault.title[:MAX_DRAIN_REASON_LENGTH], None, planned=False)


def _needs_no_collector(node: Node) -> bool:
    """Whether the node is out only in Firstfault, and no collector could ask the scheduler about it."""
    is_held = node.state and needs_reason(node.state)
    if is_held or Feed.objects.filter(cluster_id=node.cluster_id, acts=True).exists():
        return False
    return bool(manually_out_of_service(Outage.objects.filter(node=node)))


def _take_result(action: NodeAction, result: ActionResult, actor: audit.Actor) -> None:
    """What a collector did is recorded even if the action was cancelled or given up on meanwhile. Nothing is undone."""
    status, verb = (Status.DONE, "Carried out") if result.done else (Status.FAILED, "Could not carry out")
    detail = result.detail
    if action.status == Status.WITHDRAWN:
        status = Status.DONE if result.done else Status.WITHDRAWN
        detail = f"The cancellation came too late. {detail}" if result.done else f"It was not carried out. {detail}"
    _finish(action, status, detail, actor, f"{verb} the {action}.")


def _finish(action: NodeAction, status: str, result: str, actor: audit.Actor | None, summary: str) -> None:
    action.status, action.result = status, audit.clean_text(result)[:1000]
    # A late result keeps the earlier time, or a return would count as the repair of faults that came after it.
    action.finished_at = action.finished_at or timezone.now()
    action.save(update_fields=["status", "result", "finished_at"])
    _record(action, actor, summary, action.result)
    if action.kind == Kind.RETURN and status == Status.DONE:
        update_outages(action.cluster_id, [action.node_id])


def _record(action: NodeAction, actor: audit.Actor | None, summary: str, reason: str) -> None:
    name = f"node.{action.kind}_{action.status}"
    audit.record(actor, name, summary, reason=reason, node=action.node, incident=action.incident)


def _certain_faults(cluster: Cluster) -> QuerySet[NodeFault]:
    """Anyone can print an Xid in a job's output, so only what the node itself has logged counts."""
    now = timezone.now()
    decided = NodeAction.objects.filter(node=OuterRef("node")).filter(
        Q(created_at__gte=OuterRef("start")) | Q(status__in=NodeAction.UNFINISHED)
    )
    faults = unrepaired_faults().filter(cluster=cluster, attempt=None, confidence=Confidence.HIGH, node__listed=True)
    return faults.filter(
        ~Exists(decided),
        ~Exists(Outage.objects.at(now).filter(node=OuterRef("node"))),
        swap=None,
        end__range=(now - HOUR, now + HOUR),
        incident__kind=Incident.Kind.NODE,
        incident__created_at__lte=now - timedelta(seconds=SETTLE_SECONDS),
    )


def _cap_reached(cluster: Cluster) -> str:
    now = timezone.now()
    recent = NodeAction.objects.filter(cluster=cluster, automatic=True, created_at__gt=now - HOUR).count()
    if recent >= settings.AUTO_DRAIN_PER_HOUR:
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
