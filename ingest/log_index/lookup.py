"""Asking the search index which lines of which logs may hold a string."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from django.db.models import Q, QuerySet
from more_itertools import flatten, map_reduce
from pyroaring import FrozenBitMap

from attribution.masking import MASK
from ingest.log_index.ngrams import slots_of
from ingest.log_index.shards import COLUMNS, SLOTS_PER_PART, UNREAD, current_version, lines_by_frame
from ingest.models import IndexShard, Postings, Segment, Stream
from ingest.store import segments

# Each round asks about twice as many. A common string is found in the first shards, and most slots rule out most.
FIRST_SHARDS, MAX_SHARDS = 4, 32
FIRST_SLOTS, MAX_SLOTS = 6, 48
STREAMS_PER_BATCH = 100


class Candidate(NamedTuple):
    segment: Segment
    lines: range
    may_hold_secrets: bool


class Batch(NamedTuple):
    candidates: list[Candidate]  # the newest stream first, and each from its start
    next_stream: int  # all streams with higher ids are covered once these have been read


class _Answers:
    """What the shards that have been asked say about their columns."""

    def __init__(self, wanted: bytes) -> None:
        self.known: set[int] = set()
        self.possible: set[int] = set()
        self.with_secrets: set[int] = set()
        self.starts: dict[int, int] = {}  # for each column that must be read, the first column of its segments
        self._slots, self._mask_slots = slots_of(wanted), slots_of(MASK.encode())

    def ask(self, shards: Sequence[IndexShard]) -> None:
        starts = {
            shard.pk * COLUMNS + column: shard.pk * COLUMNS + start
            for shard in shards
            for column, start in enumerate(shard.starts)
        }
        current = {shard.pk for shard in shards if shard.version == current_version()}
        known = {column for column in starts if column // COLUMNS in current}
        possible = _holding(self._slots, known)
        self.known |= known
        self.possible |= possible
        self.with_secrets |= _holding(self._mask_slots, possible)
        self.starts |= {column: start for column, start in starts.items() if column in possible or column not in known}

    def candidates(self, segment: Segment, *, trusted: bool) -> Iterator[Candidate]:
        frames, first = lines_by_frame(segment), segment.column
        if not (trusted and segment.shard_id and first is not None and first in self.known):
            yield Candidate(segment, range(frames[0].start, frames[-1].stop), may_hold_secrets=True)
            return
        states = ((column in self.possible, column in self.with_secrets) for column in range(first, first + COLUMNS))
        for (is_possible, has_secrets), alike in groupby(zip(states, frames, strict=False), lambda pair: pair[0]):
            if is_possible and (run := [lines for _, lines in alike]):
                yield Candidate(segment, range(run[0].start, run[-1].stop), has_secrets)


def find_candidates(
    cluster_id: int, streams: QuerySet[Stream], wanted: bytes, from_stream: int, *, limited: bool
) -> Iterator[Batch]:
    """All of the streams, from this id down, that the index does not rule out. `wanted` has been through `fold_case`.

    Small logs share a column with other teams' logs. A `limited` reader reads them all, because the time that the
    search takes would otherwise tell what the others hold.
    """
    shards = list(IndexShard.objects.filter(cluster=cluster_id).order_by("-last_stream"))
    # Whatever is indexed during this search gets a column from here on.
    horizon = max((shard.pk * COLUMNS + len(shard.starts) for shard in shards), default=0)
    unknown = Q(shard=None) | Q(column=UNREAD) | Q(column__gte=horizon)
    if always_read := segments.FRAME_BYTES if limited else 0:
        unknown |= Q(size__lte=always_read)
    shards, answers, count = [one for one in shards if one.first_stream <= from_stream], _Answers(wanted), FIRST_SHARDS
    while from_stream:
        answers.ask(shards[:count])
        shards, count = shards[count:], min(2 * count, MAX_SHARDS)
        # The shards that have not been asked hold no stream from this id up.
        floor = shards[0].last_stream + 1 if shards else 1
        if floor > from_stream:
            continue
        hopeful = Segment.objects.filter(unknown | Q(column__among=set(answers.starts.values())))
        for rows, next_stream in _in_batches(hopeful, streams, range(floor, from_stream + 1)):
            found = (answers.candidates(row, trusted=row.size > always_read) for row in rows)
            yield Batch(list(flatten(found)), next_stream)
        from_stream = floor - 1


def _in_batches(
    hopeful: QuerySet[Segment], streams: QuerySet[Stream], ids: range
) -> Iterator[tuple[list[Segment], int]]:
    top = ids[-1]
    while top >= ids.start:
        owners = hopeful.filter(stream__gte=ids.start, stream__lte=top).values("stream")
        found = list(streams.filter(pk__in=owners).order_by("-pk").values_list("pk", flat=True)[:STREAMS_PER_BATCH])
        top = (found[-1] if len(found) == STREAMS_PER_BATCH else ids.start) - 1
        # One query reads a stream and its segments, so that they agree although it grows.
        yield list(hopeful.filter(stream__among=found).select_related("stream").order_by("-stream", "offset")), top


def _holding(slots: Sequence[int], columns: set[int]) -> set[int]:
    """The columns that have all the slots. Postings that are missing rule out none."""
    by_shard = dict(map_reduce(columns, lambda column: column // COLUMNS, lambda column: column % COLUMNS))
    count = FIRST_SLOTS
    while slots and by_shard:
        offsets = map_reduce(slots[:count], lambda slot: slot // SLOTS_PER_PART, lambda slot: slot % SLOTS_PER_PART)
        rows = Postings.objects.filter(shard__among=by_shard, part__among=offsets)
        for shard, part, stored in rows.values_list("shard", "part", "bitmap"):
            bitmap = FrozenBitMap.deserialize(bytes(stored))
            for offset in offsets[part]:
                by_shard[shard] = [column for column in by_shard[shard] if offset * COLUMNS + column in bitmap]
        by_shard = {shard: left for shard, left in by_shard.items() if left}
        slots, count = slots[count:], min(2 * count, MAX_SLOTS)
    return {shard * COLUMNS + column for shard, left in by_shard.items() for column in left}
