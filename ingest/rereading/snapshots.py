"""Reading stored snapshots again. Release 0.1.0 took each `sinfo -R` for a list of all the nodes that were down."""

from collections import defaultdict
from datetime import datetime, timedelta, tzinfo

from ingest.bulk import update_rows
from ingest.filing.nodes.snapshots import LaterSnapshots, lock_snapshots
from ingest.models import Cluster, NodeState, Stream
from ingest.outbox.claims import atomic
from ingest.readers.nodes.records import OutageOrigin
from ingest.readers.nodes.sinfo import SINFO, SinfoPreamble, read_sinfo_preamble
from ingest.rereading.files import read_again


def opening_of(stream: Stream, zone: tzinfo) -> SinfoPreamble | None:
    """A stream's first bytes outlast pruning, and are nearly always enough."""
    if stream.format != SINFO:
        return None
    if opening := read_sinfo_preamble(bytes.fromhex(stream.head), zone):
        return opening
    reading = read_again(stream, zone)
    return SinfoPreamble(reading.taken_at, reading.lists_all_down) if reading else None


def reopen_outages_left_out(cluster: Cluster) -> None:
    """A list that may have been narrowed no longer ends the outages of the nodes that it leaves out."""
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


def _narrowed_snapshots(cluster: Cluster) -> dict[int, datetime]:
    """By id. A snapshot is known by its time: the one that its file gives, else that of its upload."""
    if not (whole := dict(cluster.snapshots.filter(lists_all_down=True).values_list("pk", "taken_at"))):
        return {}
    times: dict[bool, set[datetime]] = {True: set(), False: set()}
    for stream in list(cluster.streams.filter(format=SINFO)):
        if opening := opening_of(stream, cluster.zone):
            sent = stream.upload_files.values_list("upload__created_at", flat=True)
            times[opening.asks_for_all_nodes].update([opening.taken_at] if opening.taken_at else sent)
    return {pk: time for pk, time in whole.items() if time in times[False] and time not in times[True]}
