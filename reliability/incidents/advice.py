"""What is left to do about a fault now. Stored advice dates from the failure, and may say to drain a repaired node."""

import re
from collections.abc import Collection, Mapping, Sequence

from django.db.models import Exists, OuterRef
from django.utils import timezone
from msgspec.structs import replace

from attribution.diagnosis import DiagnosisResult
from attribution.enums import INFRASTRUCTURE
from attribution.hostlist import HostListError, expand_hosts, fold_hosts
from reliability.drains.exclusions import unrepaired_faults
from reliability.fleet.findings import with_finding
from reliability.fleet.recurrences import add_history, knowing_history
from reliability.models import Incident, IncidentOutage, NodeFault, Outage, Verdict
from reliability.models.incidents import HISTORY_AGE, OWN_FAULT

_DRAIN = re.compile(r"\bDrain (\S*[\w\]])")


def update_actions(incidents: Sequence[Incident]) -> None:
    """Bring each incident's `action` up to date, in memory. Never save the incidents afterwards."""
    add_history(incidents)
    actions = _later_actions(incidents)
    out = _out_of_service(
        [(incident.cluster_id, actions.get(incident.pk) or incident.action) for incident in incidents]
    )
    for incident in incidents:
        incident.action = _without_drain(actions.get(incident.pk) or incident.action, incident.cluster_id, out)
        if incident.status == Incident.Status.RESOLVED and incident.follow_up and not incident.follow_up_done:
            incident.action += " Its follow-up is still due."


def advice_with_history(answers: Mapping[Verdict, DiagnosisResult]) -> dict[int, DiagnosisResult]:
    """By attempt: its diagnosis, with the fleet's finding on it and advice that knows its node's earlier faults."""
    found = {verdict.pk: with_finding(answer, verdict.finding) for verdict, answer in answers.items()}
    actions = knowing_history("attempt_id", ((pk, answer.action) for pk, answer in found.items()))
    return {pk: replace(answer, action=actions.get(pk, answer.action)) for pk, answer in found.items()}


def current_advice(verdict: Verdict, answer: DiagnosisResult) -> DiagnosisResult:
    """The attempt's diagnosis, without the advice to act on nodes that have since been repaired or cleared."""
    answer = advice_with_history({verdict: answer})[verdict.pk]
    action, cleared = answer.action, set[str]()
    if answer.suspect_nodes:
        faults = NodeFault.objects.filter(OWN_FAULT, attempt=verdict.pk, incident__isnull=False)
        settled = faults.exclude(pk__in=unrepaired_faults().filter(attempt=verdict.pk))
        cleared = set(settled.values_list("node__name", flat=True))
    incident = _incident_of_fault(verdict) if answer.sub_domain in INFRASTRUCTURE else None
    if incident and (later := _later_actions([incident]).get(incident.pk)):
        action, cleared = later, cleared.union(answer.nodes)
    elif cleared:
        action += f" The fault on {fold_hosts(cleared)} has since been repaired, resolved or dismissed."
    cluster = verdict.attempt.cluster_id
    action = _without_drain(action, cluster, _out_of_service([(cluster, action)]))
    exclude = tuple(node for node in answer.recovery.exclude if node not in cleared)
    suspects = tuple(node for node in answer.suspect_nodes if node not in cleared)
    return replace(answer, action=action, suspect_nodes=suspects, recovery=replace(answer.recovery, exclude=exclude))


def _out_of_service(actions: Collection[tuple[int, str]]) -> set[tuple[int, str]]:
    """Of the nodes that some clusters' advice says to drain, those that are out of service now, by cluster and name."""
    names = {name for _, action in actions for hosts in _DRAIN.findall(action) for name in _names(hosts)}
    if not names:
        return set()
    # A node on standby is woken for the next job, so it still has to be drained.
    outages = Outage.objects.filter(node__name__among=names).at(timezone.now()).exclude(kind=Outage.Kind.NEITHER)
    return set(
        outages.filter(node__cluster__in={cluster for cluster, _ in actions}).values_list("cluster", "node__name")
    )


def _without_drain(action: str, cluster: int, out_of_service: set[tuple[int, str]]) -> str:
    def reworded(drain: re.Match[str]) -> str:
        nodes = {(cluster, name) for name in _names(drain[1])}
        return f"Keep {drain[1]} out of service" if nodes and nodes <= out_of_service else drain[0]

    return _DRAIN.sub(reworded, action)


def _names(hosts: str) -> list[str]:
    try:
        return list(expand_hosts(hosts))
    except HostListError:
        return []


def _incident_of_fault(verdict: Verdict) -> Incident | None:
    """The incident that holds the diagnosed fault of a node or a shared part, even if the attempt has left it."""
    if verdict.overridden:
        first = verdict.attempt.overrides.filter(withdrawn_at=None, origin__isnull=False).order_by("pk")
        override = first.select_related("origin__incident__merged_into").first()
        incident = (override.origin.incident.merged_into or override.origin.incident) if override else None
    else:
        incident = verdict.incident
    return incident if incident and incident.kind != Incident.Kind.JOB else None


def _later_actions(incidents: Sequence[Incident]) -> dict[int, str]:
    """The advice for those incidents whose first advice no longer applies."""
    with_nodes = [one.pk for one in incidents if one.outage_count or (one.fault_count and one.node_list)]
    is_down = Exists(IncidentOutage.objects.filter(incident=OuterRef("pk"), outage__end=None))
    is_faulty = Exists(unrepaired_faults().filter(incident=OuterRef("pk")))
    states = list(Incident.objects.filter(pk__in=with_nodes).values_list("pk", is_down, is_faulty))
    still_down = {pk for pk, down, _ in states if down}
    repaired = {pk for pk, down, faulty in states if not (down or faulty)}
    over = NodeFault.objects.filter(incident__in=repaired, recovered_at__isnull=False)
    recovered = set(over.values_list("incident", flat=True))
    actions = {}
    for incident in incidents:
        if incident.retracted:
            actions[incident.pk] = "Nothing. The incident no longer has any job, outage or fault."
        elif incident.status == Incident.Status.RESOLVED:
            actions[incident.pk] = _after_resolution(incident, incident.pk in still_down)
        elif incident.pk in repaired:
            place = incident.component or incident.node_list
            back = "passed a later health check" if incident.pk in recovered else "came back into service"
            actions[incident.pk] = f"{place} {back}. Record the fix, and resolve the incident."
    return actions


def _after_resolution(incident: Incident, is_down: bool) -> str:
    if incident.dismissed:
        return "Nothing. The fault was dismissed as a false alarm."
    if incident.auto_resolution == Incident.AutoResolution.RECOVERED:
        return f"Nothing. The incident was resolved automatically: {incident.get_auto_resolution_display()}."
    if incident.auto_resolution:
        return (
            f"Nothing. The incident was resolved automatically: it ended more than {HISTORY_AGE.days} days before "
            f"it was imported, and {incident.get_auto_resolution_display()}."
        )
    resolved = "The incident is resolved" + (f" (fix: {incident.get_fix_display().lower()})" if incident.fix else "")
    if is_down:
        return f"{resolved}, but one of its outages has not ended. Return the node to service once it is ready."
    return f"{resolved}, and needs no more repair."
