"""Filing each of an upload's files as its kind requires, and noting the jobs that this bears on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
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
from ingest.diagnosing.requests import mark_stale, request_diagnoses
from ingest.filing import node_evidence, outputs
from ingest.filing.arrivals import Unpacking, skip
from ingest.filing.company import Company
from ingest.filing.fates import Filed, jobs_in_words, nodes_in_words, report_filed
from ingest.filing.nodes.facts import file_node_facts
from ingest.filing.owners import is_named_by_a_record, jobs_came_with, sibling_key
from ingest.filing.records import FiledRecord, file_alias, file_records, lock_job_names
from ingest.filing.scans import add_scans, outline_of, pack_scan, save_scan, stored_outline
from ingest.filing.streams import Arrival, Placed, Result, Sent, place
from ingest.models import Attempt, Job, StoredScan, Stream
from ingest.outbox.claims import atomic
from ingest.readers.ownership import job_hints
from ingest.readers.results import FileKind
from ingest.rereading.files import read_again
from ingest.storable import indexable
from ingest.store.discarding import discard_later

RECORDS_AT_A_TIME, OUTPUTS_AT_A_TIME = 1000, 100
# A longer text may be the output of a program that no rule knows, which a later record can still claim.
MOST_IDLE_LINES = 20
LOG_NAME = re.compile(r"\.(?:log|out|err)\b", re.I)
NO_JOB = (
    "nothing in it shows a job: it has no time, no progress, no error and no job id. "
    "If it is a job's output, import it with the job's record, or name it slurm-ID.out."
)


class Output(NamedTuple):
    arrival: Arrival  # without its scan
    outline: Scan
    packed: StoredScan
    says_nothing: bool


@dataclass
class Filing(Unpacking):
    """One pass over an upload."""

    only_path: str = ""  # of its one part, if it has no other
    in_pieces: bool = False  # it is filed in several transactions
    company: Company = field(default_factory=Company)
    recorded_jobs: Counter[str] = field(default_factory=Counter)  # how many records each has
    own: set[int] = field(default_factory=set)  # the jobs of its records and output that are yet to be queued
    served: set[int] = field(default_factory=set)  # the others that it bears on
    node_logs: list[int] = field(default_factory=list)  # the ids of its streams of node evidence
    yearless: list[Stream] = field(default_factory=list)  # node logs whose year its jobs may settle
    # Output waits for the upload's other files, which may say whose it is.
    outputs: list[Output] = field(default_factory=list)
    siblings: dict[str, Stream] = field(default_factory=dict)  # the last output filed, by `sibling_key`
    written: dict[int, Stream] = field(default_factory=dict)  # a stream of job output for each job


class _Record(NamedTuple):
    filing: Filing
    filed: FiledRecord
    of_only_file: bool


def file_arrivals(cluster_id: int, arrivals: Sequence[tuple[Filing, Arrival]]) -> None:
    """They may be of several uploads. Call `file_outputs` when an upload has no more."""
    records = []
    for filing, arrival in arrivals:
        reading = arrival.reading
        if arrival.job:
            _file_of_job(filing, arrival, arrival.job)
            continue
        if reading.kind in (FileKind.JOB_OUTPUT, FileKind.DUMP) and reading.scan:
            light = replace(arrival, reading=structs.replace(reading, scan=None))
            packed, says_nothing = pack_scan(reading.scan, filing.rules), _says_nothing(arrival.path, reading.scan)
            filing.outputs.append(Output(light, outline_of(reading.scan), packed, says_nothing))
            filing.company.add_output(reading.scan)
        elif reading.scan:
            _file_node_evidence(filing, arrival, reading.scan)
        else:
            records.append((filing, arrival))
        if reading.components:
            with atomic():
                node_evidence.file_components(cluster_id, reading.components)
    if records:
        _file_records(cluster_id, records)


def file_outputs(cluster_id: int, filings: Iterable[Filing]) -> None:
    waiting: list[tuple[Filing, Output, str]] = []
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
                skip(filing, path, NO_JOB)
                discard_later(cluster_id, output.arrival.content.segments)
    for batch in chunked(waiting, OUTPUTS_AT_A_TIME):
        with atomic():
            names = (outputs.names_of_output(output.arrival.path, output.outline, job) for _, output, job in batch)
            lock_job_names(cluster_id, chain.from_iterable(names))
            sent = [Sent(output.arrival, job, upload_id=filing.upload.pk) for filing, output, job in batch]
            places = place(cluster_id, sent)
            placed = [(filing, output, one) for (filing, output, _), one in zip(batch, places, strict=True)]
            new = [(stream, output) for _, output, (stream, result) in placed if result == Result.NEW]
            add_scans((stream, output.packed) for stream, output in new)
            outputs.file_new_outputs(cluster_id, [(stream, output.outline) for stream, output in new])
            report_filed([_file_output(*one) for one in placed])


def _keep_for_a_later_record(filing: Filing, output: Output) -> None:
    """Its name says that it is a log, but it makes no job unless some record's StdOut names it."""
    with atomic():
        lock_job_names(filing.upload.cluster_id, [file_alias(output.arrival.path)])
        [placed] = place(filing.upload.cluster_id, [Sent(output.arrival)])
        if placed.result == Result.NEW:
            outputs.await_record(placed.stream)
        if placed.result != Result.UNCHANGED:
            save_scan(placed.stream, output.packed)
        if is_named_by_a_record(filing.upload.cluster_id, output.arrival.path):  # by one that has just arrived
            filing.served |= outputs.file_output(placed.stream, output.outline)
        report_filed([Filed(filing.upload, output.arrival, placed, "no job, since nothing in it shows one")])


