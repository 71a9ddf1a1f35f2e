"""The incident counts, causes and review results of a window."""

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
    """The live, undismissed incidents that began in the window."""
    in_window = Q(start__gte=utc_datetime(window.start), start__lt=utc_datetime(window.end))
    return Incident.objects.live().filter(in_window, cluster=cluster, dismissed=False)


def incidents_by_cause(cluster: Cluster, window: Interval, scope: MetricsScope) -> list[CauseIncidents]:
    """A scope narrower than the fleet gets only the incidents that hit its jobs, and only those jobs' loss."""
    incidents = incidents_in(cluster, window).filter(scope.sub_domain_filter())
    if scope.is_whole_fleet:
        return _by_cause(incidents)
    # A join takes the database twice as long as reading both sides.
    verdicts = IncidentAttempt.objects.filter(scope.job_filter(), incident__isnull=False)
    affected, losses = columns_of(verdicts, "incident", "gpu_hours_lost")
    if len(affected) <= MAX_ID_LOOKUPS:
        incidents = incidents.filter(pk__among=affected.astype(int).tolist())
    affected, of_incident = np.unique(affected, return_inverse=True)
    lost, found = np.bincount(of_incident, losses), []
    for cause, ids, starts, are_failures in _by_cause(incidents):
        indexes = np.searchsorted(affected, ids).clip(max=len(affected) - 1)
        if (in_scope := affected[indexes] == ids).any():
            charged = replace(
                cause, incidents=int(in_scope.sum()), gpu_hours_lost=fsum(lost[indexes[in_scope]].tolist())
            )
            found.append(CauseIncidents(charged, ids[in_scope], starts[in_scope], are_failures[in_scope]))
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


def counts_by_period(periods: Sequence[Interval], groups: Sequence[CauseIncidents]) -> tuple[list[int], list[int]]:
    """Each period's number of failures, and its number of other, unexplained incidents."""

    def counts(starts: list[Numbers]) -> list[int]:
        indexes = np.searchsorted([period.start for period in periods[1:]], np.concatenate([[], *starts]), "right")
        return list(map(int, np.bincount(indexes, minlength=len(periods))))

    unexplained = [group.starts[~group.are_failures] for group in groups if group.cause.sub_domain in UNEXPLAINED]
    return counts([group.starts[group.are_failures] for group in groups]), counts(unexplained)


def top_causes(groups: Sequence[CauseIncidents]) -> list[Cause]:
    """The costliest causes and the most frequent causes together, sorted by cost."""
    causes = sorted(
        (entry.cause for entry in groups), key=lambda entry: (-entry.gpu_hours_lost, -entry.incidents, entry.cause)
    )
    most_frequent = set(sorted(causes, key=lambda entry: -entry.incidents)[:MAX_CAUSES])
    return [cause for rank, cause in enumerate(causes) if rank < MAX_CAUSES or cause in most_frequent]


def agreement_in(cluster: Cluster, window: Interval, scope: MetricsScope) -> list[ReviewAgreement]:
    """Count confirmations and corrections. An incident counts once, and as corrected if any of its attempts was."""
    overridden = Verdict.objects.filter(
        scope.job_filter(),
        cluster=cluster,
        when__gte=utc_datetime(window.start),
        when__lt=utc_datetime(window.end),
        override__isnull=False,
        override__diagnosis__isnull=False,
    )
    confirmed: dict[tuple[str, int], bool] = {}
    rows = overridden.values_list(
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
