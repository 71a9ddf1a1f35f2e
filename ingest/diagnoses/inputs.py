"""The attempts that a job holds, each with its own output."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property
from math import inf
from typing import NamedTuple

import msgspec
from django.db.models import Q
from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource, Outcome
from attribution.evidence import ProgressKind, RuleMatch, Scan
from attribution.hostlist import is_address, short_host
from attribution.ruleset import RuleSet
from attribution.scope.attempt_scope import LOOK_BACK
from attribution.scope.clocks import align_repeated_hour, resolve_repeated_hour
from attribution.scope.requeues import attempt_index_of_dump, ends_in_failure, split_output, wall_clock_stamps
from attribution.times import TimeBasis
from ingest.clusters import node_name
from ingest.days import DayRange, day_of, days_between
from ingest.imports.node_logs import save_node_events
from ingest.imports.records import StoredRecord, stored_records
from ingest.imports.scans import NODE_KINDS, last_scan, pack_scan, save_scan, scan_again, stored_outline, stored_scan
from ingest.locks import lock_rows
from ingest.models import Job, Node, Stream, UploadFile
from ingest.models.nodes import overlapping
from ingest.outbox.claims import atomic
from ingest.readers.jobs.attempts import MAX_HOLD_TIME, NEVER, fill_missing_names, merge_attempts, split_into_jobs

_BEFORE_ALL = datetime.min.replace(tzinfo=UTC)

# A day as written can be a day off the day in UTC, and the engine looks a little past the end.
MARGIN = timedelta(days=2)
OPEN_END = timedelta(days=90)
_EARLIEST, _LATEST = date(1900, 1, 1), date(9000, 1, 1)


class EventSelection(NamedTuple):
    """The part of a node's log that can bear on one attempt."""

    node_ids: Collection[int]
    days: Sequence[DayRange]
    own: bool  # it came with the attempt, so what has no node or no day counts too


class ScanCache:
    """If `read_only`, it writes nothing, and keeps new scans of node evidence in memory."""

    def __init__(self, rules: RuleSet, *, read_only: bool = False) -> None:
        self.rules = rules
        self._read_only = read_only
        self._unsaved: dict[int, Scan] = {}

    def job_scan(self, stream: Stream) -> Scan:
        if stream.pruned_at:
            return self._still_known(last_scan(stream.pk) or stored_outline(stream))
        return stored_scan(stream, self.rules) or self.rescan(stream)

    def node_scan(self, stream: Stream, selection: EventSelection | None) -> Scan:
        if stream.pruned_at:
            kept = last_scan(stream.pk) or stored_outline(stream)
            return self._still_known(structs.replace(kept, matches=_stored_matches(stream, selection)))
        scan = stored_scan(stream, self.rules)
        if scan is not None:
            return structs.replace(scan, matches=_stored_matches(stream, selection))
        scan = self._unsaved.get(stream.pk) or self.rescan(stream)
        if self._read_only:
            self._unsaved[stream.pk] = scan
        return structs.replace(scan, matches=_select(scan.matches, stream, selection)) if selection else scan

    def rescan(self, stream: Stream) -> Scan:
        scan = scan_again(stream, self.rules)
        if not self._read_only:
            packed = pack_scan(scan, self.rules)
            with atomic():
                # It may have grown or been pruned meanwhile.
                if lock_rows(Stream.objects.filter(pk=stream.pk, digest=stream.digest, pruned_at=None)):
                    save_scan(stream, packed)
                    if stream.kind in NODE_KINDS:
                        save_node_events(stream, scan)
        return scan

    def _still_known(self, scan: Scan) -> Scan:
        """A pruned file cannot be scanned again, so a job that arrives late gets what earlier rules found in it."""
        return structs.replace(scan, matches=[one for one in scan.matches if one.symptom in self.rules.symptoms])


def _stored_matches(stream: Stream, selection: EventSelection | None) -> list[RuleMatch]:
    events = stream.events.order_by("position")
    if selection:
        on_nodes, on_days = Q(node__among=selection.node_ids), overlapping(selection.days, "day", "day")
        if selection.own:
            on_nodes, on_days = on_nodes | Q(node=None), on_days | Q(day=None)
        events = events.filter(on_nodes, on_days)
    return [msgspec.msgpack.decode(packed, type=RuleMatch) for packed in events.values_list("packed", flat=True)]


