"""The chart that a view hands to a template, and the pieces that all charts share.

    chart = Chart(
        "GPU-hours lost per day, by sub-domain",
        traces=[{"type": "bar", "name": sub_domain_name(each), "x": days, "y": hours, "marker": bar_marker(each),
                 "hovertext": [hover(name, "12 GPU-hours"), ...], "links": [address, ...]}],
        layout={"barmode": "stack"},
        table=ChartTable(["Day", "GPU-hours"], [ChartRow([day, "12"], link=address), ...]),
    )

    {% include "components/chart.html" with chart=chart %}

The component loads Plotly, so pages without a chart never do.

Traces and layout are Plotly's own JSON (https://plotly.com/javascript/reference/) as plain dictionaries, and
static/firstfault/charts.js lays the product's look under them. plotly.graph_objects takes 170 ms to load and draw its
first figure, so only tests use it: `tests.webapp.charts.checks.check(chart)` validates every key.

- Text: Plotly reads markup in its labels. Pass all text but your own literals through `label` or `hover`.
- Colours: name a token of app.css with `colour("accent")` or `colour("hardware", 0.2)`; it follows the theme.
  `bar_marker` and `point_marker` give a sub-domain its colour and also its pattern or shape.
- Times: Plotly knows no zones. Give it `wall_time(time, zone)`.
- Hovers: a trace with `hovertext` shows just that, unless it has a `hovertemplate` or `hoverinfo`.
- Legend: it shows each trace's `name`. Give a trace that needs no entry `showlegend: False`; `legend_key` adds one.
- Clicks: a trace's `links` is one address, or one for each point (rows of them for a heat map); None opens nothing.
- The table is what keyboards and screen readers use in place of the picture, so it carries the links too.
"""

import gzip
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timezone, tzinfo
from functools import cache
from importlib import metadata, resources
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.safestring import SafeString
from django.views.decorators.http import require_safe
from more_itertools import flatten

from attribution.masking import sanitize, sanitize_all

Plotly = dict[str, Any]
"""A part of a figure in Plotly's JSON."""

HOVER_WIDTH, HOVER_LINES = 48, 4
# Plotly knows no &quot;, and "%{" opens one of its templates.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "{": "&#123;"})
# Each sub-domain's bar pattern and point symbol, for readers who cannot tell the colours apart.
_PATTERNS_AND_SYMBOLS = {
    "hardware": ("", "square"),
    "network": ("/", "diamond"),
    "storage": ("-", "hexagon"),
    "system_software": ("\\", "star"),
    "application": (".", "circle"),
    "scheduler": ("|", "hourglass"),
    "ambiguous": ("x", "bowtie"),
    "unattributed": ("+", "x"),
    "none": ("", "triangle-up"),
}

TimeRange = tuple[datetime, datetime]


class ChartRow(NamedTuple):
    cells: Sequence[object]
    """Plain text, not labels: the template masks and escapes it."""
    link: str | None = None
    """The first cell links here."""


