"""The ranks that caused a hang: those that died, ran a mismatched collective, or end the chain of waits."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from attribution.ranks.picture import RankProblem
from attribution.ranks.traces import SEND, Liveness, OperationState
from attribution.ranks.waits import PendingWork, Wait, WaitGraph, find_waits
from attribution.ranks.world import ProcessGroup, World

# A rank that passes too small a tensor can finish that collective, and a few more.
MISMATCH_LOOK_BACK = 8

_Variant = tuple[str, str]  # an operation's name and shape

# More ranks than one node holds do not go silent independently.
MAX_SILENT_RANKS = 8


class Mismatch(NamedTuple):
    """Members of a group issued different operations at the same sequence number."""

    group: ProcessGroup
    sequence: int
    outliers: tuple[int, ...]  # every member that took part, if the wrong side is not `decided`
    decided: bool
    unusual: _Variant
    usual: _Variant

    @property
    def difference(self) -> str:
        unusual, usual = (f"{name} (input: {shape})" if shape else name for name, shape in (self.unusual, self.usual))
        return f"{unusual} where the others ran {usual}" if self.decided else f"{unusual} versus {usual}"


@dataclass
class Hang:
    culprits: dict[int, RankProblem]  # with `group_only`, these are only candidates
    group_only: bool = False
    mismatches: Sequence[Mismatch] = ()
    is_deadlock: bool = False
    # No snapshot of a healthy job looks like this. Any other hang counts only if the job is known to have failed.
    conclusive: bool = False
    graph: WaitGraph = field(init=False)
    depths: dict[int, int] = field(init=False)

    @property
    def problem(self) -> RankProblem:
        """The commonest problem among the culprits. Any problem that a dump shows outranks a missing dump."""
        counts = Counter(self.culprits.values())
        return max(counts, key=lambda problem: (problem is not RankProblem.NO_DUMP, counts[problem], problem))


def find_mismatches(world: World) -> list[Mismatch]:
    """The first mismatch in each group, near the sequence number at which the group stopped."""
    found = (
        _mismatch_in_operations(group, world) or _mismatch_in_counts(group, world) for group in world.groups.values()
    )
    return [mismatch for mismatch in found if mismatch]


def find_hang(world: World, victim_ranks: Collection[int] = ()) -> Hang | None:
    """`victim_ranks` are known from the logs to have been waiting: they timed out, or lost a peer."""
    if any(state.trace.only_finished for state in world.states.values()):
        return None
    work = PendingWork(world, collectives_failed=bool(victim_ranks))
    waits, hang = [] if world.moving else find_waits(work), _mismatch_hang(world) or _dead_rank_hang(world)
    outliers = {
        (mismatch.group, mismatch.sequence): mismatch.outliers
        for mismatch in (hang.mismatches if hang else ())
        if mismatch.decided
    }
    for wait in (wait for wait in waits if not wait.is_p2p):
        wait.blockers.update(outliers.get((wait.group, wait.sequence), ()))
    graph = WaitGraph(waits, world)
    hang = hang or _wait_graph_hang(graph, work, victim_ranks)
    if not hang:
        return None
    hang.graph, hang.depths = graph, graph.depths(hang.culprits)
    if not hang.conclusive and not hang.group_only:
        counted_once = world.moving is None and any(state.trace.rank is None for state in world.states.values())
        all_wait = all(rank in hang.depths for rank in work.live if rank >= 0 or rank in graph.waits_of)
        is_seen = not all(wait.presumed for wait in graph.waits) and not work.stale and not counted_once
        hang.conclusive = all_wait and is_seen and len(hang.culprits) <= max(1, world.size / 4)
    hang.conclusive |= world.moving is False
    return hang


def _mismatch_in_operations(group: ProcessGroup, world: World) -> Mismatch | None:
    members = world.states_in(group)
    members = [state for state in members if group.name in state.collectives and not state.trace.only_finished]
    if len(members) < 2:
        return None
    stopped_at = min(state.finished[group.name] for state in members) + 1
    calls: dict[int, dict[int, _Variant]] = defaultdict(dict)
    # Some PyTorch versions count batches of sends as collectives, so in such a group sequence numbers are comparable
    # only where ranks are waiting.
    first = stopped_at if group.has_p2p else stopped_at - MISMATCH_LOOK_BACK
    for state in members:
        for operation in reversed(state.collectives[group.name]):
            if operation.sequence < first:
                break
            if operation.sequence <= stopped_at:
                call = state.call(operation)
                calls[operation.sequence][state.rank] = call.name, call.shape
    for sequence, by_rank in sorted(calls.items()):
        if len(set(by_rank.values())) > 1:
            return _majority_vote(group, sequence, by_rank, world)
    return None


def _majority_vote(group: ProcessGroup, sequence: int, by_rank: Mapping[int, _Variant], world: World) -> Mismatch:
    (usual, usual_count), (second, second_count), *_ = Counter(by_rank.values()).most_common()
    decided = usual_count > second_count
    if not decided:
        # In a tie, the outlier is the call that no other rank of the job ever makes.
        known = [variant for variant in (usual, second) if _made_by_others(variant, by_rank, group, world)]
        decided = len(known) == 1
        usual = known[0] if decided else usual
    outliers = [rank for rank, variant in by_rank.items() if variant != usual]
    return Mismatch(group, sequence, tuple(outliers if decided else by_rank), decided, by_rank[outliers[0]], usual)


def _made_by_others(variant: _Variant, by_rank: Mapping[int, _Variant], group: ProcessGroup, world: World) -> bool:
    def others() -> Iterator[_Variant]:
        for rank, state in world.states.items():
            if by_rank.get(rank) != variant:
                calls = state.trace.calls
                yield from (
                    (call.name, call.shape)
                    for call in calls
                    if world.groups[call.group].description == group.description
                )

    return variant in others()


def _mismatch_in_counts(group: ProcessGroup, world: World) -> Mismatch | None:
    """By RAS's counters, an outlier has run more of one kind of collective than the rest, and fewer of another."""
    states = world.states_in(group)
    statuses = {
        state.rank: status
        for state in states
        for status in state.trace.groups
        if status.counts and status.name == group.name
    }
    if not statuses:
        return None
    commonest = Counter(tuple(sorted(status.counts.items())) for status in statuses.values()).most_common(2)
    reported = next((status.usual for status in statuses.values() if status.usual), None)
    usual = reported or dict(commonest[0][0])
    outliers = {}
    for rank, status in statuses.items():
        more = [kind for kind, count in status.counts.items() if count > usual.get(kind, count)]
        fewer = [kind for kind, count in status.counts.items() if count < usual.get(kind, count)]
        if more and fewer:
            outliers[rank] = more[0], fewer[0]
    if not outliers:
        return None
    decided = bool(reported) or commonest[0][1] > commonest[1][1]
    unusual, usual_kind = outliers[min(outliers)]
    return Mismatch(
        group, sum(usual.values()), tuple(outliers if decided else statuses), decided, (unusual, ""), (usual_kind, "")
    )


