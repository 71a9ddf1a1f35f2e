"""The attempts that a job holds, each with its own output."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, timedelta, tzinfo
from functools import cached_property
from typing import NamedTuple

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from attribution.hostlist import is_address
from attribution.scope.attempt_scope import LOOK_BACK
from attribution.scope.clocks import align_repeated_hour, resolve_repeated_hour
from ingest.days import Days, days_between
from ingest.diagnosing.library import Library
from ingest.diagnosing.writers import Writers
from ingest.filing.records import FiledRecord, filed_records
from ingest.models import Job, Stream
from ingest.readers.jobs.attempts import MAX_HOLD_TIME, fill_missing_names, merge_attempts

# A day as written can be a day off the day in UTC, and the engine looks a little past the end.
MARGIN = timedelta(days=2)
OPEN_END = timedelta(days=90)
_EARLIEST, _LATEST = date(1900, 1, 1), date(9000, 1, 1)


class Output(NamedTuple):
    stream: Stream
    lines: range
    scan: Scan


@dataclass(eq=False)
class Case:
    job: Job
    record: AttemptRecord
    record_stream: int | None  # None for a provisional attempt
    outputs: list[Output] = field(default_factory=list)
    dumps: list[tuple[Stream, Scan]] = field(default_factory=list)
    others_uploads: set[int] = field(default_factory=set)  # those that came with other attempts of the job only

    @cached_property
    def output_hosts(self) -> set[str]:
        scans = [output.scan for output in self.outputs]
        named = (*(p.node for scan in scans for p in scan.placements), *(s.node for x in scans for s in x.matches))
        dumping = {trace.node or "" for _, scan in self.dumps for trace in scan.traces}
        return set(filter(None, (*named, *(node for node in dumping if not is_address(node)))))

    @cached_property
    def days(self) -> Days | None:
        """Those on which node evidence can bear on it."""
        record = self.record
        known = [moment.astimezone(UTC).date() for moment in (record.start, record.end) if moment]
        if record.start and not record.end:
            known.append(min(known[0], _LATEST) + OPEN_END)
        if not (record.start and record.end):
            scans = [*(output.scan for output in self.outputs), *(scan for _, scan in self.dumps)]
            runs = [run for scan in scans for run in days_between(scan.first_stamp, scan.last_stamp)]
            dated = [day for run in runs if not run.is_yearless for day in run]
            known = [*known, *dated] or [day for run in runs for day in run]
        if not known or min(known) < _EARLIEST:
            return None
        return Days(min(known) - timedelta(seconds=LOOK_BACK) - MARGIN, min(max(known), _LATEST) + MARGIN)


def cases_of(job: Job, streams: Sequence[Stream], library: Library, zone: tzinfo) -> list[Case]:
    filed = filed_records(job)
    if len(filed) > 1:
        agreed = align_repeated_hour([one.record for one in filed], zone)
        filed = [structs.replace(one, record=record) for one, record in zip(filed, agreed, strict=True)]
    records = merge_attempts(one.record for one in filed)
    if len(records) > 1:
        records = fill_missing_names(records)
    scans = {
        stream: library.job_scan(stream)
        for stream in (without_copies(streams) if len(records) < 2 else streams)
        # Otherwise it is of an earlier job with this id.
        if not (stream.pruned_at and records and all(one.start and one.start > stream.pruned_at for one in records))
    }
    strays = {stream: scans.pop(stream) for stream in list(scans) if _is_stray(stream, scans[stream], records, filed)}
    settled = resolve_repeated_hour(
        records, [scan for scan in scans.values() if scan.source is EvidenceSource.JOB], zone
    )
    read_from = {(one.record.file, one.record.line): one.stream_id for one in filed}
    cases = [Case(job, record, read_from.get((record.file, record.line), filed[0].stream_id)) for record in settled]
    if len(cases) > 1:
        _share_out(scans, cases, Writers(records, filed, list(scans), zone))
    else:
        cases = [_with_all(scans, cases[0] if cases else Case(job, AttemptRecord(job=job.scheduler_id), None))]
    if strays:
        cases.insert(0, _with_all(strays, Case(job, AttemptRecord(job=job.scheduler_id), None)))
        for number, case in enumerate(cases, 1):
            case.record = structs.replace(case.record, number=number)
    return cases


def _is_stray(stream: Stream, scan: Scan, records: Sequence[AttemptRecord], filed: Sequence[FiledRecord]) -> bool:
    """It came without a record, and its times lie far from every record's: it is of another job that had this id."""
    runs = days_between(scan.first_stamp, scan.last_stamp)
    if not (records and runs) or runs[0].is_yearless or stream.begun_at:
        return False
    for record in records:
        began = record.submit or record.start
        is_before = began and runs[0].last < began.date() - MAX_HOLD_TIME
        if not (is_before or (record.end and record.end.date() + MAX_HOLD_TIME < runs[0].first)):
            return False
    return not stream.upload_files.filter(upload__among={upload for one in filed for upload in one.uploads}).exists()


def _with_all(scans: Mapping[Stream, Scan], case: Case) -> Case:
    for stream, scan in scans.items():
        if scan.source is EvidenceSource.DUMP:
            case.dumps.append((stream, scan))
        elif scan.lines:
            case.outputs.append(Output(stream, range(1, scan.lines + 1), scan))
    return case


def _share_out(scans: Mapping[Stream, Scan], cases: Sequence[Case], writers: Writers) -> None:
    attempts = [case.record for case in cases]
    shares = {stream: writers.shares(stream, scans[stream], attempts) for stream in writers.in_order(list(scans))}
    for at, case in enumerate(cases):
        for stream in without_copies([stream for stream in scans if shares[stream][at]]):
            scan, lines = scans[stream], shares[stream][at]
            writers.uploads[at] |= writers.uploads_without_records(stream)
            if scan.source is EvidenceSource.DUMP:
                case.dumps.append((stream, scan))
            else:
                case.outputs.append(Output(stream, lines, scan.within(lines)))
    everyones = set[int]().union(*writers.uploads)
    for case, own in zip(cases, writers.uploads, strict=True):
        case.others_uploads = everyones - own


def without_copies(streams: Sequence[Stream]) -> list[Stream]:
    """The same file, imported once by itself and once with its folder, is one piece of evidence."""
    paths: dict[str, set[str]] = defaultdict(set)
    kept = []
    for stream in sorted(streams, key=lambda stream: (len(stream.path), stream.path, stream.digest)):
        names = stream.path.split("/")
        if not any("/".join(names[start:]) in paths[stream.digest] for start in range(len(names))):
            paths[stream.digest].add(stream.path)
            kept.append(stream)
    return kept
