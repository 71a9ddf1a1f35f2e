"""Retention: prunes raw evidence by age and size, and deletes expired receipts, alerts and messages."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from django.conf import settings
from django.db.models import Exists, F, Model, OuterRef, Q, QuerySet, Sum
from django.utils import timezone
from more_itertools import ilen

from attribution.enums import Outcome
from ingest.feeds.intake import OTLP_FEED_KIND
from ingest.imports.node_evidence import jobs_using_log
from ingest.imports.scans import NODE_KINDS
from ingest.locks import lock_keys, lock_rows
from ingest.models import Attempt, CitedFile, Cluster, Job, LogBatch, LogCursor, NodeEvent, Stream, Upload, UploadFile
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.results import FileKind
from ingest.store.deletion import discard_now, drop_bytes
from ingest.store.free_space import store_is_short_of_room
from ingest.store.lines import lines_to_keep
from reliability.models import (
    Alert,
    AnnouncedAttempt,
    AnnouncedIncident,
    AttemptMerge,
    JobComment,
    Message,
    NodeFault,
    Note,
    OwnerNotice,
    UnexplainedLine,
    WebhookDelivery,
)
from reliability.webhooks.announcements import WATCHED_FOR
from reliability.webhooks.deliveries import DELIVERIES_KEPT
from reliability.webhooks.events import IncidentState

# A day as written can be a day off the day in UTC.
DAYS_AHEAD = timedelta(days=2)

# However full the store is, a file stays this long, for late evidence and for whoever is on call.
MIN_AGE = timedelta(days=1)
PAGE_SIZE = 500

# Far longer than an incident is watched, so that no incident is alerted twice.
ALERTS_KEPT = timedelta(days=90)

# With or without a limit, what a feed sent leaves the list of uploads after this long.
RECEIPTS_KEPT = timedelta(days=7)
DELETE_BATCH_SIZE = 200
# The figures need the scans of these kinds of file.
LASTING_KINDS = (FileKind.JOB_OUTPUT, FileKind.DUMP)

# After this many, large uploads get their turn.
MAX_FILES_PER_TASK = 500


class RetentionPolicy(NamedTuple):
    """The limits on age and on bytes. Zero means no limit."""

    days: int
    size: int


class PrunedFile(NamedTuple):
    stream: Stream
    attempt_ids: list[int]  # the attempts that lose their first file with this one


def prune_cluster(cluster_id: int) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    pruned = ilen(islice(prune(cluster, configured_policy()), MAX_FILES_PER_TASK))
    if store_is_short_of_room():
        discard_now(cluster_id)
    if pruned == MAX_FILES_PER_TASK or delete_expired_rows(cluster):
        enqueue("reliability.tasks.prune", cluster_id)


def prune(cluster: Cluster, policy: RetentionPolicy, *, dry_run: bool = False) -> Iterator[PrunedFile]:
    """Prunes one file at a time, so it can be stopped anywhere. A dry run only yields what would be pruned."""
    now = timezone.now()
    excess = stored_bytes(cluster) - policy.size if policy.size else 0
    for stream in _oldest_first(cluster.streams.filter(pruned_at=None, updated_at__lt=now - MIN_AGE)):
        since = now - (MIN_AGE if excess > 0 else timedelta(days=policy.days))
        if (excess <= 0 and not policy.days) or stream.updated_at >= since:
            return
        if pruned := _prune_one(stream, since, dry_run):
            excess -= stream.size
            yield pruned


def configured_policy() -> RetentionPolicy:
    return RetentionPolicy(settings.RETENTION_DAYS, settings.RETENTION_BYTES)


def stored_bytes(cluster: Cluster) -> int:
    return cluster.streams.filter(pruned_at=None).aggregate(size=Sum("size"))["size"] or 0


def delete_expired_rows(cluster: Cluster) -> bool:
    """Delete one batch of each kind. Returns whether there may be more."""
    with atomic():
        LogBatch.objects.filter(cursor__feed__cluster=cluster, received_at__lt=timezone.now() - RECEIPTS_KEPT).delete()
        kinds = (
            *(_expired_receipts, _expired_files, _expired_alerts, _expired_messages),
            *(_expired_notices, _expired_comments),
            *(_expired_deliveries, _expired_attempt_announcements, _expired_incident_announcements, _expired_merges),
        )
        return max(_delete_batch(expired(cluster)) for expired in kinds) == DELETE_BATCH_SIZE


def _jobs_of(stream: Stream) -> QuerySet[Job]:
    """The jobs that use this file as evidence. A job keeps its own copy of a scheduler's records."""
    if stream.kind in NODE_KINDS:
        return Job.objects.filter(pk__in=jobs_using_log(stream))
    return Job.objects.filter(streams=stream)


