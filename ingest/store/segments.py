"""Writing, extending and reading a stream's bytes, which are stored as segments of zstd frames.

Segments and frames are cut at fixed offsets, not at line ends. So one huge line costs no more than other bytes, and
a log that has grown shares all but its last segment with what was stored before.

The open end of a followed log stays in its segment's row until it is worth a file. Once the small segments would fill
a whole one, or the log ends, they are joined, so a finished log is stored exactly as an upload of it would be.
"""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO, NamedTuple

import zstandard
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from ingest.models import Segment, Stream
from ingest.store.backends import as_store_error, segment_name
from ingest.store.deletion import discard_later, hold_segments

FRAME_BYTES = 2**20
FRAMES_PER_SEGMENT = 16
HEAD_BYTES = 128

INLINE_BYTES = 128 * 2**10


class StoredContent(NamedTuple):
    """A file's bytes, already in the store, with segments that belong to no stream yet."""

    segments: list[Segment]
    size: int
    lines: int
    head: str
    digest: str


class SegmentWriter(io.RawIOBase):
    """Reads like `source`, and stores all that is read."""

    def __init__(self, source: BinaryIO, cluster_id: int) -> None:
        self.segments: list[Segment] = []
        self._source = source
        self._cluster_id = cluster_id
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._unread = memoryview(b"")
        self._size = self._newlines = 0
        self._head = b""
        self._line_is_open = self._ended = False
        self._start_segment()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview | bytearray") -> int:  # type: ignore[override]
        if not self._unread:
            self._unread = memoryview(self._next_frame())
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count

    def finish(self) -> StoredContent:
        """Store the rest too, whether or not the reader wanted it."""
        while self._next_frame():
            pass
        self._save_segment()
        digest = hashlib.sha256("".join(segment.sha256 for segment in self.segments).encode()).hexdigest()
        return StoredContent(self.segments, self._size, self._newlines + self._line_is_open, self._head.hex(), digest)

    def _next_frame(self) -> bytes:
        pieces, missing = [], FRAME_BYTES
        while missing and not self._ended:
            pieces.append(self._source.read(missing))
            missing -= len(pieces[-1])
            self._ended = not pieces[-1]
        frame = b"".join(pieces)
        if frame:
            self._add(frame)
        return frame

    def _add(self, frame: bytes) -> None:
        self._head = self._head or frame[:HEAD_BYTES]
        self._line_is_open = not frame.endswith(b"\n")
        self._hash.update(frame)
        self._packed.append(self._compressor.compress(frame))
        newlines = frame.count(b"\n")
        self._segment.newlines.append(newlines)
        self._segment.size += len(frame)
        self._size += len(frame)
        self._newlines += newlines
        if len(self._packed) == FRAMES_PER_SEGMENT:
            self._save_segment()

    def _start_segment(self) -> None:
        self._segment = Segment(offset=self._size, size=0, newlines_before=self._newlines, newlines=[])
        self._hash = hashlib.sha256()
        self._packed: list[bytes] = []

    def _save_segment(self) -> None:
        if not self._packed:
            return
        self._segment.sha256 = self._hash.hexdigest()
        name = segment_name(self._cluster_id, self._segment.sha256)
        with as_store_error():
            if not default_storage.exists(name):
                default_storage.save(name, ContentFile(_with_size_table(self._packed)))
        self.segments.append(self._segment)
        self._start_segment()


class RawLine(NamedTuple):
    number: int
    start: bytes
    cut: bool  # the line goes on after `start`


