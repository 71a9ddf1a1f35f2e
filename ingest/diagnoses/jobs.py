"""Diagnosing stale jobs. Start reading at `diagnose_stale_jobs`.

Each batch loads its attempts (inputs.py), adds node evidence and runs the engine (evidence.py), and saves what is new
(attempts.py). Later attempts that were weighed against these then follow (good_attempts.py).
A job with much output is diagnosed by itself.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from django.db import Error as DatabaseError
from django.db.models import Count, Sum
from more_itertools import chunked, flatten, partition

from ingest.attempt_inputs import AttemptInput
from ingest.clusters import ensure_nodes, evidence_versions, node_name, related_nodes, stem_of
from ingest.diagnoses.attempts import hosts_of, save_attempts
from ingest.diagnoses.evidence import AttemptDiagnoser, NewDiagnosis
from ingest.diagnoses.good_attempts import diagnose_outdated_uses
from ingest.diagnoses.inputs import ScanCache, load_inputs
from ingest.diagnoses.other_attempts import diagnose_rival_attempts
from ingest.diagnoses.stale_jobs import mark_stale, request_diagnoses
from ingest.locks import lock_jobs
from ingest.models import Attempt, Cluster, Job, Node, Stream
from ingest.outbox.claims import ClaimLostError, atomic, task_is_repeat, task_tries
from ingest.outbox.entries import active_entries, enqueue, split_off
from ingest.rules import rules_for_tasks, stored_rules
from ingest.signals import ImportedChanges, send_changes
from ingest.sources.backfills import request_backfills

# The scans of a batch are in memory together.
JOBS_WITH_OUTPUT_PER_BATCH = 64
# Such a job takes a hundred times as long as a bare record, so workers share them in smaller entries.
JOBS_WITH_OUTPUT_PER_ENTRY = 256
MAX_BATCHED_FILES, MAX_BATCHED_BYTES = 16, 4 * 2**20


class BatchResult(NamedTuple):
    new_diagnoses: int
    overtaken: list[int]  # these jobs changed meanwhile, and are still stale


class EvidenceVersions:
    """Finds the attempts whose nodes have had new evidence since the last check."""

    def __init__(self, cluster_id: int, inputs: Sequence[AttemptInput]) -> None:
        self._cluster_id, self._inputs, self._hosts = cluster_id, inputs, hosts_of(inputs)
        self._versions = evidence_versions(cluster_id, self._hosts)

    def outdated(self) -> list[AttemptInput]:
        before, self._versions = self._versions, evidence_versions(self._cluster_id, self._hosts)
        if not (changed := [node for node, _ in self._versions - before]):
            return []
        related = related_nodes(self._cluster_id, Node.objects.filter(pk__among=changed))
        stems = set(Node.objects.filter(pk__among=related).values_list("stem", flat=True))
        return [one for one in self._inputs if any(stem_of(node_name(host)) in stems for host in hosts_of([one]))]


class BatchDiagnoses:
    """The engine's answers for a batch of attempts, and the errors that it raised."""

    def __init__(self, cluster: Cluster, scan_cache: ScanCache) -> None:
        self._cluster, self._scan_cache = cluster, scan_cache
        self.by_input: dict[AttemptInput, NewDiagnosis] = {}
        self.errors: dict[int, Exception] = {}  # by job
        self.logs_needing_year_check: set[int] = set()

    def add(self, inputs: Sequence[AttemptInput]) -> None:
        if not inputs:
            return
        diagnoser = AttemptDiagnoser(self._cluster, self._scan_cache, inputs)
        for attempt_input in inputs:
            try:
                self.by_input[attempt_input] = diagnoser.diagnose(attempt_input)
            except (ClaimLostError, DatabaseError):
                raise
            except Exception as error:
                self.errors[attempt_input.job_id] = error
        self.logs_needing_year_check |= diagnoser.logs_needing_year_check


