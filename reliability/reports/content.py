"""A report's content and its queries. Published content is stored for ever, so give a new field a default."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from typing import Any, Literal

import msgspec
from django.db.models import Count, F, Q, QuerySet, Sum
from django.utils import timezone
from more_itertools import map_reduce
from msgspec import Struct
from msgspec.structs import replace

from attribution.masking import sanitize
from ingest.models import Attempt, Cluster
from reliability.figures.comparison import compare
from reliability.figures.incidents import incidents_in
from reliability.figures.node_advice import (
    HISTORY_DAYS,
    FaultyNode,
    NodeAdvice,
    advise_on_nodes,
    history_until,
    nodes_needing_action,
)
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import FiguresScope
from reliability.figures.types import Comparison, Figures, Headlines, JobGroup
from reliability.filters import INCIDENT_STATUSES
from reliability.fleet.recurrences import knowing_history
from reliability.metrics.intervals import HOUR, Interval, day_of, midnight, previous_window, utc_datetime
from reliability.models import Incident, Outage, Report
from reliability.redaction import redact_incidents

TREND_PERIODS = 4
MAX_LISTED, MAX_UNREVIEWED = 10, 5
MAX_INCIDENTS_AT_ONCE = 10_000  # with more, the whole of a draft takes longer to compile than a page may

Part = Literal["whole", "tiles", "lists"]


class ReportedIncident(Struct, frozen=True):
    id: int
    title: str
    sub_domain: str
    start: datetime
    attempts: int
    gpu_hours_lost: float  # the total, including loss after the period
    status: str
    fix: str
    ticket: str
    assignee: str
    follow_up: str


class ReportedNode(Struct, frozen=True):
    id: int
    name: str
    reason: str  # the first that applies of fault, repeat_offender and relapse
    finding: str
    action: str


class OpenRepair(Struct, frozen=True):
    """A fault outage that was open at the period's end."""

    id: int
    node: str
    start: datetime
    hours: float  # up to the period's end
    reason: str
    ended: datetime | None


class ListTotals(Struct, frozen=True):
    """The full counts, since the report's lists hold only the first few items."""

    incidents: int
    nodes: int
    open_repairs: int
    follow_ups: int
    unreviewed: int
    unreviewed_failures: int
    unreviewed_gpu_hours: float


class ReportContent(Struct, frozen=True):
    as_of: datetime
    simulated: bool
    figures: Figures  # its `trend` holds the three previous periods and this period
    incidents: list[ReportedIncident]  # the costliest
    nodes: list[ReportedNode]
    probation: list[str]
    open_repairs: list[OpenRepair]
    follow_ups: list[ReportedIncident]
    unreviewed: list[ReportedIncident]
    totals: ListTotals
    comparison: Comparison | None = None
    teams: list[JobGroup] | None = None  # by account; in one account's report, by user


def content_of(report: Report, part: Part = "whole") -> ReportContent:
    if report.frozen is None:
        return compile_content(report.cluster, report.window, report.account, part)
    return msgspec.convert(report.frozen, ReportContent)


def is_slow_to_compile(report: Report) -> bool:
    return report.frozen is None and incidents_in(report.cluster, report.window)[MAX_INCIDENTS_AT_ONCE:].exists()


def compile_content(cluster: Cluster, window: Interval, account: str = "", part: Part = "whole") -> ReportContent:
    """One account's report holds only what a viewer limited to that account may see, so that it can be passed on.

    The tiles alone have empty lists, and the lists alone have only the figures that they show.
    """
    now, earlier = timezone.now(), [] if part == "lists" else _periods_before(window, cluster.zone)
    since = earlier[0].start if earlier else window.start
    query = FiguresQuery(cluster, Interval(since, window.end), FiguresScope(account=account)).during(window)
    if part == "lists":
        figures = query.job_figures()
    else:
        figures = query.figures(with_causes=part == "whole")
        figures = replace(figures, trend=[*_headlines_of(earlier, query), query.headlines()])
    content = ReportContent(
        as_of=now,
        simulated=cluster.simulated,
        figures=figures,
        incidents=[],
        nodes=[],
        probation=[],
        open_repairs=[],
        follow_ups=[],
        unreviewed=[],
        totals=ListTotals(0, 0, 0, 0, 0, 0, 0.0),
        comparison=None if part == "lists" else compare(query),
    )
    if part == "tiles":
        return content
    content = _with_incidents_and_teams(content, query)
    return content if account else _with_nodes(content, query)


