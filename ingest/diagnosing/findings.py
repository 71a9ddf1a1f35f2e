"""Keeping the engine's answers."""

from collections.abc import Collection, Mapping

from ingest.bulk import Row, insert_rows, new_ids
from ingest.diagnosing.gathering import Finding
from ingest.models import Attempt, CitedFile, Diagnosis, Stream
from ingest.storable import indexable, storable

LISTED = ("diagnosis", "outcome", "sub_domain", "cause", "confidence", "summary")


def add_diagnoses(findings: Mapping[int, Finding], stored_attempts: Collection[int]) -> dict[int, Row]:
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
    return {attempt: _listed_columns(pk, finding) for pk, attempt, finding in new}


def _listed_columns(diagnosis_id: int, finding: Finding) -> Row:
    """The values of LISTED, which an attempt copies from its newest diagnosis."""
    answer = finding.answer
    cause, summary = indexable(answer.cause), storable(answer.summary)
    return diagnosis_id, answer.outcome, answer.sub_domain, cause, answer.confidence, summary
