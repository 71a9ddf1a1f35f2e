"""A worker's hold on one row of work: it runs out unless renewed, and a newer one fences it off."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from ingest.models import Work
from ingest.work import rows
from ingest.work.queueing import due_work, work_in_hand, writing

logger = logging.getLogger(__name__)

MOST_TRIES = 4
FIRST_RETRY_SECONDS = 1


# Opens a transaction in which to write: a lease's `commit`, or plain `writing` for a command that does its own work.
Commit = Callable[[], AbstractContextManager[None]]


class LeaseLostError(Exception):
    """Another worker has the work now, or its cluster is gone."""


@dataclass(frozen=True)
class Lease:
    work: Work  # as it was when claimed

    @property
    def key(self) -> str:
        return self.work.key

    @property
    def cluster_id(self) -> int:
        return self.work.cluster_id

    @property
    def ids(self) -> list[int]:
        """All that were given to `enqueue` since this work last ran to its end."""
        return sorted(set(map(int, self.work.ids.split())))

    @contextmanager
    def commit(self) -> Iterator[None]:
        """The only way for a handler to write: a short transaction that starts only while the lease holds."""
        with writing(self.cluster_id):
            if work_in_hand.get() is not self.work and not self.renew():
                raise LeaseLostError
            token = work_in_hand.set(self.work)
            try:
                yield
            finally:
                work_in_hand.reset(token)

    def renew(self) -> bool:
        return rows.renew(self.work, _expiry())

    @contextmanager
    def renewing(self) -> Iterator[None]:
        over = threading.Event()
        threading.Thread(target=self._renew_until, args=[over], name="lease", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def finish(self) -> None:
        with self.commit():
            uploads = rows.end_waits(self.work)
            rows.finish(self.work)
            rows.settle(sorted(uploads))

    def fail(self, cause: str, *, for_good: bool = False) -> None:
        with self.commit():
            if for_good or self.work.tries >= MOST_TRIES:
                self._row().update(leased=False, due_at=None, error=cause)
                rows.settle(list(self.work.waits.values_list("upload_id", flat=True)))
            else:
                delay = timedelta(seconds=FIRST_RETRY_SECONDS * 4 ** (self.work.tries - 1))
                self._row().update(leased=False, due_at=timezone.now() + delay, error=cause)

    def hand_back(self) -> None:
        """Give the work up unfinished, through no fault of its own."""
        self._row().update(leased=False, due_at=timezone.now(), tries=F("tries") - 1)

    def _row(self) -> QuerySet[Work]:
        return Work.objects.filter(pk=self.work.pk, fence=self.work.fence, leased=True)

    def _renew_until(self, over: threading.Event) -> None:
        while not over.wait(settings.LEASE_SECONDS / 4):
            try:
                self.renew()
            except DatabaseError as error:
                logger.warning("Could not renew the lease on %s: %s", self.work, error)
            finally:
                connection.close()


def claim(only: Q) -> Lease | None:
    """Take the work that has been due longest. Of two workers that try, one conditional UPDATE wins."""
    while work := due_work().filter(only).order_by("due_at", "pk").first():
        if rows.take(work, _expiry()):
            return Lease(work)
    return None


def _expiry() -> datetime:
    return timezone.now() + timedelta(seconds=settings.LEASE_SECONDS)
