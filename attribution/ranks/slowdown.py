"""Naming what slows a job: a rank's own work, a group's transfers, or both."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import median, median_low
from typing import NamedTuple

from attribution.ranks.layout import Layout, Team
from attribution.ranks.picture import Trouble
from attribution.ranks.stragglers import find_stragglers
from attribution.ranks.timings import Table, tabulate

# Groups of one kind differ in where their members lie, so they get more leeway than a group does against its own past.
TIMES_ITS_PEERS, TIMES_ITS_PAST = 2.0, 1.5
FEWEST_TRANSFERS = 3
LEAST_SHARE = 0.05
LEAST_SECONDS = 0.001


class SlowGroup(NamedTuple):
    team: Team
    operation: str
    seconds: float
    usual: float


class Slowdown(NamedTuple):
    trouble: Trouble
    ranks: Sequence[int]  # the culprits, or with `group_only` the candidates
    group_only: bool
    groups: Sequence[SlowGroup]


def find_slowdown(layout: Layout) -> tuple[Slowdown | None, dict[int, float]]:
    """With the seconds by which each rank is typically late."""
    tables = tabulate(layout)
    stragglers, groups = find_stragglers(tables, layout), _slow_groups(tables, layout)
    if stragglers.slow:
        trouble = Trouble.SLOW_MIXED if groups else Trouble.SLOW_COMPUTE
        return Slowdown(trouble, stragglers.slow, stragglers.group_only, groups), stragglers.lateness
    if not groups:
        return None, stragglers.lateness
    memberships = {frozenset(group.team.members) for group in groups}
    # A rank's own link slows every group that it is in.
    common = frozenset.intersection(*memberships)
    narrowed = bool(common) and common not in memberships
    ranks = sorted(common or frozenset.union(*memberships))
    return Slowdown(Trouble.SLOW_COMMUNICATION, ranks, not narrowed, groups), stragglers.lateness


def _slow_groups(tables: Sequence[Table], layout: Layout) -> list[SlowGroup]:
    """The member that comes last waits for nobody, so its time is the transfer's."""
    kinds: dict[Hashable, list[tuple[Table, str, list[float]]]] = defaultdict(list)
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
    slow: dict[Team, SlowGroup] = {}
    for alike in kinds.values():
        recent = [median(times[-max(FEWEST_TRANSFERS, len(times) // 4) :]) for _, _, times in alike]
        peers = median_low(recent)
        for (table, name, times), now in zip(alike, recent, strict=True):
            past = median(times[: len(times) // 4]) if len(times) >= 4 * FEWEST_TRANSFERS else now
            usual = past if now >= TIMES_ITS_PAST * past else peers if now >= TIMES_ITS_PEERS * peers else now
            if now - usual >= LEAST_SECONDS and (now - usual) * len(times) >= LEAST_SHARE * _seconds_covered(table):
                slow.setdefault(table.team, SlowGroup(table.team, name, now, usual))
    return sorted(slow.values(), key=lambda group: (group.usual - group.seconds, group.team.name))


def _seconds_covered(table: Table) -> float:
    first, last = (one.issued or one.ended or 0.0 for one in (table.operations[0], table.operations[-1]))
    return max(last - first if first else 0.0, sum(table.spent[0]))
