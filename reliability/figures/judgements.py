"""The incidents and reviews of a window."""

from collections import Counter

from django.db.models import Count, Q, QuerySet, Sum

from ingest.models import Cluster
from reliability.figures.fleet import at
from reliability.figures.scope import Scope
from reliability.figures.types import Agreement, Cause
from reliability.metrics.intervals import Interval
from reliability.models import Incident, Verdict

MOST_CAUSES = 50


def incidents_in(cluster: Cluster, window: Interval, scope: Scope) -> QuerySet[Incident]:
    """Those that began in it and, unless the scope is the whole fleet, struck one of its jobs."""
    begun = Q(start__gte=at(window.start), start__lt=at(window.end))
    incidents = Incident.objects.live().filter(begun, scope.of_sub_domain(), cluster=cluster, dismissed=False)
    if scope.is_whole_fleet:
        return incidents
    struck = Verdict.objects.filter(scope.of_jobs(), incident__isnull=False)
    return incidents.filter(pk__in=struck.values("incident"))


def causes_of(incidents: QuerySet[Incident], scope: Scope) -> list[Cause]:
    """The costliest and the commonest, costliest first. Part of the fleet is charged only its own jobs' loss."""
    if scope.is_whole_fleet:
        rows = list(incidents.values_list("sub_domain", "cause").annotate(Count("pk"), Sum("gpu_hours_lost")))
    else:
        verdicts = Verdict.objects.filter(scope.of_jobs(), incident__isnull=False, incident__in=incidents)
        grouped = verdicts.values_list("incident__sub_domain", "incident__cause")
        rows = list(grouped.annotate(Count("incident", distinct=True), Sum("gpu_hours_lost")))
    causes = sorted((Cause(*row) for row in rows), key=lambda one: (-one.gpu_hours_lost, -one.incidents, one.cause))
    commonest = set(sorted(causes, key=lambda one: -one.incidents)[:MOST_CAUSES])
    return [cause for rank, cause in enumerate(causes) if rank < MOST_CAUSES or cause in commonest]


def agreement_in(cluster: Cluster, window: Interval, scope: Scope) -> list[Agreement]:
    """An incident counts once, however many attempts it has, and as corrected if any of them was."""
    standing = Verdict.objects.filter(
        scope.of_jobs(),
        cluster=cluster,
        when__gte=at(window.start),
        when__lt=at(window.end),
        override__isnull=False,
        override__diagnosis__isnull=False,
    )
    confirmed: dict[tuple[str, int], bool] = {}
    rows = standing.values_list("override__diagnosis__body__sub_domain", "incident", "attempt", "override__confirms")
    for engine, incident, attempt, confirms in rows:
        if scope.sub_domain in ("", engine):
            key = engine, incident or -attempt
            confirmed[key] = confirms and confirmed.get(key, True)
    counts = Counter((engine, agreed) for (engine, _), agreed in confirmed.items())
    return [Agreement(name, counts[name, True], counts[name, False]) for name in sorted({name for name, _ in counts})]
