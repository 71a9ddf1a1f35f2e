"""A report's lists as rows of text, which each format lays out in its own way."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.urls import reverse
from django.utils.text import Truncator

from attribution.enums import SubDomain
from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from reliability.figures.types import Cost, JobGroup
from reliability.metrics.timeline import GOODPUT_BUCKETS
from reliability.models import Incident
from reliability.reports.content import ReportContent, ReportedIncident
from webapp.figures.headlines import BUCKET_NAMES
from webapp.figures.numbers import counted, format_hours, gpu_hours, number, percent, price_of, time_name
from webapp.figures.parameters import FigureLinks, RowsBehind
from webapp.figures.tables import Cell, job_groups_with_usage, job_table, linked
from webapp.pages.labels import cause_name, sub_domain_name

MAX_CAUSES, MAX_LOSS_CAUSES, MAX_TEAMS = 8, 20, 40
MAX_TEXT_LENGTH = 400
NO_INCIDENT = "No incident began in this period."


class ReportRow(NamedTuple):
    name: str
    detail: str
    cells: Sequence[Cell]
    path: str = ""
    bar: float | None = None  # as a percentage of the longest
    tone: str = ""
    detail_below: bool = False  # a row with a link always has its detail below
    is_total: bool = False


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


def sections_of(content: ReportContent, links: FigureLinks) -> list[ReportSection]:
    """A report lacks the sections that were added after it was published, and one account's has none on nodes."""
    figures = (write(content, links) for write in (_losses, _teams, _time, _causes))
    to_do = (_nodes, _repairs, _follow_ups) if content.figures.scope.covers_nodes else ()
    return [*filter(None, figures), *(write(content) for write in (_incidents, *to_do, _unreviewed))]


def _losses(content: ReportContent, links: FigureLinks) -> ReportSection | None:
    if (causes := content.figures.losses_by_cause) is None:
        return None
    title, cost, total = "GPU-hours lost by jobs, by cause", content.figures.cost, sum(one.gpu_hours for one in causes)
    if not causes:
        return ReportSection(title, "No job is known to have lost work.", (), ())

    def cells(attempts: int, hours: float, own: FigureLinks) -> list[Cell]:
        return [
            linked(f"{attempts:,}", attempts, own, RowsBehind("losses", "count")),
            linked(number(hours), hours, own, RowsBehind("losses", "gpu_hours")),
            Cell(percent(hours / total, 0)),
            *_worth(hours, cost),
        ]

    rows = [
        _cause(one.sub_domain, one.cause, cells(one.attempts, one.gpu_hours, own), one.gpu_hours, causes[0].gpu_hours)
        for rank, one in enumerate(causes)
        if rank < MAX_LOSS_CAUSES or one.sub_domain == SubDomain.SCHEDULER
        for own in [links.only(sub_domain=one.sub_domain, cause=one.cause)]
    ]
    rows.append(ReportRow("Total", "", cells(sum(one.attempts for one in causes), total, links), bar=0, is_total=True))
    intro = "Lost work and recovery within the period, including time limits and preemptions."
    columns = ("Cause", "Job attempts", "GPU-hours lost", "Share", *(["Worth"] if cost else ()))
    return ReportSection(title, intro, columns, rows, len(causes) + 1)


def _teams(content: ReportContent, links: FigureLinks) -> ReportSection | None:
    if content.teams is None:
        return None
    figures = content.figures
    by, title = ("user", "By user") if figures.scope.account else ("account", "By team (scheduler account)")
    all_jobs = JobGroup("", figures.goodput, figures.gpu_hours_lost.jobs or 0, figures.interruptions)
    if not (table := job_table(content.teams, all_jobs, by, links)).rows:
        return ReportSection(title, "No GPU job is on record.", (), ())
    rows = [ReportRow(_short(name.text), "", cells) for name, *cells in table.rows[:MAX_TEAMS]]
    rows.append(ReportRow("Total", "", table.total[1:], is_total=True))
    intro = (
        "Goodput is n/a where no job logged its steps. "
        "Infrastructure is hardware, the network, storage and system software."
    )
    return ReportSection(title, intro, table.columns, rows, len(job_groups_with_usage(content.teams)) + 1)


def _time(content: ReportContent, links: FigureLinks) -> ReportSection:
    goodput, title = content.figures.goodput, "Where the training time went"
    hours = {bucket.value: goodput.gpu_hours.get(bucket) or 0 for bucket in GOODPUT_BUCKETS}
    if goodput.ratio is None or not (whole := sum(hours.values())):
        return ReportSection(title, "No job logged its training steps.", (), ())
    rows = [
        ReportRow(BUCKET_NAMES[bucket], "", [amount, Cell(percent(spent / whole))], "", _bar(spent, whole), bucket)
        for bucket, spent in hours.items()
        for amount in [linked(number(spent), spent, links, RowsBehind("goodput", bucket))]
    ]
    measured = percent(goodput.measured_share, 0)
    intro = f"This covers the jobs that log their training steps, which had {measured} of the allocated GPU-hours."
    return ReportSection(title, intro, ("Spent on", "GPU-hours", "Share"), rows)


