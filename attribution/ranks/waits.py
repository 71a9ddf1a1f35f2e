"""Which operation each rank is blocked in, and which ranks it waits for.

A rank is blocked in its oldest unfinished operation. Later operations show only how far its host ran ahead.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from attribution.ranks.graphs import strong_components
from attribution.ranks.traces import RECEIVE, SEND, Liveness, Operation, OperationSignature, OperationState
from attribution.ranks.world import ProcessGroup, RankState, World

# Some members can finish these collectives before the others have entered them.
ROOTED_COLLECTIVE = re.compile(r"(?i)_?(?:broadcast|reduce|gather|scatter)(?:_oop)?|coalesced")
# A rank can have this many asynchronous collectives fail together.
MAX_IN_FLIGHT = 32

UNNAMED = "collective"


class BlockingOperation(NamedTuple):
    group_name: str
    sequence: int
    operation: Operation | None = None  # None when only a counter shows the operation
    presumed: bool = False  # the operation is marked as ended, but can only have failed


class PendingWork:
    """The operations that block each live rank whose dump is current."""

    def __init__(self, world: World, *, collectives_failed: bool) -> None:
        """`collectives_failed` says that other evidence shows failed collectives."""
        self.world, self._collectives_failed = world, collectives_failed
        self.stale = _stale_ranks(world)
        states = world.states.items()
        self.live = {r: state for r, state in states if r not in self.stale and state.trace.life is Liveness.ALIVE}
        self._lowest = {name: self._lowest_issued(group) for name, group in world.groups.items()}
        self.reached = {name: self._highest_finished(group) for name, group in world.groups.items()}
        self.missing = {name: self._missing_from(group) for name, group in world.groups.items()}
        self.blocking = {rank: list(self._blocking_operations(state)) for rank, state in self.live.items()}

    def _members(self, group: ProcessGroup) -> Iterator[RankState]:
        return (self.live[rank] for rank in group.members if rank in self.live)

    def _lowest_issued(self, group: ProcessGroup) -> int | None:
        counts = (
            state.issued.get(group.name, 0 if state.trace.from_the_start else None) for state in self._members(group)
        )
        return min((count for count in counts if count is not None), default=None)

    def _highest_finished(self, group: ProcessGroup) -> int:
        def last_finished(state: RankState) -> int:
            last = state.trace.operations[-1] if state.trace.operations else None
            may_have_failed = (
                last is not None and last.stage is OperationState.ENDED and state.call(last).group == group.name
            )
            return state.finished.get(group.name, -1) - may_have_failed

        return max(map(last_finished, self._members(group)), default=-1)

    def _missing_from(self, group: ProcessGroup) -> set[int]:
        absent = {rank for rank in group.members if rank not in self.live}
        return absent | self.world.missing if group in self._incomplete_groups else absent

    @cached_property
    def _incomplete_groups(self) -> set[ProcessGroup]:
        """The groups that seem to lack a member.

        gloo lists no members, but all ranks create their groups in the same order, and groups of one kind have one
        size.
        """
        kinds: dict[int, list[ProcessGroup]] = defaultdict(list)
        for group in (group for group in self.world.groups.values() if not group.members_known and self.world.missing):
            names = sorted((len(other.name), other.name) for other in self.world.groups_of(group.members[0]))
            kinds[names.index((len(group.name), group.name))].append(group)
        largest = {kind: max(group.size for group in groups) for kind, groups in kinds.items()}
        return {
            group
            for kind, groups in kinds.items()
            for group in groups
            if len(group.members) < max(largest[kind], 2) or len(groups) == 1
        }

    def _blocking_operations(self, state: RankState) -> Iterator[BlockingOperation]:
        if state.pending:
            yield from _overwritten(state) or _oldest_pending(state)
        elif state.trace.operations:
            yield from self._presumed_failed(state)
        else:
            # Counters do not say which group came first.
            for group_name, issued in state.issued.items():
                done = state.finished.get(group_name, self._lowest[group_name] or 0)
                if issued > done:
                    yield BlockingOperation(group_name, done + 1)

    def _presumed_failed(self, state: RankState) -> Iterator[BlockingOperation]:
        """gloo marks a timed-out operation as ended, but it cannot have succeeded if a member never issued it."""
        tail = [op for op in state.trace.operations[-MAX_IN_FLIGHT:] if state.call(op).peer is None]
        if not tail or tail[-1].stage is not OperationState.ENDED:
            return
        for operation in tail:
            group_name = state.call(operation).group
            lowest = self._lowest[group_name]
            if operation.stage is OperationState.ENDED and lowest is not None and operation.sequence > lowest:
                yield BlockingOperation(group_name, operation.sequence, operation, presumed=True)
                return
        last, group = tail[-1], self.world.groups[state.call(tail[-1]).group]
        # A run that ends well leaves all ranks in the same last collective too.
        may_have_failed = self._collectives_failed or group.size < self.world.size
        if may_have_failed and self.missing[group.name] and self.reached[group.name] < last.sequence:
            yield BlockingOperation(group.name, last.sequence, last, presumed=True)


@dataclass(eq=False)
class Wait:
    """One unfinished operation, with the ranks that are blocked in it."""

    group: ProcessGroup
    sequence: int
    name: str
    since: float | None = None
    waiters: list[int] = field(default_factory=list)
    blockers: set[int] = field(default_factory=set)  # members that have not entered the operation
    missing: set[int] = field(default_factory=set)  # members without a current dump, which may not have entered it
    finished_by_peer: bool = False  # another member has finished it, so everyone entered
    unstarted: set[int] = field(default_factory=set)  # waiters whose device has not begun it, while others' have
    peer: int | None = None
    all_entered: bool = False  # every member's dump shows it in this operation
    presumed: bool = False  # no dump shows it as unfinished, but it can only have ended by failing

    @property
    def is_p2p(self) -> bool:
        return self.name in (SEND, RECEIVE)

    def is_answered_by(self, call: OperationSignature) -> bool:
        """Whether the peer's call is the other end of this send or receive."""
        is_opposite = call.group == self.group.name and call.name != self.name
        return (
            is_opposite and call.peer is not None and self.waiters[0] in self.group.members[call.peer : call.peer + 1]
        )

    @property
    def label(self) -> str:
        return f"{self.name} #{self.sequence} of {self.group.in_words}"


