"""Faults that need an operator, in a node's own evidence, whether or not a job ran."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from django.db.models import Max, Q, QuerySet

from attribution.classify.decoders import decode_xids
from attribution.enums import EvidenceSource, SubDomain
from attribution.events import Event
from attribution.masking import sanitize
from attribution.rule_schema import Symptom, Trait
from attribution.ruleset import RuleSet
from attribution.scope.clocks import HALF_HOUR
from attribution.scope.years import with_long_log_year
from attribution.times import Clock, Timestamp
from ingest.filing.scans import NODE_KINDS
from ingest.filing.years import middle_of
from ingest.models import CitedFile, Cluster, Node, NodeEvent, Stream
from ingest.readers.results import FileKind
from ingest.storable import storable
from reliability.grouping.faults import LONGEST_TEXT, fault_of
from reliability.grouping.ties import DAY, MOMENT, SOON
from reliability.models import NodeFault, Verdict

SOURCES: Mapping[str, EvidenceSource] = {
    FileKind.HEALTH_CHECK: EvidenceSource.HEALTH,
    FileKind.METRICS: EvidenceSource.METRICS,
}


def faults_in_evidence(cluster: Cluster, nodes: Collection[Node], rules: RuleSet) -> list[NodeFault]:
    """Unsaved, one for each run of alike lines. `nodes` holds every name of each machine."""
    named = {node.stem: node for node in nodes if node.name == node.stem}
    machine = {node.pk: named.get(node.stem, node) for node in nodes}
    rows, symptoms = _candidates(NodeEvent.objects.filter(node__among=machine), rules)
    if not rows:
        return []
    streams = Stream.objects.in_bulk({row.stream_id for row in rows})
    citing = CitedFile.objects.filter(stream__in=streams).values_list("stream")
    cited: dict[int, datetime] = dict(citing.annotate(Max("diagnosis__attempt__when")))
    errors = _clock_errors(cluster, rows, streams, cited)
    found, by_jobs = [], defaultdict(list)
    for row in rows:
        stream, node = streams[row.stream_id], machine[row.node_id or 0]
        event = _decoded(row, symptoms[row.symptom], SOURCES.get(stream.kind, EvidenceSource.SYSLOG), rules)
        times = event_times(row, stream, cluster, cited.get(stream.pk))
        for near, error in errors.get((row.stream_id, row.node_id), ()) if times else ():
            if times and abs(times[0] - near) <= DAY:
                times = times[0] + error, times[1] + error
                break
        if times and _lasts(event.symptom, event.source):
            fault = fault_of(event.symptom, node.name, event.details)
            fault.cluster, fault.node, fault.stream, fault.line = cluster, node, stream, row.line
            fault.source, (fault.start, fault.end) = event.source, times
            fault.text = storable(sanitize(row.sighting.text).strip()[:LONGEST_TEXT])
            found.append(fault)
        elif times and event.symptom.sub_domain is SubDomain.APPLICATION:
            by_jobs[node.pk].append((event.symptom, *times))
    alike = defaultdict(list)
    for fault in found:
        # A program's bad address can make the driver time out, which is not the node's fault.
        causes = (cause for cause, start, end in by_jobs[fault.node_id] if start <= fault.start <= end + MOMENT)
        if not any(cause.can_explain(symptoms[fault.symptom]) for cause in causes):
            alike[fault.node_id, fault.symptom].append(fault)
    return [fault for faults in alike.values() for fault in _runs(faults)]


def _clock_errors(
    cluster: Cluster, rows: Sequence[NodeEvent], streams: Mapping[int, Stream], cited: Mapping[int, datetime]
) -> dict[tuple[int, int | None], list[tuple[datetime, timedelta]]]:
    """By log and node: where a diagnosis has put a line in another zone or hour, its own time and the difference."""
    blamed = NodeFault.objects.filter(stream__among=streams.keys(), attempt__isnull=False)
    placed = {(stream, line): start for stream, line, start in blamed.values_list("stream", "line", "start")}
    errors = defaultdict(list)
    for row in (row for row in rows if row.day and (row.stream_id, row.line) in placed):
        times = event_times(row, streams[row.stream_id], cluster, cited.get(row.stream_id))
        error = placed[row.stream_id, row.line] - times[0] if times else timedelta()
        if times and MOMENT < abs(error) < DAY and round(error.total_seconds()) % HALF_HOUR == 0:
            errors[row.stream_id, row.node_id].append((times[0], error))
    return errors


def _lasts(symptom: Symptom, source: EvidenceSource) -> bool:
    """Nodes are restarted on purpose too, so a boot counts only where it cut a job short."""
    return (
        symptom.suspects_node
        and Trait.BOOT not in symptom.traits
        and (not symptom.survivable or source is EvidenceSource.HEALTH)
    )


def _candidates(events: QuerySet[NodeEvent], rules: RuleSet) -> tuple[list[NodeEvent], dict[str, Symptom]]:
    """The events that may be such faults, and those of jobs that may explain them."""
    seen = list(filter(None, map(rules.symptom, events.values_list("symptom", flat=True).distinct())))
    lasting = [one for one in seen if _lasts(one, EvidenceSource.SYSLOG)]
    by_jobs = [one for one in seen if one.sub_domain is SubDomain.APPLICATION and any(map(one.can_explain, lasting))]
    checked = Q(
        symptom__in=[one.id for one in seen if _lasts(one, EvidenceSource.HEALTH)], stream__kind=FileKind.HEALTH_CHECK
    )
    rows = events.filter(checked | Q(symptom__in=[one.id for one in (*lasting, *by_jobs)]))
    return list(rows), {one.id: one for one in seen}


def _decoded(row: NodeEvent, symptom: Symptom, source: EvidenceSource, rules: RuleSet) -> Event:
    """The rest of an Xid's line can show that it is harmless."""
    seen = row.sighting
    event = Event(symptom=symptom, sighting=seen, members=(seen,), file="", source=source, details=seen.details)
    [decoded] = decode_xids([event], rules)
    return decoded if decoded.symptom.id == symptom.id else event


