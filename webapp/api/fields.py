"""Serializer fields that several calls share."""

from typing import Any, TypeVar

from django.db.models import Model
from rest_framework import serializers

from attribution.masking import sanitize
from reliability.filters import MAX_ID

ModelT = TypeVar("ModelT", bound=Model)


class IdField(serializers.IntegerField):
    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=1, max_value=MAX_ID, **options)


class MaskedField(serializers.CharField):
    def to_representation(self, value: str) -> str:
        return sanitize(value)


class MaskingSerializer(serializers.ModelSerializer[ModelT]):
    # Names and paths are stored as they came, so secrets in these fields are masked on their way out.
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
