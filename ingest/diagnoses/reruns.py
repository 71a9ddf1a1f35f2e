"""Applying other rules to stored evidence: `rediagnose` saves the results, and `backtest` only compares them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attribution.diagnosis import DiagnosisResult
from attribution.ruleset import RuleSet
from ingest.diagnoses.attempts import match_rows, rows_by_job
from ingest.diagnoses.evidence import AttemptDiagnoser
from ingest.diagnoses.inputs import ScanCache, load_inputs
from ingest.diagnoses.jobs import diagnose_batch
from ingest.imports.scans import NODE_KINDS
from ingest.models import Attempt, Cluster, Diagnosis, Job, Stream
from ingest.outbox.entries import MAX_IDS_PER_ENTRY

# Jobs with output are held in memory with their scans.
STREAMS_PER_BATCH = 50

# A change of wording or of a context line does not count as another diagnosis.
COMPARED_FIELDS = ("outcome", "sub_domain", "cause", "confidence", "nodes", "ranks", "component", "suspect_nodes")


class RediagnosisProgress(NamedTuple):
    jobs: int
    new_diagnoses: int


class DiagnosisChange(NamedTuple):
    attempt: Attempt
    old: DiagnosisResult
    new: DiagnosisResult

    @property
    def differs(self) -> bool:
        return any(getattr(self.old, name) != getattr(self.new, name) for name in COMPARED_FIELDS)


def rediagnose(cluster: Cluster, rules: RuleSet) -> Iterator[RediagnosisProgress]:
    """Runs in this process, so that the caller knows when it has ended. If it is interrupted, run it again."""
    scan_cache = ScanCache(rules)
    for stream in list(cluster.streams.filter(kind__in=NODE_KINDS, pruned_at=None).exclude(scan__ruleset=rules.hash)):
        scan_cache.rescan(stream)
    for jobs in job_batches(cluster):
        yield RediagnosisProgress(len(jobs), diagnose_batch(cluster, jobs, scan_cache).new_diagnoses)


def job_batches(cluster: Cluster) -> Iterator[list[Job]]:
    after = 0
    while batch := list(cluster.jobs.filter(pk__gt=after).order_by("pk")[:MAX_IDS_PER_ENTRY]):
        owners = Stream.objects.filter(job__in=batch).order_by("job_id").values_list("job_id", flat=True)
        after = next(iter(owners[STREAMS_PER_BATCH : STREAMS_PER_BATCH + 1]), None) or batch[-1].pk
        yield [job for job in batch if job.pk <= after]


def backtest(rules: RuleSet, cluster: Cluster | None = None) -> Iterator[DiagnosisChange]:
    """Each attempt whose outcome, cause, confidence or place would differ, in one cluster or in all."""
    for one in [cluster] if cluster else Cluster.objects.all():
        scan_cache = ScanCache(rules, read_only=True)
        for jobs in job_batches(one):
            yield from (change for change in compare(one, jobs, scan_cache) if change.differs)


def compare(cluster: Cluster, jobs: Sequence[Job], scan_cache: ScanCache) -> Iterator[DiagnosisChange]:
    """Each of the jobs' stored diagnoses, with the diagnosis that the cache's rules would give."""
    inputs = load_inputs(cluster, jobs, scan_cache)
    rows = rows_by_job(list(inputs))
    pairs = [
        (attempt_input, row)
        for pk in sorted(rows)
        for attempt_input, row in match_rows(inputs[pk], rows[pk])[0].items()
        if not row.pruned_at
    ]
    stored = Diagnosis.objects.in_bulk([row.diagnosis_id for _, row in pairs if row.diagnosis_id])
    loader = AttemptDiagnoser(cluster, scan_cache, [attempt_input for attempt_input, _ in pairs])
    for attempt_input, row in pairs:
        if row.diagnosis_id:
            yield DiagnosisChange(row, stored[row.diagnosis_id].answer, loader.diagnose(attempt_input).answer)
