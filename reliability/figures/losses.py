"""What each attempt lost in a window. The amounts are those that the rollups sum, so the two always agree."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from django.db.models import Count, F, OuterRef, Q, QuerySet, Subquery, Sum

from ingest.models import Cluster
from reliability.figures.columns import Numbers, Packed, PackedFloats, arrays_of, columns_of
from reliability.figures.types import CauseLoss
from reliability.metrics.intervals import DAY, Interval
from reliability.metrics.ledger import MILLISECONDS_PER_HOUR, AttemptLoss, AttemptUsage
from reliability.models import LedgerEntry, LossEntry
from reliability.runs.rollups import decode_entry

LOST = F("lost_work") + F("recovery") + F("estimated")


class ClippedLoss(NamedTuple):
    attempt: int
    sub_domain: str
    cause: str
    entry: AttemptUsage
    loss: AttemptLoss


class LossSizes(NamedTuple):
    """When each attempt with a loss stopped, and what it lost. Then the same for the losses that were measured."""

    times: Numbers
    totals: Numbers
    measured_times: Numbers
    measured: Numbers


class LossReader:
    """An entry that lies inside the window is read as it is stored. The few that cross an edge are clipped."""

    def __init__(self, cluster: Cluster, window: Interval, chosen: Q) -> None:
        self._cluster, self._window, self._chosen = cluster, window, chosen
        self.entries = LossEntry.objects.filter(chosen, cluster=cluster, start__lt=window.end, end__gte=window.start)
        self._inside = Q(start__gte=window.start, end__lt=window.end)

    def where(self, condition: Q) -> "LossReader":
        return LossReader(self._cluster, self._window, self._chosen & condition)

    def columns(self, *names: str) -> list[Numbers]:
        """One array for each name, which is `attempt_id`, `stopped_at` or a field of AttemptLoss."""
        clipped = [
            {"attempt_id": one.attempt, "stopped_at": one.entry.stopped_at, **one.loss._asdict()}
            for one in self._crossing
        ]
        stored = columns_of(self.entries.filter(self._inside), *names)
        return [np.append(column, [row[name] for row in clipped]) for name, column in zip(names, stored, strict=True)]

    def sizes(self) -> LossSizes:
        """Few losses are measured, so those are sent apart: the database's time goes into each value that it sends."""
        is_measured = ~Q(lost_work=0, recovery=0)
        packed = {
            "times": PackedFloats("stopped_at"),
            "totals": Packed(LOST),
            "measured_times": PackedFloats("stopped_at", filter=is_measured),
            "measured": Packed(F("lost_work") + F("recovery"), filter=is_measured),
        }
        stored = arrays_of(self.entries.filter(self._inside), packed)
        clipped = [
            (entry.stopped_at, loss.total, entry.stopped_at, loss.lost_work + loss.recovery)
            for *_, entry, loss in self._crossing
        ]
        return LossSizes(*map(np.append, stored, np.reshape(clipped, (-1, len(packed))).T))

    def by_cause(self) -> list[CauseLoss]:
        """The costliest first."""
        attempts: Counter[tuple[str, str]] = Counter()
        amounts: Counter[tuple[str, str]] = Counter()
        stored = self.entries.filter(self._inside).alias(lost=LOST).filter(lost__gt=0)
        sums = stored.values_list("sub_domain", "cause").annotate(count=Count("*"), amount=Sum(LOST))
        clipped = ((one.sub_domain, one.cause, 1, one.loss.total) for one in self._crossing if one.loss.total)
        for sub_domain, cause, count, amount in (*sums, *clipped):
            attempts[sub_domain, cause] += count
            amounts[sub_domain, cause] += int(amount)
        ranked = sorted(amounts, key=lambda key: (-amounts[key], key))
        return [CauseLoss(*key, attempts[key], amounts[key] / MILLISECONDS_PER_HOUR) for key in ranked]

    def ledger_entries(self) -> list[AttemptUsage]:
        return [one.entry for one in self._clipped(self.entries)]

    @cached_property
    def _crossing(self) -> list[ClippedLoss]:
        """A short entry that crosses an edge ends within a day of it. The ledger has an index of the long ones."""
        start, end = self._window
        long = LedgerEntry.objects.filter(cluster=self._cluster, long=True, start__lt=end, end__gte=start)
        near = Q(pk__among=list(long.exclude(self._inside).values_list("pk", flat=True)))
        near |= Q(end__range=(start, start + DAY)) | Q(end__range=(end, end + DAY))
        return list(self._clipped(self.entries.filter(near).exclude(self._inside)))

    def _clipped(self, entries: QuerySet[LossEntry]) -> Iterator[ClippedLoss]:
        in_ledger = Subquery(LedgerEntry.objects.filter(pk=OuterRef("pk")).values("packed"))
        for pk, sub_domain, cause, packed in entries.values_list("pk", "sub_domain", "cause", in_ledger):
            entry = decode_entry(packed)
            yield ClippedLoss(pk, sub_domain, cause, entry, entry.loss_in(self._window))
