"""One GPU's history across its nodes: where it was, what it replaced, its faults and its checks."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import F, Max, Q
from more_itertools import map_reduce, unique_everseen
from msgspec import Struct

from attribution.extract.log_lines import parse_node_line
from attribution.masking import sanitize
from attribution.rule_schema import Trait
from attribution.ruleset import RuleSet
from ingest.models import CitedFile, Node, NodeEvent, VersionPeriod
from ingest.readers.health.check import PASSED
from ingest.readers.nodes.versions import VersionKind
from ingest.readers.results import FileKind
from reliability.fleet.findings import WEAK_GPU
from reliability.gpus.identity import Gpu
from reliability.gpus.rma import Rma, rma_history
from reliability.incidents.faults import event_times
from reliability.models import Incident, Verdict
from reliability.nodes.gpus import Tenure, TracedFault, faults_during

MAX_EVENTS_READ = 3000  # of its nodes, the newest first
MAX_LISTED = 200
MAX_TEXT_LENGTH = 500


class GpuStay(Struct):
    """Its time in one slot. `replaced` and `replaced_by` are the ids of the GPUs before and after it there."""

    cluster: str
    node_id: int
    node: str
    uuid: str
    pci: str
    index: int | None
    first_seen: datetime
    last_seen: datetime
    gone: bool
    replaced: str | None
    replaced_by: str | None


class GpuFault(Struct):
    """An incident with a fault of this GPU."""

    incident: int
    node_id: int
    node: str
    time: datetime
    title: str
    sub_domain: str
    status: str
    fix: str


class GpuWeakness(Struct):
    """The latest time that several owners' jobs failed on this GPU more often than chance explains."""

    incident: int
    node: str
    summary: str


class GpuEvent(Struct):
    """A line about this GPU, or a health check that its node passed while it was there."""

    time: datetime
    node: str
    symptom: str
    title: str
    text: str
    count: int
    passed: bool
    log: int
    line: int | None


class GpuHistory(Struct):
    """`id` is its serial number, or else its UUID. Each list is newest first."""

    id: str
    serial: str
    uuids: list[str]
    model: str
    weakness: GpuWeakness | None
    rma: Rma
    rma_history: list[Rma]
    stays: list[GpuStay]
    faults: list[GpuFault]
    checks: list[GpuEvent]
    events: list[GpuEvent]
    complete: bool  # if False, the oldest checks and events were left out


class OwnEvent(NamedTuple):
    tenure: Tenure
    event: NodeEvent
    time: datetime


def gpu_history(gpu: Gpu, rules: RuleSet) -> GpuHistory:
    own, complete = own_events(gpu, ~Q(symptom__in=rules.ids_by_trait[Trait.UNLISTED]), rules)
    listed = map_reduce(
        unique_everseen(own, lambda one: (one.time, one.event.match.text)),  # the same line may be in two files
        lambda one: one.event.stream.kind == FileKind.HEALTH_CHECK,
        lambda one: _gpu_event(one, rules),
    )
    checks, events, updates = listed.get(True, []), listed.get(False, []), rma_history(gpu)
    faults = faults_during(gpu.tenures)
    models = VersionPeriod.objects.filter(node=gpu.last_node, kind=VersionKind.GPU_MODEL)
    then = models.filter(Q(start=None) | Q(start__lte=gpu.tenures[-1].placement.last_seen))
    return GpuHistory(
        id=gpu.id,
        serial=gpu.serial,
        uuids=gpu.uuids,
        model=then.order_by("last_seen").values_list("value", flat=True).last() or "",
        weakness=_weakness(faults),
        rma=updates[0] if updates else Rma(),
        rma_history=updates,
        stays=[_stay(tenure, gpu) for tenure in reversed(gpu.tenures)],
        faults=list(_faults(faults))[::-1],
        checks=checks[:MAX_LISTED],
        events=events[:MAX_LISTED],
        complete=complete and max(len(checks), len(events)) <= MAX_LISTED,
    )


