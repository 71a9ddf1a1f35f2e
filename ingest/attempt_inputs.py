"""Turning one job's records and files into its attempts, each with its own lines of output.

The service and `firstfault diagnose` both call `assign_to_attempts`, so this module imports no Django. When a job id
has several attempts, a file's own times decide which of them wrote it. Failing that, its upload decides.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property
from math import inf
from typing import NamedTuple, Protocol

from msgspec import Struct, structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource, Outcome
from attribution.evidence import ProgressKind, Scan
from attribution.hostlist import is_address, short_host
from attribution.scope.attempt_scope import LOOK_BACK
from attribution.scope.clocks import align_repeated_hour, resolve_repeated_hour
from attribution.scope.requeues import attempt_index_of_dump, ends_in_failure, split_output, wall_clock_stamps
from attribution.times import Clock, TimeBasis
from ingest.days import DayRange, days_between
from ingest.readers.jobs.attempts import MAX_HOLD_TIME, NEVER, fill_missing_names, merge_attempts, split_into_jobs

# A day as written can be a day off the day in UTC, and the engine looks a little past an attempt's end.
DAY_MARGIN = timedelta(days=2)
# How long an attempt with no end is assumed to run.
OPEN_END = timedelta(days=90)
_EARLIEST_DAY, _LATEST_DAY = date(1900, 1, 1), date(9000, 1, 1)
_EARLIEST_TIME = datetime.min.replace(tzinfo=UTC)


class StoredRecord(Struct, frozen=True, array_like=True):
    """A scheduler's record, and where it came from. `Job.records` stores a list of these as JSON."""

    record: AttemptRecord
    stream_id: int
    timezone: str | None = None  # as in Stream; release 0.1.0 stored null, which means the stream's zone
    first_upload: int = 0
    uploads: tuple[int, ...] = ()  # the uploads in which it came together with other files


class EvidenceFile(NamedTuple):
    """What is known about a file apart from its content. The fields are those of Stream."""

    id: int
    path: str
    host: str
    lines: int
    digest: str
    generation: int = 1
    updated_at: datetime = NEVER
    pruned_at: datetime | None = None
    begun_at: datetime | None = None
    written_at: datetime | None = None
    lag: float | None = None


class FileLookup(Protocol):
    """What is costly to load about a file, and is therefore asked for only when it is needed."""

    def scan(self, file: EvidenceFile) -> Scan: ...

    def uploads(self, file: EvidenceFile) -> Sequence[tuple[int, int]]:
        """The id of each upload that held the file, in order, with the number of lines that the file had then."""


class OutputPart(NamedTuple):
    file: EvidenceFile
    lines: range
    scan: Scan


@dataclass(eq=False)
class AttemptInput:
    """One attempt's record, output and dumps. Node evidence is added when it is diagnosed."""

    record: AttemptRecord
    record_stream: int | None  # None for a provisional attempt
    job_id: int = 0  # the primary key of the Job, if it is stored
    outputs: list[OutputPart] = field(default_factory=list)
    dumps: list[tuple[EvidenceFile, Scan]] = field(default_factory=list)
    others_uploads: set[int] = field(default_factory=set)  # the uploads that hold only the job's other attempts

    @property
    def files(self) -> list[tuple[EvidenceFile, Scan]]:
        return [*((output.file, output.scan) for output in self.outputs), *self.dumps]

    @cached_property
    def run_name(self) -> str:
        """The id of the run, if its output gives one."""
        return max((point.run for out in self.outputs for point in out.scan.progress_points if point.run), default="")

    @cached_property
    def output_hosts(self) -> set[str]:
        named = {host for output in self.outputs for host in _hosts_in(output.scan)}
        dumping = {trace.node for _, scan in self.dumps for trace in scan.traces}
        return named | {host for host in dumping if host and not is_address(host)}

    @cached_property
    def days(self) -> DayRange | None:
        """The days from which node evidence is read for this attempt."""
        record = self.record
        known = [moment.astimezone(UTC).date() for moment in (record.start, record.end) if moment]
        if record.start and not record.end:
            known.append(min(known[0], _LATEST_DAY) + OPEN_END)
        if not (record.start and record.end):
            ranges = [days for _, scan in self.files for days in days_between(scan.first_stamp, scan.last_stamp)]
            dated = [day for days in ranges if not days.is_yearless for day in days]
            known = [*known, *dated] or [day for days in ranges for day in days]
        if not known or min(known) < _EARLIEST_DAY:
            return None
        first, last = min(known) - timedelta(seconds=LOOK_BACK), min(max(known), _LATEST_DAY)
        return DayRange(first - DAY_MARGIN, last + DAY_MARGIN)


