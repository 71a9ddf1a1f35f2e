"""Naming the ranks behind a hang: those at which the waiting ends."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from attribution.ranks.chain import Chain
from attribution.ranks.fronts import Fronts
from attribution.ranks.layout import Layout
from attribution.ranks.mismatches import Mismatch, find_mismatches
from attribution.ranks.picture import Trouble
from attribution.ranks.traces import SEND, Life, Stage
from attribution.ranks.waits import Wait, find_waits

# More ranks than a node holds do not each fall silent by themselves.
MOST_SILENT = 8


@dataclass
class Hang:
    ends: dict[int, Trouble]  # the culprits, or with `group_only` the candidates
    group_only: bool = False
    mismatches: Sequence[Mismatch] = ()
    circular: bool = False
    # It looks as no snapshot of a healthy job does. Otherwise it counts only if the job is known to have failed.
    firm: bool = False
    chain: Chain = field(init=False)
    depths: dict[int, int] = field(init=False)

    @property
    def trouble(self) -> Trouble:
        """A rank that was seen says more than one that was not."""
        counts = Counter(self.ends.values())
        return max(counts, key=lambda trouble: (trouble is not Trouble.NO_DUMP, counts[trouble], trouble))


def find_hang(layout: Layout, complainers: Collection[int] = ()) -> Hang | None:
    """`complainers` are known from elsewhere to have been waiting: they timed out, or lost a peer."""
    if any(one.trace.only_finished for one in layout.standings.values()):
        return None
    fronts = Fronts(layout, complained=bool(complainers))
    waits, hang = [] if layout.moving else find_waits(fronts), _inconsistent(layout) or _dead(layout)
    odd = {(one.team, one.sequence): one.odd for one in (hang.mismatches if hang else ()) if one.decided}
    for wait in (wait for wait in waits if not wait.is_transfer):
        wait.blockers.update(odd.get((wait.team, wait.sequence), ()))
    chain = Chain(waits, layout)
    hang = hang or _at_the_ends(chain, fronts, complainers)
    if not hang:
        return None
    hang.chain, hang.depths = chain, chain.depths(hang.ends)
    if not hang.firm and not hang.group_only:
        counted_once = layout.moving is None and any(one.trace.rank is None for one in layout.standings.values())
        all_wait = all(rank in hang.depths for rank in fronts.heard if rank >= 0 or rank in chain.waits_of)
        is_seen = not all(wait.presumed for wait in chain.waits) and not fronts.stale and not counted_once
        hang.firm = all_wait and is_seen and len(hang.ends) <= max(1, layout.world / 4)
    hang.firm |= layout.moving is False
    return hang


def _inconsistent(layout: Layout) -> Hang | None:
    mismatches = [] if layout.moving else find_mismatches(layout)
    mismatches = [one for one in mismatches if one.decided] or mismatches
    if not mismatches:
        return None
    ends = dict.fromkeys((rank for one in mismatches for rank in one.odd), Trouble.INCONSISTENT)
    return Hang(ends, group_only=not mismatches[0].decided, mismatches=mismatches, firm=True)


def _dead(layout: Layout) -> Hang | None:
    """Those declared dead went a minute before those that merely do not answer."""
    for life in (Life.DEAD, Life.UNRESPONSIVE):
        if gone := [rank for rank, one in layout.standings.items() if one.trace.life is life]:
            crowd = len(gone) > MOST_SILENT and len(set(map(layout.node_of, gone))) > 1
            return Hang(dict.fromkeys(gone, Trouble.DEAD), group_only=crowd, firm=life is Life.DEAD and not crowd)
    return None


def _at_the_ends(chain: Chain, fronts: Fronts, complainers: Collection[int]) -> Hang | None:
    layout = fronts.layout
    idle = [rank for rank in chain.awaited_in if rank in fronts.heard and rank not in chain.waits_of]
    silent = [rank for rank in chain.awaited_in if rank not in fronts.heard and rank not in complainers]
    # One that complained was waiting, in something that is not on record.
    victims, idle = [rank for rank in idle if rank in complainers], [rank for rank in idle if rank not in complainers]
    stalled, links = _stalled(chain)
    ends = dict.fromkeys(idle, Trouble.NOT_ENTERED) | dict.fromkeys(stalled, Trouble.STALLED)
    if layout.unheard and not stalled and any(layout.standings[rank].trace.hides_transfers for rank in idle):
        return Hang(ends | dict.fromkeys(layout.unheard, Trouble.NO_DUMP), group_only=True)
    if ends:
        beside = [rank for rank in silent if chain.is_missed_at_home(rank) and not _meets_any(rank, ends, layout)]
        unsure = not stalled and _may_wait_unseen(idle, chain, layout)
        return Hang(ends | dict.fromkeys(beside if len(beside) <= MOST_SILENT else (), Trouble.NO_DUMP), unsure)
    if links:
        return Hang(dict.fromkeys(links, Trouble.STALLED), group_only=True)
    unexplained = chain.waits_of.keys() - chain.depths([*silent, *victims]).keys()
    if unexplained and (circle := chain.circles(unexplained)):
        return _in_a_circle(circle, chain, fronts)
    if silent:
        return _without_dumps(silent, chain, fronts)
    if victims:
        lost = layout.unheard.difference(complainers)
        late = Hang(dict.fromkeys(victims, Trouble.NOT_ENTERED), group_only=len(victims) > 1)
        return _without_dumps(lost, chain, fronts) if lost else late
    return None


def _stalled(chain: Chain) -> tuple[list[int], list[int]]:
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


def _waits_for_nobody(rank: int, chain: Chain) -> bool:
    """But for the other half of a batch, which cannot finish while this half is stuck."""
    waits = chain.waits_of[rank]
    return all(wait.met for wait in waits) or all(wait.is_transfer and wait.peer == waits[0].peer for wait in waits)


def _meets_any(rank: int, others: Collection[int], layout: Layout) -> bool:
    teams = (team for team in layout.teams_of(rank) if team.used and (team.size < layout.world or team.transfers))
    return any(member in others for team in teams for member in team.members)


def _may_wait_unseen(idle: Sequence[int], chain: Chain, layout: Layout) -> bool:
    """Of several ranks that look idle, some may be waiting for the others in ways that their source does not show."""
    if len(idle) < 2:
        return False
    if layout.outliers_only:
        return len({frozenset(chain.awaited_in[rank]) for rank in idle}) > 1
    return any(layout.standings[rank].trace.hides_transfers for rank in idle) or 2 * len(idle) > layout.world


def _without_dumps(silent: Collection[int], chain: Chain, fronts: Fronts) -> Hang:
    """Dumps get lost, and may still be on their way. So these ranks are named only if few are missing."""
    layout = fronts.layout
    missing = layout.unheard | fronts.stale
    nodes = set(map(layout.node_of, missing))
    one_node = len(nodes) == 1 and None not in nodes
    few = len(missing) == 1 or (2 * len(missing) <= len(fronts.heard) and len(silent) <= MOST_SILENT)
    named = [rank for rank in silent if chain.is_missed_at_home(rank)] if few and not one_node else ()
    # An idle rank that nobody is seen to wait for may be what the missing ones wait for.
    if idle := [r for r in fronts.heard if r not in chain.waits_of and not _may_have_failed(r, fronts)]:
        ends = dict.fromkeys(idle, Trouble.NOT_ENTERED) | dict.fromkeys(silent, Trouble.NO_DUMP)
        if any(_meets_any(rank, silent, layout) for rank in idle) and len(idle) <= len(silent):
            return Hang(ends, group_only=True)
    is_narrowed = one_node or (few and (bool(named) or len(silent) == 1))
    return Hang(dict.fromkeys(named or silent, Trouble.NO_DUMP), group_only=not is_narrowed)


def _may_have_failed(rank: int, fronts: Fronts) -> bool:
    return any(last.stage is Stage.ENDED for last in fronts.heard[rank].trace.operations[-1:])


def _in_a_circle(circle: Sequence[int], chain: Chain, fronts: Fronts) -> Hang:
    """The odd one is the only member missing from a collective, or else has nothing open but sends."""
    teams = {rank: [wait.team for wait in chain.awaited_in[rank] if _lacks_only(rank, wait)] for rank in circle}
    at_home = [rank for rank in circle if fronts.layout.home_of(rank) in teams[rank]]
    guesses = at_home, [rank for rank in circle if teams[rank]], [rank for rank in circle if _only_sends(rank, fronts)]
    if not (odd := next((guess for guess in guesses if len(guess) == 1), None)):
        # A device that stalls in a send or receive leaves its peer waiting for the next one.
        may_stall = any(chain.waits_of[rank][0].is_transfer for rank in circle) and guesses[2] != circle
        trouble = Trouble.STALLED if may_stall else Trouble.INCONSISTENT
        return Hang(dict.fromkeys(circle, trouble), group_only=True, circular=True, firm=not may_stall)
    ends = {}
    for rank in odd:
        if not chain.waits_of[rank][0].is_transfer:
            ends[rank] = Trouble.INCONSISTENT
        else:
            # A send that is still open does not hold up the host.
            ends[rank] = Trouble.NOT_ENTERED if _only_sends(rank, fronts) else Trouble.STALLED
    return Hang(ends, circular=True)


def _lacks_only(rank: int, wait: Wait) -> bool:
    return not wait.is_transfer and wait.blockers == {rank} and len(wait.waiters) == wait.team.size - 1


def _only_sends(rank: int, fronts: Fronts) -> bool:
    standing = fronts.heard[rank]
    return bool(standing.pending) and all(standing.call(operation).name == SEND for operation in standing.pending)
