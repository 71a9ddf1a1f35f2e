"""Incidents that were long over when they were imported. They are resolved at once, if the records allow it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime

from django.db.models import OuterRef, Subquery
from django.utils import timezone

from attribution.enums import Outcome, SubDomain
from ingest.models import Allocation, Attempt
from reliability.drains.exclusions import was_repaired
from reliability.fleet.findings import WEAK_GPU
from reliability.models import Incident, NodeFault
from reliability.models.incidents import HISTORY_AGE, OWN_FAULT

AutoResolution, Status = Incident.AutoResolution, Incident.Status


def was_imported_late(incident: Incident) -> bool:
    return incident.end is not None and incident.created_at - incident.end > HISTORY_AGE


def update_auto_resolutions(cluster_id: int, incidents: Sequence[Incident], recovered: Collection[int]) -> None:
    """Resolve these incidents or open them again, in memory, so that the order of imports makes no difference.

    What a person has set is left alone. An incident whose fix or dismissal a person records becomes theirs.
    `recovered` are those whose node faults later health checks have all shown to be over.
    """
    for incident in incidents:
        if incident.auto_resolution and (incident.status != Status.RESOLVED or incident.fix or incident.dismissed):
            incident.auto_resolution = ""
            incident.resolved_at = timezone.now() if incident.status == Status.RESOLVED else None
    ours = [one for one in incidents if one.auto_resolution or (one.status == Status.OPEN and one.revision == 1)]
    # An emptied incident keeps its status, since Undo or a split may give it its members back.
    ours = [one for one in ours if not (one.retracted or one.merged_into_id)]
    grounds = grounds_to_resolve(cluster_id, [incident for incident in ours if incident.is_history])
    over = (one for one in ours if one.pk in recovered and not (one.attempt_count or one.outage_count))
    grounds |= {incident.pk: AutoResolution.RECOVERED for incident in over}
    for incident in ours:
        incident.auto_resolution = grounds.get(incident.pk, "")
        incident.status = Status.RESOLVED if incident.auto_resolution else Status.OPEN
        incident.resolved_at = incident.end if incident.auto_resolution else None


def grounds_to_resolve(cluster_id: int, history: Sequence[Incident]) -> dict[int, str]:
    """What shows that each incident needs nobody. One with a node that was never seen to work again is left out."""
    worked_since = _unrepaired_nodes([incident.pk for incident in history if incident.fault_count])
    without_nodes = {incident.pk for incident in history if not (incident.node_list or incident.outage_count)}
    # The cluster's own records are the clock here, so that a single old job that is imported to be read stays open.
    newest = _time_of_newest_job(cluster_id) if without_nodes else None
    grounds: dict[int, str] = {}
    for incident in history:
        if incident.pk in worked_since:
            if all(worked_since[incident.pk]):
                grounds[incident.pk] = AutoResolution.NODE_WORKED
        elif incident.pk not in without_nodes:
            grounds[incident.pk] = AutoResolution.REPAIRED
        elif newest and incident.end and newest - incident.end > HISTORY_AGE:
            grounds[incident.pk] = AutoResolution.NO_NODE
    return grounds


def _unrepaired_nodes(incident_ids: Sequence[int]) -> dict[int, list[bool]]:
    """By incident, for each fault that no repair followed: whether its node has since run a GPU job to a good end."""
    if not incident_ids:
        return {}
    later = Allocation.objects.filter(
        node=OuterRef("node"),
        attempt__start__gt=OuterRef("end"),
        attempt__outcome=Outcome.COMPLETED,
        attempt__sub_domain=SubDomain.NONE,
    ).exclude(attempt__gpus=0)
    # The attempts that arrived last are likeliest to have run last, so the search ends soonest in this order.
    proof = Subquery(later.order_by("-attempt").values("attempt")[:1])
    faults = NodeFault.objects.filter(OWN_FAULT, incident__among=incident_ids, recovered_at=None).exclude(
        was_repaired()
    )
    worked = defaultdict(list)
    for incident, cause, attempt in faults.values_list("incident", "cause", proof):
        worked[incident].append(attempt is not None and cause != WEAK_GPU)  # a weak GPU finishes many jobs too
    return worked


def _time_of_newest_job(cluster_id: int) -> datetime | None:
    recorded = Attempt.objects.filter(cluster_id=cluster_id, provisional=False, when__lte=timezone.now())
    return recorded.order_by("-when").values_list("when", flat=True).first()
