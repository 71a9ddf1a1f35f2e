"""Dismissing the incident of a weak GPU, which gives its jobs their diagnoses back, and taking that back."""

from collections.abc import Collection

from django.db.models import Q

from ingest.outbox.entries import enqueue
from reliability.fleet.findings import WEAK_GPU
from reliability.incidents.assignment import OverriddenIncidents, assign_incidents
from reliability.incidents.grouping import regroup_attempts
from reliability.incidents.keys import GroupMember, MemberId, MemberKind
from reliability.models import AttemptError, AttemptFinding, DismissedFinding, Incident, IncidentAttempt
from reliability.verdicts import lock_jobs_of, update_verdicts

BY_FINDING_ALONE = Q(cause=WEAK_GPU, override=None)  # of verdicts


def follow_dismissal(incident: Incident) -> None:
    """Call it in the transaction that dismisses the incident or opens it again."""
    if incident.dismissed and (blamed := list(incident.verdicts.filter(BY_FINDING_ALONE).values_list("pk", flat=True))):
        lock_jobs_of(blamed)
        DismissedFinding.objects.filter(pk__among=blamed).delete()
        DismissedFinding.objects.bulk_create(DismissedFinding(attempt_id=pk, incident=incident) for pk in blamed)
        AttemptFinding.objects.filter(pk__among=blamed).delete()
        update_verdicts(incident.cluster_id, blamed)
        # They leave first, or one owner's bug would take over the dismissed incident.
        faults = incident.faults.filter(attempt__among=blamed).values_list("pk", flat=True)
        members = [
            *(MemberId(MemberKind.VERDICT, pk) for pk in blamed),
            *(MemberId(MemberKind.FAULT, f) for f in faults),
        ]
        assign_incidents(incident.cluster_id, [GroupMember(member, ()) for member in members])
        IncidentAttempt.objects.filter(pk__among=blamed).update(former_incident_id=None)
        regroup_attempts(incident.cluster_id, blamed)
        enqueue("reliability.tasks.update_runs", incident.cluster_id, blamed)
    errors = AttemptError.objects.filter(attempt__dismissed_finding__incident=incident, node__isnull=False)
    enqueue("reliability.tasks.compare_nodes", incident.cluster_id, set(errors.values_list("node", flat=True)))


def return_to_incidents(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """Attempts whose GPU is blamed again go back to the incident that a person dismissed and has opened again."""
    lapsed = DismissedFinding.objects.filter(pk__among=attempt_ids, incident__dismissed=False)
    if homes := {MemberId(MemberKind.VERDICT, pk): incident for pk, incident in lapsed.values_list("pk", "incident")}:
        regroup_attempts(cluster_id, attempt_ids, OverriddenIncidents(None, homes))
        lapsed.delete()
