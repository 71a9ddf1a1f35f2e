"""Messages to the workers. One that is lost or never sent only leaves the work to the next sweep."""

import logging
import time
from typing import Any

from celery import current_app
from django.conf import settings

logger = logging.getLogger(__name__)

WAKE_UP_LIFETIME_SECONDS = 30
# A worker that was woken this recently is still looking for more.
AWAKE_SECONDS = 0.1

_last_sent: dict[str, float] = {}


def wake(queue: str) -> None:
    # Only the embedded worker's own process can reach its broker, and its sweeper looks often enough.
    if settings.REDIS_URL and time.monotonic() - _last_sent.get(queue, 0) > AWAKE_SECONDS:
        _last_sent[queue] = time.monotonic()
        send_wake_ups(queue, 1)


def send_wake_ups(queue: str, count: int) -> bool:
    """False if the broker cannot be reached. That loses nothing, and the worker reports it."""
    try:
        pool: Any = current_app.pool  # of connections, whatever its stub says
        with pool.acquire(block=False) as broker:
            try:
                broker.ensure_connection(max_retries=0)
                for _ in range(count):
                    current_app.send_task(
                        "firstfault.work", [queue], queue=queue, connection=broker, expires=WAKE_UP_LIFETIME_SECONDS
                    )
            except Exception:
                broker.collect()  # so that its next user connects afresh
                raise
    except Exception as error:
        logger.info("Could not wake a worker: %s", error)
        return False
    return True
