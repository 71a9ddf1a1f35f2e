"""Importing a cluster's stored files again, after a change of its time zone or an upgrade.

The work can be interrupted anywhere and run again. Attempts and outages keep their ids.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from django.db.models import Max
from more_itertools import chunked, flatten
from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.evidence import TimeSeries
from attribution.times import PLACEHOLDER_YEAR, Timestamp
from ingest.attempt_inputs import StoredRecord
from ingest.bulk import update_rows
from ingest.database_text import indexable
from ingest.diagnoses.attempts import rows_by_job
from ingest.diagnoses.inputs import ScanCache
from ingest.diagnoses.jobs import JOBS_WITH_OUTPUT_PER_BATCH, diagnose_batch
from ingest.diagnoses.stale_jobs import diagnose_again
from ingest.imports.node_evidence import save_metric_series, save_node_events, update_log_year
from ingest.imports.node_facts import save_inventory, save_node_facts
from ingest.imports.node_states import LaterSnapshots, lock_snapshots
from ingest.imports.outputs import reassign_outputs
from ingest.imports.records import pack_records, save_records, stored_records
from ingest.imports.scans import pack_scan, read_again, save_scan, stored_outline
from ingest.imports.stored_versions import read_versions_again
from ingest.locks import lock_jobs, lock_nodes, lock_rows
from ingest.models import Attempt, Cluster, InventoryEntry, Job, Node, NodeState, StoredScan, Stream
from ingest.outbox.claims import atomic
from ingest.outbox.entries import MAX_IDS_PER_ENTRY
from ingest.readers.nodes.records import NodeRecord, OutageOrigin
from ingest.readers.nodes.sinfo import SINFO, SinfoPreamble, read_sinfo_preamble
from ingest.readers.results import FileKind, ParsedFile
from ingest.readers.tables.cells import TrackedTimezone
from ingest.rules import rules_for_tasks
from ingest.signals import ImportedChanges, send_changes, states_moved

TimeMoves = dict[datetime, datetime]  # each time as it was read, and as it is read now

RECORD_BATCH_SIZE = 1000


def reread_history(cluster_id: int, reasons: Collection[str]) -> None:
    """Files that were read in another zone than the cluster's are always read again.

    With the reason "rebuild", all job records and snapshots are too. With "timezone", so are pruned attempts.
    """
    cluster = Cluster.objects.get(pk=cluster_id)
    others = cluster.streams.exclude(timezone__in=["", cluster.timezone]).order_by("pk")
    moving = [stream for stream in list(others) if _needed_its_zone(stream)]
    _move_node_facts(cluster, [stream for stream in moving if stream.kind != FileKind.JOB_RECORDS])
    records = [stream for stream in moving if stream.kind == FileKind.JOB_RECORDS]
    for batch in _job_id_batches(cluster):
        with atomic():
            _move_records(cluster, batch, {stream.pk: stream.timezone for stream in records})
    if "rebuild" in reasons:
        _reopen_outages_left_out(cluster)
        records = list(cluster.streams.filter(kind=FileKind.JOB_RECORDS).order_by("pk"))
    for stream in records:
        _read_records_again(cluster, stream)
    for stream in list(cluster.streams.filter(log_coverage__first_day__year=PLACEHOLDER_YEAR).distinct()):
        update_log_year(cluster_id, stream.pk)
    if "rebuild" in reasons or "timezone" in reasons:
        read_versions_again(cluster)
    if "timezone" in reasons:
        _diagnose_pruned_attempts(cluster)
    diagnose_again(cluster_id, flatten(_job_id_batches(cluster)))
    with atomic():
        nodes = list(cluster.nodes.order_by("pk").values_list("pk", flat=True))
        send_changes(ImportedChanges(cluster.pk, node_ids=nodes, state_node_ids=nodes))


def _in_zone(moment: datetime, read_in: str, zone: tzinfo) -> datetime:
    """What the same written time means in another zone."""
    return moment.astimezone(ZoneInfo(read_in)).replace(tzinfo=zone).astimezone(UTC)


def _move_pruned_metrics(stream: Stream, cluster: Cluster) -> None:
    """Call it in a transaction."""

    def moved(seconds: float) -> float:
        return _in_zone(datetime.fromtimestamp(seconds, UTC), stream.timezone, cluster.zone).timestamp()

    def stamp(one: Timestamp | None) -> Timestamp | None:
        return structs.replace(one, seconds=moved(one.seconds)) if one else None

    matches = [
        structs.replace(one, stamp=stamp(one.stamp), since=stamp(one.since), last_stamp=stamp(one.last_stamp))
        for one in (event.match for event in stream.events.order_by("position"))
    ]
    old = stored_outline(stream)
    scan = structs.replace(old, matches=matches, first_stamp=stamp(old.first_stamp), last_stamp=stamp(old.last_stamp))
    series = [
        TimeSeries(
            one.name,
            one.node.name if one.node else None,
            one.labels,
            sorted((moved(at), value) for at, value in one.samples),
        )
        for one in stream.series.select_related("node").order_by("pk")
    ]
    packed = pack_scan(scan, rules_for_tasks())
    packed.ruleset = StoredScan.objects.values_list("ruleset", flat=True).get(stream=stream)
    save_scan(stream, packed)
    save_node_events(stream, scan)
    save_metric_series(stream, series)


def _move_pruned_inventory(stream: Stream, cluster: Cluster) -> None:
    """Call it in a transaction. Its entries are those of its path that no later file has corrected."""
    for sent_at in set(stream.upload_files.values_list("upload__created_at", flat=True)):
        records: dict[int, list[NodeRecord]] = {}
        for one in InventoryEntry.objects.filter(node__cluster=cluster, path=stream.path, sent_at=sent_at):
            start, end = (time and _in_zone(time, stream.timezone, cluster.zone) for time in (one.start, one.end))
            record = NodeRecord(node="", gpus=one.gpus, rack=one.rack, in_service_from=start, in_service_to=end)
            records.setdefault(one.node_id, []).append(record)
        lock_nodes(records)
        send_changes(
            ImportedChanges(
                cluster.pk, inventory_node_ids=sorted(save_inventory(cluster.pk, records, stream.path, sent_at))
            )
        )


def _diagnose_pruned_attempts(cluster: Cluster) -> None:
    """Uses what the rules had found in the pruned files. The old diagnoses' times were read in the old zone."""
    pruned = (
        cluster.attempts.exclude(pruned_at=None).order_by("parent_job").values_list("parent_job", flat=True).distinct()
    )
    for ids in chunked(list(pruned), JOBS_WITH_OUTPUT_PER_BATCH):
        left: list[int] = ids
        while jobs := list(Job.objects.filter(pk__among=left).order_by("pk")):
            scan_cache = ScanCache(rules_for_tasks())
            left = diagnose_batch(cluster, jobs, scan_cache, pruned_too=True).overtaken


