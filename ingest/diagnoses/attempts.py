"""Bringing the rows of attempts into line with their jobs. A row keeps its id whatever arrives later."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.utils import timezone
from more_itertools import flatten

from attribution.attempt import AttemptRecord
from attribution.diagnosis import DiagnosisResult
from attribution.hostlist import fold_hosts
from ingest.assignment import AttemptInput
from ingest.bulk import RowValues, insert_rows, new_ids, update_rows
from ingest.diagnoses.evidence import NewDiagnosis
from ingest.models import Allocation, Attempt, CitedFile, Diagnosis, OutputRange, Stream
from ingest.signals import ImportedChanges, send_changes
from ingest.storable import indexable, storable, storable_json

DIAGNOSIS_COLUMNS = ("diagnosis", "outcome", "sub_domain", "cause", "confidence", "summary")

MAX_GPUS = 2**62
COLUMNS = (
    *("job", "name", "user", "account", "partition", "state"),
    *("number", "submit", "start", "end"),
    *("provisional", "record_json", "gpus"),
    *("node_count", "node_list", "first_day", "last_day"),
)

# From the surest sign that a row is the same attempt, to the weakest.
IDENTITIES: Sequence[Callable[[AttemptRecord], object]] = (
    lambda record: record,
    lambda record: record.submit,
    lambda record: record.start,
    lambda record: record.end,
    lambda record: not (record.submit or record.start or record.end) and record.number,
    lambda record: record.line and (record.file, record.line, record.user, record.state, record.nodes),
)


def add_diagnoses(findings: Mapping[int, NewDiagnosis], stored_attempts: Collection[int]) -> dict[int, RowValues]:
    """Add those that differ from their attempt's last diagnosis. Returns the new values of LISTED, by attempt."""
    last = dict(Attempt.objects.filter(pk__among=stored_attempts).values_list("pk", "diagnosis__digest"))
    differing = [(attempt, finding) for attempt, finding in findings.items() if finding.digest != last.get(attempt)]
    new = [(pk, *pair) for pk, pair in zip(new_ids(Diagnosis, len(differing)), differing, strict=True)]
    rows = ((pk, attempt, finding.body, finding.digest) for pk, attempt, finding in new)
    insert_rows(Diagnosis, ["id", "attempt", "body", "digest"], rows)
    citations = [(pk, file, stream) for pk, _, finding in new for file, stream in finding.streams.items()]
    # A record outlives the file that it was read from.
    present = set(Stream.objects.filter(pk__among={stream for *_, stream in citations}).values_list("pk", flat=True))
    insert_rows(CitedFile, ["diagnosis", "file", "stream"], (row for row in citations if row[-1] in present))
    return {attempt: _diagnosis_columns(pk, finding) for pk, attempt, finding in new}


def _diagnosis_columns(diagnosis_id: int, finding: NewDiagnosis) -> RowValues:
    """The values of LISTED, which an attempt copies from its newest diagnosis."""
    answer = finding.answer
    cause, summary = indexable(answer.cause), storable(answer.summary)
    return diagnosis_id, answer.outcome, answer.sub_domain, cause, answer.confidence, summary


class SavedAttempts(NamedTuple):
    answers: dict[int, DiagnosisResult]  # by attempt
    new_diagnoses: int


def match_rows(
    cases: Sequence[AttemptInput], rows: Sequence[Attempt]
) -> tuple[dict[AttemptInput, Attempt], list[tuple[Attempt, AttemptInput]]]:
    """The row of each of one job's cases that has one, and each spare row with the case that it is merged into."""
    found: dict[int, Attempt] = {}
    spare = sorted(rows, key=lambda row: row.pk)
    for identity in IDENTITIES:
        known = {key: row for row in reversed(spare) if not row.provisional and (key := identity(row.record))}
        for index, case in enumerate(cases):
            if index not in found and (row := known.pop(identity(case.record), None)):
                found[index] = row
                spare.remove(row)
    # A stand-in for unrecorded attempts is adopted by the latest new attempt that had begun by its end.
    for row in [row for row in spare if row.record.unrecorded]:
        end = row.record.end
        begun = (i for i, case in enumerate(cases) if not (end and case.record.start and case.record.start >= end))
        if (earlier := max((i for i in begun if i not in found), default=None)) is not None:
            found[earlier] = row
            spare.remove(row)

    # A provisional attempt stood for the end of the output, which the last attempt that has any wrote.
    def claim(index: int) -> tuple[bool, bool, bool, int]:
        return bool(cases[index].outputs), cases[index].record_stream is None, index not in found, index

    heir = max(range(len(cases)), key=claim)
    if spare and heir not in found:
        found[heir] = spare.pop(0)
    merges = [(row, next((case for case in cases if _is_same(row, case)), cases[heir])) for row in spare]
    return {cases[index]: row for index, row in found.items()}, merges


def _is_same(row: Attempt, case: AttemptInput) -> bool:
    return any((key := identity(row.record)) and key == identity(case.record) for identity in IDENTITIES)


def rows_by_job(job_ids: Sequence[int]) -> dict[int, list[Attempt]]:
    rows = defaultdict(list)
    for row in Attempt.objects.filter(parent_job__among=job_ids):
        rows[row.parent_job_id].append(row)
    return rows


