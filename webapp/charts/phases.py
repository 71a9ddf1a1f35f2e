"""The chart of a job's attempts, each a bar of phases with its checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from django.urls import reverse
from more_itertools import unique_everseen

from attribution.enums import SubDomain
from attribution.timeline.phases import Activity, Checkpoint, Phase
from attribution.titles import outcome_name
from ingest.timelines import AttemptPhases
from webapp.charts.chart import (
    Chart,
    ChartRow,
    ChartTable,
    Plotly,
    TimeRange,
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
from webapp.pages.labels import duration, sub_domain_name

BAR_HEIGHT, ROW_HEIGHT = 20, 32  # pixels, which are also the units of the y axis
BAR_LAYOUT = {"barmode": "overlay", "margin": {"t": 2, "b": 38}, "uniformtext": {"minsize": 11, "mode": "hide"}}


class PhaseStyle(NamedTuple):
    name: str
    token: str
    opacity: float
    pattern: str = ""


PHASE_STYLES = {
    Activity.QUEUED: PhaseStyle("Queued", "muted", 0.12, "."),
    Activity.STARTING: PhaseStyle("Start-up", "accent", 0.22),
    Activity.TRAINING: PhaseStyle("Training", "good", 0.34),
    Activity.UNSAVED: PhaseStyle("Lost work (not saved)", "warn", 0.26, "/"),
    Activity.SILENT: PhaseStyle("No progress", "bad", 0.16, "x"),
    Activity.FINISHING: PhaseStyle("Finishing", "muted", 0.25),
    Activity.RUNNING: PhaseStyle("No steps logged", "accent", 0.22, "-"),
}


def attempts_chart(
    attempts: Sequence[AttemptPhases], current: int, verdicts: Mapping[int, str], fault: datetime | None, zone: tzinfo
) -> Chart | None:
    """`verdicts` maps an attempt's id to its sub-domain, and `fault` is the current attempt's fault time."""
    attempts = [attempt for attempt in attempts if attempt.phases]
    if not attempts:
        return None
    start, end = span_of([phase for attempt in attempts for phase in attempt.phases])
    axis_zone, rows = fixed_offset(zone, end), {ROW_HEIGHT * index: attempt for index, attempt in enumerate(attempts)}
    links = {attempt.id: reverse("job", args=[attempt.id]) for attempt in attempts if attempt.id != current}
    ends = [
        _verdict_marker(attempt, y, sub_domain, (attempt.id == current and fault) or attempt.phases[-1].end, axis_zone)
        for y, attempt in rows.items()
        if (sub_domain := verdicts.get(attempt.id)) and sub_domain != SubDomain.NONE
    ]
    for marker in unique_everseen(ends, key=lambda marker: marker["name"]):
        marker["showlegend"] = True
    names = [f"Attempt {a.attempt}" if a.id in links else f"<b>Attempt {a.attempt}</b>" for a in attempts]
    return Chart(
        "The phases and checkpoints of each attempt of this job",
        [*phase_traces(rows, (start, end), axis_zone, links), *ends],
        ChartTable(["Attempt", "Phase", "From", "Duration"], [row for a in attempts for row in _rows(a, links, zone)]),
        layout={
            **BAR_LAYOUT,
            "margin": {"t": 30, "b": 38},
            "legend": {"itemclick": False, "itemdoubleclick": False},
            "xaxis": {**time_axis(), "range": [wall_time(start, axis_zone), wall_time(end, axis_zone)]},
            "yaxis": lane_axis(dict(zip(rows, names, strict=True)), -ROW_HEIGHT / 2, ROW_HEIGHT * (len(rows) - 0.5)),
        },
        narrow={"yaxis": {"ticktext": [name.replace("Attempt ", "#") for name in names]}},
        height=ROW_HEIGHT * len(rows) + 68,
    )


def lane_axis(names: Mapping[int, str], top: float, bottom: float) -> Plotly:
    ticks = {"tickvals": list(names), "ticktext": list(names.values()), "tickfont": {"color": colour("text")}}
    return {**ticks, "range": [bottom, top], "showgrid": False}


def span_of(phases: Sequence[Phase]) -> TimeRange:
    """The time range to show, with a margin. A long wait in the queue runs off the left edge."""
    ran = [phase for phase in phases if phase.activity is not Activity.QUEUED] or phases
    start, end = min(phase.start for phase in ran), max(phase.end for phase in phases)
    length = end - start
    return max(min(phase.start for phase in phases), start - length / 12), end + length / 60


def phase_traces(
    rows: Mapping[int, AttemptPhases], view: TimeRange, zone: tzinfo, links: Mapping[int, str]
) -> Iterator[Plotly]:
    for activity, style in PHASE_STYLES.items():
        bars = [(y, a, phase) for y, a in rows.items() for phase in a.phases if phase.activity is activity]
        if bars:
            yield {
                **time_bars([(phase.start, phase.end) for _, _, phase in bars], zone, BAR_HEIGHT),
                "name": style.name,
                "y": [y for y, _, _ in bars],
                "hovertext": [_hover_text(style, phase, zone) for _, _, phase in bars],
                "links": [links.get(attempt.id) for _, attempt, _ in bars],
                "marker": {
                    "color": colour(style.token, style.opacity),
                    "pattern": hatching(style.pattern, 0.12, fgcolor=colour(style.token), fgopacity=0.3),
                    "line": {"width": 1, "color": colour("surface")},
                },
            }
    yield _captions(rows, view, zone)
    if saves := [(y, save) for y, attempt in rows.items() for save in attempt.checkpoints]:
        yield {
            "type": "scatter",
            "mode": "markers",
            "name": "Checkpoint",
            "x": [wall_time(save.time, zone) for _, save in saves],
            "y": [y - BAR_HEIGHT / 2 for y, _ in saves],
            "marker": {"symbol": "triangle-down", "size": 8, "color": colour("text")},
            "hovertext": [hover(_checkpoint_name(save), _checkpoint_time(save, zone)) for _, save in saves],
        }


def _captions(rows: Mapping[int, AttemptPhases], view: TimeRange, zone: tzinfo) -> Plotly:
    """Transparent bars over the visible part of each phase, so that the chart's edge does not cut its name."""
    parts = [(y, p, max(p.start, view[0]), min(p.end, view[1])) for y, attempt in rows.items() for p in attempt.phases]
    parts = [(y, phase, start, end) for y, phase, start, end in parts if start < end]
    return {
        **time_bars([(start, end) for _, _, start, end in parts], zone, BAR_HEIGHT),
        "showlegend": False,
        "hoverinfo": "skip",
        "y": [y for y, *_ in parts],
        "text": [f"{PHASE_STYLES[phase.activity].name} · {_length(phase)}" for _, phase, _, _ in parts],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "textfont": {"size": 11, "color": colour("text")},
        "marker": {"color": colour("text", 0), "line": {"width": 0}},
    }


