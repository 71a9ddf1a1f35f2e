"""The zip archive for a vendor: the evidence of one fault on its own nodes, with people's names removed."""

import csv
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from hashlib import sha256
from typing import IO, NamedTuple

import msgspec
from django.contrib.auth import get_user_model
from django.db.models import Max, Q

from attribution.extract.log_lines import parse_node_line
from attribution.hostlist import short_host
from attribution.masking import sanitize
from attribution.times import Clock, Timestamp
from ingest.models import Attempt, CitedFile, MetricSeries, Node, NodeLogCoverage, NodeState, Stream
from ingest.readers.health.nvidia_smi import HOST_PREFIX
from ingest.readers.node_logs import parse_log_entry
from ingest.readers.results import FileKind
from ingest.store.lines import MaskedLine, read_lines
from reliability.incidents.summaries import cause_in_words
from reliability.models import Incident
from reliability.tickets.details import TicketDetails, details_of, verdicts_with_diagnoses
from reliability.tickets.markup import in_utc

REMOVED = "[name]"
# Patterns that find a name by its position, even a name that no job record has. Each keeps its first group.
_NAME_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"""(/(?i:home\w*|users?)/)[^\s/"']+""",
        r"""(\b(?i:user(?:name)?|logname|ruser|acct|account|owner|[aefs]{0,2}uid|comm)["']?(?:=|: )["']?)[^\s,;"')]+""",
        r"(\bpid=[^\s,]+, name=)[^\s,]+",  # of the process that met an Xid
        r"(\b(?:uid_|user-|for user ))[\w.-]+",
        r"(^|[\s\[<(])[A-Za-z_][\w.-]*(?=@\w)",  # a shell's prompt, or an e-mail address
    )
]

TIME_MARGIN = timedelta(hours=1)
MAX_WHOLE_FILE_BYTES = 4 * 2**20  # bytes; a larger file is read only around the cited lines
CONTEXT_LINES = 2000
MAX_CITED_LINES = 20
# Other programs, such as sshd, sudo and slurmd, log details of people and their jobs.
_SYSTEM_PROGRAMS = re.compile(
    r"kernel|nv(idia|-|l|sm).*|.*fabric-?manager|dcgm.*|mcelog|rasdaemon|smartd|bmc|ipmi.*|opensm|mlx.*|nhc", re.I
)
# The kernel logs such details too, in its audit records and when it kills a process.
_PERSONAL_MESSAGES = re.compile(
    r"\baudit\b|apparmor=|oom[-_]|[Oo]ut of memory|segfault at|cgroup|^\[ *\d+\] +\d+ +\d+ "
)

BUNDLED_KINDS = (FileKind.SYSLOG, FileKind.HEALTH_CHECK, FileKind.JOB_OUTPUT)
MAX_FILES = 100
MAX_NODES = 32
_FORMULA = re.compile(r"^(?=\s*[-+=@])")


class Anonymizer:
    def __init__(self, cluster_id: int, kept: Collection[str]) -> None:
        """`kept` holds node names, which stay whole even when part of a node's name is also an account's name."""
        attempts = Attempt.objects.filter(cluster_id=cluster_id)
        names = {
            *attempts.values_list("user", flat=True).distinct(),
            *attempts.values_list("account", flat=True).distinct(),
            *NodeState.objects.filter(node__cluster_id=cluster_id).values_list("who", flat=True).distinct(),
            *get_user_model().objects.values_list("username", flat=True),
        }
        # Removing a numeric name would also remove an Xid with that number.
        self._names = {sanitize(name) for name in names if name and not name.isdecimal()}
        self._kept = kept

    def __call__(self, text: str) -> str:
        lines = text.split("\n")
        for name_pattern in _NAME_PATTERNS:
            lines = [name_pattern.sub(rf"\1{REMOVED}", line) for line in lines]
        text = "\n".join(lines)
        if not (present := {name for name in self._names if name in text}):
            return text
        words = "|".join(map(re.escape, sorted({*present, *self._kept, REMOVED}, key=len, reverse=True)))
        pattern = rf"(?<![^\W_])(?:{words})(?![^\W_])"
        return re.sub(pattern, lambda found: found[0] if found[0] in self._kept else REMOVED, text)


class FaultExtent(NamedTuple):
    """Where and when a fault was."""

    nodes: Collection[str]  # every name of each machine
    first: datetime
    last: datetime
    zone: tzinfo


def excerpt(stream: Stream, cited: Collection[int], extent: FaultExtent) -> list[MaskedLine]:
    cited = sorted(cited)[:MAX_CITED_LINES]
    if stream.kind == FileKind.JOB_OUTPUT:
        return [line for number in cited for line in read_lines(stream, number, number)]
    others = set(stream.log_coverage.values_list("node__name", flat=True)) - set(extent.nodes)
    pick = _health_check_lines if stream.kind == FileKind.HEALTH_CHECK else _node_log_lines
    return list(pick(_read(stream, cited), cited, extent, is_shared=bool(others)))


