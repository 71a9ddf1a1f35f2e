"""Naming what slows a job: a rank's own work, a group's transfers, or both."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, sub
from statistics import median, median_high, median_low
from typing import NamedTuple

from attribution.ranks.picture import RankProblem
from attribution.ranks.traces import Operation, OperationState
from attribution.ranks.world import ProcessGroup, RankState, World

# Ranks start up at their own pace.
WARM_UP = 3
# Ranks that ever arrive this close together have clocks that agree.
CLOCKS_AGREE = 0.02

_issued, _ended, _seconds, _sequence = map(attrgetter, ("issued", "ended", "seconds", "sequence"))

# A rank is slow if it costs this share of the job's time in each third of a stretch that runs to the record's end.
SHARE_ON_DEVICE, SHARE_BY_ISSUE = 0.05, 0.10
SHARE_OF_WAITS = 0.5  # where the job's time is unknown
PARTS = 3
STRETCHES = (1, 2, 4, 8)  # all of the record, its last half, and so on
FEWEST_IN_A_PART, FEWEST_IN_A_SHORT_PART = 3, 4
# A busy host delays a rank by less than this, in each part.
MIN_DELAY_SECONDS = 0.05
SPREADS = 5

# Groups of one kind differ in where their members lie, so they get more leeway than a group does against its own past.
TIMES_ITS_PEERS, TIMES_ITS_PAST = 2.0, 1.5
FEWEST_TRANSFERS = 3
LEAST_SHARE = 0.05
MIN_EXTRA_SECONDS = 0.001


@dataclass
class GroupTimings:
    """One group's collectives, oldest first."""

    team: ProcessGroup
    ranks: list[int]
    operations: list[Operation]  # as the first of `ranks` recorded them
    spent: list[list[float]]  # for each rank, the seconds in each
    on_device: bool  # measured there, with the transfer; else it is the time from its own issue to the last member's


def tabulate(layout: World) -> list[GroupTimings]:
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


def _shared_operations(team: ProcessGroup, layout: World) -> dict[int, list[Operation]]:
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


def _rare_barriers(standing: RankState, operations: Sequence[Operation]) -> set[int]:
    """They follow what one rank does alone, such as saving a checkpoint."""
    calls = {index for index, call in enumerate(standing.trace.calls) if "barrier" in call.name}
    barriers = {operation.sequence for operation in operations if operation.call in calls} if calls else set()
    return barriers if 4 * len(barriers) < len(standing.trace.operations) else set()


def _column(rows: dict[int, list[Operation]], read: "attrgetter[float]") -> list[list[float]]:
    values = [list(map(read, row)) for row in rows.values()]
    return [] if any(None in row for row in values) else values


def _from_durations(team: ProcessGroup, rows: dict[int, list[Operation]]) -> GroupTimings | None:
    if not any(map(_seconds, next(iter(rows.values()))[-2:])):
        return None
    if not (spent := _column(rows, _seconds)):
        # The watchdog may not have got to the last ones yet.
        columns = [column for column in zip(*rows.values(), strict=True) if None not in map(_seconds, column)]
        rows = dict(zip(rows, map(list, zip(*columns, strict=True)), strict=False))
        spent = _column(rows, _seconds)
    return GroupTimings(team, list(rows), next(iter(rows.values())), spent, on_device=True) if spent else None


def _from_issues(team: ProcessGroup, rows: dict[int, list[Operation]], times: list[list[float]]) -> GroupTimings:
    latest = list(map(max, *times))
    spent = [list(map(sub, latest, row)) for row in times]
    return GroupTimings(team, list(rows), next(iter(rows.values())), spent, on_device=False)


def _agree(times: list[list[float]]) -> bool:
    return any(max(column) - min(column) <= CLOCKS_AGREE for column in zip(*times, strict=True))


def _on_one_clock(rows: dict[int, list[Operation]], times: list[list[float]], layout: World) -> list[list[float]]:
    """A clock that is ahead looks like a rank that is always late. What never goes away is put down to the clock."""
    if _agree(times):
        return times
    ends = _column(rows, _ended) if all(row[0].stage is OperationState.FINISHED for row in rows.values()) else []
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


