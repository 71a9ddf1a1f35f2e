"""Naming the ranks behind a hang: those at which the waiting ends."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from attribution.ranks.picture import RankProblem
from attribution.ranks.traces import SEND, Liveness, OperationState
from attribution.ranks.waits import PendingWork, Wait, WaitGraph, find_waits
from attribution.ranks.world import ProcessGroup, World

# A rank that passes too small a tensor can get through that collective, and a few more.
LOOK_BACK = 8

_Variant = tuple[str, str]  # an operation's name and shape

# More ranks than a node holds do not each fall silent by themselves.
MOST_SILENT = 8


class Mismatch(NamedTuple):
    team: ProcessGroup
    sequence: int
    odd: tuple[int, ...]  # everyone who took part, when no side can be told to be the wrong one
    decided: bool
    theirs: _Variant
    usual: _Variant

    @property
    def difference(self) -> str:
        theirs, usual = (f"{name} of {shape}" if shape else name for name, shape in (self.theirs, self.usual))
        return f"{theirs} where the others ran {usual}" if self.decided else f"{theirs} against {usual}"


def find_mismatches(layout: World) -> list[Mismatch]:
    """The first in each group, near where the group stopped."""
    found = (_in_operations(team, layout) or _in_counts(team, layout) for team in layout.teams.values())
    return [mismatch for mismatch in found if mismatch]


def _in_operations(team: ProcessGroup, layout: World) -> Mismatch | None:
    members = [layout.standings[rank] for rank in team.members if rank in layout.standings]
    members = [one for one in members if team.name in one.collectives and not one.trace.only_finished]
    if len(members) < 2:
        return None
    front = min(one.finished[team.name] for one in members) + 1
    calls: dict[int, dict[int, _Variant]] = defaultdict(dict)
    # Some versions count batches of sends as collectives, so that in such a group only a wait proves a meeting.
    first = front if team.transfers else front - LOOK_BACK
    for one in members:
        for operation in reversed(one.collectives[team.name]):
            if operation.sequence < first:
                break
            if operation.sequence <= front:
                call = one.call(operation)
                calls[operation.sequence][one.rank] = call.name, call.shape
    for sequence, by_rank in sorted(calls.items()):
        if len(set(by_rank.values())) > 1:
            return _vote(team, sequence, by_rank, layout)
    return None


def _vote(team: ProcessGroup, sequence: int, by_rank: Mapping[int, _Variant], layout: World) -> Mismatch:
    (usual, most), (second, fewer), *_ = Counter(by_rank.values()).most_common()
    decided = most > fewer
    if not decided:
        # Between equals, the odd one is a call that nobody else in the job ever makes.
        known = [variant for variant in (usual, second) if _made_by_others(variant, by_rank, team, layout)]
        decided = len(known) == 1
        usual = known[0] if decided else usual
    odd = [rank for rank, variant in by_rank.items() if variant != usual]
    return Mismatch(team, sequence, tuple(odd if decided else by_rank), decided, by_rank[odd[0]], usual)


def _made_by_others(variant: _Variant, by_rank: Mapping[int, _Variant], team: ProcessGroup, layout: World) -> bool:
    def others() -> Iterator[_Variant]:
        for rank, standing in layout.standings.items():
            if by_rank.get(rank) != variant:
                calls = standing.trace.calls
                yield from ((c.name, c.shape) for c in calls if layout.teams[c.group].description == team.description)

    return variant in others()


def _in_counts(team: ProcessGroup, layout: World) -> Mismatch | None:
    """Counters show only the kind: a rank that has run more of one than the rest, and fewer of another."""
    standings = (layout.standings[rank] for rank in team.members if rank in layout.standings)
    groups = {one.rank: g for one in standings for g in one.trace.groups if g.counts and g.name == team.name}
    if not groups:
        return None
    tally = Counter(tuple(sorted(group.counts.items())) for group in groups.values()).most_common(2)
    told = next((group.usual for group in groups.values() if group.usual), None)
    usual = told or dict(tally[0][0])
    odd = {}
    for rank, group in groups.items():
        more = [kind for kind, count in group.counts.items() if count > usual.get(kind, count)]
        fewer = [kind for kind, count in group.counts.items() if count < usual.get(kind, count)]
        if more and fewer:
            odd[rank] = more[0], fewer[0]
    if not odd:
        return None
    decided = bool(told) or tally[0][1] > tally[1][1]
    theirs, ours = odd[min(odd)]
    return Mismatch(team, sum(usual.values()), tuple(odd if decided else groups), decided, (theirs, ""), (ours, ""))


@dataclass
class Hang:
    ends: dict[int, RankProblem]  # the culprits, or with `group_only` the candidates
    group_only: bool = False
    mismatches: Sequence[Mismatch] = ()
    circular: bool = False
    # It looks as no snapshot of a healthy job does. Otherwise it counts only if the job is known to have failed.
    firm: bool = False
    chain: WaitGraph = field(init=False)
    depths: dict[int, int] = field(init=False)

    @property
    def trouble(self) -> RankProblem:
        """A rank that was seen says more than one that was not."""
        counts = Counter(self.ends.values())
        return max(counts, key=lambda trouble: (trouble is not RankProblem.NO_DUMP, counts[trouble], trouble))


def find_hang(layout: World, complainers: Collection[int] = ()) -> Hang | None:
    """`complainers` are known from elsewhere to have been waiting: they timed out, or lost a peer."""
    if any(one.trace.only_finished for one in layout.standings.values()):
        return None
    fronts = PendingWork(layout, complained=bool(complainers))
    waits, hang = [] if layout.moving else find_waits(fronts), _inconsistent(layout) or _dead(layout)
    odd = {(one.team, one.sequence): one.odd for one in (hang.mismatches if hang else ()) if one.decided}
    for wait in (wait for wait in waits if not wait.is_transfer):
        wait.blockers.update(odd.get((wait.team, wait.sequence), ()))
    chain = WaitGraph(waits, layout)
    hang = hang or _at_the_ends(chain, fronts, complainers)
    if not hang:
        return None
    hang.chain, hang.depths = chain, chain.depths(hang.ends)
    if not hang.firm and not hang.group_only:
        counted_once = layout.moving is None and any(one.trace.rank is None for one in layout.standings.values())
        all_wait = all(rank in hang.depths for rank in fronts.heard if rank >= 0 or rank in chain.waits_of)
        is_seen = not all(wait.presumed for wait in chain.waits) and not fronts.stale and not counted_once
        hang.firm = all_wait and is_seen and len(hang.ends) <= max(1, layout.size / 4)
    hang.firm |= layout.moving is False
    return hang


def _inconsistent(layout: World) -> Hang | None:
    mismatches = [] if layout.moving else find_mismatches(layout)
    mismatches = [one for one in mismatches if one.decided] or mismatches
    if not mismatches:
        return None
    ends = dict.fromkeys((rank for one in mismatches for rank in one.odd), RankProblem.INCONSISTENT)
    return Hang(ends, group_only=not mismatches[0].decided, mismatches=mismatches, firm=True)


def _dead(layout: World) -> Hang | None:
    """Those declared dead went a minute before those that merely do not answer."""
    for life in (Liveness.DEAD, Liveness.UNRESPONSIVE):
        if gone := [rank for rank, one in layout.standings.items() if one.trace.life is life]:
            crowd = len(gone) > MOST_SILENT and len(set(map(layout.node_of, gone))) > 1
            return Hang(
                dict.fromkeys(gone, RankProblem.DEAD), group_only=crowd, firm=life is Liveness.DEAD and not crowd
            )
    return None


def _at_the_ends(chain: WaitGraph, fronts: PendingWork, complainers: Collection[int]) -> Hang | None:
    layout = fronts.layout
    idle = [rank for rank in chain.awaited_in if rank in fronts.heard and rank not in chain.waits_of]
    silent = [rank for rank in chain.awaited_in if rank not in fronts.heard and rank not in complainers]
    # One that complained was waiting, in something that is not on record.
    victims, idle = [rank for rank in idle if rank in complainers], [rank for rank in idle if rank not in complainers]
    stalled, links = _stalled(chain)
    ends = dict.fromkeys(idle, RankProblem.NOT_ENTERED) | dict.fromkeys(stalled, RankProblem.STALLED)
    if layout.unheard and not stalled and any(layout.standings[rank].trace.hides_transfers for rank in idle):
        return Hang(ends | dict.fromkeys(layout.unheard, RankProblem.NO_DUMP), group_only=True)
    if ends:
        beside = [rank for rank in silent if chain.is_missed_at_home(rank) and not _meets_any(rank, ends, layout)]
        unsure = not stalled and _may_wait_unseen(idle, chain, layout)
        return Hang(ends | dict.fromkeys(beside if len(beside) <= MOST_SILENT else (), RankProblem.NO_DUMP), unsure)
    if links:
        return Hang(dict.fromkeys(links, RankProblem.STALLED), group_only=True)
    unexplained = chain.waits_of.keys() - chain.depths([*silent, *victims]).keys()
    if unexplained and (circle := chain.circles(unexplained)):
        return _in_a_circle(circle, chain, fronts)
    if silent:
        return _without_dumps(silent, chain, fronts)
    if victims:
        lost = layout.unheard.difference(complainers)
        late = Hang(dict.fromkeys(victims, RankProblem.NOT_ENTERED), group_only=len(victims) > 1)
        return _without_dumps(lost, chain, fronts) if lost else late
    return None


def _stalled(chain: WaitGraph) -> tuple[list[int], list[int]]:
    """Ranks stuck on work that their peers are not, and the members of groups that are stuck all together."""
    ranks: set[int] = set()
    links: set[int] = set()
    for wait in chain.waits:
        if wait.passed:
            # The last collective of a run that ended well may not have been marked yet.
            awaited = [rank for rank in wait.waiters if rank in chain.awaited_in]
            is_most = 2 * len(wait.waiters) > wait.team.size
            (links if is_most and awaited else ranks).update(wait.team.members if is_most and awaited else awaited)
        elif wait.unstarted and not wait.blockers:
            ranks |= wait.unstarted
        elif wait.met and all(_waits_for_nobody(rank, chain) for rank in (*wait.waiters, *_peer_in(wait))):
            links.update(wait.waiters)
    return sorted(ranks), sorted(links)


def _peer_in(wait: Wait) -> Iterable[int]:
    return () if wait.peer is None else (wait.peer,)


def _waits_for_nobody(rank: int, chain: WaitGraph) -> bool:
    """But for the other half of a batch, which cannot finish while this half is stuck."""
    waits = chain.waits_of[rank]
    return all(wait.met for wait in waits) or all(wait.is_transfer and wait.peer == waits[0].peer for wait in waits)


def _meets_any(rank: int, others: Collection[int], layout: World) -> bool:
    teams = (team for team in layout.teams_of(rank) if team.used and (team.size < layout.size or team.transfers))
    return any(member in others for team in teams for member in team.members)


def _may_wait_unseen(idle: Sequence[int], chain: WaitGraph, layout: World) -> bool:
    """Of several ranks that look idle, some may be waiting for the others in ways that their source does not show."""
    if len(idle) < 2:
        return False
    if layout.outliers_only:
        return len({frozenset(chain.awaited_in[rank]) for rank in idle}) > 1
    return any(layout.standings[rank].trace.hides_transfers for rank in idle) or 2 * len(idle) > layout.size


def _without_dumps(silent: Collection[int], chain: WaitGraph, fronts: PendingWork) -> Hang:
    """Dumps get lost, and may still be on their way. So these ranks are named only if few are missing."""
    layout = fronts.layout
    missing = layout.unheard | fronts.stale
    nodes = set(map(layout.node_of, missing))
    one_node = len(nodes) == 1 and None not in nodes
    few = len(missing) == 1 or (2 * len(missing) <= len(fronts.heard) and len(silent) <= MOST_SILENT)
    named = [rank for rank in silent if chain.is_missed_at_home(rank)] if few and not one_node else ()
    # An idle rank that nobody is seen to wait for may be what the missing ones wait for.
    if idle := [r for r in fronts.heard if r not in chain.waits_of and not _may_have_failed(r, fronts)]:
        ends = dict.fromkeys(idle, RankProblem.NOT_ENTERED) | dict.fromkeys(silent, RankProblem.NO_DUMP)
        if any(_meets_any(rank, silent, layout) for rank in idle) and len(idle) <= len(silent):
            return Hang(ends, group_only=True)
    is_narrowed = one_node or (few and (bool(named) or len(silent) == 1))
    return Hang(dict.fromkeys(named or silent, RankProblem.NO_DUMP), group_only=not is_narrowed)


def _may_have_failed(rank: int, fronts: PendingWork) -> bool:
    return any(last.stage is OperationState.ENDED for last in fronts.heard[rank].trace.operations[-1:])


def _in_a_circle(circle: Sequence[int], chain: WaitGraph, fronts: PendingWork) -> Hang:
    """The odd one is the only member missing from a collective, or else has nothing open but sends."""
    teams = {rank: [wait.team for wait in chain.awaited_in[rank] if _lacks_only(rank, wait)] for rank in circle}
    at_home = [rank for rank in circle if fronts.layout.home_of(rank) in teams[rank]]
    guesses = at_home, [rank for rank in circle if teams[rank]], [rank for rank in circle if _only_sends(rank, fronts)]
    if not (odd := next((guess for guess in guesses if len(guess) == 1), None)):
        # A device that stalls in a send or receive leaves its peer waiting for the next one.
        may_stall = any(chain.waits_of[rank][0].is_transfer for rank in circle) and guesses[2] != circle
        trouble = RankProblem.STALLED if may_stall else RankProblem.INCONSISTENT
        return Hang(dict.fromkeys(circle, trouble), group_only=True, circular=True, firm=not may_stall)
    ends = {}
    for rank in odd:
        if not chain.waits_of[rank][0].is_transfer:
            ends[rank] = RankProblem.INCONSISTENT
        else:
            # A send that is still open does not hold up the host.
            ends[rank] = RankProblem.NOT_ENTERED if _only_sends(rank, fronts) else RankProblem.STALLED
    return Hang(ends, circular=True)


def _lacks_only(rank: int, wait: Wait) -> bool:
    return not wait.is_transfer and wait.blockers == {rank} and len(wait.waiters) == wait.team.size - 1


def _only_sends(rank: int, fronts: PendingWork) -> bool:
    standing = fronts.heard[rank]
    return bool(standing.pending) and all(standing.call(operation).name == SEND for operation in standing.pending)
