"""Undoes a reviewer's change to incidents, outages or reason patterns, unless that would overwrite a later one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from django.db.models import F, Q, QuerySet
from django.utils import timezone
from more_itertools import map_reduce

from ingest.locks import lock_nodes, retry_on_deadlock
from ingest.outbox.entries import enqueue
from reliability import audit
from reliability.audit import Actor
from reliability.fleet.dismissals import follow_dismissal
from reliability.fleet.findings import WEAK_GPU
from reliability.incidents.assignment import MEMBER_MODELS
from reliability.incidents.grouping import lock_members, regroup_incidents
from reliability.incidents.moves import homes_of, origins_in
from reliability.incidents.neighbours import lock_incidents
from reliability.incidents.summaries import update_summaries
from reliability.models import (
    AuditEntry,
    Change,
    Incident,
    IncidentAttempt,
    IncidentOutage,
    NodeFault,
    Note,
    Outage,
    OutageEdit,
    Override,
    ReasonPattern,
)
from reliability.outages.derivation import derive_outages
from reliability.outages.site_patterns import lock_patterns, queue_reclassification
from reliability.review.changes import Row, Step, Values, only, select, steps_of, update, values_of
from reliability.review.incident_edits import edited_fields
from reliability.review.merge_history import REGROUPINGS
from reliability.review.validation import ConflictError, checked_text

_OUTAGE_ACTIONS = ("outage.added", "outage.corrected", "outage.reclassified", "outage.withdrawn")
# For each action, the later ones on the same incident or outage that build on it, whatever columns they wrote.
_BUILT_ON_BY: Mapping[str, Sequence[str]] = {
    **dict.fromkeys(REGROUPINGS, REGROUPINGS),
    **dict.fromkeys(("outage.added", "outage.withdrawn"), _OUTAGE_ACTIONS),
    "outage.corrected": ("outage.added", "outage.corrected", "outage.withdrawn"),
    "outage.reclassified": ("outage.reclassified", "outage.withdrawn"),
}


@retry_on_deadlock
def undo(actor: Actor, change: Change, reason: str = "") -> Change:
    """Raises ConflictError, and changes nothing, if there is an `obstacle`."""
    reason = checked_text(reason, "reason")
    change = Change.objects.select_for_update().get(pk=change.pk)
    steps = steps_of(change)
    nodes = _nodes_with_changed_outages(change, steps)
    pattern_clusters = _by_cluster(change.entries.filter(action__startswith="pattern."), "pk")
    lock_members(regrouped := _incidents_in([step for step in steps if _is_move(step)]))
    lock_nodes(pk for own in nodes.values() for pk in own)
    lock_incidents(incident_ids := _incidents_in(steps))
    for cluster_id in pattern_clusters:
        lock_patterns(cluster_id)
    if words := obstacle(change):
        raise ConflictError(words)

    incidents, steps = Incident.objects.filter(pk__among=incident_ids), _still_in_effect(steps)
    before = incidents.select_related("assignee").in_bulk()
    _put_back(actor, [step for step in steps if not _is_move(step)], reason)
    _record(actor, change, before, reason)
    for cluster_id, node_ids in nodes.items():
        derive_outages(cluster_id, sorted(node_ids))
        enqueue("reliability.tasks.group_nodes", cluster_id, node_ids)
    for cluster_id in pattern_clusters:
        queue_reclassification(cluster_id)
    if regrouped:
        _move_members_back(change, steps, regrouped)
    for incident in incidents.filter(cause=WEAK_GPU):
        follow_dismissal(incident)
    for cluster_id, ids in _by_cluster(incidents, "pk").items():
        update_summaries(cluster_id, ids)
    change.undone_at, change.undone_by = timezone.now(), str(actor)
    change.save(update_fields=["undone_at", "undone_by"])
    return change


def obstacle(change: Change) -> str:
    """Why the change cannot be undone now, in words. Empty if it can."""
    if change.undone_at:
        return f"{change.undone_by} has already undone this change."
    steps = steps_of(change)
    if clash := next(_clashes(change, steps), ""):
        return f"This cannot be undone, because that would overwrite a later change. {clash}"
    return "" if _still_in_effect(steps) else "There is nothing left to undo: later changes have taken all of it back."


def _clashes(change: Change, steps: Sequence[Step]) -> Iterator[str]:
    later = _later_entries(change).exclude(change__undone_at__isnull=False).exclude(action__endswith=".undone")
    undoable = later.filter(change__isnull=False).exclude(actor_key="")
    for action in _BUILT_ON_BY.keys() & set(change.entries.values_list("action", flat=True)):
        subject, own = action.partition(".")[0], change.entries.filter(action=action)
        same = Q(action__in=_BUILT_ON_BY[action], **{f"{subject}__in": own.values(subject)})
        yield from map(_told, undoable.filter(same)[:1])
    yield from map(_told, undoable.filter(incident__among=_merged_again(steps), action__startswith="incident.")[:1])
    moves = [step for step in steps if step.row.model is IncidentAttempt]
    moved_on = {step.row.pk for step in moves} - {step.row.pk for step in _still_in_effect(moves)}
    overrides = Override.objects.filter(attempt__among=moved_on, created_at__gt=change.at, withdrawn_at=None)
    for override in overrides.filter(confirms=False)[:1]:
        yield f"{override.author} has since overridden the diagnosis of {override.attempt}. Withdraw that first."

    expected = {step.row.pk for step in steps if step.after and step.after.get("merged_into_id")}
    for merged in Incident.objects.filter(pk__among=_incidents_in(steps) - expected).exclude(merged_into=None)[:1]:
        yield f"Incident {merged.pk} has since become part of incident {merged.merged_into_id}."
    guarded = [step for step in steps if step.row.model in (Incident, ReasonPattern) and step.after]
    present = values_of(step.row for step in guarded)
    for row, _, after in (step for step in guarded if _value_now(step, present) not in (step.before, step.after)):
        if row.model is ReasonPattern:
            yield f"The pattern has since been {'changed' if row in present else 'deleted'}."
        else:
            names = {column.removesuffix("_id") for column in after or ()}
            yield from (_told(entry) for entry in later.filter(incident=row.pk) if names & entry.changes.keys())
            yield f"Incident {row.pk} has since been changed."


def _told(entry: AuditEntry) -> str:
    subject = entry.incident if entry.action.startswith("incident.") else "an outage"
    advice = " Undo that first." if entry.change_id and entry.actor_key else ""
    return f"{entry.actor} has since changed {subject}: “{entry.summary}”{advice}"


def _later_entries(change: Change) -> QuerySet[AuditEntry]:
    last = change.entries.order_by("pk").values_list("pk", flat=True).last()
    return AuditEntry.objects.filter(pk__gt=last or 0).order_by("-pk")


def _still_in_effect(steps: Sequence[Step]) -> list[Step]:
    """Imports and regrouping may since have changed or deleted a derived row, which is then left to them."""
    present = values_of(step.row for step in steps)
    return [step for step in steps if _value_now(step, present) == step.after]


def _value_now(step: Step, present: Mapping[Row, Values]) -> Values | None:
    return only(present[step.row], step.after or ()) if step.row in present else None


def _is_move(step: Step) -> bool:
    return step.row.model in MEMBER_MODELS.values() and step.after is not None


def _incidents_in(steps: Sequence[Step]) -> set[int]:
    places = [values["incident_id"] for step in steps if _is_move(step) for values in step[1:] if values]
    return {*filter(None, places), *(step.row.pk for step in steps if step.row.model is Incident)}


def _nodes_with_changed_outages(change: Change, steps: Sequence[Step]) -> dict[int, set[int]]:
    """By cluster. A pattern's audit entry names no node, so its outages are found by their having left incidents."""
    left = [row.pk for row, _, after in steps if row.model is IncidentOutage and after and not after["incident_id"]]
    named = _by_cluster(change.entries.filter(action__in=_OUTAGE_ACTIONS), "node")
    return named or _by_cluster(Outage.objects.filter(pk__among=left), "node")


