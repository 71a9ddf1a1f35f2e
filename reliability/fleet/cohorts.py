"""The cohorts that fail more than the rest, and the rises after upgrades. This module has no Django."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from math import isfinite
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from attribution.titles import with_noun
from ingest.readers.nodes.versions import KIND_NAMES, VersionKind
from reliability.fleet.rate_ratios import (
    NodeFailures,
    Numbers,
    Spans,
    Tally,
    failures_in,
    rate_ratios,
    rest_of,
    tally,
)
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.metrics.rates import CONFIDENCE

MAX_STANDING_OUT = 50
MAX_OTHERS = 8  # of each kind
NEARLY_ALL = 0.9
MAX_OVERLAPS = 5


class CohortKind(StrEnum):
    DRIVER = VersionKind.DRIVER.value
    FIRMWARE = VersionKind.FIRMWARE.value
    KERNEL = VersionKind.KERNEL.value
    GPU_MODEL = VersionKind.GPU_MODEL.value
    RACK = "rack"
    BLOCK = "block"
    SWITCH = "switch"


COHORT_NAMES: Mapping[str, str] = {**KIND_NAMES, "rack": "Rack", "block": "NVLink block", "switch": "Switch"}


class CohortKey(Struct, frozen=True):
    """The nodes that had a value. With `previous`, only those that changed to it from that value."""

    kind: CohortKind
    value: str
    previous: str = ""

    def __str__(self) -> str:
        change = f"{self.previous} → " if self.previous else ""
        return with_noun(COHORT_NAMES[self.kind], f"{change}{self.value}")


class Cohort(Struct, kw_only=True):
    """A cohort beside the rest of the nodes whose value is known. For an upgrade, the rest is the same nodes before it.

    - A node-day is a day in service of a node with the cluster's average number of GPUs.
    - `ratio` is of the two rates of failure. It and the top of its 95% `interval` are null if the rest had no failure.
    - `independent_failures` is fewer than `failures` when they bunch on a few nodes or days.
    - `q` is the chance of such a ratio without a cause, adjusted for the number of comparisons.
    - `same_as` are nearly the same nodes and failures. `within` are clearer cohorts that hold nearly all of them.
    - `explained_by` is a clearer cohort inside it, without which it does not stand out.
    """

    key: CohortKey
    nodes: int
    failed_nodes: int
    failures: int
    independent_failures: float
    node_days: float
    rest_failures: int
    rest_node_days: float
    ratio: float | None
    interval: tuple[float, float | None]
    q: float
    stands_out: bool
    first_changed: datetime | None = None
    same_as: list[CohortKey] = []
    within: list[CohortKey] = []
    explained_by: CohortKey | None = None


class CohortComparison(Struct):
    """`results` has the cohorts that stand out, the clearest first, and then the next few of each kind."""

    start: datetime = field(name="from")
    end: datetime = field(name="to")
    failures: int  # each of one node; faults of a shared component are left out
    compared: int
    results: list[Cohort]


class Family(NamedTuple):
    """The cohorts of one kind, or its upgrades. `spans` numbers its groups in the order of `keys`."""

    keys: Sequence[CohortKey]
    spans: Spans
    others: Spans  # for upgrades, each one's time before it; otherwise all the cohorts together, as one group

    @property
    def has_upgrades(self) -> bool:
        return bool(self.keys[0].previous)

    def members(self, key: CohortKey) -> Spans:
        return _of_group(self.spans, self.keys.index(key))

    def incidents(self, key: CohortKey, failures: NodeFailures, *, of_rest: bool = False) -> Numbers:
        """The ids of the incidents that a cohort's `failures`, or its `rest_failures`, count."""
        own = failures.incident[failures_in(self.members(key), failures)[1]]
        if not of_rest:
            return own
        others = _of_group(self.others, self.keys.index(key) if self.has_upgrades else 0)
        return np.setdiff1d(failures.incident[failures_in(others, failures)[1]], own)


