"""Replacing attempts' ledger entries."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from ingest.bulk import Row, insert_rows
from ingest.models import Cluster
from reliability.metrics.intervals import DAY
from reliability.metrics.ledger import AttemptUsage
from reliability.models import LedgerEntry, Resume
from reliability.tally.rollups import decode_entry, move_rollups, rollup_differences

_ENTRY = ("attempt_id", "cluster", "start", "end", "long", "running", "loss", "loss_estimated", "packed")
_RESUME = ("attempt_id", "cluster", "at", "seconds", "partition", "account", "user", "size", "sub_domain")
_encode = msgspec.msgpack.Encoder().encode


class Posting(NamedTuple):
    replaced: list[int]  # the attempts whose old entries go
    entries: list[Row]
    resumes: list[Row]
    differences: list[Row]
    in_runs: dict[int, AttemptUsage]  # the new entries of those that are in a run, or were


def posting_of(cluster: Cluster, entries: Mapping[int, AttemptUsage | None]) -> Posting:
    """None takes an attempt out."""
    stored = LedgerEntry.objects.filter(pk__among=entries).values_list("pk", "packed")
    known = {pk: decode_entry(packed) for pk, packed in stored}
    old = {pk: entry for pk, entry in known.items() if entry != entries[pk]}
    new = {pk: entry for pk, entry in entries.items() if entry and entry != known.get(pk)}
    return Posting(
        replaced=list(old),
        entries=[_row(cluster.pk, pk, entry) for pk, entry in new.items()],
        resumes=list(_resumes(cluster.pk, new)),
        differences=rollup_differences(cluster, old.values(), new.values()),
        in_runs={pk: entry for pk, entry in new.items() if entry.spans is not None or (pk in old and old[pk].spans)},
    )


def post(cluster_id: int, posting: Posting) -> None:
    """Call it in a transaction."""
    if posting.replaced:
        LedgerEntry.objects.filter(pk__among=posting.replaced).delete()
        Resume.objects.filter(attempt_id__among=posting.replaced).delete()
    insert_rows(LedgerEntry, _ENTRY, posting.entries)
    insert_rows(Resume, _RESUME, posting.resumes)
    move_rollups(cluster_id, posting.differences)


def _row(cluster_id: int, attempt: int, entry: AttemptUsage) -> Row:
    start, end = entry.extent
    loss = None if entry.spans is None else entry.loss
    return attempt, cluster_id, start, end, end - start > DAY, entry.running, loss, entry.estimated, _encode(entry)


def _resumes(cluster_id: int, entries: Mapping[int, AttemptUsage]) -> Iterator[Row]:
    for pk, one in entries.items():
        for start, end in one.resumptions:
            yield pk, cluster_id, end, end - start, one.partition, one.account, one.user, one.size, one.sub_domain
