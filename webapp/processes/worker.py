"""The processes of a worker: with Redis, a prefork Celery worker for each queue; and always beat."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from celery.beat import Service
from celery.exceptions import WorkerTerminate
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections, connection
from django.db.models import Q

from ingest.models import Queue
from ingest.outbox.beat import OutboxScheduler, no_broker
from ingest.outbox.entries import due_entries
from ingest.outbox.inline import known_tasks, load_tasks, run_next
from ingest.outbox.task import hand_back_claims
from webapp.celery import app
from webapp.processes.limits import reduce_garbage_collection
from webapp.processes.supervisor import Supervisor

logger = logging.getLogger(__name__)

POLL_SECONDS, SECONDS_AFTER_FAILURE, HAND_BACK_SECONDS = 0.2, 3, 3
# After each query, a thread that is in a transaction waits this long for a busy one. Python's default is 5 ms.
SWITCH_SECONDS = 0.001
# A webhook takes one of these at a time, and one whose receiver is dead takes it only now and then.
WEBHOOK_THREADS, WEBHOOK_POLL_SECONDS = 4, 0.5


def start_worker(supervisor: Supervisor, concurrency: int = 2) -> None:
    load_tasks()
    reduce_garbage_collection()
    sizes = {Queue.DEFAULT.value: concurrency, Queue.LARGE.value: max(1, concurrency // 2)}
    for queue, size in sizes.items() if settings.REDIS_URL else ():
        supervisor.start(f"worker for the {queue} queue", partial(_run_celery_worker, queue, size))
    supervisor.start("beat process" if settings.REDIS_URL else "worker", partial(_run_beat, sizes))


def _run_celery_worker(queue: str, concurrency: int) -> None:
    def terminate(*_: object) -> NoReturn:
        """A warm shutdown would wait for the largest file. Tasks can be cut off anywhere, so they are."""
        _on_stop(lambda *_: None)
        raise WorkerTerminate(0)

    _on_stop(terminate)
    hostname = f"{queue}-{os.getpid()}@{socket.gethostname()}"
    options = {"without_gossip": True, "without_mingle": True}
    app.WorkController(
        hostname=hostname, pool_cls="prefork", concurrency=concurrency, queues=[queue], **options
    ).start()


def _run_beat(sizes: dict[str, int]) -> None:
    """While there is no broker, this process also runs the tasks, in threads. It always sends to webhooks."""

    def hand_back_and_exit(*_: object) -> NoReturn:
        _on_stop(lambda *_: None)
        handing_back = threading.Thread(target=hand_back_claims, daemon=True)
        handing_back.start()
        handing_back.join(HAND_BACK_SECONDS)
        os._exit(0)

    _on_stop(hand_back_and_exit)
    sys.setswitchinterval(SWITCH_SECONDS)
    for queue, size in sizes.items():
        for _ in range(size):
            threading.Thread(target=_run_tasks_without_broker, args=[queue], daemon=True).start()
    watching = threading.Lock()
    for _ in range(WEBHOOK_THREADS):
        threading.Thread(target=_send_to_webhooks, args=[watching], daemon=True).start()
    Service(app, scheduler_cls=OutboxScheduler).start()


def _run_tasks_without_broker(queue: str) -> NoReturn:
    while True:
        no_broker.wait()
        try:
            close_old_connections()
            if not run_next(Q(queue=queue)):
                time.sleep(POLL_SECONDS)
        except DatabaseError as error:
            logger.warning("The database failed (%s). The tasks are kept, and will be tried again.", error)
            time.sleep(SECONDS_AFTER_FAILURE)


def _send_to_webhooks(watching: threading.Lock) -> NoReturn:
    """One idle thread watches the outbox, so that the others hold no connection to the database."""
    own = Q(queue=Queue.WEBHOOKS)
    while True:
        try:
            with watching:
                while not due_entries().filter(own, known_tasks()).exists():
                    time.sleep(WEBHOOK_POLL_SECONDS)
            run_next(own)
        except DatabaseError as error:
            logger.warning("The database failed (%s). The events are kept, and will be sent later.", error)
            time.sleep(SECONDS_AFTER_FAILURE)
        finally:
            connection.close()


def _on_stop(handler: Callable[..., object]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, handler)
