"""Saving a file's inventory, node states, versions and GPU locations. Saving the same file again changes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise
from typing import NamedTuple, TypeVar

from more_itertools import chunked

from attribution.times import Clock
from ingest.clusters import ensure_nodes, node_name
from ingest.database_text import indexable
from ingest.imports.node_evidence import middle_of
from ingest.imports.node_states import lock_snapshots, save_node_states, save_snapshot
from ingest.imports.node_versions import save_versions, versions_in_scan
from ingest.locks import lock_nodes
from ingest.models import GpuLocation, InventoryEntry, Node, ServicePeriod, Stream
from ingest.outbox.claims import atomic
from ingest.readers.nodes.records import GpuRecord, NodeRecord, OutageRecord, identifies_gpu
from ingest.readers.nodes.versions import versions_in_series
from ingest.readers.results import ParsedFile
from ingest.signals import ImportedChanges, send_changes

BATCH_SIZE = 1000
HALF_A_YEAR = timedelta(days=180)  # a log with no year is of the year before it arrived
YEAR_2200 = 7_258_118_400

GpuTimes = Mapping[tuple[str | None, str], list[float]]  # by node, and UUID or serial number

LONG_AGO = datetime.min.replace(tzinfo=UTC)

NODES_PER_TRANSACTION = 1000

AnyNodeRecord = TypeVar("AnyNodeRecord", GpuRecord, NodeRecord, OutageRecord)


class PeriodValues(NamedTuple):
    start: datetime | None
    end: datetime | None
    gpus: int | None


def times_seen(parsed: ParsedFile, zone: tzinfo, sent_at: datetime) -> GpuTimes:
    clock = Clock(zone, (sent_at - HALF_A_YEAR).timestamp())
    times: dict[tuple[str | None, str], list[float]] = defaultdict(list)
    for found in parsed.scan.matches if parsed.scan else ():
        if identifies_gpu(found):
            known = [time for stamp in (found.stamp, found.last_stamp) if (time := clock.resolve(stamp))]
            for name in ("uuid", "serial"):
                times[found.node or parsed.host, found.details.get(name, "")] += known
    if parsed.taken_at:
        times.update({(gpu.node, gpu.uuid or gpu.serial): [parsed.taken_at.timestamp()] for gpu in parsed.gpus})
    for series in parsed.series:
        for label, value in series.labels.items():
            if label.lower() == "uuid":
                times[series.node, value] += [series.samples[0][0], series.samples[-1][0]]
    return times


def save_gpu_locations(records: Mapping[int, Sequence[GpuRecord]], times: GpuTimes, sent_at: datetime) -> None:
    """`records` are by node id. Evidence with no time counts as seen when it was sent."""
    rows = {(row.node_id, row.uuid, row.serial, row.pci): row for row in GpuLocation.objects.filter(node__in=records)}
    for node, gpus in records.items():
        for gpu in gpus:
            seconds = [time for time in times.get((gpu.node, gpu.uuid or gpu.serial), ()) if 0 < time < YEAR_2200]
            seen = [datetime.fromtimestamp(time, UTC) for time in seconds] or [sent_at]
            uuid, serial = indexable(gpu.uuid), indexable(gpu.serial)
            new = GpuLocation(
                node_id=node, uuid=uuid, serial=serial, pci=gpu.pci, first_seen=seen[0], last_seen=seen[0]
            )
            row = rows.setdefault((node, uuid, serial, gpu.pci), new)
            row.first_seen, row.last_seen = min(row.first_seen, *seen), max(row.last_seen, *seen)
            row.index = row.index if gpu.index is None else gpu.index
    changing = ["first_seen", "last_seen", "index"]
    held, added = [row for row in rows.values() if row.pk], [row for row in rows.values() if not row.pk]
    GpuLocation.objects.bulk_create(
        held, BATCH_SIZE, update_conflicts=True, update_fields=changing, unique_fields=["id"]
    )
    GpuLocation.objects.bulk_create(added, BATCH_SIZE)


def save_inventory(cluster_id: int, records: Mapping[int, Sequence[NodeRecord]], path: str, at: datetime) -> set[int]:
    """`records` are by node id. A later file of the same path corrects an earlier one. Returns the changed nodes."""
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
        if not (says_nothing or is_old or (not path and _gpu_counts(before) == _gpu_counts(entries))):
            now[node] = [*(entry for entry in held[node] if entry.path != path), *entries]
    InventoryEntry.objects.filter(node__in=list(now), path=path).delete()
    InventoryEntry.objects.bulk_create(
        (entry for entries in now.values() for entry in entries if not entry.pk), BATCH_SIZE
    )
    derived = {node: _derive_periods(entries) for node, entries in now.items()}
    changed = {node: found for node, found in derived.items() if found != _derive_periods(held[node])}
    _save_periods(cluster_id, changed)
    return set(changed)


def save_node_facts(stream: Stream, parsed: ParsedFile, sent_at: datetime) -> None:
    cluster_id = stream.cluster_id
    for batch in _batches(_inventory(parsed)):
        with atomic():
            path, at = ("", parsed.taken_at or sent_at) if parsed.is_snapshot else (stream.path, sent_at)
            changed = save_inventory(cluster_id, _by_locked_node(cluster_id, batch), path, at)
            send_changes(ImportedChanges(cluster_id, inventory_node_ids=sorted(changed)))
    if parsed.is_snapshot:
        with atomic():
            lock_snapshots(cluster_id)
            nodes = ensure_nodes(cluster_id, parsed.listed_nodes())
            lock_nodes(nodes.values())
            send_changes(
                ImportedChanges(cluster_id, state_node_ids=sorted(save_snapshot(parsed, nodes, stream, sent_at)))
            )
    else:
        for records in _batches(parsed.outages):
            with atomic():
                changed = save_node_states(_by_locked_node(cluster_id, records), stream, sent_at)
                send_changes(ImportedChanges(cluster_id, state_node_ids=sorted(changed)))
    if parsed.gpus:
        times = times_seen(parsed, stream.cluster.zone, sent_at)
        for gpus in _batches(parsed.gpus):
            with atomic():
                by_node = _by_locked_node(cluster_id, gpus)
                save_gpu_locations(by_node, times, sent_at)
                send_changes(ImportedChanges(cluster_id, node_ids=sorted(by_node)))
    series = ((one.node, one.name, one.labels, one.samples[0][0], one.samples[-1][0]) for one in parsed.series)
    logged = versions_in_scan(stream, parsed.scan, middle_of(stream)) if parsed.scan else ()
    save_versions(stream, [*parsed.versions, *versions_in_series(series), *logged], sent_at)


def _entry(node: int, record: NodeRecord, path: str, at: datetime) -> InventoryEntry:
    start, end, rack = record.in_service_from, record.in_service_to, indexable(record.rack)
    return InventoryEntry(node_id=node, path=path, sent_at=at, gpus=record.gpus, rack=rack, start=start, end=end)


def _gpu_counts(entries: Iterable[InventoryEntry]) -> set[int | None]:
    return {entry.gpus for entry in entries}


def _derive_periods(entries: Sequence[InventoryEntry]) -> tuple[list[PeriodValues], str]:
    """A given value beats a missing one, a table beats a snapshot, and a later file beats an earlier one."""
    if not entries:
        return [], ""
    ranked = sorted(entries, key=lambda e: (bool(e.path), e.sent_at, e.path, e.start or LONG_AGO, e.gpus or 0, e.rack))
    starts: list[datetime | None] = [*sorted({entry.start for entry in ranked if entry.start})]
    first = starts[0] if starts else None
    if not first or any(not entry.start and entry.end and entry.end <= first for entry in ranked):
        starts.insert(0, None)
    periods = [_period(ranked, start, following) for start, following in pairwise([*starts, None])]
    return periods, next((entry.rack for entry in reversed(ranked) if entry.rack), "")


def _period(ranked: Sequence[InventoryEntry], start: datetime | None, following: datetime | None) -> PeriodValues:
    """An entry with no start applies to whichever period it fits."""
    end = gpus = None
    for entry in ranked:
        fits = not entry.end or ((start or LONG_AGO) < entry.end <= (following or entry.end))
        if entry.start == start if entry.start else fits:
            end, gpus = entry.end or end, gpus if entry.gpus is None else entry.gpus
    if gpus is None:
        gpus = next((entry.gpus for entry in reversed(ranked) if entry.gpus is not None), None)
    return PeriodValues(start, min(filter(None, (end, following)), default=None), gpus)


def _save_periods(cluster_id: int, changed: Mapping[int, tuple[list[PeriodValues], str]]) -> None:
    ServicePeriod.objects.filter(node__in=list(changed)).delete()
    rows = (
        ServicePeriod(cluster_id=cluster_id, node_id=node, **period._asdict())
        for node, (periods, _) in changed.items()
        for period in periods
    )
    ServicePeriod.objects.bulk_create(rows, BATCH_SIZE)
    alike: dict[tuple[int | None, str, datetime | None], list[int]] = defaultdict(list)
    for node, (periods, rack) in changed.items():
        alike[periods[-1].gpus, rack, periods[-1].end].append(node)
    for (gpus, rack, retired_at), nodes in alike.items():
        Node.objects.filter(pk__in=nodes).update(listed=True, gpus=gpus, rack=rack, retired_at=retired_at)


def _inventory(parsed: ParsedFile) -> Iterable[NodeRecord]:
    """A list of the nodes that are down is no inventory: taken for one, it would be a cluster that is always down."""
    return () if parsed.lists_only_down else parsed.nodes


def _batches(records: Iterable[AnyNodeRecord]) -> Iterator[list[AnyNodeRecord]]:
    """Each batch has all the records of its nodes."""
    by_name: dict[str, list[AnyNodeRecord]] = defaultdict(list)
    for record in records:
        by_name[node_name(record.node)].append(record)
    for batch in chunked(by_name.values(), NODES_PER_TRANSACTION):
        yield [record for listed in batch for record in listed]


def _by_locked_node(cluster_id: int, records: list[AnyNodeRecord]) -> dict[int, list[AnyNodeRecord]]:
    nodes = ensure_nodes(cluster_id, (record.node for record in records))
    lock_nodes(nodes.values())
    by_node: dict[int, list[AnyNodeRecord]] = defaultdict(list)
    for record in records:
        by_node[nodes[record.node]].append(record)
    return by_node
