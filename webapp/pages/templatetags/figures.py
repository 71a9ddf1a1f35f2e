"""Figures in templates, and the cards of advice that other pages take in."""

import re
import time
from collections.abc import Sequence
from html import escape
from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from attribution.masking import sanitize
from ingest.models import Attempt, Node
from reliability.figures.node_advice import HISTORY_DAYS, advise_on_nodes, history_until
from reliability.figures.scope import FiguresScope
from reliability.runs.queries import run_of_attempt
from webapp.accounts.permissions import principal_of
from webapp.figures import numbers
from webapp.figures.parameters import owners_for
from webapp.figures.tables import Cell, FigureTable

MAX_CELL_LENGTH = 160

register = template.Library()
register.filter("figure", numbers.number)
register.filter("hours", numbers.format_hours)
register.filter(numbers.percent)
register.filter(numbers.size_name)


@register.filter
def seconds(value: float) -> str:
    return numbers.format_hours(value / 3600)


@register.filter
def unbroken(text: str) -> str:
    """A number stays on the line of its unit."""
    return re.sub(r"(?<=\d) (?=(?:s|h|min|[A-Z]{3})\b(?!-))", "\u00a0", text)


@register.simple_tag
def figure_rows(table: FigureTable, rows: Sequence[Sequence[Cell]]) -> SafeString:
    """A template's loop over hundreds of cells is slow. On a phone, each number is shown with its column's title."""
    starts = ['<td class="lead wraps">'] + [
        f'<td class="{"wraps" if index < table.words else "right number"}" data-label="{escape(column)}">'
        for index, column in enumerate(table.columns[1:], 1)
    ]
    cells = ("".join(f"{start}{_cell(cell)}</td>" for start, cell in zip(starts, row, strict=True)) for row in rows)
    return SafeString("".join(f"<tr>{row}</tr>\n" for row in cells))


@register.simple_tag
def figure_row(table: FigureTable, row: Sequence[Cell]) -> SafeString:
    return figure_rows(table, [row])


@register.simple_tag(takes_context=True)
def report_link(context: template.Context, text: str, path: str) -> str:
    """A report's file or e-mail has links only when the server's address is known."""
    base = context["layout"].base
    return format_html('<a href="{}{}">{}</a>', base, path, text) if path and (base or context.get("in_app")) else text


def _cell(cell: Cell) -> str:
    text = sanitize(cell.text)
    text = escape(text if len(text) <= MAX_CELL_LENGTH else f"{text[: MAX_CELL_LENGTH - 1]}…")
    return f'<a href="{escape(cell.link)}">{text}</a>' if cell.link else text


@register.simple_tag
def cost_of(gpu_hours: float, price: float, currency: str) -> str:
    return numbers.money(gpu_hours * price, currency)


@register.inclusion_tag("figures/node_advice.html")
def node_advice(node: Node) -> dict[str, Any]:
    advice = advise_on_nodes(node.cluster, history_until(time.time()), only=node.pk)
    return {"advice": advice, "zone": node.cluster.zone, "days": HISTORY_DAYS}


@register.inclusion_tag("runs/link.html", takes_context=True)
def run_of(context: template.RequestContext, attempt: Attempt) -> dict[str, Any]:
    return {"run": run_of_attempt(attempt.pk, FiguresScope(owners=owners_for(principal_of(context.request))))}