def _mismatch_hang(world: World) -> Hang | None:
    mismatches = [] if world.moving else find_mismatches(world)
    mismatches = [mismatch for mismatch in mismatches if mismatch.decided] or mismatches
    if not mismatches:
        return None
    culprits = dict.fromkeys((rank for mismatch in mismatches for rank in mismatch.outliers), RankProblem.INCONSISTENT)
    return Hang(culprits, group_only=not mismatches[0].decided, mismatches=mismatches, conclusive=True)


def _dead_rank_hang(world: World) -> Hang | None:
    """RAS declares a process dead a minute after it stops answering, so the dead ranks failed first."""
    for life in (Liveness.DEAD, Liveness.UNRESPONSIVE):
        if gone := [rank for rank, state in world.states.items() if state.trace.life is life]:
            too_many = len(gone) > MAX_SILENT_RANKS and len(set(map(world.node_of, gone))) > 1
            return Hang(
                dict.fromkeys(gone, RankProblem.DEAD),
                group_only=too_many,
                conclusive=life is Liveness.DEAD and not too_many,
            )
    return None


def _wait_graph_hang(graph: WaitGraph, work: PendingWork, victim_ranks: Collection[int]) -> Hang | None:
    """Find the culprits at the ends of the chains of waits."""
    world = work.world
    idle = [rank for rank in graph.awaited_in if rank in work.live and rank not in graph.waits_of]
    silent = [rank for rank in graph.awaited_in if rank not in work.live and rank not in victim_ranks]
    # A rank that logged a timeout was itself waiting, in an operation that its dump does not record.
    victims, idle = [rank for rank in idle if rank in victim_ranks], [rank for rank in idle if rank not in victim_ranks]
    stalled, links = _stalled_ranks(graph)
    culprits = dict.fromkeys(idle, RankProblem.NOT_ENTERED) | dict.fromkeys(stalled, RankProblem.STALLED)
    if world.missing and not stalled and any(world.states[rank].trace.hides_transfers for rank in idle):
        return Hang(culprits | dict.fromkeys(world.missing, RankProblem.NO_DUMP), group_only=True)
    if culprits:
        also_silent = [
            rank
            for rank in silent
            if graph.is_awaited_by_primary_group(rank) and not _shares_subgroup(rank, culprits, world)
        ]
        unsure = not stalled and _may_have_unrecorded_waits(idle, graph, world)
        return Hang(
            culprits | dict.fromkeys(also_silent if len(also_silent) <= MAX_SILENT_RANKS else (), RankProblem.NO_DUMP),
            unsure,
        )
    if links:
        return Hang(dict.fromkeys(links, RankProblem.STALLED), group_only=True)
    unexplained = graph.waits_of.keys() - graph.depths([*silent, *victims]).keys()
    if unexplained and (cycle := graph.deadlocked(unexplained)):
        return _deadlock_hang(cycle, graph, work)
    if silent:
        return _missing_dump_hang(silent, graph, work)
    if victims:
        lost = world.missing.difference(victim_ranks)
        late = Hang(dict.fromkeys(victims, RankProblem.NOT_ENTERED), group_only=len(victims) > 1)
        return _missing_dump_hang(lost, graph, work) if lost else late
    return None


