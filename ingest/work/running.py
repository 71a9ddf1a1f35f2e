"""Doing the work that is due. Celery's workers and a local import both come through here."""

import logging
import threading
import time
from collections.abc import Callable
from functools import cache

from django.conf import settings
from django.db.models import Q
from django.utils.module_loading import import_string

from attribution.masking import mask_secrets
from ingest.storable import storable
from ingest.work.leases import MOST_TRIES, Lease, LeaseLostError, claim
from ingest.work.planner_statistics import renew_statistics_if_due

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1
ANY_WORK = Q()

_held: set[Lease] = set()
_claiming = threading.Lock()


class HopelessError(Exception):
    """Trying again would not help until a person has changed something. The message says what."""


@cache
def handlers() -> dict[str, Callable[[Lease], None]]:
    """By kind of work. A handler may run more than once."""
    return {kind: handler for table in settings.WORK_HANDLERS for kind, handler in import_string(table).items()}


def run_next(only: Q = ANY_WORK) -> bool:
    """Do one item of work, if any is due."""
    with _claiming:
        lease = claim(only & Q(kind__among=handlers().keys()))
        if lease is None:
            return False
        _held.add(lease)
    try:
        _run(lease)
    except LeaseLostError:
        logger.info("Lost the lease on %s.", lease.work)
    except KeyboardInterrupt:
        lease.hand_back()
        raise
    finally:
        _held.discard(lease)
    renew_statistics_if_due()
    return True


def drain(only: Q = ANY_WORK) -> None:
    while run_next(only):
        pass


def work_until(finished: Callable[[], bool], only: Q = ANY_WORK) -> None:
    """Work alongside any other workers, and wait for what they hold."""
    while not finished():
        if not run_next(only):
            time.sleep(POLL_SECONDS)


def stop_working() -> None:
    """Before this process exits: claim no more, and hand leases back, so that nobody waits for them to run out."""
    _claiming.acquire()
    for lease in list(_held):
        lease.hand_back()


def _run(lease: Lease) -> None:
    if lease.work.tries > MOST_TRIES:
        lease.fail(f"The worker stopped during the last of {MOST_TRIES} tries. It may have run out of memory.")
        return
    try:
        with lease.renewing():
            handlers()[lease.work.kind](lease)
    except LeaseLostError:
        raise
    except HopelessError as error:
        lease.fail(str(error), for_good=True)
    except Exception as error:
        lease.fail(storable(mask_secrets(f"{type(error).__name__}: {error}")))
        logger.exception("Try %d at %s failed.", lease.work.tries, lease.work)
    else:
        lease.finish()
