"""The incident counts, causes and review results of a window."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from math import fsum
from typing import NamedTuple

import numpy as np
from django.db.models import Count, Q, QuerySet, Sum
from more_itertools import map_reduce
from msgspec import Struct

from ingest.models import Cluster
from reliability.figures.columns import Mask, Numbers, Packed, PackedTimes, arrays_of, columns_of, falls_in
from reliability.figures.scope import FiguresScope
from reliability.figures.types import Cause, ReviewAgreement
from reliability.figures.usage import UNEXPLAINED
from reliability.incidents.struck import swap_faults
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Incident, IncidentAttempt, Verdict

MAX_CAUSES = 50
MAX_ID_LOOKUPS = 5000  # up to this many incidents are looked up by id
KINDS = {"failures": Q(is_failure=True), "unexplained": Q(is_failure=False, sub_domain__in=UNEXPLAINED)}


class IncidentTimes(NamedTuple):
    """When a window's failures began, with their ids in the same order, and when its unexplained incidents did."""

    failure_ids: Numbers
    failures: Numbers
    unexplained: Numbers

    def during(self, window: Interval) -> "IncidentTimes":
        failed, unclear = falls_in(window, self.failures), falls_in(window, self.unexplained)
        return IncidentTimes(self.failure_ids[failed], self.failures[failed], self.unexplained[unclear])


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
    attempts = IncidentAttempt.objects.filter(scope.job_filter())
    parts = (attempts.filter(incident__isnull=False), swap_faults(attempts))
    incidents, losses = np.hstack([columns_of(rows, "incident", "gpu_hours_lost") for rows in parts])
    incidents, of_incident = np.unique(incidents, return_inverse=True)
    return ScopeLosses(incidents, np.bincount(of_incident, losses).astype(float))


def incident_times(incidents: QuerySet[Incident], losses: ScopeLosses | None) -> IncidentTimes:
    """With `losses`, only the incidents that hit a scope's jobs. The same holds for `causes_of`."""
    columns = {"failure_ids": Packed("pk", filter=KINDS["failures"])}
    columns |= {kind: PackedTimes("start", filter=chosen) for kind, chosen in KINDS.items()}
    if losses is None:
        return IncidentTimes(*arrays_of(_from_index(incidents), columns))
    columns["unexplained_ids"] = Packed("pk", filter=KINDS["unexplained"])
    failure_ids, failures, unexplained, unexplained_ids = arrays_of(_from_index(losses.narrowed(incidents)), columns)
    (hit, _), (also_hit, _) = losses.among(failure_ids), losses.among(unexplained_ids)
    return IncidentTimes(failure_ids[hit], failures[hit], unexplained[also_hit])


def counts_by_period(periods: Sequence[Interval], starts: Numbers) -> list[int]:
    indexes = np.searchsorted([period.start for period in periods[1:]], starts, "right")
    return list(map(int, np.bincount(indexes, minlength=len(periods))))


def causes_of(incidents: QuerySet[Incident], losses: ScopeLosses | None) -> list[Cause]:
    """Every cause, the costliest first."""
    if losses is None:
        sums = incidents.values_list("sub_domain", "cause").annotate(count=Count("*"), lost=Sum("gpu_hours_lost"))
        causes = [Cause(*row) for row in sums]
    else:
        groups = losses.narrowed(incidents).values_list("sub_domain", "cause").annotate(ids=Packed("pk"))
        own = ((sub_domain, cause, losses.among(ids)[1].tolist()) for sub_domain, cause, ids in groups)
        causes = [Cause(sub_domain, cause, len(lost), fsum(lost)) for sub_domain, cause, lost in own if lost]
    return sorted(causes, key=lambda entry: (-entry.gpu_hours_lost, -entry.incidents, entry.cause, entry.sub_domain))


def top_causes(causes: Sequence[Cause]) -> list[Cause]:
    """The costliest causes and the most frequent causes together, still sorted by cost."""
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


def _from_index(incidents: QuerySet[Incident]) -> QuerySet[Incident]:
    """In order, a year is read from the index alone. PostgreSQL would otherwise read the table, at half the speed."""
    return incidents.order_by("start")[: 2**31]
