"""Keyset pagination, newest or largest first. A page costs the same at any depth, and holds still while rows arrive."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import isfinite
from typing import Generic, TypeVar

from django.db.models import FloatField, Model, Q, QuerySet
from django.http import QueryDict

ModelType = TypeVar("ModelType", bound=Model)
PageKey = tuple[datetime | float, int]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class KeysetPage(Generic[ModelType]):
    items: list[ModelType]
    newer: str | None  # the value of `after` for the page before this one
    older: str | None  # the value of `before` for the next
    by_time: bool = True


def page_of(rows: QuerySet[ModelType], field: str, query: QueryDict, size: int = 50) -> KeysetPage[ModelType]:
    """`field` is a time or a float. Keyed on it and the id, since thousands of array tasks can share one time."""
    by_time = not any(each.name == field and isinstance(each, FloatField) for each in rows.model._meta.fields)

    def key(row: ModelType) -> str:
        value = getattr(row, field)
        return f"{(value - EPOCH) // MICROSECOND if by_time else value}_{row.pk}"

    def beyond(edge: PageKey, side: str) -> QuerySet[ModelType]:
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


def _parse(key: str, by_time: bool) -> PageKey | None:
    value, _, pk = key.partition("_")
    try:
        if by_time:
            return EPOCH + int(value) * MICROSECOND, int(pk)
        return (float(value), int(pk)) if isfinite(float(value)) else None
    except (ValueError, OverflowError):
        return None
