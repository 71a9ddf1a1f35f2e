"""A running task's claim on its outbox entries. A task that has lost its claim can no longer write."""

import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection, transaction
from django.db.models import F, QuerySet
from django.utils import timezone
from more_itertools import map_reduce

from ingest.models import OutboxEntry, Upload

logger = logging.getLogger(__name__)

UploadLink = OutboxEntry.uploads.through
_ENTRIES, _LINKS = OutboxEntry._meta.db_table, UploadLink._meta.db_table

current_claim: ContextVar["Claim | None"] = ContextVar("current_claim", default=None)
_in_transaction = ContextVar("in_transaction", default=False)


class ClaimLostError(Exception):
    """Another worker has taken the task over, or its cluster has been deleted."""


class Claim:
    """Make it in a transaction that has locked the entries. The first of them is the one that the message named."""

    def __init__(self, entries: Sequence[OutboxEntry], *, fails_together: bool = False) -> None:
        self.entries, first = entries, entries[0]
        self.task, self.cluster_id, self.queue, self.tries = first.task, first.cluster_id, first.queue, first.tries + 1
        self.is_batch = len(entries) > 1 and not fails_together
        self.is_repeat = not all(
            entry.batchable for entry in entries
        )  # an earlier run may have done a part of the work
        self.ids: list[Any] = sorted({one for entry in entries for one in entry.ids})
        self._token = uuid.uuid4().hex
        # Every task claims, renews and finishes. Those steps are plain SQL, as the ORM would take most of their time.
        self._listed = f"({', '.join(str(entry.pk) for entry in entries)})"
        self._uploads: dict[int, set[int]] = defaultdict(set)
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT outboxentry_id, upload_id FROM {_LINKS} WHERE outboxentry_id IN {self._listed}")
            for entry, upload in cursor.fetchall():
                self._uploads[entry].add(upload)
            cursor.execute(
                f"""UPDATE {_ENTRIES} SET claim = %s, due_at = %s, tries = %s, batchable = false, sent = false
                    WHERE id IN {self._listed}""",
                [self._token, _end_of_lease(), self.tries],
            )

    def uploads(self, of_id: object = None) -> set[int]:
        """The uploads that wait for this task, or for one of its ids."""
        entries = (entry for entry in self.entries if of_id is None or of_id in entry.ids)
        return {upload for entry in entries for upload in self._uploads[entry.pk]}

    @contextmanager
    def held(self) -> Iterator[None]:
        over, token = threading.Event(), current_claim.set(self)
        threading.Thread(target=self._renew_until, args=[over], name="claim", daemon=True).start()
        try:
            yield
        finally:
            over.set()
            current_claim.reset(token)

    def renew(self) -> bool:
        with connection.cursor() as cursor:
            sql = f"UPDATE {_ENTRIES} SET due_at = %s WHERE id IN {self._listed} AND claim = %s"
            cursor.execute(sql, [_end_of_lease(), self._token])
            return bool(cursor.rowcount == len(self.entries))

    def finish(self) -> None:
        own = f"FROM {_ENTRIES} WHERE id IN {self._listed} AND claim = %s"
        with atomic(), updating_status(self.uploads()), connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {_LINKS} WHERE outboxentry_id IN (SELECT id {own})", [self._token])
            cursor.execute(f"DELETE {own}", [self._token])

    def postpone(self, seconds: float, error: str) -> None:
        self._rows().update(claim=None, due_at=timezone.now() + timedelta(seconds=seconds), error=error)

    def fail(self, error: str, *, is_temporary: bool = False) -> None:
        """A batch does not fail: each of its entries is tried again alone."""
        if self.is_batch:
            self.postpone(0, error)
            return
        with atomic(), updating_status(self.uploads()):
            self._rows().update(claim=None, due_at=None, error=error, error_is_temporary=is_temporary)

    def hand_back(self) -> None:
        """Give the entries up unfinished, without using up one of their tries."""
        self._rows().update(claim=None, due_at=timezone.now(), tries=F("tries") - 1)

    def _rows(self) -> QuerySet[OutboxEntry]:
        return OutboxEntry.objects.filter(pk__among=[entry.pk for entry in self.entries], claim=self._token)

    def _renew_until(self, over: threading.Event) -> None:
        while not over.wait(settings.LEASE_SECONDS / 4):
            try:
                self.renew()
            except DatabaseError as error:
                logger.warning("Could not renew the claim on %s: %s", self.entries[0], error)
            finally:
                connection.close()


@contextmanager
def atomic() -> Iterator[None]:
    """A transaction. In a task it begins only while the task's claim holds. Inside another, it joins that one."""
    if _in_transaction.get():
        yield
        return
    token = _in_transaction.set(True)
    try:
        with transaction.atomic():
            if (claim := current_claim.get()) and not claim.renew():
                raise ClaimLostError
            yield
    finally:
        _in_transaction.reset(token)


def task_tries() -> int:
    """How often the running task has been tried, counting this time."""
    return claim.tries if (claim := current_claim.get()) else 1


def task_is_repeat() -> bool:
    return bool((claim := current_claim.get()) and claim.is_repeat)


@contextmanager
def updating_status(upload_ids: Collection[int]) -> Iterator[None]:
    """Afterwards an upload is done if it waits for no task, and has failed if one of its tasks has."""
    if not upload_ids:
        yield
        return
    uploads = Upload.objects.filter(pk__among=upload_ids).select_for_update(no_key=True).order_by("pk")
    # The lock keeps two tasks that end together from each seeing the other as unfinished.
    before = {pk: (status, error) for pk, status, error in uploads.values_list("pk", "status", "error")}
    yield
    after: dict[int, tuple[str, str]] = dict.fromkeys(before, (Upload.Status.DONE, ""))
    links = UploadLink.objects.filter(upload__among=before.keys()).order_by("pk")
    for upload, due_at, error in links.values_list("upload", "outboxentry__due_at", "outboxentry__error"):
        if after[upload][0] != Upload.Status.FAILED:
            after[upload] = (Upload.Status.RUNNING, "") if due_at else (Upload.Status.FAILED, error)
    for (status, error), pks in map_reduce((pk for pk in after if after[pk] != before[pk]), after.__getitem__).items():
        finished_at = None if status == Upload.Status.RUNNING else timezone.now()
        Upload.objects.filter(pk__among=pks).update(status=status, error=error, finished_at=finished_at)


def _end_of_lease() -> str | None:
    return connection.ops.adapt_datetimefield_value(timezone.now() + timedelta(seconds=settings.LEASE_SECONDS))