def _opening_of(stream: Stream, zone: tzinfo) -> SinfoPreamble | None:
    """A stream's first bytes outlast pruning, and are nearly always enough."""
    if stream.format != SINFO:
        return None
    if opening := read_sinfo_preamble(bytes.fromhex(stream.head), zone):
        return opening
    parsed = read_again(stream, zone)
    return SinfoPreamble(parsed.taken_at, parsed.lists_all_down) if parsed else None


def _reopen_outages_left_out(cluster: Cluster) -> None:
    """Release 0.1.0 took each `sinfo -R` for a list of all the nodes that were down.

    A list that may have been narrowed no longer ends the outages of the nodes that it leaves out.
    """
    if not (narrowed := _narrowed_snapshots(cluster)):
        return
    with atomic():
        lock_snapshots(cluster.pk)
        cluster.snapshots.filter(pk__among=narrowed.keys()).update(lists_all_down=False)
        times, ended = set(narrowed.values()), defaultdict(list)
        rows = NodeState.objects.filter(node__cluster=cluster, origin=OutageOrigin.SNAPSHOT).exclude(end=None)
        for pk, name, state, end in rows.values_list("pk", "node__name", "state", "end"):
            if end and end in times:
                ended[end].append((pk, name, state))
        for end, states in ended.items():
            since = LaterSnapshots(cluster.pk, end - timedelta.resolution)
            update_rows(NodeState, ["end"], [(pk, since.first_to_cover(name, state)) for pk, name, state in states])


