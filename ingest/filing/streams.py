"""Which stream a file is: one already stored, its continuation, or a new generation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from django.core.files.storage import default_storage
from django.db.models import Max, Q

from ingest.bulk import insert_rows
from ingest.models import Segment, Stream, UploadFile
from ingest.models.streams import FOLLOWED
from ingest.readers.reading import Reading
from ingest.storable import indexable, storable
from ingest.store.discarding import discard_later
from ingest.store.reading import read_frames
from ingest.store.writing import HEAD_BYTES, Content, segment_name
from ingest.work.leases import Lease

Fate = UploadFile.Fate


@dataclass(frozen=True)
class Arrival:
    """A file that has been stored and read, but not yet filed."""

    path: str
    content: Content
    reading: Reading
    warnings: Sequence[str]
    job: str = ""  # a collector found it among this job's files


@contextmanager
def placing(
    lease: Lease, arrival: Arrival, *, came_with: str = "", grows: bool = True
) -> Iterator[tuple[Stream, UploadFile.Fate]]:
    """Give the file its stream, in a transaction that stays open for what the caller derives from it."""
    with lease.commit():
        if not Stream.objects.filter(cluster_id=lease.cluster_id, path=arrival.path).exists():
            yield _add(lease.cluster_id, arrival, came_with, generation=1), Fate.NEW
            return
    while True:
        # Comparing bytes reads the store, so it comes first, and is repeated if another worker got in between.
        candidates = _candidates(lease.cluster_id, arrival, came_with, grows)
        match = next((stream for stream in candidates if _one_continues_other(stream, arrival.content)), None)
        with lease.commit():
            if _versions(_candidates(lease.cluster_id, arrival, came_with, grows)) == _versions(candidates):
                yield _place(lease.cluster_id, arrival, match, came_with)
                return


def _candidates(cluster_id: int, arrival: Arrival, came_with: str, grows: bool) -> list[Stream]:
    content = arrival.content
    streams = Stream.objects.filter(cluster_id=cluster_id, path=arrival.path, kind=arrival.reading.kind)
    streams = streams.exclude(format=FOLLOWED)  # only its feed adds to one
    streams = streams.filter(Q(pruned_at=None) | Q(digest=content.digest))  # there are no bytes to compare with
    if came_with:
        streams = streams.filter(came_with__in=["", came_with])
    if not grows:
        return list(streams.filter(digest=content.digest))
    shorter_heads = [content.head[:end] for end in range(2, min(len(content.head), 2 * HEAD_BYTES), 2)]
    alike = streams.filter(Q(head__startswith=content.head) | Q(head__among=shorter_heads))
    return sorted(alike, key=lambda stream: (stream.digest != content.digest, -stream.generation))


def _versions(streams: Sequence[Stream]) -> list[tuple[int, str, str]]:
    return [(stream.pk, stream.digest, stream.came_with) for stream in streams]


def _one_continues_other(stream: Stream, content: Content) -> bool:
    if stream.digest == content.digest:
        return True
    if stream.size == content.size:
        return False
    *whole, ends = zip(stream.segments.order_by("offset"), content.segments, strict=False)
    if any(stored.sha256 != new.sha256 for stored, new in whole):
        return False
    frames = zip(*(read_frames(stream.cluster_id, segment) for segment in ends), strict=False)
    return all(stored.startswith(new) or new.startswith(stored) for stored, new in frames)


def _place(cluster_id: int, arrival: Arrival, match: Stream | None, came_with: str) -> tuple[Stream, UploadFile.Fate]:
    content = arrival.content
    if match is None:
        same_path = Stream.objects.filter(cluster_id=cluster_id, path=arrival.path)
        generation = (same_path.aggregate(last=Max("generation"))["last"] or 0) + 1
        return _add(cluster_id, arrival, came_with, generation), Fate.NEW
    match.refresh_from_db(fields=["dossier", "pruned_at"])
    if came_with and not match.came_with:
        match.came_with = came_with
        match.save(update_fields=["came_with"])
    if content.size > match.size:
        _fill(match, arrival)
        return match, Fate.EXTENDED
    if match.pruned_at:
        discard_later(cluster_id, content.segments)
    elif content.size < match.size:
        discard_later(cluster_id, content.segments[-1:])
    return match, Fate.UNCHANGED


def _add(cluster_id: int, arrival: Arrival, came_with: str, generation: int) -> Stream:
    stream = Stream(cluster_id=cluster_id, path=arrival.path, generation=generation, came_with=came_with)
    _fill(stream, arrival)
    return stream


def _fill(stream: Stream, arrival: Arrival) -> None:
    content, reading = arrival.content, arrival.reading
    held = list(stream.segments.order_by("offset")) if stream.pk else []
    stream.kind, stream.format, stream.host = reading.kind, storable(reading.format), indexable(reading.host or "")
    stream.size, stream.lines, stream.head, stream.digest = content.size, content.lines, content.head, content.digest
    stream.save()
    if held and held[-1].sha256 != content.segments[len(held) - 1].sha256:
        discard_later(stream.cluster_id, held[-1:])
        held.pop().delete()
    added = content.segments[len(held) :]
    for segment in added:
        if not default_storage.exists(segment_name(stream.cluster_id, segment.sha256)):
            raise FileNotFoundError(f"A segment of {stream.path} was discarded while the file was being read.")
    rows = ((stream.pk, one.offset, one.size, one.sha256, one.newlines_before, one.newlines) for one in added)
    insert_rows(Segment, ["stream", "offset", "size", "sha256", "newlines_before", "newlines"], rows)
