"""`from` and `to`, by which every call names a half-open window of time."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django_filters import rest_framework as filters

STORABLE_TIMES: list[Callable[[Any], None]] = [
    MinValueValidator(datetime.min.replace(tzinfo=UTC)),
    MaxValueValidator(datetime.max.replace(tzinfo=UTC)),
]


def window_filters(field: str, help_text: str, **start: str) -> type:
    """A base for a filter set, whose own body could not name `from`."""
    ends = {
        "from": filters.DateTimeFilter(field, "gte", validators=STORABLE_TIMES, help_text=help_text, **start),
        "to": filters.DateTimeFilter(field, "lt", validators=STORABLE_TIMES, help_text="Not included."),
    }
    return type("WindowFilters", (filters.FilterSet,), ends)
