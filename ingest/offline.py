"""Diagnosing files where they lie: the service's readers and engine, without its database."""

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
from attribution.evidence import Evidence
from attribution.hostlist import HostListError, expand_hosts, host_spellings, short_host
from attribution.ruleset import RuleSet
from attribution.scope.attempt_scope import LOOK_AHEAD, LOOK_BACK
from attribution.scope.clocks import align_repeated_hour, resolve_repeated_hour
from attribution.scope.requeues import attempt_index_of_dump, split_output
from attribution.scope.years import assign_years
from attribution.times import Clock
from attribution.topology import Topology, TopologyComponent
from ingest.readers.detection import read_file
from ingest.readers.files import InputFile, SkippedFile
from ingest.readers.jobs.attempts import job_order, merge_attempts
from ingest.readers.ownership import JobIndex, job_hints, owner_of, provisional_job
from ingest.readers.results import UnreadableError

# A node may keep another zone.
ZONE_MARGIN_SECONDS = 86400
# Of what other nodes logged, only this much is shown as set aside: the events nearest to the attempt's end.
MAX_EVENTS_FROM_OTHER_NODES = 20
EVERY_NODE, NO_NODE = "*", ""

_Entry = tuple[float, int, int]  # a match's time, its file, and its position in that file


class NodeIndex:
    def __init__(self, evidence: Sequence[Evidence], zone: tzinfo) -> None:
        self._evidence = sorted(evidence, key=lambda one: one.file)
        self._zone = zone
        self._by_half_year: dict[tuple[int, bool], dict[str, list[_Entry]]] = {}
        self._heard: dict[str, list[tuple[int, str]]] = defaultdict(list)  # by node: the files, and its name in each
        self._first_of_source = {one.scan.source: file for file, one in reversed(list(enumerate(self._evidence)))}
        for file, one in enumerate(self._evidence):
            for written in one.scan.hosts or [one.host or ""]:
                for key in _keys(written):
                    self._heard[key].append((file, written))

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
        entries += everything[
            max(0, middle - MAX_EVENTS_FROM_OTHER_NODES) : min(last, middle + MAX_EVENTS_FROM_OTHER_NODES)
        ]
        positions: dict[int, set[int]] = {file: set() for file in self._first_of_source.values()}
        hosts = defaultdict(set)
        for file, written in (heard for node in nodes for heard in self._heard.get(node, ())):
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
    first, last = (
        bisect_left(entries, (start - LOOK_BACK - ZONE_MARGIN_SECONDS,)),
        bisect_left(entries, (end + ZONE_MARGIN_SECONDS,)),
    )
    return [*undated, *entries[first:last]]


def _part_of(evidence: Evidence, positions: Sequence[int], hosts: Collection[str]) -> Evidence:
    scan = evidence.scan
    heard = sorted({*hosts, *scan.hosts[:MAX_EVENTS_FROM_OTHER_NODES]}) if scan.hosts else []
    matches = [scan.matches[position] for position in positions]
    return structs.replace(evidence, scan=structs.replace(scan, matches=matches, hosts=heard))


@dataclass
class FileContents:
    """What a set of files holds. `skipped` and `warnings` each name a file and a cause."""

    records: list[AttemptRecord] = field(default_factory=list)
    outputs: list[Evidence] = field(default_factory=list)  # with the dumps
    node_evidence: list[Evidence] = field(default_factory=list)
    components: list[TopologyComponent] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_files(files: Iterable[InputFile | SkippedFile], rules: RuleSet, zone: tzinfo) -> FileContents:
    gathered = FileContents()
    for file in files:
        if isinstance(file, SkippedFile):
            gathered.skipped.append(f"{file.name}: {file.reason}")
            continue
        try:
            reading = read_file(file.name, file.stream, rules, zone)
        except UnreadableError as error:
            gathered.skipped.append(error.describe(file.name))
            continue
        gathered.warnings += (f"{file.name}: {warning}" for warning in (*file.warnings, *reading.warnings))
        gathered.records += reading.attempts
        gathered.components += reading.components
        if reading.scan:
            kept = (
                gathered.outputs
                if reading.scan.source in (EvidenceSource.JOB, EvidenceSource.DUMP)
                else gathered.node_evidence
            )
            kept.append(Evidence(file.name, reading.scan, reading.host))
    return gathered


