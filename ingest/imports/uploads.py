"""Reading uploads: each file is stored, read and filed, and then the jobs concerned are queued."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, cast
from zoneinfo import ZoneInfo

from more_itertools import chunked
from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from attribution.times import TimeBasis
from ingest.assignment import StoredRecord
from ingest.diagnoses.requests import MAX_URGENT_JOBS, mark_stale, request_diagnoses
from ingest.imports import node_logs as node_evidence
from ingest.imports import outputs
from ingest.imports.files import (
    CRASHED,
    FileResult,
    UploadedJobs,
    UploadRead,
    describe_jobs,
    describe_nodes,
    read_upload_files,
    save_file_results,
    skip_file,
)
from ingest.imports.node_facts import save_node_facts
from ingest.imports.node_logs import update_log_year
from ingest.imports.outputs import is_named_by_a_record, jobs_came_with, sibling_key
from ingest.imports.records import file_alias, lock_job_names, save_records
from ingest.imports.scans import add_scans, outline_of, pack_scan, read_again, save_scan, stored_outline
from ingest.imports.streams import FileToStore, ReceivedFile, Result, StoredFile, store_files
from ingest.imports.zone_warnings import warn_of_another_zone
from ingest.locks import lock_jobs
from ingest.models import Attempt, Cluster, Job, Queue, StoredScan, Stream, Upload, UploadPart
from ingest.outbox.claims import atomic, task_is_repeat
from ingest.outbox.entries import MOST_IDS, enqueue, enqueue_for_uploads, split_off
from ingest.outbox.task import PermanentError
from ingest.readers.ownership import job_hints
from ingest.readers.results import FileKind
from ingest.rules import rules_for_tasks
from ingest.storable import indexable
from ingest.store.deletion import discard_later, discard_upload_parts

RECORD_BATCH_SIZE, OUTPUT_BATCH_SIZE = 1000, 100
# A longer text may be the output of a program that no rule knows, which a later record can still claim.
MAX_UNINFORMATIVE_LINES = 20
LOG_NAME = re.compile(r"\.(?:log|out|err)\b", re.I)
NO_JOB = (
    "nothing in it shows a job: it has no time, no progress, no error and no job id. "
    "If it is a job's output, import it with the job's record, or name it slurm-ID.out."
)

MAX_CRASHES_NAMED = 3
# Uploads within these limits are read first, and then filed together.
SMALL_FILES, SMALL_BYTES = 10, 2**19


class PendingOutput(NamedTuple):
    arrival: ReceivedFile  # without its scan
    outline: Scan
    packed: StoredScan
    says_nothing: bool


@dataclass
class UploadImport(UploadRead):
    """One pass over an upload."""

    only_path: str = ""  # of its one part, if it has no other
    in_pieces: bool = False  # it is filed in several transactions
    company: UploadedJobs = field(default_factory=UploadedJobs)
    recorded_jobs: Counter[str] = field(default_factory=Counter)  # how many records each has
    own: set[int] = field(default_factory=set)  # the jobs of its records and output that are yet to be queued
    served: set[int] = field(default_factory=set)  # the others that it bears on
    node_logs: list[int] = field(default_factory=list)  # the ids of its streams of node evidence
    yearless: list[Stream] = field(default_factory=list)  # node logs whose year its jobs may settle
    # Output waits for the upload's other files, which may say whose it is.
    outputs: list[PendingOutput] = field(default_factory=list)
    siblings: dict[str, Stream] = field(default_factory=dict)  # the last output filed, by `sibling_key`
    written: dict[int, Stream] = field(default_factory=dict)  # a stream of job output for each job


class _PendingRecord(NamedTuple):
    filing: UploadImport
    filed: StoredRecord
    of_only_file: bool


def import_files(cluster_id: int, arrivals: Sequence[tuple[UploadImport, ReceivedFile]]) -> None:
    """They may be of several uploads. Call `import_pending_outputs` when an upload has no more."""
    records = []
    for filing, arrival in arrivals:
        reading = arrival.reading
        if arrival.job:
            _import_file_of_job(filing, arrival, arrival.job)
            continue
        if reading.kind in (FileKind.JOB_OUTPUT, FileKind.DUMP) and reading.scan:
            light = replace(arrival, reading=structs.replace(reading, scan=None))
            packed, says_nothing = pack_scan(reading.scan, filing.rules), _is_uninformative(arrival.path, reading.scan)
            filing.outputs.append(PendingOutput(light, outline_of(reading.scan), packed, says_nothing))
            filing.company.add_output(reading.scan)
        elif reading.scan:
            _import_node_evidence(filing, arrival, reading.scan)
        else:
            records.append((filing, arrival))
        if reading.components:
            with atomic():
                node_evidence.save_components(cluster_id, reading.components)
    if records:
        _import_records(cluster_id, records)


def import_pending_outputs(cluster_id: int, filings: Iterable[UploadImport]) -> None:
    waiting: list[tuple[UploadImport, PendingOutput, str]] = []
    for filing in filings:
        filing.outputs.sort(key=lambda output: output.arrival.reading.kind is FileKind.DUMP)
        named = [(output.arrival.path, output.outline) for output in filing.outputs]
        jobs = jobs_came_with(named, filing.recorded_jobs, cluster_id)
        telling = {sibling_key(one.arrival.path, one.outline) for one in filing.outputs if not one.says_nothing}
        for output, job in zip(filing.outputs, jobs, strict=True):
            path = output.arrival.path
            if job or sibling_key(path, output.outline) in telling or is_named_by_a_record(cluster_id, path):
                waiting.append((filing, output, job))
            elif LOG_NAME.search(path):
                _keep_for_a_later_record(filing, output)
            else:
                skip_file(filing, path, NO_JOB)
                discard_later(cluster_id, output.arrival.content.segments)
    for batch in chunked(waiting, OUTPUT_BATCH_SIZE):
        with atomic():
            names = (outputs.names_of_output(output.arrival.path, output.outline, job) for _, output, job in batch)
            lock_job_names(cluster_id, chain.from_iterable(names))
            sent = [FileToStore(output.arrival, job, upload_id=filing.upload.pk) for filing, output, job in batch]
            places = store_files(cluster_id, sent)
            placed = [(filing, output, one) for (filing, output, _), one in zip(batch, places, strict=True)]
            new = [(stream, output) for _, output, (stream, result) in placed if result == Result.NEW]
            add_scans((stream, output.packed) for stream, output in new)
            outputs.assign_new_outputs(cluster_id, [(stream, output.outline) for stream, output in new])
            save_file_results([_import_output(*one) for one in placed])


def _keep_for_a_later_record(filing: UploadImport, output: PendingOutput) -> None:
    """Its name says that it is a log, but it makes no job unless some record's StdOut names it."""
    with atomic():
        lock_job_names(filing.upload.cluster_id, [file_alias(output.arrival.path)])
        [placed] = store_files(filing.upload.cluster_id, [FileToStore(output.arrival)])
        if placed.result == Result.NEW:
            outputs.await_record(placed.stream)
        if placed.result != Result.UNCHANGED:
            save_scan(placed.stream, output.packed)
        if is_named_by_a_record(filing.upload.cluster_id, output.arrival.path):  # by one that has just arrived
            filing.served |= outputs.assign_output(placed.stream, output.outline)
        save_file_results([FileResult(filing.upload, output.arrival, placed, "no job, since nothing in it shows one")])


