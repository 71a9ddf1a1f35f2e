"""The work of diagnosing. Jobs go in batches, but one that is large, or that fails, goes by itself."""

import logging
from collections.abc import Collection

from django.db.models import Count, Sum
from more_itertools import chunked

from ingest.diagnosing.dossiers import diagnose_dossiers
from ingest.diagnosing.library import Library
from ingest.diagnosing.requests import DIAGNOSE_JOB
from ingest.models import Dossier, Stream
from ingest.rules import rules_for_work
from ingest.work.leases import Lease, LeaseLostError
from ingest.work.queueing import enqueue

logger = logging.getLogger(__name__)

# The scans of a batch are in memory together.
LOGGED_JOBS_AT_ONCE = 25
MOST_FILES, MOST_BYTES = 16, 4 * 2**20


def diagnose_job(lease: Lease) -> None:
    _diagnose_until_current(lease, [int(lease.key)])


def diagnose_jobs(lease: Lease) -> None:
    if lease.work.tries > 2:  # it has stopped its worker twice
        _one_by_one(lease, lease.ids)
        return
    try:
        _diagnose_the_small(lease, lease.ids)
    except LeaseLostError:
        raise
    except Exception:
        if lease.work.tries == 1:
            raise
        logger.exception("A batch has failed twice. Its jobs go on one by one, so that only the one at fault fails.")
        _one_by_one(lease, lease.ids)


def _diagnose_the_small(lease: Lease, ids: Collection[int]) -> None:
    outputs = Stream.objects.filter(dossier__among=ids).values_list("dossier").annotate(Count("pk"), Sum("size"))
    is_small = {pk: files <= MOST_FILES and size <= MOST_BYTES for pk, files, size in outputs}
    if large := [pk for pk, small in is_small.items() if not small]:
        _one_by_one(lease, large)
    _diagnose_until_current(lease, [pk for pk in ids if pk not in is_small])
    for batch in chunked((pk for pk in ids if is_small.get(pk)), LOGGED_JOBS_AT_ONCE):
        _diagnose_until_current(lease, batch)


def _one_by_one(lease: Lease, ids: Collection[int]) -> None:
    if stale := list(Dossier.objects.filter(pk__among=ids, stale=True).values_list("pk", flat=True)):
        with lease.commit():
            for pk in sorted(stale):
                enqueue(lease.cluster_id, DIAGNOSE_JOB, str(pk), queue=lease.work.queue)


def _diagnose_until_current(lease: Lease, ids: Collection[int]) -> None:
    while ids and (stale := list(Dossier.objects.filter(pk__among=ids, stale=True).order_by("pk"))):
        library = Library(rules_for_work(), lease.commit)
        ids = diagnose_dossiers(lease.work.cluster, stale, library, lease.commit).overtaken
