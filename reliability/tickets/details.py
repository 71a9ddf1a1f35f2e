"""The data in an incident's ticket. Its JSON form is a public interface: add fields, never rename them."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import Case, F, QuerySet, When
from more_itertools import unique_everseen
from msgspec import Struct

from attribution.enums import EvidenceRole
from attribution.masking import sanitize
from attribution.titles import outcome_name
from ingest.models import Attempt, GpuLocation
from reliability.fleet.check_faults import ComparedCheck, checks_behind
from reliability.fleet.stragglers import SlowedJob, slowed_in
from reliability.incidents.keys import FOLLOW_UP_WINDOW
from reliability.incidents.moves import Move, moves_of_incident
from reliability.incidents.summaries import downtime
from reliability.models import Incident, NodeFault, Outage, Verdict
from reliability.probes.swaps import ListedSwap, swaps_in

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
    edited_at: datetime | None


class TicketMove(Struct):
    """Attempts that an override moved from one incident to another, or to none. `attempt` and `job` name one."""

    from_incident: int
    to_incident: int | None
    attempts: int
    attempt: int
    job: str
    author: str


class TicketDetails(Struct):
    """Everything in a ticket that is not in the incident's own row."""

    attempts: list[TicketAttempt]
    outages: list[TicketOutage]
    faults: list[TicketFault]
    overrides: list[TicketOverride]
    devices: list[Device]
    root_lines: list[TicketRootLine]
    timeline: list[TicketTimelineEntry]
    notes: list[TicketNote]
    moves: list[TicketMove]
    slowdowns: list[SlowedJob]
    checks: list[ComparedCheck]
    swaps: list[ListedSwap]


def details_of(incident: Incident, own: QuerySet[Attempt] | None = None) -> TicketDetails:
    """With `own`, include only those attempts' evidence. Outage reasons, notes and node logs may reveal other jobs."""
    verdicts = incident.verdicts.order_by("grouping__fault_time", "pk")
    faults = incident.faults.exclude(node=None).select_related("node", "stream").order_by("start", "pk")
    if own is not None:
        verdicts, faults = verdicts.filter(attempt__in=own), faults.filter(attempt__in=own)
    listed = list(verdicts.select_related("attempt", "grouping").defer("attempt__record_json")[:MAX_ATTEMPTS])
    diagnosed = verdicts_with_diagnoses(incident, verdicts)
    listed_faults, outages = (
        list(faults[:MAX_ATTEMPTS]),
        incident.outages.select_related("node").order_by("start", "pk"),
    )
    attempts = [_attempt(verdict) for verdict in listed]
    down = [_outage(outage, with_reason=own is None) for outage in outages]
    lines = root_lines(diagnosed, listed_faults)
    notes = incident.notes.all() if own is None else incident.notes.none()
    return TicketDetails(
        attempts=attempts,
        outages=down,
        faults=[
            TicketFault(f.pk, sanitize(f.node_name), f.start, sanitize(f.title), f.attempt_id) for f in listed_faults
        ],
        overrides=_overrides(verdicts, sees_all=own is None),
        devices=_devices(listed_faults),
        root_lines=lines,
        timeline=_timeline(incident, lines, attempts, down),
        notes=[TicketNote(note.author, note.created_at, sanitize(note.text), note.edited_at) for note in notes],
        moves=list(map(_move, moves_of_incident(incident))) if own is None else [],
        slowdowns=slowed_in(incident.pk, own),
        checks=checks_behind(listed_faults),
        swaps=swaps_in(incident.pk, own),
    )


def verdicts_with_diagnoses(incident: Incident, verdicts: QuerySet[Verdict]) -> list[Verdict]:
    """The verdicts of the lead attempt and of the first few attempts, with their diagnoses loaded."""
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
        gpu_hours_lost=verdict.grouping.gpu_hours_lost,
    )


def _outage(outage: Outage, with_reason: bool) -> TicketOutage:
    reason = sanitize(outage.reason) if with_reason else ""
    return TicketOutage(outage.pk, sanitize(outage.node.name), outage.start, outage.end, reason, downtime(outage))


