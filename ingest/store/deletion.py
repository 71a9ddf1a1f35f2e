"""Deleting stored files that nothing uses: a pruned log, the old end of a grown log, an upload that was imported.

No file is deleted while a backup runs. A backup takes its lock before its snapshot of the database. A file is deleted
after its row, so a task that then finds the lock free knows that no snapshot can name the file.
"""

import fcntl
import logging
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.conf import settings
from django.core.files.storage import default_storage
from django.db import connection
from django.utils import timezone

from ingest.locks import lock_for_use
from ingest.models import KeptLine, LogCursor, OutboxEntry, Segment, Stream
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.store.backends import segment_name

_KEY = "hashtext('firstfault.backup')"


logger = logging.getLogger(__name__)

# A download that began before the log grew still reads the old end.
GRACE = timedelta(hours=6)
AFTER_BACKUP = timedelta(minutes=5)


@contextmanager
def backing_up() -> Iterator[None]:
    """Backups take turns. The lock ends with its process."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT pg_advisory_lock({_KEY})")
            try:
                yield
            finally:
                cursor.execute(f"SELECT pg_advisory_unlock({_KEY})")
    else:
        with _spool_folder() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def backup_is_running() -> bool:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT pg_try_advisory_xact_lock_shared({_KEY})")
            return not cursor.fetchone()[0]
    with _spool_folder() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def discard_later(cluster_id: int, segments: Iterable[Segment]) -> None:
    digests = {segment.sha256 for segment in segments}
    enqueue("ingest.tasks.discard_segments", cluster_id, digests, not_before=timezone.now() + GRACE)


def hold_segments(cluster_id: int, segments: Collection[Segment]) -> None:
    """Keep the files of these segments from being deleted until the transaction that begins to use them has ended."""
    lock_for_use(cluster_id, "segment", (segment.sha256[:2] for segment in segments))
    if not all(default_storage.exists(segment_name(cluster_id, digest)) for digest in {one.sha256 for one in segments}):
        raise FileNotFoundError("A segment was discarded while its file was being read.")


def discard_segments(cluster_id: int, digests: Collection[str]) -> None:
    if not _delete_unused(cluster_id, digests):
        enqueue("ingest.tasks.discard_segments", cluster_id, digests, not_before=timezone.now() + AFTER_BACKUP)


def discard_upload_parts(cluster_id: int, names: Collection[str]) -> None:
    """Call it once their rows are gone. A backup that began before then still needs the files."""
    if backup_is_running():
        enqueue("ingest.tasks.discard_upload_parts", cluster_id, names, not_before=timezone.now() + AFTER_BACKUP)
    else:
        delete_files(names)


def discard_now(cluster_id: int) -> bool:
    """Delete the segments that are waiting out their grace. False if a backup needs them."""
    waiting = OutboxEntry.objects.filter(cluster=cluster_id, task="ingest.tasks.discard_segments", claim=None)
    for pk, digests in list(waiting.values_list("pk", "ids")):
        if not _delete_unused(cluster_id, digests):
            return False
        waiting.filter(pk=pk).delete()
    return True


def delete_files(names: Iterable[str]) -> None:
    for name in names:
        try:
            default_storage.delete(name)
        except OSError as error:
            logger.warning("Could not delete %s: %s", name, error)


def drop_bytes(stream: Stream, kept: Iterable[KeptLine], now: datetime) -> None:
    """Call it in a transaction."""
    KeptLine.objects.bulk_create(kept, 1000)
    discard_later(stream.cluster_id, stream.segments.filter(inline=None))
    stream.segments.all().delete()
    # What its feed sends under that key from now on is a new file.
    LogCursor.objects.filter(stream=stream).delete()
    if not stream.citations.exists():
        stream.series.all().delete()
    Stream.objects.filter(pk=stream.pk).update(pruned_at=now)


@contextmanager
def _spool_folder() -> Iterator[int]:
    """A lock file that root's backup had made would be closed to the service."""
    descriptor = os.open(settings.FILE_UPLOAD_TEMP_DIR, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _delete_unused(cluster_id: int, digests: Iterable[str]) -> bool:
    """False if a backup needs them."""
    for digest in digests:
        with atomic():
            if backup_is_running():
                return False
            lock_for_use(cluster_id, "segment", [digest[:2]], exclusive=True)
            if not Segment.objects.filter(sha256=digest, stream__cluster_id=cluster_id).exists():
                default_storage.delete(segment_name(cluster_id, digest))
    return True
