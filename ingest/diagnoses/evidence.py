"""Selecting the evidence for attempts, and asking the engine."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec
from django.db.models import Exists, OuterRef, Q, Sum

from attribution import topology
from attribution.diagnosis import DiagnosisResult
from attribution.engine import diagnose
from attribution.enums import Outcome
from attribution.evidence import Evidence, Scan
from attribution.scope.progress import ObservedProgress
from attribution.scope.years import long_log_half_span, with_years
from attribution.times import PLACEHOLDER_YEAR
from ingest.assignment import AttemptInput, EvidenceFile, without_copies
from ingest.clusters import nodes_related_to
from ingest.days import DayRange
from ingest.diagnoses.inputs import EventSelection, ScanCache, evidence_file
from ingest.diagnoses.requests import with_gaps
from ingest.imports.node_logs import HALF_A_YEAR, middle_of
from ingest.imports.scans import NODE_KINDS, stored_outline
from ingest.models import Cluster, Component, CoverageGap, JobProgress, NodeLogCoverage, Stream, Upload, UploadFile
from ingest.models.nodes import overlapping


def topology_of(cluster: Cluster) -> topology.Topology:
    return _load_topology(
        cluster.pk, (cluster.created_at, cluster.components.aggregate(version=Sum("version"))["version"])
    )


@lru_cache(maxsize=8)
def _load_topology(cluster_id: int, version: object) -> topology.Topology:
    members: dict[tuple[str, str], set[str]] = defaultdict(set)
    for kind, name, node in Component.objects.filter(cluster=cluster_id).values_list("kind", "name", "nodes__name"):
        members[kind, name].update([node] if node else [])
    return topology.Topology(
        topology.TopologyComponent(topology.ComponentKind(kind), name, frozenset(nodes))
        for (kind, name), nodes in sorted(members.items())
    )


class NewDiagnosis(NamedTuple):
    answer: DiagnosisResult
    streams: dict[str, int]  # by the `file` under which the answer cites each
    body: msgspec.Raw
    digest: str


class EvidenceLoader:
    """Serves a batch of cases, so that what they share is looked up once."""

    def __init__(self, cluster: Cluster, library: ScanCache, cases: Sequence[AttemptInput]) -> None:
        self._cluster = cluster
        self._library = library
        job_ids = {case.job_id for case in cases}
        self._uploads: dict[int, list[int]] = defaultdict(list)
        links = Upload.jobs.through.objects.filter(job__among=job_ids)
        for job, upload in links.values_list("job_id", "upload_id"):
            self._uploads[job].append(upload)
        self._gaps: dict[int, list[CoverageGap]] = defaultdict(list)
        for gap in CoverageGap.objects.filter(job__among=job_ids):
            self._gaps[gap.job_id].append(gap)
        running = {case.job_id for case in cases if case.record.outcome is Outcome.RUNNING}
        self._watches = JobProgress.objects.in_bulk(running)
        days = [case.days for case in cases if case.days]
        span = _with_yearless(DayRange(min(d.first for d in days), max(d.last for d in days))) if days else []
        hearings = NodeLogCoverage.objects.filter(overlapping(span), node__cluster=cluster)
        self._anything_heard = bool(span) and hearings.exists()
        self._reaches: dict[int, timedelta] = {}
        self.of_other_years: set[int] = set()  # logs with no year that would bear on a case, if they were of its year

    def diagnose(self, case: AttemptInput) -> NewDiagnosis:
        named = _with_distinct_names([*case.files, *self._node_scans(case)])
        evidence = [Evidence(name, scan, file.host or None) for name, (file, scan) in named.items()]
        answer = diagnose(
            case.record,
            evidence,
            self._library.rules,
            zone=self._cluster.zone,
            topology=self._components,
            observation=self._observation(case),
        )
        answer = with_gaps(answer, self._gaps[case.job_id], case.record.start)
        streams = {case.record.file: case.record_stream} | {name: file.id for name, (file, _) in named.items()}
        cited = {item.file: stream for item in answer.evidence if (stream := streams.get(item.file))}
        body = msgspec.Raw(msgspec.json.encode(answer))
        return NewDiagnosis(answer, cited, body, hashlib.sha256(msgspec.json.encode([body, cited])).hexdigest())

    def _observation(self, case: AttemptInput) -> ObservedProgress | None:
        watch = self._watches.get(case.job_id) if case.record.outcome is Outcome.RUNNING else None
        return watch.observation(case.record.start) if watch else None

    def _node_scans(self, case: AttemptInput) -> list[tuple[EvidenceFile, Scan]]:
        uploads = [upload for upload in self._uploads[case.job_id] if upload not in case.others_uploads]
        if not uploads and not self._anything_heard:
            return []
        nodes = nodes_related_to(self._cluster.pk, (*case.record.nodes, *case.output_hosts))
        days = _with_yearless(case.days) if case.days else []
        # Output names only some of a job's nodes, and may have no times, so without a record its upload decides.
        unplaced = bool(case.outputs or case.dumps) and not (case.record.nodes and case.record.start)
        selections: dict[Stream, EventSelection | None] = {}
        if case.days and self._anything_heard:
            selections |= dict.fromkeys(self._streams_heard(nodes, case.days), EventSelection(nodes, days, own=False))
        if uploads and unplaced:
            selections |= dict.fromkeys(self._own_streams(uploads, None))
        elif uploads:
            # A host on which none of the upload's jobs ran may be one of theirs under another name.
            hosts = nodes.union(*(self._other_nodes[upload] for upload in uploads))
            selection = EventSelection(hosts, days, own=True) if case.days else None
            selections |= dict.fromkeys(self._own_streams(uploads, hosts), selection)
        streams, scans = {evidence_file(stream): stream for stream in selections}, []
        is_dated = case.days and case.days.first.year > PLACEHOLDER_YEAR
        for file in without_copies(streams):
            stream = streams[file]
            scan = self._library.node_scan(stream, selections[stream])
            scans.append((file, with_years(scan, middle_of(stream)) if is_dated else scan))
        return scans

    def _own_streams(self, uploads: Sequence[int], nodes: set[int] | None) -> list[Stream]:
        arrived = UploadFile.objects.filter(upload__in=uploads, kind__in=NODE_KINDS).values("stream")
        streams = Stream.objects.filter(pk__in=arrived)
        if nodes is None:
            return list(streams)
        hearings = NodeLogCoverage.objects.filter(stream=OuterRef("pk"))
        return list(streams.filter(Q(Exists(hearings.filter(node__among=nodes))) | ~Exists(hearings)))

    def _streams_heard(self, nodes: set[int], days: DayRange) -> set[Stream]:
        on_nodes = NodeLogCoverage.objects.filter(node__in=nodes)
        dated = Stream.objects.filter(pk__in=on_nodes.filter(overlapping([days])).values("stream"))
        yearless = Stream.objects.filter(pk__in=on_nodes.filter(overlapping(days.without_year())).values("stream"))
        heard = set(dated)
        for stream in yearless:
            if stream.pk not in self._reaches:
                self._reaches[stream.pk] = max(HALF_A_YEAR, long_log_half_span(stored_outline(stream)))
            middle, reach = middle_of(stream).date(), self._reaches[stream.pk]
            if days.first.year <= PLACEHOLDER_YEAR or days.first - reach <= middle <= days.last + reach:
                heard.add(stream)
            if stream not in heard or not stream.dated_near:
                self.of_other_years.add(stream.pk)
        return heard

    @cached_property
    def _other_nodes(self) -> dict[int, list[int]]:
        uploads = {upload for uploads in self._uploads.values() for upload in uploads}
        return defaultdict(list, Upload.objects.filter(pk__among=uploads).values_list("pk", "other_nodes"))

    @cached_property
    def _components(self) -> topology.Topology:
        return topology_of(self._cluster)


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
