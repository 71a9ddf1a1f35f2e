"""Who waits for whom."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from attribution.ranks.traces import RECEIVE, SEND, Liveness, Operation, OperationSignature, OperationState
from attribution.ranks.world import ProcessGroup, RankState, World

# Some members can finish these before the others have entered.
ROOTED = re.compile(r"(?i)_?(?:broadcast|reduce|gather|scatter)(?:_oop)?|coalesced")
# A rank can have this many asynchronous collectives fail together.
MOST_IN_FLIGHT = 32

UNNAMED = "collective"


class BlockingOperation(NamedTuple):
    group: str
    sequence: int
    operation: Operation | None = None  # None when only a counter shows it
    presumed: bool = False  # it is marked as over, but can only have failed


class PendingWork:
    def __init__(self, layout: World, *, complained: bool) -> None:
        """`complained` says that collectives are known to have failed."""
        self.layout, self._complained = layout, complained
        self.stale = _out_of_date(layout)
        standings = layout.standings.items()
        self.heard = {r: one for r, one in standings if r not in self.stale and one.trace.life is Liveness.ALIVE}
        self._lowest = {name: self._lowest_issued(team) for name, team in layout.teams.items()}
        self.reached = {name: self._highest_passed(team) for name, team in layout.teams.items()}
        self.unheard = {name: self._unheard_in(team) for name, team in layout.teams.items()}
        self.heads = {rank: list(self._heads_of(one)) for rank, one in self.heard.items()}

    def _members(self, team: ProcessGroup) -> Iterator[RankState]:
        return (self.heard[rank] for rank in team.members if rank in self.heard)

    def _lowest_issued(self, team: ProcessGroup) -> int | None:
        counts = (one.issued.get(team.name, 0 if one.trace.from_the_start else None) for one in self._members(team))
        return min((count for count in counts if count is not None), default=None)

    def _highest_passed(self, team: ProcessGroup) -> int:
        def passed(one: RankState) -> int:
            last = one.trace.operations[-1] if one.trace.operations else None
            may_have_failed = (
                last is not None and last.stage is OperationState.ENDED and one.call(last).group == team.name
            )
            return one.finished.get(team.name, -1) - may_have_failed

        return max(map(passed, self._members(team)), default=-1)

    def _unheard_in(self, team: ProcessGroup) -> set[int]:
        absent = {rank for rank in team.members if rank not in self.heard}
        return absent | self.layout.unheard if team in self._short_of_members else absent

    @cached_property
    def _short_of_members(self) -> set[ProcessGroup]:
        """gloo lists no members, but ranks make their groups in one order, and groups of one kind are of one size."""
        kinds: dict[int, list[ProcessGroup]] = defaultdict(list)
        for team in (team for team in self.layout.teams.values() if not team.closed and self.layout.unheard):
            names = sorted((len(other.name), other.name) for other in self.layout.teams_of(team.members[0]))
            kinds[names.index((len(team.name), team.name))].append(team)
        largest = {kind: max(team.size for team in teams) for kind, teams in kinds.items()}
        return {
            team
            for kind, teams in kinds.items()
            for team in teams
            if len(team.members) < max(largest[kind], 2) or len(teams) == 1
        }

    def _heads_of(self, standing: RankState) -> Iterator[BlockingOperation]:
        if standing.pending:
            yield from _overwritten(standing) or _oldest(standing)
        elif standing.trace.operations:
            yield from self._failed_in(standing)
        else:
            # Counters do not say which group came first.
            for group, issued in standing.issued.items():
                done = standing.finished.get(group, self._lowest[group] or 0)
                if issued > done:
                    yield BlockingOperation(group, done + 1)

    def _failed_in(self, standing: RankState) -> Iterator[BlockingOperation]:
        """gloo marks an operation that timed out like any other. But none ends well that a member never issued."""
        tail = [one for one in standing.trace.operations[-MOST_IN_FLIGHT:] if standing.call(one).peer is None]
        if not tail or tail[-1].stage is not OperationState.ENDED:
            return
        for operation in tail:
            group = standing.call(operation).group
            lowest = self._lowest[group]
            if operation.stage is OperationState.ENDED and lowest is not None and operation.sequence > lowest:
                yield BlockingOperation(group, operation.sequence, operation, presumed=True)
                return
        last, team = tail[-1], self.layout.teams[standing.call(tail[-1]).group]
        # A run that ends well leaves all ranks in the same last collective too.
        is_amiss = self._complained or team.size < self.layout.size
        if is_amiss and self.unheard[team.name] and self.reached[team.name] < last.sequence:
            yield BlockingOperation(team.name, last.sequence, last, presumed=True)


def _overwritten(standing: RankState) -> list[BlockingOperation]:
    """A host that runs far ahead pushes the operation that it waits in out of the ring buffer."""
    if len(standing.pending) < len(standing.trace.operations):
        return []
    on_record = {standing.call(operation).group for operation in standing.pending}
    heads = [
        BlockingOperation(group, standing.finished[group] + 1)
        for group, operations in standing.collectives.items()
        if standing.finished[group] + 1 < operations[0].sequence
    ]
    for group in (group for group in standing.trace.groups if group.name not in on_record):
        if group.issued is not None and group.finished is not None and group.issued > group.finished:
            heads.append(BlockingOperation(group.name, group.finished + 1))
    return heads


def _oldest(standing: RankState) -> Iterator[BlockingOperation]:
    """Several, if it is a batch of sends and receives."""
    first, *later = standing.pending
    call = standing.call(first)
    yield BlockingOperation(call.group, first.sequence, first)
    for operation in later if call.peer is not None else ():
        other = standing.call(operation)
        if other.peer is None or (other.group, operation.sequence) != (call.group, first.sequence):
            return
        yield BlockingOperation(call.group, operation.sequence, operation)


def _out_of_date(layout: World) -> set[int]:
    """Ranks that never issued something that others went on from: their dumps are of an earlier moment."""
    reached: dict[str, int] = {}
    for standing in layout.standings.values():
        went_on = OperationState.ENDED if standing.pending else OperationState.FINISHED
        for group, operations in standing.collectives.items():
            over = (o for o in reversed(operations) if o.stage >= went_on)
            if last := next((o for o in over if not ROOTED.fullmatch(standing.call(o).name)), None):
                reached[group] = max(reached.get(group, 0), last.sequence)
    return {
        rank
        for rank, standing in layout.standings.items()
        for group, operations in standing.collectives.items()
        if operations[-1].sequence < reached.get(group, 0) and not layout.teams[group].transfers
    }


@dataclass(eq=False)
class Wait:
    """One operation, and those who are held up in it."""

    team: ProcessGroup
    sequence: int
    name: str
    since: float | None = None
    waiters: list[int] = field(default_factory=list)
    blockers: set[int] = field(default_factory=set)  # they have not got there
    unheard: set[int] = field(default_factory=set)  # they may not have
    passed: bool = False  # another member has finished it, so everyone entered
    unstarted: set[int] = field(default_factory=set)  # waiters whose device has not begun it, while others' have
    peer: int | None = None
    met: bool = False  # every member is seen to be in it
    presumed: bool = False  # nobody shows it as unfinished: it can only have ended by failing

    @property
    def is_transfer(self) -> bool:
        return self.name in (SEND, RECEIVE)

    def is_answered_by(self, call: OperationSignature) -> bool:
        """Whether a call of the peer's is the other end of this send or receive."""
        is_opposite = call.group == self.team.name and call.name != self.name
        return is_opposite and call.peer is not None and self.waiters[0] in self.team.members[call.peer : call.peer + 1]

    @property
    def label(self) -> str:
        return f"{self.name} {self.sequence} of {self.team.label}"


