"""Reviewers' confirmations and overrides of verdicts. For outages, see `reliability.outages.review`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import F, Q, QuerySet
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
from reliability.incidents.assignment import OverriddenIncidents
from reliability.incidents.grouping import regroup_attempts
from reliability.incidents.keys import MemberKind
from reliability.incidents.moves import homes_of, origins_in
from reliability.models import AuditEntry, Incident, IncidentAttempt, Override, OverrideBatch, Verdict
from reliability.models.changes import OverrideOrigin
from reliability.review import remaining_faults
from reliability.review.incident_edits import lock_incident
from reliability.review.merge_history import MergeHistory
from reliability.review.validation import ConflictError, checked_text
from reliability.verdicts import (
    BATCH_SIZE,
    VerdictFields,
    automatic_fields,
    fields_of,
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
    dismiss_fault: bool = False  # also dismiss the outages and logged faults that stay in the incident

    def checked(self, cluster_id: int) -> "OverrideInput":
        if self.sub_domain not in list(SubDomain):
            raise ValidationError(f"{self.sub_domain[:80]!r} is not a sub-domain. Use {', '.join(SubDomain)}.")
        if self.cause and len(self.cause) > MAX_CAUSE_LENGTH:
            raise ValidationError(f"A cause has at most {MAX_CAUSE_LENGTH} characters. Put the rest in the reason.")
        cause = re.sub(r"\s+", " ", clean_text(self.cause or "")) or None
        return self._replace(cause=cause, nodes=None if self.nodes is None else _known_nodes(cluster_id, self.nodes))

    def applied_to(self, engine: VerdictFields) -> VerdictFields:
        same = self.sub_domain == engine.sub_domain
        cause = self.cause or (engine.cause if same else _DEFAULT_CAUSES.get(self.sub_domain, UNNAMED_CAUSE))
        # The node on which a user's exception was raised is not a faulty node, nor the other way round.
        both = {self.sub_domain, engine.sub_domain}
        changes_sides = SubDomain.APPLICATION in both and not both.isdisjoint(INFRASTRUCTURE)
        kept = engine.nodes if same or not (changes_sides or self.sub_domain in _WITHOUT_NODES) else []
        nodes = kept if self.nodes is None else list(self.nodes)
        component = engine.component if self.sub_domain in INFRASTRUCTURE and not nodes else ""
        return VerdictFields(self.sub_domain, cause, nodes, component)


def confirm(actor: Actor, attempt: Attempt, reason: str = "") -> Override:
    """Agree with the newest diagnosis. Its answer then stays the verdict, whatever a later diagnosis says."""
    return override(actor, attempt, None, reason)


@retry_on_deadlock
def override(actor: Actor, attempt: Attempt, answer: OverrideInput | None, reason: str) -> Override:
    """Without an answer, confirm the diagnosis. An earlier override is kept, and applies if this is withdrawn."""
    lock_jobs_of([attempt.pk])
    if not (verdict := Verdict.objects.select_related("grouping__incident").filter(attempt=attempt).first()):
        raise ValidationError(f"Job {attempt.job} has not been diagnosed yet. Try again in a moment.")
    return _override(actor, attempt.cluster_id, verdict.incident, [attempt.pk], answer, reason)[0]


@retry_on_deadlock
def override_incident(actor: Actor, incident: Incident, answer: OverrideInput | None, reason: str) -> list[Override]:
    """Override all the incident's attempts, or confirm them if there is no answer. They stay together."""
    with lock_incident(incident, with_members=True) as incident:
        attempt_ids = list(incident.attempts.order_by("pk").values_list("pk", flat=True))
        if not attempt_ids:
            raise ValidationError(f"Incident {incident.pk} has no attempts. Reclassify its outage, or dismiss it.")
        return _override(actor, incident.cluster_id, incident, attempt_ids, answer, reason)


@retry_on_deadlock
def withdraw(actor: Actor, row: Override, reason: str = "") -> None:
    """Withdraw an override, and any dismissal that came with it. The previous override or the diagnosis applies."""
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
    """Withdraw the effective override of each attempt in the incident, or moved out of it. Returns how many."""
    reason = checked_text(reason, "reason")
    with lock_incident(incident, with_members=True) as incident:
        moved_out = Q(override__in=origins_in([incident.pk]).values("pk"))
        verdicts = Verdict.objects.filter(Q(grouping__incident=incident) | moved_out, override__isnull=False)
        return _withdraw_effective(actor, incident.cluster_id, verdicts, reason)


