"""Diagnosing the jobs that a task names. They go in batches, but a job with much output goes by itself."""

from collections.abc import Collection

from django.db.models import Count, Sum
from more_itertools import chunked

from ingest.diagnosing.dossiers import diagnose_jobs
from ingest.diagnosing.library import Library
from ingest.diagnosing.requests import mark_stale
from ingest.locks import lock_jobs
from ingest.models import Attempt, Cluster, Job, Stream
from ingest.outbox.claims import atomic, task_is_repeat, task_tries
from ingest.outbox.entries import active_entries, split_off
from ingest.rules import rules_for_work
from ingest.signals import News, announce

# The scans of a batch are in memory together.
LOGGED_JOBS_AT_ONCE = 32
MOST_FILES, MOST_BYTES = 16, 4 * 2**20


def diagnose_stale_jobs(cluster_id: int, job_ids: Collection[int]) -> None:
    jobs = Job.objects.filter(pk__among=job_ids)
    if task_is_repeat():
        with atomic():
            mark_stale(job_ids)  # the last run may have stopped before it looked for node evidence that it had missed
    stale = list(jobs.filter(stale=True).order_by("pk"))
    _wait_for_later_stages(cluster_id, set(job_ids).difference(job.pk for job in stale))
    is_small = _have_little_output([job.pk for job in stale])
    if len(job_ids) > 1:
        # If this has failed twice, or has stopped its worker, only the job at fault should do so again.
        alone = {job.pk for job in stale if task_tries() > 2 or not is_small.get(job.pk, True)}
        split_off(sorted(alone))
        stale = [job for job in stale if job.pk not in alone]
    with_output = chunked((job for job in stale if job.pk in is_small), LOGGED_JOBS_AT_ONCE)
    cluster = Cluster.objects.get(pk=cluster_id)
    for batch in ([job for job in stale if job.pk not in is_small], *with_output):
        while batch:
            overtaken = diagnose_jobs(cluster, batch, Library(rules_for_work())).overtaken
            batch = list(jobs.filter(pk__among=overtaken, stale=True).order_by("pk"))


def _have_little_output(job_ids: Collection[int]) -> dict[int, bool]:
    """For each job that has output, whether it is little enough for a batch."""
    outputs = Stream.objects.filter(job__among=job_ids).values_list("job").annotate(Count("pk"), Sum("size"))
    return {pk: files <= MOST_FILES and size <= MOST_BYTES for pk, files, size in outputs}


def _wait_for_later_stages(cluster_id: int, job_ids: Collection[int]) -> None:
    """Another task has diagnosed these jobs. This task's uploads are not done until their incidents are up to date."""
    if job_ids and active_entries().filter(cluster=cluster_id).exclude(task__startswith="ingest.").exists():
        with atomic():
            attempts = Attempt.objects.filter(parent_job__among=lock_jobs(job_ids))
            announce(News(cluster_id, attempt_ids=list(attempts.values_list("pk", flat=True))))
