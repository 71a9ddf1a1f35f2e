"""Saving attempts and their diagnoses. An attempt's row keeps its id, whatever arrives later."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.utils import timezone
from more_itertools import flatten

from attribution.attempt import AttemptRecord
from attribution.diagnosis import DiagnosisResult
from attribution.hostlist import fold_hosts
from ingest.attempt_inputs import AttemptInput
from ingest.bulk import RowValues, insert_rows, new_ids, update_rows
from ingest.database_text import indexable, storable, storable_json
from ingest.diagnoses.cited_symptoms import CitingAttempt, save_cited_symptoms
from ingest.diagnoses.evidence import NewDiagnosis
from ingest.diagnoses.good_attempts import save_uses
from ingest.diagnoses.root_errors import save_root_errors
from ingest.models import Allocation, Attempt, CitedFile, Diagnosis, OutputRange, Stream
from ingest.signals import ImportedChanges, send_changes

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


class SavedAttempts(NamedTuple):
    answers: dict[int, DiagnosisResult]  # by attempt
    new_diagnoses: int


def add_diagnoses(diagnoses: Mapping[int, NewDiagnosis], stored_attempts: Collection[int]) -> dict[int, RowValues]:
    """Save each diagnosis that differs from its attempt's last. Returns the new DIAGNOSIS_COLUMNS, by attempt."""
    last = dict(Attempt.objects.filter(pk__among=stored_attempts).values_list("pk", "diagnosis__digest"))
    differing = [
        (attempt, diagnosis) for attempt, diagnosis in diagnoses.items() if diagnosis.digest != last.get(attempt)
    ]
    new = [(pk, *pair) for pk, pair in zip(new_ids(Diagnosis, len(differing)), differing, strict=True)]
    rows = ((pk, attempt, diagnosis.body, diagnosis.digest) for pk, attempt, diagnosis in new)
    insert_rows(Diagnosis, ["id", "attempt", "body", "digest"], rows)
    citations = [(pk, file, stream) for pk, _, diagnosis in new for file, stream in diagnosis.streams.items()]
    # A record outlives the file that it was read from.
    present = set(Stream.objects.filter(pk__among={stream for *_, stream in citations}).values_list("pk", flat=True))
    insert_rows(CitedFile, ["diagnosis", "file", "stream"], (row for row in citations if row[-1] in present))
    return {attempt: _diagnosis_columns(pk, diagnosis) for pk, attempt, diagnosis in new}


def match_rows(
    inputs: Sequence[AttemptInput], rows: Sequence[Attempt]
) -> tuple[dict[AttemptInput, Attempt], list[tuple[Attempt, AttemptInput]]]:
    """Pairs one job's inputs with its rows. Also returns each leftover row with the input that it is merged into."""
    found: dict[int, Attempt] = {}
    spare = sorted(rows, key=lambda row: row.pk)
    for identity in IDENTITIES:
        known = {key: row for row in reversed(spare) if not row.provisional and (key := identity(row.record))}
        for index, attempt_input in enumerate(inputs):
            if index not in found and (row := known.pop(identity(attempt_input.record), None)):
                found[index] = row
                spare.remove(row)
    # A stand-in for unrecorded attempts is adopted by the latest new attempt that had begun by its end.
    for row in [row for row in spare if row.record.unrecorded]:
        end = row.record.end
        begun = (
            i
            for i, attempt_input in enumerate(inputs)
            if not (end and attempt_input.record.start and attempt_input.record.start >= end)
        )
        if (earlier := max((i for i in begun if i not in found), default=None)) is not None:
            found[earlier] = row
            spare.remove(row)

    # A provisional attempt is merged into the last attempt that has output.
    def merge_priority(index: int) -> tuple[bool, bool, bool, int]:
        return bool(inputs[index].outputs), inputs[index].record_stream is None, index not in found, index

    merge_target = max(range(len(inputs)), key=merge_priority)
    if spare and merge_target not in found:
        found[merge_target] = spare.pop(0)
    merges = [
        (row, next((attempt_input for attempt_input in inputs if _is_same(row, attempt_input)), inputs[merge_target]))
        for row in spare
    ]
    return {inputs[index]: row for index, row in found.items()}, merges


def rows_by_job(job_ids: Sequence[int]) -> dict[int, list[Attempt]]:
    rows = defaultdict(list)
    for row in Attempt.objects.filter(parent_job__among=job_ids):
        rows[row.parent_job_id].append(row)
    return rows


def hosts_of(inputs: Iterable[AttemptInput]) -> set[str]:
    return {host for attempt_input in inputs for host in (*attempt_input.record.nodes, *attempt_input.output_hosts)}


