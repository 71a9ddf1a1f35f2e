"""Importing a feed's deliveries. Only the new bytes of a log are stored and scanned."""

import logging
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import chain, pairwise
from math import inf
from operator import attrgetter
from statistics import median

import zstandard
from django.db import Error as DatabaseError
from django.db.models import Max
from more_itertools import chunked, map_reduce

from attribution.enums import EvidenceSource, SubDomain
from attribution.evidence import ProgressKind, ProgressPoint, Scan
from attribution.extract.scanner import StaleScanStateError, resume_scan
from attribution.ruleset import RuleSet
from attribution.scope.node_clocks import is_on_time
from attribution.story.training import AFTER_RISE, BEFORE_RISE, STAYS_ABOVE
from attribution.times import Clock
from ingest.collectors.messages import EvidenceGap, FollowedLog, LogChunk
from ingest.database_text import indexable
from ingest.days import days_between
from ingest.diagnoses.stale_jobs import MAX_URGENT_JOBS, mark_stale, request_diagnoses, set_gap
from ingest.feeds.intake import OTLP_FEED_KIND, DeliveryContents, unpack
from ingest.feeds.samples import import_samples
from ingest.feeds.stalls import find_stalled_jobs, progress_in, record_progress
from ingest.imports import node_evidence
from ingest.imports.node_facts import save_node_facts
from ingest.imports.records import ensure_job, job_known_as
from ingest.imports.scans import has_record_times, pack_scan, save_scan, source_of, stored_outline, with_heading
from ingest.locks import lock_jobs, lock_keys
from ingest.models import Attempt, Delivery, Feed, JobProgress, LogCursor, Stream
from ingest.models.streams import FOLLOWED
from ingest.outbox.claims import ClaimLostError, atomic, task_tries
from ingest.outbox.entries import enqueue
from ingest.readers.nodes.records import gpus_in_scan
from ingest.readers.relayed_output import resume_timed
from ingest.readers.results import FileKind, ParsedFile
from ingest.readers.streams import ByteStream
from ingest.rules import rules_for_tasks
from ingest.store.backends import StoreError
from ingest.store.segments import extend, joined, read_all, store_inserted, store_more, with_inserted
from ingest.uploads import relative_path

logger = logging.getLogger(__name__)

# After this many deliveries, other tasks get a turn.
DELIVERIES_PER_TASK = 10
# A log that was written longer ago is history, which waits for the jobs that have just failed.
RECENT = timedelta(minutes=15)


def import_piece(
    cluster_id: int, feed_id: int, piece: LogChunk, rules: RuleSet, contents: DeliveryContents
) -> set[int]:
    """Returns the jobs that may need a new diagnosis."""
    at = contents.late.get(piece.key)  # the offset at which a piece that came late is put in
    cursor = LogCursor.objects.select_related("stream", "feed").filter(feed_id=feed_id, key=piece.key).first()
    if cursor is None:
        return set()  # its stream has been deleted meanwhile
    stream = cursor.stream or _new_stream(cluster_id, piece.log, cursor.feed)
    data = piece.data[stream.size - piece.offset :]
    if piece.offset > stream.size or not stream.size + len(data):
        return set()
    if not (data or (piece.last and cursor.scanner_state is not None)):
        # An interrupted try has saved this piece, but has not requested the diagnoses.
        return {stream.job_id} if stream.job_id else set()
    scan, pause = _scan(stream, cursor, data, rules, at)
    if at is None:
        extension, before = store_more(stream, data, last=piece.last), stored_outline(stream) if stream.pk else None
    else:
        extension, before, cursor.diagnosed_lines = store_inserted(stream, at, data), None, 0
    scan = with_heading(scan, stream, data)
    packed = pack_scan(scan, rules)
    with atomic():
        if is_new := not stream.pk:
            _set_job_and_generation(stream, piece.log)
        stream.written_at = piece.written_at or stream.written_at
        extend(stream, extension)
        if is_new and stream.came_with:
            stream.hints.create(hint=stream.came_with)
        save_scan(stream, packed)
        affected = set()
        if stream.job_id:
            lock_jobs([stream.job_id])
            resumed = _update_progress(cursor, stream.job_id, scan, piece)
            affected = {stream.job_id} if piece.last or resumed or _needs_diagnosis(cursor, stream, scan) else set()
        else:
            _save_node_log(stream, scan, before, contents.received_at)
        if affected:
            cursor.diagnosed_lines = stream.lines
            mark_stale(affected)
        cursor.stream, cursor.scanner_state = stream, None if piece.last else zstandard.compress(pause, 1)
        cursor.save(update_fields=["stream", "scanner_state", "diagnosed_lines", "progress"])
    if not piece.log.job and scan.matches:
        gpus = gpus_in_scan(scan, stream.host or None)
        parsed = ParsedFile(kind=FileKind.SYSLOG, format=FOLLOWED, scan=scan, gpus=gpus)
        save_node_facts(stream, parsed, piece.read_at)
    return affected


