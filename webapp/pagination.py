"""Keyset pagination, newest or largest first. A page costs the same at any depth, and holds still while rows arrive."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import isfinite
from typing import Any, Generic, TypeVar

import numpy as np
from django.db.models import FloatField, Model, Q, QuerySet
from django.http import QueryDict

from reliability.figures.lists import RowList
from reliability.sifted_rows import SiftedRows

ModelType = TypeVar("ModelType", bound=Model)
Row = TypeVar("Row")
PageKey = tuple[datetime | float, int]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class KeysetPage(Generic[Row]):
    items: list[Row]
    newer: str | None  # the value of `after` for the page before this one
    older: str | None  # the value of `before` for the next
    by_time: bool = True


def page_of(
    rows: QuerySet[ModelType] | SiftedRows[ModelType], field: str, query: QueryDict, size: int = 50
) -> KeysetPage[ModelType]:
    """`field` is a time or a float. Keyed on it and the id, since thousands of array tasks can share one time."""
    source = rows.candidates if isinstance(rows, SiftedRows) else rows
    annotation = source.query.annotations.get(field)
    by_time = not isinstance(annotation.output_field if annotation else source.model._meta.get_field(field), FloatField)

    def key(row: ModelType) -> str:
        value = getattr(row, field)
        return f"{(value - EPOCH) // MICROSECOND if by_time else value}_{row.pk}"

    def beyond(edge: PageKey, side: str) -> QuerySet[ModelType] | SiftedRows[ModelType]:
        value, pk = edge
        past_the_tie = Q(**{f"{field}__{side}": value}) | Q(**{f"pk__{side}": pk})
        return rows.filter(past_the_tie, **{f"{field}__{side}e": value})

    if after := _parse(query.get("after", ""), by_time):
        found = list(beyond(after, "gt").order_by(field, "pk")[: size + 1])
        if len(found) > size:
            items = found[:size][::-1]
            return KeysetPage(items, key(items[0]), key(items[-1]), by_time)
    before = _parse(query.get("before", ""), by_time)
    found = list((beyond(before, "lt") if before else rows).order_by(f"-{field}", "-pk")[: size + 1])
    items = found[:size]
    newer, older = key(items[0]) if before and items else None, key(items[-1]) if len(found) > size else None
    return KeysetPage(items, newer, older, by_time)


def page_of_list(rows: RowList, query: QueryDict, size: int = 50) -> KeysetPage[Any]:
    """The same for the rows behind a figure, whose keys are all at hand."""
    order = rows.order()
    ranks, ids = rows.ranks[order], rows.ids[order]

    def key(row: int) -> str:
        return f"{float(ranks[row])}_{int(ids[row])}"

    def rows_before(edge: tuple[Any, int], ties: np.ufunc) -> int:
        return int(np.sum((ranks > edge[0]) | ((ranks == edge[0]) & ties(ids, edge[1]))))

    first = 0
    if after := _parse(query.get("after", ""), by_time=False):
        first = max(0, rows_before(after, np.greater) - size)
    elif before := _parse(query.get("before", ""), by_time=False):
        first = rows_before(before, np.greater_equal)
    last = min(first + size, len(order))
    newer, older = key(first) if 0 < first < last else None, key(last - 1) if last < len(order) else None
    return KeysetPage(list(rows.load(order[first:last])), newer, older, by_time=False)


def _parse(key: str, by_time: bool) -> PageKey | None:
    value, _, pk = key.partition("_")
    try:
        if by_time:
            return EPOCH + int(value) * MICROSECOND, int(pk)
        return (float(value), int(pk)) if isfinite(float(value) + int(pk)) else None
    except (ValueError, OverflowError):
        return None
