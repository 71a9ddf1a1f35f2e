"""Names and paths are stored as they came, so they are masked on their way out."""

from typing import Any, TypeVar

from django.db.models import Model
from rest_framework import serializers

from attribution.report.trail import shown

Row = TypeVar("Row", bound=Model)


class MaskingSerializer(serializers.ModelSerializer[Row]):
    masked: tuple[str, ...] = ()

    def to_representation(self, instance: Row) -> dict[str, Any]:
        data = super().to_representation(instance)
        return data | {name: masked(data[name]) for name in self.masked}


def masked(value: Any) -> Any:
    """A text, a list of texts, or the keys of a mapping."""
    match value:
        case str():
            return shown(value)
        case list():
            return list(map(masked, value))
        case dict():
            return {masked(key): each for key, each in value.items()}
    return value
