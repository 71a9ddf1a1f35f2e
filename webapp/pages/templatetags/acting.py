"""`{% actions_on node %}`: its latest drain or return, and the form to ask for one."""

from typing import Any

from django import template

from ingest.feeds.health import quiet_feeds
from ingest.models import Feed, Node
from ingest.readers.nodes.records import is_drained, needs_reason
from reliability.drains.actions import MAX_DRAIN_REASON_LENGTH
from reliability.drains.exclusions import manually_out_of_service, unrepaired_faults
from reliability.models import NodeAction, Outage

register = template.Library()


@register.inclusion_tag("actions/card.html", takes_context=True)
def actions_on(context: template.RequestContext, node: Node) -> dict[str, Any]:
    """Four queries."""
    latest = NodeAction.objects.filter(node=node).order_by("-pk").first()
    collectors = Feed.objects.filter(cluster_id=node.cluster_id, acts=True).exclude(pk__in=quiet_feeds())
    reason = unrepaired_faults().filter(node=node).order_by("-end").values_list("title", flat=True).first()
    # The scheduler's next snapshot may not have come yet.
    just_done = latest and latest.status == latest.Status.DONE and latest.finished_at
    fresh = latest if just_done and not (node.state_at and node.state_at > just_done) else None
    is_held = fresh.kind == fresh.Kind.DRAIN if fresh else needs_reason(node.state)
    return {
        "request": context.request,
        "user": context.request.user,
        "node": node,
        "latest": latest,
        "pending": latest and latest.status in NodeAction.UNFINISHED,
        "has_collector": collectors.exists(),
        "may_drain": fresh.kind == fresh.Kind.RETURN if fresh else not is_drained(node.state),
        "may_return": is_held or bool(manually_out_of_service(Outage.objects.filter(node=node))),
        "reason": (reason or "")[:MAX_DRAIN_REASON_LENGTH],
        "longest_reason": MAX_DRAIN_REASON_LENGTH,
    }
