"""Turning OTLP's data points into series under the names and units of dcgm-exporter and node_exporter."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2

from attribution.evidence import TimeSeries
from attribution.hostlist import is_address
from attribution.ruleset import RuleSet
from ingest.clusters import node_name
from ingest.fault_metrics import KEY_METRICS
from ingest.otlp.messages import (
    MAX_NODES,
    MAX_RECORDS,
    Attributes,
    RejectedError,
    Rejections,
    attributes_of,
    check_count,
    first_host,
    first_text,
    is_a_time,
    resource_attributes,
)
from ingest.readers.metrics.series import Labels, node_in_labels
from ingest.readers.results import quoted

MAX_LABELS, MAX_LABEL_LENGTH = 40, 200
XID, BOOT_TIME = "DCGM_FI_DEV_XID_ERRORS", "node_boot_time_seconds"


class Translation(NamedTuple):
    name: str
    unit: str  # of that name
    when: tuple[str, str] | None = None  # the attribute and its value, if one metric holds several


# By the names that the dcgm and hostmetrics receivers give: their unit, and what they are stored as.
TRANSLATIONS: Mapping[str, tuple[str, list[Translation]]] = {
    "gpu.dcgm.temperature": ("Cel", [Translation("DCGM_FI_DEV_GPU_TEMP", "Cel")]),
    "gpu.dcgm.utilization": ("1", [Translation("DCGM_FI_DEV_GPU_UTIL", "%")]),
    "dcgm.gpu.utilization": ("1", [Translation("DCGM_FI_DEV_GPU_UTIL", "%")]),
    "gpu.dcgm.clock.frequency": ("Hz", [Translation("DCGM_FI_DEV_SM_CLOCK", "MHz")]),
    "gpu.dcgm.memory.bytes_used": ("By", [Translation("DCGM_FI_DEV_FB_USED", "MiBy", ("gpu.memory.state", "used"))]),
    "dcgm.gpu.memory.bytes_used": ("By", [Translation("DCGM_FI_DEV_FB_USED", "MiBy", ("memory_state", "used"))]),
    "gpu.dcgm.clock.throttle_duration.time": (
        "s",
        [Translation("DCGM_FI_DEV_THERMAL_VIOLATION", "ns", ("gpu.clock.violation", "thermal"))],
    ),
    "gpu.dcgm.ecc_errors": (
        "1",
        [
            Translation("DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", "1", ("gpu.error.type", "sbe")),
            Translation("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "1", ("gpu.error.type", "dbe")),
        ],
    ),
    "gpu.dcgm.xid_errors": ("1", [Translation(XID, "1")]),
    "system.uptime": ("s", [Translation(BOOT_TIME, "s")]),
    "system.linux.memory.available": ("By", [Translation("node_memory_MemAvailable_bytes", "By")]),
    "system.memory.linux.available": ("By", [Translation("node_memory_MemAvailable_bytes", "By")]),
    "system.memory.usage": ("By", [Translation("node_memory_MemFree_bytes", "By", ("state", "free"))]),
    "system.cpu.load_average.1m": ("1", [Translation("node_load1", "1")]),
}
# Each unit, as UCUM writes it, in its base unit.
UNITS: Mapping[str, tuple[str, float]] = {
    "1": ("1", 1),
    "%": ("1", 0.01),
    "Cel": ("Cel", 1),
    **{f"{prefix}s": ("s", 1000.0**-power) for power, prefix in enumerate(("", "m", "u", "n"))},
    **{f"{prefix}Hz": ("Hz", 1000**power) for power, prefix in enumerate(("", "k", "M", "G"))},
    **{f"{prefix}By": ("By", 1000**power) for power, prefix in enumerate(("", "k", "M", "G"))},
    **{f"{prefix}iBy": ("By", 1024**power) for power, prefix in enumerate("KMG", 1)},
}
GPU_LABELS = {
    "gpu.number": "gpu",
    "gpu.uuid": "UUID",
    "gpu.model": "modelName",
    "gpu_number": "gpu",
    "model": "modelName",
}
_CONTAINER_ID = re.compile(r"[0-9a-f]{12}")


def wanted_names(rules: RuleSet) -> dict[str, str]:
    """The name to store under, by the name that is sent. The Prometheus receiver may add or trim `_total`."""
    names = {*KEY_METRICS, "node_uname_info", *(name for rule in rules.metrics for name in rule.names)}
    respelled = {name.removesuffix("_total") if name.endswith("_total") else f"{name}_total": name for name in names}
    return respelled | {name: name for name in (*names, *TRANSLATIONS)}


def read_metrics(export: ExportMetricsServiceRequest, wanted: Mapping[str, str]) -> tuple[list[TimeSeries], Rejections]:
    """The points of other metrics are not looked at, and are no error."""
    samples: dict[tuple[str, str, Labels], dict[float, float]] = defaultdict(dict)
    rejections, count = Rejections(), 0
    for group in export.resource_metrics:
        resource, places = resource_attributes(group.resource), {}
        for metric in (one for scope in group.scope_metrics for one in scope.metrics if one.name in wanted):
            points = metric.sum.data_points or metric.gauge.data_points
            check_count(count := count + len(points), MAX_RECORDS, "data points of the metrics that are used")
            for point in points:
                try:
                    own = attributes_of(point.attributes)
                    for name, time, value, left_out in _samples(metric, wanted[metric.name], point, own):
                        if (known := (str(own), left_out)) not in places:
                            places[known] = _node(resource, own), _labels(resource, own, [left_out])
                        samples[name, *places[known]][time] = value
                except RejectedError as error:
                    rejections[str(error)] += 1
    check_count(len({node for _, node, _ in samples}), MAX_NODES, "nodes")
    series = [TimeSeries(*key[:2], dict(key[2]), sorted(by_time.items())) for key, by_time in samples.items()]
    return series, rejections


def _samples(
    metric: metrics_pb2.Metric, name: str, point: metrics_pb2.NumberDataPoint, own: Attributes
) -> Iterator[tuple[str, float, float, str]]:
    """The name, time and value to store, if any, and the attribute that the name now stands for."""
    kind = point.WhichOneof("value")
    if not kind or point.flags & metrics_pb2.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
        return
    if metric.sum.aggregation_temporality == metrics_pb2.AGGREGATION_TEMPORALITY_DELTA:
        raise RejectedError(f"{name} is sent as deltas. Send cumulative sums, or use the deltatocumulative processor.")
    if not is_a_time(point.time_unix_nano):
        raise RejectedError("The time is not between the years 2000 and 2200. Send nanoseconds since 1970.")
    time, value = point.time_unix_nano // 10**6 / 1000, float(getattr(point, kind))
    if not math.isfinite(value):
        return
    if name not in TRANSLATIONS:
        yield name, time, value, ""
        return
    usual_unit, translations = TRANSLATIONS[name]
    for one in translations:
        if one.when and own.get(one.when[0]) != one.when[1]:
            continue
        converted = _converted(name, value, metric.unit or usual_unit, one.unit)
        if one.name == BOOT_TIME:
            converted = float(round(time - converted))
        elif one.name == XID:  # the receiver counts each code, where the exporter shows the latest
            code = first_text(own, "gpu.error.xid")
            converted = float(code) if value and re.fullmatch(r"[0-9]{1,4}", code) else 0.0
        yield one.name, time, converted, one.when[0] if one.when else ""


def _converted(name: str, value: float, unit: str, to: str) -> float:
    # Words in braces only say what is counted.
    base, factor = UNITS.get("1" if unit.startswith("{") else unit, ("", 0))
    if base != UNITS[to][0]:
        raise RejectedError(f"{name} has the unit {quoted(unit)}, which cannot be converted to {to}.")
    return value * factor / UNITS[to][1]


def _node(resource: Attributes, own: Attributes) -> str:
    """A collector that scrapes other machines sets host.name to its own name, so what names the target comes first."""
    labelled = node_in_labels(tuple((label, str(value)) for label, value in own.items() if label != "instance")) or ""
    target = first_text(resource, "server.address", "net.host.name")
    named = (one for one in (labelled, target) if not (is_address(one) or _CONTAINER_ID.fullmatch(one)))
    given = resource.get("host.name"), own.get("host.name")
    return node_name(first_host(resource.get("k8s.node.name"), *named, *given, labelled, target))


def _labels(resource: Attributes, own: Attributes, left_out: Collection[str]) -> Labels:
    given = {key: resource[key] for key in GPU_LABELS if key in resource} | own
    # The series of two targets stay apart, even if they are taken for one node's.
    given |= {"instance": first_text(resource, "server.address", "net.host.name")}
    labels = {
        GPU_LABELS.get(key, key[:MAX_LABEL_LENGTH]): str(value)[:MAX_LABEL_LENGTH]
        for key, value in given.items()
        if key not in left_out and value not in (None, "")
    }
    if len(labels) > MAX_LABELS:
        raise RejectedError(f"The data point has more than {MAX_LABELS} attributes. Drop some.")
    return tuple(sorted(labels.items()))