def write_bundle(incident: Incident, into: IO[bytes]) -> None:
    affected = Node.objects.filter(faults__incident=incident) | Node.objects.filter(
        outages__grouping__incident=incident
    )
    stems = list(affected.order_by("stem").values_list("stem", flat=True).distinct()[:MAX_NODES])
    nodes = list(Node.objects.filter(cluster=incident.cluster_id, stem__in=stems))
    write_archive(f"incident-{incident.pk}", _files(incident, details_of(incident), nodes), into)


def write_archive(folder: str, files: Iterable[tuple[str, bytes]], into: IO[bytes]) -> None:
    checksums = []
    with zipfile.ZipFile(into, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files:
            archive.writestr(f"{folder}/{name}", content)
            checksums.append(f"{sha256(content).hexdigest()}  {name}\n")
        archive.writestr(f"{folder}/SHA256SUMS", "".join(checksums))


def _read(stream: Stream, cited: Collection[int]) -> list[MaskedLine]:
    if stream.size <= MAX_WHOLE_FILE_BYTES:
        return read_lines(stream, 1, stream.lines)
    lines: list[MaskedLine] = []
    for number in cited:
        lines += read_lines(
            stream, max(lines[-1].number + 1 if lines else 1, number - CONTEXT_LINES), number + CONTEXT_LINES
        )
    return lines


def _health_check_lines(
    lines: list[MaskedLine], cited: Collection[int], extent: FaultExtent, is_shared: bool
) -> Iterator[MaskedLine]:
    """The lines about the faulty nodes. In a report on many nodes, pdsh and clush put the node before each line."""
    for line in lines:
        prefix = HOST_PREFIX.match(line.text)
        if short_host(prefix[1]) in extent.nodes if prefix else not is_shared or line.number in cited:
            yield line


def _node_log_lines(
    lines: list[MaskedLine], cited: Collection[int], extent: FaultExtent, is_shared: bool
) -> Iterator[MaskedLine]:
    lines = [_as_syslog(line, extent.zone) for line in lines]
    parsed = [parse_node_line(line.text) for line in lines]
    # Near a cited line, times are compared as written, so that an uptime or a wrong clock loses no context.
    anchors = [entry.stamp for line, entry in zip(lines, parsed, strict=True) if line.number in cited and entry.stamp]
    clock, margin = Clock(extent.zone, extent.first.timestamp()), TIME_MARGIN.total_seconds()

    def is_near(stamp: Timestamp) -> bool:
        if any(entry.basis is stamp.basis and abs(entry.seconds - stamp.seconds) <= margin for entry in anchors):
            return True
        time = clock.resolve(stamp)
        return time is not None and extent.first.timestamp() - margin <= time <= extent.last.timestamp() + margin

    for line, entry in zip(lines, parsed, strict=True):
        is_own = short_host(entry.node) in extent.nodes if entry.node else not is_shared
        in_time = (
            is_near(entry.stamp)
            if entry.stamp
            else any(abs(line.number - cited_line) <= CONTEXT_LINES for cited_line in cited)
        )
        # A line with no layout names no program, so only the driver's prefix identifies it.
        program = (entry.program or "kernel") if entry.layout else "kernel" if line.text.startswith("NVRM") else ""
        fits = (
            entry.layout != "slurm log"
            and _SYSTEM_PROGRAMS.fullmatch(program)
            and not _PERSONAL_MESSAGES.search(entry.message)
        )
        if line.number in cited or (is_own and in_time and fits):
            yield line


def _as_syslog(line: MaskedLine, zone: tzinfo) -> MaskedLine:
    """Rewrite a journal entry as a syslog line, because its JSON also holds a user and a command line."""
    if not line.text.startswith("{"):
        return line
    try:
        entry = msgspec.json.decode(line.text, type=dict[str, object])
        return line._replace(text=sanitize(parse_log_entry(entry, zone).as_syslog().decode().rstrip()))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return line


def _files(incident: Incident, details: TicketDetails, nodes: Sequence[Node]) -> Iterator[tuple[str, bytes]]:
    last = incident.faults.aggregate(last=Max("end"))["last"] or incident.start
    extent = FaultExtent({node.name for node in nodes}, incident.start, last, incident.cluster.zone)
    anonymize = Anonymizer(incident.cluster_id, extent.nodes)
    cited, contents = _cited_lines(incident, details, nodes), []
    for stream in Stream.objects.filter(pk__in=list(cited)[:MAX_FILES], kind__in=BUNDLED_KINDS).order_by("pk"):
        if not (lines := excerpt(stream, cited[stream.pk], extent)):
            continue
        # The file's path is not used, because it may hold a user's or another node's name.
        name = f"evidence/{stream.pk}-{stream.kind.replace(' ', '-')}.txt"
        is_whole = stream.kind == FileKind.HEALTH_CHECK and len(lines) == stream.lines
        pruned = f"; what was kept when it was pruned on {stream.pruned_at:%Y-%m-%d}" if stream.pruned_at else ""
        about = stream.format if stream.kind == FileKind.HEALTH_CHECK else stream.kind
        of = f" of {stream.host}" if stream.host in extent.nodes else ""
        contents.append(f"{name}: {about}{of}, {'whole' if is_whole else 'numbered lines'}{pruned}")
        texts = [line.text for line in lines] if is_whole else numbered(lines, cited[stream.pk])
        yield name, anonymize("\n".join(texts)).encode() + b"\n"
    if metrics := _metrics(incident, nodes):
        contents.append("metrics.csv: the nodes' metrics from an hour before it began to an hour after")
        yield "metrics.csv", metrics
    yield "README.txt", sanitize("\n".join(_readme(incident, details, contents, anonymize))).encode() + b"\n"


def _cited_lines(incident: Incident, details: TicketDetails, nodes: Sequence[Node]) -> dict[int, set[int]]:
    """The cited line numbers by stream, the most relevant first. Streams that only cover the nodes come last."""
    cited: dict[int, set[int]] = defaultdict(set)
    for line in details.root_lines:
        if line.log:
            cited[line.log].update(filter(None, [line.line]))
    for stream, number in incident.faults.exclude(stream=None).values_list("stream", "line")[:MAX_FILES]:
        cited[stream].update(filter(None, [number]))
    diagnoses = [
        verdict.attempt.diagnosis_id for verdict in verdicts_with_diagnoses(incident, incident.verdicts.order_by("pk"))
    ]
    checks = CitedFile.objects.filter(diagnosis__in=diagnoses, stream__kind=FileKind.HEALTH_CHECK)
    first, last = (incident.start - TIME_MARGIN).date(), ((incident.end or incident.start) + TIME_MARGIN).date()
    heard = NodeLogCoverage.objects.filter(node__in=nodes, first_day__lte=last, last_day__gte=first)
    # A health report that names no node belongs to this node only if the job had no other node.
    checks = checks.filter(
        Q(stream__log_coverage__node__in=nodes) | Q(stream__log_coverage=None, diagnosis__attempt__node_count=1)
    )
    for stream in (*checks.values_list("stream", flat=True), *heard.values_list("stream", flat=True)[:MAX_FILES]):
        cited.setdefault(stream, set())
    return cited


def numbered(lines: Sequence[MaskedLine], cited: set[int]) -> list[str]:
    return [f"{line.number}{'>' if line.number in cited else ':'} {line.text}" for line in lines]


def _metrics(incident: Incident, nodes: Sequence[Node]) -> bytes:
    first, last = (incident.start - TIME_MARGIN).timestamp(), (incident.start + TIME_MARGIN).timestamp()
    all_series = MetricSeries.objects.filter(node__in=nodes, last__gte=first, first__lte=last).select_related("node")
    return metrics_csv(
        all_series.order_by("node__name", "name", "pk").iterator(100), lambda time: first <= time <= last
    )


def metrics_csv(all_series: Iterable[MetricSeries], is_wanted: Callable[[float], bool]) -> bytes:
    """The samples at the wanted times, or nothing if there are none."""
    rows = []
    for series in all_series:
        gpu = next((series.labels[name] for name in ("UUID", "uuid", "gpu", "device") if name in series.labels), "")
        names = [_FORMULA.sub("'", sanitize(str(text))) for text in (series.node, series.name, gpu)]
        within = ((time, value) for time, value in series.samples if is_wanted(time))
        rows += [(datetime.fromtimestamp(time, UTC).isoformat(), *names, value) for time, value in within]
    text = io.StringIO()
    csv.writer(text).writerows([("time", "node", "metric", "device", "value"), *rows])
    return text.getvalue().encode() if rows else b""


def _readme(
    incident: Incident, details: TicketDetails, contents: Sequence[str], anonymize: Anonymizer
) -> Iterator[str]:
    # An outage's title quotes its reason, in which people write whatever they like.
    is_quoting = incident.title.startswith("Outage")
    title = (
        f"Outage: {cause_in_words(incident.sub_domain, incident.cause)}" if is_quoting else anonymize(incident.title)
    )
    yield f"Incident {incident.pk}: {title}"
    yield f"Cluster {incident.cluster.name}. It began at {in_utc(incident.start)}."
    yield f"Times that the logs give without a zone are in {incident.cluster.timezone}."
    sections = {
        "Devices": [
            " ".join(filter(None, [item.node, item.device, item.uuid, item.serial and f"serial {item.serial}"]))
            for item in details.devices
        ],
        "Log lines that show the cause": [anonymize(line.text) for line in details.root_lines],
        "Outages": [
            f"{item.node}: {in_utc(item.start)} to {in_utc(item.end) if item.end else 'now'}"
            for item in details.outages
        ],
        "Files": contents or ["No evidence file belongs to this incident."],
    }
    for heading, lines in sections.items():
        if lines:
            yield from ("", heading, *(f"  {line}" for line in lines))
    yield from (
        "",
        f"A line that shows the cause has > after its number. Secrets are masked, and {REMOVED} replaces a name.",
    )
