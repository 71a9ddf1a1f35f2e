"""Celery beat's scheduler. It puts periodic tasks in the outbox, and sends the entries that no message is left for.

Every worker runs one. That does no harm, because a periodic task is added only if it is not in the outbox already.
"""

import logging
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from celery import current_app
from celery.beat import ScheduleEntry, Scheduler
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from kombu.exceptions import ChannelError

from ingest.models import Cluster, OutboxEntry, Queue
from ingest.outbox.entries import due_entries, enqueue, send
from ingest.outbox.inline import known_tasks

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_TICKS = 0.5
SENT_AT_ONCE = 100

# While this is set, the process runs the due tasks itself.
no_broker = threading.Event()


class OutboxScheduler(Scheduler):
    # `send` connects when it has to, so that beat goes on while the broker is away.
    producer: Any = None

    def setup_schedule(self) -> None:
        """Each task is due at the start, since the time of its last run is not kept."""
        long_ago = {"last_run_at": datetime.fromtimestamp(0, UTC)}
        self.merge_inplace({name: entry | long_ago for name, entry in self.app.conf.beat_schedule.items()})

    def apply_entry(self, entry: ScheduleEntry, producer: object = None) -> None:
        enqueue_periodic(str(entry.task))

    def tick(self, *args: Any, **kwargs: Any) -> float:
        try:
            if settings.REDIS_URL and send_due_entries():
                no_broker.clear()
            else:
                no_broker.set()
            return min(super().tick(*args, **kwargs), SECONDS_BETWEEN_TICKS)
        except DatabaseError as error:
            logger.warning("Cannot reach the database, and will try again: %s", error)
            connection.close()
            self._heap = None  # the entry that was being applied has been taken off it
            return 6 * SECONDS_BETWEEN_TICKS


def enqueue_periodic(task: str) -> None:
    """For each cluster. A run that has failed is replaced."""
    entries = OutboxEntry.objects.filter(task=task)
    entries.filter(due_at=None).delete()
    for cluster_id in Cluster.objects.exclude(pk__in=entries.values("cluster")).values_list("pk", flat=True):
        enqueue(task, cluster_id)


def send_due_entries() -> bool:
    """False if the broker cannot be reached."""
    for queue in (Queue.DEFAULT.value, Queue.LARGE.value):
        if (length := _queue_length(queue)) is None:
            return False
        due = due_entries().filter(known_tasks(), queue=queue)
        # If entries are due while their queue is empty, their messages have been lost.
        entries = list(
            _first_of_each_batch((due.filter(sent=False) if length else due).order_by("due_at")[:SENT_AT_ONCE])
        )
        due.filter(pk__among=[entry.pk for entry in entries if not entry.sent]).update(sent=True)
        if entries and not send(entries):
            return False
    return True


def _first_of_each_batch(entries: Iterable[OutboxEntry]) -> Iterator[OutboxEntry]:
    """A task claims the entries that wait behind its own, so those need no message."""
    room: Counter[tuple[str, int]] = Counter()
    for entry in entries:
        key, size = (entry.task, entry.cluster_id), len(entry.ids)
        if not (entry.batchable and entry.queue == Queue.DEFAULT and size):
            yield entry
        elif size <= room[key]:
            room[key] -= size
        else:
            room[key] = getattr(current_app.tasks[entry.task], "batch_size", 1) - size
            yield entry


def _queue_length(queue: str) -> int | None:
    try:
        with current_app.producer_or_acquire() as producer:
            producer.connection.ensure_connection(max_retries=0)
            return int(producer.channel.queue_declare(queue, passive=True).message_count)
    except ChannelError:  # Redis keeps no key for an empty queue
        return 0
    except Exception as error:  # each transport has errors of its own
        logger.info("Could not reach the broker: %s", error)
        return None