def _stalled_ranks(graph: WaitGraph) -> tuple[list[int], list[int]]:
    """Return the ranks stuck in work that their peers are not, and the members of groups that are stuck as a whole."""
    ranks: set[int] = set()
    links: set[int] = set()
    for wait in graph.waits:
        if wait.finished_by_peer:
            # The last collective of a run that ended well may not have been marked yet.
            awaited = [rank for rank in wait.waiters if rank in graph.awaited_in]
            is_most = 2 * len(wait.waiters) > wait.group.size
            (links if is_most and awaited else ranks).update(wait.group.members if is_most and awaited else awaited)
        elif wait.unstarted and not wait.blockers:
            ranks |= wait.unstarted
        elif wait.all_entered and all(_waits_for_nobody(rank, graph) for rank in (*wait.waiters, *_peer_in(wait))):
            links.update(wait.waiters)
    return sorted(ranks), sorted(links)


def _peer_in(wait: Wait) -> Iterable[int]:
    return () if wait.peer is None else (wait.peer,)


def _waits_for_nobody(rank: int, graph: WaitGraph) -> bool:
    """The other half of a batch does not count, because it cannot finish while this half is stuck."""
    waits = graph.waits_of[rank]
    return all(wait.all_entered for wait in waits) or all(wait.is_p2p and wait.peer == waits[0].peer for wait in waits)


