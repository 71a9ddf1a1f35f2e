"""Importing uploads. Start reading at `read_uploads`.

Each file is parsed (files.py), given a stream (streams.py), and saved according to its kind: records.py, outputs.py,
node_logs.py or node_facts.py. The jobs that the upload affects are then queued for ingest/diagnoses/jobs.py.
"""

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
from ingest.attempt_inputs import StoredRecord
from ingest.database_text import indexable
from ingest.diagnoses.stale_jobs import MAX_URGENT_JOBS, mark_stale, request_diagnoses
from ingest.imports import node_evidence, outputs
from ingest.imports.associations import check_origin, own_associations, save_associations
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
from ingest.imports.node_evidence import update_log_year
from ingest.imports.node_facts import save_node_facts
from ingest.imports.outputs import is_named_by_a_record, jobs_in_upload, sibling_key
from ingest.imports.records import file_alias, lock_job_ids_and_aliases, save_records
from ingest.imports.scans import add_scans, outline_of, pack_scan, read_again, save_scan, stored_outline
from ingest.imports.streams import FileToStore, ReceivedFile, Result, StoredFile, store_files
from ingest.imports.zone_warnings import warn_of_another_zone
from ingest.locks import lock_jobs
from ingest.models import Attempt, Cluster, Job, Queue, StoredScan, Stream, Upload, UploadPart
from ingest.outbox.claims import atomic, task_is_repeat
from ingest.outbox.entries import MAX_IDS_PER_ENTRY, enqueue, enqueue_for_uploads, split_off
from ingest.outbox.task import PermanentError
from ingest.readers.ownership import job_hints
from ingest.readers.results import FileKind, UnreadableError
from ingest.rules import rules_for_tasks
from ingest.store.deletion import discard_later, discard_upload_parts

RECORD_BATCH_SIZE, OUTPUT_BATCH_SIZE = MAX_IDS_PER_ENTRY, 100
# A longer text may be the output of a program that no rule knows, which a later record can still claim.
MAX_UNINFORMATIVE_LINES = 20
LOG_NAME = re.compile(r"\.(?:log|out|err)\b", re.I)
NO_JOB = (
    "it does not look like a job's output: it has no timestamp, no progress, no error and no job id. "
    "If it is a job's output, import it with the job's record, or name it slurm-ID.out."
)

MAX_CRASHES_NAMED = 3
# Uploads within these limits are parsed first, and then saved together.
SMALL_FILES, SMALL_BYTES = 10, 2**19


class PendingOutput(NamedTuple):
    received: ReceivedFile  # without its scan
    outline: Scan
    packed: StoredScan
    is_uninformative: bool


@dataclass
class UploadImport(UploadRead):
    """The state of one upload while it is imported."""

    only_path: str = ""  # the path of its only part, if it has just one
    is_large: bool = False  # its files are saved one by one, not together with other uploads
    uploaded_jobs: UploadedJobs = field(default_factory=UploadedJobs)
    recorded_jobs: Counter[str] = field(default_factory=Counter)  # how many records each has
    own_job_ids: set[int] = field(default_factory=set)  # the jobs of its records and output that are not queued yet
    other_job_ids: set[int] = field(default_factory=set)  # the other jobs whose evidence it changes
    node_logs: list[int] = field(default_factory=list)  # the ids of its streams of node evidence
    logs_without_year: list[Stream] = field(default_factory=list)  # node logs whose year its jobs may settle
    # Output waits for the upload's other files, which may say whose it is.
    outputs: list[PendingOutput] = field(default_factory=list)
    siblings: dict[str, Stream] = field(default_factory=dict)  # the last output saved, by `sibling_key`
    output_by_job: dict[int, Stream] = field(default_factory=dict)  # a stream of job output for each job


class _PendingRecord(NamedTuple):
    state: UploadImport
    stored: StoredRecord
    of_only_file: bool