def _select(matches: Sequence[RuleMatch], stream: Stream, selection: EventSelection) -> list[RuleMatch]:
    """What `_stored_matches` would give, had these been stored."""
    names = set(Node.objects.filter(pk__among=selection.node_ids).values_list("name", flat=True))

    def is_selected(match: RuleMatch) -> bool:
        host, day = match.node or stream.host, day_of(match.stamp)
        on_nodes = node_name(host) in names if host else selection.own
        return on_nodes and (any(run.holds(day) for run in selection.days) if day else selection.own)

    return list(filter(is_selected, matches))


class _Arrival(NamedTuple):
    upload: int
    lines: int
    attempts: list[int]  # those whose records came in the same upload


class Writers:
    """`records` are the attempts in order, merged from `filed`."""

    def __init__(
        self, records: Sequence[AttemptRecord], filed: Sequence[StoredRecord], streams: Sequence[Stream], zone: tzinfo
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


class OutputPart(NamedTuple):
    stream: Stream
    lines: range
    scan: Scan


@dataclass(eq=False)
class AttemptInput:
    job: Job
    record: AttemptRecord
    record_stream: int | None  # None for a provisional attempt
    outputs: list[OutputPart] = field(default_factory=list)
    dumps: list[tuple[Stream, Scan]] = field(default_factory=list)
    others_uploads: set[int] = field(default_factory=set)  # those that came with other attempts of the job only

    @cached_property
    def output_hosts(self) -> set[str]:
        scans = [output.scan for output in self.outputs]
        named = (*(p.node for scan in scans for p in scan.placements), *(s.node for x in scans for s in x.matches))
        dumping = {trace.node or "" for _, scan in self.dumps for trace in scan.traces}
        return set(filter(None, (*named, *(node for node in dumping if not is_address(node)))))

    @cached_property
    def days(self) -> DayRange | None:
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
        return DayRange(min(known) - timedelta(seconds=LOOK_BACK) - MARGIN, min(max(known), _LATEST) + MARGIN)


def inputs_of_job(job: Job, streams: Sequence[Stream], library: ScanCache, zone: tzinfo) -> list[AttemptInput]:
    filed = stored_records(job)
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
    cases = [
        AttemptInput(job, record, read_from.get((record.file, record.line), filed[0].stream_id)) for record in settled
    ]
    if len(cases) > 1:
        _share_out(scans, cases, Writers(records, filed, list(scans), zone))
    else:
        cases = [_with_all(scans, cases[0] if cases else AttemptInput(job, AttemptRecord(job=job.scheduler_id), None))]
    if strays:
        cases.insert(0, _with_all(strays, AttemptInput(job, AttemptRecord(job=job.scheduler_id), None)))
        for number, case in enumerate(cases, 1):
            case.record = structs.replace(case.record, number=number)
    return cases


def _is_stray(stream: Stream, scan: Scan, records: Sequence[AttemptRecord], filed: Sequence[StoredRecord]) -> bool:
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


def _with_all(scans: Mapping[Stream, Scan], case: AttemptInput) -> AttemptInput:
    for stream, scan in scans.items():
        if scan.source is EvidenceSource.DUMP:
            case.dumps.append((stream, scan))
        elif scan.lines:
            case.outputs.append(OutputPart(stream, range(1, scan.lines + 1), scan))
    return case


def _share_out(scans: Mapping[Stream, Scan], cases: Sequence[AttemptInput], writers: Writers) -> None:
    attempts = [case.record for case in cases]
    shares = {stream: writers.shares(stream, scans[stream], attempts) for stream in writers.in_order(list(scans))}
    for at, case in enumerate(cases):
        for stream in without_copies([stream for stream in scans if shares[stream][at]]):
            scan, lines = scans[stream], shares[stream][at]
            writers.uploads[at] |= writers.uploads_without_records(stream)
            if scan.source is EvidenceSource.DUMP:
                case.dumps.append((stream, scan))
            else:
                case.outputs.append(OutputPart(stream, lines, scan.within(lines)))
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
