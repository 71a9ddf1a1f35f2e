"""Statistics of failure rates: MTBF and its interval, repeat offenders, and the best checkpoint interval."""

from collections.abc import Sequence
from math import expm1, log, sqrt
from typing import NamedTuple

from msgspec import Struct

CONFIDENCE = 0.95

FALSE_DISCOVERY_RATE = 0.05

MIN_GOODPUT_GAIN = 0.002  # smaller gains are noise: the optimum is flat, and the failure rate is uncertain


class RateComparison(NamedTuple):
    observed: int
    expected: float
    p: float  # the chance of this many episodes or more, if the node were like the rest
    q: float  # `p`, adjusted for the number of nodes that were tested

    @property
    def stands_out(self) -> bool:
        return self.q <= FALSE_DISCOVERY_RATE


class CheckpointAdvice(Struct, frozen=True):
    """How often a run should save, from its cluster's rate of failures and its own.

    - Without `saves_now`, the run shows no save, and `interval_seconds` is the longest time that it trained.
    - `save_is_assumed` when the output does not show how long a save takes.
    - The attempts that trained ran for `run_seconds` and had `interruptions`. No fault of the infrastructure explains
      the `own_interruptions` among them, such as the job's own crashes.
    """

    mean_time_to_failure_seconds: float
    save_seconds: float
    recovery_seconds: float
    interval_seconds: float
    best_interval_seconds: float
    expected_goodput: float
    best_goodput: float
    gpu_hours_saved_a_week: float
    saves_now: bool = True
    save_is_assumed: bool = False
    run_seconds: float = 0
    interruptions: int = 0
    own_interruptions: int = 0

    @property
    def is_worth_a_change(self) -> bool:
        return self.best_goodput - self.expected_goodput >= MIN_GOODPUT_GAIN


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


def compare_rates(
    episodes: Sequence[int], exposures: Sequence[float], others: int = 0, others_exposure: float = 0
) -> list[RateComparison]:
    """Test each node's rate against the rest, exactly. Nodes with no episode must be listed or counted in `others`."""
    from scipy.special import bdtrc  # slow to import, and most processes never need it

    total, exposure = sum(episodes), sum(exposures) + others_exposure
    shares = [min(1.0, node_exposure / exposure) for node_exposure in exposures]
    p_values = bdtrc([k - 1 for k in episodes], total, shares).tolist() if total else [1.0] * len(shares)
    return [
        RateComparison(k, total * part, p, q)
        for k, part, p, q in zip(episodes, shares, p_values, _benjamini_hochberg(p_values, others), strict=True)
    ]


def young_interval(save: float, mean_time_to_failure: float) -> float:
    """Checkpoint formulas take seconds, and `save` is how long a checkpoint pauses training."""
    return sqrt(2 * save * mean_time_to_failure)


def daly_interval(save: float, mean_time_to_failure: float) -> float:
    ratio = save / (2 * mean_time_to_failure)
    if ratio >= 1:
        return mean_time_to_failure
    return young_interval(save, mean_time_to_failure) * (1 + sqrt(ratio) / 3 + ratio / 9) - save


def expected_goodput(interval: float, save: float, recovery: float, mean_time_to_failure: float) -> float:
    """The goodput at a steady failure rate. Unlike the first-order formula, this holds for long intervals too."""
    failures_per_cycle = expm1(min(700.0, (interval + save) / mean_time_to_failure))
    return interval / ((mean_time_to_failure + recovery) * failures_per_cycle)


def advise_interval(
    interval: float, save: float, recovery: float, mean_time_to_failure: float, gpus: int, *, saves_now: bool = True
) -> CheckpointAdvice:
    best = daly_interval(save, mean_time_to_failure)
    current = expected_goodput(interval, save if saves_now else 0, recovery, mean_time_to_failure)
    at_best = expected_goodput(best, save, recovery, mean_time_to_failure)
    saved = max(0.0, at_best - current) * gpus * 7 * 24
    return CheckpointAdvice(
        mean_time_to_failure, save, recovery, interval, best, current, max(current, at_best), saved, saves_now
    )


def _benjamini_hochberg(p_values: Sequence[float], unlisted: int) -> list[float]:
    adjusted, lowest, tests = [1.0] * len(p_values), 1.0, len(p_values) + unlisted
    ranked = sorted(range(len(p_values)), key=p_values.__getitem__)
    for rank in range(len(ranked), 0, -1):
        index = ranked[rank - 1]
        adjusted[index] = lowest = min(lowest, p_values[index] * tests / rank)
    return adjusted
