"""JSON documents: recognizing one, as opposed to a log that begins with a brace, and decoding it within limits."""

import json
import re
from typing import Any, TypeVar

import msgspec

from attribution.encoding import decode
from ingest.readers.limits import MAX_JSON_BYTES, MAX_JSON_DEPTH
from ingest.readers.results import UnreadableError
from ingest.readers.streams import PROMPT, ByteStream, TextSample, is_preamble, read_whole

T = TypeVar("T")

OPENING = re.compile(r"^[ \t]*(?:\{\s*(?:[\"}]|\Z)|\[\s*(?:[\[{\"\]]|[-\d.]+\s*,|\Z))", re.M)
KNOWN_KEYS = re.compile(r'"(?:jobs|resultType|DCGM (?:GPU )?Diagnostic)"\s*:\s*[\[{"]')
NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
TOO_DEEP = f"the JSON is nested more than {MAX_JSON_DEPTH} levels deep."


def document_line(sample: TextSample) -> int | None:
    """The line on which the JSON begins, if the text is one document, even a malformed one."""
    opening = OPENING.search(sample.text, 0, 4096)
    if not opening:
        return None
    above = sample.text[: opening.start()].split("\n")
    known = bool(KNOWN_KEYS.search(sample.text))
    if not (is_preamble(above) if known else all(map(_is_comment_or_prompt, above))):
        return None
    text = sample.text[opening.start() :].strip()
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        runs_to_the_end = "\n" not in text[error.pos :] and (
            error.msg.startswith("Unterminated") or len(text) - error.pos < 8
        )
        return len(above) if known or runs_to_the_end else None
    except (RecursionError, ValueError):
        return len(above)
    below = text[end:].strip()
    return len(above) if not below or PROMPT.fullmatch(below) or (known and below[0] == "{") else None


def object_lines(sample: TextSample) -> list[dict[str, Any]]:
    """The first objects of a JSON Lines file, or an empty list for any other text."""
    try:
        return [msgspec.json.decode(line, type=dict[str, Any]) for line in sample.lines[:20] if line.strip()]
    except (msgspec.DecodeError, RecursionError):
        return []


def read_document(stream: ByteStream, first_line: int) -> msgspec.Raw:
    """The document, checked but not yet decoded, so that a long list can be decoded an item at a time."""
    data = read_whole(stream, MAX_JSON_BYTES, "Export a shorter period, or use sacct -P.", "the JSON")
    data = data.split(b"\n", first_line - 1)[-1]
    body, _, last = data.rstrip().rpartition(b"\n")
    data = body if PROMPT.fullmatch(decode(last[:300])) else data
    del body, last
    if not data.isascii():
        data = decode(data).encode()
    try:
        document = msgspec.json.decode(data, type=msgspec.Raw)
    except RecursionError as error:
        raise UnreadableError(TOO_DEEP) from error
    except msgspec.DecodeError as error:
        raise _malformed(str(error), data, first_line) from error
    _check_depth(data)
    return document


def split_document(document: msgspec.Raw) -> list[msgspec.Raw] | dict[str, msgspec.Raw]:
    """A list's items or an object's members, still undecoded."""
    if memoryview(document)[0] == ord("["):
        return decode_as(document, list[msgspec.Raw], "JSON")
    return decode_as(document, dict[str, msgspec.Raw], "JSON")


def decode_as(document: msgspec.Raw, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(document, type=shape, strict=False)
    except msgspec.DecodeError as error:
        raise UnreadableError(f"it is not laid out as {what} is: {str(error)[:200]}.") from error


def _is_comment_or_prompt(line: str) -> bool:
    return not line.strip() or line.startswith(("//", "# ")) or bool(PROMPT.match(line))


def _malformed(message: str, data: bytes, first_line: int) -> UnreadableError:
    if not (place := re.search(r": (.*) \(byte (\d+)\)", message)):
        return UnreadableError("the JSON is cut off. Export or copy it again.")
    line = first_line + data.count(b"\n", 0, int(place[2]))
    if place[1] == "trailing characters":
        return UnreadableError("more text follows the JSON. Keep each document in a file of its own.", line)
    return UnreadableError(f"the JSON is malformed: {place[1]}.", line)


def _check_depth(data: bytes) -> None:
    """Keep only the brackets outside strings, and remove the innermost pairs a level at a time."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(bytes.maketrans(b"{}", b"[]"), NOT_STRUCTURE)
    brackets = re.sub(rb'"[^"]*"', b"", marks.replace(b'""', b""))
    for _ in range(MAX_JSON_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise UnreadableError(TOO_DEEP)
