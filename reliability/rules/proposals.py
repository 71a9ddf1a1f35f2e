"""Rules that Firstfault proposes, because reviewers keep overriding one error in the same way.

A task notes each reviewed attempt's error line. The proposals are worked out from those lines when they are asked for.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import F
from more_itertools import map_reduce

from attribution.extract.matcher import CompiledRule
from attribution.titles import sub_domain_name
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.rules import stored_rules
from reliability import audit
from reliability.audit import Actor
from reliability.models import DeclinedProposal, Override, ReviewedError
from reliability.rules.drafts import ACTIONS, RuleDraft, draft_from_lines
from reliability.rules.error_lines import MAX_ALIKE_LINES, ErrorLine, error_line_of

MIN_OVERRIDDEN_JOBS = 3
MAX_COUNTED_REVIEWS = 5000
MAX_PROPOSALS = 20
OVERRIDES_PER_TASK = 100


class Review(NamedTuple):
    """An override or a confirmation that is in effect, with its attempt's error."""

    attempt: int
    job_id: int
    job: str
    author: str
    sub_domain: str
    cause: str
    diagnosed: str  # the sub-domain that the engine gives now
    shape: str
    error: ErrorLine


@dataclass(frozen=True)
class RuleProposal:
    key: str
    reviews: Sequence[Review]  # the overrides that the engine still disagrees with, newest first
    draft: RuleDraft
    declined_by: str

    @property
    def error(self) -> ErrorLine:
        return self.reviews[0].error

    @cached_property
    def jobs(self) -> int:
        return len({review.job_id for review in self.reviews})

    @cached_property
    def reviewers(self) -> list[str]:
        return sorted({review.author for review in self.reviews})


def note_reviewed_errors(cluster_id: int) -> None:
    """For the overrides that have no ReviewedError yet."""
    waiting = Override.objects.filter(cluster=cluster_id, attempt__isnull=False, withdrawn_at=None, error=None)
    overrides = list(waiting.select_related("attempt", "diagnosis").order_by("-pk")[:OVERRIDES_PER_TASK])
    rows = list(map(_error_of, overrides))
    with atomic():
        ReviewedError.objects.bulk_create(rows, ignore_conflicts=True)
        if len(rows) == OVERRIDES_PER_TASK:
            enqueue("reliability.tasks.note_reviewed_errors", cluster_id)


def proposals() -> list[RuleProposal]:
    """The most overridden first, and those that were declined last."""
    declined = dict(DeclinedProposal.objects.values_list("key", "declined_by"))
    rules = stored_rules()
    taught = [CompiledRule(rule, rules) for rule in rules.rules if rules.origins[rule.id].saved]
    found = []
    for error, reviews in map_reduce(_newest_reviews(), lambda review: (review.error.source, review.shape)).items():
        sub_domain, *others = {review.sub_domain for review in reviews}
        overridden = [review for review in reviews if review.diagnosed != sub_domain]
        if others or sub_domain not in ACTIONS or len({review.job_id for review in overridden}) < MIN_OVERRIDDEN_JOBS:
            continue
        if not any(rule.search(overridden[0].error.text) for rule in taught):
            found.append((sha256(repr((*error, sub_domain)).encode()).hexdigest()[:16], overridden))
    found.sort(key=lambda pair: (pair[0] in declined, -len(pair[1]), pair[0]))
    return [
        RuleProposal(key, reviews, draft, declined.get(key, ""))
        for key, reviews in found[:MAX_PROPOSALS]
        if (draft := _draft_for(reviews))
    ]


def proposal_with(key: str) -> RuleProposal | None:
    return next((proposal for proposal in proposals() if proposal.key == key), None)


def decline(actor: Actor, proposal: RuleProposal) -> None:
    """It stays declined however many more such overrides follow."""
    with atomic():
        if DeclinedProposal.objects.get_or_create(key=proposal.key, defaults={"declined_by": str(actor)})[1]:
            audit.record(actor, "rule.declined", f"Declined {_described(proposal)}.")


def reopen(actor: Actor, proposal: RuleProposal) -> None:
    with atomic():
        if DeclinedProposal.objects.filter(key=proposal.key).delete()[0]:
            audit.record(actor, "rule.reopened", f"Reopened {_described(proposal)}.")


def _described(proposal: RuleProposal) -> str:
    return f"the proposed site rule “{proposal.draft.title}” ({sub_domain_name(proposal.draft.sub_domain)})"


def _error_of(override: Override) -> ReviewedError:
    with suppress(FileNotFoundError):
        if override.attempt and override.diagnosis and (error := error_line_of(override.attempt, override.diagnosis)):
            place = {"stream_id": error.log, "line": error.line}
            return ReviewedError(override=override, source=error.source, text=error.text, shape=error.shape, **place)
    return ReviewedError(override=override)


def _newest_reviews() -> list[Review]:
    in_effect = ReviewedError.objects.filter(override__attempt__verdict__override=F("override")).exclude(shape="")
    of_override = (
        "attempt",
        "attempt__parent_job",
        "attempt__job",
        "author",
        "sub_domain",
        "cause",
        "attempt__sub_domain",
    )
    rows = in_effect.order_by("-pk").values_list(
        *(f"override__{name}" for name in of_override), "shape", "text", "source", "stream", "line"
    )
    return [Review._make([*row[:-4], ErrorLine(*row[-4:])]) for row in rows[:MAX_COUNTED_REVIEWS]]


def _draft_for(reviews: Sequence[Review]) -> RuleDraft | None:
    cause, *others = {review.cause for review in reviews}
    with suppress(ValidationError):
        lines = [review.error for review in reviews[:MAX_ALIKE_LINES]]
        return draft_from_lines(lines, reviews[0].sub_domain, "" if others else cause)
    return None
