"""Whether two periods differ by more than chance. Both tests are two-sided, and err towards "no"."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from reliability.metrics.outages import TOGETHER_SECONDS
from reliability.metrics.rates import CONFIDENCE

Numbers = NDArray[np.float64]
MIN_DURATIONS = 3  # fewer say too little of their own spread
SHORTEST_HOURS = 1 / 3600


def burst_sums(times: Numbers, amounts: Numbers) -> Numbers:
    """Add up the amounts of events that begin together, since one cause may be behind them all."""
    order = np.argsort(times, kind="stable")
    bursts = np.cumsum(np.diff(times[order], prepend=times[order][:1]) > TOGETHER_SECONDS)
    return np.bincount(bursts, amounts[order]).astype(float)


def burst_means(times: Numbers, amounts: Numbers) -> Numbers:
    return burst_sums(times, amounts) / burst_sums(times, np.ones(len(times)))


def rates_differ(sizes: Numbers, exposure: float, other_sizes: Numbers, other_exposure: float) -> bool:
    """Whether independent events of these sizes add up to different totals for each hour of exposure.

    For events of one size this is the exact conditional test of two Poisson rates. Events of mixed sizes count as the
    smaller number of equal events that has the same variance, so one huge loss is never a trend.
    """
    total = float(sizes.sum() + other_sizes.sum())
    if min(total, exposure, other_exposure) <= 0:
        return False
    from scipy.special import betainc  # slow to import, and most processes never need it

    events = total**2 / float(np.square(sizes).sum() + np.square(other_sizes).sum())
    observed, expected = float(sizes.sum()) / total, exposure / (exposure + other_exposure)
    if observed < expected:
        observed, expected = 1 - observed, 1 - expected
    # The binomial distribution's upper tail, for counts that need not be whole.
    return bool(2 * betainc(events * observed, events * (1 - observed) + 1, expected) < 1 - CONFIDENCE)


def durations_differ(hours: Numbers, other_hours: Numbers, *, longer: bool) -> bool:
    """Whether `hours` are typically longer, or shorter. Welch's test on logarithms, since durations have long tails."""
    if min(len(hours), len(other_hours)) < MIN_DURATIONS:
        return False
    from scipy.special import stdtr  # slow to import, and most processes never need it

    samples = [np.log(one + SHORTEST_HOURS) for one in (hours, other_hours)]
    rise = float(samples[0].mean() - samples[1].mean())
    variances = [max(float(one.var(ddof=1)) / len(one), 1e-12) for one in samples]
    freedom = sum(variances) ** 2 / sum(part**2 / (len(one) - 1) for part, one in zip(variances, samples, strict=True))
    return (rise > 0) == longer and bool(2 * stdtr(freedom, -abs(rise) / sqrt(sum(variances))) < 1 - CONFIDENCE)
