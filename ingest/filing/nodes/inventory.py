"""Filing what a cluster is made of, and deriving each node's spells in service."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from ingest.models import InventoryEntry, Node, ServicePeriod
from ingest.readers.nodes.records import NodeRecord
from ingest.storable import indexable

LONG_AGO = datetime.min.replace(tzinfo=UTC)
BATCH = 1000


class Spell(NamedTuple):
    start: datetime | None
    end: datetime | None
    gpus: int | None


def file_inventory(cluster_id: int, records: Mapping[int, Sequence[NodeRecord]], path: str, at: datetime) -> set[int]:
    """By node id. A later file of the same path corrects the nodes that it lists. Returns those that changed."""
    held: dict[int, list[InventoryEntry]] = defaultdict(list)
    for entry in InventoryEntry.objects.filter(node__in=list(records)):
        held[entry.node_id].append(entry)
    now: dict[int, list[InventoryEntry]] = {}
    for node, listed in records.items():
        before = [entry for entry in held[node] if entry.path == path]
        entries = [_entry(node, record, path, at) for record in listed]
        # A snapshot with no GPU count does not take back an earlier one's.
        says_nothing = not path and before and all(entry.gpus is None for entry in entries)
        is_old = any(entry.sent_at > at for entry in before)
        if not (says_nothing or is_old or (not path and _said(before) == _said(entries))):
            now[node] = [*(entry for entry in held[node] if entry.path != path), *entries]
    InventoryEntry.objects.filter(node__in=list(now), path=path).delete()
    InventoryEntry.objects.bulk_create((entry for entries in now.values() for entry in entries if not entry.pk), BATCH)
    derived = {node: _derive(entries) for node, entries in now.items()}
    changed = {node: found for node, found in derived.items() if found != _derive(held[node])}
    _save(cluster_id, changed)
    return set(changed)


def _entry(node: int, record: NodeRecord, path: str, at: datetime) -> InventoryEntry:
    start, end, rack = record.in_service_from, record.in_service_to, indexable(record.rack)
    return InventoryEntry(node_id=node, path=path, sent_at=at, gpus=record.gpus, rack=rack, start=start, end=end)


def _said(entries: Iterable[InventoryEntry]) -> set[int | None]:
    return {entry.gpus for entry in entries}


def _derive(entries: Sequence[InventoryEntry]) -> tuple[list[Spell], str]:
    """What is said beats what is left out, a table beats a snapshot, and a later file an earlier one."""
    if not entries:
        return [], ""
    ranked = sorted(entries, key=lambda e: (bool(e.path), e.sent_at, e.path, e.start or LONG_AGO, e.gpus or 0, e.rack))
    starts: list[datetime | None] = [*sorted({entry.start for entry in ranked if entry.start})]
    first = starts[0] if starts else None
    if not first or any(not entry.start and entry.end and entry.end <= first for entry in ranked):
        starts.insert(0, None)
    spells = [_spell(ranked, start, following) for start, following in pairwise([*starts, None])]
    return spells, next((entry.rack for entry in reversed(ranked) if entry.rack), "")


def _spell(ranked: Sequence[InventoryEntry], start: datetime | None, following: datetime | None) -> Spell:
    """A row with no start speaks of whichever spell it fits."""
    end = gpus = None
    for entry in ranked:
        fits = not entry.end or ((start or LONG_AGO) < entry.end <= (following or entry.end))
        if entry.start == start if entry.start else fits:
            end, gpus = entry.end or end, gpus if entry.gpus is None else entry.gpus
    if gpus is None:
        gpus = next((entry.gpus for entry in reversed(ranked) if entry.gpus is not None), None)
    return Spell(start, min(filter(None, (end, following)), default=None), gpus)


def _save(cluster_id: int, changed: Mapping[int, tuple[list[Spell], str]]) -> None:
    ServicePeriod.objects.filter(node__in=list(changed)).delete()
    rows = (
        ServicePeriod(cluster_id=cluster_id, node_id=node, **spell._asdict())
        for node, (spells, _) in changed.items()
        for spell in spells
    )
    ServicePeriod.objects.bulk_create(rows, BATCH)
    alike: dict[tuple[int | None, str, datetime | None], list[int]] = defaultdict(list)
    for node, (spells, rack) in changed.items():
        alike[spells[-1].gpus, rack, spells[-1].end].append(node)
    for (gpus, rack, retired_at), nodes in alike.items():
        Node.objects.filter(pk__in=nodes).update(listed=True, gpus=gpus, rack=rack, retired_at=retired_at)