class ChartTable(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[ChartRow]


class Zoom(NamedTuple):
    """A button that shows a part of the x axis. The chart opens on its first zoom."""

    name: str
    start: str | float
    end: str | float


@dataclass(frozen=True)
class Chart:
    description: str
    """What the chart shows, in a sentence, for screen readers."""
    traces: Sequence[Plotly]
    table: ChartTable | None = None
    """None only where the page says the same in text."""
    layout: Plotly = field(default_factory=dict)
    height: int = 260
    narrow: Plotly = field(default_factory=dict)
    """Laid over `layout` when the chart is under 560 pixels wide."""
    opening: Plotly = field(default_factory=dict)
    """Laid over `layout` until the first zoom is left, on a wide screen only: for labels that need their room."""
    zooms: Sequence[Zoom] = ()
    """With zooms, the x axis can also be dragged. Without them it is fixed, so that a finger scrolls the page."""
    note: str = ""
    """A sentence below the chart."""

    def json(self) -> SafeString:
        """JSON that is safe inside a script element. NaN becomes null, which Plotly draws as a gap."""
        figure = {"traces": self.traces, "layout": self.layout, "narrow": self.narrow, "opening": self.opening}
        text = msgspec.json.encode({**figure, "zooms": self.zooms, "library": plotly_address()}).decode()
        return SafeString(text.replace("<", "\\u003c"))


def plotly_source() -> bytes:
    return (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()


@cache
def plotly_address() -> str:
    return f"{reverse('plotly')}?v={metadata.version('plotly')}"


@require_safe
def plotly_script(request: HttpRequest) -> HttpResponse:
    """Serve plotly.min.js from Plotly's Python package. It is 4.7 MB, so it is compressed and cached for good."""
    headers = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    kind = "text/javascript; charset=utf-8"
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(_compressed(), kind, headers={**headers, "Content-Encoding": "gzip"})
    return HttpResponse(plotly_source(), kind, headers=headers)


def label(text: object, limit: int = 80) -> str:
    """One line of escaped text, with secrets masked."""
    plain = " ".join(sanitize(str(text)).split())
    return (plain if len(plain) <= limit else f"{plain[: limit - 1]}…").translate(_ENTITIES)


def hover(title: object, *details: object) -> str:
    """A bold title over details, wrapped to fit a phone. Empty details are left out."""
    return hovers([(title, *details)])[0]


def hovers(points: Iterable[Sequence[object]]) -> list[str]:
    """`hover` for each of many points."""
    parts = [[str(title), *map(str, filter(None, details))] for title, *details in points]
    lines = map(_hover_lines, sanitize_all(list(flatten(parts))))
    return ["<br>".join([f"<b>{next(lines)}</b>", *islice(lines, len(own) - 1)]) for own in parts]


def colour(token: str, opacity: float = 1) -> str:
    """A token of app.css, such as "muted" or a sub-domain. The browser looks it up in the current theme."""
    return f"var(--{token})" if opacity == 1 else f"var(--{token})/{opacity}"


def hatching(shape: str, solidity: float, **style: object) -> Plotly:
    """A pattern that is drawn over a bar's colour."""
    return {"shape": shape, "fillmode": "overlay", "size": 6, "solidity": solidity, **style}


def bar_marker(sub_domain: str) -> Plotly:
    pattern = hatching(_PATTERNS_AND_SYMBOLS[sub_domain][0], 0.22, fgcolor=colour("surface"), fgopacity=0.55)
    return {"color": colour(sub_domain), "pattern": pattern}


def point_marker(sub_domain: str, size: int = 10) -> Plotly:
    outline = {"color": colour("surface"), "width": 1}
    return {"color": colour(sub_domain), "symbol": _PATTERNS_AND_SYMBOLS[sub_domain][1], "size": size, "line": outline}


def legend_key(name: str, marker: Plotly) -> Plotly:
    """A trace that draws nothing, and explains in the legend a marker that other traces use."""
    return {"type": "scatter", "mode": "markers", "name": name, "x": [None], "y": [None], "marker": marker}


def wall_time(time: datetime, zone: tzinfo) -> str:
    return time.astimezone(zone).replace(tzinfo=None).isoformat(" ", "milliseconds").removesuffix(".000")


def fixed_offset(zone: tzinfo, near: datetime) -> tzinfo:
    """The zone's offset at one time, so that the hour that repeats in autumn does not fold an axis."""
    return timezone(near.astimezone(zone).replace(tzinfo=None) - near.astimezone(UTC).replace(tzinfo=None))


def clock_time(time: datetime, zone: tzinfo) -> str:
    local = time.astimezone(zone)
    return f"{local.day} {local:%b %H:%M:%S}"


def time_bars(ranges: Sequence[TimeRange], zone: tzinfo, width: float) -> Plotly:
    """The start of a trace that has one horizontal bar for each range of time."""
    starts = [wall_time(start, zone) for start, _ in ranges]
    milliseconds = [(end - start).total_seconds() * 1000 for start, end in ranges]
    return {"type": "bar", "orientation": "h", "width": width, "base": starts, "x": milliseconds}


def error_bars(estimates: Iterable[tuple[float | None, tuple[float, float | None] | None]]) -> Plotly:
    """A trace's `error_y`, from each value and its confidence interval."""
    ranges = [(value or 0, *(interval or (0, 0))) for value, interval in estimates]
    above = [(high or value) - value for value, _, high in ranges]
    below = [max(0, value - low) for value, low, _ in ranges]
    return {"array": above, "arrayminus": below, "color": colour("accent", 0.35), "thickness": 2, "width": 0}


def time_axis() -> Plotly:
    stops = [([None, 59_999], "%H:%M:%S"), ([60_000, 86_399_999], "%H:%M\n%-d %b"), ([86_400_000, None], "%-d %b")]
    formats = [{"dtickrange": ticks, "value": value} for ticks, value in stops]
    return {"type": "date", "showgrid": True, "tickformatstops": formats, "tickangle": 0}


def time_line(time: str, token: str) -> Plotly:
    """A vertical line across the chart, for `shapes`."""
    ends = {"x0": time, "x1": time, "yref": "paper", "y0": 0, "y1": 1}
    return {"type": "line", **ends, "layer": "between", "line": {"width": 1, "dash": "dash", "color": colour(token)}}


@cache
def _compressed() -> bytes:
    return gzip.compress(plotly_source(), compresslevel=3)


def _hover_lines(text: str) -> str:
    if len(text := " ".join(text.split())) <= HOVER_WIDTH:
        return text.translate(_ENTITIES)
    lines = textwrap.wrap(text[: 2 * HOVER_WIDTH * HOVER_LINES], HOVER_WIDTH, max_lines=HOVER_LINES, placeholder=" …")
    return "<br>".join(line.translate(_ENTITIES) for line in lines)
