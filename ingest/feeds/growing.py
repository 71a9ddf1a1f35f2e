"""Filing the new bytes of a log: they alone are stored and scanned."""

from itertools import chain

import zstandard
from django.db.models import Max

from attribution.evidence import Scan
from attribution.extract.resuming import StalePauseError, scan_on
from attribution.ruleset import RuleSet
from attribution.words import SubDomain
from ingest.collectors.messages import Log, Piece
from ingest.days import days_between
from ingest.diagnosing.requests import mark_stale
from ingest.feeds.watching import note_progress, progress_in
from ingest.filing import node_evidence
from ingest.filing.nodes.facts import file_node_facts
from ingest.filing.records import ensure_job
from ingest.filing.scans import pack_scan, save_scan, source_of, stored_outline, with_heading
from ingest.locks import lock_jobs, lock_keys
from ingest.models import Attempt, Stream, Tail, Watch
from ingest.models.streams import FOLLOWED
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.nodes.records import gpus_in_scan
from ingest.readers.results import FileKind, ParsedFile
from ingest.storable import indexable
from ingest.store.appending import extend, store_more
from ingest.store.reading import read_all
from ingest.uploads import relative_path


def file_piece(cluster_id: int, feed_id: int, piece: Piece, rules: RuleSet) -> set[int]:
    """Returns the dossiers that may need a new diagnosis."""
    tail = Tail.objects.select_related("stream").filter(feed_id=feed_id, key=piece.key).first()
    if tail is None:
        return set()  # its stream has been deleted meanwhile
    stream = tail.stream or _new_stream(cluster_id, piece.log)
    data = piece.data[stream.size - piece.offset :]
    if piece.offset > stream.size or not stream.size + len(data):
        return set()
    if not (data or (piece.last and tail.pause is not None)):
        # A try that was cut short has filed it, but has not asked for the diagnoses.
        return {stream.dossier_id} if stream.dossier_id else set()
    scan, pause = _scan(stream, tail, data, rules)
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
        if stream.dossier_id:
            lock_jobs([stream.dossier_id])
            resumed = _watch(tail, stream.dossier_id, scan, piece)
            concerned = {stream.dossier_id} if piece.last or resumed or _is_news(tail, stream, scan) else set()
        else:
            _file_node_log(stream, scan, before)
        if concerned:
            tail.diagnosed_lines = stream.lines
            mark_stale(concerned)
        tail.stream, tail.pause = stream, None if piece.last else zstandard.compress(pause, 1)
        tail.save(update_fields=["stream", "pause", "diagnosed_lines", "progress"])
    if not piece.log.job and scan.sightings and (gpus := gpus_in_scan(scan, stream.host or None)):
        reading = ParsedFile(kind=FileKind.SYSLOG, format=FOLLOWED, scan=scan, gpus=gpus)
        file_node_facts(stream, reading, piece.read_at)
    return concerned


def _new_stream(cluster_id: int, log: Log) -> Stream:
    kind, path = FileKind.JOB_OUTPUT if log.job else FileKind.SYSLOG, relative_path(log.path)
    return Stream(cluster_id=cluster_id, path=path, kind=kind, format=FOLLOWED, host=indexable(log.node))


def _place(stream: Stream, log: Log) -> None:
    """The collector knows whose output it is, so nothing in its name or text can hand it to another job."""
    if log.job:
        stream.dossier = ensure_job(stream.cluster_id, indexable(log.job))
    lock_keys(stream.cluster_id, "path", [stream.path])
    same_path = Stream.objects.filter(cluster_id=stream.cluster_id, path=stream.path)
    stream.generation = (same_path.aggregate(last=Max("generation"))["last"] or 0) + 1
    stream.begun_at = log.start


def _scan(stream: Stream, tail: Tail, data: bytes, rules: RuleSet) -> tuple[Scan, bytes]:
    source = source_of(stream)
    if tail.pause is not None:
        try:
            return scan_on(zstandard.decompress(tail.pause), [data], source, rules)
        except StalePauseError:
            pass
    return scan_on(None, chain(read_all(stream) if stream.pk else (), [data]), source, rules)


def _watch(tail: Tail, dossier_id: int, scan: Scan, piece: Piece) -> bool:
    """True if a job that was thought to have stalled has gone on."""
    before, tail.progress = tail.progress, progress_in(scan)
    if (
        piece.last
        and not Tail.objects.filter(stream__dossier=dossier_id, pause__isnull=False).exclude(pk=tail.pk).exists()
    ):
        Watch.objects.filter(dossier_id=dossier_id).delete()
        return False
    return tail.progress > before and note_progress(dossier_id, piece.read_at)


def _is_news(tail: Tail, stream: Stream, scan: Scan) -> bool:
    """Steps alone change the answer only for a job that is thought to be in trouble, or to have ended."""
    if stream.lines >= 2 * tail.diagnosed_lines or _has_sightings_from(tail.diagnosed_lines, scan):
        return True
    latest = Attempt.objects.filter(dossier=stream.dossier_id).order_by("-number")[:1]
    return not Attempt.objects.filter(outcome="running", sub_domain=SubDomain.NONE, pk__in=latest).exists()


def _has_sightings_from(last_line: int, scan: Scan) -> bool:
    # The last line may have been unfinished then.
    return any((sighting.last_line or sighting.line or 0) >= last_line for sighting in scan.sightings)


def _file_node_log(stream: Stream, scan: Scan, before: Scan | None) -> None:
    if not before or _has_sightings_from(before.lines, scan) or _reach(before) != _reach(scan):
        node_evidence.file_events(stream, scan)
        enqueue("ingest.tasks.apply_node_logs", stream.cluster_id, [stream.pk])


def _reach(scan: Scan) -> object:
    return scan.hosts, days_between(scan.first_stamp, scan.last_stamp)
