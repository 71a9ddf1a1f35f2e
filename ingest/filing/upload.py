"""The work of reading an upload: each file is stored, read and filed, and then the jobs concerned are queued."""

import io
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

from django.core.files.storage import default_storage
from django.db import Error as DatabaseError
from more_itertools import chunked
from msgspec import structs

from attribution.evidence import Scan
from attribution.ruleset import RuleSet
from attribution.words import Source
from ingest.diagnosing.requests import mark_stale, request_diagnoses
from ingest.filing import node_evidence, outputs
from ingest.filing.fates import jobs_in_words, nodes_in_words, report_filed, report_skipped
from ingest.filing.nodes.facts import file_node_facts
from ingest.filing.records import file_records
from ingest.filing.scans import outline_of, pack_scan, save_scan, stored_outline
from ingest.filing.streams import Arrival, Fate, placing
from ingest.models import Dossier, StoredScan, Stream, Upload
from ingest.readers.detect import read_file
from ingest.readers.files import InputFile, Skipped, walk_stream
from ingest.readers.reading import Kind, UnreadableError
from ingest.readers.streams import Stream as ByteStream
from ingest.rules import rules_for_work
from ingest.store.backends import StoreError, blaming_the_store
from ingest.store.discarding import discard_later
from ingest.store.writing import Recorder
from ingest.uploads import discard_parts, relative_path
from ingest.work.leases import MOST_TRIES, Lease, LeaseLostError
from ingest.work.running import HopelessError

logger = logging.getLogger(__name__)

BATCH = 1000
CRASHES_NAMED = 3
CRASHED = "Firstfault's reader failed on this file"
DIED = f"{CRASHED} (the worker died, and may have run out of memory)."


@dataclass
class Filing:
    """One pass over an upload."""

    lease: Lease
    upload: Upload
    rules: RuleSet
    recorded_jobs: set[str] = field(default_factory=set)
    own: set[int] = field(default_factory=set)  # the dossiers of its records and output
    served: set[int] = field(default_factory=set)  # the others that it bears on
    # Output waits for the upload's other files, which may say whose it is.
    outputs: list[tuple[Arrival, Scan, StoredScan]] = field(default_factory=list)
    has_node_evidence: bool = False
    crashes: list[str] = field(default_factory=list)
    fatal: set[str] = field(default_factory=set)  # the file that the worker died reading, on the last try but one


def read_upload(lease: Lease) -> None:
    upload = Upload.objects.select_related("cluster").get(pk=int(lease.key))
    filing = Filing(lease, upload, rules_for_work())
    parts = list(upload.parts.order_by("path", "pk"))
    if not parts:
        return  # an earlier try got to the end
    if lease.work.tries == MOST_TRIES:
        filing.fatal.update(upload.files.filter(reason=DIED).values_list("path", flat=True))
    with lease.commit():
        Upload.objects.filter(pk=upload.pk).update(status=Upload.Status.RUNNING)
        if lease.work.fence > 1:
            upload.files.filter(fate=Fate.SKIPPED).delete()
    for part in parts:
        with default_storage.open(part.stored_as) as content:
            stored = ByteStream(blaming_the_store()(content.read)).as_binary()
            files = walk_stream(stored, part.path, reopen=partial(default_storage.open, part.stored_as))
            for arrival in _read(filing, part.path, files):
                if part.job:
                    _file_of_job(filing, arrival, part.job)
                else:
                    _file(filing, arrival)
    _file_outputs(filing)
    _queue_diagnoses(filing)
    if filing.crashes:
        raise HopelessError(f"{CRASHED}: {', '.join(filing.crashes[:CRASHES_NAMED])}. The other files were read.")
    with lease.commit():
        upload.parts.all().delete()
    discard_parts(parts)


def _read(filing: Filing, part: str, files: Iterable[InputFile | Skipped]) -> Iterator[Arrival]:
    try:
        for file in files:
            if isinstance(file, Skipped):
                _skip(filing, relative_path(file.name), file.reason)
            elif arrival := _read_warily(filing, file):
                yield arrival
    except UnreadableError as error:
        _skip(filing, part, str(error))


