"""Reviewers' confirmations and overrides of verdicts. For outages, see `reliability.outages.review`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone
from more_itertools import chunked

from attribution.enums import INFRASTRUCTURE, SubDomain
from attribution.hostlist import HostListError, expand_hosts, fold_hosts
from attribution.titles import UNNAMED_CAUSE
from ingest.clusters import node_name
from ingest.locks import retry_on_deadlock
from ingest.models import Attempt, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability import audit
from reliability.audit import Actor, clean_text
from reliability.causes import verdict_title
from reliability.incidents.grouping import regroup_attempts
from reliability.models import AuditEntry, Incident, Override, Verdict
from reliability.review.incident_edits import lock_incident
from reliability.review.validation import ConflictError, checked_text
from reliability.verdicts import (
    BATCH_SIZE,
    VerdictFields,
    fields_of,
    fields_of_diagnosis,
    lock_jobs_of,
    update_verdicts,
)

MAX_CAUSE_LENGTH = 200
MAX_OVERRIDE_NODES = 20_000
_DEFAULT_CAUSES = {SubDomain.NONE.value: "none", SubDomain.UNATTRIBUTED.value: "unknown"}
_WITHOUT_NODES = (SubDomain.NONE, SubDomain.SCHEDULER, SubDomain.UNATTRIBUTED)


class OverrideInput(NamedTuple):
    """A reviewer's answer. A field left as None is taken from the diagnosis, if that still fits."""

    sub_domain: str
    cause: str | None = None
    nodes: Sequence[str] | None = None  # names or host lists

    def checked(self, cluster_id: int) -> "OverrideInput":
        if self.sub_domain not in list(SubDomain):
            raise ValidationError(f"{self.sub_domain[:80]!r} is not a sub-domain. Use {', '.join(SubDomain)}.")
        if self.cause and len(self.cause) > MAX_CAUSE_LENGTH:
            raise ValidationError(f"A cause has at most {MAX_CAUSE_LENGTH} characters. Put the rest in the reason.")
        cause = re.sub(r"\s+", " ", clean_text(self.cause or "")) or None
        return OverrideInput(
            self.sub_domain, cause, None if self.nodes is None else _known_nodes(cluster_id, self.nodes)
        )

    def applied_to(self, engine: VerdictFields) -> VerdictFields:
        same = self.sub_domain == engine.sub_domain
        cause = self.cause or (engine.cause if same else _DEFAULT_CAUSES.get(self.sub_domain, UNNAMED_CAUSE))
        # The node on which a user's exception was raised is not blamed unless the person names it.
        newly_blamed = self.sub_domain in INFRASTRUCTURE and engine.sub_domain == SubDomain.APPLICATION
        kept = engine.nodes if same or not (newly_blamed or self.sub_domain in _WITHOUT_NODES) else []
        nodes = kept if self.nodes is None else list(self.nodes)
        component = engine.component if self.sub_domain in INFRASTRUCTURE and not nodes else ""
        return VerdictFields(self.sub_domain, cause, nodes, component)


def confirm(actor: Actor, attempt: Attempt, reason: str = "") -> Override:
    """Agree with the newest diagnosis. Its answer then stays the verdict, whatever the engine says later."""
    return override(actor, attempt, None, reason)


@retry_on_deadlock
def override(actor: Actor, attempt: Attempt, answer: OverrideInput | None, reason: str) -> Override:
    """Without an answer, confirm the diagnosis. An earlier override is kept, and applies if this is withdrawn."""
    lock_jobs_of([attempt.pk])
    if not Verdict.objects.filter(attempt=attempt).exists():
        raise ValidationError(f"Job {attempt.job} has not been diagnosed yet. Try again in a moment.")
    return _override(actor, attempt.cluster_id, [attempt.pk], answer, reason)[0]


@retry_on_deadlock
def override_incident(actor: Actor, incident: Incident, answer: OverrideInput | None, reason: str) -> list[Override]:
    """Override all the incident's attempts, or confirm them if there is no answer. They stay together."""
    with lock_incident(incident, with_members=True) as incident:
        attempt_ids = list(incident.attempts.order_by("pk").values_list("pk", flat=True))
        if not attempt_ids:
            raise ValidationError(f"Incident {incident.pk} has no attempts. Reclassify its outage, or dismiss it.")
        if answer and len(attempt_ids) > 1:
            incident.attempts.update(pinned=True)
        return _override(actor, incident.cluster_id, attempt_ids, answer, reason)


@retry_on_deadlock
def withdraw(actor: Actor, row: Override, reason: str = "") -> None:
    """Withdraw an override, so that the previous override applies again, or else the diagnosis."""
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
    """Withdraw the effective override of each of the incident's attempts. Returns how many there were."""
    reason = checked_text(reason, "reason")
    with lock_incident(incident, with_members=True) as incident:
        effective = Override.objects.filter(pk__in=incident.verdicts.values("override"))
        return _withdraw(actor, incident.cluster_id, effective, reason)


