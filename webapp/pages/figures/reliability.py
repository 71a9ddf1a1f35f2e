"""The Reliability page."""

from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from attribution.words import SubDomain
from ingest.models import Cluster
from reliability.figures.node_advice import advise_on_nodes, history_until
from reliability.figures.reckoning import GROUPINGS, Reckoning
from reliability.figures.types import Figures
from reliability.figures.windows import last_days
from reliability.metrics.intervals import DAY
from reliability.metrics.ledger import SIZE_STEP, SMALLEST_SIZE
from reliability.metrics.periods import Grain, preceding
from reliability.runs.listing import runs_during
from webapp.accounts.permissions import principal_of
from webapp.charts import breakdowns
from webapp.charts.figure import Chart
from webapp.charts.reliability_links import Links, moment_in
from webapp.charts.trends import Trends
from webapp.figures.asking import MOST_PERIODS, Question
from webapp.figures.formats import FORMATS
from webapp.figures.headlines import FORMULAS, gaps_in
from webapp.figures.numbers import period_name, size_name
from webapp.pages.figures.framing import last_day_shown, tiles_of
from webapp.pages.filters import chosen_cluster
from webapp.pages.guards import for_viewers
from webapp.pages.words import Chip

DEFAULT_DAYS, MOST_BY_DAY = 28, 45
PRESETS = {7: "Week", 28: "4 weeks", 91: "13 weeks", 364: "Year"}
DOWNLOADS = {"csv": ("text/csv", "csv"), "json": ("application/json", "json"), "markdown": ("text/markdown", "md")}
MOST_RUNS = 8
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


class Panel(NamedTuple):
    title: str
    chart: Chart | None
    formula: str
    empty: str  # how to fill it


@for_viewers
@require_safe
def reliability_page(request: HttpRequest) -> HttpResponse:
    clusters = list(Cluster.objects.all())
    if not (cluster := chosen_cluster(clusters, request.GET.get("cluster", ""))):
        return render(request, "figures/nothing.html", {"title": "Reliability"})
    zone, last_day = cluster.zone, last_day_shown(cluster)
    try:
        question = Question(request.GET, principal_of(request))
        reckoning = question.reckoning(cluster, last_days(DEFAULT_DAYS, zone, last_day))
        grain = question.grain or (Grain.DAY if reckoning.window.seconds <= MOST_BY_DAY * DAY else Grain.WEEK)
        if reckoning.window.seconds > MOST_PERIODS * 7 * DAY:
            raise ValidationError(f"A chart has at most {MOST_PERIODS} weeks. Shorten the window.")
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": "Reliability", "errors": error.messages}, status=400)
    by, window = question.by or "account", reckoning.window
    figures = reckoning.figures(grain, by)
    if (form := request.GET.get("format", "")) in DOWNLOADS:
        media_type, suffix = DOWNLOADS[form]
        headers = {"Content-Disposition": f'attachment; filename="reliability-{cluster.name}.{suffix}"'}
        return HttpResponse(FORMATS[form](figures), content_type=f"{media_type}; charset=utf-8", headers=headers)
    presets = {name: last_days(days, zone, last_day) for days, name in PRESETS.items()}
    context = {
        "clusters": clusters,
        "ends": [moment_in(time, zone) for time in window],
        "presets": [(name, *(moment_in(time, zone) for time in one), one == window) for name, one in presets.items()],
        "sizes": [(size, size_name(size)) for size in (SMALLEST_SIZE * SIZE_STEP**power for power in range(8))],
        "chips": [Chip(name, None) for name in SubDomain if name is not SubDomain.NONE],
        "grain": grain,
        "groupings": GROUPINGS,
        **_shown(reckoning, figures, by),
    }
    return render(request, "figures/reliability.html", context)


@for_viewers
@require_safe
def advice_part(request: HttpRequest) -> HttpResponse:
    """It reads at least 90 days whatever the window, so the page asks for it afterwards."""
    principal = principal_of(request)
    cluster = chosen_cluster(list(Cluster.objects.all()), request.GET.get("cluster", ""))
    if principal.is_limited or not cluster:
        raise Http404
    try:
        window = Question(request.GET, principal).window(cluster)
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": "Reliability", "errors": error.messages}, status=400)
    history = window._replace(start=min(window.start, history_until(window.end).start))
    context = {
        "cluster": cluster,
        "advice": advise_on_nodes(cluster, history),
        "history_days": round(history.seconds / DAY),
    }
    return render(request, "figures/advice.html", context)


def _shown(reckoning: Reckoning, figures: Figures, by: str) -> dict[str, Any]:
    cluster, window, scope = reckoning.cluster, reckoning.window, reckoning.scope
    links = Links(cluster, window, scope)
    earlier = preceding(window, cluster.zone)
    before = Reckoning(cluster, earlier, scope).headlines() if earlier.seconds and earlier.start > 0 else None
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
            (breakdowns.group_name(group, by), group, links.page("reliability", **own), links.going_on(None, **own))
            for group in figures.groups or ()
            if group.goodput.allocated_gpu_hours or group.gpu_hours_lost
            for own in [{by: group.name}]
        ],
        "runs": list(runs_during(cluster, window, scope).order_by("-gpu_hours_lost", "-pk")[:MOST_RUNS]),
        "all_runs": links.page("runs"),
        "advice_link": links.page("reliability-nodes") if scope.is_whole_fleet else None,
    }


def _panels(figures: Figures, links: Links, cluster: Cluster, *, whole_fleet: bool) -> list[Panel]:
    trends = Trends(figures.trend or [], cluster.zone, links)
    no_steps = "No job showed its steps. Import jobs' output with their records."
    no_outages = "No fault outage is known here. Import node states or a table of outages."
    no_incidents = "No incident began in this period."
    by_count, by_loss = (breakdowns.pareto(figures.causes, links, figures.cost, by_loss=one) for one in (False, True))
    panels = [
        Panel("Goodput", trends.goodput(), FORMULAS["goodput"], no_steps),
        Panel("Where the rest went, in GPU-hours", trends.rest(), NOTES["rest"], no_steps),
        Panel("MTBF, in GPU-hours", trends.mtbf(), FORMULAS["mtbf"], "Import job records or a node inventory."),
        Panel(
            "GPU-hours lost by jobs", trends.loss(), FORMULAS["gpu_hours_lost"], "No job is known to have lost work."
        ),
    ]
    if whole_fleet:
        panels += [
            Panel("MTTR", trends.mttr(), FORMULAS["mttr"], no_outages),
            Panel("Availability", trends.availability(), FORMULAS["availability"], "Import a node inventory."),
        ]
    return [
        *panels,
        Panel("Causes, by count", by_count, NOTES["causes"], no_incidents),
        Panel(f"Causes, by {'cost' if figures.cost else 'GPU-hours lost'}", by_loss, NOTES["causes"], no_incidents),
        Panel("Time to resume", trends.time_to_resume(), FORMULAS["time_to_resume"], "No run was seen to resume."),
        Panel(
            "Time to failure, by job size",
            breakdowns.failure_by_size(figures.by_size, links),
            NOTES["size"],
            "No infrastructure fault stopped a job in this period.",
        ),
        Panel(
            "How often reviewers agreed with the engine",
            breakdowns.agreement(figures.agreement, links),
            NOTES["agreement"],
            "Nobody has confirmed or overridden a verdict of this period.",
        ),
    ]
