from attribution.evidence import TimeSeries
from attribution.timeline.metrics import MetricWindow, compare_metric

WINDOW = MetricWindow(0, 900)


def series(node, values, **labels):
    return TimeSeries("metric", node, {"gpu": "0", **labels}, [(30.0 * at, value) for at, value in enumerate(values)])


def test_the_device_that_leaves_the_others_range_comes_first():
    own = [series("bad", [105] * 31), series("bad", [105] * 20 + [10] * 11, gpu="1")]

    found = compare_metric([*own, series("a", [100] * 31), series("b", [110] * 31)], ["bad"], WINDOW, is_counter=False)

    assert [(curve.device, curve.departure) for curve in found.suspects] == [("1", 0.9), ("0", 0)]
    assert (found.other_nodes, found.low[-1], found.median[-1], found.high[-1]) == (2, 100, 105, 110)


def test_a_counter_is_shown_by_its_rise_also_across_a_reset():
    found = compare_metric([series("bad", [7000] * 10 + [7002] * 10 + [1] * 11)], ["bad"], WINDOW, is_counter=True)

    assert list(dict.fromkeys(found.suspects[0].values)) == [0, 2, 3]


def test_a_node_that_goes_silent_and_dcgms_blank_leave_gaps():
    found = compare_metric([series("bad", [5] * 10 + [0x7FFFFFF0] * 5)], ["bad"], WINDOW, is_counter=False)

    assert list(dict.fromkeys(found.suspects[0].values)) == [5, None]


def test_the_xid_gauges_series_are_one_curve():
    after = TimeSeries("metric", "bad", {"gpu": "0", "err_code": "79"}, [(600.0, 79.0), (630.0, 79.0)])

    (curve,) = compare_metric(
        [series("bad", [0] * 20, err_code="0"), after], ["bad"], WINDOW, is_counter=False
    ).suspects

    assert list(dict.fromkeys(curve.values)) == [0, 79, None]


def test_no_sample_in_the_window_is_no_comparison():
    assert compare_metric([series("bad", [1, 1])], ["bad"], MetricWindow(5000, 6000), is_counter=False) is None
