"""Finding runs."""

from django.db.models import QuerySet

from ingest.models import Cluster
from reliability.figures.scope import MetricsScope
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Run, Training


def runs_of(scope: MetricsScope) -> QuerySet[Run]:
    """Those who see only some owners' jobs see no run that several owners share."""
    runs = Run.objects.filter(scope.rollup_filter()).select_related("cluster")
    return runs.filter(shared=False) if scope.owners else runs


def run_holding(attempt_id: int, scope: MetricsScope) -> Run | None:
    return runs_of(scope).filter(pk__in=Training.objects.filter(pk=attempt_id).values("run_id")).first()


def runs_during(cluster: Cluster, window: Interval, scope: MetricsScope) -> QuerySet[Run]:
    return runs_of(scope).filter(
        cluster=cluster, end__gte=utc_datetime(window.start), start__lt=utc_datetime(window.end)
    )