def _move_node_facts(cluster: Cluster, streams: Sequence[Stream]) -> None:
    """The rows move in place and all at once, so that outages keep their ids, and a second try moves nothing twice."""
    if not streams:
        return
    exact: dict[int, TimeMoves] = {}
    taken: TimeMoves = {}
    for stream in streams:
        if not (new := read_again(stream, cluster.zone)):
            taken |= _move_unreadable_file(cluster, stream)
        elif stream.kind == FileKind.METRICS and new.scan:
            packed = pack_scan(new.scan, rules_for_tasks())
            with atomic():
                save_scan(stream, packed)
                save_node_events(stream, new.scan)
                save_metric_series(stream, new.series)
        elif stream.kind == FileKind.INVENTORY:
            sent_at = stream.upload_files.aggregate(last=Max("upload__created_at"))["last"]
            save_node_facts(stream, new, sent_at or stream.updated_at)
        elif old := read_again(stream, ZoneInfo(stream.timezone)):
            exact[stream.pk] = _moves_between(old, new)
            taken |= {old.taken_at: new.taken_at} if old.taken_at and new.taken_at else {}
    with atomic():
        lock_snapshots(cluster.pk)
        lock_rows(cluster.nodes.all())
        _move_states(cluster, {stream.pk: stream.timezone for stream in streams}, exact, taken)
        for rows, column in ((cluster.snapshots.all(), "taken_at"), (Node.objects.filter(cluster=cluster), "state_at")):
            times = rows.values_list("pk", column) if taken else ()
            update_rows(rows.model, [column], [(pk, taken[time]) for pk, time in times if time in taken])
        Stream.objects.filter(pk__among=[stream.pk for stream in streams]).update(timezone=cluster.timezone)


def _move_records(cluster: Cluster, job_ids: Sequence[int], read_in: Mapping[int, str]) -> None:
    """Call it in a transaction. `read_in` has the zone of each stream that was read in another.

    A job's records and the copies in its attempts move together, so that each attempt is still found by its times.
    """
    lock_jobs(job_ids)
    rows, jobs, attempts = rows_by_job(job_ids), [], []
    for job in Job.objects.filter(pk__among=job_ids):
        stored, zones = stored_records(job), dict[datetime, str]()
        for at, one in enumerate(stored):
            old = read_in.get(one.stream_id) if one.timezone is None else one.timezone
            if old and old != cluster.timezone:
                zones |= dict.fromkeys(_times(one.record).values(), old)
                moved = _moved(one.record, old, cluster.zone)
                stored[at] = structs.replace(one, record=moved, timezone=cluster.timezone)
        if zones:
            jobs.append((job.pk, pack_records(stored), job.version + 1, True))
        for row in rows[job.pk]:
            if old := next((zones[time] for time in _times(row.record).values() if time in zones), None):
                attempts.append((row.pk, _moved(row.record, old, cluster.zone)))
    update_rows(Job, ["records", "version", "stale"], jobs)
    update_rows(Attempt, ["record_json"], attempts)


def _read_records_again(cluster: Cluster, stream: Stream) -> None:
    zone = TrackedTimezone(cluster.zone)
    parsed = read_again(stream, zone)
    timezone = cluster.timezone if zone.was_needed or (stream.timezone and not parsed) else ""
    sent = list(stream.upload_files.order_by("upload").values_list("upload", "lines"))

    def stored(record: AttemptRecord) -> StoredRecord:
        uploads = tuple(upload for upload, lines in sent if (record.line or 0) <= (lines or stream.lines))
        return StoredRecord(record, stream.pk, timezone, min(uploads, default=0), uploads[:1] + uploads[1:][-9:])

    seen: set[str] = set()
    for batch in chunked(parsed.attempts if parsed else (), RECORD_BATCH_SIZE):
        jobs = {indexable(record.job) for record in batch}
        with atomic():
            save_records(cluster.pk, map(stored, batch), read_again=jobs - seen)
            reassign_outputs(cluster.pk, batch)
        seen |= jobs
    with atomic():
        Stream.objects.filter(pk=stream.pk).update(timezone=timezone)


