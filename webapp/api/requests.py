"""Reading a request: its body, its parameters, and the cluster that it names."""

import gzip
import zlib
from typing import Any, TypeVar

import msgspec
from django.core.exceptions import ValidationError
from rest_framework import status
from rest_framework.exceptions import APIException, NotFound, ParseError, PermissionDenied, UnsupportedMediaType
from rest_framework.request import Request
from rest_framework.serializers import Serializer

from ingest.database_text import storable
from ingest.models import Cluster
from webapp.accounts.access import may_upload_to
from webapp.accounts.permissions import principal_of

Message = TypeVar("Message")
MAX_BODY_BYTES = 96 * 2**20


class BodyTooLarge(APIException):
    status_code = status.HTTP_413_REQUEST_ENTITY_TOO_LARGE


def read_body(request: Request, most: int = MAX_BODY_BYTES) -> bytes:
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
        raise BodyTooLarge(f"A body takes at most {most // 2**20} MiB, once unpacked. Send smaller batches.")
    return body


def read_message(request: Request, kind: type[Message], most: int = MAX_BODY_BYTES) -> Message:
    try:
        return msgspec.json.decode(read_body(request, most), type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise ParseError(f"The body is not as /api/v1/schema/ describes it: {error}") from error


def validated(shape: type[Serializer[None]], data: Any) -> dict[str, Any]:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def cluster_named(name: str) -> Cluster:
    if not (cluster := Cluster.objects.filter(name=storable(name)).first()):
        raise NotFound(f"There is no cluster named {storable(name)}.")
    return cluster


def requested_cluster(name: str) -> Cluster:
    """The name may be left out while there is only one cluster."""
    clusters = [cluster_named(name)] if name else list(Cluster.objects.all()[:2])
    if len(clusters) > 1:
        raise ValidationError("There are several clusters. Name one with `cluster`.")
    if not clusters:
        raise NotFound("There is no cluster yet. Import some files.")
    return clusters[0]


def check_upload_allowed(request: Request, name: str) -> None:
    if not may_upload_to(principal_of(request), name):
        raise PermissionDenied(f"This token writes to another cluster than {name}.")
