"""A job's ranks and process groups, and how far each rank has got in each group, assembled from its traces."""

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
BUSY_GROUP_RATIO = 8  # a group is busy if it has run at least an eighth as many collectives as the busiest


_Process = tuple[str | None, int | None]  # its node and pid


class RankLocator(Protocol):
    """What the rest of the evidence says about which rank ran on which node."""

    world: int

    def host(self, written: str) -> str: ...
    def node_of(self, rank: int) -> str | None: ...
    def rank_using(self, node: str, pid: int | None, device: str | None) -> int | None: ...


class FileTrace(NamedTuple):
    file: str
    trace: Trace

    @property
    def process(self) -> _Process:
        return self.trace.node, self.trace.pid


class LatestTraces(NamedTuple):
    """One trace for each process. A process of unknown global rank has a negative key, never shown."""

    by_rank: dict[int, FileTrace]
    world: int
    moving: bool | None  # whether the counters differ between the last two snapshots; None with only one


@dataclass(eq=False)
class ProcessGroup:
    """A process group, combined from the views of all its members."""

    name: str
    description: str = ""
    members: Sequence[int] = ()
    members_known: bool = False  # `members` is complete, and in the order of the members' positions
    size: int = 0
    has_p2p: bool = False  # it carries sends and receives
    last_enqueued: int = 0  # the highest sequence number that any member has enqueued
    used: bool = False  # some trace records an operation in this group

    @property
    def label(self) -> str:
        description = "group" if self.description in ("", "undefined") else self.description
        return f"{description} {self.name.split()[0][:18] if self.name.strip() else ''}".strip()

    @property
    def in_words(self) -> str:
        """The label as a sentence uses it."""
        if self.description == "default_pg":
            return "the default process group"
        return f"process {self.label}" if self.label.startswith("group") else self.label


@dataclass(eq=False)
class RankState:
    """One rank's operations and counters. `issued` and `finished` lack the groups of which its trace says nothing."""

    rank: int
    file: str
    trace: Trace
    collectives: dict[str, list[Operation]] = field(default_factory=dict)  # by group
    p2p_operations: list[Operation] = field(default_factory=list)
    pending: list[Operation] = field(default_factory=list)
    issued: dict[str, int] = field(default_factory=dict)
    finished: dict[str, int] = field(default_factory=dict)

    def call(self, operation: Operation) -> OperationSignature:
        return self.trace.calls[operation.call]

    def find(self, group_name: str, sequence: int) -> Operation | None:
        for operation in reversed(self.collectives.get(group_name, ())):
            if operation.sequence <= sequence:
                return operation if operation.sequence == sequence else None
        return None


