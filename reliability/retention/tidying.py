"""Deleting the rows that feeds and alerts keep adding, once they tell nobody anything."""

from datetime import timedelta

from django.db.models import Exists, Model, OuterRef, Q, QuerySet
from django.utils import timezone

from ingest.models import CitedFile, Cluster, NodeEvent, Upload, UploadFile
from ingest.outbox.claims import atomic
from ingest.readers.results import FileKind
from reliability.alerts.forgetting import spent_alerts, spent_messages
from reliability.models import NodeFault, Note

RECEIPTS_KEPT = timedelta(days=7)
BATCH = 200
# The figures are drawn from their scans.
LASTING_KINDS = (FileKind.JOB_OUTPUT, FileKind.DUMP)


def tidy(cluster: Cluster) -> bool:
    """One batch. True if there may be more."""
    with atomic():
        kinds = (_spent_receipts, _spent_files, spent_alerts, spent_messages)
        return max(_delete_some(spent(cluster)) for spent in kinds) == BATCH


def _spent_receipts(cluster: Cluster) -> QuerySet[Model]:
    """An upload also tells which jobs its node evidence came with, for as long as that is held."""
    old = cluster.uploads.filter(status=Upload.Status.DONE, finished_at__lt=timezone.now() - RECEIPTS_KEPT)
    linking = Exists(Upload.jobs.through.objects.filter(upload=OuterRef("pk")))
    holding = Exists(UploadFile.objects.filter(upload=OuterRef("pk"), stream__size__gt=0, stream__pruned_at=None))
    return old.exclude(feed=None).filter(~Q(linking) | ~Q(holding))


def _spent_files(cluster: Cluster) -> QuerySet[Model]:
    streams = cluster.streams.exclude(pruned_at=None).exclude(kind__in=LASTING_KINDS)
    referrers = (UploadFile, CitedFile, NodeEvent, NodeFault, Note)
    return streams.filter(*(~Exists(model.objects.filter(stream=OuterRef("pk"))) for model in referrers))


def _delete_some(rows: QuerySet[Model]) -> int:
    ids = list(rows.values_list("pk", flat=True)[:BATCH])
    rows.filter(pk__in=ids).delete()
    return len(ids)
