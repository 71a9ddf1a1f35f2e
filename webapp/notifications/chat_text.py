"""Text that is safe in any chat service: it cannot mention anybody or link to anything."""

import re

from django.conf import settings

from attribution.masking import sanitize

# No escape works in every service, so the characters are replaced.
_REPLACEMENTS = [
    (re.compile(r":(?=//)|(?<=mailto):", re.IGNORECASE), "[:]"),
    (re.compile(r"(?<=[^\W_])[.\u3002](?=[^\W\d_]{2})"), "[.]"),
    (re.compile("@"), "[at]"),
    (re.compile("<"), "\u2039"),
    (re.compile(">"), "\u203a"),
    (re.compile(r"&(?=#?\w+;)"), "& "),
    (re.compile(r"\](?=[(\[])"), "] "),
]


def chat_safe(text: str, max_length: int = 400) -> str:
    text = " ".join(sanitize(text).split())
    text = text if len(text) <= max_length else text[: max_length - 1] + "…"
    for pattern, harmless in _REPLACEMENTS:
        text = pattern.sub(harmless, text)
    return text


def link(path: str) -> str:
    """The absolute URL of a path, or an empty string if the server's address is not set."""
    return f"{settings.BASE_URL}{path}" if settings.BASE_URL else ""


def paragraphs(*texts: str) -> str:
    """Teams joins lines that have no empty one between them."""
    return "\n\n".join(filter(None, texts))
