"""Reviewers' changes to incidents: editing, merging and splitting. Regrouping never undoes them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.db.models import Q
from django.utils import timezone

from attribution.enums import INFRASTRUCTURE
from ingest.locks import retry_on_deadlock
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor
from reliability.incidents.assignment import MEMBER_MODELS, merge_into
from reliability.incidents.grouping import lock_members, regroup_incidents
from reliability.incidents.neighbours import lock_incidents
from reliability.incidents.summaries import reopen, update_summaries
from reliability.models import Incident
from reliability.review.validation import ConflictError, checked_text

EDITABLE_FIELDS = ("status", "assignee", "ticket", "fix", "follow_up", "follow_up_done", "dismissed")
RESOLVED = Incident.Status.RESOLVED
MAX_TICKET_LENGTH = 1000


def edit(
    actor: Actor, incident: Incident, changes: Mapping[str, Any], *, revision: int | None = None, reason: str = ""
) -> Incident:
    """Set any of EDITABLE (`assignee` is a user or None), and return the incident as it then is.

    With the `revision` that the person saw, a whole form can be passed: fields that they left as they found them
    are not written, and ConflictError is raised if somebody has since set one of the others differently.
    """
    if unknown := changes.keys() - set(EDITABLE_FIELDS):
        raise ValidationError(f"{', '.join(sorted(unknown))} cannot be set. These can: {', '.join(EDITABLE_FIELDS)}.")
    reason, wanted = checked_text(reason, "reason"), _checked(changes)
    with lock_incident(incident) as current:
        if revision is not None:
            if current.pk != incident.pk:
                raise ConflictError(f"Incident {incident.pk} is now part of incident {current.pk}. Edit that one.")
            wanted = _own_changes(current, wanted, revision)
        _apply(actor, current, wanted, reason)
        return current


def resolve(
    actor: Actor, incident: Incident, fix: str, follow_up: str | None = None, *, revision: int | None = None
) -> Incident:
    changes = {"status": RESOLVED, "fix": fix} | ({} if follow_up is None else {"follow_up": follow_up})
    return edit(actor, incident, changes, revision=revision)


def dismiss(actor: Actor, incident: Incident, reason: str, *, revision: int | None = None) -> Incident:
    """Mark the incident as a false alarm. Setting its status to open undoes this."""
    return edit(actor, incident, {"dismissed": True}, revision=revision, reason=reason)


@retry_on_deadlock
def merge(actor: Actor, into: Incident, others: Sequence[Incident], reason: str = "") -> Incident:
    """Move the other incidents' members, notes and history to `into`, and redirect their addresses."""
    reason = checked_text(reason, "reason")
    if any(other.cluster_id != into.cluster_id for other in others):
        raise ValidationError("These incidents are in different clusters. Merge only those of one cluster.")
    lock_members(every := [into.pk, *(other.pk for other in others)])
    lock_incidents(every)
    with lock_incident(into, with_members=True) as into:
        named = Incident.objects.filter(pk__in=[other.pk for other in others])
        ids = {other.merged_into_id or other.pk for other in named} - {into.pk}
        lock_members(ids)
        lock_incidents(ids)
        sources = list(Incident.objects.filter(pk__in=ids).order_by("pk"))
        if not sources:
            raise ValidationError(f"There is nothing to merge into incident {into.pk}. Choose another incident too.")
        for model in MEMBER_MODELS.values():
            model.objects.filter(incident__in=[into, *sources]).update(incident=into, pinned=True)
        for source in sources:
            merge_into(source, into, actor, reason)
        unfinished = any(source.status != Incident.Status.RESOLVED for source in sources)
        if (unfinished and into.status == Incident.Status.RESOLVED) or (
            into.dismissed and not all(source.dismissed for source in sources)
        ):
            reopen(into, "An incident that was not finished with has been merged into it.")
        regroup_incidents(into.cluster_id, [into.pk], emptied=ids)
        into.refresh_from_db()
        return into


@retry_on_deadlock
def split(
    actor: Actor,
    incident: Incident,
    *,
    attempt_ids: Collection[int] = (),
    outage_ids: Collection[int] = (),
    fault_ids: Collection[int] = (),
    reason: str = "",
) -> Incident:
    """Move these members to a new incident, which is returned. The faults that an attempt found go with it."""
    reason = checked_text(reason, "reason")
    if not (attempt_ids or outage_ids or fault_ids):
        raise ValidationError("Nothing is chosen. Choose the attempts, outages or node faults that do not belong.")
    with lock_incident(incident, with_members=True) as incident:
        chosen = {"attempt": attempt_ids, "node fault": fault_ids, "outage": outage_ids}
        for model, (name, ids) in zip(MEMBER_MODELS.values(), chosen.items(), strict=True):
            present = model.objects.filter(incident=incident, pk__in=ids).values_list("pk", flat=True)
            if absent := set(ids) - set(present):
                raise ConflictError(f"The {name} {min(absent)} is not in incident {incident.pk}. Look at it again.")
        new = Incident.objects.create(cluster_id=incident.cluster_id, start=incident.start)
        leaving = (Q(pk__in=attempt_ids), Q(pk__in=fault_ids) | Q(attempt__in=attempt_ids), Q(pk__in=outage_ids))
        staying = 0
        for model, these in zip(MEMBER_MODELS.values(), leaving, strict=True):
            model.objects.filter(these, incident=incident).update(incident=new, pinned=True)
            staying += model.objects.filter(incident=incident).update(pinned=True)
        if not staying:
            raise ValidationError(f"That is all of incident {incident.pk}. Leave something in it.")
        what = ", ".join(f"{len(set(ids))} {name}{'s' * (len(set(ids)) > 1)}" for name, ids in chosen.items() if ids)
        for side in (incident, new):
            summary = f"Split {what} from incident {incident.pk} into incident {new.pk}."
            audit.record(actor, "incident.split", summary, reason=reason, incident=side)
        regroup_incidents(incident.cluster_id, [incident.pk, new.pk])
        new.refresh_from_db()
        return new


