"""An attempt's steps and checkpoints, from its output and from what its job reports."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone
from more_itertools import chunked, map_reduce

from attribution.evidence import ProgressKind, ProgressPoint
from attribution.scope.clocks import OutputClock, clock_for
from attribution.scope.progress import TimedPoint
from ingest.imports.scans import last_scans
from ingest.locks import lock_keys
from ingest.models import Attempt, Cluster, JobAlias, OutputRange
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.models import ReportedProgress

# The order of progress points that share an instant.
_ORDER = [ProgressKind(kind) for kind in ("run", "loaded", "started", "step", "saving", "staged", "saved", "finished")]

STEP_SPACING = timedelta(minutes=5)


class ProgressReport(NamedTuple):
    kind: ProgressKind
    time: datetime
    step: int | None = None
    seconds: float | None = None  # as in ProgressPoint


def attempts_with_output(attempt_ids: Collection[int]) -> set[int]:
    return set(OutputRange.objects.filter(attempt__among=attempt_ids).values_list("attempt", flat=True))


def logged_progress(cluster: Cluster, attempt_ids: Collection[int]) -> dict[int, list[list[TimedPoint]]]:
    """For each attempt that has output, the progress points of each of its files."""
    ranges = OutputRange.objects.filter(attempt__among=attempt_ids).order_by("stream__path", "stream__digest", "stream")
    owners = map_reduce(ranges.values_list("stream", "attempt", "first_line", "last_line"), itemgetter(0))
    records = {one.pk: one.record for one in Attempt.objects.filter(pk__among=attempt_ids).only("record_json")}
    found = defaultdict(list)
    for stream, scan in last_scans(owners):
        for _, attempt, first_line, last_line in owners[stream]:
            points = []
            if scan and scan.progress_points and (record := records.get(attempt)):
                own = scan.within(range(first_line, last_line + 1))
                points = OutputClock(clock_for(record, (), cluster.zone), own, record).points
            found[attempt].append(points)
    return dict(found)


def by_reported_name(cluster: Cluster, jobs: Collection[str]) -> dict[str, list[str]]:
    """An array task or a heterogeneous job's component may have reported under its raw id."""
    jobs_by_name = {job: [job] for job in jobs}
    if parts := [job for job in jobs if "_" in job or "+" in job]:
        aliases = JobAlias.objects.filter(job__cluster=cluster, job__scheduler_id__among=parts)
        for alias, job in aliases.exclude(alias__startswith="/").values_list("alias", "job__scheduler_id"):
            jobs_by_name.setdefault(alias, []).append(job)
    return jobs_by_name


def reported_progress(cluster: Cluster, jobs: Collection[str]) -> dict[str, list[TimedPoint]]:
    jobs_by_name = by_reported_name(cluster, jobs)
    rows = ReportedProgress.objects.filter(cluster=cluster, job__among=jobs_by_name.keys())
    found: dict[str, list[TimedPoint]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.time, _ORDER.index(ProgressKind(row.kind)))):
        for job in jobs_by_name[row.job]:
            # Steps are thinned when they are stored, so their ordinals are never taken to adjoin.
            ordinal = 2 * len(found[job])
            point = ProgressPoint(
                ProgressKind(row.kind), ordinal, None, row.step, ordinal, row.seconds, run=row.run or None
            )
            found[job].append(TimedPoint(point, row.time.timestamp()))
    return dict(found)


def report_progress(cluster_id: int, job: str, reports: Sequence[ProgressReport], run: str = "") -> None:
    """Store a job's reports, which may come twice, in any order, or before its record. `run` names its run."""
    of_job = ReportedProgress.objects.filter(cluster_id=cluster_id, job=job)
    rows = [ReportedProgress(cluster_id=cluster_id, job=job, **report._asdict()) for report in reports]
    with atomic():
        lock_keys(cluster_id, "reported progress", [job])
        if run and not of_job.filter(kind=ProgressKind.RUN, run=run).exists():
            time = min((report.time for report in reports), default=timezone.now())
            rows.append(ReportedProgress(cluster_id=cluster_id, job=job, kind=ProgressKind.RUN, time=time, run=run))
        ReportedProgress.objects.bulk_create(rows, 1000, ignore_conflicts=True)
        if times := [report.time for report in reports]:
            near = Q(time__range=(min(times) - 2 * STEP_SPACING, max(times) + 2 * STEP_SPACING))
            for redundant in chunked(_redundant_steps(list(of_job.filter(near).order_by("time", "pk"))), 1000):
                of_job.filter(pk__in=redundant).delete()
    update_runs_of(cluster_id, job)


def update_runs_of(cluster_id: int, job: str) -> None:
    """Call it after the commit, so that an attempt being added now is either found here, or finds the reports."""
    named = Attempt.objects.filter(cluster_id=cluster_id, job=job).values_list("pk", flat=True)
    by_raw_id = Attempt.objects.filter(parent_job__cluster_id=cluster_id, parent_job__aliases__alias=job)
    enqueue("reliability.tasks.update_runs", cluster_id, {*named, *by_raw_id.values_list("pk", flat=True)})


def _redundant_steps(points: Sequence[ReportedProgress]) -> list[int]:
    """The ids of steps to delete: while steps rise steadily, one every few minutes is enough."""
    redundant, kept = [], points[0]
    for point, following in pairwise(points[1:]):
        steps = [one.step for one in (kept, point, following) if one.kind == ProgressKind.STEP and one.step is not None]
        if len(steps) == 3 and steps == sorted(steps) and following.time - kept.time <= STEP_SPACING:
            redundant.append(point.pk)
        else:
            kept = point
    return redundant
