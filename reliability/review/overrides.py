"""Confirming and overriding verdicts, and withdrawing that. For outages, see `reliability.outages.review`."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone
from more_itertools import chunked

from ingest.locks import retry_on_deadlock
from ingest.models import Attempt
from ingest.outbox.entries import enqueue
from reliability import audit
from reliability.audit import Actor
from reliability.grouping.regroup import regroup_attempts
from reliability.models import AuditEntry, Incident, Override, Verdict
from reliability.review.answers import Answer, in_words
from reliability.review.editing import locked
from reliability.review.refusals import ConflictError, checked_text
from reliability.verdicts import BATCH, lock_jobs_of, renew_verdicts, ruling_in, ruling_of


def confirm(actor: Actor, attempt: Attempt, reason: str = "") -> Override:
    """Agree with the newest diagnosis. It then stands, whatever the engine says later."""
    return override(actor, attempt, None, reason)


@retry_on_deadlock
def override(actor: Actor, attempt: Attempt, answer: Answer | None, reason: str) -> Override:
    """No answer confirms. An earlier override is kept, and stands again if this one is withdrawn."""
    lock_jobs_of([attempt.pk])
    if not Verdict.objects.filter(attempt=attempt).exists():
        raise ValidationError(f"Job {attempt.job} has not been diagnosed yet. Try again in a moment.")
    return _override(actor, attempt.cluster_id, [attempt.pk], answer, reason)[0]


@retry_on_deadlock
def override_incident(actor: Actor, incident: Incident, answer: Answer | None, reason: str) -> list[Override]:
    """Override, or with no answer confirm, all its attempts. They stay together whatever the answer."""
    with locked(incident, with_members=True) as incident:
        attempt_ids = list(incident.verdicts.order_by("pk").values_list("pk", flat=True))
        if not attempt_ids:
            raise ValidationError(f"Incident {incident.pk} has no attempts. Reclassify its outage, or dismiss it.")
        if answer and len(attempt_ids) > 1:
            incident.verdicts.update(pinned=True)
        return _override(actor, incident.cluster_id, attempt_ids, answer, reason)


def _override(
    actor: Actor, cluster_id: int, attempt_ids: Sequence[int], answer: Answer | None, reason: str
) -> list[Override]:
    reason = checked_text(reason, "reason", needed=answer is not None)
    answer = answer and answer.checked(cluster_id)
    made, entries, restricted = [], [], bool(reason) and _have_several_owners(attempt_ids)
    for batch in chunked(attempt_ids, BATCH):
        for verdict in Verdict.objects.filter(pk__in=batch).select_related("attempt__diagnosis").order_by("pk"):
            diagnosis = verdict.attempt.diagnosis
            assert diagnosis is not None
            engine = ruling_in(diagnosis.body)
            ruling = answer.applied_to(engine) if answer else engine
            row = Override(cluster_id=cluster_id, attempt_id=verdict.pk, diagnosis=diagnosis, **ruling._asdict())
            row.confirms, row.reason, row.author = answer is None, reason, str(actor)
            row.reason_restricted = restricted
            made.append(row)
            entry = audit.entry(
                actor,
                "attempt.overridden" if answer else "attempt.confirmed",
                f"{'Overrode' if answer else 'Confirmed'} {verdict.attempt}: {in_words(ruling)}.",
                reason=reason,
                changes=audit.differences(ruling_of(verdict)._asdict(), ruling._asdict()),
                attempt=verdict.attempt,
            )
            entry.incident_id, entry.reason_restricted = verdict.incident_id, restricted
            entries.append(entry)
    Override.objects.bulk_create(made, BATCH)
    AuditEntry.objects.bulk_create(entries, BATCH)
    _take_effect(cluster_id, attempt_ids)
    return made


@retry_on_deadlock
def withdraw(actor: Actor, row: Override, reason: str = "") -> None:
    """The override before it stands again, or else the engine's answer."""
    reason = checked_text(reason, "reason")
    if row.outage_id:
        raise ValidationError(f"This override is of outage {row.outage_id}. Withdraw it there.")
    lock_jobs_of([row.attempt_id or 0])
    row.refresh_from_db()
    if row.withdrawn_at:
        raise ConflictError(f"{row.withdrawn_by} has already withdrawn this override.")
    _withdraw(actor, row.cluster_id, Override.objects.filter(pk=row.pk), reason)
    row.refresh_from_db()


@retry_on_deadlock
def withdraw_from_incident(actor: Actor, incident: Incident, reason: str = "") -> int:
    """Withdraw the standing override of each of its attempts. Returns how many there were."""
    reason = checked_text(reason, "reason")
    with locked(incident, with_members=True) as incident:
        standing = Override.objects.filter(pk__in=incident.verdicts.values("override"))
        return _withdraw(actor, incident.cluster_id, standing, reason)


def _withdraw(actor: Actor, cluster_id: int, overrides: QuerySet[Override], reason: str) -> int:
    rows = list(overrides.select_related("attempt__verdict"))
    attempt_ids = [row.attempt_id for row in rows if row.attempt_id]
    restricted = bool(reason) and _have_several_owners(attempt_ids)
    overrides.update(
        withdrawn_at=timezone.now(), withdrawn_by=str(actor), withdrawal_reason=reason, withdrawal_restricted=restricted
    )
    entries = []
    for row in rows:
        summary = f"Withdrew {row.author}'s {'confirmation' if row.confirms else 'override'} of {row.attempt}."
        entry = audit.entry(actor, "override.withdrawn", summary, reason=reason, attempt=row.attempt)
        entry.incident_id = row.attempt.verdict.incident_id if row.attempt else None
        entry.reason_restricted = restricted
        entries.append(entry)
    AuditEntry.objects.bulk_create(entries, BATCH)
    _take_effect(cluster_id, attempt_ids)
    return len(rows)


def _have_several_owners(attempt_ids: Sequence[int]) -> bool:
    return len(Attempt.objects.filter(pk__among=attempt_ids).values("user", "account").distinct()[:2]) > 1


def _take_effect(cluster_id: int, attempt_ids: Sequence[int]) -> None:
    renew_verdicts(cluster_id, attempt_ids)
    regroup_attempts(cluster_id, attempt_ids)
    enqueue("reliability.tasks.update_runs", cluster_id, attempt_ids)
