"""Cutting a stream into blocks of whole lines, and finding one's place in a block."""

from collections.abc import Iterator
from functools import cache
from typing import BinaryIO

from msgspec import Struct

from attribution.extract.lines.clean import without_escapes

# Larger blocks fall out of the CPU's cache.
BLOCK_SIZE = 1 << 19
# Each block repeats this much of what came before it. Nothing looks further back, so where the cuts fall
# cannot change what is found.
OVERLAP = 32 << 10
# A line is read this far on each side of a match.
REACH = 2000


class Block(Struct, frozen=True):
    data: bytes
    start: int  # the bytes before this belong to earlier blocks


class Cutter(Struct):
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
    cutter = Cutter()
    while data := stream.read(size):
        if block := cutter.cut(data):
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
        data = overlap + without_escapes(data[len(overlap) :])
    return Block(data, len(overlap))


def count_lines(data: bytes, start: int, stop: int) -> int:
    if stop - start < 400:
        return data.count(b"\n", start, stop)
    # Over twice as fast as count(), which does not use memchr.
    return stop - start - len(data[start:stop].replace(b"\n", b""))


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
