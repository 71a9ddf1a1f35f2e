"""Charts of the reliability figures by day or by week. A period that the feeds did not cover is drawn hollow."""

from collections.abc import Callable, Sequence
from datetime import timedelta, tzinfo

from attribution.enums import SubDomain
from reliability.figures.types import Headlines
from reliability.metrics.intervals import DAY, Interval
from webapp.charts.chart import (
    Chart,
    ChartRow,
    ChartTable,
    Plotly,
    bar_marker,
    colour,
    error_bars,
    hatching,
    hover,
    wall_time,
)
from webapp.figures.headlines import BUCKET_NAMES, headlines_of
from webapp.figures.numbers import bounds, format_hours, number, percent, period_name, price_of
from webapp.figures.parameters import FigureLinks
from webapp.pages.labels import sub_domain_name

HEIGHT = 220
SMALL_LEGEND: Plotly = {"legend": {"font": {"size": 10}}}
# The sub-domains' colours are not used here, because they mean something else.
BUCKET_MARKERS: dict[str, Plotly] = {
    name: {"color": colour(token, opacity), "pattern": hatching(shape, 0.2)}
    for name, token, opacity, shape in (
        ("productive", "good", 0.75, ""),
        ("checkpoint", "accent", 1, ""),
        ("lost_work", "text", 0.8, ""),
        ("recovery", "warn", 0.7, "/"),
        ("startup", "accent", 0.35, "."),
        ("parked", "muted", 0.3, "-"),
        ("unobserved", "muted", 0.15, "x"),
    )
}
Value = Callable[[Headlines], float | None]


