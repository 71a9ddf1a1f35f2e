"""The work of diagnosing. Jobs go in batches, but one that is large, or that fails, goes by itself."""

from collections.abc import Collection

from django.db.models import Count, Sum
from more_itertools import chunked

from ingest.diagnosing.dossiers import diagnose_dossiers
from ingest.diagnosing.library import Library
from ingest.diagnosing.requests import DIAGNOSE_JOB
from ingest.models import Dossier, Stream
from ingest.rules import rules_for_work
from ingest.work.leases import Lease
from ingest.work.queueing import enqueue

# The scans of a batch are in memory together.
LOGGED_JOBS_AT_ONCE = 25
MOST_FILES, MOST_BYTES = 16, 4 * 2**20


def diagnose_jobs(lease: Lease) -> None:
    jobs = {int(one.key): one for one in lease.take_along(LOGGED_JOBS_AT_ONCE)}
    if len(jobs) > 1:
        for pk in [pk for pk, is_small in _logged(jobs.keys()).items() if not is_small]:
            lease.leave(jobs.pop(pk))
    _diagnose_until_current(lease, jobs.keys())


def diagnose_history(lease: Lease) -> None:
    ids = lease.ids
    if lease.work.tries > 2:  # it has failed twice, or has stopped its worker: let only the job at fault do so
        _one_by_one(lease, ids)
        return
    logged = _logged(ids)
    _one_by_one(lease, [pk for pk, is_small in logged.items() if not is_small])
    _diagnose_until_current(lease, [pk for pk in ids if pk not in logged])
    for batch in chunked((pk for pk in ids if logged.get(pk)), LOGGED_JOBS_AT_ONCE):
        _diagnose_until_current(lease, batch)


def _logged(ids: Collection[int]) -> dict[int, bool]:
    """The dossiers that have output, and whether that is small."""
    outputs = Stream.objects.filter(dossier__among=ids).values_list("dossier").annotate(Count("pk"), Sum("size"))
    return {pk: files <= MOST_FILES and size <= MOST_BYTES for pk, files, size in outputs}


def _one_by_one(lease: Lease, ids: Collection[int]) -> None:
    if stale := list(Dossier.objects.filter(pk__among=ids, stale=True).values_list("pk", flat=True)):
        with lease.commit():
            for pk in sorted(stale):
                enqueue(lease.cluster_id, DIAGNOSE_JOB, str(pk), queue=lease.work.queue)


def _diagnose_until_current(lease: Lease, ids: Collection[int]) -> None:
    while ids and (stale := list(Dossier.objects.filter(pk__among=ids, stale=True).order_by("pk"))):
        library = Library(rules_for_work(), lease.commit)
        ids = diagnose_dossiers(lease.work.cluster, stale, library, lease.commit).overtaken
