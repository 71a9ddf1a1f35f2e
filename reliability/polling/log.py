"""Reads the log of changed rows from a cursor, and keeps that log in order.

PostgreSQL gives out ids before it commits, so an entry with a low id may show up after one with a higher id was read.
A cursor therefore follows `position`, which an entry gets only after its transaction has committed.
"""

import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import NamedTuple, Self

from django.db import connection
from django.db.models import Q, QuerySet
from django.utils import timezone
from more_itertools import chunked

from ingest.locks import lock_for_use
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability.models import AttemptMerge, ClockCheck, ListChange, Outage, PolledList
from reliability.polling.triggers import LOG, MAX_IDS_PER_ENTRY

CHANGES_KEPT = timedelta(days=7)
PRUNED_AT_ONCE = 20_000
ENTRIES_PER_QUERY = 100
_CURSOR = re.compile(r"([a-z]+)-([0-9]{1,18})-([0-9]{1,4})-([0-9]{1,18})")


class CursorExpiredError(Exception):
    """The log no longer holds all that came after the cursor."""


class Cursor(NamedTuple):
    kind: str
    position: int = 0
    offset: int = 0  # how many ids of that entry have been read
    stamp: int = 0  # the entry's time, which tells it from one that got its position after a backup was restored

    @classmethod
    def at(cls, entry: ListChange, offset: int) -> Self:
        return cls(entry.kind, entry.position or 0, offset, round(entry.at.timestamp() * 1000))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _CURSOR.fullmatch(text)
        return cls(found[1], *map(int, found.groups()[1:])) if found else None

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Changes(NamedTuple):
    ids: list[int]  # each once, in the order of their first change
    departures: dict[int, list[int]]  # for the entries whose rows may have left the list, the ids that were read
    cursor: Cursor
    more: bool


def newest_cursor(kind: PolledList) -> Cursor:
    number_changes(kind)
    last = _numbered(kind).last()
    return Cursor.at(last, len(last.ids)) if last else Cursor(kind.value)


def changes_since(cursor: Cursor, limit: int) -> Changes:
    """Up to `limit` changes. Read the rows afterwards, so that they are at least as new. Raises CursorExpiredError."""
    number_changes(cursor.kind)
    ids: list[int] = []
    departures: dict[int, list[int]] = {}
    while True:
        # Each query begins with the cursor's own entry, which proves that nothing after it has been pruned.
        entries = list(_numbered(cursor.kind).filter(position__gte=cursor.position)[:ENTRIES_PER_QUERY])
        if not _continues(cursor, entries[0] if entries else None):
            raise CursorExpiredError
        for entry in entries:
            start = cursor.offset if entry.position == cursor.position else 0
            read = entry.ids[start : start + limit - len(ids)]
            ids += read
            if read and entry.cluster_id:
                departures[entry.pk] = read
            cursor = Cursor.at(entry, start + len(read))
            if cursor.offset < len(entry.ids):
                return Changes(list(dict.fromkeys(ids)), departures, cursor, more=True)
        if len(entries) < ENTRIES_PER_QUERY:
            return Changes(list(dict.fromkeys(ids)), departures, cursor, more=False)


def number_changes(kind: str) -> None:
    """Give the committed entries the next positions. Only those who number wait for each other, never a writer."""
    if not ListChange.objects.filter(kind=kind, position=None).exists():
        return
    with atomic(), connection.cursor() as cursor:
        lock_for_use(0, "list changes", [kind], exclusive=True)
        last = _numbered(kind).values_list("position", flat=True).last() or 0
        cursor.execute(
            f"""UPDATE {LOG} SET position = new.position
                FROM (SELECT id, %s + row_number() OVER (ORDER BY id) AS position
                      FROM {LOG} WHERE kind = %s AND position IS NULL) AS new
                WHERE {LOG}.id = new.id""",
            [last, kind],
        )


def note_merges(cluster_id: int, merged: Mapping[int, int]) -> None:
    for attempt, target in merged.items():
        AttemptMerge.objects.filter(target_id=attempt).update(target_id=target)
        AttemptMerge.objects.update_or_create(pk=attempt, defaults={"target_id": target, "cluster_id": cluster_id})


def merge_targets(attempt_ids: Collection[int]) -> dict[int, int]:
    return dict(AttemptMerge.objects.filter(pk__among=attempt_ids).values_list("pk", "target_id"))


def tend_log(cluster_id: int) -> None:
    """All clusters share the log. It does no harm that each of them numbers and prunes it."""
    _note_passing_time(Cluster.objects.get(pk=cluster_id))
    for kind in PolledList.values:
        number_changes(kind)
        _prune(kind)


def _numbered(kind: str) -> QuerySet[ListChange]:
    return ListChange.objects.filter(kind=kind, position__isnull=False).order_by("position")


def _continues(cursor: Cursor, first: ListChange | None) -> bool:
    if not cursor.position:
        return first is None or first.position == 1
    return first is not None and Cursor.at(first, cursor.offset) == cursor


def _note_passing_time(cluster: Cluster) -> None:
    """A node's status changes when a planned outage begins or ends, or when it retires, though nothing is written."""
    with atomic():
        now = timezone.now()
        check, _ = ClockCheck.objects.get_or_create(cluster=cluster, defaults={"at": cluster.created_at})
        passed = (check.at, now)
        outages = Outage.objects.filter(Q(start__range=passed) | Q(end__range=passed), cluster=cluster)
        retired = cluster.nodes.filter(retired_at__range=passed).values_list("pk", flat=True)
        for ids in chunked(sorted({*outages.values_list("node", flat=True), *retired}), MAX_IDS_PER_ENTRY):
            ListChange.objects.create(kind=PolledList.NODES, ids=ids, at=now)
        ClockCheck.objects.filter(pk=cluster.pk).update(at=now)


def _prune(kind: str) -> None:
    """The newest of the expired entries stays, since a cursor that was current a week ago points to it."""
    expiry = timezone.now() - CHANGES_KEPT
    if not (first := _numbered(kind).first()) or first.at >= expiry:
        return
    oldest = _numbered(kind).filter(position__lte=(first.position or 0) + PRUNED_AT_ONCE)
    kept = oldest.filter(at__gte=expiry).values_list("position", flat=True).first()
    if last := oldest.filter(Q(position__lt=kept) if kept else Q()).values_list("position", flat=True).last():
        with atomic():
            _numbered(kind).filter(position__lt=last).delete()
