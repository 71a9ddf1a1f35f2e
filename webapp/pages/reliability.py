"""The pages of figures: the overview and the Reliability page."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from attribution.enums import SubDomain
from ingest.feeds.health import NODE_FEEDS_LAST
from ingest.models import Cluster
from reliability.figures.comparison import compare
from reliability.figures.incidents import agreement_of, top_causes
from reliability.figures.node_advice import advise_on_nodes, history_until, nodes_needing_action
from reliability.figures.query import PLACE_GROUPINGS, FiguresQuery, cost_of, groupings_for
from reliability.figures.scope import FiguresScope, last_days
from reliability.figures.targets import targets_of
from reliability.figures.types import Targets
from reliability.metrics.intervals import DAY, Grain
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
from webapp.figures.headlines import FORMULAS, LOSS_PARTS, gaps_in
from webapp.figures.numbers import counted, size_name, window_name
from webapp.figures.parameters import (
    MAX_PERIODS,
    FigureLinks,
    FigureParameters,
    RowsBehind,
    owners_for,
    scope_words,
    time_parameter,
)
from webapp.figures.tables import GROUP_NAMES, FigureTable, job_table, linked, place_table
from webapp.figures.tiles import comparison_note, tiles_of
from webapp.figures.windows import default_window, last_day_shown, period_choices
from webapp.pages.cluster_choice import chosen_cluster
from webapp.pages.figure_lists import figure_tabs
from webapp.pages.filters import MAX_COUNTED
from webapp.pages.labels import Chip
from webapp.setup.progress import needs_setup

HEADLINE_DAYS, CHART_DAYS = 7, 28
MAX_LISTED = 6

MAX_DAYS_SHOWN_DAILY = 45
DOWNLOADS = {"csv": ("text/csv", "csv"), "json": ("application/json", "json"), "markdown": ("text/markdown", "md")}
MAX_RUNS = 8
NO_LOSS = "No job is known to have lost work in this period."
NOTES = {
    "unproductive": f"Saving checkpoints counts the time that training stands still for a save. {LOSS_PARTS}",
    "incidents": "An incident is one fault, with all the jobs and outages that it caused. It counts in the period in "
    "which it began. Time limits and preemptions are not incidents.",
    "cost": "The incidents that began in the period, each with all that its jobs lost and all its nodes' downtime, "
    "also after the period. When only some jobs are chosen, it is what those jobs lost.",
    "size": "How long a job of each size runs, on average, before infrastructure interrupts it: the run time of those "
    "jobs, divided by their interruptions. The projection assumes that every GPU fails independently at the same rate.",
    "agreement": "The incidents whose diagnosis a reviewer confirmed or overrode, by the sub-domain that Firstfault "
    "had diagnosed. Reviewers choose what to look at, so this is not a measure of its accuracy.",
    "split": "GPU-hours allocated are all that jobs held. Goodput is the share of GPU time spent on training that was "
    "kept, and n/a where no job logged its steps. GPU-hours lost are lost work and recovery. An interruption by "
    "infrastructure is a job that hardware, the network, storage or system software stopped.",
}


@for_viewers
@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    principal, clusters = principal_of(request), list(Cluster.objects.all())
    if not (cluster := chosen_cluster(request, clusters)):
        return render(request, "figures/nothing.html", {"title": "Overview"})
    zone, scope, last_day = cluster.zone, FiguresScope(owners=owners_for(principal)), last_day_shown(cluster)
    week, month = last_days(HEADLINE_DAYS, zone, last_day), last_days(CHART_DAYS, zone, last_day)
    charted, links = FiguresQuery(cluster, month, scope), FigureLinks(cluster, week, scope)
    query = charted.during(week)
    now, days = query.headlines(), charted.trend(Grain.DAY)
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
        "is_history": last_day is not None,
        "cluster_is_empty": now.coverage.jobs is None and now.coverage.nodes is None,
        **_tiles_context(query, links),
        "loss": TrendCharts(days, zone, links, Targets()).loss(),
        "causes": breakdowns.losses_by_cause(query.losses.by_cause(), links, now.cost),
        "table": _split_table(query, "account", links),
        "notes": {"loss": FORMULAS["gpu_hours_lost"], "split": NOTES["split"]},
        "incidents": incidents,
        "open_count": f"{MAX_COUNTED:,}+" if count > MAX_COUNTED else f"{count:,}",
        "nodes": None if principal.is_limited else nodes_needing_action(cluster, MAX_LISTED),
        "needs_setup": principal.is_admin and needs_setup(cluster, clusters),
        "quiet_feeds": list(quiet.order_by(NODE_FEEDS_LAST, "last_contact")[:MAX_LISTED]),
    }
    return render(request, "figures/overview.html", context)


class ChartPanel(NamedTuple):
    title: str
    chart: Chart | None
    formula: str
    empty: str  # shown in place of the chart, to say how to get one


def _naming_bad_filters(view: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    @wraps(view)
    def answer(request: HttpRequest) -> HttpResponse:
        try:
            return view(request)
        except ValidationError as error:
            return render(
                request, "figures/nothing.html", {"title": "Reliability", "errors": error.messages}, status=400
            )

    return answer


@for_viewers
@require_safe
@_naming_bad_filters
def reliability_page(request: HttpRequest) -> HttpResponse:
    clusters = list(Cluster.objects.all())
    if not (cluster := chosen_cluster(request, clusters)):
        return render(request, "figures/nothing.html", {"title": "Reliability"})
    parameters = FigureParameters(request.GET, principal_of(request))
    query = parameters.metrics_query(cluster, default_window(cluster))
    if query.window.seconds > MAX_PERIODS * 7 * DAY:
        raise ValidationError(f"A chart has at most {MAX_PERIODS} weeks. Choose a shorter period.")
    grain = parameters.grain or (Grain.DAY if query.window.seconds <= MAX_DAYS_SHOWN_DAILY * DAY else Grain.WEEK)
    by = parameters.fitting_by()
    if (form := request.GET.get("format", "")) in DOWNLOADS:
        media_type, suffix = DOWNLOADS[form]
        headers = {"Content-Disposition": f'attachment; filename="reliability-{cluster.name}.{suffix}"'}
        text = FORMATS[form](query.figures(grain, by))
        return HttpResponse(text, content_type=f"{media_type}; charset=utf-8", headers=headers)
    context = {
        "clusters": clusters,
        "ends": [time_parameter(time, cluster.zone) for time in query.window],
        "presets": period_choices(cluster, query.window),
        "sizes": [
            (size, size_name(size)) for size in (MIN_SIZE_CLASS * SIZE_CLASS_FACTOR**power for power in range(8))
        ],
        "chips": [Chip(name, None) for name in SubDomain if name is not SubDomain.NONE],
        "grain": grain,
        **_figures_context(query, grain, by),
    }
    return render(request, "figures/reliability.html", context)


@for_viewers
@require_safe
@_naming_bad_filters
def causes_fragment(request: HttpRequest) -> HttpResponse:
    """This and the split share no query with the page and are far down it, so it fetches them after loading."""
    _, query, links = _fragment_query(request)
    causes, cost = top_causes(query.causes), cost_of(query.cluster)
    by_count, by_cost = (breakdowns.incidents_by_cause(causes, links, cost, by_cost=one) for one in (False, True))
    losses = breakdowns.losses_by_cause(query.losses.by_cause(), links, cost)
    panels = [
        ChartPanel("GPU-hours lost by jobs, by cause", losses, FORMULAS["gpu_hours_lost"], NO_LOSS),
        ChartPanel("Number of incidents, by cause", by_count, NOTES["incidents"], "No incident began in this period."),
        ChartPanel(
            "Cost of incidents, by cause", by_cost, NOTES["cost"], "No incident of this period has a known cost."
        ),
    ]
    return render(request, "figures/panels.html", {"panels": panels})


@for_viewers
@require_safe
@_naming_bad_filters
def split_fragment(request: HttpRequest) -> HttpResponse:
    parameters, query, links = _fragment_query(request)
    by = parameters.fitting_by()
    return render(request, "figures/split.html", {"table": _split_table(query, by, links), "by": by})


def _fragment_query(request: HttpRequest) -> tuple[FigureParameters, FiguresQuery, FigureLinks]:
    if not (cluster := chosen_cluster(request, list(Cluster.objects.all()))):
        raise Http404
    parameters = FigureParameters(request.GET, principal_of(request))
    query = parameters.metrics_query(cluster, default_window(cluster))
    return parameters, query, FigureLinks(cluster, query.window, query.scope)


@for_viewers
@require_safe
@_naming_bad_filters
def node_advice_fragment(request: HttpRequest) -> HttpResponse:
    """The advice reads at least 90 days whatever the window, so the page fetches it after loading."""
    principal = principal_of(request)
    cluster = chosen_cluster(request, list(Cluster.objects.all()))
    if principal.is_limited or not cluster:
        raise Http404
    window = FigureParameters(request.GET, principal).window(cluster)
    history = window._replace(start=min(window.start, history_until(window.end).start))
    context = {
        "cluster": cluster,
        "advice": advise_on_nodes(cluster, history),
        "history_days": round(history.seconds / DAY),
    }
    return render(request, "figures/advice.html", context)


def _tiles_context(query: FiguresQuery, links: FigureLinks) -> dict[str, Any]:
    now, comparison, zone = query.headlines(), compare(query), query.cluster.zone
    tiles = tiles_of(now, comparison, targets_of(query.cluster, query.scope), links, query.scope)
    return {
        "period": window_name(query.window, zone),
        "gaps": gaps_in(now),
        "tiles": tiles,
        "compared_with": comparison_note(tiles, now, comparison, zone),
    }


def _split_table(query: FiguresQuery, by: str, links: FigureLinks) -> FigureTable:
    if by in PLACE_GROUPINGS:
        return place_table(query.places(by), by, links)
    return job_table(query.groups(by), query.all_jobs(), by, links)


def _figures_context(query: FiguresQuery, grain: Grain, by: str) -> dict[str, Any]:
    cluster, window, scope = query.cluster, query.window, query.scope
    links, figures = FigureLinks(cluster, window, scope), query.headlines()
    stopped = figures.interruptions
    runs = runs_during(cluster, window, scope).order_by("-gpu_hours_lost", "-pk")
    return {
        "cluster": cluster,
        "scope": scope,
        "narrowed_to": ", ".join(scope_words(scope).values()),
        "figures": figures,
        "episodes": query.episodes(),
        "tabs": figure_tabs(links, scope),
        **_tiles_context(query, links),
        "interruptions": {
            kind: linked(counted(count, "interruption"), count, links, RowsBehind("interruptions", "count", kind))
            for kind, count in (("infrastructure", stopped.infrastructure), ("unexplained", stopped.unexplained))
        },
        "panels": sorted(_panels(query, grain, links), key=lambda panel: panel.chart is None),
        "causes_link": links.page("reliability-causes"),
        "by": by,
        "groupings": {name: GROUP_NAMES.get(name, name) for name in groupings_for(scope)},
        "split_link": links.narrowed(by=by).page("reliability-split"),
        "split_note": "" if by in PLACE_GROUPINGS else NOTES["split"],
        "runs": None if scope.has_place else list(runs[:MAX_RUNS]),
        "all_runs": links.page("runs"),
        "advice_link": links.page("reliability-nodes") if scope.covers_nodes and not scope.has_place else None,
    }


def _panels(query: FiguresQuery, grain: Grain, links: FigureLinks) -> list[ChartPanel]:
    cluster, scope = query.cluster, query.scope
    trends = TrendCharts(query.trend(grain), cluster.zone, links, targets_of(cluster, scope))
    no_steps = "No job logged its training steps. Import jobs' output together with their records."
    no_repairs = "No repair is known in this period. Import node states or a table of outages."
    no_exposure, no_restarts = "Import job records or a node inventory.", "No interrupted run was seen to restart."
    panels = []
    if not scope.has_place:
        unproductive = trends.unproductive_hours()
        panels += [
            ChartPanel("Goodput", trends.goodput(), FORMULAS["goodput"], no_steps),
            ChartPanel("Training time that was not productive", unproductive, NOTES["unproductive"], no_steps),
        ]
    panels += [
        ChartPanel("Mean time between failures (MTBF)", trends.mtbf(), FORMULAS["mtbf"], no_exposure),
        ChartPanel("GPU-hours lost by jobs", trends.loss(), FORMULAS["gpu_hours_lost"], NO_LOSS),
    ]
    if scope.covers_nodes:
        panels += [
            ChartPanel("Mean time to repair (MTTR)", trends.mttr(), FORMULAS["mttr"], no_repairs),
            ChartPanel("Availability", trends.availability(), FORMULAS["availability"], "Import a node inventory."),
        ]
    panels.append(ChartPanel("Time to resume", trends.time_to_resume(), FORMULAS["time_to_resume"], no_restarts))
    if not scope.has_place:
        by_size, no_faults = (
            breakdowns.failure_by_size(query.by_size(), links),
            "No infrastructure fault stopped a job.",
        )
        panels.append(ChartPanel("A job's time to failure, by its size", by_size, NOTES["size"], no_faults))
    reviews = breakdowns.agreement(agreement_of(query.reviews), links)
    no_reviews = "Nobody has confirmed or overridden a diagnosis of this period."
    return [*panels, ChartPanel("How often reviewers confirmed the diagnosis", reviews, NOTES["agreement"], no_reviews)]
