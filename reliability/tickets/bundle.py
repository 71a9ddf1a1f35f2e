"""The evidence that a vendor asks for, as one zip archive: one fault on its own nodes, and nobody's name."""

import csv
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import IO

from django.db.models import Max, Q

from attribution.masking import sanitize
from ingest.models import CitedFile, Hearing, MetricSeries, Node, Stream
from ingest.readers.results import FileKind
from ingest.store.showing import Line
from reliability.grouping.headlines import cause_in_words
from reliability.models import Incident
from reliability.tickets.anonymizing import REMOVED, Anonymizer
from reliability.tickets.details import Details, details_of, read_closely
from reliability.tickets.excerpts import AROUND, Extent, excerpt
from reliability.tickets.outline import in_utc

KINDS = (FileKind.SYSLOG, FileKind.HEALTH_CHECK, FileKind.JOB_OUTPUT)
MOST_FILES = 100
MOST_NODES = 32
_FORMULA = re.compile(r"^(?=\s*[-+=@])")


def write_bundle(incident: Incident, into: IO[bytes]) -> None:
    struck = Node.objects.filter(faults__incident=incident) | Node.objects.filter(outages__incident=incident)
    stems = list(struck.order_by("stem").values_list("stem", flat=True).distinct()[:MOST_NODES])
    nodes = list(Node.objects.filter(cluster=incident.cluster_id, stem__in=stems))
    sums = []
    with zipfile.ZipFile(into, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in _files(incident, details_of(incident), nodes):
            archive.writestr(f"incident-{incident.pk}/{name}", content)
            sums.append(f"{sha256(content).hexdigest()}  {name}\n")
        archive.writestr(f"incident-{incident.pk}/SHA256SUMS", "".join(sums))


def _files(incident: Incident, details: Details, nodes: Sequence[Node]) -> Iterator[tuple[str, bytes]]:
    last = incident.faults.aggregate(last=Max("end"))["last"] or incident.start
    extent = Extent({node.name for node in nodes}, incident.start, last, incident.cluster.zone)
    anonymize = Anonymizer(incident.cluster_id, extent.nodes)
    cited, contents = _cited_lines(incident, details, nodes), []
    for stream in Stream.objects.filter(pk__in=list(cited)[:MOST_FILES], kind__in=KINDS).order_by("pk"):
        if not (lines := excerpt(stream, cited[stream.pk], extent)):
            continue
        # Not its path, which may hold a user's or another node's name.
        name = f"evidence/{stream.pk}-{stream.kind.replace(' ', '-')}.txt"
        is_whole = stream.kind == FileKind.HEALTH_CHECK and len(lines) == stream.lines
        pruned = f"; what was kept when it was pruned on {stream.pruned_at:%Y-%m-%d}" if stream.pruned_at else ""
        about = stream.format if stream.kind == FileKind.HEALTH_CHECK else stream.kind
        of = f" of {stream.host}" if stream.host in extent.nodes else ""
        contents.append(f"{name}: {about}{of}, {'whole' if is_whole else 'numbered lines'}{pruned}")
        texts = [line.text for line in lines] if is_whole else _numbered(lines, cited[stream.pk])
        yield name, anonymize("\n".join(texts)).encode() + b"\n"
    if metrics := _metrics(incident, nodes):
        contents.append("metrics.csv: the nodes' metrics from an hour before it began to an hour after")
        yield "metrics.csv", metrics
    yield "README.txt", sanitize("\n".join(_readme(incident, details, contents, anonymize))).encode() + b"\n"


def _cited_lines(incident: Incident, details: Details, nodes: Sequence[Node]) -> dict[int, set[int]]:
    """By stream, the most telling first. The last are those that only cover the nodes at the time."""
    cited: dict[int, set[int]] = defaultdict(set)
    for line in details.root_lines:
        if line.log:
            cited[line.log].update(filter(None, [line.line]))
    for stream, number in incident.faults.exclude(stream=None).values_list("stream", "line")[:MOST_FILES]:
        cited[stream].update(filter(None, [number]))
    diagnoses = [verdict.attempt.diagnosis_id for verdict in read_closely(incident, incident.verdicts.order_by("pk"))]
    checks = CitedFile.objects.filter(diagnosis__in=diagnoses, stream__kind=FileKind.HEALTH_CHECK)
    first, last = (incident.start - AROUND).date(), ((incident.end or incident.start) + AROUND).date()
    heard = Hearing.objects.filter(node__in=nodes, first_day__lte=last, last_day__gte=first)
    # A report that names no node can be taken for this one's only if the job had no other.
    checks = checks.filter(
        Q(stream__hearings__node__in=nodes) | Q(stream__hearings=None, diagnosis__attempt__node_count=1)
    )
    for stream in (*checks.values_list("stream", flat=True), *heard.values_list("stream", flat=True)[:MOST_FILES]):
        cited.setdefault(stream, set())
    return cited


def _numbered(lines: Sequence[Line], cited: set[int]) -> list[str]:
    return [f"{line.number}{'>' if line.number in cited else ':'} {line.text}" for line in lines]


def _metrics(incident: Incident, nodes: Sequence[Node]) -> bytes:
    first, last = (incident.start - AROUND).timestamp(), (incident.start + AROUND).timestamp()
    series = MetricSeries.objects.filter(node__in=nodes, last__gte=first, first__lte=last).select_related("node")
    rows = []
    for one in series.order_by("node__name", "name", "pk").iterator(100):
        gpu = next((one.labels[name] for name in ("UUID", "uuid", "gpu", "device") if name in one.labels), "")
        names = [_FORMULA.sub("'", sanitize(str(text))) for text in (one.node, one.name, gpu)]
        within = ((time, value) for time, value in one.samples if first <= time <= last)
        rows += [(datetime.fromtimestamp(time, UTC).isoformat(), *names, value) for time, value in within]
    text = io.StringIO()
    csv.writer(text).writerows([("time", "node", "metric", "device", "value"), *rows])
    return text.getvalue().encode() if rows else b""


def _readme(incident: Incident, details: Details, contents: Sequence[str], anonymize: Anonymizer) -> Iterator[str]:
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
            " ".join(filter(None, [one.node, one.device, one.uuid, one.serial and f"serial {one.serial}"]))
            for one in details.devices
        ],
        "Root lines": [anonymize(line.text) for line in details.root_lines],
        "Outages": [
            f"{one.node}: {in_utc(one.start)} to {in_utc(one.end) if one.end else 'now'}" for one in details.outages
        ],
        "Files": contents or ["No evidence file bears on this incident."],
    }
    for heading, lines in sections.items():
        if lines:
            yield from ("", heading, *(f"  {line}" for line in lines))
    yield from (
        "",
        f"A root line has > after its number. Secrets are masked, and {REMOVED} stands for a user or an account.",
    )
