"""The pages of figures: the overview and the Reliability page."""

from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from attribution.enums import SubDomain
from ingest.feeds.health import NODE_FEEDS_LAST
from ingest.models import Cluster
from reliability.figures.node_advice import advise_on_nodes, history_until, nodes_needing_action
from reliability.figures.query import GROUPINGS, FiguresQuery
from reliability.figures.scope import FiguresScope, last_days
from reliability.figures.types import Figures
from reliability.metrics.intervals import DAY, Grain, previous_window
from reliability.metrics.ledger import MIN_SIZE_CLASS, SIZE_CLASS_FACTOR
from reliability.models import Incident
from reliability.redaction import redact_incidents
from reliability.runs.queries import runs_during
from webapp.accounts.access import listed_incidents, own_attempts, visible_feeds
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.charts import breakdowns
from webapp.charts.chart import Chart
from webapp.charts.trends import TrendCharts
from webapp.figures.formats import FORMATS
from webapp.figures.headlines import FORMULAS, gaps_in
from webapp.figures.numbers import period_name, size_name
from webapp.figures.parameters import (
    MAX_PERIODS,
    FigureLinks,
    FigureParameters,
    owners_for,
    time_parameter,
)
from webapp.pages.cluster_choice import chosen_cluster
from webapp.pages.filters import MAX_COUNTED
from webapp.pages.labels import Chip
from webapp.pages.tiles import last_day_shown, tiles_of

HEADLINE_DAYS, CHART_DAYS = 7, 28
MAX_LISTED = 6

DEFAULT_DAYS, MAX_DAYS_SHOWN_DAILY = 28, 45
PRESETS = {7: "Week", 28: "4 weeks", 91: "13 weeks", 364: "Year"}
DOWNLOADS = {"csv": ("text/csv", "csv"), "json": ("application/json", "json"), "markdown": ("text/markdown", "md")}
MAX_RUNS = 8
NOTES = {
    "rest": "Checkpoint is the part of a save for which training stands still. Lost work had to be done again. "
    "Recovery is the stall, the queue and the restart.",
    "causes": "The incidents that began in the period, each with all that it cost in jobs and in capacity; for some "
    "jobs only, what those jobs lost. The percentage is cumulative.",
    "size": "Run time / the attempts that an infrastructure fault stopped, with its 95% interval. The projection is "
    "allocated GPU-hours / (interruptions \u00d7 GPUs), as if every GPU failed independently at the same rate.",
    "agreement": "Incidents whose verdict a reviewer has confirmed, of all whose verdict was reviewed, by what the "
    "engine had said. Reviewers choose what to look at, so this is not the engine's accuracy.",
}


@for_viewers
@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    principal, clusters = principal_of(request), list(Cluster.objects.all())
    if not (cluster := chosen_cluster(request, clusters)):
        return render(request, "figures/nothing.html", {"title": "Overview"})
    zone, scope, last_day = cluster.zone, FiguresScope(owners=owners_for(principal)), last_day_shown(cluster)
    week, month = last_days(HEADLINE_DAYS, zone, last_day), last_days(CHART_DAYS, zone, last_day)
    metrics_query = FiguresQuery(cluster, month, scope)
    _, before, now = metrics_query.split_at(previous_window(week, zone).start, week.start)
    daily = TrendCharts(metrics_query.trend(Grain.DAY), zone, FigureLinks(cluster, month, scope))
    waiting = listed_incidents(principal).filter(cluster=cluster, status=Incident.Status.OPEN)
    # An order by cost would tell a limited viewer what other teams' jobs lost.
    order = "-start" if principal.is_limited else "-gpu_hours_lost"
    incidents = list(waiting.order_by(order, "-pk").defer("summary", "action")[:MAX_LISTED])
    redact_incidents(incidents, own_attempts(principal))
    count = waiting[: MAX_COUNTED + 1].count()
    quiet = visible_feeds(principal).filter(cluster=cluster, quiet_at__lt=timezone.now())
    context = {
        "cluster": cluster,
        "clusters": clusters,
        "period": period_name(now.start, now.end, zone),
        "is_history": last_day is not None,
        "gaps": gaps_in(now),
        "cluster_is_empty": now.coverage.jobs is None and now.coverage.nodes is None,
        "tiles": tiles_of(now, before, FigureLinks(cluster, week, scope), whole_fleet=scope.is_whole_fleet),
        "loss": daily.loss(),
        "incidents": incidents,
        "open_count": f"{MAX_COUNTED:,}+" if count > MAX_COUNTED else f"{count:,}",
        "nodes": None if principal.is_limited else nodes_needing_action(cluster, MAX_LISTED),
        "quiet_feeds": list(quiet.order_by(NODE_FEEDS_LAST, "last_contact")[:MAX_LISTED]),
    }
    return render(request, "figures/overview.html", context)


class ChartPanel(NamedTuple):
    title: str
    chart: Chart | None
    formula: str
    empty: str  # shown in place of the chart, to say how to get one


