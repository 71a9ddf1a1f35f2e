"""Taking in JSON lines from a log shipper, as the system logs of the nodes that they name."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any, NamedTuple

import msgspec
from django.core.exceptions import ValidationError
from django.utils import timezone

from ingest.clusters import node_name
from ingest.collectors.messages import FeedStatus, FollowedLog, LogChunk
from ingest.feeds.contact import note_contact
from ingest.feeds.receiving import Contents, queue_delivery
from ingest.locks import lock_rows
from ingest.models import Cluster, Feed, LogCursor
from ingest.outbox.claims import atomic
from ingest.readers.node_logs import daily_path, parse_log_entry
from ingest.readers.results import UnreadableError

KIND = "lines"
MOST_LINES, MOST_LOGS = 100_000, 5000
REFUSALS_TOLD = 3
# A shipper that got no answer sends the same batch again, perhaps after a few others.
BATCHES_REMEMBERED = 16


class Taken(NamedTuple):
    accepted: int
    refused: int
    errors: list[str]


def receive_lines(cluster: Cluster, name: str, body: bytes) -> Taken:
    """A bad line does not stop the others, since the shipper would drop them all. Raises ValidationError."""
    logs, refusals = _sorted_into_logs(body, cluster.zone)
    errors = refusals[:REFUSALS_TOLD]
    feed = note_contact(cluster.pk, name, FeedStatus(KIND, errors=errors))
    if refusals and not logs:
        raise ValidationError(f"No line could be used. {errors[0]}")
    with atomic():
        lock_rows(cluster.feeds.filter(pk=feed.pk))
        if pieces := [piece for log, lines in logs.items() if (piece := _piece(feed, log, b"".join(lines)))]:
            queue_delivery(feed, Contents(pieces))
    return Taken(sum(map(len, logs.values())), len(refusals), errors)


def _sorted_into_logs(body: bytes, zone: tzinfo) -> tuple[dict[FollowedLog, list[bytes]], list[str]]:
    logs: dict[FollowedLog, list[bytes]] = defaultdict(list)
    refusals = []
    for number, text in enumerate(_objects(body), 1):
        if number > MOST_LINES or len(logs) > MOST_LOGS:
            raise ValidationError(f"A batch takes {MOST_LINES:,} lines of {MOST_LOGS:,} hosts. Send smaller ones.")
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
    """Both shippers send an array unless they are told otherwise."""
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
