"""The test for a node that is in many hung or unexplained jobs, and in few good ones. This module has no Django."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import exp, fsum, lgamma, log
from statistics import fmean
from typing import NamedTuple

MIN_UNEXPLAINED = 3
MAX_GOOD_PER_UNEXPLAINED = 3
FALSE_ALARM_RATE = 0.01  # the chance that any of a cluster's healthy nodes is ranked
SIZE_PRIOR = 4  # the rate of all jobs weighs as much as this many jobs of one size


class UnexplainedJob(NamedTuple):
    attempt: int
    owner: str
    nodes: frozenset[int]


class LikelyCause(NamedTuple):
    nodes: list[int]  # several, if they were in just the same jobs
    unexplained: list[int]  # attempts
    good: int
    expected: float  # how many of these jobs would have been unexplained on other nodes
    p: float


class Outcomes(NamedTuple):
    """The cluster's jobs, counted by `size_class`."""

    unexplained: Counter[int]
    good: Counter[int]


def size_class(nodes: int) -> int:
    """Large jobs hang more often on any node, so a job is compared with jobs of about its size."""
    return (nodes - 1).bit_length() // 2


def is_worth_testing(unexplained: int, good: int) -> bool:
    """Whether a node with so many jobs of each kind could be ranked, whatever happened on the other nodes."""
    return unexplained >= MIN_UNEXPLAINED and good <= MAX_GOOD_PER_UNEXPLAINED * unexplained


def rank_likely_causes(
    unexplained: Mapping[int, Sequence[UnexplainedJob]], good: Mapping[int, Counter[int]], totals: Outcomes, nodes: int
) -> Iterator[LikelyCause]:
    """The likeliest first. `unexplained` and `good` are by node, and the cluster has this many `nodes`.

    The jobs that one node explains no longer count against the nodes that merely ran beside it.
    """
    left = dict(unexplained)
    while tested := {
        node: cause
        for node, jobs in left.items()
        if (cause := _test(node, jobs, good.get(node, Counter()), totals)) and cause.p * nodes <= FALSE_ALARM_RATE
    }:
        best = min(tested.values(), key=lambda cause: (cause.p, cause.nodes))
        yield best._replace(nodes=sorted(node for node, cause in tested.items() if cause[1:] == best[1:]))
        explained = set(best.unexplained)
        left = {node: [job for job in left[node] if job.attempt not in explained] for node in tested}


def _test(node: int, jobs: Sequence[UnexplainedJob], good: Counter[int], totals: Outcomes) -> LikelyCause | None:
    # One owner's retries on the same nodes may all be one bug, so they count once.
    trials = Counter(size_class(len(nodes)) for _, nodes in {(job.owner, job.nodes) for job in jobs})
    if trials.total() < MIN_UNEXPLAINED or not is_worth_testing(len(jobs), good.total()):
        return None
    bad_elsewhere = totals.unexplained - Counter(size_class(len(job.nodes)) for job in jobs)
    elsewhere = bad_elsewhere + (totals.good - good)
    overall = (bad_elsewhere.total() + 0.5) / (elsewhere.total() + 1)
    sizes = list((trials + good).elements())
    rate = fmean((bad_elsewhere[size] + SIZE_PRIOR * overall) / (elsewhere[size] + SIZE_PRIOR) for size in sizes)
    # The rate is itself uncertain, the more so the fewer jobs have run elsewhere.
    known = elsewhere.total() + 1
    p = _beta_binomial_tail(trials.total(), len(sizes), rate * known, (1 - rate) * known)
    return LikelyCause([node], sorted(job.attempt for job in jobs), good.total(), rate * (len(jobs) + good.total()), p)


def _beta_binomial_tail(least: int, trials: int, a: float, b: float) -> float:
    """`scipy.stats` has this too, but takes a second to import and a millisecond for each call."""
    return fsum(
        exp(_log_beta(k + a, trials - k + b) - _log_beta(a, b) - _log_beta(trials - k + 1, k + 1) - log(trials + 1))
        for k in range(least, trials + 1)
    )


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)
