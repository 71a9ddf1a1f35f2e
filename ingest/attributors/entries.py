"""Which entries of an observation count, and on which node. Each source has the protocol's rules for it."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from attribution.extract.lines.node_line import parse_node_line
from attribution.hostlist import short_host
from ingest.attributors.requests import Entry, EntrySource, Interval, NewObservation, NodeResource, Workload

_UFM_NODE = re.compile(r"\(Computer:(\S+) \(|\((\S+)\) node is (?:Up|Down)")


class UnsupportedSourceError(Exception):
    pass


class InvalidEntriesError(Exception):
    pass


class Kept(Struct, frozen=True, array_like=True, gc=False):
    position: int  # in its observation, from 1
    nanoseconds: int | None
    node: str | None  # as the workload spells it
    text: str


class Sifted(NamedTuple):
    kept: list[Kept]
    dropped: Counter[str]  # by reason


def _in_syslog(text: str) -> str | None:
    return parse_node_line(text).node


def _in_ufm_log(text: str) -> str | None:
    return (found[1] or found[2]) if (found := _UFM_NODE.search(text[:2000])) else None


class _Policy(NamedTuple):
    needs_time: bool = False
    needs_node: bool = True
    needs_job_nodes: bool = True
    node_in_line: Callable[[str], str | None] | None = None


POLICIES = {
    EntrySource.APPLOG: _Policy(needs_node=False, needs_job_nodes=False),
    EntrySource.SYSLOG: _Policy(needs_time=True, node_in_line=_in_syslog),
    EntrySource.HEALTH_CHECK: _Policy(needs_time=True, needs_job_nodes=False, node_in_line=_in_syslog),
    EntrySource.UFMLOG: _Policy(node_in_line=_in_ufm_log),
    EntrySource.NODE_METRICS: _Policy(),
    EntrySource.NVLINK_METRICS: _Policy(),
    EntrySource.CSP_EVENT: _Policy(needs_time=True),
}


def sift(observation: NewObservation, workload: Workload) -> Sifted:
    """Raises UnsupportedSourceError and InvalidEntriesError."""
    if not (policy := POLICIES.get(observation.context.source)):
        raise UnsupportedSourceError
    try:
        entries = msgspec.json.decode(observation.body, type=list[Entry])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidEntriesError from error
    nodes = {short_host(node): node for node in workload.nodes}
    first, last = _bounds(observation.context.time_interval, ZoneInfo(workload.timezone))
    sifted = Sifted([], Counter())
    for position, entry in enumerate(entries, 1):
        named = _hosts_named(entry, policy)
        node = None if len(named) != 1 else nodes.get(named[0]) if nodes else named[0]
        if policy.needs_job_nodes and not nodes:
            sifted.dropped["source_skipped_no_job_nodes"] += 1
        elif entry.ts is None and policy.needs_time:
            sifted.dropped["no_timestamp"] += 1
        elif entry.ts is not None and not first <= entry.ts // 1000 / 1e6 <= last:
            sifted.dropped["outside_window"] += 1
        elif policy.needs_node and not node:
            sifted.dropped["unknown_node" if named else "no_node"] += 1
        else:
            sifted.kept.append(Kept(position, entry.ts, node, entry.body))
    return sifted


def _hosts_named(entry: Entry, policy: _Policy) -> list[str]:
    resources = entry.resources if isinstance(entry.resources, list) else []
    hosts = [resource.hostname for resource in resources if isinstance(resource, NodeResource)]
    if not hosts and policy.node_in_line and (host := policy.node_in_line(entry.body)):
        hosts = [host]
    return list(set(map(short_host, hosts)))


def _bounds(interval: Interval, zone: ZoneInfo) -> tuple[float, float]:
    def seconds(moment: datetime | None, when_open: str) -> float:
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp() if moment else float(when_open)

    return seconds(interval.start, "-inf"), seconds(interval.end, "inf")
