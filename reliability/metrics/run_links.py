"""Which attempts carry one training effort forward."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from reliability.metrics.intervals import DAY

MAX_PAUSE = 30 * DAY
MAX_RESUBMISSION_PAUSE = DAY  # for a resubmission that no checkpoint vouches for
CLOCK_SLACK = 60
MAX_CANDIDATES = 200


class LinkReason(StrEnum):
    """Why an attempt continues the one before it, the surest first."""

    RUN_ID = "run_id"
    REQUEUE = "requeue"
    CHECKPOINT = "checkpoint"
    RESUBMISSION = "resubmission"


class RunCandidate(Struct, frozen=True, gc=False):
    """An attempt of one family: those with one run id, or else with one user, account and name."""

    attempt: int
    job: str
    start: float
    end: float
    submit: float | None = None
    gpus: int = 0
    interrupted: bool = False
    running: bool = False
    finished: bool = False
    resumed: tuple[int, int] | None = None  # as in Stint
    reached: int | None = None
    saved: bool = False


class RunLink(Struct, frozen=True, array_like=True, gc=False):
    """An attempt's place in its run, and how far the run had come by its end."""

    run: int  # the first attempt
    previous: int | None = None
    tie: LinkReason | None = None
    origin: int | None = None  # the step from which the run set out
    reached: int | None = None
    saved: bool = False


class RunEnd(NamedTuple):
    attempt: RunCandidate
    link: RunLink


def link_attempts(
    attempts: Iterable[RunCandidate], tails: Iterable[RunEnd] = (), *, named: bool = False
) -> dict[int, RunLink]:
    """`tails` end the runs of the attempts that started before all of these. `named`: the family is a run id's."""
    ends = _OpenRuns()
    for tail in sorted(tails, key=lambda tail: _by_start(tail.attempt)):
        ends.add(tail)
    links = {}
    for attempt in sorted(attempts, key=_by_start):
        taken, tie = _predecessor(attempt, ends, named)
        if taken:
            ends.remove(taken)
        links[attempt.attempt] = link = _link(attempt, taken, tie)
        ends.add(RunEnd(attempt, link))
    return links


def _by_start(attempt: RunCandidate) -> tuple[float, str, float]:
    # Not by id, which depends on the order of arrival.
    return attempt.start, attempt.job, attempt.end


def _by_end(tail: RunEnd) -> tuple[float, str, int]:
    return tail.attempt.end, tail.attempt.job, tail.attempt.attempt


class _OpenRuns:
    """The runs that another attempt may still continue, by the time at which they stopped."""

    def __init__(self) -> None:
        self.all: list[RunEnd] = []
        self.interrupted: list[RunEnd] = []
        self.by_job: dict[str, RunEnd] = {}

    def add(self, tail: RunEnd) -> None:
        self.by_job[tail.attempt.job] = tail
        for tails in self._lists_of(tail):
            insort(tails, tail, key=_by_end)

    def remove(self, tail: RunEnd) -> None:
        if self.by_job.get(tail.attempt.job) is tail:
            del self.by_job[tail.attempt.job]
        for tails in self._lists_of(tail):
            del tails[bisect_left(tails, _by_end(tail), key=_by_end)]

    def _lists_of(self, tail: RunEnd) -> list[list[RunEnd]]:
        return [self.all, self.interrupted] if tail.attempt.interrupted else [self.all]


def _predecessor(attempt: RunCandidate, ends: _OpenRuns, named: bool) -> tuple[RunEnd | None, LinkReason | None]:
    if (same_job := ends.by_job.get(attempt.job)) and _may_follow(attempt, same_job):
        return same_job, LinkReason.REQUEUE
    tails = ends.all if named or (attempt.resumed and attempt.resumed[0]) else ends.interrupted
    ended = bisect_right(tails, attempt.start + CLOCK_SLACK, key=lambda tail: tail.attempt.end)
    tied = [
        (tail, tie)
        for tail in tails[max(0, ended - MAX_CANDIDATES) : ended]
        if _may_follow(attempt, tail) and (tie := LinkReason.RUN_ID if named else _link_reason(attempt, tail))
    ]
    if not tied:
        return None, None
    return max(tied, key=lambda one: (one[1] is LinkReason.CHECKPOINT, one[0].attempt.interrupted, _by_end(one[0])))


def _may_follow(attempt: RunCandidate, tail: RunEnd) -> bool:
    return not tail.attempt.running and -CLOCK_SLACK <= attempt.start - tail.attempt.end <= MAX_PAUSE


def _link_reason(attempt: RunCandidate, tail: RunEnd) -> LinkReason | None:
    before, run = tail
    if not _same_task(attempt.job, before.job):
        return None
    if attempt.resumed and run.reached is not None:
        least, most = attempt.resumed
        # Going back into a run that has finished starts another from it.
        if (run.origin or 0) < least <= run.reached + 1 and (not before.finished or most >= run.reached - 1):
            return LinkReason.CHECKPOINT
    # The jobs of a sweep are submitted together, and a resubmission after the failure.
    waited = (attempt.start if attempt.submit is None else attempt.submit) - before.end
    if not (before.interrupted and attempt.gpus == before.gpus and -CLOCK_SLACK <= waited <= MAX_RESUBMISSION_PAUSE):
        return None
    if attempt.resumed is None or run.reached is None or attempt.resumed[0] > run.reached:
        return LinkReason.RESUBMISSION
    sets_out_alike = attempt.resumed[0] <= (run.origin or 0) <= attempt.resumed[1]
    return LinkReason.RESUBMISSION if sets_out_alike and not run.saved else None


def _same_task(job: str, other: str) -> bool:
    """An array's tasks do different work, though one of them may be sent again, alone or in a new array."""
    (array, _, task), (other_array, _, other_task) = job.partition("_"), other.partition("_")
    return task == other_task or (array != other_array and not (task and other_task))


def _link(attempt: RunCandidate, tail: RunEnd | None, tie: LinkReason | None) -> RunLink:
    origin = attempt.resumed[0] if attempt.resumed else None
    if not tail:
        return RunLink(attempt.attempt, None, None, origin, attempt.reached, attempt.saved)
    run = tail.link
    return RunLink(
        run.run,
        tail.attempt.attempt,
        tie,
        origin if run.reached is None and run.origin is None else run.origin,
        run.reached if attempt.reached is None else attempt.reached,
        run.saved or attempt.saved,
    )
