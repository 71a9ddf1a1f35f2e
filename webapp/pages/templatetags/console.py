"""The small components that every page shares."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, tzinfo
from functools import cache
from html import escape
from itertools import islice
from urllib.parse import urlencode

from django import template
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from attribution.diagnosis import DiagnosisResult
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.masking import sanitize, sanitize_all
from attribution.rule_schema import device_name, fill_template, is_pci_address
from attribution.titles import (
    COVERAGE_NAMES,
    confidence_meaning,
    outcome_name,
    role_name,
    source_name,
)
from reliability.causes import verdict_title
from reliability.models import Override, Verdict
from webapp.charts.chart import ChartTable
from webapp.figures.numbers import time_name
from webapp.pages import labels
from webapp.pages.cluster_choice import remembered_cluster
from webapp.pages.markdown import markdown

register = template.Library()
register.filter(labels.sub_domain_name)
register.filter(labels.sub_domain_scope)
register.filter(labels.feature_name)
register.filter(labels.file_kind_name)
register.filter(device_name)
register.filter(confidence_meaning)
register.filter(role_name)
register.filter(source_name)
register.filter(markdown)

# An icon and a tone for each state of an attempt, an upload, a file or a source of evidence.
STATES = {
    **dict.fromkeys(["completed", "done", "present"], ("none", "good")),
    "failed": ("cross", "bad"),
    "skipped": ("stop", "warn"),
    "partial": ("half", "warn"),
    "running": ("play", "accent"),
    "preempted": ("pause", "muted"),
    **dict.fromkeys(["timeout", "queued"], ("clock", "muted")),
    "cancelled": ("stop", "muted"),
}


@register.filter
def shown(text: object) -> str:
    """For any text that came from evidence: no terminal escapes, no secrets. The template still escapes it."""
    return sanitize(str(text))


@register.filter
def unfilled(wording: str) -> str:
    """A rule's wording, with stand-ins where a diagnosis would name a node or a device."""
    return fill_template(wording, {})


@register.filter
def hosts(names: Iterable[str]) -> str:
    return shown(fold_hosts(names))


@register.filter
def cause_name(cause: str) -> str:
    return shown(labels.cause_name(cause))


@register.filter
def device_label(device: str) -> str:
    return "PCI address" if is_pci_address(device) else "Device"


@register.filter
def ruling(answer: Override | Verdict | DiagnosisResult) -> str:
    """A person's answer in words: "Hardware: GPU fell off the bus, on gpu-07"."""
    text = shown(verdict_title(answer.sub_domain, answer.cause))
    place = shown(answer.component or "") or hosts(answer.nodes)
    return f"{text}, on {place}" if place else text


@register.filter
def numbers(values: Iterable[int]) -> str:
    return fold_numbers(values)


@register.filter
def until(start: datetime, end: datetime) -> str:
    return labels.duration(end - start)


@register.filter
def base_name(path: str) -> str:
    return path.rpartition("/")[2]


@register.simple_tag
def table_rows(table: ChartTable) -> SafeString:
    """A page of charts has thousands of cells, and a template's loop is slow."""
    rows, cells = [], map(escape, sanitize_all([str(cell) for row in table.rows for cell in row.cells]))
    for row in table.rows:
        first, *rest = islice(cells, len(row.cells))
        first = f'<a href="{escape(row.link)}">{first}</a>' if row.link else first
        rows.append(f"<tr><td>{'</td><td>'.join([first, *rest])}</td></tr>\n")
    return SafeString("".join(rows))


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("firstfault/icons.svg"), name
    )


@register.simple_tag
def sub_domain_badge(sub_domain: str) -> SafeString:
    if not sub_domain:
        return status("queued")
    name = labels.sub_domain_name(sub_domain)
    return format_html('<span class="badge tone-{}">{}{}</span>', sub_domain, icon(sub_domain), name)


@register.simple_tag
def status(state: str) -> SafeString:
    shape, tone = STATES.get(state, ("dash", "muted"))
    name = COVERAGE_NAMES.get(state) or outcome_name(state)
    return format_html('<span class="status tone-{}">{}{}</span>', tone, icon(shape), name)


@register.simple_tag
def moment(time: datetime, zone: tzinfo | None = None, seconds: bool = False) -> SafeString:
    """In the cluster's zone, with the year only when it is not this one."""
    local = timezone.localtime(time, zone)
    text = time_name(local, zone or timezone.get_current_timezone(), timezone.now().year)
    text += f":{local:%S}" if seconds else ""
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', local.isoformat(), f"{local:%Y-%m-%d %H:%M:%S %Z}", text
    )


@register.simple_tag(takes_context=True)
def tab(context: template.RequestContext, route: str, label: str, *prefixes: str, query: str = "") -> SafeString:
    """A navigation link, marked as current on its own page and under any of `prefixes`."""
    address = reverse(route)
    current = SafeString(' aria-current="page"') if context.request.path.startswith(prefixes or address) else ""
    return format_html('<a href="{}{}"{}>{}</a>', address, query, current, label)


@register.simple_tag(takes_context=True)
def cluster_query(context: template.RequestContext) -> str:
    """What narrows a list of all clusters to the one that was chosen last."""
    cluster = remembered_cluster(context.request)
    return f"?cluster={cluster.name}" if cluster else ""


@register.simple_tag(takes_context=True)
def line_link(context: template.RequestContext, line: int) -> str:
    """The address of a line of the open log among its neighbours, still marked by the same diagnosis."""
    kept = {name: value for name, value in context.request.GET.items() if name in ("attempt", "diagnosis")}
    return f"?{urlencode({**kept, 'line': line})}"


@register.filter
def short_groups(text: str) -> str:
    """Megatron's TENSOR_MODEL_PARALLEL_GROUP, as "tensor group", to fit a table."""
    return re.sub(r"\b([A-Z_]+?)(?:_MODEL)?(?:_PARALLEL)?_GROUP\b", lambda found: f"{found[1].lower()} group", text)


@register.filter
def column_head(text: str) -> str:
    """Words that can wrap: "_reduce_scatter_base" as "reduce scatter"."""
    words = re.sub(r"_base\b| group\b", "", short_groups(text))
    return re.sub(r"^default_pg\b.*", "default group", words).replace("_", " ").strip()


@register.filter
def at(mapping: Mapping[object, object], key: object) -> object:
    return mapping.get(key)