def read_uploads(cluster_id: int, upload_ids: Collection[int]) -> None:
    rules, parts = rules_for_tasks(), defaultdict(list)
    for part in UploadPart.objects.filter(upload__among=upload_ids).order_by("path", "pk"):
        parts[part.upload_id].append(part)
    small = []
    # An upload that has no parts left was imported by an earlier try.
    for upload in Upload.objects.filter(pk__among=parts.keys()).select_related("cluster").order_by("pk"):
        state = UploadImport(upload, rules, only_path=parts[upload.pk][0].path if len(parts[upload.pk]) == 1 else "")
        if task_is_repeat() and upload.files.exclude(stream=None).exists():
            # Files that the interrupted try saved look unchanged to this try, so their jobs would be missed.
            state.other_job_ids.update(upload.cluster.jobs.filter(stale=True).values_list("pk", flat=True))
        received_files = read_upload_files(state, parts[upload.pk])
        first, is_all = _read_ahead(received_files) if upload.size <= SMALL_BYTES else ([], False)
        if is_all and not state.unread_paths:
            small.append((state, first))
        elif len(upload_ids) > 1:
            split_off([upload.pk])
        else:
            _import_one_by_one(state, chain(first, received_files))
            _finish(cluster_id, [state], parts)
    if small:
        import_files(cluster_id, [(state, received) for state, received_files in small for received in received_files])
        _finish(cluster_id, [state for state, _ in small], parts)


def import_files(cluster_id: int, received_files: Sequence[tuple[UploadImport, ReceivedFile]]) -> None:
    """The files may come from several uploads. Call `import_pending_outputs` after an upload's last file."""
    records = []
    for state, received in received_files:
        parsed = received.parsed
        if received.job:
            _import_file_of_job(state, received, received.job)
            continue
        if parsed.kind in (FileKind.JOB_OUTPUT, FileKind.DUMP) and parsed.scan:
            without_scan = replace(received, parsed=structs.replace(parsed, scan=None))
            packed = pack_scan(parsed.scan, state.rules)
            is_uninformative = _is_uninformative(received.path, parsed.scan)
            state.outputs.append(PendingOutput(without_scan, outline_of(parsed.scan), packed, is_uninformative))
            state.uploaded_jobs.add_output(parsed.scan)
        elif parsed.scan:
            _import_node_evidence(state, received, parsed.scan)
        elif parsed.associations:
            _import_associations(state, received)
        else:
            records.append((state, received))
        if parsed.components:
            with atomic():
                node_evidence.save_components(cluster_id, parsed.components)
    if records:
        _import_records(cluster_id, records)


def import_pending_outputs(cluster_id: int, states: Iterable[UploadImport]) -> None:
    waiting: list[tuple[UploadImport, PendingOutput, str]] = []
    for state in states:
        state.outputs.sort(key=lambda output: output.received.parsed.kind is FileKind.DUMP)
        named = [(output.received.path, output.outline) for output in state.outputs]
        jobs = jobs_in_upload(cluster_id, named, state.recorded_jobs)
        informative = {sibling_key(one.received.path, one.outline) for one in state.outputs if not one.is_uninformative}
        for output, job in zip(state.outputs, jobs, strict=True):
            path = output.received.path
            if job or sibling_key(path, output.outline) in informative or is_named_by_a_record(cluster_id, path):
                waiting.append((state, output, job))
            elif LOG_NAME.search(path):
                _keep_for_a_later_record(state, output)
            else:
                skip_file(state, path, NO_JOB)
                discard_later(cluster_id, output.received.content.segments)
    for batch in chunked(waiting, OUTPUT_BATCH_SIZE):
        with atomic():
            names = (outputs.names_of_output(output.received.path, output.outline, job) for _, output, job in batch)
            lock_job_ids_and_aliases(cluster_id, chain.from_iterable(names))
            sent = [FileToStore(output.received, job, upload_id=state.upload.pk) for state, output, job in batch]
            stored_files = store_files(cluster_id, sent)
            rows = [(state, output, one) for (state, output, _), one in zip(batch, stored_files, strict=True)]
            new = [(stream, output) for _, output, (stream, result) in rows if result == Result.NEW]
            add_scans((stream, output.packed) for stream, output in new)
            outputs.assign_new_outputs(cluster_id, [(stream, output.outline) for stream, output in new])
            save_file_results([_import_output(*one) for one in rows])