@dataclass
class WaitTimes:
    """One rank's waits: a series for each of its groups, each oldest first."""

    rank: int
    role: Hashable
    span: float | None  # the seconds that they cover
    share: float
    series: dict[str, list[float]] = field(default_factory=dict)
    blind: bool = False  # it also waits where the time is not known

    def parts(self, stretch: int) -> list[float]:
        sums = [0.0] * PARTS
        for waits in self.series.values():
            size = len(waits) / stretch / PARTS
            for part in range(PARTS):
                start, stop = (round(len(waits) - (PARTS - edge) * size) for edge in (part, part + 1))
                sums[part] += sum(waits[start:stop])
        return sums


@dataclass
class Stragglers:
    slow: list[int]
    group_only: bool
    lateness: dict[int, float]


def find_stragglers(tables: Sequence[GroupTimings], layout: World) -> Stragglers:
    paces = _of_steps(layout) or _of_collectives(tables, layout)
    by_role: dict[Hashable, list[WaitTimes]] = defaultdict(list)
    by_home: dict[tuple[Hashable, ProcessGroup | None], list[WaitTimes]] = defaultdict(list)
    for pace in paces:
        home = layout.home_of(pace.rank)
        by_home[pace.role, home].append(pace)
        by_role[(pace.role, home) if pace.blind else pace.role].append(pace)
    slow: dict[int, float] = {}
    lateness: dict[int, float] = {}
    for peers in by_role.values():
        found, late = _compare(peers)
        slow |= _without_stages(found, peers, layout)
        lateness |= late
    for (role, home), mates in by_home.items():
        if len(mates) < len(by_role.get(role, ())) and (found := _compare(mates)[0]):
            # Where the groups' records cover different times, the mates of a slow rank can look slow too.
            slow = {rank: late for rank, late in slow.items() if not home or rank not in home.members} | found
    slow = {rank: late for rank, late in slow.items() if not _may_wait_for_the_unheard(rank, layout)}
    blind = {layout.home_of(pace.rank) for pace in paces if pace.rank in slow and _may_be_blind(pace, layout)}
    upstream = {mate for pace in paces if pace.blind and pace.rank in slow for mate in _upstream(pace.rank, layout)}
    unsure = bool(upstream) or (len(blind) > 1 and _share_a_pipeline(slow, layout)) or _met_last(slow, tables, layout)
    return Stragglers(sorted({*slow, *upstream}), unsure, lateness | slow)


def _of_steps(layout: World) -> list[WaitTimes]:
    """More time of its own is less time waiting. Only the steps that all ranks report are compared."""
    traces = {rank: one.trace for rank, one in layout.standings.items() if one.trace.steps}
    shared = set.intersection(*({step.step for step in trace.steps} for trace in traces.values())) if traces else set()
    paces = []
    for rank, trace in traces.items() if shared else ():
        steps = [step for step in trace.steps if step.step in shared]
        span = sum(step.own + step.wait for step in steps)
        paces.append(WaitTimes(rank, trace.role, span, SHARE_BY_ISSUE, {"": [-step.own for step in steps]}))
    return paces


def _of_collectives(tables: Sequence[GroupTimings], layout: World) -> list[WaitTimes]:
    joined: dict[int, list[tuple[GroupTimings, list[float]]]] = defaultdict(list)
    for table in tables:
        for rank, spent in zip(table.ranks, table.spent, strict=True):
            joined[rank].append((table, spent))
    paces = []
    for rank, own in sorted(joined.items()):
        standing, on_device = layout.standings[rank], own[0][0].on_device
        transfers = [operation.seconds for operation in standing.transfers if operation.seconds is not None]
        blind = standing.trace.hides_transfers or (bool(standing.transfers) and not (on_device and transfers))
        kinds = sorted({(table.team.description, table.team.size) for table, _ in own})
        home = layout.home_of(rank)
        series = {table.team.name: spent for table, spent in own if not blind or table.team is home}
        series |= {} if blind else {"": transfers}
        role = (standing.trace.role, _stage_of(standing, layout), () if blind else tuple(kinds))
        span = _span(own)
        paces.append(WaitTimes(rank, role, span, SHARE_ON_DEVICE if on_device else SHARE_BY_ISSUE, series, blind))
    return paces


def _span(own: Sequence[tuple[GroupTimings, list[float]]]) -> float | None:
    """The longest that any of its groups' shared collectives took, from first to last."""
    spans = [0.0]
    for table, _ in own:
        first, last = (o.issued or o.ended or 0.0 for o in (table.operations[0], table.operations[-1]))
        spans.append(last - first if first and last else 0.0)
    in_collectives = sum(sum(spent) for table, spent in own if table.on_device)
    # Inspector may write all its records at once.
    return max(spans) if max(spans) > in_collectives / 2 else None


