"""Traces in, findings out. It knows nothing of events or of the attempt."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from math import ceil
from typing import NamedTuple

from attribution.hostlist import fold_numbers
from attribution.ranks import wording
from attribution.ranks.hangs import Hang, find_hang
from attribution.ranks.picture import (
    MAX_BARS,
    MAX_COLLECTIVES,
    MAX_LANES,
    Collective,
    CollectiveState,
    Lane,
    LaneRole,
    Lateness,
    RankPicture,
    RankProblem,
)
from attribution.ranks.slowdowns import Slowdown, find_slowdown
from attribution.ranks.waits import Wait, held_up_by
from attribution.ranks.wording import describe_culprit, describe_nodes, most_relevant_wait, shorten_list
from attribution.ranks.world import FileTrace, RankLocator, World

# Up to these, each rank has a lane, each culprit has one, and the last collectives before the hang are shown.
FEW_RANKS, FEW_CULPRITS, EARLIER = 16, 8, 3


def draw_hang(hang: Hang, layout: World) -> tuple[tuple[Collective, ...], tuple[Lane, ...]]:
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
                ranks=shorten_list(fold_numbers(rank for rank in ranks if rank >= 0)),
                count=len(ranks),
                nodes=describe_nodes(ranks, layout),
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


def _columns(hang: Hang, layout: World) -> list[list[Wait]]:
    def depth(wait: Wait) -> int:
        return min((hang.depths.get(rank, layout.size) for rank in wait.waiters), default=0)

    waits = sorted(hang.chain.waits, key=lambda wait: (depth(wait), wait.is_transfer, -len(wait.waiters), wait.label))
    alike: dict[Hashable, list[Wait]] = defaultdict(list)
    for wait in waits:
        few = len(waits) + EARLIER <= MAX_COLLECTIVES
        alike[wait if few else (depth(wait), wait.team.description, wait.name)].append(wait)
    return [*([wait] for wait in _leading_up(hang, layout)), *alike.values()][:MAX_COLLECTIVES]


def _leading_up(hang: Hang, layout: World) -> list[Wait]:
    """The last collectives of the group in which it shows, where nobody waits any more."""
    wait = most_relevant_wait(hang, min(hang.ends))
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


def _rows(hang: Hang, layout: World) -> list[list[int]]:
    ranks = sorted({*layout.standings, *layout.unheard, *hang.ends}, key=lambda r: (hang.depths.get(r, 1 << 30), r))
    apart = set(ranks if len(ranks) <= FEW_RANKS else [] if hang.group_only else ranks[: len(hang.ends)][:FEW_CULPRITS])
    lanes: dict[Hashable, list[int]] = {}
    for deepest in (MAX_LANES, 12, 6, 3, 1, 0):
        lanes = defaultdict(list)
        for rank in ranks:
            depth, wait = hang.depths.get(rank), next(iter(hang.chain.waits_of.get(rank, ())), None)
            place = (depth, wait and (wait.team.description, wait.name)) if (depth or 0) < deepest else None
            lanes[rank if rank in apart else (_part(rank, hang, layout), place)].append(rank)
        if len(lanes) <= MAX_LANES:
            break
    return list(lanes.values())


def _part(rank: int, hang: Hang, layout: World) -> LaneRole:
    if rank in hang.ends:
        return LaneRole.CANDIDATE if hang.group_only else LaneRole.CULPRIT
    if rank not in layout.standings:
        return LaneRole.UNKNOWN
    return LaneRole.WAITING if rank in hang.chain.waits_of else LaneRole.CLEAR


def _text(rank: int, waits: Sequence[Wait], hang: Hang, layout: World) -> str:
    if rank in hang.ends and not (hang.group_only and waits):
        return describe_culprit(hang, rank, layout)
    if not waits:
        return "nothing unfinished" if rank in layout.standings else "no dump"
    return f"waiting in {waits[0].label}" + (f" and {len(waits) - 1:,} more" if len(waits) > 1 else "")


def _cell(rank: int, wait: Wait | None, hang: Hang, layout: World) -> CollectiveState:
    if wait is None:
        return CollectiveState.OUTSIDE
    if rank not in layout.standings or rank in wait.unheard:
        return CollectiveState.UNKNOWN
    here = (one for one in hang.mismatches if one.team is wait.team and one.sequence == wait.sequence and one.decided)
    if any(rank in mismatch.odd for mismatch in here):
        return CollectiveState.DIFFERENT
    if wait in hang.chain.waits_of.get(rank, ()) or (wait.is_transfer and wait.met):
        return CollectiveState.WAITING
    standing, group = layout.standings[rank], wait.team.name
    if wait.is_transfer:
        answers = (call for call in map(standing.call, standing.pending) if call.group == group)
        return CollectiveState.QUEUED if any(wait.is_answered_by(call) for call in answers) else CollectiveState.ABSENT
    if rank not in wait.blockers and standing.finished.get(group, wait.sequence) >= wait.sequence:
        return CollectiveState.DONE
    return CollectiveState.QUEUED if standing.issued.get(group, -1) >= wait.sequence else CollectiveState.ABSENT


def draw_lateness(lateness: Mapping[int, float], slow: Collection[int], layout: World) -> tuple[Lateness, ...]:
    ranks = sorted(rank for rank in lateness if rank >= 0)
    size = max(1, ceil(len(ranks) / MAX_BARS))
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


class RankComparison(NamedTuple):
    """What one source shows."""

    source: str
    layout: World
    hang: Hang | None
    slowdown: Slowdown | None
    lateness: dict[int, float]


def compare_ranks(
    reports: Sequence[FileTrace], places: RankLocator, complainers: Collection[int] = ()
) -> list[RankComparison]:
    """One for each source. `complainers` are the ranks that are known to have timed out or lost a peer."""
    by_source: dict[tuple[str, str], list[FileTrace]] = defaultdict(list)
    for report in reports:
        by_source[report.trace.source, report.trace.backend].append(report)
    layouts = {key: World(own, places) for key, own in sorted(by_source.items())}
    return [
        RankComparison(source, layout, find_hang(layout, complainers), *find_slowdown(layout))
        for (source, _), layout in layouts.items()
    ]


def clearest_hang(comparisons: Sequence[RankComparison]) -> RankComparison | None:
    def doubt(one: RankComparison) -> tuple[bool, ...]:
        hang = one.hang
        assert hang
        return (
            hang.group_only,
            hang.trouble is RankProblem.NO_DUMP,
            not hang.firm,
            hang.trouble is RankProblem.NOT_ENTERED,
        )

    return min((one for one in comparisons if one.hang), key=doubt, default=None)


def clearest_slowdown(comparisons: Sequence[RankComparison]) -> RankComparison:
    """Failing one, the source with the most to say about lateness."""

    def doubt(one: RankComparison) -> tuple[bool, bool, int]:
        return one.slowdown is None, bool(one.slowdown and one.slowdown.group_only), -len(one.lateness)

    return min(comparisons, key=doubt)


def build_picture(
    comparisons: Sequence[RankComparison], hung: RankComparison | None, timed: RankComparison
) -> RankPicture:
    hang, slowdown = hung.hang if hung else None, timed.slowdown
    said = [wording.describe_hang(hang, hung.layout)] if hung and hang else []
    said += [wording.describe_slowdown(slowdown, timed.lateness, timed.layout)] if slowdown else []
    collectives, lanes = draw_hang(hang, hung.layout) if hung and hang else ((), ())
    slow = set(slowdown.ranks if slowdown and not slowdown.group_only else ())
    heard = max(one.layout.size if one.layout.outliers_only else len(one.layout.standings) for one in comparisons)
    return RankPicture(
        sources=tuple(dict.fromkeys(one.source for one in comparisons)),
        summary=". ".join(said or ["No rank stands out"]) + ".",
        world=max(heard, *(one.layout.size for one in comparisons)),
        heard=heard,
        hang=hang.trouble if hang else None,
        slowdown=slowdown.trouble if slowdown else None,
        group_only=hang.group_only if hang else bool(slowdown and slowdown.group_only),
        collectives=collectives,
        lanes=lanes,
        lateness=draw_lateness(timed.lateness, slow, timed.layout),
    )
