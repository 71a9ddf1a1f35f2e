"""The sweeper, a thread in every worker. It finds the work whose wake-up was lost, or whose worker died."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from ingest.signals import clock_ticked, hour_passed
from ingest.tasks import THREADS, work
from ingest.work.queueing import due_work
from ingest.work.retrying import retry_after_outage
from ingest.work.waking import send_wake_ups

logger = logging.getLogger(__name__)

# Without Redis no other process can send a wake-up, so all work waits for a sweep.
SECONDS_WITH_REDIS, SECONDS_WITHOUT = 1.0, 0.2
SECONDS_AFTER_FAILURE = 3.0
FIRST_HOUR_SECONDS, HOUR_SECONDS = 60, 3600
SECONDS_A_TICK = 15.0
SECONDS_BETWEEN_RETRIES = 60.0


def sweep_forever() -> NoReturn:
    # A spare thread, as in Celery's pool, turns away the calls that find their queue busy.
    without_broker = ThreadPoolExecutor(sum(THREADS.values()) + 1)
    next_hour = time.monotonic() + FIRST_HOUR_SECONDS
    next_tick = next_retry = time.monotonic()
    while True:
        try:
            if time.monotonic() > next_hour:
                next_hour = time.monotonic() + HOUR_SECONDS
                hour_passed.send(None)
            if time.monotonic() >= next_retry:
                next_retry = time.monotonic() + SECONDS_BETWEEN_RETRIES
                retry_after_outage()
            for queue, threads in THREADS.items():
                due = due_work().filter(queue=queue)[:threads].count()
                if due and not send_wake_ups(queue, due):
                    without_broker.submit(work, queue)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + SECONDS_A_TICK
                clock_ticked.send_robust(None)
        except DatabaseError as error:
            logger.warning("Cannot reach the database, and will try again: %s", error)
            connection.close()
            time.sleep(SECONDS_AFTER_FAILURE)
        time.sleep(SECONDS_WITH_REDIS if settings.REDIS_URL else SECONDS_WITHOUT)
