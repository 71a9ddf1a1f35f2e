"""Bringing an incident's derived fields into line with its members."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from django.db.models import Case, Count, Max, Min, Q, QuerySet, Sum, When, Window
from django.db.models.functions import RowNumber
from django.utils import timezone
from more_itertools import chunked

from attribution.enums import INFRASTRUCTURE, Confidence, Outcome
from attribution.hostlist import fold_hosts
from ingest.bulk import insert_rows, update_rows
from ingest.models import Node
from reliability.grouping.headlines import Lead, headline_of
from reliability.grouping.succession import reopen
from reliability.models import Incident, NodeFault, Outage, Verdict

BATCH = 1000
DERIVED = [
    *("kind", "sub_domain", "cause", "title", "summary", "action", "confidence", "lead_id", "component", "node_list"),
    *("start", "end", "attempt_count", "outage_count", "fault_count", "job_loss", "loss_estimated", "capacity_loss"),
    *("gpu_hours_lost", "provisional", "is_failure", "retracted"),
]
_derived = attrgetter(*DERIVED)


class Attempts(NamedTuple):
    number: int = 0
    running: int = 0
    infrastructure: int = 0
    estimated: int = 0
    loss: float = 0.0
    first_fault: datetime | None = None
    last_fault: datetime | None = None
    last_end: datetime | None = None
    component: str = ""
    owners: int = 0
    any_id: int = 0


def sum_up(cluster_id: int, incident_ids: Collection[int], opened: Collection[int] = ()) -> None:
    """Call it in a transaction. Those of them in `opened` have members but no row yet, which is thus written once."""
    new, blank = set(opened), Incident(start=timezone.now())
    for batch in chunked(sorted(incident_ids), BATCH):
        known = [pk for pk in batch if pk not in new]
        incidents = list(Incident.objects.filter(pk__among=known).select_for_update(no_key=True).order_by("pk"))
        incidents += [_numbered(blank, pk) for pk in batch if pk in new]
        _save(cluster_id, _derive(incidents), new)


def _numbered(blank: Incident, pk: int) -> Incident:
    """A copy takes a fraction of the time that working out the defaults does."""
    incident = copy(blank)
    incident.pk = pk
    return incident


def downtime(outage: Outage) -> float:
    """In GPU-hours, so far."""
    return max((outage.end or timezone.now()) - outage.start, timedelta()) / timedelta(hours=1) * (outage.gpus or 0)


def _derive(incidents: Sequence[Incident]) -> list[tuple[Incident, list[Node]]]:
    """Returns those that it changed, each with its nodes at fault."""
    ids = [incident.pk for incident in incidents]
    attempts = attempts_in(Verdict.objects.filter(incident__among=ids))
    # Most incidents have one attempt, which needs no ranking.
    leads = _as_leads([its.any_id for its in attempts.values() if its.number == 1])
    if several := [pk for pk, its in attempts.items() if its.number > 1]:
        leads |= leads_of(Verdict.objects.filter(incident__among=several))
    faults, outages = defaultdict(list), defaultdict(list)
    for fault in NodeFault.objects.filter(incident__among=ids).select_related("node").order_by("start", "symptom"):
        faults[fault.incident_id].append(fault)
    for outage in Outage.objects.filter(incident__among=ids).select_related("node", "override").order_by("start"):
        outages[outage.incident_id].append(outage)
    changed = []
    for incident in incidents:
        pk, before = incident.pk, _derived(incident)
        its = attempts.get(pk, Attempts())
        nodes = _at_fault(its, faults[pk], outages[pk])
        _reopen_if_need_be(incident, its, faults[pk], outages[pk])
        _count(incident, its, faults[pk], outages[pk])
        if pk in leads or faults[pk] or outages[pk]:
            incident.node_list, incident.component = fold_hosts(node.name for node in nodes), its.component
            _describe(incident, leads.get(pk), faults[pk], outages[pk])
            incident.kind = _kind(incident, its, faults[pk])
        if before != _derived(incident):
            changed.append((incident, nodes))
    return changed


def _save(cluster_id: int, changed: Sequence[tuple[Incident, list[Node]]], new: Collection[int]) -> None:
    rows = [(incident.pk, *_derived(incident)) for incident, _ in changed]
    known = [row for row in rows if row[0] not in new]
    insert_rows(Incident, ("id", *DERIVED, "cluster"), ((*row, cluster_id) for row in rows if row[0] in new))
    update_rows(Incident, DERIVED, known)
    link = Incident.nodes.through
    if known:
        link.objects.filter(incident__among=[row[0] for row in known]).delete()
    insert_rows(link, ("incident", "node"), ((incident.pk, node.pk) for incident, nodes in changed for node in nodes))


def attempts_in(verdicts: QuerySet[Verdict]) -> dict[int, Attempts]:
    rows = verdicts.values_list("incident")
    totals = rows.annotate(
        number=Count("pk"),
        running=Count("pk", filter=Q(attempt__outcome=Outcome.RUNNING)),
        infrastructure=Count("pk", filter=Q(sub_domain__in=INFRASTRUCTURE)),
        estimated=Count("pk", filter=Q(loss_estimated=True)),
        loss=Sum("gpu_hours_lost"),
        first_fault=Min("fault_time"),
        last_fault=Max("fault_time"),
        last_end=Max("when"),
        named=Max("component"),
        owners=Count("attempt__user", distinct=True),
        any_id=Min("pk"),
    )
    return {pk: Attempts(*rest) for pk, *rest in totals}


def leads_of(verdicts: QuerySet[Verdict]) -> dict[int, Lead]:
    """Infrastructure before the rest, a person's word before the engine's, then the surest and the earliest."""
    sureness = Case(*(When(attempt__confidence=word, then=rank) for rank, word in enumerate(Confidence)))
    first = Case(When(sub_domain__in=INFRASTRUCTURE, then=0), default=1)
    order: list[Case | str] = [
        first,
        "-overridden",
        "-component",
        sureness,
        "fault_time",
        "attempt__job",
        "attempt__number",
    ]
    ranked = verdicts.annotate(rank=Window(RowNumber(), "incident", order))
    return _as_leads(list(ranked.filter(rank=1).values_list("pk", flat=True)))


def _as_leads(attempt_ids: Collection[int]) -> dict[int, Lead]:
    if not attempt_ids:
        return {}
    own = (
        "pk",
        "sub_domain",
        "cause",
        "overridden",
        "override__author",
        "override__reason",
        "attempt__diagnosis__body",
    )
    rows = Verdict.objects.filter(pk__among=attempt_ids).values_list("incident", *own)
    return {incident: Lead(*rest) for incident, *rest in rows}


def _at_fault(attempts: Attempts, faults: Sequence[NodeFault], outages: Sequence[Outage]) -> list[Node]:
    nodes = [fault.node for fault in faults if not fault.excused]
    nodes += [] if attempts.component else [outage.node for outage in outages]
    # One machine may be known by several names.
    return list({node.stem: node for node in sorted(nodes, key=lambda n: (n.name == n.stem, n.name))}.values())


def _reopen_if_need_be(
    incident: Incident, attempts: Attempts, faults: Sequence[NodeFault], outages: Sequence[Outage]
) -> None:
    if incident.resolved_at is None:
        return
    latest = max(filter(None, [attempts.last_fault, *(fault.start for fault in faults)]), default=None)
    if incident.dismissed and (attempts.infrastructure or outages):
        reopen(incident, "It has since turned out to have ended a job or taken a node out of service.")
    elif latest and incident.resolved_at < latest <= timezone.now():
        reopen(incident, "The fault came back after it was resolved.")


def _count(incident: Incident, attempts: Attempts, faults: Sequence[NodeFault], outages: Sequence[Outage]) -> None:
    incident.attempt_count, incident.fault_count, incident.outage_count = attempts.number, len(faults), len(outages)
    incident.job_loss, incident.loss_estimated = round(attempts.loss, 6), attempts.estimated > 0
    incident.capacity_loss = round(sum(map(downtime, outages)), 6)
    incident.gpu_hours_lost = incident.job_loss + incident.capacity_loss
    empty = not (attempts.number or faults or outages)
    incident.retracted = empty and incident.merged_into_id is None
    incident.is_failure = bool(attempts.infrastructure or faults or outages) and not incident.dismissed
    if empty:
        incident.end = incident.end or max(incident.start, timezone.now())
        return
    members: list[NodeFault | Outage] = [*faults, *outages]
    incident.start = min(filter(None, [attempts.first_fault, *(member.start for member in members)]))
    ends = filter(None, [attempts.last_fault, attempts.last_end, *(member.end for member in members)])
    incident.end = None if attempts.running or any(outage.end is None for outage in outages) else max(ends)
    only_attempts = not outages and all(fault.attempt_id for fault in faults)
    incident.provisional = only_attempts and attempts.running == attempts.number > 0


def _describe(incident: Incident, lead: Lead | None, faults: Sequence[NodeFault], outages: Sequence[Outage]) -> None:
    place = incident.component or incident.node_list or fold_hosts(fault.node.name for fault in faults)
    for name, value in headline_of(lead, faults, outages, place)._asdict().items():
        setattr(incident, name, value)
    incident.lead_id = lead.pk if lead else None


def _kind(incident: Incident, attempts: Attempts, faults: Sequence[NodeFault]) -> Incident.Kind:
    if incident.component or any(fault.excused for fault in faults):
        return Incident.Kind.SHARED
    if incident.node_list:
        return Incident.Kind.NODE
    return Incident.Kind.SHARED if attempts.infrastructure and attempts.owners > 1 else Incident.Kind.JOB
