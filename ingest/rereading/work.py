"""The work of going over a cluster's history again, after a change of its zone or an upgrade. It can stop anywhere."""

from zoneinfo import ZoneInfo

from more_itertools import chunked

from attribution.times import PLACEHOLDER_YEAR
from ingest.diagnosing.requests import BATCH, mark_stale, request_diagnoses
from ingest.filing.redating import date_again
from ingest.models import Cluster, Dossier, Stream
from ingest.readers.reading import Kind
from ingest.readers.watched_zone import WatchedZone
from ingest.rereading.files import read_again
from ingest.rereading.nodes import move_node_facts
from ingest.rereading.pruned import diagnose_pruned_attempts
from ingest.rereading.records import move_records, read_records_again
from ingest.rereading.requests import ALL_RECORDS, NEW_ZONE
from ingest.rereading.snapshots import reopen_outages_left_out
from ingest.signals import News, announce
from ingest.work.leases import Lease


def reread(lease: Lease) -> None:
    cluster = Cluster.objects.get(pk=lease.cluster_id)
    others = cluster.streams.exclude(timezone__in=["", cluster.timezone]).order_by("pk")
    moving = [stream for stream in list(others) if _needed_its_zone(lease, stream)]
    move_node_facts(lease, cluster, [stream for stream in moving if stream.kind != Kind.JOB_RECORDS])
    records = [stream for stream in moving if stream.kind == Kind.JOB_RECORDS]
    for batch in _dossiers(cluster):
        with lease.commit():
            move_records(cluster, batch, {stream.pk: stream.timezone for stream in records})
    if ALL_RECORDS in lease.ids:
        reopen_outages_left_out(lease, cluster)
        records = list(cluster.streams.filter(kind=Kind.JOB_RECORDS).order_by("pk"))
    for stream in records:
        read_records_again(lease, cluster, stream)
    for stream in list(cluster.streams.filter(hearings__first_day__year=PLACEHOLDER_YEAR).distinct()):
        with lease.commit():
            date_again(stream)
    if NEW_ZONE in lease.ids:
        diagnose_pruned_attempts(lease, cluster)
    for batch in _dossiers(cluster):
        with lease.commit():
            mark_stale(Dossier.objects.filter(pk__among=batch))
            request_diagnoses(lease, batch, as_history=True)
    with lease.commit():
        nodes = list(cluster.nodes.order_by("pk").values_list("pk", flat=True))
        announce(News(cluster.pk, node_ids=nodes, state_node_ids=nodes))


def _dossiers(cluster: Cluster) -> list[list[int]]:
    return list(chunked(cluster.dossiers.order_by("pk").values_list("pk", flat=True), BATCH))


def _needed_its_zone(lease: Lease, stream: Stream) -> bool:
    """Release 0.1.0 did not note that, so its files are all marked as if they had."""
    zone = WatchedZone(ZoneInfo(stream.timezone))
    if read_again(stream, zone) is None or zone.was_needed:
        return True
    with lease.commit():
        Stream.objects.filter(pk=stream.pk).update(timezone="")
    return False