def read_deliveries(cluster_id: int, feed_id: int) -> None:
    rules, waiting = rules_for_tasks(), Delivery.objects.filter(feed_id=feed_id).order_by("pk")
    for _ in range(DELIVERIES_PER_TASK):
        if (delivery := waiting.first()) is None:
            return
        _import_delivery(cluster_id, delivery, unpack(delivery), rules)
    enqueue("ingest.tasks.read_deliveries", cluster_id, [feed_id])


def _new_stream(cluster_id: int, log: FollowedLog, feed: Feed) -> Stream:
    kind, path = FileKind.JOB_OUTPUT if log.job else FileKind.SYSLOG, relative_path(log.path)
    stream = Stream(cluster_id=cluster_id, path=path, kind=kind, format=FOLLOWED, host=indexable(log.node))
    # A collector has its job's id from the scheduler. OTLP may give an array task's raw id, which its record explains.
    stream.came_with = indexable(log.job) if feed.kind == OTLP_FEED_KIND else ""
    return stream


def _set_job_and_generation(stream: Stream, log: FollowedLog) -> None:
    """The collector knows whose output it is, so nothing in its name or text can hand it to another job."""
    if log.job:
        job = job_known_as(stream.cluster_id, stream.came_with) if stream.came_with else indexable(log.job)
        stream.job = ensure_job(stream.cluster_id, job)
    lock_keys(stream.cluster_id, "path", [stream.path])
    same_path = Stream.objects.filter(cluster_id=stream.cluster_id, path=stream.path)
    stream.generation = (same_path.aggregate(last=Max("generation"))["last"] or 0) + 1
    stream.begun_at = log.start


def _scan(stream: Stream, cursor: LogCursor, data: bytes, rules: RuleSet, at: int | None) -> tuple[Scan, bytes]:
    def resume(saved: bytes | None, more: Iterable[bytes]) -> tuple[Scan, bytes]:
        if has_record_times(stream, data):
            return resume_timed(saved, ByteStream(joined(more).read), rules)
        return resume_scan(saved, more, source_of(stream), rules)

    if at is not None:
        return resume(None, with_inserted(read_all(stream), at, data))
    if cursor.scanner_state is not None:
        try:
            return resume(zstandard.decompress(cursor.scanner_state), [data])
        except StaleScanStateError:
            pass
    return resume(None, chain(read_all(stream) if stream.pk else (), [data]))


def _update_progress(cursor: LogCursor, job_id: int, scan: Scan, piece: LogChunk) -> bool:
    """True if a job that was thought to have stalled has gone on."""
    before, cursor.progress = cursor.progress, progress_in(scan)
    if (
        piece.last
        and not LogCursor.objects.filter(stream__job=job_id, scanner_state__isnull=False).exclude(pk=cursor.pk).exists()
    ):
        JobProgress.objects.filter(job_id=job_id).delete()
        return False
    return cursor.progress > before and record_progress(job_id, piece.read_at)


def _needs_diagnosis(cursor: LogCursor, stream: Stream, scan: Scan) -> bool:
    """New steps alone change the diagnosis only if they are worse, or the job is thought to be in trouble or over."""
    if stream.lines >= 2 * cursor.diagnosed_lines or _has_matches_from(cursor.diagnosed_lines, scan):
        return True
    if _training_got_worse(cursor.diagnosed_lines, scan):
        return True
    latest = Attempt.objects.filter(parent_job=stream.job_id).order_by("-number")[:1]
    return not Attempt.objects.filter(outcome="running", sub_domain=SubDomain.NONE, pk__in=latest).exists()


