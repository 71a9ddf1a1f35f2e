"""The form fields in which a person picks a cause by its title, or types a new one."""

from typing import Any

from django import forms

from attribution.titles import is_id
from reliability.causes import cause_named, known_titles


class CauseFilterField(forms.CharField):
    """It passes on what was typed, since `CauseFilter` takes a title too."""

    def prepare_value(self, value: Any) -> Any:
        """Only a known cause is shown by its title, so that saving the form again never changes the cause."""
        return known_titles().get(value, value) if value and is_id(value) else value


class CauseField(CauseFilterField):
    def to_python(self, value: Any) -> str:
        text = super().to_python(value)
        return cause_named(text) if text else ""