def find_waits(fronts: PendingWork) -> list[Wait]:
    waits: dict[object, Wait] = {}
    for rank, heads in fronts.heads.items():
        for head in heads:
            _join(rank, head, waits, fronts)
    for wait in waits.values():
        (_settle_transfer if wait.is_transfer else _settle_collective)(wait, fronts)
    return [*waits.values(), *_waits_of_the_unlisted(fronts)]


def _join(rank: int, head: BlockingOperation, waits: dict[object, Wait], fronts: PendingWork) -> None:
    team, operation = fronts.layout.teams[head.group], head.operation
    call = fronts.heard[rank].call(operation) if operation else None
    key = (head.group, head.sequence) if call is None or call.peer is None else (rank, call)
    wait = waits.setdefault(key, Wait(team, head.sequence, UNNAMED, presumed=True))
    wait.waiters.append(rank)
    wait.presumed &= head.presumed
    if call and operation:
        wait.name = call.name if wait.name == UNNAMED else wait.name
        wait.since = min(filter(None, (wait.since, operation.issued)), default=None)
        if call.peer is not None and team.closed and 0 <= call.peer < len(team.members):
            wait.peer = team.members[call.peer]


def _settle_collective(wait: Wait, fronts: PendingWork) -> None:
    if wait.name == UNNAMED and wait.team.transfers:
        return  # it may be a send or a receive, and nothing says with whom
    group, waiters = wait.team.name, set(wait.waiters)
    others = [fronts.heard[rank] for rank in wait.team.members if rank in fronts.heard and rank not in waiters]
    # RAS counts only what was launched.
    blockers = {one.rank for one in others if one.finished.get(group, one.issued.get(group, -1)) < wait.sequence}
    needs_all = not ROOTED.fullmatch(wait.name)
    if fronts.reached[group] >= wait.sequence and (needs_all or not (blockers or fronts.unheard[group])):
        absent = any(fronts.heard[rank].issued.get(group, wait.sequence) < wait.sequence for rank in blockers)
        if not absent:
            wait.passed = not wait.presumed
            return
    wait.blockers, wait.unheard = blockers, fronts.unheard[group]
    wait.met = not (others or wait.unheard or wait.presumed)
    stages = {rank: head.operation.stage for rank in waiters for head in fronts.heads[rank][:1] if head.operation}
    if OperationState.STARTED in stages.values():
        wait.unstarted = {rank for rank, stage in stages.items() if stage is OperationState.ISSUED}


