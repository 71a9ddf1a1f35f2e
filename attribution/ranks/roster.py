"""From a heap of traces to one for each process, under its global rank."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf
from typing import NamedTuple, Protocol

from msgspec import structs

from attribution.ranks.traces import Life, Stage, Trace


class Whereabouts(Protocol):
    """What the rest of the evidence says about who ran where."""

    world: int

    def host(self, written: str) -> str: ...
    def node_of(self, rank: int) -> str | None: ...
    def rank_using(self, node: str, pid: int | None, device: str | None) -> int | None: ...


class Report(NamedTuple):
    file: str
    trace: Trace


class Roster(NamedTuple):
    """A process whose global rank is unknown has a negative number, which is never shown."""

    reports: dict[int, Report]
    world: int
    moving: bool | None  # whether the counters differ between the last two snapshots; None with only one


_Process = tuple[str | None, int | None]


def call_roll(reports: Sequence[Report], places: Whereabouts) -> Roster:
    """The reports are of one source."""
    moving = None
    if any(report.trace.rank is None and not report.trace.operations for report in reports):
        reports, moving = _last_snapshot(reports)
    unranked = [report.trace for report in reports if report.trace.rank is None]
    world = max([places.world, *(report.trace.world for report in reports)])
    ranks, world = _ranks_of(unranked, world, places)
    chosen: dict[int, Report] = {}
    for report in sorted(reports, key=_freshness):
        trace = report.trace
        if trace.rank is not None:
            chosen[trace.rank] = report
        elif trace.node or trace.groups:
            chosen[ranks[trace.node, trace.pid]] = report
    return Roster(dict(sorted(chosen.items())), max(world, max(chosen, default=-1) + 1), moving)


def _freshness(report: Report) -> tuple[float, Life, int, bool, str]:
    """A rank may dump when it stalls and again as it exits. By then its wait has failed, and looks finished."""
    trace = report.trace
    unfinished = sum(operation.stage < Stage.ENDED for operation in trace.operations[-50:])
    return round(trace.time.seconds, 3) if trace.time else -inf, trace.life, unfinished, bool(trace.doing), report.file


def _last_snapshot(reports: Sequence[Report]) -> tuple[list[Report], bool | None]:
    snapshots: dict[tuple[str, int], list[Report]] = defaultdict(list)
    deaths: list[Report] = []
    for report in reports:
        is_event = report.trace.life is Life.DEAD and not report.trace.groups
        (deaths if is_event else snapshots[report.file, report.trace.sample]).append(report)
    order = sorted(snapshots, key=lambda key: (_freshness(snapshots[key][0])[0], len(key[0]), key))
    last = snapshots[order[-1]] if order else []
    dead = {(report.trace.node, report.trace.pid) for report in deaths}
    last = [_as_dead(report) if (report.trace.node, report.trace.pid) in dead else report for report in last]
    listed = {(report.trace.node, report.trace.pid) for report in last}
    kept = [*last, *(report for report in deaths if (report.trace.node, report.trace.pid) not in listed)]
    alike = [key for key in order[:-1] if _is_comparable(snapshots[key][0].trace, last[0].trace)]
    return kept, _counters(snapshots[alike[-1]]) != _counters(last) if alike else None


def _as_dead(report: Report) -> Report:
    return Report(report.file, structs.replace(report.trace, life=Life.DEAD))


def _is_comparable(earlier: Trace, later: Trace) -> bool:
    return earlier.outliers_only == later.outliers_only and (later.time is None or earlier.time != later.time)


def _counters(snapshot: Sequence[Report]) -> dict[object, int]:
    """The highest, because a process that stops answering takes its own counters with it."""
    highest: dict[object, int] = {}
    for group in (group for report in snapshot for group in report.trace.groups if group.issued is not None):
        highest[group.name] = max(highest.get(group.name, 0), group.issued or 0, sum(group.usual.values()))
    return highest


def _ranks_of(traces: Sequence[Trace], world: int, places: Whereabouts) -> tuple[dict[_Process, int], int]:
    """NCCL knows only positions in communicators. In one that holds every process, those are the global ranks."""
    processes = sorted({(trace.node, trace.pid) for trace in traces}, key=str)
    largest = max((group.size or 0 for trace in traces for group in trace.groups), default=0)
    ranks: dict[_Process, int] = {}
    if largest >= max(world, len(processes)):
        widest = Counter(group.name for trace in traces for group in trace.groups if group.size == largest)
        name = min(widest, key=lambda name: (-widest[name], name), default=None)
        positions = {(t.node, t.pid): g.position for t in traces for g in t.groups if g.name == name}
        ranks = {process: position for process, position in positions.items() if position is not None}
        world = largest
    for number, (node, pid) in enumerate(processes, 1):
        told = places.rank_using(places.host(node), pid, None) if node else None
        ranks[node, pid] = ranks.get((node, pid), -number) if told is None else told
    return ranks, world
