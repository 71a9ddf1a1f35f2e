"""Adding stored logs to the search index. No upload waits for it, since a search reads whatever is not indexed yet."""

import logging
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
from django.db.models import Q, Sum
from django.utils import timezone
from numpy.typing import NDArray
from pyroaring import BitMap

from ingest.bulk import insert_rows, update_rows
from ingest.locks import lock_keys
from ingest.log_index.ngrams import Slots, mark_slots, no_slots
from ingest.log_index.shards import (
    COLUMNS,
    LOG_KINDS,
    LOST_FILE_ERRORS,
    PARTS,
    SLOTS_PER_PART,
    UNREAD,
    current_version,
    lines_by_frame,
)
from ingest.models import IndexShard, OutboxEntry, Postings, Queue, Segment
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.outbox.inline import known_tasks
from ingest.store import segments
from ingest.store.lines import fold_case, read_blocks

logger = logging.getLogger(__name__)

# Each addition rewrites a shard. Less than this waits for more, or until it has been quiet.
MIN_BYTES, MIN_SEGMENTS = 8 * 2**20, 100
MAX_SEGMENTS = 2000
MAX_SEGMENTS_PER_COLUMN = 32
# The open end of a followed log is replaced whenever it grows, so it too waits this long.
QUIET = timedelta(minutes=10)
# Imports have the workers to themselves once a task has waited this long.
BUSY = timedelta(seconds=2)


@dataclass
class _Column:
    start: int  # the first column of its segments
    segments: list[Segment] = field(default_factory=list)  # those that begin in it

    def has_room_for(self, segment: Segment) -> bool:
        size = segment.size + sum(one.size for one in self.segments)
        return 0 < len(self.segments) < MAX_SEGMENTS_PER_COLUMN and size <= segments.FRAME_BYTES


def index_in_spare_time(cluster_id: int) -> None:
    """It adds at most one shard, and then lets large uploads have their turn."""
    is_busy = OutboxEntry.objects.filter(known_tasks(), queue=Queue.DEFAULT, due_at__lt=timezone.now() - BUSY).exists()
    if not is_busy and index_more(cluster_id):
        enqueue("ingest.tasks.index_logs", cluster_id, queue=Queue.LARGE)


def index_more(cluster_id: int) -> bool:
    """Fill the open shard, or a new one. False if too little is waiting."""
    waiting = _waiting(cluster_id)
    logs = [segment for segment in waiting if segment.stream.kind in LOG_KINDS]
    is_much = len(waiting) >= MIN_SEGMENTS or sum(segment.size for segment in logs) >= MIN_BYTES
    if not (is_much or any(segment.stream.updated_at < timezone.now() - QUIET for segment in logs)):
        return False
    shard = IndexShard.objects.filter(cluster=cluster_id, is_open=True, version=current_version()).first()
    if shard is None or (logs and len(shard.starts) + len(logs[0].newlines) > COLUMNS):
        first = waiting[0].stream_id
        shard = IndexShard(cluster_id=cluster_id, version=current_version(), first_stream=first, last_stream=first)
    columns, unread = _lay_out(logs, len(shard.starts)), set[int]()
    bitmaps = _bitmaps(shard, [np.packbits(slots) for slots in _slots_by_column(columns, unread)])
    # Other files get no column, but a shard, so that they stop waiting.
    others = [segment for segment in waiting if segment.stream.kind not in LOG_KINDS]
    _save(shard, columns, bitmaps, others, unread)
    return True


def drop_stale_shards(cluster_id: int) -> None:
    """Those that are outdated, damaged, or mostly of logs that are gone. Their other logs are indexed again."""
    for shard in list(IndexShard.objects.filter(cluster=cluster_id)):
        left = shard.segments.filter(column__gte=0).aggregate(size=Sum("size", default=0))["size"]
        is_whole = not shard.starts or shard.postings.count() == PARTS
        if shard.version != current_version() or not is_whole or 2 * left < shard.size:
            with atomic():
                lock_keys(cluster_id, "log index")
                shard.delete()


