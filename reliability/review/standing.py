"""Making sure that a person judges the verdict that they were shown."""

from collections.abc import Iterator
from contextlib import contextmanager

from ingest.models import Attempt
from ingest.outbox.claims import atomic
from reliability.models import Verdict
from reliability.review.answers import in_words
from reliability.review.refusals import ConflictError
from reliability.verdicts import lock_jobs_of, ruling_of


def mark_of(verdict: Verdict) -> str:
    """It changes with each diagnosis and override, and when the attempt moves to another incident."""
    return f"{verdict.attempt.diagnosis_id}.{verdict.override_id}.{verdict.incident_id}"


@contextmanager
def as_seen(attempt: Attempt, mark: str) -> Iterator[Verdict]:
    """Its verdict, while nobody else can change it. Raises ConflictError if that is no longer the marked one."""
    with atomic():
        lock_jobs_of([attempt.pk])
        verdict = Verdict.objects.select_related("attempt", "override", "incident").get(attempt=attempt)
        if mark_of(verdict) != mark:
            source = verdict.override.author if verdict.override else "the engine"
            held = f", in incident {verdict.incident_id}" if verdict.incident_id else ""
            raise ConflictError(
                f"The verdict has changed since you opened the page. By {source}, it is now "
                f"{in_words(ruling_of(verdict))}{held}. Nothing was saved: save again if yours should still apply."
            )
        yield verdict
