"""Drafting a rule from what a person pointed at: a log's line, an override or a proposal."""

from typing import NamedTuple

from django.core.exceptions import ValidationError

from ingest.models import Stream
from reliability.models import Override
from reliability.rules.drafts import RuleDraft, draft_from_lines
from reliability.rules.error_lines import ErrorLine, error_line_of, lines_like, stored_line
from reliability.rules.proposals import proposal_with


class Drafted(NamedTuple):
    draft: RuleDraft
    error: ErrorLine


def draft_from(
    *,
    log: int | None = None,
    line: int | None = None,
    alike: bool = False,
    override: int | None = None,
    proposal: str = "",
) -> Drafted:
    """With `alike`, the pattern also covers the unexplained errors that are counted together with the line."""
    if [bool(log or line), bool(override), bool(proposal)].count(True) != 1 or bool(log) != bool(line):
        raise ValidationError("Give one of these: a log and a line, an override, or a proposal.")
    if override:
        return _from_override(override)
    if proposal:
        if not (found := proposal_with(proposal)):
            raise ValidationError("This rule is no longer proposed. It has been saved, or its overrides have changed.")
        return Drafted(found.draft, found.error)
    if not (stream := Stream.objects.filter(pk=log or 0).first()):
        raise ValidationError(f"There is no log {log}.")
    error = stored_line(stream, line or 0)
    return Drafted(draft_from_lines([error, *(lines_like(error) if alike else ())]), error)


def _from_override(pk: int) -> Drafted:
    override = Override.objects.select_related("attempt", "diagnosis").filter(pk=pk).first()
    if not (override and override.attempt and override.diagnosis):
        raise ValidationError(f"No job has an override {pk}.")
    if not (error := error_line_of(override.attempt, override.diagnosis)):
        raise ValidationError(
            "No one line stands out as this job's error. Open its log, select the number of the line that shows the "
            "cause, and make a rule from there."
        )
    cause = "" if override.cause == override.diagnosis.answer.cause else override.cause
    return Drafted(draft_from_lines([error], override.sub_domain, cause), error)