@for_viewers
@require_safe
def reliability_page(request: HttpRequest) -> HttpResponse:
    clusters = list(Cluster.objects.all())
    if not (cluster := chosen_cluster(request, clusters)):
        return render(request, "figures/nothing.html", {"title": "Reliability"})
    zone, last_day = cluster.zone, last_day_shown(cluster)
    try:
        parameters = FigureParameters(request.GET, principal_of(request))
        metrics_query = parameters.metrics_query(cluster, last_days(DEFAULT_DAYS, zone, last_day))
        grain = parameters.grain or (
            Grain.DAY if metrics_query.window.seconds <= MAX_DAYS_SHOWN_DAILY * DAY else Grain.WEEK
        )
        if metrics_query.window.seconds > MAX_PERIODS * 7 * DAY:
            raise ValidationError(f"A chart has at most {MAX_PERIODS} weeks. Shorten the window.")
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": "Reliability", "errors": error.messages}, status=400)
    by, window = parameters.by or "account", metrics_query.window
    figures = metrics_query.figures(grain, by)
    if (form := request.GET.get("format", "")) in DOWNLOADS:
        media_type, suffix = DOWNLOADS[form]
        headers = {"Content-Disposition": f'attachment; filename="reliability-{cluster.name}.{suffix}"'}
        return HttpResponse(FORMATS[form](figures), content_type=f"{media_type}; charset=utf-8", headers=headers)
    presets = {name: last_days(days, zone, last_day) for days, name in PRESETS.items()}
    context = {
        "clusters": clusters,
        "ends": [time_parameter(time, zone) for time in window],
        "presets": [
            (name, *(time_parameter(time, zone) for time in one), one == window) for name, one in presets.items()
        ],
        "sizes": [
            (size, size_name(size)) for size in (MIN_SIZE_CLASS * SIZE_CLASS_FACTOR**power for power in range(8))
        ],
        "chips": [Chip(name, None) for name in SubDomain if name is not SubDomain.NONE],
        "grain": grain,
        "groupings": GROUPINGS,
        **_figures_context(metrics_query, figures, by),
    }
    return render(request, "figures/reliability.html", context)


@for_viewers
@require_safe
def node_advice_fragment(request: HttpRequest) -> HttpResponse:
    """The advice reads at least 90 days whatever the window, so the page fetches it after loading."""
    principal = principal_of(request)
    cluster = chosen_cluster(request, list(Cluster.objects.all()))
    if principal.is_limited or not cluster:
        raise Http404
    try:
        window = FigureParameters(request.GET, principal).window(cluster)
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": "Reliability", "errors": error.messages}, status=400)
    history = window._replace(start=min(window.start, history_until(window.end).start))
    context = {
        "cluster": cluster,
        "advice": advise_on_nodes(cluster, history),
        "history_days": round(history.seconds / DAY),
    }
    return render(request, "figures/advice.html", context)


def _figures_context(metrics_query: FiguresQuery, figures: Figures, by: str) -> dict[str, Any]:
    cluster, window, scope = metrics_query.cluster, metrics_query.window, metrics_query.scope
    links = FigureLinks(cluster, window, scope)
    earlier = previous_window(window, cluster.zone)
    before = metrics_query.during(earlier).headlines() if earlier.seconds and earlier.start > 0 else None
    panels = _panels(figures, links, cluster, whole_fleet=scope.is_whole_fleet)
    return {
        "cluster": cluster,
        "scope": scope,
        "figures": figures,
        "period": period_name(figures.start, figures.end, cluster.zone),
        "gaps": gaps_in(figures),
        "tiles": tiles_of(figures, before, links, whole_fleet=scope.is_whole_fleet),
        "panels": sorted(panels, key=lambda panel: panel.chart is None),
        "by": by,
        "groups": [
            (breakdowns.group_name(group, by), group, links.page("reliability", **own), links.overlapping(None, **own))
            for group in figures.groups or ()
            if group.goodput.allocated_gpu_hours or group.gpu_hours_lost
            for own in [{by: group.name}]
        ],
        "runs": list(runs_during(cluster, window, scope).order_by("-gpu_hours_lost", "-pk")[:MAX_RUNS]),
        "all_runs": links.page("runs"),
        "advice_link": links.page("reliability-nodes") if scope.is_whole_fleet else None,
    }


def _panels(figures: Figures, links: FigureLinks, cluster: Cluster, *, whole_fleet: bool) -> list[ChartPanel]:
    trends = TrendCharts(figures.trend or [], cluster.zone, links)
    no_steps = "No job showed its steps. Import jobs' output with their records."
    no_outages = "No fault outage is known here. Import node states or a table of outages."
    no_incidents = "No incident began in this period."
    by_count, by_loss = (breakdowns.pareto(figures.causes, links, figures.cost, by_loss=one) for one in (False, True))
    panels = [
        ChartPanel("Goodput", trends.goodput(), FORMULAS["goodput"], no_steps),
        ChartPanel("Where the rest went, in GPU-hours", trends.unproductive_hours(), NOTES["rest"], no_steps),
        ChartPanel("MTBF, in GPU-hours", trends.mtbf(), FORMULAS["mtbf"], "Import job records or a node inventory."),
        ChartPanel(
            "GPU-hours lost by jobs", trends.loss(), FORMULAS["gpu_hours_lost"], "No job is known to have lost work."
        ),
    ]
    if whole_fleet:
        panels += [
            ChartPanel("MTTR", trends.mttr(), FORMULAS["mttr"], no_outages),
            ChartPanel("Availability", trends.availability(), FORMULAS["availability"], "Import a node inventory."),
        ]
    return [
        *panels,
        ChartPanel("Causes, by count", by_count, NOTES["causes"], no_incidents),
        ChartPanel(
            f"Causes, by {'cost' if figures.cost else 'GPU-hours lost'}", by_loss, NOTES["causes"], no_incidents
        ),
        ChartPanel("Time to resume", trends.time_to_resume(), FORMULAS["time_to_resume"], "No run was seen to resume."),
        ChartPanel(
            "Time to failure, by job size",
            breakdowns.failure_by_size(figures.by_size, links),
            NOTES["size"],
            "No infrastructure fault stopped a job in this period.",
        ),
        ChartPanel(
            "How often reviewers agreed with the engine",
            breakdowns.agreement(figures.agreement, links),
            NOTES["agreement"],
            "Nobody has confirmed or overridden a verdict of this period.",
        ),
    ]
