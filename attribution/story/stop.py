"""When the job stopped doing useful work, as nearly as its own output shows."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from attribution.events import Event, Gravity, least_gap, precedes
from attribution.evidence import MarkKind
from attribution.scope.inferring import inferred
from attribution.scope.progress import LONGEST_START_UP
from attribution.scope.scoping import LOOK_AHEAD, Scope
from attribution.symptoms import Kind, Trait
from attribution.words import Outcome

# A kill takes this long to reach every node, so complaints may come before Slurm's own line.
KILL_SECONDS = 60
# Collective timeouts are 10 or 30 minutes. Complaints further apart belong to different troubles.
LONGEST_WAIT = 35 * 60
# Output that sat in a buffer is lost when a job is killed, so the last step logged need not be the last taken.
LOST_OUTPUT_SECONDS = 15 * 60
# Ranks can go this long between collectives, as when they save a checkpoint.
BETWEEN_COLLECTIVES = 15 * 60
# A job that does nothing but repeat a complaint is stuck after this many.
STUCK_AFTER = 5


class Stop(Struct, frozen=True, kw_only=True):
    alive_at: float  # the job was surely working then
    dead_by: float  # and surely no longer then
    ending: Event | None  # the order to stop
    complaints: tuple[Event, ...]  # the signs of failure that came before any such order
    stall: float | None  # seconds without progress before the ending, or until now
    last_heard: float  # the output's last time, where no record gives the end
    stuck: bool = False  # it showed no work at all, and complained again and again
    inexact: bool = False  # the stall is what its steps' durations leave over, so it includes the start-up

    @property
    def timed_out(self) -> bool:
        """Whether ranks gave up waiting for each other."""
        return any(complaint.has(Trait.TIMEOUT) for complaint in self.complaints)

    @property
    def likely_at(self) -> float:
        """Without a record `dead_by` allows for output that was lost, which is no sign that the job ran on."""
        return min(self.dead_by, self.last_heard)

    @property
    def healthy(self) -> bool:
        """Whether the job was told to stop while all seemed well."""
        return self.ending is not None and not self.complaints and self.stall is None


def find_stop(events: Sequence[Event], scope: Scope) -> Stop:
    ending = _ending(events, scope.attempt.outcome)
    signs = [e for e in events if e.in_job and e.symptom.kind in (Kind.VICTIM, Kind.TEARDOWN)]
    complaints = _last_storm([sign for sign in signs if ending is None or _came_before(sign, ending)])
    if complaints and ending and not ending.symptom.outcome:
        ending = None  # launchers and srun send the same signal to clear up after a failure
    progress = scope.progress
    alive_at = -inf if progress.last_time is None else progress.last_time
    dead_by = min([scope.end, *(event.latest for event in complaints), ending.latest if ending else inf])
    if (onset := _onset(complaints)) < inf:
        alive_at, dead_by = max(alive_at, onset - BETWEEN_COLLECTIVES), min(dead_by, onset)
    told_at = ending.time if ending else None
    stall = progress.stall_before(told_at) if told_at is not None else None
    if scope.observation and not ending:
        stall = scope.observation.stall(progress)
        if stall and alive_at == -inf:
            alive_at = scope.start
    if stall and not complaints:
        dead_by = min(dead_by, alive_at + max(progress.patience or 0, LOST_OUTPUT_SECONDS))
    inexact = False
    if not (stall or complaints) and told_at is not None and scope.attempt.start:
        stall = progress.time_unaccounted(scope.attempt.start.timestamp(), told_at)
        if stall:
            inexact, alive_at = True, told_at - stall
            dead_by = min(dead_by, alive_at + LONGEST_START_UP)
    repeats = sum(member.count for event in events if event.has(Trait.STUCK) for member in event.members)
    return Stop(
        alive_at=alive_at,
        dead_by=max(dead_by, alive_at),
        ending=ending,
        complaints=tuple(complaints),
        stall=stall,
        inexact=inexact,
        last_heard=inf if scope.attempt.end else scope.end - LOOK_AHEAD,
        stuck=repeats >= STUCK_AFTER and not (progress.trained or progress.of_kind(MarkKind.BUSY)),
    )


def lone_cancellation(events: Sequence[Event], scope: Scope) -> Event | None:
    """Steps are taken down and programs interrupted after a failure too. With none before, a person did it."""
    orders = [
        e for e in events if e.symptom.finding == "interrupted" or (e.symptom.finding == "step_cancelled" and e.time)
    ]
    if scope.attempt.outcome is not Outcome.UNKNOWN or not orders or any(event.symptom.outcome for event in events):
        return None
    first = min(orders, key=lambda order: (order.file, order.line))
    troubles = (
        e
        for e in events
        if e.has(Trait.EXIT) or e.symptom.kind is Kind.VICTIM or (e.is_fault and e.gravity >= Gravity.GRAVE)
    )
    return inferred("cancelled", first, scope) if all(precedes(first, trouble) for trouble in troubles) else None


def _ending(events: Sequence[Event], outcome: Outcome) -> Event | None:
    """The scheduler's own word outranks the signal that carried it, and a line outranks the record."""
    endings = [event for event in events if event.symptom.kind is Kind.ENDING]
    return min(
        endings,
        key=lambda e: (e.symptom.outcome is not outcome, e.symptom.outcome is None, not e.in_job),
        default=None,
    )


def _came_before(sign: Event, ending: Event) -> bool:
    if least_gap(sign, ending) > KILL_SECONDS:
        return True
    if ending.symptom.outcome is None:
        return precedes(sign, ending)
    # No kill makes a collective time out.
    return sign.has(Trait.TIMEOUT) and not precedes(ending, sign)


def _last_storm(signs: Sequence[Event]) -> list[Event]:
    storm: list[Event] = []
    for sign in reversed(signs):
        if storm and least_gap(sign, storm[-1]) > LONGEST_WAIT:
            break
        storm.append(sign)
    return storm[::-1]


def _onset(complaints: Sequence[Event]) -> float:
    """A timeout says how long it waited, and so when the wait began."""
    waits = ((event.latest, event.details.get("waited_ms", "")) for event in complaints)
    return min((time - int(waited) / 1000 for time, waited in waits if waited.isdigit()), default=inf)
