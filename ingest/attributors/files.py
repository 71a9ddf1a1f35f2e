"""A session as ordinary evidence files. The answer on the wire and the dashboard's are both read from these."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import msgspec

from attribution.ruleset import RuleSet
from ingest.attributors.entries import Kept
from ingest.attributors.requests import EntrySource, Workload
from ingest.readers.jobs.values import parse_state
from ingest.readers.relayed_output import RelayHeader, output_line, relay_header_line, syslog_line

METRIC_SOURCES = (EntrySource.NODE_METRICS, EntrySource.NVLINK_METRICS)
_SAMPLE = re.compile(r"metric_name: ([^,\s]+), metric_value: ([^,]+)(?:, *(.*))?")
_NOT_IN_AN_ID = re.compile(r"^\W|[^\w.:/@+-]|\+(?!\d{1,3}$)")
SECONDS_OF_AN_INCREASE = 60


class Observed(NamedTuple):
    id: int
    source: EntrySource
    entries: Sequence[Kept]


class Origin(NamedTuple):
    observation_id: int
    source: EntrySource
    entry: Kept


class SessionFile(NamedTuple):
    path: str
    content: bytes
    origins: Sequence[Origin | None] = ()  # of each line, or of each sample


def files_of(
    session_id: int, workload: Workload, observations: Sequence[Observed], rules: RuleSet
) -> Iterator[SessionFile]:
    """Observations come in the order of their arrival, so that a later fetch only extends the logs."""
    folder = f"attribution-v2/{session_id}"
    yield SessionFile(f"{folder}/workload.json", _record(workload))
    groups: dict[tuple[EntrySource, str | None], list[Origin]] = defaultdict(list)
    for observation_id, source, entries in observations:
        for entry in entries:
            # The order of lines means something only within one node's output.
            node = entry.node if source is EntrySource.APPLOG else None
            groups[source, node].append(Origin(observation_id, source, entry))
    for (source, node), origins in groups.items():
        timed = [origin for origin in origins if origin.entry.nanoseconds is not None]
        if source is EntrySource.APPLOG:
            name = f"{node.replace('/', '_')}/applog.log" if node else "applog.log"
            yield _output(f"{folder}/{name}", workload, node, origins)
        elif source not in METRIC_SOURCES and timed:
            yield _node_log(f"{folder}/syslog/{source}.log", timed)
        elif series := _series(timed, rules):
            yield SessionFile(f"{folder}/{source}.json", msgspec.json.encode(series), timed)


def job_id(workload: Workload) -> str:
    return _NOT_IN_AN_ID.sub("_", workload.id.strip()[:128])


def _record(workload: Workload) -> bytes:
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


def _output(path: str, workload: Workload, node: str | None, origins: Sequence[Origin]) -> SessionFile:
    heading = RelayHeader(job_id(workload), workload.job_start_time, node, ranks={} if node else workload.nodes)
    lines = [(origin, text) for origin in origins for text in origin.entry.text.removesuffix("\n").split("\n")]
    text = "".join(output_line(origin.entry.nanoseconds, text) + "\n" for origin, text in lines)
    return SessionFile(path, relay_header_line(heading) + text.encode(), [None, *(origin for origin, _ in lines)])


def _node_log(path: str, origins: Sequence[Origin]) -> SessionFile:
    lines = (
        syslog_line(entry.nanoseconds or 0, entry.node or "", entry.text.rstrip("\n"), source)
        for _, source, entry in origins
    )
    return SessionFile(path, "".join(f"{line}\n" for line in lines).encode(), origins)


def _series(origins: Sequence[Origin], rules: RuleSet) -> list[dict[str, object]]:
    """As the results of a Prometheus query."""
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
    """The protocol sends a counter's increases. A level that never falls back is a total all the same."""
    times, values = zip(*samples, strict=True)
    if len(values) > 2 and values[0] > 0 and list(values) == sorted(values):
        return samples
    return [(times[0] - SECONDS_OF_AN_INCREASE, 0), *zip(times, accumulate(values), strict=True)]
