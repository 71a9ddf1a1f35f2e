"""How often the comparison of cohorts raises a false alarm, and how often it finds a true cause, on simulated fleets.

Run `python -m benchmarks.cohorts [FLEETS [FIRST_SEED]]`. A fleet has 1,000 nodes in 50 racks under 10 switches, and 90
days at 5 failures in 1,000 node-days. Half of its nodes get a new driver between days 40 and 50.
"""

import sys
from typing import NamedTuple

import numpy as np

from reliability.fleet.cohorts import CohortKey, CohortKind, Family, compare_cohorts
from reliability.fleet.rate_ratios import NodeFailures, Spans
from reliability.metrics.intervals import DAY, Interval

NODES, RACK, SWITCH, DAYS, RATE = 1000, 20, 100, 90, 0.005
WINDOW = Interval(0, DAYS * DAY)
NEW_DRIVER, UPGRADE = CohortKey(CohortKind.DRIVER, "new"), CohortKey(CohortKind.DRIVER, "new", "old")
BAD_RACK = CohortKey(CohortKind.RACK, "0")


class Scenario(NamedTuple):
    name: str
    sought: CohortKey | None = None
    factor: float = 1  # by which that cohort fails more
    is_messy: bool = True  # 1% of the nodes fail 20 times as often, and five faults each take half a rack down


SCENARIOS = (
    Scenario("no cause, independent failures", is_messy=False),
    Scenario("no cause, bad nodes and bursts"),
    *(Scenario(f"new driver fails {factor} times as often", NEW_DRIVER, factor) for factor in (2, 3)),
    *(Scenario(f"the same, as a rise after the upgrade, {factor} times", UPGRADE, factor) for factor in (2, 3)),
    *(Scenario(f"one rack fails {factor} times as often", BAD_RACK, factor) for factor in (3, 5)),
)


def spans(group, node, start=WINDOW.start, end=WINDOW.end):
    ones = np.ones(len(node))
    return Spans((group * ones).astype(np.intp), node * ones, start * ones, end * ones, ones)


def simulate(scenario, seed):
    """The comparison of one simulated fleet."""
    random, nodes = np.random.default_rng(seed), np.arange(NODES)
    upgraded_at = np.where(random.random(NODES) < 0.5, random.uniform(40, 50, NODES) * DAY, WINDOW.end)
    rates = RATE * np.where(scenario.is_messy & (random.random(NODES) < 0.01), 20, 1)
    node = np.repeat(nodes, random.poisson(rates * DAYS * scenario.factor))
    time = random.uniform(*WINDOW, len(node))
    is_affected = node < RACK if scenario.sought == BAD_RACK else time >= upgraded_at[node]
    kept = is_affected | (random.random(len(node)) < 1 / scenario.factor)
    node, time = node[kept], time[kept]
    for _ in range(5 if scenario.is_messy else 0):
        hit = random.integers(NODES // RACK) * RACK + random.choice(RACK, RACK // 2, replace=False)
        begins = random.uniform(0, WINDOW.end - 3600)
        node, time = np.append(node, hit), np.append(time, begins + random.uniform(0, 3600, len(hit)))
    order, new = np.argsort(node), np.flatnonzero(upgraded_at < WINDOW.end)
    after, before = spans(0, new, upgraded_at[new]), spans(0, new, end=upgraded_at[new])
    drivers = Spans(*map(np.concatenate, zip(after, spans(1, nodes, end=upgraded_at), strict=True)))
    families = [
        Family([NEW_DRIVER, CohortKey(CohortKind.DRIVER, "old")], drivers, spans(0, nodes)),
        Family([UPGRADE], after, before),
        *(
            Family(
                [CohortKey(kind, str(n)) for n in range(NODES // size)], spans(nodes // size, nodes), spans(0, nodes)
            )
            for kind, size in ((CohortKind.RACK, RACK), (CohortKind.SWITCH, SWITCH))
        ),
    ]
    return compare_cohorts(families, NodeFailures(node[order] * 1.0, time[order], order * 1.0), WINDOW)


def share_flagged(scenario, seeds):
    """Of the fleets, those in which the true cause stands out. Without a cause, those in which anything does."""
    flagged = ([one.key for one in simulate(scenario, seed).results if one.stands_out] for seed in seeds)
    return sum(scenario.sought in keys if scenario.sought else bool(keys) for keys in flagged) / len(seeds)


if __name__ == "__main__":
    fleets, first = (int(word) for word in [*sys.argv[1:], *["500", "10000"][len(sys.argv) - 1 :]])
    for each in SCENARIOS:
        print(f"{share_flagged(each, range(first, first + fleets)):7.1%}  {each.name}")
