"""Whether a group of nodes fails more often than others. This module has no Django.

The test is the exact conditional test of two Poisson rates. Failures that bunch on a few nodes or a few days are not
independent, so they count as the smaller number of independent failures that would vary as much.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reliability.metrics.intervals import DAY, Interval
from reliability.metrics.rates import CONFIDENCE

Numbers = NDArray[np.float64]
Indexes = NDArray[np.intp]

MAX_TIME_BINS = 120
MIN_NODES = 3  # that failed
MIN_INDEPENDENT_FAILURES = 3


class NodeFailures(NamedTuple):
    """Sorted by node."""

    node: Numbers
    time: Numbers
    incident: Numbers


class Spans(NamedTuple):
    """The times that nodes spent in numbered groups. A node's spans in one group do not overlap."""

    group: Indexes
    node: Numbers
    start: Numbers
    end: Numbers
    weight: Numbers  # the node's size, where 1 is the cluster's average

    @property
    def days(self) -> Numbers:
        return (self.end - self.start) * self.weight / DAY


class Tally(NamedTuple):
    """Each has an entry for each group."""

    failures: Numbers
    days: Numbers  # node-days, weighted
    bunching: Numbers  # the variance of `failures` over that of independent failures; at least 1
    nodes: Numbers
    failed_nodes: Numbers

    def take(self, groups: Indexes) -> "Tally":
        return Tally(*(column[groups] for column in self))


class RateRatios(NamedTuple):
    """Each has an entry for each group. A ratio or a bound is infinite where the others had no failure."""

    ratio: Numbers
    low: Numbers
    high: Numbers
    p: Numbers  # two-sided, but 1 unless the group fails more, and on enough nodes and days


def join_nodes(nodes: Numbers, sorted_nodes: Numbers) -> tuple[Indexes, Indexes]:
    """Every pair of a row of each that have the same node."""
    ids = nodes.astype(np.intp)
    by_id = np.bincount(sorted_nodes.astype(np.intp), minlength=ids.max(initial=0) + 1)  # quicker than a search
    counts = by_id[ids]
    first = np.cumsum(by_id)[ids] - counts
    rows = np.repeat(np.arange(len(nodes)), counts)
    return rows, np.arange(len(rows)) + np.repeat(first - np.cumsum(counts) + counts, counts)


def failures_in(spans: Spans, failures: NodeFailures) -> tuple[Indexes, Indexes]:
    """Every pair of a span and a failure that began in it."""
    span, failure = join_nodes(spans.node, failures.node)
    time = failures.time[failure]
    inside = (spans.start[span] <= time) & (time < spans.end[span])
    return span[inside], failure[inside]


def tally(spans: Spans, groups: int, failures: NodeFailures, window: Interval) -> Tally:
    """The spans lie within the window."""
    span, failure = failures_in(spans, failures)
    days = spans.days
    counts, exposure = _sums(spans.group[span], None, groups), _sums(spans.group, days, groups)
    width = int(spans.node.max(initial=0)) + 1
    members, member = np.unique(spans.group * width + spans.node.astype(np.intp), return_inverse=True)
    group, of_node = members // width, _sums(member[span], None, len(members))

    def spread(cell_group: Indexes, cell_counts: Numbers, cell_days: Numbers) -> Numbers:
        """About 1 if the group's failures fall into its cells independently."""
        share = cell_days / np.maximum(exposure, 1e-12)[cell_group]
        misfit = _sums(cell_group, np.square(cell_counts - counts[cell_group] * share), groups)
        return misfit / np.maximum(counts, 1) + _sums(cell_group, np.square(share), groups)

    by_node = spread(group, of_node, _sums(member, days, len(members)))
    by_time = spread(*_time_cells(spans, groups, spans.group[span], failures.time[failure], window))
    bunching = np.maximum.reduce([by_node + by_time - 1, by_node, by_time, np.ones(groups)])
    return Tally(counts, exposure, bunching, _sums(group, None, groups), _sums(group[of_node > 0], None, groups))


def rest_of(groups: Tally, whole: Spans, failures: NodeFailures) -> Tally:
    """For each group, the others in `whole`. Their bunching is that within the other groups."""
    variance, elsewhere = groups.failures * groups.bunching, groups.failures.sum() - groups.failures
    bunching = np.maximum((variance.sum() - variance) / np.maximum(elsewhere, 1), 1)
    all_days, all_failures = whole.days.sum(), len(failures_in(whole, failures)[0])
    days = np.where(np.isclose(all_days, groups.days), 0, all_days - groups.days)
    unknown = np.zeros(len(days))  # a node can be in a group at one time and among the others at another
    return Tally(all_failures - groups.failures, days, bunching, unknown, unknown)


def rate_ratios(own: Tally, other: Tally) -> RateRatios:
    """Both sides of each comparison have some exposure."""
    from scipy.special import betainc, betaincinv  # slow to import, and most processes never need it

    mine, theirs = own.failures / own.bunching, other.failures / other.bunching
    odds, tail = (own.days / own.bunching) / (other.days / other.bunching), (1 - CONFIDENCE) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        # Clopper and Pearson's bounds on the group's share of the failures, for counts that need not be whole.
        low = np.where(mine > 0, betaincinv(mine, theirs + 1, tail), 0)
        high = np.where(theirs > 0, betaincinv(mine + 1, theirs, 1 - tail), 1)
        is_spread = (own.failed_nodes >= MIN_NODES) & (mine >= MIN_INDEPENDENT_FAILURES)
        p = np.where(is_spread, np.minimum(2 * betainc(mine, theirs + 1, odds / (1 + odds)), 1), 1)
        ratio = np.where(mine > 0, mine / theirs / odds, 0)
        return RateRatios(ratio, low / (1 - low) / odds, high / (1 - high) / odds, p)


def _sums(groups: Indexes, values: Numbers | None, length: int) -> Numbers:
    return np.bincount(groups, values, length).astype(float)


def _time_cells(
    spans: Spans, groups: int, failure_group: Indexes, failure_time: Numbers, window: Interval
) -> tuple[Indexes, Numbers, Numbers]:
    """The group, the failures and the exposure of each group's days, or of longer bins in a long window."""
    bins = int(np.clip(window.seconds // DAY, 1, MAX_TIME_BINS))
    length, cells = window.seconds / bins, groups * bins

    def place(group: Indexes, time: Numbers) -> tuple[Indexes, Numbers]:
        position = (time - window.start) / length
        whole = position.astype(np.intp).clip(0, bins - 1)
        return group * bins + whole, position - whole

    (first, before_start), (last, before_end) = place(spans.group, spans.start), place(spans.group, spans.end)
    present = np.cumsum(_sums(first, spans.weight, cells) - _sums(last, spans.weight, cells))
    present += _sums(last, spans.weight * before_end, cells) - _sums(first, spans.weight * before_start, cells)
    counts = _sums(place(failure_group, failure_time)[0], None, cells)
    return np.arange(cells) // bins, counts, present * length / DAY