def _settle_transfer(wait: Wait, fronts: PendingWork) -> None:
    if wait.peer is None:
        return
    if not (peer := fronts.heard.get(wait.peer)):
        wait.unheard = {wait.peer}
        return
    wait.met = any(wait.is_answered_by(peer.call(head.operation)) for head in fronts.heads[wait.peer] if head.operation)
    wait.blockers = set() if wait.met else {wait.peer}


def _waits_of_the_unlisted(fronts: PendingWork) -> Iterator[Wait]:
    """A report of outliers leaves out the members that wait for them."""
    behind: dict[tuple[str, int], Wait] = {}
    for rank, standing in fronts.heard.items():
        for group in standing.trace.groups:
            if group.issued is not None and group.issued < sum(group.usual.values()):
                wait = Wait(fronts.layout.teams[group.name], group.issued + 1, UNNAMED)
                behind.setdefault((group.name, wait.sequence), wait).blockers.add(rank)
    return iter(behind.values())


class WaitGraph:
    def __init__(self, waits: Sequence[Wait], layout: World) -> None:
        self.waits, self._layout = waits, layout
        self.waits_of: dict[int, list[Wait]] = defaultdict(list)
        self.awaited_in: dict[int, list[Wait]] = defaultdict(list)
        for wait in waits:
            for rank in wait.waiters:
                self.waits_of[rank].append(wait)
            for rank in held_up_by(wait):
                self.awaited_in[rank].append(wait)
        self.waits_of, self.awaited_in = dict(self.waits_of), dict(self.awaited_in)

    def depths(self, ends: Iterable[int]) -> dict[int, int]:
        """Everyone who waits for these ranks, through however many others."""
        depths = dict.fromkeys(ends, 0)
        queue, followed = list(depths), set()
        for rank in queue:
            for wait in self.awaited_in.get(rank, ()):
                if wait not in followed:
                    followed.add(wait)
                    new = [waiter for waiter in wait.waiters if waiter not in depths]
                    depths |= dict.fromkeys(new, depths[rank] + 1)
                    queue += new
        return depths

    def is_missed_at_home(self, rank: int) -> bool:
        """Whether its closest peers all wait for it. Those of a mere victim are mostly held up just as it is."""
        home = self._layout.home_of(rank)
        mates = [mate for mate in home.members if mate != rank and mate in self._layout.standings] if home else []
        awaited = set(self.awaited_in.get(rank, ()))
        return bool(mates) and all(not awaited.isdisjoint(self.waits_of.get(mate, ())) for mate in mates)

    def circles(self, ranks: Collection[int]) -> list[int]:
        """Those of these ranks that wait for each other, and for nobody else."""
        # SciPy takes a third of a second to import, and few hangs are deadlocks.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        waits = dict.fromkeys(wait for rank in ranks for wait in self.waits_of[rank])
        edges: list[tuple[object, object]] = [(rank, wait) for rank in ranks for wait in self.waits_of[rank]]
        edges += [(wait, rank) for wait in waits for rank in wait.blockers]
        edges = [(tail, head) for tail, head in edges if not isinstance(head, Wait) or head.blockers]
        index = {point: number for number, point in enumerate(dict.fromkeys(p for edge in edges for p in edge))}
        if not index:
            return []
        tails, heads = ([index[edge[end]] for edge in edges] for end in (0, 1))
        matrix = coo_array(([1] * len(edges), (tails, heads)), shape=(len(index), len(index)))
        parts = connected_components(matrix, connection="strong")[1].tolist()
        inner = {parts[tail] for tail, head in zip(tails, heads, strict=True) if parts[tail] == parts[head]}
        leading_out = {parts[tail] for tail, head in zip(tails, heads, strict=True) if parts[tail] != parts[head]}
        closed = inner - leading_out
        return sorted(rank for rank in ranks if rank in index and parts[index[rank]] in closed)


def held_up_by(wait: Wait) -> Collection[int]:
    """A rank that left no dump is taken to hold up only what nobody else can be holding up."""
    return wait.blockers or wait.unstarted or wait.unheard
