"""Gathering a report's content from the facts as they are now."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from django.db.models import Count, Q, QuerySet, Sum
from django.utils import timezone
from more_itertools import map_reduce

from attribution.masking import sanitize
from ingest.models import Cluster
from reliability.figures.attention import Faulty, nodes_needing_action
from reliability.figures.judgements import incidents_in
from reliability.figures.moments import at
from reliability.figures.node_advice import HISTORY_DAYS, NodeAdvice, advise_on_nodes, history_until
from reliability.figures.reckoning import Reckoning
from reliability.figures.types import Figures
from reliability.filters import INCIDENT_STATUSES
from reliability.metrics.intervals import HOUR, Interval
from reliability.metrics.periods import day_of, midnight, preceding
from reliability.models import Incident, Outage, Report
from reliability.reports.content import ListTotals, OpenRepair, ReportContent, ReportedIncident, ReportedNode

TREND_PERIODS = 4
MOST_LISTED, MOST_UNREVIEWED = 10, 5


def content_of(report: Report) -> ReportContent:
    if report.frozen is None:
        return compile_content(report.cluster, report.window)
    return msgspec.convert(report.frozen, ReportContent)


def compile_content(cluster: Cluster, window: Interval) -> ReportContent:
    now = timezone.now()
    until = min(at(window.end), now)
    incidents = incidents_in(cluster, window)
    unreviewed = incidents.filter(INCIDENT_STATUSES["open"])
    waiting = unreviewed.aggregate(
        all=Count("pk"), failures=Count("pk", filter=Q(is_failure=True)), hours=Sum("gpu_hours_lost", default=0.0)
    )
    follow_ups = Incident.objects.live().filter(INCIDENT_STATUSES["follow_up"], cluster=cluster, start__lt=until)
    repairs = cluster.outages.filter(Q(end=None) | Q(end__gte=until), kind=Outage.Kind.FAULT, start__lt=until)
    faulty = nodes_needing_action(cluster, MOST_LISTED, before=until)
    advice = advise_on_nodes(cluster, history_until(until.timestamp()))
    findings = map_reduce([*map(_faulty, faulty.nodes), *_advised(advice, window)], lambda node: node.id)
    nodes = list(map(_joined, findings.values()))
    return ReportContent(
        as_of=now,
        simulated=cluster.simulated,
        figures=_figures(cluster, window),
        incidents=_listed(incidents.order_by("-gpu_hours_lost", "pk")),
        nodes=nodes[: 2 * MOST_LISTED],
        probation=[sanitize(one.node) for one in advice.probation],
        open_repairs=[_repair(one, until) for one in repairs.select_related("node").order_by("start")[:MOST_LISTED]],
        follow_ups=_listed(follow_ups.order_by("start", "pk")),
        unreviewed=_listed(unreviewed.order_by("-is_failure", "-gpu_hours_lost", "pk"), MOST_UNREVIEWED),
        totals=ListTotals(
            incidents=incidents.count(),
            nodes=len(nodes) + faulty.total - len(faulty.nodes),
            open_repairs=repairs.count(),
            follow_ups=follow_ups.count(),
            unreviewed=waiting["all"],
            unreviewed_failures=waiting["failures"],
            unreviewed_gpu_hours=waiting["hours"],
        ),
    )


def _figures(cluster: Cluster, window: Interval) -> Figures:
    zone, periods = cluster.zone, [window]
    while len(periods) < TREND_PERIODS and (before := preceding(periods[0], zone)).start > 0:
        periods.insert(0, before)
    cuts = [period.start for period in periods[1:]]
    # Whole days can share one reading of the facts.
    if all(cut == midnight(day_of(cut, zone), zone) for cut in cuts):
        trend = Reckoning(cluster, window._replace(start=periods[0].start)).split_at(*cuts)
    else:
        trend = [Reckoning(cluster, period).headlines() for period in periods]
    return msgspec.structs.replace(Reckoning(cluster, window).figures(), trend=trend)


def _listed(incidents: QuerySet[Incident], most: int = MOST_LISTED) -> list[ReportedIncident]:
    return [
        ReportedIncident(
            id=one.pk,
            title=sanitize(one.title),
            sub_domain=one.sub_domain,
            start=one.start,
            attempts=one.attempt_count,
            gpu_hours_lost=one.gpu_hours_lost,
            status=one.status,
            fix=one.fix,
            ticket=sanitize(one.ticket),
            assignee=str(one.assignee or ""),
            follow_up="" if one.follow_up_done else sanitize(one.follow_up),
        )
        for one in incidents.select_related("assignee")[:most]
    ]


def _repair(outage: Outage, until: datetime) -> OpenRepair:
    hours = (until - outage.start).total_seconds() / HOUR
    return OpenRepair(outage.pk, sanitize(outage.node.name), outage.start, hours, sanitize(outage.reason), outage.end)


def _joined(of_one_node: list[ReportedNode]) -> ReportedNode:
    finding = ". ".join(dict.fromkeys(one.finding for one in of_one_node))
    action = " ".join(dict.fromkeys(one.action for one in of_one_node))
    return msgspec.structs.replace(of_one_node[0], finding=finding, action=action)


def _faulty(node: Faulty) -> ReportedNode:
    fault, action = node.fault, node.fault.action
    if node.down:
        action = "It is out of service. Finish the repair, and record the fix."
    elif node.repaired:
        action = "It is back in service. Record the fix, and resolve the incident."
    return ReportedNode(fault.node_id, sanitize(fault.node.name), "fault", sanitize(fault.title), sanitize(action))


def _advised(advice: NodeAdvice, window: Interval) -> Iterator[ReportedNode]:
    for one in advice.offenders:
        if one.stands_out:
            finding = f"{one.episodes} episodes in {HISTORY_DAYS} days, where {one.expected:.2f} were expected"
            action = "It fails more often than chance explains. Look for a part to replace."
            yield ReportedNode(one.node_id, sanitize(one.node), "repeat_offender", finding, action)
    for relapse in advice.relapses:
        if window.holds(relapse.failed_at.timestamp()):
            hours = (relapse.failed_at - relapse.back_at).total_seconds() / HOUR
            finding = f"The repair did not hold: it failed again after {hours:.1f} h"
            action = "Burn it in before it takes a large job."
            yield ReportedNode(relapse.node_id, sanitize(relapse.node), "relapse", finding, action)