def _with_incidents_and_teams(content: ReportContent, query: FiguresQuery) -> ReportContent:
    account = query.scope.account
    incidents = _with_costs(incidents_in(query.cluster, query.window), account)
    own = Attempt.objects.filter(account=account) if account else None
    unreviewed = incidents.filter(INCIDENT_STATUSES["open"])
    unreviewed_totals = unreviewed.aggregate(
        all=Count("pk"), failures=Count("pk", filter=Q(is_failure=True)), hours=Sum("cost", default=0.0)
    )
    return replace(
        content,
        incidents=_reported_incidents(incidents.order_by("-cost", "pk"), own),
        unreviewed=_failures_first(unreviewed, own),
        totals=replace(
            content.totals,
            incidents=sum(cause.incidents for cause in query.causes),
            unreviewed=unreviewed_totals["all"],
            unreviewed_failures=unreviewed_totals["failures"],
            unreviewed_gpu_hours=unreviewed_totals["hours"],
        ),
        teams=[replace(group, name=sanitize(group.name)) for group in query.groups("user" if account else "account")],
    )


def _with_nodes(content: ReportContent, query: FiguresQuery) -> ReportContent:
    """Add what is left to do on the nodes and the incidents."""
    cluster, window = query.cluster, query.window
    until = min(utc_datetime(window.end), content.as_of)
    follow_ups = Incident.objects.live().filter(INCIDENT_STATUSES["follow_up"], cluster=cluster, start__lt=until)
    repairs = cluster.outages.filter(Q(end=None) | Q(end__gte=until), kind=Outage.Kind.FAULT, start__lt=until)
    # Asked for the oldest few, the database would walk all outages in the order of time.
    open_ids = [pk for _, pk in sorted(repairs.values_list("start", "pk"))]
    oldest = Outage.objects.filter(pk__in=open_ids[:MAX_LISTED]).select_related("node").order_by("start", "pk")
    faulty = nodes_needing_action(cluster, MAX_LISTED, before=until)
    advice = advise_on_nodes(cluster, history_until(until.timestamp()), service=query.service)
    reworded = knowing_history("id", ((node.fault.pk, node.fault.action) for node in faulty.nodes))
    for node in faulty.nodes:
        node.fault.action = reworded.get(node.fault.pk, node.fault.action)
    findings = map_reduce([*map(_faulty_node, faulty.nodes), *_advised_nodes(advice, window)], lambda node: node.id)
    nodes = list(map(_merge_findings, findings.values()))
    return replace(
        content,
        nodes=nodes[: 2 * MAX_LISTED],
        probation=[sanitize(entry.node) for entry in advice.probation],
        open_repairs=[_repair(entry, until) for entry in oldest],
        follow_ups=_reported_incidents(_with_costs(follow_ups, "").order_by("start", "pk"), None),
        totals=replace(
            content.totals,
            nodes=len(nodes) + faulty.total - len(faulty.nodes),
            open_repairs=len(open_ids),
            follow_ups=follow_ups.count(),
        ),
    )


def _periods_before(window: Interval, zone: tzinfo) -> list[Interval]:
    periods = [window]
    while len(periods) < TREND_PERIODS and (before := previous_window(periods[0], zone)).start > 0:
        periods.insert(0, before)
    return periods[:-1]


