"""The entry point of the rank analysis: traces in, and hangs, slowdowns and their picture out.

It knows nothing of events or of the attempt.
"""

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
from attribution.ranks.waits import Wait, awaited_ranks
from attribution.ranks.wording import describe_culprit, describe_nodes, most_relevant_wait, shorten_list
from attribution.ranks.world import FileTrace, RankLocator, World

# Up to these numbers, each rank and each culprit has its own lane. A few collectives before the hang are shown too.
MAX_RANKS_APART, MAX_CULPRITS_APART, EARLIER_COLLECTIVES = 16, 8, 3


class RankComparison(NamedTuple):
    """What the traces of one source show."""

    source: str
    world: World
    hang: Hang | None
    slowdown: Slowdown | None
    lateness: dict[int, float]


def compare_ranks(
    files: Sequence[FileTrace], places: RankLocator, victim_ranks: Collection[int] = ()
) -> list[RankComparison]:
    """Make one comparison for each source. `victim_ranks` are known to have timed out or lost a peer."""
    by_source: dict[tuple[str, str], list[FileTrace]] = defaultdict(list)
    for file_trace in files:
        by_source[file_trace.trace.source, file_trace.trace.backend].append(file_trace)
    worlds = {key: World(own, places) for key, own in sorted(by_source.items())}
    return [
        RankComparison(source, world, find_hang(world, victim_ranks), *find_slowdown(world))
        for (source, _), world in worlds.items()
    ]


def clearest_hang(comparisons: Sequence[RankComparison]) -> RankComparison | None:
    def doubt(comparison: RankComparison) -> tuple[bool, ...]:
        hang = comparison.hang
        assert hang
        return (
            hang.group_only,
            hang.problem is RankProblem.NO_DUMP,
            not hang.conclusive,
            hang.problem is RankProblem.NOT_ENTERED,
        )

    return min((comparison for comparison in comparisons if comparison.hang), key=doubt, default=None)


def clearest_slowdown(comparisons: Sequence[RankComparison]) -> RankComparison:
    """Without any slowdown, return the source that has the lateness of the most ranks."""

    def doubt(comparison: RankComparison) -> tuple[bool, bool, int]:
        return (
            comparison.slowdown is None,
            bool(comparison.slowdown and comparison.slowdown.group_only),
            -len(comparison.lateness),
        )

    return min(comparisons, key=doubt)


def build_picture(
    comparisons: Sequence[RankComparison], hung: RankComparison | None, timed: RankComparison
) -> RankPicture:
    hang, slowdown = hung.hang if hung else None, timed.slowdown
    sentences = [wording.describe_hang(hang, hung.world)] if hung and hang else []
    sentences += [wording.describe_slowdown(slowdown, timed.lateness, timed.world)] if slowdown else []
    collectives, lanes = _hang_grid(hang, hung.world) if hung and hang else ((), ())
    slow = set(slowdown.ranks if slowdown and not slowdown.group_only else ())
    traced = max(
        comparison.world.size if comparison.world.outliers_only else len(comparison.world.states)
        for comparison in comparisons
    )
    return RankPicture(
        sources=tuple(dict.fromkeys(comparison.source for comparison in comparisons)),
        summary=". ".join(sentences or ["No rank was stuck or slower than the others"]) + ".",
        world=max(traced, *(comparison.world.size for comparison in comparisons)),
        heard=traced,
        hang=hang.problem if hang else None,
        slowdown=slowdown.problem if slowdown else None,
        group_only=hang.group_only if hang else bool(slowdown and slowdown.group_only),
        collectives=collectives,
        lanes=lanes,
        lateness=_lateness_bars(timed.lateness, slow, timed.world),
    )


def _hang_grid(hang: Hang, world: World) -> tuple[tuple[Collective, ...], tuple[Lane, ...]]:
    columns, rows = _columns(hang, world), _rows(hang, world)
    column_of = {wait: index for index, waits in enumerate(columns) for wait in waits}
    lane_of = {rank: index for index, ranks in enumerate(rows) for rank in ranks}
    by_member = [{rank: wait for wait in reversed(waits) for rank in _involved(wait)} for waits in columns]
    lanes = []
    for index, ranks in enumerate(rows):
        first = ranks[0]
        waits = dict.fromkeys(wait for rank in ranks for wait in hang.graph.waits_of.get(rank, ()))
        awaited = {lane_of[rank] for wait in waits for rank in awaited_ranks(wait) if rank in lane_of} - {index}
        lanes.append(
            Lane(
                ranks=shorten_list(fold_numbers(rank for rank in ranks if rank >= 0)),
                count=len(ranks),
                nodes=describe_nodes(ranks, world),
                part=_lane_role(first, hang, world),
                text=_lane_text(first, list(waits), hang, world),
                cells=tuple(_collective_state(first, column.get(first), hang, world) for column in by_member),
                waits_in=column_of.get(next(iter(waits))) if waits else None,
                waits_for=tuple(sorted(awaited)),
                depth=hang.depths.get(first),
            )
        )
    collectives = (
        Collective(group=waits[0].group.label, sequence=waits[0].sequence, operation=waits[0].name, alike=len(waits))
        for waits in columns
    )
    return tuple(collectives), tuple(lanes)


def _involved(wait: Wait) -> Collection[int]:
    if wait.is_p2p:
        return [*wait.waiters, *([] if wait.peer is None else [wait.peer])]
    return [*wait.group.members, *wait.missing]


