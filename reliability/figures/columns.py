"""Reading whole columns as arrays. A year of a large fleet has too many rows to make an object of each."""

from typing import Any

import numpy as np
from django.db import models
from django.db.models import Aggregate, Expression, QuerySet
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
_NULL = -(2**63)  # which is also how PostgreSQL sends -infinity
_MILLENNIUM = 946_684_800 * 10**6  # PostgreSQL counts microseconds from 2000


class _Packed(Aggregate):
    """A column of whole numbers, as one value. Those of one query are all in the same order."""

    template = f"group_concat(coalesce(%(expressions)s, {_NULL}))"
    postgresql_template = f"string_agg(int8send(coalesce(%(expressions)s, {_NULL})), '')"
    output_field = models.BinaryField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template=self.postgresql_template)


class _PackedTimes(_Packed):
    # SQLite holds 2026-03-02 11:30:00, with six decimals unless they are all 0.
    template = (
        "group_concat(coalesce(strftime('%%%%s', substr(%(expressions)s, 1, 19)) * 1000000"
        f" + substr(%(expressions)s, 21) - {_MILLENNIUM}, {_NULL}))"
    )
    postgresql_template = "string_agg(timestamptz_send(coalesce(%(expressions)s, '-infinity')), '')"


def columns_of(rows: QuerySet[Any], *columns: str | Expression) -> list[Numbers]:
    """Each is of whole numbers, or names a time, which comes in epoch seconds. Null is NaN."""
    times = {field.name for field in rows.model._meta.fields if isinstance(field, models.DateTimeField)}
    packed = {f"c{at}": (_PackedTimes if one in times else _Packed)(one) for at, one in enumerate(columns)}
    found = zip(columns, map(_unpacked, rows.aggregate(**packed).values()), strict=True)
    return [(numbers + _MILLENNIUM) / 1e6 if column in times else numbers for column, numbers in found]


def flag(condition: models.Q) -> Expression:
    """A column that is 1 where it holds, and else 0."""
    return models.Case(models.When(condition, then=1), default=0)


def _unpacked(packed: str | bytes | None) -> Numbers:
    numbers = np.array(packed.split(","), np.int64) if isinstance(packed, str) else np.frombuffer(packed or b"", ">i8")
    return np.where(numbers == _NULL, np.nan, numbers)