def _shares_subgroup(rank: int, others: Collection[int], world: World) -> bool:
    groups = (group for group in world.groups_of(rank) if group.used and (group.size < world.size or group.has_p2p))
    return any(member in others for group in groups for member in group.members)


def _may_have_unrecorded_waits(idle: Sequence[int], graph: WaitGraph, world: World) -> bool:
    """Of several ranks that look idle, some may wait for the others in operations that their source does not record."""
    if len(idle) < 2:
        return False
    if world.outliers_only:
        return len({frozenset(graph.awaited_in[rank]) for rank in idle}) > 1
    return any(world.states[rank].trace.hides_transfers for rank in idle) or 2 * len(idle) > world.size


def _missing_dump_hang(silent: Collection[int], graph: WaitGraph, work: PendingWork) -> Hang:
    """Dumps get lost or arrive late, so ranks without a dump are blamed only if few dumps are missing."""
    world = work.world
    absent = world.missing | work.stale
    nodes = set(map(world.node_of, absent))
    one_node = len(nodes) == 1 and None not in nodes
    few = len(absent) == 1 or (2 * len(absent) <= len(work.live) and len(silent) <= MAX_SILENT_RANKS)
    named = [rank for rank in silent if graph.is_awaited_by_primary_group(rank)] if few and not one_node else ()
    # The missing ranks may be waiting for an idle rank that no dump shows anyone waiting for.
    if idle := [other for other in work.live if other not in graph.waits_of and not _may_have_failed(other, work)]:
        culprits = dict.fromkeys(idle, RankProblem.NOT_ENTERED) | dict.fromkeys(silent, RankProblem.NO_DUMP)
        if any(_shares_subgroup(rank, silent, world) for rank in idle) and len(idle) <= len(silent):
            return Hang(culprits, group_only=True)
    is_narrowed = one_node or (few and (bool(named) or len(silent) == 1))
    return Hang(dict.fromkeys(named or silent, RankProblem.NO_DUMP), group_only=not is_narrowed)


def _may_have_failed(rank: int, work: PendingWork) -> bool:
    return any(last.stage is OperationState.ENDED for last in work.live[rank].trace.operations[-1:])


def _deadlock_hang(cycle: Sequence[int], graph: WaitGraph, work: PendingWork) -> Hang:
    """The culprit is the only member missing from a collective, or else the rank with only sends unfinished."""
    groups = {rank: [wait.group for wait in graph.awaited_in[rank] if _lacks_only(rank, wait)] for rank in cycle}
    in_primary_group = [rank for rank in cycle if work.world.primary_group_of(rank) in groups[rank]]
    guesses = (
        in_primary_group,
        [rank for rank in cycle if groups[rank]],
        [rank for rank in cycle if _only_sends(rank, work)],
    )
    if not (outliers := next((guess for guess in guesses if len(guess) == 1), None)):
        # A device that stalls in a send or receive leaves its peer waiting for the next one.
        may_stall = any(graph.waits_of[rank][0].is_p2p for rank in cycle) and guesses[2] != cycle
        problem = RankProblem.STALLED if may_stall else RankProblem.INCONSISTENT
        return Hang(dict.fromkeys(cycle, problem), group_only=True, is_deadlock=True, conclusive=not may_stall)
    culprits = {}
    for rank in outliers:
        if not graph.waits_of[rank][0].is_p2p:
            culprits[rank] = RankProblem.INCONSISTENT
        else:
            # A send that is still open does not hold up the host.
            culprits[rank] = RankProblem.NOT_ENTERED if _only_sends(rank, work) else RankProblem.STALLED
    return Hang(culprits, is_deadlock=True)


def _lacks_only(rank: int, wait: Wait) -> bool:
    return not wait.is_p2p and wait.blockers == {rank} and len(wait.waiters) == wait.group.size - 1


def _only_sends(rank: int, work: PendingWork) -> bool:
    state = work.live[rank]
    return bool(state.pending) and all(state.call(operation).name == SEND for operation in state.pending)
