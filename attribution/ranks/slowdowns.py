"""What slows a job down: a straggling rank, a process group's communication, or both.

The last rank to enter a collective waits least, and a rank that is late only because it waited for another has waited
as long as the rest. So a straggler is a rank that, over all its groups, waits less than the ranks with the same work.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, sub
from statistics import median, median_high, median_low
from typing import NamedTuple

from attribution.ranks.picture import RankProblem
from attribution.ranks.traces import Operation, OperationState
from attribution.ranks.world import ProcessGroup, RankState, World

# Ranks start up at different speeds, so the first collectives are left out.
WARM_UP_COLLECTIVES = 3
# Ranks that ever arrive this close together have clocks that agree.
CLOCK_TOLERANCE_SECONDS = 0.02

_issued, _ended, _seconds, _sequence = map(attrgetter, ("issued", "ended", "seconds", "sequence"))

# A rank is slow if it costs this share of the job's time in each third of a period that runs to the trace's end.
SHARE_ON_DEVICE, SHARE_BY_ISSUE = 0.05, 0.10
SHARE_OF_WAITS = 0.5  # where the job's time is unknown
PARTS = 3
TAIL_DIVISORS = (1, 2, 4, 8)  # the periods tried: the whole trace, its last half, and so on
MIN_WAITS_PER_PART, MIN_WAITS_PER_SHORT_PART = 3, 4
# A busy host delays a rank by less than this, in each part.
MIN_DELAY_SECONDS = 0.05
MIN_DEVIATIONS = 5

# Groups of one kind differ in where their members run, so a group may differ more from its peers than from its past.
SLOW_AGAINST_PEERS, SLOW_AGAINST_PAST = 2.0, 1.5
MIN_TRANSFERS = 3
MIN_TIME_SHARE = 0.05
MIN_EXTRA_SECONDS = 0.001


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


@dataclass
class WaitTimes:
    """One rank's waiting times: a series for each of its groups, oldest first."""

    rank: int
    role: Hashable
    span: float | None  # the seconds that they cover
    share: float
    series: dict[str, list[float]] = field(default_factory=dict)
    is_partial: bool = False  # the rank also waits in operations whose times are unknown

    def parts(self, divisor: int) -> list[float]:
        sums = [0.0] * PARTS
        for waits in self.series.values():
            size = len(waits) / divisor / PARTS
            for part in range(PARTS):
                start, stop = (round(len(waits) - (PARTS - edge) * size) for edge in (part, part + 1))
                sums[part] += sum(waits[start:stop])
        return sums


class Delay(NamedTuple):
    """The time that a slowdown cost while the traces were recorded."""

    seconds: float = 0
    span: float = 0  # the seconds that the traces cover; 0 if that is unknown
    throughout: bool = False  # the job was already slow when the traces began

    @property
    def share(self) -> float:
        return min(1, self.seconds / self.span) if self.span else 0


@dataclass
class Stragglers:
    slow: list[int]
    group_only: bool
    lateness: dict[int, float]
    delay: Delay


class SlowGroup(NamedTuple):
    group: ProcessGroup
    operation: str
    seconds: float
    usual: float
    delay: Delay


class Slowdown(NamedTuple):
    problem: RankProblem
    ranks: Sequence[int]  # the culprits, or with `group_only` the candidates
    group_only: bool
    groups: Sequence[SlowGroup]
    delay: Delay


def find_slowdown(world: World) -> tuple[Slowdown | None, dict[int, float]]:
    """Return the slowdown, if any, and the seconds by which each rank is typically late."""
    timings = _group_timings(world)
    stragglers, slow_groups = _find_stragglers(timings, world), _slow_groups(timings, world)
    if stragglers.slow:
        problem = RankProblem.SLOW_MIXED if slow_groups else RankProblem.SLOW_COMPUTE
        found = Slowdown(problem, stragglers.slow, stragglers.group_only, slow_groups, stragglers.delay)
        return found, stragglers.lateness
    if not slow_groups:
        return None, stragglers.lateness
    memberships = {frozenset(slow_group.group.members) for slow_group in slow_groups}
    # A rank's own link slows every group that it is in.
    common = frozenset.intersection(*memberships)
    narrowed = bool(common) and common not in memberships
    ranks = sorted(common or frozenset.union(*memberships))
    # Groups transfer at the same time, so their delays do not add up.
    delay = max(slow_group.delay for slow_group in slow_groups)
    return Slowdown(RankProblem.SLOW_COMMUNICATION, ranks, not narrowed, slow_groups, delay), stragglers.lateness


