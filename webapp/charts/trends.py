"""Charts of the reliability figures by day or by week. A period that the feeds did not cover is drawn hollow."""

from collections.abc import Callable, Sequence
from datetime import timedelta, tzinfo

from django.utils import timezone

from attribution.enums import SubDomain
from reliability.figures.types import Headlines, Targets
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
    hovers,
    legend_key,
    wall_time,
)
from webapp.figures.headlines import BUCKET_NAMES, HEADLINES
from webapp.figures.numbers import availability, bounds, format_hours, gpu_hours, number, percent, period_name, price_of
from webapp.figures.parameters import FigureLinks, RowsBehind
from webapp.pages.labels import sub_domain_name

HEIGHT = 220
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
Columns = dict[str, Callable[[Headlines], str]]
GPU_HOURS_AXIS: Plotly = {"tickformat": ",~r", "title": {"text": "GPU-hours"}}
HOURS_AXIS: Plotly = {"rangemode": "tozero", "title": {"text": "Hours"}}


class TrendCharts:
    def __init__(self, points: Sequence[Headlines], zone: tzinfo, links: FigureLinks, targets: Targets) -> None:
        self._points, self._links, self._targets = points, links, targets
        self._periods = [Interval(point.start.timestamp(), point.end.timestamp()) for point in points]
        step = timedelta(days=7 if max(period.seconds for period in self._periods) > 1.5 * DAY else 1)
        now = timezone.now()
        self._names = [
            period_name(point.start, point.end, zone) + (" so far" if point.start <= now < point.end else "")
            for point in points
        ]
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
        columns: Columns = {
            "Goodput": lambda point: percent(point.goodput.ratio),
            "Share of GPU-hours measured": lambda point: percent(point.goodput.measured_share, 0),
        }
        table = self._table(columns, HEADLINES["goodput"].rows, _headline("goodput"))
        axis = {"tickformat": ".1~%", "title": {"text": "Goodput"}}
        return self._chart("Goodput", [self._line("goodput", "Goodput", table)], table, axis, "goodput")

    def unproductive_hours(self) -> Chart | None:
        behind = {
            "checkpoint": RowsBehind("goodput", "checkpoint"),
            "lost_work": RowsBehind("losses", "gpu_hours", "lost_work"),
            "recovery": RowsBehind("losses", "gpu_hours", "recovery"),
        }
        traces = [
            self._bars(BUCKET_NAMES[name], _bucket(name), BUCKET_MARKERS[name], self._links, rows)
            for name, rows in behind.items()
        ]
        columns = {BUCKET_NAMES[name]: _as_number(_bucket(name)) for name in BUCKET_NAMES}
        table = self._table(columns, RowsBehind("goodput", "productive"), _headline("goodput"))
        return self._chart("GPU-hours of training time that were not productive", traces, table, GPU_HOURS_AXIS)

    def loss(self) -> Chart | None:
        present = {name for point in self._points for name in point.gpu_hours_lost.jobs_by_sub_domain}
        names = {name: sub_domain_name(name) for name in map(str, SubDomain) if name in present}
        rows, total = HEADLINES["gpu_hours_lost"].rows, _headline("gpu_hours_lost")
        traces = [
            self._bars(title, _lost(name), bar_marker(name), self._links.narrowed(sub_domain=name), rows)
            for name, title in names.items()
        ]
        columns = {title: _as_number(_lost(name)) for name, title in names.items()} | {"Total": _as_number(total)}
        table = self._table(columns, rows, lambda point: total(point) or None)
        return self._chart("GPU-hours lost by jobs, by sub-domain", traces, table, GPU_HOURS_AXIS)

    def mtbf(self) -> Chart | None:
        columns: Columns = {
            "Failures": lambda point: number(point.failures),
            "MTBF in GPU-hours": lambda point: number(point.mtbf.gpu_hours),
            "95% confidence interval": lambda point: bounds(point.mtbf.gpu_hours_interval),
        }
        table = self._table(columns, HEADLINES["mtbf"].rows, _headline("mtbf"))
        intervals = error_bars((point.mtbf.gpu_hours, point.mtbf.gpu_hours_interval) for point in self._points)
        trace = self._line("mtbf", "MTBF and its 95% confidence interval", table)
        floors = trace | {
            "name": "No failure, so MTBF is at least this",
            "marker": self._marker("mtbf", "good", "triangle-up"),
        }
        traces = [
            trace | {"mode": "markers", "error_y": intervals},
            floors | {"mode": "markers", "y": list(map(_lower_bound, self._points)), "links": None},
        ]
        axis = {**GPU_HOURS_AXIS, "type": "log", "dtick": 1}
        return self._chart("GPU-hours between failures", traces, table, axis, "mtbf")

    def mttr(self) -> Chart | None:
        columns: Columns = {
            "Finished repairs": lambda point: number(point.mttr.finished),
            "Mean": lambda point: format_hours(point.mttr.mean_hours),
            "Median": lambda point: format_hours(point.mttr.median_hours),
            "Still under way": lambda point: number(point.mttr.open),
            "Longest under way": lambda point: format_hours(point.mttr.oldest_open_hours),
        }
        table = self._table(columns, HEADLINES["mttr"].rows, _headline("mttr"))
        mean = self._line("mttr", "Mean (MTTR)", table)
        median = mean | {
            "name": "Median",
            "mode": "markers",
            "y": [point.mttr.median_hours for point in self._points],
            "marker": self._marker("mttr", "text", "diamond"),
            "links": self._links_to(self._links, RowsBehind("repairs", "median_hours", "finished"), mean["y"]),
        }
        marker, rows = {"color": colour("muted", 0.45)}, RowsBehind("repairs", "count", "open")
        still_open = self._bars("Repairs still under way", _open, marker, self._links, rows, is_count=True)
        max_open = max(point.mttr.open for point in self._points)
        strip = {"domain": [0, 0.18], "fixedrange": True, "tickvals": [max_open], "showgrid": False}
        more = {"yaxis2": strip, "xaxis": self._axis | {"anchor": "y2"}} if max_open else {}
        axis = HOURS_AXIS | ({"domain": [0.28, 1]} if max_open else {})
        traces = [mean, median, still_open | {"yaxis": "y2"}]
        return self._chart("Hours to repair, and repairs still under way", traces, table, axis, "mttr", more)

    def time_to_resume(self) -> Chart | None:
        columns: Columns = {
            "Restarts": lambda point: number(point.time_to_resume.count),
            "Median": lambda point: format_hours(point.time_to_resume.median_hours),
            "90% took at most": lambda point: format_hours(point.time_to_resume.p90_hours),
        }
        table = self._table(columns, HEADLINES["time_to_resume"].rows, _headline("time_to_resume"))
        trace = self._line("time_to_resume", "Median time to resume", table)
        return self._chart(
            "Hours from an interruption until training resumes", [trace], table, HOURS_AXIS, "time_to_resume"
        )

    def availability(self) -> Chart | None:
        columns: Columns = {
            "Availability": lambda point: availability(point.availability),
            "GPU-hours down with a fault": lambda point: number(point.gpu_hours_lost.capacity),
            "GPU-hours down as planned": lambda point: number(point.gpu_hours_lost.planned),
        }
        table = self._table(columns, HEADLINES["availability"].rows, _downtime)
        axis = {"tickformat": ".2~%", "title": {"text": "Availability"}}
        return self._chart(
            "Availability", [self._line("availability", "Availability", table)], table, axis, "availability"
        )

    def _table(self, columns: Columns, rows: RowsBehind, value: Value) -> ChartTable:
        """A period links to its rows unless `value` is None."""
        links = self._links_to(self._links, rows, list(map(value, self._points)))
        return ChartTable(
            ["Period", *columns],
            [
                ChartRow([name, *(cell(point) for cell in columns.values())], link)
                for name, point, link in zip(self._names, self._points, links, strict=True)
            ],
        )

    def _links_to(self, links: FigureLinks, rows: RowsBehind, values: Sequence[float | None]) -> list[str | None]:
        periods = zip(self._periods, values, strict=True)
        return [None if value is None else links.rows(rows, period) for period, value in periods]

    def _line(self, key: str, name: str, table: ChartTable) -> Plotly:
        """A headline figure. Each point says, and opens, the same as its row of the table."""
        titles = table.columns[1:]
        return {
            "type": "scatter",
            "mode": "lines+markers",
            "name": name,
            "x": self._x,
            "cliponaxis": False,
            "y": [point.value_of(key) for point in self._points],
            "line": {"color": colour("accent", 0.6), "width": 1.5},
            "marker": self._marker(key, "accent", "circle"),
            "hovertext": hovers([name, *map("{}: {}".format, titles, cells)] for (name, *cells), _ in table.rows),
            "links": [row.link for row in table.rows],
        }

    def _marker(self, key: str, token: str, symbol: str) -> Plotly:
        symbols = [f"{symbol}-open" if key in point.coverage.incomplete else symbol for point in self._points]
        return {"color": colour(token), "size": 7, "symbol": symbols}

    def _bars(
        self, name: str, value: Value, marker: Plotly, links: FigureLinks, rows: RowsBehind, *, is_count: bool = False
    ) -> Plotly:
        amounts, write = [value(point) or None for point in self._points], number if is_count else gpu_hours
        drawn = hovers(
            (period, f"{name}: {write(amount)}", "" if is_count else price_of(amount, point.cost))
            for period, point, amount in zip(self._names, self._points, amounts, strict=True)
            if amount
        )
        texts = [drawn.pop(0) if amount else "" for amount in amounts]
        shape = {"type": "bar", "width": self._bar_width, "marker": marker, "name": name, "x": self._x}
        return {**shape, "y": amounts, "hovertext": texts, "links": self._links_to(links, rows, amounts)}

    def _chart(
        self,
        description: str,
        traces: Sequence[Plotly],
        table: ChartTable,
        axis: Plotly,
        key: str = "",
        more: Plotly | None = None,
    ) -> Chart | None:
        """`key` names the headline figure that the chart shows as a line."""
        drawn = [trace for trace in traces if any(value is not None for value in trace["y"])]
        if not drawn:
            return None
        if any(key in point.coverage.incomplete and point.value_of(key) is not None for point in self._points):
            drawn.append(legend_key("Hollow: incomplete data", {"color": colour("muted"), "symbol": "circle-open"}))
        if (target := self._targets.value_of(key)) is not None:
            line = {"color": colour("warn"), "width": 1.5, "dash": "dash"}
            ends = {"x": self._axis["range"], "y": [target, target], "hoverinfo": "skip"}
            name = f"Target: {HEADLINES[key].target_text(target)}"
            drawn.append({"type": "scatter", "mode": "lines", "name": name, "line": line, **ends})
        layout = {"xaxis": self._axis, "yaxis": axis, "barmode": "stack", **(more or {})}
        return Chart(description, drawn, table, layout, HEIGHT)


def _headline(key: str) -> Value:
    return lambda point: point.value_of(key)


def _bucket(name: str) -> Value:
    return lambda point: point.goodput.gpu_hours[name]


def _lost(sub_domain: str) -> Value:
    return lambda point: point.gpu_hours_lost.jobs_by_sub_domain.get(sub_domain, 0)


def _as_number(value: Value) -> Callable[[Headlines], str]:
    return lambda point: number(value(point))


def _open(point: Headlines) -> float:
    return point.mttr.open


def _downtime(point: Headlines) -> float | None:
    """None when no node was down with a fault, and so there are no rows to open."""
    return None if point.availability is None or point.availability == 1 else 1 - point.availability


def _lower_bound(point: Headlines) -> float | None:
    return point.mtbf.gpu_hours_interval[0] if point.mtbf.gpu_hours_interval and not point.failures else None
