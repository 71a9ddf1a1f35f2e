"""An incident's derived fields: its totals, its nodes and its headline."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from django.db.models import Case, Count, Max, Min, Q, QuerySet, Sum, When, Window
from django.db.models.functions import RowNumber
from django.utils import timezone
from more_itertools import chunked

from attribution.diagnosis import DiagnosisResult
from attribution.enums import INFRASTRUCTURE, Confidence, EvidenceRole, Outcome, SubDomain
from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from attribution.titles import UNNAMED_CAUSE, sub_domain_name, title_at
from ingest.bulk import insert_rows, update_rows
from ingest.models import Node
from reliability import audit
from reliability.causes import cause_title
from reliability.fleet.findings import WEAK_GPU, Finding, with_finding
from reliability.incidents.history import update_auto_resolutions, was_imported_late
from reliability.models import Incident, NodeFault, Outage, Verdict
from reliability.models.incidents import SLOW_CHECK
from reliability.verdicts import NOT_A_FAULT

MAX_PLACE_LENGTH = 60
MAX_REASON_LENGTH = 120
_ACTIONS = {
    SubDomain.APPLICATION.value: "Tell the job's owner.",
    SubDomain.AMBIGUOUS.value: "Check each of the possible causes.",
    SubDomain.UNATTRIBUTED.value: "Collect more evidence if it happens again.",
}


BATCH_SIZE = 1000
DERIVED_FIELDS = [
    *("kind", "sub_domain", "cause", "title", "summary", "action", "confidence", "primary_attempt_id", "component"),
    *("node_list", "start", "end", "attempt_count", "outage_count", "fault_count", "job_loss", "loss_estimated"),
    *("capacity_loss", "gpu_hours_lost", "provisional", "is_failure", "retracted"),
    *("is_history", "auto_resolution", "status", "resolved_at"),
]
_derived_values = attrgetter(*DERIVED_FIELDS)


class PrimaryVerdict(NamedTuple):
    """The verdict that describes an incident best."""

    pk: int
    sub_domain: str
    cause: str
    overridden: bool
    author: str | None  # this and `reason` are from the effective override
    reason: str | None
    body: Any  # of the attempt's diagnosis
    finding: Any  # the verdict's `finding_json`


class IncidentHeadline(NamedTuple):
    sub_domain: str
    cause: str
    confidence: str
    title: str
    summary: str
    action: str


class AttemptTotals(NamedTuple):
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
    overridden: int = 0
    pinned: int = 0
    slowed: int = 0


def update_summaries(cluster_id: int, incident_ids: Collection[int], opened: Collection[int] = ()) -> None:
    """Work out these incidents' derived fields again. Call it in a transaction.

    The incidents in `opened` have members but no row yet, so that a new incident's row is written only once.
    """
    new, blank = set(opened), Incident(start=timezone.now())
    for batch in chunked(sorted(incident_ids), BATCH_SIZE):
        known = [pk for pk in batch if pk not in new]
        incidents = list(Incident.objects.filter(pk__among=known).select_for_update(no_key=True).order_by("pk"))
        incidents += [_copy_with_id(blank, pk) for pk in batch if pk in new]
        _save(cluster_id, _derive(cluster_id, incidents), new)


def attempt_totals(verdicts: QuerySet[Verdict]) -> dict[int, AttemptTotals]:
    rows = verdicts.values_list("grouping__incident")
    totals = rows.annotate(
        number=Count("pk"),
        running=Count("pk", filter=Q(attempt__outcome=Outcome.RUNNING)),
        infrastructure=Count("pk", filter=Q(sub_domain__in=INFRASTRUCTURE)),
        estimated=Count("pk", filter=Q(grouping__loss_estimated=True)),
        loss=Sum("grouping__gpu_hours_lost"),
        first_fault=Min("fault_time"),
        last_fault=Max("fault_time"),
        last_end=Max("when"),
        named=Max("component"),
        owners=Count("attempt__user", distinct=True),
        any_id=Min("pk"),
        with_override=Count("pk", filter=Q(overridden=True)),
        pinned=Count("pk", filter=Q(grouping__pinned=True)),
        slowed=Count("pk", filter=Q(is_slowdown=True)),
    )
    return {pk: AttemptTotals(*rest) for pk, *rest in totals}


def primary_verdicts(verdicts: QuerySet[Verdict]) -> dict[int, PrimaryVerdict]:
    """By incident. Prefers infrastructure, then a reviewer's answer, then the surest, then the earliest."""
    confidence = Case(*(When(attempt__confidence=word, then=rank) for rank, word in enumerate(Confidence)))
    first = Case(When(sub_domain__in=INFRASTRUCTURE, then=0), default=1)
    earliest = ("fault_time", "attempt__job", "attempt__number")
    order: list[Case | str] = [first, "-overridden", "-component", confidence, *earliest]
    ranked = verdicts.annotate(rank=Window(RowNumber(), "grouping__incident", order))
    return _read_primary_verdicts(list(ranked.filter(rank=1).values_list("pk", flat=True)))


