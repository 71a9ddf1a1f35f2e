"""The links that join attempts into runs, each run being one training effort."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from reliability.metrics.intervals import DAY

MAX_PAUSE = 30 * DAY
MAX_RESUBMISSION_PAUSE = DAY  # when no checkpoint shows that the job continues the earlier one
CLOCK_SLACK = 60
MAX_CANDIDATES = 200


class LinkReason(StrEnum):
    """Why an attempt continues the previous attempt, the most certain reason first."""

    RUN_ID = "run_id"
    REQUEUE = "requeue"
    CHECKPOINT = "checkpoint"
    RESUBMISSION = "resubmission"


class RunCandidate(Struct, frozen=True, gc=False):
    """An attempt that may join a run of its family: the attempts with one run id, or one user, account and name."""

    attempt: int
    job: str
    start: float
    end: float
    submit: float | None = None
    gpus: int = 0
    interrupted: bool = False
    running: bool = False
    finished: bool = False
    resumed: tuple[int, int] | None = None  # as in TrainingSegment
    reached: int | None = None
    saved: bool = False


class RunLink(Struct, frozen=True, array_like=True, gc=False):
    """An attempt's place in its run, and how far the run had come when the attempt ended."""

    run: int  # the id of the run's first attempt
    previous: int | None = None
    reason: LinkReason | None = None
    origin: int | None = None  # the step at which the run started
    reached: int | None = None
    saved: bool = False


class RunEnd(NamedTuple):
    """The last attempt of a run so far."""

    attempt: RunCandidate
    link: RunLink


def link_attempts(
    attempts: Iterable[RunCandidate], earlier: Iterable[RunEnd] = (), *, named: bool = False
) -> dict[int, RunLink]:
    """Link the attempts of one family into runs, and return each attempt's link by its id.

    `earlier` holds the ends of the runs that started before these attempts. `named` means that they share a run id.
    """
    open_runs = _OpenRuns()
    for run_end in sorted(earlier, key=lambda run_end: _by_start(run_end.attempt)):
        open_runs.add(run_end)
    links = {}
    for attempt in sorted(attempts, key=_by_start):
        previous, reason = _predecessor(attempt, open_runs, named)
        if previous:
            open_runs.remove(previous)
        links[attempt.attempt] = link = _link(attempt, previous, reason)
        open_runs.add(RunEnd(attempt, link))
    return links


def _by_start(attempt: RunCandidate) -> tuple[float, str, float]:
    # Ids are not used, because they depend on the order of arrival.
    return attempt.start, attempt.job, attempt.end


def _by_end(run_end: RunEnd) -> tuple[float, str, int]:
    return run_end.attempt.end, run_end.attempt.job, run_end.attempt.attempt


class _OpenRuns:
    """The runs that another attempt may still continue, sorted by their end."""

    def __init__(self) -> None:
        self.all: list[RunEnd] = []
        self.interrupted: list[RunEnd] = []
        self.by_job: dict[str, RunEnd] = {}

    def add(self, run_end: RunEnd) -> None:
        self.by_job[run_end.attempt.job] = run_end
        for run_ends in self._lists_of(run_end):
            insort(run_ends, run_end, key=_by_end)

    def remove(self, run_end: RunEnd) -> None:
        if self.by_job.get(run_end.attempt.job) is run_end:
            del self.by_job[run_end.attempt.job]
        for run_ends in self._lists_of(run_end):
            del run_ends[bisect_left(run_ends, _by_end(run_end), key=_by_end)]

    def _lists_of(self, run_end: RunEnd) -> list[list[RunEnd]]:
        return [self.all, self.interrupted] if run_end.attempt.interrupted else [self.all]


def _predecessor(attempt: RunCandidate, open_runs: _OpenRuns, named: bool) -> tuple[RunEnd | None, LinkReason | None]:
    if (same_job := open_runs.by_job.get(attempt.job)) and _may_follow(attempt, same_job):
        return same_job, LinkReason.REQUEUE
    run_ends = open_runs.all if named or (attempt.resumed and attempt.resumed[0]) else open_runs.interrupted
    ended = bisect_right(run_ends, attempt.start + CLOCK_SLACK, key=lambda run_end: run_end.attempt.end)
    matches = [
        (run_end, reason)
        for run_end in run_ends[max(0, ended - MAX_CANDIDATES) : ended]
        if _may_follow(attempt, run_end) and (reason := LinkReason.RUN_ID if named else _link_reason(attempt, run_end))
    ]
    if not matches:
        return None, None
    return max(
        matches, key=lambda match: (match[1] is LinkReason.CHECKPOINT, match[0].attempt.interrupted, _by_end(match[0]))
    )


def _may_follow(attempt: RunCandidate, run_end: RunEnd) -> bool:
    return not run_end.attempt.running and -CLOCK_SLACK <= attempt.start - run_end.attempt.end <= MAX_PAUSE


def _link_reason(attempt: RunCandidate, run_end: RunEnd) -> LinkReason | None:
    before, run = run_end
    if not _same_task(attempt.job, before.job):
        return None
    if attempt.resumed and run.reached is not None:
        lowest, highest = attempt.resumed
        # Loading an earlier checkpoint of a finished run starts a new run.
        if (run.origin or 0) < lowest <= run.reached + 1 and (not before.finished or highest >= run.reached - 1):
            return LinkReason.CHECKPOINT
    # A resubmission comes after the failure, whereas the jobs of a sweep are submitted together.
    waited = (attempt.start if attempt.submit is None else attempt.submit) - before.end
    if not (before.interrupted and attempt.gpus == before.gpus and -CLOCK_SLACK <= waited <= MAX_RESUBMISSION_PAUSE):
        return None
    if attempt.resumed is None or run.reached is None or attempt.resumed[0] > run.reached:
        return LinkReason.RESUBMISSION
    same_origin = attempt.resumed[0] <= (run.origin or 0) <= attempt.resumed[1]
    return LinkReason.RESUBMISSION if same_origin and not run.saved else None


def _same_task(job: str, other: str) -> bool:
    """Different tasks of an array do different work, but a task may be resubmitted alone or in a new array."""
    (array, _, task), (other_array, _, other_task) = job.partition("_"), other.partition("_")
    return task == other_task or (array != other_array and not (task and other_task))


def _link(attempt: RunCandidate, run_end: RunEnd | None, reason: LinkReason | None) -> RunLink:
    origin = attempt.resumed[0] if attempt.resumed else None
    if not run_end:
        return RunLink(attempt.attempt, None, None, origin, attempt.reached, attempt.saved)
    run = run_end.link
    return RunLink(
        run.run,
        run_end.attempt.attempt,
        reason,
        origin if run.reached is None and run.origin is None else run.origin,
        run.reached if attempt.reached is None else attempt.reached,
        run.saved or attempt.saved,
    )
