"""An attempt's signs of progress, from its output and from what its job has reported."""

from collections import defaultdict
from collections.abc import Collection
from operator import itemgetter

from more_itertools import map_reduce

from attribution.evidence import ProgressKind, ProgressPoint
from attribution.scope.clocks import OutputClock, clock_for
from attribution.scope.progress import TimedPoint
from ingest.filing.scans import kept_scans
from ingest.models import Attempt, Cluster, JobAlias, OutputRange
from reliability.models import ReportedMark

# The order of marks that share an instant.
_ORDER = [ProgressKind(kind) for kind in ("run", "loaded", "started", "step", "saving", "staged", "saved", "finished")]


def with_output(attempt_ids: Collection[int]) -> set[int]:
    return set(OutputRange.objects.filter(attempt__among=attempt_ids).values_list("attempt", flat=True))


def logged_marks(cluster: Cluster, attempt_ids: Collection[int]) -> dict[int, list[list[TimedPoint]]]:
    """For each attempt that has output, the marks of each of its files."""
    ranges = OutputRange.objects.filter(attempt__among=attempt_ids).order_by("stream__path", "stream__digest", "stream")
    owners = map_reduce(ranges.values_list("stream", "attempt", "first_line", "last_line"), itemgetter(0))
    records = {one.pk: one.record for one in Attempt.objects.filter(pk__among=attempt_ids).only("record_json")}
    found = defaultdict(list)
    for stream, scan in kept_scans(owners):
        for _, attempt, first_line, last_line in owners[stream]:
            marks = []
            if scan and scan.marks and (record := records.get(attempt)):
                own = scan.within(range(first_line, last_line + 1))
                marks = OutputClock(clock_for(record, (), cluster.zone), own, record).marks
            found[attempt].append(marks)
    return dict(found)


def reported_marks(cluster: Cluster, jobs: Collection[str]) -> dict[str, list[TimedPoint]]:
    """An array task or a heterogeneous job's component may have reported under its raw id."""
    jobs_by_name = {job: [job] for job in jobs}
    if parts := [job for job in jobs if "_" in job or "+" in job]:
        aliases = JobAlias.objects.filter(job__cluster=cluster, job__scheduler_id__among=parts)
        for alias, job in aliases.exclude(alias__startswith="/").values_list("alias", "job__scheduler_id"):
            jobs_by_name.setdefault(alias, []).append(job)
    rows = ReportedMark.objects.filter(cluster=cluster, job__among=jobs_by_name.keys())
    found: dict[str, list[TimedPoint]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.time, _ORDER.index(ProgressKind(row.kind)))):
        for job in jobs_by_name[row.job]:
            # Steps are thinned when they are stored, so their ordinals are never taken to adjoin.
            place = 2 * len(found[job])
            mark = ProgressPoint(ProgressKind(row.kind), place, None, row.step, place, row.seconds, run=row.run or None)
            found[job].append(TimedPoint(mark, row.time.timestamp()))
    return dict(found)
