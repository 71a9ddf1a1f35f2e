"""Saving syslog, metrics, health checks and topology by node, and finding the jobs that use them as evidence.

A log that gives no year is assigned exactly one, so that its faults happen once.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import msgspec
from django.db.models import F, Max, Min, Q
from msgspec import structs

from attribution import topology
from attribution.enums import Outcome
from attribution.evidence import RuleMatch, Scan, TimeSeries
from attribution.rule_schema import SymptomKind
from attribution.scope.years import (
    FAULT_AFTER_END_SECONDS,
    FAULT_BEFORE_END_SECONDS,
    is_yearless,
    long_log_middle,
    with_long_log_year,
)
from attribution.times import EPOCH, Clock, Timestamp
from ingest.bulk import insert_rows, new_ids
from ingest.clusters import ensure_nodes, node_name, raise_evidence_versions, related_nodes, stem_of
from ingest.database_text import indexable, storable, storable_json
from ingest.days import DayRange, day_of, days_between
from ingest.diagnoses.stale_jobs import diagnose_again
from ingest.imports.node_versions import save_versions, versions_in_scan
from ingest.imports.scans import stored_outline
from ingest.locks import lock_keys
from ingest.models import (
    Allocation,
    Attempt,
    Component,
    Job,
    MetricSeries,
    Node,
    NodeEvent,
    NodeLogCoverage,
    Stream,
    Upload,
)
from ingest.models.nodes import overlapping
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.rules import rules_for_tasks
from ingest.signals import ImportedChanges, send_changes

HALF_A_YEAR, MONTH, DAY = timedelta(days=183), timedelta(days=31), timedelta(days=1)
LEAP_YEAR = 366 * 86400
MAX_AGE_YEARS = 25  # before its upload

BATCH_SIZE = 1000


class LogPeriod(NamedTuple):
    first: datetime
    last: datetime

    @property
    def middle(self) -> datetime:
        return self.first + (self.last - self.first) / 2

    def meets(self, first: datetime, last: datetime, slack: timedelta) -> bool:
        return self.first - slack <= last and first <= self.last + slack


def middle_of(stream: Stream) -> datetime:
    """The log's lines are dated nearest to this time. Until its year is chosen, they precede its upload."""
    return stream.dated_near or stream.updated_at - HALF_A_YEAR + 2 * DAY


def settle_year(stream: Stream, scan: Scan) -> bool:
    """`scan` has the stream's matches. True if the log has moved to another year."""
    stamps = (scan.first_stamp, *(one.stamp for one in scan.matches), scan.last_stamp)
    if not (yearless := [stamp for stamp in stamps if stamp and is_yearless(stamp)]):
        return False
    before, stream.dated_near = (
        stream.dated_near,
        _choose_period(stream, _possible_periods(yearless, stream), scan.matches).middle,
    )
    if stream.dated_near != before:
        Stream.objects.filter(pk=stream.pk).update(dated_near=stream.dated_near)
    return before is None or abs(stream.dated_near - before) > HALF_A_YEAR


def hosts_covered(scan: Scan, host: str | None) -> set[str]:
    named = {*scan.hosts, *(match.node or host for match in scan.matches)}
    return {name for name in (named if scan.hosts else {*named, host}) if name}


def can_grow(scan: Scan, host: str | None) -> bool:
    """Evidence with no time or no host is used only for its own upload, so a later upload must not extend it."""
    return bool(days_between(scan.first_stamp, scan.last_stamp) and hosts_covered(scan, host))


