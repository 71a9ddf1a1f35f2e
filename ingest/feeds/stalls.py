"""Noticing that a running job has stopped making progress.

Time moves on here only when a collector says that it has read a job's output to the end, so a collector that is dead
or behind never makes a job look stalled.
"""

from datetime import datetime, timedelta

from django.conf import settings

from attribution.enums import Outcome, SubDomain
from attribution.evidence import Scan
from ingest.collectors.messages import WatchedJobs
from ingest.database_text import indexable
from ingest.diagnoses.stale_jobs import mark_stale
from ingest.locks import lock_jobs
from ingest.models import Attempt, JobProgress

# Output that is buffered comes in bursts, and some jobs pause to evaluate.
PAUSES_TOLERATED = 3
# The engine may know the job to be slower than that, and is asked again when the silence has grown by this share.
RECHECK_SHARE = 0.25


def progress_in(scan: Scan) -> int:
    """A number that rises with every sign of progress, also where a progress bar rewrites one line."""
    return max((mark.line + mark.ordinal for mark in scan.progress_points), default=0)


def record_progress(job_id: int, at: datetime) -> bool:
    """True if the job was thought to have stalled."""
    progress = JobProgress.objects.filter(job_id=job_id).first() or JobProgress(job_id=job_id, silent_since=at)
    was_stalled = progress.as_of is not None
    if progress.seen_at and not was_stalled:
        progress.longest_pause = max(progress.longest_pause, (progress.seen_at - progress.silent_since).total_seconds())
    progress.alive_at, progress.silent_since, progress.as_of = progress.seen_at, max(at, progress.silent_since), None
    patience = max(settings.STALL_SECONDS, PAUSES_TOLERATED * progress.longest_pause)
    progress.check_at = progress.silent_since + timedelta(seconds=patience)
    progress.save()
    return was_stalled


def find_stalled_jobs(cluster_id: int, watching: WatchedJobs) -> set[int]:
    """Call it in a transaction. Returns the ids of the jobs that may have stalled."""
    at, rows = watching.at, JobProgress.objects.filter(job__cluster_id=cluster_id)
    running = rows.filter(job__scheduler_id__among=[indexable(job) for job in watching.jobs])
    suspended = rows.filter(job__scheduler_id__among=[indexable(job) for job in watching.suspended])
    lock_jobs(list((running | suspended).values_list("pk", flat=True)))
    check_at = at + timedelta(seconds=settings.STALL_SECONDS)
    suspended.filter(as_of=None).update(silent_since=at, seen_at=at, check_at=check_at)
    running.update(seen_at=at)
    silent = set()
    for progress in running.filter(check_at__lte=at):
        progress.as_of, progress.check_at = at, at + (at - progress.silent_since) * RECHECK_SHARE
        progress.save(update_fields=["as_of", "check_at"])
        silent.add(progress.job_id)
    seemed_healthy = Attempt.objects.filter(parent_job__in=silent, outcome=Outcome.RUNNING, sub_domain=SubDomain.NONE)
    affected = set(seemed_healthy.values_list("parent_job_id", flat=True))
    mark_stale(affected)
    return affected
