"""Sharing a large file's blocks with forked copies of this process.

Threads gain little, since every hit calls into Python. A process pool sends its input through pipes, which takes as
long as matching it, so blocks go through shared memory here.
"""

import mmap
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from typing import Generic, TypeVar

import msgspec

from attribution.extract.blocks import BLOCK_SIZE, OVERLAP, Block

T = TypeVar("T")

BLOCKS_BEFORE_FORKING = 4
MOST_CHILDREN = 3  # more would wait for the parent, which reads the file
SLOTS = 3  # for each child: enough to keep it busy while the parent works on a block of its own
SLOT_SIZE = 2 * BLOCK_SIZE + OVERLAP
MOST_WAITING = 24


def map_blocks(function: Callable[[Block], T], blocks: Iterator[Block], result: type[T]) -> Iterator[T]:
    """Like `map`. The function must give the same answer in any process."""
    yield from map(function, islice(blocks, BLOCKS_BEFORE_FORKING))
    if (following := next(blocks, None)) is None:
        return
    with ExitStack() as stack:
        children: list[_Child[T]] = []
        for _ in range(_spare_cores()):
            try:
                children.append(stack.enter_context(closing(_Child(function, result))))
            except OSError:  # a login node may limit processes
                break
        waiting: deque[T | _Child[T]] = deque()
        for block in chain([following], blocks):
            waiting.append(next((child for child in children if child.take(block)), None) or function(block))
            while waiting and (len(waiting) > MOST_WAITING or not isinstance(waiting[0], _Child) or waiting[0].ready()):
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())


def _spare_cores() -> int:
    # A fork inherits the locks that other threads hold, and nobody to release them.
    if not hasattr(os, "fork") or threading.active_count() > 1:
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores - 1, MOST_CHILDREN)


def _result(waiting: "T | _Child[T]") -> T:
    return waiting.next_result() if isinstance(waiting, _Child) else waiting


class _Child(Generic[T]):
    """If it dies, or the function raises in it, the parent does its blocks."""

    def __init__(self, function: Callable[[Block], T], result: type[T]) -> None:
        from multiprocessing.connection import Pipe

        self._function = function
        self._decode = msgspec.msgpack.Decoder(result).decode
        self._slots = mmap.mmap(-1, SLOTS * SLOT_SIZE)
        self._given = 0
        self._unanswered: deque[tuple[int, int, int]] = deque()  # each block's offset, end and `start`
        self._alive = True
        self._pipe, theirs = Pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._pipe.close()
                while True:
                    theirs.send_bytes(msgspec.msgpack.encode(function(self._block(*theirs.recv()))))
            finally:
                os._exit(0)
        theirs.close()

    def take(self, block: Block) -> bool:
        if not self._alive or len(self._unanswered) == SLOTS or len(block.data) > SLOT_SIZE:
            return False
        offset = self._given % SLOTS * SLOT_SIZE
        place = (offset, offset + len(block.data), block.start)
        self._slots[offset : place[1]] = block.data
        try:
            self._pipe.send(place)
        except OSError:
            self._alive = False
            return False
        self._given += 1
        self._unanswered.append(place)
        return True

    def ready(self) -> bool:
        return self._pipe.poll()

    def next_result(self) -> T:
        place = self._unanswered.popleft()
        try:
            return self._decode(self._pipe.recv_bytes())
        except (EOFError, OSError):
            self._alive = False
            return self._function(self._block(*place))

    def _block(self, offset: int, end: int, start: int) -> Block:
        return Block(self._slots[offset:end], start)

    def close(self) -> None:
        self._pipe.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        self._slots.close()