class WaitGraph:
    """The waits as a graph, to find the ranks at which the waiting ends and the cycles that are deadlocks."""

    def __init__(self, waits: Sequence[Wait], world: World) -> None:
        self.waits, self._world = waits, world
        self.waits_of: dict[int, list[Wait]] = defaultdict(list)
        self.awaited_in: dict[int, list[Wait]] = defaultdict(list)
        for wait in waits:
            for rank in wait.waiters:
                self.waits_of[rank].append(wait)
            for rank in awaited_ranks(wait):
                self.awaited_in[rank].append(wait)
        self.waits_of, self.awaited_in = dict(self.waits_of), dict(self.awaited_in)

    def depths(self, ranks: Iterable[int]) -> dict[int, int]:
        """Every rank that waits for these ranks, with its distance from them in the graph."""
        depths = dict.fromkeys(ranks, 0)
        queue, followed = list(depths), set()
        for rank in queue:
            for wait in self.awaited_in.get(rank, ()):
                if wait not in followed:
                    followed.add(wait)
                    new = [waiter for waiter in wait.waiters if waiter not in depths]
                    depths |= dict.fromkeys(new, depths[rank] + 1)
                    queue += new
        return depths

    def is_awaited_by_primary_group(self, rank: int) -> bool:
        """Whether all its closest peers wait for this rank.

        A victim's peers are mostly blocked in the same way as it.
        """
        primary = self._world.primary_group_of(rank)
        peers = [peer for peer in primary.members if peer != rank and peer in self._world.states] if primary else []
        awaited = set(self.awaited_in.get(rank, ()))
        return bool(peers) and all(not awaited.isdisjoint(self.waits_of.get(peer, ())) for peer in peers)

    def deadlocked(self, ranks: Collection[int]) -> list[int]:
        """Those of the given ranks that wait for each other and for no other rank."""
        waits = dict.fromkeys(wait for rank in ranks for wait in self.waits_of[rank])
        edges: list[tuple[object, object]] = [(rank, wait) for rank in ranks for wait in self.waits_of[rank]]
        edges += [(wait, rank) for wait in waits for rank in wait.blockers]
        edges = [(source, target) for source, target in edges if not isinstance(target, Wait) or target.blockers]
        component = strong_components(edges)
        inner = {component[source] for source, target in edges if component[source] == component[target]}
        sinks = inner - {component[source] for source, target in edges if component[source] != component[target]}
        return sorted(rank for rank in ranks if component.get(rank) in sinks)


def find_waits(work: PendingWork) -> list[Wait]:
    waits: dict[object, Wait] = {}
    for rank, operations in work.blocking.items():
        for blocked in operations:
            _add_waiter(rank, blocked, waits, work)
    for wait in waits.values():
        (_find_p2p_blocker if wait.is_p2p else _find_collective_blockers)(wait, work)
    return [*waits.values(), *_waits_of_unlisted_ranks(work)]


def awaited_ranks(wait: Wait) -> Collection[int]:
    """The ranks that a wait is for. Ranks without a dump count only when no other rank can be the cause."""
    return wait.blockers or wait.unstarted or wait.missing


