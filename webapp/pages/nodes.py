"""The list and the map of nodes, and the page of one node with its drains and returns."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from attribution.masking import sanitize
from attribution.topology import ComponentKind, is_named_by_fabric
from ingest.clusters import node_name
from ingest.models import Node
from ingest.rules import rules_for_pages
from reliability.drains.actions import request_action, withdraw_action
from reliability.filters import matching_nodes
from reliability.models import Incident, NodeAction, Outage
from reliability.nodes.gpus import gpus_of
from reliability.nodes.history import EARLIEST, LATEST, NodeInvolvement, default_end, history_of
from reliability.nodes.status import Grouping, NodeStatus, NodeSummary, fleet_map, machines, node_summaries
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers, principal_of
from webapp.charts.histories import history_chart
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import LocalTimeField, fleet_context, hidden_choice_field, search_field, select_field
from webapp.pages.forms import errors_as_messages
from webapp.pages.labels import NODE_STATUS_BADGES, FilterChoice
from webapp.pages.outages import AddOutageForm

PAGE_SIZE = 50
GRAVITY = {status: rank for rank, status in enumerate(NodeStatus)}
ORDERS: dict[str, Callable[[NodeSummary], Any]] = {
    "": lambda node: GRAVITY[node.status],
    "name": lambda node: 0,
    "failures": lambda node: -node.failures,
    "recent": lambda node: -node.last_failure.timestamp() if node.last_failure else 0,
}
COLUMNS = {
    **attributes("id", "cluster", "name", "gpus", "rack", "block", "status", since_utc="since"),
    **attributes("reason", "outage", "incident", "failures", last_failure_utc="last_failure"),
}

# A larger fleet gets a square for each block, and only its worst blocks are drawn node by node.
MAX_DRAWN_NODES = 1200
MAX_UNHEALTHY_NODES = 12
UNHEALTHY = {NodeStatus.FAULT, NodeStatus.SUSPECT}
SEVERITY = list(NodeStatus)

PERIODS = {"2": "2 days", "7": "Week", "35": "5 weeks", "365": "Year"}
DEFAULT_PERIOD = "35"
MAX_ROWS = 100

PLANNED = {"fault": False, "planned": True}


class NodeListForm(forms.Form):
    q = search_field("Name, host list, rack, reason, or a GPU's UUID or serial")
    order = select_field(
        "Order",
        [("", "Trouble first"), ("name", "By name"), ("failures", "Most failures"), ("recent", "Latest failure")],
    )
    status = hidden_choice_field(NodeStatus)
    rack, block, name = (forms.CharField(required=False, widget=forms.HiddenInput) for _ in range(3))


@for_fleet_viewers
@require_safe
def node_list(request: HttpRequest) -> HttpResponseBase:
    """`?name=` opens that node, for pages that know only its name."""
    fleet_page, form = fleet_context(request), NodeListForm(request.GET)
    chosen = form.cleaned_data if form.is_valid() else {}
    if name := chosen.get("name"):
        if node := Node.objects.filter(cluster=fleet_page.cluster, name=node_name(name)).first():
            return redirect("node", node.pk)
        chosen["q"] = name
    # Blocks and failures take long to read for a whole fleet, and mostly only the nodes that are shown need them.
    with_blocks = wants_csv(request) or bool(chosen.get("q") or chosen.get("block"))
    with_failures = wants_csv(request) or chosen.get("order") in ("failures", "recent")
    known = node_summaries(
        machines().filter(cluster=fleet_page.cluster), with_blocks=with_blocks, with_failures=with_failures
    )
    nodes = matching_nodes(known, chosen["q"]) if chosen.get("q") else known if chosen else []
    for part in ("rack", "block"):
        nodes = [node for node in nodes if getattr(node, part) == chosen[part]] if chosen.get(part) else nodes
    counts = Counter(node.status for node in nodes)
    nodes = [node for node in nodes if node.status == chosen["status"]] if chosen.get("status") else nodes
    nodes.sort(key=ORDERS[chosen.get("order", "")])
    if wants_csv(request) and chosen:
        return csv_response("nodes", COLUMNS, nodes)
    page = Paginator(nodes, PAGE_SIZE).get_page(request.GET.get("page"))
    whole = {node.id: node for node in node_summaries(Node.objects.filter(pk__in=[node.id for node in page]))}
    page.object_list = [whole.get(node.id, node) for node in page]
    context = {
        **fleet_page._asdict(),
        "form": form,
        "has_any": bool(known),
        "choices": [FilterChoice(status, NODE_STATUS_BADGES[status], counts[status]) for status in NodeStatus],
        "page": page,
    }
    return render(request, "nodes/list.html", context)


@for_fleet_viewers
@require_safe
def map_page(request: HttpRequest) -> HttpResponse:
    fleet_page = fleet_context(request)
    nodes = (
        node_summaries(machines().filter(cluster=fleet_page.cluster), with_failures=False) if fleet_page.cluster else []
    )
    fleet = fleet_map(nodes, next((by for by in Grouping if by == request.GET.get("by")), None))
    drawn, is_large = fleet.groups, len(nodes) > MAX_DRAWN_NODES
    if is_large:
        broken = [group for group in fleet.groups if not group.whole]
        broken.sort(key=lambda group: (SEVERITY.index(group.worst_status), group.usable - len(group.nodes)))
        sizes = accumulate(len(group.nodes) for group in broken)
        drawn = [group for group, size in zip(broken, sizes, strict=True) if size <= MAX_DRAWN_NODES]
    unhealthy = [node for node in nodes if node.status in UNHEALTHY]
    unhealthy.sort(key=lambda node: (node.status is NodeStatus.SUSPECT, node.since or 0), reverse=True)
    context = {
        **fleet_page._asdict(),
        "fleet": fleet,
        "serving": len(nodes) - fleet.statuses[NodeStatus.RETIRED],
        "usable": sum(group.usable for group in fleet.groups),
        "has_both": any(node.block for node in nodes) and any(node.rack for node in nodes),
        "is_large": is_large,
        "drawn": drawn,
        "broken": sum(not group.whole for group in fleet.groups),
        "legend": [
            FilterChoice(s, NODE_STATUS_BADGES[s], count)
            for s, count in fleet.statuses.items()
            if s is not NodeStatus.RETIRED
        ],
        "unhealthy": unhealthy[:MAX_UNHEALTHY_NODES],
        "more_unhealthy": len(unhealthy[MAX_UNHEALTHY_NODES:]),
    }
    return render(request, "nodes/map.html", context)


def _end(request: HttpRequest, node: Node) -> datetime | None:
    field: forms.Field = LocalTimeField("To", node.cluster.zone)
    try:
        end: datetime | None = field.clean(request.GET.get("to"))
    except ValidationError:
        return None
    return end and min(max(end, EARLIEST), LATEST)


@for_fleet_viewers
@require_safe
def node_page(request: HttpRequest, pk: int) -> HttpResponse:
    node = get_object_or_404(Node.objects.select_related("cluster"), pk=pk)
    now, zone, (summary,) = timezone.now(), node.cluster.zone, node_summaries(Node.objects.filter(pk=pk))
    days = asked if (asked := request.GET.get("days", "")) in PERIODS else DEFAULT_PERIOD
    length, end = timedelta(days=int(days)), _end(request, node) or default_end(node)
    history = history_of(node, end - length, end, rules_for_pages())
    notes = list(node.notes.filter(created_at__range=(history.start, history.end)).order_by("-pk")[:MAX_ROWS])
    components = list(node.components.order_by("-pk").values_list("kind", "name"))
    own = [each for each in history.incidents if each.part is not NodeInvolvement.IN_JOB]
    context = {
        "node": node,
        "zone": zone,
        "now": now,
        "summary": summary,
        "incident": Incident.objects.filter(pk=summary.incident).first() if summary.incident else None,
        "coming": Outage.objects.filter(node=node, start__gt=now).order_by("start").first(),
        "history": history,
        "chart": history_chart(node.name, history, notes, zone),
        "periods": PERIODS,
        "days": days,
        "earlier": f"{history.start.astimezone(zone):%Y-%m-%dT%H:%M}",
        "later": f"{(end + length).astimezone(zone):%Y-%m-%dT%H:%M}" if end + timedelta(minutes=1) < now else "",
        "own": own[:MAX_ROWS],
        "bystander": [each for each in history.incidents if each.part is NodeInvolvement.IN_JOB][:MAX_ROWS],
        "at_fault": sum(each.part is NodeInvolvement.AT_FAULT for each in own),
        "jobs_failed": sum(job.part is NodeInvolvement.AT_FAULT for job in history.jobs),
        "in_job": len(history.incidents) - len(own),
        "fault_outages": sum(outage.kind == Outage.Kind.FAULT for outage in history.outages),
        "outages": history.outages[:MAX_ROWS],
        "events": history.events[:MAX_ROWS],
        "gpus": gpus_of(node),
        "service_periods": list(node.service_periods.order_by("start")),
        "switches": [name for kind, name in components if kind == ComponentKind.SWITCH],
        "fabric": next((name.split(".") for _, name in components if is_named_by_fabric(name)), None),
        "add_form": AddOutageForm(None, node.cluster, node.name),
    }
    return render(request, "nodes/detail.html", context)


@for_reviewers
@require_POST
def request_node_action(request: HttpRequest, pk: int, kind: str) -> HttpResponse:
    node = get_object_or_404(Node, pk=pk)
    with errors_as_messages(request):
        planned = PLANNED.get(request.POST.get("purpose", "")) if kind == NodeAction.Kind.DRAIN else None
        action = request_action(node, kind, request.POST.get("reason", ""), principal_of(request), planned)
        messages.success(request, sanitize(f"Asked for a {action}."))
    return redirect("node", node.pk)


@for_reviewers
@require_POST
def withdraw_node_action(request: HttpRequest, pk: int) -> HttpResponse:
    action = get_object_or_404(NodeAction, pk=pk)
    with errors_as_messages(request):
        withdraw_action(action, principal_of(request))
        messages.success(request, sanitize(f"Withdrew the {action}."))
    return redirect("node", action.node_id)