def _group_timings(world: World) -> list[GroupTimings]:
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


def _find_stragglers(timings: Sequence[GroupTimings], world: World) -> Stragglers:
    all_waits = _waits_from_steps(world) or _waits_from_collectives(timings, world)
    by_role: dict[Hashable, list[WaitTimes]] = defaultdict(list)
    by_primary_group: dict[tuple[Hashable, ProcessGroup | None], list[WaitTimes]] = defaultdict(list)
    for rank_waits in all_waits:
        primary = world.primary_group_of(rank_waits.rank)
        by_primary_group[rank_waits.role, primary].append(rank_waits)
        by_role[(rank_waits.role, primary) if rank_waits.is_partial else rank_waits.role].append(rank_waits)
    slow: dict[int, float] = {}
    lateness: dict[int, float] = {}
    for peers in by_role.values():
        found, late = _compare_peers(peers)
        slow |= _without_heavy_stages(found, peers, world)
        lateness |= late
    for (role, primary), group_peers in by_primary_group.items():
        if len(group_peers) < len(by_role.get(role, ())) and (found := _compare_peers(group_peers)[0]):
            # If the groups' traces cover different times, the peers of a slow rank can look slow too.
            slow = {rank: late for rank, late in slow.items() if not primary or rank not in primary.members} | found
    slow = {rank: late for rank, late in slow.items() if not _may_wait_for_missing_rank(rank, world)}
    untimed_groups = {
        world.primary_group_of(rank_waits.rank)
        for rank_waits in all_waits
        if rank_waits.rank in slow and _may_have_untimed_waits(rank_waits, world)
    }
    upstream = {
        other
        for rank_waits in all_waits
        if rank_waits.is_partial and rank_waits.rank in slow
        for other in _pipeline_members(rank_waits.rank, world)
    }
    unsure = (
        bool(upstream)
        or (len(untimed_groups) > 1 and _share_a_pipeline(slow, world))
        or _are_one_subgroup(slow, timings, world)
    )
    delays = [delay for peers in by_primary_group.values() if (delay := _delay_among(peers, slow))]
    delays = delays or [delay for peers in by_role.values() if (delay := _delay_among(peers, slow))]
    return Stragglers(sorted({*slow, *upstream}), unsure, lateness | slow, max(delays, default=Delay()))


def _delay_among(peers: Sequence[WaitTimes], slow: Collection[int]) -> Delay | None:
    """How much longer the other ranks waited than the slowest. The job waits for all slow ranks at once."""
    late = [rank_waits.parts(1) for rank_waits in peers if rank_waits.rank in slow]
    others = [rank_waits for rank_waits in peers if rank_waits.rank not in slow]
    if not (late and others):
        return None
    usual = [median(column) for column in zip(*(rank_waits.parts(1) for rank_waits in others), strict=True)]
    lost = list(map(sub, usual, min(late, key=sum)))
    span = median(rank_waits.span or 0.0 for rank_waits in others)
    return Delay(max(0.0, sum(lost)), span, lost[0] >= 0.8 * lost[-1])


def _waits_from_steps(world: World) -> list[WaitTimes]:
    """More compute time in a step means less waiting. Only the steps that all ranks report are compared."""
    traces = {rank: state.trace for rank, state in world.states.items() if state.trace.steps}
    shared = set.intersection(*({step.step for step in trace.steps} for trace in traces.values())) if traces else set()
    all_waits = []
    for rank, trace in traces.items() if shared else ():
        steps = [step for step in trace.steps if step.step in shared]
        span = sum(step.own + step.wait for step in steps)
        all_waits.append(WaitTimes(rank, trace.role, span, SHARE_BY_ISSUE, {"": [-step.own for step in steps]}))
    return all_waits


def _waits_from_collectives(timings: Sequence[GroupTimings], world: World) -> list[WaitTimes]:
    joined: dict[int, list[tuple[GroupTimings, list[float]]]] = defaultdict(list)
    for timing in timings:
        for rank, spent in zip(timing.ranks, timing.spent, strict=True):
            joined[rank].append((timing, spent))
    all_waits = []
    for rank, own in sorted(joined.items()):
        state, on_device = world.states[rank], own[0][0].on_device
        transfers = [operation.seconds for operation in state.p2p_operations if operation.seconds is not None]
        is_partial = state.trace.hides_transfers or (bool(state.p2p_operations) and not (on_device and transfers))
        kinds = sorted({(timing.group.description, timing.group.size) for timing, _ in own})
        primary = world.primary_group_of(rank)
        series = {timing.group.name: spent for timing, spent in own if not is_partial or timing.group is primary}
        series |= {} if is_partial else {"": transfers}
        role = (state.trace.role, _pipeline_stage(state, world), () if is_partial else tuple(kinds))
        span = _span(own)
        all_waits.append(
            WaitTimes(rank, role, span, SHARE_ON_DEVICE if on_device else SHARE_BY_ISSUE, series, is_partial)
        )
    return all_waits


