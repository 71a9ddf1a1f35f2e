"""Rows whose last test is too intricate for SQL. It is run only on as many rows as a page needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic, Self, TypeVar

from django.db.models import Model, QuerySet
from more_itertools import chunked, flatten

ModelType = TypeVar("ModelType", bound=Model)
BATCH_SIZE = 64


@dataclass(frozen=True)
class SiftedRows(Generic[ModelType]):
    """The `candidates` that `sift` keeps, with the methods of a QuerySet that pagination calls."""

    candidates: QuerySet[ModelType]
    sift: Callable[[Sequence[ModelType]], Iterable[ModelType]]

    def filter(self, *conditions: Any, **lookups: Any) -> Self:
        return replace(self, candidates=self.candidates.filter(*conditions, **lookups))

    def order_by(self, *fields: str) -> Self:
        return replace(self, candidates=self.candidates.order_by(*fields))

    def __iter__(self) -> Iterator[ModelType]:
        return flatten(map(self.sift, chunked(self._read(), BATCH_SIZE)))

    def __getitem__(self, part: slice) -> list[ModelType]:
        return list(islice(self, part.start, part.stop))

    def _read(self) -> Iterator[ModelType]:
        """Each query reads more than the last, so that a page takes one and an export only a few."""
        start, size = 0, 4 * BATCH_SIZE
        while True:
            yield from (rows := list(self.candidates[start : start + size]))
            if len(rows) < size:
                return
            start, size = start + size, 4 * size