def headline_of(
    primary: PrimaryVerdict | None, faults: Sequence[NodeFault], outages: Sequence[Outage], place: str
) -> IncidentHeadline:
    """Describe an incident by one of its members: prefer an infrastructure fault, then a reviewer's answer."""
    place = _shortened(place, MAX_PLACE_LENGTH)
    candidates = [(primary.overridden, _verdict_headline(primary, place))] if primary else []
    # A swap alone does not say why its replica was lost.
    telling = sorted(faults, key=lambda fault: (bool(fault.swap_id and fault.is_unproven), bool(fault.swap_id)))
    candidates += [(False, _fault_headline(fault, place, primary)) for fault in telling[:1]]
    candidates += [
        (bool(outage.override and outage.override.sub_domain), _outage_headline(outage, place)) for outage in outages
    ]
    return min(candidates, key=lambda one: (one[1].sub_domain not in INFRASTRUCTURE, not one[0]))[1]


def cause_in_words(sub_domain: str, cause: str) -> str:
    if sub_domain == SubDomain.UNATTRIBUTED:
        return "Unexplained hang" if cause == "hang" else "Unexplained failure"
    return f"{sub_domain_name(sub_domain)} fault" if cause in ("", UNNAMED_CAUSE) else sanitize(cause_title(cause))


def reopen(incident: Incident, reason: str) -> None:
    before = {"status": incident.status, "dismissed": incident.dismissed}
    incident.status, incident.dismissed, incident.resolved_at = Incident.Status.OPEN, False, None
    incident.revision += 1
    incident.save(update_fields=["status", "dismissed", "resolved_at", "revision"])
    changes = audit.differences(before, {"status": incident.status, "dismissed": False})
    audit.record(None, "incident.reopened", f"Reopened {incident}.", reason=reason, changes=changes, incident=incident)


def downtime(outage: Outage) -> float:
    """The GPU-hours that an outage has cost so far."""
    return max((outage.end or timezone.now()) - outage.start, timedelta()) / timedelta(hours=1) * (outage.gpus or 0)


def _verdict_headline(primary: PrimaryVerdict, place: str) -> IncidentHeadline:
    if primary.overridden and primary.author is not None:
        return _override_headline(primary.sub_domain, primary.cause, primary.author, primary.reason or "", place)
    finding = primary.finding and msgspec.convert(primary.finding, Finding)
    answer = with_finding(msgspec.convert(primary.body, DiagnosisResult), finding)
    roots = [item.title for item in answer.evidence if item.role is EvidenceRole.ROOT]
    if primary.sub_domain in NOT_A_FAULT and (slow := answer.slowdown):
        confidence = Confidence.MEDIUM if slow.sub_domain in INFRASTRUCTURE else Confidence.LOW
        return IncidentHeadline(
            slow.sub_domain, slow.cause, confidence, title_at(slow.title, place), slow.summary, slow.action
        )
    title = (
        roots[0]
        if roots and answer.cause not in ("several_causes", WEAK_GPU)
        else cause_in_words(primary.sub_domain, primary.cause)
    )
    return IncidentHeadline(
        primary.sub_domain, primary.cause, answer.confidence, title_at(title, place), answer.summary, answer.action
    )


def _override_headline(sub_domain: str, cause: str, author: str, reason: str, place: str) -> IncidentHeadline:
    title = title_at(cause_in_words(sub_domain, cause), place)
    action = _ACTIONS.get(sub_domain, f"Have {title_at('the fault', place)} repaired, and record the fix.")
    summary = f"{title}, according to {author}" + (f": {sanitize(reason)}" if reason else ".")
    return IncidentHeadline(sub_domain, cause, Confidence.HIGH, title, summary, action)


def _fault_headline(fault: NodeFault, place: str, primary: PrimaryVerdict | None) -> IncidentHeadline:
    is_unclear = primary and primary.sub_domain in (SubDomain.AMBIGUOUS, SubDomain.UNATTRIBUTED)
    jobs = "It may be why a job failed." if is_unclear else "No job is known to have failed because of it."
    title = title_at(fault.title, place)
    summary = fault.summary or f"{title}. {jobs}"
    action = "Check what these nodes share before draining any of them." if fault.is_shared else fault.action
    return IncidentHeadline(fault.sub_domain, fault.cause, fault.confidence, title, summary, action)