def _read_warily(filing: Filing, file: InputFile) -> Arrival | None:
    """A file that kills the worker must not keep the upload's others from being read."""
    path = relative_path(file.name)
    if path in filing.fatal:
        _skip(filing, path, DIED)
        filing.crashes.append(path)
        return None
    if filing.lease.work.tries != MOST_TRIES - 1:
        return _read_one(filing, file)
    _skip(filing, path, DIED)
    try:
        return _read_one(filing, file)
    finally:
        with filing.lease.commit():
            filing.upload.files.filter(reason=DIED).delete()


def _read_one(filing: Filing, file: InputFile) -> Arrival | None:
    path, cluster = relative_path(file.name), filing.upload.cluster
    recorder = Recorder(file.stream, cluster.pk)
    try:
        reading = read_file(path, (reader := io.BufferedReader(recorder)), filing.rules, cluster.zone)
        content = recorder.finish()
        reader.close()
    except (OSError, StoreError, DatabaseError, LeaseLostError):
        raise  # not the file's fault
    except UnreadableError as error:
        _skip(filing, path, str(error) if error.line is None else f"line {error.line}: {error}")
    except Exception as error:
        logger.exception("The reader failed on %r.", path)
        _skip(filing, path, f"{CRASHED} ({type(error).__name__}: {error}).")
        filing.crashes.append(path)
    else:
        return Arrival(path, content, reading, [*file.warnings, *reading.warnings])
    discard_later(cluster.pk, recorder.segments)
    return None


def _file(filing: Filing, arrival: Arrival) -> None:
    reading = arrival.reading
    if reading.kind in (Kind.JOB_OUTPUT, Kind.DUMP) and reading.scan:
        light = replace(arrival, reading=structs.replace(reading, scan=None))
        filing.outputs.append((light, outline_of(reading.scan), pack_scan(reading.scan, filing.rules)))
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
        _skip(filing, arrival.path, f"it reads as {arrival.reading.kind}, which a job's own file cannot supply.")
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
    hosts = reading.listed_nodes()
    with placing(filing.lease, arrival, grows=not reading.is_snapshot) as (stream, fate):
        report_filed(filing.upload, arrival, stream, fate, jobs_in_words(jobs) or nodes_in_words(hosts))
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
    filing.outputs.sort(key=lambda output: output[0].reading.kind is Kind.DUMP)
    named = [(arrival.path, outline) for arrival, outline, _ in filing.outputs]
    jobs = outputs.jobs_came_with(named, filing.recorded_jobs, filing.lease.cluster_id)
    siblings: dict[str, Stream] = {}
    written: dict[int, Stream] = {}  # a stream of job output for each dossier
    for (arrival, outline, packed), came_with in zip(filing.outputs, jobs, strict=True):
        key = outputs.sibling_key(arrival.path, outline)
        is_dump = arrival.reading.kind is Kind.DUMP
        if is_dump and len(written) == 1:
            siblings[key] = next(iter(written.values()))
        with placing(filing.lease, arrival, came_with=came_with) as (stream, fate):
            if fate != Fate.UNCHANGED:
                save_scan(stream, packed, is_first=fate == Fate.NEW)
            if fate == Fate.EXTENDED:
                mark_stale(Dossier.objects.filter(streams=stream))
            scan = stored_outline(stream) if fate == Fate.UNCHANGED else outline
            filing.served |= outputs.file_output(stream, scan, siblings.get(key))
            dossier = cast(Dossier, stream.dossier)
            filing.own.add(dossier.pk)
            report_filed(filing.upload, arrival, stream, fate, jobs_in_words({dossier.job}))
        siblings[key] = stream
        if not is_dump:
            written[dossier.pk] = stream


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


def _skip(filing: Filing, path: str, reason: str) -> None:
    with filing.lease.commit():
        report_skipped(filing.upload, path, reason)
