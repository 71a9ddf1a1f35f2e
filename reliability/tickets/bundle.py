"""The evidence that a vendor asks for, as one zip archive: the nodes' own logs and checks, and no job's business."""

import csv
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import IO

from attribution.report.trail import shown
from ingest.models import CitedFile, Hearing, MetricSeries, Node, Stream
from ingest.readers.reading import Kind
from ingest.store.showing import read_lines, read_masked
from reliability.models import Incident
from reliability.tickets.details import Details, details_of, read_closely
from reliability.tickets.outline import in_utc

WHOLE_UP_TO = 2**20  # bytes
LINES_AROUND = {Kind.JOB_OUTPUT.value: 20}
LINES_AROUND_OTHERS = 500
AROUND = timedelta(hours=1)
MOST_FILES = 100
MOST_NODES = 32
MOST_LINES_CITED = 20
_FORMULA = re.compile(r"^(?=\s*[-+=@])")
_UNSAFE_IN_A_NAME = re.compile(r"[^A-Za-z0-9._-]+")


def write_bundle(incident: Incident, into: IO[bytes]) -> None:
    details = details_of(incident)
    struck = Node.objects.filter(faults__incident=incident) | Node.objects.filter(outages__incident=incident)
    nodes = list(struck.distinct().order_by("name")[:MOST_NODES])
    sums = []
    with zipfile.ZipFile(into, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, pieces in _files(incident, details, nodes):
            digest = sha256()
            with archive.open(f"incident-{incident.pk}/{name}", "w") as member:
                for piece in pieces:
                    digest.update(piece)
                    member.write(piece)
            sums.append(f"{digest.hexdigest()}  {name}\n")
        archive.writestr(f"incident-{incident.pk}/SHA256SUMS", "".join(sums))


def _files(incident: Incident, details: Details, nodes: Sequence[Node]) -> Iterator[tuple[str, Iterable[bytes]]]:
    cited, contents = _cited_lines(incident, details, nodes), []
    streams = Stream.objects.filter(pk__in=list(cited)[:MOST_FILES]).exclude(kind__in=[Kind.JOB_RECORDS, Kind.METRICS])
    for stream in streams.order_by("pk"):
        own = stream.kind != Kind.JOB_OUTPUT
        base = _UNSAFE_IN_A_NAME.sub("_", shown(stream.path))[-100:] if own else "job-output"
        name = f"evidence/{stream.pk}-{base.removesuffix('.gz').removesuffix('.zst')}"
        if stream.pruned_at:
            left = "only the numbered lines around those cited are left" if cited[stream.pk] else "it is not included"
            contents.append(f"{name}: {stream.kind}, pruned on {stream.pruned_at:%Y-%m-%d}; {left}")
            if cited[stream.pk]:
                yield f"{name}.excerpt.txt", _excerpt(stream, cited[stream.pk])
        elif own and stream.size <= WHOLE_UP_TO:
            contents.append(f"{name}: {stream.kind}, whole")
            yield name, read_masked(stream)
        elif cited[stream.pk]:
            contents.append(f"{name}.excerpt.txt: {stream.kind}, numbered lines around those cited")
            yield f"{name}.excerpt.txt", _excerpt(stream, cited[stream.pk])
    if metrics := _metrics(incident, nodes):
        contents.append("metrics.csv: the nodes' metrics from an hour before it began to an hour after")
        yield "metrics.csv", [metrics]
    yield "README.txt", [shown("\n".join(_readme(incident, details, contents))).encode() + b"\n"]


def _cited_lines(incident: Incident, details: Details, nodes: Sequence[Node]) -> dict[int, set[int]]:
    """By stream, the most telling first. A stream with no lines is worth having only whole."""
    cited: dict[int, set[int]] = defaultdict(set)
    for line in details.root_lines:
        if line.log:
            cited[line.log].update(filter(None, [line.line]))
    for stream, number in incident.faults.exclude(stream=None).values_list("stream", "line")[:MOST_FILES]:
        cited[stream].update(filter(None, [number]))
    diagnoses = [verdict.attempt.diagnosis_id for verdict in read_closely(incident, incident.verdicts.order_by("pk"))]
    checks = CitedFile.objects.filter(diagnosis__in=diagnoses, stream__kind=Kind.HEALTH_CHECK)
    first, last = (incident.start - AROUND).date(), ((incident.end or incident.start) + AROUND).date()
    heard = Hearing.objects.filter(node__in=nodes, first_day__lte=last, last_day__gte=first)
    for stream in (*checks.values_list("stream", flat=True), *heard.values_list("stream", flat=True)[:MOST_FILES]):
        cited.setdefault(stream, set())
    return cited


def _excerpt(stream: Stream, numbers: set[int]) -> Iterator[bytes]:
    reach, done = LINES_AROUND.get(stream.kind, LINES_AROUND_OTHERS), 0
    for number in sorted(numbers)[:MOST_LINES_CITED]:
        first = max(done + 1, number - reach)
        if first > done + 1:
            yield b"[...]\n"
        for line in read_lines(stream, first, number + reach):
            yield f"{line.number}{'>' if line.number in numbers else ':'} {line.text}\n".encode()
        done = number + reach


def _metrics(incident: Incident, nodes: Sequence[Node]) -> bytes:
    first, last = (incident.start - AROUND).timestamp(), (incident.start + AROUND).timestamp()
    series = MetricSeries.objects.filter(node__in=nodes, last__gte=first, first__lte=last).select_related("node")
    rows = []
    for one in series.order_by("node__name", "name", "pk").iterator(100):
        gpu = next((one.labels[name] for name in ("UUID", "uuid", "gpu", "device") if name in one.labels), "")
        names = [_FORMULA.sub("'", shown(str(text))) for text in (one.node, one.name, gpu)]
        within = ((time, value) for time, value in one.samples if first <= time <= last)
        rows += [(datetime.fromtimestamp(time, UTC).isoformat(), *names, value) for time, value in within]
    text = io.StringIO()
    csv.writer(text).writerows([("time", "node", "metric", "device", "value"), *rows])
    return text.getvalue().encode() if rows else b""


def _readme(incident: Incident, details: Details, contents: Sequence[str]) -> Iterator[str]:
    yield f"Incident {incident.pk}: {incident.title}"
    yield f"Cluster {incident.cluster.name}. It began at {in_utc(incident.start)}."
    yield f"Times that the logs give without a zone are in {incident.cluster.timezone}."
    sections = {
        "Devices": [
            " ".join(filter(None, [one.node, one.device, one.uuid, one.serial and f"serial {one.serial}"]))
            for one in details.devices
        ],
        "Root lines": [line.text for line in details.root_lines],
        "Outages": [
            f"{one.node}: {in_utc(one.start)} to {in_utc(one.end) if one.end else 'now'}" for one in details.outages
        ],
        "Files": contents or ["No evidence file bears on this incident."],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))
    yield from ("", "Secrets are masked. A node's log may still name users and jobs: read it before sending it on.")