def _keep_for_a_later_record(state: UploadImport, output: PendingOutput) -> None:
    """The file is named like a log, but it gets no job unless some record's StdOut names it."""
    with atomic():
        lock_job_ids_and_aliases(state.upload.cluster_id, [file_alias(output.received.path)])
        [stored_file] = store_files(state.upload.cluster_id, [FileToStore(output.received)])
        if stored_file.result == Result.NEW:
            outputs.await_record(stored_file.stream)
        if stored_file.result != Result.UNCHANGED:
            save_scan(stored_file.stream, output.packed)
        if is_named_by_a_record(state.upload.cluster_id, output.received.path):  # a record may have just arrived
            state.other_job_ids |= outputs.assign_output(stored_file.stream, output.outline)
        save_file_results(
            [
                FileResult(
                    state.upload, output.received, stored_file, "no job, since it does not look like a job's output"
                )
            ]
        )


def _is_uninformative(path: str, scan: Scan) -> bool:
    found = scan.matches or scan.progress_points or scan.placements or scan.first_stamp or job_hints(path, scan)
    return scan.source is EvidenceSource.JOB and not found and scan.lines <= MAX_UNINFORMATIVE_LINES


def _import_output(state: UploadImport, output: PendingOutput, stored_file: StoredFile) -> FileResult:
    stream, result = stored_file
    key = sibling_key(output.received.path, output.outline)
    is_dump = output.received.parsed.kind is FileKind.DUMP
    if is_dump and len(state.output_by_job) == 1:
        state.siblings[key] = next(iter(state.output_by_job.values()))
    if result != Result.NEW:
        stream.refresh_from_db(fields=["job"])  # a copy in this batch may have been given a job meanwhile
    if result == Result.EXTENDED:
        save_scan(stream, output.packed)
    # The records that the file came with this time may show which of several attempts wrote it.
    if result == Result.EXTENDED or (
        result == Result.UNCHANGED and Attempt.objects.filter(parent_job=stream.job_id or 0)[1:].exists()
    ):
        mark_stale([stream.job_id or 0])
    if result != Result.NEW or not stream.job_id:
        outline = stored_outline(stream) if result == Result.UNCHANGED else output.outline
        state.other_job_ids |= outputs.assign_output(stream, outline, state.siblings.get(key))
    job = cast(Job, stream.job)
    state.own_job_ids.add(job.pk)
    state.siblings[key] = stream
    if not is_dump:
        state.output_by_job[job.pk] = stream
    return FileResult(state.upload, output.received, stored_file, describe_jobs({job.scheduler_id}))


def _import_file_of_job(state: UploadImport, received: ReceivedFile, job: str) -> None:
    """A job's owner could have written anything in the file, so records or a node's log in it are refused."""
    scan = received.parsed.scan
    if not (scan and scan.source in (EvidenceSource.JOB, EvidenceSource.DUMP)):
        skip_file(
            state, received.path, f"it looks like {received.parsed.kind}, which is not accepted from a job's files."
        )
        discard_later(state.upload.cluster_id, received.content.segments)
        return
    packed = pack_scan(scan, state.rules)
    with atomic():
        lock_job_ids_and_aliases(state.upload.cluster_id, [job])
        [stored_file] = store_files(state.upload.cluster_id, [FileToStore(received, job)])
        save_scan(stored_file.stream, packed)
        mark_stale(jobs := outputs.assign_to_job(stored_file.stream, job))
        state.own_job_ids |= jobs
        save_file_results([FileResult(state.upload, received, stored_file, describe_jobs({job}))])


