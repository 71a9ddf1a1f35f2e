"""Asking for diagnoses."""

from collections.abc import Collection
from itertools import groupby

from django.db.models import F, QuerySet

from ingest.models import Dossier, Work
from ingest.work.leases import Lease
from ingest.work.queueing import enqueue

DIAGNOSE_JOBS = "diagnose-jobs"  # its ids are dossiers', and its key names the range of ids that they lie in
DIAGNOSE_JOB = "diagnose-job"  # its key is the id of a dossier that a batch could not take
BATCH = 1000
# More than this at once is history being filled in, which must not hold up the job that has just failed.
BACKFILL = 20


def mark_stale(dossiers: QuerySet[Dossier]) -> None:
    dossiers.update(version=F("version") + 1, stale=True)


def request_diagnoses(lease: Lease, dossier_ids: Collection[int]) -> None:
    """Those that are not stale by then cost next to nothing. Jobs that arrive close together share a batch."""
    queue, width = (Work.Queue.LARGE, BATCH) if len(dossier_ids) > BACKFILL else (Work.Queue.DEFAULT, BACKFILL)
    for first, batch in groupby(sorted(dossier_ids), lambda pk: pk - pk % width):
        with lease.commit():
            enqueue(lease.cluster_id, DIAGNOSE_JOBS, f"{first}-{first + width - 1}", queue=queue, ids=batch)
