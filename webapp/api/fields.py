"""Serializer fields that several calls share."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Model
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from attribution.masking import sanitize

MAX_ID = 2**63 - 1

ModelT = TypeVar("Row", bound=Model)

STORABLE_TIMES: list[Callable[[Any], None]] = [
    MinValueValidator(datetime.min.replace(tzinfo=UTC)),
    MaxValueValidator(datetime.max.replace(tzinfo=UTC)),
]


class IdField(serializers.IntegerField):
    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=1, max_value=MAX_ID, **options)


@extend_schema_field(int)
class IdFilter(filters.Filter):  # type: ignore[misc]
    field_class = forms.IntegerField

    def __init__(self, field_name: str | None = None, **options: Any) -> None:
        super().__init__(field_name, min_value=1, max_value=MAX_ID, **options)


class MaskingSerializer(serializers.ModelSerializer[ModelT]):
    masked: tuple[str, ...] = ()

    def to_representation(self, instance: ModelT) -> dict[str, Any]:
        data = super().to_representation(instance)
        return data | {name: masked(data[name]) for name in self.masked}


def masked(value: Any) -> Any:
    """A text, a list of texts, or the keys of a mapping."""
    match value:
        case str():
            return sanitize(value)
        case list():
            return list(map(masked, value))
        case dict():
            return {masked(key): each for key, each in value.items()}
    return value


def window_filters(field: str, help_text: str, **start: str) -> type:
    """A base for a filter set, whose own body could not name `from`."""
    ends = {
        "from": filters.DateTimeFilter(field, "gte", validators=STORABLE_TIMES, help_text=help_text, **start),
        "to": filters.DateTimeFilter(field, "lt", validators=STORABLE_TIMES, help_text="Not included."),
    }
    return type("WindowFilters", (filters.FilterSet,), ends)