@retry_on_deadlock
def withdraw_batch(actor: Actor, batch: OverrideBatch, reason: str = "") -> int:
    """Withdraw those of the overrides that were saved together which are in effect. Returns how many there were."""
    verdicts = Verdict.objects.filter(override__batch=batch)
    return _withdraw_effective(actor, batch.cluster_id, verdicts, checked_text(reason, "reason"))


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
            source = verdict.override.author if verdict.override else audit.SYSTEM_ACTOR
            where = f", in incident {verdict.incident_id}" if verdict.incident_id else ""
            raise ConflictError(
                f"The verdict has changed since you opened the page. According to {source}, it is now "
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
    actor: Actor,
    cluster_id: int,
    incident: Incident | None,
    attempt_ids: Sequence[int],
    answer: OverrideInput | None,
    reason: str,
) -> list[Override]:
    reason = checked_text(reason, "reason", needed=answer is not None)
    answer = answer and answer.checked(cluster_id)
    overrides, entries, restricted = [], [], bool(reason) and _have_several_owners(attempt_ids)
    dismissals = remaining_faults.standing_dismissals(attempt_ids)
    pinned = IncidentAttempt.objects.filter(pk__among=attempt_ids, pinned=True)
    pins = remaining_faults.member_ids(MemberKind.VERDICT, pinned)
    batch = OverrideBatch.objects.create(
        cluster_id=cluster_id, incident=incident, size=len(attempt_ids), pins_before=pins
    )
    at_fault = set(incident.nodes.values_list("name", flat=True)) if incident else set()
    cleared: dict[int, bool] = {}  # the attempts that now point away from the fault, and whether they pointed at it
    verdicts = Verdict.objects.select_related("attempt__diagnosis", "grouping").order_by("pk")
    for some in chunked(attempt_ids, BATCH_SIZE):
        for verdict in verdicts.filter(pk__in=some):
            diagnosis = verdict.attempt.diagnosis
            assert diagnosis is not None
            keeps_finding = answer is None or answer.sub_domain == SubDomain.HARDWARE
            engine = automatic_fields(diagnosis.body, verdict.finding if keeps_finding else None)
            ruling = answer.applied_to(engine) if answer else engine
            row = Override(cluster_id=cluster_id, attempt_id=verdict.pk, diagnosis=diagnosis, **ruling._asdict())
            row.confirms, row.reason, row.author = answer is None, reason, str(actor)
            row.reason_restricted, row.batch = restricted, batch
            if answer and _points_elsewhere(ruling, fields_of(verdict), at_fault):
                cleared[verdict.pk] = verdict.sub_domain in INFRASTRUCTURE
            overrides.append(row)
            entry = audit.entry(
                actor,
                "attempt.overridden" if answer else "attempt.confirmed",
                f"{'Changed the verdict on' if answer else 'Confirmed the diagnosis of'} {verdict.attempt}"
                f"{' to' if answer else ':'} "
                f"“{describe_ruling(ruling)}”.",
                reason=reason,
                changes=audit.differences(fields_of(verdict)._asdict(), ruling._asdict()),
                attempt=verdict.attempt,
            )
            entry.incident_id, entry.reason_restricted = verdict.incident_id, restricted
            entries.append(entry)
    Override.objects.bulk_create(overrides, BATCH_SIZE)
    enqueue("reliability.tasks.note_reviewed_errors", cluster_id)
    if incident and answer:
        OverrideOrigin.objects.bulk_create(MergeHistory(incident).origins_for(overrides), BATCH_SIZE)
    AuditEntry.objects.bulk_create(entries, BATCH_SIZE)
    # Whoever blames a dismissed fault again says that it was real, so all of its dismissal is taken back.
    blamed = {place for row in overrides if row.sub_domain in INFRASTRUCTURE for place in (*row.nodes, row.component)}
    revived = [earlier for earlier, places in dismissals.items() if places & blamed]
    for earlier in revived:
        remaining_faults.undo_dismissal(actor, earlier, reason)
    _apply(actor, batch, attempt_ids, cleared, reason if answer and answer.dismiss_fault else "")
    for earlier in revived:
        remaining_faults.restore_members(actor, earlier, {}, reason)
    return overrides


