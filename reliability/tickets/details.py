"""What a ticket says of an incident. Its JSON form is a public interface: add fields, never rename them."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import Case, F, QuerySet, When
from more_itertools import unique_everseen
from msgspec import Struct

from attribution.enums import EvidenceRole
from attribution.masking import sanitize
from ingest.models import Attempt, GpuLocation
from reliability.incidents.keys import FOLLOW_UP_WINDOW
from reliability.incidents.summaries import downtime
from reliability.models import Incident, NodeFault, Outage, Verdict

MAX_ATTEMPTS = 1000
MAX_LINES = 20
MAX_TIMELINE_ENTRIES = 60
# The attempts whose diagnoses are read for root lines.
MAX_DIAGNOSES = 20


class TicketAttempt(Struct):
    id: int
    job: str
    attempt: int
    name: str
    user: str
    account: str
    outcome: str
    gpus: int | None
    end: datetime | None
    fault_time: datetime
    sub_domain: str
    cause: str
    gpu_hours_lost: float


class TicketOverride(Struct):
    sub_domain: str
    cause: str
    engine_sub_domain: str
    engine_cause: str
    author: str
    reason: str


class TicketOutage(Struct):
    id: int
    node: str
    start: datetime
    end: datetime | None
    reason: str
    gpu_hours_lost: float


class TicketFault(Struct):
    id: int
    node: str
    start: datetime
    title: str
    attempt: int | None


class Device(Struct, frozen=True):
    node: str
    device: str
    uuid: str = ""
    serial: str = ""


class TicketRootLine(Struct):
    title: str
    node: str | None
    time: datetime | None
    file: str
    line: int | None
    log: int | None
    text: str


class TicketTimelineEntry(Struct, order=True):
    time: datetime
    text: str


class TicketNote(Struct):
    author: str
    time: datetime
    text: str


class TicketDetails(Struct):
    """What an incident's own row does not say."""

    attempts: list[TicketAttempt]
    outages: list[TicketOutage]
    faults: list[TicketFault]
    overrides: list[TicketOverride]
    devices: list[Device]
    root_lines: list[TicketRootLine]
    timeline: list[TicketTimelineEntry]
    notes: list[TicketNote]


def details_of(incident: Incident, own: QuerySet[Attempt] | None = None) -> TicketDetails:
    """With `own`, only what those attempts show: outages' reasons, notes and nodes' logs may tell of other jobs."""
    verdicts = incident.verdicts.order_by("grouping__fault_time", "pk")
    faults = incident.faults.select_related("node", "stream").order_by("start", "pk")
    if own is not None:
        verdicts, faults = verdicts.filter(attempt__in=own), faults.filter(attempt__in=own)
    listed = list(verdicts.select_related("attempt", "grouping").defer("attempt__record_json")[:MAX_ATTEMPTS])
    read = verdicts_with_diagnoses(incident, verdicts)
    found, outages = list(faults[:MAX_ATTEMPTS]), incident.outages.select_related("node").order_by("start", "pk")
    attempts = [_attempt(verdict) for verdict in listed]
    down = [_outage(outage, with_reason=own is None) for outage in outages]
    lines = root_lines(read, found)
    notes = incident.notes.all() if own is None else incident.notes.none()
    return TicketDetails(
        attempts=attempts,
        outages=down,
        faults=[TicketFault(f.pk, sanitize(f.node.name), f.start, sanitize(f.title), f.attempt_id) for f in found],
        overrides=_overrides(verdicts, sees_all=own is None),
        devices=_devices(found),
        root_lines=lines,
        timeline=_timeline(incident, lines, attempts, down),
        notes=[TicketNote(note.author, note.created_at, sanitize(note.text)) for note in notes],
    )


def verdicts_with_diagnoses(incident: Incident, verdicts: QuerySet[Verdict]) -> list[Verdict]:
    """The lead and the first few, with their diagnoses."""
    loaded = verdicts.select_related("attempt__diagnosis").prefetch_related("attempt__diagnosis__cited_files")
    return list(dict.fromkeys([*loaded.filter(pk=incident.primary_attempt_id or 0), *loaded[:MAX_DIAGNOSES]]))


def _attempt(verdict: Verdict) -> TicketAttempt:
    attempt = verdict.attempt
    return TicketAttempt(
        id=attempt.pk,
        job=sanitize(attempt.job),
        attempt=attempt.number,
        name=sanitize(attempt.name),
        user=sanitize(attempt.user),
        account=sanitize(attempt.account),
        outcome=attempt.outcome,
        gpus=attempt.gpus,
        end=attempt.end,
        fault_time=verdict.fault_time,
        sub_domain=verdict.sub_domain,
        cause=sanitize(verdict.cause),
        gpu_hours_lost=verdict.gpu_hours_lost,
    )


