"""Finding the node evidence that can bear on one attempt, among that of a whole cluster, without reading it all."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from math import inf

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.evidence import Evidence
from attribution.hostlist import HostListError, expand_hosts, host_spellings, short_host
from attribution.scope.attempt_scope import LOOK_AHEAD, LOOK_BACK
from attribution.times import Clock

# A node may keep another zone.
MARGIN = 86400
# Of what other nodes logged, only this much is shown as set aside: the events nearest to the attempt's end.
MOST_FROM_OTHERS = 20
EVERY_NODE, NO_NODE = "*", ""

_Entry = tuple[float, int, int]  # a match's time, its file, and its position in that file


class NodeIndex:
    def __init__(self, evidence: Sequence[Evidence], zone: tzinfo) -> None:
        self._evidence = sorted(evidence, key=lambda one: one.file)
        self._zone = zone
        self._by_half_year: dict[tuple[int, bool], dict[str, list[_Entry]]] = {}
        self._heard: dict[str, list[tuple[int, str]]] = defaultdict(list)  # by node: the files, and its name in each
        self._first_of_source = {one.scan.source: file for file, one in reversed(list(enumerate(self._evidence)))}
        for file, one in enumerate(self._evidence):
            for written in one.scan.hosts or [one.host or ""]:
                for key in _keys(written):
                    self._heard[key].append((file, written))

    def evidence_for(self, attempt: AttemptRecord, outputs: Sequence[Evidence]) -> Sequence[Evidence]:
        if not (attempt.nodes and attempt.start):
            return self._evidence
        nodes = {NO_NODE, *map(short_host, attempt.nodes), *_names_in(outputs)}
        start, end = attempt.start.timestamp(), attempt.end.timestamp() if attempt.end else inf
        timelines = self._timelines(attempt.end or attempt.start)
        entries = [entry for node in nodes for entry in _within(timelines.get(node, []), start, end)]
        everything = timelines.get(EVERY_NODE, [])
        last = bisect_right(everything, (end + LOOK_AHEAD, inf))
        middle = bisect_left(everything, (end,), hi=last)
        entries += everything[max(0, middle - MOST_FROM_OTHERS) : min(last, middle + MOST_FROM_OTHERS)]
        positions: dict[int, set[int]] = {file: set() for file in self._first_of_source.values()}
        hosts = defaultdict(set)
        for file, written in (heard for node in nodes for heard in self._heard.get(node, ())):
            positions.setdefault(file, set())
            hosts[file].add(written)
        for _, file, position in entries:
            positions.setdefault(file, set()).add(position)
        return [_part_of(self._evidence[file], sorted(positions[file]), hosts[file]) for file in sorted(positions)]

    def _timelines(self, near: datetime) -> dict[str, list[_Entry]]:
        """Each node's matches in order of time, the undated first. A time with no year is read near this moment."""
        key = near.year, near.month > 6
        if key not in self._by_half_year:
            clock = Clock(self._zone, datetime(near.year, 10 if key[1] else 4, 1, tzinfo=UTC).timestamp())
            timelines = self._by_half_year[key] = defaultdict(list)
            for file, one in enumerate(self._evidence):
                for position, match in enumerate(one.scan.matches):
                    entry = (clock.resolve(match.stamp) or -inf, file, position)
                    for node in (EVERY_NODE, *_keys(match.node or one.host or "")):
                        timelines[node].append(entry)
            for entries in timelines.values():
                entries.sort()
        return self._by_half_year[key]


def _keys(written: str) -> set[str]:
    with suppress(HostListError):
        names = expand_hosts(written) if "[" in written or "," in written else [written]
        return {spelling for name in names for spelling in (host_spellings(name) if name else [NO_NODE])}
    return {written}


def _names_in(outputs: Sequence[Evidence]) -> Iterator[str]:
    for scan in (one.scan for one in outputs):
        names = {*(line.node for line in scan.matches), *(line.node for line in scan.placements)}
        yield from (
            key for name in {*names, *(line.address for line in scan.placements)} if name for key in _keys(name)
        )


def _within(entries: Sequence[_Entry], start: float, end: float) -> list[_Entry]:
    undated = entries[: bisect_right(entries, (-inf, inf))]
    first, last = bisect_left(entries, (start - LOOK_BACK - MARGIN,)), bisect_left(entries, (end + MARGIN,))
    return [*undated, *entries[first:last]]


def _part_of(evidence: Evidence, positions: Sequence[int], hosts: Collection[str]) -> Evidence:
    scan = evidence.scan
    heard = sorted({*hosts, *scan.hosts[:MOST_FROM_OTHERS]}) if scan.hosts else []
    matches = [scan.matches[position] for position in positions]
    return structs.replace(evidence, scan=structs.replace(scan, matches=matches, hosts=heard))
