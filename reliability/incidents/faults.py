"""Node faults that need an operator, as found in a node's own logs or in an attempt's verdict."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from django.db.models import Max, Q, QuerySet

from attribution.classify.decoders import decode_xids
from attribution.enums import INFRASTRUCTURE, Confidence, EvidenceRole, EvidenceSource, SubDomain
from attribution.events import Event
from attribution.masking import sanitize
from attribution.rule_schema import Symptom, Trait, fill_template
from attribution.ruleset import RuleSet
from attribution.scope.clocks import HALF_HOUR
from attribution.scope.years import with_long_log_year
from attribution.times import Clock, Timestamp
from ingest.clusters import ensure_nodes
from ingest.database_text import storable
from ingest.imports.node_evidence import middle_of
from ingest.imports.scans import NODE_KINDS
from ingest.models import CitedFile, Cluster, Node, NodeEvent, NodeState, Stream
from ingest.outbox.entries import enqueue
from ingest.readers.results import FileKind
from reliability.fleet.findings import with_finding
from reliability.fleet.stragglers import Loss, straggler_faults
from reliability.incidents.keys import FOLLOW_UP_WINDOW, SAME_TIME_WINDOW
from reliability.incidents.summaries import cause_in_words
from reliability.models import NodeFault, Verdict
from reliability.models.incidents import SLOW_CHECK, SLOW_RANK
from reliability.models.outages import CORDONED
from reliability.verdicts import nodes_at_fault

MAX_LINE_LENGTH = 2000
DERIVED_FIELDS = [
    *("node_id", "start", "end", "symptom", "sub_domain", "cause", "confidence", "title", "action", "device"),
    *("source", "stream_id", "line", "text", "summary", "is_unproven", "recovered_at"),
    *("gpu_hours_lost", "loss_estimated", "other_devices"),
]
MAX_CLOCK_ERROR = timedelta(hours=24)

SOURCES: Mapping[str, EvidenceSource] = {
    FileKind.HEALTH_CHECK: EvidenceSource.HEALTH,
    FileKind.METRICS: EvidenceSource.METRICS,
}
_ABOUT_THE_JOB = re.compile(r"(?:^|(?<=\.) )(?:The job can be resubmitted|Then resubmit|Resubmit|Resume from)[^.]*\.")


def faults_in_evidence(cluster: Cluster, nodes: Collection[Node], rules: RuleSet) -> list[NodeFault]:
    """Unsaved faults, one for each run of similar log lines. `nodes` holds every name of each machine."""
    machine = machines_of(nodes)
    rows, symptoms = _candidates(NodeEvent.objects.filter(node__among=machine), rules)
    if not rows:
        return []
    streams = Stream.objects.in_bulk({row.stream_id for row in rows})
    citing = CitedFile.objects.filter(stream__in=streams).values_list("stream")
    cited: dict[int, datetime] = dict(citing.annotate(Max("diagnosis__attempt__when")))
    errors = _clock_errors(cluster, rows, streams, cited)
    found = []
    by_jobs: dict[Node | None, list[tuple[Symptom, datetime, datetime]]] = defaultdict(list)
    for row in rows:
        stream, node = streams[row.stream_id], machine[row.node_id or 0]
        event = _decoded(row, symptoms[row.symptom], SOURCES.get(stream.kind, EvidenceSource.SYSLOG), rules)
        times = event_times(row, stream, cluster, cited.get(stream.pk))
        for near, error in errors.get((row.stream_id, row.node_id), ()) if times else ():
            if times and abs(times[0] - near) <= MAX_CLOCK_ERROR:
                times = times[0] + error, times[1] + error
                break
        if times and _needs_operator(event.symptom, event.source):
            fault = _fault_from_symptom(event.symptom, node.name, event.details)
            fault.cluster, fault.node, fault.stream, fault.line = cluster, node, stream, row.line
            fault.source, (fault.start, fault.end) = event.source, times
            fault.text = storable(sanitize(row.match.text).strip()[:MAX_LINE_LENGTH])
            found.append(fault)
        elif times and event.symptom.sub_domain is SubDomain.APPLICATION:
            by_jobs[node].append((event.symptom, *times))
    alike = defaultdict(list)
    for fault in found:
        # A program's bad address can make the driver time out, which is not the node's fault.
        causes = (cause for cause, start, end in by_jobs[fault.node] if start <= fault.start <= end + SAME_TIME_WINDOW)
        if not any(cause.can_explain(symptoms[fault.symptom]) for cause in causes):
            alike[fault.node_id, fault.symptom].append(fault)
    return [fault for faults in alike.values() for fault in _merge_repeats(faults)]


def machines_of(nodes: Collection[Node]) -> dict[int, Node]:
    """By the id of each of a machine's names, the node that stands for the machine."""
    named = {node.stem: node for node in nodes if node.name == node.stem}
    return {node.pk: named.get(node.stem, node) for node in nodes}


