"""The template of the error in a job's own output that its diagnosis names, by which like failures are found."""

from collections.abc import Collection, Mapping

from attribution.diagnosis import DiagnosisResult
from attribution.enums import EvidenceRole
from attribution.log_templates import template_of
from attribution.rule_schema import SymptomKind
from ingest.attempt_inputs import AttemptInput
from ingest.bulk import insert_rows
from ingest.database_text import indexable
from ingest.models import RootError

# Any failure may end in the other kinds of line, so they make no two failures alike.
_TELLING_KINDS = (SymptomKind.FAULT, SymptomKind.NOTICE)


def root_template(answer: DiagnosisResult, output_paths: Collection[str]) -> str:
    """Empty if the root is no error in the job's output. A node's fault is told well enough by its cause."""
    root = answer.evidence[0] if answer.evidence else None
    if not (root and root.role is EvidenceRole.ROOT and root.kind in _TELLING_KINDS and root.file in output_paths):
        return ""
    return indexable(template_of(root.text))


def save_root_errors(answers: Mapping[int, tuple[AttemptInput, DiagnosisResult]], stored: Collection[int]) -> None:
    """`answers` has the new diagnoses, by attempt. `stored` are the attempts that had a row before."""
    if replaced := answers.keys() & stored:
        RootError.objects.filter(attempt__among=replaced).delete()
    templates = (
        (pk, root_template(answer, [output.file.path for output in attempt_input.outputs]))
        for pk, (attempt_input, answer) in answers.items()
        if attempt_input.outputs
    )
    insert_rows(RootError, ["attempt", "template"], (row for row in templates if row[1]))
