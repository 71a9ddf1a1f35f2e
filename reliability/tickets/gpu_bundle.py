"""The zip archive for one GPU's warranty claim: what happened to it in each of its slots, and to no other GPU."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import IO

from django.db.models import Q
from more_itertools import chunked, map_reduce, unique_everseen

from attribution.enums import EvidenceRole
from attribution.extract.log_lines import parse_node_line
from attribution.masking import sanitize
from attribution.rule_schema import Trait
from attribution.ruleset import RuleSet
from attribution.times import Clock
from ingest.clusters import stem_of
from ingest.models import Attempt, MetricSeries, Node, Stream, VersionPeriod
from ingest.readers.health import nvidia_smi
from ingest.readers.health.check import IDENTIFIED, PASSED
from ingest.readers.nodes.records import PCI_ADDRESS
from ingest.readers.nodes.versions import KIND_NAMES, VersionKind
from ingest.readers.results import FileKind
from ingest.store.lines import MaskedLine, read_lines
from reliability.fleet.findings import WEAK_GPU
from reliability.gpus.history import GpuHistory, OwnEvent, gpu_history, own_events
from reliability.gpus.identity import Gpu
from reliability.nodes.gpus import Tenure, faults_during
from reliability.tickets.bundle import (
    MAX_CITED_LINES,
    MAX_FILES,
    REMOVED,
    TIME_MARGIN,
    Anonymizer,
    FaultExtent,
    excerpt,
    metrics_csv,
    numbered,
    write_archive,
)
from reliability.tickets.markup import in_utc

MAX_EVENTS_OF_A_FILE = 10 * MAX_CITED_LINES
MAX_SECTION_LINES = 600  # nvidia-smi -q prints about 300 for a GPU
_UUID = re.compile(r"GPU-[0-9a-f]+(?:-[0-9a-f]+)*")
_INDEX = re.compile(r"\bGPU ?#?(\d{1,2})\b(?![:.]\w)")


def write_gpu_bundle(gpu: Gpu, rules: RuleSet, into: IO[bytes]) -> None:
    write_archive(f"gpu-{gpu.id}", _files(gpu, rules), into)


def _files(gpu: Gpu, rules: RuleSet) -> Iterator[tuple[str, bytes]]:
    names = set(Node.objects.filter(stem__in={node.stem for node in gpu.nodes.values()}).values_list("name", flat=True))
    anonymizers = [Anonymizer(cluster, names) for cluster in {node.cluster_id for node in gpu.nodes.values()}]

    def anonymize(text: str) -> str:
        return reduce(lambda cleaned, anonymizer: anonymizer(cleaned), anonymizers, sanitize(text))

    history, contents = gpu_history(gpu, rules), []
    troubles = _troubles(gpu, rules)
    by_stream = map_reduce([*troubles, *_reports(gpu, troubles, rules)], lambda own: own.event.stream)
    for stream, events in list(by_stream.items())[:MAX_FILES]:
        if lines := _own_lines(gpu, stream, events[:MAX_EVENTS_OF_A_FILE], names):
            # The file's path is not used, because it may hold a user's or another node's name.
            name = f"evidence/{stream.pk}-{stream.kind.replace(' ', '-')}.txt"
            nodes = ", ".join(sorted({own.tenure.placement.node for own in events}))
            contents.append(
                f"{name}: {stream.format if stream.kind == FileKind.HEALTH_CHECK else stream.kind} of {nodes}"
            )
            cited = {own.event.line for own in troubles if own.event.stream_id == stream.pk and own.event.line}
            yield name, anonymize("\n".join(numbered(lines, cited))).encode() + b"\n"
    if metrics := _metrics(gpu, history):
        contents.append("metrics.csv: its metrics from an hour before each fault to an hour after")
        yield "metrics.csv", metrics
    yield "README.txt", anonymize("\n".join(_readme(gpu, history, troubles, contents))).encode() + b"\n"


def _troubles(gpu: Gpu, rules: RuleSet) -> list[OwnEvent]:
    routine = [*rules.ids_by_trait[Trait.UNLISTED], rules.findings[PASSED].id]
    return [
        own
        for own in own_events(gpu, ~Q(symptom__in=routine), rules)[0]
        if _is_own(own.event.match.text, gpu, own.tenure)
    ]


def _reports(gpu: Gpu, troubles: Sequence[OwnEvent], rules: RuleSet) -> list[OwnEvent]:
    """Where its part begins in each nvidia-smi report that shows trouble, and in the last one from each slot."""
    identities = own_events(gpu, Q(symptom=rules.findings[IDENTIFIED].id, stream__kind=FileKind.HEALTH_CHECK), rules)[0]
    starts = [own for own in identities if own.event.match.rule == nvidia_smi.TOOL]
    troubled = {(own.event.stream_id, own.time) for own in troubles}
    latest = list(unique_everseen(starts, lambda own: id(own.tenure)))
    return [own for own in starts if (own.event.stream_id, own.time) in troubled or own in latest]


def _own_lines(gpu: Gpu, stream: Stream, events: Sequence[OwnEvent], names: set[str]) -> list[MaskedLine]:
    """A report in JSON may hold every GPU on one line, so of other reports only the finding's own words are taken."""
    if stream.kind == FileKind.METRICS:
        return []
    lines: dict[int, MaskedLine] = {}
    for same_slot in map_reduce(events, lambda own: id(own.tenure)).values():
        tenure = same_slot[0].tenure
        if stream.kind == FileKind.SYSLOG:
            found = list(_log_lines(stream, same_slot, gpu.nodes[tenure.placement.node_id], names))
        else:
            found = [line for own in same_slot if "uuid" in own.event.match.details for line in _section(stream, own)]
        lines |= {line.number: line for line in found if _is_own(line.text, gpu, tenure)}
    return [lines[number] for number in sorted(lines)]


