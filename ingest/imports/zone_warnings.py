"""Warning the sender when an upload shows that the cluster's time zone is not the zone of its clocks."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain, permutations
from operator import itemgetter

import msgspec
from more_itertools import flatten, map_reduce

from attribution.attempt import AttemptRecord
from attribution.enums import Outcome
from attribution.evidence import Scan
from attribution.scope.clocks import HALF_HOUR, HOUR
from attribution.times import TimeBasis, find_utc_offset
from ingest.clusters import node_name
from ingest.imports.records import stored_records
from ingest.models import Cluster, Job, NodeEvent, Stream, Upload, UploadFile
from ingest.readers.results import FileKind

MAX_JOBS_CHECKED, MAX_EVENTS_CHECKED = 50, 500
MAX_OFFSET_HOURS = 14
BEFORE_THE_END, AFTER_THE_END = 900, 120


_Shift = tuple[AttemptRecord, int, str]
_JobWithOutputs = tuple[Job, list[tuple[str, bytes]]]  # each output is its path and its scan's outline


def written_offset(head: bytes, scan: Scan | None) -> int | None:
    """Machines anywhere may keep UTC, so only another offset shows where a file was written."""
    lines = [*head.decode(errors="replace").splitlines(), *(one.text for one in (scan.matches[:5] if scan else ()))]
    return next(filter(None, map(find_utc_offset, lines)), None)


def warn_of_another_zone(cluster: Cluster, job_ids: Mapping[Upload, Collection[int]]) -> None:
    """Takes each upload's own jobs. The warning goes to its file of records, or else to its first file."""
    checked = {upload: sorted(ids)[:MAX_JOBS_CHECKED] for upload, ids in job_ids.items()}
    jobs = Job.objects.filter(pk__among=flatten(checked.values())).in_bulk()
    outputs = Stream.objects.filter(job__among=jobs.keys(), kind=FileKind.JOB_OUTPUT).order_by("pk")
    rows = outputs.values_list("job", "path", "scan__outline")[: MAX_JOBS_CHECKED * len(checked)]
    outputs_by_job, written = map_reduce(rows, itemgetter(0), itemgetter(1, 2)), _usual_written_offset(cluster)
    for upload, ids in checked.items():
        own = [(jobs[pk], outputs_by_job.get(pk, [])) for pk in ids if pk in jobs]
        if sign := written if written and _has_to_do_with_zones(upload) else _shifted_times(upload, own):
            _add_warning(upload, sign)


def _add_warning(upload: Upload, sign: str) -> None:
    cluster, files = upload.cluster, upload.files.exclude(stream=None)
    warning = (
        f"the files suggest that {cluster}'s time zone is not {cluster.timezone}, as its settings say: "
        f"{sign}. If the cluster's clocks use that zone, set it with --timezone or under Settings."
    )
    if (file := files.exclude(stream__timezone="").first() or files.first()) and warning not in file.warnings:
        UploadFile.objects.filter(pk=file.pk).update(warnings=[*file.warnings, warning])


def _own_offsets(cluster: Cluster) -> set[int]:
    moments = (datetime(cluster.created_at.year, month, 1, tzinfo=cluster.zone) for month in (1, 7))
    return {int((moment.utcoffset() or timedelta()).total_seconds()) for moment in moments}


def _describe_offset(offset: int) -> str:
    return f"UTC{'-' if offset < 0 else '+'}{abs(offset) // HOUR:02}:{abs(offset) % HOUR // 60:02}"


def _usual_written_offset(cluster: Cluster) -> str:
    """Describes the offset that the cluster's latest files give most often, if it is not that of the cluster's zone."""
    latest = cluster.streams.filter(utc_offset__isnull=False).order_by("-pk")
    written = latest.values_list("utc_offset", "path")[:MAX_JOBS_CHECKED]
    counts = Counter(offset for offset, _ in written if offset)
    if not counts or (usual := counts.most_common(1)[0][0]) in _own_offsets(cluster):
        return ""
    return f"{next(path for offset, path in written if offset == usual)} is written in {_describe_offset(usual)}"


