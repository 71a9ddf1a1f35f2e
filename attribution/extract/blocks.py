"""Cuts a file into blocks of whole lines, and shares the segments of a large file among processes.

Threads gain little, since every hit calls into Python. So each of a few forked processes reads its own share of the
segments, and sends only what it found through a pipe.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import pairwise
from typing import BinaryIO, TypeVar

import msgspec
from msgspec import Struct

from attribution.masking import strip_escapes

try:
    from stringzilla import count as _count  # five times as fast as bytes.count, which looks at one byte at a time
except ModuleNotFoundError:
    _count = bytes.count  # StringZilla alone would double the size of firstfault-agent

# Larger blocks fall out of the CPU's cache.
BLOCK_SIZE = 1 << 19
# Each block repeats this much of what came before it. Nothing looks further back, so where the cuts fall
# cannot change what is found.
OVERLAP = 32 << 10
# A line is read this far on each side of a match.
MAX_LINE_REACH = 2000
# A large file is shared among processes in parts of about this size.
SEGMENT_SIZE = 4 << 20

T = TypeVar("T")

MAX_CHILDREN = 4  # more children would only wait for the parent, which joins their results
_LENGTH_BYTES = 8


class Block(Struct, frozen=True):
    data: bytes
    start: int  # the bytes before this belong to earlier blocks
    stop: int  # and those from here on to later ones


class SeekableFile(Struct, frozen=True):
    """A regular file, which can be read at any offset."""

    descriptor: int
    size: int
    on_progress: Callable[[int], None] = lambda _: None  # called with the number of bytes read so far


class BlockCutter(Struct):
    """Turns chunks of bytes into blocks. Its fields are stored when a growing log's scan is paused."""

    overlap: bytes = b""
    held: bytes = b""  # a line that has no end yet

    def cut(self, data: bytes) -> Block | None:
        cut = data.rfind(b"\n") + 1
        if not cut:
            if len(self.held) + len(data) < BLOCK_SIZE:
                self.held += data
                return None
            cut = data.rfind(b"\r") + 1 or len(data)
        block = _join_block(self.overlap, self.held, memoryview(data)[:cut])
        self.overlap, self.held = block.data[-OVERLAP:], data[cut:]
        return block

    def cut_to_end(self, chunks: Iterable[bytes]) -> Iterator[Block]:
        """Cut the last chunks of a file. A last line without a newline gets one."""
        yield from filter(None, map(self.cut, chunks))
        if self.held or self.overlap[-1:] not in b"\n":
            yield _join_block(self.overlap, self.held, b"\n")


def read_blocks(stream: BinaryIO, size: int = BLOCK_SIZE) -> Iterator[Block]:
    """Terminal escapes are removed, since they split the words that rules look for."""
    _keep_freed_memory()
    yield from BlockCutter().cut_to_end(iter(partial(stream.read, size), b""))


def split_segments(descriptor: int, size: int) -> list[range]:
    """The byte ranges of a file's parts, each of whole lines."""
    cuts, offset = [0], SEGMENT_SIZE
    while offset < size and (data := os.pread(descriptor, 4096, offset)):
        if (newline := data.find(b"\n")) < 0:
            offset += BLOCK_SIZE
        else:
            cuts.append(offset + newline + 1)
            offset = cuts[-1] + SEGMENT_SIZE
    return [range(start, stop) for start, stop in pairwise([*cuts, size]) if start < stop]


def read_segment_blocks(descriptor: int, segment: range) -> Iterator[Block]:
    """Like `read_blocks`, for one segment of a file. Only escapes and very long lines need a cutter."""
    _keep_freed_memory()
    position = segment.start
    while position < segment.stop:
        # Reading the overlap again takes less time than joining it on.
        before = min(position, OVERLAP)
        data = os.pread(descriptor, before + min(BLOCK_SIZE, segment.stop - position), position - before)
        cut = data.rfind(b"\n", before) + 1
        if not cut or data.find(b"\x1b") >= 0:
            break
        yield Block(data, before, cut)
        position += cut - before
    before = min(position, 4 * OVERLAP)
    cutter = BlockCutter(strip_escapes(os.pread(descriptor, before, position - before))[-OVERLAP:])
    offsets = range(position, segment.stop, BLOCK_SIZE)
    yield from cutter.cut_to_end(os.pread(descriptor, min(BLOCK_SIZE, segment.stop - at), at) for at in offsets)