def assign_to_attempts(
    scheduler_id: str, stored: Sequence[StoredRecord], files: Sequence[EvidenceFile], lookup: FileLookup, zone: tzinfo
) -> list[AttemptInput]:
    """The job's attempts in order. Output that fits no record makes a provisional attempt."""
    if len(stored) > 1:
        aligned = align_repeated_hour([one.record for one in stored], zone)
        stored = [structs.replace(one, record=record) for one, record in zip(stored, aligned, strict=True)]
    records = merge_attempts(one.record for one in stored)
    if len(records) > 1:
        records = fill_missing_names(records)
    else:
        files = without_copies(files)
    scans = {file: lookup.scan(file) for file in files if not _was_pruned_before(file, records)}
    strays = {
        file: scans.pop(file)
        for file in list(scans)
        if _is_far_from(records, file, scans[file]) and not _came_with_records(file, stored, lookup)
    }
    logs = [scan for scan in scans.values() if scan.source is EvidenceSource.JOB]
    streams = {(one.record.file, one.record.line): one.stream_id for one in stored}
    attempts = [
        AttemptInput(record, streams.get((record.file, record.line), stored[0].stream_id))
        for record in resolve_repeated_hour(records, logs, zone)
    ]
    if len(attempts) > 1:
        _OutputSplitter(records, stored, scans, lookup, zone).split_among(attempts)
    else:
        attempts = [_with_whole_files(attempts[0] if attempts else _provisional(scheduler_id), scans)]
    if strays:
        attempts.insert(0, _with_whole_files(_provisional(scheduler_id), strays))
        for number, attempt in enumerate(attempts, 1):
            attempt.record = structs.replace(attempt.record, number=number)
    return attempts


def without_copies(files: Iterable[EvidenceFile]) -> list[EvidenceFile]:
    """The same file, imported once by itself and once with its folder, is one piece of evidence."""
    paths: dict[str, set[str]] = defaultdict(set)
    kept = []
    for file in sorted(files, key=lambda file: (len(file.path), file.path, file.digest)):
        names = file.path.split("/")
        if not any("/".join(names[start:]) in paths[file.digest] for start in range(len(names))):
            paths[file.digest].add(file.path)
            kept.append(file)
    return kept


def _provisional(scheduler_id: str) -> AttemptInput:
    return AttemptInput(AttemptRecord(job=scheduler_id), record_stream=None)


def _with_whole_files(attempt: AttemptInput, scans: Mapping[EvidenceFile, Scan]) -> AttemptInput:
    for file, scan in scans.items():
        if scan.source is EvidenceSource.DUMP:
            attempt.dumps.append((file, scan))
        elif scan.lines:
            attempt.outputs.append(OutputPart(file, range(1, scan.lines + 1), scan))
    return attempt


def _was_pruned_before(file: EvidenceFile, records: Sequence[AttemptRecord]) -> bool:
    """A file that was pruned before any of these attempts started belongs to an earlier job with the same id."""
    return bool(file.pruned_at and records and all(one.start and one.start > file.pruned_at for one in records))


