"""A report as one self-contained page, Markdown, JSON and CSV."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from typing import NamedTuple

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.http import content_disposition_header
from django.utils.safestring import SafeString
from django.utils.text import slugify

from attribution.masking import sanitize
from attribution.render.markdown import escape_markdown
from reliability.models import Report
from reliability.reports.content import ReportContent
from webapp.figures.formats import TextTable, as_csv, as_json, markdown_table
from webapp.pages.csv_export import BYTE_ORDER_MARK
from webapp.reports.layout import ReportLayout, layout_of
from webapp.reports.sections import ReportSection


class ReportFile(msgspec.Struct, frozen=True):
    """A report's JSON and CSV downloads, with the same field names as the API."""

    id: int
    issue: int
    published_at: datetime | None
    published_by: str
    commentary: str
    content: ReportContent


def _file(layout: ReportLayout) -> ReportFile:
    report = layout.report
    return ReportFile(
        report.pk, report.issue, report.published_at, report.published_by, report.commentary, layout.content
    )


@cache
def _styles() -> SafeString:
    return SafeString((settings.ASSETS / "static/firstfault/report.css").read_text())


def as_html(layout: ReportLayout) -> str:
    return render_to_string("reports/file.html", {"layout": layout, "styles": _styles()})


def as_markdown(layout: ReportLayout) -> str:
    return "\n\n".join(filter(None, _markdown(layout))) + "\n"


def _markdown(layout: ReportLayout) -> Iterator[str]:
    yield f"# {escape_markdown(layout.title)}, {layout.period}"
    yield from map(escape_markdown, (layout.status_line, layout.summary))
    if commentary := layout.report.commentary:
        # The commentary keeps its Markdown, except HTML and images, which could run or be fetched.
        yield from ("## Commentary", commentary.replace("<", "&lt;").replace("![", "!&#8203;["))
    rows = [
        [
            f"{tile.headline.title}{f' in {tile.headline.unit}' if tile.headline.unit else ''}",
            ". ".join(text for text, _ in (*tile.remarks, *tile.details)),
            *(point.headline.shown + (" (incomplete)" if point.headline.incomplete else "") for point in points),
        ]
        for tile, points in layout.tiles
    ]
    columns = ["Figure", "In this period", *(f"From {point.label}" for point in layout.tiles[0].points)]
    yield from (
        "## Headlines",
        markdown_table(TextTable("", columns, rows, (0, 1))),
        escape_markdown(layout.compared_with),
    )
    for section in layout.sections:
        yield from (f"## {section.title}", escape_markdown(section.intro))
        yield markdown_table(_table(section)) if section.rows else ""
        yield f"And {section.more:,} more, which are not listed here." if section.more else ""
    yield "## Gaps in the data"
    yield "\n".join(f"- {escape_markdown(gap)}" for gap in layout.gaps) or "None is known."
    yield "## How the figures are worked out"
    for tile, _ in layout.tiles:
        yield f"**{tile.headline.title}.** {escape_markdown(f'{tile.headline.kind.meaning}. {tile.headline.formula}')}"


def _table(section: ReportSection) -> TextTable:
    rows = [
        [f"{row.name} ({row.detail})" if row.detail else row.name, *(cell.text for cell in row.cells)]
        for row in section.rows
    ]
    return TextTable(section.title, list(section.columns), rows, tuple(range(section.words + 1)))


class ReportFormat(NamedTuple):
    media_type: str
    suffix: str
    write: Callable[[ReportLayout], str]


FORMATS = {
    "html": ReportFormat("text/html", "html", as_html),
    "markdown": ReportFormat("text/markdown", "md", as_markdown),
    "json": ReportFormat("application/json", "json", lambda layout: as_json(_file(layout))),
    "csv": ReportFormat("text/csv", "csv", lambda layout: BYTE_ORDER_MARK + as_csv(_file(layout))),
}


def file_name(report: Report, format: str) -> str:
    issue = "-draft" if not report.published_at else f"-issue-{report.issue}" if report.issue > 1 else ""
    began = report.start.astimezone(report.cluster.zone)
    account = f"-{slugify(sanitize(report.account))[:60] or 'account'}" if report.account else ""
    return f"reliability-{report.cluster.name}{account}-{began:%Y-%m-%d}{issue}.{FORMATS[format].suffix}"


def _base_url(request: HttpRequest) -> str:
    return settings.BASE_URL or request.build_absolute_uri("/").rstrip("/")


def download(request: HttpRequest, report: Report, format: str) -> HttpResponse:
    return HttpResponse(
        FORMATS[format].write(layout_of(report, _base_url(request))),
        content_type=f"{FORMATS[format].media_type}; charset=utf-8",
        headers={"Content-Disposition": content_disposition_header(True, file_name(report, format))},
    )
