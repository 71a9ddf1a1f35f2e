"""The base class of every task: it claims the task's outbox entry, runs the task, and records how that ended."""

import logging
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal

from celery import Task, shared_task
from celery.exceptions import Reject, Retry
from django.db import InterfaceError, OperationalError, close_old_connections, transaction
from django.db.models import Q
from django.utils import timezone

from attribution.masking import mask_secrets
from ingest.database_text import storable
from ingest.locks import is_deadlock, lock_keys
from ingest.models import OutboxEntry, Queue
from ingest.outbox.claims import Claim, ClaimLostError
from ingest.outbox.entries import TASK_ID_PREFIX, due_entries
from ingest.postgresql import renew_statistics_if_due
from ingest.store.backends import StoreError

logger = logging.getLogger(__name__)

MAX_RETRIES = 3
WAIT_FOR_TURN = timedelta(seconds=0.2)

_claims: set[Claim] = set()
_claiming = threading.Lock()


class PermanentError(Exception):
    """Trying again would not help until a person has changed something. The message says what."""


class _DeadlockError(Exception):
    """The task did nothing wrong, so it runs again at once and uses up no try."""


class OutboxTask(Task):  # type: ignore[type-arg]
    """A task takes a cluster's id and a list of other ids. It must be safe to run twice."""

    autoretry_for = (Exception,)
    dont_autoretry_for = (PermanentError, ClaimLostError, _DeadlockError)
    max_retries = MAX_RETRIES
    retry_backoff = 3
    retry_jitter = False

    # Entries that wait in the default queue run together, until they have this many ids.
    batch_size = 1
    # Two runs for the same cluster, or for the same ids, never overlap.
    one_at_a_time: Literal["cluster", "ids", None] = None

    def __call__(self, cluster_id: int, ids: list[Any]) -> None:
        task_id = self.request.id or ""
        if not task_id.startswith(TASK_ID_PREFIX):
            self.run(cluster_id, ids)
            return
        if not self.request.is_eager:
            close_old_connections()
        try:
            with _claiming:
                if not (claim := self._claim(int(task_id.removeprefix(TASK_ID_PREFIX)))):
                    return
                _claims.add(claim)
            try:
                with claim.held():
                    self._run_claimed(claim)
            finally:
                _claims.discard(claim)
        except ClaimLostError:
            logger.info("%s was taken over by another worker.", task_id)
        renew_statistics_if_due()

    def retry(self, *args: Any, exc: Exception | None = None, **options: Any) -> Any:
        if exc and is_deadlock(exc):
            raise _DeadlockError from exc
        try:
            return super().retry(*args, exc=exc, **options)  # type: ignore[misc]
        except Reject:  # the broker is away, and the outbox entry stands in for the message
            raise Retry(exc=exc, when=options["countdown"]) from exc

    def _claim(self, entry_id: int) -> Claim | None:
        """None if the entry is done, is not due yet, or is being run by another worker."""
        due = due_entries().filter(task=self.name).select_for_update(no_key=True, skip_locked=True)
        with transaction.atomic():
            if not (entry := due.filter(pk=entry_id).first()):
                return None
            if self.one_at_a_time:
                return self._claim_in_turn(entry)
            entries, size = [entry], len(entry.ids)
            if entry.batchable and entry.queue == Queue.DEFAULT and size < self.batch_size:
                others = due.filter(cluster=entry.cluster_id, queue=entry.queue, batchable=True).exclude(pk=entry.pk)
                for other in others.order_by("due_at")[: self.batch_size - size]:
                    if (size := size + len(other.ids)) > self.batch_size:
                        break
                    entries.append(other)
            return Claim(entries)

    def _claim_in_turn(self, entry: OutboxEntry) -> Claim | None:
        """This run does all that the other waiting or failed entries for the same thing ask for."""
        same_ids = self.one_at_a_time == "ids"
        lock_keys(entry.cluster_id, entry.task, [str(entry.ids) if same_ids else ""])
        others = OutboxEntry.objects.filter(
            Q(ids=entry.ids) if same_ids else Q(), cluster=entry.cluster_id, task=entry.task
        ).exclude(pk=entry.pk)
        if others.exclude(claim=None).exists():
            OutboxEntry.objects.filter(pk=entry.pk).update(due_at=timezone.now() + WAIT_FOR_TURN, sent=False)
            return None
        waiting = others.filter(Q(due_at=None) | Q(due_at__lte=timezone.now()))
        entries = [entry, *waiting.select_for_update(no_key=True, skip_locked=True)]
        return Claim(entries, fails_together=True)

    def _run_claimed(self, claim: Claim) -> None:
        if claim.tries > (most_tries := (self.max_retries or 0) + 1):
            claim.fail(f"The worker stopped during the last of {most_tries} tries. It may have run out of memory.")
            return
        try:
            self.run(claim.cluster_id, claim.ids)
        except ClaimLostError:
            raise
        except _DeadlockError:
            logger.info("%s met a deadlock, and will run again.", claim.entries[0])
            claim.hand_back()
        except Retry as retry:
            if retry.exc:
                logger.error("Try %d of %s failed.", claim.tries, claim.entries[0], exc_info=retry.exc)
            claim.postpone(retry.when, _describe(retry.exc) if retry.exc else "")  # type: ignore[arg-type]
            raise
        except Exception as error:
            claim.fail(_describe(error), is_temporary=_is_temporary(error))
            raise
        except BaseException:  # the process has been told to stop
            claim.hand_back()
            raise
        else:
            claim.finish()


def outbox_task(**options: Any) -> Callable[[Callable[..., None]], OutboxTask]:
    """Takes Celery's options for a task, and those of `OutboxTask`."""
    return shared_task(base=OutboxTask, **options)


def hand_back_claims() -> None:
    """Before this process exits: claim no more, and give up the claims, so that nobody waits for them to lapse."""
    _claiming.acquire()
    for claim in list(_claims):
        claim.hand_back()


def _describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, PermanentError) else f"{type(error).__name__}: {error}"
    return storable(mask_secrets(text))


def _is_temporary(error: Exception) -> bool:
    """The store or the database is full or away, which says nothing about the task."""
    is_outage = isinstance(error, StoreError | OSError | OperationalError | InterfaceError)
    return is_outage and not isinstance(error, FileNotFoundError)
