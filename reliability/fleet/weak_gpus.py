"""The test for a weak GPU: too many owners' errors began on it. This module has no Django.

It weighs two explanations of a row of errors on one GPU or node. Either each was its owner's bug, as likely as that
owner's errors are elsewhere, and began on any of its job's GPUs. Or the GPU ends some share of the jobs that run on it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from math import exp, fsum, log, log1p
from operator import attrgetter, itemgetter
from typing import NamedTuple, Protocol

from more_itertools import map_reduce, split_when

from reliability.fleet.errors import GpuError
from reliability.metrics.intervals import DAY, Interval

MIN_OWNERS = 3
MIN_FAILURES_OF_TWO_OWNERS = 4
MAX_SPAN = 30 * DAY  # of the errors that are weighed together
MAX_WEIGHED = 40
REACH_DAYS = 14  # an error is compared with the work of this many days before and after it
FAILURE_SHARES = (0.02, 0.06, 0.2, 0.6)  # of its jobs that a weak GPU may end; each is taken as equally likely
MIN_ODDS = 50
ODDS_PER_ALLOCATION = 0.05  # tuned with benchmarks.weak_gpus
MAX_CHANCE_BY_SHARE = 0.1  # that all the errors fall on the node, going only by its share of the jobs
MOST_OF_THE_WORK = 0.5  # above this share, errors on one GPU count for no more than errors on the node
OWNER_PRIOR = 0.5  # the fleet's rate of errors weighs as much as this many of an owner's own errors
SURGE_PRIOR = 5  # a day needs several more errors than usual to count as a bad day for everyone

_Elsewhere = Callable[[Interval, str | None], tuple[float, int]]  # jobs and errors, of one owner or of all


class Work(NamedTuple):
    jobs: int
    allocations: int  # the sum of the jobs' numbers of nodes
    errors: int


class JobOnNode(NamedTuple):
    time: float  # its end
    attempt: int
    owner: str
    nodes_in_job: int


class Exposure(Protocol):
    """The cluster's work on GPUs. A job or an error belongs to the period in which it ended."""

    def work(self, period: Interval, owner: str | None = None) -> Work: ...

    def jobs_on(self, node: str, period: Interval) -> Sequence[JobOnNode]: ...


class WeakGpu(NamedTuple):
    gpu: str  # empty if the errors point only to the node
    errors: list[GpuError]  # the earliest first
    jobs: int  # that ended on the node from the first error to the last
    share: float  # the node's, of the cluster's jobs


class _Weight(NamedTuple):
    """What one error says."""

    chance: float  # that the job would have had a bug which began just here
    share: float
    allocations: int
    names_gpu: bool  # it began on the very GPU that is tested, and not at rank 0


def candidate_series(errors: Sequence[GpuError], repairs: Sequence[float]) -> list[list[GpuError]]:
    """The rows of one node's errors that have enough owners to be tested. A repair starts a new row."""
    times = sorted(repairs)

    def are_apart(one: GpuError, following: GpuError) -> bool:
        return following.time - one.time > MAX_SPAN or bisect_left(times, one.time) < bisect_left(times, following.time)

    ordered = sorted((error for error in errors if not error.excused), key=attrgetter("time", "owner", "gpu"))
    return [series for series in split_when(ordered, are_apart) if _has_enough_owners(series)]


def compared_period(series: Sequence[GpuError]) -> Interval:
    """Jobs outside this period have no bearing on the series."""
    return Interval(_days_around(series[0], REACH_DAYS).start, _days_around(series[-1], REACH_DAYS).end)


def find_weak_gpus(series: Sequence[GpuError], exposure: Exposure) -> Iterator[WeakGpu]:
    """Test each GPU in one of `candidate_series`, and then the node with the errors that are left."""
    jobs = sorted(exposure.jobs_on(series[0].node, compared_period(series)))
    left = list(series)
    for gpu in [*sorted({error.gpu for error in series} - {""}), ""]:
        if gpu:
            here = [error for error in left if error.gpu in (gpu, "")]
        else:
            here = [error for error in left if not error.at_rank_0]
        if _has_enough_owners(here) and (found := _test(gpu, here, jobs, exposure)):
            yield found
            blamed = {error.attempt for error in found.errors}
            left = [error for error in left if error.attempt not in blamed]


def _has_enough_owners(errors: Sequence[GpuError]) -> bool:
    """Rank 0 raises first for many reasons. Like an error that follows its job, it adds to a pattern but makes none."""
    owners = {error.owner for error in errors if not (error.at_rank_0 or error.follows_job)}
    return _are_enough(len(owners), len(errors))


def _are_enough(owners: int, failures: int) -> bool:
    return owners >= MIN_OWNERS or (owners == 2 and failures >= MIN_FAILURES_OF_TWO_OWNERS)