def faults_in_verdicts(
    cluster_id: int, verdicts: Sequence[Verdict], slowed: Mapping[int, Loss], rules: RuleSet
) -> list[NodeFault]:
    """Unsaved faults, one for each attempt and suspect or slow node. `slowed` has what each slowdown cost."""
    found = [(name, fault) for verdict in verdicts for name, fault in _suspects(verdict, rules)]
    found += [pair for verdict in verdicts for pair in straggler_faults(verdict, slowed.get(verdict.pk))]
    nodes = ensure_nodes(cluster_id, (name for name, _ in found if name))
    for name, fault in found:
        fault.cluster_id, fault.node_id = cluster_id, nodes[name] if name else None
    return [fault for _, fault in found]


def save_faults(found: Sequence[NodeFault], known: Sequence[NodeFault]) -> tuple[list[int], list[int]]:
    """Replace the `known` rows by the `found` faults, keeping ids. Returns the ids written and the ids deleted."""
    unmatched = defaultdict(list)
    for row in known:
        unmatched[_identity(row)].append(row)
    new, written = [], []
    for fault in found:
        # A slowdown keeps its row, and so its incident, when later evidence names its node.
        alike = unmatched[identity := _identity(fault)] or unmatched[None, *identity[1:]]
        same = next((row for row in alike if _is_same(row, fault)), None)
        if same is None:
            new.append(fault)
            continue
        alike.remove(same)
        changed = [name for name in DERIVED_FIELDS if getattr(fault, name) != getattr(same, name)]
        if changed:
            NodeFault.objects.filter(pk=same.pk).update(**{name: getattr(fault, name) for name in changed})
            written.append(same.pk)
    deleted = [row.pk for rows in unmatched.values() for row in rows]
    if deleted:
        NodeFault.objects.filter(pk__among=deleted).delete()
    if new or written or deleted:
        faults = [*found, *known]
        _reconsider_cordons(faults[0].cluster_id, {fault.node_id for fault in faults if fault.node_id})
    return [*written, *(fault.pk for fault in NodeFault.objects.bulk_create(new, 500))], deleted


def event_times(
    event: NodeEvent, stream: Stream, cluster: Cluster, cited: datetime | None
) -> tuple[datetime, datetime] | None:
    """When an event was first and last seen. `cited` is the time of the last attempt that cites its file."""
    clock = Clock(cluster.zone, (stream.dated_near or cited or middle_of(stream)).timestamp())

    def resolve(stamp: Timestamp | None) -> datetime | None:
        seconds = clock.resolve(with_long_log_year(stamp, middle_of(stream))) if event.day else None
        return datetime.fromtimestamp(round(seconds, 3), UTC) if seconds and 0 < seconds < 2**35 else None

    if start := resolve(event.match.stamp):
        return start, max(start, resolve(event.match.last_stamp) or start)
    # An undated line may be months old, but a health check tells what is wrong now.
    return (stream.updated_at, stream.updated_at) if stream.kind == FileKind.HEALTH_CHECK and not cited else None


