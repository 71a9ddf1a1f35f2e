"""Cutting a stream into blocks of whole lines, and finding one's place in a block."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from itertools import pairwise
from typing import BinaryIO, TypeVar

import msgspec
import stringzilla
from msgspec import Struct

from attribution.masking import strip_escapes

# Larger blocks fall out of the CPU's cache.
BLOCK_SIZE = 1 << 19
# Each block repeats this much of what came before it. Nothing looks further back, so where the cuts fall
# cannot change what is found.
OVERLAP = 32 << 10
# A line is read this far on each side of a match.
REACH = 2000
# A large file is shared among processes in parts of about this size.
SEGMENT_SIZE = 4 << 20

T = TypeVar("T")

MOST_CHILDREN = 4  # more would wait for the parent, which joins their results
_LENGTH_BYTES = 8


class Block(Struct, frozen=True):
    data: bytes
    start: int  # the bytes before this belong to earlier blocks
    stop: int  # and those from here on to later ones


class SeekableFile(Struct, frozen=True):
    """A regular file, which can be read at any offset."""

    descriptor: int
    size: int
    on_progress: Callable[[int], None] = lambda _: None  # is told how many bytes have been read


class BlockCutter(Struct):
    overlap: bytes = b""
    held: bytes = b""  # a line that has no end yet

    def cut(self, data: bytes) -> Block | None:
        cut = data.rfind(b"\n") + 1
        if not cut:
            if len(self.held) + len(data) < BLOCK_SIZE:
                self.held += data
                return None
            cut = data.rfind(b"\r") + 1 or len(data)
        block = _block(self.overlap, self.held, memoryview(data)[:cut])
        self.overlap, self.held = block.data[-OVERLAP:], data[cut:]
        return block

    def last(self) -> Block | None:
        return _block(self.overlap, self.held, b"\n") if self.held or self.overlap[-1:] not in b"\n" else None


def blocks(stream: BinaryIO, size: int = BLOCK_SIZE) -> Iterator[Block]:
    """Terminal escapes are removed, since they split the words that rules look for. The last line gets a newline."""
    _keep_freed_memory()
    cutter = BlockCutter()
    while data := stream.read(size):
        if block := cutter.cut(data):
            yield block
    if block := cutter.last():
        yield block


def segments(descriptor: int, size: int) -> list[range]:
    """The byte ranges of a file's parts, each of whole lines."""
    cuts, offset = [0], SEGMENT_SIZE
    while offset < size and (data := os.pread(descriptor, 4096, offset)):
        if (newline := data.find(b"\n")) < 0:
            offset += BLOCK_SIZE
        else:
            cuts.append(offset + newline + 1)
            offset = cuts[-1] + SEGMENT_SIZE
    return [range(start, stop) for start, stop in pairwise([*cuts, size]) if start < stop]


def blocks_in(descriptor: int, segment: range) -> Iterator[Block]:
    """As `blocks`, for one part of a file. Only escapes and very long lines need a cutter."""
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
    for offset in range(position, segment.stop, BLOCK_SIZE):
        if block := cutter.cut(os.pread(descriptor, min(BLOCK_SIZE, segment.stop - offset), offset)):
            yield block
    if block := cutter.last():
        yield block


@cache
def _keep_freed_memory() -> None:
    """glibc keeps as much free memory as its largest freed block suggests.

    Left at one block's size, it gives every block back to the kernel and faults it in again, which takes longer than
    matching it.
    """
    bytes(16 << 20)


def _block(overlap: bytes, held: bytes, rest: bytes | memoryview) -> Block:
    data = b"".join((overlap, held, rest))
    if data.find(b"\x1b", len(overlap)) >= 0:
        data = overlap + strip_escapes(data[len(overlap) :])
    return Block(data, len(overlap), len(data))


def count_lines(data: bytes, start: int, stop: int) -> int:
    # Five times as fast as bytes.count, which looks at one byte at a time.
    return int(stringzilla.count(data, b"\n", start, stop))


def line_around(data: bytes, offset: int) -> tuple[int, int]:
    """The bounds of the line that holds a byte. A carriage return ends a line here, as it does on a terminal."""
    floor = offset - REACH if offset > REACH else 0
    start = data.rfind(b"\n", floor, offset) + 1 or floor
    stop = data.find(b"\n", offset, offset + REACH)
    if stop < 0:
        stop = min(offset + REACH, len(data))
    if 13 in data[start:stop]:  # a carriage return; this is twice as quick as find()
        start = data.rfind(b"\r", start, offset) + 1 or start
        returned = data.find(b"\r", offset, stop)
        stop = stop if returned < 0 else returned
    return start, stop


def map_in_children(function: Callable[[range], T], segments: Sequence[range], result: type[T]) -> Iterator[T]:
    """Like `map`. The function must give the same answer in any process, since this one stands in for a dead child."""
    decode, count = msgspec.msgpack.Decoder(result).decode, min(usable_cores(), MOST_CHILDREN, len(segments))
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


def _start_child(function: Callable[[range], T], segments: Sequence[range], stack: ExitStack) -> BinaryIO:
    ours, theirs = os.pipe()
    pipe = stack.enter_context(os.fdopen(ours, "rb"))
    with os.fdopen(theirs, "wb") as answers:
        _widen(theirs)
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


def _widen(pipe: int) -> None:
    """A child that is ahead of the others can then go on working."""
    import fcntl

    with suppress(AttributeError, OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def _receive(pipe: BinaryIO) -> bytes | None:
    length = int.from_bytes(pipe.read(_LENGTH_BYTES))
    answer = pipe.read(length)
    return answer if 0 < length == len(answer) else None