def event_times(
    event: NodeEvent, stream: Stream, cluster: Cluster, cited: datetime | None
) -> tuple[datetime, datetime] | None:
    """`cited` is the time of the last attempt that cites the file."""
    clock = Clock(cluster.zone, (stream.dated_near or cited or middle_of(stream)).timestamp())

    def resolve(stamp: Timestamp | None) -> datetime | None:
        seconds = clock.resolve(with_long_log_year(stamp, middle_of(stream))) if event.day else None
        return datetime.fromtimestamp(round(seconds, 3), UTC) if seconds and 0 < seconds < 2**35 else None

    if start := resolve(event.sighting.stamp):
        return start, max(start, resolve(event.sighting.last_stamp) or start)
    # An undated line may be months old, but a health check tells what is wrong now.
    return (stream.updated_at, stream.updated_at) if stream.kind == FileKind.HEALTH_CHECK and not cited else None


def _runs(faults: Sequence[NodeFault]) -> list[NodeFault]:
    runs: list[NodeFault] = []
    for fault in sorted(faults, key=lambda fault: (fault.start, str(fault.stream), fault.line or 0)):
        if runs and fault.start <= runs[-1].end + SOON:
            runs[-1].end = max(runs[-1].end, fault.end)
        else:
            runs.append(fault)
    return runs


def misdated_nodes(verdicts: Sequence[Verdict]) -> set[int]:
    """Those with a fault that one of these attempts now gives a time to, or another time than its line's."""
    diagnoses = [verdict.attempt.diagnosis_id for verdict in verdicts if verdict.attempt.diagnosis_id]
    cited = CitedFile.objects.filter(diagnosis__among=diagnoses, stream__kind__in=NODE_KINDS)
    if not (streams := set(cited.values_list("stream", flat=True))):
        return set()
    faults = NodeFault.objects.filter(stream__among=streams)
    blamed = faults.filter(attempt__among=[verdict.pk for verdict in verdicts])
    placed = {(stream, line): start for stream, line, start in blamed.values_list("stream", "line", "start")}
    logged = faults.filter(attempt=None).values_list("node", "stream", "line", "start", "source")
    return {
        node
        for node, stream, line, start, source in logged
        if source == EvidenceSource.HEALTH or abs(start - placed.get((stream, line), start)) > MOMENT
    }
