"""Giving each received file its stream: one that is already stored, an extension of one, or a new generation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Q, QuerySet
from django.utils import timezone

from ingest.bulk import insert_rows, new_ids, values_present
from ingest.database_text import indexable, storable
from ingest.imports.records import are_of_different_jobs
from ingest.imports.zone_warnings import written_offset
from ingest.locks import lock_keys
from ingest.models import Segment, Stream, UploadFile
from ingest.models.streams import FOLLOWED
from ingest.readers.results import ParsedFile
from ingest.store.deletion import discard_later, hold_segments
from ingest.store.segments import HEAD_BYTES, StoredContent, read_frames

Result = UploadFile.Result
# A path such as sacct.txt may come thousands of times, always with the same first bytes.
GENERATIONS_SEARCHED, GENERATIONS_COMPARED = 100, 8
CONTENT_FIELDS = ("kind", "format", "host", "size", "lines", "head", "digest", "utc_offset")


@dataclass(frozen=True)
class ReceivedFile:
    """A file whose bytes are in the store and have been parsed, but which has no rows yet."""

    path: str
    content: StoredContent
    parsed: ParsedFile
    warnings: Sequence[str]
    job: str = ""  # a collector found it among this job's files
    timezone: str = ""  # as in Stream


class FileToStore(NamedTuple):
    received: ReceivedFile
    came_with: str = ""
    grows: bool = True  # a later file may continue it
    upload_id: int = 0  # given for job output


class StoredFile(NamedTuple):
    stream: Stream
    result: UploadFile.Result


def store_files(cluster_id: int, files: Sequence[FileToStore]) -> list[StoredFile]:
    """Give each file its stream. Call it in a transaction, and save what is derived from the files in the same one."""
    lock_keys(cluster_id, "path", (one.received.path for one in files))
    taken = values_present(Stream.objects.filter(cluster_id=cluster_id), "path", (one.received.path for one in files))
    first = {one.received.path: at for at, one in reversed(list(enumerate(files))) if one.received.path not in taken}
    places = sorted(first.values())
    new = dict(zip(places, _add(cluster_id, [files[at] for at in places], generation=1), strict=True))
    return [
        StoredFile(new[at], Result.NEW) if at in new else _store_at_known_path(cluster_id, one)
        for at, one in enumerate(files)
    ]


def _store_at_known_path(cluster_id: int, sent: FileToStore) -> StoredFile:
    content = sent.received.content
    same_path = Stream.objects.filter(cluster_id=cluster_id, path=sent.received.path).order_by("-generation")
    newest = same_path.values_list("generation", flat=True)[0]
    alike = (one for one in _candidates(same_path, newest, sent) if _one_continues_other(one, content))
    # Two jobs that had one id may begin their output alike.
    match = next((one for one in alike if not are_of_different_jobs(one, sent.upload_id)), None)
    if match is None:
        return StoredFile(_add(cluster_id, [sent], newest + 1)[0], Result.NEW)
    if sent.came_with and not match.came_with:
        match.came_with = sent.came_with
        match.save(update_fields=["came_with"])
    if content.size > match.size:
        _extend(match, sent.received)
        return StoredFile(match, Result.EXTENDED)
    if match.pruned_at:
        discard_later(cluster_id, content.segments)
    elif content.size < match.size:
        discard_later(cluster_id, content.segments[-1:])
    return StoredFile(match, Result.UNCHANGED)


def _candidates(same_path: QuerySet[Stream], newest: int, sent: FileToStore) -> list[Stream]:
    content = sent.received.content
    streams = same_path.filter(kind=sent.received.parsed.kind).exclude(format=FOLLOWED)  # only its feed adds to one
    if sent.came_with:
        streams = streams.filter(came_with__in=["", sent.came_with])
    same = sorted(streams.filter(digest=content.digest).order_by(), key=lambda stream: -stream.generation)
    if same or not sent.grows:
        return same
    shorter_heads = [content.head[:end] for end in range(2, min(len(content.head), 2 * HEAD_BYTES), 2)]
    alike = streams.filter(Q(head__startswith=content.head) | Q(head__among=shorter_heads))
    # A pruned stream has no bytes to compare with.
    alike = alike.filter(pruned_at=None, generation__gt=newest - GENERATIONS_SEARCHED).exclude(size=content.size)
    return list(alike[:GENERATIONS_COMPARED])


def _one_continues_other(stream: Stream, content: StoredContent) -> bool:
    if stream.digest == content.digest:
        return True
    *whole, ends = zip(stream.segments.order_by("offset"), content.segments, strict=False)
    if any(stored.sha256 != new.sha256 for stored, new in whole):
        return False
    frames = zip(*(read_frames(stream.cluster_id, segment) for segment in ends), strict=False)
    return all(stored.startswith(new) or new.startswith(stored) for stored, new in frames)


def _add(cluster_id: int, files: Sequence[FileToStore], generation: int) -> list[Stream]:
    streams = [
        Stream(pk=pk, cluster_id=cluster_id, path=one.received.path, generation=generation, came_with=one.came_with)
        for pk, one in zip(new_ids(Stream, len(files)), files, strict=True)
    ]
    for stream, one in zip(streams, files, strict=True):
        _set_content_fields(stream, one.received)
        stream.updated_at, stream.timezone = timezone.now(), one.received.timezone
    columns = ("id", "cluster_id", "path", "generation", "came_with", "updated_at", "timezone", *CONTENT_FIELDS)
    insert_rows(Stream, columns, ([getattr(stream, column) for column in columns] for stream in streams))
    contents = zip(streams, (one.received.content for one in files), strict=True)
    _add_segments([(stream, segment) for stream, content in contents for segment in content.segments])
    return streams


def _extend(stream: Stream, received: ReceivedFile) -> None:
    held, segments = list(stream.segments.order_by("offset")), received.content.segments
    _set_content_fields(stream, received)
    stream.timezone = stream.timezone or received.timezone
    stream.save(update_fields=[*CONTENT_FIELDS, "updated_at", "timezone"])
    if held and held[-1].sha256 != segments[len(held) - 1].sha256:
        discard_later(stream.cluster_id, held[-1:])
        held.pop().delete()
    _add_segments([(stream, segment) for segment in segments[len(held) :]])


def _set_content_fields(stream: Stream, received: ReceivedFile) -> None:
    content, parsed = received.content, received.parsed
    stream.kind, stream.format, stream.host = parsed.kind, storable(parsed.format), indexable(parsed.host or "")
    stream.size, stream.lines, stream.head, stream.digest = content.size, content.lines, content.head, content.digest
    stream.utc_offset = written_offset(bytes.fromhex(content.head), parsed.scan)


def _add_segments(segments: Sequence[tuple[Stream, Segment]]) -> None:
    if segments:
        hold_segments(segments[0][0].cluster_id, [segment for _, segment in segments])
    columns = ("offset", "size", "sha256", "newlines_before", "newlines")
    rows = ((stream.pk, *(getattr(segment, column) for column in columns)) for stream, segment in segments)
    insert_rows(Segment, ("stream", *columns), rows)