def _import_associations(state: UploadImport, received: ReceivedFile) -> None:
    try:
        check_origin(state.upload, received.path, state.only_path)
        pairs = own_associations(state.upload, received.parsed.associations)
    except UnreadableError as error:
        skip_file(state, received.path, str(error))
        discard_later(state.upload.cluster_id, received.content.segments)
        return
    users = len({user for user, _ in pairs})
    with atomic():
        [stored_file] = store_files(state.upload.cluster_id, [FileToStore(received, grows=False)])
        save_associations(state.upload, pairs)
        save_file_results([FileResult(state.upload, received, stored_file, f"{users:,} user{'s' * (users != 1)}")])


def _import_records(cluster_id: int, received_files: Sequence[tuple[UploadImport, ReceivedFile]]) -> None:
    attached = []
    for state, received in received_files:
        jobs = Counter(record.job for record in received.parsed.attempts)
        state.recorded_jobs.update(jobs)
        attached.append(describe_jobs(jobs) or describe_nodes(received.parsed.listed_nodes()))
    with atomic():
        stored_files = store_files(
            cluster_id, [FileToStore(one, grows=not one.parsed.is_snapshot) for _, one in received_files]
        )
        files = list(zip(received_files, stored_files, attached, strict=True))
        save_file_results(
            FileResult(state.upload, received, stored_file, to) for (state, received), stored_file, to in files
        )
    for (state, received), stored_file, _ in files:
        _import_node_facts(state, received, stored_file.stream)
    records = (
        _record_of(state, received, stream_id, record)
        for (state, received), stream_id in zip(received_files, [stream.pk for stream, _ in stored_files], strict=True)
        for record in received.parsed.attempts
    )
    for batch in chunked(records, RECORD_BATCH_SIZE):
        reassigned_job_ids = _save_record_batch(cluster_id, batch)
        for state, _ in received_files:
            state.other_job_ids |= reassigned_job_ids


def _import_node_facts(state: UploadImport, received: ReceivedFile, stream: Stream) -> None:
    """If the stream was read in another time zone, the file is parsed again in that zone, so that its times agree."""
    has_facts = received.parsed.is_snapshot or received.parsed.listed_nodes()
    is_in_step = not (received.timezone and has_facts) or stream.timezone in ("", received.timezone)
    if parsed := received.parsed if is_in_step else read_again(stream, ZoneInfo(stream.timezone)):
        save_node_facts(stream, parsed, state.upload.created_at)


def _record_of(state: UploadImport, received: ReceivedFile, stream_id: int, record: AttemptRecord) -> _PendingRecord:
    upload, is_alone = state.upload.pk, received.path == state.only_path
    if not is_alone:
        state.uploaded_jobs.add_record(record)
    stored = StoredRecord(record, stream_id, received.timezone, upload, () if is_alone else (upload,))
    return _PendingRecord(state, stored, is_alone and state.is_large)


def _save_record_batch(cluster_id: int, batch: Sequence[_PendingRecord]) -> set[int]:
    """Returns the jobs that gained or lost earlier output because of these records."""
    with atomic():
        jobs = save_records(cluster_id, (one.stored for one in batch))
        reassigned_job_ids = outputs.reassign_outputs(cluster_id, (one.stored.record for one in batch))
        ready_job_ids: set[int] = set()
        for state, stored, of_only_file in batch:
            # The upload has nothing more for such a job, so other workers can diagnose it during the import.
            is_ready = of_only_file and state.recorded_jobs[stored.record.job] == 1
            (ready_job_ids if is_ready else state.own_job_ids).add(jobs[indexable(stored.record.job)])
        request_diagnoses(cluster_id, ready_job_ids)
    return reassigned_job_ids


