"""Telling a person, on the next page, that a change was refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from attribution.report.trail import shown


@contextmanager
def telling_refusal(request: HttpRequest) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        messages.error(request, shown(" ".join(error.messages)))
