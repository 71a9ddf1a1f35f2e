"""Diagnosing jobs: derive their attempts, ask the engine about each, and keep what is new."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from django.db import Error as DatabaseError
from more_itertools import flatten

from ingest.clusters import ensure_nodes, evidence_versions, node_name, related_nodes, stem_of
from ingest.diagnosing.attempts import hosts_of, save_attempts
from ingest.diagnosing.cases import Case, cases_of
from ingest.diagnosing.gathering import Finding, Gatherer
from ingest.diagnosing.library import Library
from ingest.models import Cluster, Job, Node, Stream
from ingest.outbox.claims import ClaimLostError, atomic
from ingest.outbox.entries import enqueue
from ingest.sources.inquiries import inquire


class Diagnosed(NamedTuple):
    new_diagnoses: int
    overtaken: list[int]  # these jobs changed meanwhile, and are still stale


def derive_cases(cluster: Cluster, jobs: Sequence[Job], library: Library) -> dict[int, list[Case]]:
    streams = defaultdict(list)
    for stream in Stream.objects.filter(job__among=[job.pk for job in jobs]):
        streams[stream.job_id].append(stream)
    zone = cluster.zone
    return {job.pk: cases_of(job, streams[job.pk], library, zone) for job in jobs}


class EvidenceWatch:
    """Tells which cases' nodes have had new evidence since it was last asked."""

    def __init__(self, cluster_id: int, cases: Sequence[Case]) -> None:
        self._cluster_id, self._cases, self._hosts = cluster_id, cases, hosts_of(cases)
        self._versions = evidence_versions(cluster_id, self._hosts)

    def outdated(self) -> list[Case]:
        before, self._versions = self._versions, evidence_versions(self._cluster_id, self._hosts)
        if not (changed := [node for node, _ in self._versions - before]):
            return []
        related = related_nodes(self._cluster_id, Node.objects.filter(pk__among=changed))
        stems = set(Node.objects.filter(pk__among=related).values_list("stem", flat=True))
        return [case for case in self._cases if any(stem_of(node_name(host)) in stems for host in hosts_of([case]))]


class Findings:
    """The engine's answers for a batch of cases, and the errors that it raised for others."""

    def __init__(self, cluster: Cluster, library: Library) -> None:
        self._cluster, self._library = cluster, library
        self.by_case: dict[Case, Finding] = {}
        self.errors: dict[int, Exception] = {}  # by job
        self.logs_to_date: set[int] = set()

    def add(self, cases: Sequence[Case]) -> None:
        if not cases:
            return
        gatherer = Gatherer(self._cluster, self._library, cases)
        for case in cases:
            try:
                self.by_case[case] = gatherer.diagnose(case)
            except (ClaimLostError, DatabaseError):
                raise
            except Exception as error:
                self.errors[case.job.pk] = error
        self.logs_to_date |= gatherer.of_other_years


def diagnose_jobs(cluster: Cluster, jobs: Sequence[Job], library: Library, *, pruned_too: bool = False) -> Diagnosed:
    """If the engine fails on an attempt, the attempt is still saved so that it can be seen, and its job stays stale."""
    cluster.refresh_from_db(fields=["timezone"])  # a change after this makes the jobs stale again
    cases = derive_cases(cluster, jobs, library)
    every_case = list(flatten(cases.values()))
    watch, findings = EvidenceWatch(cluster.pk, every_case), Findings(cluster, library)
    findings.add(every_case)
    findings.add(watch.outdated())
    diagnosed = _save(cluster, jobs, cases, findings, pruned_too)
    # Node evidence finds its jobs through their attempts, so what came before that commit may have missed new ones.
    if outdated := watch.outdated():
        findings.add(outdated)
        _save(cluster, list({case.job for case in outdated}), cases, findings, pruned_too)
    if findings.errors:
        raise next(iter(findings.errors.values()))
    return diagnosed


def _save(
    cluster: Cluster, jobs: Sequence[Job], cases: Mapping[int, list[Case]], findings: Findings, pruned_too: bool
) -> Diagnosed:
    versions = {job.pk: job.version for job in jobs}
    nodes = ensure_nodes(cluster.pk, hosts_of(case for pk in versions for case in cases[pk]))
    with atomic():
        locked = Job.objects.filter(pk__among=versions.keys()).select_for_update(no_key=True).order_by("pk")
        current = {pk: cases[pk] for pk, version in locked.values_list("pk", "version") if version == versions[pk]}
        saved = save_attempts(cluster.pk, current, findings.by_case, nodes, pruned_too=pruned_too)
        Job.objects.filter(pk__among=current.keys() - findings.errors.keys()).update(stale=False)
        inquire(cluster.sources.all(), saved.answers)
        enqueue("ingest.tasks.date_node_logs", cluster.pk, findings.logs_to_date)
    return Diagnosed(saved.new_diagnoses, [pk for pk in versions if pk not in current])