def _span(own: Sequence[tuple[GroupTimings, list[float]]]) -> float | None:
    """The longest time that the shared collectives of any of a rank's groups cover."""
    span = max(0.0, *(timing.span for timing, _ in own))
    in_collectives = sum(sum(spent) for timing, spent in own if timing.on_device)
    # Inspector may write all its records at once.
    return span if span > in_collectives / 2 else None


def _pipeline_stage(state: RankState, world: World) -> int | None:
    """The rank's stage in its pipeline, measured in the distance that its sends travel."""
    call = next((call for call in state.trace.calls if call.peer is not None), None)
    if call is None or call.peer is None:
        return None
    group = world.groups[call.group]
    reported = next(status.position for status in state.trace.groups if status.name == call.group)
    if reported is None and not (group.members_known and state.rank in group.members):
        return None
    position = group.members.index(state.rank) if reported is None else reported
    peers = (other.peer for other in state.trace.calls if other.peer is not None and other.group == call.group)
    return position // min((abs(peer - position) for peer in peers if peer != position), default=1)


def _compare_peers(peers: Sequence[WaitTimes]) -> tuple[dict[int, float], dict[int, float]]:
    """Return the typical lateness of the slow ranks, and that of all the ranks."""
    count = min(sum(map(len, rank_waits.series.values())) for rank_waits in peers)
    if len(peers) < 2 or count < PARTS * MIN_WAITS_PER_PART:
        return {}, {}
    overall: dict[int, float] = {}
    for divisor in (n for n in TAIL_DIVISORS if n == 1 or count >= n * PARTS * MIN_WAITS_PER_SHORT_PART):
        parts = [rank_waits.parts(divisor) for rank_waits in peers]
        usual = [median_high(column) for column in zip(*parts, strict=True)]
        spreads = [
            median_low([abs(wait - usual[part]) for wait in column])
            for part, column in enumerate(zip(*parts, strict=True))
        ]
        span = median(rank_waits.span or 0.0 for rank_waits in peers) / divisor / PARTS
        thresholds = [
            max(peers[0].share * span if span else SHARE_OF_WAITS * wait, MIN_DEVIATIONS * spread, MIN_DELAY_SECONDS)
            for wait, spread in zip(usual, spreads, strict=True)
        ]
        saved = {rank_waits.rank: sum(usual) - sum(own) for rank_waits, own in zip(peers, parts, strict=True)}
        # Once one rank is over the threshold, the ranks that are close to it count as slow too.
        nearness = {
            rank_waits.rank: min(
                (wait - mine) / threshold for wait, mine, threshold in zip(usual, own, thresholds, strict=True)
            )
            for rank_waits, own in zip(peers, parts, strict=True)
        }
        slow = [rank for rank, near in nearness.items() if near >= 0.5] if max(nearness.values()) >= 1 else []
        if slow or not overall:
            times = _times_late(peers, saved, divisor)
            overall = {rank: max(0.0, seconds) / times for rank, seconds in saved.items()}
        if slow:
            worst = max(saved[rank] for rank in slow)
            return {rank: overall[rank] for rank in slow if 2 * saved[rank] >= worst}, overall
    return {}, overall


