"""Who still needs a file, and which of its lines."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from attribution.enums import Outcome
from ingest.filing.node_evidence import jobs_served
from ingest.filing.scans import NODE_KINDS
from ingest.models import Attempt, Job, LogCursor, Stream, Upload
from reliability.models import NodeFault, UnexplainedLine

# A day as written can be a day off the day in UTC.
DAYS_AHEAD = timedelta(days=2)


def jobs_of(stream: Stream) -> QuerySet[Job]:
    """Those that would be diagnosed from its bytes. A scheduler's records are held by the jobs themselves."""
    if stream.kind in NODE_KINDS:
        return Job.objects.filter(pk__in=jobs_served(stream))
    return Job.objects.filter(streams=stream)


def attempts_of(stream: Stream, jobs: QuerySet[Job]) -> QuerySet[Attempt]:
    """Without those that came long after it: a job id used again, or next year's for a log that names no year."""
    in_reach = Q(first_day=None) | Q(first_day__lte=stream.updated_at.date() + DAYS_AHEAD)
    return Attempt.objects.filter(in_reach, parent_job__in=jobs)


def is_needed(stream: Stream, jobs: QuerySet[Job], since: datetime) -> bool:
    """It is still being filed or written, or bears on an attempt that has not been over since then."""
    attempts = attempts_of(stream, jobs)
    cursor = LogCursor.objects.filter(stream=stream)
    is_open = bool(stream.job_id) and cursor.exclude(scanner_state=None).exists()
    return (
        cursor.filter(received__gt=stream.size).exists()
        or stream.upload_files.filter(upload__status__in=[Upload.Status.QUEUED, Upload.Status.RUNNING]).exists()
        or jobs.filter(stale=True).exists()
        or attempts.filter(Q(outcome=Outcome.RUNNING) | Q(when__gte=since)).exists()
        or (is_open and Attempt.objects.filter(parent_job=stream.job_id, end=None).exists())
    )


def lines_spoken_of(stream: Stream) -> set[int]:
    rows = (stream.notes.all(), NodeFault.objects.filter(stream=stream), UnexplainedLine.objects.filter(stream=stream))
    numbers = {number for each in rows for number in each.values_list("line", flat=True)}
    return {number for number in (*numbers, *_cited(stream)) if number}


def _cited(stream: Stream) -> Iterator[int | None]:
    # Every row of a table of jobs is cited by its own job, which holds it.
    if stream.job_id or stream.kind in NODE_KINDS:
        for file, evidence in stream.citations.values_list("file", "diagnosis__body__evidence").iterator(100):
            yield from (item["line"] for item in evidence if item["file"] == file)
