"""Reviewers' changes to incidents: editing, merging and splitting. People can undo them, and regrouping never does."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.db.models import F, QuerySet
from django.utils import timezone

from attribution.enums import INFRASTRUCTURE
from ingest.locks import retry_on_deadlock
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor
from reliability.fleet.dismissals import BY_FINDING_ALONE, follow_dismissal
from reliability.incidents.assignment import MEMBER_MODELS, merge_into
from reliability.incidents.grouping import lock_members, regroup_incidents
from reliability.incidents.moves import origins_in
from reliability.incidents.neighbours import lock_incidents
from reliability.incidents.summaries import reopen, update_summaries
from reliability.models import AuditEntry, Incident, IncidentAttempt, Note
from reliability.models.changes import OverrideOrigin
from reliability.review.changes import Row, Values, undoable, update
from reliability.review.merge_history import MergeHistory
from reliability.review.validation import ConflictError, checked_text

EDITABLE_FIELDS = ("status", "assignee", "ticket", "fix", "follow_up", "follow_up_done", "dismissed")
RESOLVED = Incident.Status.RESOLVED
MAX_TICKET_LENGTH = 1000


def edit(
    actor: Actor,
    incident: Incident,
    changes: Mapping[str, Any],
    *,
    revision: int | None = None,
    reason: str = "",
    in_bulk: bool = False,
) -> Incident:
    """Set any of EDITABLE_FIELDS (`assignee` is a user or None), and return the incident as it then is.

    With the `revision` that the person saw, a whole form can be passed: fields that they left as they found them
    are not written, and ConflictError is raised if somebody has since set one of the others differently.
    Resolving `in_bulk` keeps a fix that is already recorded, and adds to a follow-up.
    """
    if unknown := changes.keys() - set(EDITABLE_FIELDS):
        raise ValidationError(f"{', '.join(sorted(unknown))} cannot be set. These can: {', '.join(EDITABLE_FIELDS)}.")
    reason, wanted = checked_text(reason, "reason"), _checked(changes)
    with lock_incident(incident) as current, undoable(actor, Incident.objects.filter(pk=current.pk)):
        if in_bulk and wanted.get("status") == RESOLVED:
            wanted = _keeping_records(current, wanted)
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
    check_merge(into, others)
    lock_members(every := [into.pk, *(other.pk for other in others)])
    lock_incidents(every)
    with lock_incident(into, with_members=True) as into:
        named = Incident.objects.filter(pk__in=[other.pk for other in others])
        ids = {other.merged_into_id or other.pk for other in named} - {into.pk}
        lock_members(ids)
        lock_incidents(ids)
        sources = list(Incident.objects.filter(pk__in=ids).order_by("pk"))
        check_merge(into, sources)
        with undoable(actor, *_all_of([into.pk, *ids])):
            for model in MEMBER_MODELS.values():
                model.objects.filter(incident__in=[into, *sources]).update(incident=into, pinned=True)
            _absorb(actor, into, sources, reason)
            regroup_incidents(into.cluster_id, [into.pk], emptied=ids)
        into.refresh_from_db()
        return into


def check_merge(into: Incident, others: Sequence[Incident]) -> None:
    if any(other.cluster_id != into.cluster_id for other in others):
        raise ValidationError("These incidents are in different clusters. Merge only those of one cluster.")
    if all(other == into for other in others):
        raise ValidationError(f"There is nothing to merge into incident {into.pk}. Choose another incident too.")


def merging_reopens(into: Incident, sources: Sequence[Incident]) -> bool:
    unfinished = any(source.status != RESOLVED for source in sources)
    return (unfinished and into.status == RESOLVED) or (into.dismissed and not all(one.dismissed for one in sources))


@retry_on_deadlock
def split(
    actor: Actor,
    incident: Incident,
    *,
    attempt_ids: Collection[int] = (),
    outage_ids: Collection[int] = (),
    fault_ids: Collection[int] = (),
    merged_id: int | None = None,
    reason: str = "",
) -> Incident:
    """Part these members from the rest, and return the incident that they are then in.

    That is a new incident, unless the split parts incidents that were merged: those come back as they were.
    `merged_id` chooses all that came from one of them. The faults that an attempt found go with it.
    """
    reason = checked_text(reason, "reason")
    if not (attempt_ids or outage_ids or fault_ids or merged_id):
        raise ValidationError("Nothing is chosen. Choose the jobs, outages or node faults that do not belong.")
    with lock_incident(incident, with_members=True) as incident:
        history = MergeHistory(incident)
        lock_incidents(history.merged)
        chosen = _chosen(history, {"attempt": attempt_ids, "node fault": fault_ids, "outage": outage_ids}, merged_id)
        moving, returning = history.divide(chosen)
        if moving == history.members.keys():
            raise ValidationError(f"That is all of incident {incident.pk}. Leave something in it.")
        # A new incident begins as if merged into this one, which is how Undo leaves it.
        blank = {"cluster_id": incident.cluster_id, "start": incident.start, "merged_into": incident}
        other = history.merged[returning[0]] if returning else Incident.objects.create(**blank)
        with undoable(actor, *_all_of([incident.pk])):
            # What has arrived since a merge stays free, to join whichever side it is nearer to.
            update(chosen if returning else history.members, pinned=True)
            update(moving, incident=other, pinned=True)
            Incident.objects.filter(pk=other.pk).update(merged_into=None)
            if returning:
                handling = _bring_back(history, returning)
                summary = f"Split incident {other.pk} from incident {incident.pk} again."
            else:
                handling = {}
                summary = f"Split {_counted(chosen)} from incident {incident.pk} into incident {other.pk}."
            for side in (incident, other):
                changes = _restore(side, handling.get(side.pk, {}))
                audit.record(actor, "incident.split", summary, reason=reason, changes=changes, incident=side)
            beside = [pk for pk in returning[1:] if history.origins.get(Row(Incident, pk)) not in returning]
            _absorb(actor, other, [history.merged[pk] for pk in beside], reason)
            _take_overrides_along(history, moving, other)
            regroup_incidents(incident.cluster_id, [incident.pk, other.pk])
        return Incident.objects.get(pk=other.pk if chosen & moving else incident.pk)


def edited_fields(old: Incident, new: Incident) -> dict[str, list[object]]:
    """The fields that people set and that differ, as the audit trail holds them."""
    before, after = ({name: _audit_value(getattr(one, name)) for name in EDITABLE_FIELDS} for one in (old, new))
    return audit.differences(before, after)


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


def _all_of(incident_ids: Sequence[int]) -> list[QuerySet[Any]]:
    """The rows that merging or splitting these incidents can change."""
    held: list[Any] = [*MEMBER_MODELS.values(), Note, AuditEntry]
    return [
        Incident.objects.filter(pk__in=incident_ids),
        Incident.objects.filter(merged_into__in=incident_ids),
        origins_in(incident_ids),
        *(model.objects.filter(incident__in=incident_ids) for model in held),
    ]


def _absorb(actor: Actor, into: Incident, sources: Sequence[Incident], reason: str) -> None:
    for source in sources:
        merge_into(source, into, actor, reason)
        summary = f"Incident {source.pk} became part of incident {into.pk}."
        audit.record(actor, "incident.merged", summary, reason=reason, incident=source)
    if merging_reopens(into, sources):
        reopen(into, "An incident that is not resolved, or is no false alarm, has been merged into it.")


def _chosen(history: MergeHistory, ids: Mapping[str, Collection[int]], merged_id: int | None) -> set[Row]:
    chosen = history.whole(merged_id) if merged_id else set()
    if merged_id and not chosen:
        raise ConflictError(f"Incident {history.incident.pk} holds nothing that came from incident {merged_id}.")
    for model, (name, own) in zip(MEMBER_MODELS.values(), ids.items(), strict=True):
        if absent := [pk for pk in own if Row(model, pk) not in history.members]:
            raise ConflictError(f"The {name} {min(absent)} is not in incident {history.incident.pk}. Look at it again.")
        chosen.update(Row(model, pk) for pk in own)
    return chosen


def _counted(members: Collection[Row]) -> str:
    counts = Counter(row.model for row in members)
    named = zip(("attempt", "node fault", "outage"), (counts[model] for model in MEMBER_MODELS.values()), strict=True)
    return ", ".join(f"{count} {name}{'s' * (count > 1)}" for name, count in named if count)


def _bring_back(history: MergeHistory, returning: Sequence[int]) -> dict[int, Values]:
    """Give the first of these incidents their notes, history and addresses. Returns each side's own handling."""
    first, here, staying = returning[0], history.incident.pk, history.parts.keys() - set(returning)
    leaving = history.followers(returning, staying)
    theirs = [row for row, origin in history.origins.items() if origin in leaving and row.model in (Note, AuditEntry)]
    update(theirs, incident=first)
    Incident.objects.filter(pk__among=leaving - {first}).update(merged_into=first)
    within = history.followers([first], staying).intersection(returning[1:])
    return {here: history.own_handling(here, staying), first: history.own_handling(first, within)}


