"""A grid of ranks against collectives, with arrows from waiting ranks to the ranks that they wait for."""

from collections import defaultdict
from typing import NamedTuple

from attribution.ranks.picture import CollectiveState, Lane, LaneRole, RankPicture, RankProblem

# A sign and its meaning, so that no cell is told by colour alone.
SIGNS = {
    CollectiveState.DONE: ("✓", "Finished"),
    CollectiveState.WAITING: ("●", "Waiting in this collective"),
    CollectiveState.QUEUED: ("○", "Queued behind another collective"),
    CollectiveState.ABSENT: ("✕", "Never joined"),
    CollectiveState.DIFFERENT: ("≠", "Ran a different collective"),
    CollectiveState.UNKNOWN: ("?", "Not known"),
}
PART_NAMES = {
    LaneRole.CULPRIT: "Holding up the others",
    LaneRole.CANDIDATE: "May hold up the others",
    LaneRole.UNKNOWN: "No dump",
}
TROUBLE_NAMES = {
    RankProblem.NOT_ENTERED: "A rank never joined",
    RankProblem.INCONSISTENT: "Mismatched collectives",
    RankProblem.STALLED: "Stalled GPU or link",
    RankProblem.DEAD: "Dead process",
    RankProblem.NO_DUMP: "Ranks without a dump",
    RankProblem.SLOW_COMPUTE: "Slow compute",
    RankProblem.SLOW_COMMUNICATION: "Slow communication",
    RankProblem.SLOW_MIXED: "Slow compute and communication",
}


class GridSquare(NamedTuple):
    state: CollectiveState
    sign: str
    meaning: str
    wires: str  # classes: a line "above" or "below" the sign, and an arrow "from-above" or "from-below"


class GridRow(NamedTuple):
    lane: Lane
    part: str
    squares: list[GridSquare]
    waits_for: list[Lane]


class RankGrid(NamedTuple):
    picture: RankPicture
    troubles: list[str]
    rows: list[GridRow]
    key: list[GridSquare]


def rank_grid(picture: RankPicture) -> RankGrid:
    wires = _wires(picture)
    rows = [
        GridRow(
            lane,
            PART_NAMES.get(lane.part, ""),
            [_square(cell, wires[row, column]) for column, cell in enumerate(lane.cells)],
            [picture.lanes[other] for other in lane.waits_for if other != row],
        )
        for row, lane in enumerate(picture.lanes)
    ]
    used = {cell for lane in picture.lanes for cell in lane.cells}
    troubles = [TROUBLE_NAMES[each] for each in (picture.hang, picture.slowdown) if each]
    return RankGrid(picture, troubles, rows, [_square(cell, set()) for cell in SIGNS if cell in used])


def _square(cell: CollectiveState, wires: set[str]) -> GridSquare:
    sign, meaning = SIGNS.get(cell, ("", "Not in this group"))
    return GridSquare(cell, sign, meaning, " ".join(sorted(wires)))


def _wires(picture: RankPicture) -> defaultdict[tuple[int, int], set[str]]:
    wires: defaultdict[tuple[int, int], set[str]] = defaultdict(set)
    for row, lane in enumerate(picture.lanes):
        if (column := lane.waits_in) is None:
            continue
        for target in set(lane.waits_for) - {row}:
            wires[target, column].add("from-below" if target < row else "from-above")
            for upper in range(min(row, target), max(row, target)):
                wires[upper, column].add("below")
                wires[upper + 1, column].add("above")
    return wires
