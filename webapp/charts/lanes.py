"""The chart of an attempt's events, with a lane for each involved node and the evidence trail's numbers."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from msgspec.structs import replace

from attribution.diagnosis import DiagnosisResult
from attribution.enums import EvidenceRole
from attribution.masking import sanitize
from attribution.rule_schema import SymptomKind
from attribution.timeline.lanes import LaneEvent, NodeLane, NodeRole
from attribution.titles import role_name
from ingest.timelines import AttemptPhases
from webapp.charts.chart import (
    Chart,
    ChartRow,
    ChartTable,
    Plotly,
    TimeRange,
    Zoom,
    clock_time,
    colour,
    fixed_offset,
    hover,
    label,
    time_axis,
    time_line,
    wall_time,
)
from webapp.charts.phases import BAR_LAYOUT, ROW_HEIGHT, lane_axis, phase_traces, span_of
from webapp.pages.trail import TrailItem

MARKER_SIZE, MAX_STACKED = 21, 6
MIN_MARKER_GAP = 0.035  # as a share of the opening view; closer markers are stacked
LETTERS_ACROSS = 120
MIN_VIEW, LAST_MINUTES = timedelta(minutes=2), timedelta(minutes=15)


class LaneBand(NamedTuple):
    lane: NodeLane
    top: int
    bottom: int


class EventMarker(NamedTuple):
    event: LaneEvent
    item: TrailItem
    band: LaneBand
    y: float


def lanes_chart(
    lanes: Sequence[NodeLane],
    attempt: AttemptPhases,
    items: Sequence[TrailItem],
    diagnosis: DiagnosisResult,
    zone: tzinfo,
) -> Chart | None:
    """None if there is only one lone event to show, or only demoted events from outside the attempt."""
    sub_domain, fault = diagnosis.sub_domain, diagnosis.fault_time
    lanes = [replace(lane, events=tuple(e for e in lane.events if _is_drawn(items[e.evidence]))) for lane in lanes]
    lanes = [lane for lane in lanes if lane.count or lane.events]
    events = {event for lane in lanes for event in lane.events}
    views = _views(events, attempt, items, fault) if len(events) > (0 if attempt.phases else 1) else {}
    if not views:
        return None
    opening = next(iter(views.values()))
    axis_zone = fixed_offset(zone, opening[1])
    bands, markers = _stack(lanes, items, opening)
    names = {0: f"Attempt {attempt.attempt}"} if attempt.phases else {}
    middles = {(band.top + band.bottom) // 2: band.lane for band in bands}
    top, bottom = -ROW_HEIGHT // 2 if attempt.phases else bands[0].top, bands[-1].bottom
    return Chart(
        "The events on each involved node, over time",
        [
            *phase_traces({0: attempt}, opening, axis_zone, {}),
            _intervals(markers, axis_zone),
            *(_marker_trace(role, markers, sub_domain, axis_zone) for role in reversed(EvidenceRole)),
        ],
        ChartTable(
            ["Event", "Role", "Where", "Time"],
            [_row(marker, sub_domain, zone) for marker in sorted(markers, key=lambda m: m.event.time)],
        ),
        layout={
            **BAR_LAYOUT,
            "showlegend": False,  # the page has a key below it, and the attempts' chart names the phases
            "xaxis": time_axis(),
            "yaxis": lane_axis(names | {y: _tick(lane, 30) for y, lane in middles.items()}, top, bottom),
            "shapes": [
                *_stripes(bands, sub_domain),
                *([time_line(wall_time(fault, axis_zone), sub_domain)] if fault else []),
            ],
        },
        narrow={
            "xaxis": {"nticks": 4},
            "yaxis": {"ticktext": [*names.values(), *(_tick(lane, 13) for lane in middles.values())]},
        },
        opening={"annotations": list(_captions(markers, opening, axis_zone))},
        height=bottom - top + 40,
        zooms=[Zoom(name, *(wall_time(time, axis_zone) for time in span)) for name, span in views.items()],
    )


def _is_drawn(item: TrailItem) -> bool:
    return item.citation.role is not EvidenceRole.CONTEXT or item.citation.kind != SymptomKind.NOTICE


def _views(
    events: set[LaneEvent], attempt: AttemptPhases, items: Sequence[TrailItem], fault: datetime | None
) -> dict[str, TimeRange]:
    causal = [event.time for event in events if items[event.evidence].citation.role is not EvidenceRole.CONTEXT]
    times = [event.time for event in events]
    start, end = span_of(attempt.phases) if attempt.phases else _padded(times)
    inside = [time for time in times if start <= time <= end]
    if not causal and not inside:
        return {}
    # A health check can confirm the fault hours after the end, and must not squeeze the rest into a corner.
    causal = [time for time in causal if time <= end + MIN_VIEW] or causal
    views = {"Around the fault": _padded([*causal, fault or causal[0]])} if causal else {}
    views["Whole attempt"] = (start, end)
    if end - start > LAST_MINUTES:
        last = attempt.phases[-1].end if attempt.phases else max(times)
        views["Last 15 minutes"] = (last - LAST_MINUTES, last + LAST_MINUTES / 20)
    if len(inside) < len(times):
        views["All events"] = _padded([*times, start, end])
    return views


def _padded(times: Sequence[datetime]) -> TimeRange:
    length = max(times) - min(times)
    margin = max(length / 10, (MIN_VIEW - length) / 2)
    return min(times) - margin, max(times) + margin


def _stack(
    lanes: Sequence[NodeLane], items: Sequence[TrailItem], view: TimeRange
) -> tuple[list[LaneBand], list[EventMarker]]:
    """Stack markers that would hide each other, and grow their lane. Earlier trail items are placed first."""
    bands, markers, top, gap = [], [], ROW_HEIGHT // 2, (view[1] - view[0]) * MIN_MARKER_GAP
    for lane in lanes:
        rows: list[list[LaneEvent]] = [[]]
        for event in lane.events:
            free = next((row for row in rows if all(abs(event.time - other.time) >= gap for other in row)), None)
            if free is None and len(rows) < (MAX_STACKED if view[0] <= event.time <= view[1] else 2):
                rows.append([])
            (rows[-1] if free is None else free).append(event)
        band = LaneBand(lane, top, top + MARKER_SIZE * len(rows) + 8)
        markers += [
            EventMarker(e, items[e.evidence], band, top + 4 + MARKER_SIZE * (n + 0.5))
            for n, row in enumerate(rows)
            for e in row
        ]
        bands.append(band)
        top = band.bottom
    return bands, markers


def lane_name(lane: NodeLane) -> str:
    if lane.standing is NodeRole.NO_NODE:
        return "Whole job"
    kinds = {
        NodeRole.EVERY_NODE: "nodes",
        NodeRole.BLAMED: "faulty nodes",
        NodeRole.SUSPECT: "suspect nodes",
        NodeRole.OTHER: "other nodes",
    }
    return lane.nodes if lane.count == 1 else f"{lane.count:,} {kinds[lane.standing]}"


def _tick(lane: NodeLane, longest: int) -> str:
    name = lane_name(lane)
    # Host names differ at their ends.
    text = label(name if len(name) <= longest or lane.count != 1 else f"…{sanitize(name)[1 - longest :]}")
    return f"<b>{text}</b>" if lane.standing in (NodeRole.BLAMED, NodeRole.SUSPECT) else text


def _when(event: LaneEvent, zone: tzinfo) -> str:
    bounds = [
        f"{word} {clock_time(time, zone)}" for word, time in (("after", event.earliest), ("by", event.latest)) if time
    ]
    return f"No timestamp: {', '.join(bounds)}" if bounds else clock_time(event.time, zone)


def _marker_trace(role: EvidenceRole, markers: Sequence[EventMarker], sub_domain: str, zone: tzinfo) -> Plotly:
    with_role = [marker for marker in reversed(markers) if marker.item.citation.role is role]
    fill, edge, text_colour, symbol = {
        EvidenceRole.ROOT: (sub_domain, sub_domain, "surface", "square"),
        EvidenceRole.SYMPTOM: ("surface", "text", "text", "circle"),
        EvidenceRole.CONTEXT: ("page", "line-strong", "muted", "octagon"),
    }[role]
    return {
        "type": "scatter",
        "mode": "markers+text",
        "x": [wall_time(marker.event.time, zone) for marker in with_role],
        "y": [marker.y for marker in with_role],
        "text": [str(marker.item.number) for marker in with_role],
        "textfont": {"size": 10, "weight": 600, "color": colour(text_colour)},
        "marker": {
            "symbol": symbol,
            "size": MARKER_SIZE - 4,
            "color": colour(fill),
            "line": {"width": 1, "color": colour(edge)},
        },
        "hovertext": [_hover_text(marker, zone) for marker in with_role],
        "links": [marker.item.anchor for marker in with_role],
    }


def _hover_text(marker: EventMarker, zone: tzinfo) -> str:
    citation = marker.item.citation
    repeats = f"The first of {citation.count:,} lines" if citation.count > 1 else ""
    return hover(citation.title, _when(marker.event, zone), repeats, marker.item.speakers.brief, citation.reason)


def _captions(markers: Sequence[EventMarker], view: TimeRange, zone: tzinfo) -> Iterator[Plotly]:
    """Each event's title, shown once, on the side of its marker that has more room."""

    def position(marker: EventMarker) -> float:
        return (marker.event.time - view[0]) / (view[1] - view[0])

    visible = [marker for marker in markers if 0 <= position(marker) <= 1]
    taken = {marker.y: [position(other) for other in visible if other.y == marker.y] for marker in visible}
    largest_lane = {marker.item.index: marker for marker in sorted(visible, key=lambda marker: marker.band.lane.count)}
    for _, marker in sorted(largest_lane.items()):
        x, title = position(marker), marker.item.citation.title
        left = x - max((other for other in taken[marker.y] if other < x), default=0)
        right = min((other for other in taken[marker.y] if other > x), default=1) - x
        side = 1 if right >= left or right * LETTERS_ACROSS > min(len(title) + 6, 40) else -1
        letters = min(len(title), int((right if side > 0 else left) * LETTERS_ACROSS) - 6)
        if letters >= min(len(title), 20):
            taken[marker.y].append(x + side * (letters + 2) / LETTERS_ACROSS)
            text_colour = colour("muted" if marker.item.citation.role is EvidenceRole.CONTEXT else "text")
            yield {
                "x": wall_time(marker.event.time, zone),
                "y": marker.y,
                "text": label(title, letters),
                **({"hovertext": hover(title)} if letters < len(title) else {}),
                "showarrow": False,
                "xanchor": "left" if side > 0 else "right",
                "xshift": 11 * side,
                "font": {"size": 11, "color": text_colour},
            }


