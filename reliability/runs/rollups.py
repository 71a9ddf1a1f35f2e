"""The ledger of what each attempt cost, and the daily and monthly rollups that sum it."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, tzinfo
from math import inf
from operator import add
from typing import NamedTuple

import msgspec

from ingest.bulk import RowValues, add_to_rows, insert_rows
from ingest.models import Cluster
from reliability.metrics.intervals import DAY, Interval, split_by_day
from reliability.metrics.ledger import MEASURE_INDEXES, MEASURES, AttemptLoss, AttemptUsage, cause_of_loss
from reliability.metrics.slowdowns import attempt_of, is_slowdown_key, swap_key
from reliability.models import IncidentAttempt, LedgerEntry, LossEntry, Rollup, RunResumption, Verdict

decode_entry = msgspec.msgpack.Decoder(AttemptUsage).decode
_encode = msgspec.msgpack.Encoder().encode

_UNIQUE = ("cluster", "detail", "monthly", "day", "key")
_DIMENSIONS = ("partition", "account", "user", "size", "sub_domain")
_Dimensions = tuple[str, str, str, int, str]
_Sums = dict[tuple[date, _Dimensions], list[int]]  # amounts, in the order of MEASURES

_ENTRY_COLUMNS = ("attempt_id", "cluster", "start", "end", "long", "running", "loss", "loss_estimated", "packed")
_RESUMPTION_COLUMNS = ("attempt_id", "cluster", "at", "seconds", "partition", "account", "user", "size", "sub_domain")
_LOSS_COLUMNS = ("attempt_id", "cluster", *_DIMENSIONS, "cause", "start", "end", "stopped_at", *AttemptLoss._fields)


class LedgerChanges(NamedTuple):
    replaced: list[int]  # the attempts whose old entries go
    entries: list[RowValues]
    resumptions: list[RowValues]
    replaced_losses: set[int]
    losses: list[RowValues]
    differences: list[RowValues]
    with_other_losses: set[int]  # the attempts in runs whose loss may have changed


def ledger_changes(cluster: Cluster, entries: Mapping[int, AttemptUsage | None]) -> LedgerChanges:
    """Compare these entries with the stored ones. An entry of None removes its attempt from the ledger."""
    known = _stored(entries)
    if gone := {swap_key(pk, swap.number) for pk, one in known.items() for swap in one.swaps} - entries.keys():
        entries, known = {**entries, **dict.fromkeys(gone)}, known | _stored(gone)
    old = {pk: entry for pk, entry in known.items() if entry != entries[pk]}
    new = {pk: entry for pk, entry in entries.items() if entry and entry != known.get(pk)}
    in_runs = {pk for pk, entry in new.items() if entry.spans is not None or (pk in old and old[pk].spans)}
    charged = {pk: entry for pk, entry in entries.items() if entry and entry.is_charged}
    causes = _causes_of(charged)
    renamed = _with_other_causes({pk: cause for pk, cause in causes.items() if pk not in new})
    return LedgerChanges(
        replaced=list(old),
        entries=[_entry_row(cluster.pk, pk, entry) for pk, entry in new.items()],
        resumptions=list(_resumption_rows(cluster.pk, new)),
        replaced_losses=renamed.union(pk for pk, entry in old.items() if entry.is_charged),
        losses=[
            _loss_row(cluster.pk, pk, one, causes[pk]) for pk, one in charged.items() if pk in new or pk in renamed
        ],
        differences=_rollup_differences(cluster, old.values(), new.values()),
        with_other_losses=set(map(attempt_of, _with_losses(in_runs, old, new).union(filter(is_slowdown_key, old)))),
    )


def _stored(keys: Collection[int]) -> dict[int, AttemptUsage]:
    stored = LedgerEntry.objects.filter(pk__among=keys).values_list("pk", "packed")
    return {pk: decode_entry(packed) for pk, packed in stored}


def _causes_of(entries: Mapping[int, AttemptUsage]) -> dict[int, str]:
    rows = Verdict.objects.filter(pk__among=entries).values_list("pk", "sub_domain", "cause") if entries else ()
    verdicts = {pk: (sub_domain, cause) for pk, sub_domain, cause in rows}
    verdicts |= {
        pk: (one.sub_domain, one.slowed.cause) for pk, one in entries.items() if one.is_slowdown and one.slowed
    }
    return {pk: cause_of_loss(entry.sub_domain, *verdicts.get(pk, ("", ""))) for pk, entry in entries.items()}


def _with_other_causes(causes: Mapping[int, str]) -> set[int]:
    """An override may change only the cause, which the ledger entry does not hold."""
    stored = dict(LossEntry.objects.filter(pk__among=causes).values_list("pk", "cause")) if causes else {}
    return {pk for pk, cause in causes.items() if stored.get(pk) != cause}


def _with_losses(attempt_ids: set[int], *ledgers: Mapping[int, AttemptUsage]) -> set[int]:
    """Most attempts of a run lose nothing. A rebuild has no old entries, so the saved losses count too."""
    lossy = {pk for ledger in ledgers for pk in attempt_ids & ledger.keys() if ledger[pk].loss or ledger[pk].estimated}
    return lossy.union(IncidentAttempt.objects.filter(pk__among=attempt_ids - lossy).values_list("pk", flat=True))


def save_ledger_changes(cluster_id: int, changes: LedgerChanges) -> None:
    """Call it in a transaction."""
    if changes.replaced:
        LedgerEntry.objects.filter(pk__among=changes.replaced).delete()
        RunResumption.objects.filter(attempt_id__among=changes.replaced).delete()
    if changes.replaced_losses:
        LossEntry.objects.filter(pk__among=changes.replaced_losses).delete()
    insert_rows(LossEntry, _LOSS_COLUMNS, changes.losses)
    insert_rows(LedgerEntry, _ENTRY_COLUMNS, changes.entries)
    insert_rows(RunResumption, _RESUMPTION_COLUMNS, changes.resumptions)
    _add_to_rollups(cluster_id, changes.differences)


def _rollup_differences(cluster: Cluster, old: Iterable[AttemptUsage], new: Iterable[AttemptUsage]) -> list[RowValues]:
    sums: _Sums = defaultdict(lambda: [0] * len(MEASURES))
    _add(sums, old, -1, cluster.zone)
    _add(sums, new, 1, cluster.zone)
    teams = _merged(sums, lambda day, dimensions: (day, (dimensions[0], dimensions[1], "", *dimensions[3:])))
    whole = _merged(teams, lambda day, dimensions: (day, ("", "", "", *dimensions[3:])))
    return [
        (cluster.pk, detail, monthly, day, _key(dimensions), *dimensions, *amounts)
        for detail, days in zip(Rollup.Detail.values, (whole, teams, sums), strict=True)
        for monthly, totals in (
            (False, days),
            (True, _merged(days, lambda day, dimensions: (day.replace(day=1), dimensions))),
        )
        for (day, dimensions), amounts in totals.items()
        if any(amounts)
    ]


def _add_to_rollups(cluster_id: int, differences: Sequence[RowValues]) -> None:
    """Add the differences, and delete the rollups that fall to zero."""
    # Every worker adds in the same order, to rule out deadlocks.
    add_to_rows(Rollup, _UNIQUE, _DIMENSIONS, MEASURES, sorted(differences, key=tuple))
    lowered = defaultdict(list)
    for row in differences:
        if max(row[-len(MEASURES) :]) <= 0:
            _, detail, monthly, day, key, *_ = row
            lowered[detail, monthly, day].append(key)
    empty = Rollup.objects.filter(cluster_id=cluster_id, **dict.fromkeys(MEASURES, 0))
    for (detail, monthly, day), keys in lowered.items():
        empty.filter(detail=detail, monthly=monthly, day=day, key__among=keys).delete()


def _merged(sums: _Sums, into: Callable[[date, _Dimensions], tuple[date, _Dimensions]]) -> _Sums:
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
                    sums[day, (*owner, sub_domain)][MEASURE_INDEXES[measure]] += sign * amount


def _key(dimensions: RowValues) -> str:
    return hashlib.blake2b(_encode(dimensions), digest_size=12).hexdigest()


def _entry_row(cluster_id: int, attempt: int, entry: AttemptUsage) -> RowValues:
    start, end = entry.extent
    loss = None if entry.spans is None else entry.loss
    return attempt, cluster_id, start, end, end - start > DAY, entry.running, loss, entry.estimated, _encode(entry)


def _loss_row(cluster_id: int, attempt: int, entry: AttemptUsage, cause: str) -> RowValues:
    start, end = entry.extent
    dimensions = entry.partition, entry.account, entry.user, entry.size, entry.sub_domain
    return attempt, cluster_id, *dimensions, cause, start, end, entry.stopped_at, *entry.loss_in(Interval(start, inf))


def _resumption_rows(cluster_id: int, entries: Mapping[int, AttemptUsage]) -> Iterator[RowValues]:
    for pk, one in entries.items():
        for start, end in one.resumptions:
            yield pk, cluster_id, end, end - start, one.partition, one.account, one.user, one.size, one.sub_domain