def _columns_of(case: AttemptInput) -> tuple[Any, ...]:
    record = case.record
    hosts = record.nodes or sorted(case.output_hosts)
    return (
        *map(indexable, (record.job, record.name, record.user, record.account, record.partition, record.state)),
        *(record.number, record.submit, record.start, record.end),
        *(case.record_stream is None, record, record.gpus and min(record.gpus, MAX_GPUS)),
        *(len(hosts), storable(fold_hosts(hosts)), *(case.days or (None, None))),
    )


def _when(record: AttemptRecord) -> datetime | None:
    return record.end or record.start or record.submit


def hosts_of(cases: Iterable[AttemptInput]) -> set[str]:
    return {host for case in cases for host in (*case.record.nodes, *case.output_hosts)}


def save_attempts(
    cluster_id: int,
    by_job: Mapping[int, list[AttemptInput]],
    findings: Mapping[AttemptInput, NewDiagnosis],
    nodes: Mapping[str, int],
    *,
    pruned_too: bool,
) -> SavedAttempts:
    """Call it with the jobs locked, and known to be as the cases found them. `nodes` has the id of each host."""
    rows: dict[AttemptInput, Attempt] = {}
    merges: list[tuple[Attempt, AttemptInput]] = []
    for job, held in rows_by_job(list(by_job)).items():
        paired, spare = match_rows(by_job[job], held)
        rows |= paired
        merges += spare
    new = [case for case in flatten(by_job.values()) if case not in rows]
    ids = {case: row.pk for case, row in rows.items()} | dict(zip(new, new_ids(Attempt, len(new)), strict=True))
    changed = {row.pk for case, row in rows.items() if _update(case, row)}

    pruned = {row.pk for row in rows.values() if row.pruned_at and not pruned_too}
    found = {pk: findings[case] for case, pk in ids.items() if case in findings and pk not in pruned}
    listed = add_diagnoses(found, [row.pk for row in rows.values()])
    update_rows(Attempt, DIAGNOSIS_COLUMNS, ((row.pk, *listed[row.pk]) for row in rows.values() if row.pk in listed))
    _insert(cluster_id, {ids[case]: case for case in new}, listed)

    relinked = {row.pk: case for case, row in rows.items() if row.pk in changed or case.outputs}
    _unlink(list(relinked), [row.pk for row in rows.values()])
    _link(relinked | {ids[case]: case for case in new}, nodes)
    merged = {row.pk: ids[case] for row, case in merges}
    send_changes(ImportedChanges(cluster_id, attempt_ids=sorted({*changed, *listed}), merged=merged))
    if merged:
        Attempt.objects.filter(pk__in=merged).delete()
    return SavedAttempts({pk: finding.answer for pk, finding in found.items()}, len(listed))


def _insert(cluster_id: int, cases: Mapping[int, AttemptInput], listed: Mapping[int, RowValues]) -> None:
    now = timezone.now()
    rows = (
        (
            *(pk, cluster_id, case.job_id, _when(case.record) or now, *_columns_of(case)),
            *(listed.get(pk) or (None, case.record.outcome, "", "", "", "")),
        )
        for pk, case in cases.items()
    )
    insert_rows(Attempt, ["id", "cluster", "parent_job", "when", *COLUMNS, *DIAGNOSIS_COLUMNS], rows)


def _update(case: AttemptInput, row: Attempt) -> bool:
    columns = dict(zip(COLUMNS, _columns_of(case), strict=True), record_json=storable_json(case.record))
    if all(_plain(getattr(row, name)) == _plain(value) for name, value in columns.items()):
        return False
    for name, value in columns.items():
        setattr(row, name, value)
    row.when = _when(case.record) or row.when
    if row.pruned_at and row.start and row.start > row.pruned_at:
        row.pruned_at = None  # a new job has the id of old output that never had a record
    row.save(update_fields=[*columns, "when", "pruned_at"])
    return True


def _plain(value: object) -> object:
    """A time in the hour that a zone repeats never equals its copy in UTC."""
    return value.timestamp() if isinstance(value, datetime) else value


def _unlink(from_nodes: Sequence[int], from_output: Sequence[int]) -> None:
    Allocation.objects.filter(attempt__among=from_nodes).delete()
    Attempt.other_hosts.through.objects.filter(attempt__among=from_output).delete()
    OutputRange.objects.filter(attempt__among=from_output).delete()


def _link(cases: Mapping[int, AttemptInput], nodes: Mapping[str, int]) -> None:
    allocations, others, ranges = [], [], []
    for pk, case in cases.items():
        allocated = {nodes[host] for host in case.record.nodes or case.output_hosts}
        allocations += [(pk, node) for node in allocated]
        others += [(pk, node) for node in {nodes[host] for host in case.output_hosts} - allocated]
        ranges += [(pk, file.id, lines.start, min(lines[-1], file.lines)) for file, lines, _ in case.outputs]
    insert_rows(Allocation, ["attempt", "node"], allocations)
    insert_rows(Attempt.other_hosts.through, ["attempt", "node"], others)
    insert_rows(OutputRange, ["attempt", "stream", "first_line", "last_line"], ranges)