def describe_ruling(ruling: VerdictFields) -> str:
    place = ruling.component or fold_hosts(ruling.nodes)
    return verdict_title(ruling.sub_domain, ruling.cause) + (f", on {place}" if place else "")


def verdict_etag(verdict: Verdict) -> str:
    """A value that changes with each diagnosis and override, and when the attempt moves to another incident."""
    return f"{verdict.attempt.diagnosis_id}.{verdict.override_id}.{verdict.incident_id}"


@contextmanager
def lock_if_unchanged(attempt: Attempt, etag: str) -> Iterator[Verdict]:
    """Lock and yield the attempt's verdict. Raises ConflictError if it has changed since `etag` was made."""
    with atomic():
        lock_jobs_of([attempt.pk])
        verdict = Verdict.objects.select_related("attempt", "override", "grouping__incident").get(attempt=attempt)
        if verdict_etag(verdict) != etag:
            source = verdict.override.author if verdict.override else "the engine"
            where = f", in incident {verdict.incident_id}" if verdict.incident_id else ""
            raise ConflictError(
                f"The verdict has changed since you opened the page. By {source}, it is now "
                f"{describe_ruling(fields_of(verdict))}{where}. "
                "Nothing was saved: save again if yours should still apply."
            )
        yield verdict


def _known_nodes(cluster_id: int, lists: Sequence[str]) -> list[str]:
    names: set[str] = set()
    for hosts in lists:
        try:
            names.update(map(node_name, expand_hosts(hosts)))
        except HostListError as error:
            raise ValidationError(f"The nodes cannot be read: {error}.") from None
        if len(names) > MAX_OVERRIDE_NODES:
            raise ValidationError(
                f"An override names at most {MAX_OVERRIDE_NODES:,} nodes. Leave them out if all failed."
            )
    nodes = Node.objects.filter(cluster_id=cluster_id).values_list("name", flat=True)
    if unknown := names.difference(nodes.filter(name__among=names)):
        raise ValidationError(
            f"The cluster has no node {fold_hosts(unknown)[:200]}. Check the spelling, or import its inventory first."
        )
    return sorted(names)


def _override(
    actor: Actor, cluster_id: int, attempt_ids: Sequence[int], answer: OverrideInput | None, reason: str
) -> list[Override]:
    reason = checked_text(reason, "reason", needed=answer is not None)
    answer = answer and answer.checked(cluster_id)
    overrides, entries, restricted = [], [], bool(reason) and _have_several_owners(attempt_ids)
    verdicts = Verdict.objects.select_related("attempt__diagnosis", "grouping").order_by("pk")
    for batch in chunked(attempt_ids, BATCH_SIZE):
        for verdict in verdicts.filter(pk__in=batch):
            diagnosis = verdict.attempt.diagnosis
            assert diagnosis is not None
            engine = fields_of_diagnosis(diagnosis.body)
            ruling = answer.applied_to(engine) if answer else engine
            row = Override(cluster_id=cluster_id, attempt_id=verdict.pk, diagnosis=diagnosis, **ruling._asdict())
            row.confirms, row.reason, row.author = answer is None, reason, str(actor)
            row.reason_restricted = restricted
            overrides.append(row)
            entry = audit.entry(
                actor,
                "attempt.overridden" if answer else "attempt.confirmed",
                f"{'Overrode' if answer else 'Confirmed'} {verdict.attempt}: {describe_ruling(ruling)}.",
                reason=reason,
                changes=audit.differences(fields_of(verdict)._asdict(), ruling._asdict()),
                attempt=verdict.attempt,
            )
            entry.incident_id, entry.reason_restricted = verdict.incident_id, restricted
            entries.append(entry)
    Override.objects.bulk_create(overrides, BATCH_SIZE)
    AuditEntry.objects.bulk_create(entries, BATCH_SIZE)
    _take_effect(cluster_id, attempt_ids)
    return overrides


def _withdraw(actor: Actor, cluster_id: int, overrides: QuerySet[Override], reason: str) -> int:
    rows = list(overrides.select_related("attempt__verdict__grouping"))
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
    AuditEntry.objects.bulk_create(entries, BATCH_SIZE)
    _take_effect(cluster_id, attempt_ids)
    return len(rows)


def _have_several_owners(attempt_ids: Sequence[int]) -> bool:
    return len(Attempt.objects.filter(pk__among=attempt_ids).values("user", "account").distinct()[:2]) > 1


def _take_effect(cluster_id: int, attempt_ids: Sequence[int]) -> None:
    update_verdicts(cluster_id, attempt_ids)
    regroup_attempts(cluster_id, attempt_ids)
    enqueue("reliability.tasks.update_runs", cluster_id, attempt_ids)