def compare_cohorts(families: Sequence[Family], failures: NodeFailures, window: Interval) -> CohortComparison:
    """The families share the 5% risk of any false alarm equally, so a thousand racks do not hide two drivers."""
    tallied = [(family, *_tallies(family, failures, window)) for family in families]
    testable = [(family, own, rest) for family, own, rest in tallied if np.any((own.days > 0) & (rest.days > 0))]
    found = [
        (cohort, family) for family, own, rest in testable for cohort in _leading(family, own, rest, len(testable))
    ]
    found.sort(key=lambda pair: (pair[0].q, -pair[0].interval[0]))
    standing_out = [pair for pair in found if pair[0].stands_out][:MAX_STANDING_OUT]
    _note_overlaps(standing_out, failures, len(testable))
    return CohortComparison(
        start=utc_datetime(window.start),
        end=utc_datetime(window.end),
        failures=len(failures.node),
        compared=sum(int(np.sum((own.days > 0) & (rest.days > 0))) for _, own, rest in testable),
        results=[
            *(cohort for cohort, _ in standing_out if cohort.stands_out),
            *(cohort for cohort, _ in found if not cohort.stands_out),
        ],
    )


def _of_group(spans: Spans, group: int) -> Spans:
    rows = np.flatnonzero(spans.group == group)
    return Spans(spans.group[rows], spans.node[rows], spans.start[rows], spans.end[rows], spans.weight[rows])


def _tallies(family: Family, failures: NodeFailures, window: Interval) -> tuple[Tally, Tally]:
    own = tally(family.spans, len(family.keys), failures, window)
    if family.has_upgrades:
        return own, tally(family.others, len(family.keys), failures, window)
    return own, rest_of(own, family.others, failures)


def _leading(family: Family, own: Tally, rest: Tally, families: int) -> Iterator[Cohort]:
    """Those that stand out, and the next few."""
    tested = np.flatnonzero((own.days > 0) & (rest.days > 0))
    own, rest = own.take(tested), rest.take(tested)
    ratios = rate_ratios(own, rest)
    q = np.minimum(ratios.p * len(tested) * families, 1)
    stands_out = q < 1 - CONFIDENCE
    for row in np.lexsort((-ratios.low, q))[: min(int(stands_out.sum()), MAX_STANDING_OUT) + MAX_OTHERS]:
        key = family.keys[tested[row]]
        yield Cohort(
            key=key,
            nodes=int(own.nodes[row]),
            failed_nodes=int(own.failed_nodes[row]),
            failures=int(own.failures[row]),
            independent_failures=float(own.failures[row] / own.bunching[row]),
            node_days=float(own.days[row]),
            rest_failures=int(rest.failures[row]),
            rest_node_days=float(rest.days[row]),
            ratio=_finite(ratios.ratio[row]) if rest.failures[row] else None,
            interval=(float(ratios.low[row]), _finite(ratios.high[row])),
            q=float(q[row]),
            stands_out=bool(stands_out[row]),
            first_changed=utc_datetime(family.members(key).start.min()) if key.previous else None,
        )


def _finite(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def _note_overlaps(found: Sequence[tuple[Cohort, Family]], failures: NodeFailures, families: int) -> None:
    """`found` has the clearest first."""
    nodes = [set(family.members(cohort.key).node.tolist()) for cohort, family in found]
    incidents = [set(family.incidents(cohort.key, failures).tolist()) for cohort, family in found]

    def holds(outer: int, inner: int) -> bool:
        return all(len(sets[outer] & sets[inner]) >= NEARLY_ALL * len(sets[inner]) for sets in (nodes, incidents))

    for one, (cohort, family) in enumerate(found):
        for other, (rival, _) in enumerate(found):
            if other == one or not rival.stands_out:
                continue
            if holds(other, one) and holds(one, other):
                cohort.same_as += [rival.key][: MAX_OVERLAPS - len(cohort.same_as)]
            elif other < one and holds(other, one):
                cohort.within += [rival.key][: MAX_OVERLAPS - len(cohort.within)]
            elif (
                other < one
                and holds(one, other)
                and not _stands_out_without(cohort, rival, len(family.keys) * families)
            ):
                cohort.stands_out, cohort.explained_by = False, rival.key
                break


def _stands_out_without(cohort: Cohort, inner: Cohort, comparisons: int) -> bool:
    """One rack's bad driver also raises the rate of the firmware that every node got a week earlier."""
    if (days := cohort.node_days - inner.node_days) <= 0:
        return True
    failures, bunching = max(cohort.failures - inner.failures, 0), cohort.failures / cohort.independent_failures
    own = Tally(*np.array([[failures], [days], [bunching], [cohort.nodes], [cohort.failed_nodes]]))
    rest = Tally(*np.array([[cohort.rest_failures], [cohort.rest_node_days], [1], [0], [0]]))
    return bool(rate_ratios(own, rest).p[0] * comparisons < 1 - CONFIDENCE)
