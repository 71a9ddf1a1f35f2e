"""One metric around a fault: the suspect's devices as lines, over the range of the other nodes'."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from attribution.masking import sanitize
from attribution.timeline.metrics import Curve, MetricComparison, MetricValues
from webapp.charts.figure import Chart, Plotly, Row, Table
from webapp.charts.marks import colour, label, wall_time
from webapp.charts.times import clock, steady, time_axis, time_line

STANDS_OUT = 0.1
TABLE_STEP = 6
NAMES = {
    "DCGM_FI_DEV_POWER_USAGE": "GPU power, W",
    "DCGM_FI_DEV_GPU_UTIL": "GPU utilisation, %",
    "DCGM_FI_DEV_GPU_TEMP": "GPU temperature, °C",
    "DCGM_FI_DEV_SM_CLOCK": "SM clock, MHz",
    "DCGM_FI_DEV_FB_USED": "GPU memory in use, MiB",
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": "Uncorrectable GPU memory errors",
    "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL": "Corrected GPU memory errors",
    "DCGM_FI_DEV_XID_ERRORS": "Latest Xid",
    "DCGM_FI_DEV_BOARD_POWER_WATTS": "GPU power, W",
    "DCGM_FI_DEV_GPU_UTIL_RATIO": "GPU utilisation",
    "DCGM_FI_DEV_GPU_TEMP_CELSIUS": "GPU temperature, °C",
    "DCGM_FI_DEV_XID_ERROR": "Latest Xid",
    "node_memory_MemAvailable_bytes": "Host memory available, bytes",
}


class Panel(NamedTuple):
    title: str
    metric: str
    finding: str
    chart: Chart


def metric_panel(comparison: MetricComparison, fault: datetime, tone: str, zone: tzinfo) -> Panel:
    title = NAMES.get(comparison.name) or _in_words(comparison.name)
    title += ", new in this period" if comparison.is_rise else ""
    axis_zone = steady(zone, fault)
    times = [wall_time(time, axis_zone) for time in comparison.times]
    shape = "hv" if comparison.is_rise or "XID" in comparison.name else "linear"
    lines = [*_others(comparison), *reversed(list(_suspects(comparison.suspects, tone)))]
    chart = Chart(
        f"{title} around the fault",
        [
            {"type": "scatter", "mode": "lines", "x": times, **one, "line": {**one["line"], "shape": shape}}
            for one in lines
        ],
        _table(comparison, zone),
        layout={
            "showlegend": True,
            "legend": {"traceorder": "reversed", "font": {"size": 11}},
            "hovermode": "x unified",
            "xaxis": {**time_axis(), "showgrid": False, "hoverformat": "%H:%M:%S", "nticks": 6},
            "yaxis": {"rangemode": "tozero", "nticks": 5, "tickformat": "~s" if _is_large(comparison) else "~g"},
            "shapes": [time_line(wall_time(fault, axis_zone), tone)],
        },
        height=190,
    )
    return Panel(title, comparison.name, _finding(comparison), chart)


def _in_words(name: str) -> str:
    # Masked first: without its underscores a secret would no longer be known for one.
    return re.sub(r"^(DCGM_FI_(DEV|PROF)|node)_", "", sanitize(name)).replace("_", " ")


def _is_large(comparison: MetricComparison) -> bool:
    rows = [comparison.high, *(curve.values for curve in comparison.suspects)]
    return any(value and value >= 10_000 for row in rows for value in row)


def _name(curve: Curve) -> str:
    return f"{curve.node} GPU {curve.device}" if curve.device.isdigit() else f"{curve.node} {curve.device}".strip()


def _others(comparison: MetricComparison) -> Iterator[Plotly]:
    count = comparison.other_nodes
    if not count:
        return
    edge = {"showlegend": False, "connectgaps": True, "line": {"width": 0}, "hovertemplate": "%{y:.4~g}"}
    yield {**edge, "name": "lowest", "y": comparison.low}
    yield {**edge, "name": "highest", "y": comparison.high, "fill": "tonexty", "fillcolor": colour("muted", 0.18)}
    yield {
        "name": f"{count} {'other ' if comparison.suspects else ''}node{'s' * (count > 1)}: median and range",
        "y": comparison.median,
        "line": {"width": 1.5, "dash": "dot", "color": colour("muted")},
        "hovertemplate": "median : %{y:.4~g}<extra></extra>",
    }


def _suspects(curves: Sequence[Curve], tone: str) -> Iterator[Plotly]:
    for place, curve in enumerate(curves):
        line = {"width": 1, "color": colour(tone, 0.4)} if place else {"width": 2.2, "color": colour(tone)}
        name = label(_name(curve), 40)
        yield {"name": name, "y": curve.values, "line": line, "showlegend": not place, "hovertemplate": "%{y:.4~g}"}


def _finding(comparison: MetricComparison) -> str:
    if not comparison.suspects or not comparison.other_nodes:
        return ""
    worst = comparison.suspects[0]
    if worst.departure >= STANDS_OUT:
        return f"{_name(worst)} leaves the others' range."
    if all(
        _last_measured(curve.values) < _last_measured(comparison.median) - TABLE_STEP for curve in comparison.suspects
    ):
        return f"{worst.node} stops reporting while the others go on."
    return "No clear difference from the others."


def _last_measured(values: MetricValues) -> int:
    return max(point for point, value in enumerate(values) if value is not None)


def _table(comparison: MetricComparison, zone: tzinfo) -> Table:
    columns = {_name(curve): curve.values for curve in comparison.suspects[:1]}
    if comparison.other_nodes:
        columns |= {"Lowest": comparison.low, "Median": comparison.median, "Highest": comparison.high}
    rows = [
        Row([clock(time, zone), *("" if values[at] is None else f"{values[at]:.6g}" for values in columns.values())])
        for at, time in list(enumerate(comparison.times))[::TABLE_STEP]
    ]
    return Table(["Time", *columns], rows)