def own_events(gpu: Gpu, wanted: Q, rules: RuleSet) -> tuple[list[OwnEvent], bool]:
    """The events that name its slot while it was there, newest first, and whether all were read."""
    by_machine = map_reduce(gpu.tenures, lambda tenure: _machine(gpu.nodes[tenure.placement.node_id]))
    named = Node.objects.filter(stem__in={stem for _, stem in by_machine})
    tenures = {node.pk: by_machine[_machine(node)] for node in named if _machine(node) in by_machine}
    rows = NodeEvent.objects.filter(wanted, node__in=tenures).select_related("stream")
    events = list(rows.order_by(F("day").desc(nulls_first=True), "-pk")[: MAX_EVENTS_READ + 1])
    citing = CitedFile.objects.filter(stream__in={event.stream_id for event in events if not event.day})
    cited: dict[int, datetime] = dict(citing.values_list("stream").annotate(Max("diagnosis__attempt__when")))
    own, passed = [], rules.findings[PASSED].id
    for event in events[:MAX_EVENTS_READ]:
        device, near = event.match.details.get("device", ""), cited.get(event.stream_id)
        for tenure in tenures[event.node_id or 0]:
            if event.symptom == passed or tenure.is_named_by(device, event.symptom):
                times = event_times(event, event.stream, gpu.nodes[tenure.placement.node_id].cluster, near)
                if (time := times[0] if times else near) and tenure.holds(time):
                    own.append(OwnEvent(tenure, event, time))
    return sorted(own, key=lambda one: (one.time, one.event.pk), reverse=True), len(events) <= MAX_EVENTS_READ


def _machine(node: Node) -> tuple[int, str]:
    return node.cluster_id, node.stem


def _gpu_event(own: OwnEvent, rules: RuleSet) -> GpuEvent:
    event, symptom = own.event, rules.symptom(own.event.symptom)
    return GpuEvent(
        time=own.time,
        node=own.tenure.placement.node,
        symptom=event.symptom,
        title=symptom.title if symptom else event.symptom,
        text=sanitize(parse_node_line(event.match.text).message).strip()[:MAX_TEXT_LENGTH],
        count=event.match.count,
        passed=bool(symptom and symptom.finding == PASSED),
        log=event.stream_id,
        line=event.line,
    )


def _stay(tenure: Tenure, gpu: Gpu) -> GpuStay:
    own = tenure.placement
    in_slot = [other.placement for other in gpu.neighbours if own.is_replaced_by(other.placement)]
    in_slot.sort(key=lambda other: other.first_seen)
    return GpuStay(
        cluster=gpu.nodes[own.node_id].cluster.name,
        node_id=own.node_id,
        node=own.node,
        uuid=own.uuid,
        pci=own.pci,
        index=tenure.number,
        first_seen=own.first_seen,
        last_seen=own.last_seen,
        gone=own.gone,
        replaced=next((other.gpu for other in reversed(in_slot) if other.first_seen < own.first_seen), None),
        replaced_by=next((other.gpu for other in in_slot if other.last_seen > own.last_seen), None),
    )


def _weakness(faults: Sequence[TracedFault]) -> GpuWeakness | None:
    weak = next((fault for _, fault, _ in reversed(faults) if fault.cause == WEAK_GPU), None)
    verdict = Verdict.objects.filter(pk=weak.attempt_id or 0).first() if weak else None
    if not (weak and weak.incident_id and verdict and verdict.finding):
        return None
    return GpuWeakness(weak.incident_id, verdict.finding.node, sanitize(verdict.finding.summary))


def _faults(faults: Sequence[TracedFault]) -> Iterator[GpuFault]:
    found = list(unique_everseen(faults, lambda one: one.fault.incident_id))
    incidents = Incident.objects.in_bulk([one.fault.incident_id for one in found])
    for tenure, fault, time in found:
        incident, place = incidents[fault.incident_id], tenure.placement
        title = sanitize(fault.title)
        yield GpuFault(
            incident.pk, place.node_id, place.node, time, title, fault.sub_domain, incident.status, incident.fix
        )