def _causes(content: ReportContent, links: FigureLinks) -> ReportSection:
    causes, cost, rows = content.figures.causes, content.figures.cost, []
    for one in causes[:MAX_CAUSES]:
        own, hours = links.only(sub_domain=one.sub_domain, cause=one.cause), one.gpu_hours_lost
        cells = [
            linked(f"{one.incidents:,}", one.incidents, own, RowsBehind("incidents", "count")),
            linked(number(hours), hours, own, RowsBehind("incidents", "gpu_hours_lost")),
        ]
        rows.append(_cause(one.sub_domain, one.cause, cells + _worth(hours, cost), hours, causes[0].gpu_hours_lost))
    columns = ("Cause", "Incidents", "GPU-hours lost", *(["Worth"] if cost else ()))
    return ReportSection(
        "Incidents, by cause", _cost_note(content) if rows else NO_INCIDENT, columns, rows, len(causes)
    )


def _incidents(content: ReportContent) -> ReportSection:
    largest = max((incident.gpu_hours_lost for incident in content.incidents), default=0)
    rows = [
        _incident(content, incident, _outcome(incident), number(incident.gpu_hours_lost))._replace(
            bar=_bar(incident.gpu_hours_lost, largest)
        )
        for incident in content.incidents
    ]
    columns = ("Incident", "Fix or status", "GPU-hours lost")
    return ReportSection("Costliest incidents", "" if rows else NO_INCIDENT, columns, rows, content.totals.incidents, 1)


def _cost_note(content: ReportContent) -> str:
    cost = "all that its jobs lost and all its nodes' downtime"
    cost = cost if content.figures.scope.covers_nodes else "all that this account's jobs lost to it"
    return (
        f"An incident is one fault, counted in the period in which it began. Its cost is {cost}, also after the period."
    )


def _cause(sub_domain: str, cause: str, cells: Sequence[Cell], hours: float, largest: float) -> ReportRow:
    name = _short(sanitize(cause_name(cause or "unknown")))
    return ReportRow(name, sub_domain_name(sub_domain), cells, bar=_bar(hours, largest), tone=sub_domain)


def _worth(hours: float, cost: Cost | None) -> list[Cell]:
    return [Cell(price_of(hours, cost))] if cost else []


def _nodes(content: ReportContent) -> ReportSection:
    rows = [
        ReportRow(node.name, _short(node.finding), [Cell(_short(node.action))], reverse("node", args=[node.id]))
        for node in content.nodes
    ]
    total = content.totals.nodes
    if content.probation:
        names, advice = (
            _short(fold_hosts(content.probation)),
            "Give them small jobs or a burn-in test before a large run.",
        )
        rows.append(ReportRow("Back from repair for less than a week", names, [Cell(advice)], detail_below=True))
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
                Cell(
                    _when(content, repair.start) + (f"; back on {_when(content, repair.ended)}" if repair.ended else "")
                ),
                Cell(format_hours(repair.hours)),
            ],
            reverse("outage", args=[repair.id]),
        )
        for repair in content.open_repairs
    ]
    intro = f"{'These nodes were' if rows else 'No node was'} out of service with a fault at the end of the period."
    columns = ("Node", "Went out of service", "Time out by the period's end")
    return ReportSection("Repairs still under way", intro, columns, rows, content.totals.open_repairs, 1)


def _follow_ups(content: ReportContent) -> ReportSection:
    rows = [
        _incident(content, incident, _short(incident.follow_up), incident.assignee or "Nobody")
        for incident in content.follow_ups
    ]
    columns = ("Incident", "Still to do", "Assignee")
    return ReportSection(
        "Follow-ups", "" if rows else "No follow-up is waiting to be done.", columns, rows, content.totals.follow_ups, 2
    )


def _unreviewed(content: ReportContent) -> ReportSection:
    totals = content.totals
    rows = [_incident(content, incident, number(incident.gpu_hours_lost)) for incident in content.unreviewed]
    intro = (
        f"Still awaiting review: {totals.unreviewed:,} of this period's {counted(totals.incidents, 'incident')}, with "
        f"{counted(totals.unreviewed_failures, 'failure')} among them and a cost of "
        f"{gpu_hours(totals.unreviewed_gpu_hours)}. "
        "A review may still change the figures."
    )
    intro = intro if rows else "No incident waits for a reviewer."
    return ReportSection("Incidents awaiting review", intro, ("Incident", "GPU-hours lost"), rows, totals.unreviewed)


def _incident(content: ReportContent, incident: ReportedIncident, *cells: str) -> ReportRow:
    jobs = counted(incident.attempts, "job") if incident.attempts else ""
    detail = " · ".join(
        filter(None, [f"#{incident.id}", sub_domain_name(incident.sub_domain), _when(content, incident.start), jobs])
    )
    return ReportRow(
        _short(incident.title),
        detail,
        list(map(Cell, cells)),
        reverse("incident", args=[incident.id]),
        tone=incident.sub_domain,
    )


def _outcome(incident: ReportedIncident) -> str:
    result = Incident.Fix(incident.fix).label if incident.fix in Incident.Fix.values else incident.status.capitalize()
    return f"{result} (ticket {_short(incident.ticket.rstrip('/').rpartition('/')[2])})" if incident.ticket else result


def _when(content: ReportContent, time: datetime) -> str:
    zone = ZoneInfo(content.figures.timezone)
    return time_name(time, zone, content.figures.start.astimezone(zone).year)


def _bar(value: float, largest: float) -> float:
    return round(100 * value / largest, 1) if largest else 0


def _short(text: str) -> str:
    return Truncator(text).chars(MAX_TEXT_LENGTH)