def save_attempts(
    cluster_id: int,
    by_job: Mapping[int, list[AttemptInput]],
    diagnoses: Mapping[AttemptInput, NewDiagnosis],
    nodes: Mapping[str, int],
    *,
    pruned_too: bool,
) -> SavedAttempts:
    """The jobs must be locked, and unchanged since their inputs were loaded. `nodes` has the id of each host."""
    rows: dict[AttemptInput, Attempt] = {}
    merges: list[tuple[Attempt, AttemptInput]] = []
    for job, held in rows_by_job(list(by_job)).items():
        paired, spare = match_rows(by_job[job], held)
        rows |= paired
        merges += spare
    new = [attempt_input for attempt_input in flatten(by_job.values()) if attempt_input not in rows]
    ids = {attempt_input: row.pk for attempt_input, row in rows.items()} | dict(
        zip(new, new_ids(Attempt, len(new)), strict=True)
    )
    changed = {row.pk for attempt_input, row in rows.items() if _update(attempt_input, row)}

    pruned = {row.pk for row in rows.values() if row.pruned_at and not pruned_too}
    found = {
        pk: diagnoses[attempt_input]
        for attempt_input, pk in ids.items()
        if attempt_input in diagnoses and pk not in pruned
    }
    diagnosis_columns = add_diagnoses(found, [row.pk for row in rows.values()])
    update_rows(
        Attempt,
        DIAGNOSIS_COLUMNS,
        ((row.pk, *diagnosis_columns[row.pk]) for row in rows.values() if row.pk in diagnosis_columns),
    )
    _insert(cluster_id, {ids[attempt_input]: attempt_input for attempt_input in new}, diagnosis_columns)

    citing = (
        CitingAttempt(pk, _when(one.record) or (rows[one].when if one in rows else timezone.now()), one, found[pk])
        for one, pk in ids.items()
        if pk in found and found[pk].answer.evidence and (pk in diagnosis_columns or pk in changed)
    )
    renewed = [row.pk for row in rows.values() if row.pk in diagnosis_columns or row.pk in changed]
    save_cited_symptoms(citing, outdated=[pk for pk in renewed if pk in found])

    relinked = {
        row.pk: attempt_input for attempt_input, row in rows.items() if row.pk in changed or attempt_input.outputs
    }
    if rows:
        _unlink(list(relinked), [row.pk for row in rows.values()])
    _link(relinked | {ids[attempt_input]: attempt_input for attempt_input in new}, nodes)
    choices = {pk: diagnosis.good_attempt for pk, diagnosis in found.items() if diagnosis.good_attempt}
    stored = {row.pk for row in rows.values()}
    save_uses(choices, stored)
    save_root_errors({pk: (one, found[pk].answer) for one, pk in ids.items() if pk in diagnosis_columns}, stored)
    merged = {row.pk: ids[attempt_input] for row, attempt_input in merges}
    send_changes(ImportedChanges(cluster_id, attempt_ids=sorted({*changed, *diagnosis_columns}), merged=merged))
    if merged:
        Attempt.objects.filter(pk__in=merged).delete()
    return SavedAttempts({pk: diagnosis.answer for pk, diagnosis in found.items()}, len(diagnosis_columns))


def _diagnosis_columns(diagnosis_id: int, diagnosis: NewDiagnosis) -> RowValues:
    """The values of DIAGNOSIS_COLUMNS, which an attempt copies from its newest diagnosis."""
    answer = diagnosis.answer
    cause, summary = indexable(answer.cause), storable(answer.summary)
    return diagnosis_id, answer.outcome, answer.sub_domain, cause, answer.confidence, summary


def _is_same(row: Attempt, attempt_input: AttemptInput) -> bool:
    return any((key := identity(row.record)) and key == identity(attempt_input.record) for identity in IDENTITIES)


def _columns_of(attempt_input: AttemptInput) -> tuple[Any, ...]:
    record = attempt_input.record
    hosts = record.nodes or sorted(attempt_input.output_hosts)
    return (
        *map(indexable, (record.job, record.name, record.user, record.account, record.partition, record.state)),
        *(record.number, record.submit, record.start, record.end),
        *(attempt_input.record_stream is None, record, (gpus := record.mean_gpus) and min(gpus, MAX_GPUS)),
        *(len(hosts), storable(fold_hosts(hosts)), *(attempt_input.days or (None, None))),
    )


def _when(record: AttemptRecord) -> datetime | None:
    return record.end or record.start or record.submit


def _insert(cluster_id: int, inputs: Mapping[int, AttemptInput], diagnosis_columns: Mapping[int, RowValues]) -> None:
    now = timezone.now()
    rows = (
        (
            *(pk, cluster_id, attempt_input.job_id, _when(attempt_input.record) or now, *_columns_of(attempt_input)),
            *(diagnosis_columns.get(pk) or (None, attempt_input.record.outcome, "", "", "", "")),
        )
        for pk, attempt_input in inputs.items()
    )
    insert_rows(Attempt, ["id", "cluster", "parent_job", "when", *COLUMNS, *DIAGNOSIS_COLUMNS], rows)


def _update(attempt_input: AttemptInput, row: Attempt) -> bool:
    columns = dict(
        zip(COLUMNS, _columns_of(attempt_input), strict=True), record_json=storable_json(attempt_input.record)
    )
    if all(_plain(getattr(row, name)) == _plain(value) for name, value in columns.items()):
        return False
    for name, value in columns.items():
        setattr(row, name, value)
    row.when = _when(attempt_input.record) or row.when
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


def _link(inputs: Mapping[int, AttemptInput], nodes: Mapping[str, int]) -> None:
    allocations, others, ranges = [], [], []
    for pk, attempt_input in inputs.items():
        allocated = {nodes[host] for host in attempt_input.record.nodes or attempt_input.output_hosts}
        allocations += [(pk, node) for node in allocated]
        others += [(pk, node) for node in {nodes[host] for host in attempt_input.output_hosts} - allocated]
        ranges += [
            (pk, file.id, lines.start, min(lines[-1], file.lines), indexable(attempt_input.run_name))
            for file, lines, _ in attempt_input.outputs
        ]
    insert_rows(Allocation, ["attempt", "node"], allocations)
    insert_rows(Attempt.other_hosts.through, ["attempt", "node"], others)
    insert_rows(OutputRange, ["attempt", "stream", "first_line", "last_line", "run_name"], ranges)
