"""Charts that compare a suspect with its peers: a metric around the fault, and how late each rank arrives."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from attribution.masking import sanitize
from attribution.ranks.picture import Lateness
from attribution.timeline.metrics import Curve, MetricComparison, MetricValues
from webapp.charts.chart import (
    Chart,
    ChartRow,
    ChartTable,
    Plotly,
    clock_time,
    colour,
    fixed_offset,
    hover,
    label,
    time_axis,
    time_line,
    wall_time,
)

MIN_DEPARTURE = 0.1
TABLE_STEP = 6
METRIC_NAMES = {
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

MAX_TICKS, MAX_LABELLED_RANKS = 16, 4


class MetricPanel(NamedTuple):
    title: str
    metric: str
    finding: str
    chart: Chart


def metric_panel(comparison: MetricComparison, fault: datetime, sub_domain: str, zone: tzinfo) -> MetricPanel:
    title = METRIC_NAMES.get(comparison.name) or _in_words(comparison.name)
    title += " (increase in this period)" if comparison.is_rise else ""
    axis_zone = fixed_offset(zone, fault)
    times = [wall_time(time, axis_zone) for time in comparison.times]
    shape = "hv" if comparison.is_rise or "XID" in comparison.name else "linear"
    lines = [*_peer_traces(comparison), *reversed(list(_suspect_traces(comparison.suspects, sub_domain)))]
    chart = Chart(
        f"{title} around the fault",
        [
            {"type": "scatter", "mode": "lines", "x": times, **line, "line": {**line["line"], "shape": shape}}
            for line in lines
        ],
        _metric_table(comparison, zone),
        layout={
            "legend": {"traceorder": "reversed", "font": {"size": 11}},
            "hovermode": "x unified",
            "xaxis": {**time_axis(), "showgrid": False, "hoverformat": "%H:%M:%S", "nticks": 6},
            "yaxis": {"rangemode": "tozero", "nticks": 5, "tickformat": "~s" if _is_large(comparison) else "~g"},
            "shapes": [time_line(wall_time(fault, axis_zone), sub_domain)],
        },
        height=190,
    )
    return MetricPanel(title, comparison.name, _finding(comparison), chart)


def lateness_chart(bars: Sequence[Lateness], sub_domain: str) -> Chart | None:
    if not bars:
        return None
    unit, scale = ("s", 1) if max(bar.seconds for bar in bars) >= 1 else ("ms", 1000)
    late = {index: f"{bar.seconds * scale:.3g} {unit}" for index, bar in enumerate(bars)}
    slowest = sorted((index for index in late if bars[index].slow), key=lambda index: -bars[index].seconds)

    def trace(name: str, slow: bool, marker: Plotly) -> Plotly:
        selected = [(index, bar) for index, bar in enumerate(bars) if bar.slow == slow]
        return {
            "type": "bar",
            "name": name,
            "x": [index for index, _ in selected],
            "y": [bar.seconds * scale for _, bar in selected],
            "width": 0.8 if len(bars) > 8 else 0.4,
            "marker": marker,
            "hovertext": [
                hover(f"Rank {bar.rank}: {late[index]} late", bar.node, _folded_ranks(bar)) for index, bar in selected
            ],
        }

    def ticks(limit: int) -> Plotly:
        indexes = range(0, len(bars), -(-len(bars) // limit))
        return {
            "tickvals": list(indexes),
            "ticktext": [label(bars[index].ranks.partition("-")[0]) for index in indexes],
        }

    names = [
        {"x": index, "y": bars[index].seconds * scale, "text": f"<b>{bars[index].rank}</b>", "yanchor": "bottom"}
        for index in (slowest if len(slowest) <= MAX_LABELLED_RANKS else slowest[:1])
    ]
    folded = any(map(_folded_ranks, bars))
    return Chart(
        "How late each rank arrives at collectives",
        [trace("On time", False, {"color": colour("muted", 0.45)}), trace("Slow", True, {"color": colour(sub_domain)})],
        ChartTable(
            ["Rank", "Late by", "Slow", "Node", *(["Slowest of ranks"] if folded else [])],
            [
                ChartRow([bar.rank, late[index], "Yes" * bar.slow, bar.node or "", *([bar.ranks] if folded else [])])
                for index, bar in sorted(enumerate(bars), key=lambda pair: -pair[1].seconds)
            ],
        ),
        layout={
            "barmode": "overlay",
            "hovermode": "x",
            "xaxis": {
                **ticks(MAX_TICKS),
                "title": {"text": "Rank (each bar shows the slowest rank of a range)" if folded else "Rank"},
            },
            "yaxis": {"ticksuffix": f" {unit}", "nticks": 5, "rangemode": "tozero"},
            "annotations": [{**name, "showarrow": False, "font": {"color": colour("text")}} for name in names],
        },
        narrow={"xaxis": ticks(MAX_TICKS // 4)},
        height=220,
    )


def _in_words(name: str) -> str:
    # Mask first, because a secret would not be recognised without its underscores.
    return re.sub(r"^(DCGM_FI_(DEV|PROF)|node)_", "", sanitize(name)).replace("_", " ")


def _is_large(comparison: MetricComparison) -> bool:
    rows = [comparison.high, *(curve.values for curve in comparison.suspects)]
    return any(value and value >= 10_000 for row in rows for value in row)


def _curve_name(curve: Curve) -> str:
    return f"{curve.node} GPU {curve.device}" if curve.device.isdigit() else f"{curve.node} {curve.device}".strip()


def _peer_traces(comparison: MetricComparison) -> Iterator[Plotly]:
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


def _suspect_traces(curves: Sequence[Curve], sub_domain: str) -> Iterator[Plotly]:
    for index, curve in enumerate(curves):
        line = {"width": 1, "color": colour(sub_domain, 0.4)} if index else {"width": 2.2, "color": colour(sub_domain)}
        name = label(_curve_name(curve), 40)
        yield {"name": name, "y": curve.values, "line": line, "showlegend": not index, "hovertemplate": "%{y:.4~g}"}


def _finding(comparison: MetricComparison) -> str:
    if not comparison.suspects or not comparison.other_nodes:
        return ""
    worst = comparison.suspects[0]
    if worst.departure >= MIN_DEPARTURE:
        return f"{_curve_name(worst)} moved outside the range of the other nodes."
    if all(
        _last_measured(curve.values) < _last_measured(comparison.median) - TABLE_STEP for curve in comparison.suspects
    ):
        return f"{worst.node} stopped reporting while the other nodes continued."
    return "No clear difference from the other nodes."


def _last_measured(values: MetricValues) -> int:
    return max(point for point, value in enumerate(values) if value is not None)


def _metric_table(comparison: MetricComparison, zone: tzinfo) -> ChartTable:
    columns = {_curve_name(curve): curve.values for curve in comparison.suspects[:1]}
    if comparison.other_nodes:
        columns |= {"Lowest": comparison.low, "Median": comparison.median, "Highest": comparison.high}
    rows = [
        ChartRow(
            [
                clock_time(time, zone),
                *("" if values[index] is None else f"{values[index]:.6g}" for values in columns.values()),
            ]
        )
        for index, time in list(enumerate(comparison.times))[::TABLE_STEP]
    ]
    return ChartTable(["Time", *columns], rows)


def _folded_ranks(bar: Lateness) -> str:
    return "" if bar.ranks == str(bar.rank) else f"The slowest of ranks {bar.ranks}"