@contextmanager
def lock_incident(incident: Incident, *, with_members: bool = False) -> Iterator[Incident]:
    """Lock and yield the incident as it is now, or the incident that it has been merged into."""
    with atomic():
        pk: int | None = incident.pk
        while pk:
            if with_members:
                lock_members([pk])
            incident = Incident.objects.select_for_update(no_key=True).get(pk=pk)
            pk = incident.merged_into_id
        if with_members:
            lock_members([incident.pk])  # the members that joined while this waited for the lock
        yield incident


def _checked(changes: Mapping[str, Any]) -> dict[str, Any]:
    wanted = dict(changes)
    for name, allowed in (("status", Incident.Status.values), ("fix", ["", *Incident.Fix.values])):
        if name in wanted and wanted[name] not in allowed:
            raise ValidationError(f"{wanted[name]!r} is not a {name}. Use {', '.join(filter(None, allowed))}.")
    if "follow_up" in wanted:
        wanted["follow_up"] = checked_text(wanted["follow_up"], "follow-up")
    if wanted.get("ticket"):
        message = f"The ticket must be an http or https address of at most {MAX_TICKET_LENGTH:,} characters."
        wanted["ticket"] = audit.clean_text(wanted["ticket"])
        URLValidator(["http", "https"], message=message)(wanted["ticket"])
        if len(wanted["ticket"]) > MAX_TICKET_LENGTH:
            raise ValidationError(message)
    return wanted


def _own_changes(incident: Incident, wanted: Mapping[str, Any], revision: int) -> dict[str, Any]:
    """Leave out the fields that the person did not touch and somebody else has changed since `revision`."""
    later = incident.audit.filter(revision__gt=revision, action__startswith="incident.").order_by("pk")
    own = dict(wanted)
    for name, value in wanted.items():
        entries = [entry for entry in later if name in entry.changes]
        if not entries or _audit_value(value) == _audit_value(getattr(incident, name)):
            continue
        if _audit_value(value) != entries[0].changes[name][0]:
            raise ConflictError(
                f"{entries[-1].actor} has meanwhile set the {name.replace('_', ' ')} of incident {incident.pk} to "
                f"{_audit_value(getattr(incident, name)) or 'nothing'}. "
                "Nothing was saved: look at that, then save again."
            )
        del own[name]
    return own


def _apply(actor: Actor, incident: Incident, wanted: dict[str, Any], reason: str) -> None:
    wanted = {name: value for name, value in wanted.items() if value != getattr(incident, name)}
    if wanted.get("dismissed"):
        _check_dismissal(incident, reason)
        wanted["status"] = RESOLVED
    elif "dismissed" in wanted:
        wanted.setdefault("status", Incident.Status.OPEN)
    elif "status" in wanted:
        wanted["dismissed"] = False
    if wanted.get("follow_up"):
        wanted.setdefault("follow_up_done", False)
    before = {name: _audit_value(getattr(incident, name)) for name in wanted}
    changes = audit.differences(before, {name: _audit_value(value) for name, value in wanted.items()})
    if not changes:
        return
    for name, value in wanted.items():
        setattr(incident, name, value)
    if "status" in changes:
        incident.resolved_at = timezone.now() if incident.status == RESOLVED else None
    incident.revision += 1
    incident.save(update_fields=[*wanted, "resolved_at", "revision"])
    action = "dismissed" if wanted.get("dismissed") else "resolved" if wanted.get("status") == RESOLVED else "edited"
    description = "; ".join(_describe_change(name, after) for name, (_, after) in changes.items())
    audit.record(
        actor,
        f"incident.{action}",
        f"{description[0].upper()}{description[1:]}.",
        reason=reason,
        changes=changes,
        incident=incident,
    )
    update_summaries(incident.cluster_id, [incident.pk])
    incident.refresh_from_db()


def _check_dismissal(incident: Incident, reason: str) -> None:
    """A dismissal must not make the figures disagree with the verdicts and outages that they list."""
    checked_text(reason, "reason", needed=True)
    if incident.outages.exists():
        raise ValidationError(f"Incident {incident.pk} holds a fault outage. Reclassify the outage instead.")
    if incident.verdicts.filter(sub_domain__in=INFRASTRUCTURE).exists():
        raise ValidationError(f"Incident {incident.pk} is the verdict on a job. Override that verdict first.")


def _audit_value(value: object) -> object:
    return value if value is None or isinstance(value, bool) else str(value)


def _describe_change(name: str, value: object) -> str:
    match name:
        case "dismissed":
            return "dismissed it" if value else "took back the dismissal"
        case "follow_up_done":
            return f"marked the follow-up as {'done' if value else 'open'}"
        case "assignee":
            return f"assigned it to {value or 'nobody'}"
        case "follow_up" if value:
            return "wrote the follow-up"
        case "fix" if value:
            return f"recorded the fix: {Incident.Fix(str(value)).label.lower()}"
    return f"set the {name} to {value}" if value else f"cleared the {name.replace('_', '-')}"