def _narrowed_snapshots(cluster: Cluster) -> dict[int, datetime]:
    """Their times by id. A snapshot is identified by the time that its file gives, or else by that of its upload."""
    if not (whole := dict(cluster.snapshots.filter(lists_all_down=True).values_list("pk", "taken_at"))):
        return {}
    times: dict[bool, set[datetime]] = {True: set(), False: set()}
    for stream in list(cluster.streams.filter(format=SINFO)):
        if opening := _opening_of(stream, cluster.zone):
            sent = stream.upload_files.values_list("upload__created_at", flat=True)
            times[opening.asks_for_all_nodes].update([opening.taken_at] if opening.taken_at else sent)
    return {pk: time for pk, time in whole.items() if time in times[False] and time not in times[True]}


def _move_unreadable_file(cluster: Cluster, stream: Stream) -> TimeMoves:
    """For a file that cannot be read again. Returns the move of its time, if it is a snapshot that gives one."""
    if stream.kind in (FileKind.METRICS, FileKind.INVENTORY):
        with atomic():
            (_move_pruned_metrics if stream.kind == FileKind.METRICS else _move_pruned_inventory)(stream, cluster)
            Stream.objects.filter(pk=stream.pk).update(timezone=cluster.timezone)
    old, new = _opening_of(stream, ZoneInfo(stream.timezone)), _opening_of(stream, cluster.zone)
    return {old.taken_at: new.taken_at} if old and new and old.taken_at and new.taken_at else {}


def _moves_between(old: ParsedFile, new: ParsedFile) -> TimeMoves:
    now = {(one.node, one.line, one.state): one for one in new.outages}
    pairs = ((one, now[key]) for one in old.outages if (key := (one.node, one.line, one.state)) in now)
    return {a: b for was, is_now in pairs for a, b in ((was.start, is_now.start), (was.end, is_now.end)) if a and b}


def _move_states(
    cluster: Cluster, read_in: Mapping[int, str], exact: Mapping[int, TimeMoves], taken: TimeMoves
) -> None:
    moved: dict[int, TimeMoves] = defaultdict(dict)
    rows = []
    for row in NodeState.objects.filter(node__cluster=cluster).iterator():
        before = row.start, row.end, row.first_reported_at, row.last_reported_at
        # A snapshot's row ends when the next snapshot was taken, which is no time written in its own file.
        written = before[:1] if row.origin == OutageOrigin.SNAPSHOT else before[:2]
        after = [time and taken.get(time, time) if row.origin == OutageOrigin.SNAPSHOT else time for time in before]
        for at, time in enumerate(written):
            if time and (zone := read_in.get(row.stream_id or 0)):
                after[at] = exact.get(row.stream_id or 0, {}).get(time) or _in_zone(time, zone, cluster.zone)
        if tuple(after) != before:
            rows.append((row.pk, *after))
            moved[row.node_id] |= {old: new for old, new in zip(before, after, strict=True) if old and new}
    update_rows(NodeState, ["start", "end", "first_reported_at", "last_reported_at"], rows)
    states_moved.send(Cluster, moved=moved)


def _times(record: AttemptRecord) -> dict[str, datetime]:
    return {name: value for name, value in structs.asdict(record).items() if isinstance(value, datetime)}


def _moved(record: AttemptRecord, read_in: str, zone: tzinfo) -> AttemptRecord:
    moved = structs.replace(record, **{name: _in_zone(time, read_in, zone) for name, time in _times(record).items()})
    # Only where the clocks change can it now end before it starts.
    return structs.replace(moved, end=moved.start) if moved.start and moved.end and moved.end < moved.start else moved


def _job_id_batches(cluster: Cluster) -> list[list[int]]:
    return list(chunked(cluster.jobs.order_by("pk").values_list("pk", flat=True), MAX_IDS_PER_ENTRY))


def _needed_its_zone(stream: Stream) -> bool:
    """Release 0.1.0 did not record whether a file needed the zone, so all its files are marked as if they did."""
    zone = TrackedTimezone(ZoneInfo(stream.timezone))
    if read_again(stream, zone) is None or zone.was_needed:
        return True
    with atomic():
        Stream.objects.filter(pk=stream.pk).update(timezone="")
    return False
