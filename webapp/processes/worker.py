"""A Celery worker with its sweeper."""

import os
import signal
import sys
import threading
from typing import NoReturn

from ingest.tasks import THREADS
from ingest.work.running import handlers, stop_working
from ingest.work.sweeping import sweep_forever
from webapp.celery import app
from webapp.processes.garbage import collect_seldom

HAND_BACK_SECONDS = 3
# After each query, the thread that holds a cluster's lock waits this long for a busy one. Python's default is 5 ms.
SWITCH_SECONDS = 0.001


def run_worker() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _stop)
    handlers()
    collect_seldom()
    sys.setswitchinterval(SWITCH_SECONDS)
    worker = app.WorkController(
        pool_cls="threads",
        concurrency=sum(THREADS.values()) + 1,  # the spare one turns away wake-ups that find their queue busy
        queues=[str(queue) for queue in THREADS],
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    threading.Thread(target=sweep_forever, name="sweeper", daemon=True).start()
    worker.start()


def _stop(*_: object) -> NoReturn:
    """Celery's own shutdown would wait for the largest file. Work can be cut off anywhere, so this one does not."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    handing_back = threading.Thread(target=stop_working, daemon=True)
    handing_back.start()
    handing_back.join(HAND_BACK_SECONDS)
    os._exit(0)
