"""Moving the daily sums by the difference between ledger entries."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, tzinfo
from operator import add

import msgspec

from ingest.bulk import Row, add_to_rows
from ingest.models import Cluster
from reliability.metrics.intervals import Interval
from reliability.metrics.ledger import MEASURES, Entry
from reliability.metrics.periods import by_day
from reliability.models import Rollup

decode_entry = msgspec.msgpack.Decoder(Entry).decode
_encode = msgspec.msgpack.Encoder().encode

_UNIQUE = ("cluster", "day", "key")
_SLICE = ("whole", "partition", "account", "user", "size", "sub_domain")
_PLACES = {measure: place for place, measure in enumerate(MEASURES)}
# From a day and a slice to its amounts, in the order of MEASURES.
_Sums = dict[tuple[date, tuple[bool, str, str, str, int, str]], list[int]]


def rollup_differences(cluster: Cluster, old: Iterable[Entry], new: Iterable[Entry]) -> list[Row]:
    sums: _Sums = defaultdict(lambda: [0] * len(MEASURES))
    _add(sums, old, -1, cluster.zone)
    _add(sums, new, 1, cluster.zone)
    for (day, (*_, size, sub_domain)), amounts in list(sums.items()):
        whole = sums[day, (True, "", "", "", size, sub_domain)]
        whole[:] = map(add, whole, amounts)
    return [(cluster.pk, day, _key(own), *own, *amounts) for (day, own), amounts in sums.items() if any(amounts)]


def move_rollups(cluster_id: int, differences: Sequence[Row]) -> None:
    """Call it while `writing`."""
    add_to_rows(Rollup, _UNIQUE, _SLICE, MEASURES, differences)
    lowered = defaultdict(list)
    for row in differences:
        if max(row[-len(MEASURES) :]) <= 0:
            _, day, key, *_ = row
            lowered[day].append(key)
    for day, keys in lowered.items():
        Rollup.objects.filter(cluster_id=cluster_id, day=day, key__among=keys, **dict.fromkeys(MEASURES, 0)).delete()


def _add(sums: _Sums, entries: Iterable[Entry], sign: int, zone: tzinfo) -> None:
    for entry in entries:
        start, end = entry.extent
        owner = False, entry.partition, entry.account, entry.user, entry.size
        # A fault at the very end may fall on the next day.
        for day, part in by_day(Interval(start, end + 1), zone):
            for sub_domain, measure, amount in entry.amounts(part):
                if amount:
                    sums[day, (*owner, sub_domain)][_PLACES[measure]] += sign * amount


def _key(own: Row) -> str:
    return hashlib.blake2b(_encode(own), digest_size=12).hexdigest()