def diagnose_stale_jobs(cluster_id: int, job_ids: Collection[int]) -> None:
    jobs = Job.objects.filter(pk__among=job_ids)
    if task_is_repeat():
        with atomic():
            mark_stale(job_ids)  # the last run may have stopped before it looked for node evidence that it had missed
    stale = list(jobs.filter(stale=True).order_by("pk"))
    _queue_later_stages_again(cluster_id, set(job_ids).difference(job.pk for job in stale))
    with_output, with_much_output = _jobs_with_output([job.pk for job in stale])
    if len(job_ids) > 1:
        # After two failures or worker deaths each job goes alone, so that only the faulty job fails again.
        alone = {job.pk for job in stale} if task_tries() > 2 else with_much_output
        split_off(sorted(alone))
        stale = [job for job in stale if job.pk not in alone]
    quick_jobs, slow_jobs = map(list, partition(lambda job: job.pk in with_output, stale))
    for others in chunked(slow_jobs[JOBS_WITH_OUTPUT_PER_ENTRY:], JOBS_WITH_OUTPUT_PER_ENTRY):
        request_diagnoses(cluster_id, [job.pk for job in others])
    cluster = Cluster.objects.get(pk=cluster_id)
    for batch in (quick_jobs, *chunked(slow_jobs[:JOBS_WITH_OUTPUT_PER_ENTRY], JOBS_WITH_OUTPUT_PER_BATCH)):
        while batch:
            rules = rules_for_tasks()
            overtaken = diagnose_batch(cluster, batch, ScanCache(rules)).overtaken
            # The search for the jobs that a new rule affects may have run before these attempts were saved.
            if stored_rules().hash != rules.hash:
                with atomic():
                    mark_stale(overtaken := [job.pk for job in batch])
            batch = list(jobs.filter(pk__among=overtaken, stale=True).order_by("pk")) if overtaken else []


def diagnose_batch(
    cluster: Cluster, jobs: Sequence[Job], scan_cache: ScanCache, *, pruned_too: bool = False
) -> BatchResult:
    """If the engine fails on an attempt, the attempt is still saved so that it can be seen, and its job stays stale."""
    cluster.refresh_from_db(fields=["timezone"])  # a change after this makes the jobs stale again
    inputs = load_inputs(cluster, jobs, scan_cache)
    all_inputs = list(flatten(inputs.values()))
    versions, diagnoses = EvidenceVersions(cluster.pk, all_inputs), BatchDiagnoses(cluster, scan_cache)
    diagnoses.add(all_inputs)
    diagnoses.add(versions.outdated())
    diagnosed = _save(cluster, jobs, inputs, diagnoses, pruned_too)
    # Node evidence finds jobs through their attempts, so evidence saved before that commit missed the new attempts.
    if outdated := versions.outdated():
        diagnoses.add(outdated)
        outdated_ids = {attempt_input.job_id for attempt_input in outdated}
        _save(cluster, [job for job in jobs if job.pk in outdated_ids], inputs, diagnoses, pruned_too)
    answers = {one: diagnosis.answer for one, diagnosis in diagnoses.by_input.items()}
    diagnose_outdated_uses(cluster.pk, answers)
    if diagnosed.new_diagnoses:
        diagnose_rival_attempts(cluster.pk, answers)
    if diagnoses.errors:
        raise next(iter(diagnoses.errors.values()))
    return diagnosed


def _save(
    cluster: Cluster,
    jobs: Sequence[Job],
    inputs: Mapping[int, list[AttemptInput]],
    diagnoses: BatchDiagnoses,
    pruned_too: bool,
) -> BatchResult:
    versions = {job.pk: job.version for job in jobs}
    nodes = ensure_nodes(cluster.pk, hosts_of(attempt_input for pk in versions for attempt_input in inputs[pk]))
    with atomic():
        locked = Job.objects.filter(pk__among=versions.keys()).select_for_update(no_key=True).order_by("pk")
        current = {pk: inputs[pk] for pk, version in locked.values_list("pk", "version") if version == versions[pk]}
        saved = save_attempts(cluster.pk, current, diagnoses.by_input, nodes, pruned_too=pruned_too)
        Job.objects.filter(pk__among=current.keys() - diagnoses.errors.keys()).update(stale=False)
        request_backfills(cluster.sources.all(), saved.answers)
        enqueue("ingest.tasks.update_log_years", cluster.pk, diagnoses.logs_needing_year_check)
    return BatchResult(saved.new_diagnoses, [pk for pk in versions if pk not in current])


def _jobs_with_output(job_ids: Collection[int]) -> tuple[set[int], set[int]]:
    """The jobs that have output, and those of them that have too much for a batch."""
    outputs = Stream.objects.filter(job__among=job_ids).values_list("job").annotate(Count("pk"), Sum("size"))
    too_much = {pk for pk, files, size in outputs if files > MAX_BATCHED_FILES or size > MAX_BATCHED_BYTES}
    return {pk for pk, _, _ in outputs}, too_much


def _queue_later_stages_again(cluster_id: int, job_ids: Collection[int]) -> None:
    """Another task has diagnosed these jobs. This task's uploads are not done until their incidents are up to date."""
    if job_ids and active_entries().filter(cluster=cluster_id).exclude(task__startswith="ingest.").exists():
        with atomic():
            attempts = Attempt.objects.filter(parent_job__among=lock_jobs(job_ids))
            send_changes(ImportedChanges(cluster_id, attempt_ids=list(attempts.values_list("pk", flat=True))))
