"""Drains and returns: the list of them, and requesting or cancelling one."""

from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from attribution.masking import sanitize
from ingest.models import Node
from reliability.drains.actions import request_action, withdraw_action
from reliability.drains.progress import has_acting_collector, progress_of
from reliability.models import NodeAction
from reliability.nodes.status import summary_of
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers, principal_of
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import fleet_context
from webapp.pages.forms import errors_as_messages, return_address
from webapp.pages.labels import ACTION_STATUS_BADGES, FilterChoice
from webapp.pagination import page_of

Kind, Status = NodeAction.Kind, NodeAction.Status
STATUSES: dict[str, tuple[str, ...]] = {
    "pending": NodeAction.UNFINISHED,
    **{status.value: (status,) for status in (Status.DONE, Status.FAILED, Status.WITHDRAWN)},
}
COLUMNS = {
    **attributes("id", cluster="cluster.name", node="node.name"),
    **attributes("kind", "planned", "reason", "requested_by", "status", "result"),
    **attributes(created_utc="created_at", finished_utc="finished_at"),
}
PLANNED = {"fault": False, "planned": True}


@for_fleet_viewers
@require_safe
def action_list(request: HttpRequest) -> HttpResponseBase:
    fleet_page = fleet_context(request)
    chosen = asked if (asked := request.GET.get("status", "")) in STATUSES else ""
    of_cluster = NodeAction.objects.filter(cluster=fleet_page.cluster).select_related("cluster", "node", "feed")
    actions = of_cluster.filter(status__in=STATUSES[chosen]) if chosen else of_cluster
    if wants_csv(request):
        return csv_response("actions", COLUMNS, actions.order_by("-created_at", "-pk"))
    counts = dict(of_cluster.values_list("status").annotate(Count("pk")))
    totals = {name: sum(counts.get(status, 0) for status in statuses) for name, statuses in STATUSES.items()}
    context = {
        **fleet_page._asdict(),
        "chosen": chosen,
        "choices": [FilterChoice(name, ACTION_STATUS_BADGES[name], total) for name, total in totals.items()],
        "page": page_of(actions, "created_at", request.GET),
        "has_any": bool(counts),
        "pending": totals["pending"],
        "has_collector": bool(fleet_page.cluster and has_acting_collector(fleet_page.cluster.pk)),
    }
    return render(request, "actions/list.html", context)


@for_reviewers
@require_POST
def request_node_action(request: HttpRequest, pk: int, kind: str) -> HttpResponse:
    node, is_drain = get_object_or_404(Node, pk=pk), kind == Kind.DRAIN
    progress = progress_of(node, summary_of(node))
    # The form may be in a tab that was opened before someone else did the same.
    if not (progress.may_drain if is_drain else progress.may_return):
        state = "already drained" if is_drain else "neither drained nor down"
        messages.info(request, sanitize(f"Nothing was changed, because {node} is {state}."))
        return redirect("node", node.pk)
    with errors_as_messages(request):
        planned = PLANNED.get(request.POST.get("purpose", "")) if is_drain else None
        action = request_action(node, kind, request.POST.get("reason", ""), principal_of(request), planned)
        outcome = f"Returned {node} to service." if action.status == Status.DONE else f"Requested a {action}."
        messages.success(request, sanitize(outcome))
    return redirect("node", node.pk)


@for_reviewers
@require_POST
def withdraw_node_action(request: HttpRequest, pk: int) -> HttpResponse:
    action = get_object_or_404(NodeAction, pk=pk)
    with errors_as_messages(request):
        withdraw_action(action, principal_of(request))
        messages.success(request, sanitize(f"Cancelled the {action}. {action.result}".strip()))
    return redirect(return_address(request)) if "next" in request.POST else redirect("node", action.node_id)
