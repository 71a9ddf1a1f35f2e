"""The list of nodes."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from ingest.clusters import node_name
from ingest.models import Node
from reliability.fleet.roster import NodeStanding, NodeStatus, machines, roster
from reliability.fleet.search import matching
from webapp.pages.csv_lists import attributes, csv_response, wants_csv
from webapp.pages.filters import search_field
from webapp.pages.fleet.frame import STATUSES, Choice, frame_of
from webapp.pages.guards import for_fleet_viewers

PAGE_SIZE = 50
GRAVITY = {status: rank for rank, status in enumerate(NodeStatus)}
ORDERS: dict[str, Callable[[NodeStanding], Any]] = {
    "": lambda node: GRAVITY[node.status],
    "name": lambda node: 0,
    "failures": lambda node: -node.failures,
    "recent": lambda node: -node.last_failure.timestamp() if node.last_failure else 0,
}
COLUMNS = {
    **attributes("id", "cluster", "name", "gpus", "rack", "block", "status", since_utc="since"),
    **attributes("reason", "outage", "incident", "failures", last_failure_utc="last_failure"),
}


class NodeFilters(forms.Form):
    q = search_field("Name, host list, rack, reason, or a GPU's UUID or serial")
    order = forms.ChoiceField(
        required=False,
        choices=[
            ("", "Trouble first"),
            ("name", "By name"),
            ("failures", "Most failures"),
            ("recent", "Latest failure"),
        ],
        widget=forms.Select({"aria-label": "Order"}),
    )
    status = forms.ChoiceField(
        required=False, choices=[(s.value, s.value) for s in NodeStatus], widget=forms.HiddenInput
    )
    rack, block, name = (forms.CharField(required=False, widget=forms.HiddenInput) for _ in range(3))


@for_fleet_viewers
@require_safe
def node_list(request: HttpRequest) -> HttpResponseBase:
    """`?name=` opens that node, for pages that know only its name."""
    frame, form = frame_of(request), NodeFilters(request.GET)
    chosen = form.cleaned_data if form.is_valid() else {}
    if name := chosen.get("name"):
        if node := Node.objects.filter(cluster=frame.cluster, name=node_name(name)).first():
            return redirect("node", node.pk)
        chosen["q"] = name
    # Blocks and failures take long to read for a whole fleet, and mostly only the nodes that are shown need them.
    with_blocks = wants_csv(request) or bool(chosen.get("q") or chosen.get("block"))
    with_failures = wants_csv(request) or chosen.get("order") in ("failures", "recent")
    known = roster(machines().filter(cluster=frame.cluster), with_blocks=with_blocks, with_failures=with_failures)
    nodes = matching(known, chosen["q"]) if chosen.get("q") else known if chosen else []
    for part in ("rack", "block"):
        nodes = [node for node in nodes if getattr(node, part) == chosen[part]] if chosen.get(part) else nodes
    counts = Counter(node.status for node in nodes)
    nodes = [node for node in nodes if node.status == chosen["status"]] if chosen.get("status") else nodes
    nodes.sort(key=ORDERS[chosen.get("order", "")])
    if wants_csv(request) and chosen:
        return csv_response("nodes", COLUMNS, nodes)
    page = Paginator(nodes, PAGE_SIZE).get_page(request.GET.get("page"))
    whole = {node.id: node for node in roster(Node.objects.filter(pk__in=[node.id for node in page]))}
    page.object_list = [whole.get(node.id, node) for node in page]
    context = {
        **frame._asdict(),
        "form": form,
        "has_any": bool(known),
        "choices": [Choice(status, STATUSES[status], counts[status]) for status in NodeStatus],
        "page": page,
    }
    return render(request, "nodes/list.html", context)
