"""Letting a stream's bytes go. Its row, what the rules found in it, and some of its lines stay."""

from collections.abc import Iterable
from datetime import datetime

from more_itertools import consecutive_groups

from ingest.models import KeptLine, LogCursor, Stream
from ingest.storable import storable
from ingest.store.discarding import discard_later
from ingest.store.showing import read_lines

LINES_AROUND = 5


def lines_to_keep(stream: Stream, numbers: Iterable[int]) -> list[KeptLine]:
    wanted = {near for number in numbers for near in range(number - LINES_AROUND, number + LINES_AROUND + 1)}
    runs = (list(run) for run in consecutive_groups(sorted(wanted)))
    lines = (line for run in runs for line in read_lines(stream, run[0], run[-1]))
    return [KeptLine(stream=stream, number=line.number, text=storable(line.text), cut=line.cut) for line in lines]


def drop_bytes(stream: Stream, kept: Iterable[KeptLine], now: datetime) -> None:
    """Call it in a transaction."""
    KeptLine.objects.bulk_create(kept, 1000)
    discard_later(stream.cluster_id, stream.segments.filter(inline=None))
    stream.segments.all().delete()
    # What its feed sends under that key from now on is a new file.
    LogCursor.objects.filter(stream=stream).delete()
    if not stream.citations.exists():
        stream.series.all().delete()
    Stream.objects.filter(pk=stream.pk).update(pruned_at=now)