def _outage_headline(outage: Outage, place: str) -> IncidentHeadline:
    if (override := outage.override) and override.sub_domain:
        return _override_headline(
            override.sub_domain, override.cause or UNNAMED_CAUSE, override.author, override.reason, place
        )
    reason = sanitize(outage.reason).strip()
    summary = f"{outage.node.name} {'was' if outage.end else 'is'} out of service" + (f": {reason}" if reason else ".")
    action = "Record the fix." if outage.end else f"Repair {outage.node.name}, and record the fix."
    title = title_at("Outage", place) + (f": {_shortened(reason, MAX_REASON_LENGTH)}" if reason else "")
    return IncidentHeadline(outage.sub_domain, outage.cause or "unknown", "", title, summary, action)


def _copy_with_id(blank: Incident, pk: int) -> Incident:
    """Copying a model takes a fraction of the time that working out its defaults does."""
    incident = copy(blank)
    incident.pk = pk
    return incident


def _derive(cluster_id: int, incidents: Sequence[Incident]) -> list[tuple[Incident, list[Node]]]:
    """Set the derived fields in memory. Returns the incidents that changed, each with its nodes at fault."""
    ids = [incident.pk for incident in incidents]
    attempts = attempt_totals(Verdict.objects.filter(grouping__incident__among=ids))
    # Most incidents have one attempt, which needs no ranking.
    primaries = _read_primary_verdicts([totals.any_id for totals in attempts.values() if totals.number == 1])
    if several := [pk for pk, totals in attempts.items() if totals.number > 1]:
        primaries |= primary_verdicts(Verdict.objects.filter(grouping__incident__among=several))
    faults, outages = defaultdict(list), defaultdict(list)
    for fault in NodeFault.objects.filter(incident__among=ids).select_related("node").order_by("start", "symptom"):
        faults[fault.incident_id].append(fault)
    in_incidents = Outage.objects.filter(grouping__incident__among=ids)
    for outage in in_incidents.select_related("node", "override", "grouping").order_by("start"):
        outages[outage.incident_id].append(outage)
    before, nodes = {incident.pk: _derived_values(incident) for incident in incidents}, {}
    for incident in incidents:
        pk, totals = incident.pk, attempts.get(incident.pk, AttemptTotals())
        # A shared part still binds its outages after a reviewer has overridden the attempts that named it.
        component = totals.component or (incident.component if len(outages[pk]) > 1 else "")
        nodes[pk] = _nodes_at_fault(component, faults[pk], outages[pk])
        _reopen_if_needed(incident, totals, faults[pk], outages[pk])
        _set_totals(incident, totals, faults[pk], outages[pk])
        if pk in primaries or faults[pk] or outages[pk]:
            incident.node_list, incident.component = fold_hosts(node.name for node in nodes[pk]), component
            _set_headline(incident, primaries.get(pk), faults[pk], outages[pk])
            incident.kind = _kind(incident, totals, faults[pk])
        incident.is_history = _is_history(incident, totals, faults[pk], outages[pk])
    recovered = {pk for pk, own in faults.items() if pk and own and all(fault.recovered_at for fault in own)}
    update_auto_resolutions(cluster_id, incidents, recovered)
    return [(one, nodes[one.pk]) for one in incidents if before[one.pk] != _derived_values(one)]


def _save(cluster_id: int, changed: Sequence[tuple[Incident, list[Node]]], new: Collection[int]) -> None:
    rows = [(incident.pk, *_derived_values(incident)) for incident, _ in changed]
    known = [row for row in rows if row[0] not in new]
    insert_rows(Incident, ("id", *DERIVED_FIELDS, "cluster"), ((*row, cluster_id) for row in rows if row[0] in new))
    update_rows(Incident, DERIVED_FIELDS, known)
    link = Incident.nodes.through
    if known:
        link.objects.filter(incident__among=[row[0] for row in known]).delete()
    insert_rows(link, ("incident", "node"), ((incident.pk, node.pk) for incident, nodes in changed for node in nodes))


def _read_primary_verdicts(attempt_ids: Collection[int]) -> dict[int, PrimaryVerdict]:
    if not attempt_ids:
        return {}
    own = ("pk", "sub_domain", "cause", "overridden")
    related = ("override__author", "override__reason", "attempt__diagnosis__body", "finding_json")
    rows = Verdict.objects.filter(pk__among=attempt_ids).values_list("grouping__incident", *own, *related)
    return {incident: PrimaryVerdict(*rest) for incident, *rest in rows}


