"""The components of the pages on nodes and outages."""

from collections.abc import Sequence
from html import escape
from typing import Any
from urllib.parse import quote

from django import template
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from ingest.models import Node
from reliability.drains.actions import MAX_DRAIN_REASON_LENGTH
from reliability.drains.exclusions import unrepaired_faults
from reliability.drains.progress import ActionProgress, has_acting_collector
from reliability.models import Incident, NodeAction
from reliability.nodes.ranking import FailureLevel
from reliability.nodes.status import FleetMap, NodeGroup, NodeStatus
from webapp.figures.numbers import counted
from webapp.pages.labels import (
    ACTION_STATUS_BADGES,
    NODE_PART_BADGES,
    NODE_STATUS_BADGES,
    OUTAGE_KIND_BADGES,
    STANDING_BADGES,
)
from webapp.pages.templatetags.console import icon, shown

register = template.Library()

LOOKS = {
    "status": NODE_STATUS_BADGES,
    "kind": OUTAGE_KIND_BADGES,
    "part": NODE_PART_BADGES,
    "standing": STANDING_BADGES,
    "action": ACTION_STATUS_BADGES,
}
STATE_NAMES = {"DRAIN": "drained", "MIXED": "partly allocated", "INVALID_REG": "invalid registration"}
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


@register.filter
def action_name(action: NodeAction) -> str:
    if action.kind == NodeAction.Kind.RETURN:
        return "Return to service"
    return {True: "Planned drain", False: "Drain for a fault", None: "Drain"}[action.planned]


@register.filter
def state_name(state: str) -> str:
    """The scheduler's DOWN+NOT_RESPONDING, as "Down, not responding"."""
    words = (STATE_NAMES.get(word, word) for word in shown(state).split("+"))
    return ", ".join(words).replace("_", " ").capitalize()


@register.simple_tag(takes_context=True)
def cells(context: template.RequestContext, group: NodeGroup) -> SafeString:
    """A square for each node. The Tab key skips the nodes with nothing to show, which the list of nodes has."""
    base, squares, levels = reverse("nodes"), [], context.get("levels")
    query = escape(f"?{context['period'].query}") if levels else ""
    for node in group.nodes:
        if levels:
            style, said, is_plain = _heat(levels, node.failures), counted(node.failures, "failure"), not node.failures
        else:
            style, is_plain = node.status, node.status is NodeStatus.UP
            said = ", ".join(filter(None, [NODE_STATUS_BADGES[node.status].name, shown(node.reason)[:100]]))
        title, skipped = escape(f"{shown(node.name)}: {said}"), ' tabindex="-1"' if is_plain else ""
        squares.append(
            f'<a class="cell {style}" href="{base}{node.id}/{query}" title="{title}"{skipped}>{node.failures or ""}</a>'
        )
    return SafeString("".join(squares))


@register.simple_tag(takes_context=True)
def group_cells(context: template.RequestContext, groups: Sequence[NodeGroup]) -> SafeString:
    """A square for each block or rack, marked for its worst node."""
    squares, levels = [], context.get("levels")
    base = list_address(context)
    for group in groups:
        if most := group.most_failures if levels else 0:
            said = f"its worst node had {counted(most, 'failure')}"
        else:
            said = "no failures" if levels else f"{group.usable} of {len(group.nodes)} nodes usable"
        style = _heat(levels, most) if levels else group.worst_status
        address, title = (
            escape(f"{base}&{_filter_for(group, context['fleet'])}"),
            escape(f"{shown(group.name)}: {said}"),
        )
        squares.append(f'<a class="cell {style}" href="{address}" title="{title}" tabindex="-1">{most or ""}</a>')
    return SafeString("".join(squares))


@register.simple_tag(takes_context=True)
def list_address(context: template.RequestContext, group: NodeGroup | None = None) -> str:
    """The list of the map's nodes, or of one group's, for the map's period."""
    period = f"&{context['period'].query}" if context["period"].is_chosen else ""
    of_group = f"&{_filter_for(group, context['fleet'])}" if group else ""
    return f"{reverse('nodes')}?cluster={context['cluster'].name}{period}{of_group}"


@register.inclusion_tag("actions/card.html", takes_context=True)
def actions_on(context: template.RequestContext, node: Node, progress: ActionProgress) -> dict[str, Any]:
    """The node's latest drain or return, and the form to request one."""
    reason = unrepaired_faults().filter(node=node).order_by("-end").values_list("title", flat=True).first()
    return {
        "request": context.request,
        "user": context.request.user,
        "node": node,
        "zone": node.cluster.zone,
        "progress": progress,
        "has_collector": has_acting_collector(node.cluster_id),
        "reason": (reason or "")[:MAX_DRAIN_REASON_LENGTH],
        "longest_reason": MAX_DRAIN_REASON_LENGTH,
    }


def _heat(levels: Sequence[FailureLevel], failures: int) -> str:
    return f"heat-{next(level.level for level in levels if failures <= level.most)}"


def _filter_for(group: NodeGroup, fleet: FleetMap) -> str:
    return f"{fleet.by if group.placed else 'q'}={quote(group.name, safe='')}"