def save_node_events(stream: Stream, scan: Scan) -> None:
    """Replace the stream's rows with this scan's, in the caller's transaction."""
    nodes = ensure_nodes(stream.cluster_id, hosts_covered(scan, stream.host))
    events = [
        NodeEvent(
            stream=stream,
            position=position,
            node_id=nodes.get(match.node or stream.host),
            day=day_of(match.stamp),
            symptom=storable(match.symptom),
            line=match.line,
            packed=msgspec.msgpack.encode(match),
        )
        for position, match in enumerate(scan.matches)
    ]
    ranges = days_between(scan.first_stamp, scan.last_stamp)
    spans: Sequence[tuple[date | None, date | None]] = [*ranges] or [(None, None)]
    coverage = {(node, *span) for node in nodes.values() for span in spans}
    # Logs that were joined end to end have events before their first line's time, or after their last's.
    coverage |= {
        (event.node_id, event.day, event.day)
        for event in events
        if event.node_id and event.day and not any(days.holds(event.day) for days in ranges)
    }
    raise_evidence_versions({*nodes.values(), *stream.log_coverage.values_list("node", flat=True)})
    changed_nodes = {*stream.events.values_list("node_id", flat=True).distinct(), *(event.node_id for event in events)}
    stream.events.all().delete()
    stream.log_coverage.all().delete()
    NodeEvent.objects.bulk_create(events, BATCH_SIZE)
    NodeLogCoverage.objects.bulk_create(
        (
            NodeLogCoverage(stream=stream, node_id=node, first_day=first, last_day=last)
            for node, first, last in coverage
        ),
        BATCH_SIZE,
    )
    settle_year(stream, scan)
    send_changes(ImportedChanges(stream.cluster_id, node_ids=sorted(node for node in changed_nodes if node)))


def save_metric_series(stream: Stream, series: Sequence[TimeSeries]) -> None:
    nodes = ensure_nodes(stream.cluster_id, filter(None, (one.node or stream.host for one in series)))
    stream.series.all().delete()
    rows = (
        MetricSeries(
            stream=stream,
            node_id=nodes.get(one.node or stream.host),
            name=storable(one.name),
            labels=storable_json(one.labels),
            first=one.samples[0][0],
            last=one.samples[-1][0],
            packed=msgspec.msgpack.encode(one.samples),
        )
        for one in series
        if one.samples
    )
    MetricSeries.objects.bulk_create(rows, BATCH_SIZE)


def save_components(cluster_id: int, components: Sequence[topology.TopologyComponent]) -> None:
    """Add these components and their nodes to the cluster's topology. Call it in a transaction."""
    lock_keys(cluster_id, "component", (component.name for component in components))
    nodes = ensure_nodes(cluster_id, (host for component in components for host in component.nodes))
    known = Component.objects.filter(cluster_id=cluster_id)
    ids = {(kind, name): pk for kind, name, pk in known.values_list("kind", "name", "pk")}
    given: dict[tuple[str, str], set[int]] = defaultdict(set)
    for component in components:
        given[component.kind, indexable(component.name)].update(nodes[host] for host in component.nodes)
    new = [key for key in given if key not in ids]
    ids.update(zip(new, new_ids(Component, len(new)), strict=True))
    insert_rows(Component, ["id", "cluster", "kind", "name"], ((ids[key], cluster_id, *key) for key in new))
    members: dict[int, set[int]] = defaultdict(set)
    links = Component.nodes.through.objects.filter(component__among=[ids[key] for key in given])
    for pk, node in links.values_list("component", "node"):
        members[pk].add(node)
    added = {ids[key]: listed - members[ids[key]] for key, listed in given.items()}
    insert_rows(links.model, ["component", "node"], ((pk, node) for pk in added for node in added[pk]))
    affected = {node for pk in added if added[pk] for node in members[pk] | added[pk]}
    known.filter(pk__among=[pk for pk in added if added[pk]]).update(version=F("version") + 1)
    raise_evidence_versions(affected)
    send_changes(ImportedChanges(cluster_id, node_ids=sorted(affected)))
    enqueue("ingest.tasks.diagnose_jobs_on_nodes", cluster_id, affected)


