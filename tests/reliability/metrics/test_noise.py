from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from reliability.metrics.intervals import Interval, comparable_window
from reliability.metrics.noise import burst_means, burst_sums, durations_differ, rates_differ

TRIALS = 1000


def test_equal_events_get_the_exact_test_of_two_rates():
    # Of 10 tosses of a coin, 9 or more come out alike with p = 0.021, and 8 or more with p = 0.109.
    assert [rates_differ(np.ones(n), 1, np.ones(10 - n), 1) for n in (0, 1, 2, 5, 8, 9)] == [1, 1, 0, 0, 0, 1]
    assert not rates_differ(np.ones(9), 9, np.ones(1), 1)


def test_one_huge_loss_or_one_burst_is_no_trend():
    burst = burst_sums(np.array([*range(18), 9000.0]), np.ones(19))

    assert burst.tolist() == [18, 1]
    assert not rates_differ(burst, 1, np.ones(1), 1)
    assert not rates_differ(np.array([15_000, 3, 4.0]), 1, np.array([3, 4, 5.0]), 1)
    assert burst_means(np.array([0, 9000, 30.0]), np.array([2, 7, 4.0])).tolist() == [3, 7]


@pytest.mark.parametrize(("events", "spread"), [(5, 0), (13, 1.5), (200, 1.5)])
def test_alike_periods_seldom_differ(events, spread):
    random = np.random.default_rng(1)
    pairs = [[random.lognormal(0, spread, random.poisson(events * n)) for n in (1, 2)] for _ in range(TRIALS)]

    assert sum(rates_differ(one, 1, other, 2) for one, other in pairs) <= 0.06 * TRIALS
    assert sum(durations_differ(*pair, longer=way) for pair in pairs for way in (True, False)) <= 0.065 * TRIALS


def test_a_real_change_is_found_but_only_in_its_own_direction():
    random = np.random.default_rng(1)
    usual, more, longer = random.lognormal(0, 1, 60), random.lognormal(0, 1, 180), random.lognormal(1.1, 1, 60)

    assert rates_differ(more, 1, usual, 1)
    assert [durations_differ(longer, usual, longer=way) for way in (True, False)] == [True, False]
    assert not durations_differ(longer[:2] * 1000, usual, longer=True)


@pytest.mark.parametrize(
    ("start", "end", "now", "expected"),
    [
        ("03-30", "04-06", "04-09", ("03-23", "03-30")),  # the clocks went forward on 29 March
        ("03-30", "04-06", "04-01T15:30", ("03-23", "03-25T15:30")),
        ("03-30", "04-02", "04-09", ("03-23", "03-26")),
        ("03-02", "03-30", "03-29T12:00", ("02-02", "03-01T12:00")),
    ],
)
def test_a_part_of_a_period_is_compared_with_the_same_part_of_the_last(start, end, now, expected):
    zone = ZoneInfo("Europe/Berlin")

    def moment(text):
        return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=zone).astimezone(UTC).timestamp()

    assert comparable_window(Interval(moment(start), moment(end)), moment(now), zone) == tuple(map(moment, expected))
