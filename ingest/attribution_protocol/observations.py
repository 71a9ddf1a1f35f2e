"""A session's observations: which entries count, and the evidence files that are made from them.

The protocol's response and the dashboard's diagnosis are both read from those files.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from attribution.extract.log_lines import parse_node_line
from attribution.hostlist import short_host
from attribution.ruleset import RuleSet
from ingest.attribution_protocol.requests import (
    EntrySource,
    NewObservation,
    NodeResource,
    ObservationEntry,
    ObservationInterval,
    Workload,
)
from ingest.readers.jobs.values import parse_state
from ingest.readers.relayed_output import RelayHeader, output_line, relay_header_line, syslog_line

_UFM_NODE = re.compile(r"\(Computer:(\S+) \(|\((\S+)\) node is (?:Up|Down)")

METRIC_SOURCES = (EntrySource.NODE_METRICS, EntrySource.NVLINK_METRICS)
_SAMPLE = re.compile(r"metric_name: ([^,\s]+), metric_value: ([^,]+)(?:, *(.*))?")
_NOT_IN_AN_ID = re.compile(r"^\W|[^\w.:/@+-]|\+(?!\d{1,3}$)")
COUNTER_INTERVAL_SECONDS = 60


class UnsupportedSourceError(Exception):
    pass


class InvalidEntriesError(Exception):
    pass


class AcceptedEntry(Struct, frozen=True, array_like=True, gc=False):
    position: int  # in its observation, from 1
    nanoseconds: int | None
    node: str | None  # as the workload spells it
    text: str


class FilteredEntries(NamedTuple):
    accepted: list[AcceptedEntry]
    dropped: Counter[str]  # by reason


class StoredObservation(NamedTuple):
    id: int
    source: EntrySource
    entries: Sequence[AcceptedEntry]


class EntryOrigin(NamedTuple):
    observation_id: int
    source: EntrySource
    entry: AcceptedEntry


class SessionFile(NamedTuple):
    path: str
    content: bytes
    origins: Sequence[EntryOrigin | None] = ()  # of each line, or of each sample


def _node_in_syslog(text: str) -> str | None:
    return parse_node_line(text).node


def _node_in_ufm_log(text: str) -> str | None:
    return (found[1] or found[2]) if (found := _UFM_NODE.search(text[:2000])) else None


class _SourcePolicy(NamedTuple):
    needs_time: bool = False
    needs_node: bool = True
    needs_job_nodes: bool = True
    node_in_line: Callable[[str], str | None] | None = None


POLICIES = {
    EntrySource.APPLOG: _SourcePolicy(needs_node=False, needs_job_nodes=False),
    EntrySource.SYSLOG: _SourcePolicy(needs_time=True, node_in_line=_node_in_syslog),
    EntrySource.HEALTH_CHECK: _SourcePolicy(needs_time=True, needs_job_nodes=False, node_in_line=_node_in_syslog),
    EntrySource.UFMLOG: _SourcePolicy(node_in_line=_node_in_ufm_log),
    EntrySource.NODE_METRICS: _SourcePolicy(),
    EntrySource.NVLINK_METRICS: _SourcePolicy(),
    EntrySource.CSP_EVENT: _SourcePolicy(needs_time=True),
}


def filter_entries(observation: NewObservation, workload: Workload) -> FilteredEntries:
    """Raises UnsupportedSourceError and InvalidEntriesError."""
    if not (policy := POLICIES.get(observation.context.source)):
        raise UnsupportedSourceError
    try:
        entries = msgspec.json.decode(observation.body, type=list[ObservationEntry])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidEntriesError from error
    nodes = {short_host(node): node for node in workload.nodes}
    first, last = _bounds(observation.context.time_interval, ZoneInfo(workload.timezone))
    filtered = FilteredEntries([], Counter())
    for position, entry in enumerate(entries, 1):
        named = _hosts_named(entry, policy)
        node = None if len(named) != 1 else nodes.get(named[0]) if nodes else named[0]
        if policy.needs_job_nodes and not nodes:
            filtered.dropped["source_skipped_no_job_nodes"] += 1
        elif entry.ts is None and policy.needs_time:
            filtered.dropped["no_timestamp"] += 1
        elif entry.ts is not None and not first <= entry.ts // 1000 / 1e6 <= last:
            filtered.dropped["outside_window"] += 1
        elif policy.needs_node and not node:
            filtered.dropped["unknown_node" if named else "no_node"] += 1
        else:
            filtered.accepted.append(AcceptedEntry(position, entry.ts, node, entry.body))
    return filtered


def session_files(
    session_id: int, workload: Workload, observations: Sequence[StoredObservation], rules: RuleSet
) -> Iterator[SessionFile]:
    """Observations come in the order of their arrival, so that a later fetch only extends the logs."""
    folder = f"attribution-v2/{session_id}"
    yield SessionFile(f"{folder}/workload.json", _job_record(workload))
    groups: dict[tuple[EntrySource, str | None], list[EntryOrigin]] = defaultdict(list)
    for observation_id, source, entries in observations:
        for entry in entries:
            # The order of lines means something only within one node's output.
            node = entry.node if source is EntrySource.APPLOG else None
            groups[source, node].append(EntryOrigin(observation_id, source, entry))
    for (source, node), origins in groups.items():
        timed = [origin for origin in origins if origin.entry.nanoseconds is not None]
        if source is EntrySource.APPLOG:
            name = f"{node.replace('/', '_')}/applog.log" if node else "applog.log"
            yield _job_output(f"{folder}/{name}", workload, node, origins)
        elif source not in METRIC_SOURCES and timed:
            yield _node_log(f"{folder}/syslog/{source}.log", timed)
        elif series := _series(timed, rules):
            yield SessionFile(f"{folder}/{source}.json", msgspec.json.encode(series), timed)


def job_id(workload: Workload) -> str:
    return _NOT_IN_AN_ID.sub("_", workload.id.strip()[:128])


def _hosts_named(entry: ObservationEntry, policy: _SourcePolicy) -> list[str]:
    resources = entry.resources if isinstance(entry.resources, list) else []
    hosts = [resource.hostname for resource in resources if isinstance(resource, NodeResource)]
    if not hosts and policy.node_in_line and (host := policy.node_in_line(entry.body)):
        hosts = [host]
    return list(set(map(short_host, hosts)))


def _bounds(interval: ObservationInterval, zone: ZoneInfo) -> tuple[float, float]:
    def seconds(moment: datetime | None, when_open: str) -> float:
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp() if moment else float(when_open)

    return seconds(interval.start, "-inf"), seconds(interval.end, "inf")


def _job_record(workload: Workload) -> bytes:
    ranks = sum(map(len, workload.nodes.values()))
    signal, limit = workload.exit_code_signal, workload.time_limit
    record = {
        "job": job_id(workload),
        "state": _state(workload.status),
        "name": workload.name,
        "user": workload.username,
        "start": workload.job_start_time,
        "end": workload.job_end_time,
        "nodes": sorted(workload.nodes, key=lambda node: workload.nodes[node][:1]),
        # One rank a node is as likely to be a launcher as a GPU.
        "gpus": ranks if ranks > len(workload.nodes) else None,
        "exit_code": f"0:{signal}" if signal else None,
        "time_limit": limit if limit and 0 < limit < 10**9 else None,
        "cancelled_by": workload.cancelled_by,
        "failed_node": workload.failed_node,
    }
    return msgspec.json.encode(record) + b"\n"


def _state(status: str) -> str:
    with suppress(ValueError):
        parse_state(status)
        return status
    return "CANCELLED" if status.startswith("CANCELLED") else "FAILED"


def _job_output(path: str, workload: Workload, node: str | None, origins: Sequence[EntryOrigin]) -> SessionFile:
    heading = RelayHeader(job_id(workload), workload.job_start_time, node, ranks={} if node else workload.nodes)
    lines = [(origin, text) for origin in origins for text in origin.entry.text.removesuffix("\n").split("\n")]
    text = "".join(output_line(origin.entry.nanoseconds, text) + "\n" for origin, text in lines)
    return SessionFile(path, relay_header_line(heading) + text.encode(), [None, *(origin for origin, _ in lines)])


def _node_log(path: str, origins: Sequence[EntryOrigin]) -> SessionFile:
    lines = (
        syslog_line(entry.nanoseconds or 0, entry.node or "", entry.text.rstrip("\n"), source)
        for _, source, entry in origins
    )
    return SessionFile(path, "".join(f"{line}\n" for line in lines).encode(), origins)


def _series(origins: Sequence[EntryOrigin], rules: RuleSet) -> list[dict[str, object]]:
    """The samples in the form of a Prometheus query's result."""
    samples: dict[tuple[str, str | None, str], dict[float, float]] = defaultdict(dict)
    for _, _, entry in origins:
        with suppress(ValueError):
            if (found := _SAMPLE.search(entry.text)) and math.isfinite(value := float(found[2])):
                values, time = samples[found[1], entry.node, found[3] or ""], (entry.nanoseconds or 0) / 1e9
                values[time] = max(value, values.get(time, value))
    counters = {name for rule in rules.metrics if rule.change == "rises" for name in rule.names}
    return [
        {
            "metric": {"__name__": name, "node": node, "series": rest},
            "values": _as_totals(sorted(values.items())) if name in counters else sorted(values.items()),
        }
        for (name, node, rest), values in samples.items()
    ]


def _as_totals(samples: Sequence[tuple[float, float]]) -> Sequence[tuple[float, float]]:
    """Add a counter's increases up. Positive values that never fall are taken to be totals already."""
    times, values = zip(*samples, strict=True)
    if len(values) > 2 and values[0] > 0 and list(values) == sorted(values):
        return samples
    return [(times[0] - COUNTER_INTERVAL_SECONDS, 0), *zip(times, accumulate(values), strict=True)]
