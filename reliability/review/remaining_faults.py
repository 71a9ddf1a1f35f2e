"""What stays in an incident when its attempts are overridden: its outages, and the faults in its nodes' own logs."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.utils import timezone
from more_itertools import map_reduce

from attribution.enums import INFRASTRUCTURE
from reliability import audit
from reliability.audit import Actor
from reliability.incidents.assignment import MEMBER_MODELS
from reliability.incidents.grouping import group_nodes, regroup_incidents
from reliability.incidents.keys import MemberId, MemberKind
from reliability.incidents.moves import homes_of
from reliability.incidents.neighbours import by_kind, lock_incidents
from reliability.incidents.summaries import update_summaries
from reliability.models import Incident, IncidentAttempt, IncidentOutage, NodeFault, Outage, Override, OverrideBatch
from reliability.models.changes import OverrideOrigin
from reliability.outages.derivation import update_outages
from reliability.outages.review import reclassify
from reliability.review.incident_edits import dismiss, lock_incident
from reliability.review.merge_history import MergeHistory


class RemainingFault(NamedTuple):
    title: str  # of the first fault in a node's own log
    logged_on: set[str]  # these two are names of nodes
    out_of_service: set[str]


def remaining_fault(incident: Incident) -> RemainingFault | None:
    faults = _logged_faults(incident).order_by("start", "pk").values_list("title", "node__name")
    logged = list(faults) if incident.fault_count else []
    down = set(incident.outages.values_list("node__name", flat=True)) if incident.outage_count else set()
    title = logged[0][0] if logged else ""
    return RemainingFault(title, {node for _, node in logged}, down) if logged or down else None


def prepare_to_leave(batch: OverrideBatch, incident: Incident, leaving: Collection[int]) -> None:
    """Let these attempts go, although a merge has pinned them, and keep the fault that they leave in one piece."""
    with lock_incident(incident, with_members=True) as incident:
        if remaining_fault(incident) is None:
            return
        if incident.component:
            # Only the attempts name the shared part. Without them, each of its outages would be a failure of its own.
            outages = IncidentOutage.objects.filter(incident=incident, pinned=False)
            faults = _logged_faults(incident).filter(pinned=False)
            batch.pins_added = [*member_ids(MemberKind.OUTAGE, outages), *member_ids(MemberKind.FAULT, faults)]
            batch.save(update_fields=["pins_added"])
            outages.update(pinned=True)
            faults.update(pinned=True)
            regroup_incidents(incident.cluster_id, [incident.pk])
        IncidentAttempt.objects.filter(pk__among=leaving).update(pinned=False)


def dismiss_remaining(actor: Actor, batch: OverrideBatch, incident: Incident, reason: str) -> None:
    """Class the incident's outages as no fault, and dismiss it. Call it after the overrides have taken effect."""
    with lock_incident(incident, with_members=True) as incident:
        batch.status_before, batch.resolved_at_before = incident.status, incident.resolved_at
        batch.auto_resolution_before = incident.auto_resolution
        if outages := dict(incident.outages.values_list("pk", "node")):
            pinned = IncidentOutage.objects.filter(incident=incident, pinned=True)
            batch.pins_before += [one for one in member_ids(MemberKind.OUTAGE, pinned) if one not in batch.pins_added]
            history = MergeHistory(incident)
            reclassify(actor, list(outages), Outage.Kind.NEITHER, reason)
            made = Override.objects.filter(pk__in=Outage.objects.filter(pk__among=outages).values("override"))
            made.update(batch=batch)
            OverrideOrigin.objects.bulk_create(history.origins_for(made), ignore_conflicts=True)
            group_nodes(incident.cluster_id, set(outages.values()))
        # Without its outage, the incident may be about the overridden attempts alone.
        if incident.dismissed or (incident.attempts.exists() and not _logged_faults(incident).exists()):
            batch.status_before = ""
        else:
            dismiss(actor, incident, reason)
        batch.save()


def check_dismissal(incident: Incident, overridden: Collection[int], cleared: Collection[int]) -> None:
    """`cleared` are those of the `overridden` attempts whose new verdict points away from the incident's fault."""
    if set(overridden) - set(cleared):
        raise ValidationError(
            f"Your answer still blames {incident.component or incident.node_list}, so its fault cannot be dismissed. "
            "Name another node or sub-domain, or keep the fault."
        )
    if incident.verdicts.filter(sub_domain__in=INFRASTRUCTURE).exclude(pk__among=overridden).exists():
        raise ValidationError(
            f"Other jobs in {incident} failed because of this fault, so it cannot be dismissed. "
            "Override all of them together, or keep the fault."
        )