def _intervals(markers: Sequence[EventMarker], zone: tzinfo) -> Plotly:
    spans = [(m.y, m.event.earliest, m.event.latest) for m in markers if m.event.earliest and m.event.latest]
    return {
        "type": "scatter",
        "mode": "lines",
        "x": [x for _, start, end in spans for x in (wall_time(start, zone), wall_time(end, zone), None)],
        "y": [other for y, _, _ in spans for other in (y + MARKER_SIZE / 2 - 1, y + MARKER_SIZE / 2 - 1, None)],
        "line": {"width": 1, "dash": "dot", "color": colour("muted")},
        "hoverinfo": "skip",
    }


def _stripes(bands: Sequence[LaneBand], sub_domain: str) -> Iterator[Plotly]:
    for band in bands:
        fill = colour(sub_domain, 0.1) if band.lane.standing is NodeRole.BLAMED else colour("muted", 0.06)
        sides = {"xref": "paper", "x0": 0, "x1": 1, "y0": band.top + 1, "y1": band.bottom - 1}
        yield {"type": "rect", **sides, "fillcolor": fill, "line": {"width": 0}, "layer": "below"}


def _row(marker: EventMarker, sub_domain: str, zone: tzinfo) -> ChartRow:
    citation = marker.item.citation
    cells = [
        f"{marker.item.number}. {citation.title}",
        role_name(citation.role, sub_domain),
        lane_name(marker.band.lane),
    ]
    return ChartRow([*cells, _when(marker.event, zone)], marker.item.anchor)
