"""A report's lists as rows of text, which each format lays out in its own way."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.urls import reverse
from django.utils.text import Truncator

from attribution.hostlist import fold_hosts
from reliability.metrics.timeline import GOODPUT_BUCKETS
from reliability.models import Incident
from reliability.reports.content import ReportContent, ReportedIncident
from webapp.figures.headlines import BUCKET_NAMES
from webapp.figures.numbers import counted, format_hours, gpu_hours, number, percent, price_of
from webapp.pages.labels import cause_name, sub_domain_name

MAX_CAUSES = 8
MAX_TEXT_LENGTH = 400


class ReportRow(NamedTuple):
    name: str
    detail: str
    cells: Sequence[str]
    path: str = ""
    bar: float | None = None  # as a percentage of the longest
    tone: str = ""
    detail_below: bool = False  # a row with a link always has its detail below


class ReportSection(NamedTuple):
    title: str
    intro: str  # the section's only text when there are no rows
    columns: Sequence[str]
    rows: Sequence[ReportRow]
    total: int = 0  # the full count, since only the first rows are listed
    words: int = 0  # this many leading cells hold words, and the rest hold numbers

    @property
    def more(self) -> int:
        return max(0, self.total - len(self.rows))


def sections_of(content: ReportContent) -> list[ReportSection]:
    return [write(content) for write in (_incidents, _causes, _time, _nodes, _repairs, _follow_ups, _unreviewed)]


def _incidents(content: ReportContent) -> ReportSection:
    largest = max((incident.gpu_hours_lost for incident in content.incidents), default=0)
    rows = [
        _incident(content, incident, _outcome(incident), number(incident.gpu_hours_lost))._replace(
            bar=_bar(incident.gpu_hours_lost, largest)
        )
        for incident in content.incidents
    ]
    intro = "Each with its whole cost: jobs' lost work and recovery, and nodes' downtime, also after the period."
    columns = ("Incident", "Fix", "GPU-hours")
    return ReportSection(
        "Costliest incidents", intro if rows else "None began.", columns, rows, content.totals.incidents, 1
    )


def _causes(content: ReportContent) -> ReportSection:
    causes, cost = content.figures.causes, content.figures.cost
    rows = [
        ReportRow(
            _short(cause_name(cause.cause)),
            sub_domain_name(cause.sub_domain),
            [f"{cause.incidents:,}", number(cause.gpu_hours_lost)]
            + ([price_of(cause.gpu_hours_lost, cost)] if cost else []),
            bar=_bar(cause.gpu_hours_lost, causes[0].gpu_hours_lost),
            tone=cause.sub_domain,
        )
        for cause in causes[:MAX_CAUSES]
    ]
    columns = ("Cause", "Incidents", "GPU-hours", *(["Cost"] if cost else ()))
    return ReportSection("Causes", "" if rows else "There are none to count.", columns, rows, len(causes))


def _time(content: ReportContent) -> ReportSection:
    goodput, title = content.figures.goodput, "Where the training time went"
    hours = {bucket.value: goodput.gpu_hours.get(bucket) or 0 for bucket in GOODPUT_BUCKETS}
    if goodput.ratio is None or not (whole := sum(hours.values())):
        return ReportSection(title, "No job showed its steps.", (), ())
    rows = [
        ReportRow(BUCKET_NAMES[bucket], "", [percent(spent / whole), number(spent)], "", _bar(spent, whole), bucket)
        for bucket, spent in hours.items()
    ]
    intro = f"Of the jobs whose steps are known, which had {percent(goodput.measured_share, 0)} of the GPU-hours."
    return ReportSection(title, intro, ("Time", "Share", "GPU-hours"), rows)


def _nodes(content: ReportContent) -> ReportSection:
    rows = [
        ReportRow(node.name, _short(node.finding), [_short(node.action)], reverse("node", args=[node.id]))
        for node in content.nodes
    ]
    total = content.totals.nodes
    if content.probation:
        names, advice = _short(fold_hosts(content.probation)), "Prefer small jobs or a burn-in to a large run."
        rows.append(ReportRow("On probation, in the first week after a repair", names, [advice], detail_below=True))
        total += 1
    return ReportSection(
        "Nodes to act on", "" if rows else "No node needs action.", ("Node", "What to do"), rows, total, 1
    )


def _repairs(content: ReportContent) -> ReportSection:
    rows = [
        ReportRow(
            repair.node,
            _short(repair.reason),
            [
                _when(content, repair.start) + (f", back {_when(content, repair.ended)}" if repair.ended else ""),
                format_hours(repair.hours),
            ],
            reverse("outage", args=[repair.id]),
        )
        for repair in content.open_repairs
    ]
    intro = "Out of service for a fault at the period's end, the oldest first." if rows else "None at the period's end."
    return ReportSection("Open repairs", intro, ("Node", "Since", "By then"), rows, content.totals.open_repairs, 1)


def _follow_ups(content: ReportContent) -> ReportSection:
    rows = [
        _incident(content, incident, _short(incident.follow_up), incident.assignee or "Nobody")
        for incident in content.follow_ups
    ]
    columns = ("Incident", "Still to do", "Assignee")
    return ReportSection("Follow-ups", "" if rows else "None is open.", columns, rows, content.totals.follow_ups, 2)


def _unreviewed(content: ReportContent) -> ReportSection:
    totals = content.totals
    rows = [_incident(content, incident, number(incident.gpu_hours_lost)) for incident in content.unreviewed]
    intro = (
        f"Nobody has taken up {totals.unreviewed:,} of {counted(totals.incidents, 'incident')} "
        f"({counted(totals.unreviewed_failures, 'failure')}; {gpu_hours(totals.unreviewed_gpu_hours)} in all). "
        "A review may still change the figures."
    )
    intro = intro if rows else "No incident waits for a reviewer."
    return ReportSection("Still unreviewed", intro, ("Incident", "GPU-hours"), rows, totals.unreviewed)


def _incident(content: ReportContent, incident: ReportedIncident, *cells: str) -> ReportRow:
    jobs = counted(incident.attempts, "job") if incident.attempts else ""
    detail = " · ".join(
        filter(None, [f"No. {incident.id}", sub_domain_name(incident.sub_domain), _when(content, incident.start), jobs])
    )
    return ReportRow(
        _short(incident.title), detail, cells, reverse("incident", args=[incident.id]), tone=incident.sub_domain
    )


def _outcome(incident: ReportedIncident) -> str:
    result = Incident.Fix(incident.fix).label if incident.fix in Incident.Fix.values else incident.status.capitalize()
    return f"{result} ({_short(incident.ticket.rstrip('/').rpartition('/')[2])})" if incident.ticket else result


def _when(content: ReportContent, time: datetime) -> str:
    zone = ZoneInfo(content.figures.timezone)
    local = time.astimezone(zone)
    year = "" if local.year == content.figures.start.astimezone(zone).year else f" {local.year}"
    return f"{local.day} {local:%b}{year} {local:%H:%M}"


def _bar(value: float, largest: float) -> float:
    return round(100 * value / largest, 1) if largest else 0


def _short(text: str) -> str:
    return Truncator(text).chars(MAX_TEXT_LENGTH)
