"""Accepting OTLP requests. On return, what they held and the task that reads it are durable."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import takewhile

import msgspec
from django.core.exceptions import ValidationError
from django.db.models import Count, F, Sum
from django.utils import timezone
from more_itertools import last, sliced

from ingest.collectors.messages import FeedStatus, LogChunk
from ingest.feeds.health import record_contact
from ingest.feeds.intake import OTLP_FEED_KIND, DeliveryContents, queue_delivery
from ingest.locks import lock_rows
from ingest.models import Cluster, Delivery, Feed, LogBatch, LogCursor
from ingest.otlp.logs import LogLine, LogOrigin, read_logs
from ingest.otlp.messages import NANOSECONDS, BatchTooLargeError, Encoding, Rejections, decode_logs, decode_metrics
from ingest.otlp.metrics import read_metrics, wanted_names
from ingest.outbox.claims import atomic
from ingest.rules import rules_for_pages

# A feed's deliveries are imported in order, so metrics have their own, and never hold up a kernel's line.
LOGS_FEED, METRICS_FEED = "otlp-logs", "otlp-metrics"
MAX_WAITING_DELIVERIES, MAX_WAITING_BYTES = 2000, 128 * 2**20
DIGEST_BYTES = 8


class BacklogError(Exception):
    """The workers are too far behind. Nothing was kept, and the request should come again."""


def receive_logs(cluster: Cluster, body: bytes, encoding: Encoding) -> Rejections:
    """Raises BacklogError, BatchTooLargeError or ValidationError."""
    _check_backlog(cluster, LOGS_FEED)
    with _shown_on_feed(cluster, LOGS_FEED):
        logs, rejections = read_logs(decode_logs(body, encoding), timezone.now())
    feed = _record_contact(cluster, LOGS_FEED, rejections.sentences())
    batches = {origin: _with_digests(origin, lines) for origin, lines in logs.items()}
    with atomic():
        lock_rows(cluster.feeds.filter(pk=feed.pk))
        if placed := [piece for origin, lines in batches.items() if (piece := _piece(feed, origin, lines))]:
            late = {piece.key: at for piece, at in placed if at is not None}
            queue_delivery(feed, DeliveryContents([piece for piece, _ in placed], late=late))
    return rejections


def receive_metrics(cluster: Cluster, body: bytes, encoding: Encoding) -> Rejections:
    """As `receive_logs`. A series holds one sample for each time, so a repeat changes nothing."""
    _check_backlog(cluster, METRICS_FEED)
    wanted = wanted_names(rules_for_pages())
    with _shown_on_feed(cluster, METRICS_FEED):
        series, rejections = read_metrics(decode_metrics(body, encoding, wanted.__contains__), wanted)
    feed = _record_contact(cluster, METRICS_FEED, rejections.sentences())
    if series:
        with atomic():
            queue_delivery(feed, DeliveryContents((), series=series))
    return rejections


def _check_backlog(cluster: Cluster, name: str) -> None:
    deliveries = Delivery.objects.filter(feed__cluster=cluster, feed__name=name)
    waiting = deliveries.aggregate(count=Count("pk"), bytes=Sum("size", default=0))
    if waiting["count"] >= MAX_WAITING_DELIVERIES or waiting["bytes"] >= MAX_WAITING_BYTES:
        raise BacklogError(f"{waiting['count']:,} requests are waiting for a worker. Send this one again later.")


def _record_contact(cluster: Cluster, name: str, errors: list[str]) -> Feed:
    return record_contact(cluster.pk, name, FeedStatus(OTLP_FEED_KIND, errors=errors))


@contextmanager
def _shown_on_feed(cluster: Cluster, name: str) -> Iterator[None]:
    """A sender drops a request that is refused for good, and few people read its log."""
    try:
        yield
    except (ValidationError, BatchTooLargeError) as error:
        _record_contact(cluster, name, error.messages if isinstance(error, ValidationError) else [str(error)])
        raise


def _with_digests(origin: LogOrigin, lines: Sequence[LogLine]) -> list[tuple[LogLine, bytes]]:
    """The lines in order. A line that has no id may truly be repeated, so only its whole batch can be a repeat."""
    in_order = sorted(lines, key=_read_at if origin.is_file else _moment)
    whole = _digest([line[:3] for line in in_order])
    seen: Counter[tuple[str, bytes]] = Counter()
    digests = []
    for line in in_order:
        seen[line.uid, line.data] += 1
        digests.append(_digest([line.uid, line.data, seen[line.uid, line.data]]) if line.uid else whole)
    return list(zip(in_order, digests, strict=True))


def _piece(feed: Feed, origin: LogOrigin, lines: list[tuple[LogLine, bytes]]) -> tuple[LogChunk, int | None] | None:
    """The lines that have not come before, and their offset if they belong before the end of the log."""
    key = hashlib.sha256(msgspec.msgpack.encode([origin.log, origin.writer])).hexdigest()[:32]
    cursor, _ = LogCursor.objects.defer("scanner_state").get_or_create(feed=feed, key=key)
    first, latest = (choose(_moment(line) for line, _ in lines) for choose in (min, max))
    earlier = cursor.log_batches.filter(last__gte=first, first__lte=latest).values_list("digests", flat=True)
    known = {digest for digests in earlier for digest in sliced(bytes(digests), DIGEST_BYTES)}
    if not (new := [(line, digest) for line, digest in lines if digest not in known]):
        return None
    opening, end = new[0][0], cursor.received
    heading = b"" if end else origin.heading
    data = heading + b"".join(line.data for line, _ in new)
    at = _late_offset(cursor, opening)
    if at is not None:
        cursor.log_batches.filter(offset__gte=at).update(offset=F("offset") + len(data))
    cursor.log_batches.create(
        offset=end + len(heading) if at is None else at,
        time=opening.time,
        observed=opening.observed,
        first=first,
        last=latest,
        digests=b"".join({digest for _, digest in new}),
    )
    cursor.received += len(data)
    cursor.save(update_fields=["received"])
    written_at = datetime.fromtimestamp(latest / NANOSECONDS, UTC) if latest and at is None else None
    return LogChunk(key, origin.log, end, data, timezone.now(), written_at), at


def _late_offset(cursor: LogCursor, opening: LogLine) -> int | None:
    """Where the batches begin that were written after this one, but arrived before it."""

    def is_later(batch: LogBatch) -> bool:
        if batch.time and opening.time and batch.time != opening.time:
            return batch.time > opening.time
        return batch.observed > opening.observed > 0

    from_the_end = cursor.log_batches.defer("digests").order_by("-offset")
    if not ((newest := from_the_end.first()) and is_later(newest)):
        return None
    return last(takewhile(is_later, from_the_end.iterator(100))).offset


def _moment(line: LogLine) -> int:
    return line.time or line.observed


def _read_at(line: LogLine) -> int:
    return line.observed or line.time


def _digest(value: object) -> bytes:
    return hashlib.blake2b(msgspec.msgpack.encode(value), digest_size=DIGEST_BYTES).digest()
