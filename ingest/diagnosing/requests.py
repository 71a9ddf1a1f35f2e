"""Asking for diagnoses."""

from collections.abc import Collection, Iterable

from django.db.models import F
from more_itertools import chunked

from ingest.locks import lock_jobs
from ingest.models import Job, Queue
from ingest.outbox.claims import atomic
from ingest.outbox.entries import MOST_IDS, enqueue

# More jobs than this at once are history being filled in, which must not hold up a job that has just failed.
BACKFILL = 20


def mark_stale(job_ids: Iterable[int]) -> None:
    """Call it in the transaction that changes the jobs' evidence."""
    Job.objects.filter(pk__among=lock_jobs(job_ids)).update(version=F("version") + 1, stale=True)


def request_diagnoses(cluster_id: int, job_ids: Collection[int]) -> None:
    """Only the stale jobs are diagnosed. Name the others too, so that an upload waits for whoever has them."""
    enqueue("ingest.tasks.diagnose_jobs", cluster_id, job_ids, queue=Queue.LARGE if len(job_ids) > BACKFILL else "")


def diagnose_again(cluster_id: int, job_ids: Iterable[int]) -> None:
    for batch in chunked(sorted(job_ids), MOST_IDS):
        with atomic():
            mark_stale(batch)
            request_diagnoses(cluster_id, batch)
