"""The list of runs, and a run's page."""

from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from ingest.models import Cluster
from reliability.figures.moments import at
from reliability.figures.windows import last_days
from reliability.metrics.intervals import share
from reliability.metrics.timeline import IN_RATIO
from reliability.runs.listing import runs_during
from webapp.accounts.permissions import principal_of
from webapp.charts.reliability_links import Links
from webapp.charts.run_timeline import run_timeline
from webapp.figures.asking import Question, run_asked_for
from webapp.figures.headlines import BUCKET_NAMES, FORMULAS
from webapp.figures.numbers import period_name
from webapp.pages.csv_lists import ROWS_A_PIECE, attributes, csv_response, wants_csv
from webapp.pages.figures.framing import last_day_shown
from webapp.pages.figures.reliability import DEFAULT_DAYS
from webapp.pages.filters import chosen_cluster
from webapp.pages.guards import for_viewers
from webapp.paging import page_of

COLUMNS = {
    **attributes("id", "name", "user", "account", "partition", "gpus", start_utc="start", end_utc="end"),
    **attributes("goodput", "gpu_hours_lost", attempts="attempt_count"),
}
TIES = {
    "run_id": "Same run id",
    "requeue": "Requeued",
    "checkpoint": "Loaded its checkpoint",
    "resubmission": "Resubmitted",
}


@for_viewers
@require_safe
def run_list(request: HttpRequest) -> HttpResponseBase:
    if not (cluster := chosen_cluster(list(Cluster.objects.all()), request.GET.get("cluster", ""))):
        return render(request, "figures/nothing.html", {"title": "Runs"})
    try:
        question = Question(request.GET, principal_of(request))
        window = question.window(cluster, last_days(DEFAULT_DAYS, cluster.zone, last_day_shown(cluster)))
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": "Runs", "errors": error.messages}, status=400)
    runs = runs_during(cluster, window, question.scope)
    if wants_csv(request):
        return csv_response("runs", COLUMNS, runs.order_by("-gpu_hours_lost", "-pk").iterator(ROWS_A_PIECE))
    context = {
        "cluster": cluster,
        "scope": question.scope,
        "period": period_name(at(window.start), at(window.end), cluster.zone),
        "page": page_of(runs, "gpu_hours_lost", request.GET),
        "figures_link": Links(cluster, window, question.scope).page("reliability"),
    }
    return render(request, "figures/runs.html", context)


@for_viewers
@require_safe
def run_page(request: HttpRequest, pk: int) -> HttpResponse:
    if not (found := run_asked_for(pk, principal_of(request))):
        raise Http404
    row, run = found
    if run.id != pk:
        return redirect("run", run.id)
    wall = sum(run.hours.values())
    context = {
        "cluster": row.cluster,
        "row": row,
        "run": run,
        "wall_hours": wall,
        "buckets": [
            (name, run.hours[key], run.gpu_hours[key], share(run.hours[key], wall), key in IN_RATIO)
            for key, name in BUCKET_NAMES.items()
        ],
        "attempts": [(attempt, TIES.get(attempt.tie or "", "")) for attempt in run.attempts],
        "timeline": run_timeline(run, row.cluster),
        "formula": FORMULAS["goodput"],
    }
    return render(request, "figures/run.html", context)
