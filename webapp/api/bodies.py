"""Request bodies that programs send: JSON, perhaps compressed, of a bounded size."""

import gzip
import zlib
from typing import Any, TypeVar

import msgspec
from rest_framework import status
from rest_framework.exceptions import APIException, ParseError, UnsupportedMediaType
from rest_framework.request import Request
from rest_framework.serializers import Serializer

Message = TypeVar("Message")
LARGEST_BODY = 96 * 2**20


class TooLarge(APIException):
    status_code = status.HTTP_413_REQUEST_ENTITY_TOO_LARGE


def read_body(request: Request, most: int = LARGEST_BODY) -> bytes:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise UnsupportedMediaType(encoding, f"The body is packed as {encoding}. Use gzip, or no compression.")
    source: Any = request.stream
    if source is None:
        return b""
    try:
        body: bytes = (gzip.GzipFile(fileobj=source) if encoding == "gzip" else source).read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ParseError(f"The body is damaged or was cut off: {error}") from error
    if len(body) > most:
        raise TooLarge(f"A body takes at most {most // 2**20} MiB, once unpacked. Send smaller batches.")
    return body


def read_message(request: Request, kind: type[Message], most: int = LARGEST_BODY) -> Message:
    try:
        return msgspec.json.decode(read_body(request, most), type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ParseError(f"The body is not as /api/v1/schema/ describes it: {error}") from error


def valid(shape: type[Serializer[None]], data: Any) -> dict[str, Any]:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)
