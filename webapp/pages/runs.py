"""The list of runs, and the page of one run."""

from django import forms
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from ingest.models import Cluster
from reliability.filters import RunFilter
from reliability.metrics.intervals import share, utc_datetime
from reliability.metrics.timeline import GOODPUT_BUCKETS
from reliability.runs.queries import ranked, runs_during
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.charts.histories import run_timeline
from webapp.figures.headlines import BUCKET_NAMES, FORMULAS
from webapp.figures.numbers import period_name
from webapp.figures.parameters import (
    FigureLinks,
    FigureParameters,
    scope_words,
    visible_run,
)
from webapp.figures.windows import default_window, period_choices
from webapp.pages.cluster_choice import chosen_cluster
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import CheckboxField, PageFilter, search_field, select_field
from webapp.pagination import page_of

SCOPE_FILTERS = ("partition", "account", "user", "size")
DEFAULT_ORDER = "-gpu_hours_lost"
ORDER_NAMES = {
    DEFAULT_ORDER: "Most GPU-hours lost first",
    "-start": "Newest first",
    "goodput": "Lowest goodput first",
    "-goodput": "Highest goodput first",
    "-attempt_count": "Most job attempts first",
    "-gpus": "Most GPUs first",
}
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
    "lost_work": "Training that an interruption threw away, and time lost to a slowdown.",
    "recovery": "The stall, the queue and the restart after an interruption.",
    "startup": "Before the first step, and after a deliberate stop.",
    "parked": "Until the job was submitted again, or in the queue after a deliberate stop.",
    "unobserved": "The output does not show what the job did, or it was shutting down.",
}


class RunPageFilter(PageFilter, RunFilter):
    def page_fields(self) -> dict[str, forms.Field]:
        return {
            "q": search_field("Run, user, account, job, node or “Xid 48”"),
            "order": select_field("Order", list(ORDER_NAMES.items())),
            "thorough": CheckboxField(),
        }


@for_viewers
@require_safe
def run_list(request: HttpRequest) -> HttpResponseBase:
    principal, clusters = principal_of(request), list(Cluster.objects.all())
    if not (cluster := chosen_cluster(request, clusters)):
        return render(request, "figures/nothing.html", {"title": "Runs"})
    try:
        parameters = FigureParameters(request.GET, principal)
        window = parameters.window(cluster, default_window(cluster))
    except ValidationError as error:
        return render(request, "figures/nothing.html", {"title": "Runs", "errors": error.messages}, status=400)
    all_time = parameters.searches_all_time
    known = runs_during(cluster, None if all_time else window, parameters.scope)
    filters = RunPageFilter(request.GET, known, [cluster], limited=principal.is_limited)
    order = filters.value_of("order") or DEFAULT_ORDER
    runs = ranked(filters.qs, order)
    if wants_csv(request) and filters.is_valid():
        return csv_response("runs", RUN_COLUMNS, runs.order_by("-rank", "-pk"))
    context = {
        "cluster": cluster,
        "clusters": clusters,
        "filters": filters,
        "form": filters.form,
        "order": order,
        "narrowed_to": {name: words for name, words in scope_words(parameters.scope).items() if name in SCOPE_FILTERS},
        "kept": [(name, request.GET[name]) for name in ("from", "to", *SCOPE_FILTERS) if request.GET.get(name)],
        "period": None if all_time else period_name(utc_datetime(window.start), utc_datetime(window.end), cluster.zone),
        "presets": [one._replace(current=one.current and not all_time) for one in period_choices(cluster, window)],
        "page": page_of(runs, "rank", request.GET),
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
        "steps": [(one, step) for one in run.attempts for step in one.restart_steps],
        "timeline": run_timeline(run, row.cluster),
        "formula": FORMULAS["goodput"],
    }
    return render(request, "runs/detail.html", context)
