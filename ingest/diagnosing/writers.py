"""Which of the attempts that had one job id wrote a file. Its own times say first, and then what it arrived with."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, tzinfo
from math import inf
from typing import NamedTuple

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource, Outcome
from attribution.evidence import ProgressKind, Scan
from attribution.hostlist import short_host
from attribution.scope.requeues import attempt_index_of_dump, ends_in_failure, split_output, wall_clock_stamps
from attribution.times import TimeBasis
from ingest.filing.records import FiledRecord
from ingest.models import Stream, UploadFile
from ingest.readers.jobs.attempts import NEVER, split_into_jobs

_BEFORE_ALL = datetime.min.replace(tzinfo=UTC)


class _Arrival(NamedTuple):
    upload: int
    lines: int
    attempts: list[int]  # those whose records came in the same upload


class Writers:
    """`records` are the attempts in order, merged from `filed`."""

    def __init__(
        self, records: Sequence[AttemptRecord], filed: Sequence[FiledRecord], streams: Sequence[Stream], zone: tzinfo
    ) -> None:
        self._records, self._zone = records, zone
        self._job_of = {at: job for job in split_into_jobs(records) for at in job}
        sources = [[one for one in filed if _is_of(one.record, record)] for record in records]
        self.uploads = [{upload for one in own for upload in one.uploads} for own in sources]
        self._known_since = [min((one.first_upload for one in own), default=inf) for own in sources]
        self._arrivals: dict[int, list[_Arrival]] = defaultdict(list)
        lengths = {stream.pk: stream.lines for stream in streams}
        files = UploadFile.objects.filter(stream__among=lengths.keys()).order_by("upload")
        for pk, upload, lines in files.values_list("stream", "upload", "lines"):
            came_with = [at for at, uploads in enumerate(self.uploads) if upload in uploads and records[at].start]
            self._arrivals[pk].append(_Arrival(upload, lines or lengths[pk], came_with))
        self._generations: dict[str, set[int]] = defaultdict(set)
        for stream in streams:
            self._generations[stream.path].add(stream.pk)
        self._taken: dict[str, set[int]] = defaultdict(set)

    def in_order(self, streams: Sequence[Stream]) -> list[Stream]:
        """Files that came with records choose first, and then the newer, since a later run overwrites an earlier."""
        return sorted(streams, key=lambda stream: (not self._company(stream), -stream.generation))

    def uploads_without_records(self, stream: Stream) -> set[int]:
        return {one.upload for one in self._arrivals[stream.pk] if not one.attempts}

    def shares(self, stream: Stream, scan: Scan, attempts: Sequence[AttemptRecord]) -> list[range]:
        """The lines that each attempt wrote. `attempts` are the records, with their times as finally read."""
        places = self._places(stream, scan)
        writers = [attempts[at] for at in places]
        if scan.source is EvidenceSource.DUMP:
            shares = {places[attempt_index_of_dump(scan, writers, self._zone)]: range(1, 2)}
        else:
            shares = dict(zip(places, split_output(scan, writers, self._zone, self._cuts(stream)), strict=True))
        self._taken[stream.path].update(at for at, lines in shares.items() if lines)
        return [shares.get(at, range(0)) for at in range(len(attempts))]

    def _places(self, stream: Stream, scan: Scan) -> Sequence[int]:
        records, everyone = self._records, range(len(self._records))
        if stream.begun_at or stream.written_at:
            # A followed log was written by the attempt that began it, and those that started before its last line.
            begun = stream.begun_at or _BEFORE_ALL
            written = max(begun, stream.written_at or stream.pruned_at or NEVER)
            return [at for at, one in enumerate(records) if one.start and begun <= one.start <= written] or everyone
        bases = {stamp.basis for stamp in (*wall_clock_stamps(scan), *filter(None, [scan.last_stamp]))} - {
            TimeBasis.UPTIME
        }
        possible = [at for at, one in enumerate(records) if one.start and one.start <= stream.updated_at]
        company = self._company(stream)
        if bases - {TimeBasis.YEARLESS}:
            return (possible if stream.pruned_at else everyone) or everyone
        if bases:
            return sorted({at for one in company for at in self._job_of[one]}) or possible or everyone
        if not (choices := company or possible):
            return everyone
        last = max(choices, key=lambda at: self._fit(at, stream, scan, company))
        return range(self._job_of[last].start, last + 1)

    def _company(self, stream: Stream) -> list[int]:
        """The attempts that came with the whole file. If it came again beside later ones, it is not theirs."""
        whole = (one.attempts for one in self._arrivals[stream.pk] if one.attempts and one.lines >= stream.lines)
        return min(whole, key=max, default=[])

    def _fit(self, at: int, stream: Stream, scan: Scan, company: Collection[int]) -> tuple[bool, bool, bool, bool, int]:
        record = self._records[at]
        named = (*(one.node for one in scan.placements), *(one.node for one in scan.matches))
        hosts = set(map(short_host, filter(None, named)))
        ran_there = not hosts.isdisjoint(map(short_host, record.nodes))
        finished = any(mark.kind is ProgressKind.FINISHED for mark in scan.progress_points)
        ends_otherwise = ends_in_failure(scan) if record.outcome is Outcome.COMPLETED else finished
        # Beside all of a job's records, its one file is its last attempt's, however that ended.
        if company and len(self._generations[stream.path]) == 1:
            is_last = at == max(one for one in company if one in self._job_of[at])
            return is_last, ran_there, not ends_otherwise, True, at
        if company:
            return ran_there, not ends_otherwise, True, True, at
        first = min((one.upload for one in self._arrivals[stream.pk] if one.lines >= stream.lines), default=0)
        # A file that came alone is of a job that was known by then, or else of the first to come after it.
        was_known = self._known_since[at] <= max(first, min(self._known_since))
        return ran_there, not ends_otherwise, at not in self._taken[stream.path], was_known, at

    def _cuts(self, stream: Stream) -> list[int]:
        """A file that came with a finished attempt, and has grown since, goes on with the next attempt's lines."""
        ends: dict[int, int] = {}
        for _, lines, attempts in self._arrivals[stream.pk]:
            if attempts and self._records[max(attempts)].end:
                ends[max(attempts)] = max(lines, ends.get(max(attempts), 0))
        return sorted({lines + 1 for lines in ends.values() if lines < stream.lines})


def _is_of(source: AttemptRecord, merged: AttemptRecord) -> bool:
    if merged.unrecorded:
        return False
    if source.submit and merged.submit:
        return source.submit == merged.submit
    if source.start or source.end:
        return bool(source.start and source.start == merged.start) or bool(source.end and source.end == merged.end)
    return (source.file, source.line) == (merged.file, merged.line)
