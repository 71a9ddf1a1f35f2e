"""Keeps the index from a symptom to the attempts whose newest diagnosis cites it."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from more_itertools import flatten, unique_everseen

from attribution.enums import EvidenceRole
from ingest.attempt_inputs import AttemptInput
from ingest.bulk import RowValues, insert_rows
from ingest.database_text import indexable, storable
from ingest.diagnoses.evidence import NewDiagnosis
from ingest.models import CitedSymptom

MAX_TEXT_LENGTH = 500
COLUMNS = ("attempt", "when", "symptom", "role", "stream_id", "line", "rule", "file", "text", "node")


class CitingAttempt(NamedTuple):
    pk: int
    when: datetime
    input: AttemptInput
    diagnosis: NewDiagnosis


def save_cited_symptoms(attempts: Iterable[CitingAttempt], outdated: Collection[int]) -> None:
    """Call it with the jobs locked. A new attempt that cites nothing costs no query."""
    if outdated:
        CitedSymptom.objects.filter(attempt__among=outdated).delete()
    insert_rows(CitedSymptom, COLUMNS, flatten(map(_rows, attempts)))


def _rows(attempt: CitingAttempt) -> Iterator[RowValues]:
    """A node's line that was set aside says nothing of this attempt. It is found through the node's events."""
    streams, own = attempt.diagnosis.streams, {file.id for file, _ in attempt.input.files}
    evidence = attempt.diagnosis.answer.evidence
    telling = (item for item in evidence if item.role is not EvidenceRole.CONTEXT or streams.get(item.file) in own)
    for item in unique_everseen(telling, key=lambda item: item.symptom):
        texts = map(storable, (item.rule, item.file, item.text[:MAX_TEXT_LENGTH], item.node or ""))
        yield attempt.pk, attempt.when, indexable(item.symptom), item.role, streams.get(item.file), item.line, *texts
