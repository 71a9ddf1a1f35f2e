"""Diagnosing files where they lie: the service's readers and engine, without its database."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.diagnosis import DiagnosisResult
from attribution.engine import diagnose
from attribution.enums import EvidenceSource, Outcome
from attribution.evidence import Evidence
from attribution.ruleset import RuleSet
from attribution.scope.clocks import align_repeated_hour, resolve_repeated_hour
from attribution.scope.requeues import attempt_index_of_dump, split_output
from attribution.scope.years import assign_years
from attribution.topology import Topology, TopologyComponent
from ingest.node_index import NodeIndex
from ingest.readers.detection import read_file
from ingest.readers.files import InputFile, SkippedFile
from ingest.readers.jobs.attempts import job_order, merge_attempts
from ingest.readers.ownership import JobIndex, job_hints, owner_of, provisional_job
from ingest.readers.results import UnreadableError


@dataclass
class Gathered:
    """What a set of files holds. `skipped` and `warnings` each name a file and a cause."""

    records: list[AttemptRecord] = field(default_factory=list)
    outputs: list[Evidence] = field(default_factory=list)  # with the dumps
    node_evidence: list[Evidence] = field(default_factory=list)
    components: list[TopologyComponent] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def gather(files: Iterable[InputFile | SkippedFile], rules: RuleSet, zone: tzinfo) -> Gathered:
    gathered = Gathered()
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
    gathered: Gathered, rules: RuleSet, zone: tzinfo, *, outcome: Outcome | None = None, job: str | None = None
) -> list[DiagnosisResult]:
    """By job and then start. `outcome` stands in wherever no record gives one, and `job` selects or names a job."""
    outputs = sorted(gathered.outputs, key=lambda output: (output.scan.source is EvidenceSource.DUMP, output.file))
    if gathered.records:
        records = merge_attempts(align_repeated_hour(gathered.records, zone))
        cases = [case for case in _with_records(records, outputs, zone) if _is(case[0], job)]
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


def _is(attempt: AttemptRecord, job: str | None) -> bool:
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