def _waiting(cluster_id: int) -> list[Segment]:
    """The oldest first. Bytes that are kept in a row are loaded only when they are read."""
    settled = Q(inline=None) | Q(stream__updated_at__lt=timezone.now() - QUIET)
    rows = Segment.objects.filter(settled, shard=None, stream__cluster=cluster_id).select_related("stream")
    waiting = list(rows.defer("inline").annotate(has_file=Q(inline__isnull=True)).order_by("pk")[:MAX_SEGMENTS])
    for segment in waiting:
        if segment.has_file:
            segment.inline = None
    return list(waiting)


def _lay_out(logs: Sequence[Segment], taken: int) -> list[_Column]:
    """The columns of as many of the segments as fit beside those that are taken."""
    columns: list[_Column] = []
    shared = _Column(0)
    for segment in logs:
        start, frames = taken + len(columns), len(segment.newlines)
        if frames == 1 and shared.has_room_for(segment):
            shared.segments.append(segment)
            continue
        if start + frames > COLUMNS:
            break
        columns += [_Column(start, [segment]), *(_Column(start) for _ in range(frames - 1))]
        shared = columns[-1] if frames == 1 else shared
    return columns


def _slots_by_column(columns: Sequence[_Column], unread: set[int]) -> Iterator[Slots]:
    """Adds the ids of the segments that cannot be read to `unread`."""
    for column in (column for column in columns if column.segments):
        slots = [no_slots() for _ in column.segments[0].newlines]
        for segment in column.segments:
            try:
                _mark_frames(slots, segment)
            except (*LOST_FILE_ERRORS, Segment.DoesNotExist) as error:
                logger.warning("Could not index a part of log %d: %s", segment.stream_id, error)
                unread.add(segment.pk)
        yield from slots


def _mark_frames(slots: Sequence[Slots], segment: Segment) -> None:
    frames = lines_by_frame(segment)
    stops = [lines.stop for lines in frames]
    for block in read_blocks(segment.stream, range(frames[0].start, stops[-1]), segment):
        mark_slots(slots[bisect_right(stops, block.first_line)], fold_case(block.text))


def _bitmaps(shard: IndexShard, packed: Sequence[NDArray[np.uint8]]) -> list[bytes]:
    """The shard's postings with these columns added, each of which has a bit for every slot."""
    if not packed:
        return []
    taken, bitmaps = len(shard.starts), []
    before = dict(shard.postings.values_list("part", "bitmap")) if taken else {}
    numbers = np.add.outer(np.arange(SLOTS_PER_PART) * COLUMNS, taken + np.arange(len(packed))).astype(np.uint32)
    for part, bits in enumerate(np.split(np.stack(packed), PARTS, axis=1)):
        held = np.flatnonzero(np.unpackbits(bits, axis=1).T.ravel().view(np.bool_))
        bitmap = BitMap(array("I", numbers.take(held).tobytes()))
        if taken:
            # A part that was lost rules nothing out.
            bitmap |= BitMap.deserialize(bytes(before[part])) if part in before else BitMap(range(2**16))
        bitmap.run_optimize()
        bitmaps.append(bitmap.serialize())
    return bitmaps


def _save(
    shard: IndexShard, columns: Sequence[_Column], bitmaps: Sequence[bytes], others: Sequence[Segment], unread: set[int]
) -> None:
    placed = [(segment, column.start) for column in columns for segment in column.segments]
    streams = [shard.first_stream, shard.last_stream, *(segment.stream_id for segment, _ in placed)]
    with atomic():
        lock_keys(shard.cluster_id, "log index")
        still_open = IndexShard.objects.filter(cluster=shard.cluster_id, is_open=True)
        if not shard.pk:
            still_open.update(is_open=False)
        elif not still_open.filter(pk=shard.pk, starts=shard.starts).exists():
            return  # it has been dropped meanwhile
        shard.starts += [column.start for column in columns]
        shard.size += sum(segment.size for segment, _ in placed if segment.pk not in unread)
        shard.first_stream, shard.last_stream = min(streams), max(streams)
        shard.save()
        if bitmaps:
            shard.postings.all().delete()
            insert_rows(Postings, ["shard", "part", "bitmap"], ((shard.pk, *part) for part in enumerate(bitmaps)))
        rows = [(one.pk, shard.pk, UNREAD if one.pk in unread else shard.pk * COLUMNS + start) for one, start in placed]
        update_rows(Segment, ["shard", "column"], [*rows, *((one.pk, shard.pk, None) for one in others)])
