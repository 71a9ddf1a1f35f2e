"""Making text from files fit for a database column."""

import re
from typing import Any

import msgspec

# PostgreSQL refuses NUL, and a file name that is not UTF-8 arrives with lone surrogates.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# An index entry has to fit in a third of a PostgreSQL page.
INDEXED_BYTES = 1024


def storable(text: str) -> str:
    return text if text.isascii() and "\x00" not in text else _UNSTORABLE.sub("\ufffd", text)


def indexable(text: str) -> str:
    """A text that is too long keeps its end, which is the most specific part of a path."""
    text = storable(text)
    return text if len(text) <= INDEXED_BYTES // 4 else text.encode()[-INDEXED_BYTES:].decode(errors="ignore")


def json_text(value: object) -> str:
    encoded = msgspec.json.encode(value)
    # An escaped backslash is matched too, so that a `u0000` after it is left alone.
    if b"\\u0000" in encoded:
        encoded = re.sub(rb"\\(\\|u0000)", lambda found: found[0].replace(b"u0000", b"ufffd"), encoded)
    return encoded.decode()


def storable_json(value: object) -> Any:
    """A struct as the plain data of its JSON form."""
    return msgspec.json.decode(json_text(value))