class World:
    """All the ranks and process groups that the traces of one source show."""

    def __init__(self, files: Sequence[FileTrace], places: RankLocator) -> None:
        latest = _latest_traces(files, places)
        self.size, self._places = latest.world, places
        self.moving = latest.moving  # whether the last two snapshots' counters differ; None with only one
        self.states = {rank: _rank_state(rank, *file_trace) for rank, file_trace in latest.by_rank.items()}
        self.outliers_only = any(file_trace.trace.outliers_only for file_trace in latest.by_rank.values())
        self.groups = self._build_groups()
        for state in self.states.values():
            self._add_counters(state)
        ranked = all(rank >= 0 for rank in self.states) and not self.outliers_only
        self.missing = set(range(self.size)).difference(self.states) if ranked else set()

    def node_of(self, rank: int) -> str | None:
        """NCCL RAS knows a node only by its address, so the name in the job's output is preferred."""
        written = self.states[rank].trace.node if rank in self.states else None
        return (self._places.node_of(rank) if rank >= 0 else None) or (written and self._places.host(written))

    def states_in(self, group: ProcessGroup) -> list[RankState]:
        """The states of the group's members that left a trace."""
        return [self.states[rank] for rank in group.members if rank in self.states]

    def groups_of(self, rank: int) -> Sequence[ProcessGroup]:
        return self._memberships.get(rank, ())

    def primary_group_of(self, rank: int) -> ProcessGroup | None:
        """The subgroup in which the rank runs the most collectives: its tensor-parallel group, if it has one."""
        shared = [group for group in self.groups_of(rank) if len(group.members) > 1 and group.last_enqueued]
        threshold = max((group.last_enqueued for group in shared), default=0) / BUSY_GROUP_RATIO
        busy_groups = (group for group in shared if group.last_enqueued >= threshold)
        return min(
            busy_groups,
            key=lambda group: (group.size >= self.size, -group.last_enqueued, group.size, group.name),
            default=None,
        )

    @cached_property
    def _memberships(self) -> dict[int, list[ProcessGroup]]:
        memberships = defaultdict(list)
        for group in self.groups.values():
            for rank in group.members:
                memberships[rank].append(group)
        return memberships

    def _build_groups(self) -> dict[str, ProcessGroup]:
        groups: dict[str, ProcessGroup] = {}
        listed: dict[str, tuple[RankRange, ...]] = {}
        seen: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for rank, state in self.states.items():
            for status in state.trace.groups:
                group = groups.get(status.name) or groups.setdefault(
                    status.name, ProcessGroup(status.name, status.description)
                )
                group.size = max(group.size, status.size or 0)
                group.has_p2p |= status.transfers
                seen[status.name].append((rank if status.position is None else status.position, rank))
                if status.members:
                    listed.setdefault(status.name, status.members)
            for call in state.trace.calls:
                groups[call.group].used = True
        for name, group in groups.items():
            if name in listed or group.description == DEFAULT_GROUP:
                group.members = list(expand_rank_ranges(listed.get(name, [(0, self.size, 1)])))
                group.members_known = True
            else:
                group.members = [rank for _, rank in sorted(seen[name])]
                group.members_known = len(group.members) == group.size
            group.size = max(group.size, len(group.members))
        return groups

    def _add_counters(self, state: RankState) -> None:
        """Use a trace's counters for the groups in which it records no operation, or no finished operation."""
        for status in state.trace.groups:
            group, name = self.groups[status.name], status.name
            recorded = state.collectives.get(name)
            counted = not group.has_p2p
            if counted and not recorded and status.issued is not None:
                state.issued[name] = status.issued
            if counted and status.finished is not None and name not in state.finished:
                state.finished[name] = min(status.finished, recorded[0].sequence - 1) if recorded else status.finished
            elif recorded:
                state.finished.setdefault(name, recorded[0].sequence - 1)
            group.last_enqueued = max(group.last_enqueued, state.issued.get(name, 0))


def _latest_traces(files: Sequence[FileTrace], places: RankLocator) -> LatestTraces:
    """Keep the newest trace of each process. All the traces come from one source."""
    moving = None
    if any(file_trace.trace.rank is None and not file_trace.trace.operations for file_trace in files):
        files, moving = _last_snapshot(files)
    unranked = [file_trace.trace for file_trace in files if file_trace.trace.rank is None]
    world = max([places.world, *(file_trace.trace.world for file_trace in files)])
    ranks, world = _global_ranks(unranked, world, places)
    chosen: dict[int, FileTrace] = {}
    for file_trace in sorted(files, key=_freshness):
        trace = file_trace.trace
        if trace.rank is not None:
            chosen[trace.rank] = file_trace
        elif trace.node or trace.groups:
            chosen[ranks[trace.node, trace.pid]] = file_trace
    return LatestTraces(dict(sorted(chosen.items())), max(world, max(chosen, default=-1) + 1), moving)


def _freshness(file_trace: FileTrace) -> tuple[float, Liveness, int, bool, str]:
    """Order a rank's dumps. It may dump when it stalls and again as it exits, when the failed wait looks finished."""
    trace = file_trace.trace
    unfinished = sum(operation.stage < OperationState.ENDED for operation in trace.operations[-50:])
    return (
        round(trace.time.seconds, 3) if trace.time else -inf,
        trace.life,
        unfinished,
        bool(trace.doing),
        file_trace.file,
    )


