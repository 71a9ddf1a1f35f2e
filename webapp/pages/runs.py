"""The list of runs, and the page of one run."""

from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from ingest.models import Cluster
from reliability.figures.scope import last_days
from reliability.metrics.intervals import share, utc_datetime
from reliability.metrics.timeline import GOODPUT_BUCKETS
from reliability.runs.queries import runs_during
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.charts.histories import run_timeline
from webapp.figures.headlines import BUCKET_NAMES, FORMULAS
from webapp.figures.numbers import period_name
from webapp.figures.parameters import (
    FigureLinks,
    FigureParameters,
    visible_run,
)
from webapp.figures.windows import last_day_shown
from webapp.pages.cluster_choice import chosen_cluster
from webapp.pages.csv_export import BATCH_SIZE, attributes, csv_response, wants_csv
from webapp.pagination import page_of

DEFAULT_DAYS = 28
RUN_COLUMNS = {
    **attributes("id", "name", "user", "account", "partition", "gpus", start_utc="start", end_utc="end"),
    **attributes("goodput", "gpu_hours_lost", attempts="attempt_count"),
}
RUN_LINK_NAMES = {
    "run_id": "It printed the same run id",
    "requeue": "The job was requeued",
    "checkpoint": "It loaded the run's checkpoint",
    "resubmission": "The same job was submitted again",
}
BUCKET_MEANINGS = {
    "productive": "Training whose result was kept.",
    "checkpoint": "Training stood still for a save.",
    "lost_work": "Training after the last checkpoint, which an interruption threw away.",
    "recovery": "The stall, the queue and the restart after an interruption.",
    "startup": "Before the first step, and after a deliberate stop.",
    "parked": "Until the job was submitted again, or in the queue after a deliberate stop.",
    "unobserved": "The output does not show what the job did, or it was shutting down.",
}


@for_viewers
@require_safe
def run_list(request: HttpRequest) -> HttpResponseBase:
    if not (cluster := chosen_cluster(request, list(Cluster.objects.all()))):
        return render(request, "figures/nothing.html", {"title": "Runs"})
    try:
        parameters = FigureParameters(request.GET, principal_of(request))
        window = parameters.window(cluster, last_days(DEFAULT_DAYS, cluster.zone, last_day_shown(cluster)))
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": "Runs", "errors": error.messages}, status=400)
    runs = runs_during(cluster, window, parameters.scope)
    if wants_csv(request):
        return csv_response("runs", RUN_COLUMNS, runs.order_by("-gpu_hours_lost", "-pk").iterator(BATCH_SIZE))
    context = {
        "cluster": cluster,
        "scope": parameters.scope,
        "period": period_name(utc_datetime(window.start), utc_datetime(window.end), cluster.zone),
        "page": page_of(runs, "gpu_hours_lost", request.GET),
        "figures_link": FigureLinks(cluster, window, parameters.scope).page("reliability"),
    }
    return render(request, "runs/list.html", context)


@for_viewers
@require_safe
def run_page(request: HttpRequest, pk: int) -> HttpResponse:
    if not (found := visible_run(pk, principal_of(request))):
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
            (name, BUCKET_MEANINGS[key], hours, run.gpu_hours[key], share(hours, wall), key in GOODPUT_BUCKETS)
            for key, name in BUCKET_NAMES.items()
            for hours in [run.hours[key]]
        ],
        "attempts": [(attempt, RUN_LINK_NAMES.get(attempt.tie or "", "")) for attempt in run.attempts],
        "timeline": run_timeline(run, row.cluster),
        "formula": FORMULAS["goodput"],
    }
    return render(request, "runs/detail.html", context)
