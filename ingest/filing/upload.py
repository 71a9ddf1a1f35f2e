"""The work of reading an upload: each file is stored, read and filed, and then the jobs concerned are queued."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, cast

from more_itertools import chunked
from msgspec import structs

from attribution.evidence import Scan
from attribution.words import Source
from ingest.diagnosing.requests import mark_stale, request_diagnoses
from ingest.filing import node_evidence, outputs
from ingest.filing.arrivals import CRASHED, Unpacking, arrivals_of, skip
from ingest.filing.fates import jobs_in_words, nodes_in_words, report_filed
from ingest.filing.nodes.facts import file_node_facts
from ingest.filing.records import file_records
from ingest.filing.scans import outline_of, pack_scan, save_scan, stored_outline
from ingest.filing.streams import Arrival, Fate, placing
from ingest.models import Dossier, StoredScan, Stream, Upload
from ingest.readers.reading import Kind
from ingest.rules import rules_for_work
from ingest.store.discarding import discard_later
from ingest.uploads import discard_parts
from ingest.work.leases import Lease
from ingest.work.running import HopelessError

BATCH = 1000
CRASHES_NAMED = 3
OUTPUTS_AT_A_TIME = 25
# An upload within these is read first, and then filed in one transaction.
SMALL_FILES, SMALL_BYTES = 10, 2**19


class Output(NamedTuple):
    arrival: Arrival  # without its scan
    outline: Scan
    packed: StoredScan


@dataclass
class Filing(Unpacking):
    """One pass over an upload."""

    recorded_jobs: set[str] = field(default_factory=set)
    own: set[int] = field(default_factory=set)  # the dossiers of its records and output
    served: set[int] = field(default_factory=set)  # the others that it bears on
    # Output waits for the upload's other files, which may say whose it is.
    outputs: list[Output] = field(default_factory=list)
    has_node_evidence: bool = False


def read_upload(lease: Lease) -> None:
    upload = Upload.objects.select_related("cluster").get(pk=int(lease.key))
    filing = Filing(lease, upload, rules_for_work())
    parts = list(upload.parts.order_by("path", "pk"))
    if not parts:
        return  # an earlier try got to the end
    arrivals = arrivals_of(filing, parts)
    first, is_small = _read_ahead(arrivals) if upload.size <= SMALL_BYTES else ([], False)
    with lease.commit() if is_small else nullcontext():
        if not is_small:
            with lease.commit():
                Upload.objects.filter(pk=upload.pk).update(status=Upload.Status.RUNNING)
        for arrival in chain(first, arrivals):
            _file(filing, arrival)
        _file_outputs(filing)
        _queue_diagnoses(filing)
        if not filing.crashes:
            with lease.commit():
                upload.parts.all().delete()
    if filing.crashes:
        raise HopelessError(f"{CRASHED}: {', '.join(filing.crashes[:CRASHES_NAMED])}. The other files were read.")
    discard_parts(parts)


def _read_ahead(arrivals: Iterator[Arrival]) -> tuple[list[Arrival], bool]:
    """The first few, and whether they are all. A small archive may hold much."""
    read = []
    for arrival in arrivals:
        read.append(arrival)
        if len(read) > SMALL_FILES or sum(one.content.size for one in read) > SMALL_BYTES:
            return read, False
    return read, True


def _file(filing: Filing, arrival: Arrival) -> None:
    reading = arrival.reading
    if arrival.job:
        _file_of_job(filing, arrival, arrival.job)
        return
    if reading.kind in (Kind.JOB_OUTPUT, Kind.DUMP) and reading.scan:
        light = replace(arrival, reading=structs.replace(reading, scan=None))
        filing.outputs.append(Output(light, outline_of(reading.scan), pack_scan(reading.scan, filing.rules)))
    elif reading.scan:
        _file_node_evidence(filing, arrival, reading.scan)
    else:
        _file_records(filing, arrival)
    if reading.components:
        with filing.lease.commit():
            nodes = node_evidence.file_components(filing.lease.cluster_id, reading.components)
            filing.served |= _marked(node_evidence.dossiers_on(nodes))


def _file_of_job(filing: Filing, arrival: Arrival, job: str) -> None:
    """The job's owner could have written anything in it, such as records, or a node's log."""
    scan = arrival.reading.scan
    if not (scan and scan.source in (Source.JOB, Source.DUMP)):
        skip(filing, arrival.path, f"it reads as {arrival.reading.kind}, which a job's own file cannot supply.")
        discard_later(filing.lease.cluster_id, arrival.content.segments)
        return
    packed = pack_scan(scan, filing.rules)
    with placing(filing.lease, arrival, came_with=job) as (stream, fate):
        save_scan(stream, packed, is_first=fate == Fate.NEW)
        filing.own |= _marked(outputs.file_under(stream, job))
        report_filed(filing.upload, arrival, stream, fate, jobs_in_words({job}))


def _file_records(filing: Filing, arrival: Arrival) -> None:
    reading = arrival.reading
    jobs = {record.job for record in reading.attempts}
    attached = jobs_in_words(jobs) or nodes_in_words(reading.listed_nodes())
    with placing(filing.lease, arrival, grows=not reading.is_snapshot) as (stream, fate):
        report_filed(filing.upload, arrival, stream, fate, attached)
    file_node_facts(filing.lease.commit, stream, reading, filing.upload.created_at)
    for records in chunked(reading.attempts, BATCH):
        with filing.lease.commit():
            filing.own.update(file_records(stream, records))
            filing.served |= outputs.refile_outputs(stream.cluster_id, records)
    filing.recorded_jobs |= jobs


def _file_node_evidence(filing: Filing, arrival: Arrival, scan: Scan) -> None:
    host = arrival.reading.host
    packed = pack_scan(scan, filing.rules)
    grows = node_evidence.can_grow(scan, host)
    attached = nodes_in_words(node_evidence.hosts_heard(scan, host)) or "an unknown node"
    attached += "" if grows else ", for the jobs of this upload only"
    with placing(filing.lease, arrival, grows=grows) as (stream, fate):
        if fate != Fate.UNCHANGED:
            save_scan(stream, packed)
            node_evidence.file_events(stream, scan)
            node_evidence.file_series(stream, arrival.reading.series)
        served = node_evidence.dossiers_served(stream)
        filing.served |= served if fate == Fate.UNCHANGED else _marked(served)
        report_filed(filing.upload, arrival, stream, fate, attached)
    file_node_facts(filing.lease.commit, stream, arrival.reading, filing.upload.created_at)
    filing.has_node_evidence = True


def _file_outputs(filing: Filing) -> None:
    filing.outputs.sort(key=lambda output: output.arrival.reading.kind is Kind.DUMP)
    named = [(arrival.path, outline) for arrival, outline, _ in filing.outputs]
    jobs = outputs.jobs_came_with(named, filing.recorded_jobs, filing.lease.cluster_id)
    siblings: dict[str, Stream] = {}
    written: dict[int, Stream] = {}  # a stream of job output for each dossier
    for batch in chunked(zip(filing.outputs, jobs, strict=True), OUTPUTS_AT_A_TIME):
        with filing.lease.commit():
            for output, came_with in batch:
                key = outputs.sibling_key(output.arrival.path, output.outline)
                is_dump = output.arrival.reading.kind is Kind.DUMP
                if is_dump and len(written) == 1:
                    siblings[key] = next(iter(written.values()))
                siblings[key] = stream = _file_output(filing, output, came_with, siblings.get(key))
                if not is_dump:
                    written[cast(int, stream.dossier_id)] = stream


def _file_output(filing: Filing, output: Output, came_with: str, sibling: Stream | None) -> Stream:
    with placing(filing.lease, output.arrival, came_with=came_with) as (stream, fate):
        if fate != Fate.UNCHANGED:
            save_scan(stream, output.packed, is_first=fate == Fate.NEW)
        if fate == Fate.EXTENDED:
            mark_stale(Dossier.objects.filter(streams=stream))
        outline = stored_outline(stream) if fate == Fate.UNCHANGED else output.outline
        filing.served |= outputs.file_output(stream, outline, sibling)
        dossier = cast(Dossier, stream.dossier)
        filing.own.add(dossier.pk)
        report_filed(filing.upload, output.arrival, stream, fate, jobs_in_words({dossier.job}))
    return stream


def _queue_diagnoses(filing: Filing) -> None:
    lease = filing.lease
    if filing.has_node_evidence:
        for batch in chunked(sorted(filing.own), BATCH):
            with lease.commit():
                dossiers = Dossier.objects.filter(pk__in=batch)
                filing.upload.dossiers.add(*dossiers.values_list("pk", flat=True))
                mark_stale(dossiers)
    concerned = filing.own | filing.served
    if lease.work.fence > 1:
        # What an interrupted try changed looks unchanged to this one.
        concerned.update(Dossier.objects.filter(cluster_id=lease.cluster_id, stale=True).values_list("pk", flat=True))
    request_diagnoses(lease, concerned)


def _marked(dossiers: set[int]) -> set[int]:
    for batch in chunked(dossiers, BATCH):
        mark_stale(Dossier.objects.filter(pk__in=batch))
    return dossiers
