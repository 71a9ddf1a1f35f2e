"""Taking in what a feed sends. Once `receive` returns, the bytes and the work to file them are durable."""

import io
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import zstandard
from django.core.exceptions import ValidationError
from more_itertools import chunked
from msgspec import Struct, structs

from ingest.clusters import has_history, set_timezone
from ingest.collectors.messages import EvidenceGap, FeedMessage, FeedReceipt, LogChunk, WatchedJobs
from ingest.feeds.contact import note_contact
from ingest.locks import lock_rows
from ingest.models import Cluster, Delivery, Feed, LogCursor, OutboxEntry
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.storable import storable
from ingest.uploads import IncomingFile, accept_upload

# A feed's deliveries are filed in order, so news waits for all the history that was sent before it.
BUSY_AT = 2


class Contents(Struct, frozen=True):
    pieces: Sequence[LogChunk]
    gaps: Sequence[EvidenceGap] = ()
    watching: WatchedJobs | None = None


def receive(cluster: Cluster, name: str, parcel: FeedMessage, sender_key: str = "") -> FeedReceipt:
    """Raises OSError if the store fails. The same parcel may then come again."""
    status, load = parcel.status, parcel.load
    is_first = status.timezone and cluster.timezone == "UTC" and not cluster.feeds.filter(kind=status.kind).exists()
    if is_first and not has_history(cluster):
        with suppress(ValidationError):
            set_timezone(Cluster.objects.get(pk=cluster.pk), status.timezone)
    feed = note_contact(cluster.pk, name, status)
    busy = _is_busy(feed)
    if load.reports:
        files = [IncomingFile(report.path, io.BytesIO(report.data), report.job) for report in load.reports]
        accept_upload(cluster, files, sender=f"feed:{name}", sender_key=sender_key, feed=feed)
    if not (load.pieces or load.gaps or status.watching):
        return FeedReceipt(busy=busy)
    with atomic():
        lock_rows(cluster.feeds.filter(pk=feed.pk))
        pieces, holes = _new_bytes(feed, load.pieces)
        queue_delivery(feed, Contents(pieces, load.gaps, None if holes else status.watching))
    return FeedReceipt(holes, busy)


def queue_delivery(feed: Feed, contents: Contents) -> None:
    packed = zstandard.compress(msgspec.msgpack.encode(contents), 1)
    Delivery.objects.create(feed=feed, size=len(packed), packed=packed)
    enqueue("ingest.tasks.read_deliveries", feed.cluster_id, [feed.pk])


def unpack(delivery: Delivery) -> Contents:
    return msgspec.msgpack.decode(zstandard.decompress(delivery.packed), type=Contents)


def _is_busy(feed: Feed) -> bool:
    unread = OutboxEntry.objects.filter(cluster=feed.cluster_id, task="ingest.tasks.read_uploads").exclude(due_at=None)
    return feed.deliveries.all()[BUSY_AT - 1 :].exists() or unread[4 * BUSY_AT :].exists()


def _new_bytes(feed: Feed, pieces: Sequence[LogChunk]) -> tuple[list[LogChunk], dict[str, int]]:
    """The pieces without what has come before, and the offsets of the logs in which one would leave a hole."""
    cursors: dict[str, LogCursor] = {}
    for keys in chunked({storable(piece.key) for piece in pieces}, 1000):
        cursors |= {cursor.key: cursor for cursor in feed.cursors.filter(key__in=keys).defer("scanner_state")}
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
