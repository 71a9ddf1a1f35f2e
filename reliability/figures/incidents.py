"""The incident counts, causes and review results of a window."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from math import fsum
from typing import NamedTuple

import numpy as np
from django.db.models import Q, QuerySet, Sum
from more_itertools import map_reduce
from msgspec import Struct

from ingest.models import Cluster
from reliability.figures.columns import Mask, Numbers, Packed, PackedTimes, columns_of
from reliability.figures.scope import FiguresScope
from reliability.figures.types import Cause, ReviewAgreement
from reliability.figures.usage import UNEXPLAINED
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Incident, IncidentAttempt, Verdict

MAX_CAUSES = 50
MAX_ID_LOOKUPS = 5000  # up to this many incidents are looked up by id


class CauseIncidents(NamedTuple):
    """The incidents of one cause that began in a window: either those that are failures, or the others."""

    sub_domain: str
    cause: str
    are_failures: bool
    gpu_hours_lost: float
    starts: Numbers
    ids: Numbers  # in the order of `starts`; it may be empty unless these are failures


class ScopeLosses(NamedTuple):
    """The sorted ids of all incidents that hit a scope's jobs, and what those jobs lost in each."""

    incidents: Numbers
    gpu_hours: Numbers

    def narrowed(self, incidents: QuerySet[Incident]) -> QuerySet[Incident]:
        """It may still hold other incidents, because a join takes the database twice as long as reading both sides."""
        few = len(self.incidents) <= MAX_ID_LOOKUPS
        return incidents.filter(pk__among=self.incidents.astype(int).tolist()) if few else incidents

    def among(self, ids: Numbers) -> tuple[Mask, Numbers]:
        """Which of these incidents hit the scope's jobs, and what the jobs lost in each of those."""
        indexes = np.searchsorted(self.incidents, ids).clip(max=len(self.incidents) - 1)
        hit = self.incidents[indexes] == ids
        return hit, self.gpu_hours[indexes[hit]]


class Review(Struct, frozen=True):
    """An incident counts once, and as corrected if any of its attempts was."""

    diagnosed: str  # the engine's sub-domain
    incident: int | None
    attempt: int
    ended: datetime
    confirmed: bool


def incidents_in(cluster: Cluster, window: Interval) -> QuerySet[Incident]:
    """The live, undismissed incidents that began in the window."""
    in_window = Q(start__gte=utc_datetime(window.start), start__lt=utc_datetime(window.end))
    return Incident.objects.live().filter(in_window, cluster=cluster, dismissed=False)


def losses_of(scope: FiguresScope) -> ScopeLosses:
    attempts = IncidentAttempt.objects.filter(scope.job_filter(), incident__isnull=False)
    incidents, losses = columns_of(attempts, "incident", "gpu_hours_lost")
    incidents, of_incident = np.unique(incidents, return_inverse=True)
    return ScopeLosses(incidents, np.bincount(of_incident, losses).astype(float))


def incidents_by_cause(incidents: QuerySet[Incident], *, all_ids: bool = False) -> list[CauseIncidents]:
    ids = Packed("pk", filter=None if all_ids else Q(is_failure=True))
    rows = incidents.values_list("sub_domain", "cause", "is_failure").annotate(
        lost=Sum("gpu_hours_lost"), starts=PackedTimes("start"), ids=ids
    )
    return [CauseIncidents(*row) for row in rows]


def scope_incidents_by_cause(incidents: QuerySet[Incident], losses: ScopeLosses) -> list[CauseIncidents]:
    """Only the incidents that hit a scope's jobs, with only those jobs' loss."""
    found = []
    for group in incidents_by_cause(losses.narrowed(incidents), all_ids=True):
        hit, lost = losses.among(group.ids)
        if hit.any():
            found.append(
                group._replace(gpu_hours_lost=fsum(lost.tolist()), ids=group.ids[hit], starts=group.starts[hit])
            )
    return found


def counts_by_period(periods: Sequence[Interval], groups: Sequence[CauseIncidents]) -> tuple[list[int], list[int]]:
    """Each period's number of failures, and its number of other, unexplained incidents."""

    def counts(starts: list[Numbers]) -> list[int]:
        indexes = np.searchsorted([period.start for period in periods[1:]], np.concatenate([[], *starts]), "right")
        return list(map(int, np.bincount(indexes, minlength=len(periods))))

    unexplained = [group.starts for group in groups if not group.are_failures and group.sub_domain in UNEXPLAINED]
    return counts([group.starts for group in groups if group.are_failures]), counts(unexplained)


def top_causes(groups: Sequence[CauseIncidents]) -> list[Cause]:
    """The costliest causes and the most frequent causes together, sorted by cost."""
    causes = [
        Cause(sub_domain, cause, sum(len(part.starts) for part in parts), sum(part.gpu_hours_lost for part in parts))
        for (sub_domain, cause), parts in map_reduce(groups, lambda group: (group.sub_domain, group.cause)).items()
    ]
    causes.sort(key=lambda entry: (-entry.gpu_hours_lost, -entry.incidents, entry.cause))
    most_frequent = set(sorted(causes, key=lambda entry: -entry.incidents)[:MAX_CAUSES])
    return [cause for rank, cause in enumerate(causes) if rank < MAX_CAUSES or cause in most_frequent]


def reviews_of(verdicts: QuerySet[Verdict], window: Interval, sub_domain: str) -> list[Review]:
    """The reviews of the attempts that ended in the window. `sub_domain` is what the engine had said."""
    overridden = verdicts.filter(
        when__gte=utc_datetime(window.start),
        when__lt=utc_datetime(window.end),
        override__isnull=False,
        override__diagnosis__isnull=False,
    )
    rows = overridden.values_list(
        "override__diagnosis__body__sub_domain", "grouping__incident", "attempt", "when", "override__confirms"
    )
    reviews = [Review(*row) for row in rows if sub_domain in ("", row[0])]
    together = map_reduce(reviews, lambda review: (review.diagnosed, review.incident or -review.attempt))
    return [min(alike, key=lambda review: (review.confirmed, review.attempt)) for alike in together.values()]


def agreement_of(reviews: Sequence[Review]) -> list[ReviewAgreement]:
    counts = Counter((review.diagnosed, review.confirmed) for review in reviews)
    return [
        ReviewAgreement(name, counts[name, True], counts[name, False]) for name in sorted({name for name, _ in counts})
    ]
