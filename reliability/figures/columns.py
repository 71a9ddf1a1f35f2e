"""Database columns as NumPy arrays. A year of a large fleet has too many rows to make an object of each."""

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np
from django.db import connection, models
from django.db.models import Aggregate, Expression, QuerySet
from numpy.typing import NDArray

from ingest.postgresql import in_binary
from reliability.metrics.intervals import Interval

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]
_NULL = -(2**63)  # which is also how PostgreSQL sends -infinity
_MILLENNIUM = 946_684_800 * 10**6  # PostgreSQL counts microseconds from 2000


class Packed(Aggregate):
    """Aggregates an integer column into an array, with NaN for null. One query's arrays share their row order."""

    template = f"group_concat(coalesce(%(expressions)s, {_NULL}))"
    postgresql_template = f"string_agg(int8send(coalesce(%(expressions)s, {_NULL})), '')"
    output_field = models.BinaryField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        # Django's aggregates cannot take both a filter and a template as an argument.
        aggregate = self.copy()
        aggregate.template = self.postgresql_template
        return aggregate.as_sql(compiler, connection)

    def get_db_converters(self, connection: Any) -> list[Any]:
        return [lambda packed, *_: self.unpacked(packed or b"")]

    def unpacked(self, packed: str | bytes) -> Numbers:
        integers = np.array(packed.split(","), np.int64) if isinstance(packed, str) else np.frombuffer(packed, ">i8")
        return np.where(integers == _NULL, np.nan, integers)


class PackedTimes(Packed):
    """Aggregates a time column into epoch seconds."""

    # SQLite holds 2026-03-02 11:30:00, with six decimals unless they are all 0.
    template = (
        "group_concat(coalesce(strftime('%%%%s', substr(%(expressions)s, 1, 19)) * 1000000"
        f" + substr(%(expressions)s, 21) - {_MILLENNIUM}, {_NULL}))"
    )
    postgresql_template = "string_agg(timestamptz_send(coalesce(%(expressions)s, '-infinity')), '')"

    def unpacked(self, packed: str | bytes) -> Numbers:
        return (super().unpacked(packed) + _MILLENNIUM) / 1e6


class PackedFloats(Packed):
    """Aggregates a float column, which must have no nulls."""

    template = "group_concat(quote(%(expressions)s))"  # quote() keeps every digit
    postgresql_template = "string_agg(float8send(%(expressions)s), '')"

    def unpacked(self, packed: str | bytes) -> Numbers:
        return np.array(packed.split(",") if isinstance(packed, str) else np.frombuffer(packed, ">f8"), float)


def columns_of(rows: QuerySet[Any], *columns: str | Expression) -> list[Numbers]:
    """One array for each column, which is the name of a number or time field, or an integer expression."""
    by_field_type = {models.DateTimeField: PackedTimes, models.FloatField: PackedFloats}
    packers = {field.name: by_field_type.get(type(field)) for field in rows.model._meta.fields}
    packed = {
        f"c{index}": (packers.get(column_or_name) or Packed)(column_or_name)
        for index, column_or_name in enumerate(columns)
    }
    return arrays_of(rows, packed)


def arrays_of(rows: QuerySet[Any], packed: Mapping[str, Packed]) -> list[Numbers]:
    with connection.execute_wrapper(in_binary):
        columns = rows.aggregate(**packed)
    return [np.empty(0) if column is None else column for column in columns.values()]


def flag(condition: models.Q) -> Expression:
    """A column that is 1 where the condition holds, and 0 elsewhere."""
    return models.Case(models.When(condition, then=1), default=0)


def is_among(ids: Numbers, rows: QuerySet[Any]) -> Mask:
    return np.isin(ids, columns_of(rows, "pk")[0])


def falls_in(window: Interval, times: Numbers) -> Mask:
    return (window.start <= times) & (times < window.end)


def open_ended(ends: Numbers) -> Numbers:
    return np.where(np.isnan(ends), inf, ends)