def standing_dismissals(attempt_ids: Collection[int]) -> dict[OverrideBatch, set[str]]:
    """The earlier overrides of these attempts that dismissed a fault, each with its nodes and shared component."""
    standing = Override.objects.filter(withdrawn_at=None)
    batches = OverrideBatch.objects.filter(pk__in=standing.filter(attempt__among=attempt_ids).values("batch"))
    outages, places = standing.filter(outage__isnull=False), {}
    dismissing = Q(incident__dismissed=True) & ~Q(status_before="") | Q(pk__in=outages.values("batch"))
    for batch in batches.filter(dismissing).select_related("incident"):
        if batch.incident:
            logged = _logged_faults(batch.incident).values_list("node__name", flat=True)
            down = outages.filter(batch=batch).values_list("outage__node__name", flat=True)
            places[batch] = {*logged, *down, batch.incident.component} - {""}
    return places


def undo_dismissal(actor: Actor, batch: OverrideBatch, reason: str) -> None:
    """Call it before the attempts return, since their return would reopen a dismissed incident."""
    if not (batch.incident and batch.status_before):
        return
    with lock_incident(batch.incident) as current:
        # An incident that has been merged keeps its own status, for the split that may bring it back.
        lock_incidents([batch.incident.pk])
        incident = Incident.objects.get(pk=batch.incident.pk)
        if incident.dismissed:
            changes = audit.differences(
                {"status": incident.status, "dismissed": True}, {"status": batch.status_before, "dismissed": False}
            )
            incident.status, incident.resolved_at = batch.status_before, batch.resolved_at_before
            incident.dismissed, incident.auto_resolution = False, batch.auto_resolution_before
            incident.revision += 1
            incident.save(update_fields=["status", "resolved_at", "dismissed", "auto_resolution", "revision"])
            summary = f"Took back the dismissal of {incident}, with the override that it was part of."
            shown_on, own_changes = (incident, changes) if incident == current else (current, None)
            audit.record(actor, "incident.edited", summary, reason=reason, changes=own_changes, incident=shown_on)
    batch.status_before = ""
    batch.save(update_fields=["status_before"])


def restore_members(actor: Actor, batch: OverrideBatch, returned: Mapping[MemberId, int], reason: str) -> None:
    """Bring back the incident's outages and pins. Call it after the attempts have `returned` to their incidents."""
    if batch.incident is None:
        return
    homes = {**returned, **homes_of(batch.overrides.filter(attempt=None, withdrawn_at=None))}
    _restore_outages(actor, batch, reason)
    for home, members in map_reduce(homes.keys() & _members(batch.pins_before), homes.__getitem__).items():
        with lock_incident(Incident.objects.get(pk=home), with_members=True) as incident:
            if _pin_again(incident, members):
                regroup_incidents(incident.cluster_id, [incident.pk])
    with lock_incident(batch.incident, with_members=True) as incident:
        changed, standing = 0, batch.overrides.filter(withdrawn_at=None).exists()
        rearranged = incident.audit.filter(action__in=["incident.merged", "incident.split"], at__gt=batch.created_at)
        if batch.pins_added and not (standing or rearranged.exclude(actor_key="").exists()):
            for kind, ids in by_kind(_members(batch.pins_added)):
                changed += MEMBER_MODELS[kind].objects.filter(pk__among=ids, incident=incident).update(pinned=False)
        if changed:
            regroup_incidents(incident.cluster_id, [incident.pk])
        else:
            update_summaries(incident.cluster_id, [incident.pk])  # it may count as a failure again


def member_ids(kind: MemberKind, rows: QuerySet[IncidentAttempt | IncidentOutage | NodeFault]) -> list[MemberId]:
    return [MemberId(kind, pk) for pk in rows.values_list("pk", flat=True)]


def _members(stored: Iterable[tuple[str, int]]) -> list[MemberId]:
    return [MemberId(MemberKind(kind), pk) for kind, pk in stored]


def _logged_faults(incident: Incident) -> QuerySet[NodeFault]:
    return incident.faults.filter(attempt=None)


def _restore_outages(actor: Actor, batch: OverrideBatch, reason: str) -> None:
    overrides = batch.overrides.filter(outage__isnull=False, withdrawn_at=None)
    outages = list(Outage.objects.filter(pk__in=overrides.values("outage")).select_related("node"))
    if not outages:
        return
    overrides.update(withdrawn_at=timezone.now(), withdrawn_by=str(actor), withdrawal_reason=reason)
    for outage in outages:
        summary = f"Took back the dismissal of an outage of {outage.node.name}."
        audit.record(actor, "outage.withdrawn", summary, reason=reason, outage=outage)
    nodes = {outage.node_id for outage in outages}
    update_outages(batch.cluster_id, nodes)
    group_nodes(batch.cluster_id, nodes)


def _pin_again(incident: Incident, members: Iterable[MemberId]) -> int:
    """A member that a person has since put elsewhere stays there. An attempt's own faults go with it."""
    count = 0
    for kind, ids in by_kind(members):
        loose = MEMBER_MODELS[kind].objects.filter(pk__among=ids, pinned=False, incident__isnull=False)
        if kind is MemberKind.VERDICT:
            was_in = dict(loose.values_list("pk", "incident"))
            own = NodeFault.objects.filter(attempt__among=was_in.keys(), incident__among=set(was_in.values()))
            own.update(incident=incident, pinned=True)
        count += loose.update(incident=incident, pinned=True)
    return count
