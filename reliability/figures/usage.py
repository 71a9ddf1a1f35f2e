"""Where jobs' GPU time went in a window: whole days and months from rollups, and parts of days from the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta, tzinfo
from functools import cached_property
from operator import add, attrgetter, itemgetter
from typing import Any, NamedTuple

from dateutil.relativedelta import relativedelta
from django.db.models import Field, Max, Q, QuerySet, Sum
from msgspec import structs

from attribution.enums import INFRASTRUCTURE, SubDomain
from ingest.models import Cluster
from reliability.figures.scope import FiguresScope
from reliability.figures.types import Goodput, Interruptions, SizeClass
from reliability.metrics.intervals import DAY, Interval, day_of, midnight, share, split_by_day
from reliability.metrics.ledger import (
    LOST_MEASURES,
    MEASURE_INDEXES,
    MEASURES,
    MILLISECONDS_PER_HOUR,
    AttemptUsage,
    Measure,
)
from reliability.metrics.rates import mean_time_between, mean_time_interval, projected_hours
from reliability.metrics.timeline import Bucket, goodput
from reliability.models import LedgerEntry, Rollup
from reliability.runs.rollups import decode_entry

Amounts = list[int]  # in the order of MEASURES
Sums = dict[tuple[Any, ...], Amounts]  # the last part of a key is the sub-domain
JOB_FEEDS = ("slurm", "kubernetes")

UNEXPLAINED = (SubDomain.AMBIGUOUS, SubDomain.UNATTRIBUTED)

# An enum's members are slow to list, and a year's trend needs them hundreds of times.
_BUCKETS = {member: member.value for member in Bucket}
_SUB_DOMAINS = [member.value for member in SubDomain]
_INTERRUPTIONS = MEASURE_INDEXES[Measure.INTERRUPTIONS]
_lost_amounts = itemgetter(*(MEASURE_INDEXES[measure] for measure in LOST_MEASURES))


def jobs_heard_until(cluster: Cluster) -> float | None:
    """The latest time for which anything is known about jobs."""
    contact = cluster.feeds.filter(kind__in=JOB_FEEDS).aggregate(at=Max("last_contact"))["at"]
    latest = LedgerEntry.objects.filter(cluster=cluster).aggregate(at=Max("end"))["at"]
    return max(filter(None, [latest, contact and contact.timestamp()]), default=None)


class DayPart(NamedTuple):
    """What a ledger entry adds to one day, or to a part of it."""

    day: date
    entry: AttemptUsage
    amounts: Sequence[tuple[str, str, int]]


class UsageReader:
    def __init__(
        self, cluster: Cluster, window: Interval, scope: FiguresScope, heard_until: float | None, now: float
    ) -> None:
        self._cluster, self._window, self._scope, self._heard_until, self._now = (
            cluster,
            window,
            scope,
            heard_until,
            now,
        )
        zone = cluster.zone
        first = day_of(window.start, zone)
        self._first = first if midnight(first, zone) == window.start else first + timedelta(1)
        self._last = day_of(window.end, zone) - timedelta(1)
        days = Interval(midnight(self._first, zone), midnight(self._last + timedelta(1), zone))
        self._edges = list(window.without([days]))
        self._ledger = LedgerEntry.objects.filter(cluster=cluster)

    def by(self, *names: str) -> Sums:
        """The amounts by `names` and then by sub-domain. A name is day, partition, account, user or size."""
        rows, keys = self._rollups(names), len(names) + 1
        # With a plain Field, Django does not convert the sums one by one, which is a third of the time for a year.
        summed = rows.values_list(*names, "sub_domain").annotate(*(Sum(one, output_field=Field()) for one in MEASURES))
        sums = {row[:keys]: list(map(int, row[keys:])) for row in summed}
        return add_parts(sums, [*self._runtime_parts(names), *self._other_parts], names)

    def checkpoint_hours(self) -> list[float]:
        saving = self._rollups(["day"]).filter(checkpoint__gt=0)
        by_day = Counter(dict(saving.values_list("day").annotate(Sum("checkpoint"))))
        for day, entry, amounts in self._other_parts:
            if entry.spans:
                by_day[day] += sum(amount for _, measure, amount in amounts if measure == Bucket.CHECKPOINT)
        return [amount / MILLISECONDS_PER_HOUR for amount in by_day.values() if amount]

    def _rollups(self, names: Sequence[str]) -> QuerySet[Rollup]:
        scope = self._scope
        days = _days(self._first, self._last) if "day" in names else _months(self._first, self._last_rollup_day)
        rows = Rollup.objects.filter(
            scope.rollup_filter(), days, cluster=self._cluster, detail=_detail_for(scope, names)
        )
        return rows.filter(sub_domain__in=("", scope.sub_domain)) if scope.sub_domain else rows

    @cached_property
    def days_with_jobs(self) -> set[date]:
        """The window's days on which the cluster ran any job."""
        rows = Rollup.objects.filter(_days(self._first, self._last), cluster=self._cluster, detail=Rollup.Detail.NONE)
        days = set(rows.values_list("day", flat=True).distinct())
        for day, entry, part in self._outside_rollups:
            if day not in days and any(amount for _, _, amount in entry.amounts(part)):
                days.add(day)
        return days

    @property
    def _last_rollup_day(self) -> date:
        """The last whole day, or the end of its month if nothing later is known, since a month is cheaper to read."""
        is_last = day_of((self._heard_until or 0) + 1, self._cluster.zone) <= self._last
        return self._last + relativedelta(day=31) if is_last else self._last

    def _runtime_parts(self, names: Sequence[str]) -> Iterator[DayPart]:
        """A day has thousands of entries, so the runtimes of those that are alike are added up first."""
        likeness = attrgetter("gpus", "measured", *(set(names) - {"day", "size"}))
        examples: dict[tuple[date, bool, Any], AttemptUsage] = {}
        runtimes: dict[tuple[date, bool, Any], int] = defaultdict(int)
        for day, entry, part in self._own_entries:
            examples[key := (day, entry.spans is None, likeness(entry))] = entry
            runtimes[key] += entry.runtime_in(part)
        for key, entry in examples.items():
            yield DayPart(key[0], entry, list(entry.runtime_amounts(runtimes[key])))

    @cached_property
    def _other_parts(self) -> list[DayPart]:
        only = self._scope.sub_domain
        return [
            DayPart(day, entry, [one for one in amounts if one[0] in ("", only)] if only else amounts)
            for day, entry, part in self._own_entries
            if (entry.spans or entry.is_charged) and (amounts := list(entry.other_amounts(part)))
        ]

    @cached_property
    def _own_entries(self) -> list[tuple[date, AttemptUsage, Interval]]:
        scope, entries = self._scope, self._outside_rollups
        return entries if scope.covers_nodes else [one for one in entries if scope.holds(one[1])]

    @cached_property
    def _outside_rollups(self) -> list[tuple[date, AttemptUsage, Interval]]:
        """What no rollup covers: the window's partial days, and running jobs."""
        zone = self._cluster.zone
        edges = [pair for edge in self._edges for pair in split_by_day(edge, zone)]
        parts = [(day, entry, edge) for day, edge in edges for entry in self._overlapping(edge)]
        for entry in self._still_running():
            parts += [(day, entry, part) for day, part in split_by_day(entry.extent.within(self._window), zone)]
        return parts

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


