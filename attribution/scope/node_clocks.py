"""What shows that a node's line was written when it says: its arrival, or another attempt that it ended."""

from collections.abc import Callable, Iterable

from attribution.attempt import AttemptRecord
from attribution.enums import Outcome
from attribution.events import MAX_CLOCK_SKEW, SAME_TIME_SECONDS

# A line that is sent live arrives within this time, since collectors poll every ten seconds.
LIVE_SECONDS = 20.0
# With no timed steps, the fault that ended a job lies at most this long before the first sign of its end.
MAX_FAULT_LEAD_SECONDS = 15 * 60
TOLERANCE = MAX_CLOCK_SKEW / 2

# Given a node and a time, at least the attempts on that node which ended within MAX_FAULT_LEAD_SECONDS of it.
AttemptsOnNode = Callable[[str, float], Iterable[AttemptRecord]]


def no_attempts(_node: str, _time: float) -> Iterable[AttemptRecord]:
    return ()


def is_on_time(lag: float | None) -> bool:
    """`lag` is as in `Evidence`."""
    return lag is not None and -SAME_TIME_SECONDS <= lag <= LIVE_SECONDS


def may_be_behind_by(error: float, lag: float | None) -> bool:
    """A line cannot arrive before it is written. One that came late may only have been held up."""
    if lag is None:
        return True
    if is_on_time(lag):
        return False
    return error <= lag + SAME_TIME_SECONDS if lag > 0 else lag - LIVE_SECONDS <= error < 0


def may_have_ended_by_fault(attempt: AttemptRecord) -> bool:
    return bool(attempt.start and attempt.end) and attempt.outcome is not Outcome.COMPLETED


def ended_another_attempt(time: float, attempt: AttemptRecord, others: Iterable[AttemptRecord]) -> bool:
    """Whether a fault at this time falls within another attempt on its node, which then ended badly."""
    for other in filter(may_have_ended_by_fault, others):
        if not (attempt.start and other.start and other.end) or (other.job, other.start) == (
            attempt.job,
            attempt.start,
        ):
            continue
        # Jobs that share a node may all have died of one fault, so then the other's end must fit closely.
        shared = attempt.start < other.end and (not attempt.end or other.start < attempt.end)
        end, lead = other.end.timestamp(), TOLERANCE if shared else MAX_FAULT_LEAD_SECONDS
        if max(other.start.timestamp(), end - lead) <= time <= end + SAME_TIME_SECONDS:
            return True
    return False