def _attempts_of(stream: Stream, jobs: QuerySet[Job]) -> QuerySet[Attempt]:
    """Leaves out attempts that came long after the file: a reused job id, or next year's for a yearless log."""
    in_reach = Q(first_day=None) | Q(first_day__lte=stream.updated_at.date() + DAYS_AHEAD)
    return Attempt.objects.filter(in_reach, parent_job__in=jobs)


def _is_needed(stream: Stream, jobs: QuerySet[Job], since: datetime) -> bool:
    """Whether the file is still being imported or written, or an attempt that uses it ended after `since`."""
    attempts = _attempts_of(stream, jobs)
    cursor = LogCursor.objects.filter(stream=stream)
    # OTLP never says that a log has ended.
    is_open = bool(stream.job_id) and cursor.exclude(scanner_state=None).exclude(feed__kind=OTLP_FEED_KIND).exists()
    return (
        cursor.filter(received__gt=stream.size).exists()
        or stream.upload_files.filter(upload__status__in=[Upload.Status.QUEUED, Upload.Status.RUNNING]).exists()
        or jobs.filter(stale=True).exists()
        or attempts.filter(Q(outcome=Outcome.RUNNING) | Q(when__gte=since)).exists()
        or (is_open and Attempt.objects.filter(parent_job=stream.job_id, end=None).exists())
    )


def _referenced_lines(stream: Stream) -> set[int]:
    rows = (stream.notes.all(), NodeFault.objects.filter(stream=stream), UnexplainedLine.objects.filter(stream=stream))
    numbers = {number for each in rows for number in each.values_list("line", flat=True)}
    return {number for number in (*numbers, *_cited_lines(stream)) if number}


def _cited_lines(stream: Stream) -> Iterator[int | None]:
    # Every row of a table of jobs is cited by its own job, which holds it.
    if stream.job_id or stream.kind in NODE_KINDS:
        for file, evidence in stream.citations.values_list("file", "diagnosis__body__evidence").iterator(100):
            yield from (item["line"] for item in evidence if item["file"] == file)


def _prune_one(stream: Stream, since: datetime, dry_run: bool) -> PrunedFile | None:
    jobs = _jobs_of(stream)
    if _is_needed(stream, jobs, since):
        return None
    attempts = _attempts_of(stream, jobs).filter(pruned_at=None)
    pruned = PrunedFile(stream, list(attempts.values_list("pk", flat=True)))
    if dry_run:
        return pruned
    numbers = _referenced_lines(stream)
    kept, now = lines_to_keep(stream, numbers), timezone.now()
    with atomic():
        lock_keys(stream.cluster_id, "path", [stream.path])
        as_read = lock_rows(Stream.objects.filter(pk=stream.pk, pruned_at=None, digest=stream.digest))
        jobs = Job.objects.filter(pk__among=lock_rows(_jobs_of(stream)))
        if not as_read or _is_needed(stream, jobs, since) or _referenced_lines(stream) != numbers:
            return None
        drop_bytes(stream, kept, now)
        _attempts_of(stream, jobs).filter(pruned_at=None).update(pruned_at=now)
        jobs.update(version=F("version") + 1)  # so that a `rediagnose` under way keeps nothing of them
    return pruned


