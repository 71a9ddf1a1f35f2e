"""Running the outbox's tasks in this process: for a local import, without Redis, and while Redis is away."""

import time
from collections.abc import Callable
from functools import cache

from celery import current_app
from django.db.models import Q

from ingest.outbox.entries import call_options, due_entries

POLL_SECONDS = 0.1
EVERYTHING = Q()


@cache
def load_tasks() -> None:
    current_app.loader.import_default_modules()


def known_tasks() -> Q:
    """During an upgrade the outbox may hold tasks of a later release, which are left to its workers."""
    load_tasks()
    return Q(task__among=list(current_app.tasks))


def run_next(only: Q = EVERYTHING) -> bool:
    """Run the task that has been due longest. False if none is due."""
    entry = due_entries().filter(only, known_tasks()).order_by("due_at", "pk").first()
    if entry:
        current_app.tasks[entry.task].apply(**call_options(entry))
    return entry is not None


def run_due_tasks(only: Q = EVERYTHING) -> None:
    while run_next(only):
        pass


def run_until(finished: Callable[[], bool], only: Q = EVERYTHING) -> None:
    """Work alongside any workers, and wait for the tasks that they are running."""
    while not finished():
        if not run_next(only):
            time.sleep(POLL_SECONDS)