def _outage(outage: Outage, with_reason: bool) -> TicketOutage:
    reason = sanitize(outage.reason) if with_reason else ""
    return TicketOutage(outage.pk, sanitize(outage.node.name), outage.start, outage.end, reason, downtime(outage))


def _overrides(verdicts: QuerySet[Verdict], sees_all: bool) -> list[TicketOverride]:
    said = F("override__reason")
    reason = said if sees_all else Case(When(override__reason_restricted=False, then=said))
    columns = ("sub_domain", "cause", "attempt__sub_domain", "attempt__cause", "override__author", "reason")
    rows = verdicts.filter(overridden=True).annotate(reason=reason).values_list(*columns).order_by(*columns).distinct()
    return [TicketOverride(*(sanitize(text or "") for text in row)) for row in rows[:MAX_LINES]]


def root_lines(verdicts: Sequence[Verdict], faults: Sequence[NodeFault]) -> list[TicketRootLine]:
    """The same words from the same node are given once."""
    lines: dict[tuple[str | None, str], TicketRootLine] = {}
    for line in _cited(verdicts, faults):
        lines.setdefault((line.node, line.text), line)
    return list(lines.values())[:MAX_LINES]


def _cited(verdicts: Sequence[Verdict], faults: Sequence[NodeFault]) -> Iterator[TicketRootLine]:
    for diagnosis in filter(None, (verdict.attempt.diagnosis for verdict in verdicts)):
        logs = diagnosis.streams_by_file()
        for item in (item for item in diagnosis.answer.evidence if item.role is EvidenceRole.ROOT):
            node = item.node and sanitize(item.node)
            yield TicketRootLine(
                item.title, node, item.time, sanitize(item.file), item.line, logs.get(item.file), item.text
            )
    for fault in (fault for fault in faults if fault.text):
        file = sanitize(fault.stream.path) if fault.stream else ""
        yield TicketRootLine(
            fault.title, sanitize(fault.node.name), fault.start, file, fault.line, fault.stream_id, fault.text
        )


def _devices(faults: Sequence[NodeFault]) -> list[Device]:
    """A slot may have held several GPUs. The one that counts was the last to be seen there before the fault."""
    struck = {(fault.node_id, fault.device): fault for fault in reversed(faults) if fault.device}
    sightings = list(GpuLocation.objects.filter(node__in={node for node, _ in struck}).order_by("first_seen"))
    devices = []
    for (node, device), fault in struck.items():
        there = [one for one in sightings if one.node_id == node and _is_at(one, device)]
        known = [one for one in there if one.first_seen <= fault.start][::-1]
        # Seen only afterwards, it may be the replacement, unless it was seen while this fault lasted.
        known = known or [one for one in there if one.first_seen <= fault.end + FOLLOW_UP_WINDOW]
        same = [one for one in known if one.uuid == known[0].uuid]
        uuid, serial = (next(filter(None, (getattr(one, name) for one in same)), "") for name in ("uuid", "serial"))
        devices.append(Device(sanitize(fault.node.name), device, sanitize(uuid), sanitize(serial)))
    return sorted(devices, key=lambda one: (one.node, one.device))


def _is_at(gpu: GpuLocation, device: str) -> bool:
    return device in (gpu.uuid, str(gpu.index)) or bool(gpu.pci and gpu.pci in device.lower())


def _timeline(
    incident: Incident,
    lines: Sequence[TicketRootLine],
    attempts: Sequence[TicketAttempt],
    outages: Sequence[TicketOutage],
) -> list[TicketTimelineEntry]:
    seen = [
        TicketTimelineEntry(one.time, one.title + (f" on {one.node}" if one.node else "")) for one in lines if one.time
    ]
    # The log and the metrics tell of one fault twice.
    moments = list(unique_everseen(sorted(seen), key=lambda moment: moment.text))
    ends = [TicketTimelineEntry(one.end, f"Job {one.job} ended: {one.outcome}") for one in attempts if one.end]
    down = [TicketTimelineEntry(one.start, f"{one.node} went out of service") for one in outages]
    back = [TicketTimelineEntry(one.end, f"{one.node} came back") for one in outages if one.end]
    for many in (ends, down, back):
        moments += _first_and_last(sorted(many), MAX_TIMELINE_ENTRIES // 4)
    if incident.resolved_at:
        moments.append(TicketTimelineEntry(incident.resolved_at, "Dismissed" if incident.dismissed else "Resolved"))
    return sorted(moments)


def _first_and_last(moments: list[TicketTimelineEntry], most: int) -> list[TicketTimelineEntry]:
    if len(moments) <= most:
        return moments
    last = moments[-1]
    return [
        *moments[: most - 1],
        TicketTimelineEntry(last.time, f"{last.text} (after {len(moments) - most:,} more like it)"),
    ]
