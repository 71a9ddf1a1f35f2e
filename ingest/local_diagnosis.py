"""`firstfault diagnose`: the service's readers, assignment and engine, run on files without a database."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from math import inf

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.diagnosis import DiagnosisResult
from attribution.engine import diagnose
from attribution.enums import EvidenceSource, Outcome
from attribution.evidence import Evidence, Scan
from attribution.hostlist import HostListError, expand_hosts, host_spellings, short_host
from attribution.ruleset import RuleSet
from attribution.scope.attempt_scope import LOOK_AHEAD, LOOK_BACK
from attribution.scope.node_clocks import MAX_FAULT_LEAD_SECONDS
from attribution.scope.years import assign_years
from attribution.times import Clock
from attribution.topology import Topology, TopologyComponent
from ingest.attempt_inputs import EvidenceFile, StoredRecord, assign_to_attempts
from ingest.readers.detection import read_file
from ingest.readers.files import InputFile, SkippedFile
from ingest.readers.jobs.attempts import job_order
from ingest.readers.ownership import JobIndex, job_hints, job_of, jobs_came_with, owner_of, provisional_job
from ingest.readers.results import UnreadableError

# A node's clock may be in another time zone.
ZONE_MARGIN_SECONDS = 86400
# A diagnosis shows only this many events from other nodes: the nearest to the attempt's end.
MAX_OTHER_EVENTS = 20
EVERY_NODE, NO_NODE = "*", ""

_Entry = tuple[float, int, int]  # a match's time, its file, and its position in that file


@dataclass
class FileContents:
    """What a set of files holds. `skipped` and `warnings` each name a file and a cause."""

    records: list[AttemptRecord] = field(default_factory=list)
    outputs: list[Evidence] = field(default_factory=list)  # dumps included
    node_evidence: list[Evidence] = field(default_factory=list)
    components: list[TopologyComponent] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _SingleUpload:
    """Files that are diagnosed together count as one upload. No two of them are taken for copies."""

    ID = 1

    def __init__(self, outputs: Sequence[Evidence]) -> None:
        self._outputs = outputs
        self.files = [
            EvidenceFile(index, one.file, one.host or "", one.scan.lines, digest=str(index))
            for index, one in enumerate(outputs)
        ]

    def scan(self, file: EvidenceFile) -> Scan:
        return self._outputs[file.id].scan

    def uploads(self, file: EvidenceFile) -> list[tuple[int, int]]:
        return [(self.ID, file.lines)]


def read_files(files: Iterable[InputFile | SkippedFile], rules: RuleSet, zone: tzinfo) -> FileContents:
    contents = FileContents()
    for file in files:
        if isinstance(file, SkippedFile):
            contents.skipped.append(f"{file.name}: {file.reason}")
            continue
        try:
            parsed = read_file(file.name, file.stream, rules, zone)
        except UnreadableError as error:
            contents.skipped.append(error.describe(file.name))
            continue
        except ModuleNotFoundError:
            # firstfault-agent leaves out the libraries for spreadsheets, YAML and Prometheus's format.
            contents.skipped.append(f"{file.name}: reading it needs the package firstfault, not only firstfault-agent.")
            continue
        contents.warnings += (f"{file.name}: {warning}" for warning in (*file.warnings, *parsed.warnings))
        contents.records += parsed.attempts
        contents.components += parsed.components
        if parsed.scan:
            is_output = parsed.scan.source in (EvidenceSource.JOB, EvidenceSource.DUMP)
            kept = contents.outputs if is_output else contents.node_evidence
            kept.append(Evidence(file.name, parsed.scan, parsed.host))
    return contents


def diagnose_all(
    contents: FileContents, rules: RuleSet, zone: tzinfo, *, outcome: Outcome | None = None, job: str | None = None
) -> list[DiagnosisResult]:
    """In order of job and then start. `outcome` applies where no record gives one. `job` selects or names a job."""
    scans = assign_years([one.scan for one in contents.node_evidence], contents.records, zone)
    dated = [structs.replace(one, scan=scan) for one, scan in zip(contents.node_evidence, scans, strict=True)]
    topology, index, diagnoses = Topology(contents.components), NodeIndex(dated, zone), []
    ended = sorted((record.end.timestamp(), at) for at, record in enumerate(contents.records) if record.end)

    def attempts_on(node: str, time: float) -> Iterator[AttemptRecord]:
        first, last = (bisect_left(ended, (time + side * MAX_FAULT_LEAD_SECONDS,)) for side in (-1, 1))
        near = (contents.records[at] for _, at in ended[first:last])
        return (record for record in near if short_host(node) in map(short_host, record.nodes))

    for scheduler_id, records, outputs in _group_by_job(contents, job):
        upload = _SingleUpload(outputs)
        stored = [StoredRecord(record, stream_id=0, uploads=(upload.ID,)) for record in records]
        for attempt in assign_to_attempts(scheduler_id, stored, upload.files, upload, zone):
            record = attempt.record
            if not _matches_job(record, job):
                continue
            if outcome and record.outcome is Outcome.UNKNOWN:
                record = structs.replace(record, outcome=outcome)
            own = [Evidence(file.path, scan, file.host or None) for file, scan in attempt.files]
            evidence = [*own, *index.evidence_for(record, own)]
            diagnoses.append(diagnose(record, evidence, rules, zone=zone, topology=topology, attempts_on=attempts_on))
    return diagnoses


def _group_by_job(contents: FileContents, job: str | None) -> list[tuple[str, list[AttemptRecord], list[Evidence]]]:
    """Each job's id, records and output. Without any record, all the files are one job's, which `job` may name."""
    outputs = sorted(contents.outputs, key=lambda output: (output.scan.source is EvidenceSource.DUMP, output.file))
    if not contents.records:
        return [(job or _name_for(outputs), [], outputs)] if outputs or contents.node_evidence else []
    records: dict[str, list[AttemptRecord]] = defaultdict(list)
    for record in contents.records:
        records[record.job].append(record)
    index, named = JobIndex(contents.records), [(output.file, output.scan) for output in outputs]
    came_with = jobs_came_with(named, [owner_of(*output, index) for output in named], records)
    files: dict[str, list[Evidence]] = defaultdict(list)
    for output, given_with in zip(outputs, came_with, strict=True):
        owner = job_of(output.file, output.scan, index, given_with)
        files[owner or provisional_job(output.file, output.scan)].append(output)
    return [(one, records[one], files[one]) for one in sorted({*records, *files}, key=job_order)]


def _matches_job(attempt: AttemptRecord, job: str | None) -> bool:
    """An array's id selects all its tasks."""
    return job in (None, attempt.job, attempt.raw_id, attempt.job.partition("_")[0], attempt.job.partition("+")[0])


