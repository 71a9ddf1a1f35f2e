"""Accepting what collectors and log shippers send. On return, the bytes and the task that reads them are durable."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

import msgspec
import zstandard
from django.core.exceptions import ValidationError
from django.utils import timezone
from msgspec import Struct, structs

from attribution.evidence import TimeSeries
from ingest.clusters import has_history, node_name, set_timezone
from ingest.collectors.messages import (
    EvidenceGap,
    FeedMessage,
    FeedReceipt,
    FeedStatus,
    FollowedLog,
    LogChunk,
    WatchedJobs,
)
from ingest.database_text import storable
from ingest.feeds.health import record_contact
from ingest.locks import lock_rows
from ingest.models import Cluster, Delivery, Feed, LogCursor, OutboxEntry
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.node_logs import daily_path, parse_log_entry
from ingest.readers.results import UnreadableError
from ingest.uploads import IncomingFile, accept_upload

# A feed's deliveries are imported in order, so new data waits for all the history that was sent before it.
BUSY_DELIVERIES = 2

LINES_FEED_KIND, OTLP_FEED_KIND = "lines", "otlp"
MAX_LINES, MAX_LOGS = 100_000, 5000
MAX_ERRORS_REPORTED = 3
# A shipper that got no answer sends the same batch again, perhaps after a few others.
BATCHES_REMEMBERED = 16


class DeliveryContents(Struct, frozen=True):
    pieces: Sequence[LogChunk]
    gaps: Sequence[EvidenceGap] = ()
    watching: WatchedJobs | None = None
    late: dict[str, int] = {}  # by key: the offset at which a piece belongs, if that is not the end of its log
    series: Sequence[TimeSeries] = ()
    received_at: datetime | None = None  # by the server's clock


class LinesReceipt(NamedTuple):
    accepted: int
    refused: int
    errors: list[str]


def receive(cluster: Cluster, name: str, parcel: FeedMessage, sender_key: str = "") -> FeedReceipt:
    """Raises OSError if the store fails. The same parcel may then come again."""
    status, load = parcel.status, parcel.load
    is_first = status.timezone and cluster.timezone == "UTC" and not cluster.feeds.filter(kind=status.kind).exists()
    if is_first and not has_history(cluster):
        with suppress(ValidationError):
            set_timezone(Cluster.objects.get(pk=cluster.pk), status.timezone)
    feed = record_contact(cluster.pk, name, status)
    busy = _is_busy(feed)
    if load.reports:
        files = [IncomingFile(report.path, io.BytesIO(report.data), report.job) for report in load.reports]
        accept_upload(cluster, files, sender=f"feed:{name}", sender_key=sender_key, feed=feed)
    if not (load.pieces or load.gaps or status.watching):
        return FeedReceipt(busy=busy)
    with atomic():
        lock_rows(cluster.feeds.filter(pk=feed.pk))
        pieces, holes = _new_bytes(feed, load.pieces)
        queue_delivery(feed, DeliveryContents(pieces, load.gaps, None if holes else status.watching))
    return FeedReceipt(holes, busy)


def queue_delivery(feed: Feed, contents: DeliveryContents) -> None:
    packed = zstandard.compress(msgspec.msgpack.encode(structs.replace(contents, received_at=timezone.now())), 1)
    Delivery.objects.create(feed=feed, size=len(packed), packed=packed)
    enqueue("ingest.tasks.read_deliveries", feed.cluster_id, [feed.pk])


def unpack(delivery: Delivery) -> DeliveryContents:
    return msgspec.msgpack.decode(zstandard.decompress(delivery.packed), type=DeliveryContents)


def receive_lines(cluster: Cluster, name: str, body: bytes) -> LinesReceipt:
    """Takes a shipper's JSON lines as the system logs of the nodes that they name. Raises ValidationError.

    A bad line does not stop the others, since the shipper would drop them all.
    """
    logs, refusals = _group_by_log(body, cluster.zone)
    errors = refusals[:MAX_ERRORS_REPORTED]
    feed = record_contact(cluster.pk, name, FeedStatus(LINES_FEED_KIND, errors=errors))
    if refusals and not logs:
        raise ValidationError(f"No line could be used. {errors[0]}")
    with atomic():
        lock_rows(cluster.feeds.filter(pk=feed.pk))
        if pieces := [piece for log, lines in logs.items() if (piece := _piece(feed, log, b"".join(lines)))]:
            queue_delivery(feed, DeliveryContents(pieces))
    return LinesReceipt(sum(map(len, logs.values())), len(refusals), errors)


def _is_busy(feed: Feed) -> bool:
    unread = OutboxEntry.objects.filter(cluster=feed.cluster_id, task="ingest.tasks.read_uploads").exclude(due_at=None)
    return feed.deliveries.all()[BUSY_DELIVERIES - 1 :].exists() or unread[4 * BUSY_DELIVERIES :].exists()


def _new_bytes(feed: Feed, pieces: Sequence[LogChunk]) -> tuple[list[LogChunk], dict[str, int]]:
    """The pieces without the bytes that came before, and the offset of each log in which a piece would leave a hole."""
    known = feed.cursors.filter(key__among={storable(piece.key) for piece in pieces}).defer("scanner_state")
    cursors = {cursor.key: cursor for cursor in known}
    taken, holes = [], {}
    for piece in pieces:
        key = storable(piece.key)
        cursor = cursors.setdefault(key, LogCursor(feed=feed, key=key))
        if piece.offset > cursor.received:
            holes[piece.key] = cursor.received
            continue
        data = piece.data[cursor.received - piece.offset :]
        if data or (piece.last and cursor.received):
            taken.append(structs.replace(piece, key=key, offset=cursor.received, data=data))
            cursor.received += len(data)
            cursor.save(update_fields=["received"] if cursor.pk else None)
    return taken, holes


def _group_by_log(body: bytes, zone: tzinfo) -> tuple[dict[FollowedLog, list[bytes]], list[str]]:
    logs: dict[FollowedLog, list[bytes]] = defaultdict(list)
    refusals = []
    for number, text in enumerate(_objects(body), 1):
        if number > MAX_LINES or len(logs) > MAX_LOGS:
            raise ValidationError(f"A batch takes {MAX_LINES:,} lines of {MAX_LOGS:,} hosts. Send smaller ones.")
        try:
            line = parse_log_entry(msgspec.json.decode(text, type=dict[str, Any]), zone)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            refusals.append(f"Line {number} was left out: {error}.")
        except UnreadableError as error:
            refusals.append(f"Line {number} was left out: {error}")
        else:
            node = node_name(line.host)
            logs[FollowedLog(daily_path(node, line.time), node=node)].append(line.as_syslog())
    return logs, refusals


def _objects(body: bytes) -> Iterator[bytes]:
    """Vector and Fluent Bit both send an array unless they are told otherwise."""
    if not body.lstrip().startswith(b"["):
        return (line.decode(errors="replace").encode() for line in io.BytesIO(body) if line.strip())
    try:
        return map(bytes, msgspec.json.decode(body, type=list[msgspec.Raw]))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValidationError(f"The body is neither JSON lines nor an array of objects: {error}") from error


def _piece(feed: Feed, log: FollowedLog, data: bytes) -> LogChunk | None:
    key, digest = hashlib.sha256(log.path.encode()).hexdigest()[:32], hashlib.sha256(data).hexdigest()[:16]
    cursor, _ = LogCursor.objects.defer("scanner_state").get_or_create(feed=feed, key=key)
    if digest in cursor.batches:
        return None
    piece = LogChunk(key, log, cursor.received, data, timezone.now())
    cursor.received, cursor.batches = cursor.received + len(data), [*cursor.batches, digest][-BATCHES_REMEMBERED:]
    cursor.save(update_fields=["received", "batches"])
    return piece
