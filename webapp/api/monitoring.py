"""Health checks for load balancers, and Prometheus metrics."""

import logging
from collections.abc import Iterator

from django.core.files.storage import default_storage
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from rest_framework.request import Request
from rest_framework.views import APIView

from ingest.models import Cluster
from ingest.outbox.entries import backlog
from ingest.store.free_space import takes_uploads
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import FiguresScope, last_days
from reliability.figures.types import Headlines
from reliability.metrics.intervals import HOUR
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.policies import AnyFormat
from webapp.figures.parameters import owners_for

logger = logging.getLogger(__name__)

WINDOW_DAYS = (7, 28)
# Each gauge's name with its help text, and the label that it has beside `cluster` and `window`.
GAUGES = {
    "failures": ("Incidents that are infrastructure or hold a fault outage.", ""),
    "unexplained_incidents": ("Other incidents, ambiguous or unattributed.", ""),
    "availability_ratio": ("Time up, of time up and fault downtime.", ""),
    "mtbf_gpu_seconds": ("GPU time between failures, and the bounds of its 95% interval.", "estimate"),
    "mtbf_cluster_seconds": ("Time between failures anywhere in the cluster.", ""),
    "mttr_seconds": ("The length of finished fault outages.", "statistic"),
    "open_repairs": ("Fault outages that have not ended.", ""),
    "time_to_resume_seconds": ("From a run's last progress to its next.", "statistic"),
    "goodput_ratio": ("Productive GPU time, of that and checkpoints, lost work and recovery.", ""),
    "goodput_measured_ratio": ("The share of allocated GPU time that goodput was measured on.", ""),
    "job_gpu_seconds": ("Where jobs' GPU time went.", "bucket"),
    "job_loss_gpu_seconds": ("Lost work and recovery, measured and estimated.", "sub_domain"),
    "capacity_loss_gpu_seconds": ("Fault downtime.", ""),
    "coverage_ratio": ("The share of the window that a source has covered.", "source"),
}


@never_cache
@require_safe
def health(request: HttpRequest) -> JsonResponse:
    """The health checks need no token, so they give counts and name nothing."""
    try:
        return JsonResponse({"status": "ok", "work": backlog()._asdict(), "takes_uploads": takes_uploads()})
    except DatabaseError:
        return JsonResponse({"status": "the database cannot be reached"}, status=503)


@never_cache
@require_safe
def readiness(request: HttpRequest) -> JsonResponse:
    """Redis is not asked, since work goes on without it."""
    try:
        default_storage.listdir("")
    except OSError as error:
        logger.warning("The evidence store cannot be reached: %s", error)
        return JsonResponse({"status": "the evidence store cannot be reached"}, status=503)
    return health(request)


class MetricsView(APIView):
    permission_classes = [CanRead]
    content_negotiation_class = AnyFormat
    schema = None

    def get(self, request: Request) -> HttpResponse:
        registry, scope = CollectorRegistry(), FiguresScope(owners=owners_for(principal_of(request)))
        gauges = {
            name: Gauge(f"firstfault_{name}", text, ["cluster", "window", *filter(None, [label])], registry=registry)
            for name, (text, label) in GAUGES.items()
        }
        for cluster in Cluster.objects.all():
            for days in WINDOW_DAYS:
                headlines = FiguresQuery(cluster, last_days(days, cluster.zone), scope).headlines()
                for name, label, value in _samples(headlines):
                    if value is not None:
                        gauge = gauges[name].labels(cluster.name, f"{days}d", *filter(None, [label]))
                        gauge.set(value * HOUR if name.endswith("_seconds") else value)
        _add_backlog(registry)
        return HttpResponse(generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8")


def _add_backlog(registry: CollectorRegistry) -> None:
    work = backlog()
    items = Gauge("firstfault_work_items", "Items of work.", ["state"], registry=registry)
    for state, count in (("waiting", work.waiting), ("running", work.running), ("failed", work.failed)):
        items.labels(state).set(count)
    age = Gauge("firstfault_work_oldest_seconds", "How long the first item in line has waited.", registry=registry)
    age.set(work.oldest_seconds)


def _samples(figures: Headlines) -> Iterator[tuple[str, str, float | None]]:
    """Times are in hours."""
    yield "failures", "", figures.failures
    yield "unexplained_incidents", "", figures.unexplained
    yield "availability_ratio", "", figures.availability
    lower, upper = figures.mtbf.gpu_hours_interval or (None, None)
    for estimate, value in (("point", figures.mtbf.gpu_hours), ("lower", lower), ("upper", upper)):
        yield "mtbf_gpu_seconds", estimate, value
    yield "mtbf_cluster_seconds", "", figures.mtbf.cluster_hours
    for statistic in ("mean", "median", "p90"):
        yield "mttr_seconds", statistic, getattr(figures.mttr, f"{statistic}_hours")
        yield "time_to_resume_seconds", statistic, getattr(figures.time_to_resume, f"{statistic}_hours")
    yield "open_repairs", "", figures.mttr.open
    yield "goodput_ratio", "", figures.goodput.ratio
    yield "goodput_measured_ratio", "", figures.goodput.measured_share
    yield from (("job_gpu_seconds", *pair) for pair in figures.goodput.gpu_hours.items())
    yield from (("job_loss_gpu_seconds", *pair) for pair in figures.gpu_hours_lost.jobs_by_sub_domain.items())
    yield "capacity_loss_gpu_seconds", "", figures.gpu_hours_lost.capacity
    yield "coverage_ratio", "jobs", figures.coverage.jobs
    yield "coverage_ratio", "nodes", figures.coverage.nodes
