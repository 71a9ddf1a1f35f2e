"""Folding a hang, and each rank's lateness, into the diagnosis's picture."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from math import ceil

from attribution.hostlist import fold_numbers
from attribution.ranks.chain import held_up_by
from attribution.ranks.hang import Hang
from attribution.ranks.layout import Layout
from attribution.ranks.picture import MOST_BARS, MOST_COLLECTIVES, MOST_LANES, Cell, Collective, Lane, Lateness, Part
from attribution.ranks.sentences import clipped, nodes_of, of_end, telling_wait
from attribution.ranks.waits import Wait

# Up to these, each rank has a lane, each culprit has one, and the last collectives before the hang are shown.
FEW_RANKS, FEW_CULPRITS, EARLIER = 16, 8, 3


def draw_hang(hang: Hang, layout: Layout) -> tuple[tuple[Collective, ...], tuple[Lane, ...]]:
    columns, rows = _columns(hang, layout), _rows(hang, layout)
    column_of = {wait: index for index, waits in enumerate(columns) for wait in waits}
    lane_of = {rank: index for index, ranks in enumerate(rows) for rank in ranks}
    by_member = [{rank: wait for wait in reversed(waits) for rank in _involved(wait)} for waits in columns]
    lanes = []
    for index, ranks in enumerate(rows):
        first = ranks[0]
        waits = dict.fromkeys(wait for rank in ranks for wait in hang.chain.waits_of.get(rank, ()))
        awaited = {lane_of[rank] for wait in waits for rank in held_up_by(wait) if rank in lane_of} - {index}
        lanes.append(
            Lane(
                ranks=clipped(fold_numbers(rank for rank in ranks if rank >= 0)),
                count=len(ranks),
                nodes=nodes_of(ranks, layout),
                part=_part(first, hang, layout),
                text=_text(first, list(waits), hang, layout),
                cells=tuple(_cell(first, column.get(first), hang, layout) for column in by_member),
                waits_in=column_of.get(next(iter(waits))) if waits else None,
                waits_for=tuple(sorted(awaited)),
                depth=hang.depths.get(first),
            )
        )
    collectives = (
        Collective(group=waits[0].team.label, sequence=waits[0].sequence, operation=waits[0].name, alike=len(waits))
        for waits in columns
    )
    return tuple(collectives), tuple(lanes)


def _involved(wait: Wait) -> Collection[int]:
    if wait.is_transfer:
        return [*wait.waiters, *([] if wait.peer is None else [wait.peer])]
    return [*wait.team.members, *wait.unheard]


def _columns(hang: Hang, layout: Layout) -> list[list[Wait]]:
    def depth(wait: Wait) -> int:
        return min((hang.depths.get(rank, layout.world) for rank in wait.waiters), default=0)

    waits = sorted(hang.chain.waits, key=lambda wait: (depth(wait), wait.is_transfer, -len(wait.waiters), wait.label))
    alike: dict[Hashable, list[Wait]] = defaultdict(list)
    for wait in waits:
        few = len(waits) + EARLIER <= MOST_COLLECTIVES
        alike[wait if few else (depth(wait), wait.team.description, wait.name)].append(wait)
    return [*([wait] for wait in _leading_up(hang, layout)), *alike.values()][:MOST_COLLECTIVES]


def _leading_up(hang: Hang, layout: Layout) -> list[Wait]:
    """The last collectives of the group in which it shows, where nobody waits any more."""
    wait = telling_wait(hang, min(hang.ends))
    if hang.mismatches:
        team, last = hang.mismatches[0].team, hang.mismatches[0].sequence
    elif wait and not wait.is_transfer:
        team, last = wait.team, wait.sequence
    else:
        return []
    awaited = {wait.sequence for wait in hang.chain.waits if wait.team is team}
    standings = [layout.standings[rank] for rank in team.members if rank in layout.standings and rank not in hang.ends]
    found = ((one, one.find(team.name, number)) for one in standings[:1] for number in range(last - EARLIER, last + 1))
    return [Wait(team, op.sequence, one.call(op).name) for one, op in found if op and op.sequence not in awaited]


def _rows(hang: Hang, layout: Layout) -> list[list[int]]:
    ranks = sorted({*layout.standings, *layout.unheard, *hang.ends}, key=lambda r: (hang.depths.get(r, 1 << 30), r))
    apart = set(ranks if len(ranks) <= FEW_RANKS else [] if hang.group_only else ranks[: len(hang.ends)][:FEW_CULPRITS])
    lanes: dict[Hashable, list[int]] = {}
    for deepest in (MOST_LANES, 12, 6, 3, 1, 0):
        lanes = defaultdict(list)
        for rank in ranks:
            depth, wait = hang.depths.get(rank), next(iter(hang.chain.waits_of.get(rank, ())), None)
            place = (depth, wait and (wait.team.description, wait.name)) if (depth or 0) < deepest else None
            lanes[rank if rank in apart else (_part(rank, hang, layout), place)].append(rank)
        if len(lanes) <= MOST_LANES:
            break
    return list(lanes.values())


def _part(rank: int, hang: Hang, layout: Layout) -> Part:
    if rank in hang.ends:
        return Part.CANDIDATE if hang.group_only else Part.CULPRIT
    if rank not in layout.standings:
        return Part.UNKNOWN
    return Part.WAITING if rank in hang.chain.waits_of else Part.CLEAR


def _text(rank: int, waits: Sequence[Wait], hang: Hang, layout: Layout) -> str:
    if rank in hang.ends and not (hang.group_only and waits):
        return of_end(hang, rank, layout)
    if not waits:
        return "nothing unfinished" if rank in layout.standings else "no dump"
    return f"waiting in {waits[0].label}" + (f" and {len(waits) - 1:,} more" if len(waits) > 1 else "")


def _cell(rank: int, wait: Wait | None, hang: Hang, layout: Layout) -> Cell:
    if wait is None:
        return Cell.OUTSIDE
    if rank not in layout.standings or rank in wait.unheard:
        return Cell.UNKNOWN
    here = (one for one in hang.mismatches if one.team is wait.team and one.sequence == wait.sequence and one.decided)
    if any(rank in mismatch.odd for mismatch in here):
        return Cell.DIFFERENT
    if wait in hang.chain.waits_of.get(rank, ()) or (wait.is_transfer and wait.met):
        return Cell.WAITING
    standing, group = layout.standings[rank], wait.team.name
    if wait.is_transfer:
        answers = (call for call in map(standing.call, standing.pending) if call.group == group)
        return Cell.QUEUED if any(wait.is_answered_by(call) for call in answers) else Cell.ABSENT
    if rank not in wait.blockers and standing.finished.get(group, wait.sequence) >= wait.sequence:
        return Cell.DONE
    return Cell.QUEUED if standing.issued.get(group, -1) >= wait.sequence else Cell.ABSENT


def draw_lateness(lateness: Mapping[int, float], slow: Collection[int], layout: Layout) -> tuple[Lateness, ...]:
    ranks = sorted(rank for rank in lateness if rank >= 0)
    size = max(1, ceil(len(ranks) / MOST_BARS))
    bars = []
    for run in (ranks[start : start + size] for start in range(0, len(ranks), size)):
        rank = max(run, key=lambda rank: (rank in slow, lateness[rank]))
        bars.append(
            Lateness(
                ranks=str(rank) if len(run) == 1 else f"{run[0]}-{run[-1]}",
                rank=rank,
                node=layout.node_of(rank),
                seconds=round(lateness[rank], 4),
                slow=rank in slow,
            )
        )
    return tuple(bars)