def _import_node_evidence(state: UploadImport, received: ReceivedFile, scan: Scan) -> None:
    host = received.parsed.host
    packed = pack_scan(scan, state.rules)
    grows = node_evidence.can_grow(scan, host)
    attached = describe_nodes(node_evidence.hosts_covered(scan, host)) or "an unknown node"
    attached += "" if grows else ", for the jobs of this upload only"
    with atomic():
        [stored_file] = store_files(state.upload.cluster_id, [FileToStore(received, grows=grows)])
        stream, result = stored_file
        if result != Result.UNCHANGED:
            save_scan(stream, packed)
            node_evidence.save_node_events(stream, scan)
            node_evidence.save_metric_series(stream, received.parsed.series)
        save_file_results([FileResult(state.upload, received, stored_file, attached)])
    _import_node_facts(state, received, stream)
    state.node_logs.append(stream.pk)
    if stream.dated_near or (scan.first_stamp and scan.first_stamp.basis is TimeBasis.YEARLESS):
        state.logs_without_year.append(stream)


def _read_ahead(received_files: Iterator[ReceivedFile]) -> tuple[list[ReceivedFile], bool]:
    """The first few files, and whether there are no more. A small archive may unpack to a lot."""
    read = []
    for received in received_files:
        read.append(received)
        if len(read) > SMALL_FILES or sum(one.content.size for one in read) > SMALL_BYTES:
            return read, False
    return read, True


def _import_one_by_one(state: UploadImport, received_files: Iterable[ReceivedFile]) -> None:
    state.is_large = True
    with atomic():
        Upload.objects.filter(pk=state.upload.pk).update(status=Upload.Status.RUNNING)
    for received in received_files:
        import_files(state.upload.cluster_id, [(state, received)])


def _finish(cluster_id: int, states: Sequence[UploadImport], parts: Mapping[int, list[UploadPart]]) -> None:
    import_pending_outputs(cluster_id, states)
    for state in states:
        if state.node_logs:
            _link_node_logs(state)
    fully_read = [state.upload.pk for state in states if not state.unread_paths]
    with atomic():
        _queue_diagnoses(cluster_id, states)
        # The cluster's zone may have changed while the files were being read.
        zones = set(Cluster.objects.filter(pk=cluster_id).values_list("timezone", flat=True))
        if zones != {state.upload.cluster.timezone for state in states}:
            enqueue("ingest.tasks.reread_history", cluster_id)
        UploadPart.objects.filter(upload__among=fully_read).delete()
    discard_upload_parts(cluster_id, [part.stored_as for pk in fully_read for part in parts[pk]])
    if unread_paths := [path for state in states for path in state.unread_paths]:
        raise PermanentError(f"{CRASHED}: {', '.join(unread_paths[:MAX_CRASHES_NAMED])}. The other files were read.")


def _link_node_logs(state: UploadImport) -> None:
    """Node evidence that has no time or no host is used only for the jobs that were uploaded with it."""
    for batch in chunked(sorted(state.own_job_ids), MAX_IDS_PER_ENTRY):
        with atomic():
            state.upload.jobs.add(*lock_jobs(batch))
    with atomic():
        state.uploaded_jobs.save(state.upload)
    for stream in state.logs_without_year if state.uploaded_jobs.last else ():
        update_log_year(stream.cluster_id, stream.pk)


def _queue_diagnoses(cluster_id: int, states: Sequence[UploadImport]) -> None:
    if by_hand := {state.upload: state.own_job_ids for state in states if not state.upload.feed_id}:
        warn_of_another_zone(states[0].upload.cluster, by_hand)
    few_jobs: dict[int, Collection[int]] = {}
    for state in states:
        upload = state.upload
        # `diagnose_jobs_using_logs` finds the upload's own jobs too.
        enqueue("ingest.tasks.diagnose_jobs_using_logs", cluster_id, set(state.node_logs), uploads=[upload.pk])
        jobs = state.other_job_ids if state.node_logs else state.own_job_ids | state.other_job_ids
        if len(jobs) > MAX_URGENT_JOBS:
            enqueue("ingest.tasks.diagnose_jobs", cluster_id, jobs, queue=Queue.LARGE, uploads=[upload.pk])
        else:
            few_jobs[upload.pk] = jobs
    enqueue_for_uploads("ingest.tasks.diagnose_jobs", cluster_id, few_jobs)