def misdated_nodes(verdicts: Sequence[Verdict]) -> set[int]:
    """The nodes with a logged fault whose time these attempts' diagnoses now supply or correct."""
    diagnoses = [verdict.attempt.diagnosis_id for verdict in verdicts if verdict.attempt.diagnosis_id]
    cited = CitedFile.objects.filter(diagnosis__among=diagnoses, stream__kind__in=NODE_KINDS)
    if not (streams := set(cited.values_list("stream", flat=True))):
        return set()
    faults = NodeFault.objects.filter(stream__among=streams)
    blamed = faults.filter(attempt__among=[verdict.pk for verdict in verdicts])
    diagnosed_times = {(stream, line): start for stream, line, start in blamed.values_list("stream", "line", "start")}
    logged = faults.filter(attempt=None).values_list("node", "stream", "line", "start", "source")
    return {
        node
        for node, stream, line, start, source in logged
        if source == EvidenceSource.HEALTH or abs(start - diagnosed_times.get((stream, line), start)) > SAME_TIME_WINDOW
    }


def _reconsider_cordons(cluster_id: int, node_ids: Collection[int]) -> None:
    """A cordon that follows a fault is its repair, so changed faults can change a cordoned node's outages."""
    cordons = NodeState.objects.filter(node__among=node_ids, reason=CORDONED)
    enqueue("reliability.tasks.derive_outages", cluster_id, set(cordons.values_list("node", flat=True)))


def action_on_node(symptom: Symptom, node: str, details: Mapping[str, str]) -> str:
    """A rule's advice without its sentences about the job, since a node can fail while no job runs on it."""
    action = _ABOUT_THE_JOB.sub("", symptom.action).strip() or "Have {node} checked."
    return fill_template(action, {**details, "node": node, "where": node})


def _fault_from_symptom(symptom: Symptom, node: str, details: Mapping[str, str]) -> NodeFault:
    return NodeFault(
        symptom=symptom.id,
        sub_domain=symptom.sub_domain if symptom.sub_domain in INFRASTRUCTURE else SubDomain.HARDWARE,
        cause=symptom.cause or symptom.id.replace(".", "_"),
        confidence=symptom.confidence,
        title=symptom.title,
        action=storable(sanitize(action_on_node(symptom, node, details))),
        device=storable(sanitize(details.get("device", ""))),
    )


def _identity(fault: NodeFault) -> tuple[int | None, int | str, str]:
    """A node can be slow in several tests at once, and can slow a job down before it ends that job."""
    kind = {SLOW_CHECK: fault.title, SLOW_RANK: SLOW_RANK}.get(fault.symptom, str(fault.swap_id or ""))
    return fault.node_id, fault.attempt_id or fault.symptom, kind


def _is_same(row: NodeFault, fault: NodeFault) -> bool:
    same_line = (row.stream_id, row.line) == (fault.stream_id, fault.line)
    return bool(fault.attempt_id) or same_line or (row.start <= fault.end and fault.start <= row.end)


def _clock_errors(
    cluster: Cluster, rows: Sequence[NodeEvent], streams: Mapping[int, Stream], cited: Mapping[int, datetime]
) -> dict[tuple[int, int | None], list[tuple[datetime, timedelta]]]:
    """By log and node: the time of each line that a diagnosis has moved to another zone, and by how much."""
    blamed = NodeFault.objects.filter(stream__among=streams.keys(), attempt__isnull=False)
    diagnosed_times = {(stream, line): start for stream, line, start in blamed.values_list("stream", "line", "start")}
    errors = defaultdict(list)
    for row in (row for row in rows if row.day and (row.stream_id, row.line) in diagnosed_times):
        times = event_times(row, streams[row.stream_id], cluster, cited.get(row.stream_id))
        error = diagnosed_times[row.stream_id, row.line] - times[0] if times else timedelta()
        if times and SAME_TIME_WINDOW < abs(error) < MAX_CLOCK_ERROR and round(error.total_seconds()) % HALF_HOUR == 0:
            errors[row.stream_id, row.node_id].append((times[0], error))
    return errors


def _needs_operator(symptom: Symptom, source: EvidenceSource) -> bool:
    """Nodes are restarted on purpose too, so a boot counts only where it cut a job short."""
    return (
        symptom.suspects_node
        and Trait.BOOT not in symptom.traits
        and (not symptom.survivable or source is EvidenceSource.HEALTH)
    )


