"""The attempts that a dossier holds, each with its own output."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property
from typing import NamedTuple

from attribution.attempt import Attempt as AttemptRecord
from attribution.evidence import Scan
from attribution.hostlist import is_address
from attribution.scope.scoping import LOOK_BACK
from attribution.scope.splitting import owner_of_dump, split_output
from attribution.words import Source
from ingest.days import Days, days_between
from ingest.diagnosing.library import Library
from ingest.filing.records import filed_records
from ingest.models import Dossier, Stream
from ingest.readers.merging import NEVER, merge_attempts

# A day as written can be a day off the day in UTC, and the engine looks a little past the end.
MARGIN = timedelta(days=2)
OPEN_END = timedelta(days=90)
_BEFORE_ALL = datetime.min.replace(tzinfo=UTC)
_EARLIEST, _LATEST = date(1900, 1, 1), date(9000, 1, 1)


class Output(NamedTuple):
    stream: Stream
    lines: range
    scan: Scan


@dataclass
class Case:
    dossier: Dossier
    record: AttemptRecord
    record_stream: int | None  # None for a provisional attempt
    outputs: list[Output] = field(default_factory=list)
    dumps: list[tuple[Stream, Scan]] = field(default_factory=list)

    @cached_property
    def output_hosts(self) -> set[str]:
        scans = [output.scan for output in self.outputs]
        named = (*(p.node for scan in scans for p in scan.placements), *(s.node for x in scans for s in x.sightings))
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


def cases_of(dossier: Dossier, streams: Sequence[Stream], library: Library, zone: tzinfo) -> list[Case]:
    filed = filed_records(dossier)
    read_from = {(one.record.file, one.record.line): one.stream_id for one in filed}
    records = merge_attempts(one.record for one in filed)
    cases = [Case(dossier, record, read_from.get((record.file, record.line), filed[0].stream_id)) for record in records]
    cases = cases or [Case(dossier, AttemptRecord(job=dossier.job), None)]
    for stream in without_copies(streams):
        if stream.pruned_at and all(case.record.start and case.record.start > stream.pruned_at for case in cases):
            continue  # of an earlier job with this id
        scan = library.job_scan(stream)
        if scan.source is Source.DUMP:
            cases[owner_of_dump(scan, [case.record for case in cases], zone)].dumps.append((stream, scan))
            continue
        shares = _shares(stream, scan, records, zone) if len(records) > 1 else [range(1, scan.lines + 1)]
        for case, lines in zip(cases, shares, strict=True):
            if lines:
                case.outputs.append(Output(stream, lines, scan.within(lines) if len(cases) > 1 else scan))
    return cases


def _shares(stream: Stream, scan: Scan, records: Sequence[AttemptRecord], zone: tzinfo) -> list[range]:
    """A followed log was written by the attempt that began it, and by those that started before it was last written."""
    begun = stream.begun_at or _BEFORE_ALL
    written = max(begun, stream.written_at or stream.pruned_at or NEVER)
    writers = [record for record in records if record.start and begun <= record.start <= written]
    if not (writers and (stream.begun_at or stream.written_at or stream.pruned_at)):
        writers = list(records)
    shares = dict(zip((writer.number for writer in writers), split_output(scan, writers, zone), strict=True))
    return [shares.get(record.number, range(0)) for record in records]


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