def _times_late(peers: Sequence[WaitTimes], saved: dict[int, float], divisor: int) -> int:
    """How often a typical rank had a long wait."""
    typical = sorted(peers, key=lambda rank_waits: (saved[rank_waits.rank], rank_waits.rank))[(len(peers) - 1) // 2]
    waits = sorted(
        wait for series in typical.series.values() for wait in series[len(series) - len(series) // divisor :]
    )
    if not waits or waits[-1] <= 0:
        return max(1, len(waits))  # these are steps, and every step counts
    return sum(2 * wait >= waits[-3:][0] for wait in waits)


def _without_heavy_stages(slow: dict[int, float], peers: Sequence[WaitTimes], world: World) -> dict[int, float]:
    """Whole groups that are late together just have more work, unless they are as few as one node's ranks."""
    primary_groups = {group for rank in slow if (group := world.primary_group_of(rank))}
    whole = [group for group in primary_groups if all(rank in slow for rank in group.members)]
    members = {rank for group in whole for rank in group.members}
    nodes = set(map(world.node_of, members))
    is_few = 4 * len(members) <= len(peers) and (len(whole) == 1 or (len(nodes) == 1 and None not in nodes))
    return slow if is_few else {rank: late for rank, late in slow.items() if rank not in members}


def _may_wait_for_missing_rank(rank: int, world: World) -> bool:
    """Time spent waiting for a close peer whose dump is missing looks like the rank's own compute time."""
    primary = world.primary_group_of(rank)
    if not world.missing or world.states[rank].trace.steps:
        return False
    is_alone = any(len(group.members) == 1 and not group.members_known for group in world.groups_of(rank))
    return is_alone or bool(primary and primary.size < world.size and not world.missing.isdisjoint(primary.members))


def _may_have_untimed_waits(rank_waits: WaitTimes, world: World) -> bool:
    """NCCL Inspector records sends and receives only in its newer versions."""
    state = world.states[rank_waits.rank]
    return rank_waits.is_partial or (state.trace.only_finished and not state.p2p_operations)


def _pipeline_members(rank: int, world: World) -> Collection[int]:
    """With no collectives between a rank's receives, a delay in any stage of its pipeline looks like its own."""
    state, primary = world.states[rank], world.primary_group_of(rank)
    if not primary or len(state.collectives.get(primary.name, ())) >= len(state.p2p_operations) / 2:
        return ()
    return world.groups[state.call(state.p2p_operations[0]).group].members


def _are_one_subgroup(slow: Collection[int], timings: Sequence[GroupTimings], world: World) -> bool:
    """Without durations, a group with slow communication looks like ranks that are all late afterwards."""
    groups = (timing.group for timing in timings if not timing.on_device and len(timing.ranks) == len(slow))
    return any(
        set(group.members) == set(slow) and world.primary_group_of(group.members[0]) is not group for group in groups
    )


def _share_a_pipeline(slow: Collection[int], world: World) -> bool:
    """Whether one slow rank may be late only because it waited for another's send."""
    if not all(world.states[rank].p2p_operations for rank in slow):
        return True
    pipelines = [group for rank in slow for group in world.groups_of(rank) if group.has_p2p]
    return len(set(pipelines)) < len(pipelines)


def _slow_groups(timings: Sequence[GroupTimings], world: World) -> list[SlowGroup]:
    """The last member to enter a collective waits for nobody, so its time is the time of the transfer itself."""
    kinds: dict[Hashable, list[tuple[GroupTimings, str, list[float]]]] = defaultdict(list)
    for timing in (timing for timing in timings if timing.on_device):
        by_call = defaultdict(list)
        for operation, seconds in zip(timing.operations, map(min, *timing.spent), strict=True):
            by_call[operation.call].append(seconds)
        nodes = len(set(map(world.node_of, timing.ranks)))
        for index, times in by_call.items():
            call = world.states[timing.ranks[0]].trace.calls[index]
            if call.shape and len(times) >= MIN_TRANSFERS:
                kinds[timing.group.description, timing.group.size, nodes, call.name, call.shape].append(
                    (timing, call.name, times)
                )
    slow: dict[ProcessGroup, SlowGroup] = {}
    for similar in kinds.values():
        recent = [median(times[-max(MIN_TRANSFERS, len(times) // 4) :]) for _, _, times in similar]
        peers = median_low(recent)
        for (timing, name, times), now in zip(similar, recent, strict=True):
            past = median(times[: len(times) // 4]) if len(times) >= 4 * MIN_TRANSFERS else now
            usual = past if now >= SLOW_AGAINST_PAST * past else peers if now >= SLOW_AGAINST_PEERS * peers else now
            covered = max(timing.span, sum(timing.spent[0]))
            if now - usual >= MIN_EXTRA_SECONDS and (now - usual) * len(times) >= MIN_TIME_SHARE * covered:
                delay = Delay(
                    max(0.0, sum(times) - usual * len(times)), timing.span if timing.span >= covered / 2 else 0
                )
                slow.setdefault(timing.group, SlowGroup(timing.group, name, now, usual, delay))
    return sorted(slow.values(), key=lambda slow_group: (slow_group.usual - slow_group.seconds, slow_group.group.name))
