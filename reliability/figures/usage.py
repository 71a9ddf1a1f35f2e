"""Where jobs' GPU time went in a window: whole days and months from rollups, and the parts of days from the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from dateutil.relativedelta import relativedelta
from django.db.models import Max, Q, Sum
from msgspec import structs

from ingest.models import Cluster
from reliability.figures.scope import Scope
from reliability.metrics.intervals import DAY, Interval
from reliability.metrics.ledger import MEASURES, Entry
from reliability.metrics.periods import by_day, day_of, midnight
from reliability.models import LedgerEntry, Rollup
from reliability.tally.rollups import decode_entry

Amounts = Counter[str]  # by measure or bucket
JOB_FEEDS = ("slurm", "kubernetes")


class Usage:
    def __init__(self, cluster: Cluster, window: Interval, now: float) -> None:
        self._cluster, self._window, self._now = cluster, window, now
        zone = cluster.zone
        first = day_of(window.start, zone)
        self._first = first if midnight(first, zone) == window.start else first + timedelta(1)
        self._last = day_of(window.end, zone) - timedelta(1)
        days = Interval(midnight(self._first, zone), midnight(self._last + timedelta(1), zone))
        self._edges = list(window.without([days]))
        self._ledger = LedgerEntry.objects.filter(cluster=cluster)

    def by(self, scope: Scope, *names: str) -> dict[tuple[Any, ...], Amounts]:
        """`names` are among day, partition, account, user, size and sub_domain."""
        rows = Rollup.objects.filter(scope.of_slices(), cluster=self._cluster, detail=_detail_for(scope, names))
        rows = rows.filter(_days(self._first, self._last) if "day" in names else _months(self._first, self._reach))
        if scope.sub_domain:
            rows = rows.filter(sub_domain__in=("", scope.sub_domain))
        sums: dict[tuple[Any, ...], Amounts] = defaultdict(Counter)
        for row in rows.values_list(*names).annotate(*(Sum(measure) for measure in MEASURES)):
            totals = zip(MEASURES, row[len(names) :], strict=True)
            sums[row[: len(names)]] = Counter({measure: int(total) for measure, total in totals if total})
        for day, entry, amounts in self._loose:
            if scope.holds(entry):
                for sub_domain, measure, amount in amounts:
                    if not scope.sub_domain or sub_domain in ("", scope.sub_domain):
                        own = {"day": day, "sub_domain": sub_domain}
                        key = tuple(own[name] if name in own else getattr(entry, name) for name in names)
                        sums[key][measure] += amount
        return sums

    @cached_property
    def heard_until(self) -> float | None:
        """The last moment of which anything is known about jobs."""
        contact = self._cluster.feeds.filter(kind__in=JOB_FEEDS).aggregate(at=Max("last_contact"))["at"]
        latest = self._ledger.aggregate(at=Max("end"))["at"]
        return max(filter(None, [latest, contact and contact.timestamp()]), default=None)

    @property
    def _reach(self) -> date:
        """The last whole day, or the end of its month if nothing is known of the days between."""
        is_last = day_of((self.heard_until or 0) + 1, self._cluster.zone) <= self._last
        return self._last + relativedelta(day=31) if is_last else self._last

    @cached_property
    def _loose(self) -> list[tuple[date, Entry, Sequence[tuple[str, str, int]]]]:
        """What no whole day's rollup holds."""
        parts = [(entry, edge) for edge in self._edges for entry in self._overlapping(edge)]
        parts += [(entry, entry.extent.within(self._window)) for entry in self._still_running()]
        return [
            (day, entry, amounts)
            for entry, interval in parts
            for day, part in by_day(interval, self._cluster.zone)
            if (amounts := [one for one in entry.amounts(part) if one[2]])
        ]

    def _overlapping(self, edge: Interval) -> Iterable[Entry]:
        reaching = self._ledger.filter(start__lt=edge.end, end__gte=edge.start)
        for kind in (Q(long=True), Q(long=False, end__lte=edge.end + DAY)):
            yield from map(decode_entry, reaching.filter(kind).values_list("packed", flat=True))

    def _still_running(self) -> Iterator[Entry]:
        """From its last sign of life, a running job holds its GPUs for as long as anyone has seen the cluster."""
        running = self._ledger.filter(running=True, start__lt=self._window.end)
        for entry in map(decode_entry, running.values_list("packed", flat=True)):
            until = min(self._now, self.heard_until or entry.end)
            if until > entry.end:
                yield structs.replace(entry, start=entry.end, end=until, failed_at=None, estimated=False, spans=None)


def _detail_for(scope: Scope, names: Sequence[str]) -> Rollup.Detail:
    if scope.user or (scope.owners and scope.owners.users) or "user" in names:
        return Rollup.Detail.USERS
    return Rollup.Detail.TEAMS if scope.by_name or {"partition", "account"} & set(names) else Rollup.Detail.NONE


def _days(first: date, last: date) -> Q:
    return Q(monthly=False, day__range=(first, last))


def _months(first: date, last: date) -> Q:
    """The whole months among these days, and the days that are left over."""
    one_day = timedelta(1)
    start, end = first - one_day + relativedelta(months=1, day=1), (last + one_day).replace(day=1)
    if start >= end:
        return _days(first, last)
    return _days(first, start - one_day) | Q(monthly=True, day__gte=start, day__lt=end) | _days(end, last)
