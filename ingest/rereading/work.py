"""The work of going over a cluster's history again, after a change of its zone or an upgrade. It can stop anywhere."""

from collections.abc import Collection
from zoneinfo import ZoneInfo

from more_itertools import chunked, flatten

from attribution.times import PLACEHOLDER_YEAR
from ingest.diagnosing.requests import diagnose_again
from ingest.filing.node_evidence import date_again
from ingest.models import Cluster, Stream
from ingest.outbox.claims import atomic
from ingest.outbox.entries import MOST_IDS
from ingest.readers.results import FileKind
from ingest.readers.tables.cells import TrackedTimezone
from ingest.rereading.files import read_again
from ingest.rereading.nodes import move_node_facts
from ingest.rereading.pruned import diagnose_pruned_attempts
from ingest.rereading.records import move_records, read_records_again
from ingest.rereading.snapshots import reopen_outages_left_out
from ingest.signals import News, announce


def reread_history(cluster_id: int, reasons: Collection[str]) -> None:
    """Files that were read in another zone than the cluster's are always read again.

    With the reason "rebuild", all job records and snapshots are too. With "timezone", so are pruned attempts.
    """
    cluster = Cluster.objects.get(pk=cluster_id)
    others = cluster.streams.exclude(timezone__in=["", cluster.timezone]).order_by("pk")
    moving = [stream for stream in list(others) if _needed_its_zone(stream)]
    move_node_facts(cluster, [stream for stream in moving if stream.kind != FileKind.JOB_RECORDS])
    records = [stream for stream in moving if stream.kind == FileKind.JOB_RECORDS]
    for batch in _jobs(cluster):
        with atomic():
            move_records(cluster, batch, {stream.pk: stream.timezone for stream in records})
    if "rebuild" in reasons:
        reopen_outages_left_out(cluster)
        records = list(cluster.streams.filter(kind=FileKind.JOB_RECORDS).order_by("pk"))
    for stream in records:
        read_records_again(cluster, stream)
    for stream in list(cluster.streams.filter(hearings__first_day__year=PLACEHOLDER_YEAR).distinct()):
        date_again(cluster_id, stream.pk)
    if "timezone" in reasons:
        diagnose_pruned_attempts(cluster)
    diagnose_again(cluster_id, flatten(_jobs(cluster)))
    with atomic():
        nodes = list(cluster.nodes.order_by("pk").values_list("pk", flat=True))
        announce(News(cluster.pk, node_ids=nodes, state_node_ids=nodes))


def _jobs(cluster: Cluster) -> list[list[int]]:
    return list(chunked(cluster.jobs.order_by("pk").values_list("pk", flat=True), MOST_IDS))


def _needed_its_zone(stream: Stream) -> bool:
    """Release 0.1.0 did not note that, so its files are all marked as if they had."""
    zone = TrackedTimezone(ZoneInfo(stream.timezone))
    if read_again(stream, zone) is None or zone.was_needed:
        return True
    with atomic():
        Stream.objects.filter(pk=stream.pk).update(timezone="")
    return False
