"""The figures as text, JSON, Markdown, one self-contained page, and CSV."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from django.template.loader import render_to_string

from attribution.masking import is_clean, printable, sanitize
from attribution.render.markdown import escape_markdown
from attribution.titles import sub_domain_name
from reliability.causes import cause_title
from reliability.figures.types import Cost, Figures
from webapp.figures.headlines import BUCKET_NAMES, gaps_in, headlines_of
from webapp.figures.numbers import bounds, counted, format_hours, number, period_name, price_of, size_name
from webapp.figures.parameters import scope_words
from webapp.figures.tiles import target_remark
from webapp.pages.csv_export import cell

MAX_CAUSES = 10


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    words: tuple[int, ...] = (0,)  # the columns that hold words; the others hold numbers


def title_of(figures: Figures) -> str:
    period = period_name(figures.start, figures.end, ZoneInfo(figures.timezone))
    return f"{subject_of(figures)}, {period} ({figures.timezone})"


def subject_of(figures: Figures) -> str:
    return sanitize(", ".join([f"Reliability of {figures.cluster}", *scope_words(figures.scope).values()]))


def tables_of(figures: Figures) -> list[TextTable]:
    return [table for table in _tables(figures) if table.rows]


def as_data(struct: msgspec.Struct) -> Any:
    """A struct as JSON-ready data, with any secrets in its strings masked."""
    text = msgspec.json.encode(struct).decode()
    data = msgspec.json.decode(text)
    # Without an escape, every string stands in the text as it is.
    return data if "\\" not in text and is_clean(text) else _masked(data)


def as_json(figures: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(as_data(figures)), indent=2).decode() + "\n"


def as_text(figures: Figures) -> str:
    parts = ["\n".join([" ".join(title_of(figures).split()), *gaps_in(figures)]), *map(_aligned, tables_of(figures))]
    return "\n\n".join(parts) + "\n"


def as_markdown(figures: Figures) -> str:
    parts = [f"# {escape_markdown(title_of(figures))}", *(f"> {escape_markdown(gap)}" for gap in gaps_in(figures))]
    for table in tables_of(figures):
        parts += [f"## {table.title}", markdown_table(table)]
    return "\n\n".join(parts) + "\n"


def markdown_table(table: TextTable) -> str:
    rule = ["---" if index in table.words else "---:" for index in range(len(table.columns))]
    rows = [table.columns, rule, *(map(escape_markdown, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_html(figures: Figures) -> str:
    context = {
        "gaps": gaps_in(figures),
        "tables": tables_of(figures),
        "headlines": headlines_of(figures, figures.scope),
    }
    return render_to_string("figures/document.html", {"title": title_of(figures), **context})


def as_csv(figures: msgspec.Struct) -> str:
    """One row for each figure, named by its path in the JSON."""
    text = io.StringIO()
    csv.writer(text).writerows([("figure", "value"), *_flattened("", as_data(figures))])
    return text.getvalue()


FORMATS: dict[str, Callable[[Figures], str]] = {
    "text": as_text,
    "json": as_json,
    "markdown": as_markdown,
    "html": as_html,
    "csv": as_csv,
}


def _tables(figures: Figures) -> Iterator[TextTable]:
    rows = []
    for item in headlines_of(figures, figures.scope):
        details = [target_remark(item, figures.targets).text, *(detail.text for detail in item.details)]
        if item.key == "mtbf" and figures.episodes < figures.failures:
            details.append(f"The failures came in {counted(figures.episodes, 'separate episode')}")
        value = f"{item.shown} {item.unit}".strip() + (" (incomplete)" if item.incomplete else "")
        rows.append([item.title, value, ". ".join(filter(None, [item.kind.meaning, *details])) + "."])
    yield TextTable("Headlines", ["Figure", "Value", "Details"], rows, (0, 1, 2))
    hours = figures.goodput.gpu_hours if figures.goodput.ratio is not None else {}
    rows = [[BUCKET_NAMES[bucket], number(spent)] for bucket, spent in hours.items()]
    yield TextTable("Where the GPU-hours went", ["Spent on", "GPU-hours"], rows)
    losses = [(one.sub_domain, one.cause, one.attempts, one.gpu_hours) for one in figures.losses_by_cause or ()]
    yield _by_cause("GPU-hours lost by jobs, by cause", ["Job attempts", "GPU-hours lost"], losses, figures.cost)
    costs = [(one.sub_domain, one.cause, one.incidents, one.gpu_hours_lost) for one in figures.causes[:MAX_CAUSES]]
    yield _by_cause("The costliest causes of incidents", ["Incidents", "GPU-hours lost"], costs, figures.cost)
    rows = [
        [
            size_name(item.most_gpus),
            f"{item.interruptions:,}",
            format_hours(item.hours_to_failure),
            f"{bounds(item.hours_to_failure_interval)} h",
            format_hours(item.projected_hours_to_failure),
        ]
        for item in figures.by_size
    ]
    columns = ["Job size", "Interruptions", "Time to failure", "95% confidence interval", "Projected from all jobs"]
    yield TextTable("A job's time to failure, by its size", columns, rows)
    rows = [
        [sub_domain_name(item.sub_domain), f"{item.confirmed:,}", f"{item.corrected:,}"] for item in figures.agreement
    ]
    yield TextTable("Reviews of the diagnoses", ["Diagnosed as", "Confirmed", "Overridden"], rows)


def _by_cause(
    title: str, columns: list[str], causes: list[tuple[str, str, int, float]], cost: Cost | None
) -> TextTable:
    rows = [
        [sanitize(cause_title(cause)), sub_domain_name(sub_domain), f"{count:,}", number(hours)]
        + ([price_of(hours, cost)] if cost else [])
        for sub_domain, cause, count, hours in causes
    ]
    return TextTable(title, ["Cause", "Sub-domain", *columns, *(["Worth"] if cost else ())], rows, (0, 1))


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _masked(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    return sanitize(value) if isinstance(value, str) else value


def _aligned(table: TextTable) -> str:
    rows = [[" ".join(printable(text).split()) for text in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            (str.ljust if index in table.words else str.rjust)(text, widths[index]) for index, text in enumerate(row)
        )
        for row in rows
    )
    return "\n".join([table.title, *(f"  {line}".rstrip() for line in lines)])


def _flattened(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{path}.{name}" if path else str(name), part)
    else:
        yield path, value if isinstance(value, float) else cell(value)
