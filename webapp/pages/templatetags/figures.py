"""Figures in templates, and the cards of advice that other pages take in."""

import re
import time
from typing import Any

from django import template

from ingest.models import Attempt, Node
from reliability.figures.node_advice import HISTORY_DAYS, advise_on_nodes, history_until
from reliability.figures.scope import FiguresScope
from reliability.runs.queries import run_of_attempt
from webapp.accounts.permissions import principal_of
from webapp.figures import numbers
from webapp.figures.parameters import owners_for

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
def cost_of(gpu_hours: float, price: float, currency: str) -> str:
    return numbers.money(gpu_hours * price, currency)


@register.inclusion_tag("figures/node_advice.html")
def node_advice(node: Node) -> dict[str, Any]:
    advice = advise_on_nodes(node.cluster, history_until(time.time()), only=node.pk)
    return {"advice": advice, "zone": node.cluster.zone, "days": HISTORY_DAYS}


@register.inclusion_tag("runs/link.html", takes_context=True)
def run_of(context: template.RequestContext, attempt: Attempt) -> dict[str, Any]:
    return {"run": run_of_attempt(attempt.pk, FiguresScope(owners=owners_for(principal_of(context.request))))}