def _candidates(events: QuerySet[NodeEvent], rules: RuleSet) -> tuple[list[NodeEvent], dict[str, Symptom]]:
    """The events that may be node faults, and the events caused by jobs that may explain them."""
    seen = list(filter(None, map(rules.symptom, events.values_list("symptom", flat=True).distinct())))
    node_faults = [one for one in seen if _needs_operator(one, EvidenceSource.SYSLOG)]
    by_jobs = [
        one for one in seen if one.sub_domain is SubDomain.APPLICATION and any(map(one.can_explain, node_faults))
    ]
    checked = Q(
        symptom__in=[one.id for one in seen if _needs_operator(one, EvidenceSource.HEALTH)],
        stream__kind=FileKind.HEALTH_CHECK,
    )
    rows = events.filter(checked | Q(symptom__in=[one.id for one in (*node_faults, *by_jobs)]))
    return list(rows), {one.id: one for one in seen}


def _decoded(row: NodeEvent, symptom: Symptom, source: EvidenceSource, rules: RuleSet) -> Event:
    """The rest of an Xid's line can show that it is harmless."""
    seen = row.match
    event = Event(symptom=symptom, match=seen, members=(seen,), file="", source=source, details=seen.details)
    [decoded] = decode_xids([event], rules)
    return decoded if decoded.symptom.id == symptom.id else event


def _merge_repeats(faults: Sequence[NodeFault]) -> list[NodeFault]:
    runs: list[NodeFault] = []
    for fault in sorted(faults, key=lambda fault: (fault.start, str(fault.stream), fault.line or 0)):
        if runs and fault.start <= runs[-1].end + FOLLOW_UP_WINDOW:
            run = runs[-1]
            run.end = max(run.end, fault.end)
            if fault.device and fault.device not in run.device_starts:
                run.other_devices = {**(run.other_devices or {}), fault.device: fault.start.timestamp()}
        else:
            runs.append(fault)
    return runs


def _suspects(verdict: Verdict, rules: RuleSet) -> Iterator[tuple[str, NodeFault]]:
    if (diagnosis := verdict.attempt.diagnosis) is None:
        return
    if not (blamed := nodes_at_fault(verdict, diagnosis.body)) and not diagnosis.body["suspect_nodes"]:
        return
    answer, streams = with_finding(diagnosis.answer, verdict.finding), diagnosis.streams_by_file()
    # An override clears the nodes that the engine blamed for the failure, but not its other suspects.
    other_suspects = [node for node in answer.suspect_nodes if not (verdict.overridden and node in answer.nodes)]
    for node in dict.fromkeys([*blamed, *other_suspects]):
        cited = [(item, rules.symptom(item.symptom)) for item in answer.evidence if item.node == node]
        item, symptom = next(((i, s) for i, s in cited if s and s.suspects_node), (None, None))
        if node in blamed and (verdict.overridden or not symptom):
            fault = _fault_from_verdict(verdict, node, answer.confidence, answer.action)
        elif item and symptom:
            fault = _fault_from_symptom(symptom, node, {"device": item.device or ""})
            fault.title = item.title
            fault.stream_id, fault.line, fault.text = streams.get(item.file), item.line, item.text[:MAX_LINE_LENGTH]
        else:
            continue
        if node in blamed and not verdict.overridden:
            fault.cause, fault.confidence, fault.action = verdict.cause, answer.confidence, answer.action
            fault.device = fault.device or (verdict.finding.gpu if verdict.finding else "")
        at_root = node in blamed or item is None or item.role is EvidenceRole.ROOT
        fault.start = fault.end = verdict.fault_time if at_root or not item else item.time or verdict.fault_time
        fault.attempt_id = verdict.pk
        yield node, fault


def _fault_from_verdict(verdict: Verdict, node: str, confidence: str, action: str) -> NodeFault:
    return NodeFault(
        sub_domain=verdict.sub_domain,
        cause=verdict.cause,
        confidence=Confidence.HIGH if verdict.overridden else confidence,
        title=cause_in_words(verdict.sub_domain, verdict.cause),
        action=f"Drain {node} and have it checked." if verdict.overridden else action,
    )
