"""Asking for work. The row is the work; the message that follows it only wakes a worker."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import partial

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from ingest.models import Work
from ingest.work import rows
from ingest.work.waking import wake

# The work whose transaction this is. The uploads that wait for it also wait for whatever work it asks for.
work_in_hand: ContextVar[tuple[Work, ...]] = ContextVar("work_in_hand", default=())
_locked: ContextVar[frozenset[int]] = ContextVar("locked", default=frozenset())

CLUSTER_LOCKS = 0x46464C54 << 32  # the range of PostgreSQL's advisory locks that is ours


@contextmanager
def writing(cluster_id: int) -> Iterator[None]:
    """A transaction in which nobody else changes this cluster's facts. SQLite has one writer anyway.

    Inside another, it is a part of that one, and fails with it.
    """
    if cluster_id in _locked.get():
        yield
        return
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [CLUSTER_LOCKS + cluster_id])
        token = _locked.set(_locked.get() | {cluster_id})
        try:
            yield
        finally:
            _locked.reset(token)


def enqueue(
    cluster_id: int,
    kind: str,
    key: str = "",
    *,
    queue: str = Work.Queue.DEFAULT,
    not_before: datetime | None = None,
    ids: Iterable[int] = (),
) -> None:
    """Ask for work. Asking again adds no row; if the work is under way, it runs once more afterwards.

    The `ids` of all the requests since its last run reach the handler together, as `lease.ids`.
    """
    due_at = not_before or timezone.now()
    with writing(cluster_id):
        asked = rows.ask(cluster_id, kind, key, queue, due_at, "".join(f"{pk} " for pk in ids))
        if asked.is_put_off:
            work = Work.objects.filter(pk=asked.work_id)
            work.filter(due_at=None).update(due_at=due_at, tries=0, error="")
            work.filter(tries=0).update(due_at=due_at)
        if not_before:
            return
        if askers := work_in_hand.get():
            rows.pass_on_waits(askers, asked)
        # The asker's own worker goes on to what is due in its queue.
        if not (askers and askers[0].queue == asked.queue):
            transaction.on_commit(partial(wake, asked.queue))


def enqueue_for_upload(upload_id: int, cluster_id: int, kind: str, queue: str) -> None:
    """In the transaction that adds the upload. Nobody else knows of it yet, so it need not wait for the lock."""
    rows.add_wait(upload_id, rows.ask(cluster_id, kind, str(upload_id), queue, timezone.now(), ""))
    transaction.on_commit(partial(wake, queue))


def due_work() -> QuerySet[Work]:
    """What waits for a worker, including what a worker took and then stopped renewing."""
    return Work.objects.filter(due_at__lte=timezone.now())
