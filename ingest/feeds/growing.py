"""Filing the new bytes of a log: they alone are stored and scanned."""

from itertools import chain

import zstandard
from django.db.models import Max

from attribution.enums import SubDomain
from attribution.evidence import Scan
from attribution.extract.scanner import StaleScanStateError, resume_scan
from attribution.ruleset import RuleSet
from ingest.collectors.messages import FollowedLog, LogChunk
from ingest.days import days_between
from ingest.diagnosing.requests import mark_stale
from ingest.feeds.watching import note_progress, progress_in
from ingest.filing import node_evidence
from ingest.filing.nodes.facts import file_node_facts
from ingest.filing.records import ensure_job
from ingest.filing.scans import pack_scan, save_scan, source_of, stored_outline, with_heading
from ingest.locks import lock_jobs, lock_keys
from ingest.models import Attempt, JobProgress, LogCursor, Stream
from ingest.models.streams import FOLLOWED
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.nodes.records import gpus_in_scan
from ingest.readers.results import FileKind, ParsedFile
from ingest.storable import indexable
from ingest.store.appending import extend, store_more
from ingest.store.reading import read_all
from ingest.uploads import relative_path


def file_piece(cluster_id: int, feed_id: int, piece: LogChunk, rules: RuleSet) -> set[int]:
    """Returns the jobs that may need a new diagnosis."""
    cursor = LogCursor.objects.select_related("stream").filter(feed_id=feed_id, key=piece.key).first()
    if cursor is None:
        return set()  # its stream has been deleted meanwhile
    stream = cursor.stream or _new_stream(cluster_id, piece.log)
    data = piece.data[stream.size - piece.offset :]
    if piece.offset > stream.size or not stream.size + len(data):
        return set()
    if not (data or (piece.last and cursor.scanner_state is not None)):
        # A try that was cut short has filed it, but has not asked for the diagnoses.
        return {stream.job_id} if stream.job_id else set()
    scan, pause = _scan(stream, cursor, data, rules)
    scan = with_heading(scan, stream, data)
    extension, packed = store_more(stream, data, last=piece.last), pack_scan(scan, rules)
    before = stored_outline(stream) if stream.pk else None
    with atomic():
        if not stream.pk:
            _place(stream, piece.log)
        stream.written_at = piece.written_at or stream.written_at
        extend(stream, extension)
        save_scan(stream, packed)
        concerned = set()
        if stream.job_id:
            lock_jobs([stream.job_id])
            resumed = _watch(cursor, stream.job_id, scan, piece)
            concerned = {stream.job_id} if piece.last or resumed or _is_news(cursor, stream, scan) else set()
        else:
            _file_node_log(stream, scan, before)
        if concerned:
            cursor.diagnosed_lines = stream.lines
            mark_stale(concerned)
        cursor.stream, cursor.scanner_state = stream, None if piece.last else zstandard.compress(pause, 1)
        cursor.save(update_fields=["stream", "scanner_state", "diagnosed_lines", "progress"])
    if not piece.log.job and scan.matches and (gpus := gpus_in_scan(scan, stream.host or None)):
        reading = ParsedFile(kind=FileKind.SYSLOG, format=FOLLOWED, scan=scan, gpus=gpus)
        file_node_facts(stream, reading, piece.read_at)
    return concerned


def _new_stream(cluster_id: int, log: FollowedLog) -> Stream:
    kind, path = FileKind.JOB_OUTPUT if log.job else FileKind.SYSLOG, relative_path(log.path)
    return Stream(cluster_id=cluster_id, path=path, kind=kind, format=FOLLOWED, host=indexable(log.node))


def _place(stream: Stream, log: FollowedLog) -> None:
    """The collector knows whose output it is, so nothing in its name or text can hand it to another job."""
    if log.job:
        stream.job = ensure_job(stream.cluster_id, indexable(log.job))
    lock_keys(stream.cluster_id, "path", [stream.path])
    same_path = Stream.objects.filter(cluster_id=stream.cluster_id, path=stream.path)
    stream.generation = (same_path.aggregate(last=Max("generation"))["last"] or 0) + 1
    stream.begun_at = log.start


def _scan(stream: Stream, cursor: LogCursor, data: bytes, rules: RuleSet) -> tuple[Scan, bytes]:
    source = source_of(stream)
    if cursor.scanner_state is not None:
        try:
            return resume_scan(zstandard.decompress(cursor.scanner_state), [data], source, rules)
        except StaleScanStateError:
            pass
    return resume_scan(None, chain(read_all(stream) if stream.pk else (), [data]), source, rules)


def _watch(cursor: LogCursor, job_id: int, scan: Scan, piece: LogChunk) -> bool:
    """True if a job that was thought to have stalled has gone on."""
    before, cursor.progress = cursor.progress, progress_in(scan)
    if (
        piece.last
        and not LogCursor.objects.filter(stream__job=job_id, scanner_state__isnull=False).exclude(pk=cursor.pk).exists()
    ):
        JobProgress.objects.filter(job_id=job_id).delete()
        return False
    return cursor.progress > before and note_progress(job_id, piece.read_at)


def _is_news(cursor: LogCursor, stream: Stream, scan: Scan) -> bool:
    """Steps alone change the answer only for a job that is thought to be in trouble, or to have ended."""
    if stream.lines >= 2 * cursor.diagnosed_lines or _has_matches_from(cursor.diagnosed_lines, scan):
        return True
    latest = Attempt.objects.filter(parent_job=stream.job_id).order_by("-number")[:1]
    return not Attempt.objects.filter(outcome="running", sub_domain=SubDomain.NONE, pk__in=latest).exists()


def _has_matches_from(last_line: int, scan: Scan) -> bool:
    # The last line may have been unfinished then.
    return any((match.last_line or match.line or 0) >= last_line for match in scan.matches)


def _file_node_log(stream: Stream, scan: Scan, before: Scan | None) -> None:
    if not before or _has_matches_from(before.lines, scan) or _reach(before) != _reach(scan):
        node_evidence.file_events(stream, scan)
        enqueue("ingest.tasks.apply_node_logs", stream.cluster_id, [stream.pk])


def _reach(scan: Scan) -> object:
    return scan.hosts, days_between(scan.first_stamp, scan.last_stamp)
