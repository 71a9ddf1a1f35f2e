"""Listings of GPUs that check nothing: nvidia-smi's table, its -L and --query-gpu, and `kubectl get nodes -o json`."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ingest.readers.health.check import time_in_name
from ingest.readers.health.nvidia_smi import unprefixed_lines
from ingest.readers.hosts import host_from_path
from ingest.readers.json_documents import decode_as
from ingest.readers.node_logs import JOB_OUTPUT_NAME
from ingest.readers.nodes.records import distinct_gpus, gpu_record
from ingest.readers.nodes.versions import VersionKind, VersionRecord, kubernetes_versions, version_records
from ingest.readers.results import FileKind, ParsedFile, UnreadableError
from ingest.readers.streams import PROMPT, TextSample
from ingest.readers.tables.cells import DateParser

_MARKER = re.compile(r"\| NVIDIA-SMI \d|\(UUID: GPU-|driver_version|vbios_version|\bserial\b|\buuid\b")
_DATE = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}$")
_TABLE_TOP = re.compile(r"\| NVIDIA-SMI \S+ +(?:Driver|KMD) Version: (\S+)")
# The table cuts a long name short, and ends it with dots.
_TABLE_GPU = re.compile(r"\| +\d+  (\S.*?) +(?:On|Off) +\| +[0-9A-Fa-f]{4,8}:")
_LISTED_GPU = re.compile(r"GPU (\d+): (.+) \(UUID: (GPU-[0-9a-f-]+)\)$")
_QUERY_FIELDS: Mapping[str, str] = {
    "driver_version": VersionKind.DRIVER,
    "vbios_version": VersionKind.FIRMWARE,
    "name": VersionKind.GPU_MODEL,
    **{name: name for name in ("serial", "uuid", "index", "timestamp")},
    "pci.bus_id": "pci",
}


class _Row(NamedTuple):
    node: str | None
    line: int
    fields: Mapping[str, str]


class _KubernetesMetadata(Struct):
    name: str = ""
    labels: dict[str, str] = {}


class _KubernetesNodeInfo(Struct, rename="camel"):
    kernel_version: str = ""


class _KubernetesStatus(Struct, rename="camel"):
    node_info: _KubernetesNodeInfo | None = None


class _KubernetesNode(Struct):
    metadata: _KubernetesMetadata
    status: _KubernetesStatus


def read_gpu_list(file: str, sample: TextSample, zone: tzinfo) -> ParsedFile | None:
    """None unless the file is such a listing and nothing else, with a node. Many jobs print one before they begin."""
    if not (sample.whole and _MARKER.search(sample.text, 0, 2000)) or JOB_OUTPUT_NAME.search(file):
        return None
    try:
        rows = list(_rows(sample, host_from_path(file)))
    except (ValueError, csv.Error):
        return None
    dates, versions, named_time = DateParser(zone), list[VersionRecord](), time_in_name(file)
    times = [_time(row.fields["timestamp"], dates) or named_time for row in rows]
    for row, time in zip(rows, times, strict=True):
        versions += version_records(row.node, row.fields, time)
    gpus = distinct_gpus(
        gpu_record(node, of.get("uuid", ""), of.get("serial", ""), [of.get("pci", ""), of.get("index", "")], line)
        for node, line, of in rows
    )
    if not (versions or gpus):
        return None
    return ParsedFile(
        kind=FileKind.INVENTORY,
        format="nvidia-smi",
        versions=tuple(dict.fromkeys(versions)),
        gpus=gpus,
        taken_at=max(filter(None, times), default=None),
    )


def is_kubernetes_node_list(members: Mapping[str, msgspec.Raw]) -> bool:
    return b'"kubeletVersion"' in bytes(members.get("items", members.get("status", b"")))


def read_kubernetes_nodes(file: str, document: msgspec.Raw, members: Mapping[str, msgspec.Raw]) -> ParsedFile:
    if "items" in members:
        nodes = decode_as(members["items"], list[_KubernetesNode], "a list of Kubernetes nodes")
    else:
        nodes = [decode_as(document, _KubernetesNode, "a Kubernetes node")]
    versions = tuple(
        record
        for node in nodes
        if (info := node.status.node_info)
        for record in version_records(
            node.metadata.name, kubernetes_versions(node.metadata.labels, info.kernel_version), time_in_name(file)
        )
    )
    if not versions:
        raise UnreadableError("none of its Kubernetes nodes gives a kernel, a driver or a GPU model.")
    return ParsedFile(kind=FileKind.INVENTORY, format="Kubernetes nodes", versions=versions)


def _rows(sample: TextSample, host: str | None) -> Iterator[_Row]:
    """Raises ValueError at a line that nvidia-smi did not print."""
    headers: dict[str | None, Sequence[str]] = {}
    times: dict[str | None, str] = {}
    for number, line, prefix in unprefixed_lines(sample):
        node, fields = prefix or host, dict[str, str]()
        if _DATE.match(line):
            times[node] = line
        elif top := _TABLE_TOP.match(line):
            fields = {VersionKind.DRIVER: top[1]}
        elif (gpu := _TABLE_GPU.match(line)) and not gpu[1].endswith("..."):
            fields = {VersionKind.GPU_MODEL: gpu[1]}
        elif listed := _LISTED_GPU.match(line):
            fields = {"index": listed[1], VersionKind.GPU_MODEL: listed[2], "uuid": listed[3]}
        elif not (line.startswith(("|", "+", "  MIG ")) or PROMPT.match(line)):
            cells = next(csv.reader([line], skipinitialspace=True))
            if _is_query_header(cells):
                headers[node] = [_QUERY_FIELDS.get(cell, "") for cell in cells]
            else:
                fields = dict(zip(headers.get(node, ()), cells, strict=True))
        if fields:
            yield _Row(node, number, {"timestamp": times.get(node, ""), **fields})


def _is_query_header(cells: Sequence[str]) -> bool:
    """A table that has a column of nodes is an inventory, or a table of metrics."""
    names = set(cells)
    is_listing = not names.isdisjoint(("driver_version", "vbios_version", "serial", "uuid"))
    return is_listing and all(name in _QUERY_FIELDS or "." in name or "_" in name or name == "pstate" for name in names)


def _time(text: str, dates: DateParser) -> datetime | None:
    with suppress(ValueError):
        return dates.parse(text)
    return None