def _log_lines(stream: Stream, events: Sequence[OwnEvent], node: Node, names: set[str]) -> Iterator[MaskedLine]:
    """Its events' lines, and the system's lines near them that name it or its slot while it was there."""
    tenure, zone = events[0].tenure, node.cluster.zone
    marks = [mark.lower() for mark in (tenure.placement.pci, tenure.placement.uuid, tenure.placement.serial) if mark]
    for some in chunked(events, MAX_CITED_LINES):
        cited, clock = {own.event.line for own in some if own.event.line}, Clock(zone, some[0].time.timestamp())
        extent = FaultExtent({name for name in names if stem_of(name) == node.stem}, some[-1].time, some[0].time, zone)
        for line in excerpt(stream, cited, extent):
            seconds = clock.resolve(parse_node_line(line.text).stamp)
            was_there = seconds is not None and tenure.holds(datetime.fromtimestamp(seconds, UTC))
            if line.number in cited or (was_there and any(mark in line.text.lower() for mark in marks)):
                yield line


def _section(stream: Stream, start: OwnEvent) -> Iterator[MaskedLine]:
    """Its part of `nvidia-smi -q`, without the list of processes. pdsh may have mixed other nodes' lines in."""
    first, host, in_processes = start.event.line or 1, start.event.match.node, False
    for line in read_lines(stream, first, first + MAX_SECTION_LINES):
        prefix = nvidia_smi.HOST_PREFIX.match(line.text)
        text = line.text[prefix.end() if prefix else 0 :].expandtabs(4)
        if not text.strip() or (prefix and prefix[1]) != host:
            continue
        if line.number > first and not text.startswith(" "):
            return
        if not text.startswith(" " * 5):
            in_processes = text.strip().startswith(("Processes", "Accounted Processes"))
        if not in_processes:
            yield line


def _is_own(text: str, gpu: Gpu, tenure: Tenure) -> bool:
    """Whether the text names no other GPU."""
    others = [one.placement for one in gpu.neighbours]
    slots = {one.pci for one in others if one.node_id == tenure.placement.node_id} - {tenure.placement.pci}
    return (
        slots.isdisjoint(PCI_ADDRESS.findall(text.lower()))
        and not any(one.serial and one.serial in text for one in others)
        and (not gpu.uuids or set(gpu.uuids).issuperset(_UUID.findall(text)))
        and (tenure.number is None or all(int(index) == tenure.number for index in _INDEX.findall(text)))
    )