def update_log_year(cluster_id: int, stream_id: int) -> None:
    """Move a node's log that gives no year, if jobs have arrived that show which year it is from."""
    with atomic():
        if not (stream := Stream.objects.select_for_update(no_key=True).filter(pk=stream_id).first()):
            return
        events = list(stream.events.order_by("position"))
        scan = structs.replace(stored_outline(stream), matches=[one.match for one in events])
        if settle_year(stream, scan):
            raise_evidence_versions(set(stream.log_coverage.values_list("node", flat=True)))
            dated = (one for one in versions_in_scan(stream, scan, middle_of(stream)) if one.time)
            save_versions(stream, dated, stream.updated_at)
            send_changes(ImportedChanges(cluster_id, node_ids=sorted({one.node_id for one in events if one.node_id})))
            enqueue("ingest.tasks.diagnose_jobs_using_logs", cluster_id, [stream_id])


def diagnose_jobs_using_logs(cluster_id: int, stream_ids: Collection[int]) -> None:
    """A job whose attempts are not committed yet is not found here. It notices its nodes' new evidence versions."""
    streams = Stream.objects.filter(pk__among=stream_ids)
    diagnose_again(cluster_id, {job for stream in streams for job in jobs_using_log(stream)})


def diagnose_jobs_on_nodes(cluster_id: int, node_ids: Collection[int]) -> None:
    diagnose_again(cluster_id, jobs_on_nodes(node_ids))


def jobs_on_nodes(nodes: Collection[int], days: Q | None = None) -> set[int]:
    attempts = Attempt.objects.filter(days or Q())
    return {
        job
        for relation in ("nodes", "other_hosts")
        for job in attempts.filter(**{f"{relation}__among": nodes}).values_list("parent_job_id", flat=True).distinct()
    }


def jobs_using_log(stream: Stream, hosts: Collection[str] | None = None) -> set[int]:
    """The jobs with an attempt on the stream's days and nodes, or just these hosts, and those uploaded with it."""
    affected = set(Job.objects.filter(uploads__files__stream=stream).values_list("pk", flat=True))
    dated = stream.log_coverage.exclude(first_day=None)
    if hosts is not None:
        dated = dated.filter(node__name__among=set(map(node_name, hosts)))
    ranges = {DayRange(first, last) for first, last in dated.values_list("first_day", "last_day") if first and last}
    if not ranges:
        return affected
    nodes = related_nodes(stream.cluster_id, Node.objects.filter(pk__in=dated.values("node")))
    return affected | jobs_on_nodes(nodes, overlapping(_in_every_year(stream.cluster_id, ranges)))


def near_node_logs(cluster_id: int) -> Q:
    """The filter for the attempts on the nodes and within the days of the cluster's node logs."""
    dated = NodeLogCoverage.objects.filter(node__cluster=cluster_id).exclude(first_day=None)
    days = dated.values_list("first_day", "last_day").distinct()
    ranges = {DayRange(first, last) for first, last in days if first and last}
    nodes = related_nodes(cluster_id, Node.objects.filter(pk__in=dated.values("node")))
    return overlapping(_in_every_year(cluster_id, ranges)) & (Q(nodes__among=nodes) | Q(other_hosts__among=nodes))


def _possible_periods(stamps: Sequence[Timestamp], stream: Stream) -> list[LogPeriod]:
    """The log in each year that it may be of, the latest first."""
    first, years = stamps[0], range(stream.updated_at.year + 5, stream.updated_at.year - MAX_AGE_YEARS, -1)
    if reach := timedelta(days=-first.from_middle):
        middles = dict.fromkeys(long_log_middle(first, datetime(year, 7, 2)) for year in years)
        return [LogPeriod(middle - reach, middle + reach) for middle in middles]
    length = (stamps[-1].seconds - first.seconds) % LEAP_YEAR
    in_between = any(length / 4 < (one.seconds - first.seconds) % LEAP_YEAR < length * 3 / 4 for one in stamps)
    if LEAP_YEAR - length < MONTH.total_seconds() and not in_between:  # logs that were joined, the newer one first
        first, length = stamps[-1], LEAP_YEAR - length
    spans = []
    for year in years:
        begins = EPOCH.replace(tzinfo=UTC) + timedelta(seconds=first.in_year_near(datetime(year, 7, 2)).seconds)
        spans.append(LogPeriod(begins, begins + timedelta(seconds=length)))
    return list(dict.fromkeys(spans))


