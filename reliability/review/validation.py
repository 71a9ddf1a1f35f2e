"""Checks on what people type. Bad input raises ValidationError, and nothing is changed."""

from django.core.exceptions import ValidationError

from reliability.audit import clean_text

MAX_TEXT_LENGTH = 20_000


class ConflictError(ValidationError):
    """Somebody else changed the same thing first. Show the message, and keep what the person typed."""


def checked_text(text: str, what: str, *, needed: bool = False) -> str:
    if len(text) > MAX_TEXT_LENGTH:
        raise ValidationError(f"The {what} has {len(text):,} characters. Shorten it to {MAX_TEXT_LENGTH:,}.")
    text = clean_text(text)
    if needed and not text:
        raise ValidationError(f"The {what} is empty. Write a few words that the next reader will understand.")
    return text


class UnknownValueError(ValidationError):
    """A field names something that does not exist. The API answers under that field's name."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__({field: cause})