def _is_uninformative(path: str, scan: Scan) -> bool:
    found = scan.matches or scan.progress_points or scan.placements or scan.first_stamp or job_hints(path, scan)
    return scan.source is EvidenceSource.JOB and not found and scan.lines <= MAX_UNINFORMATIVE_LINES


def _import_output(filing: UploadImport, output: PendingOutput, placed: StoredFile) -> FileResult:
    stream, result = placed
    key = sibling_key(output.arrival.path, output.outline)
    is_dump = output.arrival.reading.kind is FileKind.DUMP
    if is_dump and len(filing.written) == 1:
        filing.siblings[key] = next(iter(filing.written.values()))
    if result != Result.NEW:
        stream.refresh_from_db(fields=["job"])  # a copy in this batch may have been filed since it was placed
    if result == Result.EXTENDED:
        save_scan(stream, output.packed)
    # What the same bytes came with this time may show which of several attempts wrote them.
    if result == Result.EXTENDED or (
        result == Result.UNCHANGED and Attempt.objects.filter(parent_job=stream.job_id or 0)[1:].exists()
    ):
        mark_stale([stream.job_id or 0])
    if result != Result.NEW or not stream.job_id:
        outline = stored_outline(stream) if result == Result.UNCHANGED else output.outline
        filing.served |= outputs.assign_output(stream, outline, filing.siblings.get(key))
    job = cast(Job, stream.job)
    filing.own.add(job.pk)
    filing.siblings[key] = stream
    if not is_dump:
        filing.written[job.pk] = stream
    return FileResult(filing.upload, output.arrival, placed, describe_jobs({job.scheduler_id}))


