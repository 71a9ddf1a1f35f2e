from datetime import date
from math import inf
from zoneinfo import ZoneInfo

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from reliability.figures.downtime import (
    FaultColumns,
    OutageColumns,
    ServiceColumns,
    capacity_by_period,
    episodes_among,
    median_with_open,
    repairs_by_period,
)
from reliability.metrics.intervals import DAY, HOUR, Interval, week_of
from reliability.metrics.outages import Fault, count_episodes

WEEKS = [Interval(0, 7 * DAY), Interval(7 * DAY, 14 * DAY)]
FAULT, PLANNED = 0, 1


def table(kind, *rows):
    return kind(*np.array(rows, float).reshape(-1, len(kind._fields)).T)


FLEET = table(ServiceColumns, *((node, -inf, inf, 8) for node in range(10)))


def test_an_outage_across_a_weeks_edge_is_clipped_but_repaired_once():
    outages = table(OutageColumns, (1, 7 * DAY - 2 * HOUR, 7 * DAY + 6 * HOUR, FAULT))

    first, second = capacity_by_period(WEEKS, FLEET, outages)
    before, after = repairs_by_period(WEEKS, FLEET, outages)

    assert (first.gpu_hours.fault, second.gpu_hours.fault) == (16, 48)
    assert first.availability == approx(1 - 2 / 1680)
    assert (before.mean_hours, before.open, before.oldest_open_hours) == (None, 1, 2)
    assert (after.mean_hours, after.open) == (8, 0)


def test_a_repair_that_ends_on_the_edge_belongs_to_the_later_week():
    before, after = repairs_by_period(WEEKS, FLEET, table(OutageColumns, (1, 6 * DAY, 7 * DAY, FAULT)))

    assert (before.open, before.finished, after.finished) == (1, 0, 1)


def test_planned_time_counts_neither_for_nor_against():
    outages = table(OutageColumns, (1, 0, 4 * HOUR, FAULT), (1, 4 * HOUR, 10 * HOUR, PLANNED))

    week, _ = capacity_by_period(WEEKS, FLEET, outages)

    assert (week.node_hours.fault, week.node_hours.planned, week.node_hours.up) == (4, 6, 1670)
    assert week.availability == approx(1670 / 1674)


def test_a_fleets_size_is_averaged_over_the_time_that_it_existed():
    fleet = table(ServiceColumns, (1, 5 * DAY, inf, 8), (2, 6 * DAY, inf, 8))

    assert capacity_by_period(WEEKS, fleet, table(OutageColumns))[0].mean_gpus == 12


def test_a_node_that_is_retired_while_down_costs_its_gpus_of_the_time_and_is_no_open_repair():
    fleet, outages = (
        table(ServiceColumns, (1, -inf, DAY, 4), (1, DAY, 8 * DAY, 8)),
        table(OutageColumns, (1, 0, inf, FAULT)),
    )

    assert [week.gpu_hours.fault for week in capacity_by_period(WEEKS, fleet, outages)] == [24 * (4 + 6 * 8), 24 * 8]
    assert [week.open for week in repairs_by_period(WEEKS, fleet, outages)] == [1, 0]


def test_the_week_in_which_the_clocks_go_back_has_an_hour_more():
    autumn = week_of(date(2026, 10, 25), ZoneInfo("Europe/Berlin"))

    assert capacity_by_period([autumn], FLEET, table(OutageColumns))[0].node_hours.up == 1690


def test_open_repairs_raise_the_median():
    assert median_with_open(np.array([1, 2, 9]), np.array([])) == 2
    assert median_with_open(np.array([1, 2, 9]), np.array([20, 30])) == 9
    assert median_with_open(np.array([1]), np.array([20, 30])) is None


MOMENTS = st.sampled_from([0, 30, 60, 121, HOUR, DAY, DAY + 60, 2 * DAY, 5 * DAY])


@given(st.lists(st.tuples(st.integers(1, 4), MOMENTS, MOMENTS, st.integers(1, 8))), st.sets(st.integers(1, 9)))
def test_setting_the_lone_faults_aside_does_not_change_the_count_of_episodes(rows, failures):
    faults = [Fault(node, start, start + length, incident) for node, start, length, incident in rows]

    counted = episodes_among(np.array(list(failures), float), table(FaultColumns, *(fault[:5] for fault in faults)))

    assert counted == count_episodes(list(failures), faults)
