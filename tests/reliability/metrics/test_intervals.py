from datetime import date
from math import inf
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from reliability.metrics.intervals import (
    DAY,
    HOUR,
    Grain,
    Interval,
    day_of,
    previous_window,
    split_by_day,
    split_window,
    week_of,
)
from reliability.metrics.outages import Fault, count_episodes

BERLIN = ZoneInfo("Europe/Berlin")


def test_the_weeks_in_which_the_clocks_change():
    spring, autumn = week_of(date(2026, 3, 29), BERLIN), week_of(date(2026, 10, 25), BERLIN)

    assert [day.seconds / HOUR for day in split_window(spring, Grain.DAY, BERLIN)] == [24] * 6 + [23]
    assert autumn.seconds / HOUR == 169
    assert previous_window(week_of(date(2026, 3, 30), BERLIN), BERLIN) == spring


@given(
    st.integers(0, 2 * 10**9),
    st.integers(1, 20 * DAY),
    st.sampled_from(["Europe/Berlin", "America/Havana", "America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia"]),
)
def test_days_and_weeks_add_up_to_the_window(start, seconds, name):
    window, zone = Interval(start, start + seconds), ZoneInfo(name)

    assert all(day_of(part.start, zone) == day for day, part in split_by_day(window, zone))
    assert [sum(part.seconds for part in split_window(window, grain, zone)) for grain in Grain] == [seconds, seconds]


def test_relapses_and_outages_that_start_together_are_one_episode():
    faults = [
        Fault(7, 0, HOUR, 1),
        Fault(8, 5, HOUR, 2),
        Fault(8, 20 * HOUR, 21 * HOUR, 3),
        Fault(8, 3 * DAY, inf, 4),
    ]

    assert count_episodes([1, 2, 3, 4, 5], faults) == 3
    assert count_episodes([3, 4], faults) == 1
