"""What other rules would make of the stored evidence. Nothing is written."""

from collections.abc import Iterator
from typing import NamedTuple

from attribution.diagnosis import DiagnosisResult
from attribution.ruleset import RuleSet
from ingest.diagnosing.attempts import pair_up, rows_by_job
from ingest.diagnosing.dossiers import derive_cases
from ingest.diagnosing.gathering import Gatherer
from ingest.diagnosing.library import Library
from ingest.models import Attempt, Cluster, Diagnosis
from ingest.rediagnose import job_batches

# Other wording or another line of context is not another diagnosis.
DECISIVE = ("outcome", "sub_domain", "cause", "confidence", "nodes", "ranks", "component", "suspect_nodes")


class Change(NamedTuple):
    attempt: Attempt
    old: DiagnosisResult
    new: DiagnosisResult


def backtest(rules: RuleSet, cluster: Cluster | None = None) -> Iterator[Change]:
    """Each attempt whose outcome, cause, confidence or place would differ, in one cluster or in all."""
    for one in [cluster] if cluster else Cluster.objects.all():
        yield from _changes(one, Library(rules, read_only=True))


def _changes(cluster: Cluster, library: Library) -> Iterator[Change]:
    for jobs in job_batches(cluster):
        cases = derive_cases(cluster, jobs, library)
        rows = rows_by_job(list(cases))
        pairs = [
            (case, row)
            for pk in sorted(rows)
            for case, row in pair_up(cases[pk], rows[pk])[0].items()
            if not row.pruned_at
        ]
        stored = Diagnosis.objects.in_bulk([row.diagnosis_id for _, row in pairs if row.diagnosis_id])
        gatherer = Gatherer(cluster, library, [case for case, _ in pairs])
        for case, row in pairs:
            if row.diagnosis_id:
                old, new = stored[row.diagnosis_id].answer, gatherer.diagnose(case).answer
                if any(getattr(old, name) != getattr(new, name) for name in DECISIVE):
                    yield Change(row, old, new)