def _nodes_at_fault(component: str, faults: Sequence[NodeFault], outages: Sequence[Outage]) -> list[Node]:
    nodes = [fault.node for fault in faults if fault.node and not (fault.is_shared or fault.is_unproven)]
    nodes += [] if component else [outage.node for outage in outages]
    # One machine may be known by several names.
    return list({node.stem: node for node in sorted(nodes, key=lambda n: (n.name == n.stem, n.name))}.values())


def _is_history(
    incident: Incident, attempts: AttemptTotals, faults: Sequence[NodeFault], outages: Sequence[Outage]
) -> bool:
    """An incident that a reviewer's override, merge or split has shaped is the reviewer's to resolve."""
    pinned = attempts.pinned or any(fault.pinned for fault in faults) or any(one.grouping.pinned for one in outages)
    reviewed = attempts.overridden or (pinned and not incident.auto_resolution)
    return bool(attempts.number or faults or outages) and was_imported_late(incident) and not reviewed


def _reopen_if_needed(
    incident: Incident, attempts: AttemptTotals, faults: Sequence[NodeFault], outages: Sequence[Outage]
) -> None:
    if incident.resolved_at is None or incident.auto_resolution:
        return
    # A node that is still slow in a later health check was not mended. A dismissal says that it is slow by design.
    seen = (fault.end if fault.symptom == SLOW_CHECK and not incident.dismissed else fault.start for fault in faults)
    latest = max(filter(None, [attempts.last_fault, *seen]), default=None)
    if incident.dismissed and (attempts.infrastructure or outages):
        reopen(incident, "It has since turned out to have ended a job or taken a node out of service.")
    elif latest and incident.resolved_at < latest <= timezone.now():
        reopen(incident, "The fault came back after it was resolved.")


def _set_totals(
    incident: Incident, attempts: AttemptTotals, faults: Sequence[NodeFault], outages: Sequence[Outage]
) -> None:
    incident.attempt_count, incident.fault_count, incident.outage_count = attempts.number, len(faults), len(outages)
    incident.job_loss = round(attempts.loss + sum(fault.gpu_hours_lost for fault in faults), 6)
    incident.loss_estimated = attempts.estimated > 0 or any(fault.loss_estimated for fault in faults)
    incident.capacity_loss = round(sum(map(downtime, outages)), 6)
    incident.gpu_hours_lost = incident.job_loss + incident.capacity_loss
    empty = not (attempts.number or faults or outages)
    incident.retracted = empty and incident.merged_into_id is None
    is_proven = any(not fault.is_unproven for fault in faults)
    incident.is_failure = bool(attempts.infrastructure or is_proven or outages) and not incident.dismissed
    if empty:
        incident.end = incident.end or max(incident.start, timezone.now())
        return
    members: list[NodeFault | Outage] = [*faults, *outages]
    incident.start = min(filter(None, [attempts.first_fault, *(member.start for member in members)]))
    ends = filter(None, [attempts.last_fault, attempts.last_end, *(member.end for member in members)])
    recoveries = [fault.recovered_at for fault in faults if fault.recovered_at]
    incident.end = (
        None if attempts.running or any(outage.end is None for outage in outages) else max([*ends, *recoveries])
    )
    only_attempts = not outages and all(fault.attempt_id for fault in faults)
    incident.provisional = only_attempts and attempts.running == attempts.number > attempts.slowed


def _set_headline(
    incident: Incident, primary: PrimaryVerdict | None, faults: Sequence[NodeFault], outages: Sequence[Outage]
) -> None:
    place = incident.component or incident.node_list or fold_hosts(one.node.name for one in faults if one.node)
    for name, value in headline_of(primary, faults, outages, place)._asdict().items():
        setattr(incident, name, value)
    incident.primary_attempt_id = primary.pk if primary else None


def _kind(incident: Incident, attempts: AttemptTotals, faults: Sequence[NodeFault]) -> Incident.Kind:
    if incident.component or any(fault.is_shared for fault in faults):
        return Incident.Kind.SHARED
    if incident.node_list:
        return Incident.Kind.NODE
    if not attempts.number and any(fault.swap_id for fault in faults):
        return Incident.Kind.SWAP
    if attempts.slowed == attempts.number and (attempts.slowed or faults):
        return Incident.Kind.SLOWDOWN
    return Incident.Kind.SHARED if attempts.infrastructure and attempts.owners > 1 else Incident.Kind.JOB


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
