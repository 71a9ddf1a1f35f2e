"""Adding tasks to the outbox, sending them to the broker, and looking at what is in it."""

import logging
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from celery import current_app
from django.conf import settings
from django.db import transaction
from django.db.models import Count, Min, Q, QuerySet
from django.utils import timezone
from more_itertools import chunked

from ingest.bulk import insert_rows, new_ids
from ingest.locks import lock_rows
from ingest.models import OutboxEntry, Queue
from ingest.outbox.claims import UploadLink, atomic, current_claim, updating_status

logger = logging.getLogger(__name__)

# Workers share a large import in entries of this size. Entries of 1,000 made it a third slower.
MAX_IDS_PER_ENTRY = 5000
MAX_IDS_FOR_DEFAULT_QUEUE = 20  # more than these, from a task in the large queue, stay in that queue
DUE_SOON = timedelta(seconds=15)
SECONDS_BETWEEN_MESSAGES = 0.25
TASK_ID_PREFIX = "outbox-"

Ids = Collection[int] | Collection[str]

_last_messages: dict[str, float] = {}  # by task


class Backlog(NamedTuple):
    waiting: int
    running: int
    failed: int
    oldest_seconds: float  # how long the first in line has been due


def enqueue(
    task: str,
    cluster_id: int,
    ids: Ids | None = None,
    *,
    queue: str = "",
    not_before: datetime | None = None,
    uploads: Collection[int] | None = None,
) -> None:
    """Have a task called with these ids once the transaction commits. With an empty collection, nothing is called.

    The uploads that wait for the running task wait for this one too, unless it is for later or `uploads` names others.
    """
    if ids is not None and not ids:
        return
    claim = current_claim.get()
    if uploads is None:
        uploads = claim.uploads() if claim and not not_before else ()
    if not queue and claim and claim.queue == Queue.LARGE and len(ids or ()) > MAX_IDS_FOR_DEFAULT_QUEUE:
        queue = Queue.LARGE
    batches = list(chunked(sorted(ids or ()), MAX_IDS_PER_ENTRY)) or [[]]
    _add(task, cluster_id, [(batch, uploads) for batch in batches], queue, not_before)


def enqueue_for_uploads(task: str, cluster_id: int, ids_by_upload: Mapping[int, Collection[int]]) -> None:
    """Each upload gets an entry of its own, so that one which fails does not fail the others.

    They run in batches, so most need no message. Beat sends those that no batch has taken.
    """
    if calls := [(sorted(ids), [upload]) for upload, ids in ids_by_upload.items() if ids]:
        if needs_message := time.monotonic() > _last_messages.get(task, 0) + SECONDS_BETWEEN_MESSAGES:
            _last_messages[task] = time.monotonic()
        _add(task, cluster_id, calls, Queue.DEFAULT, max_messages=int(needs_message))


def split_off(ids: Iterable[int]) -> None:
    """Queue a separate call of the running task for each of these ids."""
    if claim := current_claim.get():
        calls = [([one], claim.uploads(one)) for one in ids]
        _add(claim.task, claim.cluster_id, calls, claim.queue, batchable=False)


def _add(
    task: str,
    cluster_id: int,
    calls: Sequence[tuple[list[Any], Collection[int]]],
    queue: str,
    not_before: datetime | None = None,
    *,
    batchable: bool = True,
    max_messages: int | None = None,
) -> None:
    """Each call is its ids and the uploads that wait for it."""
    if not calls:
        return
    queue = queue or current_app.amqp.router.route({}, task)["queue"].name
    to_send = 0 if not_before or not settings.REDIS_URL else len(calls[:max_messages])
    due_at = not_before or timezone.now()
    with atomic():
        pks = new_ids(OutboxEntry, len(calls))
        rows = [
            (pk, cluster_id, task, ids, queue, due_at, place < to_send, batchable)
            for place, (pk, (ids, _)) in enumerate(zip(pks, calls, strict=True))
        ]
        insert_rows(OutboxEntry, ["id", "cluster", "task", "ids", "queue", "due_at", "sent", "batchable"], rows)
        links = ((pk, upload) for pk, (_, uploads) in zip(pks, calls, strict=True) for upload in uploads)
        insert_rows(UploadLink, ["outboxentry", "upload"], links)
        if to_send:
            entries = [
                OutboxEntry(pk, cluster_id=cluster_id, task=task, ids=ids, queue=queue)
                for pk, _, _, ids, *_ in rows[:to_send]
            ]
            transaction.on_commit(partial(send, entries))


def send(entries: Iterable[OutboxEntry]) -> bool:
    """False if the broker cannot be reached. That loses nothing, since beat sends the entries again."""
    try:
        with current_app.producer_or_acquire() as producer:
            producer.connection.ensure_connection(max_retries=0)
            for entry in entries:
                current_app.send_task(entry.task, queue=entry.queue, producer=producer, **call_options(entry))
    except Exception as error:  # each transport has errors of its own
        logger.info("Could not reach the broker: %s", error)
        return False
    return True


def call_options(entry: OutboxEntry) -> dict[str, Any]:
    return {"args": (entry.cluster_id, entry.ids), "task_id": f"{TASK_ID_PREFIX}{entry.pk}", "retries": entry.tries}


def due_entries() -> QuerySet[OutboxEntry]:
    """Those that wait for a worker, and those whose worker has stopped renewing its claim."""
    return OutboxEntry.objects.filter(due_at__lte=timezone.now())


def active_entries() -> QuerySet[OutboxEntry]:
    """Those that are running or due, or will be in a moment, as after a failed try. Nobody waits for a webhook."""
    soon = Q(due_at__lte=timezone.now() + DUE_SOON) | Q(claim__isnull=False)
    return OutboxEntry.objects.filter(soon).exclude(queue=Queue.WEBHOOKS)


def retry_failed(entries: QuerySet[OutboxEntry]) -> bool:
    """Give the failed ones among these all their tries again. False if there is none."""
    with atomic():
        if not (failed := lock_rows(entries.filter(due_at=None))):
            return False
        with updating_status(
            set(UploadLink.objects.filter(outboxentry__among=failed).values_list("upload", flat=True))
        ):
            OutboxEntry.objects.filter(pk__among=failed).update(due_at=timezone.now(), tries=0, error="", sent=False)
    return True


def backlog() -> Backlog:
    """Tasks that are scheduled for later are not counted."""
    now = timezone.now()
    due, running = Q(due_at__lte=now), Q(claim__isnull=False, due_at__gt=now)
    found = OutboxEntry.objects.filter(due | running | Q(due_at=None)).aggregate(
        waiting=Count("pk", filter=due),
        running=Count("pk", filter=running),
        failed=Count("pk", filter=Q(due_at=None)),
        oldest=Min("due_at", filter=due),
    )
    oldest = found.pop("oldest") or now
    return Backlog(**found, oldest_seconds=round((now - oldest).total_seconds(), 1))
