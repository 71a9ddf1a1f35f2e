"""Where jobs' GPU time went in a window: whole days and months from rollups, and parts of days from the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from dateutil.relativedelta import relativedelta
from django.db.models import Field, Max, Q, Sum
from msgspec import structs

from attribution.enums import INFRASTRUCTURE, SubDomain
from ingest.models import Cluster
from reliability.figures.scope import FiguresScope
from reliability.figures.types import Goodput, Interruptions, SizeClass
from reliability.metrics.intervals import DAY, Interval, day_of, midnight, share, split_by_day
from reliability.metrics.ledger import MEASURES, MILLISECONDS_PER_HOUR, AttemptUsage, Measure
from reliability.metrics.rates import mean_time_between, mean_time_interval, projected_hours
from reliability.metrics.timeline import LOSSES, Bucket, goodput
from reliability.models import LedgerEntry, Rollup
from reliability.runs.rollups import decode_entry

Amounts = dict[str, int]  # for each of MEASURES
JOB_FEEDS = ("slurm", "kubernetes")

LOST_MEASURES = (*LOSSES, Measure.ESTIMATED)
UNEXPLAINED = (SubDomain.AMBIGUOUS, SubDomain.UNATTRIBUTED)


def jobs_heard_until(cluster: Cluster) -> float | None:
    """The latest time for which anything is known about jobs."""
    contact = cluster.feeds.filter(kind__in=JOB_FEEDS).aggregate(at=Max("last_contact"))["at"]
    latest = LedgerEntry.objects.filter(cluster=cluster).aggregate(at=Max("end"))["at"]
    return max(filter(None, [latest, contact and contact.timestamp()]), default=None)


class UsageReader:
    def __init__(self, cluster: Cluster, window: Interval, heard_until: float | None, now: float) -> None:
        self._cluster, self._window, self._heard_until, self._now = cluster, window, heard_until, now
        zone = cluster.zone
        first = day_of(window.start, zone)
        self._first = first if midnight(first, zone) == window.start else first + timedelta(1)
        self._last = day_of(window.end, zone) - timedelta(1)
        days = Interval(midnight(self._first, zone), midnight(self._last + timedelta(1), zone))
        self._edges = list(window.without([days]))
        self._ledger = LedgerEntry.objects.filter(cluster=cluster)

    def by(self, scope: FiguresScope, *names: str) -> dict[tuple[Any, ...], Amounts]:
        """The amounts grouped by `names`, which may be day, partition, account, user, size and sub_domain."""
        rows = Rollup.objects.filter(scope.rollup_filter(), cluster=self._cluster, detail=_detail_for(scope, names))
        rows = rows.filter(
            _days(self._first, self._last) if "day" in names else _months(self._first, self._last_rollup_day)
        )
        if scope.sub_domain:
            rows = rows.filter(sub_domain__in=("", scope.sub_domain))
        sums: dict[tuple[Any, ...], Amounts] = defaultdict(lambda: dict.fromkeys(MEASURES, 0))
        # With a plain Field, Django does not convert the sums one by one, which is a third of the time for a year.
        for row in rows.values_list(*names).annotate(*(Sum(measure, output_field=Field()) for measure in MEASURES)):
            sums[row[: len(names)]] = dict(zip(MEASURES, map(int, row[len(names) :]), strict=True))
        for day, entry, amounts in self._outside_rollups:
            if scope.holds(entry):
                for sub_domain, measure, amount in amounts:
                    if not scope.sub_domain or sub_domain in ("", scope.sub_domain):
                        keys = {"day": day, "sub_domain": sub_domain}
                        key = tuple(keys[name] if name in keys else getattr(entry, name) for name in names)
                        sums[key][measure] += amount
        return sums

    @cached_property
    def days_with_jobs(self) -> set[date]:
        """The window's days on which the cluster ran any job."""
        rows = Rollup.objects.filter(_days(self._first, self._last), cluster=self._cluster, detail=Rollup.Detail.NONE)
        return {*rows.values_list("day", flat=True).distinct(), *(day for day, _, _ in self._outside_rollups)}

    @property
    def _last_rollup_day(self) -> date:
        """The last whole day, or the end of its month if nothing later is known, since a month is cheaper to read."""
        is_last = day_of((self._heard_until or 0) + 1, self._cluster.zone) <= self._last
        return self._last + relativedelta(day=31) if is_last else self._last

    @cached_property
    def _outside_rollups(self) -> list[tuple[date, AttemptUsage, Sequence[tuple[str, str, int]]]]:
        """The amounts that no rollup covers: the window's partial days, and running jobs."""
        parts = [(entry, edge) for edge in self._edges for entry in self._overlapping(edge)]
        parts += [(entry, entry.extent.within(self._window)) for entry in self._still_running()]
        return [
            (day, entry, amounts)
            for entry, interval in parts
            for day, part in split_by_day(interval, self._cluster.zone)
            if (amounts := [amount for amount in entry.amounts(part) if amount[2]])
        ]

    def _overlapping(self, edge: Interval) -> Iterable[AttemptUsage]:
        reaching = self._ledger.filter(start__lt=edge.end, end__gte=edge.start)
        for kind in (Q(long=True), Q(long=False, end__lte=edge.end + DAY)):
            yield from map(decode_entry, reaching.filter(kind).values_list("packed", flat=True))

    def _still_running(self) -> Iterator[AttemptUsage]:
        """A running job holds its GPUs from its last sign of life until the cluster was last heard from."""
        running = self._ledger.filter(running=True, start__lt=self._window.end)
        for entry in map(decode_entry, running.values_list("packed", flat=True)):
            until = min(self._now, self._heard_until or entry.end)
            if until > entry.end:
                yield structs.replace(entry, start=entry.end, end=until, failed_at=None, estimated=False, spans=None)