def _test(gpu: str, errors: Sequence[GpuError], jobs: Sequence[JobOnNode], exposure: Exposure) -> WeakGpu | None:
    """The GPU is weak from the start of the first row of errors that is too unlikely, and all later errors are its."""
    failed = {error.attempt for error in errors}
    spared = [job.time for job in jobs if job.attempt not in failed]
    spared_before = [bisect_left(spared, error.time) for error in errors]
    elsewhere = _work_elsewhere(errors, jobs, exposure)

    @cache
    def weigh(place: int) -> _Weight:
        return _weigh(errors[place], gpu, elsewhere, exposure)

    def margins(oldest: int, last: int) -> Iterator[tuple[float, int]]:
        """Of each row that ends with the last error and may be tested, with its start. The row grows backwards."""
        # An owner's further errors may be the same bug at the same rank, so only the first counts.
        firsts: dict[str, GpuError] = {}
        weights: dict[str, _Weight] = {}
        owners, on_gpu, spared_by_end = set(), 0, bisect_right(spared, errors[last].time)
        latest, places = weigh(last), errors[last].gpus_per_node if gpu else 1
        for first in range(last, oldest - 1, -1):
            error = errors[first]
            known = firsts.get(error.owner)
            if known is None or (error.at_rank_0, error.time) < (known.at_rank_0, known.time):
                firsts[error.owner], weights[error.owner] = error, weigh(first)
            if not (error.at_rank_0 or error.follows_job):
                owners.add(error.owner)
            on_gpu += error.gpu == gpu
            if (not gpu or on_gpu > 1) and _are_enough(len(owners), last - first + 1):
                yield _margin(tuple(weights.values()), latest, spared_by_end - spared_before[first], places), first

    for last, error in enumerate(errors):
        oldest = bisect_left(errors, error.time - MAX_SPAN, max(0, last - MAX_WEIGHED), last, key=attrgetter("time"))
        if not _has_enough_owners(longest := errors[oldest : last + 1]):
            continue
        share = weigh(last).share
        if share > MOST_OF_THE_WORK and share ** len({one.owner for one in longest}) > MAX_CHANCE_BY_SHARE:
            continue  # no shorter row could do better
        margin, start = max(reversed(list(margins(oldest, last))), key=itemgetter(0), default=(-1, 0))
        if margin >= 0:
            own = [one for one in errors[start:] if not one.follows_job]
            ran = sum(own[0].time <= job.time <= own[-1].time for job in jobs)
            return WeakGpu(gpu, own, max(ran, len(own)), share)
    return None


@lru_cache(maxsize=4096)  # an array's errors make the same rows again and again
def _margin(weights: tuple[_Weight, ...], latest: _Weight, spared: int, places_per_node: int) -> float:
    """How far one error of each owner goes beyond the evidence that is needed. Below 0, they accuse nothing."""
    by_share = latest.share ** len(weights)
    if latest.share <= MOST_OF_THE_WORK:
        # The first error could have begun on any of the node's GPUs, but each further one had to hit the same.
        by_share /= places_per_node ** max(0, sum(weight.names_gpu for weight in weights) - 1)
    if by_share > MAX_CHANCE_BY_SHARE:
        return -1
    odds = _log_odds([weight.chance for weight in weights], spared)
    return odds - _log_odds_needed(latest.allocations, places_per_node)


def _log_odds_needed(allocations: int, places_per_node: int) -> float:
    """The more work is searched, the more coincidences it holds."""
    return log(max(MIN_ODDS * places_per_node, ODDS_PER_ALLOCATION * allocations))


def _log_odds(chances: Sequence[float], spared: int) -> float:
    """How much likelier a weak GPU makes it that these jobs failed while so many others were spared."""
    # The sum is exact, so that the order of the errors never decides between two equal rows.
    odds = [
        fsum(log(share / chance + 1 - share) for chance in chances) + spared * log1p(-share) for share in FAILURE_SHARES
    ]
    best = max(odds)
    return best + log(sum(exp(one - best) for one in odds) / len(odds))


def _work_elsewhere(errors: Sequence[GpuError], jobs: Sequence[JobOnNode], exposure: Exposure) -> _Elsewhere:
    """Counts jobs and errors, leaving out the node's own jobs and the errors that are being tested."""
    jobs_of, errors_of = map_reduce(jobs, attrgetter("owner")), map_reduce(errors, attrgetter("owner"))

    @cache
    def elsewhere(period: Interval, owner: str | None) -> tuple[float, int]:
        own_jobs, own_errors = (jobs, errors) if owner is None else (jobs_of.get(owner, []), errors_of[owner])
        work = exposure.work(period, owner)
        here = sum(1 / job.nodes_in_job for job in own_jobs[_within(period, own_jobs)])
        return max(0, work.jobs - here), max(0, work.errors - len(own_errors[_within(period, own_errors)]))

    return elsewhere


def _within(period: Interval, ordered: Sequence[GpuError | JobOnNode]) -> slice:
    return slice(*(bisect_left(ordered, time, key=attrgetter("time")) for time in period))


def _weigh(error: GpuError, gpu: str, elsewhere: _Elsewhere, exposure: Exposure) -> _Weight:
    period = _days_around(error, REACH_DAYS)
    (all_jobs, all_errors), (own_jobs, own_errors) = elsewhere(period, None), elsewhere(period, error.owner)
    fleet_rate = (all_errors + 1) / (all_jobs + 2)
    owner_rate = (own_errors + OWNER_PRIOR) / (own_jobs + OWNER_PRIOR / fleet_rate)
    # A bad release of a library gives many owners the same error on the same day.
    days_jobs, days_errors = elsewhere(_days_around(error, 0), None)
    surge = max(1, (days_errors + SURGE_PRIOR) / (days_jobs * fleet_rate + SURGE_PRIOR))
    places = 1 if error.at_rank_0 else error.nodes_in_job * (error.gpus_per_node if gpu and error.gpu else 1)
    work = exposure.work(period)
    share, names_gpu = 1 - all_jobs / max(work.jobs, 1), bool(gpu and error.gpu) and not error.at_rank_0
    return _Weight(min(1, owner_rate * surge) / places, share, work.allocations, names_gpu)


def _days_around(error: GpuError, days: int) -> Interval:
    midnight = error.time // DAY * DAY
    return Interval(midnight - days * DAY, midnight + (days + 1) * DAY)