def _take_overrides_along(history: MergeHistory, moving: Collection[Row], other: Incident) -> None:
    """An overridden attempt that is split from its own incident stays split off when the override is withdrawn."""
    attempt_ids = [row.pk for row in moving if row.model is IncidentAttempt]
    standing = origins_in([history.incident.pk]).filter(
        override__attempt__among=attempt_ids, override__withdrawn_at=None
    )
    at_home = [
        pk
        for pk, attempt_id, origin in standing.values_list("pk", "override__attempt", "incident")
        if history.origins.get(Row(IncidentAttempt, attempt_id), origin) == origin
    ]
    OverrideOrigin.objects.filter(pk__among=at_home).update(incident=other)


def _restore(incident: Incident, values: Values) -> dict[str, list[object]]:
    old = copy(incident)
    if values:
        Incident.objects.filter(pk=incident.pk).update(**values, revision=F("revision") + 1)
    incident.refresh_from_db()
    return edited_fields(old, incident)


def _keeping_records(incident: Incident, wanted: Mapping[str, Any]) -> dict[str, Any]:
    kept = {
        name: value for name, value in wanted.items() if not (name == "fix" and (incident.fix or incident.dismissed))
    }
    if incident.follow_up and (added := kept.pop("follow_up", "")) not in incident.follow_up:
        kept["follow_up"] = f"{incident.follow_up}\n\n{added}"
    return kept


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
    if "dismissed" in changes:
        follow_dismissal(incident)
    update_summaries(incident.cluster_id, [incident.pk])
    incident.refresh_from_db()


def _check_dismissal(incident: Incident, reason: str) -> None:
    """A dismissal must not make the figures disagree with the verdicts and outages that they list."""
    checked_text(reason, "reason", needed=True)
    if incident.outages.exists():
        raise ValidationError(f"Incident {incident.pk} includes an outage. Reclassify the outage instead.")
    if incident.verdicts.filter(sub_domain__in=INFRASTRUCTURE).exclude(BY_FINDING_ALONE).exists():
        raise ValidationError(
            f"A job's verdict blames the fault of incident {incident.pk}. Override that verdict first."
        )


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
