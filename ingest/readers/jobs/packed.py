"""A file's attempts, in a tenth of the memory that they take as objects. A year's accounting has millions."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import structs

from attribution.attempt import Attempt, Step

BATCH = 200

_decoder = msgspec.msgpack.Decoder(list[Attempt])


class _Batch(NamedTuple):
    data: bytes
    nodes: list[tuple[str, ...]]  # jobs share these, and one list can be longer than all the rest


class PackedAttempts(Sequence[Attempt]):
    """Quick to go through in order, as often as needed."""

    def __init__(self) -> None:
        self._batches: list[_Batch] = []
        self._newest: list[Attempt] = []
        self._unpacked: tuple[int, list[Attempt]] = (-1, [])
        self._steps: dict[int, list[Step]] = defaultdict(list)

    def append(self, attempt: Attempt) -> None:
        if len(self._newest) == BATCH:
            self._batches.append(_pack(self._newest))
            self._newest = []
        self._newest.append(attempt)

    def add_step(self, index: int, step: Step) -> None:
        self._steps[index].append(step)

    def __len__(self) -> int:
        return len(self._batches) * BATCH + len(self._newest)

    def __getitem__(self, index: int) -> Attempt:  # type: ignore[override]  # no slices
        index = range(len(self))[index]
        return self._with_steps(index, self.without_steps(index))

    def without_steps(self, index: int) -> Attempt:
        return self._batch(index // BATCH)[index % BATCH]

    def __iter__(self) -> Iterator[Attempt]:
        for number in range(len(self._batches) + 1):
            batch, first = self._batch(number), number * BATCH
            yield from map(self._with_steps, range(first, first + BATCH), batch) if self._steps else batch

    def _batch(self, number: int) -> list[Attempt]:
        if number == len(self._batches):
            return self._newest
        if self._unpacked[0] != number:
            self._unpacked = number, _unpack(self._batches[number])
        return self._unpacked[1]

    def _with_steps(self, index: int, attempt: Attempt) -> Attempt:
        steps = self._steps.get(index)
        return structs.replace(attempt, steps=tuple(dict.fromkeys(steps))) if steps else attempt


def _pack(attempts: list[Attempt]) -> _Batch:
    data = msgspec.msgpack.encode([structs.replace(attempt, nodes=()) for attempt in attempts])
    return _Batch(zlib.compress(data, 1), [attempt.nodes for attempt in attempts])


def _unpack(batch: _Batch) -> list[Attempt]:
    attempts = _decoder.decode(zlib.decompress(batch.data))
    return [structs.replace(attempt, nodes=nodes) for attempt, nodes in zip(attempts, batch.nodes, strict=True)]
