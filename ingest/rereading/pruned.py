"""Bringing what is left of pruned files, and the attempts that they bore on, into the cluster's zone."""

from datetime import UTC, datetime

from more_itertools import chunked
from msgspec import structs

from attribution.evidence import TimeSeries
from attribution.times import Timestamp
from ingest.diagnosing.batches import LOGGED_JOBS_AT_ONCE
from ingest.diagnosing.dossiers import diagnose_jobs
from ingest.diagnosing.library import Library
from ingest.filing.node_evidence import file_events, file_series
from ingest.filing.nodes.inventory import file_inventory
from ingest.filing.scans import pack_scan, save_scan, stored_outline
from ingest.locks import lock_nodes
from ingest.models import Cluster, InventoryEntry, Job, StoredScan, Stream
from ingest.readers.nodes.records import NodeRecord
from ingest.rereading.files import in_zone
from ingest.rules import rules_for_work
from ingest.signals import News, announce


def move_pruned_metrics(stream: Stream, cluster: Cluster) -> None:
    """Call it in a transaction."""

    def moved(seconds: float) -> float:
        return in_zone(datetime.fromtimestamp(seconds, UTC), stream.timezone, cluster.zone).timestamp()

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
    packed = pack_scan(scan, rules_for_work())
    packed.ruleset = StoredScan.objects.values_list("ruleset", flat=True).get(stream=stream)
    save_scan(stream, packed)
    file_events(stream, scan)
    file_series(stream, series)


def move_pruned_inventory(stream: Stream, cluster: Cluster) -> None:
    """Call it in a transaction. Its entries are those of its path that no later file has corrected."""
    for sent_at in set(stream.upload_files.values_list("upload__created_at", flat=True)):
        records: dict[int, list[NodeRecord]] = {}
        for one in InventoryEntry.objects.filter(node__cluster=cluster, path=stream.path, sent_at=sent_at):
            start, end = (time and in_zone(time, stream.timezone, cluster.zone) for time in (one.start, one.end))
            record = NodeRecord(node="", gpus=one.gpus, rack=one.rack, in_service_from=start, in_service_to=end)
            records.setdefault(one.node_id, []).append(record)
        lock_nodes(records)
        announce(News(cluster.pk, inventory_node_ids=sorted(file_inventory(cluster.pk, records, stream.path, sent_at))))


def diagnose_pruned_attempts(cluster: Cluster) -> None:
    """From what the rules had found in their files. The times in their diagnoses were read in the old zone."""
    pruned = (
        cluster.attempts.exclude(pruned_at=None).order_by("parent_job").values_list("parent_job", flat=True).distinct()
    )
    for ids in chunked(list(pruned), LOGGED_JOBS_AT_ONCE):
        left: list[int] = ids
        while jobs := list(Job.objects.filter(pk__among=left).order_by("pk")):
            library = Library(rules_for_work())
            left = diagnose_jobs(cluster, jobs, library, pruned_too=True).overtaken
