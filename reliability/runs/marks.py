"""An attempt's signs of progress, from its output and from what its job has reported."""

from collections import defaultdict
from collections.abc import Collection

from attribution.evidence import Mark, MarkKind
from attribution.scope.clocks import OutputClock, clock_for
from attribution.scope.progress import TimedMark
from ingest.filing.scans import kept_scan
from ingest.models import Cluster, OutputRange
from reliability.models import ReportedMark

# The order of marks that share an instant.
_ORDER = [MarkKind(kind) for kind in ("run", "loaded", "started", "step", "saving", "staged", "saved", "finished")]


def logged_marks(cluster: Cluster, attempt_ids: Collection[int]) -> dict[int, list[list[TimedMark]]]:
    """For each attempt that has output, the marks of each of its files."""
    ranges = OutputRange.objects.filter(attempt__in=attempt_ids).order_by("stream__path", "stream__digest", "stream")
    found = defaultdict(list)
    stream, scan = None, None
    for owned in ranges.prefetch_related("attempt"):
        if owned.stream_id != stream:
            stream, scan = owned.stream_id, kept_scan(owned.stream_id)
        marks = []
        if scan and scan.marks:
            record = owned.attempt.record
            own = scan.within(range(owned.first_line, owned.last_line + 1))
            marks = OutputClock(clock_for(record, (), cluster.zone), own, record).marks
        found[owned.attempt_id].append(marks)
    return dict(found)


def reported_marks(cluster: Cluster, jobs: Collection[str]) -> dict[str, list[TimedMark]]:
    rows = ReportedMark.objects.filter(cluster=cluster, job__in=jobs)
    found: dict[str, list[TimedMark]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.time, _ORDER.index(MarkKind(row.kind)))):
        # Steps are thinned when they are stored, so their ordinals are never taken to adjoin.
        place = 2 * len(found[row.job])
        mark = Mark(MarkKind(row.kind), place, None, row.step, place, row.seconds, run=row.run or None)
        found[row.job].append(TimedMark(mark, row.time.timestamp()))
    return dict(found)
