"""The home page: the week's headlines, and what waits for a person."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from ingest.models import Cluster
from reliability.figures.attention import nodes_needing_action
from reliability.figures.reckoning import Reckoning
from reliability.figures.scope import Scope
from reliability.figures.windows import last_days
from reliability.metrics.periods import Grain, preceding
from reliability.models import Incident
from reliability.narrowing import narrow
from webapp.accounts.access import listed_incidents, own_attempts, visible_feeds
from webapp.accounts.permissions import principal_of
from webapp.charts.reliability_links import Links
from webapp.charts.trends import Trends
from webapp.figures.asking import owners_for
from webapp.figures.headlines import gaps_in
from webapp.figures.numbers import period_name
from webapp.pages.figures.framing import last_day_shown, tiles_of
from webapp.pages.filters import MOST_COUNTED, chosen_cluster
from webapp.pages.guards import for_viewers

HEADLINE_DAYS, CHART_DAYS = 7, 28
MOST_LISTED = 6


@for_viewers
@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    principal, clusters = principal_of(request), list(Cluster.objects.all())
    if not (cluster := chosen_cluster(clusters, request.GET.get("cluster", ""))):
        return render(request, "figures/nothing.html", {"title": "Overview"})
    zone, scope, last_day = cluster.zone, Scope(owners=owners_for(principal)), last_day_shown(cluster)
    week, month = last_days(HEADLINE_DAYS, zone, last_day), last_days(CHART_DAYS, zone, last_day)
    reckoning = Reckoning(cluster, month, scope)
    _, before, now = reckoning.split_at(preceding(week, zone).start, week.start)
    daily = Trends(reckoning.trend(Grain.DAY), zone, Links(cluster, month, scope))
    waiting = listed_incidents(principal).filter(cluster=cluster, status=Incident.Status.OPEN)
    # An order by cost would tell a limited viewer what other teams' jobs lost.
    order = "-start" if principal.is_limited else "-gpu_hours_lost"
    incidents = list(waiting.order_by(order, "-pk").defer("summary", "action")[:MOST_LISTED])
    narrow(incidents, own_attempts(principal))
    count = waiting[: MOST_COUNTED + 1].count()
    quiet = visible_feeds(principal).filter(cluster=cluster, quiet_at__lt=timezone.now())
    context = {
        "cluster": cluster,
        "clusters": clusters,
        "period": period_name(now.start, now.end, zone),
        "is_history": last_day is not None,
        "gaps": gaps_in(now),
        "cluster_is_empty": now.coverage.jobs is None and now.coverage.nodes is None,
        "tiles": tiles_of(now, before, Links(cluster, week, scope), whole_fleet=scope.is_whole_fleet),
        "loss": daily.loss(),
        "incidents": incidents,
        "open_count": f"{MOST_COUNTED:,}+" if count > MOST_COUNTED else f"{count:,}",
        "nodes": None if principal.is_limited else nodes_needing_action(cluster, MOST_LISTED),
        "quiet_feeds": list(quiet.order_by("last_contact")[:MOST_LISTED]),
    }
    return render(request, "figures/overview.html", context)