class TrendCharts:
    def __init__(self, points: Sequence[Headlines], zone: tzinfo, links: FigureLinks) -> None:
        self._points, self._links = points, links
        self._periods = [Interval(point.start.timestamp(), point.end.timestamp()) for point in points]
        self._names = [period_name(point.start, point.end, zone) for point in points]
        self._headlines = [{headline.key: headline for headline in headlines_of(point)} for point in points]
        self._overlapping = [links.overlapping(period) for period in self._periods]
        self._faults = [links.overlapping(period, failures="true") for period in self._periods]
        step = timedelta(days=7 if max(period.seconds for period in self._periods) > 1.5 * DAY else 1)
        # A partial first period is drawn where the whole period would be.
        starts = [point.start for point in points]
        starts[0] = starts[1] - step if len(starts) > 1 and starts[1] - starts[0] < 0.9 * step else starts[0]
        self._x = [wall_time(start, zone) for start in starts]
        ends = [wall_time(starts[0] - step / 2, zone), wall_time(starts[-1] + step / 2, zone)]
        self._axis: Plotly = {"type": "date", "tickformat": "%-d %b", "tickangle": 0, "range": ends}
        if len(points) <= 8:
            self._axis |= {"tickvals": self._x[:: 1 + len(points) // 5]}
        self._bar_width = 0.8 * step / timedelta(milliseconds=1)

    def goodput(self) -> Chart | None:
        trace = self._line("goodput", "Goodput", lambda point: point.goodput.ratio, self._overlapping)
        columns = {
            "Goodput": lambda point: percent(point.goodput.ratio),
            "Measured on": lambda point: percent(point.goodput.measured_share, 0),
        }
        return self._chart("Goodput", [trace], columns, self._overlapping, {"tickformat": ".1~%"})

    def unproductive_hours(self) -> Chart | None:
        buckets = ("checkpoint", "lost_work", "recovery")
        traces = [
            self._bars(BUCKET_NAMES[name], _bucket(name), BUCKET_MARKERS[name], self._overlapping) for name in buckets
        ]
        columns = {BUCKET_NAMES[name]: _as_number(_bucket(name)) for name in BUCKET_NAMES}
        return self._chart(
            "GPU-hours that were not productive", traces, columns, self._overlapping, {"tickformat": "~s"}
        )

    def loss(self) -> Chart | None:
        present = [
            sub_domain.value for sub_domain in SubDomain if any(_lost(sub_domain)(point) for point in self._points)
        ]
        traces = [
            self._bars(
                sub_domain_name(name),
                _lost(name),
                bar_marker(name),
                [self._links.losses(period, name) for period in self._periods],
            )
            for name in present
        ]
        columns = {sub_domain_name(name): _as_number(_lost(name)) for name in present}
        return self._chart(
            "GPU-hours lost by jobs, by sub-domain", traces, columns, self._overlapping, {"tickformat": "~s"}
        )

    def mtbf(self) -> Chart | None:
        links = [self._links.failures(period) for period in self._periods]
        trace = self._line("mtbf", "MTBF, with its 95% interval", lambda point: point.mtbf.gpu_hours, links)
        intervals = error_bars((point.mtbf.gpu_hours, point.mtbf.gpu_hours_interval) for point in self._points)
        trace |= {"mode": "markers", "error_y": intervals}
        floors = self._line("mtbf", "No failure: at least", _lower_bound, links, "good", "triangle-up")
        columns = {
            "Failures": lambda point: number(point.failures),
            "MTBF (GPU-hours)": lambda point: number(point.mtbf.gpu_hours),
            "95% interval": lambda point: bounds(point.mtbf.gpu_hours_interval),
        }
        axis = {"type": "log", "tickformat": "~s", "dtick": 1}
        return self._chart("GPU-hours between failures", [trace, floors | {"mode": "markers"}], columns, links, axis)

    def mttr(self) -> Chart | None:
        still_open = self._bars("Open repairs", _open, {"color": colour("muted", 0.45)}, self._faults, unit="open")
        traces = [
            self._line("mttr", "Mean", lambda point: point.mttr.mean_hours, self._faults),
            self._line("mttr", "Median", lambda point: point.mttr.median_hours, self._faults, "text", "diamond"),
            still_open | {"yaxis": "y2"},
        ]
        traces[1] |= {"mode": "markers"}
        columns = {
            "Repairs": lambda point: number(point.mttr.finished),
            "Mean": lambda point: format_hours(point.mttr.mean_hours),
            "Median": lambda point: format_hours(point.mttr.median_hours),
            "Open": lambda point: number(point.mttr.open),
            "Oldest open": lambda point: format_hours(point.mttr.oldest_open_hours),
        }
        max_open = max(point.mttr.open for point in self._points)
        strip = {"domain": [0, 0.18], "fixedrange": True, "tickvals": [max_open], "showgrid": False}
        axis = {"ticksuffix": " h", "rangemode": "tozero", "domain": [0.28, 1]}
        more = {"yaxis2": strip, "xaxis": self._axis | {"anchor": "y2"}}
        return self._chart("Hours to repair, and repairs still open", traces, columns, self._faults, axis, more)

    def time_to_resume(self) -> Chart | None:
        trace = self._line("time_to_resume", "Median", lambda p: p.time_to_resume.median_hours, self._overlapping)
        columns = {
            "Resumed": lambda point: number(point.time_to_resume.count),
            "Median": lambda point: format_hours(point.time_to_resume.median_hours),
            "p90": lambda point: format_hours(point.time_to_resume.p90_hours),
        }
        axis = {"ticksuffix": " h", "rangemode": "tozero"}
        return self._chart("Hours from a run's last progress to its next", [trace], columns, self._overlapping, axis)

    def availability(self) -> Chart | None:
        trace = self._line("availability", "Availability", lambda point: point.availability, self._faults)
        columns = {
            "Availability": lambda point: percent(point.availability, 2),
            "GPU-hours down": lambda point: number(point.gpu_hours_lost.capacity),
            "Planned": lambda point: number(point.gpu_hours_lost.planned),
        }
        return self._chart("Availability", [trace], columns, self._faults, {"tickformat": ".2~%"})

    def _line(
        self, key: str, name: str, value: Value, links: list[str], token: str = "accent", symbol: str = "circle"
    ) -> Plotly:
        texts, symbols = [], []
        for period, point, headlines in zip(self._names, self._points, self._headlines, strict=True):
            headline, incomplete = headlines[key], key in point.coverage.incomplete
            value_text = f"{headline.title}: {headline.shown} {headline.unit}" if headline.value is not None else ""
            texts.append(hover(period, value_text, *headline.details, "The data is incomplete." if incomplete else ""))
            symbols.append(f"{symbol}-open" if incomplete else symbol)
        return {
            "type": "scatter",
            "mode": "lines+markers",
            "name": name,
            "x": self._x,
            "cliponaxis": False,
            "y": [value(point) for point in self._points],
            "line": {"color": colour(token, 0.6), "width": 1.5},
            "marker": {"color": colour(token), "size": 7, "symbol": symbols},
            "hovertext": texts,
            "links": links,
        }

    def _bars(self, name: str, value: Value, marker: Plotly, links: list[str], unit: str = "GPU-hours") -> Plotly:
        amounts, texts = [value(point) or None for point in self._points], []
        for period, point, amount in zip(self._names, self._points, amounts, strict=True):
            priced = price_of(amount or 0, point.cost) if unit == "GPU-hours" else ""
            texts.append(hover(period, f"{name}: {number(amount)} {unit}".removesuffix(" open"), priced))
        shape = {"type": "bar", "width": self._bar_width, "marker": marker}
        return {**shape, "name": name, "x": self._x, "y": amounts, "hovertext": texts, "links": links}

    def _chart(
        self,
        description: str,
        traces: Sequence[Plotly],
        columns: dict[str, Callable[[Headlines], str]],
        links: list[str],
        axis: Plotly,
        more: Plotly | None = None,
    ) -> Chart | None:
        drawn = [trace for trace in traces if any(value is not None for value in trace["y"])]
        if not drawn:
            return None
        rows = [
            ChartRow([name, *(cell(point) for cell in columns.values())], link)
            for name, point, link in zip(self._names, self._points, links, strict=True)
        ]
        legend = len(traces) > 1 or traces[0]["type"] == "bar"
        layout = {"xaxis": self._axis, "yaxis": axis, "barmode": "stack", "showlegend": legend, **(more or {})}
        return Chart(description, drawn, ChartTable(["Period", *columns], rows), layout, HEIGHT, SMALL_LEGEND)


def _bucket(name: str) -> Value:
    return lambda point: point.goodput.gpu_hours[name]


def _lost(sub_domain: str) -> Value:
    return lambda point: point.gpu_hours_lost.jobs_by_sub_domain.get(sub_domain, 0)


def _as_number(value: Value) -> Callable[[Headlines], str]:
    return lambda point: number(value(point))


def _open(point: Headlines) -> float:
    return point.mttr.open


def _lower_bound(point: Headlines) -> float | None:
    return point.mtbf.gpu_hours_interval[0] if point.mtbf.gpu_hours_interval and not point.failures else None