def _metrics(gpu: Gpu, history: GpuHistory) -> bytes:
    margin, times = TIME_MARGIN.total_seconds(), [fault.time.timestamp() for fault in history.faults[:MAX_FILES]]
    near = Q(Q(pk__in=[]), *(Q(last__gte=time - margin, first__lte=time + margin) for time in times), _connector=Q.OR)
    of_nodes = (
        MetricSeries.objects.filter(near, node__in=gpu.nodes).select_related("node").order_by("first", "name", "pk")
    )
    own = (one for one in of_nodes.iterator(100) if (one.labels.get("UUID") or one.labels.get("uuid")) in gpu.uuids)
    return metrics_csv(own, lambda sampled: any(abs(sampled - time) <= margin for time in times))


def _readme(gpu: Gpu, history: GpuHistory, troubles: Sequence[OwnEvent], contents: Sequence[str]) -> Iterator[str]:
    yield f"GPU with serial number {gpu.serial}" if gpu.serial else "GPU whose serial number is not known"
    yield from filter(None, [history.model, *gpu.uuids])
    yield history.rma.title + (f", reference {history.rma.reference}" if history.rma.reference else "")
    zones = ", ".join(sorted({node.cluster.timezone for node in gpu.nodes.values()}))
    yield f"Times that the logs give without a zone are in {zones}."
    sections = {
        "Where it was": [
            f"{stay.node}{f' at PCI {stay.pci}' if stay.pci else ''}: "
            f"seen from {in_utc(stay.first_seen)} to {in_utc(stay.last_seen)}"
            for stay in reversed(history.stays)
        ],
        "Faults": [
            f"{in_utc(fault.time)} in {fault.node}: {fault.title}{_versions_at(fault.node_id, fault.time)}"
            for fault in reversed(history.faults)
        ],
        "What health checks and metrics found": [
            f"{in_utc(own.time)} in {own.tenure.placement.node}: {own.event.match.text}"
            for own in reversed(troubles)
            if own.event.stream.kind != FileKind.SYSLOG
        ],
        "Errors that jobs met on it": [*([history.weakness.summary] if history.weakness else []), *_job_errors(gpu)],
        "Files": contents or ["No evidence file tells of this GPU."],
    }
    for heading, lines in sections.items():
        if lines:
            yield from ("", heading, *(f"  {line}" for line in lines))
    yield from (
        "",
        f"A line that shows trouble has > after its number. Secrets are masked, and {REMOVED} replaces a name.",
    )
    if not history.complete:
        yield "Its nodes have logged so much that the oldest events are left out."


def _job_errors(gpu: Gpu) -> Iterator[str]:
    """A weak GPU leaves nothing in its node's log, so the jobs' errors are its evidence."""
    weak = [one for one in faults_during(gpu.tenures) if one.fault.cause == WEAK_GPU][-MAX_FILES:]
    attempts = Attempt.objects.select_related("diagnosis").in_bulk([one.fault.attempt_id for one in weak])
    for tenure, fault, time in weak:
        diagnosis = attempts[fault.attempt_id].diagnosis if fault.attempt_id in attempts else None
        for item in diagnosis.answer.evidence[:1] if diagnosis else ():
            if item.role is EvidenceRole.ROOT and _is_own(item.text, gpu, tenure):
                yield f"{in_utc(time)} in {tenure.placement.node}: {item.text}"


def _versions_at(node_id: int, time: datetime) -> str:
    held = VersionPeriod.objects.filter(Q(start=None) | Q(start__lte=time), Q(end=None) | Q(end__gt=time), node=node_id)
    known = [f"{KIND_NAMES[one.kind]} {one.value}" for one in held.exclude(kind=VersionKind.GPU_MODEL).order_by("kind")]
    return f" ({', '.join(known)})" if known else ""