def _move(move: Move) -> TicketMove:
    attempt, target = move.verdict.attempt, move.target.pk if move.target else None
    return TicketMove(move.source.pk, target, move.attempts, attempt.pk, sanitize(attempt.job), move.override.author)


def _overrides(verdicts: QuerySet[Verdict], sees_all: bool) -> list[TicketOverride]:
    given_reason = F("override__reason")
    reason = given_reason if sees_all else Case(When(override__reason_restricted=False, then=given_reason))
    columns = ("sub_domain", "cause", "attempt__sub_domain", "attempt__cause", "override__author", "reason")
    rows = verdicts.filter(overridden=True).annotate(reason=reason).values_list(*columns).order_by(*columns).distinct()
    return [TicketOverride(*(sanitize(text or "") for text in row)) for row in rows[:MAX_LINES]]


def root_lines(verdicts: Sequence[Verdict], faults: Sequence[NodeFault]) -> list[TicketRootLine]:
    """The root lines of the diagnoses and node faults. The same text from the same node appears once."""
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
            fault.title, sanitize(fault.node_name), fault.start, file, fault.line, fault.stream_id, fault.text
        )


def _devices(faults: Sequence[NodeFault]) -> list[Device]:
    """The faulty devices. A slot may have held several GPUs, so take the last GPU seen there before the fault."""
    fault_by_slot = {(fault.node_id, fault.device): fault for fault in reversed(faults) if fault.device}
    sightings = list(GpuLocation.objects.filter(node__in={node for node, _ in fault_by_slot}).order_by("first_seen"))
    devices = []
    for (node, device), fault in fault_by_slot.items():
        in_slot = [gpu for gpu in sightings if gpu.node_id == node and _is_at(gpu, device)]
        known = [gpu for gpu in in_slot if gpu.first_seen <= fault.start][::-1]
        # A GPU that was first seen later may be the replacement, unless it was seen during the fault.
        known = known or [gpu for gpu in in_slot if gpu.first_seen <= fault.end + FOLLOW_UP_WINDOW]
        same = [gpu for gpu in known if gpu.uuid == known[0].uuid]
        uuid, serial = (next(filter(None, (getattr(gpu, name) for gpu in same)), "") for name in ("uuid", "serial"))
        devices.append(Device(sanitize(fault.node_name), device, sanitize(uuid), sanitize(serial)))
    return sorted(devices, key=lambda gpu: (gpu.node, gpu.device))


def _is_at(gpu: GpuLocation, device: str) -> bool:
    return device in (gpu.uuid, str(gpu.index)) or bool(gpu.pci and gpu.pci in device.lower())


def _timeline(
    incident: Incident,
    lines: Sequence[TicketRootLine],
    attempts: Sequence[TicketAttempt],
    outages: Sequence[TicketOutage],
) -> list[TicketTimelineEntry]:
    seen = [
        TicketTimelineEntry(item.time, item.title + (f" on {item.node}" if item.node else ""))
        for item in lines
        if item.time
    ]
    # The log and the metrics may both report the same fault.
    entries = list(unique_everseen(sorted(seen), key=lambda entry: entry.text))
    ends = [
        TicketTimelineEntry(item.end, f"Job {item.job} ended: {outcome_name(item.outcome).lower()}")
        for item in attempts
        if item.end
    ]
    down = [TicketTimelineEntry(item.start, f"{item.node} went out of service") for item in outages]
    back = [TicketTimelineEntry(item.end, f"{item.node} came back") for item in outages if item.end]
    for group in (ends, down, back):
        entries += _first_and_last(sorted(group), MAX_TIMELINE_ENTRIES // 4)
    if incident.resolved_at and not incident.auto_resolution:
        entries.append(TicketTimelineEntry(incident.resolved_at, "Dismissed" if incident.dismissed else "Resolved"))
    return sorted(entries)


def _first_and_last(entries: list[TicketTimelineEntry], limit: int) -> list[TicketTimelineEntry]:
    if len(entries) <= limit:
        return entries
    last = entries[-1]
    return [
        *entries[: limit - 1],
        TicketTimelineEntry(last.time, f"{last.text} (after {len(entries) - limit:,} more like it)"),
    ]