def _columns(hang: Hang, world: World) -> list[list[Wait]]:
    def depth(wait: Wait) -> int:
        return min((hang.depths.get(rank, world.size) for rank in wait.waiters), default=0)

    waits = sorted(hang.graph.waits, key=lambda wait: (depth(wait), wait.is_p2p, -len(wait.waiters), wait.label))
    similar: dict[Hashable, list[Wait]] = defaultdict(list)
    for wait in waits:
        few = len(waits) + EARLIER_COLLECTIVES <= MAX_COLLECTIVES
        similar[wait if few else (depth(wait), wait.group.description, wait.name)].append(wait)
    return [*([wait] for wait in _earlier_collectives(hang, world)), *similar.values()][:MAX_COLLECTIVES]


def _earlier_collectives(hang: Hang, world: World) -> list[Wait]:
    """The last collectives that completed in the group where the hang shows."""
    wait = most_relevant_wait(hang, min(hang.culprits))
    if hang.mismatches:
        group, last = hang.mismatches[0].group, hang.mismatches[0].sequence
    elif wait and not wait.is_p2p:
        group, last = wait.group, wait.sequence
    else:
        return []
    awaited = {wait.sequence for wait in hang.graph.waits if wait.group is group}
    victim = next((state for state in world.states_in(group) if state.rank not in hang.culprits), None)
    if victim is None:
        return []
    found = (victim.find(group.name, number) for number in range(last - EARLIER_COLLECTIVES, last + 1))
    return [Wait(group, op.sequence, victim.call(op).name) for op in found if op and op.sequence not in awaited]


def _rows(hang: Hang, world: World) -> list[list[int]]:
    ranks = sorted(
        {*world.states, *world.missing, *hang.culprits}, key=lambda other: (hang.depths.get(other, 1 << 30), other)
    )
    culprits = [] if hang.group_only else ranks[: len(hang.culprits)]
    apart = set(ranks if len(ranks) <= MAX_RANKS_APART else culprits[:MAX_CULPRITS_APART])
    lanes: dict[Hashable, list[int]] = {}
    for deepest in (MAX_LANES, 12, 6, 3, 1, 0):
        lanes = defaultdict(list)
        for rank in ranks:
            depth, wait = hang.depths.get(rank), next(iter(hang.graph.waits_of.get(rank, ())), None)
            place = (depth, wait and (wait.group.description, wait.name)) if (depth or 0) < deepest else None
            lanes[rank if rank in apart else (_lane_role(rank, hang, world), place)].append(rank)
        if len(lanes) <= MAX_LANES:
            break
    return list(lanes.values())


def _lane_role(rank: int, hang: Hang, world: World) -> LaneRole:
    if rank in hang.culprits:
        return LaneRole.CANDIDATE if hang.group_only else LaneRole.CULPRIT
    if rank not in world.states:
        return LaneRole.UNKNOWN
    return LaneRole.WAITING if rank in hang.graph.waits_of else LaneRole.CLEAR


def _lane_text(rank: int, waits: Sequence[Wait], hang: Hang, world: World) -> str:
    if rank in hang.culprits and not (hang.group_only and waits):
        return describe_culprit(hang, rank, world)
    if not waits:
        return "no unfinished collective" if rank in world.states else "left no dump"
    return f"waiting in {waits[0].label}" + (f" and {len(waits) - 1:,} more" if len(waits) > 1 else "")


def _collective_state(rank: int, wait: Wait | None, hang: Hang, world: World) -> CollectiveState:
    if wait is None:
        return CollectiveState.OUTSIDE
    if rank not in world.states or rank in wait.missing:
        return CollectiveState.UNKNOWN
    here = (found for found in hang.mismatches if found.group is wait.group and found.sequence == wait.sequence)
    if any(mismatch.decided and rank in mismatch.outliers for mismatch in here):
        return CollectiveState.DIFFERENT
    if wait in hang.graph.waits_of.get(rank, ()) or (wait.is_p2p and wait.all_entered):
        return CollectiveState.WAITING
    state, group_name = world.states[rank], wait.group.name
    if wait.is_p2p:
        answers = (call for call in map(state.call, state.pending) if call.group == group_name)
        return CollectiveState.QUEUED if any(wait.is_answered_by(call) for call in answers) else CollectiveState.ABSENT
    if rank not in wait.blockers and state.finished.get(group_name, wait.sequence) >= wait.sequence:
        return CollectiveState.DONE
    return CollectiveState.QUEUED if state.issued.get(group_name, -1) >= wait.sequence else CollectiveState.ABSENT


def _lateness_bars(lateness: Mapping[int, float], slow: Collection[int], world: World) -> tuple[Lateness, ...]:
    ranks = sorted(rank for rank in lateness if rank >= 0)
    size = max(1, ceil(len(ranks) / MAX_BARS))
    bars = []
    for bar_ranks in (ranks[start : start + size] for start in range(0, len(ranks), size)):
        rank = max(bar_ranks, key=lambda rank: (rank in slow, lateness[rank]))
        bars.append(
            Lateness(
                ranks=str(rank) if len(bar_ranks) == 1 else f"{bar_ranks[0]}-{bar_ranks[-1]}",
                rank=rank,
                node=world.node_of(rank),
                seconds=round(lateness[rank], 4),
                slow=rank in slow,
            )
        )
    return tuple(bars)