def _oldest_first(streams: QuerySet[Stream]) -> Iterator[Stream]:
    after = Q()
    while page := list(streams.filter(after).order_by("updated_at", "pk")[:PAGE_SIZE]):
        yield from page
        last = page[-1]
        after = Q(updated_at__gt=last.updated_at) | Q(updated_at=last.updated_at, pk__gt=last.pk)


def _expired_alerts(cluster: Cluster) -> QuerySet[Alert]:
    """The alert for a feed that is still quiet stays, or it would be raised again."""
    old = Alert.objects.filter(cluster=cluster, created_at__lt=timezone.now() - ALERTS_KEPT, due_at=None)
    return old.exclude(kind=Alert.Kind.FEED, active=True).exclude(message__status=Message.Status.WAITING)


def _expired_messages(cluster: Cluster) -> QuerySet[Message]:
    """A report's messages stay, since its page lists them."""
    old = Message.objects.filter(cluster=cluster, created_at__lt=timezone.now() - ALERTS_KEPT, report=None)
    return old.exclude(status=Message.Status.WAITING).filter(~Exists(Alert.objects.filter(message=OuterRef("pk"))))


def _expired_notices(cluster: Cluster) -> QuerySet[OwnerNotice]:
    return cluster.owner_notices.filter(updated_at__lt=timezone.now() - ALERTS_KEPT)


def _expired_comments(cluster: Cluster) -> QuerySet[JobComment]:
    return JobComment.objects.filter(attempt__cluster=cluster, updated_at__lt=timezone.now() - ALERTS_KEPT)


def _expired_deliveries(cluster: Cluster) -> QuerySet[WebhookDelivery]:
    old = WebhookDelivery.objects.filter(cluster=cluster, created_at__lt=timezone.now() - DELIVERIES_KEPT)
    return old.filter(next_try_at=None)


def _expired_attempt_announcements(cluster: Cluster) -> QuerySet[AnnouncedAttempt]:
    return AnnouncedAttempt.objects.filter(cluster=cluster, updated_at__lt=timezone.now() - WATCHED_FOR)


def _expired_incident_announcements(cluster: Cluster) -> QuerySet[AnnouncedIncident]:
    old = AnnouncedIncident.objects.filter(cluster=cluster, updated_at__lt=timezone.now() - WATCHED_FOR)
    return old.exclude(state=IncidentState.OPEN)


def _expired_merges(cluster: Cluster) -> QuerySet[AttemptMerge]:
    return AttemptMerge.objects.filter(cluster=cluster, at__lt=timezone.now() - ALERTS_KEPT)


def _expired_receipts(cluster: Cluster) -> QuerySet[Model]:
    """An upload stays while its node evidence is stored, since it links that evidence to its jobs."""
    old = cluster.uploads.filter(status=Upload.Status.DONE, finished_at__lt=timezone.now() - RECEIPTS_KEPT)
    linking = Exists(Upload.jobs.through.objects.filter(upload=OuterRef("pk")))
    holding = Exists(UploadFile.objects.filter(upload=OuterRef("pk"), stream__size__gt=0, stream__pruned_at=None))
    return old.exclude(feed=None).filter(~Q(linking) | ~Q(holding))


def _expired_files(cluster: Cluster) -> QuerySet[Model]:
    streams = cluster.streams.exclude(pruned_at=None).exclude(kind__in=LASTING_KINDS)
    referrers = (UploadFile, CitedFile, NodeEvent, NodeFault, Note)
    return streams.filter(*(~Exists(model.objects.filter(stream=OuterRef("pk"))) for model in referrers))


def _delete_batch(rows: QuerySet[Model]) -> int:
    ids = list(rows.values_list("pk", flat=True)[:DELETE_BATCH_SIZE])
    rows.filter(pk__in=ids).delete()
    return len(ids)