def _is_far_from(records: Sequence[AttemptRecord], file: EvidenceFile, scan: Scan) -> bool:
    """Whether the file's times lie so far from every record's that it may belong to another job with the same id."""
    ranges = days_between(scan.first_stamp, scan.last_stamp)
    if not (records and ranges) or ranges[0].is_yearless or file.begun_at:
        return False
    for record in records:
        began = record.submit or record.start
        is_before = began and ranges[0].last < began.date() - MAX_HOLD_TIME
        if not (is_before or (record.end and record.end.date() + MAX_HOLD_TIME < ranges[0].first)):
            return False
    return True


def _came_with_records(file: EvidenceFile, stored: Sequence[StoredRecord], lookup: FileLookup) -> bool:
    return any(upload in one.uploads for upload, _ in lookup.uploads(file) for one in stored)


def _hosts_in(scan: Scan) -> set[str]:
    return set(filter(None, (*(one.node for one in scan.placements), *(one.node for one in scan.matches))))


def _is_source_of(source: AttemptRecord, merged: AttemptRecord) -> bool:
    if merged.unrecorded:
        return False
    if source.submit and merged.submit:
        return source.submit == merged.submit
    if source.start or source.end:
        return bool(source.start and source.start == merged.start) or bool(source.end and source.end == merged.end)
    return (source.file, source.line) == (merged.file, merged.line)


class _FileUpload(NamedTuple):
    upload: int
    lines: int
    attempts: list[int]  # the attempts whose records came in the same upload


