"""A worker's hold on a row of work: it runs out unless renewed, and a newer one fences it off."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from functools import reduce
from operator import or_

from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from ingest.models import Wait, Work
from ingest.work import rows
from ingest.work.queueing import due_work, work_in_hand, writing

logger = logging.getLogger(__name__)

MOST_TRIES = 4
FIRST_RETRY_SECONDS = 1


# Opens a transaction in which to write: a lease's `commit`, or plain `writing` for a command that does its own work.
Commit = Callable[[], AbstractContextManager[None]]


class LeaseLostError(Exception):
    """Another worker has the work now, or its cluster is gone."""


class Lease:
    def __init__(self, work: Work) -> None:
        self.work = work  # as it was when claimed
        self._held: tuple[Work, ...] = (work,)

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

    def take_along(self, most: int) -> list["Lease"]:
        """Hold up to this many rows of the work's kind, to do them together. Returns a lease on each.

        They end or fail with this one. Only a first try has company, so that a row at fault goes on to fail alone.
        """
        if self.work.tries == 1:
            self._held += tuple(rows.take_alike(self.work, most - 1, _expiry()))
        return [Lease(work) for work in self._held]

    def leave(self, other: "Lease") -> None:
        """Give up one of those, to be done by itself."""
        self._held = tuple(work for work in self._held if work != other.work)
        other._rows().update(leased=False, due_at=timezone.now())

    @contextmanager
    def commit(self) -> Iterator[None]:
        """The only way for a handler to write: a short transaction that starts only while the lease holds."""
        with writing(self.cluster_id):
            if not set(self._held).issubset(work_in_hand.get()) and not self.renew():
                raise LeaseLostError
            token = work_in_hand.set(self._held)
            try:
                yield
            finally:
                work_in_hand.reset(token)

    def renew(self) -> bool:
        held = self._held
        return not held or rows.renew(held, _expiry())

    @contextmanager
    def renewing(self) -> Iterator[None]:
        over = threading.Event()
        threading.Thread(target=self._renew_until, args=[over], name="lease", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def finish(self) -> None:
        if self._held:
            with self.commit():
                rows.finish(self._held)

    def fail(self, cause: str, *, for_good: bool = False) -> None:
        with self.commit():
            if for_good or self.work.tries >= MOST_TRIES:
                self._rows().update(leased=False, due_at=None, error=cause)
                rows.settle(list(Wait.objects.filter(work__in=self._held).values_list("upload_id", flat=True)))
            else:
                delay = timedelta(seconds=FIRST_RETRY_SECONDS * 4 ** (self.work.tries - 1))
                self._rows().update(leased=False, due_at=timezone.now() + delay, error=cause)

    def hand_back(self) -> None:
        """Give the work up unfinished, through no fault of its own."""
        self._rows().update(leased=False, due_at=timezone.now(), tries=F("tries") - 1)

    def _rows(self) -> QuerySet[Work]:
        return Work.objects.filter(reduce(or_, (Q(pk=w.pk, fence=w.fence) for w in self._held), Q(pk=0)), leased=True)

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
