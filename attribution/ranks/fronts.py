"""Where each rank is held up: in its oldest unfinished operation. Later ones show only how far its host ran ahead."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from attribution.ranks.layout import Layout, Standing, Team
from attribution.ranks.traces import Life, Operation, Stage

# Some members can finish these before the others have entered.
ROOTED = re.compile(r"(?i)_?(?:broadcast|reduce|gather|scatter)(?:_oop)?|coalesced")
# A rank can have this many asynchronous collectives fail together.
MOST_IN_FLIGHT = 32


class Head(NamedTuple):
    group: str
    sequence: int
    operation: Operation | None = None  # None when only a counter shows it
    presumed: bool = False  # it is marked as over, but can only have failed


class Fronts:
    def __init__(self, layout: Layout, *, complained: bool) -> None:
        """`complained` says that collectives are known to have failed."""
        self.layout, self._complained = layout, complained
        self.stale = _out_of_date(layout)
        standings = layout.standings.items()
        self.heard = {r: one for r, one in standings if r not in self.stale and one.trace.life is Life.ALIVE}
        self._lowest = {name: self._lowest_issued(team) for name, team in layout.teams.items()}
        self.reached = {name: self._highest_passed(team) for name, team in layout.teams.items()}
        self.unheard = {name: self._unheard_in(team) for name, team in layout.teams.items()}
        self.heads = {rank: list(self._heads_of(one)) for rank, one in self.heard.items()}

    def _members(self, team: Team) -> Iterator[Standing]:
        return (self.heard[rank] for rank in team.members if rank in self.heard)

    def _lowest_issued(self, team: Team) -> int | None:
        counts = (one.issued.get(team.name, 0 if one.trace.from_the_start else None) for one in self._members(team))
        return min((count for count in counts if count is not None), default=None)

    def _highest_passed(self, team: Team) -> int:
        def passed(one: Standing) -> int:
            last = one.trace.operations[-1] if one.trace.operations else None
            may_have_failed = last is not None and last.stage is Stage.ENDED and one.call(last).group == team.name
            return one.finished.get(team.name, -1) - may_have_failed

        return max(map(passed, self._members(team)), default=-1)

    def _unheard_in(self, team: Team) -> set[int]:
        absent = {rank for rank in team.members if rank not in self.heard}
        return absent | self.layout.unheard if team in self._short_of_members else absent

    @cached_property
    def _short_of_members(self) -> set[Team]:
        """gloo lists no members, but ranks make their groups in one order, and groups of one kind are of one size."""
        kinds: dict[int, list[Team]] = defaultdict(list)
        for team in (team for team in self.layout.teams.values() if not team.closed and self.layout.unheard):
            names = sorted((len(other.name), other.name) for other in self.layout.teams_of(team.members[0]))
            kinds[names.index((len(team.name), team.name))].append(team)
        largest = {kind: max(team.size for team in teams) for kind, teams in kinds.items()}
        return {
            team
            for kind, teams in kinds.items()
            for team in teams
            if len(team.members) < max(largest[kind], 2) or len(teams) == 1
        }

    def _heads_of(self, standing: Standing) -> Iterator[Head]:
        if standing.pending:
            yield from _overwritten(standing) or _oldest(standing)
        elif standing.trace.operations:
            yield from self._failed_in(standing)
        else:
            # Counters do not say which group came first.
            for group, issued in standing.issued.items():
                done = standing.finished.get(group, self._lowest[group] or 0)
                if issued > done:
                    yield Head(group, done + 1)

    def _failed_in(self, standing: Standing) -> Iterator[Head]:
        """gloo marks an operation that timed out like any other. But none ends well that a member never issued."""
        tail = [one for one in standing.trace.operations[-MOST_IN_FLIGHT:] if standing.call(one).peer is None]
        if not tail or tail[-1].stage is not Stage.ENDED:
            return
        for operation in tail:
            group = standing.call(operation).group
            lowest = self._lowest[group]
            if operation.stage is Stage.ENDED and lowest is not None and operation.sequence > lowest:
                yield Head(group, operation.sequence, operation, presumed=True)
                return
        last, team = tail[-1], self.layout.teams[standing.call(tail[-1]).group]
        # A run that ends well leaves all ranks in the same last collective too.
        is_amiss = self._complained or team.size < self.layout.world
        if is_amiss and self.unheard[team.name] and self.reached[team.name] < last.sequence:
            yield Head(team.name, last.sequence, last, presumed=True)


def _overwritten(standing: Standing) -> list[Head]:
    """A host that runs far ahead pushes the operation that it waits in out of the ring buffer."""
    if len(standing.pending) < len(standing.trace.operations):
        return []
    on_record = {standing.call(operation).group for operation in standing.pending}
    heads = [
        Head(group, standing.finished[group] + 1)
        for group, operations in standing.collectives.items()
        if standing.finished[group] + 1 < operations[0].sequence
    ]
    for group in (group for group in standing.trace.groups if group.name not in on_record):
        if group.issued is not None and group.finished is not None and group.issued > group.finished:
            heads.append(Head(group.name, group.finished + 1))
    return heads


def _oldest(standing: Standing) -> Iterator[Head]:
    """Several, if it is a batch of sends and receives."""
    first, *later = standing.pending
    call = standing.call(first)
    yield Head(call.group, first.sequence, first)
    for operation in later if call.peer is not None else ():
        other = standing.call(operation)
        if other.peer is None or (other.group, operation.sequence) != (call.group, first.sequence):
            return
        yield Head(call.group, operation.sequence, operation)


def _out_of_date(layout: Layout) -> set[int]:
    """Ranks that never issued something that others went on from: their dumps are of an earlier moment."""
    reached: dict[str, int] = {}
    for standing in layout.standings.values():
        went_on = Stage.ENDED if standing.pending else Stage.FINISHED
        for group, operations in standing.collectives.items():
            over = (o for o in reversed(operations) if o.stage >= went_on)
            if last := next((o for o in over if not ROOTED.fullmatch(standing.call(o).name)), None):
                reached[group] = max(reached.get(group, 0), last.sequence)
    return {
        rank
        for rank, standing in layout.standings.items()
        for group, operations in standing.collectives.items()
        if operations[-1].sequence < reached.get(group, 0) and not layout.teams[group].transfers
    }
