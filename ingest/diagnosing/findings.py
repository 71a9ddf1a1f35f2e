"""Keeping the engine's answers."""

from collections.abc import Iterable, Mapping, Sequence

from ingest.bulk import insert_rows, new_ids, update_rows
from ingest.diagnosing.gathering import Finding
from ingest.models import Attempt, CitedFile, Diagnosis, Stream
from ingest.storable import indexable, storable

LISTED = ("diagnosis", "outcome", "sub_domain", "cause", "confidence", "summary")


def save_findings(findings: Mapping[int, Finding]) -> list[int]:
    """Takes them by attempt, while `writing`. Returns the attempts for which the answer is a new one."""
    digests = dict(Attempt.objects.filter(pk__among=findings.keys()).values_list("pk", "diagnosis__digest"))
    new = {attempt: finding for attempt, finding in findings.items() if digests[attempt] != finding.digest}
    ids = new_ids(Diagnosis, len(new))
    add_diagnoses(ids, new)
    add_citations(ids, new.values())
    rows = ((attempt, *listed_columns(pk, new[attempt])) for pk, attempt in zip(ids, new, strict=True))
    update_rows(Attempt, LISTED, rows)
    return list(new)


def add_diagnoses(ids: Sequence[int], findings: Mapping[int, Finding]) -> None:
    rows = ((pk, attempt, one.body, one.digest) for pk, (attempt, one) in zip(ids, findings.items(), strict=True))
    insert_rows(Diagnosis, ["id", "attempt", "body", "digest"], rows)


def add_citations(diagnosis_ids: Sequence[int], findings: Iterable[Finding]) -> None:
    """Call it while `writing`."""
    found = zip(diagnosis_ids, findings, strict=True)
    citations = [(pk, file, stream) for pk, finding in found for file, stream in finding.streams.items()]
    # A record outlives the file that it was read from.
    present = set(Stream.objects.filter(pk__among={stream for *_, stream in citations}).values_list("pk", flat=True))
    insert_rows(CitedFile, ["diagnosis", "file", "stream"], (row for row in citations if row[-1] in present))


def listed_columns(diagnosis_id: int, finding: Finding) -> tuple[object, ...]:
    """The values of LISTED, which an attempt copies from its newest diagnosis."""
    answer = finding.answer
    cause, summary = indexable(answer.cause), storable(answer.summary)
    return diagnosis_id, answer.outcome, answer.sub_domain, cause, answer.confidence, summary
