"""Bringing what files said of nodes into the cluster's zone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from django.db.models import Max

from ingest.bulk import update_rows
from ingest.filing.node_evidence import file_events, file_series
from ingest.filing.nodes.facts import file_node_facts
from ingest.filing.nodes.snapshots import lock_snapshots
from ingest.filing.scans import pack_scan, save_scan
from ingest.locks import lock_rows
from ingest.models import Cluster, Node, NodeState, Stream
from ingest.outbox.claims import atomic
from ingest.readers.nodes.records import OutageOrigin
from ingest.readers.results import FileKind, ParsedFile
from ingest.rereading.files import in_zone, read_again
from ingest.rereading.pruned import move_pruned_inventory, move_pruned_metrics
from ingest.rereading.snapshots import opening_of
from ingest.rules import rules_for_work
from ingest.signals import states_moved

Moves = dict[datetime, datetime]  # each time as it was read, and as it is read now


def move_node_facts(cluster: Cluster, streams: Sequence[Stream]) -> None:
    """The rows move in place and all at once, so that outages keep their ids, and a second try moves nothing twice."""
    if not streams:
        return
    exact: dict[int, Moves] = {}
    taken: Moves = {}
    for stream in streams:
        if not (new := read_again(stream, cluster.zone)):
            taken |= _move_what_is_left(cluster, stream)
        elif stream.kind == FileKind.METRICS and new.scan:
            packed = pack_scan(new.scan, rules_for_work())
            with atomic():
                save_scan(stream, packed)
                file_events(stream, new.scan)
                file_series(stream, new.series)
        elif stream.kind == FileKind.INVENTORY:
            sent_at = stream.upload_files.aggregate(last=Max("upload__created_at"))["last"]
            file_node_facts(stream, new, sent_at or stream.updated_at)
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


def _move_what_is_left(cluster: Cluster, stream: Stream) -> Moves:
    """For a file that cannot be read again. Returns the move of its time, if it is a snapshot that gives one."""
    if stream.kind in (FileKind.METRICS, FileKind.INVENTORY):
        with atomic():
            (move_pruned_metrics if stream.kind == FileKind.METRICS else move_pruned_inventory)(stream, cluster)
            Stream.objects.filter(pk=stream.pk).update(timezone=cluster.timezone)
    old, new = opening_of(stream, ZoneInfo(stream.timezone)), opening_of(stream, cluster.zone)
    return {old.taken_at: new.taken_at} if old and new and old.taken_at and new.taken_at else {}


def _moves_between(old: ParsedFile, new: ParsedFile) -> Moves:
    now = {(one.node, one.line, one.state): one for one in new.outages}
    pairs = ((one, now[key]) for one in old.outages if (key := (one.node, one.line, one.state)) in now)
    return {a: b for was, is_now in pairs for a, b in ((was.start, is_now.start), (was.end, is_now.end)) if a and b}


def _move_states(cluster: Cluster, read_in: Mapping[int, str], exact: Mapping[int, Moves], taken: Moves) -> None:
    moved: dict[int, Moves] = defaultdict(dict)
    rows = []
    for row in NodeState.objects.filter(node__cluster=cluster).iterator():
        before = row.start, row.end, row.first_reported_at, row.last_reported_at
        # A snapshot's row ends when the next snapshot was taken, which is no time written in its own file.
        written = before[:1] if row.origin == OutageOrigin.SNAPSHOT else before[:2]
        after = [time and taken.get(time, time) if row.origin == OutageOrigin.SNAPSHOT else time for time in before]
        for at, time in enumerate(written):
            if time and (zone := read_in.get(row.stream_id or 0)):
                after[at] = exact.get(row.stream_id or 0, {}).get(time) or in_zone(time, zone, cluster.zone)
        if tuple(after) != before:
            rows.append((row.pk, *after))
            moved[row.node_id] |= {old: new for old, new in zip(before, after, strict=True) if old and new}
    update_rows(NodeState, ["start", "end", "first_reported_at", "last_reported_at"], rows)
    states_moved.send(Cluster, moved=moved)