def _name_for(outputs: Sequence[Evidence]) -> str:
    hinted = [output for output in outputs if job_hints(output.file, output.scan)] or outputs
    return provisional_job(hinted[0].file, hinted[0].scan) if hinted else "unknown"


class NodeIndex:
    """Narrows a whole cluster's node evidence to what is near one attempt, as the service's tables do by node and day.

    The engine makes the final choice by host and time, so this only has to be quick and to leave out nothing it needs.
    """

    def __init__(self, evidence: Sequence[Evidence], zone: tzinfo) -> None:
        self._evidence = sorted(evidence, key=lambda one: one.file)
        self._zone = zone
        self._by_half_year: dict[tuple[int, bool], dict[str, list[_Entry]]] = {}
        self._files_of: dict[str, list[tuple[int, str]]] = defaultdict(list)  # with the node's name in each
        self._first_of_source = {one.scan.source: file for file, one in reversed(list(enumerate(self._evidence)))}
        for file, one in enumerate(self._evidence):
            for written in one.scan.hosts or [one.host or ""]:
                for key in _keys(written):
                    self._files_of[key].append((file, written))

    def evidence_for(self, attempt: AttemptRecord, outputs: Sequence[Evidence]) -> Sequence[Evidence]:
        if not (attempt.nodes and attempt.start):
            return self._evidence
        nodes = {NO_NODE, *map(short_host, attempt.nodes), *_names_in(outputs)}
        start, end = attempt.start.timestamp(), attempt.end.timestamp() if attempt.end else inf
        timelines = self._timelines(attempt.end or attempt.start)
        entries = [entry for node in nodes for entry in _within(timelines.get(node, []), start, end)]
        everything = timelines.get(EVERY_NODE, [])
        last = bisect_right(everything, (end + LOOK_AHEAD, inf))
        middle = bisect_left(everything, (end,), hi=last)
        entries += everything[max(0, middle - MAX_OTHER_EVENTS) : min(last, middle + MAX_OTHER_EVENTS)]
        positions: dict[int, set[int]] = {file: set() for file in self._first_of_source.values()}
        hosts = defaultdict(set)
        for file, written in (covered for node in nodes for covered in self._files_of.get(node, ())):
            positions.setdefault(file, set())
            hosts[file].add(written)
        for _, file, position in entries:
            positions.setdefault(file, set()).add(position)
        return [_part_of(self._evidence[file], sorted(positions[file]), hosts[file]) for file in sorted(positions)]

    def _timelines(self, near: datetime) -> dict[str, list[_Entry]]:
        """Each node's matches in order of time, the undated first. A time with no year is read near this moment."""
        key = near.year, near.month > 6
        if key not in self._by_half_year:
            clock = Clock(self._zone, datetime(near.year, 10 if key[1] else 4, 1, tzinfo=UTC).timestamp())
            timelines = self._by_half_year[key] = defaultdict(list)
            for file, one in enumerate(self._evidence):
                for position, match in enumerate(one.scan.matches):
                    entry = (clock.resolve(match.stamp) or -inf, file, position)
                    for node in (EVERY_NODE, *_keys(match.node or one.host or "")):
                        timelines[node].append(entry)
            for entries in timelines.values():
                entries.sort()
        return self._by_half_year[key]


def _keys(written: str) -> set[str]:
    with suppress(HostListError):
        names = expand_hosts(written) if "[" in written or "," in written else [written]
        return {spelling for name in names for spelling in (host_spellings(name) if name else [NO_NODE])}
    return {written}


def _names_in(outputs: Sequence[Evidence]) -> Iterator[str]:
    for scan in (one.scan for one in outputs):
        names = {*(line.node for line in scan.matches), *(line.node for line in scan.placements)}
        yield from (
            key for name in {*names, *(line.address for line in scan.placements)} if name for key in _keys(name)
        )


def _within(entries: Sequence[_Entry], start: float, end: float) -> list[_Entry]:
    undated = entries[: bisect_right(entries, (-inf, inf))]
    first = bisect_left(entries, (start - LOOK_BACK - ZONE_MARGIN_SECONDS,))
    last = bisect_left(entries, (end + ZONE_MARGIN_SECONDS,))
    return [*undated, *entries[first:last]]


def _part_of(evidence: Evidence, positions: Sequence[int], hosts: Collection[str]) -> Evidence:
    scan = evidence.scan
    covered = sorted({*hosts, *scan.hosts[:MAX_OTHER_EVENTS]}) if scan.hosts else []
    matches = [scan.matches[position] for position in positions]
    return structs.replace(evidence, scan=structs.replace(scan, matches=matches, hosts=covered))
