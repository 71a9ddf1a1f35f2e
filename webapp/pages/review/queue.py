"""The review queue."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.shortcuts import render
from django.views.decorators.http import require_safe
from more_itertools import chunked

from attribution.words import SubDomain
from ingest.models import Attempt, Cluster
from reliability.incident_search import STATUSES, IncidentSearch
from reliability.models import Incident
from reliability.narrowing import narrow
from webapp.accounts.access import listed_incidents, own_attempts, own_verdicts
from webapp.accounts.models import reviewers
from webapp.accounts.permissions import principal_of
from webapp.pages.csv_lists import ROWS_A_PIECE, attributes, csv_response, wants_csv
from webapp.pages.filters import MOST_COUNTED
from webapp.pages.guards import for_viewers
from webapp.pages.review.filters import IncidentFilters
from webapp.pages.words import Chip
from webapp.paging import page_of

STATUS_NAMES = {"follow_up": "Follow-up due"}
COLUMNS = {
    **attributes("id", cluster="cluster.name", start_utc="start", end_utc="end"),
    **attributes("title", "sub_domain", "cause", "confidence", "component", nodes="node_list", failure="is_failure"),
    **attributes(attempts="attempt_count", outages="outage_count"),
    **attributes("gpu_hours_lost", "job_loss", "capacity_loss", "loss_estimated"),
    **attributes("status", "dismissed", "assignee", "ticket", "fix", "follow_up", "follow_up_done"),
}


class StatusTab(NamedTuple):
    value: str
    label: str


@for_viewers
@require_safe
def incident_queue(request: HttpRequest) -> HttpResponseBase:
    if not request.GET:
        # The bare address is the work that waits. A link with filters, as from a chart, shows every status.
        request.GET = QueryDict("status=unresolved")
    principal = principal_of(request)
    clusters, people = list(Cluster.objects.all()), list(reviewers())
    form = IncidentFilters(request.GET, clusters, [person.username for person in people])
    visible = listed_incidents(principal)
    search = form.search() if form.is_valid() else IncidentSearch()
    # The sub-domains are counted before one is chosen.
    found, texts_from = replace(search, sub_domain="", thorough=search.thorough or wants_csv(request)).among(
        visible if form.is_valid() else visible.none(), own_verdicts(principal)
    )
    incidents = found.filter(sub_domain=search.sub_domain) if search.sub_domain else found
    # An order by cost would tell a limited viewer what other teams' jobs lost.
    own, order = own_attempts(principal), "start" if principal.is_limited else form.order_field()
    if wants_csv(request) and form.is_valid():
        return csv_response("incidents", COLUMNS, _narrowed(incidents.order_by(f"-{order}", "-pk"), own))
    rows = list(found.values_list("pk", "sub_domain", "gpu_hours_lost")[: MOST_COUNTED + 1])
    counts, counted = Counter(sub_domain for _, sub_domain, _ in rows), len(rows) <= MOST_COUNTED
    chosen = {pk: cost for pk, sub_domain, cost in rows if search.sub_domain in ("", sub_domain)}
    listed = Incident.objects.filter(pk__among=chosen) if counted else incidents
    page = page_of(_with_names(listed), order, request.GET)
    narrow(page.items, own)
    context = {
        "form": form,
        "clusters": clusters,
        "status": search.status or "all",
        "statuses": [StatusTab(name, STATUS_NAMES.get(name, name.capitalize())) for name in STATUSES],
        "chips": [
            Chip(name, counts[name] if counted else None)
            for name in SubDomain
            if counts[name] or not counted or name == search.sub_domain
        ],
        "total": len(chosen) if counted else None,
        "total_cost": sum(chosen.values()),
        "page": page,
        "texts_from": texts_from,
        "dearest": max((incident.gpu_hours_lost for incident in page.items), default=0),
        "has_any": bool(page.items) or visible.exists(),
    }
    return render(request, "incidents/queue.html", context)


def _with_names(incidents: QuerySet[Incident]) -> QuerySet[Incident]:
    return incidents.prefetch_related("cluster", "assignee").defer("action")


def _narrowed(incidents: QuerySet[Incident], own: QuerySet[Attempt] | None) -> Iterator[Incident]:
    for some in chunked(_with_names(incidents).iterator(ROWS_A_PIECE), ROWS_A_PIECE):
        narrow(some, own)
        yield from some