def _hover_text(style: PhaseStyle, phase: Phase, zone: tzinfo) -> str:
    times = f"{clock_time(phase.start, zone)} to {clock_time(phase.end, zone)}"
    return hover(f"{style.name}: {_length(phase)}", times)


def _length(phase: Phase) -> str:
    return duration(phase.end - phase.start)


def _checkpoint_name(save: Checkpoint) -> str:
    return "Checkpoint" if save.step is None else f"Checkpoint of step {save.step:,}"


def _checkpoint_time(save: Checkpoint, zone: tzinfo) -> str:
    time = clock_time(save.time, zone)
    return f"About {time}, estimated from its step number" if save.estimated else time


def _verdict_marker(attempt: AttemptPhases, y: int, sub_domain: str, time: datetime, zone: tzinfo) -> Plotly:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": sub_domain_name(sub_domain),
        "showlegend": False,
        "cliponaxis": False,
        "x": [wall_time(time, zone)],
        "y": [y],
        "marker": point_marker(sub_domain, 13),
        "hovertext": [hover(sub_domain_name(sub_domain), outcome_name(attempt.outcome), clock_time(time, zone))],
        "links": reverse("job", args=[attempt.id]),
    }


def _rows(attempt: AttemptPhases, links: Mapping[int, str], zone: tzinfo) -> Iterator[ChartRow]:
    name, link = f"Attempt {attempt.attempt}", links.get(attempt.id)
    for phase in attempt.phases:
        yield ChartRow([name, PHASE_STYLES[phase.activity].name, clock_time(phase.start, zone), _length(phase)], link)
    for save in attempt.checkpoints[-1:]:
        title = f"{_checkpoint_name(save)}, the last of {len(attempt.checkpoints)}"
        yield ChartRow([name, title, _checkpoint_time(save, zone), ""], link)
