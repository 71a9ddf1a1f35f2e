"""The figures that others have published, or that follow from their formulas."""

import pytest
from pytest import approx  # noqa: PT013

from reliability.metrics.rates import (
    advise_interval,
    compare_rates,
    daly_interval,
    expected_goodput,
    mean_time_between,
    mean_time_interval,
    projected_hours,
    young_interval,
)

EXPOSURE = 1024 * 336


def test_13_failures_of_1024_gpus_in_two_weeks():
    assert mean_time_between(EXPOSURE, 13) == approx(26466.46, abs=0.01)
    assert projected_hours(1024, mean_time_between(EXPOSURE, 13)) == approx(25.846, abs=0.001)


@pytest.mark.parametrize(
    ("failures", "interval"), [(1, (61752.7, 13589802)), (2, (47623.4, 1420524)), (13, (15477.2, 49706.2))]
)
def test_the_interval_is_that_of_the_nist_handbook(failures, interval):
    assert mean_time_interval(EXPOSURE, failures) == approx(interval, rel=1e-5)


def test_a_week_with_no_failure_has_only_a_lower_bound():
    assert mean_time_between(EXPOSURE, 0) is None
    assert mean_time_interval(EXPOSURE, 0) == (approx(114851.4, abs=0.1), None)


def test_no_exposure_gives_no_figure():
    assert (mean_time_between(0, 3), mean_time_interval(0, 3)) == (None, None)


@pytest.mark.parametrize(("gpus", "hours"), [(16384, 1.8029), (131072, 0.22536)])
def test_metas_projection_at_6_5_failures_in_1000_node_days(gpus, hours):
    assert projected_hours(gpus, mean_time_between(2000 * 24 * 8, 13)) == approx(hours, rel=1e-4)


@pytest.mark.parametrize(
    ("save", "mean_time", "young", "daly"),
    [(60, 86400, 3219.94, 3180.06), (300, 86400, 7200, 7001.39), (300, 6480, 1971.80, 1776.87)],
)
def test_young_and_daly(save, mean_time, young, daly):
    assert (young_interval(save, mean_time), daly_interval(save, mean_time)) == approx((young, daly), abs=0.01)
    best = max(range(1000, 8000), key=lambda interval: expected_goodput(interval, save, 600, mean_time))
    assert best == approx(daly, abs=1)


def test_a_save_that_outlasts_the_job_is_made_once_a_failure():
    assert daly_interval(500, 200) == 200


@pytest.mark.parametrize(("interval", "published", "tolerance"), [(3600, 0.7, 0.05), (300, 0.93, 0.01)])
def test_expected_goodput_is_near_metas_first_order_figures(interval, published, tolerance):
    assert expected_goodput(interval, 0, 300, 86400 / (2000 * 6.5e-3)) == approx(published, abs=tolerance)


def test_advice_prices_the_gain_in_gpu_hours():
    advice = advise_interval(interval=6 * 3600, save=60, recovery=900, mean_time_to_failure=86400, gpus=1024)

    assert advice.best_interval_seconds == approx(3180.06, abs=0.01)
    assert (advice.expected_goodput, advice.best_goodput) == approx((0.8684, 0.9533), abs=1e-4)
    assert advice.gpu_hours_saved_a_week == approx((0.9533 - 0.8684) * 1024 * 168, rel=1e-2)


def test_a_node_stands_out_against_its_exposure():
    first, *others = compare_rates([6, 1, 0, 2, 1], [100, 100, 50, 400, 350])

    assert first == approx((6, 1.0, 0.000146903, 0.000734513), rel=1e-5)
    assert first.stands_out
    assert compare_rates([6, 1, 2, 1], [100, 100, 400, 350], others=1, others_exposure=50)[0] == first
    assert [other.q for other in others] == [1, 1, 1, 1]


def test_three_faults_among_400_nodes_prove_nothing():
    assert not compare_rates([3] + [1] * 150 + [0] * 249, [1] * 400)[0].stands_out