def _headlines_of(earlier: list[Interval], query: FiguresQuery) -> list[Headlines]:
    zone, cuts = query.cluster.zone, [period.start for period in earlier[1:]]
    # Periods that start at midnight can share one query.
    if earlier and all(cut == midnight(day_of(cut, zone), zone) for cut in cuts):
        return query.during(Interval(earlier[0].start, query.window.start)).split_at(*cuts)
    return [query.during(period).headlines() for period in earlier]


def _failures_first(incidents: QuerySet[Any], own: QuerySet[Attempt] | None) -> list[ReportedIncident]:
    """Asked apart, each kind is read from the index by cost. In one order, all would be sorted."""
    listed: list[ReportedIncident] = []
    for is_failure in (True, False):
        alike = incidents.filter(is_failure=is_failure).order_by("-cost", "pk")
        listed += _reported_incidents(alike, own, MAX_UNREVIEWED - len(listed))
    return listed


def _with_costs(incidents: QuerySet[Incident], account: str) -> QuerySet[Any]:
    """With an account, only the incidents that hit its jobs, and the `cost` is what those jobs lost."""
    if account:
        return incidents.filter(attempts__account=account).annotate(cost=Sum("attempts__gpu_hours_lost"))
    return incidents.annotate(cost=F("gpu_hours_lost"))


def _reported_incidents(
    incidents: QuerySet[Any], own: QuerySet[Attempt] | None, limit: int = MAX_LISTED
) -> list[ReportedIncident]:
    listed = list(incidents.prefetch_related("assignee")[:limit])
    redact_incidents(listed, own)
    return [
        ReportedIncident(
            id=incident.pk,
            title=sanitize(incident.title),
            sub_domain=incident.sub_domain,
            start=incident.start,
            attempts=incident.attempt_count,
            gpu_hours_lost=incident.cost,
            status=incident.status,
            fix=incident.fix,
            ticket=sanitize(incident.ticket),
            assignee=str(incident.assignee or ""),
            follow_up="" if incident.follow_up_done else sanitize(incident.follow_up),
        )
        for incident in listed
    ]


def _repair(outage: Outage, until: datetime) -> OpenRepair:
    hours = (until - outage.start).total_seconds() / HOUR
    return OpenRepair(outage.pk, sanitize(outage.node.name), outage.start, hours, sanitize(outage.reason), outage.end)


def _merge_findings(findings: list[ReportedNode]) -> ReportedNode:
    finding = ". ".join(dict.fromkeys(entry.finding for entry in findings))
    action = " ".join(dict.fromkeys(entry.action for entry in findings))
    return replace(findings[0], finding=finding, action=action)


def _faulty_node(node: FaultyNode) -> ReportedNode:
    fault, action = node.fault, node.fault.action
    if node.down:
        action = "It is out of service. Finish the repair, and record the fix."
    elif node.repaired:
        action = "It is back in service. Record the fix, and resolve the incident."
    return ReportedNode(fault.node_id or 0, sanitize(fault.node_name), "fault", sanitize(fault.title), sanitize(action))


def _advised_nodes(advice: NodeAdvice, window: Interval) -> Iterator[ReportedNode]:
    for offender in advice.offenders:
        if offender.stands_out:
            finding = f"{offender.episodes} faults in {HISTORY_DAYS} days, while the average is {offender.expected:.2f}"
            action = "It fails more often than chance explains. Look for a part to replace."
            yield ReportedNode(offender.node_id, sanitize(offender.node), "repeat_offender", finding, action)
    for relapse in advice.relapses:
        if window.holds(relapse.failed_at.timestamp()):
            hours = (relapse.failed_at - relapse.back_at).total_seconds() / HOUR
            finding = f"The repair did not hold: it failed again after {hours:.1f} h"
            action = "Give it a burn-in test before it takes a large job."
            yield ReportedNode(relapse.node_id, sanitize(relapse.node), "relapse", finding, action)
