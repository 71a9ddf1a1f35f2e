"""The list of nodes, and the page of one node."""

from collections import Counter
from hashlib import sha256
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from attribution.topology import ComponentKind, is_named_by_fabric
from ingest.clusters import node_name
from ingest.models import Node
from ingest.rules import rules_for_pages
from reliability.drains.progress import ActionProgress, count_pending, progress_of
from reliability.incidents.advice import update_actions
from reliability.models import Incident, Outage
from reliability.nodes.gpus import gpus_of
from reliability.nodes.history import NodeInvolvement, default_end, history_of
from reliability.nodes.ranking import ORDERS, with_failures_between
from reliability.nodes.status import STATUS_FILTERS, NodeStatus, NodeSummary, machines, node_summaries, summary_of
from reliability.search.lists import matching_nodes
from webapp.accounts.permissions import for_fleet_viewers
from webapp.charts.histories import history_chart
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import fleet_context, hidden_choice_field, search_field, select_field
from webapp.pages.labels import NODE_STATUS_BADGES, FilterChoice
from webapp.pages.outages import AddOutageForm
from webapp.pages.periods import Period, fleet_period, period_of

PAGE_SIZE = 50
ORDER_NAMES = {
    "status": "Down and faulty first",
    "name": "By name",
    "failures": "Most failures first",
    "downtime": "Most hours down first",
    "recent": "Latest failure first",
}
COLUMNS = {
    **attributes("id", "cluster", "name", "gpus", "rack", "block", "status", since_utc="since"),
    **attributes("reason", "outage", "incident", "failures", last_failure_utc="last_failure"),
    **attributes("hours_down"),
}
MAX_ROWS = 100


class NodeListForm(forms.Form):
    q = search_field("Name, host list, rack, reason or GPU serial")
    order = select_field("Order", list(ORDER_NAMES.items()))
    status = hidden_choice_field(STATUS_FILTERS)
    rack, block, name = (forms.CharField(required=False, widget=forms.HiddenInput) for _ in range(3))
    min_failures, max_failures = (
        forms.IntegerField(label=label, required=False, min_value=0, widget=forms.HiddenInput)
        for label in ("Fewest failures", "Most failures")
    )


@for_fleet_viewers
@require_safe
def node_list(request: HttpRequest) -> HttpResponseBase:
    """`?name=` opens that node, for pages that know only its name."""
    fleet_page, query = fleet_context(request), request.GET.copy()
    period = fleet_period(request, fleet_page.cluster)
    query["order"] = query.get("order") or ("failures" if period.is_chosen else "status")
    form = NodeListForm(query)
    chosen = form.cleaned_data if form.is_valid() else {}
    if name := chosen.get("name"):
        if node := Node.objects.filter(cluster=fleet_page.cluster, name=node_name(name)).first():
            return redirect("node", node.pk)
        chosen["q"] = name
    is_csv, order = wants_csv(request), chosen.get("order", "status")
    by_failures = chosen.get("min_failures") is not None or chosen.get("max_failures") is not None
    known = node_summaries(
        machines().filter(cluster=fleet_page.cluster),
        period.window,
        with_blocks=is_csv or bool(chosen.get("q") or chosen.get("block")),
        with_failures=is_csv or by_failures or order in ("failures", "recent"),
        with_downtime=is_csv or order == "downtime",
    )
    nodes = _matching(known, chosen) if chosen else []
    counts = Counter(node.status for node in nodes)
    if status := chosen.get("status"):
        nodes = [node for node in nodes if node.status in STATUS_FILTERS[status]]
    nodes.sort(key=ORDERS[order])
    if is_csv and chosen:
        return csv_response("nodes", COLUMNS, nodes)
    page = Paginator(nodes, PAGE_SIZE).get_page(request.GET.get("page"))
    shown = Node.objects.filter(pk__in=[node.id for node in page])
    whole = {node.id: node for node in node_summaries(shown, period.window)}
    page.object_list = [whole.get(node.id, node) for node in page]
    context = {
        **fleet_page._asdict(),
        "form": form,
        "period": period,
        "has_any": bool(known),
        "choices": [FilterChoice(status, NODE_STATUS_BADGES[status], counts[status]) for status in NodeStatus],
        "page": page,
        "pending": count_pending(fleet_page.cluster),
    }
    return render(request, "nodes/list.html", context)


def _matching(nodes: list[NodeSummary], chosen: dict[str, Any]) -> list[NodeSummary]:
    """By every filter but the status, whose choices are counted first."""
    nodes = matching_nodes(nodes, chosen["q"]) if chosen["q"] else nodes
    for part in ("rack", "block"):
        nodes = [node for node in nodes if getattr(node, part) == chosen[part]] if chosen[part] else nodes
    return with_failures_between(nodes, chosen["min_failures"], chosen["max_failures"])


@for_fleet_viewers
@require_safe
def node_page(request: HttpRequest, pk: int) -> HttpResponse:
    """Around a drain or a return, the page asks with the version that it shows, and is replaced once that is old."""
    node = get_object_or_404(Node.objects.select_related("cluster"), pk=pk)
    now, zone, summary = timezone.now(), node.cluster.zone, summary_of(node)
    progress = progress_of(node, summary)
    if (version := _version(summary, progress)) == request.headers.get("X-Shown-Version"):
        return HttpResponse(status=204)
    components = list(node.components.order_by("-pk").values_list("kind", "name"))
    incidents = list(Incident.objects.filter(pk=summary.incident)) if summary.incident else []
    update_actions(incidents)
    context = {
        "node": node,
        "zone": zone,
        "now": now,
        "summary": summary,
        "progress": progress,
        "version": version,
        "incident": incidents[0] if incidents else None,
        "coming": Outage.objects.filter(node=node, start__gt=now).order_by("start").first(),
        **_history_context(node, period_of(request.GET, zone, default_end(node).astimezone(zone).date())),
        "gpus": gpus_of(node),
        "service_periods": list(node.service_periods.order_by("start")),
        "switches": [name for kind, name in components if kind == ComponentKind.SWITCH],
        "fabric": next((name.split(".") for _, name in components if is_named_by_fabric(name)), None),
        "add_form": AddOutageForm(None, node.cluster, node.name),
    }
    return render(request, "nodes/detail.html", context)


def _version(summary: NodeSummary, progress: ActionProgress) -> str:
    action = progress.latest
    of_action = action and (action.pk, action.status, action.result, action.feed and action.feed.state)
    facts = summary.status, summary.outage, summary.incident, summary.failures, of_action, progress[1:]
    return sha256(repr(facts).encode()).hexdigest()[:16]


def _history_context(node: Node, period: Period) -> dict[str, Any]:
    start, end = period.window
    history = history_of(node, start, end, rules_for_pages())
    notes = list(node.notes.filter(created_at__range=(start, end)).order_by("-pk")[:MAX_ROWS])
    return {
        "period": period,
        "history": history,
        "chart": history_chart(node.name, history, notes, period.zone),
        "at_fault": [each for each in history.incidents if each.part is NodeInvolvement.AT_FAULT],
        "not_at_fault": [each for each in history.incidents if each.part is not NodeInvolvement.AT_FAULT],
        "fault_outages": sum(outage.hours_down > 0 for outage in history.outages),
        "attempts": node.attempts.filter(when__gte=start, when__lt=end).count(),
        "events": history.events[:MAX_ROWS],
    }
