"""The ranks that hold the others up.

The last rank to enter a collective waits least, and a rank that is late only because it waited for another has waited
as long as the rest. So a straggler is a rank that, over all its groups, waits less than the ranks with the same work.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from operator import sub
from statistics import median, median_high, median_low

from attribution.ranks.timings import Delay, GroupTimings
from attribution.ranks.world import ProcessGroup, RankState, World

# A rank is slow if it costs this share of the job's time in each third of a period that runs to the trace's end.
SHARE_ON_DEVICE, SHARE_BY_ISSUE = 0.05, 0.10
SHARE_OF_WAITS = 0.5  # where the job's time is unknown
PARTS = 3
TAIL_DIVISORS = (1, 2, 4, 8)  # the periods tried: the whole trace, its last half, and so on
MIN_WAITS_PER_PART, MIN_WAITS_PER_SHORT_PART = 3, 4
# A busy host delays a rank by less than this, in each part.
MIN_DELAY_SECONDS = 0.05
MIN_DEVIATIONS = 5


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


@dataclass
class Stragglers:
    slow: list[int]
    group_only: bool
    lateness: dict[int, float]
    delay: Delay


def find_stragglers(timings: Sequence[GroupTimings], world: World) -> Stragglers:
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