def diagnose_all(
    gathered: FileContents, rules: RuleSet, zone: tzinfo, *, outcome: Outcome | None = None, job: str | None = None
) -> list[DiagnosisResult]:
    """By job and then start. `outcome` stands in wherever no record gives one, and `job` selects or names a job."""
    outputs = sorted(gathered.outputs, key=lambda output: (output.scan.source is EvidenceSource.DUMP, output.file))
    if gathered.records:
        records = merge_attempts(align_repeated_hour(gathered.records, zone))
        cases = [case for case in _with_records(records, outputs, zone) if _matches_job(case[0], job)]
    elif outputs or gathered.node_evidence:
        cases = [(AttemptRecord(job=job or _name_for(outputs)), outputs)]
    else:
        cases = []
    scans = assign_years([one.scan for one in gathered.node_evidence], gathered.records, zone)
    dated = [structs.replace(one, scan=scan) for one, scan in zip(gathered.node_evidence, scans, strict=True)]
    topology, index = Topology(gathered.components), NodeIndex(dated, zone)
    return [
        diagnose(
            structs.replace(attempt, outcome=outcome) if outcome and attempt.outcome is Outcome.UNKNOWN else attempt,
            [*own, *index.evidence_for(attempt, own)],
            rules,
            zone=zone,
            topology=topology,
        )
        for attempt, own in cases
    ]


def _matches_job(attempt: AttemptRecord, job: str | None) -> bool:
    """An array's id selects all its tasks."""
    return job in (None, attempt.job, attempt.raw_id, attempt.job.partition("_")[0], attempt.job.partition("+")[0])


def _name_for(outputs: Sequence[Evidence]) -> str:
    hinted = [output for output in outputs if job_hints(output.file, output.scan)] or outputs
    return provisional_job(hinted[0].file, hinted[0].scan) if hinted else "unknown"


def _with_records(
    records: Sequence[AttemptRecord], outputs: Sequence[Evidence], zone: tzinfo
) -> Iterator[tuple[AttemptRecord, list[Evidence]]]:
    attempts: dict[str, list[AttemptRecord]] = defaultdict(list)
    for record in records:
        attempts[record.job].append(record)
    only_job = next(iter(attempts)) if len(attempts) == 1 else None
    files: dict[str, list[Evidence]] = defaultdict(list)
    owners = JobIndex(records)
    for output in outputs:
        owner = owner_of(output.file, output.scan, owners)
        # Beside the record of one job, output is that job's unless Slurm's own lines in it name another.
        files[owner or (not output.scan.job_ids and only_job) or provisional_job(output.file, output.scan)].append(
            output
        )
    for job in sorted({*attempts, *files}, key=job_order):
        logs = [output.scan for output in files[job] if output.scan.source is EvidenceSource.JOB]
        tries = resolve_repeated_hour(attempts.get(job) or [AttemptRecord(job=job)], logs, zone)
        if len(tries) == 1:
            yield tries[0], files[job]
            continue
        shares = [
            (output, split_output(output.scan, tries, zone))
            for output in files[job]
            if output.scan.source is EvidenceSource.JOB
        ]
        dumps = [
            (one, attempt_index_of_dump(one.scan, tries, zone))
            for one in files[job]
            if one.scan.source is EvidenceSource.DUMP
        ]
        for index, attempt in enumerate(tries):
            own = [(output, lines[index]) for output, lines in shares if lines[index]]
            parts = [structs.replace(output, scan=output.scan.within(lines)) for output, lines in own]
            yield attempt, [*parts, *(dump for dump, owner in dumps if owner == index)]