def count_lines(data: bytes, start: int, stop: int) -> int:
    return int(_count(data, b"\n", start, stop))


def line_around(data: bytes, offset: int) -> tuple[int, int]:
    """The bounds of the line that holds a byte. A carriage return ends a line here, as it does on a terminal."""
    floor = offset - MAX_LINE_REACH if offset > MAX_LINE_REACH else 0
    start = data.rfind(b"\n", floor, offset) + 1 or floor
    stop = data.find(b"\n", offset, offset + MAX_LINE_REACH)
    if stop < 0:
        stop = min(offset + MAX_LINE_REACH, len(data))
    if 13 in data[start:stop]:  # a carriage return; this is twice as quick as find()
        start = data.rfind(b"\r", start, offset) + 1 or start
        returned = data.find(b"\r", offset, stop)
        stop = stop if returned < 0 else returned
    return start, stop


def map_in_children(function: Callable[[range], T], segments: Sequence[range], result: type[T]) -> Iterator[T]:
    """Like `map`, in forked processes. The parent redoes a dead child's work, so `function` must be repeatable."""
    decode, count = msgspec.msgpack.Decoder(result).decode, min(usable_cores(), MAX_CHILDREN, len(segments))
    with ExitStack() as stack:
        pipes: dict[int, BinaryIO] = {}
        with suppress(OSError):  # a login node may limit processes
            for share in range(count if count > 1 else 0):
                pipes[share] = _start_child(function, segments[share::count], stack)
        for index, segment in enumerate(segments):
            answer = _receive(pipes[index % count]) if index % count in pipes else None
            yield function(segment) if answer is None else decode(answer)


def usable_cores() -> int:
    # A fork inherits the locks that other threads hold, and nobody to release them.
    if not hasattr(os, "fork") or threading.active_count() > 1:
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _keep_freed_memory() -> None:
    """glibc keeps as much free memory as its largest freed block suggests.

    Left at one block's size, it gives every block back to the kernel and faults it in again, which takes longer than
    matching it.
    """
    bytes(16 << 20)


def _join_block(overlap: bytes, held: bytes, rest: bytes | memoryview) -> Block:
    data = b"".join((overlap, held, rest))
    if data.find(b"\x1b", len(overlap)) >= 0:
        data = overlap + strip_escapes(data[len(overlap) :])
    return Block(data, len(overlap), len(data))


def _start_child(function: Callable[[range], T], segments: Sequence[range], stack: ExitStack) -> BinaryIO:
    read_end, write_end = os.pipe()
    pipe = stack.enter_context(os.fdopen(read_end, "rb"))
    with os.fdopen(write_end, "wb") as answers:
        _enlarge_pipe(write_end)
        if (pid := os.fork()) == 0:
            try:
                pipe.close()
                for segment in segments:
                    answer = msgspec.msgpack.encode(function(segment))
                    answers.write(len(answer).to_bytes(_LENGTH_BYTES) + answer)
                    answers.flush()
            finally:
                os._exit(0)
    stack.callback(os.waitpid, pid, 0)
    stack.callback(os.kill, pid, signal.SIGKILL)
    return pipe


def _enlarge_pipe(pipe: int) -> None:
    """A larger pipe lets a child that is ahead of the others go on working."""
    import fcntl

    with suppress(AttributeError, OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def _receive(pipe: BinaryIO) -> bytes | None:
    length = int.from_bytes(pipe.read(_LENGTH_BYTES))
    answer = pipe.read(length)
    return answer if 0 < length == len(answer) else None