def _choose_period(stream: Stream, spans: Sequence[LogPeriod], matches: Sequence[RuleMatch]) -> LogPeriod:
    """The jobs in the log's upload decide. Failing that, the cluster's jobs do, and then the upload time."""
    past = [span for span in spans if span.last <= stream.updated_at + 2 * DAY]
    uploads = Upload.objects.filter(files__stream=stream).exclude(jobs_until=None).order_by("jobs_until")
    beside: list[LogPeriod] = []
    for first, last in uploads.values_list("jobs_from", "jobs_until"):
        for slack in (DAY, MONTH) if first and last else ():
            beside = beside or [span for span in spans if first and last and span.meets(first, last, slack)]
    choices = [span for span in beside if span in past] or beside or past
    attempts = Attempt.objects.filter(cluster_id=stream.cluster_id)
    if len(choices) == 1 or not (known := attempts.aggregate(first=Min("when"), last=Max("when")))["first"]:
        return choices[0]
    with_jobs = [span for span in choices if span.meets(known["first"], known["last"], MONTH)]
    explained = {span: _failures_explained(stream, span, matches) for span in with_jobs}
    if any(explained.values()):
        return max(explained, key=explained.__getitem__)
    # A log is no newer than the cluster's history, if it fits into that at all.
    days = {span: DayRange(span.first.date(), span.last.date()) for span in with_jobs[:1]}
    covered = (span for span in days if attempts.filter(overlapping([days[span]])).exists())
    return choices[0] if beside else next(covered, choices[0])


def _failures_explained(stream: Stream, span: LogPeriod, matches: Sequence[RuleMatch]) -> int:
    """How many attempts ended badly on a node just as it logged a fault, if the log is of this year."""
    rules, clock = rules_for_tasks(), Clock(stream.cluster.zone, span.middle.timestamp())
    faults: dict[str, list[float]] = defaultdict(list)
    for one in matches:
        symptom, stamp = rules.symptom(one.symptom), with_long_log_year(one.stamp, span.middle)
        if symptom and symptom.kind is SymptomKind.FAULT and is_yearless(one.stamp) and (time := clock.resolve(stamp)):
            faults[stem_of(node_name(one.node or stream.host))].append(time)
    for times in faults.values():
        times.sort()
    failed = Allocation.objects.filter(
        node__stem__among=faults.keys(),
        attempt__cluster=stream.cluster_id,
        attempt__when__range=(span.first - DAY, span.last + DAY),
    ).exclude(attempt__outcome=Outcome.COMPLETED)
    explained = set()
    for attempt, stem, end in failed.values_list("attempt", "node__stem", "attempt__when"):
        times, ended = faults[stem], end.timestamp()
        if bisect_left(times, ended - FAULT_BEFORE_END_SECONDS) < bisect_left(times, ended + FAULT_AFTER_END_SECONDS):
            explained.add(attempt)
    return len(explained)


def _in_every_year(cluster_id: int, ranges: Collection[DayRange]) -> list[DayRange]:
    """One range that spans the dated ranges, and for each year one that spans the ranges with no year."""
    spans = []
    if dated := [days for days in ranges if not days.is_yearless]:
        spans.append(DayRange(min(days.first for days in dated), max(days.last for days in dated)))
    attempts = Attempt.objects.filter(cluster_id=cluster_id)
    yearless = [days for days in ranges if days.is_yearless]
    if yearless and (newest := attempts.aggregate(day=Max("last_day"))["day"]):
        oldest = attempts.aggregate(day=Min("last_day"))["day"]
        span = DayRange(min(days.first for days in yearless), max(days.last for days in yearless))
        spans += [span.in_year(year) for year in range(oldest.year - 1, min(newest.year, oldest.year + 200) + 1)]
    return spans
