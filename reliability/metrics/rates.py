"""Statistics of failure rates: MTBF and its interval, repeat offenders, and the best checkpoint interval."""

from collections.abc import Sequence
from math import expm1, log, sqrt
from typing import NamedTuple

from msgspec import Struct

CONFIDENCE = 0.95

FALSE_DISCOVERY_RATE = 0.05

MIN_GOODPUT_GAIN = 0.002  # of goodput: the optimum is flat, and the rate behind it is uncertain


def mean_time_between(exposure: float, failures: int) -> float | None:
    return exposure / failures if failures and exposure > 0 else None


def mean_time_interval(exposure: float, failures: int) -> tuple[float, float | None] | None:
    """The chi-squared interval for a fixed exposure. With no failure there is only a one-sided lower bound."""
    if exposure <= 0:
        return None
    risk = 1 - CONFIDENCE
    if not failures:
        return exposure / -log(risk), None
    from scipy.special import gammaincinv  # slow to import, and most processes never need it

    # The chi-squared quantile with 2n degrees of freedom is twice the gamma quantile of shape n.
    return exposure / float(gammaincinv(failures + 1, 1 - risk / 2)), exposure / float(gammaincinv(failures, risk / 2))


def projected_hours(gpus: float, mtbf_gpu_hours: float) -> float:
    """A job's mean time to failure, if each of its GPUs fails independently at the cluster's rate."""
    return mtbf_gpu_hours / gpus


class RateComparison(NamedTuple):
    observed: int
    expected: float
    p: float  # the chance of as many or more, were it like the rest
    q: float  # the same, allowing for the number of nodes that were tested

    @property
    def stands_out(self) -> bool:
        return self.q <= FALSE_DISCOVERY_RATE


def compare_rates(
    episodes: Sequence[int], exposures: Sequence[float], others: int = 0, others_exposure: float = 0
) -> list[RateComparison]:
    """The exact test of each node's rate against the rest. Nodes with no episode count too, listed or as `others`."""
    from scipy.special import bdtrc  # slow to import, and most processes never need it

    total, exposure = sum(episodes), sum(exposures) + others_exposure
    shares = [min(1.0, one / exposure) for one in exposures]
    chances = bdtrc([k - 1 for k in episodes], total, shares).tolist() if total else [1.0] * len(shares)
    return [
        RateComparison(k, total * part, p, q)
        for k, part, p, q in zip(episodes, shares, chances, _benjamini_hochberg(chances, others), strict=True)
    ]


def _benjamini_hochberg(chances: Sequence[float], certainties: int) -> list[float]:
    adjusted, least, tests = [1.0] * len(chances), 1.0, len(chances) + certainties
    ranked = sorted(range(len(chances)), key=chances.__getitem__)
    for rank in range(len(ranked), 0, -1):
        index = ranked[rank - 1]
        adjusted[index] = least = min(least, chances[index] * tests / rank)
    return adjusted


def young_interval(save: float, mean_time_to_failure: float) -> float:
    return sqrt(2 * save * mean_time_to_failure)


def daly_interval(save: float, mean_time_to_failure: float) -> float:
    ratio = save / (2 * mean_time_to_failure)
    if ratio >= 1:
        return mean_time_to_failure
    return young_interval(save, mean_time_to_failure) * (1 + sqrt(ratio) / 3 + ratio / 9) - save


def expected_goodput(interval: float, save: float, recovery: float, mean_time_to_failure: float) -> float:
    """For failures at a steady rate. Unlike the first-order formula, it holds for long intervals too."""
    failures_a_cycle = expm1(min(700.0, (interval + save) / mean_time_to_failure))
    return interval / ((mean_time_to_failure + recovery) * failures_a_cycle)


class CheckpointAdvice(Struct, frozen=True):
    mean_time_to_failure_seconds: float
    save_seconds: float
    recovery_seconds: float
    interval_seconds: float
    best_interval_seconds: float
    expected_goodput: float
    best_goodput: float
    gpu_hours_saved_a_week: float

    @property
    def is_worth_a_change(self) -> bool:
        return self.best_goodput - self.expected_goodput >= MIN_GOODPUT_GAIN


def advise_interval(
    interval: float, save: float, recovery: float, mean_time_to_failure: float, gpus: int
) -> CheckpointAdvice:
    best = daly_interval(save, mean_time_to_failure)
    now, at_best = (expected_goodput(one, save, recovery, mean_time_to_failure) for one in (interval, best))
    saved = max(0.0, at_best - now) * gpus * 7 * 24
    return CheckpointAdvice(mean_time_to_failure, save, recovery, interval, best, now, max(now, at_best), saved)
