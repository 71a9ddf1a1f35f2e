"""The incidents and reviews of a window."""

from collections import Counter
from collections.abc import Sequence
from math import fsum
from typing import NamedTuple

import numpy as np
from django.db.models import Q, QuerySet, Sum
from msgspec.structs import replace

from ingest.models import Cluster
from reliability.figures.columns import Mask, Numbers, Packed, PackedTimes, columns_of, flag
from reliability.figures.scope import MetricsScope
from reliability.figures.types import Cause, ReviewAgreement
from reliability.figures.usage import UNEXPLAINED
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Incident, IncidentAttempt, Verdict

MAX_CAUSES = 50
MAX_ID_LOOKUPS = 5000  # up to this many incidents are looked up by id


class CauseIncidents(NamedTuple):
    """The incidents of one cause that began in a window."""

    cause: Cause
    ids: Numbers
    starts: Numbers
    are_failures: Mask


def incidents_in(cluster: Cluster, window: Interval) -> QuerySet[Incident]:
    """Those that began in it."""
    begun = Q(start__gte=utc_datetime(window.start), start__lt=utc_datetime(window.end))
    return Incident.objects.live().filter(begun, cluster=cluster, dismissed=False)


def incidents_by_cause(cluster: Cluster, window: Interval, scope: MetricsScope) -> list[CauseIncidents]:
    """Part of the fleet has only the incidents that struck its jobs, and is charged only those jobs' loss."""
    incidents = incidents_in(cluster, window).filter(scope.sub_domain_filter())
    if scope.is_whole_fleet:
        return _by_cause(incidents)
    # A join takes the database twice as long as reading both sides.
    theirs = IncidentAttempt.objects.filter(scope.job_filter(), incident__isnull=False)
    struck, losses = columns_of(theirs, "incident", "gpu_hours_lost")
    if len(struck) <= MAX_ID_LOOKUPS:
        incidents = incidents.filter(pk__among=struck.astype(int).tolist())
    struck, of_incident = np.unique(struck, return_inverse=True)
    lost, found = np.bincount(of_incident, losses), []
    for cause, ids, starts, are_failures in _by_cause(incidents):
        places = np.searchsorted(struck, ids).clip(max=len(struck) - 1)
        if (own := struck[places] == ids).any():
            charged = replace(cause, incidents=int(own.sum()), gpu_hours_lost=fsum(lost[places[own]].tolist()))
            found.append(CauseIncidents(charged, ids[own], starts[own], are_failures[own]))
    return found


def _by_cause(incidents: QuerySet[Incident]) -> list[CauseIncidents]:
    rows = incidents.values_list("sub_domain", "cause").annotate(
        lost=Sum("gpu_hours_lost"),
        ids=Packed("pk"),
        starts=PackedTimes("start"),
        flags=Packed(flag(Q(is_failure=True))),
    )
    return [
        CauseIncidents(Cause(sub_domain, cause, len(ids), lost), ids, starts, flags == 1)
        for sub_domain, cause, lost, ids, starts, flags in rows
    ]


def counts_by_period(periods: Sequence[Interval], begun: Sequence[CauseIncidents]) -> tuple[list[int], list[int]]:
    """Each period's failures, and its other incidents that are unexplained."""

    def counts(starts: list[Numbers]) -> list[int]:
        places = np.searchsorted([period.start for period in periods[1:]], np.concatenate([[], *starts]), "right")
        return list(map(int, np.bincount(places, minlength=len(periods))))

    unexplained = [one.starts[~one.are_failures] for one in begun if one.cause.sub_domain in UNEXPLAINED]
    return counts([one.starts[one.are_failures] for one in begun]), counts(unexplained)


def top_causes(begun: Sequence[CauseIncidents]) -> list[Cause]:
    """The costliest and the commonest, costliest first."""
    causes = sorted((one.cause for one in begun), key=lambda one: (-one.gpu_hours_lost, -one.incidents, one.cause))
    commonest = set(sorted(causes, key=lambda one: -one.incidents)[:MAX_CAUSES])
    return [cause for rank, cause in enumerate(causes) if rank < MAX_CAUSES or cause in commonest]


def agreement_in(cluster: Cluster, window: Interval, scope: MetricsScope) -> list[ReviewAgreement]:
    """An incident counts once, however many attempts it has, and as corrected if any of them was."""
    standing = Verdict.objects.filter(
        scope.job_filter(),
        cluster=cluster,
        when__gte=utc_datetime(window.start),
        when__lt=utc_datetime(window.end),
        override__isnull=False,
        override__diagnosis__isnull=False,
    )
    confirmed: dict[tuple[str, int], bool] = {}
    rows = standing.values_list(
        "override__diagnosis__body__sub_domain", "grouping__incident", "attempt", "override__confirms"
    )
    for engine, incident, attempt, confirms in rows:
        if scope.sub_domain in ("", engine):
            key = engine, incident or -attempt
            confirmed[key] = confirms and confirmed.get(key, True)
    counts = Counter((engine, agreed) for (engine, _), agreed in confirmed.items())
    return [
        ReviewAgreement(name, counts[name, True], counts[name, False]) for name in sorted({name for name, _ in counts})
    ]
