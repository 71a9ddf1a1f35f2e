"""Adding node evidence and the topology to an attempt's input, and running the engine on it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import msgspec
from django.db.models import Exists, OuterRef, Q, Sum

from attribution import topology
from attribution.choose.routine import GoodAttempt
from attribution.diagnosis import DiagnosisResult
from attribution.engine import diagnose
from attribution.enums import Outcome
from attribution.evidence import Evidence, Scan
from attribution.scope.progress import ObservedProgress
from attribution.scope.years import long_log_half_span, with_years
from attribution.times import PLACEHOLDER_YEAR
from ingest.attempt_inputs import AttemptInput, EvidenceFile, without_copies
from ingest.clusters import nodes_related_to
from ingest.days import DayRange
from ingest.diagnoses.good_attempts import GoodAttemptChoice, as_evidence, choose_good_attempt, origin_of_input
from ingest.diagnoses.inputs import EventSelection, ScanCache, evidence_file
from ingest.diagnoses.other_attempts import attempts_on_node
from ingest.diagnoses.stale_jobs import with_gaps
from ingest.imports.node_evidence import HALF_A_YEAR, middle_of
from ingest.imports.scans import NODE_KINDS, stored_outline
from ingest.models import Cluster, Component, CoverageGap, JobProgress, NodeLogCoverage, Stream, Upload, UploadFile
from ingest.models.nodes import overlapping


class NewDiagnosis(NamedTuple):
    answer: DiagnosisResult
    streams: dict[str, int]  # the id of each cited stream, by the `file` that the answer gives
    body: msgspec.Raw
    digest: str
    good_attempt: GoodAttemptChoice | None  # only if the engine asked for it


class AttemptDiagnoser:
    """Loads the evidence for a batch of attempts, so that what they share is looked up once."""

    def __init__(self, cluster: Cluster, scan_cache: ScanCache, inputs: Sequence[AttemptInput]) -> None:
        self._cluster = cluster
        self._scan_cache = scan_cache
        self._attempts_on = partial(attempts_on_node, cluster.pk, inputs)
        job_ids = {attempt_input.job_id for attempt_input in inputs}
        self._uploads: dict[int, list[int]] = defaultdict(list)
        links = Upload.jobs.through.objects.filter(job__among=job_ids)
        for job, upload in links.values_list("job_id", "upload_id"):
            self._uploads[job].append(upload)
        self._gaps: dict[int, list[CoverageGap]] = defaultdict(list)
        for gap in CoverageGap.objects.filter(job__among=job_ids):
            self._gaps[gap.job_id].append(gap)
        running = {attempt_input.job_id for attempt_input in inputs if attempt_input.record.outcome is Outcome.RUNNING}
        self._progress = JobProgress.objects.in_bulk(running)
        days = [attempt_input.days for attempt_input in inputs if attempt_input.days]
        span = _with_yearless(DayRange(min(d.first for d in days), max(d.last for d in days))) if days else []
        coverage = NodeLogCoverage.objects.filter(overlapping(span), node__cluster=cluster)
        self._has_node_logs = bool(span) and coverage.exists()
        self._half_spans: dict[int, timedelta] = {}
        self.logs_needing_year_check: set[int] = (
            set()
        )  # logs with no year that an attempt would use if they were of its year

    def diagnose(self, attempt_input: AttemptInput) -> NewDiagnosis:
        named = _with_distinct_names([*attempt_input.files, *self._node_scans(attempt_input)])
        evidence = [Evidence(name, scan, file.host or None, file.lag) for name, (file, scan) in named.items()]
        choice = None

        def last_good() -> GoodAttempt | None:
            nonlocal choice
            origin = origin_of_input(self._cluster.pk, attempt_input)
            choice = origin and choose_good_attempt(origin)
            return as_evidence(choice, self._scan_cache) if choice else None

        answer = diagnose(
            attempt_input.record,
            evidence,
            self._scan_cache.rules,
            zone=self._cluster.zone,
            topology=self._components,
            observation=self._observation(attempt_input),
            last_good=cache(last_good) if attempt_input.outputs else None,
            attempts_on=self._attempts_on,
        )
        answer = with_gaps(answer, self._gaps[attempt_input.job_id], attempt_input.record.start)
        streams = {attempt_input.record.file: attempt_input.record_stream} | {
            name: file.id for name, (file, _) in named.items()
        }
        cited = {item.file: stream for item in answer.evidence if (stream := streams.get(item.file))}
        body = msgspec.Raw(msgspec.json.encode(answer))
        digest = hashlib.sha256(msgspec.json.encode([body, cited])).hexdigest()
        return NewDiagnosis(answer, cited, body, digest, choice)

    def _observation(self, attempt_input: AttemptInput) -> ObservedProgress | None:
        progress = self._progress.get(attempt_input.job_id) if attempt_input.record.outcome is Outcome.RUNNING else None
        return progress.observation(attempt_input.record.start) if progress else None

    def _node_scans(self, attempt_input: AttemptInput) -> list[tuple[EvidenceFile, Scan]]:
        uploads = [
            upload for upload in self._uploads[attempt_input.job_id] if upload not in attempt_input.others_uploads
        ]
        if not uploads and not self._has_node_logs:
            return []
        nodes = nodes_related_to(self._cluster.pk, (*attempt_input.record.nodes, *attempt_input.output_hosts))
        days = _with_yearless(attempt_input.days) if attempt_input.days else []
        # Output names only some of a job's nodes, and may have no times, so without a record its upload decides.
        lacks_nodes_or_start = bool(attempt_input.outputs or attempt_input.dumps) and not (
            attempt_input.record.nodes and attempt_input.record.start
        )
        selections: dict[Stream, EventSelection | None] = {}
        if attempt_input.days and self._has_node_logs:
            selections |= dict.fromkeys(
                self._streams_covering(nodes, attempt_input.days), EventSelection(nodes, days, own=False)
            )
        if uploads and lacks_nodes_or_start:
            selections |= dict.fromkeys(self._own_streams(uploads, None))
        elif uploads:
            # Include the upload's unmatched hosts, which may be aliases of the job's nodes.
            hosts = nodes.union(*(self._other_nodes[upload] for upload in uploads))
            selection = EventSelection(hosts, days, own=True) if attempt_input.days else None
            selections |= dict.fromkeys(self._own_streams(uploads, hosts), selection)
        streams, scans = {evidence_file(stream): stream for stream in selections}, []
        is_dated = attempt_input.days and attempt_input.days.first.year > PLACEHOLDER_YEAR
        for file in without_copies(streams):
            stream = streams[file]
            scan = self._scan_cache.node_scan(stream, selections[stream])
            scans.append((file, with_years(scan, middle_of(stream)) if is_dated else scan))
        return scans

    def _own_streams(self, uploads: Sequence[int], nodes: set[int] | None) -> list[Stream]:
        arrived = UploadFile.objects.filter(upload__in=uploads, kind__in=NODE_KINDS).values("stream")
        streams = Stream.objects.filter(pk__in=arrived)
        if nodes is None:
            return list(streams)
        coverage = NodeLogCoverage.objects.filter(stream=OuterRef("pk"))
        return list(streams.filter(Q(Exists(coverage.filter(node__among=nodes))) | ~Exists(coverage)))

    def _streams_covering(self, nodes: set[int], days: DayRange) -> set[Stream]:
        on_nodes = NodeLogCoverage.objects.filter(node__in=nodes)
        dated = Stream.objects.filter(pk__in=on_nodes.filter(overlapping([days])).values("stream"))
        yearless = Stream.objects.filter(pk__in=on_nodes.filter(overlapping(days.without_year())).values("stream"))
        covering = set(dated)
        for stream in yearless:
            if stream.pk not in self._half_spans:
                self._half_spans[stream.pk] = max(HALF_A_YEAR, long_log_half_span(stored_outline(stream)))
            middle, reach = middle_of(stream).date(), self._half_spans[stream.pk]
            if days.first.year <= PLACEHOLDER_YEAR or days.first - reach <= middle <= days.last + reach:
                covering.add(stream)
            if stream not in covering or not stream.dated_near:
                self.logs_needing_year_check.add(stream.pk)
        return covering

    @cached_property
    def _other_nodes(self) -> dict[int, list[int]]:
        uploads = {upload for uploads in self._uploads.values() for upload in uploads}
        return defaultdict(list, Upload.objects.filter(pk__among=uploads).values_list("pk", "other_nodes"))

    @cached_property
    def _components(self) -> topology.Topology:
        return topology_of(self._cluster)


def topology_of(cluster: Cluster) -> topology.Topology:
    """Cached, because a large topology takes longer to read than a job takes to diagnose."""
    version = cluster.components.aggregate(version=Sum("version"))["version"]
    return _load_topology(cluster.pk, (cluster.created_at, version))


@lru_cache(maxsize=8)
def _load_topology(cluster_id: int, version: object) -> topology.Topology:
    members: dict[tuple[str, str], set[str]] = defaultdict(set)
    for kind, name, node in Component.objects.filter(cluster=cluster_id).values_list("kind", "name", "nodes__name"):
        members[kind, name].update([node] if node else [])
    return topology.Topology(
        topology.TopologyComponent(topology.ComponentKind(kind), name, frozenset(nodes))
        for (kind, name), nodes in sorted(members.items())
    )


def _with_yearless(days: DayRange) -> list[DayRange]:
    return [days, *days.without_year()]


def _with_distinct_names(scans: Sequence[tuple[EvidenceFile, Scan]]) -> dict[str, tuple[EvidenceFile, Scan]]:
    """Generations share a path. They are numbered by content, which does not depend on which came first."""
    named = {}
    seen: Counter[str] = Counter()
    for file, scan in sorted(scans, key=lambda pair: (pair[0].path, pair[0].digest)):
        seen[file.path] += 1
        named[file.path if seen[file.path] == 1 else f"{file.path} ({seen[file.path]})"] = file, scan
    return named