def _says_nothing(path: str, scan: Scan) -> bool:
    found = scan.matches or scan.progress_points or scan.placements or scan.first_stamp or job_hints(path, scan)
    return scan.source is EvidenceSource.JOB and not found and scan.lines <= MOST_IDLE_LINES


def _file_output(filing: Filing, output: Output, placed: Placed) -> Filed:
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
        filing.served |= outputs.file_output(stream, outline, filing.siblings.get(key))
    job = cast(Job, stream.job)
    filing.own.add(job.pk)
    filing.siblings[key] = stream
    if not is_dump:
        filing.written[job.pk] = stream
    return Filed(filing.upload, output.arrival, placed, jobs_in_words({job.scheduler_id}))


def _file_of_job(filing: Filing, arrival: Arrival, job: str) -> None:
    """The job's owner could have written anything in it, such as records, or a node's log."""
    scan = arrival.reading.scan
    if not (scan and scan.source in (EvidenceSource.JOB, EvidenceSource.DUMP)):
        skip(filing, arrival.path, f"it reads as {arrival.reading.kind}, which a job's own file cannot supply.")
        discard_later(filing.upload.cluster_id, arrival.content.segments)
        return
    packed = pack_scan(scan, filing.rules)
    with atomic():
        lock_job_names(filing.upload.cluster_id, [job])
        [placed] = place(filing.upload.cluster_id, [Sent(arrival, job)])
        save_scan(placed.stream, packed)
        mark_stale(jobs := outputs.file_under(placed.stream, job))
        filing.own |= jobs
        report_filed([Filed(filing.upload, arrival, placed, jobs_in_words({job}))])


def _file_records(cluster_id: int, arrivals: Sequence[tuple[Filing, Arrival]]) -> None:
    attached = []
    for filing, arrival in arrivals:
        jobs = Counter(record.job for record in arrival.reading.attempts)
        filing.recorded_jobs.update(jobs)
        attached.append(jobs_in_words(jobs) or nodes_in_words(arrival.reading.listed_nodes()))
    with atomic():
        places = place(cluster_id, [Sent(one, grows=not one.reading.is_snapshot) for _, one in arrivals])
        files = list(zip(arrivals, places, attached, strict=True))
        report_filed(Filed(filing.upload, arrival, placed, to) for (filing, arrival), placed, to in files)
    for (filing, arrival), placed, _ in files:
        _file_node_facts(filing, arrival, placed.stream)
    records = (
        _record_of(filing, arrival, stream_id, record)
        for (filing, arrival), stream_id in zip(arrivals, [stream.pk for stream, _ in places], strict=True)
        for record in arrival.reading.attempts
    )
    for batch in chunked(records, RECORDS_AT_A_TIME):
        adopting = _file_batch(cluster_id, batch)
        for filing, _ in arrivals:
            filing.served |= adopting


def _file_node_facts(filing: Filing, arrival: Arrival, stream: Stream) -> None:
    """A stream's facts follow a change of zone together, so until they have, new ones are read in its old zone."""
    has_facts = arrival.reading.is_snapshot or arrival.reading.listed_nodes()
    is_in_step = not (arrival.timezone and has_facts) or stream.timezone in ("", arrival.timezone)
    if reading := arrival.reading if is_in_step else read_again(stream, ZoneInfo(stream.timezone)):
        file_node_facts(stream, reading, filing.upload.created_at)


def _record_of(filing: Filing, arrival: Arrival, stream_id: int, record: AttemptRecord) -> _Record:
    upload, is_alone = filing.upload.pk, arrival.path == filing.only_path
    if not is_alone:
        filing.company.add_record(record)
    filed = FiledRecord(record, stream_id, arrival.timezone, upload, () if is_alone else (upload,))
    return _Record(filing, filed, is_alone and filing.in_pieces)


def _file_batch(cluster_id: int, batch: Sequence[_Record]) -> set[int]:
    """Returns the jobs concerned by the earlier output that these records adopt."""
    with atomic():
        jobs = file_records(cluster_id, (one.filed for one in batch))
        adopting = outputs.refile_outputs(cluster_id, (one.filed.record for one in batch))
        whole: set[int] = set()
        for filing, filed, of_only_file in batch:
            # The upload has no more for such a job, so other workers diagnose it while this one goes on.
            is_whole = of_only_file and filing.recorded_jobs[filed.record.job] == 1
            (whole if is_whole else filing.own).add(jobs[indexable(filed.record.job)])
        request_diagnoses(cluster_id, whole)
    return adopting


def _file_node_evidence(filing: Filing, arrival: Arrival, scan: Scan) -> None:
    host = arrival.reading.host
    packed = pack_scan(scan, filing.rules)
    grows = node_evidence.can_grow(scan, host)
    attached = nodes_in_words(node_evidence.hosts_heard(scan, host)) or "an unknown node"
    attached += "" if grows else ", for the jobs of this upload only"
    with atomic():
        [placed] = place(filing.upload.cluster_id, [Sent(arrival, grows=grows)])
        stream, result = placed
        if result != Result.UNCHANGED:
            save_scan(stream, packed)
            node_evidence.file_events(stream, scan)
            node_evidence.file_series(stream, arrival.reading.series)
        report_filed([Filed(filing.upload, arrival, placed, attached)])
    _file_node_facts(filing, arrival, stream)
    filing.node_logs.append(stream.pk)
    if stream.dated_near or (scan.first_stamp and scan.first_stamp.basis is TimeBasis.YEARLESS):
        filing.yearless.append(stream)