def _merged_again(steps: Sequence[Step]) -> dict[int, int]:
    """The incidents that a split made or brought back, each with the incident that it goes back into."""
    return {
        row.pk: before["merged_into_id"] for row, before, after in steps if before and after == {"merged_into_id": None}
    }


def _by_cluster(rows: QuerySet[Any], column: str) -> dict[int, set[int]]:
    pairs = rows.order_by("cluster").values_list("cluster", column)
    return dict(map_reduce(pairs, lambda pair: pair[0], lambda pair: pair[1], set))


def _put_back(actor: Actor, steps: Sequence[Step], reason: str) -> None:
    now = timezone.now()
    withdrawals: Mapping[object, Values] = {
        Override: {"withdrawn_at": now, "withdrawn_by": str(actor), "withdrawal_reason": reason or "Undone."},
        OutageEdit: {"withdrawn_at": now},
    }
    writes = {}
    for index, (row, before, after) in enumerate(steps):
        if before and after is None:
            row.model(**_as_new(row, before)).save(force_insert=True)
        elif values := before or withdrawals.get(row.model):
            writes[index] = tuple(values.items())
        else:
            row.model._default_manager.filter(pk=row.pk).delete()
    for items, rows in map_reduce(writes, writes.__getitem__, lambda index: steps[index].row).items():
        update(rows, **dict(items))


