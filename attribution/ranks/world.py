"""From a heap of traces to one for each process, under its global rank."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple, Protocol

from msgspec import structs

from attribution.ranks.traces import (
    Liveness,
    Operation,
    OperationSignature,
    OperationState,
    RankRange,
    Trace,
    expand_rank_ranges,
)

DEFAULT_GROUP = "default_pg"
OFTEN = 8  # at least an eighth as often as in the busiest group


class RankLocator(Protocol):
    """What the rest of the evidence says about who ran where."""

    world: int

    def host(self, written: str) -> str: ...
    def node_of(self, rank: int) -> str | None: ...
    def rank_using(self, node: str, pid: int | None, device: str | None) -> int | None: ...


class FileTrace(NamedTuple):
    file: str
    trace: Trace


class LatestTraces(NamedTuple):
    """A process whose global rank is unknown has a negative number, which is never shown."""

    reports: dict[int, FileTrace]
    world: int
    moving: bool | None  # whether the counters differ between the last two snapshots; None with only one


_Process = tuple[str | None, int | None]


def latest_traces(reports: Sequence[FileTrace], places: RankLocator) -> LatestTraces:
    """The reports are of one source."""
    moving = None
    if any(report.trace.rank is None and not report.trace.operations for report in reports):
        reports, moving = _last_snapshot(reports)
    unranked = [report.trace for report in reports if report.trace.rank is None]
    world = max([places.world, *(report.trace.world for report in reports)])
    ranks, world = _ranks_of(unranked, world, places)
    chosen: dict[int, FileTrace] = {}
    for report in sorted(reports, key=_freshness):
        trace = report.trace
        if trace.rank is not None:
            chosen[trace.rank] = report
        elif trace.node or trace.groups:
            chosen[ranks[trace.node, trace.pid]] = report
    return LatestTraces(dict(sorted(chosen.items())), max(world, max(chosen, default=-1) + 1), moving)


def _freshness(report: FileTrace) -> tuple[float, Liveness, int, bool, str]:
    """A rank may dump when it stalls and again as it exits. By then its wait has failed, and looks finished."""
    trace = report.trace
    unfinished = sum(operation.stage < OperationState.ENDED for operation in trace.operations[-50:])
    return round(trace.time.seconds, 3) if trace.time else -inf, trace.life, unfinished, bool(trace.doing), report.file


def _last_snapshot(reports: Sequence[FileTrace]) -> tuple[list[FileTrace], bool | None]:
    snapshots: dict[tuple[str, int], list[FileTrace]] = defaultdict(list)
    deaths: list[FileTrace] = []
    for report in reports:
        is_event = report.trace.life is Liveness.DEAD and not report.trace.groups
        (deaths if is_event else snapshots[report.file, report.trace.sample]).append(report)
    order = sorted(snapshots, key=lambda key: (_freshness(snapshots[key][0])[0], len(key[0]), key))
    last = snapshots[order[-1]] if order else []
    dead = {(report.trace.node, report.trace.pid) for report in deaths}
    last = [_as_dead(report) if (report.trace.node, report.trace.pid) in dead else report for report in last]
    listed = {(report.trace.node, report.trace.pid) for report in last}
    kept = [*last, *(report for report in deaths if (report.trace.node, report.trace.pid) not in listed)]
    alike = [key for key in order[:-1] if _is_comparable(snapshots[key][0].trace, last[0].trace)]
    return kept, _counters(snapshots[alike[-1]]) != _counters(last) if alike else None


def _as_dead(report: FileTrace) -> FileTrace:
    return FileTrace(report.file, structs.replace(report.trace, life=Liveness.DEAD))


def _is_comparable(earlier: Trace, later: Trace) -> bool:
    return earlier.outliers_only == later.outliers_only and (later.time is None or earlier.time != later.time)


def _counters(snapshot: Sequence[FileTrace]) -> dict[object, int]:
    """The highest, because a process that stops answering takes its own counters with it."""
    highest: dict[object, int] = {}
    for group in (group for report in snapshot for group in report.trace.groups if group.issued is not None):
        highest[group.name] = max(highest.get(group.name, 0), group.issued or 0, sum(group.usual.values()))
    return highest


def _ranks_of(traces: Sequence[Trace], world: int, places: RankLocator) -> tuple[dict[_Process, int], int]:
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


@dataclass(eq=False)
class ProcessGroup:
    """A process group, as all its members see it."""

    name: str
    description: str = ""
    members: Sequence[int] = ()
    closed: bool = False  # `members` is all of them, in the order of their positions
    size: int = 0
    transfers: bool = False
    busy: int = 0  # the highest collective that anyone has issued
    used: bool = False  # an operation in it is on record

    @property
    def label(self) -> str:
        description = "group" if self.description in ("", "undefined") else self.description
        return f"{description} {self.name.split()[0][:18] if self.name.strip() else ''}".strip()


@dataclass(eq=False)
class RankState:
    """One rank. A group that `issued` or `finished` lacks is one of which its trace does not say."""

    rank: int
    file: str
    trace: Trace
    collectives: dict[str, list[Operation]] = field(default_factory=dict)  # by group
    transfers: list[Operation] = field(default_factory=list)
    pending: list[Operation] = field(default_factory=list)
    issued: dict[str, int] = field(default_factory=dict)
    finished: dict[str, int] = field(default_factory=dict)

    def call(self, operation: Operation) -> OperationSignature:
        return self.trace.calls[operation.call]

    def find(self, group: str, sequence: int) -> Operation | None:
        for operation in reversed(self.collectives.get(group, ())):
            if operation.sequence <= sequence:
                return operation if operation.sequence == sequence else None
        return None


class World:
    def __init__(self, reports: Sequence[FileTrace], places: RankLocator) -> None:
        roster = latest_traces(reports, places)
        self.size, self.moving, self._places = roster.world, roster.moving, places
        self.standings = {rank: _standing(rank, *report) for rank, report in roster.reports.items()}
        self.outliers_only = any(report.trace.outliers_only for report in roster.reports.values())
        self.teams = self._teams()
        for standing in self.standings.values():
            self._add_counters(standing)
        ranked = all(rank >= 0 for rank in self.standings) and not self.outliers_only
        self.unheard = set(range(self.size)).difference(self.standings) if ranked else set()

    def node_of(self, rank: int) -> str | None:
        """RAS knows a node only by its address, so what the job's output says comes first."""
        written = self.standings[rank].trace.node if rank in self.standings else None
        return (self._places.node_of(rank) if rank >= 0 else None) or (written and self._places.host(written))

    def teams_of(self, rank: int) -> Sequence[ProcessGroup]:
        return self._memberships.get(rank, ())

    def home_of(self, rank: int) -> ProcessGroup | None:
        """The sub-group in which it most often meets others: its tensor-parallel group, if it has one."""
        shared = [team for team in self.teams_of(rank) if len(team.members) > 1 and team.busy]
        often = max((team.busy for team in shared), default=0) / OFTEN
        busy = (team for team in shared if team.busy >= often)
        return min(busy, key=lambda team: (team.size >= self.size, -team.busy, team.size, team.name), default=None)

    @cached_property
    def _memberships(self) -> dict[int, list[ProcessGroup]]:
        memberships = defaultdict(list)
        for team in self.teams.values():
            for rank in team.members:
                memberships[rank].append(team)
        return memberships

    def _teams(self) -> dict[str, ProcessGroup]:
        teams: dict[str, ProcessGroup] = {}
        listed: dict[str, tuple[RankRange, ...]] = {}
        seen: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for rank, standing in self.standings.items():
            for group in standing.trace.groups:
                team = teams.get(group.name) or teams.setdefault(
                    group.name, ProcessGroup(group.name, group.description)
                )
                team.size = max(team.size, group.size or 0)
                team.transfers |= group.transfers
                seen[group.name].append((rank if group.position is None else group.position, rank))
                if group.members:
                    listed.setdefault(group.name, group.members)
            for call in standing.trace.calls:
                teams[call.group].used = True
        for name, team in teams.items():
            if name in listed or team.description == DEFAULT_GROUP:
                team.members, team.closed = list(expand_rank_ranges(listed.get(name, [(0, self.size, 1)]))), True
            else:
                team.members = [rank for _, rank in sorted(seen[name])]
                team.closed = len(team.members) == team.size
            team.size = max(team.size, len(team.members))
        return teams

    def _add_counters(self, standing: RankState) -> None:
        """For the groups in which none of its operations is on record, or none that is over."""
        for group in standing.trace.groups:
            team, name = self.teams[group.name], group.name
            recorded = standing.collectives.get(name)
            counted = not team.transfers
            if counted and not recorded and group.issued is not None:
                standing.issued[name] = group.issued
            if counted and group.finished is not None and name not in standing.finished:
                standing.finished[name] = min(group.finished, recorded[0].sequence - 1) if recorded else group.finished
            elif recorded:
                standing.finished.setdefault(name, recorded[0].sequence - 1)
            team.busy = max(team.busy, standing.issued.get(name, 0))


def _standing(rank: int, file: str, trace: Trace) -> RankState:
    standing = RankState(rank, file, trace)
    lists = [
        standing.collectives.setdefault(call.group, []) if call.peer is None else standing.transfers
        for call in trace.calls
    ]
    for operation in trace.operations:
        lists[operation.call].append(operation)
    standing.collectives = {group: operations for group, operations in standing.collectives.items() if operations}
    ended = OperationState.ENDED
    for group, operations in standing.collectives.items():
        standing.issued[group] = operations[-1].sequence
        if over := next((operation for operation in reversed(operations) if operation.stage >= ended), None):
            standing.finished[group] = over.sequence
    # A group runs its collectives in order, so one that is open behind a finished one was only not yet marked.
    standing.pending = [
        operation
        for operation in trace.operations
        if operation.stage < ended
        and (
            (call := trace.calls[operation.call]).peer is not None
            or operation.sequence > standing.finished.get(call.group, -1)
        )
    ]
    return standing