def _stage_of(standing: RankState, layout: World) -> int | None:
    """Its place along the pipeline, in steps the size of its sends."""
    call = next((call for call in standing.trace.calls if call.peer is not None), None)
    if call is None or call.peer is None:
        return None
    team = layout.teams[call.group]
    told = next(group.position for group in standing.trace.groups if group.name == call.group)
    if told is None and not (team.closed and standing.rank in team.members):
        return None
    position = team.members.index(standing.rank) if told is None else told
    peers = (other.peer for other in standing.trace.calls if other.peer is not None and other.group == call.group)
    return position // min((abs(peer - position) for peer in peers if peer != position), default=1)


def _compare(peers: Sequence[WaitTimes]) -> tuple[dict[int, float], dict[int, float]]:
    """The slow ones and everyone, each with how late it typically is."""
    count = min(sum(map(len, pace.series.values())) for pace in peers)
    if len(peers) < 2 or count < PARTS * FEWEST_IN_A_PART:
        return {}, {}
    overall: dict[int, float] = {}
    for stretch in (one for one in STRETCHES if one == 1 or count >= one * PARTS * FEWEST_IN_A_SHORT_PART):
        parts = [pace.parts(stretch) for pace in peers]
        usual = [median_high(column) for column in zip(*parts, strict=True)]
        spreads = [
            median_low([abs(wait - usual[part]) for wait in column])
            for part, column in enumerate(zip(*parts, strict=True))
        ]
        span = median(pace.span or 0.0 for pace in peers) / stretch / PARTS
        bars = [
            max(peers[0].share * span if span else SHARE_OF_WAITS * wait, SPREADS * spread, MIN_DELAY_SECONDS)
            for wait, spread in zip(usual, spreads, strict=True)
        ]
        spared = {pace.rank: sum(usual) - sum(own) for pace, own in zip(peers, parts, strict=True)}
        # Once one is over the bar, those that are nearly so are like it.
        nearness = {
            pace.rank: min((wait - mine) / bar for wait, mine, bar in zip(usual, own, bars, strict=True))
            for pace, own in zip(peers, parts, strict=True)
        }
        slow = [rank for rank, near in nearness.items() if near >= 0.5] if max(nearness.values()) >= 1 else []
        if slow or not overall:
            times = _times_late(peers, spared, stretch)
            overall = {rank: max(0.0, seconds) / times for rank, seconds in spared.items()}
        if slow:
            worst = max(spared[rank] for rank in slow)
            return {rank: overall[rank] for rank in slow if 2 * spared[rank] >= worst}, overall
    return {}, overall


