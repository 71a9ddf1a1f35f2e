"""Diagnosing the jobs that a task names. They go in batches, but a job with much output goes by itself."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from django.db import Error as DatabaseError
from django.db.models import Count, Sum
from more_itertools import chunked, flatten

from ingest.assignment import AttemptInput
from ingest.clusters import ensure_nodes, evidence_versions, node_name, related_nodes, stem_of
from ingest.diagnoses.attempts import hosts_of, save_attempts
from ingest.diagnoses.evidence import EvidenceLoader, NewDiagnosis
from ingest.diagnoses.inputs import ScanCache, load_inputs
from ingest.diagnoses.requests import mark_stale
from ingest.locks import lock_jobs
from ingest.models import Attempt, Cluster, Job, Node, Stream
from ingest.outbox.claims import ClaimLostError, atomic, task_is_repeat, task_tries
from ingest.outbox.entries import active_entries, enqueue, split_off
from ingest.rules import rules_for_tasks
from ingest.signals import ImportedChanges, send_changes
from ingest.sources.backfills import request_backfills

# The scans of a batch are in memory together.
JOBS_WITH_OUTPUT_PER_BATCH = 32
MAX_BATCHED_FILES, MAX_BATCHED_BYTES = 16, 4 * 2**20


class BatchResult(NamedTuple):
    new_diagnoses: int
    overtaken: list[int]  # these jobs changed meanwhile, and are still stale


class EvidenceVersions:
    """Tells which cases' nodes have had new evidence since it was last asked."""

    def __init__(self, cluster_id: int, cases: Sequence[AttemptInput]) -> None:
        self._cluster_id, self._cases, self._hosts = cluster_id, cases, hosts_of(cases)
        self._versions = evidence_versions(cluster_id, self._hosts)

    def outdated(self) -> list[AttemptInput]:
        before, self._versions = self._versions, evidence_versions(self._cluster_id, self._hosts)
        if not (changed := [node for node, _ in self._versions - before]):
            return []
        related = related_nodes(self._cluster_id, Node.objects.filter(pk__among=changed))
        stems = set(Node.objects.filter(pk__among=related).values_list("stem", flat=True))
        return [case for case in self._cases if any(stem_of(node_name(host)) in stems for host in hosts_of([case]))]


class BatchDiagnoses:
    """The engine's answers for a batch of cases, and the errors that it raised for others."""

    def __init__(self, cluster: Cluster, library: ScanCache) -> None:
        self._cluster, self._library = cluster, library
        self.by_case: dict[AttemptInput, NewDiagnosis] = {}
        self.errors: dict[int, Exception] = {}  # by job
        self.logs_to_date: set[int] = set()

    def add(self, cases: Sequence[AttemptInput]) -> None:
        if not cases:
            return
        gatherer = EvidenceLoader(self._cluster, self._library, cases)
        for case in cases:
            try:
                self.by_case[case] = gatherer.diagnose(case)
            except (ClaimLostError, DatabaseError):
                raise
            except Exception as error:
                self.errors[case.job_id] = error
        self.logs_to_date |= gatherer.of_other_years


def diagnose_batch(
    cluster: Cluster, jobs: Sequence[Job], library: ScanCache, *, pruned_too: bool = False
) -> BatchResult:
    """If the engine fails on an attempt, the attempt is still saved so that it can be seen, and its job stays stale."""
    cluster.refresh_from_db(fields=["timezone"])  # a change after this makes the jobs stale again
    cases = load_inputs(cluster, jobs, library)
    every_case = list(flatten(cases.values()))
    watch, findings = EvidenceVersions(cluster.pk, every_case), BatchDiagnoses(cluster, library)
    findings.add(every_case)
    findings.add(watch.outdated())
    diagnosed = _save(cluster, jobs, cases, findings, pruned_too)
    # Node evidence finds its jobs through their attempts, so what came before that commit may have missed new ones.
    if outdated := watch.outdated():
        findings.add(outdated)
        outdated_ids = {case.job_id for case in outdated}
        _save(cluster, [job for job in jobs if job.pk in outdated_ids], cases, findings, pruned_too)
    if findings.errors:
        raise next(iter(findings.errors.values()))
    return diagnosed


def _save(
    cluster: Cluster,
    jobs: Sequence[Job],
    cases: Mapping[int, list[AttemptInput]],
    findings: BatchDiagnoses,
    pruned_too: bool,
) -> BatchResult:
    versions = {job.pk: job.version for job in jobs}
    nodes = ensure_nodes(cluster.pk, hosts_of(case for pk in versions for case in cases[pk]))
    with atomic():
        locked = Job.objects.filter(pk__among=versions.keys()).select_for_update(no_key=True).order_by("pk")
        current = {pk: cases[pk] for pk, version in locked.values_list("pk", "version") if version == versions[pk]}
        saved = save_attempts(cluster.pk, current, findings.by_case, nodes, pruned_too=pruned_too)
        Job.objects.filter(pk__among=current.keys() - findings.errors.keys()).update(stale=False)
        request_backfills(cluster.sources.all(), saved.answers)
        enqueue("ingest.tasks.date_node_logs", cluster.pk, findings.logs_to_date)
    return BatchResult(saved.new_diagnoses, [pk for pk in versions if pk not in current])


def diagnose_stale_jobs(cluster_id: int, job_ids: Collection[int]) -> None:
    jobs = Job.objects.filter(pk__among=job_ids)
    if task_is_repeat():
        with atomic():
            mark_stale(job_ids)  # the last run may have stopped before it looked for node evidence that it had missed
    stale = list(jobs.filter(stale=True).order_by("pk"))
    _wait_for_later_stages(cluster_id, set(job_ids).difference(job.pk for job in stale))
    is_small = _have_little_output([job.pk for job in stale])
    if len(job_ids) > 1:
        # If this has failed twice, or has stopped its worker, only the job at fault should do so again.
        alone = {job.pk for job in stale if task_tries() > 2 or not is_small.get(job.pk, True)}
        split_off(sorted(alone))
        stale = [job for job in stale if job.pk not in alone]
    with_output = chunked((job for job in stale if job.pk in is_small), JOBS_WITH_OUTPUT_PER_BATCH)
    cluster = Cluster.objects.get(pk=cluster_id)
    for batch in ([job for job in stale if job.pk not in is_small], *with_output):
        while batch:
            overtaken = diagnose_batch(cluster, batch, ScanCache(rules_for_tasks())).overtaken
            batch = list(jobs.filter(pk__among=overtaken, stale=True).order_by("pk"))


def _have_little_output(job_ids: Collection[int]) -> dict[int, bool]:
    """For each job that has output, whether it is little enough for a batch."""
    outputs = Stream.objects.filter(job__among=job_ids).values_list("job").annotate(Count("pk"), Sum("size"))
    return {pk: files <= MAX_BATCHED_FILES and size <= MAX_BATCHED_BYTES for pk, files, size in outputs}


def _wait_for_later_stages(cluster_id: int, job_ids: Collection[int]) -> None:
    """Another task has diagnosed these jobs. This task's uploads are not done until their incidents are up to date."""
    if job_ids and active_entries().filter(cluster=cluster_id).exclude(task__startswith="ingest.").exists():
        with atomic():
            attempts = Attempt.objects.filter(parent_job__among=lock_jobs(job_ids))
            send_changes(ImportedChanges(cluster_id, attempt_ids=list(attempts.values_list("pk", flat=True))))
