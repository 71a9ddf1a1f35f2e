"""OTLP's messages in their two encodings, and the values of their attributes."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import Any, TypeVar, cast

from django.core.exceptions import ValidationError
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from ingest.otlp.unicode import class_with_raw_strings, repair_strings, valid_json_text
from ingest.readers.metrics.series import NO_NODE, YEAR_2200
from ingest.readers.results import quoted

MAX_RECORDS, MAX_LOGS, MAX_NODES = 100_000, 5000, 5000
MAX_ATTRIBUTES, MAX_NAME_LENGTH = 1000, 1000
MAX_REASONS = 3
NANOSECONDS = 10**9
YEAR_2000 = 946_684_800
_HOST = re.compile(r"[A-Za-z0-9][\w.-]{0,199}", re.ASCII)

Attributes = dict[str, Any]
Export = TypeVar("Export", bound=Message)


class Encoding(StrEnum):
    PROTOBUF = "application/x-protobuf"
    JSON = "application/json"


class BatchTooLargeError(Exception):
    pass


class RejectedError(ValueError):
    """One record or data point cannot be used. The message is a sentence with the cause and the way out."""


class Rejections(Counter[str]):
    """How many records or data points were left out, by the reason."""

    def sentences(self) -> list[str]:
        return [f"Left out {count:,}: {reason}" for reason, count in self.most_common(MAX_REASONS)]


def decode_logs(body: bytes, encoding: Encoding) -> ExportLogsServiceRequest:
    def count(document: Any) -> None:
        scopes = _members(_members([document], "resourceLogs"), "scopeLogs")
        check_count(sum(len(scope.get("logRecords") or ()) for scope in scopes), MAX_RECORDS, "log records")

    def check(export: Any) -> None:
        records = sum(len(scope.log_records) for resource in export.resource_logs for scope in resource.scope_logs)
        check_count(records, MAX_RECORDS, "log records")

    export = _decode(body, encoding, ExportLogsServiceRequest(), count, check)
    check(export)
    return export


def decode_metrics(body: bytes, encoding: Encoding, is_wanted: Callable[[str], bool]) -> ExportMetricsServiceRequest:
    def drop_unwanted(document: Any) -> None:
        for scope in _members(_members([document], "resourceMetrics"), "scopeMetrics"):
            scope["metrics"] = [one for one in scope.get("metrics") or () if is_wanted(one.get("name") or "")]

    return _decode(body, encoding, ExportMetricsServiceRequest(), drop_unwanted)


def encode(message: Message, encoding: Encoding) -> bytes:
    if encoding is Encoding.PROTOBUF:
        return message.SerializeToString()
    return json_format.MessageToJson(message, indent=None, use_integers_for_enums=True).encode()


def check_count(count: int, most: int, things: str) -> None:
    if count > most:
        raise BatchTooLargeError(f"A request takes at most {most:,} {things}. Send smaller batches.")


def resource_attributes(resource: Resource) -> Attributes:
    check_count(len(resource.attributes), MAX_ATTRIBUTES, "attributes of one resource")
    return attributes_of(resource.attributes)


def attributes_of(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: value_of(pair.value) for pair in pairs}


def value_of(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "string_value":
            return value.string_value
        case "kvlist_value":
            return attributes_of(value.kvlist_value.values)
        case "array_value":
            return [value_of(one) for one in value.array_value.values]
        case "bytes_value":
            return value.bytes_value.decode(errors="replace")
        case "double_value" if value.double_value.is_integer():
            return int(value.double_value)  # the collector reads every number in JSON as a double
    return getattr(value, kind) if kind else None


def first_text(attributes: Attributes, *keys: str) -> str:
    return next((str(attributes[key])[:MAX_NAME_LENGTH] for key in keys if attributes.get(key) not in (None, "")), "")


def first_host(*names: object) -> str:
    """The first of these names that stands for a particular machine."""
    if (host := next((str(name) for name in names if name and name not in NO_NODE), None)) is None:
        raise RejectedError("No node is named. Set the resource attribute host.name.")
    if not _HOST.fullmatch(host):
        raise RejectedError(f"{quoted(host)} is not a host's name. Correct host.name.")
    return host


def is_a_time(nanoseconds: int) -> bool:
    """Seconds or milliseconds that were sent as nanoseconds fall in 1970."""
    return YEAR_2000 * NANOSECONDS <= nanoseconds < YEAR_2200 * NANOSECONDS


def _decode(
    body: bytes,
    encoding: Encoding,
    export: Export,
    prepare: Callable[[Any], None],
    check: Callable[[Message], None] = lambda _: None,
) -> Export:
    """`prepare` sees JSON before it is converted, and `check` protobuf before it is repaired: those parts are slow.

    JSON's ids in hex pass for base64, unread.
    """
    try:
        if encoding is Encoding.PROTOBUF:
            _parse_protobuf(body, export, check)
        else:
            prepare(document := json.loads(valid_json_text(body) or "{}"))
            json_format.ParseDict(document, export, ignore_unknown_fields=True)
    except (AttributeError, TypeError) as error:
        raise _damaged(export, encoding, "an object or a list was expected, and something else found.") from error
    except (DecodeError, json_format.Error, ValueError, OverflowError, RecursionError) as error:
        raise _damaged(export, encoding, str(error)[:300]) from error
    return export


def _parse_protobuf(body: bytes, export: Message, check: Callable[[Message], None]) -> None:
    try:
        export.ParseFromString(body)
    except DecodeError:
        descriptor = cast(Descriptor, export.DESCRIPTOR)
        check(raw := class_with_raw_strings(descriptor).FromString(body))
        repair_strings(raw, descriptor)
        export.ParseFromString(raw.SerializeToString())


def _damaged(export: Message, encoding: Encoding, cause: str) -> ValidationError:
    cause = cause.encode(errors="replace").decode()
    return ValidationError(f"The body is not an {export.DESCRIPTOR.name} in {encoding}: {cause}")


def _members(parents: Iterable[Any], key: str) -> Iterator[Any]:
    return (member for parent in parents for member in parent.get(key) or ())
