"""How long each rank spent in the collectives of each group, from their durations or from when they were issued."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter, sub
from statistics import median
from typing import NamedTuple

from attribution.ranks.traces import Operation, OperationState
from attribution.ranks.world import ProcessGroup, RankState, World

# Ranks start up at different speeds, so the first collectives are left out.
WARM_UP_COLLECTIVES = 3
# Ranks that ever arrive this close together have clocks that agree.
CLOCK_TOLERANCE_SECONDS = 0.02

_issued, _ended, _seconds, _sequence = map(attrgetter, ("issued", "ended", "seconds", "sequence"))


@dataclass
class GroupTimings:
    """The seconds that each rank spent in each collective that the whole group finished, oldest first."""

    group: ProcessGroup
    ranks: list[int]
    operations: list[Operation]  # as the first of `ranks` recorded them
    spent: list[list[float]]  # for each rank, the seconds in each
    on_device: bool  # timed on the device, transfer included; else from a rank's issue to the last member's

    @property
    def span(self) -> float:
        """The seconds from the first collective to the last, or 0 if their times are unknown."""
        first, last = (op.issued or op.ended for op in (self.operations[0], self.operations[-1]))
        return last - first if first and last else 0.0


class Delay(NamedTuple):
    """The time that a slowdown cost while the traces were recorded."""

    seconds: float = 0
    span: float = 0  # the seconds that the traces cover; 0 if that is unknown
    throughout: bool = False  # the job was already slow when the traces began

    @property
    def share(self) -> float:
        return min(1, self.seconds / self.span) if self.span else 0


def group_timings(world: World) -> list[GroupTimings]:
    shared = {group: rows for group in world.groups.values() if (rows := _shared_operations(group, world))}
    timed = {group: timing for group, rows in shared.items() if (timing := _from_durations(group, rows))}
    if 2 * len(timed) > len(shared):
        return list(timed.values())
    issues = {group: _read_all(rows, _issued) for group, rows in shared.items()}
    usable = {group: times for group, times in issues.items() if times}
    all_agree = any(len(times) == len(world.states) and _clocks_agree(times) for times in usable.values())
    return [
        _from_issues(group, shared[group], times if all_agree else _without_clock_offsets(shared[group], times, world))
        for group, times in usable.items()
    ]


def _shared_operations(group: ProcessGroup, world: World) -> dict[int, list[Operation]]:
    members = world.states_in(group)
    if len(members) < 2 or not all(group.name in state.collectives for state in members):
        return {}
    first = max(WARM_UP_COLLECTIVES + 1, *(state.collectives[group.name][0].sequence for state in members))
    last = min(state.finished[group.name] for state in members)
    rows = {
        state.rank: [op for op in state.collectives[group.name] if first <= op.sequence <= last] for state in members
    }
    numbers = [list(map(_sequence, row)) for row in rows.values()]
    wanted = set(numbers[0]) - _rare_barriers(members[0], rows[members[0].rank])
    if any(row != numbers[0] for row in numbers) or len(wanted) < len(numbers[0]):
        wanted = wanted.intersection(*numbers)
        rows = {
            rank: list({op.sequence: op for op in row if op.sequence in wanted}.values()) for rank, row in rows.items()
        }
    return rows if wanted else {}


def _rare_barriers(state: RankState, operations: Sequence[Operation]) -> set[int]:
    """Occasional barriers follow work that one rank does alone, such as saving a checkpoint."""
    calls = {index for index, call in enumerate(state.trace.calls) if "barrier" in call.name}
    barriers = {operation.sequence for operation in operations if operation.call in calls} if calls else set()
    return barriers if 4 * len(barriers) < len(state.trace.operations) else set()


def _read_all(rows: dict[int, list[Operation]], read: "attrgetter[float]") -> list[list[float]]:
    values = [list(map(read, row)) for row in rows.values()]
    return [] if any(None in row for row in values) else values


def _from_durations(group: ProcessGroup, rows: dict[int, list[Operation]]) -> GroupTimings | None:
    if not any(map(_seconds, next(iter(rows.values()))[-2:])):
        return None
    if not (spent := _read_all(rows, _seconds)):
        # The watchdog may not have got to the last ones yet.
        columns = [column for column in zip(*rows.values(), strict=True) if None not in map(_seconds, column)]
        rows = dict(zip(rows, map(list, zip(*columns, strict=True)), strict=False))
        spent = _read_all(rows, _seconds)
    return GroupTimings(group, list(rows), next(iter(rows.values())), spent, on_device=True) if spent else None


def _from_issues(group: ProcessGroup, rows: dict[int, list[Operation]], times: list[list[float]]) -> GroupTimings:
    latest = list(map(max, *times))
    spent = [list(map(sub, latest, row)) for row in times]
    return GroupTimings(group, list(rows), next(iter(rows.values())), spent, on_device=False)


def _clocks_agree(times: list[list[float]]) -> bool:
    return any(max(column) - min(column) <= CLOCK_TOLERANCE_SECONDS for column in zip(*times, strict=True))


def _without_clock_offsets(
    rows: dict[int, list[Operation]], times: list[list[float]], world: World
) -> list[list[float]]:
    """A clock that is ahead looks like a rank that is always late, so a constant delay is treated as a clock offset."""
    if _clocks_agree(times):
        return times
    end_times = _read_all(rows, _ended) if all(row[0].stage is OperationState.FINISHED for row in rows.values()) else []
    reference = end_times or times
    usual = list(map(median, zip(*reference, strict=True)))
    leads = [sorted(map(sub, row, usual)) for row in reference]
    # All members finish a collective together.
    offsets = [lead[len(lead) // (2 if end_times else 10)] for lead in leads]
    clocks = [world.node_of(rank) or rank for rank in rows]
    by_clock = defaultdict(list)
    for clock, offset in zip(clocks, offsets, strict=True):
        by_clock[clock].append(offset)
    shifts = [min(by_clock[clock]) for clock in clocks]
    return [[time - shift for time in row] for row, shift in zip(times, shifts, strict=True)]