def _import_file_of_job(filing: UploadImport, arrival: ReceivedFile, job: str) -> None:
    """The job's owner could have written anything in it, such as records, or a node's log."""
    scan = arrival.reading.scan
    if not (scan and scan.source in (EvidenceSource.JOB, EvidenceSource.DUMP)):
        skip_file(filing, arrival.path, f"it reads as {arrival.reading.kind}, which a job's own file cannot supply.")
        discard_later(filing.upload.cluster_id, arrival.content.segments)
        return
    packed = pack_scan(scan, filing.rules)
    with atomic():
        lock_job_names(filing.upload.cluster_id, [job])
        [placed] = store_files(filing.upload.cluster_id, [FileToStore(arrival, job)])
        save_scan(placed.stream, packed)
        mark_stale(jobs := outputs.assign_to_job(placed.stream, job))
        filing.own |= jobs
        save_file_results([FileResult(filing.upload, arrival, placed, describe_jobs({job}))])


def _import_records(cluster_id: int, arrivals: Sequence[tuple[UploadImport, ReceivedFile]]) -> None:
    attached = []
    for filing, arrival in arrivals:
        jobs = Counter(record.job for record in arrival.reading.attempts)
        filing.recorded_jobs.update(jobs)
        attached.append(describe_jobs(jobs) or describe_nodes(arrival.reading.listed_nodes()))
    with atomic():
        places = store_files(cluster_id, [FileToStore(one, grows=not one.reading.is_snapshot) for _, one in arrivals])
        files = list(zip(arrivals, places, attached, strict=True))
        save_file_results(FileResult(filing.upload, arrival, placed, to) for (filing, arrival), placed, to in files)
    for (filing, arrival), placed, _ in files:
        _import_node_facts(filing, arrival, placed.stream)
    records = (
        _record_of(filing, arrival, stream_id, record)
        for (filing, arrival), stream_id in zip(arrivals, [stream.pk for stream, _ in places], strict=True)
        for record in arrival.reading.attempts
    )
    for batch in chunked(records, RECORD_BATCH_SIZE):
        adopting = _save_record_batch(cluster_id, batch)
        for filing, _ in arrivals:
            filing.served |= adopting


def _import_node_facts(filing: UploadImport, arrival: ReceivedFile, stream: Stream) -> None:
    """A stream's facts follow a change of zone together, so until they have, new ones are read in its old zone."""
    has_facts = arrival.reading.is_snapshot or arrival.reading.listed_nodes()
    is_in_step = not (arrival.timezone and has_facts) or stream.timezone in ("", arrival.timezone)
    if reading := arrival.reading if is_in_step else read_again(stream, ZoneInfo(stream.timezone)):
        save_node_facts(stream, reading, filing.upload.created_at)


def _record_of(filing: UploadImport, arrival: ReceivedFile, stream_id: int, record: AttemptRecord) -> _PendingRecord:
    upload, is_alone = filing.upload.pk, arrival.path == filing.only_path
    if not is_alone:
        filing.company.add_record(record)
    filed = StoredRecord(record, stream_id, arrival.timezone, upload, () if is_alone else (upload,))
    return _PendingRecord(filing, filed, is_alone and filing.in_pieces)


def _save_record_batch(cluster_id: int, batch: Sequence[_PendingRecord]) -> set[int]:
    """Returns the jobs concerned by the earlier output that these records adopt."""
    with atomic():
        jobs = save_records(cluster_id, (one.filed for one in batch))
        adopting = outputs.reassign_outputs(cluster_id, (one.filed.record for one in batch))
        whole: set[int] = set()
        for filing, filed, of_only_file in batch:
            # The upload has no more for such a job, so other workers diagnose it while this one goes on.
            is_whole = of_only_file and filing.recorded_jobs[filed.record.job] == 1
            (whole if is_whole else filing.own).add(jobs[indexable(filed.record.job)])
        request_diagnoses(cluster_id, whole)
    return adopting


def _import_node_evidence(filing: UploadImport, arrival: ReceivedFile, scan: Scan) -> None:
    host = arrival.reading.host
    packed = pack_scan(scan, filing.rules)
    grows = node_evidence.can_grow(scan, host)
    attached = describe_nodes(node_evidence.hosts_covered(scan, host)) or "an unknown node"
    attached += "" if grows else ", for the jobs of this upload only"
    with atomic():
        [placed] = store_files(filing.upload.cluster_id, [FileToStore(arrival, grows=grows)])
        stream, result = placed
        if result != Result.UNCHANGED:
            save_scan(stream, packed)
            node_evidence.save_node_events(stream, scan)
            node_evidence.save_metric_series(stream, arrival.reading.series)
        save_file_results([FileResult(filing.upload, arrival, placed, attached)])
    _import_node_facts(filing, arrival, stream)
    filing.node_logs.append(stream.pk)
    if stream.dated_near or (scan.first_stamp and scan.first_stamp.basis is TimeBasis.YEARLESS):
        filing.yearless.append(stream)


