"""The components of the pages on nodes and outages."""

from html import escape
from typing import Any
from urllib.parse import quote

from django import template
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from ingest.feeds.health import quiet_feeds
from ingest.models import Cluster, Feed, Node
from ingest.readers.nodes.records import is_drained, needs_reason
from reliability.drains.actions import MAX_DRAIN_REASON_LENGTH
from reliability.drains.exclusions import manually_out_of_service, unrepaired_faults
from reliability.models import Incident, NodeAction, Outage
from reliability.nodes.status import FleetMap, NodeGroup, NodeStatus
from webapp.pages.labels import NODE_PART_BADGES, NODE_STATUS_BADGES, OUTAGE_KIND_BADGES
from webapp.pages.templatetags.console import icon, shown

register = template.Library()

LOOKS = {"status": NODE_STATUS_BADGES, "kind": OUTAGE_KIND_BADGES, "part": NODE_PART_BADGES}
ORIGINS = {
    "table": "Table of outages",
    "accounting": "Slurm's accounting",
    "snapshot": "Snapshot of node states",
    "controller log": "slurmctld's log",
    "reservation": "Reservation",
    "reviewer": "A reviewer",
}


@register.simple_tag
def look_of(family: str, value: str) -> SafeString:
    look = LOOKS[family][value]
    words = '<span class="status tone-{}" title="{}">{}{}</span>'
    return format_html(words, look.tone, look.meaning, icon(look.icon), look.name)


@register.simple_tag(takes_context=True)
def choosing(context: template.RequestContext, name: str, value: str) -> str:
    """The address of the list's first page, with one filter set or taken away."""
    query = context.request.GET.copy()
    for key in (name, "page", "before", "after"):
        query.pop(key, None)
    if value:
        query[name] = value
    return f"?{query.urlencode()}"


@register.filter
def tone_of(status: NodeStatus) -> str:
    return NODE_STATUS_BADGES[status].tone


@register.filter
def origin_name(origin: str) -> str:
    return ORIGINS.get(origin, origin)


@register.filter
def fix_name(fix: str) -> str:
    return Incident.Fix(fix).label if fix else ""


@register.simple_tag
def cells(group: NodeGroup) -> SafeString:
    """A square for each node. The Tab key skips the nodes that are up, which the list of nodes has."""
    base, squares = reverse("nodes"), []
    for node in group.nodes:
        said = f"{node.name}: {NODE_STATUS_BADGES[node.status].name}" + (
            f", {node.reason[:100]}" if node.reason else ""
        )
        skipped = ' tabindex="-1"' if node.status is NodeStatus.UP else ""
        squares.append(
            f'<a class="cell {node.status}" href="{base}{node.id}/" title="{escape(shown(said))}"{skipped}></a>'
        )
    return SafeString("".join(squares))


@register.simple_tag
def group_cells(fleet: FleetMap, cluster: Cluster) -> SafeString:
    """A square for each block or rack, marked for its worst node."""
    base, squares = f"{reverse('nodes')}?cluster={cluster.name}", []
    for group in fleet.groups:
        address = escape(f"{base}&{fleet.by if group.placed else 'q'}={quote(group.name, safe='')}")
        said = escape(f"{shown(group.name)}: {group.usable} of {len(group.nodes)} usable")
        squares.append(f'<a class="cell {group.worst_status}" href="{address}" title="{said}" tabindex="-1"></a>')
    return SafeString("".join(squares))


@register.inclusion_tag("actions/card.html", takes_context=True)
def actions_on(context: template.RequestContext, node: Node) -> dict[str, Any]:
    """The node's latest drain or return, and the form to ask for one. Four queries."""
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