def _as_new(row: Row, values: Values) -> Values:
    """A deleted row gets its id back. Derivation finds an outage's override again, and grouping its incident."""
    if row.model is IncidentOutage:
        return values | {"former_incident_id": values["incident_id"] or values["former_incident_id"]}
    return values | {"override_id": None} if row.model is Outage else values


def _record(actor: Actor, change: Change, before: Mapping[int, Incident], reason: str) -> None:
    """Each incident's fields go in one of its entries, from which a form that was open meanwhile learns of them."""
    after = Incident.objects.select_related("assignee").in_bulk(before)
    fields = {pk: edited for pk, old in before.items() if (edited := edited_fields(old, after[pk]))}
    Incident.objects.filter(pk__among=fields).update(revision=F("revision") + 1)
    entries = change.entries_by_actor().select_related("incident", "node", "outage")
    AuditEntry.objects.bulk_create(
        audit.entry(
            actor,
            f"{entry.action.partition('.')[0]}.undone",
            f"Undid this change by {entry.actor}: {entry.summary}",
            reason=reason,
            changes=fields.pop(entry.incident_id or 0, None),
            incident=entry.incident,
            node=entry.node,
            outage=entry.outage,
            cluster_id=entry.cluster_id,
        )
        for entry in entries
        if not (entry.incident and entry.incident.merged_into_id)
    )


def _move_members_back(change: Change, steps: Sequence[Step], incident_ids: Collection[int]) -> None:
    """Grouping moves only what is pinned, so all are pinned at first, and those that were free are then let go."""
    places = {step.row: step.before for step in steps if _is_move(step) and step.before}
    places = _returned_since(change, incident_ids) | _hand_back(change, _merged_again(steps)) | places
    places = _faults_found_since(places) | places
    outage_ids = [row.pk for row in places if row.model is IncidentOutage]
    for pk in Outage.objects.filter(pk__among=outage_ids).exclude(kind=Outage.Kind.FAULT).values_list("pk", flat=True):
        del places[Row(IncidentOutage, pk)]
    for incident_id, rows in map_reduce(places, lambda row: places[row]["incident_id"]).items():
        update(rows, incident=incident_id, pinned=True)
    _regroup(incident_ids)
    # Attempts that have since been overridden together would join up again without their pins.
    overridden = IncidentAttempt.objects.filter(
        incident__among=incident_ids, verdict__overridden=True, verdict__override__created_at__gt=change.at
    )
    held = set(overridden.values_list("incident", flat=True))
    for free in select(row for row, place in places.items() if not place["pinned"]):
        free.exclude(incident__in=held).update(pinned=False)
    _regroup(incident_ids)


def _returned_since(change: Change, incident_ids: Collection[int]) -> dict[Row, Values]:
    """An override kept these members away when the change was made. They go where their own incident now is."""
    withdrawn = Override.objects.filter(pk__in=origins_in(incident_ids).values("pk"), withdrawn_at__gt=change.at)
    homes = {Row(MEMBER_MODELS[member.kind], member.pk): home for member, home in homes_of(withdrawn).items()}
    return {
        row: {"incident_id": homes[row], "pinned": True}
        for row, now in values_of(homes).items()
        if now["pinned"] and now["incident_id"] in incident_ids
    }


def _faults_found_since(places: Mapping[Row, Values]) -> dict[Row, Values]:
    """A new diagnosis pins its node fault beside its attempt, so the two go back together."""
    moving = {row.pk: place for row, place in places.items() if row.model is IncidentAttempt}
    faults = NodeFault.objects.filter(
        attempt__among=moving, pinned=True, incident=F("attempt__verdict__grouping__incident")
    )
    return {Row(NodeFault, pk): moving[attempt_id] for pk, attempt_id in faults.values_list("pk", "attempt")}


def _hand_back(change: Change, targets: Mapping[int, int]) -> dict[Row, Values]:
    """Hand on what these incidents have gained since the split. Returns where their members go."""
    places = {}
    for pk, target in targets.items():
        Note.objects.filter(incident=pk).update(incident=target)
        _later_entries(change).filter(incident=pk).update(incident=target, revision=None)
        Incident.objects.filter(merged_into=pk).update(merged_into=target)
        for model in MEMBER_MODELS.values():
            for member_id, pinned in model.objects.filter(incident=pk).values_list("pk", "pinned"):
                places[Row(model, member_id)] = {"incident_id": target, "pinned": pinned}
    return places


def _regroup(incident_ids: Collection[int]) -> None:
    for cluster_id, ids in _by_cluster(Incident.objects.filter(pk__among=incident_ids), "pk").items():
        regroup_incidents(cluster_id, ids)
