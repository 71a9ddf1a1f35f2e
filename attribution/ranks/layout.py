"""The job as its traces show it together: its process groups, and how far each rank has got in each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from attribution.ranks.roster import Roster, Whereabouts
from attribution.ranks.traces import Call, Operation, Run, Stage, Trace, in_runs

DEFAULT_GROUP = "default_pg"
OFTEN = 8  # at least an eighth as often as in the busiest group


@dataclass(eq=False)
class Team:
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
class Standing:
    """One rank. A group that `issued` or `finished` lacks is one of which its trace does not say."""

    rank: int
    file: str
    trace: Trace
    collectives: dict[str, list[Operation]] = field(default_factory=dict)  # by group
    transfers: list[Operation] = field(default_factory=list)
    pending: list[Operation] = field(default_factory=list)
    issued: dict[str, int] = field(default_factory=dict)
    finished: dict[str, int] = field(default_factory=dict)

    def call(self, operation: Operation) -> Call:
        return self.trace.calls[operation.call]

    def find(self, group: str, sequence: int) -> Operation | None:
        for operation in reversed(self.collectives.get(group, ())):
            if operation.sequence <= sequence:
                return operation if operation.sequence == sequence else None
        return None


class Layout:
    def __init__(self, roster: Roster, places: Whereabouts) -> None:
        self.world, self.moving, self._places = roster.world, roster.moving, places
        self.standings = {rank: _standing(rank, *report) for rank, report in roster.reports.items()}
        self.outliers_only = any(report.trace.outliers_only for report in roster.reports.values())
        self.teams = self._teams()
        for standing in self.standings.values():
            self._add_counters(standing)
        ranked = all(rank >= 0 for rank in self.standings) and not self.outliers_only
        self.unheard = set(range(self.world)).difference(self.standings) if ranked else set()

    def node_of(self, rank: int) -> str | None:
        """RAS knows a node only by its address, so what the job's output says comes first."""
        written = self.standings[rank].trace.node if rank in self.standings else None
        return (self._places.node_of(rank) if rank >= 0 else None) or (written and self._places.host(written))

    def teams_of(self, rank: int) -> Sequence[Team]:
        return self._memberships.get(rank, ())

    def home_of(self, rank: int) -> Team | None:
        """The sub-group in which it most often meets others: its tensor-parallel group, if it has one."""
        shared = [team for team in self.teams_of(rank) if len(team.members) > 1 and team.busy]
        often = max((team.busy for team in shared), default=0) / OFTEN
        busy = (team for team in shared if team.busy >= often)
        return min(busy, key=lambda team: (team.size >= self.world, -team.busy, team.size, team.name), default=None)

    @cached_property
    def _memberships(self) -> dict[int, list[Team]]:
        memberships = defaultdict(list)
        for team in self.teams.values():
            for rank in team.members:
                memberships[rank].append(team)
        return memberships

    def _teams(self) -> dict[str, Team]:
        teams: dict[str, Team] = {}
        listed: dict[str, tuple[Run, ...]] = {}
        seen: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for rank, standing in self.standings.items():
            for group in standing.trace.groups:
                team = teams.get(group.name) or teams.setdefault(group.name, Team(group.name, group.description))
                team.size = max(team.size, group.size or 0)
                team.transfers |= group.transfers
                seen[group.name].append((rank if group.position is None else group.position, rank))
                if group.members:
                    listed.setdefault(group.name, group.members)
            for call in standing.trace.calls:
                teams[call.group].used = True
        for name, team in teams.items():
            if name in listed or team.description == DEFAULT_GROUP:
                team.members, team.closed = list(in_runs(listed.get(name, [(0, self.world, 1)]))), True
            else:
                team.members = [rank for _, rank in sorted(seen[name])]
                team.closed = len(team.members) == team.size
            team.size = max(team.size, len(team.members))
        return teams

    def _add_counters(self, standing: Standing) -> None:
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


def _standing(rank: int, file: str, trace: Trace) -> Standing:
    standing = Standing(rank, file, trace)
    lists = [
        standing.collectives.setdefault(call.group, []) if call.peer is None else standing.transfers
        for call in trace.calls
    ]
    for operation in trace.operations:
        lists[operation.call].append(operation)
    standing.collectives = {group: operations for group, operations in standing.collectives.items() if operations}
    ended = Stage.ENDED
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