def _overwritten(state: RankState) -> list[BlockingOperation]:
    """A host that runs far ahead pushes its blocking operation out of Flight Recorder's ring buffer."""
    if len(state.pending) < len(state.trace.operations):
        return []
    on_record = {state.call(operation).group for operation in state.pending}
    blocking = [
        BlockingOperation(name, state.finished[name] + 1)
        for name, operations in state.collectives.items()
        if state.finished[name] + 1 < operations[0].sequence
    ]
    for status in (status for status in state.trace.groups if status.name not in on_record):
        if status.issued is not None and status.finished is not None and status.issued > status.finished:
            blocking.append(BlockingOperation(status.name, status.finished + 1))
    return blocking


def _oldest_pending(state: RankState) -> Iterator[BlockingOperation]:
    """The oldest unfinished operation, or all the operations of its batch of sends and receives."""
    first, *later = state.pending
    call = state.call(first)
    yield BlockingOperation(call.group, first.sequence, first)
    for operation in later if call.peer is not None else ():
        other = state.call(operation)
        if other.peer is None or (other.group, operation.sequence) != (call.group, first.sequence):
            return
        yield BlockingOperation(call.group, operation.sequence, operation)


def _stale_ranks(world: World) -> set[int]:
    """Ranks whose dumps are from an earlier moment: they never issued a collective that other ranks finished."""
    reached: dict[str, int] = {}
    for state in world.states.values():
        ended_state = OperationState.ENDED if state.pending else OperationState.FINISHED
        for group_name, operations in state.collectives.items():
            ended = (op for op in reversed(operations) if op.stage >= ended_state)
            if last := next((op for op in ended if not ROOTED_COLLECTIVE.fullmatch(state.call(op).name)), None):
                reached[group_name] = max(reached.get(group_name, 0), last.sequence)
    return {
        rank
        for rank, state in world.states.items()
        for group_name, operations in state.collectives.items()
        if operations[-1].sequence < reached.get(group_name, 0) and not world.groups[group_name].has_p2p
    }


def _add_waiter(rank: int, blocked: BlockingOperation, waits: dict[object, Wait], work: PendingWork) -> None:
    group, operation = work.world.groups[blocked.group_name], blocked.operation
    call = work.live[rank].call(operation) if operation else None
    key = (blocked.group_name, blocked.sequence) if call is None or call.peer is None else (rank, call)
    wait = waits.setdefault(key, Wait(group, blocked.sequence, UNNAMED, presumed=True))
    wait.waiters.append(rank)
    wait.presumed &= blocked.presumed
    if call and operation:
        wait.name = call.name if wait.name == UNNAMED else wait.name
        wait.since = min(filter(None, (wait.since, operation.issued)), default=None)
        if call.peer is not None and group.members_known and 0 <= call.peer < len(group.members):
            wait.peer = group.members[call.peer]


def _find_collective_blockers(wait: Wait, work: PendingWork) -> None:
    if wait.name == UNNAMED and wait.group.has_p2p:
        return  # it may be a send or a receive, and nothing says with whom
    group_name, waiters = wait.group.name, set(wait.waiters)
    others = [work.live[rank] for rank in wait.group.members if rank in work.live and rank not in waiters]
    # RAS counts only what was launched.
    blockers = {
        state.rank
        for state in others
        if state.finished.get(group_name, state.issued.get(group_name, -1)) < wait.sequence
    }
    needs_all = not ROOTED_COLLECTIVE.fullmatch(wait.name)
    if work.reached[group_name] >= wait.sequence and (needs_all or not (blockers or work.missing[group_name])):
        absent = any(work.live[rank].issued.get(group_name, wait.sequence) < wait.sequence for rank in blockers)
        if not absent:
            wait.finished_by_peer = not wait.presumed
            return
    wait.blockers, wait.missing = blockers, work.missing[group_name]
    wait.all_entered = not (others or wait.missing or wait.presumed)
    stages = {
        rank: blocked.operation.stage for rank in waiters for blocked in work.blocking[rank][:1] if blocked.operation
    }
    if OperationState.STARTED in stages.values():
        wait.unstarted = {rank for rank, stage in stages.items() if stage is OperationState.ISSUED}


def _find_p2p_blocker(wait: Wait, work: PendingWork) -> None:
    if wait.peer is None:
        return
    if not (peer := work.live.get(wait.peer)):
        wait.missing = {wait.peer}
        return
    wait.all_entered = any(
        wait.is_answered_by(peer.call(blocked.operation)) for blocked in work.blocking[wait.peer] if blocked.operation
    )
    wait.blockers = set() if wait.all_entered else {wait.peer}


def _waits_of_unlisted_ranks(work: PendingWork) -> Iterator[Wait]:
    """A RAS report lists only the outliers, and leaves out the members that wait for them."""
    behind: dict[tuple[str, int], Wait] = {}
    for rank, state in work.live.items():
        for status in state.trace.groups:
            if status.issued is not None and status.issued < sum(status.usual.values()):
                wait = Wait(work.world.groups[status.name], status.issued + 1, UNNAMED)
                behind.setdefault((status.name, wait.sequence), wait).blockers.add(rank)
    return iter(behind.values())