def _training_got_worse(last_line: int, scan: Scan) -> bool:
    """Whether the steps since that line have a loss that is not finite, or have become slower. The engine decides."""
    steps = [point for point in scan.progress_points if point.kind is ProgressKind.STEP]
    if any(point.loss == inf and point.line >= last_line for point in steps):
        return True
    for counter in map_reduce(steps, attrgetter("counter")).values():
        paces = [(later.line, pace) for earlier, later in pairwise(counter) if (pace := _pace(earlier, later))]
        before = [pace for line, pace in paces if line <= last_line][-BEFORE_RISE:]
        since = [pace for line, pace in paces if line > last_line][-AFTER_RISE:]
        if before and len(since) == AFTER_RISE and min(since) > STAYS_ABOVE * median(before):
            return True
    return False


def _pace(earlier: ProgressPoint, later: ProgressPoint) -> float:
    """The seconds that a step took between the two points, or 0 if they do not show it."""
    if (count := (later.step or 0) - (earlier.step or 0)) <= 0:
        return 0
    start, end = (point.stamp.seconds if point.stamp else point.elapsed for point in (earlier, later))
    return later.seconds or (0 if start is None or end is None else max(0, end - start) / count)


def _has_matches_from(last_line: int, scan: Scan) -> bool:
    # The last line may have been unfinished then.
    return any((match.last_line or match.line or 0) >= last_line for match in scan.matches)


def _save_node_log(stream: Stream, scan: Scan, before: Scan | None, received_at: datetime | None) -> None:
    proved_clock = received_at and _update_lag(stream, scan, received_at)
    if (
        not before
        or proved_clock
        or _has_matches_from(before.lines, scan)
        or _hosts_and_days(before) != _hosts_and_days(scan)
    ):
        node_evidence.save_node_events(stream, scan)
        enqueue("ingest.tasks.diagnose_jobs_using_logs", stream.cluster_id, [stream.pk])


def _update_lag(stream: Stream, scan: Scan, received_at: datetime) -> bool:
    """True if the node's clock has just proved to be right. A log of several hosts has no one clock."""
    if is_on_time(stream.lag) or len(scan.hosts) > 1:
        return False
    now = received_at.timestamp()
    written = Clock(stream.cluster.zone, now).resolve(scan.last_stamp)
    if written is None or (stream.lag is not None and abs(stream.lag) <= abs(now - written)):
        return False
    stream.lag = now - written
    Stream.objects.filter(pk=stream.pk).update(lag=stream.lag)
    return is_on_time(stream.lag)


def _hosts_and_days(scan: Scan) -> object:
    return scan.hosts, days_between(scan.first_stamp, scan.last_stamp)


def _import_delivery(cluster_id: int, delivery: Delivery, contents: DeliveryContents, rules: RuleSet) -> None:
    """Diagnoses are asked for at the end, so that none sees only some of a job's logs."""
    urgent: set[int] = set()
    others: set[int] = set()
    for piece in contents.pieces:
        is_recent = piece.log.job and piece.read_at - (piece.written_at or piece.read_at) < RECENT
        jobs = _import_piece_or_gap(cluster_id, delivery.feed_id, piece, rules, contents)
        (urgent if is_recent else others).update(jobs)
    import_samples(cluster_id, contents.series, rules)
    for gap in contents.gaps:
        with atomic():
            others.add(_save_gap(cluster_id, gap))
    with atomic():
        if contents.watching:
            urgent |= find_stalled_jobs(cluster_id, contents.watching)
        for batch in (*chunked(urgent, MAX_URGENT_JOBS), others - urgent):
            request_diagnoses(cluster_id, batch)
        delivery.delete()


def _import_piece_or_gap(
    cluster_id: int, feed_id: int, piece: LogChunk, rules: RuleSet, contents: DeliveryContents
) -> set[int]:
    """One log that cannot be read must not hold up all that comes after it."""
    try:
        return import_piece(cluster_id, feed_id, piece, rules, contents)
    except (OSError, StoreError, DatabaseError, ClaimLostError):
        raise  # not the log's fault
    except Exception as error:
        if task_tries() == 1:
            raise
        logger.exception("Importing %r has failed twice. The rest of it is left out.", piece.log.path)
        reason = f"Firstfault failed on it after {piece.offset:,} bytes ({type(error).__name__}). Import the file."
    if not piece.log.job:
        return set()
    with atomic():
        return {_save_gap(cluster_id, EvidenceGap(piece.log.job, piece.log.path, reason))}


def _save_gap(cluster_id: int, gap: EvidenceGap) -> int:
    job = ensure_job(cluster_id, indexable(gap.job))
    set_gap(job.pk, gap.start, EvidenceSource.JOB, gap.path, gap.reason)
    return job.pk
