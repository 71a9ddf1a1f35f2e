"""A job's attempts as bars of phases, with their checkpoints."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from django.urls import reverse

from attribution.enums import SubDomain
from attribution.timeline.phases import Activity, Checkpoint, Phase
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
    hover,
    point_marker,
    time_axis,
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
    Activity.UNSAVED: PhaseStyle("Training, not saved", "warn", 0.26, "/"),
    Activity.SILENT: PhaseStyle("No progress", "bad", 0.16, "x"),
    Activity.FINISHING: PhaseStyle("Finishing", "muted", 0.25),
    Activity.RUNNING: PhaseStyle("Ran, no steps seen", "accent", 0.22, "-"),
}


def attempts_chart(
    courses: Sequence[AttemptPhases], current: int, verdicts: Mapping[int, str], fault: datetime | None, zone: tzinfo
) -> Chart | None:
    """`verdicts` has each attempt's sub-domain by its id, and `fault` is the time of the current one's."""
    courses = [course for course in courses if course.phases]
    if not courses:
        return None
    start, end = span_of([phase for course in courses for phase in course.phases])
    axis_zone, rows = fixed_offset(zone, end), {ROW_HEIGHT * place: course for place, course in enumerate(courses)}
    links = {course.id: reverse("job", args=[course.id]) for course in courses if course.id != current}
    ends = [
        _verdict_marker(course, y, sub_domain, (course.id == current and fault) or course.phases[-1].end, axis_zone)
        for y, course in rows.items()
        if (sub_domain := verdicts.get(course.id)) and sub_domain != SubDomain.NONE
    ]
    names = [f"Attempt {c.attempt}" if c.id in links else f"<b>Attempt {c.attempt}</b>" for c in courses]
    return Chart(
        "The phases and checkpoints of each attempt of this job",
        [*phase_traces(rows, (start, end), axis_zone, links), *ends],
        ChartTable(["Attempt", "Phase", "From", "Length"], [row for c in courses for row in _rows(c, links, zone)]),
        layout={
            **BAR_LAYOUT,
            "margin": {"t": 30, "b": 38},
            "showlegend": True,
            "legend": {"itemclick": False, "itemdoubleclick": False},
            "xaxis": {**time_axis(), "range": [wall_time(start, axis_zone), wall_time(end, axis_zone)]},
            "yaxis": lane_axis(dict(zip(rows, names, strict=True)), -ROW_HEIGHT / 2, ROW_HEIGHT * (len(rows) - 0.5)),
        },
        narrow={
            "showlegend": False,
            "margin": {"t": 15, "b": 53},
            "yaxis": {"ticktext": [name.replace("Attempt ", "#") for name in names]},
        },
        height=ROW_HEIGHT * len(rows) + 68,
    )


def lane_axis(names: Mapping[int, str], top: float, bottom: float) -> Plotly:
    ticks = {"tickvals": list(names), "ticktext": list(names.values()), "tickfont": {"color": colour("text")}}
    return {**ticks, "range": [bottom, top], "showgrid": False}


def span_of(phases: Sequence[Phase]) -> TimeRange:
    """With a margin. A long wait in the queue is let run off the left edge."""
    ran = [phase for phase in phases if phase.activity is not Activity.QUEUED] or phases
    start, end = min(phase.start for phase in ran), max(phase.end for phase in phases)
    length = end - start
    return max(min(phase.start for phase in phases), start - length / 12), end + length / 60


def phase_traces(
    rows: Mapping[int, AttemptPhases], view: TimeRange, zone: tzinfo, links: Mapping[int, str]
) -> Iterator[Plotly]:
    for activity, look in PHASE_STYLES.items():
        bars = [(y, c, phase) for y, c in rows.items() for phase in c.phases if phase.activity is activity]
        if bars:
            pattern = {"shape": look.pattern, "fillmode": "overlay", "fgcolor": colour(look.token), "fgopacity": 0.3}
            yield {
                "type": "bar",
                "orientation": "h",
                "name": look.name,
                "width": BAR_HEIGHT,
                "y": [y for y, _, _ in bars],
                "base": [wall_time(phase.start, zone) for _, _, phase in bars],
                "x": [(phase.end - phase.start).total_seconds() * 1000 for _, _, phase in bars],
                "hovertext": [_hover_text(look, phase, zone) for _, _, phase in bars],
                "links": [links.get(course.id) for _, course, _ in bars],
                "marker": {
                    "color": colour(look.token, look.opacity),
                    "pattern": {**pattern, "size": 6, "solidity": 0.12},
                    "line": {"width": 1, "color": colour("surface")},
                },
            }
    yield _captions(rows, view, zone)
    if saves := [(y, save) for y, course in rows.items() for save in course.checkpoints]:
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
    """Clear bars over the part of each phase that is in view, so that its name is not cut by the edge."""
    parts = [(y, p, max(p.start, view[0]), min(p.end, view[1])) for y, course in rows.items() for p in course.phases]
    parts = [(y, phase, start, end) for y, phase, start, end in parts if start < end]
    return {
        "type": "bar",
        "orientation": "h",
        "showlegend": False,
        "hoverinfo": "skip",
        "width": BAR_HEIGHT,
        "y": [y for y, *_ in parts],
        "base": [wall_time(start, zone) for _, _, start, _ in parts],
        "x": [(end - start).total_seconds() * 1000 for _, _, start, end in parts],
        "text": [
            f"{PHASE_STYLES[phase.activity].name} · {duration(phase.end - phase.start)}" for _, phase, _, _ in parts
        ],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "textfont": {"size": 11, "color": colour("text")},
        "marker": {"color": colour("text", 0), "line": {"width": 0}},
    }


def _hover_text(look: PhaseStyle, phase: Phase, zone: tzinfo) -> str:
    times = f"{clock_time(phase.start, zone)} to {clock_time(phase.end, zone)}"
    return hover(f"{look.name}: {duration(phase.end - phase.start)}", times)


def _checkpoint_name(save: Checkpoint) -> str:
    return "Checkpoint" if save.step is None else f"Checkpoint of step {save.step:,}"


def _checkpoint_time(save: Checkpoint, zone: tzinfo) -> str:
    return (
        f"About {clock_time(save.time, zone)}, judging by its step" if save.estimated else clock_time(save.time, zone)
    )


def _verdict_marker(course: AttemptPhases, y: int, sub_domain: str, time: datetime, zone: tzinfo) -> Plotly:
    return {
        "type": "scatter",
        "mode": "markers",
        "showlegend": False,
        "cliponaxis": False,
        "x": [wall_time(time, zone)],
        "y": [y],
        "marker": point_marker(sub_domain, 13),
        "hovertext": [hover(f"{sub_domain_name(sub_domain)}: {course.outcome}", clock_time(time, zone))],
        "links": reverse("job", args=[course.id]),
    }


def _rows(course: AttemptPhases, links: Mapping[int, str], zone: tzinfo) -> Iterator[ChartRow]:
    name, link = f"Attempt {course.attempt}", links.get(course.id)
    for phase in course.phases:
        yield ChartRow(
            [name, PHASE_STYLES[phase.activity].name, clock_time(phase.start, zone), duration(phase.end - phase.start)],
            link,
        )
    for save in course.checkpoints[-1:]:
        yield ChartRow(
            [
                name,
                f"{_checkpoint_name(save)}, the last of {len(course.checkpoints)}",
                _checkpoint_time(save, zone),
                "",
            ],
            link,
        )