def _times_late(peers: Sequence[WaitTimes], spared: dict[int, float], stretch: int) -> int:
    """How often a typical rank had one of its long waits."""
    typical = sorted(peers, key=lambda pace: (spared[pace.rank], pace.rank))[(len(peers) - 1) // 2]
    waits = sorted(wait for one in typical.series.values() for wait in one[len(one) - len(one) // stretch :])
    if not waits or waits[-1] <= 0:
        return max(1, len(waits))  # of steps, each of which counts
    return sum(2 * wait >= waits[-3:][0] for wait in waits)


def _without_stages(slow: dict[int, float], peers: Sequence[WaitTimes], layout: World) -> dict[int, float]:
    """Whole groups that are late together do more work than the rest, unless they are as few as a node's."""
    homes = {home for rank in slow if (home := layout.home_of(rank))}
    whole = [home for home in homes if all(rank in slow for rank in home.members)]
    members = {rank for home in whole for rank in home.members}
    nodes = set(map(layout.node_of, members))
    is_few = 4 * len(members) <= len(peers) and (len(whole) == 1 or (len(nodes) == 1 and None not in nodes))
    return slow if is_few else {rank: late for rank, late in slow.items() if rank not in members}


def _may_wait_for_the_unheard(rank: int, layout: World) -> bool:
    """The time that it spent waiting for a close peer whose dump is missing looks like its own."""
    home = layout.home_of(rank)
    if not layout.unheard or layout.standings[rank].trace.steps:
        return False
    is_alone = any(len(team.members) == 1 and not team.closed for team in layout.teams_of(rank))
    return is_alone or bool(home and home.size < layout.size and not layout.unheard.isdisjoint(home.members))


def _may_be_blind(pace: WaitTimes, layout: World) -> bool:
    """Inspector records sends and receives only in its newer versions."""
    standing = layout.standings[pace.rank]
    return pace.blind or (standing.trace.only_finished and not standing.transfers)


def _upstream(rank: int, layout: World) -> Collection[int]:
    """With no collectives between its receives, the delay of any stage of its pipeline looks like its own."""
    standing, home = layout.standings[rank], layout.home_of(rank)
    if not home or len(standing.collectives.get(home.name, ())) >= len(standing.transfers) / 2:
        return ()
    return layout.teams[standing.call(standing.transfers[0]).group].members


def _met_last(slow: Collection[int], tables: Sequence[GroupTimings], layout: World) -> bool:
    """Without durations, a group whose transfer is slow looks like ranks that are all late for their next."""
    teams = (table.team for table in tables if not table.on_device and len(table.ranks) == len(slow))
    return any(set(team.members) == set(slow) and layout.home_of(team.members[0]) is not team for team in teams)


def _share_a_pipeline(slow: Collection[int], layout: World) -> bool:
    """Then one may be late only because it waited for another's send."""
    if not all(layout.standings[rank].transfers for rank in slow):
        return True
    pipelines = [team for rank in slow for team in layout.teams_of(rank) if team.transfers]
    return len(set(pipelines)) < len(pipelines)


class SlowGroup(NamedTuple):
    team: ProcessGroup
    operation: str
    seconds: float
    usual: float


class Slowdown(NamedTuple):
    trouble: RankProblem
    ranks: Sequence[int]  # the culprits, or with `group_only` the candidates
    group_only: bool
    groups: Sequence[SlowGroup]


def find_slowdown(layout: World) -> tuple[Slowdown | None, dict[int, float]]:
    """With the seconds by which each rank is typically late."""
    tables = tabulate(layout)
    stragglers, groups = find_stragglers(tables, layout), _slow_groups(tables, layout)
    if stragglers.slow:
        trouble = RankProblem.SLOW_MIXED if groups else RankProblem.SLOW_COMPUTE
        return Slowdown(trouble, stragglers.slow, stragglers.group_only, groups), stragglers.lateness
    if not groups:
        return None, stragglers.lateness
    memberships = {frozenset(group.team.members) for group in groups}
    # A rank's own link slows every group that it is in.
    common = frozenset.intersection(*memberships)
    narrowed = bool(common) and common not in memberships
    ranks = sorted(common or frozenset.union(*memberships))
    return Slowdown(RankProblem.SLOW_COMMUNICATION, ranks, not narrowed, groups), stragglers.lateness


def _slow_groups(tables: Sequence[GroupTimings], layout: World) -> list[SlowGroup]:
    """The member that comes last waits for nobody, so its time is the transfer's."""
    kinds: dict[Hashable, list[tuple[GroupTimings, str, list[float]]]] = defaultdict(list)
    for table in (table for table in tables if table.on_device):
        by_call = defaultdict(list)
        for operation, seconds in zip(table.operations, map(min, *table.spent), strict=True):
            by_call[operation.call].append(seconds)
        nodes = len(set(map(layout.node_of, table.ranks)))
        for index, times in by_call.items():
            call = layout.standings[table.ranks[0]].trace.calls[index]
            if call.shape and len(times) >= FEWEST_TRANSFERS:
                kinds[table.team.description, table.team.size, nodes, call.name, call.shape].append(
                    (table, call.name, times)
                )
    slow: dict[ProcessGroup, SlowGroup] = {}
    for alike in kinds.values():
        recent = [median(times[-max(FEWEST_TRANSFERS, len(times) // 4) :]) for _, _, times in alike]
        peers = median_low(recent)
        for (table, name, times), now in zip(alike, recent, strict=True):
            past = median(times[: len(times) // 4]) if len(times) >= 4 * FEWEST_TRANSFERS else now
            usual = past if now >= TIMES_ITS_PAST * past else peers if now >= TIMES_ITS_PEERS * peers else now
            if now - usual >= MIN_EXTRA_SECONDS and (now - usual) * len(times) >= LEAST_SHARE * _seconds_covered(table):
                slow.setdefault(table.team, SlowGroup(table.team, name, now, usual))
    return sorted(slow.values(), key=lambda group: (group.usual - group.seconds, group.team.name))


def _seconds_covered(table: GroupTimings) -> float:
    first, last = (one.issued or one.ended or 0.0 for one in (table.operations[0], table.operations[-1]))
    return max(last - first if first else 0.0, sum(table.spent[0]))
