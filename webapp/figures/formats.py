"""The figures as text, JSON, Markdown, one self-contained page, and CSV."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from django.template.loader import render_to_string

from attribution.extract.lines.clean import printable
from attribution.masking import sanitize
from attribution.render.markdown import escape_markdown
from reliability.figures.types import Figures
from webapp.figures.headlines import gaps_in, headlines_of
from webapp.figures.tables import Table, tables_of, title_of
from webapp.pages.csv_export import cell


def as_data(struct: msgspec.Struct) -> Any:
    """Its JSON form, with the secrets in names masked."""
    return _masked(msgspec.to_builtins(struct))


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _masked(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_masked, value))
    return sanitize(value) if isinstance(value, str) else value


def as_json(figures: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(as_data(figures)), indent=2).decode() + "\n"


def as_text(figures: Figures) -> str:
    parts = ["\n".join([title_of(figures), *gaps_in(figures)]), *map(_aligned, tables_of(figures))]
    return "\n\n".join(parts) + "\n"


def _aligned(table: Table) -> str:
    rows = [[" ".join(printable(text).split()) for text in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join((str.ljust if at in table.words else str.rjust)(text, widths[at]) for at, text in enumerate(row))
        for row in rows
    )
    return "\n".join([table.title, *(f"  {line}".rstrip() for line in lines)])


def as_markdown(figures: Figures) -> str:
    parts = [f"# {escape_markdown(title_of(figures))}", *(f"> {escape_markdown(gap)}" for gap in gaps_in(figures))]
    for table in tables_of(figures):
        parts += [f"## {table.title}", markdown_table(table)]
    return "\n\n".join(parts) + "\n"


def markdown_table(table: Table) -> str:
    rule = ["---" if at in table.words else "---:" for at in range(len(table.columns))]
    rows = [table.columns, rule, *(map(escape_markdown, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_html(figures: Figures) -> str:
    context = {"gaps": gaps_in(figures), "tables": tables_of(figures), "headlines": headlines_of(figures)}
    return render_to_string("figures/document.html", {"title": title_of(figures), **context})


def as_csv(figures: msgspec.Struct) -> str:
    """Each figure on a row, under its path in the JSON."""
    text = io.StringIO()
    csv.writer(text).writerows([("figure", "value"), *_flattened("", as_data(figures))])
    return text.getvalue()


def _flattened(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{path}.{name}" if path else str(name), part)
    else:
        yield path, value if isinstance(value, float) else cell(value)


FORMATS: dict[str, Callable[[Figures], str]] = {
    "text": as_text,
    "json": as_json,
    "markdown": as_markdown,
    "html": as_html,
    "csv": as_csv,
}
