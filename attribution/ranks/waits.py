"""Who waits for whom."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from attribution.ranks.fronts import ROOTED, Fronts, Head
from attribution.ranks.layout import Team
from attribution.ranks.traces import RECEIVE, SEND, Call, Stage

UNNAMED = "collective"


@dataclass(eq=False)
class Wait:
    """One operation, and those who are held up in it."""

    team: Team
    sequence: int
    name: str
    since: float | None = None
    waiters: list[int] = field(default_factory=list)
    blockers: set[int] = field(default_factory=set)  # they have not got there
    unheard: set[int] = field(default_factory=set)  # they may not have
    passed: bool = False  # another member has finished it, so everyone entered
    unstarted: set[int] = field(default_factory=set)  # waiters whose device has not begun it, while others' have
    peer: int | None = None
    met: bool = False  # every member is seen to be in it
    presumed: bool = False  # nobody shows it as unfinished: it can only have ended by failing

    @property
    def is_transfer(self) -> bool:
        return self.name in (SEND, RECEIVE)

    def is_answered_by(self, call: Call) -> bool:
        """Whether a call of the peer's is the other end of this send or receive."""
        is_opposite = call.group == self.team.name and call.name != self.name
        return is_opposite and call.peer is not None and self.waiters[0] in self.team.members[call.peer : call.peer + 1]

    @property
    def label(self) -> str:
        return f"{self.name} {self.sequence} of {self.team.label}"


def find_waits(fronts: Fronts) -> list[Wait]:
    waits: dict[object, Wait] = {}
    for rank, heads in fronts.heads.items():
        for head in heads:
            _join(rank, head, waits, fronts)
    for wait in waits.values():
        (_settle_transfer if wait.is_transfer else _settle_collective)(wait, fronts)
    return [*waits.values(), *_waits_of_the_unlisted(fronts)]


def _join(rank: int, head: Head, waits: dict[object, Wait], fronts: Fronts) -> None:
    team, operation = fronts.layout.teams[head.group], head.operation
    call = fronts.heard[rank].call(operation) if operation else None
    key = (head.group, head.sequence) if call is None or call.peer is None else (rank, call)
    wait = waits.setdefault(key, Wait(team, head.sequence, UNNAMED, presumed=True))
    wait.waiters.append(rank)
    wait.presumed &= head.presumed
    if call and operation:
        wait.name = call.name if wait.name == UNNAMED else wait.name
        wait.since = min(filter(None, (wait.since, operation.issued)), default=None)
        if call.peer is not None and team.closed and 0 <= call.peer < len(team.members):
            wait.peer = team.members[call.peer]


def _settle_collective(wait: Wait, fronts: Fronts) -> None:
    if wait.name == UNNAMED and wait.team.transfers:
        return  # it may be a send or a receive, and nothing says with whom
    group, waiters = wait.team.name, set(wait.waiters)
    others = [fronts.heard[rank] for rank in wait.team.members if rank in fronts.heard and rank not in waiters]
    # RAS counts only what was launched.
    blockers = {one.rank for one in others if one.finished.get(group, one.issued.get(group, -1)) < wait.sequence}
    needs_all = not ROOTED.fullmatch(wait.name)
    if fronts.reached[group] >= wait.sequence and (needs_all or not (blockers or fronts.unheard[group])):
        absent = any(fronts.heard[rank].issued.get(group, wait.sequence) < wait.sequence for rank in blockers)
        if not absent:
            wait.passed = not wait.presumed
            return
    wait.blockers, wait.unheard = blockers, fronts.unheard[group]
    wait.met = not (others or wait.unheard or wait.presumed)
    stages = {rank: head.operation.stage for rank in waiters for head in fronts.heads[rank][:1] if head.operation}
    if Stage.STARTED in stages.values():
        wait.unstarted = {rank for rank, stage in stages.items() if stage is Stage.ISSUED}


def _settle_transfer(wait: Wait, fronts: Fronts) -> None:
    if wait.peer is None:
        return
    if not (peer := fronts.heard.get(wait.peer)):
        wait.unheard = {wait.peer}
        return
    wait.met = any(wait.is_answered_by(peer.call(head.operation)) for head in fronts.heads[wait.peer] if head.operation)
    wait.blockers = set() if wait.met else {wait.peer}


def _waits_of_the_unlisted(fronts: Fronts) -> Iterator[Wait]:
    """A report of outliers leaves out the members that wait for them."""
    behind: dict[tuple[str, int], Wait] = {}
    for rank, standing in fronts.heard.items():
        for group in standing.trace.groups:
            if group.issued is not None and group.issued < sum(group.usual.values()):
                wait = Wait(fronts.layout.teams[group.name], group.issued + 1, UNNAMED)
                behind.setdefault((group.name, wait.sequence), wait).blockers.add(rank)
    return iter(behind.values())
