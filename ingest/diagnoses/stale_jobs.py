"""Marking jobs as stale and queueing their diagnoses, and the coverage gaps that a diagnosis reports."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from django.db.models import F
from more_itertools import chunked
from msgspec import structs

from attribution.diagnosis import MISSING, PARTIAL, DiagnosisResult, EvidenceCoverage
from attribution.enums import EvidenceSource
from attribution.masking import mask_secrets, printable
from ingest.database_text import indexable
from ingest.locks import lock_jobs
from ingest.models import CoverageGap, Job, Queue
from ingest.outbox.claims import atomic
from ingest.outbox.entries import MAX_IDS_PER_ENTRY, enqueue

# More jobs than this at once are a backfill, which must not hold up a job that has just failed.
MAX_URGENT_JOBS = 20

MAX_GAPS_NAMED = 3


def mark_stale(job_ids: Iterable[int]) -> None:
    """Call it in the transaction that changes the jobs' evidence."""
    Job.objects.filter(pk__among=lock_jobs(job_ids)).update(version=F("version") + 1, stale=True)


def request_diagnoses(cluster_id: int, job_ids: Collection[int]) -> None:
    """Only stale jobs are diagnosed. Pass up-to-date ones too, so that the upload waits for their later stages."""
    enqueue(
        "ingest.tasks.diagnose_jobs", cluster_id, job_ids, queue=Queue.LARGE if len(job_ids) > MAX_URGENT_JOBS else ""
    )


def diagnose_again(cluster_id: int, job_ids: Iterable[int]) -> None:
    for batch in chunked(sorted(job_ids), MAX_IDS_PER_ENTRY):
        with atomic():
            mark_stale(batch)
            request_diagnoses(cluster_id, batch)


def set_gap(job_id: int, start: datetime | None, source: EvidenceSource, subject: str, reason: str) -> None:
    """An empty reason closes the gap. Call it in a transaction, and then request the job's diagnosis."""
    subject, reason = (indexable(mask_secrets(printable(text))) for text in (subject, reason))
    lock_jobs([job_id])
    gaps = CoverageGap.objects.filter(job_id=job_id, start=start, source=source, subject=subject)
    if list(gaps.values_list("reason", flat=True)) == ([reason] if reason else []):
        return
    gaps.delete()
    if reason:
        CoverageGap.objects.create(job_id=job_id, start=start, source=source, subject=subject, reason=reason)
    mark_stale([job_id])


def with_gaps(answer: DiagnosisResult, gaps: Sequence[CoverageGap], start: datetime | None) -> DiagnosisResult:
    own = sorted((gap for gap in gaps if gap.start in (None, start)), key=str)
    if not own:
        return answer
    coverage = (_coverage_with_gaps(one, [gap for gap in own if gap.source == one.source]) for one in answer.coverage)
    return structs.replace(answer, coverage=tuple(coverage))


def _coverage_with_gaps(coverage: EvidenceCoverage, gaps: Sequence[CoverageGap]) -> EvidenceCoverage:
    if not gaps:
        return coverage
    details = [coverage.detail] if coverage.status == PARTIAL else []
    details += map(str, gaps[:MAX_GAPS_NAMED])
    if len(gaps) > MAX_GAPS_NAMED:
        details.append(f"And {len(gaps) - MAX_GAPS_NAMED:,} more.")
    return EvidenceCoverage(coverage.source, MISSING if coverage.status == MISSING else PARTIAL, " ".join(details))