def _has_to_do_with_zones(upload: Upload) -> bool:
    """The file that gives an offset and the one that gives none may come in either order."""
    sent = upload.files.exclude(stream=None).values_list("stream__timezone", "stream__utc_offset").distinct().order_by()
    own = _own_offsets(upload.cluster)
    needs_zone, names_another = any(zone for zone, _ in sent), any(one and one not in own for _, one in sent)
    return needs_zone or (names_another and upload.cluster.streams.exclude(timezone="").exists())


def _shifted_times(upload: Upload, jobs: Sequence[_JobWithOutputs]) -> str:
    """Describes a time in UTC that fits a job's record only when the record is moved by a zone's offset."""
    ended: list[AttemptRecord] = []
    for job, _ in jobs:
        stored = [one for one in stored_records(job)[:MAX_JOBS_CHECKED] if one.record.start and one.record.end]
        for local, exact in permutations(stored, 2):
            if local.timezone and exact.timezone == "" and (shift := _shift_between(local.record, exact.record)):
                return _describe_shift(upload.cluster, local.record, shift, exact.record.file)
        ended += (one.record for one in stored if one.timezone)
    if not ended:
        return ""
    sign = next(chain(_outputs_beside(ended, jobs), _faults_beside(upload, ended)), None)
    return _describe_shift(upload.cluster, *sign) if sign else ""


def _describe_shift(cluster: Cluster, record: AttemptRecord, shift: int, path: str) -> str:
    now = (record.end or datetime.now(UTC)).astimezone(cluster.zone).utcoffset() or timedelta()
    offset = _describe_offset(int(now.total_seconds()) + shift)
    return f"job {record.job} matches the times in {path} only if its record is in {offset}"


def _shift_between(local: AttemptRecord, exact: AttemptRecord) -> int:
    if not (local.start and local.end and exact.start and exact.end):
        return 0
    shift = int((local.start - exact.start).total_seconds())
    is_a_zone = shift % (HALF_HOUR // 2) == 0 and abs(shift) <= MAX_OFFSET_HOURS * HOUR
    return (
        shift if is_a_zone and local.state == exact.state and local.end - exact.end == local.start - exact.start else 0
    )


def _shift_to_end(time: float, record: AttemptRecord, records: Sequence[AttemptRecord]) -> int:
    """By how many seconds the record is ahead, if this time lies in none of its job's attempts but would at its end."""
    spans = [
        (one.start.timestamp(), one.end.timestamp())
        for one in records
        if one.job == record.job and one.start and one.end
    ]
    if not record.end or any(start - BEFORE_THE_END <= time <= end + BEFORE_THE_END for start, end in spans):
        return 0
    gap = record.end.timestamp() - time
    shift = round(gap / HALF_HOUR) * HALF_HOUR
    return shift if -AFTER_THE_END <= gap - shift <= BEFORE_THE_END and abs(shift) <= MAX_OFFSET_HOURS * HOUR else 0


def _outputs_beside(records: Sequence[AttemptRecord], jobs: Sequence[_JobWithOutputs]) -> Iterator[_Shift]:
    for job, path, outline in ((job.scheduler_id, *output) for job, outputs in jobs for output in outputs):
        last = msgspec.msgpack.decode(outline, type=Scan).last_stamp if outline else None
        for record in (one for one in records if one.job == job):
            if last and last.basis is TimeBasis.UTC and (shift := _shift_to_end(last.seconds, record, records)):
                yield record, shift, path


def _faults_beside(upload: Upload, records: Sequence[AttemptRecord]) -> Iterator[_Shift]:
    """Yields nothing if any failure already has an event near its end, since among many events some fit by chance."""
    failed = [one for one in records if one.outcome is Outcome.FAILED]
    events = (
        NodeEvent.objects.filter(stream__upload_files__upload=upload)
        .exclude(node=None)
        .select_related("node", "stream")
    )
    signs, nodes = [], [set(map(node_name, record.nodes)) for record in failed]
    for event in events.order_by("pk")[:MAX_EVENTS_CHECKED] if failed else ():
        stamp = event.match.stamp
        for record, own in zip(failed, nodes, strict=True):
            if stamp and stamp.basis is TimeBasis.UTC and event.node and event.node.name in own and record.end:
                if -AFTER_THE_END <= record.end.timestamp() - stamp.seconds <= HOUR / 2:
                    return
                if shift := _shift_to_end(stamp.seconds, record, records):
                    signs.append((record, shift, event.stream.path))
    yield from signs