class _Joined(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview | bytearray") -> int:  # type: ignore[override]
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count


class StreamExtension(NamedTuple):
    """Segments that are in the store, and those of the stream that they replace."""

    old: Sequence[Segment]
    new: Sequence[Segment]
    data: bytes
    digest: str
    head: str = ""  # set if the stream now begins differently


def read_frames(cluster_id: int, segment: Segment, first: int = 0) -> Iterator[bytes]:
    if segment.inline is not None:
        yield from [bytes(segment.inline)][first:]
        return
    decompressor = zstandard.ZstdDecompressor()
    with default_storage.open(segment_name(cluster_id, segment.sha256)) as file:
        table = file.read(int.from_bytes(file.read(8)[4:], "little"))
        sizes = [int.from_bytes(table[at : at + 4], "little") for at in range(0, len(table), 4)]
        file.seek(8 + len(table) + sum(sizes[:first]))
        for size in sizes[first:]:
            yield decompressor.decompress(file.read(size))


def read_all(stream: Stream) -> Iterator[bytes]:
    """The stream's bytes as they were received, unmasked."""
    segments = list(stream.segments.order_by("offset"))
    return (frame for segment in segments for frame in read_frames(stream.cluster_id, segment))


def open_stream(stream: Stream) -> BinaryIO:
    return joined(read_all(stream))


def joined(chunks: Iterable[bytes]) -> BinaryIO:
    return io.BufferedReader(_Joined(chunks))


def read_raw_lines(stream: Stream, first: int, last: int, longest: int) -> Iterator[RawLine]:
    """Lines count from 1. What lies beyond the first `longest` bytes of one is skipped without being unpacked."""
    number, last = max(first, 1), min(last, stream.lines)
    while number <= last:
        with io.BufferedReader(_Joined(read_from_line(stream, number))) as file:
            while number <= last:
                start = file.readline(longest + 1).removesuffix(b"\n")
                yield RawLine(number, start[:longest], len(start) > longest)
                number += 1
                if len(start) > longest:
                    break


def read_from_line(stream: Stream, number: int) -> Iterator[bytes]:
    segments = stream.segments.order_by("offset")
    segment = segments.filter(newlines_before__lt=number - 1).last() if number > 1 else segments.first()
    if segment is None:
        return
    to_skip, first = number - 1 - segment.newlines_before, 0
    while to_skip > segment.newlines[first]:
        to_skip -= segment.newlines[first]
        first += 1
    while segment:
        for frame in read_frames(stream.cluster_id, segment, first):
            yield frame.split(b"\n", to_skip)[-1]
            to_skip = 0
        segment, first = segments.filter(offset__gt=segment.offset).first(), 0


def store_more(stream: Stream, data: bytes, *, last: bool) -> StreamExtension:
    held = list(stream.segments.order_by("offset")) if stream.pk else []
    whole = FRAME_BYTES * FRAMES_PER_SEGMENT
    small = [segment for segment in held if segment.size < whole]
    joining = last or sum(segment.size for segment in small) + len(data) >= whole
    old = small if joining else [segment for segment in small if segment.inline is not None]
    kept = held[: len(held) - len(old)]
    parts = chain((frame for segment in old for frame in read_frames(stream.cluster_id, segment)), [data])
    if not joining and sum(segment.size for segment in old) + len(data) < INLINE_BYTES:
        new = [_inline(end)] if (end := b"".join(parts)) else []
    else:
        new = SegmentWriter(joined(parts), stream.cluster_id).finish().segments
    return StreamExtension(old, new, data, _place_after(kept, new))


def store_inserted(stream: Stream, at: int, data: bytes) -> StreamExtension:
    """Store the stream again from the last whole segment before this offset, with these lines put in there."""
    held, whole = list(stream.segments.order_by("offset")), FRAME_BYTES * FRAMES_PER_SEGMENT
    kept = [segment for segment in held if segment.size == whole and segment.offset + whole <= at]
    old = held[len(kept) :]
    frames = (frame for segment in old for frame in read_frames(stream.cluster_id, segment))
    content = SegmentWriter(joined(with_inserted(frames, at - old[0].offset, data)), stream.cluster_id).finish()
    head = content.head if not kept else ""
    return StreamExtension(old, content.segments, data, _place_after(kept, content.segments), head)


def with_inserted(chunks: Iterable[bytes], at: int, data: bytes) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[:at] + data + chunk[at:] if 0 <= at < len(chunk) else chunk
        at -= len(chunk)


def extend(stream: Stream, extension: StreamExtension) -> None:
    """Call it in the transaction that saves the scan of the new bytes."""
    old, new, data, stream.digest, head = extension
    if data:
        stream.head = head or (stream.head + data[:HEAD_BYTES].hex())[: 2 * HEAD_BYTES]
        stream.size += len(data)
        stream.lines = new[-1].newlines_before + sum(new[-1].newlines) + (not data.endswith(b"\n"))
    stream.save(update_fields=["head", "size", "lines", "digest", "written_at", "updated_at"] if stream.pk else None)
    Segment.objects.filter(pk__in=[segment.pk for segment in old]).delete()
    discard_later(stream.cluster_id, (segment for segment in old if segment.inline is None))
    hold_segments(stream.cluster_id, [segment for segment in new if segment.inline is None])
    for segment in new:
        segment.stream = stream
    Segment.objects.bulk_create(new)


def _place_after(kept: Sequence[Segment], new: Sequence[Segment]) -> str:
    """Returns the digest of them all."""
    for segment in new if kept else ():
        segment.offset += kept[-1].offset + kept[-1].size
        segment.newlines_before += kept[-1].newlines_before + sum(kept[-1].newlines)
    return hashlib.sha256("".join(segment.sha256 for segment in (*kept, *new)).encode()).hexdigest()


def _with_size_table(frames: list[bytes]) -> bytes:
    """Lead with the frames' sizes, in a frame that zstd skips. They vary with its version, so no row holds them."""
    table = b"".join(len(frame).to_bytes(4, "little") for frame in frames)
    return b"".join([b"\x50\x2a\x4d\x18", len(table).to_bytes(4, "little"), table, *frames])


def _inline(data: bytes) -> Segment:
    digest, newlines = hashlib.sha256(data).hexdigest(), [data.count(b"\n")]
    return Segment(offset=0, size=len(data), sha256=digest, newlines_before=0, newlines=newlines, inline=data)
