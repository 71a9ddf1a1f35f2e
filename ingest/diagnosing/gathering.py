"""Selecting the evidence for attempts, and asking the engine."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple

import msgspec
from django.db.models import Count, Exists, Max, OuterRef, Q

from attribution import topology
from attribution.diagnosis import Diagnosis as Answer
from attribution.engine import diagnose
from attribution.evidence import Evidence, Scan
from attribution.running import Observation
from attribution.words import Outcome
from ingest.clusters import nodes_related_to
from ingest.days import Days, overlapping
from ingest.diagnosing.cases import Case, without_copies
from ingest.diagnosing.components import components_of
from ingest.diagnosing.gaps import with_gaps
from ingest.diagnosing.library import Library, Selection
from ingest.filing.scans import NODE_KINDS
from ingest.models import Cluster, CoverageGap, Hearing, Stream, Upload, UploadFile, Watch
from ingest.revisions import revision_of

FEW_JOBS = 10
YEAR_BEHIND, YEAR_AHEAD = timedelta(days=358), timedelta(days=2)


class Finding(NamedTuple):
    answer: Answer
    streams: dict[str, int]  # by the `file` under which the answer cites each
    body: msgspec.Raw
    digest: str


class Gatherer:
    """Serves a batch of cases, so that what they share is looked up once."""

    def __init__(self, cluster: Cluster, library: Library, cases: Sequence[Case]) -> None:
        self._cluster = cluster
        self._library = library
        self.revision = revision_of(cluster.pk)  # of the node evidence, before any of it is read
        dossier_ids = {case.dossier.pk for case in cases}
        self._uploads: dict[int, list[int]] = defaultdict(list)
        if self.revision.evidence:
            links = Upload.dossiers.through.objects.filter(dossier__among=dossier_ids)
            for dossier, upload in links.values_list("dossier_id", "upload_id"):
                self._uploads[dossier].append(upload)
        self._gaps: dict[int, list[CoverageGap]] = defaultdict(list)
        for gap in CoverageGap.objects.filter(dossier__among=dossier_ids):
            self._gaps[gap.dossier_id].append(gap)
        running = {case.dossier.pk for case in cases if case.record.outcome is Outcome.RUNNING}
        self._watches = Watch.objects.in_bulk(running)
        days = [case.days for case in cases if case.days]
        span = _with_yearless(Days(min(d.first for d in days), max(d.last for d in days))) if days else []
        hearings = Hearing.objects.filter(overlapping(span), node__cluster=cluster)
        self._anything_heard = bool(span and self.revision.evidence) and hearings.exists()
        self._last_days = [one.last for one in days]

    def diagnose(self, case: Case) -> Finding:
        scans = [*((output.stream, output.scan) for output in case.outputs), *case.dumps, *self._node_scans(case)]
        named = _with_distinct_names(scans)
        evidence = [Evidence(name, scan, stream.host or None) for name, (stream, scan) in named.items()]
        answer = diagnose(
            case.record,
            evidence,
            self._library.rules,
            zone=self._cluster.zone,
            topology=self._components,
            observation=self._observation(case),
        )
        answer = with_gaps(answer, self._gaps[case.dossier.pk], case.record.start)
        streams = {case.record.file: case.record_stream} | {name: stream.pk for name, (stream, _) in named.items()}
        cited = {item.file: stream for item in answer.evidence if (stream := streams.get(item.file))}
        body = msgspec.Raw(msgspec.json.encode(answer))
        return Finding(answer, cited, body, hashlib.sha256(msgspec.json.encode([body, cited])).hexdigest())

    def _observation(self, case: Case) -> Observation | None:
        watch = self._watches.get(case.dossier.pk) if case.record.outcome is Outcome.RUNNING else None
        return watch.observation(case.record.start) if watch else None

    def _node_scans(self, case: Case) -> list[tuple[Stream, Scan]]:
        uploads = self._uploads[case.dossier.pk]
        if not uploads and not self._anything_heard:
            return []
        nodes = nodes_related_to(self._cluster.pk, (*case.record.nodes, *case.output_hosts))
        days = _with_yearless(case.days) if case.days else []
        # Output names only some of a job's nodes, and may have no times, so without a record its upload decides.
        unplaced = bool(case.outputs or case.dumps) and not (case.record.nodes and case.record.start)
        whole = [upload for upload in uploads if unplaced or upload in self._small_uploads]
        selections: dict[Stream, Selection | None] = {}
        if case.days and self._anything_heard:
            selections |= dict.fromkeys(self._streams_heard(nodes, case.days), Selection(nodes, days, own=False))
        if large := [upload for upload in uploads if upload not in whole]:
            selections |= dict.fromkeys(self._own_streams(large, nodes), Selection(nodes, days, own=True))
        if whole:
            selections |= dict.fromkeys(self._own_streams(whole, None))
        streams = without_copies(list(selections))
        return [(stream, self._library.node_scan(stream, selections[stream])) for stream in streams]

    def _own_streams(self, uploads: Sequence[int], nodes: set[int] | None) -> list[Stream]:
        arrived = UploadFile.objects.filter(upload__in=uploads, kind__in=NODE_KINDS).values("stream")
        streams = Stream.objects.filter(pk__in=arrived)
        if nodes is None:
            return list(streams)
        hearings = Hearing.objects.filter(stream=OuterRef("pk"))
        return list(streams.filter(Q(Exists(hearings.filter(node__in=nodes))) | ~Exists(hearings)))

    def _streams_heard(self, nodes: set[int], days: Days) -> set[Stream]:
        on_nodes = Hearing.objects.filter(node__in=nodes)
        dated = Stream.objects.filter(pk__in=on_nodes.filter(overlapping([days])).values("stream"))
        yearless = Stream.objects.filter(pk__in=on_nodes.filter(overlapping(days.without_year())).values("stream"))
        return {*dated, *(stream for stream in yearless if self._may_be_of_that_year(stream, days))}

    def _may_be_of_that_year(self, stream: Stream, days: Days) -> bool:
        """A log with no year is of the year before it arrived, or before the cluster's last job if that is earlier."""
        arrived = stream.updated_at.date()
        latest = min(arrived, self._newest_day or arrived)
        return days.first <= arrived + YEAR_AHEAD and days.last >= latest - YEAR_BEHIND

    @cached_property
    def _small_uploads(self) -> set[int]:
        """Their node evidence was picked for these jobs, so the engine sees all of it, as in `firstfault diagnose`."""
        uploads = Upload.objects.filter(pk__in={upload for uploads in self._uploads.values() for upload in uploads})
        return set(uploads.annotate(jobs=Count("dossiers")).filter(jobs__lte=FEW_JOBS).values_list("pk", flat=True))

    @cached_property
    def _newest_day(self) -> date | None:
        newest: date | None = self._cluster.attempts.aggregate(day=Max("last_day"))["day"]
        return max(filter(None, (newest, *self._last_days)), default=None)

    @cached_property
    def _components(self) -> topology.Topology:
        return components_of(self._cluster, self.revision.topology)


def _with_yearless(days: Days) -> list[Days]:
    return [days, *days.without_year()]


def _with_distinct_names(scans: Sequence[tuple[Stream, Scan]]) -> dict[str, tuple[Stream, Scan]]:
    """Generations share a path. They are numbered by content, which does not depend on which came first."""
    named = {}
    seen: Counter[str] = Counter()
    for stream, scan in sorted(scans, key=lambda pair: (pair[0].path, pair[0].digest)):
        seen[stream.path] += 1
        named[stream.path if seen[stream.path] == 1 else f"{stream.path} ({seen[stream.path]})"] = stream, scan
    return named
