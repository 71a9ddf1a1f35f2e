"""Finding runs."""

from django.db.models import QuerySet

from ingest.models import Cluster
from reliability.figures.moments import at
from reliability.figures.scope import Scope
from reliability.metrics.intervals import Interval
from reliability.models import Run, Training


def runs_of(scope: Scope) -> QuerySet[Run]:
    """Those who see only some owners' jobs see no run that several owners share."""
    runs = Run.objects.filter(scope.of_slices()).select_related("cluster")
    return runs.filter(shared=False) if scope.owners else runs


def run_holding(attempt_id: int, scope: Scope) -> Run | None:
    return runs_of(scope).filter(pk__in=Training.objects.filter(pk=attempt_id).values("run_id")).first()


def runs_during(cluster: Cluster, window: Interval, scope: Scope) -> QuerySet[Run]:
    return runs_of(scope).filter(cluster=cluster, end__gte=at(window.start), start__lt=at(window.end))
