"""Moving the daily and monthly sums by the difference between ledger entries."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, tzinfo
from operator import add

import msgspec

from ingest.bulk import Row, add_to_rows
from ingest.models import Cluster
from reliability.metrics.intervals import Interval, split_by_day
from reliability.metrics.ledger import MEASURES, AttemptUsage
from reliability.models import Rollup

decode_entry = msgspec.msgpack.Decoder(AttemptUsage).decode
_encode = msgspec.msgpack.Encoder().encode

_UNIQUE = ("cluster", "detail", "monthly", "day", "key")
_SLICE = ("partition", "account", "user", "size", "sub_domain")
_PLACES = {measure: place for place, measure in enumerate(MEASURES)}
_Slice = tuple[str, str, str, int, str]
_Sums = dict[tuple[date, _Slice], list[int]]  # amounts, in the order of MEASURES


def rollup_differences(cluster: Cluster, old: Iterable[AttemptUsage], new: Iterable[AttemptUsage]) -> list[Row]:
    sums: _Sums = defaultdict(lambda: [0] * len(MEASURES))
    _add(sums, old, -1, cluster.zone)
    _add(sums, new, 1, cluster.zone)
    teams = _merged(sums, lambda day, own: (day, (own[0], own[1], "", *own[3:])))
    whole = _merged(teams, lambda day, own: (day, ("", "", "", *own[3:])))
    return [
        (cluster.pk, detail, monthly, day, _key(own), *own, *amounts)
        for detail, days in zip(Rollup.Detail.values, (whole, teams, sums), strict=True)
        for monthly, some in ((False, days), (True, _merged(days, lambda day, own: (day.replace(day=1), own))))
        for (day, own), amounts in some.items()
        if any(amounts)
    ]


def move_rollups(cluster_id: int, differences: Sequence[Row]) -> None:
    """Call it in a transaction."""
    add_to_rows(
        Rollup, _UNIQUE, _SLICE, MEASURES, sorted(differences, key=tuple)
    )  # in one order, to rule out deadlocks
    lowered = defaultdict(list)
    for row in differences:
        if max(row[-len(MEASURES) :]) <= 0:
            _, detail, monthly, day, key, *_ = row
            lowered[detail, monthly, day].append(key)
    empty = Rollup.objects.filter(cluster_id=cluster_id, **dict.fromkeys(MEASURES, 0))
    for (detail, monthly, day), keys in lowered.items():
        empty.filter(detail=detail, monthly=monthly, day=day, key__among=keys).delete()


def _merged(sums: _Sums, into: Callable[[date, _Slice], tuple[date, _Slice]]) -> _Sums:
    merged: _Sums = {}
    for old, amounts in sums.items():
        new = into(*old)
        merged[new] = list(map(add, merged[new], amounts)) if new in merged else amounts
    return merged


def _add(sums: _Sums, entries: Iterable[AttemptUsage], sign: int, zone: tzinfo) -> None:
    for entry in entries:
        start, end = entry.extent
        owner = entry.partition, entry.account, entry.user, entry.size
        # A fault at the very end may fall on the next day.
        for day, part in split_by_day(Interval(start, end + 1), zone):
            for sub_domain, measure, amount in entry.amounts(part):
                if amount:
                    sums[day, (*owner, sub_domain)][_PLACES[measure]] += sign * amount


def _key(own: Row) -> str:
    return hashlib.blake2b(_encode(own), digest_size=12).hexdigest()