class UsageTotals:
    def __init__(self) -> None:
        self._total: Amounts = dict.fromkeys(MEASURES, 0)
        self._lost: dict[str, int] = defaultdict(int)  # by sub-domain, as are the interruptions
        self._interruptions: dict[str, int] = defaultdict(int)

    def add(self, sub_domain: str, amounts: Amounts) -> None:
        for measure, amount in amounts.items():
            self._total[measure] += amount
        self._lost[sub_domain] += sum(map(amounts.__getitem__, LOST_MEASURES))
        self._interruptions[sub_domain] += amounts[Measure.INTERRUPTIONS]

    def hours(self, measure: str) -> float:
        return self._total[measure] / MILLISECONDS_PER_HOUR

    @property
    def lost_hours(self) -> dict[str, float]:
        return {name.value: self._lost[name] / MILLISECONDS_PER_HOUR for name in SubDomain if self._lost[name]}

    @property
    def goodput(self) -> Goodput:
        hours = {bucket: self.hours(bucket) for bucket in Bucket}
        allocated = self.hours(Measure.ALLOCATED)
        measured = self.hours(Measure.MEASURED) or hours[Bucket.RECOVERY]
        return Goodput(
            ratio=goodput(hours),
            gpu_hours={bucket.value: amount if measured or amount else None for bucket, amount in hours.items()},
            measured_share=share(self.hours(Measure.MEASURED), allocated),
            allocated_gpu_hours=allocated or None,
        )

    @property
    def interruptions(self) -> Interruptions:
        infrastructure, unexplained = (
            sum(self._interruptions[name] for name in group) for group in (INFRASTRUCTURE, UNEXPLAINED)
        )
        thousands = self.hours(Measure.ALLOCATED) / 1000
        return Interruptions(
            infrastructure,
            unexplained,
            share(infrastructure, thousands),
            share(infrastructure + unexplained, thousands),
        )


def size_classes(by_size: Mapping[int, UsageTotals]) -> list[SizeClass]:
    ran = {size: sums for size, sums in sorted(by_size.items()) if sums.hours(Measure.ALLOCATED)}
    exposure = sum(sums.hours(Measure.ALLOCATED) for sums in ran.values())
    overall = mean_time_between(exposure, sum(sums.interruptions.infrastructure for sums in ran.values()))
    classes = []
    for size, sums in ran.items():
        runtime, count = sums.hours(Measure.RUNTIME), sums.interruptions.infrastructure
        gpus = sums.hours(Measure.ALLOCATED) / runtime
        observed, interval = mean_time_between(runtime, count), mean_time_interval(runtime, count)
        projected = projected_hours(gpus, overall) if overall else None
        classes.append(SizeClass(size, gpus, runtime, count, observed, interval, projected))
    return classes


def _detail_for(scope: FiguresScope, names: Sequence[str]) -> Rollup.Detail:
    if scope.user or (scope.owners and scope.owners.users) or "user" in names:
        return Rollup.Detail.USERS
    return Rollup.Detail.TEAMS if scope.has_name_filter or {"partition", "account"} & set(names) else Rollup.Detail.NONE


def _days(first: date, last: date) -> Q:
    return Q(monthly=False, day__range=(first, last))


def _months(first: date, last: date) -> Q:
    """Select monthly rollups for the whole months in this range, and daily rollups for the days left over."""
    one_day = timedelta(1)
    start, end = first - one_day + relativedelta(months=1, day=1), (last + one_day).replace(day=1)
    if start >= end:
        return _days(first, last)
    return _days(first, start - one_day) | Q(monthly=True, day__gte=start, day__lt=end) | _days(end, last)
