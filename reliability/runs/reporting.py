"""Taking the steps and checkpoints that a job reports itself."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone
from more_itertools import chunked

from attribution.evidence import ProgressKind
from ingest.locks import lock_keys
from ingest.models import Attempt
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.models import ReportedMark

STEP_SPACING = timedelta(minutes=5)


class Report(NamedTuple):
    kind: ProgressKind
    time: datetime
    step: int | None = None
    seconds: float | None = None  # as in Mark


def report_progress(cluster_id: int, job: str, reports: Sequence[Report], run: str = "") -> None:
    """They may come twice, in any order, and before the job's record. `run` names the run that the job belongs to."""
    of_job = ReportedMark.objects.filter(cluster_id=cluster_id, job=job)
    rows = [ReportedMark(cluster_id=cluster_id, job=job, **report._asdict()) for report in reports]
    with atomic():
        lock_keys(cluster_id, "reported progress", [job])
        if run and not of_job.filter(kind=ProgressKind.RUN, run=run).exists():
            time = min((report.time for report in reports), default=timezone.now())
            rows.append(ReportedMark(cluster_id=cluster_id, job=job, kind=ProgressKind.RUN, time=time, run=run))
        ReportedMark.objects.bulk_create(rows, 1000, ignore_conflicts=True)
        if times := [report.time for report in reports]:
            near = Q(time__range=(min(times) - 2 * STEP_SPACING, max(times) + 2 * STEP_SPACING))
            for spare in chunked(_spare_steps(list(of_job.filter(near).order_by("time", "pk"))), 1000):
                of_job.filter(pk__in=spare).delete()
    # After the commit: an attempt that is being added now is either found here, or finds the reports itself.
    named = Attempt.objects.filter(cluster_id=cluster_id, job=job).values_list("pk", flat=True)
    by_raw_id = Attempt.objects.filter(parent_job__cluster_id=cluster_id, parent_job__aliases__alias=job)
    enqueue("reliability.tasks.update_runs", cluster_id, {*named, *by_raw_id.values_list("pk", flat=True)})


def _spare_steps(marks: Sequence[ReportedMark]) -> list[int]:
    """In a steady rise, one step every few minutes says all. Those around anything else are kept."""
    spare, kept = [], marks[0]
    for mark, following in pairwise(marks[1:]):
        steps = [one.step for one in (kept, mark, following) if one.kind == ProgressKind.STEP and one.step is not None]
        if len(steps) == 3 and steps == sorted(steps) and following.time - kept.time <= STEP_SPACING:
            spare.append(mark.pk)
        else:
            kept = mark
    return spare
