"""Storing and loading scans, so that a stream is scanned once for each rule set, and reading a stored file again."""

from collections.abc import Iterable, Iterator
from datetime import tzinfo

import msgspec
import zstandard
from more_itertools import chunked
from msgspec import structs

from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from attribution.extract.scanner import scan_text
from attribution.ruleset import RuleSet
from ingest.bulk import insert_rows
from ingest.imports.stored_series import scan_stored_series
from ingest.models import StoredScan, Stream
from ingest.models.streams import FOLLOWED
from ingest.readers.detection import read_file
from ingest.readers.relayed_output import apply_relay_header, is_relayed_output, scan_timed
from ingest.readers.results import FileKind, ParsedFile, UnreadableError
from ingest.readers.streams import ByteStream
from ingest.rules import rules_for_tasks
from ingest.store.segments import open_stream, read_all

NODE_KINDS = (FileKind.SYSLOG, FileKind.METRICS, FileKind.HEALTH_CHECK)
SCANS_PER_QUERY = 50


def outline_of(scan: Scan) -> Scan:
    """The scan without its matches, progress points, placements and traces."""
    return structs.replace(scan, matches=[], progress_points=[], placements=[], traces=[])


def pack_scan(scan: Scan, rules: RuleSet) -> StoredScan:
    whole = scan if scan.source is EvidenceSource.JOB else structs.replace(scan, matches=[])
    return StoredScan(
        ruleset=rules.hash,
        outline=msgspec.msgpack.encode(outline_of(scan)),
        whole=zstandard.compress(msgspec.msgpack.encode(whole), 1),
    )


def save_scan(stream: Stream, packed: StoredScan) -> None:
    packed.stream = stream
    packed.save()


def add_scans(scans: Iterable[tuple[Stream, StoredScan]]) -> None:
    """For streams that have none yet."""
    rows = ((stream.pk, packed.ruleset, packed.outline, packed.whole) for stream, packed in scans)
    insert_rows(StoredScan, ["stream", "ruleset", "outline", "whole"], rows)


def stored_outline(stream: Stream) -> Scan:
    return msgspec.msgpack.decode(StoredScan.objects.values_list("outline", flat=True).get(stream=stream), type=Scan)


def stored_scan(stream: Stream, rules: RuleSet) -> Scan | None:
    """The stored scan, if these rules made it. For node evidence it lacks the rule matches."""
    whole = StoredScan.objects.filter(stream=stream, ruleset=rules.hash).values_list("whole", flat=True).first()
    return None if whole is None else _unpacked(whole)


def source_of(followed: Stream) -> EvidenceSource:
    return EvidenceSource.JOB if followed.kind == FileKind.JOB_OUTPUT else EvidenceSource.SYSLOG


def last_scan(stream_id: int) -> Scan | None:
    """The scan that the stream's attempts were last diagnosed from, whichever rules made it."""
    whole = StoredScan.objects.filter(stream_id=stream_id).values_list("whole", flat=True).first()
    return _unpacked(whole) if whole else None


def last_scans(stream_ids: Iterable[int]) -> Iterator[tuple[int, Scan | None]]:
    """As `last_scan`, in the order given, with few queries and one scan unpacked at a time."""
    for batch in chunked(stream_ids, SCANS_PER_QUERY):
        wholes = dict(StoredScan.objects.filter(pk__among=batch).values_list("pk", "whole"))
        for pk in batch:
            yield pk, _unpacked(whole) if (whole := wholes.get(pk)) else None


def with_heading(scan: Scan, followed: Stream, first_bytes: bytes = b"") -> Scan:
    """A container's log begins with the names that stand for its node. A job's own file could only pretend to."""
    if followed.kind != FileKind.JOB_OUTPUT or not followed.host:
        return scan
    if followed.size:
        first_bytes = next(read_all(followed)) if is_relayed_output(bytes.fromhex(followed.head)) else b""
    return apply_relay_header(scan, first_bytes)


def has_record_times(followed: Stream, first_bytes: bytes = b"") -> bool:
    """Whether this is a container's log, or output that OTLP sent from no file: whole lines, each behind its time."""
    is_relayed = followed.kind == FileKind.JOB_OUTPUT and bool(followed.came_with or followed.host)
    return is_relayed and is_relayed_output(bytes.fromhex(followed.head) or first_bytes)


def scan_again(stream: Stream, rules: RuleSet) -> Scan:
    if stream.format == FOLLOWED and stream.kind == FileKind.METRICS:
        return scan_stored_series(stream, rules)
    with open_stream(stream) as file:
        if stream.format == FOLLOWED and has_record_times(stream):
            return with_heading(scan_timed(ByteStream(file.read), rules), stream)
        if stream.format == FOLLOWED:
            return with_heading(scan_text(file, source_of(stream), rules), stream)
        scan = read_file(stream.path, file, rules, stream.cluster.zone).scan
    # A later release may take the file for something that is not scanned.
    return scan or stored_outline(stream)


def read_again(stream: Stream, zone: tzinfo) -> ParsedFile | None:
    """None if the file has been pruned, or if today's readers take it for another kind."""
    if stream.pruned_at:
        return None
    try:
        with open_stream(stream) as file:
            parsed = read_file(stream.path, file, rules_for_tasks(), zone)
    except UnreadableError:
        return None
    return parsed if parsed.kind == stream.kind else None


def _unpacked(whole: bytes | memoryview) -> Scan:
    return msgspec.msgpack.decode(zstandard.decompress(whole), type=Scan)