def _last_snapshot(files: Sequence[FileTrace]) -> tuple[list[FileTrace], bool | None]:
    """Return the newest snapshot of counters, and whether they changed since the snapshot before."""
    snapshots: dict[tuple[str, int], list[FileTrace]] = defaultdict(list)
    deaths: list[FileTrace] = []
    for file_trace in files:
        is_event = file_trace.trace.life is Liveness.DEAD and not file_trace.trace.groups
        (deaths if is_event else snapshots[file_trace.file, file_trace.trace.sample]).append(file_trace)
    order = sorted(snapshots, key=lambda key: (_freshness(snapshots[key][0])[0], len(key[0]), key))
    last = snapshots[order[-1]] if order else []
    dead = {file_trace.process for file_trace in deaths}
    last = [_as_dead(file_trace) if file_trace.process in dead else file_trace for file_trace in last]
    listed = {file_trace.process for file_trace in last}
    kept = [*last, *(file_trace for file_trace in deaths if file_trace.process not in listed)]
    comparable = [key for key in order[:-1] if _is_comparable(snapshots[key][0].trace, last[0].trace)]
    return kept, _counters(snapshots[comparable[-1]]) != _counters(last) if comparable else None


def _as_dead(file_trace: FileTrace) -> FileTrace:
    return FileTrace(file_trace.file, structs.replace(file_trace.trace, life=Liveness.DEAD))


def _is_comparable(earlier: Trace, later: Trace) -> bool:
    return earlier.outliers_only == later.outliers_only and (later.time is None or earlier.time != later.time)


def _counters(snapshot: Sequence[FileTrace]) -> dict[object, int]:
    """Each group's highest counter, because a process that stops answering is missing from the snapshot."""
    highest: dict[object, int] = {}
    for group in (group for file_trace in snapshot for group in file_trace.trace.groups if group.issued is not None):
        highest[group.name] = max(highest.get(group.name, 0), group.issued or 0, sum(group.usual.values()))
    return highest


def _global_ranks(traces: Sequence[Trace], world: int, places: RankLocator) -> tuple[dict[_Process, int], int]:
    """NCCL knows only positions in communicators. In a communicator of all processes, these are global ranks."""
    processes = sorted({(trace.node, trace.pid) for trace in traces}, key=str)
    largest = max((group.size or 0 for trace in traces for group in trace.groups), default=0)
    ranks: dict[_Process, int] = {}
    if largest >= max(world, len(processes)):
        widest = Counter(group.name for trace in traces for group in trace.groups if group.size == largest)
        name = min(widest, key=lambda name: (-widest[name], name), default=None)
        positions = {
            (trace.node, trace.pid): group.position for trace in traces for group in trace.groups if group.name == name
        }
        ranks = {process: position for process, position in positions.items() if position is not None}
        world = largest
    for number, (node, pid) in enumerate(processes, 1):
        logged = places.rank_using(places.host(node), pid, None) if node else None
        ranks[node, pid] = ranks.get((node, pid), -number) if logged is None else logged
    return ranks, world


def _rank_state(rank: int, file: str, trace: Trace) -> RankState:
    state = RankState(rank, file, trace)
    lists = [
        state.collectives.setdefault(call.group, []) if call.peer is None else state.p2p_operations
        for call in trace.calls
    ]
    for operation in trace.operations:
        lists[operation.call].append(operation)
    state.collectives = {group_name: operations for group_name, operations in state.collectives.items() if operations}
    ended = OperationState.ENDED
    for group_name, operations in state.collectives.items():
        state.issued[group_name] = operations[-1].sequence
        if last_ended := next((operation for operation in reversed(operations) if operation.stage >= ended), None):
            state.finished[group_name] = last_ended.sequence
    # A group runs its collectives in order, so an unfinished one before a finished one is only not yet marked.
    state.pending = [
        operation
        for operation in trace.operations
        if operation.stage < ended
        and (
            (call := trace.calls[operation.call]).peer is not None
            or operation.sequence > state.finished.get(call.group, -1)
        )
    ]
    return state