def _points_elsewhere(new: VerdictFields, old: VerdictFields, at_fault: set[str]) -> bool:
    has_moved = (new.nodes, new.component) != (old.nodes, old.component)
    return new.sub_domain not in INFRASTRUCTURE or (has_moved and at_fault.union(old.nodes).isdisjoint(new.nodes))


def _apply(
    actor: Actor, batch: OverrideBatch, attempt_ids: Sequence[int], cleared: Mapping[int, bool], dismissal_reason: str
) -> None:
    incident = batch.incident
    dismissed = incident if dismissal_reason and incident and remaining_faults.remaining_fault(incident) else None
    if dismissed:
        remaining_faults.check_dismissal(dismissed, attempt_ids, cleared)
    if incident and (leaving := [pk for pk, was_blamed in cleared.items() if was_blamed]):
        remaining_faults.prepare_to_leave(batch, incident, leaving)
    _take_effect(batch.cluster_id, attempt_ids, OverriddenIncidents(batch.incident_id, {}))
    if dismissed:
        remaining_faults.dismiss_remaining(actor, batch, dismissed, dismissal_reason)


def _withdraw_effective(actor: Actor, cluster_id: int, verdicts: QuerySet[Verdict], reason: str) -> int:
    lock_jobs_of(list(verdicts.values_list("pk", flat=True)))
    effective = list(verdicts.values_list("override", flat=True))
    return _withdraw(actor, cluster_id, Override.objects.filter(pk__among=effective), reason)


def _withdraw(actor: Actor, cluster_id: int, overrides: QuerySet[Override], reason: str) -> int:
    rows = list(overrides.select_related("attempt__verdict__grouping"))
    attempt_ids = [row.attempt_id for row in rows if row.attempt_id]
    restricted = bool(reason) and _have_several_owners(attempt_ids)
    returning = homes_of(overrides.filter(attempt__verdict__override=F("pk")))
    homes = {member.pk: home for member, home in returning.items()}
    overrides.update(
        withdrawn_at=timezone.now(), withdrawn_by=str(actor), withdrawal_reason=reason, withdrawal_restricted=restricted
    )
    batches = OverrideBatch.objects.select_related("incident").in_bulk({row.batch_id for row in rows})
    entries, strays = [], []
    for row in rows:
        assert row.attempt
        home = homes.get(row.attempt.pk, row.attempt.verdict.incident_id)
        if home != row.attempt.verdict.incident_id:
            strays.append(row.attempt.pk)
        summary = f"Withdrew {row.author}'s {'confirmation' if row.confirms else 'override'} of {row.attempt}."
        entry = audit.entry(actor, "override.withdrawn", summary, reason=reason, attempt=row.attempt)
        entry.incident_id, entry.reason_restricted = home, restricted
        entries.append(entry)
    AuditEntry.objects.bulk_create(entries, BATCH_SIZE)
    for batch in batches.values():
        remaining_faults.undo_dismissal(actor, batch, reason)
    # A merge or a split may have pinned an attempt to the incident that its override had taken it to.
    IncidentAttempt.objects.filter(pk__among=strays).update(pinned=False)
    _take_effect(cluster_id, attempt_ids, OverriddenIncidents(None, returning))
    for batch in batches.values():
        remaining_faults.restore_members(actor, batch, returning, reason)
    return len(rows)


def _have_several_owners(attempt_ids: Sequence[int]) -> bool:
    return len(Attempt.objects.filter(pk__among=attempt_ids).values("user", "account").distinct()[:2]) > 1


def _take_effect(cluster_id: int, attempt_ids: Sequence[int], incidents: OverriddenIncidents) -> None:
    update_verdicts(cluster_id, attempt_ids)
    regroup_attempts(cluster_id, attempt_ids, incidents)
    enqueue("reliability.tasks.update_runs", cluster_id, attempt_ids)
