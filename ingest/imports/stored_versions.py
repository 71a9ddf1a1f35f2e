"""Reading nodes' versions from files that are already stored, after an upgrade or a change of time zone."""

from django.db.models import Q
from msgspec import structs

from ingest.imports.node_evidence import middle_of
from ingest.imports.node_versions import save_versions, versions_in_scan
from ingest.imports.scans import NODE_KINDS, read_again, scan_again, stored_outline
from ingest.models import Cluster, StoredScan, Stream
from ingest.readers.nodes.versions import VersionRecord, versions_in_series
from ingest.readers.results import FileKind, UnreadableError
from ingest.readers.scontrol import NODE_FORMATS
from ingest.rules import rules_for_tasks


def read_versions_again(cluster: Cluster) -> None:
    """A file that was sent several times, and gives no time of its own, tells of each of those times."""
    telling = cluster.streams.filter(Q(kind__in=[*NODE_KINDS, FileKind.INVENTORY]) | Q(format__in=NODE_FORMATS))
    for stream in telling.order_by("pk").iterator():
        if records := _stored_versions(stream):
            sent = set(stream.upload_files.values_list("upload__created_at", flat=True))
            for sent_at in sorted(sent) or [stream.updated_at]:
                save_versions(stream, records, sent_at)


def _stored_versions(stream: Stream) -> list[VersionRecord]:
    if stream.kind == FileKind.METRICS:
        return list(versions_in_series(stream.series.values_list("node__name", "name", "labels", "first", "last")))
    if stream.kind not in NODE_KINDS:
        parsed = read_again(stream, stream.cluster.zone)
        return list(parsed.versions) if parsed else []
    rules = rules_for_tasks()
    if stream.pruned_at or StoredScan.objects.filter(stream=stream, ruleset=rules.hash).exists():
        matches = [event.match for event in stream.events.order_by("position")]
        scan = structs.replace(stored_outline(stream), matches=matches)
    else:
        try:
            scan = scan_again(stream, rules)
        except UnreadableError:
            return []
    return list(versions_in_scan(stream, scan, middle_of(stream)))
