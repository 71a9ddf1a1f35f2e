"""A report's text, ready for any format, and a list of what has changed since it was published."""

from collections.abc import Iterator
from typing import NamedTuple
from zoneinfo import ZoneInfo

from reliability.causes import verdict_title
from reliability.figures.query import FiguresQuery
from reliability.figures.types import Comparison, Figures
from reliability.metrics.intervals import interval_between
from reliability.models import Report
from reliability.reports.content import Part, ReportContent, content_of
from webapp.figures.formats import subject_of
from webapp.figures.headlines import HeadlineText, gaps_in, headlines_of
from webapp.figures.numbers import counted, dated_time_name, gpu_hours, money, number, percent, period_name
from webapp.figures.parameters import FigureLinks
from webapp.figures.tiles import HeadlineTile, comparison_note, tiles_of
from webapp.reports.sections import ReportSection, sections_of

MAX_BAR_HEIGHT = 28  # pixels


class TrendPoint(NamedTuple):
    label: str  # the start of the point's period
    headline: HeadlineText
    height: int
    link: str


class TrendTile(NamedTuple):
    tile: HeadlineTile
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
    compared_with: str
    sections: list[ReportSection]
    gaps: list[str]


def layout_of(report: Report, base: str, part: Part = "whole") -> ReportLayout:
    content = content_of(report, part)
    figures, zone = content.figures, ZoneInfo(content.figures.timezone)
    links, comparison = FigureLinks(report.cluster, report.window, figures.scope), _comparison(content)
    tiles = tiles_of(figures, comparison, figures.targets, links, figures.scope)
    as_of = dated_time_name(content.as_of, zone)
    status_line = f"Published by {report.published_by} on {as_of}" if report.published_at else f"Draft, as of {as_of}"
    reissued = f". Issue {report.issue}, which replaces the earlier one" if report.issue > 1 else ""
    return ReportLayout(
        report=report,
        content=content,
        base=base,
        title=subject_of(figures) + (" (simulated)" if content.simulated else ""),
        period=period_name(figures.start, figures.end, zone),
        status_line=f"{status_line}{reissued}. Times are in {figures.timezone}.",
        summary=" ".join(_summary(content)),
        tiles=list(map(TrendTile, tiles, _trends(content, zone, links))),
        compared_with=comparison_note(tiles, figures, comparison, zone),
        sections=[] if part == "tiles" else sections_of(content, links),
        gaps=list(_gaps(content)),
    )


def changes_since(report: Report, content: ReportContent) -> list[str]:
    """The visible figures that have changed. Incidents' costs are left out, since they grow while a repair is open."""
    if not report.published_at:
        return []
    return list(_changes(content.figures, FiguresQuery(report.cluster, report.window, content.figures.scope).figures()))


def _summary(content: ReportContent) -> Iterator[str]:
    figures, lost, cost = content.figures, content.figures.gpu_hours_lost, content.figures.cost
    unclear = f", and {counted(figures.unexplained, 'other incident')} whose cause is unclear" * bool(
        figures.unexplained
    )
    yield f"This period had {counted(figures.failures, 'failure')}{unclear}."
    if lost.jobs:
        yield f"Jobs lost {gpu_hours(lost.jobs)}{f' ({money(cost.jobs, cost.currency)})' if cost else ''}."
    if lost.capacity:
        yield f"Faulty nodes were down for {gpu_hours(lost.capacity)}."
    if figures.goodput.ratio is not None:
        yield f"Goodput was {percent(figures.goodput.ratio)}."


def _comparison(content: ReportContent) -> Comparison | None:
    """A report from before changes were tested has only whole periods to compare, and colours no change."""
    earlier, is_over = (content.figures.trend or [])[:-1], content.as_of >= content.figures.end
    return content.comparison or (Comparison(earlier[-1], []) if earlier and is_over else None)


def _trends(content: ReportContent, zone: ZoneInfo, links: FigureLinks) -> Iterator[list[TrendPoint]]:
    """For each headline, its value in this period and those before."""
    trend = content.figures.trend or [content.figures]
    starts = [item.start.astimezone(zone) for item in trend]
    periods = [interval_between(item.start, item.end) for item in trend]
    days_apart = (starts[-1] - starts[0]).days
    date_format = "%H:%M" if days_apart < len(trend) - 1 else "%b %Y" if days_apart > 300 else "%d %b"
    labels = [f"{start:{date_format}}".removeprefix("0" if date_format == "%d %b" else "") for start in starts]
    labels[-1] += " so far" * (content.as_of < content.figures.end)
    for series in zip(*(headlines_of(item, content.figures.scope) for item in trend), strict=True):
        highest = max(item.value or 0 for item in series)
        yield [
            TrendPoint(
                label,
                item,
                max(1, round(MAX_BAR_HEIGHT * item.value / highest)) if item.value else 0,
                links.rows(item.rows, period) if item.rows else "",
            )
            for label, item, period in zip(labels, series, periods, strict=True)
        ]


def _gaps(content: ReportContent) -> Iterator[str]:
    figures = content.figures
    if content.as_of < figures.end:
        yield "The period is not over, so its totals will still grow."
    yield from gaps_in(figures)
    if (figures.coverage.jobs is None) != (figures.coverage.nodes is None):
        yield f"No {'job records' if figures.coverage.jobs is None else 'node states'} have arrived."


def _changes(then: Figures, now: Figures) -> Iterator[str]:
    counts = {
        "Failures": (then.failures, now.failures),
        "Incidents whose cause is unclear": (then.unexplained, now.unexplained),
    }
    yield from (f"{name}: {old:,} when published, {new:,} now" for name, (old, new) in counts.items() if old != new)
    for old, new in zip(headlines_of(then), headlines_of(now), strict=True):
        if old.shown != new.shown:
            yield f"{old.title}: {old.shown} when published, {new.shown} now"
    before, after = (
        {(cause.sub_domain, cause.cause): cause.incidents for cause in figures.causes} for figures in (then, now)
    )
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            name = f"Incidents of “{verdict_title(*key)}”"
            yield f"{name}: {before.get(key, 0):,} when published, {after.get(key, 0):,} now"
    if then.losses_by_cause is not None:
        old_losses, new_losses = (
            {(one.sub_domain, one.cause): number(one.gpu_hours) for one in figures.losses_by_cause or ()}
            for figures in (then, now)
        )
        for key in sorted(old_losses.keys() | new_losses.keys()):
            if (was := old_losses.get(key, "0")) != (became := new_losses.get(key, "0")):
                yield f"GPU-hours lost to “{verdict_title(*key)}”: {was} when published, {became} now"
