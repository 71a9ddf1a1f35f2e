"""The feeds: each one's last contact, backlog and errors, and what to check when it has stopped."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from ingest.database_text import storable
from ingest.feeds.health import NODE_FEEDS_LAST, health_of, quiet_or_failing
from ingest.models import Feed
from webapp.accounts.access import visible_feeds
from webapp.accounts.permissions import for_admins, for_viewers, principal_of
from webapp.pages.csv_export import attributes, csv_response, wants_csv

PAGE_SIZE = 50
COLUMNS = attributes(
    "name", "kind", "host", "state", "backlog_bytes", "errors", cluster="cluster.name", last_contact_utc="last_contact"
)


@for_viewers
@require_safe
def feeds_page(request: HttpRequest) -> HttpResponseBase:
    feeds = visible_feeds(principal_of(request))
    if name := request.GET.get("cluster"):
        feeds = feeds.filter(cluster__name=storable(name))
    if wants_csv(request):
        return csv_response("feeds", COLUMNS, feeds.select_related("cluster").order_by("cluster__name", "name"))
    counts = feeds.aggregate(all=Count("pk"), troubled=Count("pk", filter=quiet_or_failing()))
    ordered = feeds.alias(troubled=Q(pk__in=feeds.filter(quiet_or_failing()))).select_related("cluster")
    ordered = ordered.order_by("cluster__simulated", "-troubled", NODE_FEEDS_LAST, "cluster__name", "name")
    page = Paginator(ordered, PAGE_SIZE).get_page(request.GET.get("page"))
    rows = health_of(list(page))
    context = {
        "counts": counts,
        "page": page,
        "rows": rows,
        "has_real": page.number > 1 or any(not row.feed.cluster.simulated for row in rows),
    }
    return render(request, "feeds/list.html", context)


@for_admins
@require_POST
def remove_feed(request: HttpRequest, pk: int) -> HttpResponse:
    feed = get_object_or_404(Feed, pk=pk)
    if feed.deliveries.exists():
        messages.error(request, f"The last data from {feed} is still being imported. Try again.")
    else:
        feed.delete()
        messages.success(request, f"Removed the feed {feed}. The data that it sent is kept.")
    return redirect("feeds")
