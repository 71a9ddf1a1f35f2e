"""The pages that list the rows behind the figures."""

from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.urls import URLPattern, path
from django.views.decorators.http import require_safe
from msgspec import structs

from ingest.models import Cluster
from reliability.causes import cause_title
from reliability.figures.lists import RowList
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import FiguresScope, stored_name
from webapp.accounts.permissions import for_fleet_viewers, for_viewers, principal_of
from webapp.figures.lists import LISTS, FigureList, RowWriter
from webapp.figures.numbers import window_name
from webapp.figures.parameters import FigureLinks, FigureParameters, RowsBehind, scope_words
from webapp.figures.windows import default_window, period_choices
from webapp.pages.cluster_choice import chosen_cluster
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pagination import page_of_list

TIME_FIELDS = ("start", "end", "ended", "stopped_at", "resumed_at")


@require_safe
def figure_list(request: HttpRequest, listing: FigureList) -> HttpResponseBase:
    if not (cluster := chosen_cluster(request, list(Cluster.objects.all()))):
        return render(request, "figures/nothing.html", {"title": listing.title})
    try:
        query = FigureParameters(request.GET, principal_of(request)).metrics_query(cluster, default_window(cluster))
        filters = listing.filters_in(request.GET)
        rows = listing.rows_of(query, filters)
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": listing.title, "errors": error.messages}, status=400)
    if wants_csv(request):
        headings = {f"{name}_utc" if name in TIME_FIELDS else name: name for name in listing.row.__struct_fields__}
        return csv_response(listing.name, attributes(**headings), rows.all_rows())
    return render(request, "figures/list.html", _context(request, listing, query, filters, rows))


def figure_tabs(links: FigureLinks, scope: FiguresScope) -> list[tuple[str, str, str]]:
    """The name, title and address of the Reliability page, and of each list that the scope has."""
    lists = [(one.name, one.title, links.rows(RowsBehind(one.name))) for one in LISTS if one.fits(scope)]
    return [("", "Figures and charts", links.page("reliability")), *lists]


def _context(
    request: HttpRequest, listing: FigureList, query: FiguresQuery, filters: dict[str, str], rows: RowList
) -> dict[str, Any]:
    cluster, kind, cause = query.cluster, filters.get("kind", ""), filters.get("cause", "")
    links, page = FigureLinks(cluster, query.window, query.scope), page_of_list(rows, request.GET)
    totals = structs.asdict(rows.total)
    by_cause = {"cause": f"cause: {cause_title(stored_name(cause))}"} if cause else {}
    return {
        "cluster": cluster,
        "listing": listing,
        "kind": kind,
        "period": window_name(query.window, cluster.zone),
        "tabs": figure_tabs(links, query.scope),
        "narrowed_by": [
            (words, links.narrowed(**{"cause": cause, name: None}).rows(RowsBehind(listing.name, kind=kind)))
            for name, words in (scope_words(query.scope) | by_cause).items()
        ],
        "totals": [
            (one, one.write(totals[one.field])) for one in listing.totals if one.kinds is None or kind in one.kinds
        ],
        "page": page,
        "table": listing.table(page.items, RowWriter(links, cluster.zone)),
        "presets": period_choices(cluster, query.window),
    }


def _route(listing: FigureList) -> URLPattern:
    guard = for_fleet_viewers if listing.about == "nodes" else for_viewers
    return path(f"reliability/{listing.name}/", guard(figure_list), {"listing": listing}, f"reliability-{listing.name}")


urlpatterns = list(map(_route, LISTS))
