"""How long each rank spent in each collective that all its members finished. The one that comes last waits least."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter, sub
from statistics import median

from attribution.ranks.layout import Layout, Standing, Team
from attribution.ranks.traces import Operation, Stage

# Ranks start up at their own pace.
WARM_UP = 3
# Ranks that ever arrive this close together have clocks that agree.
CLOCKS_AGREE = 0.02

_issued, _ended, _seconds, _sequence = map(attrgetter, ("issued", "ended", "seconds", "sequence"))


@dataclass
class Table:
    """One group's collectives, oldest first."""

    team: Team
    ranks: list[int]
    operations: list[Operation]  # as the first of `ranks` recorded them
    spent: list[list[float]]  # for each rank, the seconds in each
    on_device: bool  # measured there, with the transfer; else it is the time from its own issue to the last member's


def tabulate(layout: Layout) -> list[Table]:
    shared = {team: rows for team in layout.teams.values() if (rows := _shared_operations(team, layout))}
    timed = {team: table for team, rows in shared.items() if (table := _from_durations(team, rows))}
    if 2 * len(timed) > len(shared):
        return list(timed.values())
    issues = {team: _column(rows, _issued) for team, rows in shared.items()}
    usable = {team: times for team, times in issues.items() if times}
    all_agree = any(len(times) == len(layout.standings) and _agree(times) for times in usable.values())
    return [
        _from_issues(team, shared[team], times if all_agree else _on_one_clock(shared[team], times, layout))
        for team, times in usable.items()
    ]


def _shared_operations(team: Team, layout: Layout) -> dict[int, list[Operation]]:
    members = [layout.standings[rank] for rank in team.members if rank in layout.standings]
    if len(members) < 2 or not all(team.name in one.collectives for one in members):
        return {}
    first = max(WARM_UP + 1, *(one.collectives[team.name][0].sequence for one in members))
    last = min(one.finished[team.name] for one in members)
    rows = {one.rank: [o for o in one.collectives[team.name] if first <= o.sequence <= last] for one in members}
    numbers = [list(map(_sequence, row)) for row in rows.values()]
    wanted = set(numbers[0]) - _rare_barriers(members[0], rows[members[0].rank])
    if any(row != numbers[0] for row in numbers) or len(wanted) < len(numbers[0]):
        wanted = wanted.intersection(*numbers)
        rows = {rank: list({o.sequence: o for o in row if o.sequence in wanted}.values()) for rank, row in rows.items()}
    return rows if wanted else {}


def _rare_barriers(standing: Standing, operations: Sequence[Operation]) -> set[int]:
    """They follow what one rank does alone, such as saving a checkpoint."""
    calls = {index for index, call in enumerate(standing.trace.calls) if "barrier" in call.name}
    barriers = {operation.sequence for operation in operations if operation.call in calls} if calls else set()
    return barriers if 4 * len(barriers) < len(standing.trace.operations) else set()


def _column(rows: dict[int, list[Operation]], read: "attrgetter[float]") -> list[list[float]]:
    values = [list(map(read, row)) for row in rows.values()]
    return [] if any(None in row for row in values) else values


def _from_durations(team: Team, rows: dict[int, list[Operation]]) -> Table | None:
    if not any(map(_seconds, next(iter(rows.values()))[-2:])):
        return None
    if not (spent := _column(rows, _seconds)):
        # The watchdog may not have got to the last ones yet.
        columns = [column for column in zip(*rows.values(), strict=True) if None not in map(_seconds, column)]
        rows = dict(zip(rows, map(list, zip(*columns, strict=True)), strict=False))
        spent = _column(rows, _seconds)
    return Table(team, list(rows), next(iter(rows.values())), spent, on_device=True) if spent else None


def _from_issues(team: Team, rows: dict[int, list[Operation]], times: list[list[float]]) -> Table:
    latest = list(map(max, *times))
    spent = [list(map(sub, latest, row)) for row in times]
    return Table(team, list(rows), next(iter(rows.values())), spent, on_device=False)


def _agree(times: list[list[float]]) -> bool:
    return any(max(column) - min(column) <= CLOCKS_AGREE for column in zip(*times, strict=True))


def _on_one_clock(rows: dict[int, list[Operation]], times: list[list[float]], layout: Layout) -> list[list[float]]:
    """A clock that is ahead looks like a rank that is always late. What never goes away is put down to the clock."""
    if _agree(times):
        return times
    ends = _column(rows, _ended) if all(row[0].stage is Stage.FINISHED for row in rows.values()) else []
    marks = ends or times
    usual = list(map(median, zip(*marks, strict=True)))
    leads = [sorted(map(sub, row, usual)) for row in marks]
    # All members finish a collective together.
    offsets = [lead[len(lead) // (2 if ends else 10)] for lead in leads]
    clocks = [layout.node_of(rank) or rank for rank in rows]
    by_clock = defaultdict(list)
    for clock, offset in zip(clocks, offsets, strict=True):
        by_clock[clock].append(offset)
    shifts = [min(by_clock[clock]) for clock in clocks]
    return [[time - shift for time in row] for row, shift in zip(times, shifts, strict=True)]
