"""What slows a job down: a straggling rank, a process group's communication, or both."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import median, median_low
from typing import NamedTuple

from attribution.ranks.picture import RankProblem
from attribution.ranks.stragglers import find_stragglers
from attribution.ranks.timings import Delay, GroupTimings, group_timings
from attribution.ranks.world import ProcessGroup, World

# Groups of one kind differ in where their members run, so a group may differ more from its peers than from its past.
SLOW_AGAINST_PEERS, SLOW_AGAINST_PAST = 2.0, 1.5
MIN_TRANSFERS = 3
MIN_TIME_SHARE = 0.05
MIN_EXTRA_SECONDS = 0.001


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
    timings = group_timings(world)
    stragglers, slow_groups = find_stragglers(timings, world), _slow_groups(timings, world)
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