class ChargedUsage:
    """Only the losses and interruptions of some attempts: all that a rack's or a block's faults do to jobs."""

    def __init__(self, entries: Iterable[AttemptUsage], window: Interval, zone: tzinfo) -> None:
        self._parts = [
            DayPart(day, entry, [one for one in entry.amounts(part) if one[0]])
            for entry in entries
            for day, part in split_by_day(Interval(entry.extent.start, entry.extent.end + 1).within(window), zone)
        ]

    def by(self, *names: str) -> Sums:
        return add_parts({}, self._parts, names)


def add_parts(sums: Sums, parts: Iterable[DayPart], names: Sequence[str]) -> Sums:
    for day, entry, amounts in parts:
        group = [day if name == "day" else getattr(entry, name) for name in names]
        for sub_domain, measure, amount in amounts:
            if amount:
                if (key := (*group, sub_domain)) not in sums:
                    sums[key] = [0] * len(MEASURES)
                sums[key][MEASURE_INDEXES[measure]] += amount
    return sums


class UsageTotals:
    def __init__(self) -> None:
        self._total: Amounts = [0] * len(MEASURES)
        self._lost: dict[str, int] = defaultdict(int)  # by sub-domain, as are the interruptions
        self._interruptions: dict[str, int] = defaultdict(int)

    def add(self, sub_domain: str, amounts: Amounts) -> None:
        self._total = list(map(add, self._total, amounts))
        if sub_domain:
            self._lost[sub_domain] += sum(_lost_amounts(amounts))
            self._interruptions[sub_domain] += amounts[_INTERRUPTIONS]

    def include(self, other: "UsageTotals") -> None:
        self._total = list(map(add, self._total, other._total))
        for sub_domain, amount in other._lost.items():
            self._lost[sub_domain] += amount
            self._interruptions[sub_domain] += other._interruptions[sub_domain]

    def hours(self, measure: str) -> float:
        return self._total[MEASURE_INDEXES[measure]] / MILLISECONDS_PER_HOUR

    @property
    def lost_hours(self) -> dict[str, float]:
        return {name: self._lost[name] / MILLISECONDS_PER_HOUR for name in _SUB_DOMAINS if self._lost.get(name)}

    @property
    def goodput(self) -> Goodput:
        hours = {bucket: self.hours(bucket) for bucket in _BUCKETS}
        allocated = self.hours(Measure.ALLOCATED)
        measured = self.hours(Measure.MEASURED) or hours[Bucket.RECOVERY]
        return Goodput(
            ratio=goodput(hours),
            gpu_hours={_BUCKETS[bucket]: amount if measured or amount else None for bucket, amount in hours.items()},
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
