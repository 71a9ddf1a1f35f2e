"""Filing syslog, metrics, health checks and topology by node, and finding the attempts that they bear on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date

import msgspec
from django.db.models import F, Max, Min, Q
from msgspec import structs

from attribution import topology
from attribution.evidence import Scan, TimeSeries
from ingest.bulk import insert_rows, new_ids
from ingest.clusters import ensure_nodes, raise_evidence_versions, related_nodes
from ingest.days import Days, day_of, days_between, overlapping
from ingest.diagnosing.requests import diagnose_again
from ingest.filing.scans import stored_outline
from ingest.filing.years import settle_year
from ingest.locks import lock_keys
from ingest.models import Attempt, Component, Job, MetricSeries, Node, NodeEvent, NodeLogCoverage, Stream
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.signals import News, announce
from ingest.storable import indexable, storable, storable_json

BATCH = 1000


def hosts_heard(scan: Scan, host: str | None) -> set[str]:
    named = {*scan.hosts, *(match.node or host for match in scan.matches)}
    return {name for name in (named if scan.hosts else {*named, host}) if name}


def can_grow(scan: Scan, host: str | None) -> bool:
    """Evidence with no time or no host serves the upload that it came in, so a later upload must not add to it."""
    return bool(days_between(scan.first_stamp, scan.last_stamp) and hosts_heard(scan, host))


def file_events(stream: Stream, scan: Scan) -> None:
    """Replace the stream's rows with this scan's, in the caller's transaction."""
    nodes = ensure_nodes(stream.cluster_id, hosts_heard(scan, stream.host))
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
    runs = days_between(scan.first_stamp, scan.last_stamp)
    spans: Sequence[tuple[date | None, date | None]] = [*runs] or [(None, None)]
    hearings = {(node, *span) for node in nodes.values() for span in spans}
    # Logs that were joined end to end have events before their first line's time, or after their last's.
    hearings |= {
        (event.node_id, event.day, event.day)
        for event in events
        if event.node_id and event.day and not any(run.holds(event.day) for run in runs)
    }
    raise_evidence_versions({*nodes.values(), *stream.log_coverage.values_list("node", flat=True)})
    with_news = {*stream.events.values_list("node_id", flat=True).distinct(), *(event.node_id for event in events)}
    stream.events.all().delete()
    stream.log_coverage.all().delete()
    NodeEvent.objects.bulk_create(events, BATCH)
    NodeLogCoverage.objects.bulk_create(
        (
            NodeLogCoverage(stream=stream, node_id=node, first_day=first, last_day=last)
            for node, first, last in hearings
        ),
        BATCH,
    )
    settle_year(stream, scan)
    announce(News(stream.cluster_id, node_ids=sorted(node for node in with_news if node)))


def file_series(stream: Stream, series: Sequence[TimeSeries]) -> None:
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
    MetricSeries.objects.bulk_create(rows, BATCH)


def file_components(cluster_id: int, components: Sequence[topology.TopologyComponent]) -> None:
    """Add them to the components that are known. Call it in a transaction."""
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
    concerned = {node for pk in added if added[pk] for node in members[pk] | added[pk]}
    known.filter(pk__among=[pk for pk in added if added[pk]]).update(version=F("version") + 1)
    raise_evidence_versions(concerned)
    announce(News(cluster_id, node_ids=sorted(concerned)))
    enqueue("ingest.tasks.apply_topology", cluster_id, concerned)


def date_again(cluster_id: int, stream_id: int) -> None:
    """Move a node's log that gives no year, if jobs have arrived that show which year it is from."""
    with atomic():
        if not (stream := Stream.objects.select_for_update(no_key=True).filter(pk=stream_id).first()):
            return
        events = list(stream.events.order_by("position"))
        if settle_year(stream, structs.replace(stored_outline(stream), matches=[one.match for one in events])):
            raise_evidence_versions(set(stream.log_coverage.values_list("node", flat=True)))
            announce(News(cluster_id, node_ids=sorted({one.node_id for one in events if one.node_id})))
            enqueue("ingest.tasks.apply_node_logs", cluster_id, [stream_id])


def diagnose_jobs_served(cluster_id: int, stream_ids: Collection[int]) -> None:
    """A job whose attempts are not committed yet is not found here. It notices its nodes' new evidence versions."""
    streams = Stream.objects.filter(pk__among=stream_ids)
    diagnose_again(cluster_id, {job for stream in streams for job in jobs_served(stream)})


def diagnose_jobs_on(cluster_id: int, node_ids: Collection[int]) -> None:
    diagnose_again(cluster_id, jobs_on(node_ids))


def jobs_on(nodes: Collection[int], days: Q | None = None) -> set[int]:
    attempts = Attempt.objects.filter(days or Q())
    return {
        job
        for relation in ("nodes", "other_hosts")
        for job in attempts.filter(**{f"{relation}__among": nodes}).values_list("parent_job_id", flat=True).distinct()
    }


def jobs_served(stream: Stream) -> set[int]:
    """Those with an attempt on the stream's nodes and days, and those that were uploaded with it."""
    served = set(Job.objects.filter(uploads__files__stream=stream).values_list("pk", flat=True))
    dated = stream.log_coverage.exclude(first_day=None)
    runs = {Days(first, last) for first, last in dated.values_list("first_day", "last_day") if first and last}
    if not runs:
        return served
    nodes = related_nodes(stream.cluster_id, Node.objects.filter(pk__in=dated.values("node")))
    return served | jobs_on(nodes, overlapping(_in_every_year(stream.cluster_id, runs)))


def _in_every_year(cluster_id: int, runs: Collection[Days]) -> list[Days]:
    """One run for all that have a year, and one a year for all that have none."""
    spans = []
    if dated := [run for run in runs if not run.is_yearless]:
        spans.append(Days(min(run.first for run in dated), max(run.last for run in dated)))
    attempts = Attempt.objects.filter(cluster_id=cluster_id)
    yearless = [run for run in runs if run.is_yearless]
    if yearless and (newest := attempts.aggregate(day=Max("last_day"))["day"]):
        oldest = attempts.aggregate(day=Min("last_day"))["day"]
        span = Days(min(run.first for run in yearless), max(run.last for run in yearless))
        spans += [span.in_year(year) for year in range(oldest.year - 1, min(newest.year, oldest.year + 200) + 1)]
    return spans
