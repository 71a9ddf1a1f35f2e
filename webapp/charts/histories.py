"""Charts of one node's history and of one run's history, each as lanes on a time axis."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from operator import itemgetter
from typing import NamedTuple

from django.urls import reverse
from django.utils import timezone
from more_itertools import map_reduce, unique_everseen

from attribution.titles import outcome_name
from ingest.models import Cluster
from reliability.metrics.timeline import LOSSES, Bucket
from reliability.models import Note
from reliability.nodes.history import NodeHistory, NodeInvolvement
from reliability.runs.queries import RunDetail, RunSpan
from webapp.charts.chart import (
    Chart,
    Plotly,
    Zoom,
    clock_time,
    colour,
    fixed_offset,
    hatching,
    hover,
    point_marker,
    time_axis,
    time_bars,
    wall_time,
)
from webapp.charts.trends import BUCKET_MARKERS
from webapp.figures.headlines import BUCKET_NAMES
from webapp.figures.numbers import format_hours
from webapp.pages.labels import duration, sub_domain_name

LANES = ("At fault", "Not at fault", "Outages", "Log events", "Health checks", "Jobs", "Notes")
# The name, the colour and the pattern of each kind of outage.
OUTAGE_STYLES = {
    "fault": ("Outage for a fault", "bad", ""),
    "planned": ("Planned outage", "accent", "/"),
    "neither": ("On standby", "line-strong", "."),
}
MIN_BAR_SHARE = 0.002  # of the period, so that a short bar can still be seen
LEGEND_ENTRY_HEIGHT = 10  # room for a phone, where the legend has several lines

MAX_SPANS_PER_LANE = 1500
LANE_HEIGHT = 28


class HistoryItem(NamedTuple):
    lane: str
    style: str
    start: datetime
    end: datetime | None  # None for a point
    hover: str
    link: str


def history_chart(name: str, history: NodeHistory, notes: Sequence[Note], zone: tzinfo) -> Chart | None:
    """None if there is nothing to draw. The chart needs no table, because the page lists the same items."""
    styled = map_reduce([*_bars(history, zone), *_points(history, notes, zone)], lambda item: (item.lane, item.style))
    if not styled:
        return None
    lanes = [lane for lane in LANES if lane != "Notes" or notes]
    margin = (history.end - history.start) / 100
    whole = wall_time(history.start - margin, zone), wall_time(history.end + margin, zone)
    # Events that are no fault are drawn first, so that they hide no fault.
    ordered = sorted(styled, key=lambda key: (key[1] != "none", LANES.index(key[0]), key[1]))
    traces = [_trace(styled[key], history, zone) for key in ordered]
    # Incidents and log events of one sub-domain have one colour and shape, and share an entry in the legend.
    for trace in (named := list(unique_everseen(traces, itemgetter("name")))):
        trace["showlegend"] = True
    return Chart(
        f"The incidents, outages, log events, health checks and jobs of {name}, on one time axis",
        traces,
        layout={
            "barmode": "overlay",
            "xaxis": {**time_axis(), "range": whole},
            "yaxis": {"type": "category", "categoryarray": lanes, "range": [len(lanes) - 0.5, -0.5], "dtick": 1},
        },
        height=34 * len(lanes) + 60 + LEGEND_ENTRY_HEIGHT * len(named),
        # Plotly gives a legend the width of the lanes' names only if it starts left of the plot and lies above it.
        narrow={"legend": {"x": -0.35, "xanchor": "left", "y": 1.01, "tracegroupgap": 0}},
        zooms=[Zoom("Whole period", *whole)],
    )


def run_timeline(run: RunDetail, cluster: Cluster) -> Chart | None:
    if not run.spans:
        return None
    zone = fixed_offset(cluster.zone, run.spans[0].start)
    attempts = {attempt.id: attempt for attempt in run.attempts}
    lanes = map_reduce(run.spans, lambda span: span.bucket)

    def describe(span: RunSpan) -> str:
        title = f"{BUCKET_NAMES[span.bucket]}: {format_hours((span.end - span.start).total_seconds() / 3600)}"
        return hover(title, clock_time(span.start, zone), f"Job {attempts[span.attempt].job}")

    def link(span: RunSpan) -> str:
        incident = attempts[span.attempt].incident if span.bucket in LOSSES else None
        return reverse("incident", args=[incident]) if incident else reverse("job", args=[span.attempt])

    traces: list[Plotly] = []
    for bucket in filter(lanes.__contains__, Bucket):
        name, marker, spans = BUCKET_NAMES[bucket], BUCKET_MARKERS[bucket], lanes[bucket][-MAX_SPANS_PER_LANE:]
        trace = {
            **time_bars([(span.start, span.end) for span in spans], zone, 0.62),
            "name": name,
            "y": [name] * len(spans),
            # The outline keeps a minute visible in a run of weeks.
            "marker": marker | {"line": {"color": marker["color"], "width": 1}},
            "hovertext": list(map(describe, spans)),
            "links": list(map(link, spans)),
        }
        traces.append(trace)
    start, end = run.spans[0].start, run.spans[-1].end
    zooms = [Zoom("Whole run", wall_time(start, zone), wall_time(end, zone))]
    if end - start > timedelta(2):
        zooms.append(Zoom("Last day", wall_time(end - timedelta(1), zone), wall_time(end, zone)))
    layout = {"xaxis": time_axis(), "yaxis": {"autorange": "reversed", "showgrid": False}, "barmode": "overlay"}
    return Chart("Where the run's time went", traces, None, layout, 80 + LANE_HEIGHT * len(traces), zooms=zooms)


def _bars(history: NodeHistory, zone: tzinfo) -> Iterator[HistoryItem]:
    now = timezone.now()

    def lasted(start: datetime, end: datetime | None) -> str:
        return f"{clock_time(start, zone)}, {f'for {duration(end - start)}' if end else 'still going on'}"

    for job in history.jobs:
        blamed = job.part is NodeInvolvement.AT_FAULT
        verdict = "This node was at fault" if blamed else "This node was not at fault" if job.incident else ""
        text = hover(f"Job {job.job}: {outcome_name(job.outcome)}", job.name, lasted(job.start, job.end), verdict)
        style = "bad" if blamed else ""
        yield HistoryItem("Jobs", style, job.start, job.end or now, text, reverse("job", args=[job.id]))
    for outage in history.outages:
        text = hover(OUTAGE_STYLES[outage.kind][0], outage.reason, lasted(outage.start, outage.end))
        link = reverse("outage", args=[outage.id])
        yield HistoryItem("Outages", outage.kind, outage.start, outage.end or now, text, link)


def _points(history: NodeHistory, notes: Sequence[Note], zone: tzinfo) -> Iterator[HistoryItem]:
    for incident in history.incidents:
        lane = "At fault" if incident.part is NodeInvolvement.AT_FAULT else "Not at fault"
        text = hover(incident.title, sub_domain_name(incident.sub_domain), clock_time(incident.start, zone))
        link = reverse("incident", args=[incident.id])
        yield HistoryItem(lane, incident.sub_domain, max(incident.start, history.start), None, text, link)
    for event in history.events:
        times = f"{event.count:,} times" if event.count > 1 else ""
        text = hover(event.title, clock_time(event.time, zone), times, "While no job ran" if event.idle else "")
        link = f"{reverse('log', args=[event.log])}?line={event.line or 1}"
        lane = "Health checks" if event.health_check else "Log events"
        yield HistoryItem(lane, event.sub_domain, event.time, None, text, link)
    for note in notes:
        yield HistoryItem("Notes", "", note.created_at, None, hover(note.author, note.text), f"#note-{note.pk}")


def _trace(items: Sequence[HistoryItem], history: NodeHistory, zone: tzinfo) -> Plotly:
    lane, style = items[0][:2]
    trace: Plotly = {"y": [lane] * len(items), "hovertext": [i.hover for i in items], "links": [i.link for i in items]}
    name = _legend_name(lane, style)
    trace |= {"name": name, "legendgroup": name, "showlegend": False}
    if items[0].end is None:
        times = [wall_time(item.start, zone) for item in items]
        return {**trace, "type": "scatter", "mode": "markers", "x": times, "marker": _point_style(lane, style)}
    min_length = (history.end - history.start) * MIN_BAR_SHARE
    spans = [(max(item.start, history.start), min(item.end or history.end, history.end)) for item in items]
    widened = [(start, max(end, start + min_length)) for start, end in spans]
    return {**trace, **time_bars(widened, zone, 0.5), "marker": _bar_style(lane, style)}


def _legend_name(lane: str, style: str) -> str:
    if lane == "Outages":
        return OUTAGE_STYLES[style][0]
    if lane == "Jobs":
        return "Job hit by this node's fault" if style else "Job"
    if lane == "Notes":
        return "Note"
    if style == "none":
        return "No fault found" if lane == "Health checks" else "For information"
    return sub_domain_name(style)


def _point_style(lane: str, style: str) -> Plotly:
    if lane == "Notes":
        return {"color": colour("accent"), "symbol": "arrow-down", "size": 11}
    if lane == "Not at fault":
        marker = point_marker(style, 8)
        return {**marker, "symbol": f"{marker['symbol']}-open", "line": {"width": 1.2}}
    if style == "none" and lane == "Log events":
        return {"color": colour("muted"), "symbol": "circle", "size": 6}
    return point_marker(style, 13 if lane == "At fault" else 10)


def _bar_style(lane: str, style: str) -> Plotly:
    if lane == "Jobs":
        return {"color": colour(style or "line-strong"), "line": {"color": colour("surface"), "width": 0.5}}
    _, token, shape = OUTAGE_STYLES[style]
    pattern = hatching(shape, 0.2, fgcolor=colour("surface"))
    return {"color": colour(token), "pattern": pattern, "line": {"color": colour(token), "width": 0.5}}
