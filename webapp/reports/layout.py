"""A report's text, ready for any format, and a list of what has changed since it was published."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

from reliability.figures.query import FiguresQuery
from reliability.figures.types import Figures, Headlines
from reliability.models import Report
from reliability.reports.content import ReportContent, content_of
from webapp.figures.headlines import HeadlineText, gaps_in, headlines_of
from webapp.figures.numbers import counted, gpu_hours, money, percent, period_name
from webapp.pages.labels import cause_name, sub_domain_name
from webapp.pages.tiles import change_of
from webapp.reports.sections import ReportSection, sections_of

MAX_BAR_HEIGHT = 28  # pixels


class TrendPoint(NamedTuple):
    label: str  # the start of the point's period
    headline: HeadlineText
    height: int


class TrendTile(NamedTuple):
    headline: HeadlineText
    change: str
    tone: str
    points: list[TrendPoint]


class ReportLayout(NamedTuple):
    report: Report
    content: ReportContent
    base: str  # the server's address, without which there are no links
    title: str
    period: str
    status_line: str
    summary: str
    tiles: list[TrendTile]
    sections: list[ReportSection]
    gaps: list[str]


def layout_of(report: Report, base: str) -> ReportLayout:
    content = content_of(report)
    figures, zone = content.figures, ZoneInfo(content.figures.timezone)
    as_of = f"{content.as_of.astimezone(zone):%Y-%m-%d %H:%M}"
    status_line = f"Published by {report.published_by} on {as_of}" if report.published_at else f"Draft, as of {as_of}"
    reissued = f". Issue {report.issue}, which replaces the earlier one" if report.issue > 1 else ""
    return ReportLayout(
        report=report,
        content=content,
        base=base,
        title=f"Reliability of {figures.cluster}" + (" (simulated)" if content.simulated else ""),
        period=period_name(figures.start, figures.end, zone),
        status_line=f"{status_line}{reissued}. Times are in {figures.timezone}.",
        summary=" ".join(_summary(content)),
        tiles=list(_tiles(figures.trend or [figures], zone, is_over=content.as_of >= figures.end)),
        sections=sections_of(content),
        gaps=list(_gaps(content)),
    )


def changes_since(report: Report, content: ReportContent) -> list[str]:
    """The visible figures that have changed. Incidents' costs are left out, since they grow while a repair is open."""
    if not report.published_at:
        return []
    return list(_changes(content.figures, FiguresQuery(report.cluster, report.window).figures()))


def _summary(content: ReportContent) -> Iterator[str]:
    figures, lost, cost = content.figures, content.figures.gpu_hours_lost, content.figures.cost
    unexplained = f" and {counted(figures.unexplained, 'unexplained incident')}" if figures.unexplained else ""
    yield f"{counted(figures.failures, 'failure')}{unexplained} on record."
    if lost.jobs:
        yield f"Jobs lost {gpu_hours(lost.jobs)}{f' ({money(cost.jobs, cost.currency)})' if cost else ''}."
    if lost.capacity:
        yield f"Faulty nodes were down for {gpu_hours(lost.capacity)}."
    if figures.goodput.ratio is not None:
        yield f"Goodput was {percent(figures.goodput.ratio)}."


def _tiles(trend: Sequence[Headlines], zone: ZoneInfo, *, is_over: bool) -> Iterator[TrendTile]:
    starts = [item.start.astimezone(zone) for item in trend]
    days_apart = (starts[-1] - starts[0]).days
    date_format = "%H:%M" if days_apart < len(trend) - 1 else "%b %Y" if days_apart > 300 else "%d %b"
    labels = [f"{start:{date_format}}".removeprefix("0" if date_format == "%d %b" else "") for start in starts]
    for series in zip(*map(headlines_of, trend), strict=True):
        highest = max(item.value or 0 for item in series)
        points = [
            TrendPoint(label, item, max(1, round(MAX_BAR_HEIGHT * item.value / highest)) if item.value else 0)
            for label, item in zip(labels, series, strict=True)
        ]
        now, before = series[-1], series[-2] if len(series) > 1 else None
        change, tone = change_of(now, before)
        if now.key == "gpu_hours_lost" and not is_over:
            change, tone = "So far", "muted"  # part of a period always loses less than a whole one
        elif before and change == "As before" and now.shown != before.shown:
            change = "About as before"
        yield TrendTile(now, change, tone, points)


def _gaps(content: ReportContent) -> Iterator[str]:
    figures = content.figures
    if content.as_of < figures.end:
        yield "The period is not over, so its totals are not yet those of a whole one."
    yield from gaps_in(figures)
    if (figures.coverage.jobs is None) != (figures.coverage.nodes is None):
        yield f"No {'job records' if figures.coverage.jobs is None else 'node states'} have arrived."


def _changes(then: Figures, now: Figures) -> Iterator[str]:
    counts = {"Failures": (then.failures, now.failures), "Unexplained incidents": (then.unexplained, now.unexplained)}
    yield from (f"{name}: {old:,} then, {new:,} now" for name, (old, new) in counts.items() if old != new)
    for old, new in zip(headlines_of(then), headlines_of(now), strict=True):
        if old.shown != new.shown:
            yield f"{old.title}: {old.shown} then, {new.shown} now"
    before, after = (
        {(cause.sub_domain, cause.cause): cause.incidents for cause in figures.causes} for figures in (then, now)
    )
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            name = f"{sub_domain_name(key[0])}, {cause_name(key[1])}"
            yield f"Incidents of {name}: {before.get(key, 0):,} then, {after.get(key, 0):,} now"