def read_uploads(cluster_id: int, upload_ids: Collection[int]) -> None:
    rules, parts = rules_for_tasks(), defaultdict(list)
    for part in UploadPart.objects.filter(upload__among=upload_ids).order_by("path", "pk"):
        parts[part.upload_id].append(part)
    small = []
    # An upload that has no parts left was filed by an earlier try.
    for upload in Upload.objects.filter(pk__among=parts.keys()).select_related("cluster").order_by("pk"):
        filing = UploadImport(upload, rules, only_path=parts[upload.pk][0].path if len(parts[upload.pk]) == 1 else "")
        if task_is_repeat() and upload.files.exclude(stream=None).exists():
            # What the interrupted try changed looks unchanged to this one.
            filing.served.update(upload.cluster.jobs.filter(stale=True).values_list("pk", flat=True))
        arrivals = read_upload_files(filing, parts[upload.pk])
        first, is_all = _read_ahead(arrivals) if upload.size <= SMALL_BYTES else ([], False)
        if is_all and not filing.crashes:
            small.append((filing, first))
        elif len(upload_ids) > 1:
            split_off([upload.pk])
        else:
            _import_one_by_one(filing, chain(first, arrivals))
            _finish(cluster_id, [filing], parts)
    if small:
        import_files(cluster_id, [(filing, arrival) for filing, arrivals in small for arrival in arrivals])
        _finish(cluster_id, [filing for filing, _ in small], parts)


def _read_ahead(arrivals: Iterator[ReceivedFile]) -> tuple[list[ReceivedFile], bool]:
    """The first few files, and whether they are all. A small archive may hold a lot."""
    read = []
    for arrival in arrivals:
        read.append(arrival)
        if len(read) > SMALL_FILES or sum(one.content.size for one in read) > SMALL_BYTES:
            return read, False
    return read, True


def _import_one_by_one(filing: UploadImport, arrivals: Iterable[ReceivedFile]) -> None:
    filing.in_pieces = True
    with atomic():
        Upload.objects.filter(pk=filing.upload.pk).update(status=Upload.Status.RUNNING)
    for arrival in arrivals:
        import_files(filing.upload.cluster_id, [(filing, arrival)])


def _finish(cluster_id: int, filings: Sequence[UploadImport], parts: Mapping[int, list[UploadPart]]) -> None:
    import_pending_outputs(cluster_id, filings)
    for filing in filings:
        if filing.node_logs:
            _link_node_logs(filing)
    whole = [filing.upload.pk for filing in filings if not filing.crashes]
    with atomic():
        _queue_diagnoses(cluster_id, filings)
        # The cluster's zone may have changed while the files were being read.
        zones = set(Cluster.objects.filter(pk=cluster_id).values_list("timezone", flat=True))
        if zones != {filing.upload.cluster.timezone for filing in filings}:
            enqueue("ingest.tasks.reread_history", cluster_id)
        UploadPart.objects.filter(upload__among=whole).delete()
    discard_upload_parts(cluster_id, [part.stored_as for pk in whole for part in parts[pk]])
    if crashes := [path for filing in filings for path in filing.crashes]:
        raise PermanentError(f"{CRASHED}: {', '.join(crashes[:MAX_CRASHES_NAMED])}. The other files were read.")


def _link_node_logs(filing: UploadImport) -> None:
    """Node evidence that has no time or no host serves only the jobs that it came with."""
    for batch in chunked(sorted(filing.own), MOST_IDS):
        with atomic():
            filing.upload.jobs.add(*lock_jobs(batch))
    with atomic():
        filing.company.save(filing.upload)
    for stream in filing.yearless if filing.company.last else ():
        update_log_year(stream.cluster_id, stream.pk)


def _queue_diagnoses(cluster_id: int, filings: Sequence[UploadImport]) -> None:
    few_jobs: dict[int, Collection[int]] = {}
    for filing in filings:
        upload = filing.upload
        if not upload.feed_id:
            warn_of_another_zone(upload, sorted(filing.own))
        # That task finds the upload's own jobs too.
        enqueue("ingest.tasks.apply_node_logs", cluster_id, set(filing.node_logs), uploads=[upload.pk])
        jobs = filing.served if filing.node_logs else filing.own | filing.served
        if len(jobs) > MAX_URGENT_JOBS:
            enqueue("ingest.tasks.diagnose_jobs", cluster_id, jobs, queue=Queue.LARGE, uploads=[upload.pk])
        else:
            few_jobs[upload.pk] = jobs
    enqueue_for_uploads("ingest.tasks.diagnose_jobs", cluster_id, few_jobs)
