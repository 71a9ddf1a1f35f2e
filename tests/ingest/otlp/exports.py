"""OTLP requests, written as the specification's JSON, and encoded in either encoding."""

import json

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

OTLP = "/api/v1/clusters/alpha/otlp"
JSON, PROTOBUF = "application/json", "application/x-protobuf"
XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, GPU has fallen off the bus."
START = 1_772_449_190  # 2026-03-02 10:59:50 UTC
NODE = {"host.name": "gpu-01"}


def value(given):
    match given:
        case dict():
            return {"kvlistValue": {"values": pairs(given)}}
        case list():
            return {"arrayValue": {"values": list(map(value, given))}}
        case int():
            return {"intValue": str(given)}
        case float():
            return {"doubleValue": given}
    return {"stringValue": given}


def pairs(attributes):
    return [{"key": key, "value": value(given)} for key, given in (attributes or {}).items()]


def nanoseconds(seconds):
    return "0" if seconds is None else str(START * 10**9 + round(seconds * 10**9))


def record(body, at=0, attributes=None, seen=None):
    times = {"timeUnixNano": nanoseconds(at), "observedTimeUnixNano": nanoseconds(seen)}
    return {**times, "body": value(body), "attributes": pairs(attributes)}


def logs(resource, *records):
    return {"resourceLogs": [{"resource": {"attributes": pairs(resource)}, "scopeLogs": [{"logRecords": records}]}]}


def metric(name, samples, attributes=None, unit="", temporality=None):
    points = [
        {"timeUnixNano": nanoseconds(at), "asDouble": number, "attributes": pairs(attributes)}
        for at, number in samples.items()
    ]
    if temporality:
        return {"name": name, "unit": unit, "sum": {"dataPoints": points, "aggregationTemporality": temporality}}
    return {"name": name, "unit": unit, "gauge": {"dataPoints": points}}


def metrics(resource, *sent):
    return {"resourceMetrics": [{"resource": {"attributes": pairs(resource)}, "scopeMetrics": [{"metrics": sent}]}]}


def encoded(document, encoding):
    if encoding == JSON:
        return json.dumps(document).encode()
    message = ExportLogsServiceRequest() if "resourceLogs" in document else ExportMetricsServiceRequest()
    return json_format.Parse(json.dumps(document), message).SerializeToString()