class _OutputSplitter:
    """Splits files among the attempts that had one job id. An attempt is named by its index in `records`."""

    def __init__(
        self,
        records: Sequence[AttemptRecord],
        stored: Sequence[StoredRecord],
        scans: Mapping[EvidenceFile, Scan],
        lookup: FileLookup,
        zone: tzinfo,
    ) -> None:
        self._records, self._scans, self._zone = records, scans, zone
        # Slurm reuses ids, so the attempts may belong to several jobs.
        self._job_of = {index: job for job in split_into_jobs(records) for index in job}
        sources = [[one for one in stored if _is_source_of(one.record, record)] for record in records]
        self._record_uploads = [{upload for one in own for upload in one.uploads} for own in sources]
        self._first_upload = [min((one.first_upload for one in own), default=inf) for own in sources]
        self._uploads = {
            file: [_FileUpload(upload, lines, self._started_in(upload)) for upload, lines in lookup.uploads(file)]
            for file in scans
        }
        self._generations = Counter(file.path for file in scans)
        self._taken: dict[str, set[int]] = defaultdict(set)  # by path, the attempts that have a file there already

    def split_among(self, attempts: Sequence[AttemptInput]) -> None:
        """`attempts` are the same records, with their times resolved in an hour that the zone repeats."""
        records = [attempt.record for attempt in attempts]
        # Files that came with records choose first, and then newer files, since a later run overwrites an earlier one.
        in_order = sorted(self._scans, key=lambda file: (not self._uploaded_with(file), -file.generation))
        shares = {file: self._lines_by_attempt(file, records) for file in in_order}
        uploads = [set(own) for own in self._record_uploads]
        for index, attempt in enumerate(attempts):
            for file in without_copies(file for file in self._scans if shares[file].get(index)):
                scan, lines = self._scans[file], shares[file][index]
                uploads[index].update(one.upload for one in self._uploads[file] if not one.attempts)
                if scan.source is EvidenceSource.DUMP:
                    attempt.dumps.append((file, scan))
                else:
                    attempt.outputs.append(OutputPart(file, lines, scan.within(lines)))
        all_uploads = set[int]().union(*uploads)
        for attempt, own in zip(attempts, uploads, strict=True):
            attempt.others_uploads = all_uploads - own

    def _started_in(self, upload: int) -> list[int]:
        return [index for index, own in enumerate(self._record_uploads) if upload in own and self._records[index].start]

    def _lines_by_attempt(self, file: EvidenceFile, records: Sequence[AttemptRecord]) -> dict[int, range]:
        scan, indexes = self._scans[file], self._possible_writers(file)
        writers = [records[index] for index in indexes]
        if scan.source is EvidenceSource.DUMP:
            shares = {indexes[attempt_index_of_dump(scan, writers, self._zone)]: range(1, 2)}
        else:
            shares = dict(zip(indexes, split_output(scan, writers, self._zone, self._known_cuts(file)), strict=True))
        self._taken[file.path].update(index for index, lines in shares.items() if lines)
        return shares

    def _possible_writers(self, file: EvidenceFile) -> Sequence[int]:
        scan, everyone = self._scans[file], range(len(self._records))
        starts = {index: record.start for index, record in enumerate(self._records) if record.start}
        if file.begun_at or file.written_at:
            # A followed log was written by the attempt that began it, and by any that started before its last line.
            begun = self._begun_at(file)
            written = max(begun, file.written_at or file.pruned_at or NEVER)
            return [index for index, start in starts.items() if begun <= start <= written] or everyone
        bases = {stamp.basis for stamp in (*wall_clock_stamps(scan), scan.last_stamp) if stamp} - {TimeBasis.UPTIME}
        started = [index for index, start in starts.items() if start <= file.updated_at]
        uploaded_with = self._uploaded_with(file)
        if bases - {TimeBasis.YEARLESS}:
            return (started if file.pruned_at else everyone) or everyone
        if bases:
            return sorted({index for one in uploaded_with for index in self._job_of[one]}) or started or everyone
        if not (choices := uploaded_with or started):
            return everyone
        last = max(choices, key=lambda index: self._fit(index, file, uploaded_with))
        return range(self._job_of[last].start, last + 1)

    def _begun_at(self, file: EvidenceFile) -> datetime:
        """A collector that first reads a shared log after a requeue cannot tell that it was appended to."""
        if file.begun_at is None or file.host:
            return file.begun_at or _EARLIEST_TIME
        time = Clock(self._zone, file.begun_at.timestamp()).resolve(self._scans[file].first_stamp) or -inf
        spans = ((record.start, record.end) for record in self._records)
        writing = (start for start, end in spans if start and end and start.timestamp() <= time <= end.timestamp())
        return min(file.begun_at, max(writing, default=file.begun_at))

    def _uploaded_with(self, file: EvidenceFile) -> list[int]:
        """The attempts that first came with the whole file. Later attempts that it was sent with did not write it."""
        whole = (one.attempts for one in self._uploads[file] if one.attempts and one.lines >= file.lines)
        return min(whole, key=max, default=[])

    def _fit(self, index: int, file: EvidenceFile, uploaded_with: Collection[int]) -> tuple[int, ...]:
        """A sort key for how likely this attempt is to have ended a file that has no times."""
        record, scan = self._records[index], self._scans[file]
        ran_there = not set(map(short_host, _hosts_in(scan))).isdisjoint(map(short_host, record.nodes))
        finished = any(point.kind is ProgressKind.FINISHED for point in scan.progress_points)
        ends_alike = not (ends_in_failure(scan) if record.outcome is Outcome.COMPLETED else finished)
        # When a job's only file comes with all of its records, the last attempt wrote it, however that ended.
        if uploaded_with and self._generations[file.path] == 1:
            is_last = index == max(one for one in uploaded_with if one in self._job_of[index])
            return is_last, ran_there, ends_alike, index
        if uploaded_with:
            return ran_there, ends_alike, index
        first = min((one.upload for one in self._uploads[file] if one.lines >= file.lines), default=0)
        # A file that came alone belongs to a job that was known by then, or else to the first job that came after it.
        was_known = self._first_upload[index] <= max(first, min(self._first_upload))
        return ran_there, ends_alike, index not in self._taken[file.path], was_known, index

    def _known_cuts(self, file: EvidenceFile) -> list[int]:
        """If a file came with a finished attempt and has grown since, the new lines are the next attempt's."""
        ends: dict[int, int] = {}
        for _, lines, attempts in self._uploads[file]:
            if attempts and self._records[max(attempts)].end:
                ends[max(attempts)] = max(lines, ends.get(max(attempts), 0))
        return sorted({lines + 1 for lines in ends.values() if lines < file.lines})
